"""Work that combines elements: reductions, scans, products and linear systems."""

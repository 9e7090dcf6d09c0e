"""Loops and branches that are traced once, and become nodes with graphs of their own."""

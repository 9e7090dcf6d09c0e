"""The `fused` back end: elementwise chains, a cache-sized block at a time. Start at `fusion.py`."""

"""The fused back end, which runs chains of elementwise operations a block at a time."""

"""Reads another process, or a core file, without its help. docs/architecture.md explains the approach."""

"""Variables, snapshots and calls of live frames."""

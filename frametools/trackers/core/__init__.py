"""What every tracker is built on: the base class, its slots, shadows, effects and generic operations."""

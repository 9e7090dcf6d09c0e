"""What each stack is waiting for, and what those waits add up to."""

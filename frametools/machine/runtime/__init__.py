"""What machine code and Python share during a call: its memory, values as words, and helper functions."""

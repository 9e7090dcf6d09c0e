"""What all array rules stand on: arrays as registers and as words, their writer, and the table of rules."""

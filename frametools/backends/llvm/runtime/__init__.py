"""What compiled code and Python share while a graph runs."""

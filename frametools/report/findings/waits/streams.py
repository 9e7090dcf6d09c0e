"""Waits for pipes and sockets in the libraries that multiplex them."""

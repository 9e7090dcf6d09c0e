"""The walk over a graph that writes it in the loop IR, with the rules in `machine/`."""

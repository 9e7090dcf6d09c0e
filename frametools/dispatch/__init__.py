"""What runs when a compiled function is called, and every decision about what pays.

`api.py` has `compile`. The driver takes a call through `entries.py`, where `tiers.py` adds segments or gives
up on them. `payoff.py` has the figures that those decisions go by. docs/glossary.md explains the terms.
"""

"""What runs when a compiled function is called, and every decision about what pays.

`api.py` has `compile`. The driver takes a call through `entries.py`, where `tiers.py` adds segments or gives
up on them. `auto.py` decides on machine code, and `meters.py` on breaks. docs/glossary.md explains the terms.
"""

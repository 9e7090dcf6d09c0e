"""Where an installed `frametools` script looks for the command."""

from frametools.commands import main

__all__ = ["main"]

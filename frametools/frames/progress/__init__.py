"""How far a loop has got. Finding out advances no iterator, moves no file and runs no code of the user's."""

from frametools.frames.progress import loaders  # noqa: F401 (Importing this adds to the table of iterators.)
from frametools.frames.progress.clues import UNKNOWN, Clues, Progress
from frametools.frames.progress.iterators import of_index, of_iterator
from frametools.frames.progress.sources import of_iteration

__all__ = ["UNKNOWN", "Clues", "Progress", "of_index", "of_iterator", "of_iteration"]

"""What every tracker is built on: the base class, its slots, shadows, effects and generic operations."""

from frametools.trackers.core.base import Args, Kwargs, Tracker, Tx
from frametools.trackers.core.break_kinds import BreakKind
from frametools.trackers.core.codegen import Codegen
from frametools.trackers.core.failures import unsupported

# Nearly every module that defines a tracker or a model uses these.
__all__ = ["Args", "BreakKind", "Codegen", "Kwargs", "Tracker", "Tx", "unsupported"]

"""The parts of NumPy that are known not to be captured, each with its kind of break."""

from __future__ import annotations

from typing import ClassVar

from typing_extensions import override

from frametools.trackers.core import Args, BreakKind, Kwargs, Tracker, Tx, unsupported
from frametools.trackers.values.instances import OpaqueTracker

# Functions that are known to have no model, by their path from `numpy`.
REFUSED = {
    BreakKind.INPUT_OR_OUTPUT: "load loadtxt genfromtxt fromfile memmap save savetxt savez savez_compressed",
    BreakKind.CALLBACK: "apply_along_axis apply_over_axes frompyfunc piecewise vectorize",
    BreakKind.NUMPY_SETTINGS: "seterr seterrcall setbufsize printoptions set_printoptions",
}
REFUSED_METHODS = {
    "tofile": BreakKind.INPUT_OR_OUTPUT,
    "dump": BreakKind.INPUT_OR_OUTPUT,
    "resize": BreakKind.ARRAY_CHANGES_SHAPE,
}


class RefusedTracker(OpaqueTracker):
    """It can be passed, stored and returned. Any other use breaks, with advice."""

    refusal_kind: ClassVar[BreakKind]

    @override
    def var_getattr(self, tx: Tx, name: str) -> Tracker:
        raise unsupported(self.refusal_kind, f"{self.source}.{name}")

    @override
    def call_special(self, tx: Tx, name: str, args: Args, kwargs: Kwargs) -> Tracker:
        raise unsupported(self.refusal_kind, f"{self.source}.{name}()")

"""Short, safe descriptions of values, and reports on a running, crashed or compiled program."""

from typing import TYPE_CHECKING

from frametools.report.monitoring import Monitor, monitor
from frametools.report.output import dump, format_exception
from frametools.report.values import describe

if TYPE_CHECKING:
    from frametools.report.explaining import Explanation, explain

__all__ = ["Explanation", "Monitor", "describe", "dump", "explain", "format_exception", "monitor"]


def __getattr__(name: str) -> object:
    if name not in ("Explanation", "explain"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from frametools.report import explaining  # it loads the tracer, which the other reports don't need

    return getattr(explaining, name)

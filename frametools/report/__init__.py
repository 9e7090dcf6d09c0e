"""Short, safe descriptions of values, and reports on a running or crashed program."""

from frametools.report.monitoring import Monitor, monitor
from frametools.report.output import dump, format_exception
from frametools.report.values import describe

__all__ = ["Monitor", "describe", "dump", "format_exception", "monitor"]

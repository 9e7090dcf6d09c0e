"""Short, safe descriptions of values, and reports on a running or crashed program."""

TYPE_CHECKING = False  # importing typing would slow the start of the command
if TYPE_CHECKING:
    from frametools.explaining import Explanation, explain
    from frametools.report.inside import dump, format_exception
    from frametools.report.triggers.monitoring import Monitor, monitor
    from frametools.report.values.describing import describe

__all__ = ["Explanation", "Monitor", "describe", "dump", "explain", "format_exception", "monitor"]

# Each name is imported on first use, so that no kind of report pays for what another one needs.
_HOMES = {
    **dict.fromkeys(["dump", "format_exception"], "report.inside"),
    **dict.fromkeys(["Monitor", "monitor"], "report.triggers.monitoring"),
    "describe": "report.values.describing",
    **dict.fromkeys(["Explanation", "explain"], "explaining"),
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(__import__(f"frametools.{_HOMES[name]}", fromlist=[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})

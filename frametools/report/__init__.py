"""Short, safe descriptions of values, and reports on a running or crashed program."""

TYPE_CHECKING = False  # importing typing would slow the start of the command
if TYPE_CHECKING:
    from frametools.report.inside import dump, format_exception
    from frametools.report.triggers.monitoring import Monitor, monitor
    from frametools.report.values.describing import describe

__all__ = ["Monitor", "describe", "dump", "format_exception", "monitor"]

# Each name is imported on first use, so that no kind of report pays for what another one needs.
_HOMES = {
    "Monitor": "triggers.monitoring",
    "describe": "values.describing",
    "dump": "inside",
    "format_exception": "inside",
    "monitor": "triggers.monitoring",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(__import__(f"{__name__}.{_HOMES[name]}", fromlist=[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})

"""See what a CPython frame holds, track where its values came from, and capture functions as graphs."""

# Each name is imported on first use, so that reading a frame never pays for the tracer.
_EXPORTS = {
    "location": ("SourceLocation",),
    "errors": ("FrameBusyError", "GraphBreak", "UnsupportedInterpreterError"),
    "native.pointer": ("PtrWrapper",),
    "frames.variables": ("get_framelocals_mapping", "get_local", "get_locals"),
    "frames.snapshots": ("NULL", "Snapshot", "snapshot"),
    "frames.walking": ("walk",),
    "frames.calls": ("watch_calls",),
    "guards.values": ("MISSING",),
    "graph": ("Graph",),
    "trackers": ("ObservedException", "VariableTracker", "tree_map", "tree_map_with_path"),
    "backends.threads": ("get_threads", "set_threads"),
    "tracer.api": ("CacheInfo", "Trace", "compile", "trace"),
    "tracking": ("Change", "Tracked", "track"),
    "report": ("describe", "dump", "explain", "monitor"),
}
_HOMES = {name: home for home, names in _EXPORTS.items() for name in names}
_PACKAGES = ("report", "trackers")

__all__ = sorted(_HOMES)
__version__ = "0.1.0"


def __getattr__(name: str) -> object:
    if name in _PACKAGES:
        return __import__(f"{__name__}.{name}", fromlist=["_"])
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(__import__(f"{__name__}.{_HOMES[name]}", fromlist=[name]), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES, *_PACKAGES})

"""See what a CPython frame holds, track where its values came from, and capture functions as graphs.

PYTEST_DONT_REWRITE: this word keeps pytest from warning if the package was imported before its plugin.
"""

TYPE_CHECKING = False  # importing typing would slow the first read of a frame
if TYPE_CHECKING:
    from frametools import report as report
    from frametools import trackers as trackers
    from frametools.dispatch.api import CacheInfo as CacheInfo
    from frametools.dispatch.api import compile as compile
    from frametools.dispatch.tracing import Trace as Trace
    from frametools.dispatch.tracing import trace as trace
    from frametools.errors import FrameBusyError as FrameBusyError
    from frametools.errors import GraphBreak as GraphBreak
    from frametools.errors import UnreadableProcessError as UnreadableProcessError
    from frametools.errors import UnsupportedInterpreterError as UnsupportedInterpreterError
    from frametools.explaining import Explanation as Explanation
    from frametools.explaining import explain as explain
    from frametools.frames.calls import watch_calls as watch_calls
    from frametools.frames.snapshots import NULL as NULL
    from frametools.frames.snapshots import Snapshot as Snapshot
    from frametools.frames.snapshots import snapshot as snapshot
    from frametools.frames.variables import get_framelocals_mapping as get_framelocals_mapping
    from frametools.frames.variables import get_local as get_local
    from frametools.frames.variables import get_locals as get_locals
    from frametools.frames.walking import walk as walk
    from frametools.graph import Graph as Graph
    from frametools.guards.values import MISSING as MISSING
    from frametools.location import SourceLocation as SourceLocation
    from frametools.machine.workers.threads import get_threads as get_threads
    from frametools.machine.workers.threads import set_threads as set_threads
    from frametools.native.pointer import PtrWrapper as PtrWrapper
    from frametools.report import describe as describe
    from frametools.report import dump as dump
    from frametools.report import monitor as monitor
    from frametools.trackers import BreakKind as BreakKind
    from frametools.trackers import ObservedException as ObservedException
    from frametools.trackers import VariableTracker as VariableTracker
    from frametools.trackers import tree_map as tree_map
    from frametools.trackers import tree_map_with_path as tree_map_with_path
    from frametools.tracking import Change as Change
    from frametools.tracking import Tracked as Tracked
    from frametools.tracking import track as track

# Each name is imported on first use, so that reading a frame never pays for the tracer.
_EXPORTS = {
    "location": ("SourceLocation",),
    "errors": ("FrameBusyError", "GraphBreak", "UnreadableProcessError", "UnsupportedInterpreterError"),
    "native.pointer": ("PtrWrapper",),
    "frames.variables": ("get_framelocals_mapping", "get_local", "get_locals"),
    "frames.snapshots": ("NULL", "Snapshot", "snapshot"),
    "frames.walking": ("walk",),
    "frames.calls": ("watch_calls",),
    "guards.values": ("MISSING",),
    "graph": ("Graph",),
    "trackers": ("BreakKind", "ObservedException", "VariableTracker", "tree_map", "tree_map_with_path"),
    "machine.workers.threads": ("get_threads", "set_threads"),
    "dispatch.api": ("CacheInfo", "compile"),
    "dispatch.tracing": ("Trace", "trace"),
    "tracking": ("Change", "Tracked", "track"),
    "report": ("describe", "dump", "monitor"),
    "explaining": ("Explanation", "explain"),
}
_HOMES = {name: home for home, names in _EXPORTS.items() for name in names}
_PACKAGES = ("report", "trackers")
_TRACING = ("dispatch", "explaining")  # Another thread may fork while these are imported.

__all__ = sorted(_HOMES)
__version__ = "0.1.0"


def __getattr__(name: str) -> object:
    if name in _PACKAGES:
        return __import__(f"{__name__}.{name}", fromlist=["_"])
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    home = f"{__name__}.{_HOMES[name]}"
    if _HOMES[name].startswith(_TRACING):
        __import__(f"{__name__}.forking", fromlist=["_"]).import_whole(home)
    value = globals()[name] = getattr(__import__(home, fromlist=[name]), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES, *_PACKAGES})

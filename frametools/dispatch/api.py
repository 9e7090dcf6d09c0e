"""`compile` and `trace`."""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import FunctionType, MethodType
from typing import Any, NamedTuple, ParamSpec, Protocol, TypeVar, overload

from frametools.backends import Backend
from frametools.bytecode import dialect
from frametools.bytecode.reentry import entry_shape, is_resumable
from frametools.dispatch.cache import Cache, log
from frametools.dispatch.callees import looks_at_its_caller
from frametools.dispatch.choosing import resolve
from frametools.dispatch.driver_importlib_bootstrap import bind_arguments, make_caller
from frametools.dispatch.pass_through import pass_through
from frametools.dispatch.tiers import graph_call, program_of, scopes_of
from frametools.graph import Graph
from frametools.graph.printing import SourceEmitter, Speller
from frametools.guards import GuardSet
from frametools.guards.writer import Names, define
from frametools.tracer.capture import Capture, Start, capture
from frametools.tracer.interpreter import WRAPPER_CODES
from frametools.tracer.planning.plans import Lessons
from frametools.trackers.core.break_kinds import BreakKind
from frametools.trackers.core.failures import unsupported

P = ParamSpec("P")
R = TypeVar("R", covariant=True)
_collectors: list[list[Cache]] = []


class CacheInfo(NamedTuple):
    """A call is a hit if a cached segment fits it at the function's start, and otherwise a miss.

    `graphs` counts the segments that have a node or cover the whole function. `breaks` counts places.
    """

    hits: int
    misses: int
    graphs: int
    breaks: int


class Compiled(Protocol[P, R]):
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R: ...
    def __get__(self, instance: object, owner: type | None = None) -> Compiled[..., R]: ...
    def cache_info(self) -> CacheInfo: ...
    def cache_clear(self) -> None: ...


@overload
def compile(fn: Callable[P, R], backend: str | Backend = ..., fullgraph: bool = ...) -> Compiled[P, R]: ...
@overload
def compile(
    *, backend: str | Backend = ..., fullgraph: bool = ...
) -> Callable[[Callable[P, R]], Compiled[P, R]]: ...
def compile(fn: Any = None, backend: str | Backend = "auto", fullgraph: bool = False) -> Any:
    """A function that does what `fn` does, by running cached graphs where it can.

    `backend` is "auto", "eager", "fused", "llvm", or a callable `(graph, example_inputs) -> callable`. With
    `fullgraph`, a call that can't be captured whole raises `GraphBreak` before anything has run.
    """
    resolved = resolve(backend)
    if fn is None:
        return functools.partial(compile, backend=resolved, fullgraph=fullgraph)
    if isinstance(fn, staticmethod | classmethod):
        return type(fn)(compile(fn.__func__, resolved, fullgraph))
    if type(fn) is MethodType:
        return MethodType(compile(fn.__func__, resolved, fullgraph), fn.__self__)
    if not callable(fn):
        hint = f"; did you mean backend={fn!r}?" if isinstance(fn, str) else ""
        raise TypeError(f"compile() needs a callable, not {type(fn).__name__}{hint}")
    fn = original(fn)
    cache = Cache(getattr(fn, "__qualname__", type(fn).__name__), resolved, fullgraph)
    if fullgraph:
        dialect.require_supported()
    traceable = _is_traceable(fn) and dialect.SUPPORTED
    if traceable and not fullgraph and looks_at_its_caller(fn.__code__):
        log.info("%s looks at its caller's frame, so it runs as plain Python", cache.name)
        traceable = False
    wrapper: Any = (
        make_caller(fn, program_of(cache, fn.__code__, scopes_of(fn))) if traceable else pass_through(fn)
    )
    functools.update_wrapper(wrapper, fn, updated=("__dict__",) if type(fn) is FunctionType else ())
    wrapper.cache_info = functools.partial(_cache_info, cache)
    wrapper.cache_clear = cache.clear
    for collector in _collectors:
        collector.append(cache)
    return wrapper


def original(fn: Any) -> Any:
    """The function behind a compiled one."""
    is_compiled = type(fn) is FunctionType and fn.__code__ in WRAPPER_CODES
    return fn.__wrapped__ if is_compiled else fn


@contextlib.contextmanager
def collecting_caches() -> Iterator[list[Cache]]:
    """Gathers the cache of each function that is compiled meanwhile."""
    caches: list[Cache] = []
    _collectors.append(caches)
    try:
        yield caches
    finally:
        _collectors[:] = [each for each in _collectors if each is not caches]


def _is_traceable(fn: Any) -> bool:
    if type(fn) is not FunctionType or type(fn.__globals__) is not dict:
        return False
    return bool(fn.__code__.co_flags & inspect.CO_OPTIMIZED) and not is_resumable(fn.__code__)


def _cache_info(cache: Cache) -> CacheInfo:
    graphs = sum(1 for segment in cache.segments if segment.graph.nodes or segment.is_whole)
    return CacheInfo(cache.hits, cache.misses, graphs, len(cache.breaks))


@dataclass(frozen=True)
class Trace:
    """A whole call: while the guards hold, running the graph and then the effects does what the call does."""

    graph: Graph
    guards: GuardSet
    effects: list[str]
    _capture: Capture = field(repr=False)

    def to_python(self) -> str:
        """A module with the graph, and a function of the arguments and cells that runs it and the effects."""
        captured = self._capture
        out = captured.fetcher.out
        captured.fetcher.fetch_reserved()
        names: Names = copy.deepcopy(out.names)
        speller = Speller(names)
        name, graph = names.fresh(self.graph.name), names.fresh("graph")
        source = SourceEmitter(self.graph, copy.deepcopy(names), speller).source(graph)
        body = [
            *captured.fetcher.lines,
            graph_call(captured, graph),
            *captured.body,
            f"return {captured.results[0]}",
        ]
        text = "\n".join(body)
        constants = [f"{key} = {speller.spell(value)}" for key, value in out.constants.items() if key in text]
        spacing = ["", ""] if constants else []
        return "\n".join(
            [*speller.header(), *constants, *spacing, source, "", define(name, captured.parameters, body)]
        )


def trace(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Trace:
    """Captures one call without making it. Raises `GraphBreak` if it can't be captured whole."""
    if not callable(fn):
        raise TypeError(f"trace() needs a callable, not {type(fn).__name__}")
    if type(fn) is MethodType:
        return trace(fn.__func__, fn.__self__, *args, **kwargs)
    function = original(fn)
    if not _is_traceable(function):
        name = getattr(fn, "__qualname__", type(fn).__name__)
        raise unsupported(BreakKind.NOT_A_PLAIN_FUNCTION, name)
    dialect.require_supported()
    code = function.__code__
    state = bind_arguments(function, args, kwargs) + (function.__closure__ or ())
    start = Start(code, scopes_of(function), 0, entry_shape(code))
    captured = capture(start, state, Lessons(), whole=True)
    if captured.next is not None:
        raise unsupported(BreakKind.UNCAUGHT_EXCEPTION, captured.ending.raises, captured.location)
    captured.examples.clear()
    return Trace(captured.graph, captured.guards, captured.effects, captured)

"""`compile`."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from types import FunctionType, MethodType
from typing import Any, NamedTuple, ParamSpec, Protocol, TypeVar, overload

from frametools.backends import Backend
from frametools.bytecode import dialect
from frametools.dispatch.cache import Cache, log
from frametools.dispatch.callees import is_compiled, is_traceable, looks_at_its_caller
from frametools.dispatch.choosing import choose
from frametools.dispatch.driver_importlib_bootstrap import make_caller
from frametools.dispatch.pass_through import pass_through
from frametools.dispatch.tiers import compiled_code
from frametools.tracer.segment import Start

P = ParamSpec("P")
R = TypeVar("R", covariant=True)
_collectors: list[list[Cache]] = []


class CacheInfo(NamedTuple):
    """A call is a hit if a cached segment fits it at the function's start, or `auto` finds none worth trying.

    `graphs` counts the segments that have a node or cover the whole function. `breaks` counts locations.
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
def compile(
    fn: Callable[P, R], backend: str | Backend = ..., fullgraph: bool = ..., *, nogil: bool = ...
) -> Compiled[P, R]: ...
@overload
def compile(
    *, backend: str | Backend = ..., fullgraph: bool = ..., nogil: bool = ...
) -> Callable[[Callable[P, R]], Compiled[P, R]]: ...
def compile(
    fn: Any = None, backend: str | Backend = "auto", fullgraph: bool = False, *, nogil: bool = False
) -> Any:
    """A function that does what `fn` does, by running cached graphs where it can.

    `backend` is "auto", "eager", "fused", "llvm", or a callable `(graph, example_inputs) -> callable`. With
    `fullgraph`, a call that can't be captured whole raises `GraphBreak` before anything has run. `nogil` is
    your word that no other thread uses the call's arrays meanwhile, so that its loops can release the GIL.
    """
    if type(nogil) is not bool:
        raise TypeError(f"nogil must be True or False, not {type(nogil).__name__}")
    choice = choose(backend, nogil)
    alike = functools.partial(compile, backend=backend, fullgraph=fullgraph, nogil=nogil)
    if fn is None:
        return alike
    if isinstance(fn, staticmethod | classmethod):
        return type(fn)(alike(fn.__func__))
    if type(fn) is MethodType:
        return MethodType(alike(fn.__func__), fn.__self__)
    if not callable(fn):
        hint = f"; did you mean backend={fn!r}?" if isinstance(fn, str) else ""
        raise TypeError(f"compile() needs a callable, not {type(fn).__name__}{hint}")
    fn = original(fn)
    cache = Cache(getattr(fn, "__qualname__", type(fn).__name__), choice, fullgraph)
    if fullgraph:
        dialect.require_supported()
    traceable = is_traceable(fn) and dialect.SUPPORTED
    if traceable and not fullgraph and looks_at_its_caller(fn.__code__):
        log.info("%s looks at its caller's frame, so it runs as plain Python", cache.name)
        traceable = False
    wrapper: Any = make_caller(fn, compiled_code(cache, Start.of_call(fn))) if traceable else pass_through(fn)
    functools.update_wrapper(wrapper, fn, updated=("__dict__",) if type(fn) is FunctionType else ())
    wrapper.cache_info = functools.partial(_cache_info, cache)
    wrapper.cache_clear = cache.clear
    for collector in _collectors:
        collector.append(cache)
    return wrapper


def original(fn: Any) -> Any:
    """The function behind a compiled one."""
    return fn.__wrapped__ if is_compiled(fn) else fn


@contextlib.contextmanager
def collecting_caches() -> Iterator[list[Cache]]:
    """Gathers the cache of each function that is compiled meanwhile."""
    caches: list[Cache] = []
    _collectors.append(caches)
    try:
        yield caches
    finally:
        _collectors[:] = [each for each in _collectors if each is not caches]


def _cache_info(cache: Cache) -> CacheInfo:
    graphs = sum(1 for segment in cache.segments if segment.counts_as_graph)
    return CacheInfo(cache.hits, cache.misses, graphs, len(cache.breaks))

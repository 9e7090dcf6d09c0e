"""Lets CPython's own C code do the work.

Each tracker has a *shadow*: a real object that C code can use in its place. A constant is its own shadow,
a container's is a private container of shadows, and any other value gets a *stand-in*, whose special
methods call back into its tracker. So `sorted`, `str.join` and `dict.update` run for real, with their real
algorithms and error messages, and never touch an object of the user's.
"""

from __future__ import annotations

import builtins
import collections
import functools
import sys
from collections.abc import Callable, Iterable
from typing import Any

from frametools.frames.classes import is_fixed_type, type_name
from frametools.guards import Source
from frametools.guards.interrupts import is_interrupt
from frametools.guards.values import brief, is_atom
from frametools.native.system.interpreter import unlist_class
from frametools.trackers.core.base import Args, Kwargs, Tracker, Tx, is_tracker, tracker_class_for
from frametools.trackers.core.break_kinds import BreakKind
from frametools.trackers.core.failures import ObservedException, unsupported
from frametools.trackers.core.settings import guard_call
from frametools.trackers.core.warning_trap import WarningTrap

MOST_ITEMS = 20_000  # in a container that is traced item by item
LONGEST_TEXT = 1_000_000  # characters or bytes in a string, and bits in an integer

_PAYLOADS = frozenset(
    map(
        id,
        [
            *(object, int, bool, float, complex, str, bytes, bytearray, tuple, list, set, frozenset, dict),
            *(collections.deque, collections.OrderedDict, collections.defaultdict),
            *(c for c in vars(builtins).values() if isinstance(c, type) and issubclass(c, BaseException)),
        ],
    )
)
# Dunders that describe a class, or that would run when a stand-in is made or dies.
_ABOUT_THE_CLASS = """abstractmethods annotate annotate_func annotations base bases basicsize class
    class_getitem classcell classdictcell del dict dictoffset doc firstlineno flags getattr getattribute
    init_subclass itemsize module mro name qualname set_name slots static_attributes subclasshook
    text_signature type_params weakref weakrefoffset"""
_NOT_FORWARDED = frozenset(f"__{name}__" for name in _ABOUT_THE_CLASS.split())
_REFUSED = frozenset({"__new__", "__init__", "__setattr__", "__delattr__"})


def is_payload(cls: type) -> bool:
    """Whether this builtin's shadows are real instances that hold the contents, and not stand-ins."""
    return id(cls) in _PAYLOADS


def is_forwarded(name: object) -> bool:
    return type(name) is str and name.startswith("__") and name.endswith("__") and name not in _NOT_FORWARDED


class _Abort(BaseException):
    """Unwinds C code after a callback has failed; `Bridge.run` raises the real cause."""


class Bridge:
    """Turns trackers into shadows for a call of C code, and its result or exception back into trackers."""

    def __init__(self, tx: Tx) -> None:
        self.warnings = WarningTrap()
        self.fake_hashes = 0  # how often C code was given a hash that holds only for this trace
        # This turns false once a stand-in lacks a C-level feature of its real type, such as a buffer. From
        # then on, a TypeError may be the stand-in's fault and not the program's.
        self.is_faithful = True
        self.calls_running = 0
        # The settings on which a shadow's text depends, with their values, to guard if C code makes text.
        self.text_settings: dict[Source, object] = {}
        self._tx = tx
        self._trackers: dict[int, tuple[object, Tracker]] = {}  # by the id of the shadow
        self._stand_ins: dict[Tracker, object] = {}
        self._hashes: dict[Tracker, int] = {}  # what each object's own `__hash__` first gave
        self._classes: list[type] = []  # all that were made for this trace
        self._in_flight: dict[int, ObservedException] = {}  # raised by a callback, and passing through C code
        self._failure: BaseException | None = None  # a break or an interrupt that a callback met

    def register(self, shadow: Any, tracker: Tracker) -> Any:
        self._trackers.setdefault(id(shadow), (shadow, tracker))
        return shadow

    def wrap(self, shadow: Any) -> Tracker:
        """The tracker that a shadow belongs to, or a new tracker for an object that C code has made."""
        if is_tracker(shadow):
            return shadow
        if (known := self._trackers.get(id(shadow))) is not None:
            return known[1]
        check_size(shadow)
        kind = type(shadow)
        if not is_fixed_type(kind) and not is_payload(kind):
            raise unsupported(BreakKind.UNSUPPORTED_OPERATION, f"C code that makes a {type_name(kind)}")
        tracker = tracker_class_for(kind).from_shadow(self._tx, shadow)
        if not is_atom(shadow):
            self._tx.budget.spend()
            self.register(shadow, tracker)
            tracker.parts()  # wraps its items now, so that they count as made in the present region
        return tracker

    def call(self, function: Callable[..., Any], args: Args, kwargs: Kwargs) -> Tracker:
        tx = self._tx
        try:
            shadows = [arg.shadow(tx) for arg in args]
            keywords = {name: value.shadow(tx) for name, value in kwargs.items()}
            return self.wrap(self.run(function, *shadows, **keywords))
        except RecursionError:
            raise unsupported(BreakKind.OVER_BUDGET, "a value that is nested too deeply") from None

    def run(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Calls C code, turns what it raises into the traced program's exception, and guards the settings of
        the process that it may depend on."""
        result = None
        try:
            result = self.try_out(function, *args, **kwargs)
        finally:
            guard_call(self._tx, function, args, result)
        return result

    def try_out(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """The same without the guards, for a call that the graph makes again each time."""
        ambient, warned = sys.exception(), self.warnings.count
        result = error = None
        self.calls_running += 1
        try:
            result = self.warnings.call(function, *args, **kwargs)
        except BaseException as caught:
            if type(caught) is not _Abort and id(caught) not in self._in_flight and is_interrupt(caught):
                raise
            error = caught
        finally:
            self.calls_running -= 1
        if self._failure is not None:
            try:
                raise self._failure
            finally:
                self._failure = error = None  # or a cycle would keep the caller's frames alive
        if self.warnings.count != warned:
            raise unsupported(BreakKind.WARNING, brief(function))
        if error is not None:
            raise self._observe(error, ambient)
        return result

    def _observe(self, error: BaseException, ambient: BaseException | None) -> Exception:
        BaseException.with_traceback(error, None)
        if id(error) in self._in_flight:
            return self._in_flight.pop(id(error))
        if type(error) in (RecursionError, MemoryError):
            return unsupported(BreakKind.OVER_BUDGET, f"an operation that raises {type(error).__name__}")
        if type(error) is TypeError and not self.is_faithful:
            return unsupported(
                BreakKind.UNSUPPORTED_OPERATION, f"a builtin on a value with no model ({error})"
            )
        if type(error) is AttributeError and not is_atom(error.obj) and id(error.obj) not in self._trackers:
            error.obj = None
        if error.__context__ is ambient:
            error.__context__ = None
        return ObservedException(self.wrap(error))

    def callback(self, work: Callable[[], Any]) -> Any:
        """Runs tracker code on behalf of C code, which must see real exceptions and nothing of ours."""
        if self._failure is not None:
            raise _Abort
        if not self.calls_running:  # as when a tracker looks in a dict whose key has its own __eq__
            raise unsupported(
                BreakKind.UNSUPPORTED_OPERATION, "a special method that the program didn't call"
            )
        try:
            self._tx.budget.spend()
            try:
                return work()
            except ObservedException as raised:
                error = raised.tracker.shadow(self._tx)
                self._in_flight[id(error)] = raised
        except BaseException as failure:
            self._failure = failure
            raise _Abort from None
        try:
            raise error
        finally:
            del error  # Its traceback has this frame, and that cycle would keep every caller's values.

    def stand_in(self, tracker: Tracker, faithful: bool = True) -> Any:
        if tracker not in self._stand_ins:
            try:
                cls = self._tx.class_of(tracker.python_type()).stand_in_type(self._tx)
                stand_in: object = object.__new__(self._plain_type if cls is object else cls)
            except (NotImplementedError, TypeError):
                raise tracker.no_model("<use by a builtin>") from None
            self.is_faithful &= faithful
            self._stand_ins[tracker] = self.register(stand_in, tracker)
            self._tx.side_effects.note_identity(tracker)
        return self._stand_ins[tracker]

    @functools.cached_property
    def _plain_type(self) -> type:
        """The class of stand-ins for `object()`, whose own `repr` and `hash` would show an address."""
        return self.make_type("object", (object,), {"__module__": "builtins", "__slots__": ()}, ())

    def make_type(
        self,
        name: str,
        bases: tuple[type, ...],
        members: dict[str, Any],
        specials: Iterable[tuple[str, bool]],
    ) -> type:
        """A class for stand-ins. `specials` names the real class's own members, and says which are None."""
        namespace = {"__getattribute__": self._forwarder("__getattribute__")}
        if bases == (object,):
            # The versions that `object` has would show the stand-in's address.
            namespace["__repr__"] = self._forwarder("__repr__")
            namespace["__hash__"] = self._forwarder("__hash__")
        for special, is_none in specials:
            if is_forwarded(special):
                namespace[special] = None if is_none else self._forwarder(special)
        return self._new_class(name, bases, namespace | members)

    def blank(self, name: str, members: dict[str, Any]) -> object:
        """An instance of a class with just these members, on which to provoke one of CPython's errors."""
        return self._new_class(name, (), members)()

    def _new_class(self, name: str, bases: tuple[type, ...], members: dict[str, Any]) -> type:
        made: type = self.run(type, name, bases, members)
        self._classes.append(made)
        return made

    def close(self) -> None:
        """Drops everything. A class dies only in a collection, and the program must not find it till then."""
        for cls in self._classes:
            unlist_class(cls)
        vars(self).clear()

    def update_type(self, cls: type, name: str, value: Tracker | None) -> None:
        """Gives a class of stand-ins the special method that the program has just set or deleted."""
        if not is_forwarded(name):
            return
        if value is None and name not in ("__repr__", "__hash__"):
            type.__delattr__(cls, name)
        else:
            is_none = value is not None and value.is_constant_none()
            type.__setattr__(cls, name, None if is_none else self._forwarder(name))

    def _forwarder(self, name: str) -> Any:
        def forward(stand_in: object, /, *args: object, **kwargs: object) -> object:
            return self.callback(lambda: self._forward(stand_in, name, args, kwargs))

        return forward

    def _forward(
        self, stand_in: object, name: str, args: tuple[Any, ...], kwargs: dict[str, object]
    ) -> object:
        tx = self._tx
        if name in _REFUSED or id(stand_in) not in self._trackers:
            raise unsupported(BreakKind.UNSUPPORTED_OPERATION, f"{name} called by a builtin")
        tracker = self.wrap(stand_in)
        if name == "__getattribute__":
            return tracker.var_getattr(tx, args[0]).shadow(tx)
        if name == "__hash__" and tracker.special_owner(tx, name) is object:
            value, is_fake = tracker.hash_impl(tx)
            if is_fake:
                self.fake_hashes += 1
            return value
        keywords = {key: self.wrap(value) for key, value in kwargs.items()}
        result = tracker.call_special(tx, name, [self.wrap(arg) for arg in args], keywords).shadow(tx)
        if name == "__hash__" and type(result) is int and self._hashes.setdefault(tracker, result) != result:
            # A dict or set keeps a key under its old hash, which one that is rebuilt would not.
            raise unsupported(BreakKind.UNSUPPORTED_OPERATION, "an object whose hash has changed")
        return result


def check_size(value: Any) -> None:
    kind = type(value)
    if kind is int:
        too_big = value.bit_length() > LONGEST_TEXT
    elif kind is str or kind is bytes or kind is bytearray:
        too_big = len(value) > LONGEST_TEXT
    else:
        too_big = is_payload(kind) and hasattr(kind, "__len__") and len(value) > MOST_ITEMS
    if too_big:
        raise unsupported(BreakKind.OVER_BUDGET, f"a huge {kind.__name__}")

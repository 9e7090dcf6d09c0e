"""Exceptions and their tracebacks."""

from __future__ import annotations

import types
from collections.abc import Iterable
from typing import Any, Self

from typing_extensions import override

from frametools.frames.classes import is_fixed_type, type_name
from frametools.guards import Source
from frametools.guards.values import brief, is_literal
from frametools.trackers.core import Args, BreakKind, Codegen, Kwargs, Tracker, Tx, operations, unsupported
from frametools.trackers.core.failures import ObservedException, Unbuildable
from frametools.trackers.core.mutation import AttributeMutationNew, ValueMutationNew
from frametools.trackers.values.instances import OpaqueTracker
from frametools.trackers.values.objects import ObjectTracker

_LINKS = ("__context__", "__cause__", "__traceback__")


class TracebackTracker(OpaqueTracker):
    """A traceback made while tracing. Its frames never existed, so it can be passed on but not read."""

    def __init__(self) -> None:
        super().__init__(types.TracebackType, mutation_type=ValueMutationNew())

    @override
    def reconstruct(self, codegen: Codegen) -> str:
        raise Unbuildable(self, "an exception that was raised, with its traceback")


class ExceptionTracker(ObjectTracker):
    """A new exception. Its shadow is a real one, but the links to other exceptions are kept here, because
    Python sets them on the shadow whenever it is thrown through C code."""

    _cpython_type = BaseException
    _covers_subclasses = True
    _nonvar_fields = ObjectTracker._nonvar_fields | {"history"}
    _is_concealed = False

    def __init__(self, tx: Tx, python_type: type, data: BaseException) -> None:
        super().__init__(python_type, mutation_type=AttributeMutationNew())
        self.data = tx.bridge.register(data, self)
        self.fields: dict[str, Tracker] = {}
        self.history: list[tuple[Any, Args, Kwargs]] = []  # the C calls to repeat when it is rebuilt
        self.has_ambient_context = False
        self._made_at = tx.side_effects.changes
        self._carriers: list[ObservedException] = []
        self._tx = tx
        tx.own(self)

    @classmethod
    @override
    def from_value(cls, tx: Tx, value: Any, source: Source) -> Any:
        return ExistingExceptionTracker.from_value(tx, value, source)

    @classmethod
    @override
    def from_shadow(cls, tx: Tx, shadow: Any) -> Self:
        tracker = cls(tx, type(shadow), shadow)
        for name in ("__context__", "__cause__", "__suppress_context__"):
            if (link := getattr(shadow, name)) is not None and link is not False:
                tracker.fields[name] = tx.wrap(link)
        for name, value in vars(shadow).items():
            tracker.set_own_attribute(tx, name, tx.wrap(value))
        return tracker

    def conceal(self) -> None:
        """Marks its arguments as unknown, so that the program can catch it but not read it."""
        self._is_concealed = True

    @override
    def shadow(self, tx: Tx) -> Any:
        if self._is_concealed:
            raise unsupported(BreakKind.ADDRESS_DEPENDENT, "the key of a KeyError")
        tx.bridge.fake_hashes += 1  # C code may hash a real exception by its address, without telling us
        return self.data

    @override
    def parts(self) -> Iterable[Any]:
        return [self.fields, self._tx.wrap(_ARGS(self.data))]

    @override
    def debug_repr(self) -> str:
        return f"{type_name(self._type)}({', '.join(map(brief, _ARGS(self.data)))})"

    @override
    def note_raised(self, raised: ObservedException) -> None:
        self._carriers.append(raised)

    @override
    def release(self) -> None:
        # Their tracebacks form cycles, which would keep the caller's frames alive.
        for raised in self._carriers:
            raised.__traceback__ = None
        super().release()

    def link(self, name: str) -> Tracker | None:
        linked = self.fields.get(name)
        return None if linked is None or linked.is_constant_none() else linked

    @override
    def builtin_field(self, tx: Tx, descriptor: Any) -> Tracker:
        name = descriptor.__name__
        if name == "__context__" and self.has_ambient_context:
            tx.ambient_exception()
        if name in self.fields:
            return self.fields[name]
        if name in _LINKS or name == "__suppress_context__":
            return tx.constant(None if name in _LINKS else False)
        return super().builtin_field(tx, descriptor)

    @override
    def set_builtin_field(self, tx: Tx, descriptor: Any, value: Tracker | None) -> None:
        name = descriptor.__name__
        if descriptor.__objclass__ is object or name == "__dict__":
            super().set_builtin_field(tx, descriptor, value)
        tx.side_effects.mutation(self)
        if isinstance(value, TracebackTracker) and name == "__traceback__":
            self.fields[name] = value
            return
        setter, args = (descriptor.__delete__, []) if value is None else (descriptor.__set__, [value])
        tx.native(setter, [self, *args])
        if value is None or (name not in _LINKS and name != "__suppress_context__"):
            self.fields.pop(name, None)
            self.history.append((setter, args, {}))
            return
        self.fields[name] = value
        if name == "__cause__":
            self.fields["__suppress_context__"] = tx.constant(True)
        elif name == "__context__":
            self.has_ambient_context = False

    @override
    def run_builtin_method(self, tx: Tx, owner: type, name: str, args: Args, kwargs: Kwargs) -> Tracker:
        if name == "with_traceback" and len(args) == 1 and not kwargs:
            self.set_builtin_field(tx, vars(BaseException)["__traceback__"], args[0])
            return self
        if name == "add_note" and len(args) == 1 and not kwargs and operations.is_plain(args[0], str):
            if (notes := operations.optional_attribute(tx, self, "__notes__")) is None:
                notes = tx.wrap([])
                self.var_setattr(tx, "__notes__", notes)
            if notes.python_type() is list:
                return operations.call_method(tx, notes, "append", args[0])
        if name not in ("__init__", "__str__", "__repr__"):
            raise self.no_model(f"{name}()")
        if name == "__init__":
            tx.side_effects.mutation(self)
            self.history.append((vars(owner)[name], args, kwargs))
        return super().run_builtin_method(tx, owner, name, args, kwargs)

    def as_a_builtin_raised_it(self, codegen: Codegen) -> str:
        """An expression for it, if C code has made it and its arguments are all that there is to it."""
        kind, args = type(self.data), _ARGS(self.data)
        is_plain = (
            is_fixed_type(kind) and kind.__basicsize__ == BaseException.__basicsize__ and is_literal(args)
        )
        if self.history or self._is_concealed or not is_plain or self.fields.keys() - {"__traceback__"}:
            return ""
        codegen.tx.ambient_exception()  # It breaks if that would be its context.
        return f"{codegen.constant(kind)}(*{codegen.constant(args)})"

    @override
    def reconstruct(self, codegen: Codegen) -> str:
        if (traceback := self.link("__traceback__")) is not None:
            codegen.expression(traceback)
        if not self.history:
            raise Unbuildable(self, "an exception that a builtin raised")
        for arg in (arg.realize() for _, args, _ in self.history for arg in args):
            has_changed = arg.mutation_type is not None and arg.mutation_type.last_change > self._made_at
            # The constructor may have copied the items, so calling it again would give another result.
            if has_changed and operations.is_iterable(self._tx, arg):
                raise Unbuildable(self, "an exception made from a container that has changed since")
        if self.has_ambient_context:
            codegen.tx.ambient_exception()

        def call(first: str, function: Any, args: Args, kwargs: Kwargs) -> str:
            keywords = "".join(f"{key!r}: {codegen.finished(value)}, " for key, value in kwargs.items())
            positional = ", ".join([first, *map(codegen.finished, args)])
            return f"{codegen.constant(function)}({positional}, **{{{keywords}}})"

        def fill(variable: str) -> None:
            for step in self.history[1:]:
                codegen.line(call(variable, *step))
            for name, value in sorted(self.fields.items()):  # a cause resets __suppress_context__
                codegen.line(f"BaseException.__setattr__({variable}, {name!r}, {codegen.expression(value)})")
            self.fill_attributes(codegen, variable)

        return codegen.allocate(
            self, call(codegen.finished(self.class_tracker(self._tx)), *self.history[0]), fill
        )


_ARGS = vars(BaseException)["args"].__get__


class ExistingExceptionTracker(OpaqueTracker):
    """Its attributes can be read. Raising it changes its traceback, so that has to happen for real."""

    @override
    def builtin_field(self, tx: Tx, descriptor: Any) -> Tracker:
        if issubclass(descriptor.__objclass__, BaseException) and descriptor.__name__ != "__dict__":
            return self.existing_field(tx, descriptor)
        return super().builtin_field(tx, descriptor)

    @override
    def run_builtin_method(self, tx: Tx, owner: type, name: str, args: Args, kwargs: Kwargs) -> Tracker:
        raise self.no_model(f"{name}()")

    @override
    def shadow(self, tx: Tx) -> Any:
        raise self.no_model("<use by a builtin>")

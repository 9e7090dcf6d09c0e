"""What is known about a loop besides its iterator."""

from __future__ import annotations

import operator
from typing import Literal, NamedTuple

from frametools.bytecode.expressions import Expression
from frametools.frames.paths import resolve
from frametools.frames.values import Unreadable, Value
from frametools.frames.views import Program, Scope

DEEPEST = 20  # Iterators may wrap each other, as in enumerate(zip(enumerate(...
_IMMUTABLE = ("tuple", "str", "bytes", "range", "frozenset")
ARITHMETIC = (operator.add, operator.sub, operator.mul, operator.floordiv)


class Progress(NamedTuple):
    """How far a loop has got. What cannot be known is None."""

    position: int | None = None
    total: int | None = None
    remaining: int | None = None
    unit: Literal["items", "bytes"] = "items"
    # False if the numbers are those of a source behind the iterator, such as the list that `filter` reads.
    is_exact: bool = True


UNKNOWN = Progress()


class Clues(NamedTuple):
    """Where the code says that an iterator came from, and the means to look further.

    Without a `program`, only an exact count of the iterator's own items is wanted. While the iterator is
    `fetching` an item, it may have updated some of its fields and not yet the others.
    """

    expression: Expression | None
    scope: Scope
    program: Program | None = None
    fetching: bool = False
    depth: int = 0

    def about(self, expression: Expression | None) -> Clues:
        return Clues(expression, self.scope, self.program, self.fetching, self.depth + 1)

    def arguments(self, callee: str) -> tuple[Expression | None, ...]:
        """The arguments if it is a call of the fixed class or builtin with that key, or else none."""
        expression = self.expression
        if expression is None or expression.kind != "call" or (found := self.value(expression.value)) is None:
            return ()
        if found.cls.key == "builtin_function_or_method":
            module = found.get("__module__")
            is_builtin = module is not None and module.plain() == "builtins"
            is_it = is_builtin and found.as_a(str, "__name__") == callee
        else:
            is_it = found.cls.key == "type" and (cls := found.as_class()).is_fixed and cls.key == callee
        return expression.args if is_it else ()

    def about_argument(self, callee: str, index: int) -> Clues:
        """The clues for one positional argument, if the expression is a call of `callee`."""
        arguments = self.arguments(callee)
        positional = len(arguments) - len(self.expression.keywords) if self.expression else 0
        return self.about(arguments[index] if index < positional else None)

    def value(self, expression: Expression | None) -> Value | None:
        """The present value of a variable, or of a module's attribute."""
        if expression and expression.kind == "attribute":
            module = self.value(expression.args[0])
            return module.stored(expression.value) if module and module.cls.key == "module" else None
        return (
            None
            if expression is None or expression.kind in ("const", "item")
            else resolve(expression, self.scope)
        )

    def start_among(self, bounds: tuple[Expression | None, ...]) -> int | None:
        """Where arguments like those of `range` say to start."""
        if len(bounds) == 1:
            return 0
        return self.integer(bounds[0]) if bounds else None

    def integer(self, expression: Expression | None) -> int | None:
        """Only constants and fast locals are sure to be what they were: other code can rebind the rest."""
        if expression is None or self.depth > DEEPEST:
            return None
        if expression.kind == "const":
            return expression.value if type(expression.value) is int else None
        if expression.kind == "fast":
            value = self.value(expression)
            return value.as_a(int) if value and value.cls.key == "int" else None
        if expression.kind != "call":
            return None
        sized = self.about(expression).arguments("len")
        if len(sized) == 1 and sized[0] and sized[0].kind == "fast":
            container = self.value(sized[0])  # A list may have had another length when the loop began.
            return length_of(container) if container and container.cls.key in _IMMUTABLE else None
        callee = expression.value.value if expression.value and expression.value.kind == "const" else None
        if len(expression.args) == 2 and any(callee is each for each in ARITHMETIC):
            left, right = map(self.about(None).integer, expression.args)
            if left is not None and right is not None and (right or callee is not operator.floordiv):
                return int(callee(left, right))  # type: ignore[misc]
        return None


def range_of(value: Value) -> range:
    start, stop, step = (value.as_a(int, name) for name in ("start", "stop", "step"))
    if not step:
        raise Unreadable("a range has a step")
    return range(start, stop, step)


def range_length(numbers: range) -> int:
    """Unlike `len`, this doesn't overflow. Negating before and after makes the division round up."""
    return -((numbers.start - numbers.stop) // numbers.step) if numbers else 0


def length_of(container: Value) -> int | None:
    if container.cls.base == "range":
        return range_length(range_of(container))
    try:
        return None if container.is_a("int") else container.length()
    except Unreadable:
        return None


def from_position(position: int | None, remaining: int | None) -> Progress:
    total = None if position is None or remaining is None else position + remaining
    return Progress(position, total, remaining)


def from_remaining(remaining: int, total: int | None) -> Progress:
    if total is None or total < remaining:
        return Progress(remaining=remaining)
    return Progress(total - remaining, total, remaining)


def from_total(position: int, total: int | None) -> Progress:
    if position < 0:
        return UNKNOWN
    return Progress(position, total, None if total is None else max(total - position, 0))

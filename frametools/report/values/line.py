"""One description as it is being written: how much room is left, and what has to be masked."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from frametools.frames.values import Value, attempt
from frametools.report.values.masking import MASK
from frametools.report.values.names import Secrecy, is_secret, secrecy
from frametools.report.values.pairs import holds_a_name, holds_a_value, names_a_secret
from frametools.report.values.secrets import Secrets

T = TypeVar("T")

ITEMS = 8
CHARACTERS = 80
ROOM = 100  # Once this much is written, containers close early, so that their lengths still fit.
_DEPTH = 3
_MOST_FIELDS = 40
_NEVER_SECRET = ("NoneType", "int", "float", "complex", "numpy.number", "function", "type", "module")

Rule = Callable[["Line", Value], str]
# The one table of known types, by class key. `builtins.py` and `libraries.py` fill it.
RULES: dict[str, Rule] = {}


def describes(*keys: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(keys, rule))
        return rule

    return register


class Line:
    def __init__(self, secrets: Secrets | None) -> None:
        self.secrets = secrets  # None means that nothing is masked.
        self.room = ROOM
        self._open: list[Value] = []  # The value being shown comes last, after those that hold it.

    def show(self, value: Value) -> str:
        for holder in self._open:
            if holder.address == value.address:
                return "<cycle>"
        room, depth = self.room, len(self._open)
        self._open.append(value)
        text = opaque(self, value)
        # If a type's insides are not what its rule expects, the generic form is the next best thing.
        for rule in (_rule_for(value), instance):
            try:
                text = rule(self, value)
                break
            except Exception:
                self.room = room
        del self._open[depth:]
        self.room = room - len(text) - len(", ")
        return text

    def is_inside(self, *keys: str) -> bool:
        """Whether the value being shown is held directly by an instance of one of these classes."""
        return len(self._open) > 1 and self._open[-2].is_a(*keys)

    def under(self, name: str | None, value: Value) -> str:
        """Shows a value that is stored under `name`."""
        return self.masked(value) if self._is_secret(name, value) else self.show(value)

    def _is_secret(self, name: str | None, value: Value) -> bool:
        if self.secrets is None or name is None or value.is_a(*_NEVER_SECRET):
            return False
        if level := secrecy(name):
            text = attempt(as_name, value)
            return level is Secrecy.CERTAIN if text is None else is_secret(name, text)
        return bool(self._open) and holds_a_value(name) and bool(attempt(_paired, self._open[-1]))

    def masked(self, value: Value) -> str:
        if self.secrets is None:
            return self.show(value)
        self.secrets.learn(value)
        self.room -= len(MASK)
        return MASK

    def pair(self, entry: tuple[Value, Value]) -> str:
        return f"{self.show(entry[0])}: {self.under(as_name(entry[0]), entry[1])}"

    def field(self, entry: tuple[str, Value]) -> str:
        name, value = entry[0][:CHARACTERS], entry[1]
        self.room -= len(name)
        # An object in a private field is plumbing, and would crowd out the rest.
        if name.startswith("_") and _rule_for(value) is instance:
            return f"{name}={name_of(value)}(...)"
        return f"{name}={self.under(name, value)}"

    def join(self, items: Sequence[T], show: Callable[[T], str], count: int | None = None) -> str:
        """`items` has one more than is shown, if there are more. `count` is how many there are in all."""
        parts: list[str] = []
        for item in items:
            if len(parts) == ITEMS or self.room <= 0 or len(self._open) > _DEPTH:
                parts.append("..." if count is None else f"... {count:,} {'item' if count == 1 else 'items'}")
                if self.secrets is not None:  # What is left out here may turn up elsewhere in the report.
                    for value in attempt(_paired, self._open[-1]) or ():
                        self.secrets.learn(value)
                break
            parts.append(show(item))
        return ", ".join(parts)

    def call(self, value: Value, /, *arguments: Value | None, **keywords: Value | None) -> str:
        """`Class(argument, name=value)`, without those that are absent."""
        parts = [("", each) for each in arguments] + list(keywords.items())
        given = [(name, each) for name, each in parts if each is not None]
        shown = self.join(given, lambda part: self.field(part) if part[0] else self.show(part[1]))
        return f"{name_of(value)}({shown})"


def _rule_for(value: Value) -> Rule:
    # An enum's other base, such as `int`, comes before it in the MRO.
    return RULES["enum.Enum"] if value.is_a("enum.Enum") else value.cls.choose(RULES) or instance


def as_name(key: Value) -> str | None:
    """The text of a key, if it is a string."""
    if key.cls.base not in ("str", "bytes"):
        return None
    text = key.plain(200)
    return text if type(text) is str else str(text.decode("latin-1"))


def _paired(record: Value) -> list[Value]:
    """The values of a record like `{"name": "DB_PASSWORD", "value": ...}`. Any other has none."""
    if record.is_a("dict"):
        fields = [(as_name(key) or "", each) for key, each in record.entries(_MOST_FIELDS)]
    else:
        fields = tuple_fields(record, _MOST_FIELDS) or record.fields(_MOST_FIELDS)
    has_a_name = any(holds_a_name(name) and names_a_secret(as_name(each)) for name, each in fields)
    return [each for name, each in fields if has_a_name and holds_a_value(name)]


def tuple_fields(value: Value, limit: int) -> list[tuple[str, Value]]:
    """The first fields of a named tuple. Anything else has none."""
    names = value.cls.inherited("_fields") if value.is_a("tuple") else None
    if not (names and names.cls.key == "tuple" and names.length() == value.length()):
        return []
    return [(name.as_a(str), item) for name, item in zip(names.items(limit), value.items(limit), strict=True)]


def name_of(value: Value) -> str:
    return value.cls.name[:CHARACTERS]


def opaque(line: Line, value: Value) -> str:
    return f"<{name_of(value)} at {value.address:#x}>"


def instance(line: Line, value: Value) -> str:
    """The public fields, and then the private ones."""
    fields = [each for each in value.fields(_MOST_FIELDS) if not _is_left_out(value, each[0])]
    fields.sort(key=lambda field: field[0].startswith("_"))
    shown = line.join(fields[: ITEMS + 1], line.field)
    return f"{name_of(value)}({shown})" if shown else opaque(line, value)


def _is_left_out(value: Value, name: str) -> bool:
    """Whether the field is declared with `repr=False`, or is one of pydantic's own."""
    if name.startswith("__pydantic_"):
        return True
    for table in ("__dataclass_fields__", "__pydantic_fields__"):
        if (declared := value.cls.inherited(table)) and declared.cls.key == "dict":
            field = declared.lookup(name)
            shown = field.stored("repr") if field else None
            return bool(shown and shown.cls.key == "bool" and not shown.plain())
    return False

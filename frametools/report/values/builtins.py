"""How to describe the builtin types."""

from __future__ import annotations

from frametools.frames.values import Unreadable, Value
from frametools.frames.values.live import look_at
from frametools.report.values.command_lines import secret_words
from frametools.report.values.line import (
    CHARACTERS,
    ITEMS,
    ROOM,
    RULES,
    Line,
    Rule,
    as_name,
    describes,
    name_of,
    tuple_fields,
)
from frametools.report.values.masking import MASK, mask_forms
from frametools.report.values.names import is_secret_at, secrecy
from frametools.report.values.pairs import secrecy_after

_INT_BITS = 256
_SEARCHED = 1000  # A password that starts in the part of a string that is shown may end far beyond it.
_WORDS = {"NoneType": "None", "ellipsis": "Ellipsis", "NotImplementedType": "NotImplemented"}


def labelled(value: Value, literal: str, text: str) -> str:
    """`text` is how an instance of the class `literal` would be written."""
    return text if value.cls.key == literal else f"{name_of(value)}({text})"


@describes(*_WORDS)
def _word(line: Line, value: Value) -> str:
    return _WORDS[value.cls.key]


@describes("int", "float", "complex")
def _number(line: Line, value: Value) -> str:
    if value.is_a("int") and (bits := value.length()) > _INT_BITS:
        return f"<{name_of(value)} of {bits:,} bits>"
    number = value.plain()
    return labelled(value, type(number).__name__, repr(number))


@describes("str", "bytes", "bytearray")
def _string(line: Line, value: Value) -> str:
    start, length = value.plain(_SEARCHED), value.length()
    is_text = type(start) is str
    text = start if is_text else start.decode("latin-1")
    if line.secrets is not None:
        text = mask_forms(text, line.secrets.learn_text)
    count, literal = CHARACTERS, text if is_text else text.encode("latin-1")
    while len(shown := repr(literal[:count])) > ROOM:
        count //= 2  # Escapes take more room than their characters.
    if len(text) > count or length > _SEARCHED:
        shown += f"... {length:,} {'characters' if is_text else 'bytes'}"
    return labelled(value, "str" if is_text else "bytes", shown)


def listed(line: Line, items: list[Value], count: int) -> str:
    """The items may be a row with a name and its value, or a command line with an option and its argument."""
    words = [] if line.secrets is None else [as_name(each) or "" for each in items]
    offsets = dict(secret_words(words)) if any(word.startswith("-") for word in words) else {}
    for at, word in enumerate(words[1:], 1):
        if is_secret_at(secrecy_after(words[at - 1], word), word):
            offsets.setdefault(at, 0)

    def show(index: int) -> str:
        if index not in offsets or line.secrets is None:
            return line.show(items[index])
        option, secret = words[index][: offsets[index]], words[index][offsets[index] :]
        line.secrets.learn_text(secret)
        return line.show(look_at(option + MASK)) if option else line.masked(items[index])

    return line.join(range(len(items)), show, count)


@describes("list", "collections.deque")
def _list(line: Line, value: Value) -> str:
    # JSON and ASGI write pairs as lists in a list. On its own, `["token", "user"]` is more likely two names.
    write = _pair_or_items if line.is_inside("list", "tuple") else listed
    return labelled(value, "list", f"[{write(line, value.items(ITEMS + 1), value.length())}]")


@describes("set", "frozenset")
def _set(line: Line, value: Value) -> str:
    shown = line.join(value.items(ITEMS + 1), line.show, value.length())
    return labelled(value, "set", f"{{{shown}}}") if shown else f"{name_of(value)}()"


@describes("tuple")
def _tuple(line: Line, value: Value) -> str:
    if fields := tuple_fields(value, ITEMS + 1):
        return f"{name_of(value)}({line.join(fields, line.field)})"
    items, count = value.items(ITEMS + 1), value.length()
    return labelled(value, "tuple", f"({_pair_or_items(line, items, count)}{',' if count == 1 else ''})")


def _pair_or_items(line: Line, items: list[Value], count: int) -> str:
    """A pair is often a key and its value. A header may have its name twice, in two casings."""
    names = [as_name(each) for each in items[:-1]] if count in (2, 3) else [None]
    if None in names or len({str(name).lower() for name in names}) != 1 or not secrecy(names[0]):
        return listed(line, items, count)
    entries = [*((None, each) for each in items[:-1]), (names[0], items[-1])]
    return line.join(entries, lambda entry: line.under(*entry), count)


@describes("dict")
def _dict(line: Line, value: Value) -> str:
    return labelled(value, "dict", f"{{{line.join(value.entries(ITEMS + 1), line.pair, value.length())}}}")


@describes("dict_keys", "dict_values", "dict_items")
def _view(line: Line, value: Value) -> str:
    def show(entry: tuple[Value, Value]) -> str:
        if value.is_a("dict_keys"):
            return line.show(entry[0])
        key = "" if value.is_a("dict_values") else line.show(entry[0])
        shown = line.under(as_name(entry[0]), entry[1])
        return f"({key}, {shown})" if key else shown

    mapping = value.inner("mapping")
    return f"{name_of(value)}([{line.join(mapping.entries(ITEMS + 1), show, mapping.length())}])"


@describes("mappingproxy")
def _proxy(line: Line, value: Value) -> str:
    return line.call(value, value.inner("mapping"))


@describes("range", "slice")
def _span(line: Line, value: Value) -> str:
    bounds = [value.stored(name) or look_at(None) for name in ("start", "stop", "step")]
    steps_by_one = value.is_a("range") and bounds[2].length() == 1 and bounds[2].plain() == 1
    return line.call(value, *(bounds[:2] if steps_by_one or value.get("step") is None else bounds))


@describes("BaseException")
def _exception(line: Line, value: Value) -> str:
    return line.call(value, *value.at("args").items(ITEMS + 1))


@describes("type")
def _class(line: Line, value: Value) -> str:
    return f"<class {value.as_class().full_name()[:CHARACTERS]}>"


def _named(kind: str, name: str) -> Rule:
    return lambda line, value: f"<{kind} {value.as_a(str, name)[:CHARACTERS]}>"


RULES["module"] = _named("module", "__name__")
RULES["function"] = _named("function", "__qualname__")
RULES["builtin_function_or_method"] = _named("built-in function", "__name__")
RULES["code"] = _named("code", "co_qualname")
RULES["generator"] = _named("generator", "__qualname__")
RULES["coroutine"] = _named("coroutine", "__qualname__")
RULES["async_generator"] = _named("async generator", "__qualname__")


@describes("method")
def _method(line: Line, value: Value) -> str:
    function = value.at("__func__")
    name = function.as_a(str, "__qualname__")[:CHARACTERS] if function.is_a("function") else name_of(function)
    return f"<bound method {name}>"


@describes("enum.Enum")
def _member(line: Line, value: Value) -> str:
    if name := value.get("_name_"):
        return f"{name_of(value)}.{name.as_a(str)[:CHARACTERS]}"
    if (number := value.stored("_value_")) is None:
        raise Unreadable("the member is half built")
    return line.call(value, number)

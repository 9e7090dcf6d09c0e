"""Describes the types of NumPy, pandas, PyTorch, pydantic, requests and httpx, without importing them."""

from __future__ import annotations

import math
import struct
from typing import Any

from frametools.frames.progress.clues import range_length, range_of
from frametools.frames.values import Unreadable, Value
from frametools.frames.values.live import look_at
from frametools.frames.values.tensors import TENSORS, tensor_facts
from frametools.report.values.line import ITEMS, Line, describes, name_of
from frametools.report.values.standard import zone_suffix

_SMALL_ARRAY = 16
_NARROW_FLOATS = {"float16": "e", "float32": "f", "complex64": "f"}
_SHOWN_DTYPES = ("bool", "int", "uint", "float64", "complex128", "str", "bytes", "object", *_NARROW_FLOATS)


def _shortest(number: Any, dtype: str) -> Any:
    """The number with as few digits as tell it from its neighbours in that dtype: 0.1, not 0.10000000149."""
    if dtype not in _NARROW_FLOATS:
        return number
    if type(number) is complex:
        return complex(_shortest(number.real, dtype), _shortest(number.imag, dtype))
    packing = struct.Struct(_NARROW_FLOATS[dtype])
    for digits in range(9):
        try:
            if packing.pack(rounded := float(f"{number:.{digits}e}")) == packing.pack(number):
                return rounded
        except OverflowError:  # Rounding took it past the largest number.
            continue
    return number


@describes("numpy.number", "numpy.bool")
def _scalar(line: Line, value: Value) -> str:
    if value.is_a("numpy.timedelta64"):  # It counts as an integer, which would lose its unit.
        raise Unreadable("a timedelta64 is not just a number")
    return f"{name_of(value)}({_shortest(value.plain(), value.cls.base.removeprefix('numpy.'))})"


def _elements(line: Line, array: Value, shape: list[int], start: int = 0) -> str:
    """Nested lists, as far as there is room."""
    dtype = array.at("dtype").text()
    if not dtype.startswith(_SHOWN_DTYPES):
        raise Unreadable(f"items of {dtype} are not shown")
    if len(shape) > 1:
        starts = range(start, start + math.prod(shape), math.prod(shape[1:]))
        return f"[{line.join(starts, lambda at: _elements(line, array, shape[1:], at))}]"
    items = array.items(min([*shape, ITEMS + 1]), start)
    if dtype in _NARROW_FLOATS:
        items = [look_at(_shortest(each.plain(), dtype)) for each in items]
    shown = line.join(items, line.show, math.prod(shape))
    return f"[{shown}]" if shape else shown


def _shape(array: Value) -> list[int]:
    return [each.as_a(int) for each in array.at("shape").items(64)]


@describes("numpy.ndarray")
def _array(line: Line, value: Value) -> str:
    """A subclass's items are left out, as it may give them another meaning, like a masked array does."""
    shape, dtype = _shape(value), value.at("dtype").text()
    is_small = 0 < math.prod(shape) <= _SMALL_ARRAY and dtype.startswith(_SHOWN_DTYPES)
    shows_items = is_small and value.cls.key == "numpy.ndarray"
    values = f", values={_elements(line, value, shape)}" if shows_items else ""
    return f"{name_of(value)}(dtype={dtype}, shape={tuple(shape)}{values})"


@describes(*TENSORS)
def _tensor(line: Line, value: Value) -> str:
    dtype, shape, device = tensor_facts(value)
    return f"{name_of(value)}(dtype={dtype}, shape={shape}, device={device})"


def _backing(column: Value) -> Value:
    """The NumPy array that has one item for each item of a pandas array."""
    if column.is_a("numpy.ndarray"):
        return column
    return column.only_held("numpy.ndarray") if column.is_a("pandas.NDArrayBacked") else column.at("_data")


def _index_length(index: Value) -> int:
    if index.is_a("pandas.RangeIndex"):
        return range_length(range_of(index.at("_range")))
    if index.is_a("pandas.MultiIndex"):
        return index.at("_codes").items(1)[0].length()
    data = index.at("_data")
    return data.at("_pa_array").length() if data.get("_pa_array") else _backing(data).length()


def _labels(line: Line, index: Value) -> str:
    count = _index_length(index)
    if index.is_a("pandas.RangeIndex"):
        return f"[{line.join([*map(look_at, range_of(index.at('_range'))[: ITEMS + 1])], line.show, count)}]"
    data = index.get("_data")
    if data and data.is_a("pandas.ArrowStringArray"):
        return f"[{line.join(data.at('_pa_array').items(ITEMS + 1), line.show, count)}]"
    # The numbers behind other kinds of labels, such as categories or dates, are not the labels.
    if data and data.is_a("numpy.ndarray", "pandas.StringArray", "pandas.StringArrayNumpySemantics"):
        return _elements(line, _backing(data), [count])
    return f"<{name_of(index)}>"


def _of_manager(table: Value, name: str, kind: str) -> Value:
    """A Series's manager is written in Python, and a DataFrame's in Cython."""
    manager = table.at("_mgr")
    return manager.stored(name) or manager.only_held(kind)


def _axes(table: Value) -> list[Value]:
    axes = _of_manager(table, "axes", "list").items(3)
    if not all(each.is_a("pandas.Index") for each in axes):
        raise Unreadable("these are not the axes")
    return axes


@describes("pandas.DataFrame")
def _data_frame(line: Line, value: Value) -> str:
    columns, rows = _axes(value)
    shape = _index_length(rows), _index_length(columns)
    return f"{name_of(value)}(shape={shape}, columns={_labels(line, columns)})"


@describes("pandas.Series")
def _series(line: Line, value: Value) -> str:
    (rows,), (block,) = _axes(value), _of_manager(value, "blocks", "tuple").items(2)
    name = f"name={line.show(given)}, " if (given := value.get("_name")) else ""
    arrays = [each for each in block.held() if each.cls.key == "numpy.ndarray"]
    dtype = f", dtype={arrays[0].at('dtype').text()}" if len(arrays) == 1 else ""
    return f"{name_of(value)}({name}shape=({_index_length(rows)},){dtype})"


@describes("pandas.Index")
def _index(line: Line, value: Value) -> str:
    return f"{name_of(value)}({_labels(line, value)}, length={_index_length(value)})"


@describes("pandas.NaTType", "pandas.NAType")
def _missing(line: Line, value: Value) -> str:
    return "NaT" if value.is_a("pandas.NaTType") else "<NA>"


@describes("pandas.Timestamp")
def _timestamp(line: Line, value: Value) -> str:
    """A datetime has no room for the nanoseconds, nor for a year past 9999."""
    state, text = value.internals(), value.text()
    if state["year"] != int(text[:4]) or not 0 <= state["nanosecond"] < 1000:
        raise Unreadable("the datetime is not the timestamp")
    if state["nanosecond"]:
        fraction, offset = (text[19:26], text[26:]) if text[19:20] == "." else (".000000", text[19:])
        text = f"{text[:19]}{fraction}{state['nanosecond']:03}{offset}"
    return f"{name_of(value)}({text}{zone_suffix(value)})"


@describes("pydantic.SecretStr", "pydantic.SecretBytes", "pydantic.Secret")
def _secret(line: Line, value: Value) -> str:
    return f"{name_of(value)}({line.masked(value.at('_secret_value'))})"


@describes("requests.Request", "requests.PreparedRequest", "httpx.Request")
def _request(line: Line, value: Value) -> str:
    return line.call(value, value.at("method"), _url(value.at("url")))


@describes("requests.Response", "httpx.Response")
def _response(line: Line, value: Value) -> str:
    url = value.get("url") or value.get("_request", "url")
    return line.call(value, value.at("status_code"), _url(url) if url else None)


@describes("httpx.URL")
def _address(line: Line, value: Value) -> str:
    return line.call(value, _url(value))


def _url(url: Value) -> Value:
    if not url.is_a("httpx.URL"):
        return url
    reference = url.at("_uri_reference")
    names = reference.cls.inherited("_fields")
    keys = names.items(8) if names else []
    part = {key.plain(): each.plain() for key, each in zip(keys, reference.items(8), strict=True)}
    host = f"[{part['host']}]" if ":" in part["host"] else part["host"]
    pieces = [("{}:", part["scheme"]), ("//", host), ("{}@", part["userinfo"]), ("{}", host)]
    pieces += [(":{}", part["port"]), ("{}", part["path"]), ("?{}", part["query"]), ("#{}", part["fragment"])]
    return look_at("".join(form.format(text) for form, text in pieces if text))

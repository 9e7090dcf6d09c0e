import dataclasses
import traceback

import pytest
from hypothesis import given
from hypothesis import strategies as st

from frametools import SourceLocation


@pytest.fixture
def shown(tmp_path):
    """The lines below the `File` line."""

    def format(source, *span):
        path = tmp_path / "sample.py"
        path.write_bytes(source if isinstance(source, bytes) else source.encode())
        first, *rest = SourceLocation(str(path), *span).format().splitlines()
        assert first == f'  File "{path}", line {span[0]}'
        return [line.removeprefix("    ") for line in rest]

    return format


def test_it_is_a_frozen_value():
    location = SourceLocation("a.py", 3)
    assert {location} == {SourceLocation("a.py", 3, None, None, None)}
    with pytest.raises(dataclasses.FrozenInstanceError):
        location.lineno = 4


@pytest.mark.parametrize(
    ("source", "span", "expected"),
    [
        ("if x:\n    y = f(1)\n", (2, 2, 8, 12), ["y = f(1)", "    ^^^^"]),
        ("if x:\n\ty = f(1)\n", (2, 2, 5, 9), ["y = f(1)", "    ^^^^"]),
        ("    y = 1\n", (1,), ["y = 1"]),
        ("    y = 1\n", (1, 1, 0, 0), ["y = 1"]),
        ("    y = 1\n", (1, 1, 0, 5), ["y = 1", "^"]),
        ("y = 1\n", (1, 1, 4, 99), ["y = 1", "    ^"]),
        ("y = 1\n", (7, 7, 0, 1), []),
        ("é = f()\n", (1, 1, 5, 8), ["é = f()", "    ^^^"]),
        ("名前 = f()\n", (1, 1, 9, 12), ["名前 = f()", "       ^^^"]),
        ("e\u0301 = f()\n", (1, 1, 6, 9), ["e\u0301 = f()", "    ^^^"]),
        ("y = f(\n  1,\n) + 2\n", (1, 3, 4, 1), ["y = f(", "    ^^", "  1,", "  ^^", ") + 2", "^"]),
        (b"\xef\xbb\xbfy = f()\r\n", (1, 1, 4, 7), ["y = f()", "    ^^^"]),
        (b"# coding: latin-1\n\xe9 = f()\n", (2, 2, 5, 8), ["é = f()", "    ^^^"]),
        ("'\x1b[2J' + f()\n", (1, 1, 9, 12), [r"'\x1b[2J' + f()", "            ^^^"]),
    ],
)
def test_the_span_is_marked(shown, source, span, expected):
    assert shown(source, *span) == expected


def test_it_agrees_with_a_traceback():
    try:
        "größe", {}.missing
    except AttributeError as error:
        (at,) = summary = traceback.extract_tb(error.__traceback__)
    ours = SourceLocation(at.filename, at.lineno, at.end_lineno, at.colno, at.end_colno).format()
    assert ours.splitlines()[1:] == summary.format()[0].splitlines()[1:]


def test_long_spans_are_cut(shown):
    assert shown("x\n" * 100, 1, 100) == ["x"] * 4


def test_long_lines_are_cut(shown):
    line, marks = shown("a" * 10_000 + "B" + "c" * 10_000, 1, 1, 10_000, 10_001)
    assert line == "..." + "a" * 200 + "B" + "c" * 200 + "..."
    assert marks.index("^") == line.index("B")


def test_a_missing_file_with_a_hostile_name():
    assert SourceLocation("\x1b]0;x\a\n.py", 1).format() == '  File "\\x1b]0;x\\x07\\n.py", line 1\n'


@given(st.integers(-2, 60), *[st.none() | st.integers(-2, 60)] * 3)
def test_any_span_formats(lineno, end_lineno, start, end):
    lines = SourceLocation(__file__, lineno, end_lineno, start, end).format().splitlines()
    assert 1 <= len(lines) <= 9

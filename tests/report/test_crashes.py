import gc
import json
import sys
import traceback
import weakref
from html.parser import HTMLParser

import pytest

from frametools.report import format_exception


def caught(function, *args):
    try:
        function(*args)
    except BaseException as error:
        return error
    pytest.fail("nothing was raised")


def chain_of(error, **options):
    return json.loads(format_exception(error, "json", **options))["exceptions"]


def divide(total, password="hunter" + "2"):
    parts = []
    return 1 + total / len(parts)


def test_text():
    lines = format_exception(caught(divide, 10)).splitlines()
    assert lines[0].startswith("=== Crash (process ")
    assert lines[-7:] == [
        f'  File "{__file__}", line {divide.__code__.co_firstlineno + 2}, in divide',
        "    return 1 + total / len(parts)",
        "               ^^^^^^^^^^^^^^^^^^",
        "      total = 10",
        "      password = <masked>",
        "      parts = []",
        "ZeroDivisionError: division by zero",
    ]


@pytest.mark.parametrize("format", ["text", "json", "html"])
def test_masking_can_be_turned_off(format):
    error = caught(divide, 10)
    assert "hunter2" not in format_exception(error, format)
    assert "hunter2" in format_exception(error, format, mask=False)


def test_frames_are_the_tracebacks():
    error = caught(json.loads, "{")
    frames = chain_of(error)[-1]["frames"]
    assert [
        (f["location"]["filename"], f["location"]["lineno"], f["location"]["source"]) for f in frames
    ] == [(f.filename, f.lineno, f.line) for f in traceback.extract_tb(error.__traceback__)]
    assert [frame["library"] for frame in frames] == [False] + [True] * (len(frames) - 1)


def test_library_frames_are_folded_unless_there_is_nothing_else():
    error = caught(json.loads, "{")
    assert "in JSONDecoder.raw_decode\n" in format_exception(error)
    assert "idx = 0" not in format_exception(error)
    assert "idx = 0" in format_exception(error, unfold=True)
    error.__traceback__ = error.__traceback__.tb_next
    assert "idx = 0" in format_exception(error)


class Custom(Exception):
    def __str__(self):
        return "my own\nmessage"


@pytest.mark.parametrize(
    "error",
    [
        ValueError(),
        ValueError("a", 1),
        KeyError("k"),
        OSError(2, "gone", "f"),
        Custom([]),
        SystemExit(3),
        SyntaxError("s"),
    ],
    ids=repr,
)
def test_the_last_lines_are_pythons(error):
    error.add_note("a note")
    assert format_exception(error).split("\n", 1)[1] == "".join(traceback.format_exception_only(error))


def test_hostile_exceptions_and_arguments():
    class Trap:
        def __repr__(self):
            pytest.fail("called")

    class Broken(Exception):
        __notes__ = __cause__ = args = property(lambda self: pytest.fail("called"))

        def __str__(self):
            raise SystemExit

    assert chain_of(KeyError(Trap()))[0]["message"].startswith("<Trap at")
    assert chain_of(Broken())[0]["message"] == "<exception str() failed>"
    assert chain_of(ValueError([0] * 10**6))[0]["message"].endswith("1,000,000 items]")
    assert len(format_exception(ValueError("x" * 10**6))) < 2200
    assert "hunter2" not in format_exception(ValueError("no db://ann:hunter2@host"))


def test_chains():
    root, middle, last = KeyError(1), OSError(2), ValueError(3)
    middle.__context__, last.__cause__, root.__context__ = root, middle, last  # the root closes a cycle
    assert [(e["type"], e["link"]) for e in chain_of(last)] == [
        ("KeyError", None),
        ("OSError", "context"),
        ("ValueError", "cause"),
    ]
    assert format_exception(last).split("\n", 1)[1] == "".join(traceback.format_exception(last))
    middle.__suppress_context__ = True
    assert len(chain_of(last)) == 2


def test_a_long_chain_keeps_both_ends():
    errors = [ValueError(n) for n in range(5000)]
    for older, newer in zip(errors, errors[1:]):
        newer.__cause__ = older
    chain = chain_of(errors[-1])
    assert (chain[0]["message"], chain[-1]["message"]) == ("0", "4999")
    assert len(chain) + chain[1]["omitted_before"] == 5000
    assert "4,992 chained exceptions left out" in format_exception(errors[-1])


def test_groups():
    group = ExceptionGroup(
        "outer", [caught(divide, 7), ExceptionGroup("inner", [KeyError(n) for n in range(99)])]
    )
    lines = format_exception(group).splitlines()
    assert lines[1:3] == ["ExceptionGroup: outer (2 sub-exceptions)", "  +-- 1 of 2"]
    assert {"  |       total = 7", "  |   | KeyError: 14", "  |   ... 84 exceptions left out"} <= set(lines)
    for _ in range(2000):
        group = ExceptionGroup("deep", [group] * 20)
    assert len(format_exception(group).splitlines()) < 200


def test_deep_recursion_is_short():
    def ping(n):
        return pong(n - 1) if n else 1 / 0

    def pong(n):
        return ping(n - 1)

    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(11_000)
    try:
        error = caught(ping, 10_000)
    finally:
        sys.setrecursionlimit(limit)
    frames = chain_of(error)[0]["frames"]
    assert sum(1 + frame["omitted_before"] for frame in frames) == 10_002
    assert (frames[1]["variables"]["n"], frames[-1]["variables"]["n"]) == ("10000", "0")
    assert len(format_exception(error).splitlines()) < 70


def test_a_dispatcher_that_is_used_at_every_level_is_no_recursion():
    source = "def call(hook): return dispatch(hook)\ndef dispatch(hook): return hook()\n"
    source += "".join(f"def f{n}(): call(f{n + 1})\n" for n in range(8)) + "f0()"
    frames = chain_of(caught(exec, source, {}))[0]["frames"]
    assert [frame["function"] for frame in frames].count("dispatch") == 7
    assert not any(frame["omitted_before"] for frame in frames)


def test_many_distinct_frames_and_variables_are_cut():
    source = "".join(f"def f{n}(): f{n + 1}()\n" for n in range(200))
    source += "".join(f"v{n} = {n}\n" for n in range(100)) + "f0()"
    frames = chain_of(caught(exec, source, {}))[0]["frames"]
    assert (len(frames), frames[-1]["function"]) == (60, "f199")
    assert sum(1 + frame["omitted_before"] for frame in frames) == 202
    assert (len(frames[1]["variables"]), frames[1]["omitted_variables"]) == (30, 70)


def test_a_syntax_error_is_marked(tmp_path):
    path = tmp_path / "bad.py"
    source = "é = 1 +* 2\n"  # as text: given bytes, 3.11.7 itself reports a column one too far
    path.write_text(source, encoding="utf-8")
    lines = format_exception(caught(compile, source, str(path), "exec")).splitlines()
    assert lines[-3:] == ["    é = 1 +* 2", "           ^", "SyntaxError: invalid syntax"]


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def hostile_crash(text):
    code = compile("raise error  # " + text, text, "exec").replace(co_name=text, co_qualname=text)
    error = type(text, (Exception,), {})(text)
    error.add_note(text)
    return caught(exec, code, {"error": error, text: text})


def test_nothing_drives_the_terminal():
    report = format_exception(hostile_crash("\x1b[2J\x9b\u202e\a"))
    assert report.replace("\n", "").isprintable()
    assert report.count(r"\x1b[2J\x9b") >= 7


def test_html_is_escaped_and_self_contained():
    attack = "</pre><script src='x'>é&amp;\"</script>"
    report = format_exception(hostile_crash(attack), "html")
    page = Page(report)
    assert report.isascii() and page.text.count(attack) >= 6
    assert not {tag for tag, _ in page.tags} & {"script", "link", "img"}
    assert not any({"src", "href"} & set(attributes) for _, attributes in page.tags)


def test_html_folds_library_frames():
    error = caught(json.loads, "{")
    for unfold in (False, True):
        page = Page(format_exception(error, "html", unfold=unfold))
        unfolded = ["open" in attributes for tag, attributes in page.tags if tag == "details"]
        assert unfolded[:3] == [True, unfold, unfold]


def test_a_report_keeps_nothing_alive():
    value = Custom()
    alive = weakref.ref(value)
    format_exception(caught(divide, value))
    del value
    gc.collect()
    assert alive() is None


def test_none_means_the_exception_being_handled():
    assert "No exception is being handled." in format_exception(None)
    assert json.loads(format_exception(None, "json"))["exceptions"] == []
    try:
        {}["lost"]
    except KeyError:
        assert "KeyError: 'lost'" in format_exception(None)


def test_bad_arguments():
    with pytest.raises(TypeError, match="expected an exception, not 'oops'"):
        format_exception("oops")
    with pytest.raises(ValueError, match="text, json, html, not 'xml'"):
        format_exception(KeyError(), "xml")

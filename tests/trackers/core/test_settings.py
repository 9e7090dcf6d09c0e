"""A call that is made while tracing still follows the settings of the process."""

import ctypes.util
import locale
import platform
import sys

import numpy as np
import pytest

import frametools
from tests.processes import output_of


def outcome(function, *args):
    try:
        return function(*args)
    except (ValueError, SyntaxError) as error:
        return str(error)


@pytest.mark.parametrize(
    "function",
    [
        lambda n: format(n, "n"),
        lambda n: f"{n:10n}",
        lambda n: "{:n} ".format(n),  # noqa: UP032
        lambda n: "{:{}}".format(n, "n"),
        lambda n: "{x:n}".format_map({"x": n}),
        lambda n: n.__format__("n"),
        lambda n: list(map(format, [n], "n")),
    ],
)
def test_a_local_format_is_traced_again_in_another_locale(function):
    compiled, before = frametools.compile(function, fullgraph=True), locale.setlocale(locale.LC_NUMERIC)
    try:
        for name in ("C", "C.UTF-8"):
            locale.setlocale(locale.LC_NUMERIC, name)
            assert compiled(1234567) == compiled(1234567) == function(1234567)
    except locale.Error:
        pytest.skip("needs the locale C.UTF-8")
    finally:
        locale.setlocale(locale.LC_NUMERIC, before)
    assert compiled.cache_info()[:2] == (2, 2)


def caught(text):
    try:
        return int(text)
    except ValueError:
        return None


@pytest.mark.parametrize(
    "function",
    [
        lambda: str(10**700),
        lambda: repr([7**900])[:5],
        lambda: "%.3s" % (10**700,),  # noqa: UP031
        lambda: int("0" * 700),
        lambda: int(b"1" * 700),
        lambda: caught("1" * 700),
        lambda: eval("1" * 700, {}) > 0,
    ],
)
@pytest.mark.parametrize("limits", [(4300, 640), (640, 4300)])
def test_the_limit_on_digits(function, limits):
    compiled, before = frametools.compile(function), sys.get_int_max_str_digits()
    try:
        for limit in limits:
            sys.set_int_max_str_digits(limit)
            assert outcome(compiled) == outcome(function)
    finally:
        sys.set_int_max_str_digits(before)


UPWARD = {"x86_64": 0x800, "aarch64": 0x400000, "arm64": 0x400000}.get(platform.machine())


def tenths(n):
    """LLVM adds them up while it compiles."""
    sums, total = np.zeros(10), 0.0
    for index in range(10):
        total += 0.1
        sums[index] = total
    return sums.tobytes()


@pytest.mark.skipif(UPWARD is None, reason="needs this processor's number for the mode")
@pytest.mark.parametrize(
    "function",
    [
        lambda n: 1 / n,
        lambda n: sum([1.0, n * 1e-20]),
        lambda n: divmod(1e17, n / 1),
        lambda n: [0, 1][int(np.float64(1) + 1e-20 > 1)],
        lambda n: float(np.float64(1) / n),
        tenths,
    ],
)
@pytest.mark.parametrize("backend", ["eager", "llvm"])
def test_the_rounding_mode(function, backend):
    set_mode = ctypes.CDLL(ctypes.util.find_library("m")).fesetround
    compiled = frametools.compile(function, backend)
    nearest = compiled(3)
    try:
        set_mode(UPWARD)
        plain, ours = function(3), compiled(3)
    finally:
        set_mode(0)
    assert ours == plain != nearest and compiled(3) == nearest


def test_the_way_in_which_numpy_prints_scalars():
    def show(number):
        return repr([number])

    compiled, number = frametools.compile(show, fullgraph=True), np.float64(1.5)
    assert compiled(number) == "[np.float64(1.5)]"
    with np.printoptions(legacy="1.25"):
        assert compiled(number) == show(number) == "[1.5]"


def test_a_trace_that_depends_on_no_setting_guards_none():
    def label(n, x):
        return f"{n + 1:5d} {n}", x > 0.5, "{} in {}".format(n, "men")

    guards = str(frametools.trace(label, 3, 1.5).guards)
    assert not [word for word in ("locale", "digits", "rounds", "audit") if word in guards]


AUDITED = """
import sys, frametools
def other(x=1): pass
thing, heard = object(), []
cases = {
    "exec": lambda: eval("1 + 1", {}),
    "compile": lambda: compile("1", "mine", "eval") and None,
    "builtins.id": lambda: id(thing) == id(thing),
    "object.__getattr__": lambda: other.__defaults__,
}
def hook(event, args):
    if event != "object.__getattr__" or args[0] is other:
        heard.append(event)
compiled = {event: frametools.compile(case) for event, case in cases.items()}
for function in compiled.values():
    function()
print([function.cache_info().breaks for function in compiled.values()])
sys.addaudithook(hook)
for event, function in compiled.items():
    function()
    heard.clear()
    function()
    print(event in heard)
"""


def test_an_audit_hook_hears_of_each_call():
    assert output_of("-c", AUDITED) == "[0, 0, 0, 0]\n" + "True\n" * 4

"""Runs an action on real values and on their trackers, and compares all that can be seen afterwards."""

import collections
import itertools
import re
import types
import warnings

from frametools.guards import LocalSource
from frametools.guards.guard_set import Fetcher
from frametools.guards.sources import LOCALS
from frametools.guards.writer import Writer, define
from frametools.trackers import Codegen, Context, GraphBreak, ObservedException

ATOMS = (type(None), bool, int, float, complex, str, bytes, range, type(NotImplemented), type(...))


def shape(value, seen=None):
    """Plain data that is equal for values of the same types, contents, order and sharing."""
    seen, kind = {} if seen is None else seen, type(value)
    if kind in ATOMS:
        return repr(value)
    if kind in (tuple, slice):
        parts = value if kind is tuple else (value.start, value.stop, value.step)
        return kind, [shape(part, seen) for part in parts]
    if kind is frozenset:
        return kind, sorted(map(repr, value))
    if issubclass(kind, type | types.FunctionType | types.ModuleType | property):
        return value
    if kind in (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType):
        return kind, value.__name__, shape(value.__self__, seen)
    if id(value) in seen:
        return "again", seen[id(value)][0]
    seen[id(value)] = len(seen), value
    parts = [getattr(value, "maxlen", None), getattr(value, "default_factory", None)]
    if isinstance(value, dict | types.MappingProxyType):
        parts += value.items()
    elif isinstance(value, set | frozenset):
        parts += sorted(value, key=repr)
    elif isinstance(value, int | float | str | bytearray):
        parts.append(repr(value))
    elif isinstance(value, collections.abc.Iterable) and not hasattr(value, "opaque"):
        parts += value
    elif isinstance(value, BaseException):
        parts.append(value.args)
    parts += [getattr(value, name, "<empty>") for name in getattr(kind, "__slots__", ())]
    return kind, [shape(part, seen) for part in (*parts, getattr(value, "__dict__", None))]


def failure(cls, message):
    """The message counts too, but for the places where CPython itself has two wordings of one error."""
    message = re.sub(r"^\w+\.(?=\w+\(\) takes)", "", message).replace("doesn't", "does not")
    return "raises", cls.__name__, message


def run_plain(action, values):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            result = action(*values)
        except Exception as error:
            result = failure(type(error), str(error))
    return shape((result, *values))


def local_trackers(tx, values):
    return [tx.build(value, LocalSource(f"v{index}")) for index, value in enumerate(values)]


def capture(traced, values, sourced=True):
    """A function of new values that gives the result and those values, or None if a guard fails."""
    tx = Context()
    trackers = local_trackers(tx, values) if sourced else [tx.build(value) for value in values]
    try:
        result = traced(tx, *trackers)
    except ObservedException as raised:
        result = tx.build(failure(raised.type, tx.native(str, [raised.tracker]).as_python_constant()))
    out = Writer()
    fetcher = Fetcher(out, {LOCALS: out.names.fresh("variables")})
    codegen = Codegen(tx, out, fetcher.reserve)
    tx.side_effects.emit(codegen)
    answer = codegen.finished(tx.wrap((result, *trackers)))
    body = [*fetcher.check(tx.guards, "return None"), *codegen.lines, f"return {answer}"]
    replay = out.compile("replay", define("replay", ["variables"], body))
    return lambda values: replay({f"v{index}": value for index, value in enumerate(values)})


class Tally:
    """Counts breaks, and collects every case in which the trackers gave a different answer."""

    def __init__(self):
        self.cases, self.breaks, self.wrong = 0, [], []

    def compare(self, label, action, traced, make, sourced=True):
        self.cases += 1
        values = make()
        try:
            replay = capture(traced, values, sourced)
        except GraphBreak as stop:
            self.breaks.append(f"{label}: {stop.kind}: {stop.context}")
            replay = None
        except Exception as error:
            error.add_note(label)
            raise
        if shape(tuple(values)) != shape(tuple(make())):
            self.wrong.append(f"{label}: tracing changed a real object")
        elif replay and (found := shape(replay(values))) != (expected := run_plain(action, make())):
            found, expected = str(found), str(expected)
            start = max(0, sum(itertools.takewhile(bool, map(str.__eq__, found, expected))) - 60)
            self.wrong.append(f"{label}:\n   {found[start:][:200]}\n!= {expected[start:][:200]}")

    def check(self, most_breaks):
        assert not self.wrong, f"{len(self.wrong)} of {self.cases} differ\n" + "\n".join(self.wrong[:12])
        share = len(self.breaks) / self.cases
        assert share <= most_breaks, f"{share:.1%} break\n" + "\n".join(self.breaks[:25])


def maker(names, *texts):
    code = compile(f"[{', '.join(texts)}]", "<values>", "eval")
    return lambda: eval(code, names)

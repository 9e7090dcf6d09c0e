"""Makes a whole program from a seed: helpers, `main`, and the calls with the changes between them."""

import contextlib
import itertools
import random
import re
import sys
import warnings
from dataclasses import dataclass, field, replace

from tests.generated import grammar
from tests.generated.running import load, run_quietly

_MOST_CALLS = 60  # for each unit of size
_FIRST_LARGE_SEED = 1_000_000  # from here on programs are about four times the size
_HOLE = re.compile(r"([$%@])(?!doubled|contextlib)([a-z]{2,})")
_SUITES = ("$block", "$loop", "$sums", "$def", "$gen")
_NAMES = {kind: names.split() for kind, names in grammar.VARIABLES.items()}
_KIND_OF = {name: kind for kind, names in _NAMES.items() for name in names}

_NOTICED_BY = dict.fromkeys(["size", "WARNINGS", "ERRORS"], {"a", "b", "w"}) | {"HANDLING": {"raise", "try"}}

_MAKE = """\
def make(cell):
    def set_cell(value):
        nonlocal cell
        cell = value
    def main({parameters}):
{body}
    return main, set_cell, lambda: cell
main, set_cell, get_cell = make(1)
def calls():
    global G, GX, GS, GL, GD, GO, GA, GF, checked, len, WARNINGS, ERRORS, HANDLING
    size = 12
    n, m, x, s, xs, ys, d, o, p = 2, 5, 1.5, 'k', [1, 2, 3], [6, 4], dict(k=2), Box(1), Box(3)
    a, b, w = ramp(size), ramp(size, start=3), ramp(3 * size).reshape(3, -1)
{calls}
"""


@dataclass(frozen=True)
class _Place:
    """Where a statement is. The sets belong to the function around it."""

    depth: int = 0
    long_loops: int = 0
    in_loop: bool = False
    in_generator: bool = False
    is_numeric: bool = False
    assigned: set = field(default_factory=set)


def _indent(lines, levels=1):
    return ["    " * levels + line for line in lines]


class _Author:
    def __init__(self, chance, size):
        self.chance, self.size = chance, size
        self.break_rate = chance.choice([0, 0, 0, 0.03, 0.08])
        self.numeric_rate = chance.choice([0, 0, 0.3, 0.9, 1])
        self.statements_left = 0
        self.serial = 0
        self.helpers = []
        self.used = set()
        self.in_helper = False

    def program(self):
        chance = self.chance
        body = self.function(
            grammar.PARAMETERS, self.size * chance.choice([1, 1, 1, 1, 2, 2, 3]), "return {}"
        )
        names = set(re.findall(r"\w+", "\n".join(body + self.helpers)))
        parameters = [name for name in grammar.PARAMETERS if name in names]
        names |= {"Box"} if names & {"o", "p", "GO"} else set()
        # A change to something that the program never mentions would test nothing.
        changes = [form for form in grammar.CHANGES if names & _targets(form)] or grammar.CHANGES
        calls = [call := f"yield [{', '.join(parameters)}]"]
        for _ in range(1 + self.size):
            for _ in range(chance.choice([0, 1, 1, 2])):
                calls += self.fill(chance.choice(changes), _Place(), 0).split("\n")
            calls.append(call)
        text = {"body": "\n".join(_indent(body, 2)), "calls": "\n".join(_indent(calls))}
        return "\n".join([*self.helpers, _MAKE.format(parameters=", ".join(parameters), **text)])

    def function(self, parameters, size, last):
        """The body of `main` or of a helper, which first gives a value to each local that it uses."""
        outer = self.used, self.statements_left
        self.used, self.statements_left = set(), size
        place, lines = _Place(in_generator=last.startswith("yield")), []
        while self.statements_left > 0:
            lines += self.statement(place)
        if self.in_helper:
            lines.append(last.format(self.fill("$int", place, 1)))
        else:
            results = sorted(name for name in place.assigned if self.chance.random() < 0.8)
            lines.append(last.format(f"[{', '.join(results)}]"))
        shared = {"cell"} - (self.used if self.in_helper else set())
        first = [
            f"{name} = {self.chance.choice(grammar.FIRST_VALUES[_KIND_OF[name]])}"
            for name in sorted(self.used - {*parameters} - shared)
            if name.islower()
        ]
        self.used, self.statements_left = outer
        return [*_declarations(place.assigned, shared), *first, *lines]

    def helper(self, is_generator, place, depth):
        """A call of a new global function."""
        if self.in_helper or len(self.helpers) > 12:
            return self.fill("(%int, 1)" if is_generator else "%int", place, 0)
        self.serial += 1
        name, self.in_helper = f"helper{self.serial}", True
        body = self.function(grammar.HELPER_PARAMETERS, 1, "yield {}" if is_generator else "return {}")
        self.in_helper = False
        self.helpers += [f"def {name}({', '.join(grammar.HELPER_PARAMETERS)}):", *_indent(body)]
        return self.fill(f"{name}($int, %list, {self.chance.choice(['', 'a='])}%array)", place, depth)

    def statement(self, place):
        draw = self.chance.random
        self.statements_left -= 1
        may_nest = place.depth < 3 and self.statements_left >= 0
        if draw() < self.break_rate * 2:
            forms = grammar.BREAK_STATEMENTS
        elif place.in_generator and draw() < 0.4:
            forms = grammar.YIELDS
        elif place.in_loop and not place.is_numeric and draw() < 0.2:
            forms = grammar.JUMPS
        elif draw() < (0.95 if place.is_numeric else self.numeric_rate):
            forms = (
                grammar.SUM_BLOCKS if may_nest and place.long_loops < 2 and draw() < 0.55 else grammar.SUMS
            )
        else:
            forms = grammar.BLOCKS if may_nest and draw() < 0.5 else grammar.STATEMENTS
        self.serial += 1
        form, lines = self.chance.choice(forms), []
        place = replace(place, long_loops=place.long_loops + form.count("range"))
        for line in form.replace("#", str(self.serial)).split("\n"):
            text = line.lstrip()
            made = self.suite(text, place) if text in _SUITES else [self.fill(text, place, 2)]
            lines += _indent(made, len(line) - len(text))
        return lines

    def suite(self, kind, place):
        place = replace(place, depth=place.depth + 1, is_numeric=kind == "$sums")
        if kind == "$loop":
            place = replace(place, in_loop=True)
        elif kind in ("$def", "$gen"):
            place = _Place(place.depth, in_generator=kind == "$gen")
        lines = self.statement(place)
        while self.statements_left > 0 and self.chance.random() < 0.4:
            lines += self.statement(place)
        if kind in ("$def", "$gen"):
            lines.append(self.fill("return $int" if kind == "$def" else "yield $int", place, 1))
            lines[:0] = _declarations(place.assigned, place.assigned - {"n"})
        return lines

    def fill(self, form, place, depth):
        return _HOLE.sub(lambda hole: self.hole(*hole.groups(), place, depth), form)

    def hole(self, sign, kind, place, depth):
        chance = self.chance
        if sign != "$":
            names = _NAMES[kind]
            if sign == "@" and place.is_numeric and chance.random() < 0.9:  # a region can't assign the rest
                names = [name for name in names if name.islower() and name != "cell"]
            self.used.add(name := chance.choice(names))
            if sign == "@":
                place.assigned.add(name)
            return name
        if kind in ("helper", "source"):
            return self.helper(kind == "source", place, depth)
        is_leaf = kind in grammar.LEAVES and (depth <= 0 or chance.random() < (0.25 if depth > 1 else 0.65))
        form = chance.choice((grammar.LEAVES if is_leaf else grammar.EXPRESSIONS)[kind])
        text = self.fill(form, place, depth - 1)
        if kind in grammar.LEAVES and chance.random() < self.break_rate / 2:
            return chance.choice(grammar.BREAKS).format(text)
        return text


def _targets(change):
    name = re.match(r"(?:set_)?(\w+)", change)[1]
    return _NOTICED_BY.get(name, {name})


def _declarations(assigned, shared):
    names = sorted(assigned)
    return [f"global {name}" for name in names if name.isupper()] + [
        f"nonlocal {name}" for name in names if name.islower() and name in shared
    ]


def size_of(seed):
    return 4 if seed >= _FIRST_LARGE_SEED else 1


def generate(seed):
    """A program's source and code. Drafts that aren't valid, as with a misplaced `:=`, are dropped."""
    chance, size = random.Random(seed), size_of(seed)
    while True:
        source = _Author(chance, size).program()
        with contextlib.suppress(SyntaxError):
            if is_modest(code := build(source), size):
                return source, code


class _TooManyCalls(BaseException):
    """Stops a draft whose recursion branches, and so might take for ever."""


def is_modest(code, size):
    """Whether it makes few calls. How deep a runaway recursion gets is not part of the promise."""
    scope, calls = load(code), itertools.count()

    def count(frame, event, _):
        if event == "call" and "LOG" in frame.f_globals and next(calls) >= _MOST_CALLS * size:
            raise _TooManyCalls

    outer = sys.getprofile()
    sys.setprofile(count)
    try:
        with contextlib.suppress(_TooManyCalls):
            run_quietly(scope)
    finally:
        sys.setprofile(outer)
    return next(calls) <= _MOST_CALLS * size


def build(source):
    with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
        return compile(source, "<program>", "exec")

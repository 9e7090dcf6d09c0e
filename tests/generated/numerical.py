"""Random numerical programs: loops with exits, state, random numbers, and indices and shapes that go wrong.

python -m tests.generated.numerical --start 0 --count 1000    compare those seeds on `eager` and `llvm`
python -m tests.generated.numerical --show 17                 print a program, and how it differs

Each array lies against a page that can't be touched, so that a stray access is a crash.
"""

import argparse
import collections
import faulthandler
import functools
import gc
import json
import math
import os
import random
import sys
import types

import numpy as np

import frametools
from tests.backends.llvm import harness
from tests.generated.hunt import outcomes

# In a template, each of these names stands for one of its alternatives, of which the first few never nest.
GRAMMAR = {
    "I": "i|i|j|0|1|-1|n|2 # {I} + 1|{I} - 1|{I} % 3|{I} // 2|k[i % len(k)]|{I} * 2|len(a) - 1|int({S}) % 4",
    "J": "i % len(a)|j % len(a)|0|-1|i % 3|{I}",
    "S": "x|y|y|s.t|d['c']|i|a[{J}]|b[{J}]|0.5|3|-2 # {S} + {S}|{S} - {S}|{S} * 0.5|{S} * 3|{S} / {S}"
    "|{S} // 2|{S} % 3|abs({S})|-{S}|min({S}, {S})|max({S}, 0)|m[{J}, i % 3]|({S} if {C} else {S})"
    "|math.sqrt(abs({S}))|np.sin({S})|np.log({S})|float({S}) ** 2|int({S})|{A}.sum()|{A}.max()|{A}.mean()"
    "|{A} @ {A}|{A}.argmin()|rng.random()|rng.integers(0, 5)|rng.normal({S}, 2)|random.random()"
    "|random.randint(0, 9)|np.random.randn()|clipped({S})|first_above({A}, {S})|({S} or {S})"
    "|np.float32({S})|table[{I}]|{M}.sum()|len(out)"
    "|sum(u * 2 for u in {A} if u > 2)|max(u + {S} for u in {A} if u < 3)|sum(u / 3 for u in range(n))"
    "|sum({A})|min({A})|(1, 2.5, x)[{I}]|random.choice([1, -1])|trail[-1]",
    "A": "a|a|b|b|v|m[:, i % 3]|a[::-1] # {A} + {A}|{A} * {S}|{A} - {S}|{A} / {A}|{A} // 3|{A} ** 2"
    "|abs({A})|np.exp({A} * -0.5)|np.sqrt({A})|np.where({K}, {A}, {S})|np.maximum({A}, {A})"
    "|np.clip({A}, 1, 3)|{A}.astype(np.int32)|{A}.astype(np.float32)|{M}.sum(axis=1)|{M} @ m[0]"
    "|np.roll({A}, {I})|a[k]|np.cumsum({A})|{A}.copy()|np.full(len(a), {S})|np.arange(len(a))|{M}.max(1)",
    "P": "a[1:]|a[:-1]|b[1:]|b[:-1]|v[1:]|m[1:, 0] # {P} + {P}|{P} * {S}|{A}[1:]|a[{I}:]|b[:{I}]|{A}[{K}]",
    "M": "m|m|m[::-1] # {M} + {M}|{M} * {A}[:, None]|{M} - m[{J}]|np.outer({A}, m[0])|{M}.T.T|np.tanh({M})",
    "K": "(a > 2)|(b < a) # ({A} > {S})|({K} & {K})|~{K}",
    "C": "x > 2|a[{J}] > 3|i == 3|y < x|b[{J}] < 2 # {S} > {S}|{S} <= {S}|{C} and {C}|{C} or {C}|not {C}"
    "|{K}.any()|any(u > {S} for u in {A})|best is None|1 < {S} < 4",
    "simple": "x = {S}|y = {S}|y += {S}|x -= {S}|a[{I}] = {S}|b[{J}] += {S}|m[{J}, {I}] = {S}|v = {A}"
    "|v = v + {A}|a[:] = {A}|b += {A}|v *= {S}|a[1:] = {P}|b[:-1] -= {P}|a[{I}:] = {S}|m[:] = {M}"
    "|m[:, i % 3] = {A}|m *= 0.5|a[{K}] = {S}|b[k] = {A}|w = {K}; a[w] = b[w] * 2|s.t += {S}|s.u = {A}"
    "|v = s.u|d['c'] = {S}|out.append({S})|log.append((i, {S}))|x, y = y, x + 1|best = {S}|count()"
    "|x = {P}.sum()|a, b = b, a|trail.append({S})|print(i, x)",
    "leave": "break|break|continue|return x, i|return None|raise ValueError(f'at {{i}}')|assert {C}"
    "|y = 0; break",
    "loop": "for i in range({N})|for j in range({N})|for i in range(len(a))|for j in range(i)|for y in {A}"
    "|for i in range(n, -1, -1)|for i, y in enumerate(a)|for i, (x, y) in enumerate(zip(a, b))"
    "|for y in reversed(b)|for i, j in np.ndindex(4, 3)|for x, y, _ in m"
    "|for i, y in ((0, 1), (2, x))|for y in table"
    "|for j in range(0, {N}, 2)",
    "N": "12|10|n|n|len(a) + 1",
}
PREAMBLE = """
def clipped(value):
    if value > 3:
        return 3
    return value

def first_above(values, limit):
    for place in range(len(values)):
        if values[place] > limit:
            return place
    return -1

def program(a, b, m, k, n, s, d, log, rng, table):
    x, y, i, j, v, best, out, calls, fuel = 0.0, 1, 0, 1, b * 1, None, [], 0, 0
    trail = [0.5]
    def count():
        nonlocal calls
        calls += 1
"""


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)

    def phrase(self, name, depth=2):
        plain, _, nested = GRAMMAR[name].partition(" # ")
        is_nested = nested and depth > 0 and self.random.random() < 0.6
        template = self.random.choice((nested if is_nested else plain).split("|"))

        class Parts(dict):
            def __missing__(parts, key):
                return self.phrase(key, depth - bool(nested))

        text = template.format_map(Parts())
        return f"({text})" if is_nested else text

    def block(self, depth, is_in_loop):
        return [
            f"    {line}"
            for _ in range(self.random.randint(1, 3 - (depth < 1)))
            for line in self.statement(depth, is_in_loop)
        ]

    def statement(self, depth, is_in_loop, roll=None):
        roll = roll or self.random.random() * (1 if depth > 0 else 0.62)
        if roll < 0.52 or (roll < 0.62 and not is_in_loop):
            return [self.phrase("simple")]
        if roll < 0.62:
            return [f"if {self.phrase('C')}:", f"    {self.phrase('leave')}"]
        if roll < 0.77:
            otherwise = ["else:", *self.block(depth - 1, is_in_loop)] * (self.random.random() < 0.5)
            return [f"if {self.phrase('C')}:", *self.block(depth - 1, is_in_loop), *otherwise]
        if roll < 0.8:
            modes = self.random.choice(["all='ignore'", "divide='ignore'", "invalid='raise'"])
            return [f"with np.errstate({modes}):", *self.block(depth - 1, is_in_loop)]
        head = [f"{self.phrase('loop', 1)}:"]
        if roll > 0.94:
            head = [f"while fuel < 30 and ({self.phrase('C', 1)} or fuel < 11):", "    fuel += 1"]
        otherwise = ["else:", *self.block(0, is_in_loop)] * (self.random.random() < 0.12)
        return [*head, *self.block(depth - 1, True), *otherwise]

    def program(self):
        lines = self.statement(1, False) * (self.random.random() < 0.4)
        lines += self.statement(2, False, roll=self.random.uniform(0.8, 1))
        lines += self.statement(1, False) * (self.random.random() < 0.4)
        results = self.random.sample(
            ["x", "y", "i", "v", "best", "out", "calls", "np.array(out)", "a", "s.u"], 3
        )
        return PREAMBLE + "".join(f"    {line}\n" for line in [*lines, f"return {', '.join(results)}"])


def arguments(seed, size):
    choose = random.Random(seed)
    at_the_end = choose.random() < 0.6

    def array(shape, codes="ddddddfflihB"):
        values = harness.ordinary(code := choose.choice(codes), shape, seed + size)
        if choose.random() < 0.15:
            values.flat[choose.randrange(9)] = choose.choice(harness.edges(code))
        return harness.fenced(values, at_the_end)

    a, m = array(size), array((size, 3), "ddfl")
    b = choose.choice([array(size), array(size), array(size), array(2 * size)[::2], a[::-1]])
    k = harness.fenced(
        np.array([choose.randrange(-size, size + (seed % 7 == 0)) for _ in range(size)]), at_the_end
    )
    random.seed(seed)
    np.random.seed(seed)
    state, table = types.SimpleNamespace(t=0.5, u=np.ones(size)), [each / 8 for each in range(40)]
    return [
        a,
        b,
        m,
        k,
        choose.choice([0, 9, 10, 10, size]),
        state,
        {"c": 1},
        [],
        np.random.default_rng(seed),
        table,
    ]


def observed(function, seed, size):
    args = arguments(seed, size)
    seen = harness.observe(function, args, {0: "error", 5: "always"}.get(seed % 10, "default"))
    return seen | {"generators": (args[8].bit_generator.state, random.random(), np.random.randn())}


def check(seed):
    """Returns words for what it became.

    A few programs are called with a second size, which makes sizes dynamic.
    """
    namespace = {"np": np, "math": math, "random": random}
    exec(compile(Writer(seed).program(), "<program>", "exec"), namespace)
    llvm = harness.Compiled(namespace["program"])
    versions = {"eager": frametools.compile(namespace["program"], backend="eager"), "llvm": llvm.compiled}
    with harness.detours() as detours:
        for size in [11, 10][: 1 + (seed % 6 == 0)]:
            plain = observed(namespace["program"], seed, size)
            for name, version in versions.items():
                ours = observed(version, seed, size)
                assert ours == plain, f"{name} differs {harness.first_difference(plain, ours)}"
    coverages = [(runner.graph, runner.coverage) for runner in llvm.runners if runner.coverage]
    compiled = {
        node.op
        for graph, coverage in coverages
        for node in graph.nodes
        if node not in dict(coverage.called_out)
    }
    words = {
        "captured whole": llvm.compiled.cache_info().breaks == 0,
        "with a loop or a branch in machine code": not compiled.isdisjoint({"loop", "branch"}),
        "with an exit": any(node.op == "exit" for graph, _ in coverages for node in graph.walk()),
        "left machine code part way": detours.exits,
        "raised": "raised" in str(plain["outcome"][1][0]),
    }
    return [word for word, applies in words.items() if applies]


def worker(module, seeds):
    return [
        sys.executable,
        "-m",
        module.__spec__.name,
        "--worker",
        f"--start={seeds.start}",
        f"--count={len(seeds)}",
    ]


def work(seeds, check=check):
    faulthandler.enable()
    gc.set_threshold(20_000)
    for seed in seeds:
        faulthandler.dump_traceback_later(120, exit=True)
        try:
            line = {"seen": check(seed)}
        except Exception as error:
            line = {"failure": f"{type(error).__name__}: {error}"[:300]}
        print(json.dumps(line), flush=True)


def hunt(seeds, module=sys.modules[__name__]):
    """Returns the failures, and how many programs each word applies to."""
    counts, failures = collections.Counter(), []
    for seed, outcome in outcomes(seeds, functools.partial(worker, module)):
        counts.update(outcome.get("seen", ()))
        if "failure" in outcome:
            failures.append(f"seed {seed}: {outcome['failure']}")
            print(failures[-1], flush=True)
    return failures, counts


def main(module=sys.modules[__name__], writer=Writer):
    """`module` has the `check` to make."""
    parser = argparse.ArgumentParser(
        description=module.__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--start", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000, help="how many seeds")
    parser.add_argument("--show", type=int, metavar="SEED")
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    seeds = range(options.start, options.start + options.count)
    if options.show is not None:
        os.environ["FRAMETOOLS_STRICT"] = "1"
        print(writer(options.show).program().removeprefix(PREAMBLE))
        return print(module.check(options.show))
    if options.worker:
        return work(seeds, module.check)
    failures, counts = hunt(seeds, module)
    print(f"{len(seeds)} programs, {len(failures)} failed")
    for word, count in counts.most_common():
        print(f"{count:7} {count / len(seeds):6.1%} {word}")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()

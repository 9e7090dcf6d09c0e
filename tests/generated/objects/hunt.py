"""Looks for programs over Python's own objects that differ or leak when the specialiser compiles them.

python -m tests.generated.objects.hunt --start 0 --count 1000    run those seeds
python -m tests.generated.objects.hunt --count 1000 --plain      plain against plain: are they deterministic?
python -m tests.generated.objects.hunt --show 17                 print a program
"""

import argparse
import collections
import concurrent.futures
import faulthandler
import gc
import json
import random
import subprocess
import sys
import traceback

import frametools
from frametools.specialiser import program
from tests.generated.objects.grammar import source_of
from tests.generated.objects.observing import observe
from tests.generated.objects.pictures import first_difference
from tests.processes import ROOT, environment
from tests.specialiser.forcing import forced

_BATCH = 500
_MOST_SECONDS = 30  # for one program; then the worker prints its stack and exits


def forcing_for(seed):
    """The arguments of `forced`. Most programs get LLVM's least effort, which takes a third of the time."""
    rng = random.Random(seed)
    return {
        "leaving_every": rng.choice([0, 0, 1, 2, 3, 7]),
        "after_crossings": rng.choice([None, None, 3, 5]),
        "unreliable": rng.random() < 0.2,
        "compilations": 2 if rng.random() < 0.1 else 1,
        "level": program.LEVEL if rng.random() < 0.1 else 0,
    }


def _observe_compiled(source, seed):
    with forced(**forcing_for(seed)) as seen:
        return observe(source, frametools.compile), seen


def check(seed, plain=False):
    """Runs one seed in this process. Gives the first difference or None, and words for what happened."""
    source = source_of(seed)
    expected = observe(source)
    if expected["leaks"]:
        return f"the plain side leaks: {expected['leaks']}", set()
    actual, seen = (observe(source), ()) if plain else _observe_compiled(source, seed)
    words = set(seen)
    if expected["first call"]["exception"] or expected["second call"]["exception"]:
        words.add("raised")
    if expected["late call"]["exception"]:
        words.add("raised in the late call")
    return first_difference(expected, actual), words


def _work(seeds, plain):
    """Prints a line for each seed, so that the first one missing is the one that crashed."""
    lines, sys.stdout = sys.stdout, sys.stderr
    faulthandler.enable()
    print("ready", file=lines, flush=True)
    for seed in seeds:
        faulthandler.dump_traceback_later(_MOST_SECONDS, exit=True)
        gc.freeze()  # The census and the collections then see only what this program makes.
        try:
            failure, words = check(seed, plain)
        except Exception:
            failure, words = traceback.format_exc(), ()
        gc.collect()
        print(json.dumps([failure, sorted(words)]), file=lines, flush=True)
    faulthandler.cancel_dump_traceback_later()


def _outcomes(seeds, plain):
    """Each seed with its failure and its words. A new worker takes over from one that dies."""
    outcomes = []
    env = environment(PYTHONMALLOC="debug", PYTHONHASHSEED="0", FRAMETOOLS_STRICT="1")
    while seeds:
        command = [sys.executable, "-m", __spec__.name, "--worker", *["--plain"] * plain]
        command += [f"--start={seeds.start}", f"--count={len(seeds)}"]
        worker = subprocess.run(command, cwd=ROOT, env=env, stdout=subprocess.PIPE, text=True)
        if not worker.stdout:
            raise RuntimeError(f"the worker for {seeds} did not start: exit status {worker.returncode}")
        lines = [json.loads(line) for line in worker.stdout.splitlines()[1:]]
        if len(lines) < len(seeds):
            lines.append([f"crash or hang: exit status {worker.returncode}", []])
        elif worker.returncode:
            lines[-1][0] = lines[-1][0] or f"after {seeds}, the worker's exit status was {worker.returncode}"
        outcomes += [(seed, *line) for seed, line in zip(seeds, lines)]
        seeds = seeds[len(lines) :]
    return outcomes


def hunt(seeds, plain=False, jobs=1, report=lambda seed, failure: None):
    """Runs a range of seeds in workers. Gives the failures by seed, and how many programs had each word."""
    size = max(1, min(_BATCH, -(-len(seeds) // jobs)))
    batches = [seeds[start : start + size] for start in range(0, len(seeds), size)]
    failures, totals = {}, collections.Counter()
    with concurrent.futures.ThreadPoolExecutor(jobs) as pool:
        for outcomes in pool.map(lambda batch: _outcomes(batch, plain), batches):
            for seed, failure, words in outcomes:
                totals.update(words)
                if failure:
                    failures[seed] = failure
                    report(seed, failure)
    return failures, totals


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--start", type=int, default=0)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--plain", action="store_true")
    parser.add_argument("--show", type=int, metavar="SEED")
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    seeds = range(options.start, options.start + options.count)
    if options.show is not None:
        print(f"{source_of(options.show)}\n# {forcing_for(options.show)}")
        return 0
    if options.worker:
        return _work(seeds, options.plain)
    failures, totals = hunt(
        seeds, options.plain, options.jobs, lambda seed, failure: print(f"seed {seed}: {failure}", flush=True)
    )
    print(f"{len(seeds)} programs, {len(failures)} failed")
    for word, count in sorted(totals.items()):
        print(f"{count:7} {count / len(seeds):6.1%} {word}")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())

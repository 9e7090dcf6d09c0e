"""`walk` of a 30-deep await chain, with a `with` and a loop in each frame, against `stackscope.extract`."""

import contextlib
import sys
import types

from timing import best_times, show

from frametools import walk

DEPTH = 30


@types.coroutine
def pause():
    yield


async def link(depth):
    with contextlib.nullcontext():
        for _ in range(10):
            await (link(depth - 1) if depth > 1 else pause())


def f_locals(coroutine):
    while isinstance(coroutine, types.CoroutineType):
        dict(coroutine.cr_frame.f_locals)
        coroutine = coroutine.cr_await


def main():
    chain = link(DEPTH)
    chain.send(None)
    assert [(len(s.contexts), s.loops[0].position) for s in walk(chain)[:DEPTH]] == [(1, 1)] * DEPTH
    ours, plain = best_times(lambda: walk(chain), lambda: f_locals(chain))
    show(f"walk ({ours * 1e3:.2f} ms) / reading f_locals of the same chain", ours / plain)
    try:
        import stackscope
    except ImportError:
        print("stackscope is not installed")
        return
    if sys.version_info >= (3, 14):
        print("stackscope finds no with blocks on this version")
        return
    assert sum(len(frame.contexts) for frame in stackscope.extract(chain).frames) == DEPTH
    ours, theirs = best_times(lambda: walk(chain), lambda: stackscope.extract(chain))
    show(f"stackscope.extract ({theirs * 1e3:.1f} ms) / walk", theirs / ours, "at least 20x")


if __name__ == "__main__":
    main()

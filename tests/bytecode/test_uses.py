"""Which locks a function has taken by calling `acquire`, when it gets to `here()`."""

import dis

import pytest

from frametools.bytecode.blocks import blocks_of
from frametools.bytecode.expressions import spell

HELD = [
    "def f(lock): lock.acquire(); here()",
    "def f(lock): lock.acquire(blocking=True); here()",
    "def f(lock): got = lock.acquire(); here()",
    "def f(lock):\n if lock.acquire(): here()",
    "def f(lock):\n if not lock.acquire(timeout=1): return\n here()",
    "async def f(lock): await other(); lock.acquire(); here()",
    "async def f(lock): await lock.acquire(); here()",
    "async def f(lock):\n if await lock.acquire(): here()",
    "async def f(lock):\n await lock.acquire()\n try: await here()\n finally: lock.release()",
    "async def f(lock): await asyncio.wait_for(lock.acquire(), 5); here()",
    "async def f(lock): await wait_for(lock.acquire(), timeout=5); here()",
]
NOT_HELD = [
    "def f(lock): lock.acquire(timeout=1); here()",
    "def f(lock): lock.acquire(); lock.release(); here()",
    "async def f(lock): await lock.acquire(); lock.release(); here()",
    "async def f(lock): create_task(lock.acquire()); here()",
    "async def f(lock): pending = lock.acquire(); await here(pending)",
    "async def f(lock): await wait_for(lock.acquire(), here())",
    "async def f(lock):\n try: await wait_for(lock.acquire(), 5)\n except TimeoutError: here()",
]


@pytest.mark.parametrize("source", HELD + NOT_HELD)
def test_locks_taken_by_a_call(source):
    exec(source, namespace := {})
    code = namespace["f"].__code__
    (offset,) = [each.offset for each in dis.get_instructions(code) if each.argval == "here"]
    taken = blocks_of(code).uses.holding(offset).taken
    assert [*map(spell, taken)] == ["lock"] * (source in HELD)

"""Finds a target's asyncio tasks."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from frametools.frames.values import Unreadable, Value
from frametools.outside.objects.builtins import MOST_ITEMS
from frametools.outside.objects.remote import Heap

_NEARBY = 32  # Words on each side of where a list's head is expected.
_ATTEMPTS = 5


def registered_tasks(heap: Heap, module: Value) -> Iterator[int]:
    """The addresses of the tasks in the sets of `asyncio.tasks`. From 3.14 those lack the C class's tasks."""
    for name in ("_all_tasks", "_scheduled_tasks", "_eager_tasks"):
        if (tasks := module.get(name)) is None:
            continue
        is_weak = tasks.cls.key != "set"
        for address in heap.builtins.set_items((tasks.at("data") if is_weak else tasks).address, MOST_ITEMS):
            try:
                member = heap.at(address)
                if task := (member.referent() if is_weak else member):
                    yield task.address
            except Unreadable:  # It has just gone.
                continue


def listed_tasks(heap: Heap, holder: int, name: str) -> list[int]:
    """From 3.14, the addresses of the tasks in a thread state's or an interpreter's own list.

    Bug-fix releases move the head of that list by a few words. So it is looked for near its declared offset,
    as the word that a task points back at.
    """
    reader = heap.reader
    if not reader.structs.has(name, "asyncio_tasks_head__next"):
        return []
    node = reader.structs.offset("task", "next_task")
    first = holder + reader.structs.offset(name, "asyncio_tasks_head__next") - 8 * _NEARBY
    for index, word in enumerate(reader.array("Q", first, 2 * _NEARBY)):
        head = first + 8 * index
        try:
            points_back = word != head and word > node and reader.word(word + 8) == head
            if points_back and heap.at(word - node).is_a("_asyncio.Task"):
                return [each - node for each in _ring(heap, head)]
        except Unreadable:
            continue
    return []


def _ring(heap: Heap, head: int) -> Iterable[int]:
    """A task that ends as we pass it breaks the ring. Going round both ways gets the tasks on each side."""
    found: dict[int, None] = {}
    for way in (0, 8) * _ATTEMPTS:  # A node is a link to the next, and then one to the previous.
        seen = {head}
        try:
            at = heap.reader.word(head + way)
            while at not in seen and len(seen) < MOST_ITEMS:
                seen.add(at)
                following = heap.reader.word(at + way)
                found[at] = None  # A node counts only if it could be read.
                at = following
        except Unreadable:
            continue
        if at == head:
            break
    return found

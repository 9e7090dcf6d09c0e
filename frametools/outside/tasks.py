"""Finds a target's asyncio tasks and its greenlets."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator

from frametools.frames.values import Unreadable, Value
from frametools.outside.objects.builtins import MOST_ITEMS
from frametools.outside.objects.remote import Heap, Remote
from frametools.outside.reader import packing

_NEARBY = 32  # Words on each side of where a list's head is expected.
_ATTEMPTS = 5
_SCANNED_AT_ONCE = 2**20
_WORDS_OF_GREENLET = 32
_MOST_GREENLETS = 2**18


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


def suspended_greenlets(heap: Heap, module: Value) -> Iterator[Value]:
    """Nothing lists greenlets, so this searches the heap."""
    if not isinstance(base := module.get("greenlet"), Remote):
        return
    for count, address in enumerate(_instances(heap, base.as_class().with_subclasses())):
        if count == _MOST_GREENLETS:
            return
        try:
            greenlet = heap.at(address)
            if top_of_greenlet(heap, greenlet):
                yield greenlet
        except Unreadable:  # It was some other pointer to the class.
            continue


def top_of_greenlet(heap: Heap, greenlet: Value) -> int:
    """The address of its innermost frame, or zero unless it is suspended.

    A greenlet's state is a C++ object whose layout varies between releases. All of them start with a table of
    methods and a pointer back to the greenlet. While the greenlet is suspended, exactly one later word points
    at a frame object.
    """
    words = heap.reader.peek(packing(f"{_WORDS_OF_GREENLET}Q"), greenlet.internals()["state"])
    if words[1] != greenlet.address:
        raise Unreadable("it is no greenlet")
    for word in words[2:]:
        if word == words[0]:  # The next greenlet's state begins here.
            break
        try:
            if word and heap.at(word).cls.key == "frame":
                return heap.reader.get(word, "PyFrameObject", "f_frame")
        except Unreadable:
            continue
    return 0


def _instances(heap: Heap, classes: list[int]) -> Iterator[int]:
    """Each address at which an object would have one of those classes."""
    image, type_at = heap.reader.image, heap.reader.structs.offset("PyObject", "ob_type")
    # A pointer ends in zeros, and so does most of memory. Leaving them off makes the search much quicker.
    patterns = [struct.pack("Q", each).rstrip(b"\0") for each in classes]
    for span in image.heap():
        for start in span[::_SCANNED_AT_ONCE]:
            try:
                data = image.read(start, min(_SCANNED_AT_ONCE, span.stop - start))
            except Unreadable:  # It has been given back to the system since.
                continue
            for pattern in patterns:
                at = -1
                while (at := data.find(pattern, at + 1)) >= 0:
                    yield start + at - type_at

"""Finds a target's suspended greenlets, and the frame at which each stands."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from frametools.frames.values import Unreadable, Value, attempt
from frametools.outside.objects.remote import Heap, Remote
from frametools.outside.reader import packing
from frametools.outside.searching import candidates

UNLINKED = "Only each greenlet's innermost frame is shown. The others can be read from greenlet 3.0.3 on."
_WORDS_OF_STATE = 32
# Every release has the frame among this many words, and more state after them. Past its end are the stale
# pointers of whatever had the memory before, and one may lead to another greenlet's frame.
_WORDS_UP_TO_FRAME = 20
_WORDS_OF_LINKS = 40  # What links a greenlet to its thread comes after the rest of its state.
_MOST_GREENLETS = 2**18
_UNLINKING = ("3.0.0a1", "3.0.0", "3.0.1", "3.0.2")
_LARGEST_HANDLE = 64  # Bytes. From greenlet 2 on, the object has little but a pointer to its state.


def unlinks_frames(heap: Heap, module: Value) -> bool:
    """Whether it is a release that leaves a suspended greenlet's frames without their true callers.

    That is so only where some links are on the C stack, which greenlets share.
    """
    version = module.get("__version__")
    is_affected = version is not None and version.as_a(str).partition("rc")[0] in _UNLINKING
    return is_affected and not heap.reader.structs.has("_PyInterpreterFrame", "is_entry")


def suspended_greenlets(heap: Heap, module: Value) -> Iterator[Value]:
    """Nothing lists greenlets, so this searches the heap."""
    if not isinstance(base := module.get("greenlet"), Remote):
        return
    for count, address in enumerate(candidates(heap, base.address)):
        if count == _MOST_GREENLETS:
            raise Unreadable("there are too many greenlets")
        try:
            greenlet = heap.at(address)
            if top_of_greenlet(heap, greenlet):
                yield greenlet
        except Unreadable:  # It was some other pointer to the class.
            continue


def top_of_greenlet(heap: Heap, greenlet: Value) -> int:
    """The address of its innermost frame, or zero unless it is suspended.

    While the greenlet is suspended, exactly one word of its state points at a frame object.
    """
    for word in _state(heap, greenlet):
        try:
            # Some words point into the C stack, which other greenlets change. Nothing may rely on those.
            if word and heap.reader.unlogged(partial(heap.at, word)).cls.key == "frame":
                return heap.reader.get(word, "PyFrameObject", "f_frame")
        except Unreadable:
            continue
    return 0


def running_beside(heap: Heap, greenlet: Value) -> Value | None:
    """The greenlet that is running in this one's thread.

    A greenlet points at the first greenlet of its thread, and that one at a record of the thread. The record
    is known by pointing back at the first greenlet, and its next word is the running one.
    """

    def links(each: Value) -> Sequence[int]:
        words: Sequence[int] = heap.reader.peek(packing(f"{_WORDS_OF_LINKS}Q"), each.internals()["state"])
        return words[: words.index(words[0], 1)] if words[0] in words[1:] else words

    def as_greenlet(word: int) -> Value | None:
        found = attempt(heap.maybe, word)
        return found if found and found.is_a("greenlet.greenlet") else None

    for first in filter(None, map(as_greenlet, links(greenlet))):
        for word in filter(None, links(first)):
            record = attempt(heap.reader.peek, packing("2Q"), word)
            if record and record[0] == first.address and (running := as_greenlet(record[1])):
                return None if top_of_greenlet(heap, running) else running
    return None


def _state(heap: Heap, greenlet: Value) -> Sequence[int]:
    """The words among which the frame is. Their layout varies between releases."""
    reader = heap.reader
    if greenlet.cls.private_owner.size > _LARGEST_HANDLE:
        # In greenlet 1, the object has the bounds of its C stack, four other words, and then the frame.
        start, stop, *_, frame = reader.peek(packing("10Q"), greenlet.address)[2:]
        if not 0 < start < stop:
            raise Unreadable("it is no suspended greenlet")
        return [frame]
    # It is a C++ object, which starts with a table of methods, and has a pointer back to the greenlet.
    words: Sequence[int] = reader.peek(packing(f"{_WORDS_OF_STATE}Q"), greenlet.internals()["state"])
    if words[0] in words[1:]:  # The next greenlet's state begins there.
        words = words[: words.index(words[0], 1)]
    if greenlet.address not in words[1:]:
        raise Unreadable("it is no greenlet")
    # That pointer comes after the frame up to greenlet 3.0, and first in the latest releases.
    back = words.index(greenlet.address, 1)
    return words[2:_WORDS_UP_TO_FRAME] if back == 1 else words[1:back]

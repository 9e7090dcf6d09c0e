"""Reads a target's structs, and confirms what was read from memory that changes under us.

A running target can free an object between our reading a pointer and following it, and can put another object
in its place. What we then decode looks fine and is false. So every read behind a result is logged, and the
result counts only if the whole log reads the same again. Once is not enough, because allocators hand the same
address straight back, and a hot loop may happen to be in the same two phases both times. But a false result
needs that luck in every round, where the chance is at most one in four.

That is too slow for the tasks of a large server, most of which are asleep. They are read in batches, from
copies of whole pages. A page that is still the same a few copies later vouches for all that was read from it,
and only the reads from other pages are repeated.
"""

from __future__ import annotations

import contextlib
import functools
import marshal
import struct
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeVar

from frametools.frames.values import Unreadable, attempt
from frametools.outside.builds import Build
from frametools.outside.images import PAGE, Image

if TYPE_CHECKING:
    from frametools.outside.images.paused import Pages

T = TypeVar("T")
Item = TypeVar("Item")
Seen = tuple[struct.Struct, int, tuple[Any, ...]]  # How some bytes were unpacked, their address, the result.

WORD = struct.Struct("Q")
_ROUNDS = 12
_ATTEMPTS = 4
_BATCH = 256
_ROUNDS_FOR_A_PAGE = 3
_MOST_PAGES = 2048
_CHECKPOINTS = (16, 64, 256, _MOST_PAGES)  # The sooner a thread is seen to run, the less work is lost.
_LONGEST_READ = 2**24
_LONGEST_C_STRING = 256
_SHOWN_EXACTLY = 64

packing = functools.lru_cache(maxsize=1024)(struct.Struct)


class _Capped(struct.Struct):
    """Unpacks a length so that all large ones are equal."""

    def unpack(self, data: Any, /) -> tuple[int]:
        return (min(super().unpack(data)[0], _SHOWN_EXACTLY),)


_capped = functools.cache(_Capped)


class PackedReads:
    """Some reads in a tenth of the memory, as each of a server's tasks has its own to keep."""

    __slots__ = ("_layouts", "_results")

    def __init__(self, reads: list[Seen]) -> None:
        self._layouts = _shared(tuple([layout for layout, _, _ in reads]))
        self._results = marshal.dumps([(int(address), found) for _, address, found in reads])

    def __iter__(self) -> Iterator[Seen]:
        for layout, (address, found) in zip(self._layouts, marshal.loads(self._results), strict=True):
            yield layout, address, found


@functools.lru_cache(maxsize=64)
def _shared(layouts: tuple[struct.Struct, ...]) -> tuple[struct.Struct, ...]:
    return layouts


class HasRun(Exception):
    """The target was taken to stand still, and did not."""


class Reader:
    def __init__(self, image: Image, build: Build) -> None:
        self.image, self.build, self.structs = image, build, build.structs
        self.constants = build.structs.constants
        self.read_bytes: Callable[[int, int], bytes] = image.read
        self.is_still = not image.can_move  # While this is true, nothing is logged or confirmed.
        self.pages: Pages | None = None  # These stand in for the process during a pause.
        self.doubts = 0  # How many results have had to be read again.
        self._log: list[Seen] | None = None
        self._steady: set[Seen] = set()
        # While the target is taken to stand still, these keep its pages and what has been decoded from them.
        self._kept: dict[int, bytes] | None = None if image.can_move else {}
        self.decoded: dict[object, Any] | None = None if image.can_move else {}
        self._activity: Hashable = None
        self._is_in_batch = False  # A batch keeps pages too.

    @contextlib.contextmanager
    def assuming_still(self) -> Iterator[None]:
        """Raises `HasRun` if a thread of the target has, at the latest when the block ends."""
        if (activity := self.image.activity()) is None:
            raise HasRun
        self.is_still, self.decoded, self._kept, self._activity = True, {}, {}, activity
        try:
            yield
            self._check_stillness()
        finally:
            self.is_still, self.decoded, self._kept, self._activity = False, None, None, None

    def _check_stillness(self) -> None:
        if self._activity is not None and self.image.activity() != self._activity:
            raise HasRun

    def forget(self) -> None:
        self._steady.clear()

    def peek(self, layout: struct.Struct, address: int) -> tuple[Any, ...]:
        """Reads without logging, for numbers that are expected to change, such as an iterator's index."""
        if (kept := self._kept) is not None and (skip := address % PAGE) + layout.size <= PAGE:
            return layout.unpack_from(kept.get(address - skip) or self._keep(kept, address - skip), skip)
        if layout.size > _LONGEST_READ or address <= 0:
            raise Unreadable(f"no object has {layout.size} bytes at {address:#x}")
        return layout.unpack(self.read_bytes(address, layout.size))

    def _keep(self, kept: dict[int, bytes], page: int) -> bytes:
        """What stands still can be read again, so that memory needn't grow with the target's."""
        if len(kept) in _CHECKPOINTS and self.decoded is not None:
            self._check_stillness()
        if len(kept) == _MOST_PAGES and self.decoded is not None:
            kept.clear()
            self.decoded.clear()
        kept[page] = self.read_bytes(page, PAGE)
        return kept[page]

    def watch(self, layout: struct.Struct, address: int) -> tuple[Any, ...]:
        """Reads where a frame is. That changes while it runs, so only a batch depends on it."""
        return self.take(layout, address) if self._is_in_batch else self.peek(layout, address)

    def still_finds(self, read: Seen) -> bool:
        try:
            return self.watch(read[0], read[1]) == read[2]
        except Unreadable:
            return False

    def take(self, layout: struct.Struct, address: int) -> tuple[Any, ...]:
        """Reads, and makes the result that is being read depend on what was found."""
        found = self.peek(layout, address)
        if self._log is not None:
            self._log.append((layout, address, found))
        return found

    def rely_on(self, reads: Iterable[Seen]) -> None:
        """Makes the result that is being read depend on earlier reads too."""
        if self._log is not None:
            self._log += reads

    def so_far(self) -> Iterable[Seen]:
        """The reads that the result that is being read depends on up to now."""
        return PackedReads(self._log) if self._log else ()

    def word(self, address: int) -> int:
        found: int = self.take(WORD, address)[0]
        return found

    def array(self, code: str, address: int, count: int) -> tuple[Any, ...]:
        if not 0 <= count <= _LONGEST_READ:
            raise Unreadable(f"no object has {count} items")
        return self.take(packing(f"={count}{code}"), address) if count else ()

    def octets(self, address: int, count: int) -> bytes:
        return b"".join(self.array("s", address, count))

    def c_string(self, address: int) -> str:
        data = b""
        while b"\0" not in data and len(data) < _LONGEST_C_STRING:
            at = address + len(data)  # The page after the string may not exist, so no read crosses into it.
            data += self.peek(packing(f"{min(64, PAGE - at % PAGE)}s"), at)[0]
        return data.partition(b"\0")[0].decode(errors="backslashreplace")

    def get(self, address: int, name: str, field: str) -> int:
        """A number or a pointer in the struct at `address`."""
        shape = self.structs.shape(name, field)
        found: int = self.take(shape.packing, address + shape.start)[0]
        return found

    def sample(self, address: int, name: str, field: str) -> int:
        """As `get`, for a field that is expected to change, and so is not logged."""
        return self.unlogged(lambda: self.get(address, name, field))

    def record(self, address: int, name: str, *fields: str) -> dict[str, Any]:
        """Some fields, by default all, read in one call."""
        shape = self.structs.shape(name, *fields)
        return dict(zip(shape.names, self.take(shape.packing, address + shape.start), strict=True))

    def count(self, address: int, name: str, field: str) -> int:
        """A container's length. A large one only has to stay large, or a growing list would never show."""
        shape = self.structs.shape(name, field)
        found = self.peek(shape.packing, address + shape.start)
        if not 0 <= found[0] < 2**48:
            raise Unreadable(f"no container has {found[0]} items")
        if self._log is not None:
            capped = min(found[0], _SHOWN_EXACTLY)
            self._log.append((_capped(shape.packing.format), address + shape.start, (capped,)))
        return int(found[0])

    def unlogged(self, read: Callable[[], T]) -> T:
        outer, self._log = self._log, None
        try:
            return read()
        finally:
            self._log = outer

    def confirmed(
        self, read: Callable[[], T], holds: Callable[[], bool] = lambda: True, trail: list[Seen] | None = None
    ) -> T:
        """The result of `read`, if all that it read stays the same and `holds` stays true. Else `Unreadable`.

        The reads are added to `trail`, and not to the log of any result that this one is part of.
        """
        if self.is_still:
            return read() if self.pages is None else self._from_pause(self.pages, read, holds, trail)
        if self._is_in_batch:
            result = read()
            if not holds():
                raise Unreadable("the frame has moved on")
            return result
        outer, log = self._log, list[Seen]()
        try:
            for _ in range(_ATTEMPTS):
                self._log = log = []
                try:
                    result = read()
                except Unreadable:
                    continue
                finally:
                    self._log = None
                if self._stays(log, holds):
                    if trail is not None:
                        trail += log
                    return result
                self.doubts += 1
        finally:
            self._log = outer
        raise Unreadable("the value keeps changing, or is damaged")

    def for_keeps(self, read: Callable[[], T]) -> T:
        """As `confirmed`, for what is remembered even if the batch that it is read in comes to nothing."""
        with self._batch(None) if self._is_in_batch else contextlib.nullcontext():
            return self.confirmed(read)

    def each_confirmed(
        self, read: Callable[[Item], T], items: Iterable[Item]
    ) -> Iterator[tuple[Item, T | None]]:
        """Each item with the result of `read`, or None. A few are each read only when they are asked for."""
        items = iter(items)
        if self.decoded is not None:  # Nothing moves.
            yield from ((item, attempt(read, item)) for item in items)
            return
        while batch := list(islice(items, _BATCH)):
            is_worth_it = len(batch) == _BATCH and not self.is_still
            sure = self.read_together(read, batch) if is_worth_it else {}
            for index, item in enumerate(batch):
                yield (
                    item,
                    sure[index] if index in sure else attempt(self.for_keeps, functools.partial(read, item)),
                )

    def read_together(self, read: Callable[[Item], T], batch: Sequence[Item]) -> dict[int, T]:
        """By an item's index, the results that could be confirmed."""
        pages, results = dict[int, bytes](), dict[int, tuple[T, list[Seen]]]()
        with self._batch(pages):
            for index, item in enumerate(batch):
                self._log = log = list[Seen]()
                with contextlib.suppress(Unreadable):
                    results[index] = read(item), log
        for _ in range(_ROUNDS_FOR_A_PAGE):
            pages = {at: data for at, data in pages.items() if attempt(self.read_bytes, at, PAGE) == data}
        verdicts: dict[Seen, bool] = {}

        def stays(seen: Seen) -> bool:
            skip = seen[1] % PAGE
            if seen[1] - skip in pages and skip + seen[0].size <= PAGE:
                return seen[0].unpack(pages[seen[1] - skip][skip : skip + seen[0].size]) == seen[2]
            if seen not in verdicts:
                verdicts[seen] = self._stays([seen], lambda: True)
            return verdicts[seen]

        return {index: result for index, (result, log) in results.items() if all(map(stays, log))}

    @contextlib.contextmanager
    def _batch(self, pages: dict[int, bytes] | None) -> Iterator[None]:
        """Begins a batch or, with no pages, steps out of one."""
        outer = self._kept, self._is_in_batch, self._log
        self._kept, self._is_in_batch = pages, pages is not None
        try:
            yield
        finally:
            self._kept, self._is_in_batch, self._log = outer

    def is_unchanged(self, log: Iterable[Seen]) -> bool:
        read = self.read_bytes
        try:
            return all(layout.unpack(read(address, layout.size)) == found for layout, address, found in log)
        except Unreadable:
            return False

    def _stays(self, log: list[Seen], holds: Callable[[], bool]) -> bool:
        # Many values share parts. One that has passed every round before is checked only once more.
        reads = set(log)
        fresh = reads - self._steady
        try:
            if not (self.is_unchanged(reads) and holds()):
                return False
            if fresh and not all(self.is_unchanged(fresh) and holds() for _ in range(_ROUNDS - 1)):
                return False
        except Unreadable:
            return False
        self._steady |= fresh
        return True

    def _from_pause(
        self, pages: Pages, read: Callable[[], T], holds: Callable[[], bool], trail: list[Seen] | None
    ) -> T:
        """Reads from the copy. If that lacks a page, it reads from the process alone, not to mix moments."""
        misses, outer, log = pages.misses, self._log, list[Seen]()
        self._log = log
        try:
            result = read()
            # The way to it may have been read after the pause, and the copy must bear that out too.
            if self.is_unchanged(log[:]) and holds() and pages.misses == misses:
                return result
        except Unreadable:
            if pages.misses == misses:
                raise
        finally:
            self._log = outer
        pages.misses = misses
        self.doubts += 1
        self.read_bytes, self.is_still = self.image.read, False
        try:
            return self.confirmed(read, holds, trail)
        finally:
            self.read_bytes, self.is_still = pages.read, True

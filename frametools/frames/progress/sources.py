"""Iterators that only a report measures, most of them by the source that they draw on."""

from __future__ import annotations

from collections.abc import Callable

from frametools.bytecode.blocks import ForBlock
from frametools.bytecode.repeating import delegation_at, loops_from
from frametools.frames.progress.clues import UNKNOWN, Clues, Progress, from_remaining, from_total, length_of
from frametools.frames.progress.iterators import BY_SOURCE, in_step, measures, of_index, of_iterator, pointee
from frametools.frames.values import Unreadable, Value, attempt
from frametools.frames.views import Frame, OpenFile

_ATTEMPTS = 4
_MOST_PARTS = 1000
_PARSER_READS_AHEAD = 256 * 1024  # This is how many bytes pandas' parser takes at a time.


def of_iteration(frame: Frame, clues: Clues, block: ForBlock | None = None) -> Progress:
    """The progress of one of a frame's loops or, with no block, of what it is yielding from, if anything."""
    entries = block.entries if block else frame.point.delegate
    iterator, *rest = frame.entries(entries) if entries else [None]
    if not isinstance(iterator, Value):
        return UNKNOWN
    if rest and isinstance(rest[0], int):
        return of_index(iterator, rest[0])
    if block is None:
        return of_iterator(iterator, clues)
    # In a process that runs on, the iterator may be caught between updating two of its fields. That rarely
    # happens twice running. If the process stands still there, its frame is at the start of the loop.
    for _ in range(_ATTEMPTS):
        clues = clues._replace(fetching=frame.is_fetching(block))
        found = of_iterator(iterator, clues)
        if not frame.can_tear:
            return found
        is_sure = found.total is not None or not clues.fetching
        if is_sure and of_iterator(iterator, clues).total == found.total:
            return found
    return of_iterator(iterator, clues._replace(fetching=True))


def _loosely(progress: Progress) -> Progress:
    return UNKNOWN if progress == UNKNOWN else progress._replace(is_exact=False)


@measures(BY_SOURCE, "map")
def _map(iterator: Value, clues: Clues) -> Progress:
    state = iterator.internals()
    found = in_step(pointee(state, "sources"), lambda index: clues.about_argument("map", index + 1), clues)
    function = pointee(state, "function")
    if found.position is None and found.remaining is not None and function.is_a("builtin_function_or_method"):
        array = function.get("__self__")  # pandas iterates a Series as `map(array.item, range(array.size))`.
        if array and array.is_a("numpy.ndarray") and function.as_a(str, "__name__") == "item":
            return from_remaining(found.remaining, array.length())
    return found


@measures(BY_SOURCE, "filter")
def _filter(iterator: Value, clues: Clues) -> Progress:
    return _loosely(of_iterator(iterator.inner("source"), clues.about_argument("filter", 1)))


@measures(BY_SOURCE, "_csv.reader")
def _csv(iterator: Value, clues: Clues) -> Progress:
    return _loosely(of_iterator(iterator.inner("source"), clues.about(None)))


@measures(BY_SOURCE, "itertools.islice")
def _islice(iterator: Value, clues: Clues) -> Progress:
    state = iterator.internals()
    source = of_iterator(pointee(state, "source"), clues.about_argument("itertools.islice", 0))
    start = clues.start_among(clues.arguments("itertools.islice")[1:])
    ends = [state["stop"]] if state["stop"] >= 0 else []
    if source.is_exact and source.remaining is not None:
        if source.total is not None and (clues.fetching or iterator.internals()["next"] != state["next"]):
            ends.append(source.total)
        else:
            ends.append(state["consumed"] + source.remaining)
    if not ends or state["step"] < 1:
        return _loosely(source)
    remaining = len(range(state["next"], min(ends), state["step"]))
    return from_remaining(remaining, None if start is None else len(range(start, min(ends), state["step"])))


@measures(BY_SOURCE, "itertools.batched")
def _batched(iterator: Value, clues: Clues) -> Progress:
    state = iterator.internals()
    source = of_iterator(pointee(state, "source"), clues.about_argument("itertools.batched", 0))
    if not source.is_exact or state["size"] < 1:
        return source
    size = state["size"]  # A last batch that is not full counts too.
    position, total, remaining = (None if n is None else (n + size - 1) // size for n in source[:3])
    return Progress(position, total, remaining)


@measures(BY_SOURCE, "itertools.chain")
def _chain(iterator: Value, clues: Clues) -> Progress:
    state = iterator.internals()
    iterables = pointee(state, "iterables")
    outer = of_iterator(iterables, clues.about(None))
    if iterables.cls.key in ("list_iterator", "tuple_iterator") and outer.position and state.get("active"):
        parts = iterables.inner("sequence").items(_MOST_PARTS)
        lengths = [n for part in parts if part.cls.is_fixed and (n := length_of(part)) is not None]
        left = of_iterator(state["active"], clues.about(None)).remaining
        is_steady = of_iterator(iterables, clues.about(None)) == outer
        if len(lengths) == outer.total and left is not None and is_steady:
            return from_remaining(left + sum(lengths[outer.position :]), sum(lengths))
    return _loosely(outer)  # This counts the parts, and not their items.


def _open_file(raw: Value, clues: Clues) -> OpenFile:
    if clues.program is None or raw.cls.base != "_io.FileIO":
        raise Unreadable("the stream is not a file")
    return clues.program.open_file(raw.internals()["fd"])


def _in_bytes(position: int, size: int | None) -> Progress:
    return from_total(position, size or None)._replace(unit="bytes", is_exact=False)


@measures(BY_SOURCE, "_io.FileIO")
def _raw_file(file: Value, clues: Clues) -> Progress:
    return _in_bytes(*_open_file(file, clues))


@measures(BY_SOURCE, "_io.BufferedReader", "_io.BufferedRandom")
def _buffered_file(file: Value, clues: Clues) -> Progress:
    state = file.internals()
    raw = pointee(state, "raw")
    if raw.cls.base != "_io.FileIO" or state["file_position"] < 0:
        return of_iterator(raw, clues.about(None))
    # The buffer has read ahead of the program. The file's own position may have moved on since, so the
    # position that the buffer remembers is the one to go with.
    is_filled = state["read_end"] >= 0 and state["raw_position"] >= 0
    ahead = state["raw_position"] - state["position"] if is_filled else 0
    opened = attempt(_open_file, raw, clues)  # A core file says nothing of the files that were open.
    return _in_bytes(state["file_position"] - ahead, opened.size if opened else None)


@measures(BY_SOURCE, "_io.TextIOWrapper")
def _text_file(file: Value, clues: Clues) -> Progress:
    state = file.internals()
    buffer = pointee(state, "buffer")
    below = of_iterator(buffer, clues.about(None))
    is_plain = buffer.cls.is_fixed and buffer.at("raw").cls.base == "_io.FileIO"
    if below.position is None or not is_plain or not state.get("decoded"):
        return below
    ahead = (state["decoded"].length() - state["used"]) * state["bytes_per_character"]
    return _in_bytes(below.position - round(ahead), below.total) if 0 <= ahead <= below.position else below


def _through(name: str) -> Callable[[Value, Clues], Progress]:
    return lambda wrapper, clues: of_iterator(wrapper.at(name), clues.about(None))


BY_SOURCE["csv.DictReader"] = _through("reader")
# A compressed file is measured by the compressed bytes, as nothing says how many there will be unpacked.
BY_SOURCE["gzip.GzipFile"] = _through("fileobj")
BY_SOURCE.update(dict.fromkeys(["bz2.BZ2File", "lzma.LZMAFile", "compression.ZstdFile"], _through("_fp")))


@measures(BY_SOURCE, "pandas.TextFileReader")
def _chunks_of_a_table(reader: Value, clues: Clues) -> Progress:
    file = reader.get("handles", "handle")
    found = of_iterator(file, clues.about(None)) if file else UNKNOWN
    if (found.total or 0) > 4 * _PARSER_READS_AHEAD:
        return found
    # The parser has swallowed a small file whole, so its bytes would say that the loop is done.
    return _loosely(Progress(reader.as_a(int, "_currow")))


@measures(BY_SOURCE, "multiprocessing.IMapIterator", "multiprocessing.IMapUnorderedIterator")
def _pool_results(iterator: Value, clues: Clues) -> Progress:
    """`_index` counts the results that have arrived, and `_items` has those that haven't been handed out."""
    arrived, total = iterator.as_a(int, "_index"), iterator.get("_length")
    return from_total(arrived - iterator.at("_items").length(), total.as_a(int) if total else None)


@measures(BY_SOURCE, "asyncio._AsCompletedIterator")
def _completed_tasks(iterator: Value, clues: Clues) -> Progress:
    return Progress(remaining=iterator.as_a(int, "_todo_left"))


@measures(BY_SOURCE, "generator", "async_generator")
def _generator(generator: Value, clues: Clues) -> Progress:
    """A generator has got as far as the outermost of its loops that can be measured."""
    frame = clues.program.frame_of(generator) if clues.program else None
    if frame is None:
        return UNKNOWN
    inside = Clues(None, frame, clues.program, depth=clues.depth + 1)
    if known := _GENERATORS.get((frame.module(), frame.routine.name)):
        return known(frame, inside)
    lowered, finished = frame.routine.blocks.lowered, set[int]()
    for block in frame.loops():
        given = inside._replace(expression=block.expression)
        is_of_the_argument = block.expression is not None and block.expression.value == ".0"
        if is_of_the_argument and clues.expression and clues.expression.kind == "generator":
            # A generator expression is handed its iterator, so the code that made it says what that is.
            given = clues.about(clues.expression.args[0])
        # A loop with a single pass, as over one file, would say from the start that all is done.
        if (found := of_iteration(frame, given, block)).total == 1:
            finished.add(block.header)
        elif found != UNKNOWN:
            return _of_a_part(found, loops_from(lowered, block.header, finished | {block.header}))
    found = of_iteration(frame, inside)
    # After `yield from`, the numbers are those of the whole generator only if it does nothing else.
    is_more_to_come = found != UNKNOWN and loops_from(
        lowered, delegation_at(lowered, frame.offset).stop, finished
    )
    is_whole = frame.routine.blocks.yields == 1 and not frame.loops() and not is_more_to_come
    return found if is_whole else _of_a_part(found, is_more_to_come)


def _of_a_part(progress: Progress, is_more_to_come: bool) -> Progress:
    """The end of one of a generator's loops is the generator's end only if no other follows."""
    return _loosely(progress._replace(total=None, remaining=None) if is_more_to_come else progress)


def _completed_futures(frame: Frame, clues: Clues) -> Progress:
    return from_remaining(frame.needed("fs").length(), frame.needed("total_futures").as_a(int))


def _mapped_futures(frame: Frame, clues: Clues) -> Progress:
    """With a `buffersize`, the list has only the next few futures."""
    size = frame.variable("buffersize")
    return UNKNOWN if size and size.get() else Progress(remaining=frame.needed("fs").length())


def _arrow_column(frame: Frame, clues: Clues) -> Progress:
    """Its position is kept by Cython code. Its length still serves an `enumerate` or a `zip` around it."""
    return Progress(total=frame.needed("self").at("_pa_array").length())


def _column_of_times(frame: Frame, clues: Clues) -> Progress:
    """It converts a chunk at a time, and yields from that."""
    total, within = frame.needed("length").as_a(int), of_iteration(frame, clues).position
    if within is None:
        return Progress(total=total)
    return from_total(frame.needed("start_i").as_a(int) + within, total)


def _range_index(frame: Frame, clues: Clues) -> Progress:
    remaining = of_iteration(frame, clues).remaining
    total = length_of(frame.needed("self").at("_range"))
    return UNKNOWN if remaining is None else from_remaining(remaining, total)


# The generators whose loops don't tell how far they are, by module and qualified name.
_GENERATORS = {
    ("concurrent.futures._base", "as_completed"): _completed_futures,
    ("concurrent.futures._base", "Executor.map.<locals>.result_iterator"): _mapped_futures,
    ("pandas.core.arrays.arrow.array", "ArrowExtensionArray.__iter__"): _arrow_column,
    ("pandas.core.arrays.datetimes", "DatetimeArray.__iter__"): _column_of_times,
    ("pandas.core.arrays.timedeltas", "TimedeltaArray.__iter__"): _column_of_times,
    ("pandas.core.arrays.datetimelike", "TimelikeOps.__iter__"): _column_of_times,
    ("pandas.core.indexes.range", "RangeIndex.__iter__"): _range_index,
}

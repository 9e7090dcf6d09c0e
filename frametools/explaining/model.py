"""What a compiled function's cache holds at one moment, and the words that all formats use for it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from types import CodeType, SimpleNamespace
from typing import NamedTuple

from frametools.backends.coverage import Coverage
from frametools.dispatch.auto import has_llvm
from frametools.dispatch.cache import Cache, SegmentRecord
from frametools.dispatch.tiers import CompiledCode
from frametools.errors import GraphBreak
from frametools.explaining.specialised import GeneralForm, Specialisation, why_plain
from frametools.graph import Node
from frametools.guards import Guard, GuardKind, LocalSource, Source
from frametools.location import SourceLocation
from frametools.report.wording import counted

NOTHING_COMPILED = "No function was compiled. Put @frametools.compile on the ones to explain."
_GUARDS_A_LINE = 4


class Retrace(NamedTuple):
    """An entry that was traced again, and the guards that had failed there."""

    function: str
    location: SourceLocation
    reasons: list[str]


@dataclass(frozen=True)
class Function:
    name: str
    location: SourceLocation | None  # None if it isn't traced at all
    backend: str
    hits: int
    misses: int
    segments: list[SegmentRecord]
    breaks: list[GraphBreak]
    notes: list[str]  # other reasons for which it is no faster
    is_handed_over: bool = False  # The specialiser runs it, so what the tracer made of it is left out.
    specialised: Specialisation | None = None

    @classmethod
    def of(cls, cache: Cache) -> Function:
        codes = [*cache.codes.values(), *cache.pieces().codes.values()]
        traced = cls(
            name=cache.name,
            location=_extent(codes[0].code) if codes else None,
            backend=cache.backend.name,
            hits=cache.hits,
            misses=cache.misses,
            segments=_with_machine_code_of_pieces(cache),
            breaks=cache.costliest_breaks,
            notes=[*dict.fromkeys(_plain_parts(codes)), *_slower(cache), *_uncompiled(cache)],
        )
        if (handover := cache.handover) is None or not handover.is_in_force:
            return traced
        found = Specialisation.of(handover.specialising.spells)
        notes = [why_plain(handover)] if found is None else [found.summary(), *_slower(cache)]
        return replace(traced, segments=[], breaks=[], notes=notes, is_handed_over=True, specialised=found)

    @property
    def general(self) -> list[GeneralForm]:
        return [] if self.specialised is None else self.specialised.general

    @property
    def with_graphs(self) -> list[SegmentRecord]:
        """The segments that `cache_info` counts as graphs."""
        return [segment for segment in self.segments if segment.counts_as_graph]

    @property
    def retraces(self) -> list[Retrace]:
        retraced = (segment for segment in self.segments if segment.retraced_because)
        return [Retrace(each.function, each.location, list(each.retraced_because)) for each in retraced]

    def counts(self) -> list[str]:
        if self.is_handed_over:
            return [counted(self.hits + self.misses, "call"), f"{self.backend} back end"]
        return [
            counted(len(self.with_graphs), "graph"),
            counted(len(self.breaks), "break"),
            counted(len(self.retraces), "retrace"),
            f"{counted(self.hits + self.misses, 'call')} ({self.hits:,} cached)",
            f"{self.backend} back end",
        ]

    def remark(self) -> str:
        """Why there is nothing to show, if so."""
        if self.location is None:
            return (
                "It runs as plain Python, as generators, coroutines, classes and callable objects do. "
                "Compile a plain function that calls it."
            )
        if self.segments or self.breaks or self.is_handed_over:
            return ""
        if self.hits + self.misses:
            return "Nothing was captured: its calls raised first, or fell back to plain Python."
        return "It was never called, unless inlined into another compiled function."

    def break_number(self, cause: GraphBreak | None) -> int | None:
        """The cache keeps one break for each location and kind. They are numbered from 1."""
        keys = [(each.location, each.kind) for each in self.breaks]
        key = None if cause is None else (cause.location, cause.kind)
        return keys.index(key) + 1 if key is not None and key in keys else None

    def ending(self, segment: SegmentRecord) -> str:
        facts = []
        if number := self.break_number(segment.ends_with):
            facts.append(f"up to break {number}")
        elif segment.is_whole:
            facts.append("the whole function")
        if segment.hazard is not None:
            facts.append(f"split at line {segment.hazard.lineno} for threads and signal handlers")
        return ", ".join(facts)


def _plain_parts(codes: list[CompiledCode]) -> Iterator[str]:
    for each in codes:
        parts = [each.code.co_qualname] if each.meters.of_function.is_spent else []
        parts += [f"The loop on line {loop.lineno}" for loop in each.meters.spent_loops()]
        for part in parts:
            yield f"{part} now runs as plain Python, as its breaks cost more than its graphs gained."


def _with_machine_code_of_pieces(cache: Cache) -> list[SegmentRecord]:
    """A graph that runs in pieces, or is entered in mid-loop, is shown with its pieces' machine code."""
    pieces = [(_lines_of(each), each.coverage) for each in cache.pieces().segments if each.coverage]
    segments = []
    for segment in cache.segments:
        found = [coverage for lines, coverage in pieces if lines <= _lines_of(segment)]
        is_lent = found and segment.coverage is None
        segments.append(
            replace(segment, runner=SimpleNamespace(coverage=Coverage.joined(found))) if is_lent else segment
        )
    return segments


def _lines_of(segment: SegmentRecord) -> set[tuple[str, int]]:
    loud = (node for node in segment.graph.walk() if not node.quiet and node.op != "exit")
    return {(node.location.filename, node.location.lineno) for node in loud if node.location}


def _slower(cache: Cache) -> Iterator[str]:
    pace = cache.backend.pace
    if pace is not None and pace.runs_plain:
        yield "Calls like the latest run as plain Python, which has proved as fast."


def _uncompiled(cache: Cache) -> Iterator[str]:
    if (handover := cache.handover) is not None and handover.refusal:
        yield why_plain(handover)
        if not handover.has_run_graphs() or not has_llvm():
            return
    segments = [segment for segment in (*cache.segments, *cache.pieces().segments) if segment.graph.nodes]
    if cache.backend.pace is None or not segments or any(each.coverage for each in segments):
        return
    if not has_llvm():
        yield "Machine code needs llvmlite and NumPy: pip install 'frametools[llvm]'."
    else:
        yield 'There has been too little work so far to repay machine code. backend="llvm" compiles at once.'


def guard_lines(segment: SegmentRecord) -> tuple[list[str], list[str]]:
    """A line for each value: first of the variables, which a caller can act on, and then of the globals."""
    groups: dict[Source, list[Guard]] = {}
    for guard in segment.guards:
        is_detail = guard.kind is GuardKind.METADATA and guard.source.parents
        groups.setdefault(guard.source.parents[0] if is_detail else guard.source, []).append(guard)
    on_variables: list[str] = []
    on_globals: list[str] = []
    for source, guards in groups.items():
        texts = [*map(str, guards)]
        chunks = (texts[start : start + _GUARDS_A_LINE] for start in range(0, len(texts), _GUARDS_A_LINE))
        lines = on_variables if _is_local(source) else on_globals
        lines.extend(map("; ".join, chunks))
    return on_variables, on_globals


def machine_code_lines(segment: SegmentRecord) -> list[str]:
    """How much of the graph became machine code, and then each thing that is called out, with the reason."""
    if (coverage := segment.coverage) is None:
        return []
    summary = f"{counted(coverage.compiled, 'operation')} compiled in {coverage.seconds:.2f} s"
    lines = (
        (f"line {node.location.lineno}: " if node.location else "")
        + f"{operation_name(node)} is called out: {reason}"
        for node, reason in coverage.called_out
    )
    return [f"{summary}, {len(coverage.called_out):,} called out", *dict.fromkeys(lines)]


def operation_name(node: Node) -> str:
    return f"the {node.op}" if node.regions else str(getattr(node.target, "__name__", node.target))


def headline(cause: GraphBreak) -> str:
    return f"{cause.kind}: {cause.context}" if cause.context else cause.kind


def _is_local(source: Source) -> bool:
    return isinstance(source, LocalSource) or any(map(_is_local, source.parents))


def _extent(code: CodeType) -> SourceLocation:
    last = max((end or 0 for _, end, _, _ in code.co_positions()), default=0)
    return SourceLocation(code.co_filename, code.co_firstlineno, max(last, code.co_firstlineno))

"""Turns a stack of frames into a report's frames, short enough to read."""

from __future__ import annotations

import functools
import os
from collections import Counter
from collections.abc import Iterator, Sequence

from frametools.bytecode.blocks import ForBlock, WithBlock
from frametools.bytecode.expressions import Expression, spell
from frametools.frames import progress
from frametools.frames.paths import resolve
from frametools.frames.values import Unreadable, Value, attempt
from frametools.frames.views import Frame, Program
from frametools.report.listing import runner_frames
from frametools.report.model import FrameRecord, LoopRecord, Report, WithRecord
from frametools.report.nesting import relate_loops
from frametools.report.notebooks import is_the_shells, shell_frames
from frametools.report.redaction import redact
from frametools.report.sources import Sources
from frametools.report.values.describing import UNREADABLE, description
from frametools.report.values.names import Secrecy, looks_secret, secrecy
from frametools.report.values.pairs import variables_beside_a_name
from frametools.report.values.secrets import Secrets
from frametools.report.wording import label

_REPEATS = 3  # So many frames are shown at any one line, in a recursion.
_SHORTEST_GAP = 5  # Fewer repeated frames in a row are no recursion, but a decorator or a plugin's hook.
_INNERMOST = 3  # So many are always shown.
_MOST_FRAMES = 60
_MOST_VARIABLES = 30
_MOST_EXPRESSIONS = 8
_THREADING = f"{os.sep}threading.py"
_DEFINITIONS = ("module", "function", "builtin_function_or_method", "type")


class Summariser:
    """Describes the frames of one report. `finish` has to come last."""

    def __init__(self, program: Program, mask: bool, is_brief: bool = False) -> None:
        self.program, self.sources, self._is_brief = program, Sources(program), is_brief
        self.secrets = Secrets() if mask else None
        self._programs = [(program, self.sources)]
        self._described: dict[tuple[int, Secrecy], tuple[Value, str]] = {}

    def frames(self, frames: Sequence[Frame]) -> list[FrameRecord]:
        depths = {id(each): depth for depth, each in enumerate(frames)}
        frames = frames[runner_frames([each.routine.filename for each in frames]) :]
        frames = frames[shell_frames(frames) :]
        frames = [each for each in frames if attempt(getattr, each, "location")]  # It may be unreadable.
        kept = _worth_showing(frames)
        gaps = {index: index - before - 1 for before, index in zip([-1, *kept], kept, strict=False)}
        # The innermost frame changes soonest, so it is read first.
        records = [self._frame(frames[index], gaps[index]) for index in reversed(kept)][::-1]
        for index, record in zip(kept, records, strict=True):
            record.depth = depths[id(frames[index])]
        relate_loops([frames[index] for index in kept], records)
        return records

    def describe(self, value: Value, name: str | None = None) -> str:
        """Thousands of tasks may share a value, and it is described once."""
        if not value.is_pinned():
            return description(value, name, self.secrets)
        if (key := (value.address, secrecy(name))) not in self._described:
            self._described[key] = value, description(value, name, self.secrets)
        return self._described[key][1]

    def for_other(self, program: Program) -> Summariser:
        """One for another process in the same report. A secret of either is masked in both."""
        other = Summariser(program, False, self._is_brief)
        other.secrets = self.secrets
        self._programs.append((program, other.sources))
        return other

    def finish(self, report: Report) -> Report:
        if self.secrets is not None:
            redact(report, self._programs, self.secrets)
        return report

    def _describe_any(self, value: Value | None, name: str | None = None) -> str | None:
        return self.describe(value, name) if value else None

    def _frame(self, frame: Frame, omitted_before: int) -> FrameRecord:
        # Every thread has several frames of `threading`, whose variables only an unfolded report is read for.
        filename = frame.routine.filename
        is_skipped = self._is_brief and filename.endswith(_THREADING) and self.program.is_standard(filename)
        paths = [] if is_skipped else frame.paths_on_line()
        names = [] if is_skipped else _variable_names(frame, paths)
        loops = [self._loop(frame, block) for block in reversed(frame.loops())][::-1]
        variables = {name: self._variable(frame, name, name) for name in names[:_MOST_VARIABLES]}
        for name in variables_beside_a_name(variables) if self.secrets is not None else ():
            variables[name] = self._variable(frame, name, "secret")
        return FrameRecord(
            function=label(frame.routine.name),
            location=self.sources.quote(frame.location, frame.routine),
            library=self.sources.is_library(frame.routine.filename),
            readable=frame.readable,
            variables={label(name): text for name, text in variables.items() if text is not None},
            omitted_variables=max(len(names) - _MOST_VARIABLES, 0),
            contexts=[self._context(frame, block) for block in frame.withs()],
            loops=loops,
            omitted_before=omitted_before,
            expressions=self._expressions(frame, paths),
            source_changed=self.sources.has_changed(frame.routine),
        )

    def _variable(self, frame: Frame, name: str, known_as: str) -> str | None:
        """None if it has been unbound since the names were listed."""
        try:
            return frame.confirmed(lambda: self._describe_any(frame.variable(name), known_as))
        except Unreadable:
            return UNREADABLE

    def _expressions(self, frame: Frame, paths: list[Expression]) -> dict[str, str]:
        """The globals and plain attributes on the current line. `a.b.c` is shown in place of `a.b`."""

        def read(path: Expression) -> str | None:
            value = resolve(path, frame)
            is_a_variable = path.kind == "name" and frame.variable(path.value)
            if value is None or is_a_variable or value.is_a(*_DEFINITIONS):
                return None
            # A part of a secret is a secret, whatever its own name is.
            return self.describe(value, next(filter(looks_secret, _names_along(path)), path.value))

        def learn(item: Expression) -> None:
            """An item gets no line, but a message may have it, and describing it teaches its secrets."""
            name = key.value if (key := item.args[1]) and key.kind == "const" else None
            self._describe_any(resolve(item, frame), name if type(name) is str else None)

        found: dict[Expression | None, str] = {}
        for path in paths:
            if self.secrets is not None and path.kind == "item":
                attempt(frame.confirmed, functools.partial(learn, path))
            is_wanted = path.kind in ("global", "name", "attribute") and len(found) < _MOST_EXPRESSIONS
            if is_wanted and (text := attempt(frame.confirmed, functools.partial(read, path))):
                found[path] = text
                if path.args:
                    found.pop(path.args[0], None)
        return {label(spell(path)): text for path, text in found.items()}

    def _context(self, frame: Frame, block: WithBlock) -> WithRecord:
        text = attempt(frame.confirmed, lambda: self._describe_any(frame.manager(block)), block)
        location = self.sources.quote(block.location, frame.routine)
        return WithRecord(text or "<unknown>", block.is_async, location)

    def _loop(self, frame: Frame, block: ForBlock) -> LoopRecord:
        def read() -> tuple[progress.Progress, int]:
            iterator = frame.entry(block.entries.start)
            found = progress.of_iteration(frame, progress.Clues(block.expression, frame, self.program), block)
            return found, iterator.address if isinstance(iterator, Value) else 0

        def reading() -> tuple[progress.Progress, int]:
            return attempt(frame.confirmed, read, block) or (progress.UNKNOWN, 0)

        found, iterator = reading()
        # An iterator's numbers keep changing, so they aren't confirmed, and could be those of another one
        # that had its address for a moment. Its total would then differ from the next reading's.
        if frame.can_tear and reading()[0].total != found.total:
            found, iterator = reading()
        location = self.sources.quote(block.location, frame.routine)
        counts = found.position, found.total, found.remaining
        return LoopRecord(*counts, location, found.unit, iterator=iterator, is_exact=found.is_exact)


def _variable_names(frame: Frame, paths: list[Expression]) -> list[str]:
    """Those worth a line. If there are too many, the ones on the current line come first."""

    def is_data(name: str) -> bool:
        value = attempt(frame.variable, name)
        return not (value and value.is_a(*_DEFINITIONS))

    names = [name for name in attempt(frame.names) or [] if not name.startswith("@")]  # pytest adds those.
    if not frame.routine.is_function:
        names = [name for name in names if not name.startswith("__") and is_data(name)]
        names = [name for name in names if not attempt(is_the_shells, frame, name)]
    if len(names) > _MOST_VARIABLES:
        used = set(map(spell, paths))
        names.sort(key=lambda name: name not in used)
    return names


def _names_along(path: Expression | None) -> Iterator[str]:
    """Those that lead to the path's value. `self` in `self.token` is one."""
    if path is not None:
        if type(path.value) is str:
            yield path.value
        yield from (name for each in path.args for name in _names_along(each))


def _worth_showing(frames: Sequence[Frame]) -> list[int]:
    seen: Counter[tuple[str, int]] = Counter()
    kept: list[int] = []
    for index, each in enumerate(frames):
        line = each.location.filename, each.location.lineno
        seen[line] += 1
        if seen[line] <= _REPEATS or index >= len(frames) - _INNERMOST:
            gap = range(kept[-1] + 1 if kept else 0, index)
            kept += [*gap, index] if len(gap) < _SHORTEST_GAP else [index]
    if len(kept) > _MOST_FRAMES:
        del kept[_MOST_FRAMES // 3 : -2 * _MOST_FRAMES // 3]
    return kept

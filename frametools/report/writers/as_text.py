"""A report as text."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from frametools.location import SourceLocation, inert, underline
from frametools.report.model import LINKS, UNREADABLE, Failure, Frame, Loop, Report, heading, omitted
from frametools.report.writers.terminal import Paint

_BAR = 20


def render(report: Report, unfold: bool, paint: Paint) -> str:
    return "\n".join(_Writer(unfold, paint).report(report)) + "\n"


@dataclass
class _Writer:
    unfold: bool
    paint: Paint

    def report(self, report: Report) -> Iterator[str]:
        yield self.paint("bold", f"=== {report.title()}") + self.paint("dim", f" ({report.origin()})")
        for stack in report.stacks:
            yield ""
            awaiting = f", awaiting {stack.awaiting}" if stack.awaiting else ""
            yield self.paint("bold", f"{stack.kind.title()} {stack.name}") + awaiting
            yield from self.frames(stack.frames)
        yield from self.chain(report.exceptions) if report.exceptions else [""]

    def chain(self, failures: list[Failure]) -> Iterator[str]:
        for failure in failures:
            if failure.omitted_before:
                yield from ("", self.paint("dim", omitted(failure.omitted_before, "chained exception")))
            if failure.link:
                yield from ("", LINKS[failure.link], "")
            if failure.frames:
                yield "Traceback (most recent call last):"
            yield from self.frames(failure.frames, crashed=True)
            if failure.location:
                yield from failure.location.format().splitlines()
            message = f": {failure.message}" if failure.message else ""
            yield from "\n".join([self.paint("red", failure.type) + message, *failure.notes]).split("\n")
            total = len(failure.members) + failure.omitted_members
            for number, member in enumerate(failure.members, 1):
                yield self.paint("dim", f"  +-- {number} of {total:,}")
                yield from (f"{self.paint('dim', '  |')} {line}".rstrip() for line in self.chain(member))
            if failure.omitted_members:
                yield self.paint("dim", f"  {omitted(failure.omitted_members, 'exception')}")

    def frames(self, frames: list[Frame], crashed: bool = False) -> Iterator[str]:
        unfold = self.unfold or (crashed and all(frame.library for frame in frames))
        for frame in frames:
            if frame.omitted_before:
                yield self.paint("dim", f"  {omitted(frame.omitted_before, 'frame')}")
            place = f'  File "{inert(frame.location.filename)}", line {frame.location.lineno}, in '
            if frame.library and not unfold:
                yield self.paint("dim", place + frame.function)
                yield from self.contexts(frame)  # a lock that a library holds matters as much as any
                continue
            yield place + self.paint("bold", frame.function)
            yield from self.source(frame.location)
            if not frame.readable:
                yield self.paint("dim", f"      ({UNREADABLE})")
            yield from self.contexts(frame)
            yield from map(self.loop, frame.loops)
            yield from (
                f"      {self.paint('cyan', name)} = {text}" for name, text in frame.variables.items()
            )
            if frame.omitted_variables:
                yield self.paint("dim", f"      {omitted(frame.omitted_variables, 'variable')}")

    def source(self, location: SourceLocation) -> Iterator[str]:
        lines = location.excerpt()
        partial = any(before.strip() or after for before, _, after in lines)
        for before, span, after in lines:
            yield f"    {before}{span}{after}"
            if span and partial:
                yield "    " + self.paint("red", underline(before, span))

    def contexts(self, frame: Frame) -> Iterator[str]:
        for context in frame.contexts:
            inside = self.paint("yellow", f"inside {heading(context.location, context.keyword())}")
            yield f"      {inside}  {context.manager}"

    def loop(self, loop: Loop) -> str:
        text = f"      {self.paint('yellow', 'inside ' + heading(loop.location, 'for'))}  {loop.progress()}"
        if (fraction := loop.fraction()) is None:
            return text
        done = int(fraction * _BAR)
        return f"{text} [{self.paint('green', '#' * done)}{'.' * (_BAR - done)}] {int(fraction * 100)}%"

"""Collects a report on an exception, with its chain and the members of its groups."""

from __future__ import annotations

import linecache
from typing import Any, Literal

from frametools.frames.classes import exact_str, is_a, type_dict, type_mro
from frametools.frames.values.live import Live, look_at
from frametools.frames.walking import walk
from frametools.location import SourceLocation, inert
from frametools.report.live import LiveProgram
from frametools.report.model import ErrorRecord, Report
from frametools.report.stacks import Summariser
from frametools.report.values.describing import describe
from frametools.report.values.masking import mask_forms
from frametools.report.wording import NO_EXCEPTION, label

_LONGEST_CHAIN = 8
_MOST_MEMBERS = 15
_DEEPEST_GROUP = 6
_MOST_EXCEPTIONS = 50
_MOST_NOTES = 10
_LONGEST_MESSAGE = 2000

_Link = Literal["cause", "context"] | None


def collect(exception: BaseException | None, mask: bool, thread: str | None = None) -> Report:
    if exception is None:
        return Report("crash", notes=[NO_EXCEPTION])
    if not is_a(exception, BaseException):
        raise TypeError(f"expected an exception, not {describe(exception)}")
    collector, name = _Collector(mask), None if thread is None else label(thread)
    report = Report("crash", exceptions=collector.chain(exception, 0), thread=name)
    return collector.summariser.finish(report)


class _Collector:
    def __init__(self, mask: bool) -> None:
        self.program = LiveProgram()
        self.summariser = Summariser(self.program, mask)
        self.seen: set[int] = set()
        self.room = _MOST_EXCEPTIONS

    def chain(self, exception: BaseException, depth: int) -> list[ErrorRecord]:
        """Oldest first. A long chain keeps its root and its newest exceptions."""
        links: list[tuple[BaseException, _Link]] = []
        older: BaseException | None = exception
        while older is not None:
            self.seen.add(id(older))
            exception = older
            older, link = _predecessor(exception)
            if id(older) in self.seen:
                older = link = None
            links.append((exception, link))
        links.reverse()
        cut = max(len(links) - _LONGEST_CHAIN, 0)
        del links[1 : 1 + cut]
        self.room -= len(links)
        return [self.failure(*each, cut if n == 1 else 0, depth) for n, each in enumerate(links)]

    def failure(self, exception: BaseException, link: _Link, omitted_before: int, depth: int) -> ErrorRecord:
        group = _attribute(exception, "exceptions") if is_a(exception, BaseExceptionGroup) else ()
        members = [
            self.chain(member, depth + 1)
            for member in group[:_MOST_MEMBERS]
            if self.room > 0 and depth < _DEEPEST_GROUP
        ]
        notes = _attribute(exception, "__notes__")
        notes = notes[:_MOST_NOTES] if type(notes) is list else []
        traceback = _attribute(exception, "__traceback__")
        location = _syntax_location(exception)
        return ErrorRecord(
            type=label(look_at(exception).cls.full_name()),
            message=self.text(_attribute(exception, "msg") if location else self.message(exception)),
            notes=[self.text(note) for note in notes],
            frames=self.summariser.frames(self.program.frames(walk(exception))) if traceback else [],
            location=self.summariser.sources.quote(location) if location else None,
            link=link,
            omitted_before=omitted_before,
            members=members,
            omitted_members=len(group) - len(members),
        )

    def message(self, exception: BaseException) -> str:
        """`str(exception)`, unless that would format arguments of unknown size and behaviour."""
        arguments = _attribute(exception, "args")
        owner = next(cls for cls in type_mro(type(exception)) if "__str__" in type_dict(cls))
        formats_arguments = owner is BaseException or owner is KeyError or owner is OSError
        if formats_arguments and not all(map(_is_simple, arguments)):
            return self.summariser.describe(look_at(arguments[0] if len(arguments) == 1 else arguments))
        try:
            return exact_str(str(exception))
        except BaseException:  # as in a traceback, nothing that `__str__` does may hide the crash
            return "<exception str() failed>"

    def text(self, value: object) -> str:
        """Printable lines."""
        if not is_a(value, str):
            return self.summariser.describe(look_at(value))
        text = exact_str(value)[: 2 * _LONGEST_MESSAGE]
        if self.summariser.secrets is not None:
            text = mask_forms(text, self.summariser.secrets.learn_text)
        if len(text) > _LONGEST_MESSAGE:
            text = text[:_LONGEST_MESSAGE] + "..."
        return "\n".join(map(inert, text.split("\n")))


def _attribute(exception: BaseException, name: str) -> Any:
    """What the exception stores under that name, or None. A property of that name is not called."""
    found = look_at(exception).get(name)
    return found.object if isinstance(found, Live) else None


def _predecessor(exception: BaseException) -> tuple[BaseException | None, _Link]:
    if (cause := _attribute(exception, "__cause__")) is not None:
        return cause, "cause"
    context = _attribute(exception, "__context__")
    if context is None or _attribute(exception, "__suppress_context__"):
        return None, None
    return context, "context"


def _is_simple(value: object) -> bool:
    return value is None or any(type(value) is kind for kind in (str, bytes, int, float, bool))


def _syntax_location(exception: Any) -> SourceLocation | None:
    if not is_a(exception, SyntaxError):
        return None
    filename, lineno = exact_str(_attribute(exception, "filename")), _attribute(exception, "lineno")
    if not filename or type(lineno) is not int:
        return None
    start, end = _attribute(exception, "offset"), _attribute(exception, "end_offset")
    if type(start) is not int or start < 1:
        return SourceLocation(filename, lineno)
    last = _attribute(exception, "end_lineno")
    last = last if type(last) is int and last > lineno else lineno
    if type(end) is not int or (last == lineno and end <= start):
        end = start + 1

    def byte_offset(line: int, column: int) -> int:  # a syntax error counts characters, from 1
        return len(linecache.getline(filename, line)[: column - 1].encode(errors="replace"))

    return SourceLocation(filename, lineno, last, byte_offset(lineno, start), byte_offset(last, end))

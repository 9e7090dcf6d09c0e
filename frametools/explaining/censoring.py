"""Masks the secrets in an explanation, by the rules of the other reports."""

from __future__ import annotations

import functools
import linecache
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType

from frametools.dispatch.cache import SegmentRecord
from frametools.errors import GraphBreak
from frametools.explaining.model import Function
from frametools.explaining.specialised import GeneralForm
from frametools.frames.values.live import look_at
from frametools.guards import Guard, GuardKind
from frametools.guards.values import Pin, brief
from frametools.location import SourceLocation
from frametools.outside.kernel import files
from frametools.report.model import Quoted
from frametools.report.sources import is_library
from frametools.report.values.environment import learn_environment
from frametools.report.values.literals import phrases
from frametools.report.values.masking import mask_forms
from frametools.report.values.names import compiled, is_secret, looks_made_up
from frametools.report.values.pairs import variables_beside_a_name
from frametools.report.values.passages import Passage, masked_code, teach
from frametools.report.values.secrets import Secrets

_SHORTEST_PIECE = 6


class Censor:
    """All that an explanation quotes of the program goes through this. Unless `mask`, it changes nothing."""

    def __init__(self, functions: list[Function], mask: bool) -> None:
        self._secrets = Secrets() if mask else None
        self._is_library = functools.partial(is_library, standard_library=sysconfig.get_path("stdlib"))
        self._passage = functools.cache(_passage)
        self._lines = functools.cache(self._masked_lines)
        if self._secrets is None:
            return
        learn_environment(files.contents("/proc/self/environ"), [look_at(sys.modules)], self._secrets)
        segments = [segment for function in functions for segment in function.segments]
        # A constant may come from a line that is shown nowhere, such as a callee's default.
        for filename in {*_filenames(functions, segments)}:
            if not self._is_library(filename):
                self._passage(filename, None).teach(self._secrets)
        for segment in segments:
            _learn_guarded(segment.guards, self._secrets)
        for segment in segments:
            _learn_constants(segment, self._secrets)

    def code(self, text: str) -> str:
        return text if self._secrets is None else masked_code(text, self._secrets)

    def prose(self, text: str) -> str:
        return text if self._secrets is None else self._secrets.in_prose(mask_forms(self.code(text)))

    def codes(self, lines: Iterable[object]) -> list[str]:
        return [self.code(str(line)) for line in lines]

    def of_break(self, cause: GraphBreak) -> GraphBreak:
        texts = self.prose(cause.context), self.prose(cause.explanation), map(self.prose, cause.hints)
        return GraphBreak(cause.kind, *texts, cause.location and self.quote(cause.location))

    def of_general(self, form: GeneralForm) -> GeneralForm:
        return GeneralForm(form.function, self.quote(form.location), self.prose(form.reason))

    def line(self, filename: str, number: int) -> str:
        if self._secrets is None:
            return linecache.getline(filename, number)
        return self._lines(filename, number if self._is_library(filename) else None).get(number, "")

    def quote(self, location: SourceLocation) -> SourceLocation:
        lines = {number: self.line(location.filename, number) for number in location._shown_lines()}
        where = location.lineno, location.end_lineno, location.col_offset, location.end_col_offset
        return Quoted(location.filename, *where, lines)

    def _masked_lines(self, filename: str, number: int | None) -> dict[int, str]:
        assert self._secrets is not None
        return self._passage(filename, number).masked(self._secrets)


def _passage(filename: str, number: int | None) -> Passage:
    """One line, or the whole file."""
    lines = linecache.getlines(filename)
    return Passage(lines, range(1, len(lines) + 1) if number is None else [number])


def _filenames(functions: list[Function], segments: list[SegmentRecord]) -> Iterator[str]:
    locations = [function.location for function in functions]
    locations += [cause.location for function in functions for cause in function.breaks]
    locations += [form.location for function in functions for form in function.general]
    locations += [node.location for segment in segments for node in segment.graph.walk()]
    yield from (each.filename for each in locations if each)
    for pin in (guard.expected for segment in segments for guard in segment.guards):
        held = pin.get() if type(pin) is Pin else None
        code = held.__code__ if type(held) is FunctionType else held
        if type(code) is CodeType:
            yield code.co_filename


def _learn_guarded(guards: Iterable[Guard], secrets: Secrets) -> None:
    """A value that tracing read has a guard, whose source tells what names it was kept under."""
    records: dict[object, dict[str, str | bytes]] = {}
    for guard in guards:
        names = compiled(r"[^\[\]().']+").findall(str(guard.source)) or [""]
        for value in _strings_in(guard.expected) if guard.kind is GuardKind.VALUE else ():
            records.setdefault(guard.source.parents, {})[names[-1]] = value
            if any(is_secret(name, _text(value)) for name in names):
                secrets.learn_text(_text(value))
        if guard.kind is GuardKind.VALUE and type(guard.expected) is tuple:
            teach(phrases(repr(tuple(_strings_in(guard.expected)))), secrets)
    for record in records.values():
        for name in variables_beside_a_name({name: repr(record[name]) for name in sorted(record)}):
            secrets.learn_text(_text(record[name]))


def _learn_constants(segment: SegmentRecord, secrets: Secrets) -> None:
    """Tracing works out expressions such as `key[:8]`, and messages leave out the middle of a long string."""
    guarded = [value for guard in segment.guards for value in _strings_in(guard.expected)]
    constants = [each for node in segment.graph.walk() for each in _strings_in([*node.args, node.kwargs])]
    for text in map(_text, guarded + constants):
        mask_forms(text, secrets.learn_text)
    read = {*map(_text, guarded)}
    hidden = [text[start:end].lower() for text in read for start, end in secrets.spans(text)]
    for text in {*map(_text, constants)} - read if hidden else ():
        is_a_piece = len(text) >= _SHORTEST_PIECE and any(text.lower() in each for each in hidden)
        if (is_a_piece or looks_made_up(text)) and not secrets.spans(text):
            secrets.learn_text(text)
    for value in guarded + constants:
        is_abridged = (short := brief(value)) != repr(value)
        if is_abridged and secrets.spans(_text(value)):
            secrets.learn_text(short.removeprefix("b")[1:-1])


def _strings_in(value: object) -> Iterator[str | bytes]:
    if type(value) is str or type(value) is bytes:
        yield value
    elif type(value) is tuple or type(value) is list or type(value) is dict:
        for each in value.values() if type(value) is dict else value:
            yield from _strings_in(each)


def _text(value: str | bytes) -> str:
    return value if isinstance(value, str) else value.decode("latin-1")

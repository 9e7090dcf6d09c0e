"""A report as one HTML page."""

from __future__ import annotations

from collections.abc import Iterator

from frametools.report.model import LINKS, UNREADABLE, Failure, Frame, Loop, Report, heading, omitted
from frametools.report.writers.page import Markup, page, source, tag


def render(report: Report, unfold: bool) -> str:
    body = [tag("h1", report.title()), _aside(report.origin())]
    for stack in report.stacks:
        awaiting = tag("code", f" awaiting {stack.awaiting}", class_="dim") if stack.awaiting else ""
        title = tag("h2", f"{stack.kind.title()} {stack.name}", awaiting)
        body.append(tag("section", title, *_frames(stack.frames, unfold)))
    return page(f"frametools: {report.title()}", *body, *_chain(report.exceptions, unfold))


def _chain(failures: list[Failure], unfold: bool) -> Iterator[Markup]:
    for failure in failures:
        if failure.omitted_before:
            yield _aside(omitted(failure.omitted_before, "chained exception"))
        if failure.link:
            yield tag("h2", LINKS[failure.link], class_="dim")
        yield tag("h2", failure.type, class_="bad")
        yield from (tag("pre", text) for text in (failure.message, *failure.notes) if text)
        yield from _frames(failure.frames, unfold or all(frame.library for frame in failure.frames))
        if failure.location:
            yield _aside(f"{failure.location.filename}:{failure.location.lineno}")
            yield source(failure.location)
        yield from (tag("div", *_chain(member, unfold), class_="nested") for member in failure.members)
        if failure.omitted_members:
            yield _aside(omitted(failure.omitted_members, "exception"))


def _frames(frames: list[Frame], unfold: bool) -> Iterator[Markup]:
    for frame in frames:
        if frame.omitted_before:
            yield _aside(omitted(frame.omitted_before, "frame"))
        place = tag("span", f" {frame.location.filename}:{frame.location.lineno}", class_="dim")
        held = tag("span", " (inside a with block)", class_="held") if frame.contexts else ""
        summary = tag("summary", tag("span" if frame.library else "b", frame.function), place, held)
        yield tag("details", summary, *_contents(frame), open=unfold or not frame.library)


def _contents(frame: Frame) -> Iterator[Markup]:
    yield source(frame.location)
    if not frame.readable:
        yield _aside(UNREADABLE)
    for context in frame.contexts:
        yield _inside(heading(context.location, context.keyword()), context.manager)
    yield from map(_loop, frame.loops)
    if frame.variables:
        yield tag("table", *(tag("tr", tag("th", k), tag("td", v)) for k, v in frame.variables.items()))
    if frame.omitted_variables:
        yield _aside(omitted(frame.omitted_variables, "variable"))


def _loop(loop: Loop) -> Markup:
    fraction = loop.fraction()
    bar = "" if fraction is None else tag("progress", value=f"{fraction:.4f}")
    return _inside(heading(loop.location, "for"), bar, loop.progress())


def _inside(statement: str, *details: str) -> Markup:
    return tag("pre", tag("span", f"inside {statement}  ", class_="held"), *details)


def _aside(text: str) -> Markup:
    return tag("p", text, class_="dim")

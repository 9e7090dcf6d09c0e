"""Masks each secret that a report has met wherever else it is, even in what was described before it."""

from __future__ import annotations

import functools
from collections.abc import Iterable

from frametools.frames.values import attempt
from frametools.frames.views import Program
from frametools.report.model import Report
from frametools.report.sources import Sources
from frametools.report.values.describing import hide
from frametools.report.values.environment import learn_environment
from frametools.report.values.masking import mask_forms
from frametools.report.values.passages import Passage
from frametools.report.values.secrets import Secrets


def redact(report: Report, programs: Iterable[tuple[Program, Sources]], secrets: Secrets) -> None:
    """`programs` has each process whose frames the report shows."""
    names = [each.name for each in report.all_stacks()] + [each.name for each in report.unseen_errors]
    for name in {report.thread or "", *names}:
        mask_forms(name, secrets.learn_text)  # A thread may be named after the URL that it fetches.
    broken = {each.location.filename for each in report.failures() if each.location}
    passages: list[tuple[dict[int, str], Passage]] = []
    for program, sources in programs:
        learn_environment(program.first_environment(), attempt(program.module_tables) or [], secrets)
        passages += [
            (shown, Passage(sources.read(filename), shown, filename in broken))
            for filename, shown in sources.quoted.items()
            if not program.is_standard(filename)
        ]
    for _, passage in passages:
        passage.teach(secrets)
    for shown, passage in passages:
        shown.update(passage.masked(secrets))
    if secrets:
        _hide_values(report, secrets)


def _hide_values(report: Report, secrets: Secrets) -> None:
    described = functools.cache(functools.partial(hide, secrets=secrets))
    prose = functools.cache(secrets.in_prose)
    report.thread = None if report.thread is None else prose(report.thread)
    for frame in report.frames():
        frame.variables = {name: described(text) for name, text in frame.variables.items()}
        frame.expressions = {described(path): described(text) for path, text in frame.expressions.items()}
        for context in frame.contexts:
            context.manager = described(context.manager)
    for process in report.processes:
        process.command = prose(process.command)
    for stack in report.all_stacks():
        stack.trail = stack.trail and [*map(prose, stack.trail)]
        stack.name = prose(stack.name)
        stack.awaiting = None if stack.awaiting is None else described(stack.awaiting)
        stack.waiting_for = None if stack.waiting_for is None else prose(stack.waiting_for)
        stack.request = None if stack.request is None else prose(stack.request)
    for error in report.unseen_errors:
        error.name, error.exception = prose(error.name), described(error.exception)
    for finding in report.findings:
        finding.message = prose(finding.message)
    for failure in report.failures():
        failure.message = prose(secrets.in_strings(failure.message))
        failure.notes = [*map(prose, failure.notes)]

"""An `except` that has been seen to run. `general.py` leads an exception to it."""

from __future__ import annotations

from frametools.machine.ir.model import I32
from frametools.machine.rules.objects.routines import api
from frametools.machine.values import Unsupported
from frametools.specialiser import holding
from frametools.specialiser.items import (
    VirtualKind,
    boolean,
    constant_of,
)
from frametools.specialiser.operations.table import operation
from frametools.specialiser.writer import PathWriter


@operation("leave_handler")
def _leave_handler(w: PathWriter, _: None) -> None:
    holding.give(w, 1)


@operation("match_exception")
def _match_exception(w: PathWriter, _: None) -> None:
    exception, wanted = w.operands(2)
    body = holding.body_of(w, wanted, VirtualKind.TUPLE)
    classes = [constant_of(each) for each in (body.fields if body else [wanted])]
    if not all(isinstance(each, type) and issubclass(each, BaseException) for each in classes):
        raise Unsupported("the clause names no known class")
    tests = (
        api(w.b, "PyErr_GivenExceptionMatches", exception.address, id(each), gives=I32) for each in classes
    )
    holding.give(w, 1, boolean(w.b.any(w.b.ne(test, 0) for test in tests)))

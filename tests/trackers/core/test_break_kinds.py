"""Kinds of break are an enum that a program written for plain strings can't tell from them."""

import json
import pickle

import pytest

import frametools
from frametools import BreakKind
from frametools.trackers.core.break_kinds import ADVICE


def test_a_kind_behaves_as_its_string():
    with pytest.raises(frametools.GraphBreak) as caught:
        frametools.trace(lambda: print())
    kind, text = caught.value.kind, "unsupported call"
    assert kind is BreakKind.UNSUPPORTED_CALL
    for use in (
        str,
        repr,
        hash,
        json.dumps,
        "{:>20}".format,
        "%s".__mod__,
        lambda each: json.dumps({each: 1}),
    ):
        assert use(kind) == use(text)
    assert kind == text == pickle.loads(pickle.dumps(kind)) and b"frametools" not in pickle.dumps(kind)


def test_every_kind_has_advice():
    assert set(ADVICE) == set(BreakKind)

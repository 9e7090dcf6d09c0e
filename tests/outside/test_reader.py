"""An object's memory may serve some other end just as it is read. Here that happens on cue."""

import pytest

from frametools.outside.images.own import OwnImage
from frametools.outside.twin import this_process

JUNK = (10**6).to_bytes(8, "little")


@pytest.mark.parametrize(
    ("subject", "read", "expected"),
    [
        ([1, 2, 3], lambda value: value.length(), 3),
        (iter(range(3)), lambda value: value.internals()["length"], 3),
    ],
    ids=["a length", "an iterator's numbers"],
)
def test_numbers_that_may_change_are_not_taken_from_reused_memory(monkeypatch, subject, read, expected):
    honest, is_reused = OwnImage.read, False

    def reused_once(image, address, size):
        nonlocal is_reused
        if is_reused and 0 <= address - id(subject) < 64:
            is_reused = False
            return (JUNK * size)[:size]
        return honest(image, address, size)

    monkeypatch.setattr(OwnImage, "read", reused_once)
    program = this_process()
    value, is_reused = program.heap.at(id(subject)), True
    assert program.confirmed(lambda: read(value)) == expected and not is_reused

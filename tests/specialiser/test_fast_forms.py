"""Each loop of `forms.py` gives plain Python's result from machine code that has only fast forms."""

import pytest

from tests.processes import HAS_GIL
from tests.specialiser import forms
from tests.specialiser.checking import general_forms, specialised

PASSES = 12
# Without a GIL, another thread could change what these work on while a fast form was reading it.
FAST_ONLY_WITH_A_GIL = {
    forms.array_items,
    forms.bytearray_items,
    forms.cached_calls,
    forms.deque_search,
    forms.heaps_and_bisection,
    forms.list_items,
    forms.list_slice_store,
    forms.random_floats,
    forms.starred_unpacking,
}


def result_of(function):
    forms.reset()
    return repr(function(PASSES))


@pytest.mark.slow
@pytest.mark.parametrize("function", forms.FORMS)
def test_it_is_fast_and_right(function):
    expected = result_of(function)
    forms.reset()
    with specialised(function, PASSES) as (compiled, seen):
        assert result_of(compiled) == expected
    assert "left" not in seen
    if HAS_GIL or function not in FAST_ONLY_WITH_A_GIL:
        assert general_forms(compiled) == []

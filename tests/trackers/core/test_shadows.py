"""Corners where a stand-in could differ from the real object. Each must agree with plain Python."""

import abc
import types

import pytest

from tests.differential import SOME, compare


def binding_to_another_type():
    return vars(dict)["fromkeys"].__get__(None, int), vars(list)["append"].__get__(42)


def class_method_of_a_number():
    return repr(classmethod(1).__get__(0, int).__func__)


def conflicting_layouts():
    class Both(types.ModuleType, str):
        pass

    return 1


def collecting_asks_for_the_length():
    calls = []

    class Sized:
        def __iter__(self):
            return iter("ab")

        def __length_hint__(self):
            calls.append("hint")
            return 2

    return list(Sized()), tuple(Sized()), [*Sized()], calls


class Plain:
    member = 1


def view_of_a_class():
    items = Plain.__dict__.items()
    print(end="")
    return ("member", 1) in items


class Real(float):
    pass


def hash_of_a_nan():
    value = Real("nan")
    return hash(value) == object.__hash__(value)


class Broken(abc.ABC):
    __subclasses__ = None


def abstract_check_that_raises():
    return issubclass(int, Broken)


def memo_that_escapes():
    memo, item = {}, []
    memo[id(item)] = 1
    try:
        memo[id(memo)]
    except KeyError as error:
        return error.args == (id(memo),), list(memo) == [id(item)]


SENTINEL = object()


def address_of_a_bare_object():
    made = object()
    inside = f"{made!r} {[SENTINEL]}", hash((made, SENTINEL))
    print(end="")
    return inside == (f"{made!r} {[SENTINEL]}", hash((made, SENTINEL))), made


def address_of_an_exception():
    made = KeyError()
    inside = hash((made,))
    print(end="")
    return inside == hash((made,))


class Required(property):
    __isabstractmethod__ = True


REQUIRED = Required(lambda self: 1)


def abstract_by_its_class():
    class Shape(abc.ABC):
        area = REQUIRED

    return Shape.__abstractmethods__


@pytest.mark.parametrize(
    "function",
    [
        binding_to_another_type,
        class_method_of_a_number,
        conflicting_layouts,
        view_of_a_class,
        hash_of_a_nan,
        abstract_by_its_class,
        address_of_a_bare_object,
        address_of_an_exception,
        memo_that_escapes,
    ],
)
def test_what_a_stand_in_cannot_answer_is_a_break(function):
    # An address that differs on the second call makes graphs of the arithmetic on it.
    compare(function, graphs=range(10), breaks=SOME)


def test_collecting_asks_for_the_length():
    compare(collecting_asks_for_the_length)


def test_an_abstract_check_that_raises_is_left_to_the_real_bytecode():
    compare(abstract_check_that_raises, graphs=0)

"""What a segment changes or builds can't be told from what the program itself would have."""

import abc
import collections
import dataclasses
import gc
import itertools
import random
import sys

import pytest

import frametools
from tests.differential import compare

SET_EDITS = [
    *("{a}.add({n})", "{a}.discard({n})", "{a}.clear()", "{a}.update({items})", "{a} |= {b}", "{a} -= {b}"),
    *("{a} ^= {b}", "{a} &= {b}", "{a} = {a} | {b}", "{a} = {b}.copy()", "{a} = set({b})", "{a} = {b} - {a}"),
    *("{a}.update(n * 8 for n in {items})", "{a}.difference_update({items})", "{a} = {{*{items}}}"),
    *(
        "{a}.update(dict.fromkeys({items}))",
        "{a} = dict.fromkeys({items}).keys() - {b}",
        "{a} = {{1, 9, 17}}",
    ),
    *("{a} = set(frozenset({b}) | frozenset({items}))", "seen.append({a} and {a}.pop() + 0 or None)"),
    *("seen.append(list({a}))", "seen.append(sorted({a}))", "{a} = {a}.intersection({items})"),
    "{a}.update(range(100, 120)); {a}.difference_update(range(100, 120))",
]


def set_program(rng):
    lines = ["def program(old):", "new, other, seen = {3, 11}, set(), []"]
    for _ in range(rng.randint(1, 6)):
        a, b = rng.sample(["old", "new", "other"], 2)
        items = [rng.randrange(64) for _ in range(rng.randint(0, 9))]
        lines.append(rng.choice(SET_EDITS).format(a=a, b=b, n=rng.randrange(33), items=items))
    return "\n    ".join([*lines, "return [old, new, other], [each for each in seen if each != set()]"])


def with_history(extra):
    """The same items in the same order, in a table of another size."""
    items = {1, 2, 3, *range(64, 64 + extra)}
    for each in range(64, 64 + extra):
        items.remove(each)
    return items


def futures(function, given):
    sets, seen = function(given)
    for items in (given, *sets):
        for step in range(6):
            seen += [list(items), items.pop() if items else None]
            items.update([step * 8, step * 24 + 1])
    return seen


@pytest.mark.parametrize("count", [30, pytest.param(300, marks=[pytest.mark.slow, pytest.mark.portable])])
def test_a_set_iterates_and_pops_as_it_would_have(count):
    whole = 0
    for seed in range(count):
        exec(source := set_program(random.Random(seed)), namespace := {})
        compiled = frametools.compile(namespace["program"], "eager")
        for extra in (0, 20, 1):
            expected = futures(namespace["program"], with_history(extra))
            assert futures(compiled, with_history(extra)) == expected, source
        whole += compiled.cache_info().breaks == 0
    assert whole > count // 2


def test_a_new_set_of_objects_is_placed_by_their_addresses():
    def collect(things):
        return {thing for thing in things}

    compiled = frametools.compile(collect, fullgraph=True)
    for _ in range(20):
        things = [object() for _ in range(12)]
        assert list(compiled(things)) == list(collect(things))


@dataclasses.dataclass(unsafe_hash=True)
class Key:
    number: int


@pytest.mark.parametrize("make", [lambda key: {key: 1}, lambda key: {key}])
def test_a_key_stays_under_the_hash_that_it_was_added_with(make):
    def build():
        table = make(key := Key(1))
        key.number = 2
        return table

    table = frametools.compile(build)()
    assert len(table) == 1 and Key(2) not in table


@pytest.mark.parametrize("make", [dict.fromkeys, set, frozenset])
@pytest.mark.parametrize("numbers", [(1, 2), (2, 1)])
def test_so_does_a_key_of_a_container_from_outside(make, numbers):
    def look(table):
        return Key(2) in table

    compiled = frametools.compile(look)
    for number in numbers:
        table = make([key := Key(number)])
        key.number = 2
        assert compiled(table) == look(table) == (number == 2)


@pytest.mark.parametrize("wrapper", [property, staticmethod, classmethod])
def test_a_descriptor_keeps_the_doc_that_it_was_made_with(wrapper):
    def build():
        def function(self):
            """Before."""

        made = wrapper(function)
        function.__doc__ = "After."
        return made, made.__doc__

    made, doc = frametools.compile(build)()
    assert made.__doc__ == doc == "Before."


class Alias:
    """It has the hash of the key "a", and so a look-up of that compares with it."""

    def __init__(self):
        self.compared = 0

    def __hash__(self):
        return hash("a")

    def __eq__(self, other):
        self.compared += 1
        return False


@pytest.mark.parametrize("make", [dict.fromkeys, set])
def test_a_look_up_compares_as_often_as_the_programs_own(make):
    def look(table):
        return "a" in table, "a" in table

    compiled, counts = frametools.compile(look), []
    for function in (look, compiled, compiled):
        alias = Alias()
        assert function(make([alias])) == (False, False)
        counts.append(alias.compared)
    assert counts[0] == counts[1] == counts[2] > 0


class Row(list):
    pass


def test_no_stand_in_is_listed_among_the_subclasses():
    def show(row):
        return repr(row), {Key(1): 2}[Key(1)]

    gc.disable()
    try:
        compare(show, lambda: (Row([1]),))
        names = [cls.__name__ for base in (list, object) for cls in base.__subclasses__()]
        ours = [cls for base in (list, object) for cls in base.__subclasses__() if cls.__module__ == __name__]
    finally:
        gc.enable()
    assert "Row" in names and all(globals()[cls.__name__] is cls for cls in ours)


class Table(dict):
    pass


class Queue(collections.deque):
    pass


KEYS = [object(), object()]
WHOLES = {
    "OrderedDict": (lambda: collections.OrderedDict(a=0, b=0), "ab", lambda table: list(table.values())),
    "subclass of dict": (lambda: Table(a=0, b=0), "ab", lambda table: list(table.values())),
    "objects as keys": (lambda: dict.fromkeys(KEYS, 0), KEYS, lambda table: list(table.values())),
    "subclass of list": (lambda: Row([0, 0]), [0, 1], lambda items: list(items)),
    "subclass of deque": (lambda: Queue([0, 0]), [0, 1], lambda items: list(items)),
}


@pytest.mark.parametrize("name", WHOLES)
def test_a_container_is_read_in_one_step(name):
    """Before each line of the segment, both items are changed, as another thread might change them."""
    make, keys, read = WHOLES[name]
    container, compiled = make(), frametools.compile(read, fullgraph=True)
    for number in (1, 2):  # so that the items are dynamic
        for key in keys:
            container[key] = number
        compiled(container)
    numbers, misses = itertools.count(3), compiled.cache_info().misses

    def change(frame, event, arg):
        number = next(numbers)
        for key in keys:
            container[key] = number
        return change

    previous = sys.gettrace()
    sys.settrace(change)
    try:
        first, second = compiled(container)
    finally:
        sys.settrace(previous)
    assert first == second > 3 and compiled.cache_info().misses == misses


def test_the_hook_of_an_abstract_classs_subclass_runs_in_its_turn():
    def run(wrap):
        log = []

        class Base(abc.ABC):
            pass

        class Curious(Base):
            @classmethod
            def __subclasshook__(cls, other):
                log.append("asked")
                return NotImplemented

        def check(value):
            log.append("before")
            return isinstance(value, Base)

        return wrap(check)(1), log

    assert run(frametools.compile) == run(lambda function: function) == (False, ["before", "asked"])


def test_a_change_to_a_new_object_that_others_can_reach_is_a_hazard():
    """It would be built in its final state, and so be seen with the item before the count had changed."""

    def fill(table, box, is_late):
        row = [] if is_late else [1]
        table.append(row)
        box.count = 1
        if is_late:
            row.append(1)

    hazards = []
    for is_late in (False, True):
        compiled = frametools.compile(fill)
        compiled(table := [], Key(0), is_late)
        assert table == [[1]]
        hazards.append(compiled.cache_clear.__self__.segments[0].hazard is not None)
    assert hazards == [False, True]

"""Building values from source, mapping over trees, and values that are cyclic, deep or huge."""

import pytest

from frametools import tree_map, tree_map_with_path
from frametools.trackers import Codegen, Context, GraphBreak, LocalSource, operations
from tests.trackers.expressions import check_all
from tests.trackers.samples import NAMES, Point


def test_sharing_and_cycles():
    programs = """
        c = []; (c, c, [c], a)
        c = []; c.append(c); c.append((c, a)); c
        c = []; b = (c,); c.append(b); b
        c = dict(); c[1] = c; a.append(c); a.append(c)
        c = Bare(); c.me = c; c.items = [c, a]; vars(c)
        c = Bare(); b = dict([(c, 1)]); c.table = b; b
        c = Bare(); c.group = set([c]); a.append(c)
        c = deque(); c.append(c); c.append(c.append); c
        c = tuple.__new__(Point, ([], 1)); c.x.append(c); c
        c = types.SimpleNamespace(x=a); c.y = c; c
    """
    check_all(NAMES, ["[1]"], programs)


def test_a_value_that_does_not_escape_is_not_built():
    tx = Context()
    log, kept, dropped = tx.build([], LocalSource("log")), tx.build([]), tx.build([])
    operations.call_method(tx, dropped, "append", kept)
    operations.call_method(tx, log, "append", kept)
    kept.set_name_hint("kept; import os")
    tx.side_effects.emit(codegen := Codegen(tx, fetch=str))
    assert codegen.lines == ["kept_import_os = []", "log.append(kept_import_os)"]


def test_effects_keep_their_order():
    tx = Context()
    first, second = (tx.build({}, LocalSource(name)) for name in "ab")
    for index, table in enumerate([first, second, first]):
        operations.set_item(tx, table, tx.build(index), tx.build(None))
    assert list(map(str, tx.side_effects.effects)) == ["a[0] = None", "b[1] = None", "a[2] = None"]


def test_a_deep_new_value_is_built_without_recursion():
    tx = Context()
    tracker = tx.wrap([])
    for _ in range(3000):
        tracker = tx.wrap([tracker])
    assert not tracker.is_python_constant()
    value, depth = Codegen(tx).evaluate(tracker), 0
    while value:
        value, depth = value.pop(), depth + 1
    assert depth == 3000


@pytest.mark.parametrize("source", [LocalSource("x"), None])
def test_a_deep_value_breaks_instead_of_overflowing(source):
    tx, value = Context(), []
    for _ in range(3000):
        value = [value]
    with pytest.raises(GraphBreak, match="over budget"):
        operations.unary_op(tx, "repr", tx.build(value, source))


def test_a_huge_container_is_read_by_item():
    tx, size = Context(), 10**6
    items, table = (
        tx.build([7] * size, LocalSource("a")),
        tx.build(dict.fromkeys(range(size)), LocalSource("b")),
    )
    assert operations.unary_op(tx, "len", items).value == size
    assert operations.get_item(tx, items, tx.build(-1)).is_constant_match(7)
    assert operations.contains(tx, table, tx.build(5)).value is True
    assert not items.is_python_constant()
    with pytest.raises(GraphBreak, match="1,000,000 items"):
        items.unpack_var_sequence(tx)
    assert len(tx.guards) < 10


def test_tree_map_on_real_values():
    assert tree_map(max, {"a": [1, Point(2, 9)]}, {"a": [5, Point(3, 4)]}) == {"a": [5, Point(3, 9)]}
    assert tree_map(len, [[1], [2, 3]], is_leaf=lambda node: type(node[0]) is int) == [1, 2]
    assert tree_map_with_path(lambda path, leaf: path, {"a": [0]}) == {"a": [("a", 0)]}
    with pytest.raises(ValueError, match=r"differ in structure at \['a'\]"):
        tree_map(max, {"a": [1]}, {"a": (1,)})


def test_tree_map_on_trackers():
    programs = """
        tree_map(str, a)
        tree_map(operator.add, a, a)
        tree_map(operator.add, a, b)
        tree_map(repr, a, is_leaf=functools.partial(operator.is_, b))
        tree_map(len, [a, b], is_leaf=operator.not_)
        tree_map_with_path(slice, a)
        tree_map_with_path(slice, a, a, is_leaf=None)
    """
    trees = [
        "[1, (2, {'k': Point(3, 4)})]",
        "OrderedDict(k=[1])",
        "defaultdict(list, k=2)",
        "Items([1])",
        "5",
    ]
    names = NAMES | {"tree_map": tree_map, "tree_map_with_path": tree_map_with_path}
    check_all(names, [f"{tree}, {other}" for tree in trees for other in ("{'j': []}", "[1, 2]")], programs)

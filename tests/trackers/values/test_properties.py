"""Random changes against plain Python, and the soundness of guards."""

import collections
import itertools

import pytest
from hypothesis import HealthCheck, given, reject, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from frametools.trackers import Context, GraphBreak, ObservedException
from tests.trackers.expressions import both_ways
from tests.trackers.harness import capture, local_trackers, maker, run_plain, shape
from tests.trackers.samples import NAMES, Items, Plain, Slotted, Table

QUICK = settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
SEQUENCE_EDITS = (
    "a.append(b); a.append([b]); a.insert(c, b); a.pop(); a[c] = b; del a[c]; a.reverse(); a.extend((b, c)); "
    "a.clear(); a[c]; len(a); a.copy(); a.count(c); a += [b]; list(a)"
)
DICT_EDITS = (
    "a[c] = b; a['x'] = (b, []); del a[c]; a.pop('x', b); a.setdefault(c, b); a.popitem(); a.update(y=b); "
    "a.clear(); a.get(c); list(a.values()); len(a); a.copy(); a[c]; dict(a)"
)
ATTRIBUTE_EDITS = "a.x = b; a.y = [b]; del a.x; a.x; vars(a); a.y = Bare(); a.y; a.y = dict(k=b); a.y = c"
EDITS = {
    (list, collections.deque): SEQUENCE_EDITS,
    dict: DICT_EDITS,
    set: "a.add(c); a.discard(c); a.update([c, 5]); a.clear(); c in a; len(a)",
    (Plain, Slotted, Items, Table, NAMES["Bare"]): ATTRIBUTE_EDITS,
}
EDITS = {kinds: [both_ways(text, NAMES) for text in texts.split("; ")] for kinds, texts in EDITS.items()}


def world():
    items, table = [1, 2], {0: "zero"}
    instance = Plain(x=items)
    table["x"] = table
    items.append(instance)
    others = [collections.deque([items], 3), collections.OrderedDict(x=1), collections.defaultdict(list)]
    return [items, items, table, instance, vars(instance), Slotted(table), Items([0]), Table(), {1}, *others]


class Changes(RuleBasedStateMachine):
    """Two equal worlds: one is changed directly, the other through trackers."""

    def __init__(self):
        super().__init__()
        self.direct, self.replayed, self.tx = world(), world(), Context()
        self.pool = list(zip(self.direct, local_trackers(self.tx, self.replayed), strict=True))
        self.last_applied = shape(self.replayed)

    @rule(data=st.data(), number=st.integers(-1, 2))
    def edit(self, data, number):
        # C code may look into whatever is stored, and that is refused for a set whose order isn't known.
        storable = [pair for pair in self.pool if type(pair[0]) is not set]
        (a, first), (b, second) = (data.draw(st.sampled_from(each)) for each in (self.pool, storable))
        edits = [edit for kinds, group in EDITS.items() if isinstance(a, kinds) for edit in group]
        action, traced = data.draw(st.sampled_from(edits))
        try:
            result = action(a, b, number)
        except Exception as error:
            result = error
        try:
            tracker = traced(self.tx, first, second, self.tx.build(number))
        except ObservedException as raised:
            tracker = raised.tracker
        assert tracker.python_type() is type(result)
        if isinstance(result, tuple(EDITS)):
            self.pool.append((result, tracker))
        elif isinstance(result, int | str):
            assert tracker.as_python_constant() == result

    @rule()
    def apply(self):
        self.tx.side_effects.apply()
        self.last_applied = shape(self.replayed)
        assert self.last_applied == shape(self.direct)

    @invariant()
    def writes_are_held_back(self):
        assert shape(self.replayed) == self.last_applied

    def teardown(self):
        self.apply()


TestChanges = Changes.TestCase
TestChanges.settings = settings(QUICK, max_examples=60, stateful_step_count=40)

PROGRAMS = [
    both_ways(text.strip(), NAMES)
    for text in """
    a + b; a == b; a is b; a in b; a[b]; a[0]; a[-1]; len(a); not a; repr(a); list(a); sorted(a)
    type(a); [a, b]; a.get(b); a.x
    hasattr(a, 'y'); isinstance(a, list); a.shared; dict(a); max(a); a.copy(); set(a) == set(b)
    """.replace("\n", ";").split(";")
    if text.strip()
] + [
    both_ways(text, NAMES)
    for text in [
        "a.append(b); len(b)",
        "a.append(1); b[-1]",
        "a[0] = 5; b[0]",
        "a[0].append(1); list(b)",
        "a.x = 2; b.x",
        "a.x = 2; b['x']",
        "a[0] = b; list(a)",
        "a.pop(0); 0 in b",
        "a.add(2); len(b)",
        "a += b; b",
    ]
]
SIMILAR = [
    "0; 0.0; -0.0; False; 1; 1.0; True; None; 'x'; float('nan')",
    "[]; [0]; [False]; [0, 1]; [[0]]; [[], 1]; (0,); Items([0]); deque([0]); deque([0], 1)",
    "{}; {0: 1}; {False: 1}; {0: 1, 'x': []}; {'x': [], 0: 1}; {0: [1]}; Table(x=1); defaultdict(list)",
    "Plain(x=1); Plain(x=1, y=2); Plain(shared=1); Child(x=1); Slotted(1); {1}; {1, 9}; {9, 1}; {2}",
]
PAIRS = [
    "{0}, {1}",
    "*[{0}] * 2",
    "*(lambda a: ([a], a))({1})",
    "*(lambda a: (a, getattr(a, '__dict__', 0)))({0})",
]


@pytest.mark.slow
@settings(QUICK, max_examples=400)
@given(st.sampled_from(PROGRAMS), st.sampled_from(SIMILAR), st.sampled_from(SIMILAR), st.data())
def test_where_the_guards_pass_the_answer_is_the_same(program, firsts, seconds, data):
    action, traced = program
    firsts, seconds = firsts.split("; "), seconds.split("; ")
    first, second, form = (data.draw(st.sampled_from(each)) for each in (firsts, seconds, PAIRS))
    values = maker(NAMES, form.format(first, second))()
    try:
        replay = capture(traced, values)
    except GraphBreak:
        reject()  # Hypothesis fails the test if it has to reject most examples.
    assert replay(values) is not None
    others = [form.format(*pair) for pair in itertools.product(firsts, [second])]
    others += [form.format(first, other) for other in seconds]
    others += [other.format(first, each) for other in PAIRS for each in (first, second)]
    for make in (maker(NAMES, text) for text in others):
        if (found := replay(make())) is not None:
            assert shape(found) == run_plain(action, make())


def test_guards_pass_on_inputs_that_differ_only_in_what_was_not_used():
    replay = capture(both_ways("a.append(b['k']); b['j']", NAMES)[1], [[], {"k": 1, "j": 2}])
    assert replay([[0], {"j": "x", "k": 2.5, "z": 0}])[:2] == ("x", [0, 2.5])
    assert replay([[0], {"k": 1}]) is None

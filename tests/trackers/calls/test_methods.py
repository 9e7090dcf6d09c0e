"""The methods and builtins that people call, against plain Python."""

from tests.trackers.expressions import check_all
from tests.trackers.samples import NAMES

SEQUENCE = """
    a.append(b); a.append(a); a[-1] is a
    a.extend(b); a
    a.extend(a)
    a.extend(5)
    a.extend(map(str, b))
    a.insert(1, b); a.pop()
    a.pop(); a.pop(); a.pop(); a.pop()
    a.remove(1); a.count(1)
    a.index(2)
    a.reverse(); a[0]
    a.clear(); len(a)
    c = a.copy(); c.append(1); c
    a[0] = b; b.append(9); a[0]
    del a[0]; a.append(4)
    a += b; a *= 2
    a.append(1); (len(a), a[-1], a == b)
    a == b; a.append(b); a.extend([[0], (b,)]); (a[-2], a)
    a == b; b.extend(a); b.append([1]); b == [1]
    c = iter(a); next(c); c
    c = iter(a); next(c); a[1] = 5; list(c)
    c = reversed(a); next(c); c
    (list(zip(a, b)), list(enumerate(a, 1)), dict(zip(b, a)))
    (repr(a), str(tuple(a)), b in a, bool(a))
    c = a.append; c(1); c
"""


def test_lists():
    programs = """
        a.sort()
        a.sort(key=str, reverse=True)
        a[1:] = b; a[::-1]
        a[::2] = b
        a[:] = a
        del a[:2]
        (a + b, b + a, a * 2, sum([a, b], []))
        a.append(1, 2)
        a.append(x=1)
        (sorted(a, key=repr), max(b), min(a, default=0, key=str))
    """
    check_all(NAMES, ["[3, 1, 2], [5, 6]", "[[1], 1, (2,)], [1]", "[], []"], SEQUENCE + programs)
    check_all(NAMES, ["Items([3, 1, 2]), Items([5])"], SEQUENCE + programs, most_breaks=0.06)


def test_deques():
    programs = """
        a.appendleft(b); a.popleft()
        a.extendleft(b); a.rotate(2); a.maxlen
        c = deque(b, maxlen=1); c.append(a); c
    """
    check_all(NAMES, ["deque([3, 1, 2]), [5]", "deque([[1], 2], 2), deque([7, 8])"], SEQUENCE + programs)


def test_tuples():
    programs = """
        (a.count(1), a.index(1), a[::-1], a + a, a * 2, a < (1, 3), tuple(a), len(a))
        a[1].append(1); (a, list(a))
        a[0] = 1
        a[5]
        "%s %s" % a
        (a.x, a._fields, a.y)
        a.x = 1
    """
    check_all(NAMES, ["(1, [2])", "(1, 2)", "Point(1, [2])"], programs)


def test_dicts():
    programs = """
        (a.get("k"), a.get("no", b), "k" in a, len(a))
        a["no"]
        len(a); list(a); a[[]]
        list(a); a[int]
        c = defaultdict(None); c[(1, 2)]
        a["new"] = b; (a["new"], len(a), list(a))
        del a["k"]; a["k"] = 5; list(a.items())
        a["z"] = 1; del a["z"]; a["y"] = 2; a["z"] = 3; a.popitem()
        a[True] = 5; a[2.0] = 1; a[2] = 3; list(a)
        del a[1]; a[1.0] = 0; a
        (a.pop("k"), a.pop("k", 0)); a.pop("k")
        a.setdefault("s", []).append(b); a.setdefault("k", 0)
        a.update(b); a.update(q=[1]); a.update([(1, [2])]); a
        a.update(a)
        a |= b; a | b
        c = a.copy(); c["k"] = a; a["c"] = c
        a.clear(); a["x"] = 1
        c = a.keys(); a["n"] = 0; (len(c), "n" in c, c)
        (list(a.values()), a.items() == b.items(), sorted(a.keys() & b.keys()), list(reversed(a)))
        c = iter(a); a["n"] = 0; next(c)
        c = iter(a.items()); next(c); c
        (a == b, repr(a), dict(a), dict(a, z=b), dict.fromkeys(a, b))
        a[[]] = 1
        a[(1, 2)] = 1; a[frozenset()] = 2; a[int] = 3; (a[int], a)
        a.move_to_end("k"); a.popitem(last=False)
        a.move_to_end(1, last=False)
        a == b; a["k"] = [b]; a.update(z=[1]); a["z"] == [1]
        "{k}".format_map(a)
        c = OrderedDict(a); c["q"] = c; c
        c = defaultdict(list); c[1].append(a); c
    """
    makers = ["{}", "OrderedDict({})", "defaultdict(list, {})", "Table({})"]
    check_all(
        NAMES, [each.format("{'k': [1], 1: 2}") + ", {'k': 0, 'j': []}" for each in makers], programs, 0.02
    )


def test_dicts_own_order_of_an_ordered_dict_is_not_guessed():
    values = "(lambda table: (table.move_to_end('a'), table)[-1])(OrderedDict(a=1, b=2))"
    check_all(NAMES, [values], "list(dict.items(a))\n list(a.items())", most_breaks=0.5)


def test_sets():
    programs = """
        a.add(9); a.discard(1); (9 in a, 1 in a, len(a))
        a.remove(77)
        a.update(b, [7]); a.difference_update([2]); sorted(a)
        a.intersection_update(b)
        a.symmetric_difference_update(b)
        a |= b; a -= set([2]); a ^= b; a &= b; a
        (a.union(b, [8]), a.intersection(b), a.difference(b), a.issubset(b), a.isdisjoint(b), a > b)
        a.clear()
        a.add([])
        a.add((1, 2)); (1, 2) in a
        (list(a), a.copy(), frozenset(a), b in a, repr(b))
        a.pop()
    """
    check_all(NAMES, ["{1, 2, 3}, {3, 4}", "set(), frozenset({1})", "frozenset({1, 2}), {2}"], programs, 0.05)


def test_a_set_that_has_been_popped_before():
    values = "(lambda items: (items.pop(), items.add(8), items)[-1])({1, 2, 3})"
    check_all(NAMES, [values], "a.pop()\n len(a)", most_breaks=0.5, ways=[True])


def test_strings():
    programs = """
        (a.split(), a.split(b, 1), a.rsplit(b), a.partition(b), a.splitlines(), a.strip(), a.lstrip(b))
        (a.upper(), a.title(), a.replace(b, b + b), a.find(b), a.count(b), a.zfill(20), a.center(20))
        (a.startswith((b, a)), a.endswith(b), a.removeprefix(b), a.isdigit(), a[::-1], a[0], b in a)
        b.join([a, a])
        b.join([a, 1])
        a.index(b * 9)
        a.encode().decode("utf-8")
        "{} {x!r:>30} {0[0]}".format(a, x=[b])
        (int(a), float(a))
        (list(a), sorted(a), max(a), len(a), "%r" % (a,))
    """
    check_all(NAMES, ["' a,b é', ','", "'12', '1'", "b'a b', b'a'", "Text('x y'), 'x'"], programs)


def test_builtins():
    programs = """
        (sum(a), sum(a, 0.5), min(a), max(b, 2), all(a), round(2.567, b), pow(b, 5, 7), divmod(7, b))
        (math.sqrt(b), math.prod(a), math.fsum(a), functools.reduce(operator.add, a), format(b, "03"))
        (list(filter(None, a)), list(itertools.chain(a, a)), list(itertools.product(a, repeat=b)))
        list(zip(a, [1], strict=True))
        (list(range(b)), range(10)[b:], list(reversed(range(b))), b in range(5), len(range(b)))
        c = iter(range(5)); next(c); c
        c = zip(a, a); next(c); c
        c = enumerate(a); next(c); c
        c = map(abs, a); next(c); c
        (next(iter([]), b), hash((b, 1)), isinstance(b, (str, int)), issubclass(bool, int))
        next(iter([]))
        (isinstance(a, int | list), isinstance(b, None | Plain))
        functools.partial(max, b)(7)
        functools.partial(sorted, reverse=True)(a)
        operator.itemgetter(1, 0)(a)
        (slice(b).indices(9), a[slice(b)], b.bit_length(), b.real, bytes(a), bytearray(a))
        c = ValueError(a, b); c.extra = 1; (c, c.args, str(c))
        len(a, b)
        math.sqrt(-b)
    """
    check_all(NAMES, ["[3, 0, 2], 2"], programs)

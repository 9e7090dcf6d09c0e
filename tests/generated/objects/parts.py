"""What each name in a production stands for. The notation is that of `themes`.

A program gets the arguments, locals and definitions whose names it mentions.
"""

LITERALS = r"""
V: `0;1;2;3;4;5;8;-1;-7;300;POOL.number;POOL.number`
W: `$V;$V;$V;$V;POOL.big;$E`
X: `2.5;POOL.real;None;POOL.big;-2**63;2**63;'a';POOL.text;True;Whole(4)`
P: `Point;Point;Point;Slotted;Record;Child`($V, $V)
M: '`eq;eq;hash;lt;del;del`', '`clear;shrink;grow`', `1;2;3;5;8`
"""

# One may mention another that is above it.
ARGUMENTS = r"""
n: `0;1;$V;$W`
h: `1;5381;14695981039346656037;2**63 - 1;POOL.big`
f: `0.0;-0.0;1.5;POOL.real;POOL.real`
z: `0j;complex(0.5, -1);complex(-0.0, 0.0)`
s: `'abca b';'a1 b2 ';POOL.text`
token: POOL.`real;big;text;pair;row;node;point`
source: `[$V, $V, $W, $V];[$V, $V, $V, $V, POOL.number, $V];($V, $V, $W, $V, $V)`
xs: [$V, $V, POOL.number, $W, $V]
ys: `xs;xs[:];[$V, $V, $V, $V]`
fs: [0.25, POOL.real, `-0.0;2.0;1e300;math.inf`, -3.5]
grid: `[[1, 2, $V], POOL.row, [$V, 0, $W]];[[0, $V, 1]] * 3`
tp: ($V, POOL.number, $V, $W)
pair: Pair($V, $W)
pairs: [(1, $V), POOL.pair, ($V, 2), (5, $W)]
raw: b'abc\xff\x00'
buf: bytearray(b'abc\x00')
arr: array.array('`q;q;i;l;h`', [1, 5, -3, 9])
reals: array.array('`d;f`', [0.1, 2, -3, 4])
dq: collections.deque([$V, POOL.number, $V, $W]`;;, 5`)
heap: [-7, 2, 4, POOL.number, POOL.big]
ordered: [-1, 2, 2, POOL.number]
d: {1: $V, 'a': POOL.number, `2;(0, 2);POOL.text;POOL.pair`: $W}
tally: `collections.Counter('aab');collections.defaultdict(int)`
groups: collections.defaultdict(list)
seen: {0, 1, `'a';POOL.text;POOL.big;POOL.pair`}
rng: random.Random($V)
p: `$P;$P;POOL.point`
q: `p;$P;$P`
things: `[$P, $P, POOL.point, $P];[Point(1, 2), Point($V, 0), POOL.point, Point(3, $W)]`
head: Node($V, `None;POOL.node;Node($W, POOL.node)`)
v: Vector($V)
w: `v;Vector($W);Mirror($V)`
shelf: Shelf(`POOL.row;[$V, $V, $W, $V]`)
own: Own($V, $W)
crowd: aimed([Meddler(0), Meddler(3), Meddler(2), Meddler(1)], $M)
table: aimed({Meddler(0): POOL.real, Meddler(2): POOL.row, Meddler(1): 3}, $M)
club: aimed({Meddler(0), Meddler(2), Meddler(3)}, $M)
mortals: [Mortal(20), Mortal(21), Mortal(22), Mortal(23)]
"""

# What `arguments(late=True)` may do to each.
LATE = r"""
n: n = `0.5;POOL.big;2**63 - 2;-2**63;True;Whole(2);None`
h: h = `-2**63;2**200;True;1.0`
f: f = `math.nan;math.inf;-math.inf;3;POOL.big;None`
z: z = `1.5;complex(math.inf, math.nan)`
s: s = `'aé bç';'a€b ሴ';'a😀 b1';'';b'abcd';list('abcd')`
token: token = `None;Point(1, POOL.real)`
source: source = `[*source[:2], $X, *source[2:]];[*source, $X];[*source, $X];[];Backwards(source)`
xs: `xs[-1] = $X;xs[2] = $X;xs[1] = $X;xs = [];xs = Backwards(xs);xs = tuple(xs)`
ys: `ys[1] = $X;ys = collections.deque(ys)`
fs: fs[`1;2;-1`] = `math.nan;math.nan;3;None;-math.inf`
grid: `grid[2][1] = $X;grid[2] = [];grid[1] = (1, 2, 3);grid[2] = Backwards(grid[2])`
tp: tp = `(*tp[:2], $X, 1);list(tp);();tp[:2]`
pair: pair = `Pair($X);(1, 2);Point(1, 2)`
pairs: pairs[2] = `[1, 2];(1, 2, 3);($X, 1);Pair(3);'ab';None`
raw: raw = `b'';bytearray(raw);memoryview(raw).tolist()`
buf: buf = `bytearray();bytes(buf);list(buf)`
arr: arr = `array.array('b', arr);array.array('d', arr);array.array('Q', [0, 2**64 - 1, 1]);list(arr)`
reals: reals = `array.array('i', [1, 2, 3]);[0.5, None, 1]`
dq: `dq[2] = $X;dq.clear();dq = collections.deque(dq, 3)`
heap: `heap[2] = $X;heap.clear()`
ordered: `ordered[2] = $X;ordered = Backwards(ordered)`
d: `d[1] = $X;d = Lenient(d);d.clear();d = collections.OrderedDict(d);d[2.0] = d[None] = 1`
tally: `tally[1] = $X;tally = {};tally = Lenient()`
groups: groups.default_factory = `None;collections.deque`
seen: `seen = frozenset(seen);seen.clear();seen.update([2.0, None, 'é'])`
rng: rng = Loaded(1)
p: `p.x = $X;p = Child($X, 1);vars(p := Point(1, 2));del (p := Slotted(1, 2)).y;(p := Point(1, 2)).norm = int`
q: q = `Pair(1, 2);None;Record($X)`
things: `things[1].y = $X;things[1] = Child(1, 2);things[1] = Point(1, 2)\nvars(things[1]);things[3] = None`
things: things[1] = Point(4, 2)\n`things[1].norm = int;things[1].scale = 0.5;del things[1].x`
head: `head.value = $X;vars(head);del head.link;head.link = Node($X)`
v: `v = Mirror(3);v.x = $X;v = 3;vars(v)`
w: w = `2;Mirror($X)`
shelf: shelf = `Shelf([]);Shelf([1, $X, 2]);[1, 2, 3]`
own: `vars(own);own.norm = int;own.x = $X`
crowd: crowd[2:3] = [$X]
table: table[0] = $X
club: club.add($X)
mortals: mortals[1] = POOL.point
"""

# How `main` starts.
LOCALS = r"""
a: a = `0;1;POOL.number`
b: b = 2
x: x = 3
t: t = `'';'b'`
out: out = []
kept: kept = None
mortal: mortal = Mortal(30)
watch: watch = weakref.ref(POOL.node)
stream: stream = `upto;guarded;chained`(`2;5;20`)
bump: def bump(by):\n\tnonlocal n\n\tn -= by\n\treturn n
peek: peek = lambda: n - 1
counter: counter = make_counter()
shift: shift = adder(2)
"""

# Made afresh at each load, so a program may patch them.
DEFINITIONS = r"""
MASK: MASK = 2**`64;64;63;32` - 1
TOTAL: TOTAL = `0;POOL.number`
TABLE: TABLE = [1, POOL.number, 3, 4]
ORIGIN: ORIGIN = `Point;Slotted`(1, POOL.real)
helper: def helper(value, by=2):\n\treturn `value - by;by if value > 3 else value;value % 7 * 3 - by`
helper: def helper(value, by=POOL.number):\n\tif value == 2:\n\t\tlog(by)\n\t\treturn 0\n\treturn by - value
other: def other(value, by=5):\n\treturn `value / 2;by;-value`
spread: def spread(first, *rest, last=0):\n\treturn `first - len(rest) - last;rest[-1];sum(rest, last)`
named: def named(**values):\n\treturn values`['one'];.get('two', 2)`
named_or: def named_or(value, **values):\n\t`values['two'] = value;log(values)`\n\treturn values.get('two', 2)
wrapped: def wrapped(*args, **named):\n\treturn `helper;helper;spread`(*args, **named)
memoised: def memoised(*k, memo={}):\n\tif k not in memo:\n\t\tmemo[k] = helper(*k)\n\treturn memo[k]
fib: def fib(k):\n\treturn k if k < 2 else fib(k - 1) + fib(k - 2)
depth: def depth(k):\n\tif k <= 0:\n\t\treturn `0;POOL.big`\n\treturn `1 + ;`depth(k - 2)
cached: @functools.`cache;lru_cache(2)`\ndef cached(k):\n\tlog(k)\n\treturn `k * 3;k and cached(k // 2) + 1`
push: def push(items, item):\n\titems.append(item)
split: def split(value):\n\treturn value // 2, value % 2
remember: def remember(value, memory=[]):\n\tmemory.append(value)
accumulate: def accumulate(by):\n\tglobal TOTAL\n\tTOTAL -= by
adder: def adder(by):\n\treturn lambda value: value - by
make_counter: def make_counter(k=0):\n\tdef step():\n\t\tnonlocal k\n\t\tk += 1\n\t\treturn k\n\treturn step
check: def check(k):\n\tif k % 3 == `1;2`:\n\t\traise Oops(k, POOL.text)
upto: def upto(stop):\n\tfor k in range(stop):\n\t\tyield `k;k * k;POOL.number`
upto: def upto(stop):\n\tk = 0\n\twhile k < stop:\n\t\tlog(k)\n\t\tyield k\n\t\tk += 1
guarded: def guarded(stop):\n\ttry:\n\t\tfor k in range(stop):\n\t\t\tyield k\n\tfinally:\n\t\tlog('closed')
chained: def chained(stop):\n\tyield POOL.number\n\tyield from `upto(stop);guarded(stop);range(stop)`
Own: class Own(Point):\n\t`pass;scale = 4;def norm(self):\n\t\treturn self.x - self.scale`
Heir: class Heir(Child):\n\tpass
Patcher: class Patcher(Node):\n\t__init__ = object.__init__\n\tdef __del__(self):\n\t\taccumulate(1)
Loaded: class Loaded(random.Random):\n\tdef random(self):\n\t\treturn 0.25
"""

# Each sets i to a small count. `stop` is the number of passes.
LOOPS = r"""
L: for i in range(`stop;stop;1, stop + 1;stop - 1, -1, -1`):
L: for i`, x in enumerate(source);, x in enumerate(source);, x in zip(range(stop), source)`:
L: for i`, x in enumerate(reversed(source)); in reversed(range(stop));, x in zip(range(stop), xs)`:
L: i = -1\nfor x in source:\n\ti += 1
L: i = -1\nwhile i < stop - 1:\n\ti += 1
"""

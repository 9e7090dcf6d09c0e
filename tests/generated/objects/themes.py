r"""The productions, one a line, as `kind: template`.

In a template, `a;b;c` between backticks is a choice, \n starts a line, \t indents, and $ names a kind:

    i  an int, or anything in a late call     f  a float                s  a string
    m  the same, but never a sequence         g  never an int           c  a short string
    j  an index, nearly always in range       k  a key                  b  a condition
    o  an object with x and y                 a  anything               E  an edge value
    S  a statement                            T  one on a single line

Three rules keep programs small and deterministic. Ints are added and multiplied only with an $m, as a late
string would grow without bound. A product of two variables is reduced at once. Floats that are computed never
become keys or items that are searched for, as a NaN is hashed and found by its address.
"""

# These end the recursion.
LEAVES = r"""
i: `i;i;n;a;x;x;1;3;-2`
m: `i;i;n;2;7`
f: `f;f;$g`
g: `0.5;-1.25;(i * 0.5);3.0`
s: `s;t;$c`
c: `'a';'b';'ab';' ';'é';str(i)`
j: `0;1;-1;-2;i % 3;i % 3;i % 3 - 3;~(i & 1);i // 3`
k: `i;i % 3;x;1;1.0;True;'a';$c;(i & 1, 2);(i % 3, 'a');POOL.text;POOL.pair;POOL.big;-1`
b: `i % 2;i & 2;i > 1;i == 2;i != 3;x > 3;n < 9`
o: `p;p;q`
a: `token;token;$i;$f;$s;(i, token);[token];None`
E: `-2**63;2**63;2**63 - 1;2**30;2**30 - 1;-2**30;2**31;2**53 + 1;2**64;-1;0`
"""

# Every program may use these.
COMMON = r"""
i: `($i + $m);($i - $i);($i if $b else $i)`
m: `($i - $m);($i % 5)`
b: $i `<;<=;==;!=;>;>=` $i
S: n `+=;-=` $i
S: `a = $i;log($i);out.append($a);kept = $a`
S: if $b:\n\t$S
"""

THEMES = {
    "ints": r"""
i: ($m `&;|;^;*;//;%` `3;-3;8;255;(i + 1);(i - 9)`)
i: `($m >> i);($m << i % 5);(-$i);(~$m);abs($i);(i ** 2);int($b);$m.bit_length();(i).bit_count()`
i: `min($i, $i);max($i, $i, 2);divmod($m, 3)[i & 1];pow($m, 3, 97);(($b) + ($b));((i > 1) & (n > 2))`
b: `0 <= $i < 5;(not $i);bool($i)`
S: `n *= 3;n //= 2;n %= 11;n ^= $i;n <<= 9;n >>= 1;n |= i;a, b = b, a - b;a, b = divmod($m, i + 1)`
""",
    "wide": r"""
m: `h;($E);($m * ($E));($m + ($E));(($E) - i);(1 << i * 9);(($E) // (i - 13));(($E) // -1);(-h)`
i: `(h >> 33);(h % 1000);abs($m);($m & 0xFFFFFFFF);(h << 40 >> 45)`
b: `$m < $E;$m == float($E);h > 2.0**62`
S: h = (h * `1000003;31;6364136223846793005;h` `^;+;-` $m) `& MASK;& 0xFFFFFFFF;% 1000000007;% (2**61 - 1)`
S: `h ^= h << 13 & MASK;h ^= h >> 7;n += $E;n = n * $m % 998244353;n *= 1000003;n = -n;f += $m / 3`
""",
    "floats": r"""
f: `($f + $f);($f - $i);($f * $g);($f / $g);($f // 2);($f % -1.5);(-$f);abs($f);fs[$j];min($f, $f)`
f: `math.sqrt(abs($f));math.sin($f);math.exp(-i);math.log(i + 1);math.hypot($f, i);math.atan2($f, $f)`
f: `math.copysign(1.0, $f);($f ** 2);round($f, 1);max($f, 0.0);sum(fs);math.fabs($f);math.pi`
g: `-0.0;math.inf;1e308;5e-324;float($i);($m / 3);($f / 7)`
i: `int($f);round($f);math.floor($f);math.ceil($f);math.gcd($i, 12);math.isqrt(i)`
b: `$f < $f;$f >= $i;$f == $f;math.isnan($f);math.isfinite($f)`
S: `f += $f;f -= $f;f *= $g;f = $f;fs[$j] = $f;fs[$j] += $f;log($f)`
""",
    "complex": r"""
f: `z.real;z.imag;abs(z)`
b: `z == $f;z.real > z.imag`
S: z = `z * z / 9 + 0.25j;complex($f, i);z.conjugate() - $f;-z / (1 + 2j);z * $g`
S: `z += $f;z *= 1j;f += $f;z /= $g;z = $f / z;z = cmath.exp(z / 9);z = cmath.exp($f);z /= complex(i, $g)`
""",
    "random": r"""
i: rng.`randrange(9);randint(-2, i);getrandbits(7);getrandbits(70);choice(xs);randrange(1, 20, 3)`
f: rng.`random();uniform(-1, $f);gauss(0, 1)`
b: rng.random() < 0.5
S: `rng.shuffle(xs);f += $f;n += rng.randrange(i + 1);rng.seed(i);out.append(rng.sample(xs, 2))`
""",
    "lists": r"""
i: `xs[$j];ys[$j];xs[$m % len(xs)];len(xs);sum(xs);max(xs);xs.count($i);xs.index(xs[$j]);xs[1:][$j]`
b: `$i in xs;$i not in ys;xs == ys;xs < ys;xs is ys;xs`
a: `xs;xs[:i];xs[::-1];xs[-2:];xs.copy();[$i] * (i % 3);[*xs, i]`
S: `xs[$j] = $i;ys[$j] += $m;xs[0], xs[$j] = xs[$j], xs[0];xs.append($i);xs.insert($j, $i);xs.reverse()`
S: `xs.sort();xs += [$i];xs.extend((i, $i));xs[1:2] = [$i, i];xs[:2] = ys[1::-1];xs[:3:2] = i, $i`
a: `list(zip(xs, ys));tuple(reversed(xs));set(reversed(ys));list(enumerate(xs));any(reversed(xs))`
S: `xs[1:] = reversed(ys);ys.extend(reversed(xs[:2]));n += sum(reversed(xs));a = max(reversed(ys))`
S: `ys = (xs + ys)[:6];xs, ys = ys, xs;a, b = xs[:2];a, *kept, b = xs;ys = [i, $i] * 2`
S: if len(xs) > 4:\n\t`n += xs.pop();a = xs.pop($j);del xs[$j];del xs[1:3];xs.remove(xs[$j])`
""",
    "grids": r"""
i: `grid[$j][$j];len(grid[$j]);sum(grid[$j])`
a: grid[$j]
S: `grid[$j][$j] = $i;grid[$j][$j] += $m;grid[i % 3][1] = grid[i % 3 - 1][1] + 1;grid[$j] = grid[$j][:]`
S: `grid[0], grid[$j] = grid[$j], grid[0];grid[$j].append($i);grid[$j] = [i, $i, 0]`
S: for row in grid:\n\t`row[$j] -= i;n += row[$j]`
""",
    "tuples": r"""
i: `tp[$j];len(tp);($i, $i)[i & 1];tp.count(1);pair.x;pair[1];Pair($i).y;pairs[$j][0]`
b: `(i, $i) < tp;$i in (1, 2, 5);$i in tp;pair == (i, 1);(i, 2) in pairs`
a: `tp[1:];tp * 2;pair;tuple(xs);(*tp, $i)`
S: `tp = ($i, *tp[:3]);tp = tp[1:] + ($i,);tp += (i,);a, b = pair;a, b = pairs[$j];pairs[$j] = $i, i`
S: `pair = Pair($i, y=a);pair = pair._replace(y=$i);(a, b), kept = pairs[$j], $a;a, b = $i, a`
S: for a, b in pairs:\n\tn += a - b
""",
    "strings": r"""
c: `s[$j];chr(97 + i);s[i:i + 2];chr(300 * i);'xyz'[i % 3]`
s: `$s.upper();$s.strip();$s[::-1];$s[1:];$s.replace('a', $c);($s + $c);($c * (i % 3));'-'.join($s.split())`
s: `f'{i}:{t}';f'{n:4}';f'{f:.2f}{i!r}';('%s,%d' % (t, i));str($i);$s.lower()`
i: `len($s);ord(s[$j]);$s.find($c);s.count($c);int(str(i) + '1')`
b: `$c in $s;$s == $s;$s < $s;$s.startswith($c);$s.endswith($c);$c.isdigit();s[$j].isalpha();t`
S: `t += $c;t = $s[:9];t = $c + t;log($s);out.append($s);kept = $s.partition($c);kept, t = s[:2]`
S: for ch in s:\n\tif ch `==;<;in` $c:\n\t\t`n += ord(ch);t += ch;break`
""",
    "buffers": r"""
i: `raw[$j];buf[$j];arr[$j];len(buf);sum(arr);raw.find(98);int.from_bytes(raw[:3], 'big')`
b: `97 + i in raw;buf == raw;raw[:1] < b'b';$i in arr`
a: `raw[i:];bytes(buf);arr[1:3];raw + b'x';buf.hex();arr.tolist()`
S: `buf[$j] = $m & 255;buf[$j] ^= i;buf.append(i * 25);buf += raw[:1];buf[1:2] = b'xy';buf[$j] += 30`
S: `arr[$j] = $m % 99;arr[$j] += $m;arr.append(i);arr[0], arr[$j] = arr[$j], arr[0];reals[$j] += $f`
S: for b in `raw;buf;arr`:\n\tn `+=;^=` b
""",
    "queues": r"""
i: `dq[$j];len(dq);heap[0];bisect.bisect(ordered, $i);bisect.bisect_left(ordered, $i);dq.count(i)`
i: `heapq.heappushpop(heap, $i);heapq.heapreplace(heap, $i)`
b: `dq;$i in dq`
S: `dq.append($i);dq.appendleft($i);dq.rotate($j);dq.append(dq.popleft());dq[$j] = $i;dq.extend((i, a))`
S: `heapq.heappush(heap, $i);bisect.insort(ordered, $i);heapq.heapify(xs);heapq.heappush(pairs, ($i, i))`
S: if len(dq) > 3:\n\t`n += dq.popleft();a = dq.pop();del dq[$j]`
S: `if;while` len(heap) > 2:\n\tn -= heapq.heappop(heap)
""",
    "dicts": r"""
i: `d.get($k, 0);d[1];d['a'];len(d);d.setdefault($k, i);d.pop((i % 3, 'a'), 2);tally[$k];sum(d.values())`
b: `$k in d;$k not in tally;d.get($k) is None;d == tally`
a: `{$k: $i};list(d);{**d, i: 1};d.copy();tally.most_common(1)`
S: `d[$k] = $i;d[1] += $m;tally[$k] += 1;groups[$k].append($a);d.update({$k: i});tally.update({$k: 2})`
S: key = $k\n`d[key] = d.get(key, 0) + 1;tally[key] -= i;a = d.setdefault(key, $i)`
S: key = $k\nif key in d:\n\t`del d[key];n += d[key];a = d.pop(key)`
S: for key, b in d.items():\n\t`n += b;d[key] = b - i;log(key)`
S: for key in `d;d.keys();d.values()`:\n\tif i == `2;4;7`:\n\t\t`d[$k] = 1;d.pop('a', 0);d.clear()`
""",
    "sets": r"""
i: `len(seen);len(seen & {1, i});len(seen - {$k})`
b: `$k in seen;$k not in seen;$i in {1, 2, 8};{1, i} <= seen;seen.isdisjoint((i,))`
a: `seen | {$k};frozenset(seen);list(seen)`
S: `seen.add($k);seen.discard($k);seen |= {$k};seen ^= {i};seen.update((i, $k));seen -= {$k}`
S: key = $k\nif key in seen:\n\tseen.remove(key)\nelse:\n\tseen.add(key)
S: for key in seen:\n\t`log(key);kept = key;seen.add(i % 2);seen.discard(i + 3)`
""",
    "objects": r"""
o: `things[$j];things[i % 4];$o.move(i);Point($i, i);Slotted(i, $i);Record($i);Child.diagonal(i)`
i: `$o.x;$o.y;$o.norm();$o.norm(by=$i);$o.width;$o.scale;Point.scale;Point.clamp($i);getattr($o, 'w', 1)`
b: `isinstance($o, Point);isinstance($o, (Child, Record));p is q;type($o) is Point;hasattr($o, 'x')`
b: `Record(i) < Record($i, 2);Record(i, a) == Record(2)`
a: $o
S: `$o.x = $i;$o.y += $m;$o.width = $i;$o.move($i);p.x, p.y = p.y, p.x;p, q = q, p;things[$j] = $o`
""",
    "construction": r"""
o: `Point($i, i);Slotted(i, $i);Record($i, y=i);Child(i, i);Point.diagonal($i)`
i: `$o.x;$o.norm();Node($i).value;head.value`
S: new = $o\nif $b:\n\t`out.append(new);p = new;kept = new, new;head = Node(new.x, head)`\nn += new.y
S: new = twin = $o\ntwin.x -= $i\n`n += new.x;q = new if $b else q;log(new is p)`
S: new = `[i, $i];{0: i, 1: $i}`\nif $b:\n\tout.append(new)\nnew[0] = $i
S: `head = Node($i, head);head = head.link or head;head.value = $i;p = $o`
S: node = head\nwhile node is not None:\n\tn += node.value\n\tnode = node.link
""",
    "operators": r"""
i: `v.x;v($i);(v + w).x;($i + v).x;shelf[$j];len(shelf);sum(shelf)`
b: `v;v == w;v != $i;v < w;v > w;$i in shelf;shelf;not w`
S: `v = v + w;v += Vector($i);v -= $i;w = -v;w = $i + w;v = v + Mirror(i);w = v or w;v = max(v, w)`
S: `shelf[$j] = $i;shelf[$j] -= i;v = v + (w if i < 5 else 1)`
""",
    "calls": r"""
i: `helper($i);helper($i, $i);helper(by=i, value=$i);spread(i, $i);spread(*tp, last=i);named(one=$i)`
i: `fib(i % 5);cached(i);cached($m % 4);depth(i);(lambda v, by=i: v - by)($i);helper(**{'value': i})`
i: `wrapped($i);wrapped($i, i);wrapped(i, by=$i);memoised(i % 5);named_or(i);named_or($i, two=i)`
S: args = `($i,);(i, $i);tp;pairs[$j];(i, $a, 1)`\n`n += helper(*args);p = Point(*args);a = p.norm(*args)`
S: args = `(i,);($i, $a);pairs[$j]`\n`a = spread(*args);kept = Pair(*args);log(*args);a = bool(*args)`
S: `push(out, $a);a, b = split($i);n += helper($i);xs.sort(key=lambda v: -v);remember($i)`
""",
    "scopes": r"""
i: `bump($i);peek();TOTAL;TABLE[$j];ORIGIN.x;counter();shift($i)`
S: `bump($i);TOTAL += $m;TOTAL = $i;TABLE[$j] = $i;ORIGIN.x -= i;accumulate($i);shift = adder($m)`
S: late = lambda: i - n\n$T\na = late()
""",
    "iteration": r"""
i: `sum;min;max`(`v;v - i;v % 3` for v in `xs;tp;range(i + 1)`)
i: `sum(v for v in xs if v > i);len([v for v in xs if v != i]);next((v for v in xs if v > i), 0)`
b: `any;all`(v `>;!=` $i for v in `xs;tp`)
b: `any;all`(`v;v > i and xs;v and $a;Vector(v)` for v in `xs;tp`)
i: next(`(v for v in xs if v > i);iter(xs[i:]);iter(tp);reversed(xs);iter(range(i))``;, 0;, $i`)
S: items = iter(`xs;tp;d;seen`)\nkept = next(items, $a)\n`log(next(items));out.extend(items);xs.clear()`
S: kept = `list;tuple;sorted;set`(v - $i for v in `xs;tp;reversed(xs)`)
S: kept = `[v - i for v in xs];{v: i for v in tp};{v % 3 for v in xs};[v for row in grid for v in row]`
S: `t = ''.join(str(v) for v in tp);kept = [i for i in range(2)];kept = [(a := v) for v in tp]`
S: for j, b in `enumerate(xs);enumerate(tp, 1);zip(xs, tp);zip(range(2), reversed(xs))`:\n\tn += j - b
S: for j in range(`i % 3;2;2, 0, -1`):\n\t$T
S: for b in xs:\n\tif b > i and len(xs) < 9:\n\t\txs.`append(0);remove(b);insert(0, 0)`
""",
    "generators": r"""
i: `next(stream, 0);sum(upto(i % 4));max(guarded(2));next(guarded(3));len(list(chained(i % 3)))`
S: for b in `upto;guarded;chained`(`3;i % 4`):\n\t`n += b;log(b)`
S: for b in `upto;guarded;chained`(4):\n\tif b `>;==` i:\n\t\tbreak
S: `stream = guarded(i);a, b = upto(2);log(next(stream, None));out.extend(upto(2))`
S: if $b:\n\tstream.close()
""",
    "control": r"""
i: `($i or $i);($i and $i);(b := $i);(0 if kept is None else 1)`
b: `($b and $b);($b or $b);(not $b);kept is not None;kept is token;isinstance(a, int)`
S: if $b:\n\t`continue;continue;break;return $a`
S: if $b:\n\t$S\n`else;elif $b`:\n\t$T
S: if `i != 1;i < 2;i == 0;$b`:\n\tmaybe = $i\nn += maybe
S: maybe = $a\nif $b:\n\tdel maybe\nif i `< 1;== 5`:\n\tkept = maybe
S: if i == `2;3;5`:\n\t`a = 0.5;n = n / 2;n = 2**70;a = True;n = Whole(3);a = None`
S: for j in range(3):\n\tif j == $i:\n\t\tbreak\nelse:\n\t$T
S: j = i\nwhile j > 1:\n\tj //= 2\n\tn += j
S: match $i:\n\tcase 0 | 1:\n\t\t$T\n\tcase `int(b) if b > 3;float();_`:\n\t\t$T
S: match `$a;pairs[$j];things[$j];d`:\n\tcase `(b, _);Point(x=b);Record(b, 4);{'a': b};[b, *_]`:\n\t\tlog(b)
""",
    "patterns": r"""
U: `$a;pairs[$j];things[$j];things[i % 4];d;pair;xs;own;head;Record($i);Point(i, $a);(i, $a);{'a': $a}`
P: `Point(x=b);Point(y=b, x=2);Record(b);Record(_, b);Record(x=b, y=4);Slotted(y=b);Child(scale=b);Pair(b)`
P: `int(b);str(b);tuple(b);Node(link=Node(value=b));Point(width=b);Point(norm=kept);Own(x=b);Point(z=b)`
P: `(b, _);[b, *_];[*_, b];[_, *kept];{'a': b};{1: b, 'a': _};{2: b};{1: b, **kept};{}`
P: `Record(_, _, b);Record(b, x=_);Point(b);object(x=b);float() | None;Pair(y=b)`
S: match $U:\n\tcase $P:\n\t\t`log(b);a = b`\n\tcase $P:\n\t\t`log(-i);kept = b;continue`
S: match $U:\n\tcase $P if $b:\n\t\tlog(b)\n\tcase _:\n\t\t$T
S: if i == 2:\n\tOwn.__match_args__ = `('y',);['x'];(1,)`\nmatch own:\n\tcase Own(`;x=`b):\n\t\tlog(b)
""",
    "exceptions": r"""
R: `n += 6 // (i % 3);a = xs[i * 2];a = d[i];check(i);a = int('1a'[i & 1]);f /= i % 2;a, b = tp[:i]`
R: `n += (1, None)[i & 1];a = (p, 0)[i & 1].x;a = next(iter(xs[i:2]));assert i % 3, token`
R: `kept = [token, 1 % i];log((token, $a, xs[i * 2]));a = helper(6 // (i % 3), $i)`
S: try:\n\t$R\nexcept Exception`; as error`:\n\t`$T;$T;continue;pass`
S: try:\n\t$S\n\t$R\nexcept Exception as error:\n\tlog(`type(error);error.args`)
S: try:\n\t$R\nexcept (ArithmeticError, LookupError, Oops):\n\t$T\n`else;finally`:\n\t$T
S: try:\n\tif $b:\n\t\t`continue;break;return $a;$T`\nfinally:\n\t$T
S: try:\n\t$R\nexcept Exception as error:\n\tif i > `3;6`:\n\t\traise`; Oops; Oops from error; Oops from None`
S: try:\n\tif $b:\n\t\traise Oops($a)\nexcept Oops as error:\n\tkept = error.args
S: with Manager(`True;True;i < 4`)`; as b`:\n\t$R
S: with Manager(False):\n\t$S
""",
    "meddling": r"""
b: `Meddler(i) in crowd;Meddler(i % 4) in table;Meddler(i) in club;crowd == [Meddler(0)] * len(crowd)`
i: `crowd.count(Meddler(i));table.get(Meddler(i), 0);bisect.bisect(crowd, Meddler(i));len(crowd)`
S: `table[Meddler(i % 4)] = $a;table[i & 1] = Meddler(i);club.add(Meddler(i));club.discard(Meddler(i))`
S: `crowd.sort();heapq.heappush(crowd, Meddler(i));crowd[:1] = [Meddler(i)];table.pop(Meddler(i), 0)`
S: if len(crowd) > 2:\n\t`crowd[$j] = Meddler(i);del crowd[0];kept = min(crowd)`\n\t`a = crowd[-1].x;$T`
S: for item in `crowd;table;club`:\n\tn += item == Meddler(i)
""",
    "finalizers": r"""
i: `Mortal(i).x;mortal.x;helper(Mortal(i).x);len([Mortal(i), Mortal(-i)])`
a: `Mortal(i);mortal;(Mortal(i), i)`
b: `watch() is None;Mortal(i)`
S: `mortal = Mortal($i);Mortal(i);mortals[$j] = Mortal(i);mortals[$j] = mortal;kept = Mortal(i)`\nlog(i)
S: `head.link = Node(i, None);head = Node(i);watch = weakref.ref(head, gone);mortals.reverse()`\nlog(i)
S: new = `Mortal;Node`(i)\nwatch = weakref.ref(new, gone)\nif $b:\n\t`del new;new = None;kept = new`\nlog(i)
S: for item in [Mortal(1), Mortal(2)]:\n\tif $b:\n\t\tbreak
""",
    "patching": r"""
W: if i == `1;2;2;4`:
S: n += helper(`i;x`)\n$W\n\t`helper = other;helper.__defaults__ = (i,);helper.__code__ = other.__code__`
S: n += own.norm()\n$W\n\t`Own.norm = Point.width.fget;Own.norm = lambda self: 8;own.norm = int`
S: n += own.`norm();scale;width`\n$W\n\t`own.__class__ = Heir;Own.scale = i;own.scale = 0.5;Own.width = 1`
S: n += own.x\n$W\n\t`vars(own)['x'] = 0.5;own.__dict__ = {'x': 1, 'y': 2};del own.y`
S: n += own.x\n$W\n\tOwn.`x = property(lambda self: 4, lambda *_: None);__getattribute__ = lambda *_: 2`
S: n += Own(i, 1).y\n$W\n\t`Own.__init__ = lambda self, x, y: Point.__init__(self, y, x);Own = Heir`
S: n += TOTAL\n$W\n\t`TOTAL = 0.5;accumulate(i);globals()['TOTAL'] = 2**65;del TOTAL`
S: n += abs(i - 3)\n$W\n\tglobals()['abs'] = other
S: n -= TOTAL\n`Patcher();kept = Patcher()`\nn += TOTAL
""",
}

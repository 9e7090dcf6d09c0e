"""The forms that programs are made of.

`$kind` is a hole for any form of that kind, `%kind` reads a variable, and `@kind` assigns one. A line of its
own that holds `$block`, `$loop`, `$sums`, `$def` or `$gen` is a suite. In a table, ` ;; ` or a new line parts
the forms, and `⏎` starts another line of one form. Every loop ends, and no value grows without bound.
`#` becomes a number that no other statement has.
"""

import re


def _table(text):
    return [form.replace("⏎", "\n") for form in re.split(r" ;; |\n *", re.sub(r"\n +⏎", "⏎", text.strip()))]


# The first of each kind are `main`'s parameters, the capitals are globals, and `cell` is a closure's.
VARIABLES = {
    "int": "n n m i i j G cell",
    "num": "x x y y z GX",
    "str": "s s GS",
    "list": "xs xs ys zs GL",
    "dict": "d d e GD",
    "box": "o o p GO",
    "array": "a a a b b c c GA",
    "grid": "w",
    "fn": "f f GF",
}
PARAMETERS = ("n", "m", "x", "s", "xs", "ys", "d", "o", "p", "a", "b", "w")
HELPER_PARAMETERS = ("n", "xs", "a")
FIRST_VALUES = {
    "int": _table("0 ;; 1 ;; 2 ;; n ;; n + 1"),
    "num": _table("0 ;; 0.0 ;; 1.5 ;; 1.5 ;; n ;; a[0]"),
    "str": _table("'k' ;; GS"),
    "list": _table("[1, 2] ;; xs ;; [n, 0, n] ;; xs[:]"),
    "dict": _table("{'k': n} ;; GD ;; {'k': 0, 'q': 1} ;; defaultdict(int)"),
    "box": _table("Box(n) ;; Crate(2) ;; GO"),
    "array": _table("a ;; a.copy() ;; a * 2 ;; np.zeros(len(a)) ;; a[::-1] ;; np.ones_like(a)"),
    "grid": _table("np.ones((3, len(a))) ;; np.outer(a[:3], a)"),
    "fn": _table("abs ;; checked ;; GF ;; lambda v: v + n"),
}

LEAVES = {
    "int": _table("%int ;; %int ;; %int ;; %int ;; %int ;; 0 ;; 1 ;; 2 ;; 3 ;; -1"),
    "num": _table("%num ;; %num ;; %num ;; %int ;; 0.5 ;; 2.0 ;; %array[$index]"),
    "str": _table("%str ;; %str ;; 'k' ;; 'q'"),
    "bool": _table("%int > 2 ;; %int % 2 ;; %int < %int ;; %num > 1"),
    "test": _table("%int % 3 == 0 ;; %num > 4 ;; %array[$index] > 4 ;; %int & 1 ;; %int < %int"),
    "count": _table("%int ;; %int ;; 1 ;; 2"),
    "list": _table("%list ;; %list ;; %list ;; [%int, 1]"),
    "items": _table("%list[:4] ;; range(3) ;; (%int, 2)"),
    **{kind: [f"%{kind}"] for kind in ("dict", "box", "array", "grid", "fn")},
}

EXPRESSIONS = {
    "int": _table("""
        ($int + $int) ;; ($int - $int) ;; ($int * $int % 101) ;; ($int // $int) ;; ($int % 5) ;; ($int ^ $int)
        (-$int) ;; len($list) ;; len($dict) ;; len($str) ;; $list[$index] ;; $list[0] ;; $dict[$str]
        $dict.get($str, $int) ;; $box.v ;; $box.v ;; $box.twice ;; $box.bump($int) ;; $box.bump() ;; $box[0]
        ($int + $box) ;; getattr($box, 'extra', $int) ;; $box.scale ;; $fn($int) ;; $fn($int) ;; checked($int)
        ($int if $bool else $int) ;; ($int or $int) ;; ($int and $int) ;; sum($items) ;; min($int, $int)
        max($items, default=0) ;; int($bool) ;; $list.pop() ;; $list.count($int) ;; $dict.pop($str, 0)
        $dict.setdefault($str, $int) ;; len($array) ;; $grid.shape[1] ;; next(iter($items), $int) ;; $helper
        $helper ;; sum(v + $int for v in $items if $bool) ;; (@int := $int) ;; len({v % 3 for v in $items})
        reduce(lambda v, k: v + k - $int, $items, 0) ;; divmod($int, 3)[1] ;; $fn(*[$int]) ;; abs($int)
    """),
    "count": _table("""
        (%int + $count) ;; ($count - 1) ;; ($count * 3 % 7) ;; (%int // 2) ;; ($count & 7) ;; min($count, 5)
        ($count if $test else $count) ;; len(%array) ;; (12 // $count) ;; ($count ^ %int) ;; abs($count)
    """),
    "num": _table("""
        ($num + $num) ;; ($num - $num) ;; ($num * 0.5) ;; ($num / $num) ;; ($num * $num % 7) ;; (-$num)
        $count ;; abs($num) ;; $array.sum() ;; $array.max() ;; $array.mean() ;; ($array @ $array)
        $array[$index] ;; %array[:$count].sum() ;; $grid[$count % 3, $index] ;; math.sqrt($num)
        np.sqrt($num) ;; float($num) ;; ($num if $test else $num) ;; max($num, $num) ;; np.float32($num)
        %box.v ;; %array[$array > 4].sum() ;; $array.argmax() ;; np.dot($array, $array) ;; math.floor($num)
        $array.item(0) ;; ($test and $num) ;; clamp($num, $num) ;; clamp($num, 3) ;; step(%array, $num)[0]
        sum([$num, $num]) ;; (lambda v: v * $num)(2) ;; Pair($num, $num).second ;; ($num, $num)[$count % 2]
        int($num) ;; round($num) ;; ($num % 9) ** ($count % 3 - 1)
    """),
    "test": _table("""
        $num > $num ;; $count == $count ;; (not $test) ;; ($test and $test) ;; ($test or $test) ;; $count
        0 < $num < 6 ;; ($array > 8).any() ;; $count % 2 ;; $num != $num
    """),
    "bool": _table("""
        $int < $int ;; $int == $int ;; $int <= $int < $int ;; (not $bool) ;; ($bool and $bool)
        ($bool or $bool) ;; ($int in $list) ;; ($str in $dict) ;; ($list is $list) ;; ($box is $box)
        ($box == $box) ;; bool($box) ;; ($box < $box) ;; isinstance($box, Crate) ;; hasattr($box, 'extra')
        ($list == $list) ;; bool($list) ;; any(v > $int for v in $items) ;; ($array is $array) ;; $test
        $str == $str ;; type($num) is float ;; ($dict is not $dict) ;; all($items) ;; isinstance($int, bool)
    """),
    "str": _table("""
        ($str + $str)[:3] ;; f"{%int}{%str!r:>4}"[:6] ;; str($int)[:4] ;; repr($box)[:8] ;; $str.upper()
        ('%s' % $int)[:4] ;; type($any).__name__ ;; '-'.join($dict)[:5] ;; f"{%num:.2f}"[:6] ;; 'kq'[$int % 2]
    """),
    "list": _table("""
        [$int, $int] ;; ($list + $list)[:5] ;; $list[1:] ;; $list[::-1] ;; list($items) ;; sorted($items)
        [] ;; [$int for @int in $items] ;; [v + $int for v in $items if $bool] ;; [*$items, $int]
        $box.items ;; [v + k for v in $items for k in range(2)][:5] ;; $list.copy()
        ($list if $bool else $list) ;; sorted($items, key=$fn, reverse=True)
        [g() for g in [lambda: v + $int for v in $items]]
    """),
    "items": _table("""
        $list[:4] ;; range($int % 4) ;; reversed($list[:3]) ;; map($fn, $items) ;; filter($fn, $items)
        $source ;; (v - $int for v in $items) ;; tuple($dict.values())[:4] ;; $source ;; deque($items, 2)
        ($int, $int)
    """),
    "dict": _table("""
        {$str: $int} ;; {**$dict, $str: $int} ;; dict($dict, q=$int) ;; {str(v): $int for v in $items}
        ($dict | $dict) ;; $dict.copy() ;; dict(zip('kq', $items))
    """),
    "box": _table(
        "Box($int) ;; Crate($int) ;; ($box + $box) ;; $box.of($int) ;; ($box or $box) ;; max($box, $box)"
    ),
    "fn": _table("""
        (lambda v: v + $int) ;; (lambda v, k=$int: v - k) ;; $box.bump ;; $box ;; partial(max, $int)
        checked
    """),
    "array": _table("""
        ($array + $array) ;; ($array * $array) ;; ($array - $num) ;; ($array * $num + $array) ;; (-$array)
        ($array / $array) ;; ($num / $array) ;; np.sqrt($array) ;; np.log($array) ;; np.exp($array)
        abs($array) ;; ($array ** 2) ;; ($array // $count) ;; ($array % 3)
        np.where($array > $num, $array, $num) ;; %array[:] ;; np.maximum($array, $num) ;; $array[::-1]
        $array.copy() ;; $grid[$count % 3] ;; $grid.sum(axis=0) ;; $array.astype($dtype)
        $array.astype($dtype, copy=False) ;; np.asarray($array) ;; $array.cumsum() ;; blend($array, $array)
        np.clip($array, 1, 6) ;; $array.reshape(-1) ;; np.sort($array) ;; $array.ravel()
        np.roll($array, $count) ;; (($array > 3) * $array) ;; np.full(len(%array), $num) ;; np.tanh($array)
        ($array if $test else $array) ;; ($array - $array.mean()) ;; np.arange(len(%array)) ;; $array.T
    """),
    "grid": _table("""
        ($grid + $array) ;; ($grid * $grid - $num) ;; $grid[::-1] ;; $grid.T.copy().T ;; np.sqrt($grid)
        ($array[:3, None] * $array) ;; ($grid / $grid.sum(axis=1, keepdims=True))
    """),
    "any": _table(
        "$int ;; $int ;; $num ;; $str ;; $list ;; $dict ;; $box ;; $array ;; ($int, $list) ;; None"
    ),
    "index": _table("0 ;; 1 ;; -1 ;; %int % 2 ;; %int % 8 ;; %int % 8 ;; %int"),
    "dtype": _table("'f8' ;; 'f4' ;; float ;; np.int64 ;; 'i2'"),
    "operator": _table("+= ;; += ;; -= ;; *= ;; /="),
    "range": _table("""
        range(10) ;; range(12) ;; range(len(%array)) ;; range(%int % 14) ;; range(1, 11) ;; range(11, -1, -1)
        range(%int % 5, 12) ;; range(0, 30, 3) ;; range(9 + n % 4) ;; range(3)
    """),
    "error": _table("Oops($int) ;; Oops ;; ValueError($str) ;; KeyError($int) ;; StopIteration"),
    "caught": _table("""
        Exception ;; Exception ;; Exception ;; Oops ;; LookupError ;; (Oops, ArithmeticError, ValueError)
    """),
    "manager": _table("""
        Logged($int) ;; Logged($int, True) ;; Logged(1, $bool) ;; scaled($box) ;; contextlib.nullcontext($int)
    """),
    "mode": _table("'ignore' ;; 'raise' ;; 'warn'"),
}

BREAKS = _table("(pause() and {}) ;; broken({}) ;; [{}, pause()][0]")
BREAK_STATEMENTS = _table("""
    pause() ;; pause() ;; print($int, $str) ;; broken(0) ;; with Logged(0, $bool, True):⏎ $block
""")

# What a region can hold.
SUMS = _table("""
    @num = $num ;; @num += $num ;; @num += $num ;; @num -= $num ;; @int = $count ;; @int += $count
    @array = $array ;; @array = $array ;; @array $operator $array ;; @array $operator $num ;; @grid = $grid
    %array[$index] = $num ;; %array[$index] $operator $num ;; %array[1:] = $array[:-1] ;; %array[:] = $array
    %array[:$count] $operator $num ;; %array[%array > $num] = $num ;; %grid[$count % 3] $operator $array
    %grid[:, $index] = $num ;; np.add($array, $num, out=%array) ;; @num, @num = $num, $num ;; %array.sort()
    @array, @array = $array, $array ;; %array[1:-1] = %array[2:] * 0.5 + %array[:-2] ;; %array.fill($num)
    @num, @array = step($array, $num) ;; @array = %array[1:] ;; %array[[0, $index]] += $num
    t = $num, $array ;; @array = np.log(%array - 4)⏎@num = %array[%int * 3] ;; @int = %array.shape[0]
    @num = @num = $num
""")
SUM_BLOCKS = _table("""
    for @int in $range:⏎ $sums ;; for i in $range:⏎ $sums ;; for i in $range:⏎ $sums
    for i in $range:⏎ if $test:⏎  $sums⏎ else:⏎  $sums ;; for j in range(i % 12):⏎ $sums
    for i in $range:⏎ if $test:⏎  continue⏎ $sums ;; for i in $range:⏎ for j in $range:⏎  $sums
    if $test:⏎ $sums ;; if $test:⏎ $sums⏎elif $test:⏎ $sums⏎else:⏎ $sums ;; for @num in $array:⏎ $sums
    for @array in $grid:⏎ $sums ;; for i in $range:⏎ $sums⏎else:⏎ @num += i
    for i in $range:⏎ $sums⏎ if $test:⏎  break ;; for i in $range:⏎ $loop
    for i in $range:⏎ if %array[i % 8] > $num:⏎  $sums ;; for i in $range:⏎ if i % 3:⏎  $sums⏎ else:⏎  $sums
    t = %num, %array⏎for i in $range:⏎ t = t[0] + $num, t[1] * $num⏎ $sums⏎@num, @array = t
    for i in $range:⏎ try:⏎  $sums⏎ except $caught:⏎  $sums ;; for i in $range:⏎ with $manager:⏎  $sums
    for i in $range:⏎ if $test:⏎  u = $num⏎ $sums⏎@num = u ;; for i, @num in enumerate($array):⏎ $sums
    for i in $range:⏎ t = [$num, $num]⏎ if $test:⏎  t.reverse()⏎ @num = t[0] ;; try:⏎ $sums⏎finally:⏎ $sums
    k# = 0⏎while k# < 4 and $test:⏎ k# += 1⏎ $sums ;; for i in $range:⏎ if $test:⏎  return $num⏎ $sums
    for i in $range:⏎ match $count:⏎  case 1 | 2:⏎   $sums⏎  case _ if $test:⏎   $sums
    try:⏎ @array = np.log(%array - 4)⏎ @num = %array[%int * 4]⏎except IndexError:⏎ $sums
    for i in range(300):⏎ @num += $num⏎ if $test:⏎  @int = $count
""")

STATEMENTS = _table("""
    @int = $int ;; @int = $int ;; @int += $int ;; @str = $str ;; @list = $list ;; @dict = $dict ;; @box = $box
    @fn = $fn ;; @int, @int = $int, $int ;; @int, *@list = $items ;; @list += $list[:2] ;; @box += $box
    $list.append($int) ;; %list.append($int) ;; %list[$index] = $int ;; %list[0] += $int ;; del %list[$index]
    %list.extend($items) ;; %list.sort() ;; %list.reverse() ;; %list[1:] = $items ;; %list.insert(0, $int)
    %dict[$str] = $int ;; %dict[$str] += $int ;; del %dict[$str] ;; %dict.update($dict) ;; %dict.clear()
    %box.v = $int ;; %box.v += $int ;; %box.twice = $int ;; %box.items = $list ;; %box.extra = $int
    del %box.extra ;; Box.scale = $int ;; %box.scale = $int ;; LOG.append($any) ;; LOG.append($any) ;; $helper
    assert $bool, $str ;; u = $any ;; if $bool:⏎ u = $int⏎LOG.append(u) ;; if $bool:⏎ del @int ;; $fn($int)
    if $bool:⏎ raise $error ;; if $bool:⏎ return $int ;; @int = %list[0] = $int ;; vars(%box)['v'] = $int
    if $bool:⏎ raise $error from $error ;; setattr(%box, 'v', $int) ;; %box.array = $array
    LOG.append(sys.exception()) ;; warnings.warn($str) ;; LOG.append('u' in locals()) ;; @dict |= $dict
    t = {*$items}⏎t.discard($int)⏎@list = sorted(t) ;; t = [%list, %dict]⏎t[0].append($int)⏎LOG.append(t)
""")
JUMPS = _table("if $bool:⏎ break ;; if $bool:⏎ continue ;; if $test:⏎ break")
YIELDS = _table("yield $int ;; yield $int ;; @int = (yield $int) or 0 ;; yield from $items")
BLOCKS = _table("""
    if $bool:⏎ $block ;; if $bool:⏎ $block⏎else:⏎ $block ;; for @int in $items:⏎ $loop
    for @int in $items:⏎ $loop⏎else:⏎ $block ;; for @int, @int in enumerate($items):⏎ $loop
    for @int, @int in zip($items, $items):⏎ $loop ;; for @str, @int in %dict.items():⏎ $loop
    for k#, @int in zip(range(5), %list):⏎ $loop ;; for @int in range(10):⏎ $loop
    k# = 0⏎while k# < 3 and $bool:⏎ k# += 1⏎ $loop⏎else:⏎ $block
    k# = 0⏎while True:⏎ k# += 1⏎ if k# > 2:⏎  break⏎ $loop ;; try:⏎ $block⏎except $caught:⏎ $block
    try:⏎ $block⏎finally:⏎ $block
    try:⏎ $block⏎ checked($int)⏎except $caught as error:⏎ LOG.append(error)⏎ $block⏎else:⏎ $block
    try:⏎ $block⏎ raise $error⏎except $caught:⏎ $block⏎finally:⏎ $block
    try:⏎ $block⏎except $caught:⏎ $block⏎ raise ;; try:⏎ $sums⏎except Exception as error:⏎ @str = str(error)
    try:⏎ $block⏎ raise ExceptionGroup('g', [Oops(1), KeyError(2)])⏎except* Oops:⏎ @int = $int
        ⏎except* KeyError:⏎ pass
    with $manager:⏎ $block ;; with $manager as @int:⏎ $block ;; with $manager, $manager as @int:⏎ $block
    with contextlib.suppress($caught):⏎ $block ;; with np.errstate(all=$mode):⏎ $sums
    match $int:⏎ case 0 | 1:⏎  $block⏎ case @int if $bool:⏎  $block
    match $any:⏎ case [@int, *_]:⏎  $block⏎ case {'k': @int}:⏎  $block⏎ case Box(v=@int):⏎  pass
        ⏎ case int() | None:⏎  $block
    match $list:⏎ case []:⏎  $block⏎ case [@int, 2]:⏎  pass⏎ case [_, *@list]:⏎  $block
    def g#(n):⏎ $def⏎@int = g#($int) ;; def g#(n=$int, *rest, **more):⏎ $def⏎@fn = g#⏎@int = g#(n=$int)
    def g#(n):⏎ $gen⏎for @int in g#($int):⏎ $loop ;; def g#(n):⏎ $gen⏎@list = list(g#($int))[:5]
    def g#(n):⏎ $gen⏎it# = g#($int)⏎try:⏎ @int = next(it#, 0)⏎ $block⏎ @int = it#.send($int)⏎finally:
        ⏎ it#.close()
    def g#(n):⏎ $gen⏎it# = g#($int)⏎next(it#, 0)⏎try:⏎ it#.throw($error)⏎except $caught:⏎ $block⏎it#.close()
    it# = iter($items)⏎@int = next(it#, 0)⏎$block⏎@list = list(it#)
    @doubled⏎def g#(n, /, *, k=$int):⏎ $def⏎@int = g#($int, **{'k': 1})
    @contextlib.contextmanager⏎def g#(n):⏎ try:⏎  yield n⏎ finally:⏎  LOG.append($int)⏎with g#($int):⏎ $block
    class C#(Box):⏎ scale = $int⏎ def bump(self, n=1):⏎  super().bump(n)⏎  $def⏎@box = C#($int)
        ⏎@int = %box.bump()
    class C#:⏎ def __enter__(self):⏎  return $int⏎ def __exit__(self, *n):⏎  n = n[0] is None⏎  $def
        ⏎with C#():⏎ $block
    class C#:⏎ __slots__ = ('v',)⏎ def __getitem__(self, n):⏎  $def⏎ def __neg__(self):⏎  return $int
        ⏎@int = C#()[$int] + -C#()
""")

# What happens between calls.
CHANGES = _table("""
    n = $small ;; n = $small ;; n += 1 ;; n += 1 ;; m = $small ;; G = $small ;; G = n ;; set_cell($small)
    x = $real ;; x = $real ;; GX = $real ;; s = 'q' ;; GS = 'k' ;; ys = xs ;; xs = GL ;; xs = [$small, 2, 2]
    xs.append($small) ;; xs[:1] = [$small] ;; ys = [] ;; ys = [3, 1] ;; GL.insert(0, $small) ;; GL = ys
    d['q'] = $small ;; d.pop('k', 0) ;; d = GD ;; d = {'q': 1, 'k': $small} ;; GD['k'] = $small ;; p = o
    o = GO ;; o.v = $small ;; o = Crate($small) ;; p.extra = $small ;; o.items = xs ;; GO.v += 1
    Box.scale = $small ;; o.scale = 9 ;; o.bump = abs ;; Box.bump = lambda self, by=0: by ;; GF = checked
    checked = abs ;; GO = p ;; o.__class__ = Crate ;; Box.bump.__defaults__ = (5,) ;; len = lambda v: 4
    blend.__defaults__ = (0.0,) ;; b = a ;; b = a[::-1] ;; a = GA ;; a = w[1] ;; a = ramp(size, $dtype)
    b = ramp(size, $dtype, $small) ;; a = ramp(size) - 4 ;; a = ramp(size) * 0 ;; b = ramp(size) * 1e300
    a = ramp(2 * size)[::2] ;; a = frozen(a) ;; w = np.asfortranarray(w) ;; b = ramp(1) ;; a, b = b, a
    b = ramp(size) * 0 ;; GA = b ;; a = -ramp(size) ;; WARNINGS = 'error' ;; ERRORS = 'raise'
    HANDLING = True ;; HANDLING = True ;; xs.append(1) ;; ys.append(0)
    size = $size⏎a, b, GA, w = ramp(size), ramp(size, start=3), ramp(size), ramp(3 * size).reshape(3, -1)
    size += 1⏎a, b, GA, w = ramp(size), ramp(size, start=3), ramp(size), ramp(3 * size).reshape(3, -1)
""")
EXPRESSIONS |= {
    "small": _table("0 ;; 1 ;; 2 ;; 3 ;; 4 ;; 7 ;; 13 ;; -2 ;; True"),
    "real": _table("0.0 ;; -0.0 ;; -1.5 ;; 6.25 ;; 2 ;; np.float64(3) ;; np.float32(0.1) ;; math.inf"),
    "size": _table("0 ;; 1 ;; 5 ;; 16 ;; 33"),
}

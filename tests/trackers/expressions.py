"""Just enough of an interpreter to write tests as Python text: straight-line code, run on trackers."""

import ast
import builtins

from frametools.trackers import SliceTracker, operations
from tests.trackers.harness import Tally, maker

SYMBOLS = dict(
    pair.split(":")
    for pair in "Add:+ Sub:- Mult:* Div:/ Mod:% BitOr:| BitAnd:& BitXor:^ Pow:** Eq:== NotEq:!= Lt:< LtE:<= "
    "Gt:> Is:is In:in USub:- Not:not".split()
)


class Interpreter:
    def __init__(self, tx, variables, names):
        self.tx, self.variables, self.names = tx, variables, vars(builtins) | names

    def value(self, node):
        tx, value = self.tx, self.value
        match node:
            case None:
                return tx.constant(None)
            case ast.Constant(constant):
                return tx.constant(constant)
            case ast.Name(name):
                return self.variables.get(name) or tx.constant(self.names[name])
            case ast.Tuple(items) | ast.List(items):
                return tx.wrap((list if isinstance(node, ast.List) else tuple)(map(value, items)))
            case ast.Attribute(base, name):
                return value(base).var_getattr(tx, name)
            case ast.Subscript(base, key):
                return operations.get_item(tx, value(base), value(key))
            case ast.Slice(start, stop, step):
                return SliceTracker(map(value, (start, stop, step)))
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                return operations.binary_op(tx, SYMBOLS[type(op).__name__], value(left), value(right))
            case ast.UnaryOp(op, operand):
                return operations.unary_op(tx, SYMBOLS[type(op).__name__], value(operand))
            case ast.Call(function, args, keywords):
                return value(function).call_function(
                    tx, list(map(value, args)), {each.arg: value(each.value) for each in keywords}
                )
        raise SyntaxError(ast.dump(node))

    def store(self, target, new):
        match target:
            case ast.Name(name):
                self.variables[name] = new
            case ast.Attribute(base, name):
                self.value(base).var_setattr(self.tx, name, new)
            case ast.Subscript(base, key):
                operations.set_item(self.tx, self.value(base), self.value(key), new)

    def run(self, statements):
        result = self.tx.constant(None)
        for statement in statements:
            match statement:
                case ast.Assign([target], new):
                    self.store(target, self.value(new))
                case ast.AugAssign(target, op, other):
                    symbol = SYMBOLS[type(op).__name__] + "="
                    new = operations.binary_op(self.tx, symbol, self.value(target), self.value(other))
                    self.store(target, new)
                case ast.Delete([target]):
                    self.store(target, None)
                case _:
                    result = self.value(statement.value)
        return result


def both_ways(text, names):
    """Code of `a`, `b` and `c`, as a function of values and one of trackers, giving its last value."""
    statements = ast.parse(text).body
    *head, last = map(ast.unparse, statements)
    tail = f"return {last}" if isinstance(statements[-1], ast.Expr) else last
    scope = dict(names)
    exec(f"def action(a=None, b=None, c=None): {'; '.join([*head, tail])}", scope)

    def traced(tx, *trackers):
        return Interpreter(tx, dict(zip("abc", trackers, strict=False)), names).run(statements)

    return scope["action"], traced


def check_all(names, inputs, programs, most_breaks=0.0, ways=(True, False)):
    """Compares each line of `programs` on each of `inputs`, with and without sources."""
    tally = Tally()
    for text in filter(None, map(str.strip, programs.splitlines())):
        action, traced = both_ways(text, names)
        for values in inputs:
            for sourced in ways:
                tally.compare(f"{text} on {values} {sourced=}", action, traced, maker(names, values), sourced)
    tally.check(most_breaks)

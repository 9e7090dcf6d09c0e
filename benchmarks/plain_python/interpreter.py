"""An interpreter that walks a tree of expressions, with several classes at each call."""

# Python 3.9's zip has no `strict`.
# ruff: noqa: B905

import operator

OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "%": operator.mod, "<": operator.lt}


class Scope:
    def __init__(self, parent=None):
        self.names = {}
        self.parent = parent

    def look_up(self, name):
        if name in self.names:
            return self.names[name]
        if self.parent is None:
            raise NameError(name)
        return self.parent.look_up(name)

    def define(self, name, value):
        self.names[name] = value


class Expression:
    def evaluate(self, scope):
        raise NotImplementedError

    def holds(self, scope):
        return bool(self.evaluate(scope))


class Number(Expression):
    def __init__(self, value):
        self.value = value

    def evaluate(self, scope):
        return self.value


class Name(Expression):
    def __init__(self, name):
        self.name = name

    def evaluate(self, scope):
        return scope.look_up(self.name)


class Compound(Expression):
    def __init__(self, *parts):
        self.parts = parts


class Operation(Compound):
    def __init__(self, symbol, left, right):
        super().__init__(left, right)
        self.symbol = symbol

    @property
    def left(self):
        return self.parts[0]

    @property
    def right(self):
        return self.parts[1]

    def evaluate(self, scope):
        return OPERATORS[self.symbol](self.left.evaluate(scope), self.right.evaluate(scope))


class Block(Compound):
    def evaluate(self, scope):
        result = None
        for part in self.parts:
            result = part.evaluate(scope)
        return result


class If(Compound):
    def evaluate(self, scope):
        test, then, otherwise = self.parts
        return (then if test.holds(scope) else otherwise).evaluate(scope)


class While(Compound):
    def evaluate(self, scope):
        test, body = self.parts
        while test.holds(scope):
            body.evaluate(scope)


class Assign(Compound):
    def evaluate(self, scope):
        target, value = self.parts
        scope.define(target.name, value.evaluate(scope))


class Lambda(Compound):
    def evaluate(self, scope):
        return Closure(self.parts[:-1], self.parts[-1], scope)


class Call(Compound):
    def evaluate(self, scope):
        function, *arguments = [part.evaluate(scope) for part in self.parts]
        if not isinstance(function, Closure):
            raise TypeError(f"{function!r} is not a function")
        return function.call(arguments)


class Closure:
    def __init__(self, parameters, body, scope):
        self.parameters = parameters
        self.body = body
        self.scope = scope

    def call(self, arguments):
        scope = Scope(self.scope)
        for parameter, argument in zip(self.parameters, arguments):
            scope.define(parameter.name, argument)
        return self.body.evaluate(scope)


FORMS = {"do": Block, "if": If, "while": While, "set": Assign, "lambda": Lambda}

SOURCE = """
(do (set gcd (lambda a b (if b (gcd b (% a b)) a)))
    (set total 0)
    (set i 1)
    (while (< i 2000)
        (do (set total (+ total (gcd (* i 7) 5040)))
            (set i (+ i 1))))
    total)
"""


def parse(tokens):
    token = tokens.pop(0)
    if token != "(":
        return Number(int(token)) if token.isdigit() else Name(token)
    parts = []
    while tokens[0] != ")":
        parts.append(parse(tokens))
    tokens.pop(0)
    head = parts[0].name if isinstance(parts[0], Name) else None
    if head in OPERATORS:
        return Operation(head, *parts[1:])
    if head in FORMS:
        return FORMS[head](*parts[1:])
    return Call(*parts)


def interpret(source):
    return parse(source.replace("(", " ( ").replace(")", " ) ").split()).evaluate(Scope())


def case_interpreter():
    return interpret, (SOURCE,)

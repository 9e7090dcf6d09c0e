"""Makes a small program from a seed, out of the productions of a few themes."""

import collections
import random
import re

from tests.generated.objects import parts, themes, world

_MODULES = ("array", "bisect", "cmath", "collections", "functools", "heapq", "math", "random", "weakref")
_SHARED = sorted(name for name in vars(world) if name[0].isupper() or name in ("aimed", "gone", "log"))
_REBOUND = ("Own", "TOTAL", "helper")
_CHOICE = re.compile(r"`([^`]*)`")
_KIND = re.compile(r"\$(\w)")
_NAME = re.compile(r"(?<![\w.'])[A-Za-z_]\w*")
_TOKEN = re.compile(r"\w+|[-+*/%&|^<>=\[(]+")  # each is about one instruction
_MOST_TOKENS = 75  # in the bodies of the loops
_MOST_HELPERS = 2
_BRANCHING = (0.8, 0.35, 0.1)  # by depth, the chance that an expression is more than a leaf


def _parse(text):
    table = collections.defaultdict(list)
    for line in text.strip().splitlines():
        kind, template = line.split(": ", 1)
        table[kind].append(template.replace(r"\n", "\n").replace(r"\t", "    "))
    return dict(table)


_THEMES = {name: _parse(text) for name, text in themes.THEMES.items()}
_LEAVES, _COMMON = _parse(themes.LEAVES), _parse(themes.COMMON)
_LITERALS = {**_parse(parts.LITERALS), "E": _LEAVES["E"]}
_ARGUMENTS, _LATE, _LOCALS = _parse(parts.ARGUMENTS), _parse(parts.LATE), _parse(parts.LOCALS)
_DEFINITIONS, _LOOPS = _parse(parts.DEFINITIONS), _parse(parts.LOOPS)["L"]
_HELPERS = {name for name, (text, *_) in _DEFINITIONS.items() if text.startswith(("def", "@"))}


def _names(*texts):
    return set(_NAME.findall("\n".join(texts)))


def _indented(text):
    return "    " + text.replace("\n", "\n    ")


class _Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.themes = self.random.sample(list(_THEMES), self.random.choice((1, 2, 2, 3)))
        self.productions = collections.defaultdict(list)
        for theme in self.themes:
            for kind, templates in _THEMES[theme].items():
                self.productions[kind] += templates

    def pick(self, templates):
        return _CHOICE.sub(lambda m: self.random.choice(m[1].split(";")), self.random.choice(templates))

    def literal(self, templates):
        return _KIND.sub(lambda m: self.literal(_LITERALS[m[1]]), self.pick(templates))

    def templates(self, kind):
        own, common = self.productions[kind], _COMMON.get(kind)
        return common if common and (not own or self.random.random() < 0.3) else own

    def expression(self, kind, depth):
        templates = self.templates(kind)
        branches = templates and depth < len(_BRANCHING) and self.random.random() < _BRANCHING[depth]
        if kind in _LEAVES and not branches:
            templates = _LEAVES[kind]
        text = _KIND.sub(lambda m: self.expression(m[1], depth + 1), self.pick(templates))
        # A template may put an operator or a dot after these.
        return f"({text})" if kind in "imb" and text[0] in "-0123456789" or kind == "b" else text

    def statement(self, depth=0, is_simple=False):
        text = self.pick(self.templates("S"))
        while "\n" in text and (is_simple or depth > 1):
            text = self.pick(self.templates("S"))
        lines = []
        for line in text.split("\n"):
            if line.strip() in ("$S", "$T"):
                inner = self.statement(depth + 1, is_simple=line.endswith("T"))
                lines += [line[:-2] + each for each in inner.split("\n")]
            else:
                lines.append(_KIND.sub(lambda m: self.expression(m[1], min(depth, 1)), line))
        return "\n".join(lines)

    def statements(self):
        """Two to six, within the limits on size."""
        chosen, wanted = [], self.random.randint(3, 6)
        for attempt in range(1000):
            if len(chosen) == wanted or (len(chosen) >= 2 and attempt >= 8):
                break
            text = "\n".join([*chosen, statement := self.statement()])
            room = _MOST_TOKENS if chosen else _MOST_TOKENS - 20
            if len(_TOKEN.findall(text)) <= room and len(_names(text) & _HELPERS) <= _MOST_HELPERS:
                chosen.append(statement)
        return chosen

    def loop(self, statements):
        head = self.pick(_LOOPS).replace("stop", str(self.random.choice((3, 4, 4, 5, 6, 8, 12))))
        tail = "\nelse:\n    log('else')" if self.random.random() < 0.1 else ""
        return head + "\n" + _indented("\n".join(statements)) + tail

    def loops(self):
        statements, shape = self.statements(), self.random.random()
        if shape < 0.2 and len(statements) >= 4:
            return self.loop(statements[:2]) + "\n" + self.loop(statements[2:])
        if shape > 0.9:
            return "for _ in range(3):\n" + _indented(self.loop(statements))
        return self.loop(statements)

    def needed(self, table, *texts):
        """The table's entries that the texts mention, and those that they mention, in the table's order."""
        found, names = {}, _names(*texts)
        while missing := [name for name in table if name in names and name not in found]:
            for name in missing:
                found[name] = self.literal(table[name])
                names |= _names(found[name])
        return {name: found[name] for name in table if name in found}

    def main(self):
        loops = self.loops()
        starts = self.needed(_LOCALS, loops)
        names = _names(loops, *starts.values())
        if re.search(r"\bv\b", loops) and "operators" not in self.themes:
            names.discard("v")  # only a comprehension's or a lambda's own variable
        parameters = [name for name in _ARGUMENTS if name in names]
        assigned = set(re.findall(r"(\w+)(?= \S{0,2}= |, \w+ = )", loops) + re.findall(r"del (\w+)", loops))
        results = [name for name in parameters if name in assigned or name == "n"]
        results += [name for name in ("a", "b", "t", "out", "kept") if name in starts]
        rebound = [f"global {name}" for name in _REBOUND if name in assigned]
        body = "\n".join([*rebound, *starts.values(), loops, f"return {', '.join(results) or None}"])
        return f"def main({', '.join(parameters)}):\n{_indented(body)}", parameters

    def arguments(self, parameters):
        lines = [f"{name} = {value}" for name, value in self.needed(_ARGUMENTS, *parameters).items()]
        changed = self.random.sample(parameters, min(len(parameters), self.random.choice((1, 1, 2))))
        if changed:
            lines += ["if late:", *(_indented(self.literal(_LATE[name])) for name in changed)]
        lines.append(f"return [{', '.join(parameters)}]")
        return "def arguments(late=False):\n" + _indented("\n".join(lines))

    def module(self):
        main, parameters = self.main()
        arguments = self.arguments(parameters)
        blocks = [*self.needed(_DEFINITIONS, main, arguments).values(), main, arguments]
        names = _names(*blocks)
        head = [f"# Themes: {', '.join(self.themes)}"]
        head += [f"import {name}" for name in _MODULES if name in names]
        if shared := [name for name in _SHARED if name in names]:
            head.append(f"from {world.__name__} import {', '.join(shared)}")
        return "\n\n".join(["\n".join(head), *blocks]) + "\n"


def source_of(seed):
    """A module that defines `main` and `arguments(late=False)`, which gives a fresh list of its arguments."""
    return _Writer(seed).module()

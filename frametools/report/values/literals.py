"""Finds the string literals in source, and tells from what is around each whether it is a secret."""

from __future__ import annotations

import keyword
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from frametools.report.values.command_lines import secret_words
from frametools.report.values.lexing import Lexeme, contents, statements
from frametools.report.values.masking import PLACEHOLDER, Span, form_spans, is_a_template, without_scheme
from frametools.report.values.names import Secrecy, compiled, is_secret_at, secrecy, word_set, words_of
from frametools.report.values.pairs import holds_a_name, holds_a_value, names_a_secret, secrecy_after

_SHORTEST_PUNCTUATION = 4  # A shorter string with no letter or digit is a separator.
_DEEPEST_FIELD = 4
_LONGEST_TEMPLATE = 20  # In lexemes.
_ASSIGNMENTS = word_set("= := +=")
_COMPARISONS = word_set("== != in is")
_SEPARATORS = (
    _ASSIGNMENTS | _COMPARISONS | {":", ",", "->", *keyword.kwlist} - {"None", "True", "False", "not"}
)
# By a word of their names, functions that take a name and then its value or default,
_ACCESSORS = word_set(
    "config env get getattr getenv header pop put putenv putheader set setattr setdefault setenv setitem"
)
# those whose result is their argument in another form,
_CONVERTERS = word_set("b64decode b64encode bytearray bytes dedent dict field fromhex join str unhexlify")
# those that put it into their object,
_STORERS = word_set("add append appendleft extend insert")
# and by their whole names, those whose last argument is a password or a key.
_TAKING_A_SECRET = (
    r"login|authenticate|\w*(?:basic|digest|ntlm|proxy)auth|(?:set|check|hash|make|verify|add)_?password"
    r"|secret(?:str|bytes)|fernet|hashpw|compare_digest"
)
# Beside `password`, one of these is another name in a list of names.
_FIELDS = word_set("api_key email host key name password secret token user username")


class Phrase(NamedTuple):
    """The text of literals that are joined. It has a NUL for each part that is computed."""

    text: str
    places: Sequence[Span]  # In the source, of each character.
    secrets: list[Span]  # In the text.


def phrases(code: str) -> Iterator[Phrase]:
    for _, statement in statements(code, 0, len(code)):
        yield from phrases_of(statement, code)


def phrases_of(statement: list[Lexeme], source: str, depth: int = 0) -> Iterator[Phrase]:
    if statement and statement[0].kind == "comment":
        yield verbatim(statement[0].text, statement[0].start)
    yield from _items(_unpacked(statement), "", "", Secrecy.NONE)
    templates = (each for each in _strings(statement) if "{" in each.text and depth < _DEEPEST_FIELD)
    for character, start, end in (each for template in templates for each in contents(template)):
        for _, field in statements(source, start + 1, end - 1) if character == "\0" else ():
            yield from phrases_of(field, source, depth + 1)


def verbatim(text: str, start: int) -> Phrase:
    return Phrase(text, [(at, at + 1) for at in range(start, start + len(text))], form_spans(text))


def _strings(code: list[Lexeme]) -> Iterator[Lexeme]:
    for each in code:
        yield from [each] if each.kind == "string" else _strings(each.inner)


def _split(code: list[Lexeme], separator: str) -> list[list[Lexeme]]:
    parts: list[list[Lexeme]] = [[]]
    for each in code:
        if each.text == separator:
            parts.append([])
        else:
            parts[-1].append(each)
    return [part for part in parts if part]


def _unpacked(statement: list[Lexeme]) -> list[list[Lexeme]]:
    """`a, b = 1, 2` as `a = 1` and `b = 2`."""
    sides = _split(statement, "=")
    if len(sides) != 2:
        return [statement]
    targets, values = (_split(side[0].inner if _is_a_display(side) else side, ",") for side in sides)
    if len(targets) != len(values) or len(targets) < 2:
        return [statement]
    equals = Lexeme("operator", "=", 0, [])
    return [[*target, equals, *value] for target, value in zip(targets, values, strict=True)]


def _is_a_display(code: list[Lexeme]) -> bool:
    return len(code) == 1 and code[0].text in ("(", "[")


def _items(items: list[list[Lexeme]], bracket: str, callee: str, outer: Secrecy) -> Iterator[Phrase]:
    """Those of a call's arguments or a display's items. `outer` is the secrecy of the whole."""
    if not any(each.kind in ("string", "bracket") for item in items for each in item):
        return
    labels = [_label(item) for item in items]
    texts = [_text(item[2:] if label else item) for item, label in zip(items, labels, strict=True)]
    words = ["" if label else text for label, text in zip(labels, texts, strict=True)]
    named = [text for label, text in zip(labels, texts, strict=True) if not label or holds_a_name(label)]
    has_name = any(map(names_a_secret, named))
    levels = _of_arguments(words, labels, callee, outer) if callee else _of_items(words, bracket, outer)
    if len(items) > 1 and not {"eq", "equal", "equals"}.isdisjoint(words_of(callee)):
        levels[:2] = _secrecy_of(items[1]), _secrecy_of(items[0])
    for item, label, level in zip(items, labels, levels, strict=True):
        is_value = label and holds_a_value(label) and (has_name or outer is Secrecy.CERTAIN)
        yield from _expression(item, bracket, Secrecy.CERTAIN if is_value else level)
    for index, offset in secret_words(words) if "option" not in callee else ():
        phrase = _phrase(items[index], Secrecy.NONE)
        yield phrase._replace(secrets=[(offset, len(phrase.text))])


def _of_items(words: list[str], bracket: str, outer: Secrecy) -> list[Secrecy]:
    levels = [max(outer, secrecy_after(*pair)) for pair in zip(["", *words], words, strict=False)]
    if bracket == "(" and len(words) == 2 and _is_a_pair(*words):
        levels[1] = Secrecy.CERTAIN
    return levels


def _of_arguments(words: list[str], labels: list[str], callee: str, outer: Secrecy) -> list[Secrecy]:
    """A call's result is seldom its argument, so `token = read("token.txt")` keeps its literal."""
    verbs = words_of(callee)
    is_accessor = not _ACCESSORS.isdisjoint(verbs)
    usual = min(max(outer, secrecy(callee)), Secrecy.POSSIBLE)
    if callee in _STORERS or not _CONVERTERS.isdisjoint(verbs[-1:]):
        usual = outer
    levels = [usual if not label or callee == "dict" else Secrecy.NONE for label in labels]
    if "key" in labels:
        levels[labels.index("key")] = max(levels[labels.index("key")], Secrecy.POSSIBLE)
    positions = [index for index, label in enumerate(labels) if not label]
    if is_accessor and positions and not secrecy(callee):
        levels[positions[0]] = Secrecy.NONE
    for before, index in zip(positions, positions[1:], strict=False):
        if _is_a_pair(words[before], words[index]):
            levels[index] = Secrecy.CERTAIN if is_accessor or words[before].isupper() else Secrecy.POSSIBLE
        elif is_accessor:  # It is a default, unless it is the name, as in `getattr(user, "password")`.
            is_the_name = names_a_secret(words[index]) and not words[before].isupper()
            levels[index] = Secrecy.NONE if is_the_name else outer
        elif callee in ("bytes", "bytearray", "str"):  # It is an encoding.
            levels[index] = Secrecy.NONE
        else:  # It may fill a template, as a query's parameters do.
            levels[index] = max(usual, _of_fillings(words[before].replace("\0", "_")))
    if positions and compiled(_TAKING_A_SECRET).fullmatch(callee.lower()):
        is_only_a_user = len(positions) == 1 and callee in ("login", "authenticate")
        levels[positions[-1]] = Secrecy.POSSIBLE if is_only_a_user else Secrecy.CERTAIN
    return levels


def _is_a_pair(name: str, value: str) -> bool:
    return names_a_secret(name) and not value.startswith("-") and (name.isupper() or value not in _FIELDS)


def _label(item: list[Lexeme]) -> str:
    """A keyword argument's name, or a key."""
    if len(item) < 3 or item[1].text not in ("=", ":"):
        return ""
    return item[0].text if item[0].kind == "name" else _text(item[:1])


def _expression(code: list[Lexeme], bracket: str, outer: Secrecy) -> Iterator[Phrase]:
    separators: list[str] = [""]
    operands: list[list[Lexeme]] = [[]]
    for each in code:
        if each.text in _SEPARATORS:
            separators.append(each.text)
            operands.append([])
        elif each.text != "not":
            operands[-1].append(each)
    assigned = outer
    neighbours = [[], *operands], [*operands[1:], []], separators, [*separators[1:], ""]
    for index, (operand, left, right, before, after) in enumerate(zip(operands, *neighbours, strict=False)):
        # The last is how `explain` writes that a value has changed: `token: 'a' -> 'b'`.
        if before in _ASSIGNMENTS or (before == ":" and (bracket == "{" or after == "->")):
            is_annotated = index == 2 and separators[1] == ":"
            assigned = max(assigned, _secrecy_of(operands[0] if is_annotated else left))
        elif before == ":" and index > 1:  # A block's heading or a lambda's parameters end here.
            assigned = outer
        if before in _COMPARISONS:
            level = _secrecy_of(left)
        elif after in ("==", "!="):
            level = _secrecy_of(right)
        elif after in ("=", "in") or (after == ":" and bracket == "{") or before == "if":
            level = Secrecy.NONE
        else:
            level = max(assigned, _secrecy_of(left)) if before == "or" else assigned
        yield from _operand(operand, level)


def _secrecy_of(operand: list[Lexeme]) -> Secrecy:
    """What its last name says, as in `self.token`, `env["TOKEN"]`, `getenv("TOKEN")` or `token.strip()`."""
    *_, owner, dot, name, last = [Lexeme("operator", "", 0, [])] * 4 + operand[-4:]
    if last.kind != "bracket":
        return secrecy(last.text if last.kind == "name" else _name_in([last]))
    key = _name_in(next(iter(_split(last.inner, ",")), []))
    if last.text == "(" and not last.inner and dot.text == ".":
        return max(secrecy(name.text), _secrecy_of([owner]))
    return max(secrecy(key), secrecy(f"{name.text}_{key}")) if name.kind == "name" else secrecy(key)


def _name_in(code: list[Lexeme]) -> str:
    """`f"{service}_TOKEN"` is a name as well as "TOKEN" is."""
    text = _text(code).replace("\0", "")
    return text if text.count(" ") < 3 else ""


def _operand(code: list[Lexeme], level: Secrecy) -> Iterator[Phrase]:
    run: list[Lexeme] = []
    for before, each in zip([None, *code], code, strict=False):
        if each.kind == "operator" and each.text not in "+.":
            yield from _joined(run, level)
            level = max(level, _of_fillings(_text(run[-_LONGEST_TEMPLATE:]))) if each.text == "%" else level
            run = []
            continue
        if each.kind == "bracket":
            is_applied = before is not None and before.kind != "operator"
            callee = before.text if before and is_applied and each.text == "(" else ""
            inner = Secrecy.NONE if is_applied and each.text == "[" else level
            if callee == "format":
                inner = max(level, _of_fillings(_text(run[-_LONGEST_TEMPLATE:])))
            elif callee in _STORERS:
                inner = max(level, _secrecy_of(run[-6:-2]))
            elif callee in ("str", "bytes") and run[1:] and run[-2].text == ".":
                callee = "get"  # A method such as `env.str` reads a setting of that type.
            yield from _items(_split(each.inner, ","), each.text, callee, inner)
        run.append(each)
    yield from _joined(run, level)


def _joined(run: list[Lexeme], level: Secrecy) -> Iterator[Phrase]:
    if any(each.kind == "string" for each in run):
        yield _phrase(run, level)


def _of_fillings(template: str) -> Secrecy:
    """The secrecy of what is put into a template like "password=%s". It is sure if every gap is for one."""
    filled, gaps = compiled(rf"{PLACEHOLDER}|\?\B").subn("a1b2c3", template)
    secrets = {span for span in form_spans(filled) if "a1b2c3" in filled[slice(*span)]} if gaps else ()
    return Secrecy.NONE if not secrets else Secrecy.CERTAIN if len(secrets) >= gaps else Secrecy.POSSIBLE


def _characters(run: list[Lexeme]) -> list[tuple[str, int, int]]:
    found: list[tuple[str, int, int]] = []
    for each in run:
        if each.kind == "string":
            found += contents(each)
        elif each.text != "+" and not (found and found[-1][0] == "\0"):
            found.append(("\0", each.start, each.start))
    return found


def _text(run: list[Lexeme]) -> str:
    return "".join(character for character, _, _ in _characters(run))


def _phrase(run: list[Lexeme], level: Secrecy) -> Phrase:
    characters = _characters(run)
    text = "".join(character for character, _, _ in characters)
    secrets, rest = form_spans(text), without_scheme(text)
    is_a_separator = len(rest) < _SHORTEST_PUNCTUATION and not any(map(str.isalnum, rest))
    if level and is_secret_at(level, rest) and not is_a_separator and not is_a_template(rest):
        secrets.append((len(text) - len(rest), len(text)))
    return Phrase(text, [(start, end) for _, start, end in characters], secrets)

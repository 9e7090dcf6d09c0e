"""Recognises secrets by the name that they are stored under, and by their form.

Every repetition in these patterns is bounded or possessive, so a search takes time linear in the text.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable

MASK = "<masked>"

_LONGEST_NAME = 200
_DEEPEST_INDENT = 40
_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[^A-Za-z0-9]+")
# `token` must end a word, or `tokens` and `tokenizer` would hide half of a parser's variables.
_SECRET_NAME = re.compile(
    r"passw(or)?d|pass_?phrase|secret(?!ar)|credential|authori[sz]ation|cookie|session_?id"
    r"|token(?![a-z])|(access|api|auth|bearer|refresh)_?tokens|(?<![a-z])(auth|jwt|pwd)(?![a-z])"
    r"|(access|account|api|encryption|private|signing)_?key|(?<![a-z])pass_?\d*$"
)
# A name that ends like this is about a secret, and doesn't hold one.
_ABOUT_A_SECRET = re.compile(
    r"_(count|length|len|size|limit|rate|index|type|kind|names?|field|path|file|dir|policy|prompt|label|scheme"
    r"|method|mode|provider|backend|endpoint|required|enabled|expiry|expires|at|ttl|timeout|usage|error)$"
)
_SECRET_PARAMETERS = frozenset({"key", "sig", "signature", "x-amz-signature", "x-goog-signature"})

# These forms hold a secret whatever is around them. The secret is the last group that matched.
_FORMS = r"""(?xs)
    ://[^/\s:\[]{0,200}+:(?:                                              # a URL's password,
        ([^/\s]+)@
      | (?!\d{1,5}\b|/)(?:([^\s@]{1,200}+)@|([^/\s@]{100,}+)\Z)           # with a slash in it, or cut off
    )
  | ://([\w-]{20,200}+)@                                                  # a token in place of a URL's user
  | \A(?!mailto:|sips?:)[\w.-]{1,200}+:([^/\s@]{1,200}+)@(?!sha\d)[\w\[]  # the same without a scheme
  | hooks\.slack\.com/services/([\w/]{8,200}+)
  | -----BEGIN[A-Z ]{0,30}PRIVATE[A-Z ]{1,30}+-----(.*?)(?:-----END|\Z)
  | (?<![\w-])(?:-u|--user)[ =][^\s:]{1,200}+:(\S++)
  | (?<![\w-])Bearer\ ((?=[\w.~+/=-]{0,40}\d)[\w.~+/=-]{8,}+)
  | (?<![\w-])(
        eyJ[\w-]{8,}+\.[\w.-]*+                                           # a JSON web token
      | (?:sk-|gh[opsur]_|github_pat_|glpat-|xox[abeprs]-|[rs]k_(?:live|test)_
          |whsec_|hf_|npm_|pypi-|AIza|ya29\.)
        (?=[\w-]{0,40}[A-Z\d])[\w-]{16,}+
      | (?:AKIA|ASIA)[A-Z\d]{16}\b
    )
"""
# A name and a separator, as in a query, a connection string, a command line, a header or JSON.
_NAMED = r"""(?x)(?<![\w.-])([\w.-]{2,100}+)((?:]|%5[Dd])?=|\\*+["']\ ?:\s*+|:[\ \t]*+|["']?\ =\ |\ ++)"""
# The first is a string in JSON that is itself inside a string.
_QUOTED = r"""(?xs)\\++"((?>(?:[^\\"]|\\++(?!"))*)) | "((?>(?:\\.|[^"])*)) | '([^']*+)"""
_GROUP = r"""\{|\[\s*+\\*+["'{\[]"""
_BRACKET_OR_STRING = r"""[\[\]{}]|'[^']*+'?|"[^"]*+"?"""
_NESTING = {"[": 1, "{": 1, "]": -1, "}": -1}
_VALUE_AFTER = {
    "=": r"""(?i:basic |bearer |token )?[^\s&;"']++""",
    ";": r"""[^\r\n;"']++""",  # In a connection string, a value may have spaces.
    ":": r"""[^\r\n]++""",
    " ": r"[^\s-]\S*+",
}
_NOT_WORTH_HIDING = r"[\d.]{1,5}[,}]?(\s.*)?|(?i:none|null|true|false)\b.*|<masked>.*"

# Compiling these takes longer than many a report, so each is compiled when it is first needed.
_compiled = functools.cache(re.compile)


@functools.lru_cache(maxsize=4096)
def _is_secret_name(name: str) -> bool:
    words = _WORD_BREAK.sub("_", name).lower().strip("_")
    return _SECRET_NAME.search(words) is not None and _ABOUT_A_SECRET.search(words) is None


def looks_secret(name: str | None) -> bool:
    return name is not None and _is_secret_name(name[:_LONGEST_NAME])


def is_secret_argument(option: str, word: str) -> bool:
    """Whether, in a command line, the word that follows the option is a secret."""
    if option in ("-u", "--user"):
        return ":" in word and "://" not in word
    return option.startswith("-") and "=" not in option and looks_secret(option)


def mask_forms(text: str, found: Callable[[str], object] = lambda secret: None) -> str:
    """Hides the secrets that `text` has by their form, and passes each to `found`."""
    if len(text) < 6 or text.isalpha():
        return text
    spans = [match.span(match.lastindex or 0) for match in _compiled(_FORMS).finditer(text)]
    parts, done = [], 0
    for start, end in sorted(spans + _named_spans(text)):
        if start >= done:
            parts += [text[done:start], MASK]
        found(text[start:end])
        done = max(done, end)
    return "".join(parts) + text[done:]


def _named_spans(text: str) -> list[tuple[int, int]]:
    spans: list[tuple[int, int]] = []
    for match in _compiled(_NAMED).finditer(text):
        name, separator = match[1], match[2]
        kind = next((each for each in "=:" if each in separator), " ")
        in_query = text.endswith(("?", "&"), 0, match.start()) and name.lower() in _SECRET_PARAMETERS
        if (spans and match.start() < spans[-1][1]) or not (in_query or looks_secret(name)):
            continue
        if kind == " " and not name.startswith("-"):
            continue
        if quoted := _compiled(_QUOTED).match(text, match.end()):
            spans.append(quoted.span(quoted.lastindex or 0))
        elif _compiled(_GROUP).match(text, match.end()):
            spans.append((match.end() + 1, _closing_bracket(text, match.end())))
        elif kind != ":" or _is_a_header(text, match.start()):
            kind = ";" if kind == "=" and text.endswith(";", 0, match.start()) else kind
            value = _compiled(_VALUE_AFTER[kind]).match(text, match.end())
            if value and not _compiled(_NOT_WORTH_HIDING).fullmatch(value[0]):
                quote = text[match.start() - 1 : match.start()]
                closing = text.find(quote, *value.span()) if quote in ("'", '"') else -1
                spans.append((value.start(), closing if closing > 0 else value.end()))
    return [span for span in spans if span[0] < span[1]]


def _closing_bracket(text: str, opening: int) -> int:
    """Its index, or the end of a text that is cut off."""
    depth = 0
    for token in _compiled(_BRACKET_OR_STRING).finditer(text, opening):
        depth += _NESTING.get(token[0], 0)
        if not depth:
            return token.start()
    return len(text)


def _is_a_header(text: str, start: int) -> bool:
    """Prose such as "bad token: expected a name" hides nothing, so a header has to start its line."""
    before = text[max(start - _DEEPEST_INDENT, 0) : start]
    return not start or before.endswith(('"', "'", "-H ")) or before.rstrip(" \t-").endswith(("\r", "\n"))

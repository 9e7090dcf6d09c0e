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
    ://[^/\s:@]{0,200}+:(?:([^/\s]+)@|(?!\d{1,5}\b)([^/\s@]{100,}+)\Z)  # a URL's password, perhaps cut off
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
_NAMED = r"""(?x)(?<![\w.-])([\w.-]{2,100}+)(=|["']?:\ *+|["']?\ =\ |\ )"""
_QUOTED = r"""("[^"]*+"?|'[^']*+'?|\{[^}]*+\}?)"""
_VALUE_AFTER = {"=": r"""[^\s&;"']++""", ":": r"""[^\r\n]++""", " ": r"[^\s-]\S*+"}
_NOT_WORTH_HIDING = r"[\d.]{1,5}[,}]?(\s.*)?|(?i:none|null|true|false)\b.*|<masked>.*"

# Compiling these takes longer than many a report, so each is compiled when it is first needed.
_compiled = functools.cache(re.compile)


@functools.lru_cache(maxsize=4096)
def _is_secret_name(name: str) -> bool:
    words = _WORD_BREAK.sub("_", name).lower().strip("_")
    return _SECRET_NAME.search(words) is not None and _ABOUT_A_SECRET.search(words) is None


def looks_secret(name: str | None) -> bool:
    return name is not None and _is_secret_name(name[:_LONGEST_NAME])


def is_secret_option(word: str) -> bool:
    """Whether, in a command line, the word after this one is a secret."""
    return word.startswith("-") and "=" not in word and looks_secret(word)


def mask_forms(text: str, found: Callable[[str], object] = len) -> str:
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
        if spans and match.start() < spans[-1][1] or not (in_query or looks_secret(name)):
            continue
        if quoted := _compiled(_QUOTED).match(text, match.end()):
            is_closed = len(quoted[0]) > 1 and quoted[0][-1] in "\"'}"
            spans += [(quoted.start() + 1, quoted.end() - is_closed)] * (kind != " " or name[0] == "-")
        elif _introduces_a_value(text, match, kind):
            value = _compiled(_VALUE_AFTER[kind]).match(text, match.end())
            if value and not _compiled(_NOT_WORTH_HIDING).fullmatch(value[0]):
                quote = text[match.start() - 1 : match.start()]
                closing = text.find(quote, *value.span()) if quote in ("'", '"') else -1
                spans.append((value.start(), closing if closing > 0 else value.end()))
    return [span for span in spans if span[0] < span[1]]


def _introduces_a_value(text: str, match: re.Match[str], kind: str) -> bool:
    """Prose such as "bad token: expected a name" hides nothing, so a header has to start its line."""
    if kind == ":":
        before = text[max(match.start() - _DEEPEST_INDENT, 0) : match.start()]
        return (
            not match.start()
            or before.endswith(('"', "'", "-H "))
            or before.rstrip(" \t").endswith(("\r", "\n"))
        )
    return kind == "=" or match[1].startswith("-")

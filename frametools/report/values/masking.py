"""Recognises the secrets within a text by their form.

Every repetition in these patterns is bounded or possessive, so a search takes time linear in the text.
"""

from __future__ import annotations

import binascii
import re
from collections.abc import Callable, Iterable, Iterator

from frametools.report.values.command_lines import secret_words
from frametools.report.values.names import compiled, is_secret, looks_made_up, looks_secret, secrecy, word_set

MASK = "<masked>"

Span = tuple[int, int]

_DEEPEST_INDENT = 40
_LONGEST_GUESS = 300
_SECRET_PARAMETERS = word_set("key sig signature x-amz-signature x-goog-signature")
# How the keys of well-known services start.
_KEY_STARTS = tuple(
    word_set(
        """A3- ABSK AGE-SECRET-KEY-1 AIza AKCp API- AQVN ATATT3 CLOJARS_ EAAA EAAC EAAM EZAK EZTK FLWSECK
        GR1348941 HRKU- LTAI NRAK- NRII- NRJS- PMAK- SG. ZXlK api_org_ bedrock-api-key- cmVmd dapi dnkey-
        doo_v1_ dop_v1_ dor_v1_ dp.pt. dt0c01. duffel_live_ duffel_test_ eyJrIjoi fio-u- fm1a_ fm1r_ fm2_ fo1_
        gho_ ghp_ ghr_ ghs_ ghu_ github_pat_ glagent- glc_ glcbt- gldt- glffct- glft- glimt- gloas- glpat-
        glptt- glrt- glsa_ glsoat- hf_ hvb. hvs. ico- lin_api_ npm_ ntn_ ops_eyJ p8e- pnu_ pplx- pscale_oauth_
        pscale_pw_ pscale_tkn_ pul- pypi- rdme_ rk_live_ rk_prod_ rk_test_ rubygems_ s-s4t2 sgp_ sha256~
        shippo_live_ shippo_test_ shpat_ shpca_ shppa_ shpss_ sk- sk_live_ sk_prod_ sk_test_ sm_aat_ sm_pat_
        sm_sat_ sntrys_ sntryu_ sq0atp- sqa_ sqp_ squ_ tfp_ tk-us- whsec_ xapp- xkeysib- xoxa- xoxb- xoxe-
        xoxe. xoxo- xoxp- xoxr- xoxs- ya29."""
    )
)
_SQL_STRING = r"""(?:[NE]?'((?>(?:''|\\.|[^'\\])*))|"([^"]*+))"""

# A pattern is tried only on a text that, in lower case, has one of its clues. Each group is a secret, but
# `guess` only if it looks made up, and none is if the group `name` is not that of a secret.
_FORMS = {
    ("://",): r"""(?x)://[^/\s:\[]{0,200}+:(?:                            # a URL's password,
        ([^/\s]+)@
      | (?!\d{1,5}\b|/)(?:([^\s@]{1,200}+)@|([^/\s@]{100,}+)\Z)           # with a slash in it, or cut off
    )""",
    ("@",): r"""(?x)
        ://([\w-]{20,200}+)@                                              # a token in place of a URL's user
      | ://([^/\s:@]{1,200}+):(?:x-oauth-basic|api_token|[xX])?@
      | ://(?P<guess>[\w.-]{10,200}+(?=@)|[\w.-]{20,200}+(?=:[^/\s@]{1,200}+@))
      | \A(?!mailto:|sips?:)[\w.-]{1,200}+:([^/\s@]{1,200}+)@(?!sha\d)[\w\[]  # a URL without a scheme
    """,
    ("/",): r"""(?x)(?<!\S)\w{1,100}+/(?:                                   # Oracle's user and password
        ([^/\s@]{1,200}+)@(?!sha\d)(?://|[\w.-]{1,200}+:\d) | (?P<guess>[^/\s@]{1,200}+)@(?!sha\d)\w)""",
    ("hook", "/bot"): r"""(?x)
        (?:hooks\.slack\.com/(?:services|workflows|triggers)|discord(?:app)?\.com/api/webhooks
          |\.office\.com/webhookb2)/([\w/@-]{8,400}+)
      | /bot(\d{5,16}+:[\w-]{30,}+)""",
    ("-----begin",): r"(?s)-----BEGIN[A-Z\d ]{0,30}PRIVATE[A-Z ]{1,30}+-----(.*?)(?:-----END|\Z)",
    ("bearer ", "token ", "basic ", "apikey "): r"""(?x)(?<![\w-])(?:
        Bearer\ ((?=[\w.~+/=-]{0,40}\d)[\w.~+/=-]{8,}+) | (?:Basic|Token|ApiKey)\ (?P<guess>[\w.~+/=-]{8,}+)
    )""",
    ("password", "identified", "pragma"): rf"""(?xis)\b(?:
        password\s*+(?:\(\s*+|for\s++\S{{1,200}}+\s*+=\s*+)? | pragma\s++(?:re)?key\s*+=\s*+
      | identified\s++(?:with\s++\w++\s++)?(?:by|as)\s++(?:password\s++)?
    )(?<=[\s(=])(?=[NE]?['"][^\s,)]){_SQL_STRING}
    | (?-i:IDENTIFIED\ BY)\ (?!RANDOM\b|PASSWORD\b)([\w$\#]++) | identified\ by\ (?P<guess>[\w$\#]++)""",
    (" '",): r"(?<![\w-])(?P<name>[A-Z_]{3,100}+) '([^\s'][^']*+)",
    ("<",): r"""(?xs)<(?:[\w.-]{1,40}+:)?(?P<name>[\w.-]{2,100}+)(?:\s[^<>]{0,300}+)?(?<!/)>\s*+
        (?:<!\[CDATA\[(.{0,2000}?)\]\]> | ([^<]++)(?=</) | ([^<\s]{40}[^<]*+)\Z)""",
    (
        "sqlplus",
        "sqlldr",
        "pdp",
    ): r"\b(?:sqlplus|sqlldr|(?:ex|im)pdp)\b[^/\n]{1,100}+(?<=\w)/([^\s@']{1,200}+)",
}
# A field that holds a name, one that holds a value, or the start of another record.
_FIELD = r"""(?xi)(?:name|key)\\?["']?\ ?[=:>]\s*+\\?["']?(?P<name>[\w./-]{1,100}+)
  | value\\?["']?\ ?[=:]\ *+(?:\\?"([^"]*?)\\?(?:"|\Z)|'([^']*+)|([^\s&,;]++))
  | (?:value|string|["'])>\s*+([^<]++)
  | [{}] | \n\ *+-\  | <(?!/|[\w:]{0,20}?(?:name|key|value|string)\b)"""
_LONG_WORD = r"(?<![\w.~-])[\w.~-]{19,}+(?:[+/][\w+/-]{12,}+)?=*+"
_WHOLE_KEY = (  # A JSON web token, and keys of Amazon, Twilio, Mailgun, Azure and Terraform.
    r"eyJ[\w-]{8,}+\.[\w.-]*+|(?:AKIA|ASIA|ABIA|ACCA)[A-Z\d]{16}\b|SK[\da-f]{32}\b|key-[\da-f]{32}\b"
    r"|[\w~.]{3}\dQ~[\w~.-]{31,34}|\w{14}\.atlasv1\.[\w=-]{60,}+"
)
_SHELL_WORD = r""""([^"]*+)"?|'([^']*+)'?|((?>(?:[^\s"']++|"[^"]*+"(?!\w)|'[^']*+'(?!\w))+))"""
# A message may quote a whole command, or the list of its words.
_BARE_WORD = r"""[^\s"',\[\]]++"""
_INSERT = r"(?is)\(([^()]{1,500}+)\)\s*+values\s*+\("
_SQL_VALUE = r"\s*+(?:'((?>(?:''|[^'])*))'?|[^,()']*+(?:\([^()]*+\))?)\s*+,?"

# A name and a separator, as in a query, a connection string, a command line, a header or JSON.
_NAMED = r"""(?x)(?<![\w.-])([\w.-]{2,100}+)(
    ["']?\ *+=>\ *+ | (?:]|%5[Dd])?=(?:\ (?=["']))? | \\*+["']\ ?:\s*+ | :[\ \t]*+ | (?:["']]?)?\ ++==?\ *+
  | \ ++(?:is\ )?
)"""
# It may be the argument of a call, such as `md5`. The first kind is in JSON that is itself inside a string.
_QUOTED = r"""(?xs)(?:[\w.]{1,40}+\(\s*+){0,3}(?:
    \\++"((?>(?:[^\\"]|\\++(?!"))*)) | b?"((?>(?:\\.|[^"])*)) | [bNE]?'([^']*+))"""
_GROUP = r"""\{(?![\w.]*+\})|\[\s*+\\*+["'{\[]"""
_BRACKET_OR_STRING = r"""[\[\]{}]|'[^']*+'?|"[^"]*+"?"""
_NESTING = {"[": 1, "{": 1, "]": -1, "}": -1}
_VALUE_AFTER = {
    "=": r"""(?i:basic |bearer |token )?[^\s&;"']++""",
    ";": r"""[^\r\n;"']++""",  # In a connection string, a value may have spaces.
    ":": r"""[^\r\n]++""",
}
_WORD = r"""[^\s"'&;,<>()\[\]{}]{1,300}+"""
_NOT_WORTH_HIDING = r"""[\d.]{1,5}[,}]?(?![^\s&;"'])|(?i:none|null|true|false)\b|<masked>"""
# What a template, a shell or a query has in place of a value.
PLACEHOLDER = r"%(?:\(\w{1,100}+\))?[sdr]|\$?\{[\w.!:]{0,100}+\}|\$[A-Z_]{1,100}+\b|\$\d\b|\A:[a-z_]++\Z|\0"


def mask_forms(text: str, found: Callable[[str], object] = lambda secret: None) -> str:
    """Hides the secrets that `text` has by their form, and passes each to `found`."""
    spans = form_spans(text)
    for start, end in spans:
        found(text[start:end])
    return covered(text, spans)


def form_spans(text: str) -> list[Span]:
    if len(text) < 6 or compiled(r"[\w.-]{0,18}").fullmatch(text):  # Most names of tasks end here.
        return []
    finders = _forms, _keys, _basic, _arguments, _inserted, _paired, _named
    spans = [span for find in finders for span in find(text)]
    return [(start, end) for start, end in spans if start < end and not is_a_template(text[start:end])]


def covered(text: str, spans: Iterable[Span], cover: Callable[[str], str] = lambda secret: MASK) -> str:
    """The text with a cover in place of each span. Those that overlap get one between them."""
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start < merged[-1][1]:
            start, end = merged[-1][0], max(merged.pop()[1], end)
        merged.append((start, end))
    parts, done = [], 0
    for start, end in merged:
        parts += [text[done:start], cover(text[start:end])]
        done = end
    return "".join(parts) + text[done:]


def is_a_template(text: str) -> bool:
    """Whether it only stands for a secret, as `%s` and `Bearer {token}` do."""
    rest, count = compiled(PLACEHOLDER).subn("", without_scheme(text))
    return text == "?" or (count > 0 and not any(map(str.isalnum, rest)))


def without_scheme(text: str) -> str:
    scheme = compiled(r"(?i)(?:bearer|basic|token) +").match(text)
    return text[scheme.end() :] if scheme else text


def _forms(text: str) -> Iterator[Span]:
    lowered = text.lower()
    for clues, pattern in _FORMS.items():
        if any(clue in lowered for clue in clues):
            for match in compiled(pattern).finditer(text):
                name, secret = match.groupdict().get("name"), match[match.lastindex or 0]
                is_sure = match.lastgroup != "guess" or looks_made_up(secret)
                if is_sure and (name is None or is_secret(name, secret)) and not secret.isspace():
                    yield match.span(match.lastindex or 0)


def _keys(text: str) -> Iterator[Span]:
    for word in compiled(_LONG_WORD).finditer(text):
        if whole := compiled(_WHOLE_KEY).match(text, *word.span()):
            yield whole.span()
        elif word[0].startswith(_KEY_STARTS):
            rest = word[0].removeprefix(next(filter(word[0].startswith, _KEY_STARTS)))
            if looks_made_up(rest) or compiled(r"[A-Za-z\d]{24}").search(rest):
                yield word.start(), word.start() + len(word[0].rstrip("."))


def _basic(text: str) -> Iterator[Span]:
    """Only what decodes to a user and a password tells HTTP's `Basic` from the English word."""
    for match in compiled(r"\b[Bb]asic ([A-Za-z\d+/]{4,}+)=*+").finditer(text) if "asic " in text else ():
        decoded = binascii.a2b_base64(match[1][: len(match[1]) // 4 * 4])
        if b":" in decoded and decoded.isascii() and decoded.decode().isprintable():
            yield match.start(1), match.end()


def _arguments(text: str) -> Iterator[Span]:
    if text.startswith("-") or " -" in text or "'-" in text or '"-' in text:
        for pattern in _SHELL_WORD, _BARE_WORD:
            yield from _secrets_among([*compiled(pattern).finditer(text)], text)


def _secrets_among(words: list[re.Match[str]], text: str) -> Iterator[Span]:
    spans = [each.span(each.lastindex or 0) for each in words]
    for index, offset in secret_words([text[start:end] for start, end in spans]):
        start, end = spans[index]
        if index and words[index - 1][0] in ("-u", "--user"):  # The user's name can stay.
            offset = text.index(":", start) + 1 - start
        if not compiled(_NOT_WORTH_HIDING).match(text, start) or offset:
            yield start + offset, end


def _inserted(text: str) -> Iterator[Span]:
    """The values that an SQL statement puts in a secret's column, in its first row."""
    columns = compiled(_INSERT).search(text) if "insert " in text.lower() else None
    at = columns.end() if columns else 0
    for name in columns[1].split(",") if columns else ():
        if value := compiled(_SQL_VALUE).match(text, at):
            at = value.end()
            if value[1] and is_secret(name, value[1]):
                yield value.span(1)


def _paired(text: str) -> Iterator[Span]:
    """A value goes with the name before it in its record, or if there is none, with the name after it."""
    fields = [*compiled(_FIELD).finditer(text)] if compiled(r"(?i)name|key").search(text) else []
    names = [None, *(each["name"] for each in fields), None]
    for field, before, after in zip(fields, names, names[2:], strict=False):
        if field.lastindex and not field["name"] and is_secret(before or after, field[field.lastindex]):
            yield field.span(field.lastindex)


def _named(text: str) -> Iterator[Span]:
    done = 0
    for match in compiled(_NAMED).finditer(text):
        in_query = text.endswith(("?", "&"), 0, match.start()) and match[1].lower() in _SECRET_PARAMETERS
        name = "secret" if in_query else match[1]
        if match.start() >= done and secrecy(name):
            start, done = _value_after(match, name) or (0, done)
            if start and is_secret(name, text[start:done]):
                yield start, done


def _value_after(match: re.Match[str], name: str) -> Span | None:
    text, at = match.string, match.end()
    kind = next((each for each in "=:" if each in match[2]), " ")
    quote = text[match.start() - 1 : match.start()]
    if quote in ("'", '"') and quote not in match[2] and text.startswith(quote, at):
        return None  # The name is only spoken of, as in "it has no 'password=' in it".
    quoted = compiled(_QUOTED).match(text, at, at + _LONGEST_GUESS)
    if kind == " " or not looks_secret(name) or (kind == ":" and not quoted and not _is_a_header(match)):
        # Prose, such as "bad token: expected a name", hides only a word that looks made up.
        word = quoted or compiled(_WORD).match(text, at)
        is_named = looks_secret(name) or kind != " "
        start, end = word.span(word.lastindex or 0) if word and is_named else (at, at)
        return (start, end) if looks_made_up(text[start:end]) else None
    if quoted := compiled(_QUOTED).match(text, at):
        return quoted.span(quoted.lastindex or 0)
    if compiled(_GROUP).match(text, at):
        return at + 1, _closing_bracket(text, at)
    kind = ";" if kind == "=" and text.endswith(";", 0, match.start()) else kind
    if compiled(_NOT_WORTH_HIDING).match(text, at) or not (
        value := compiled(_VALUE_AFTER[kind]).match(text, at)
    ):
        return None
    closing = text.find(quote, *value.span()) if quote in ("'", '"') else -1
    return at, closing if closing > 0 else value.end()


def _closing_bracket(text: str, opening: int) -> int:
    """Its index, or the end of a text that is cut off."""
    depth = 0
    for token in compiled(_BRACKET_OR_STRING).finditer(text, opening):
        depth += _NESTING.get(token[0], 0)
        if not depth:
            return token.start()
    return len(text)


def _is_a_header(name: re.Match[str]) -> bool:
    """Whether the name is a key in quotes, or starts its line."""
    start = name.start()
    before = name.string[max(start - _DEEPEST_INDENT, 0) : start]
    return not start or before.endswith(('"', "'", "-H ")) or before.rstrip(" \t-").endswith(("\r", "\n"))

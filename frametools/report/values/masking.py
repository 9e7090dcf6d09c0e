"""Recognises secrets by the name that they are stored under."""

from __future__ import annotations

import re
from typing import Any

from frametools.report.values.passive import is_a

MASK = "<masked>"

_LONGEST_NAME = 200
_CAMEL_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])")
# `token` must end a word, or `tokens` and `tokenizer` would hide half of a parser's variables.
_SECRET_NAME = re.compile(
    r"passw(or)?d|pass.?phrase|secret(?!ar)|credential|authori[sz]ation|cookie|session.?id"
    r"|token(?![a-z])|(access|api|auth|bearer|refresh).?tokens"
    r"|(access|api|encryption|private|signing).?key|(?<![a-z])(auth|jwt|pass|pwd)(?![a-z])"
)
_URL_PASSWORD = re.compile(r"(://[^/\s:@]*:)[^/\s]+@")


def looks_secret(name: Any) -> bool:
    if is_a(name, str):
        text = str.__getitem__(name, slice(_LONGEST_NAME))
    elif is_a(name, bytes):
        text = bytes.__getitem__(name, slice(_LONGEST_NAME)).decode("latin-1")
    else:
        return False
    return _SECRET_NAME.search(_CAMEL_HUMP.sub("_", text).lower()) is not None


def mask_url_passwords(text: str) -> str:
    return _URL_PASSWORD.sub(rf"\1{MASK}@", text) if "://" in text else text

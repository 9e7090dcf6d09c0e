"""Builds self-contained HTML pages, in which text is escaped unless it came from `tag`."""

from __future__ import annotations

import html
import re
from pathlib import Path

from frametools.location import SourceLocation, inert

_STYLE = Path(__file__).with_name("page.css").read_text(encoding="ascii")
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"  # the page can neither run nor load anything


class Markup(str):
    """HTML whose text is already escaped."""


def tag(name: str, *children: str, **attributes: str | bool) -> Markup:
    """An element. Write `class_` for `class`; an attribute that is False is left out."""
    settings = "".join(
        f" {key.rstrip('_')}" + ("" if value is True else f'="{_escape(value)}"')
        for key, value in attributes.items()
        if value is not False
    )
    inside = "".join(child if type(child) is Markup else _escape(child) for child in children)
    return Markup(f"<{name}{settings}>{inside}</{name}>")


def source(location: SourceLocation) -> Markup:
    """The source at `location`, with the span marked."""
    parts: list[str] = []
    for before, span, after in location.excerpt():
        parts += [before, tag("mark", span) if span else "", after, "\n"]
    return tag("pre", *parts[:-1]) if parts else Markup()


def page(title: str, *body: str, style: str = "") -> str:
    """A whole document, in ASCII so that it survives any file's encoding."""
    head = Markup(
        f'<meta charset="utf-8"><meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        f'<meta name="viewport" content="width=device-width, initial-scale=1"><style>{_STYLE}{style}</style>'
    )
    document = tag("html", tag("head", head, tag("title", title)), tag("body", *body), lang="en")
    return f"<!doctype html>\n{document}\n".encode("ascii", "xmlcharrefreplace").decode()


def fragment(*body: str, style: str = "") -> str:
    """One element for another page, such as a notebook. Its rules are nested, so they reach nothing else."""
    rules = re.sub(r"(?m)^(\s*)(:root|body) \{", r"\1& {", _STYLE + style)
    sheet = Markup(f"<style>.frametools {{\n{rules}& {{ margin: 0; padding: .75rem; }}\n}}</style>")
    return tag("div", sheet, *body, class_="frametools")


def _escape(text: str) -> str:
    return html.escape("\n".join(map(inert, text.split("\n"))))

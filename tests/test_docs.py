"""Every Python block of the manual runs, in order with the earlier blocks of its page."""

import re

import pytest

from tests.processes import ROOT, python

PAGES = [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/**/*.md"))]


def program_of(markdown):
    """The page with all but its Python blanked out, so that a traceback gives the page's line numbers."""
    lines, language, indent = [], None, ""
    for line in markdown.splitlines():
        is_fence = line.lstrip().startswith("```")
        if is_fence:
            language = line.strip().strip("`").strip() if language is None else None
            indent = line[: line.index("`")]
        lines.append(line.removeprefix(indent) if language in ("python", "py") and not is_fence else "")
    assert language is None, "a block is never closed"
    return "\n".join(lines) + "\n"


def run(markdown, folder):
    path = folder / "page.py"  # a real file, so that reports can quote its lines
    path.write_text(program_of(markdown), encoding="utf-8")
    return python(path, cwd=folder)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if program_of(page.read_text("utf-8")).strip()],
    ids=lambda page: page.name,
)
def test_page(page, tmp_path):
    done = run(page.read_text("utf-8"), tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_broken_block_is_caught_at_its_line(tmp_path):
    done = run("```python\nx = 0\n```\n```sh\nmake x\n```\n- item\n  ```python\n  1 / x\n  ```\n", tmp_path)
    assert done.returncode == 1
    assert "line 9" in done.stderr and "ZeroDivisionError" in done.stderr


def test_every_link_leads_somewhere():
    def anchors(page):
        headings = re.findall(r"(?m)^#+ (.+)", page.read_text("utf-8"))
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    for page in [*PAGES, ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md"]:
        for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (page.name, path, anchor)


def test_every_path_in_the_project_that_is_named_exists():
    """A page may leave out the folders that a path begins with."""
    folders = ("frametools", "tests", "benchmarks", "cdefs", "docs", "examples")
    known = [
        path.as_posix() + ("/" if path.is_dir() else "")
        for top in folders
        for path in (ROOT / top).rglob("*")
    ]
    known += [f"{(ROOT / top).as_posix()}/" for top in folders]
    sources = [path for path in (ROOT / "frametools").rglob("*.py") if "_layout_" not in path.name]
    named = [
        (file.name, path)
        for file in [*PAGES, ROOT / "CONTRIBUTING.md", *sources]
        for path in re.findall(
            r"(?<![\w/.<-])((?:[a-z_]+/)+(?:\w+\.(?:py|md)\b|(?=`)))", file.read_text("utf-8")
        )
    ]
    assert len(named) > 100
    assert [
        (name, path) for name, path in named if not any(each.endswith(f"/{path}") for each in known)
    ] == []

"""Runs every benchmark, each in a process of its own, and draws the chart that the docs show."""

import json
import os
import subprocess
import sys
import tempfile
from html import escape
from pathlib import Path

HERE = Path(__file__).resolve().parent
CHART = HERE.parent / "docs" / "speeding-up" / "backends.svg"
COLOURS = {"NumPy": "#9aa4ae", "numexpr": "#e69f00", "fused": "#0072b2", "llvm": "#009e73"}
WIDTH, MARGIN, PANEL, BAR = 860, 170, 345, 13


def text(x, y, words, **attributes):
    more = "".join(f' {name.replace("_", "-")}="{value}"' for name, value in attributes.items())
    return f'<text x="{x:.0f}" y="{y:.0f}"{more}>{escape(words)}</text>'


def box(x, y, width, height, colour):
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.1f}" height="{height}" fill="{colour}"/>'


def chart(figures):
    """Two panels of bars, speed and memory, with a group for each kernel."""
    rows = figures["large"]
    labels = [label for label in COLOURS if all(label in row["speed"] for row in rows.values())]
    pitch, top = BAR * (len(labels) + 1), 76
    height = top + pitch * len(rows)
    title = f"{figures['elements']:,} elements, {figures['threads']} threads"
    parts = [f"<title>{title}</title>", box(0, 0, WIDTH, height, "white"), text(12, 26, title, font_size=15)]
    for n, label in enumerate(labels):
        x = WIDTH - 95 * (len(labels) - n)
        parts += [box(x, 15, 12, 12, COLOURS[label]), text(x + 18, 26, label)]
    for n, name in enumerate(rows):
        parts.append(text(MARGIN - 10, top + n * pitch + BAR * len(labels) / 2 + 4, name, text_anchor="end"))
    panels = {
        "speed": ("Speed, relative to NumPy (more is better)", "{:.1f}x"),
        "memory": ("Peak memory, MB (less is better)", "{:.0f}"),
    }
    for column, (measure, (heading, style)) in enumerate(panels.items()):
        left = MARGIN + column * PANEL
        scale = (PANEL - 60) / max(value for row in rows.values() for value in row[measure].values())
        parts.append(text(left, top - 14, heading, font_weight="bold"))
        for n, row in enumerate(rows.values()):
            for place, label in enumerate(labels):
                y, value = top + n * pitch + place * BAR, row[measure][label]
                parts.append(box(left, y, max(value * scale, 1), BAR - 2, COLOURS[label]))
                parts.append(text(left + value * scale + 5, y + BAR - 3, style.format(value), font_size=11))
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}"'
    return "\n".join([f'{head} font-family="sans-serif" font-size="13" fill="#1f2328">', *parts, "</svg>\n"])


def main():
    paths = [str(HERE.parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    failed = []
    with tempfile.TemporaryDirectory() as folder:
        figures = Path(folder, "figures.json")
        for script in sorted(HERE.glob("bench_*.py")):
            print(f"\n== {script.name}", flush=True)
            options = ["--figures", figures] if script.stem == "bench_backends" else []
            if subprocess.run([sys.executable, script, *options], env=environment).returncode:
                failed.append(script.name)
        if figures.exists():
            CHART.write_text(chart(json.loads(figures.read_text("utf-8"))), encoding="utf-8")
            print(f"\nDrew {CHART}")
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()

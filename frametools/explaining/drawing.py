"""Draws a graph as SVG, one row for each step in the order in which they run.

Each value has a lane, which runs down from the step that makes it and bends into each step that uses it:

    o        x
    | o      w
    o-'      t = x @ w
    o        y = np.tanh(t)

Unlike a layered drawing, this stays narrow however long the graph is, keeps the order of writes, and lets
each row stand beside its line of source.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from frametools.explaining.steps import Step
from frametools.report.writers.page import Markup, tag

ROW = 26  # pixels; explaining.css gives a line of source the same height
_LANE, _BEND, _MARGIN, _INDENT = 16, 9, 20, 18
_CHARACTER = 7.3  # the width of one, at 12 pixels
_LONGEST_CODE = 64
_MOST_LANES = 16  # further values go without a line, and are found by name
_COLOURS = 6


class Row(NamedTuple):
    step: Step
    depth: int
    height: int  # in rows, with its body


@dataclass
class _Lane:
    first: int
    last: int
    column: int | None = None
    colour: int = 0


def rows_of(steps: list[Step], depth: int = 0) -> list[Row]:
    rows = []
    for step in steps:
        body = rows_of(step.body, depth + 1)
        rows += [Row(step, depth, 1 + len(body)), *body]
    return rows


def draw(rows: list[Row]) -> Markup:
    return _Drawing(rows).svg()


class _Drawing:
    def __init__(self, rows: list[Row]) -> None:
        self.rows = rows
        self.lanes: dict[str, _Lane] = {}
        for index, row in enumerate(rows):
            for name in row.step.reads + row.step.sets:
                self.lanes.setdefault(name, _Lane(index, index)).last = index
        self.columns = list(self._assign_columns())
        used = [*self.columns, *(lane.column or 0 for lane in self.lanes.values())]
        self.left = _x(max(used)) + _MARGIN
        self.width = self.left + max(map(_label_width, rows)) + _MARGIN

    def _assign_columns(self) -> Iterator[int]:
        """Gives each lane the leftmost free column, and yields the column of each row's dot."""
        busy_until = [-1] * _MOST_LANES
        colours = itertools.cycle(range(_COLOURS))
        for index, row in enumerate(self.rows):
            lanes = [self.lanes[name] for name in row.step.sets]
            taken = {lane.column for lane in lanes}
            free = (column for column, last in enumerate(busy_until) if last <= index and column not in taken)
            for lane in lanes:
                if lane.first == index:
                    lane.column, lane.colour = next(free, None), next(colours)
                    if lane.column is not None:
                        busy_until[lane.column] = lane.last
            column = lanes[0].column if lanes else next(free, None)
            yield _MOST_LANES if column is None else column

    def svg(self) -> Markup:
        height = ROW * len(self.rows)
        return tag(
            "svg",
            *(self._region(index, row) for index, row in enumerate(self.rows) if row.height > 1),
            *self._lines(),
            *map(self._node, range(len(self.rows))),
            role="img",
            style=f"width:{self.width}px;height:{height}px",
            **{"aria-label": f"A graph of {len(self.rows):,} steps"},
        )

    def _region(self, index: int, row: Row) -> Markup:
        inset, height = 4 + 3 * row.depth, min(row.height, len(self.rows) - index) * ROW
        box = _numbers(x=inset, y=index * ROW + 1, width=self.width - 2 * inset, height=height - 2, rx=8)
        return tag("rect", class_=f"region {row.step.kind}", **box)

    def _lines(self) -> Iterator[Markup]:
        paths: dict[str, list[str]] = {name: [] for name in self.lanes}
        for index, row in enumerate(self.rows):
            x, y = _x(self.columns[index]), _y(index)
            for name in dict.fromkeys(row.step.reads + row.step.sets):
                if (column := self.lanes[name].column) is not None:
                    paths[name].append(_link(_x(column), x, y, self.lanes[name].first == index))
        for name, lane in self.lanes.items():
            if lane.column is not None and lane.last > lane.first:
                trunk = f"M{_x(lane.column)} {_y(lane.first) + _BEND}V{_y(lane.last) - _BEND}"
                yield tag(
                    "path", tag("title", name), class_=f"c{lane.colour}", d=trunk + "".join(paths[name])
                )
        yield from self._returns()

    def _returns(self) -> Iterator[Markup]:
        """A dashed line takes each carried value back up to the head of its loop."""
        for head, row in enumerate(self.rows):
            if row.step.kind != "loop":
                continue
            body = enumerate(self.rows[head + 1 : head + row.height], head + 1)
            ends = {
                name: end for end, inner in body if inner.step.kind == "carry" for name in inner.step.sets
            }
            for name, end in ends.items():
                lane = self.lanes[name]
                if lane.first < head and lane.column is not None:
                    path = f"M{_x(lane.column)} {_y(end)}q-7 0 -7 -7V{_y(head) + 7}q0 -7 7 -7"
                    title = tag("title", f"{name} is carried to the next pass")
                    yield tag("path", title, class_=f"back c{lane.colour}", d=path)

    def _node(self, index: int) -> Markup:
        step, depth, _ = self.rows[index]
        x, y = _x(self.columns[index]), _y(index)
        left, code = self.left + depth * _INDENT, _clipped(step.code)
        colour = f"c{self.lanes[step.sets[0]].colour}" if step.sets else "plain"
        right = left + _text_width(code)
        return tag(
            "g",
            tag("title", step.code),
            tag("path", class_="leader", d=f"M{x + 7} {y}H{left}"),
            tag("rect", **_numbers(x=left, y=y - 10, width=right - left, height=20, rx=5)),
            tag("circle", class_=colour, **_numbers(cx=x, cy=y, r=4)),
            tag("text", code, **_numbers(x=left + 7, y=y + 4)),
            tag("text", step.type, class_="type", **_numbers(x=right + 8, y=y + 4)) if step.type else "",
            class_=step.kind,
        )


def _link(lane: int, dot: int, y: int, starts: bool) -> str:
    """Joins a dot to a lane: to the part below it if the lane starts here, or else to the part above."""
    end = y + _BEND if starts else y - _BEND
    bend = min(lane + _BEND, dot) if dot > lane else max(lane - _BEND, dot)
    return f"M{lane} {end}Q{lane} {y} {bend} {y}H{dot}"


def _x(column: int) -> int:
    return _MARGIN + 4 + column * _LANE


def _y(index: int) -> int:
    return index * ROW + ROW // 2


def _clipped(code: str) -> str:
    return code if len(code) <= _LONGEST_CODE else code[: _LONGEST_CODE - 3] + "..."


def _text_width(text: str) -> int:
    return round(len(text) * _CHARACTER) + 14


def _label_width(row: Row) -> int:
    return row.depth * _INDENT + _text_width(_clipped(row.step.code) + row.step.type)


def _numbers(**attributes: int) -> dict[str, str]:
    return {name: str(value) for name, value in attributes.items()}

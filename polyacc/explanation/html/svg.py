"""A slice of a nest's iterations, drawn."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from html import escape

#: A row and a column.
Cell = tuple[int, int]

_PITCH = 34
_RADIUS = 4.5
_HEAD = 6
_TOP = 40
_CHARACTER = 7
#: An arrow that spans more cells than this is drawn for the focus alone.
_SHORT = 2
_KINDS = {
    "flow": "reads what it wrote",
    "reduction": "updates the same element",
    "false": "overwrites what it used",
}


@dataclass(frozen=True, slots=True)
class Row:
    value: int | None
    #: Where an iteration of the outer loop has several inner loops: the line of this one.
    line: int | None


@dataclass(frozen=True, slots=True)
class Dot:
    cell: Cell
    #: Its number along each coordinate that is tiled.
    tile: tuple[int | None, ...]
    #: Whether it is in the same step of the schedule as the focus.
    is_in_step: bool


@dataclass(frozen=True, slots=True)
class Arrow:
    source: Cell
    sink: Cell
    #: "flow", "reduction" or "false".
    kind: str

    @property
    def length(self) -> int:
        return max(abs(a - b) for a, b in zip(self.source, self.sink, strict=True))


@dataclass(frozen=True, slots=True)
class Picture:
    line: int
    #: The variables of the two loops. A single loop runs across.
    down: str | None
    across: str
    rows: tuple[Row, ...]
    columns: Mapping[int, int]
    #: The values of the other loops, as in "k = 4".
    fixed: tuple[str, ...]
    #: Whether it rests on a made-up value for a size that only the running code knows.
    is_supposed: bool
    dots: tuple[Dot, ...]
    arrows: tuple[Arrow, ...]
    #: A dot near the middle.
    focus: Cell
    #: The tiles in words, if there are any.
    tiling: str


def figure(picture: Picture) -> str:
    needed = _needed(picture.arrows)
    arrows = [each for each in needed if each.length <= _SHORT or each.sink == picture.focus]
    labels = [_row_label(row) for row in picture.rows]
    left = _CHARACTER * max(map(len, labels)) + (34 if picture.down else 10)
    width, height = _PITCH * (max(picture.columns) + 1), _PITCH * len(picture.rows)
    shapes = [*_axes(picture, labels, left, width, height), *_tiles(picture.dots), *map(_arrow, arrows)]
    shapes += [_dot(*_centre(dot.cell), dot.is_in_step) for dot in picture.dots]
    title = _title(picture)
    full_width, full_height = left + width + 4, _TOP + height + 4
    return (
        f"<figure><figcaption>{title}</figcaption>\n"
        f'<svg role="img" aria-label="{title}" width="{full_width}" '
        f'viewBox="{-left} {-_TOP} {full_width} {full_height}">\n{"".join(shapes)}\n</svg>\n'
        f'<ul class="legend">{"".join(_legend(picture, arrows, len(arrows) < len(needed)))}</ul></figure>'
    )


def _needed(arrows: Sequence[Arrow]) -> list[Arrow]:
    """Leaves out each dependence, other than a flow, that the rest imply."""
    kept = {(each.source, each.sink): each for each in sorted(arrows, key=lambda each: each.kind != "false")}
    following: dict[Cell, set[Cell]] = defaultdict(set)
    for source, sink in kept:
        following[source].add(sink)
    reached: dict[Cell, set[Cell]] = defaultdict(set)
    for cell in sorted(following, reverse=True):
        reached[cell] = {later for near in following[cell] for later in (near, *reached[near])}
    return [
        arrow
        for arrow in kept.values()
        if arrow.kind == "flow" or not any(arrow.sink in reached[near] for near in following[arrow.source])
    ]


def _title(picture: Picture) -> str:
    loops = " and ".join(filter(None, (picture.down, picture.across)))
    where = f", where {', '.join(picture.fixed)}" if picture.fixed else ""
    supposed = " (with a made-up value for a size that depends on the data)" * picture.is_supposed
    return escape(f"Some iterations of {loops} in the nest at line {picture.line}{where}{supposed}")


def _row_label(row: Row) -> str:
    value = "" if row.value is None else str(row.value)
    return value if row.line is None else f"{value}, line {row.line}"


def _centre(cell: Cell) -> tuple[float, float]:
    return (cell[1] + 0.5) * _PITCH, (cell[0] + 0.5) * _PITCH


def _axes(picture: Picture, labels: Sequence[str], left: int, width: int, height: int) -> Iterator[str]:
    yield f'<text class="name" x="{width / 2}" y="-26" text-anchor="middle">{escape(picture.across)}</text>'
    if picture.down:
        turn = f"translate({14 - left} {height / 2}) rotate({-90 * (len(picture.down) > 2)})"
        yield f'<text class="name" transform="{turn}" text-anchor="middle">{escape(picture.down)}</text>'
    every = math.ceil((max(len(str(value)) for value in picture.columns.values()) * _CHARACTER + 4) / _PITCH)
    for column, value in picture.columns.items():
        if column % every == 0:
            yield f'<text x="{_centre((0, column))[0]}" y="-8" text-anchor="middle">{value}</text>'
    for row, label in enumerate(labels):
        yield f'<text x="-8" y="{_centre((row, 0))[1] + 4}" text-anchor="end">{label}</text>'


def _tiles(dots: Sequence[Dot]) -> Iterator[str]:
    tiles = {dot.cell: dot.tile for dot in dots if dot.tile}
    shades, edges = ["", ""], ""
    for (row, column), tile in tiles.items():
        x, y = column * _PITCH, row * _PITCH
        shades[sum(filter(None, tile)) % 2] += f"M{x} {y}h{_PITCH}v{_PITCH}h-{_PITCH}z"
        edges += f"M{x} {y}h{_PITCH}" * (tiles.get((row - 1, column), tile) != tile)
        edges += f"M{x} {y}v{_PITCH}" * (tiles.get((row, column - 1), tile) != tile)
    for style, path in zip(("tile", "tile odd", "edge"), (*shades, edges), strict=True):
        if path:
            yield f'<path class="{style}" d="{path}"/>'


def _dot(x: float, y: float, is_in_step: bool) -> str:
    return f'<circle class="dot{" step" * is_in_step}" cx="{x:g}" cy="{y:g}" r="{_RADIUS}"/>'


def _arrow(arrow: Arrow) -> str:
    """It bends where it would run through other dots."""
    crosses_dots = math.gcd(*(a - b for a, b in zip(arrow.source, arrow.sink, strict=True))) > 1
    start, end = (complex(*_centre(cell)) for cell in (arrow.source, arrow.sink))
    return _curve(start, end, _PITCH * 0.7 * crosses_dots, arrow.kind)


def _curve(start: complex, end: complex, bend: float, kind: str) -> str:
    """The head is drawn, since a marker needs an id that no other picture in a notebook has."""

    def unit(vector: complex) -> complex:
        return vector / abs(vector)

    def spelled(*points: complex) -> str:
        return " ".join(f"{point.real:.1f} {point.imag:.1f}" for point in points)

    control = (start + end) / 2 - 1j * bend * unit(end - start)
    heading = unit(end - control)
    tip = end - heading * (_RADIUS + 2)
    base = tip - heading * _HEAD
    line = f"M{spelled(start + unit(control - start) * (_RADIUS + 2))}Q{spelled(control, base)}"
    head = spelled(tip, base + 0.4j * _HEAD * heading, base - 0.4j * _HEAD * heading)
    return f'<g class="{kind}"><path d="{line}"/><polygon points="{head}"/></g>'


def _legend(picture: Picture, arrows: Sequence[Arrow], has_more: bool) -> Iterator[str]:
    def item(shape: str, words: str) -> str:
        return f'<li><svg width="30" height="12" aria-hidden="true">{shape}</svg> {escape(words)}</li>'

    if count := sum(dot.is_in_step for dot in picture.dots):
        words = "one step of the schedule: " + (
            "these may run at once" if count > 1 else "no other of these runs with it"
        )
        yield item(_dot(15, 6, is_in_step=True), words)
    for kind, words in _KINDS.items():
        if any(arrow.kind == kind for arrow in arrows):
            yield item(_curve(-5 + 6j, 35 + 6j, 0, kind), f"{kind} dependence: a later iteration {words}")
    if has_more:
        yield item("", "long dependences are drawn for one iteration at most")
    if not picture.arrows:
        yield item("", "no dependence joins two of these iterations")
    if picture.tiling:
        shape = '<path class="tile" d="M0 0h15v12H0z"/><path class="tile odd" d="M15 0h15v12H15z"/>'
        yield item(f'{shape}<path class="edge" d="M15 0v12"/>', f"tiles: {picture.tiling}")

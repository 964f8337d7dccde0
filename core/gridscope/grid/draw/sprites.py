"""How the common objects and agents look, and the decals that are drawn over the map's tiles."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Generic

from gridscope.arrays.tree import Array
from gridscope.errors import PluginError
from gridscope.grid.draw.pen import INK, SHADOW, Pen, color_of
from gridscope.grid.state import OFFSETS, GridStateT

_GOLD, _DARK_GOLD = "#f6c935", "#8a6410"
_WHOLE = (0, 0, 1, 1)
# Where a held item's centre lies, by facing. It leaves the face and the hat in view.
_HANDS = ((0.74, 0.7), (0.74, 0.75), (0.26, 0.7), (0.74, 0.58))


@dataclass(frozen=True)
class Decal(Generic[GridStateT]):
    """A drawing on some cells, which shows a part of the state that the maps do not hold.

    Pixel observations draw each of its looks once, and then only look them up. So give each
    independent fact a decal of its own, rather than numbering every combination.

    Args:
        sprite: `sprite(pen, look)` draws one look, in plain Python. Look 0 is never drawn.
        count: how many looks there are, counting 0.
        looks: `looks(state)` gives a look for each of `cells`, or without them a (height, width)
            map of looks. It is a rule, so it must work in compiled code.
        cells: `cells(state)` gives flat cells, with `world.n_cells` for nowhere. Where several
            entries that are drawn share a cell, the last is shown.
    """

    sprite: Callable[[Pen, int], None]
    count: int
    looks: Callable[[GridStateT], Array]
    cells: Callable[[GridStateT], Array] | None = None

    def __post_init__(self) -> None:
        functions = self.sprite, self.looks, self.looks if self.cells is None else self.cells
        if not (all(map(callable, functions)) and isinstance(self.count, Integral)):
            raise PluginError(
                "Call it as Decal(sprite, count, looks, cells=None), with a whole number as "
                "`count` and functions as the rest."
            )
        if self.count < 1:
            raise PluginError(f"A decal's count includes look 0, so it cannot be {self.count}.")


def nothing(pen: Pen, state: int) -> None:
    """Leave the floor as it is."""


def floor(pen: Pen) -> None:
    pen.rectangle(_WHOLE, "#ddd5c4")
    pen.rectangle((0.016, 0.016, 0.98, 0.98), "#f1ebdd", radius=0.04)


def wall(pen: Pen, state: int) -> None:
    pen.rectangle(_WHOLE, "#3c4252")
    for row in range(4):
        for left in (0, 0.5) if row % 2 else (-0.25, 0.25, 0.75):
            top, start, end = row / 4, max(0, left + 0.016), min(1, left + 0.48)
            pen.rectangle((start, top + 0.016, end, top + 0.23), "#565e72")
            pen.rectangle((start, top + 0.016, end, top + 0.04), "#646d83")


def counter(pen: Pen, state: int) -> None:
    pen.rectangle(_WHOLE, "#8f6239")
    pen.rectangle((0.016, 0.05, 0.98, 0.98), "#ad7c4b", radius=0.05)
    pen.rectangle((0.016, 0.016, 0.98, 0.91), "#cfa06a", radius=0.05)
    for y in (0.31, 0.61):
        pen.rectangle((0.016, y, 0.98, y + 0.012), "#c3925b")


def key(pen: Pen, state: int) -> None:
    for color, width in ((_DARK_GOLD, 0.14), (_GOLD, 0.08)):
        pen.line([(0.42, 0.47), (0.83, 0.47), (0.83, 0.65)], color, width=width)
        pen.line([(0.67, 0.47), (0.67, 0.62)], color, width=width)
    pen.circle((0.29, 0.47), 0.19, _GOLD, outline=_DARK_GOLD)
    pen.circle((0.27, 0.47), 0.07, _DARK_GOLD)


def door(pen: Pen, state: int) -> None:
    locked, is_open = state == 0, state == 2
    frame, wood = "#54351b", "#a5693a"
    pen.rectangle(_WHOLE, None, outline=frame, width=0.07)
    if is_open:
        pen.polygon([(0.06, 0.06), (0.3, 0.16), (0.3, 0.84), (0.06, 0.94)], wood, outline=frame)
        pen.circle((0.23, 0.52), 0.035, _GOLD)
        return
    pen.rectangle((0.06, 0.06, 0.94, 0.94), wood)
    for top, bottom in ((0.16, 0.44), (0.56, 0.84)):
        pen.rectangle((0.2, top, 0.72, bottom), "#935b2f", radius=0.03, outline="#7a4a24")
    if locked:
        pen.rectangle((0.37, 0.22, 0.63, 0.6), None, radius=0.13, outline="#e8e8ee", width=0.06)
        pen.rectangle((0.3, 0.43, 0.7, 0.76), _GOLD, radius=0.05, outline=_DARK_GOLD)
        pen.circle((0.5, 0.56), 0.045, INK)
        pen.line([(0.5, 0.56), (0.5, 0.66)], INK, width=0.04)
    else:
        pen.circle((0.82, 0.5), 0.065, _GOLD, outline=_DARK_GOLD, width=0.02)


def plain(pen: Pen, color: str, name: str, *, walkable: bool, portable: bool) -> None:
    """Stand in for a sprite: a mat, a token or a block, with the type's initial."""
    if walkable:
        pen.rectangle((0.08, 0.08, 0.92, 0.92), None, radius=0.2, outline=color, width=0.12)
    elif portable:
        pen.ellipse((0.22, 0.68, 0.78, 0.88), SHADOW)
        pen.circle((0.5, 0.5), 0.32, color, outline=INK)
    else:
        pen.rectangle((0.06, 0.06, 0.94, 0.94), color, radius=0.1, outline=INK)
    pen.circle((0.5, 0.5), 0.18, "#ffffffd0")
    pen.text((0.5, 0.5), name[0].upper(), INK, size=0.27)


def gauge(pen: Pen, part: float) -> None:
    """A bar along the bottom, which shows the state of an object that has no sprite."""
    pen.rectangle((0.12, 0.8, 0.88, 0.94), INK)
    if part > 0:
        pen.rectangle((0.14, 0.82, 0.14 + 0.72 * min(part, 1), 0.92), "white")


def mark(pen: Pen, slot: int, value: float | str, color: str) -> None:
    """Show an attribute: a share as a bar at the top, and a word as a dot at the bottom."""
    from PIL import ImageColor

    if not isinstance(value, str):
        top = 0.02 + 0.11 * (slot % 8)
        pen.rectangle((0.12, top, 0.88, top + 0.11), INK)
        if value > 0:
            pen.rectangle((0.14, top + 0.02, 0.14 + 0.72 * value, top + 0.09), color)
        return
    centre = 0.16 + 0.23 * (slot % 4), 0.83
    is_color = value.lower() in ImageColor.colormap
    pen.circle(centre, 0.15, value if is_color else "white", outline=INK, width=0.02)
    if not is_color:
        pen.text(centre, value[:2], INK, size=0.17)


def hands(pen: Pen, direction: int) -> Pen:
    """Return the pen for what an agent holds."""
    x, y = _HANDS[direction]
    return pen.within((x - 0.31, y - 0.31, x + 0.31, y + 0.31))


def pointer(pen: Pen, number: int, direction: int) -> None:
    """An arrowhead in the middle of the square."""
    down, right = OFFSETS[direction]
    corners = [
        (0.5 + ahead * right - aside * down, 0.5 + ahead * down + aside * right)
        for ahead, aside in ((0.26, 0), (-0.14, 0.36), (-0.14, -0.36))
    ]
    pen.polygon(corners, color_of(number), outline="white", width=0.08)


def facing_bar(pen: Pen, number: int, direction: int) -> None:
    """A bar on the edge that the agent faces. Unlike an arrowhead, it shows on a tiny tile."""
    down, right = OFFSETS[direction]
    x, y = 0.5 + 0.44 * right, 0.5 + 0.44 * down
    across, along = (0.06, 0.25) if right else (0.25, 0.06)
    pen.rectangle((x - across, y - along, x + across, y + along), color_of(number))

"""How the common objects and agents look."""

from gridscope.grid.pen import Pen
from gridscope.grid.state import OFFSETS

AGENT_COLORS = (
    "#2f7de1",
    "#1fa971",
    "#b455d6",
    "#e8772e",
    "#16a5b8",
    "#e0508c",
    "#8a9a1f",
    "#6b5fd3",
)
_INK = "#2b2a33"
_WHOLE = (0, 0, 1, 1)


def nothing(pen: Pen, state: int) -> None:
    """Leave the floor as it is."""


def floor(pen: Pen) -> None:
    pen.rectangle(_WHOLE, "#e6dfd1")
    pen.rectangle((0.02, 0.02, 0.98, 0.98), "#f3eee3", radius=0.04)


def wall(pen: Pen, state: int) -> None:
    pen.rectangle(_WHOLE, "#454b5a")
    for row in range(3):
        for left in (0, 0.5) if row % 2 else (-0.25, 0.25, 0.75):
            box = (left + 0.02, row / 3 + 0.02, left + 0.48, (row + 1) / 3 - 0.02)
            pen.rectangle(box, "#5c6476", radius=0.03)


def counter(pen: Pen, state: int) -> None:
    pen.rectangle(_WHOLE, "#a9794b")
    pen.rectangle((0.03, 0.03, 0.97, 0.94), "#c99a67", radius=0.06)


def key(pen: Pen, state: int) -> None:
    for color, width in (("#8a6410", 0.13), ("#f2c230", 0.08)):
        pen.line([(0.42, 0.5), (0.84, 0.5), (0.84, 0.68)], color, width=width)
        pen.line([(0.68, 0.5), (0.68, 0.65)], color, width=width)
    pen.circle((0.3, 0.5), 0.18, "#f2c230", outline="#8a6410")
    pen.circle((0.3, 0.5), 0.07, "#8a6410")


def door(pen: Pen, state: int) -> None:
    locked, is_open = state == 0, state == 2
    pen.rectangle(_WHOLE, None, outline="#5b3a1e", width=0.07)
    if is_open:
        pen.rectangle((0.05, 0.05, 0.22, 0.95), "#9a6234", outline="#5b3a1e")
        return
    pen.rectangle((0.06, 0.06, 0.94, 0.94), "#9a6234")
    for x in (0.35, 0.65):
        pen.line([(x, 0.06), (x, 0.94)], "#7c4c26", width=0.025)
    if locked:
        pen.arc((0.38, 0.26, 0.62, 0.62), 180, 360, "#e8e8ee", width=0.06)
        pen.rectangle((0.32, 0.44, 0.68, 0.74), "#f2c230", radius=0.05, outline="#8a6410")
        pen.circle((0.5, 0.58), 0.05, _INK)
    else:
        pen.circle((0.78, 0.52), 0.06, "#f2c230")


def plain(pen: Pen, color: str, name: str, *, walkable: bool, portable: bool) -> None:
    """Stand in for a sprite: a mat, a token or a block, with the type's initial."""
    if walkable:
        pen.rectangle((0.12, 0.12, 0.88, 0.88), None, radius=0.2, outline=color, width=0.1)
    elif portable:
        pen.circle((0.5, 0.5), 0.32, color, outline=_INK)
    else:
        pen.rectangle((0.06, 0.06, 0.94, 0.94), color, radius=0.1, outline=_INK)
    pen.circle((0.5, 0.5), 0.19, "#ffffffd0")
    pen.text((0.5, 0.5), name[0].upper(), _INK, size=0.3)


def agent(pen: Pen, number: int, direction: int) -> None:
    color = AGENT_COLORS[number % len(AGENT_COLORS)]
    dy, dx = OFFSETS[direction]

    def ahead(forward: float, side: float) -> tuple[float, float]:
        return 0.5 + forward * dx - side * dy, 0.5 + forward * dy + side * dx

    pen.polygon([ahead(0.49, 0), ahead(0.24, 0.2), ahead(0.24, -0.2)], _INK)
    pen.circle((0.5, 0.5), 0.34, color, outline=_INK)
    for side in (-0.13, 0.13):
        pen.circle(ahead(0.15, side), 0.09, "white")
        pen.circle(ahead(0.18, side), 0.045, _INK)
    pen.text(ahead(-0.13, 0), str(number), "white", size=0.26)

"""How racks, goals, shelves and robots look."""

from collections.abc import Callable

import gridscope as gs

_INK = "#2b2a33"
_AHEAD = ((1, 0), (0, 1), (-1, 0), (0, -1))


def rack(pen: gs.Pen, state: int) -> None:
    pen.rectangle((0.03, 0.03, 0.97, 0.97), "#d8d2c4", outline="#b3ab98", width=0.04)


def goal(pen: gs.Pen, state: int) -> None:
    pen.rectangle((0, 0, 1, 1), "#3c4252")
    pen.rectangle((0.08, 0.08, 0.92, 0.92), None, radius=0.08, outline="#f6c935", width=0.06)
    pen.text((0.5, 0.5), "G", "#f6c935", size=0.5)


def shelf(color: str) -> Callable[[gs.Pen, int], None]:
    def draw(pen: gs.Pen, state: int) -> None:
        pen.rectangle((0.1, 0.1, 0.9, 0.9), color, radius=0.08, outline=_INK)
        for y in (0.37, 0.63):
            pen.line([(0.18, y), (0.82, y)], "#ffffff80", width=0.04)

    return draw


def robot(pen: gs.Pen, number: int, direction: int) -> None:
    color, (x, y) = gs.AGENT_COLORS[number % len(gs.AGENT_COLORS)], _AHEAD[direction]
    pen.circle((0.5, 0.5), 0.36, color, outline=_INK)
    pen.circle((0.5 + 0.25 * x, 0.5 + 0.25 * y), 0.07, "white", outline=_INK, width=0.02)
    pen.text((0.5 - 0.05 * x, 0.5 - 0.05 * y), str(number), "white", size=0.3)

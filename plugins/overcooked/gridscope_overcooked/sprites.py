"""How kitchens look."""

from collections.abc import Callable

import gridscope as gs
import numpy as np

from gridscope_overcooked import food
from gridscope_overcooked.food import INK, SHADOW, around
from gridscope_overcooked.kitchen import Mix

Sprite = Callable[[gs.Pen, int], None]

_STEEL, _DARK_STEEL = "#aab4c3", "#4a5162"
_GREEN, _ORANGE, _RED = "#2fb457", "#ff9a1f", "#d9423a"
_MOST_SHOWN = 5


def ingredient(kind: int) -> Sprite:
    return lambda pen, state: food.draw_ingredient(pen, kind)


def plate(pen: gs.Pen, state: int) -> None:
    food.draw_plate(pen)


def soup(mix: tuple[int, ...]) -> Sprite:
    return lambda pen, state: food.draw_soup(pen, mix)


def supply(item: str) -> Sprite:
    """An endless supply of the object called `item`."""

    def stack(pen: gs.Pen, state: int) -> None:
        pen.object("counter")
        pen.ellipse((0.1, 0.46, 0.9, 0.88), SHADOW)
        for y in (0.58, 0.5, 0.42, 0.34):
            around(pen, 0.5, y, 0.92).object(item)

    def crate(pen: gs.Pen, state: int) -> None:
        pen.object("counter")
        pen.rectangle((0.08, 0.16, 0.92, 0.86), "#5f3d20", radius=0.05, outline=INK, width=0.025)
        for x, y in ((0.5, 0.29), (0.32, 0.48), (0.68, 0.48)):
            around(pen, x, y, 0.58).object(item)
        pen.rectangle((0.06, 0.65, 0.94, 0.88), "#e6bd82", radius=0.04, outline=INK, width=0.025)
        if number := item.partition(":")[2]:
            pen.text((0.5, 0.77), number, INK, size=0.2)
        for x in (0.15, 0.85):
            pen.circle((x, 0.765), 0.02, INK)

    return stack if item in ("plate", "dish") else crate


def pot(pen: gs.Pen, state: int) -> None:
    """An empty pot on a stove. Decals fill it."""
    pen.rectangle((0, 0, 1, 1), "#30343f")
    pen.rectangle((0.016, 0.016, 0.98, 0.98), "#5b6273", radius=0.05)
    pen.ellipse((0.13, 0.68, 0.87, 0.95), "#272a33")
    _pot_body(pen, _DARK_STEEL)


def _pot_body(pen: gs.Pen, inside: str) -> None:
    pen.rectangle((0.04, 0.5, 0.96, 0.61), "#d5dbe5", radius=0.05, outline=INK, width=0.022)
    pen.rectangle((0.14, 0.32, 0.86, 0.86), _STEEL, radius=0.15, outline=INK, width=0.025)
    pen.ellipse((0.12, 0.21, 0.88, 0.58), "#dfe4ec", outline=INK, width=0.025)
    pen.ellipse((0.18, 0.26, 0.82, 0.53), inside)


def _bar(pen: gs.Pen, box: tuple[float, float, float, float], part: float, color: str) -> None:
    left, top, right, bottom = box
    radius, rim = (bottom - top) / 2, 0.02
    pen.rectangle(box, "#1d1f27", radius=radius)
    if part > 0:
        end = left + rim + min(part, 1) * (right - left - 2 * rim)
        pen.rectangle((left + rim, top + rim, end, bottom - rim), color, radius=radius)


def flames(pen: gs.Pen, look: int) -> None:
    for x in (0.17, 0.33, 0.5, 0.67, 0.83):
        top = 0.76 if round(x * 6 + look) % 2 else 0.7
        pen.polygon([(x - 0.09, 0.88), (x, top), (x + 0.09, 0.88), (x, 0.96)], "#ff7a1a")
        pen.circle((x, 0.885), 0.045, "#ffd84a")


def pot_contents(pen: gs.Pen, mix: Mix, capacity: int, *, has_started: bool) -> None:
    _pot_body(pen, food.color_of(*mix) if has_started else "#8fc7e8")
    spaced = mix if len(mix) <= _MOST_SHOWN else sorted(set(mix))
    food.draw_row(pen, spaced, 0.37, 0.64, 0.32 if has_started else 0.4)
    if not has_started:
        pot_label(pen, f"{len(mix)}/{capacity}")


def pot_label(pen: gs.Pen, text: str) -> None:
    pen.text((0.5, 0.705), text, INK, size=0.22)


def pot_progress(pen: gs.Pen, part: float) -> None:
    _bar(pen, (0.07, 0.04, 0.93, 0.18), part, _GREEN if part == 1 else _ORANGE)
    if part == 1:
        pen.circle((0.5, 0.7), 0.15, _GREEN, outline="white", width=0.025)
        pen.line([(0.43, 0.7), (0.485, 0.76), (0.575, 0.645)], "white", width=0.045)


def serving_window(pen: gs.Pen, state: int) -> None:
    pen.rectangle((0, 0, 1, 1), "#8f6239")
    pen.rectangle((0.05, 0.1, 0.95, 0.8), "#3a2f3d")
    pen.rectangle((0.016, 0.74, 0.98, 0.98), "#dfe4ec", radius=0.04, outline="#8791a3", width=0.02)
    pen.circle((0.5, 0.45), 0.04, "#f6c935", outline="#8a6410", width=0.015)
    pen.rectangle((0.3, 0.48, 0.7, 0.86), "#f6c935", radius=0.19, outline="#8a6410", width=0.02)
    pen.arc((0.36, 0.54, 0.64, 0.82), 195, 250, "white", width=0.03)
    pen.rectangle((0.24, 0.73, 0.76, 0.87), _DARK_STEEL, radius=0.04)
    for stripe in range(5):
        left, color = stripe / 5, "white" if stripe % 2 else _RED
        pen.rectangle((left, 0, left + 0.2, 0.2), color)
        pen.ellipse((left, 0.1, left + 0.2, 0.3), color)


def recipe_indicator(pen: gs.Pen, state: int) -> None:
    pen.object("counter")
    pen.rectangle((0.04, 0.1, 0.96, 0.84), "#fffaf0", radius=0.06, outline=INK, width=0.025)
    pen.text((0.5, 0.26), "recipe", INK, size=0.22)


def button(pen: gs.Pen, state: int) -> None:
    """The state is the number of steps for which it stays lit."""
    pen.object("counter")
    if state:
        pen.rectangle((0.04, 0.1, 0.96, 0.84), "#fff3b8", radius=0.06, outline=_RED, width=0.035)
        pen.circle((0.5, 0.2), 0.16, "#ff5a4d", outline=INK, width=0.02)
        pen.text((0.5, 0.2), str(state), "white", size=0.21)
        return
    pen.ellipse((0.12, 0.28, 0.88, 0.84), _STEEL, outline=INK, width=0.025)
    pen.ellipse((0.21, 0.26, 0.79, 0.73), "#9c2721", outline=INK, width=0.025)
    pen.ellipse((0.21, 0.17, 0.79, 0.63), _RED, outline=INK, width=0.025)
    pen.text((0.5, 0.4), "?", "white", size=0.32)


def cook(pen: gs.Pen, agent: int, direction: int) -> None:
    pen.agent(agent, direction)
    for color, radius in ((INK, 0.125), ("white", 0.102)):
        for centre in ((0.33, 0.17), (0.5, 0.13), (0.67, 0.17)):
            pen.circle(centre, radius, color)
    pen.rectangle((0.3, 0.22, 0.7, 0.35), "white", radius=0.03, outline=INK, width=0.022)
    pen.rectangle((0.33, 0.18, 0.67, 0.26), "white")
    pen.rectangle((0.32, 0.275, 0.68, 0.328), gs.AGENT_COLORS[agent % len(gs.AGENT_COLORS)])


def ticket(pen: gs.Pen, soup: str) -> None:
    pen.rectangle((0.12, 0, 0.88, 1), "#fffaf0", radius=0.08, outline=INK, width=0.04)
    around(pen, 0.5, 0.38, 0.76).object(soup)


def ticket_bar(pen: gs.Pen, part_left: float) -> None:
    _bar(pen, (0.2, 0.74, 0.8, 0.9), part_left, _GREEN if part_left > 0.25 else _RED)


def served(pen: gs.Pen, soup: str) -> None:
    turns = np.linspace(0, 2 * np.pi, 20, endpoint=False)
    reach = np.resize([0.48, 0.34], len(turns))
    rays = zip(0.5 + reach * np.sin(turns), 0.52 - reach * np.cos(turns), strict=True)
    pen.polygon(list(rays), "#ffe680")
    around(pen, 0.5, 0.52, 0.76).object(soup)

"""How kitchens look."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import gridscope as gs
import numpy as np

from gridscope_overcooked import food
from gridscope_overcooked.classic.rules import ORDER_TIME
from gridscope_overcooked.food import INK, SHADOW, around
from gridscope_overcooked.kitchen import AnyKitchen, Mix
from gridscope_overcooked.pot_words import describe_pots

Sprite = Callable[[gs.Pen, int], None]
PenAt = Callable[[int, int], gs.Pen]

_STEEL, _DARK_STEEL = "#aab4c3", "#4a5162"
_GREEN, _ORANGE, _RED = "#2fb457", "#ff9a1f", "#d9423a"
_OFFSETS = {"right": (0, 1), "down": (1, 0), "left": (0, -1), "up": (-1, 0)}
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
    """An empty pot on a stove. The overlay fills it."""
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


def _fill_pot(pen: gs.Pen, mix: Mix, capacity: int, left: int, duration: int) -> None:
    """`left` is the pot's timer: the steps to go, 0 when ready, or -1 before it starts."""
    if left > 0:
        for x in (0.17, 0.33, 0.5, 0.67, 0.83):
            top = 0.7 if round(x * 6 + left) % 2 else 0.76
            flame = [(x - 0.09, 0.88), (x, top), (x + 0.09, 0.88), (x, 0.96)]
            pen.polygon(flame, "#ff7a1a")
            pen.circle((x, 0.885), 0.045, "#ffd84a")
    _pot_body(pen, food.color_of(*mix) if left >= 0 else "#8fc7e8")
    spaced = mix if len(mix) <= _MOST_SHOWN else sorted(set(mix))
    food.draw_row(pen, spaced, 0.37, 0.64, 0.4 if left < 0 else 0.32)
    if left < 0:
        pen.text((0.5, 0.705), f"{len(mix)}/{capacity}", INK, size=0.22)
    elif left:
        pen.text((0.5, 0.705), str(left), INK, size=0.22)
        _bar(pen, (0.07, 0.04, 0.93, 0.18), 1 - left / max(duration, left), _ORANGE)
    else:
        _bar(pen, (0.07, 0.04, 0.93, 0.18), 1, _GREEN)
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


def overlay(kitchen: AnyKitchen, state: Any, pen_at: PenAt) -> None:
    """Draw what the maps do not hold: pots' contents, the recipe, orders and deliveries."""
    world = kitchen.world
    pots = np.asarray(kitchen.pots.cells(state)), state.pot_contents, state.pot_timer
    for cell, mix, left in zip(*(array.tolist() for array in pots), strict=True):
        if mix:
            duration = kitchen.cook_times[state.layout_index, mix]
            pen = pen_at(*divmod(cell, world.width))
            _fill_pot(pen, kitchen.mixes[mix], kitchen.capacity, left, duration)

    extras = kitchen.describe_extras(state)
    if recipe := extras.get("recipe"):
        lit = [(row, column) for row, column, _ in extras["buttons"]]
        for cell in [*_cells_with(world, state, recipe_indicator), *lit]:
            food.draw_row(pen_at(*cell), recipe, 0.57, 0.84, 0.42)
    for window in _cells_with(world, state, serving_window):
        for slot, order in enumerate(extras.get("orders", ())):
            if order:
                _ticket(around(pen_at(*window), 0.26 + 0.48 * slot, 0.44, 0.6), *order)
        for agent in np.flatnonzero(state.events["delivered"]):
            ahead = _OFFSETS[gs.DIRECTIONS[state.agent_dir[agent]]]
            if tuple(state.agent_pos[agent] + ahead) == window:
                _served(pen_at(*window), world.objects[state.events["delivered"][agent]].name)


def _cells_with(world: gs.GridWorld, state: Any, sprite: Sprite) -> Iterator[tuple[int, int]]:
    types = [number for number, kind in enumerate(world.objects) if kind.sprite is sprite]
    rows, columns = np.nonzero(np.isin(state.object_type_map, types))
    return zip(rows.tolist(), columns.tolist(), strict=True)


def _ticket(pen: gs.Pen, soup: str, left: int) -> None:
    pen.rectangle((0.12, 0, 0.88, 1), "#fffaf0", radius=0.08, outline=INK, width=0.04)
    around(pen, 0.5, 0.38, 0.76).object(soup)
    color = _GREEN if left > ORDER_TIME / 4 else _RED
    _bar(pen, (0.2, 0.74, 0.8, 0.9), left / ORDER_TIME, color)


def _served(pen: gs.Pen, soup: str) -> None:
    turns = np.linspace(0, 2 * np.pi, 20, endpoint=False)
    reach = np.resize([0.48, 0.34], len(turns))
    rays = zip(0.5 + reach * np.sin(turns), 0.52 - reach * np.cos(turns), strict=True)
    pen.polygon(list(rays), "#ffe680")
    around(pen, 0.5, 0.52, 0.76).object(soup)


def caption(kitchen: AnyKitchen, state: Any) -> list[str]:
    extras, notes = kitchen.describe_extras(state), []
    if "recipe" in extras:
        notes.append(f"recipe: {_contents(extras['recipe'])}")
    if "orders" in extras:
        orders = [f"{soup} ({left})" for soup, left in filter(None, extras["orders"])]
        notes.append(f"orders: {', '.join(orders) or 'none'}")
    for row, column, ingredients, status, left in describe_pots(kitchen, state):
        progress = f"ready in {left}" if left else status
        notes.append(f"pot ({row}, {column}): {_contents(ingredients)}, {progress}")
    return notes + [
        f"button ({r}, {c}): lit for {left}" for r, c, left in extras.get("buttons", ())
    ]


def _contents(ingredients: list[Any]) -> str:
    if isinstance(ingredients[0], int):
        return f"kind{'s' * (len(ingredients) > 1)} {'+'.join(map(str, ingredients))}"
    return " + ".join(f"{count} {name}" for name, count in Counter(ingredients).items())

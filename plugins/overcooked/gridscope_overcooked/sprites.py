"""How kitchens look. An ingredient's kind is 0 for onion, 1 for tomato, and up to 9."""

from collections.abc import Callable
from typing import Any

import gridscope as gs

from gridscope_overcooked.kitchen import kitchen_of
from gridscope_overcooked.words import describe_pots

Sprite = Callable[[gs.Pen, int], None]

_COLORS = ("gold", "red", "green", "orange", "purple", "brown", "pink", "cyan", "blue", "olive")


def ingredient(kind: int) -> Sprite:
    return lambda pen, state: pen.circle((0.5, 0.5), 0.25, _COLORS[kind])


def plate(pen: gs.Pen, state: int) -> None:
    pen.circle((0.5, 0.5), 0.35, "white")


def soup(mix: tuple[int, ...]) -> Sprite:
    def draw(pen: gs.Pen, state: int) -> None:
        plate(pen, 0)
        ingredient(mix[0])(pen, 0)

    return draw


def supply(item: str) -> Sprite:
    """An endless supply of the object called `item`."""

    def draw(pen: gs.Pen, state: int) -> None:
        pen.object("counter")
        pen.object(item)

    return draw


def pot(pen: gs.Pen, state: int) -> None:
    pen.object("counter")
    pen.circle((0.5, 0.5), 0.4, "black")


def serving_window(pen: gs.Pen, state: int) -> None:
    pen.rectangle((0, 0, 1, 1), "gray")


def recipe_indicator(pen: gs.Pen, state: int) -> None:
    pen.rectangle((0, 0, 1, 1), "tan")


def button(pen: gs.Pen, state: int) -> None:
    """The state is the number of steps for which it stays lit."""
    pen.rectangle((0, 0, 1, 1), "red" if state else "darkred")


def cook(pen: gs.Pen, agent: int, direction: int) -> None:
    pen.circle((0.5, 0.5), 0.35, gs.AGENT_COLORS[agent % len(gs.AGENT_COLORS)])


def overlay(world: gs.GridWorld, state: Any, pen_at: Callable[[int, int], gs.Pen]) -> None:
    """Draw the pots' contents and progress, and `state.recipe` where it shows."""
    for row, column, ingredients, _status, _left in describe_pots(kitchen_of(world), state):
        pen_at(row, column).text((0.5, 0.5), str(len(ingredients)), "white")


def caption(world: gs.GridWorld, state: Any) -> list[str]:
    kitchen = kitchen_of(world)
    lines = [
        f"pot at ({row}, {column}): {'+'.join(map(str, ingredients))}, {status}"
        + (f", {left} steps left" if left else "")
        for row, column, ingredients, status, left in describe_pots(kitchen, state)
    ]
    return lines + [f"{k}: {v}" for k, v in kitchen.describe_extras(state).items() if v]

"""What is drawn from the state rather than the maps: pots' contents, and deliveries."""

import functools
from collections import Counter
from collections.abc import Callable, Iterator

import gridscope as gs

from gridscope_overcooked import sprites
from gridscope_overcooked.kitchen import IDLE, AnyKitchen, KitchenState
from gridscope_overcooked.pot_words import describe_pots

# This many lengths of bar show each step of the usual cooking times, 20 and 30.
_BAR_LENGTHS = 60


def pots(kitchen: AnyKitchen) -> Iterator[gs.Decal[KitchenState]]:
    xp = kitchen.xp

    def flames(state: KitchenState) -> gs.Array:
        return (state.pot_timer > 0) * (1 + state.pot_timer % 2)

    def contents(state: KitchenState) -> gs.Array:
        return 2 * state.pot_contents + (state.pot_timer != IDLE)

    def draw_contents(pen: gs.Pen, look: int) -> None:
        if mix := kitchen.mixes[look // 2]:
            sprites.pot_contents(pen, mix, kitchen.capacity, has_started=bool(look % 2))

    def progress(state: KitchenState) -> gs.Array:
        whole = xp.maximum(kitchen.cook_time(state, state.pot_contents), 1)
        length = _BAR_LENGTHS * xp.maximum(whole - state.pot_timer, 0) // whole
        return (state.pot_timer != IDLE) * (1 + length)

    def draw_progress(pen: gs.Pen, look: int) -> None:
        sprites.pot_progress(pen, (look - 1) / _BAR_LENGTHS)

    on_pots = functools.partial(gs.Decal[KitchenState], cells=kitchen.pots.standing)
    if kitchen.pots.count:
        yield on_pots(sprites.flames, 3, flames)
        yield on_pots(draw_contents, 2 * len(kitchen.mixes), contents)
        yield on_pots(draw_progress, _BAR_LENGTHS + 2, progress)


def deliveries(kitchen: AnyKitchen) -> gs.Decal[KitchenState]:
    world = kitchen.world

    def draw(pen: gs.Pen, soup: int) -> None:
        if soup in kitchen.soup_ids:
            sprites.served(pen, world.objects[soup].name)

    return gs.Decal(
        draw,
        int(kitchen.soup_ids.max()) + 1,
        lambda state: state.events["delivered"],
        lambda state: world.neighbours(world.agent_cells(state), state.agent_dir),
    )


def overlay(kitchen: AnyKitchen, state: KitchenState, pen_at: Callable[[int, int], gs.Pen]) -> None:
    """Write on each pot its steps left, of which there are too many for a decal."""
    for row, column, _, _, left in describe_pots(kitchen, state):
        if left:
            sprites.pot_label(pen_at(row, column), str(left))


def caption(kitchen: AnyKitchen, state: KitchenState) -> list[str]:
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


def _contents(ingredients: list[str | int]) -> str:
    if isinstance(ingredients[0], int):
        return f"kind{'s' * (len(ingredients) > 1)} {'+'.join(map(str, ingredients))}"
    return " + ".join(f"{count} {name}" for name, count in Counter(ingredients).items())

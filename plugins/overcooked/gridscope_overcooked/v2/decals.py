"""The recipe, where it shows."""

from collections.abc import Iterator

import gridscope as gs

from gridscope_overcooked import food
from gridscope_overcooked.v2.rules import V2Kitchen
from gridscope_overcooked.v2.state import V2State


def decals(kitchen: V2Kitchen) -> Iterator[gs.Decal[V2State]]:
    world = kitchen.world

    def recipe(state: V2State) -> gs.Array:
        is_lit = world.where(state, "button") & (state.object_state_map > 0)
        return (world.where(state, "recipe_indicator") | is_lit) * kitchen.mix_of(state.recipe)

    def draw(pen: gs.Pen, mix: int) -> None:
        food.draw_row(pen, kitchen.mixes[mix], 0.57, 0.84, 0.42)

    yield gs.Decal(draw, len(kitchen.mixes), recipe)

"""The move phase: turn, aim at a cell, and settle collisions."""

import numpy as np

from gridscope.arrays.tree import Array, updated
from gridscope.engine.actions import ActionSet
from gridscope.grid.collisions import Collisions
from gridscope.grid.state import DIRECTIONS, GridState
from gridscope.grid.world import STAY, GridWorld

CARDINAL = ActionSet(
    "cardinal",
    ("up", "down", "left", "right", "pickup_drop", "toggle", "noop"),
    idle="noop",
    use="pickup_drop",
)
ROTATION = ActionSet(
    "rotation",
    ("forward", "pickup_drop", "toggle", "noop", "rotate_left", "rotate_right"),
    idle="noop",
    use="pickup_drop",
)
EVENTS = ("moved", "collided")
_FACINGS = np.array(len(DIRECTIONS), np.int32)


def _effect(action: str, facing: int) -> tuple[int, int]:
    """Return the new facing and the direction of the attempted step."""
    if action in DIRECTIONS:
        return DIRECTIONS.index(action), DIRECTIONS.index(action)
    turn = {"rotate_left": 3, "rotate_right": 1}.get(action, 0)
    return (facing + turn) % 4, facing if action == "forward" else STAY


class Movement:
    def __init__(self, world: GridWorld, collisions: str) -> None:
        self._world, self._rule, self._collisions = world, collisions, Collisions(world)
        effects = [_effect(name, facing) for name in world.actions.names for facing in range(4)]
        self._facings, self._headings = map(world.backend.constant, zip(*effects, strict=True))

    def __call__(self, state: GridState, actions: Array) -> GridState:
        world, backend = self._world, self._world.backend
        situation = actions * _FACINGS + state.agent_dir
        here = world.agent_cells(state)
        target = world.neighbours(here, backend.take(self._headings, situation))
        wanted = world.xp.where(world.can_enter(state, target), target, here)
        key = None
        if self._rule == "random_priority":
            state, key = world.draw_key(state)
        cells = self._collisions.settle(self._rule, here, wanted, key)
        moved, collided = (cells != here).astype(np.int32), (cells != wanted).astype(np.int32)
        return updated(
            state,
            agent_pos=world.positions(cells),
            agent_dir=backend.take(self._facings, situation),
            events={**state.events, "moved": moved, "collided": collided},
        )

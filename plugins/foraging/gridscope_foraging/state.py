"""The state of a field, and the food on it."""

from typing import NamedTuple

import gridscope as gs
import numpy as np


class ForagingState(gs.GridState):
    """A field's state. Each food is an object whose cell state is its level.

    Attributes:
        levels: each agent's level.
        total_food: the sum of the foods' levels as the episode began.
        earned: what each agent's share of the food came to in the last step.
    """

    levels: gs.Array
    total_food: gs.Array
    earned: gs.Array


class Foods(NamedTuple):
    """The foods in reading order, in `max_num_food` places. An unused place has level 0."""

    pos: gs.Array
    levels: gs.Array


def list_foods(world: gs.GridWorld, state: gs.GridState) -> Foods:
    found = world.find(world.where(state, "food"), world.options["max_num_food"])
    cells = world.xp.minimum(found, world.n_cells - 1)
    levels = world.at(state.object_state_map, cells).astype(np.int32)
    return Foods(world.positions(cells), levels * (found < world.n_cells))

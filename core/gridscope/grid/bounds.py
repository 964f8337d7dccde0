"""The range of each field that the grid adds to a state."""

import numpy as np

from gridscope.engine.scope import Bounds
from gridscope.grid.objects import MAX_CELL_STATE, highest_state
from gridscope.grid.state import AWAY, DIRECTIONS, TOP_STATES, TOP_TYPES
from gridscope.grid.world import FOR_GOOD, GridWorld


def grid_bounds(world: GridWorld) -> Bounds:
    last_id = len(world.objects) - 1

    def last_state(on_top: bool) -> int:
        kinds = [kind for kind in world.objects if kind.on_top == on_top]
        return max((highest_state(kind, len(world.objects)) for kind in kinds), default=0)

    # No range is empty, so that a learner can divide by it.
    return {
        "agent_pos": (0, np.maximum([world.height - 1, world.width - 1], 1)),
        "agent_dir": (0, len(DIRECTIONS) - 1),
        "agent_inv": (0, last_id),
        "object_type_map": (0, last_id),
        "object_state_map": (0, max(1, last_state(on_top=False))),
        "layout_index": (0, max(1, len(world.layout_maps) - 1)),
        f"memory.{TOP_TYPES}": (0, last_id),
        f"memory.{TOP_STATES}": (0, last_state(on_top=True)),
        f"memory.{AWAY}": (FOR_GOOD, world.max_steps + 1),
        "memory.pick_up": (0, (last_id + 1) * (MAX_CELL_STATE + 1)),
    }

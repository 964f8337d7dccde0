"""Start the cooks elsewhere than on their own marks."""

from collections.abc import Callable

import gridscope as gs
import numpy as np

from gridscope_overcooked.floor import rooms_of
from gridscope_overcooked.kitchen import S

SWAP_AGENTS = gs.Option(
    "swap_agents", False, "Number the agents in reverse.", per_layout=True, start_only=True
)
RANDOM_POSITIONS = gs.Option(
    "random_agent_positions", False, "Start anywhere in the agent's own room.", start_only=True
)


class CookScatter:
    """Gives each cook a random facing, and a random cell of the room that it starts in."""

    def __init__(self, world: gs.GridWorld) -> None:
        self._world = world
        rooms = np.zeros(world.layout_maps.shape, np.int32)
        for numbers, types in zip(rooms, world.layout_maps, strict=True):
            floor = {(row, column) for row, column in np.argwhere(types == 0).tolist()}
            for number, room in enumerate(rooms_of(floor), 1):
                numbers[tuple(zip(*room, strict=True))] = number
        self._rooms = world.per_layout(rooms)

    def __call__(self, state: S, place_key: gs.Array, facing_key: gs.Array) -> S:
        world, rooms = self._world, self._rooms(state)
        own = world.at(rooms, world.agent_cells(state))
        cells = world.random_cells(place_key, rooms == own[:, None, None])
        return state.replace(
            agent_pos=world.positions(cells),
            agent_dir=world.random.randint(facing_key, 0, len(gs.DIRECTIONS), world.n_agents),
        )


def swapped(world: gs.GridWorld, state: gs.GridState) -> gs.Array:
    """Return the cooks' positions, in reverse if the layout has `swap_agents`."""
    return world.xp.where(world.cached(_swaps)(state), state.agent_pos[::-1], state.agent_pos)


def _swaps(world: gs.GridWorld) -> Callable[[gs.GridState], gs.Array]:
    return world.per_layout([options[SWAP_AGENTS.name] for options in world.layout_options])

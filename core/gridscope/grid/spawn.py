"""The first state of an episode: draw a layout, then place the agents."""

from typing import Any

import numpy as np

from gridscope.arrays.backend import backend_of
from gridscope.arrays.tree import Array
from gridscope.engine.state import State
from gridscope.engine.world import agent_zeros
from gridscope.errors import ConfigError
from gridscope.grid.maps import UNMARKED
from gridscope.grid.objects import EMPTY, WALL
from gridscope.grid.state import DIRECTIONS, GridState
from gridscope.grid.world import GridWorld


class Spawner:
    def __init__(self, world: GridWorld) -> None:
        self._world = world
        self._count = len(world.layout_maps)
        self._types = world.backend.constant(world.layout_maps)
        self._spawns = world.backend.constant(world._maps.spawns)
        self._all_marked = bool((world._maps.spawns != UNMARKED).all())
        self._is_wall = world.backend.constant(np.arange(len(world.objects)) == WALL)
        start_states = [kind.start_state for kind in world.objects]
        self._start_states = world.backend.constant(start_states, np.int16)

    def __call__(self, blank: State, key: Array, layout_index: Any) -> GridState:
        world, backend = self._world, self._world.backend
        layout_key, cell_key, facing_key = world.random.split(key, 3)
        index = self._layout_index(layout_key, layout_index)
        which = index if self._count > 1 else 0
        types, cells = backend.take(self._types, which), backend.take(self._spawns, which)
        if not self._all_marked:
            cells = self._with_unmarked_placed(cell_key, types, cells)
        if (facing := world.definition.start_facing) is None:
            facings = world.random.randint(facing_key, 0, len(DIRECTIONS), world.n_agents)
        else:
            facings = np.full(world.n_agents, DIRECTIONS.index(facing), np.int32)
        return GridState.extending(
            blank,
            agent_pos=world.positions(cells),
            agent_dir=facings,
            agent_inv=agent_zeros(world),
            wall_map=backend.take(self._is_wall, types),
            object_type_map=types,
            object_state_map=backend.take(self._start_states, types),
            layout_index=index,
            height=world.height,
            width=world.width,
            action_set=world.actions.action_set.name,
        )

    def _layout_index(self, key: Array, chosen: Any) -> Array:
        world, count = self._world, self._count
        if chosen is None:
            return world.random.randint(key, 0, count) if count > 1 else np.int32(0)
        index = chosen if hasattr(chosen, "dtype") else np.asarray(chosen)
        valid = f"must be an integer from 0 to {count - 1}"
        if index.shape != () or index.dtype.kind not in "iu":
            raise ConfigError(f"layout_index is {chosen!r:.80}, but {valid}.")
        if backend_of(index).is_concrete(index) and not 0 <= index < count:
            raise ConfigError(f"layout_index is {chosen}, but {valid}.")
        outside = (index < 0) | (index >= count)
        index = world.check(index, outside, f"layout_index is {{value}}, but {valid}.", value=index)
        return world.xp.clip(index, 0, count - 1).astype(np.int32)

    def _with_unmarked_placed(self, key: Array, types: Array, marked: Array) -> Array:
        world, xp = self._world, self._world.xp
        is_marked = marked != UNMARKED
        free = world.backend.scatter(
            types == EMPTY, xp.where(is_marked, marked, world.n_cells), False
        )
        own_mark = xp.arange(world.n_cells) == marked[:, None]
        return world.random_cells(key, xp.where(is_marked[:, None], own_mark, free.ravel()))

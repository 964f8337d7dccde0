"""The first state of an episode: draw a layout, then place the agents."""

import warnings

import numpy as np

from gridscope.arrays.tree import Array
from gridscope.engine.state import State
from gridscope.engine.world import agent_zeros
from gridscope.errors import PluginError, PluginWarning
from gridscope.grid import layout_choice
from gridscope.grid.geometry import draw_cells
from gridscope.grid.maps import UNMARKED
from gridscope.grid.state import AWAY, DIRECTIONS, LAYOUT_WEIGHTS, TOP_STATES, TOP_TYPES, GridState
from gridscope.grid.world import GridWorld, layers_of, maps_of


class Spawner:
    def __init__(self, world: GridWorld) -> None:
        self._world, maps, constant = world, maps_of(world), world.backend.constant
        self._types, self._spawns = constant(maps.types), constant(maps.spawns)
        self._tops = constant(maps.tops) if world.has_top else None
        self._starts = None if (maps.spawns != UNMARKED).all() else constant(maps.starts)
        self._is_wall = constant(np.arange(len(world.objects)) == world.ids["wall"])
        self._start_states = constant([kind.start_state for kind in world.objects], np.int16)
        self._facing = world.definition.start_facing if world.has_facing else "down"
        self._weights = None
        if layout_choice.is_weighted(world):
            self._weights = layout_choice.read_weights(world, world.options[LAYOUT_WEIGHTS])

    def __call__(
        self, blank: State, key: Array, layout_index: object = None, layout_weights: object = None
    ) -> GridState:
        world, take = self._world, self._world.backend.take
        layout_key, cell_key, facing_key = world.random.split(key, 3)
        weights = self._weights
        if layout_weights is not None:
            weights = layout_choice.read_weights(world, layout_weights)
        if layout_index is None:
            index = layout_choice.draw_layout(world, layout_key, weights)
        else:
            index = layout_choice.read_layout_index(world, layout_index)
        which = index if len(world.layout_maps) > 1 else 0
        types, cells = take(self._types, which), take(self._spawns, which)
        if self._starts is not None:
            cells = self._with_unmarked_placed(cell_key, take(self._starts, which), cells)
        facings: Array
        if self._facing:
            facings = np.full(world.n_agents, DIRECTIONS.index(self._facing), np.int32)
        else:
            facings = world.random.randint(facing_key, 0, len(DIRECTIONS), world.n_agents)
        return GridState.extending(
            blank,
            memory=self._memory(blank, which, weights),
            agent_pos=world.positions(cells),
            agent_dir=facings,
            agent_inv=agent_zeros(world),
            wall_map=take(self._is_wall, types),
            object_type_map=types,
            object_state_map=take(self._start_states, types),
            layout_index=index,
            height=world.height,
            width=world.width,
            action_set=world.actions.action_set.name,
            _wall_id=world.ids["wall"],
        )

    def _memory(self, blank: State, which: Array | int, weights: Array | None) -> dict[str, Array]:
        world, own = self._world, {}
        if self._tops is not None:
            own[TOP_TYPES] = world.backend.take(self._tops, which)
        if layers_of(world).has_top_states:
            own[TOP_STATES] = world.backend.take(self._start_states, own[TOP_TYPES])
        if world.agents_leave:
            own[AWAY] = agent_zeros(world)
        if weights is not None:
            own[LAYOUT_WEIGHTS] = weights
        for name in own.keys() & blank.memory.keys():
            raise PluginError(f"the grid keeps its own memory under {name!r}. Rename that part.")
        return dict(sorted((blank.memory | own).items())) if own else blank.memory

    def _with_unmarked_placed(self, key: Array, starts: Array, marked: Array) -> Array:
        world, xp = self._world, self._world.xp
        is_marked = marked != UNMARKED
        free = world.backend.scatter(starts, xp.where(is_marked, marked, world.n_cells), False)
        own_mark = xp.arange(world.n_cells) == marked[:, None]
        masks = xp.where(is_marked[:, None], own_mark, free.ravel())
        return draw_cells(world, key, masks, world.n_agents)[0]


def warn_if_walled_in(world: GridWorld, state: object) -> None:
    """On NumPy, where it costs little, report a scope's `start` that leaves an agent in a wall."""
    if world.backend.name == "jax" or not isinstance(state, GridState) or world.definition.passable:
        return
    if not (world.can_enter(state, world.agent_cells(state)) | ~world.on_map(state)).all():
        warnings.warn(
            f"The start of scope {world.scope!r} left an agent on a cell that it cannot stand on. "
            "Place things on `world.free(state)`, and agents on cells that can be entered.",
            PluginWarning,
            stacklevel=2,
        )

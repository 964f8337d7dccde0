"""The standard features of worlds in which agents walk."""

from collections.abc import Iterator

import numpy as np

from gridscope.arrays.backend import runtime_of
from gridscope.arrays.tree import Array
from gridscope.engine.parts import FeatureExtractor
from gridscope.grid.state import DIRECTIONS, GridState
from gridscope.grid.view import shown_cells
from gridscope.grid.world import GridWorld

_LEAST_MAP_SIDE = 12
_MOVE_ORDER = [DIRECTIONS.index(name) for name in ("right", "left", "down", "up")]


def standard_features(world: GridWorld) -> Iterator[FeatureExtractor]:
    backend, take = world.backend, runtime_of(world.backend).take
    one_hot = backend.constant(np.eye(4, dtype=np.int32))
    inventory_codes = backend.constant(
        [[0], *([held + 1] for held in range(1, len(world.objects)))]
    )
    non_negative = runtime_of(backend).non_negative

    def can_move_direction(state: GridState) -> Array:
        if world.definition.passable:
            is_open = world.xp.stack([world.can_move(state, way) for way in _MOVE_ORDER], axis=1)
        else:
            here = world.agent_cells(state)
            around = take(world.cached(_surroundings), here)
            is_open = world.can_enter(state, non_negative(around)) & (around != here[:, None])
        return is_open & world.on_map(state)[:, None] if world.agents_leave else is_open

    def inventory(state: GridState) -> Array:
        return take(inventory_codes, state.agent_inv)

    for name in ("agent_pos", "agent_position"):
        yield FeatureExtractor(
            name,
            lambda state: state.agent_pos,
            low=0,
            high=[max(1, world.height - 1), max(1, world.width - 1)],
            help="The agent's row and column.",
        )
    if world.has_facing:
        yield FeatureExtractor(
            "agent_dir",
            lambda state: take(one_hot, state.agent_dir),
            low=0,
            high=1,
            help="The agent's facing, one-hot: right, down, left, up.",
        )
    if world.agents_leave:
        yield FeatureExtractor(
            "on_map",
            lambda state: world.on_map(state)[:, None],
            dtype=np.int32,
            low=0,
            high=1,
            help="Whether the agent is on the map. While it is not, agent_pos is its last cell.",
        )
    if world.preset:
        yield _full_map_encoding(world)
    yield FeatureExtractor(
        "can_move_direction",
        can_move_direction,
        low=0,
        high=1,
        dtype=np.int32,
        help="Whether the cells right, left, down and up can be entered, ignoring agents.",
    )
    yield FeatureExtractor(
        "inventory",
        inventory,
        low=0,
        high=len(world.objects),
        help="The held item's type id plus 1, or 0.",
    )


def _surroundings(world: GridWorld) -> Array:
    """Return a row of each cell's four neighbours."""
    cells = np.arange(world.n_cells, dtype=np.int32)[:, None]
    return world.backend.constant(world.neighbours(cells, np.array(_MOVE_ORDER, np.int32)))


def _full_map_encoding(world: GridWorld) -> FeatureExtractor:
    """CoGrid's map: each cell's type and state, or an agent's facing id and held id."""
    backend, xp, take = world.backend, world.xp, runtime_of(world.backend).take
    facing_ids = backend.constant([world.ids[f"agent_{name}"] for name in DIRECTIONS])
    high = max(len(world.objects) - 1, *(kind.max_state for kind in world.objects))
    dtype = np.int8 if high <= np.iinfo(np.int8).max else np.int16
    shape = max(_LEAST_MAP_SIDE, world.height), max(_LEAST_MAP_SIDE, world.width), 3
    blank, cells_of = np.zeros((world.height, world.width, 1), dtype), shown_cells(world)

    def full_map_encoding(state: GridState) -> Array:
        types, states = state.object_type_map, state.object_state_map
        if world.has_top:
            types, states = world.object_at(state, np.arange(world.n_cells).reshape(types.shape))
        cells = cells_of(state)
        types = backend.scatter(types, cells, take(facing_ids, state.agent_dir)).astype(dtype)
        states = backend.scatter(states, cells, state.agent_inv).astype(dtype)
        channels = types[..., None], blank, states[..., None]
        rows = xp.concatenate(channels, axis=-1).reshape(world.height, -1)
        return backend.pad(rows, (shape[0], shape[1] * 3)).reshape(shape)

    return FeatureExtractor(
        "full_map_encoding",
        full_map_encoding,
        low=0,
        high=high,
        shared=True,
        help="The whole map, padded to 12x12: type id, zero, and cell state or held id.",
    )

"""The standard features of worlds in which agents walk."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gridscope.arrays.tree import Array
from gridscope.engine.parts import FeatureExtractor
from gridscope.grid.state import DIRECTIONS, GridState
from gridscope.grid.world import GridWorld

_LEAST_MAP_SIDE = 12
_MOVE_ORDER = ("right", "left", "down", "up")


def standard_features(world: GridWorld) -> Iterator[FeatureExtractor]:
    backend = world.backend
    one_hot = backend.constant(np.eye(4, dtype=np.int32))
    inventory_codes = backend.constant(
        [[0], *([held + 1] for held in range(1, len(world.objects)))]
    )
    move_order = backend.constant([DIRECTIONS.index(name) for name in _MOVE_ORDER])

    def can_move_direction(state: GridState) -> Array:
        here = world.agent_cells(state)[:, None]
        around = world.neighbours(here, move_order)
        return world.can_enter(state, around) & (around != here)

    def inventory(state: GridState) -> Array:
        return backend.take(inventory_codes, state.agent_inv)

    for name in ("agent_pos", "agent_position"):
        yield FeatureExtractor(
            name,
            lambda state: state.agent_pos,
            low=0,
            high=[max(1, world.height - 1), max(1, world.width - 1)],
            help="The agent's row and column.",
        )
    yield FeatureExtractor(
        "agent_dir",
        lambda state: backend.take(one_hot, state.agent_dir),
        low=0,
        high=1,
        help="The agent's facing, one-hot: right, down, left, up.",
    )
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


class MapEncoding:
    """The type and state of every cell, with agents drawn over them: facing id and held id."""

    def __init__(self, world: GridWorld) -> None:
        self._world = world
        self._facing_ids = world.backend.constant([world.ids[f"agent_{d}"] for d in DIRECTIONS])
        self.high = max(len(world.objects) - 1, *(kind.max_state for kind in world.objects))
        self.dtype: Any = np.int8 if self.high <= np.iinfo(np.int8).max else np.int16

    def planes(self, state: GridState) -> tuple[Array, Array]:
        backend, cells = self._world.backend, self._world.agent_cells(state)
        facings = backend.take(self._facing_ids, state.agent_dir)
        types = backend.scatter(state.object_type_map, cells, facings)
        states = backend.scatter(state.object_state_map, cells, state.agent_inv)
        return types.astype(self.dtype), states.astype(self.dtype)


def _full_map_encoding(world: GridWorld) -> FeatureExtractor:
    encoding = world.cached(MapEncoding)
    shape = max(_LEAST_MAP_SIDE, world.height), max(_LEAST_MAP_SIDE, world.width), 3

    blank = np.zeros((world.height, world.width, 1), encoding.dtype)

    def full_map_encoding(state: GridState) -> Array:
        types, states = encoding.planes(state)
        channels = types[..., None], blank, states[..., None]
        rows = world.xp.concatenate(channels, axis=-1).reshape(world.height, -1)
        return world.backend.pad(rows, (shape[0], shape[1] * 3)).reshape(shape)

    return FeatureExtractor(
        "full_map_encoding",
        full_map_encoding,
        low=0,
        high=encoding.high,
        shared=True,
        help="The whole map, padded to 12x12: type id, zero, and cell state or held id.",
    )

"""The features `local_view` and `map`: what lies in each cell, as a few integer labels."""

from collections.abc import Iterator

import numpy as np

from gridscope.arrays.backend import runtime_of
from gridscope.arrays.tree import Array
from gridscope.engine.parts import FeatureExtractor
from gridscope.grid.pixels import TILE_SIZE
from gridscope.grid.state import DIRECTIONS, GridState
from gridscope.grid.view import WINDOW_OPTIONS, View, require_room, shown_cells
from gridscope.grid.world import GridWorld

VIEW_OPTIONS = (*WINDOW_OPTIONS, TILE_SIZE)

# The last two channels are there only in a world that has things on top.
_TYPE, _STATE, _AGENT, _FACING, _HELD, _TOP_TYPE, _TOP_STATE = range(7)


def label_features(world: GridWorld) -> Iterator[FeatureExtractor]:
    # The tables are built on first use, since most envs never choose these.
    highs = _highs(world)
    yield FeatureExtractor(
        "local_view",
        lambda state: world.cached(_Labels).windows(state, world.cached(View.from_options)),
        low=0,
        high=[max(highs[_TYPE], _hidden_id(world)), *highs[_STATE:]],
        help="The cells around the agent: type id, state, and any agent's number, facing and item.",
    )
    yield FeatureExtractor(
        "map",
        lambda state: world.cached(_Labels).whole(state),
        low=0,
        high=highs,
        shared=True,
        help="The whole map, with the channels of local_view.",
    )


def _highs(world: GridWorld) -> list[int]:
    last_id = len(world.objects) - 1
    last_state = max(last_id, *(kind.max_state for kind in world.objects))
    highs = [last_id, last_state, world.n_agents, len(DIRECTIONS), last_id]
    return highs + [last_id, last_state] * world.has_top


def _hidden_id(world: GridWorld) -> int:
    return world.ids["unused"] if world.preset else len(world.objects)


class _Labels:
    def __init__(self, world: GridWorld) -> None:
        self._world, highs = world, _highs(world)
        self._take, self._cells_of = runtime_of(world.backend).take, shown_cells(world)
        self._numbers = world.backend.constant(np.arange(1, world.n_agents + 1)[:, None])
        is_small = max(*highs, _hidden_id(world)) <= np.iinfo(np.int8).max
        blank = np.zeros((world.n_cells + 2, len(highs)), np.int8 if is_small else np.int16)
        blank[-2:, _TYPE] = world.ids["wall"], _hidden_id(world)
        self._blank = world.backend.constant(blank)

    def whole(self, state: GridState) -> Array:
        return self._rows(state)[:-2].reshape(self._world.height, self._world.width, -1)

    def windows(self, state: GridState, view: View) -> Array:
        world, backend = self._world, self._world.backend
        require_room((world.n_agents, *view.shape, self._blank.shape[1]))
        cells = backend.materialize(view.cells(state).reshape(world.n_agents, -1))
        labels = self._take(self._rows(state), cells)
        if world.options["view_rotation"]:
            facings = labels[..., _FACING]
            turned = (view.facings(state, facings - 1) + 1) * (facings > 0)
            labels = backend.set(labels, (..., _FACING), turned)
        return labels.reshape(world.n_agents, *view.shape, -1)

    def _rows(self, state: GridState) -> Array:
        """Return the channels of every cell, then of one beyond the map and of a hidden one."""
        world, backend, xp = self._world, self._world.backend, self._world.xp
        planes = [(_TYPE, state.object_type_map), (_STATE, state.object_state_map)]
        if world.has_top:
            planes += zip((_TOP_TYPE, _TOP_STATE), world.top_layer(state), strict=True)
        rows = self._blank
        for channel, plane in planes:
            rows = backend.set(rows, (slice(-2), channel), plane.ravel())
        facings = state.agent_dir + 1 if world.has_facing else xp.zeros_like(state.agent_dir)
        agents = xp.concatenate([self._numbers, facings[:, None], state.agent_inv[:, None]], axis=1)
        cells = self._cells_of(state)
        if world.agents_leave or world.agents_share_cells:
            agents = agents * (cells < world.n_cells)[:, None]
        return backend.set(rows, (cells, slice(_AGENT, _HELD + 1)), agents)

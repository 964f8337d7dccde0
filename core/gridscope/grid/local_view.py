"""The feature `local_view`: a window of the map around each agent."""

from typing import Any

import numpy as np

from gridscope.arrays.tree import Array
from gridscope.engine.limits import MAX_OBSERVATION_VALUES, MAX_SIDE
from gridscope.engine.options import Option
from gridscope.engine.parts import FeatureExtractor
from gridscope.errors import ConfigError
from gridscope.grid.objects import WALL
from gridscope.grid.state import DIRECTIONS, OFFSETS, GridState
from gridscope.grid.world import GridWorld

_CHANNELS = ("type", "state", "agent", "facing", "held")
_UP = DIRECTIONS.index("up")


def _parse_radius(value: Any) -> int | None:
    return Option("view_radius", None, kind=int, low=0, high=MAX_SIDE)._checked(
        value.item() if isinstance(value, np.generic) else value
    )


VIEW_OPTIONS = (
    Option(
        "view_radius",
        3,
        "How many cells local_view reaches each way. With None, the whole map.",
        parse=_parse_radius,
        observation_only=True,
    ),
    Option(
        "view_rotation", False, "Turn local_view so that the agent faces up.", observation_only=True
    ),
    Option(
        "view_occlusion", False, "In local_view, hide what is out of sight.", observation_only=True
    ),
)


def local_view(world: GridWorld) -> FeatureExtractor:
    return FeatureExtractor(
        "local_view",
        # Its tables are built on first use, since most envs never choose it.
        lambda state: world.cached(_LocalView)(state),
        low=0,
        high=_highs(world),
        help="The cells around the agent: type id, state, and any agent's number, facing and item.",
    )


def _highs(world: GridWorld) -> list[int]:
    last_id = len(world.objects) - 1
    last_state = max(last_id, *(kind.max_state for kind in world.objects))
    return [last_id, last_state, world.n_agents, len(DIRECTIONS), last_id]


class _LocalView:
    def __init__(self, world: GridWorld) -> None:
        self._world, constant = world, world.backend.constant
        radius = world.options["view_radius"]
        self._radius = max(world.height, world.width) - 1 if radius is None else radius
        side = 2 * self._radius + 1
        self._shape = world.n_agents, side, side, len(_CHANNELS)
        if (size := np.prod(self._shape)) > MAX_OBSERVATION_VALUES:
            raise ConfigError(
                f"With view_radius={radius}, the views of {world.n_agents} agents have {size:,} "
                f"values, past the limit of {MAX_OBSERVATION_VALUES:,}. Lower view_radius."
            )
        self._rotates = world.options["view_rotation"]
        self._occludes = world.options["view_occlusion"] and self._radius > 1
        self._down, self._right = (constant(a.ravel()) for a in _offsets(self._radius))
        self._ahead = constant(OFFSETS)
        self._numbers = constant(np.arange(1, world.n_agents + 1))
        dtype = np.int8 if max(_highs(world)) <= np.iinfo(np.int8).max else np.int16
        blank = np.zeros((world.n_cells + 2, len(_CHANNELS)), dtype)
        blank[-2:, 0] = WALL, world.ids["unused"]
        self._blank = constant(blank)
        if self._occludes:
            self._inner = [constant(cells) for cells in _inner_neighbours(self._radius)]
            self._nearby = constant(
                np.maximum(*map(abs, _offsets(self._radius))).reshape(-1, 1) < 2
            )

    def __call__(self, state: GridState) -> Array:
        world, backend, xp = self._world, self._world.backend, self._world.xp
        cells = self._window_cells(state)
        if self._occludes:
            cells = xp.where(self._visible(state, cells), cells, world.n_cells + 1)
        view = backend.take(self._looks(state), backend.materialize(cells))
        if self._rotates:
            facings = view[..., _CHANNELS.index("facing")]
            turned = (facings - 1 + _UP - state.agent_dir[:, None]) % len(DIRECTIONS) + 1
            view = backend.set(view, (..., _CHANNELS.index("facing")), turned * (facings > 0))
        return view.reshape(self._shape)

    def _window_cells(self, state: GridState) -> Array:
        """Return the map's cell for each (agent, place in the window), or `n_cells` beyond it."""
        world, down, right = self._world, self._down, self._right
        if self._rotates:
            ahead = world.backend.take(self._ahead, state.agent_dir)
            ahead_rows, ahead_columns = ahead[:, :1], ahead[:, 1:]
            down, right = (
                right * ahead_columns - down * ahead_rows,
                -right * ahead_rows - down * ahead_columns,
            )
        rows, columns = state.agent_pos[:, :1] + down, state.agent_pos[:, 1:] + right
        inside = (rows >= 0) & (rows < world.height) & (columns >= 0) & (columns < world.width)
        return world.xp.where(inside, rows * world.width + columns, world.n_cells)

    def _looks(self, state: GridState) -> Array:
        """Return the channels of every cell, then of one beyond the map and of a hidden one."""
        world, backend, xp = self._world, self._world.backend, self._world.xp
        looks = backend.set(self._blank, (slice(-2), 0), state.object_type_map.ravel())
        looks = backend.set(looks, (slice(-2), 1), state.object_state_map.ravel())
        agents = xp.stack([self._numbers, state.agent_dir + 1, state.agent_inv], axis=1)
        return backend.set(looks, (world.agent_cells(state), slice(2, None)), agents)

    def _visible(self, state: GridState, cells: Array) -> Array:
        """Spread sight outward, ring by ring, through clear cells that are themselves in sight.

        Unlike a ray, it never consults a hidden cell, so none can affect the view.
        """
        world, backend, xp = self._world, self._world.backend, self._world.xp
        on_map = xp.minimum(cells, world.n_cells - 1).T
        types = world.at(state.object_type_map, on_map)
        clear = world.see_through(types, world.at(state.object_state_map, on_map))
        clear = backend.materialize(clear & (world.n_cells > cells.T))
        straight, diagonal = self._inner

        def spread(ring: Array, visible: Array) -> Array:
            passing = visible & clear
            return self._nearby | backend.take(passing, straight) | backend.take(passing, diagonal)

        nearby = xp.broadcast_to(self._nearby, clear.shape)
        return backend.fori_loop(self._radius - 1, spread, nearby).T


def _offsets(radius: int) -> tuple[Array, Array]:
    down, right = np.mgrid[-radius : radius + 1, -radius : radius + 1]
    return down, right


def _inner_neighbours(radius: int) -> list[Array]:
    """For each place in the window, return the two in the next ring inward that it is seen past.

    On the axes and the diagonals, the two are the same.
    """
    down, right = _offsets(radius)
    straight = (
        down - np.sign(down) * (abs(down) >= abs(right)),
        right - np.sign(right) * (abs(right) >= abs(down)),
    )
    diagonal = down - np.sign(down), right - np.sign(right)
    side = 2 * radius + 1
    return [((d + radius) * side + r + radius).ravel() for d, r in (straight, diagonal)]

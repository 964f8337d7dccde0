"""The standard features of worlds in which agents walk, and the fast way to build an image.

`local_view` and `map` give what lies in each cell as a few integer labels.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gridscope.arrays.tree import Array
from gridscope.engine.parts import FeatureExtractor
from gridscope.errors import PluginError
from gridscope.grid.map.attributes import Attributes
from gridscope.grid.map.cells import last_at
from gridscope.grid.observe.pixels import TILE_SIZE
from gridscope.grid.observe.view import (
    WINDOW_OPTIONS,
    Patch,
    View,
    check_observation_size,
    flat_cells,
    is_far_smaller,
    require_first,
)
from gridscope.grid.presets import PRESETS
from gridscope.grid.state import DIRECTIONS, GridState
from gridscope.grid.world import GridWorld, shown_cells

# NumPy combines two arrays sooner than an array and a Python number.
_ONE = np.array(1, np.int32)
_MOVE_ORDER = [DIRECTIONS.index(name) for name in ("right", "left", "down", "up")]

VIEW_OPTIONS = (*WINDOW_OPTIONS, TILE_SIZE)

# The last two are there only in a world that has things on top. Attributes follow.
_TYPE, _STATE, _AGENT, _FACING, _HELD, _TOP_TYPE, _TOP_STATE = range(7)


def standard_features(world: GridWorld) -> Iterator[FeatureExtractor]:
    backend, take = world.backend, world.backend.raw_take
    one_hot = backend.constant(np.eye(4, dtype=np.int32))
    inventory_codes = backend.constant(
        [[0], *([held + 1] for held in range(1, len(world.objects)))]
    )
    non_negative = backend.non_negative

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
    if own := world.cached(Attributes).of_agents | world.cached(Attributes).of_hands:
        yield FeatureExtractor(
            "attributes",
            lambda state: world.xp.stack(
                [*world.cached(Attributes).with_agents(state).values()], 1
            ),
            low=0,
            high=[each.high for each in own.values()],
            help=f"The agent's {', '.join(own)}.",
        )
    yield from (make(world) for make in PRESETS[world.preset].extractors.values())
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


def label_features(world: GridWorld) -> Iterator[FeatureExtractor]:
    # The tables are built on first use, since most envs never choose these.
    highs = _highs(world)
    yield FeatureExtractor(
        "local_view",
        lambda state: world.cached(_Labels).windows(state),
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
    own = world.cached(Attributes)
    shown = own.of_things | own.of_agents | own.of_hands
    return highs + [last_id, last_state] * world.has_top + [each.high for each in shown.values()]


def _hidden_id(world: GridWorld) -> int:
    unseen = PRESETS[world.preset].unseen
    return world.ids[unseen] if unseen else len(world.objects)


class _Labels:
    def __init__(self, world: GridWorld) -> None:
        self._world, highs = world, _highs(world)
        self._take, self._cells_of = world.backend.raw_take, shown_cells(world)
        self._numbers = world.backend.constant(np.arange(1, world.n_agents + 1)[:, None])
        # All values fit this dtype, so they are cast before they are written, which spares a check.
        is_small = max(*highs, _hidden_id(world)) <= np.iinfo(np.int8).max
        self._ends = np.zeros((2, len(highs)), np.int8 if is_small else np.int16)
        self._ends[:, _TYPE] = world.ids["wall"], _hidden_id(world)
        self._blanks: dict[int, Array] = {}

    def whole(self, state: GridState) -> Array:
        world = self._world
        return self._rows(state, Patch(world))[:-2].reshape(world.height, world.width, -1)

    @functools.cached_property
    def _view(self) -> View:
        view = self._world.cached(View.from_options)
        check_observation_size((self._world.n_agents, *view.shape, self._ends.shape[1]))
        return view

    def windows(self, state: GridState) -> Array:
        world, backend, view = self._world, self._world.backend, self._view
        patch = Patch(world, flat_cells(view, world, state))
        labels = self._take(self._rows(state, patch), patch.rows)
        if world.options["view_rotation"]:
            facings = labels[..., _FACING]
            turned = (view.facings(state, facings - 1) + 1) * (facings > 0)
            labels = backend.set(labels, (..., _FACING), turned.astype(labels.dtype))
        return labels.reshape(world.n_agents, *view.shape, -1)

    def _rows(self, state: GridState, patch: Patch) -> Array:
        world, backend, attributes = (
            self._world,
            self._world.backend,
            self._world.cached(Attributes),
        )
        rows = self._plain_rows(state, patch)
        if not (attributes.of_things or attributes.of_agents):
            return rows
        cells = np.arange(world.n_cells, dtype=np.int32) if patch.cells is None else patch.cells
        columns = [*attributes.in_cells(state, cells).values()]
        agents = world.agent_at(state, cells)
        columns += [world.at(own, agents) for own in attributes.with_agents(state).values()]
        values = world.xp.stack(columns, axis=1).astype(rows.dtype)
        return backend.set(rows, (slice(-2), slice(-len(columns), None)), values)

    def _plain_rows(self, state: GridState, patch: Patch) -> Array:
        world, backend, xp = self._world, self._world.backend, self._world.xp
        planes = [(_TYPE, state.object_type_map), (_STATE, state.object_state_map)]
        if world.has_top:
            planes += zip((_TOP_TYPE, _TOP_STATE), world.top_layer(state), strict=True)
        if patch.size not in self._blanks:
            self._blanks[patch.size] = backend.constant(
                np.pad(self._ends, ((patch.size, 0), (0, 0)))
            )
        rows = self._blanks[patch.size]
        for channel, plane in planes:
            rows = backend.set(rows, (slice(-2), channel), patch.of(plane).astype(rows.dtype))
        facings = state.agent_dir + _ONE if world.has_facing else xp.zeros_like(state.agent_dir)
        agents = xp.concatenate([self._numbers, facings[:, None], state.agent_inv[:, None]], axis=1)
        agents = agents.astype(rows.dtype)
        if patch.cells is not None:
            numbers = last_at(world, world.occupied_cells(state), patch.cells)
            agents = xp.concatenate([xp.zeros_like(agents[:1]), agents])
            seen = backend.take(agents, numbers)
            return backend.set(rows, (slice(-2), slice(_AGENT, _HELD + 1)), seen)
        cells = self._cells_of(state)
        if world.agents_leave or world.agents_share_cells:
            agents = agents * (cells < world.n_cells)[:, None]
        return backend.set(rows, (cells, slice(_AGENT, _HELD + 1)), agents)


class CellImage:
    """Builds (agents, rows, columns, channels) from a code for each cell.

    List every way that a cell can look as a row of `looks`. Working out one small code for each
    cell and copying its row is many times faster than computing and stacking the channels.

    Args:
        world: the world, as a hook receives it.
        looks: a NumPy array, (codes, channels), whose dtype the image has.
        view: the window that each agent sees. By default, each sees the whole map.
        radius: short for `view=gs.View(world, radius)`.
        outside: the code of cells beyond the grid.
        hidden: the code of cells that are out of sight.
        transposed: index the image by [column, row].
    """

    def __init__(
        self,
        world: GridWorld,
        looks: ArrayLike,
        *,
        view: View | None = None,
        radius: int | None = None,
        outside: int = 0,
        hidden: int = 0,
        transposed: bool = False,
    ) -> None:
        require_first(world, GridWorld)
        try:
            looks = np.asarray(looks)
        except ValueError as error:
            raise PluginError("Every row of `looks` must have the same length.") from error
        if looks.ndim != 2 or looks.dtype.kind not in "biuf":
            raise PluginError(
                f"`looks` must be numbers of shape (codes, channels), not {looks!r:.80}."
            )
        if view is not None and (radius is not None or not isinstance(view, View)):
            raise PluginError("Give a CellImage either `radius=`, or a gs.View as `view=`.")
        for name, code in (("outside", outside), ("hidden", hidden)):
            if not (isinstance(code, int | np.integer) and -len(looks) <= code < len(looks)):
                raise PluginError(f"`{name}` must be a row of `looks`, not {code!r:.80}.")
        if not isinstance(transposed, int | np.bool_ | None):
            raise PluginError(f"`transposed` must be True or False, not {transposed!r:.80}.")
        self._world, self._view = world, view if radius is None else View(world, radius)
        self._outside, self._hidden = (int(c) % len(looks) for c in (outside, hidden))
        self._transposed, self._backend = transposed, world.backend
        self._cells_of = shown_cells(world)
        self._looks = world.backend.constant(looks)
        self._code_starts = world.backend.constant(
            np.arange(world.n_agents)[:, None] * world.n_cells
        )
        self._map_shape = world.height, world.width
        sides = self._view.shape if self._view else self._map_shape
        self._is_cut_first = is_far_smaller(math.prod(sides), world)
        order, channels = -1 if transposed else 1, looks.shape[1]
        self._shape = (world.n_agents, *sides[::order], channels)
        check_observation_size(self._shape)
        self._strides = np.array([self._shape[2] * channels, channels][::order], np.int32)
        starts = np.arange(world.n_agents)[:, None] * math.prod(self._shape[1:])
        self._image_starts = world.backend.constant(starts)

    def __call__(
        self,
        state: GridState,
        codes: Array | Callable[[Array], Array],
        agent_codes: Array | None = None,
        *,
        marks: Array | None = None,
    ) -> Array:
        """Draw the image. Agents that have left the map are not drawn.

        Args:
            state: where the agents are.
            codes: (height, width) for all agents, or (agents, height, width) for each. Or a
                function that gives the codes of the cells that each agent sees, (agents, places),
                some of which may be nowhere. Then the rest of a large map costs nothing.
            agent_codes: (observers, agents) codes to draw on the agents' cells instead. Of
                agents that share a cell, the last is drawn.
            marks: (observers, agents, k) channels to set to 1 on the agents' cells. If observers
                differ in nothing else, one image is drawn for all, which is faster.
        """
        require_first(state, GridState)
        world, backend, view = self._world, self._backend, self._view
        if not (view and callable(codes)):
            codes = self._whole(codes)
            if agent_codes is not None and not self._is_cut_first:
                codes = world.for_each_agent(codes) if codes.ndim == 2 else codes
                codes = backend.scatter(codes, self._agent_places(state), agent_codes)
                agent_codes = None
        if view:
            codes = backend.materialize(self._windows(view, state, codes, agent_codes))
            codes = codes.reshape(-1, *view.shape)
        else:
            assert not callable(codes)
            codes = backend.materialize(codes)
        if self._transposed:
            codes = codes.swapaxes(-1, -2)
        image = backend.materialize(backend.raw_take(self._looks, codes))
        if codes.ndim == 2:
            image = backend.materialize(world.for_each_agent(image.ravel()))
        if marks is not None:
            image = backend.scatter(image, self._marked(state)[..., None] + marks, 1)
        return image.reshape(self._shape)

    def _whole(self, codes: Array | Callable[[Array], Array]) -> Array:
        """Return the codes of all cells, for all agents or for each."""
        world = self._world
        if callable(codes):
            every = world.for_each_agent(np.arange(world.n_cells, dtype=np.int32))
            return self._asked(codes, every).reshape(-1, *self._map_shape)
        codes = world.xp.asarray(codes, np.int32)
        if codes.shape[-2:] != self._map_shape:
            raise PluginError(
                f"`codes` has shape {codes.shape}, but must end in the map's, {self._map_shape}."
            )
        return codes

    def _asked(self, fn: Callable[[Array], Array], cells: Array) -> Array:
        codes = fn(self._world.backend.read_only(cells))
        if np.shape(codes) != cells.shape:
            raise PluginError(
                f"`codes` was given cells of shape {cells.shape}, and must return a code for "
                f"each, but returned shape {np.shape(codes)}."
            )
        return self._world.xp.asarray(codes, dtype=np.int32)

    def _agent_places(self, state: GridState) -> Array:
        world, cells = self._world, self._cells_of(state)
        if world.agents_leave or world.agents_share_cells:
            cells = world.xp.where(cells < world.n_cells, cells, world.n_agents * world.n_cells)
        return self._backend.non_negative(self._code_starts + cells)

    def _marked(self, state: GridState) -> Array:
        """Return where each agent's channels start in each image, past the end if it is unseen."""
        world = self._world
        places, seen = self._view.places(state) if self._view else (state.agent_pos, None)
        if seen is None and world.agents_leave:
            seen = world.on_map(state)
        starts = self._backend.flat_index(places, self._strides) + self._image_starts
        return starts if seen is None else world.xp.where(seen, starts, math.prod(self._shape))

    def _windows(self, view: View, state: GridState, codes: Any, agent_codes: Any) -> Array:
        world, xp, take = self._world, self._world.xp, self._backend.raw_take
        cells, count = flat_cells(view, world, state), world.n_agents
        if callable(codes):
            codes = self._asked(codes, cells)
        else:
            places = xp.minimum(cells, world.n_cells - 1)
            is_shared = codes.size == world.n_cells
            codes = take(codes.ravel(), places if is_shared else places + self._code_starts)
        if agent_codes is not None:
            numbers = last_at(world, world.occupied_cells(state), cells).astype(np.int32)
            own = xp.atleast_2d(xp.asarray(agent_codes, dtype=np.int32))
            own = xp.broadcast_to(own, (len(own), count))
            starts = np.arange(count, dtype=np.int32)[:, None] % len(own) * count
            codes = xp.where(
                numbers > 0, take(own.ravel(), starts + xp.maximum(numbers - 1, 0)), codes
            )
        blank: Array | int = self._outside
        if self._hidden != self._outside:
            blank = xp.where(
                cells == world.n_cells, np.int32(self._outside), np.int32(self._hidden)
            )
        return xp.where(cells < world.n_cells, codes, blank)

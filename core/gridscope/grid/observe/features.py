"""The fast way to build an observation with channels: one table lookup for each cell."""

import math

import numpy as np
from numpy.typing import ArrayLike

from gridscope.arrays.backend import runtime_of
from gridscope.arrays.tree import Array
from gridscope.errors import PluginError
from gridscope.grid.state import GridState
from gridscope.grid.view import View, require_first, require_room, shown_cells
from gridscope.grid.world import GridWorld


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
        self._transposed, self._runtime = transposed, runtime_of(world.backend)
        self._cells_of = shown_cells(world)
        self._looks = world.backend.constant(looks)
        self._code_starts = world.backend.constant(
            np.arange(world.n_agents)[:, None] * world.n_cells
        )
        self._map_shape = world.height, world.width
        sides = self._view.shape if self._view else self._map_shape
        order, channels = -1 if transposed else 1, looks.shape[1]
        self._shape = (world.n_agents, *sides[::order], channels)
        require_room(self._shape)
        self._strides = np.array([self._shape[2] * channels, channels][::order], np.int32)
        starts = np.arange(world.n_agents)[:, None] * math.prod(self._shape[1:])
        self._image_starts = world.backend.constant(starts)

    def __call__(
        self,
        state: GridState,
        codes: Array,
        agent_codes: Array | None = None,
        *,
        marks: Array | None = None,
    ) -> Array:
        """Draw the image. Agents that have left the map are not drawn.

        Args:
            state: where the agents are.
            codes: (height, width) for all agents, or (agents, height, width) for each.
            agent_codes: (observers, agents) codes to draw on the agents' cells instead. Of
                agents that share a cell, the last is drawn.
            marks: (observers, agents, k) channels to set to 1 on the agents' cells. If observers
                differ in nothing else, one image is drawn for all, which is faster.
        """
        if not isinstance(state, GridState):
            raise PluginError(f"The first argument must be a gs.GridState, not {state!r:.80}.")
        world, backend = self._world, self._world.backend
        codes = world.xp.asarray(codes, dtype=np.int32)
        if codes.shape[-2:] != self._map_shape:
            raise PluginError(
                f"`codes` has shape {codes.shape}, but must end in the map's, {self._map_shape}."
            )
        if codes.ndim == 2 and (agent_codes is not None or self._view):
            codes = world.for_each_agent(codes)
        if agent_codes is not None:
            codes = backend.scatter(codes, self._agent_places(state), agent_codes)
        if self._view:
            # The windows stay flat until they are computed: XLA divides for a fused reshape.
            cells = self._view.cells(state)
            codes = self._windows(cells.reshape(world.n_agents, -1), codes)
            codes = backend.materialize(codes).reshape(cells.shape)
        else:
            codes = backend.materialize(codes)
        if self._transposed:
            codes = codes.swapaxes(-1, -2)
        image = backend.materialize(self._runtime.take(self._looks, codes))
        if codes.ndim == 2:
            image = backend.materialize(world.for_each_agent(image.ravel()))
        if marks is not None:
            image = backend.scatter(image, self._marked(state)[..., None] + marks, 1)
        return image.reshape(self._shape)

    def _agent_places(self, state: GridState) -> Array:
        world, cells = self._world, self._cells_of(state)
        if world.agents_leave or world.agents_share_cells:
            cells = world.xp.where(cells < world.n_cells, cells, world.n_agents * world.n_cells)
        return self._runtime.non_negative(self._code_starts + cells)

    def _marked(self, state: GridState) -> Array:
        """Return where each agent's channels start in each image, past the end if it is unseen."""
        world = self._world
        places, seen = self._view.places(state) if self._view else (state.agent_pos, None)
        if seen is None and world.agents_leave:
            seen = world.on_map(state)
        starts = self._runtime.flat_index(places, self._strides) + self._image_starts
        return starts if seen is None else world.xp.where(seen, starts, math.prod(self._shape))

    def _windows(self, cells: Array, codes: Array) -> Array:
        n_cells, xp = self._world.n_cells, self._world.xp
        inside = cells < n_cells
        places = self._code_starts + xp.where(inside, cells, 0)
        blank: Array | int = self._outside
        if self._hidden != self._outside:
            blank = xp.where(cells == n_cells, np.int32(self._outside), np.int32(self._hidden))
        return xp.where(inside, self._runtime.take(codes.ravel(), places), blank)

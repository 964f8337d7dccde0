"""The fast way to build an observation with channels: one table lookup for each cell."""

from typing import Any

import numpy as np

from gridscope.arrays.tree import Array
from gridscope.errors import PluginError
from gridscope.grid.state import GridState
from gridscope.grid.world import GridWorld


class CellImage:
    """Builds (agents, rows, columns, channels) from a code for each cell.

    List every way that a cell can look as a row of `looks`. Working out one small code for each
    cell and copying its row is many times faster than computing and stacking the channels.

    Args:
        looks: a NumPy array, (codes, channels), whose dtype the image has.
        radius: each agent sees a window of side `2 * radius + 1` around itself. By default, all.
        outside: the code of cells beyond the grid.
        transposed: index the image by [column, row].
    """

    def __init__(
        self,
        world: GridWorld,
        looks: Any,
        *,
        radius: int | None = None,
        outside: int = 0,
        transposed: bool = False,
    ) -> None:
        looks = np.asarray(looks)
        if looks.ndim != 2:
            raise PluginError(f"`looks` must have shape (codes, channels), not {looks.shape}.")
        self._world, self._radius, self._outside = world, radius, outside
        self._transposed = transposed
        self._looks = world.backend.constant(looks)
        self._observers = world.backend.constant(np.arange(world.n_agents)[:, None])
        if radius is not None:
            self._span = world.backend.constant(np.arange(-radius, radius + 1))

    def __call__(self, state: GridState, codes: Array, agent_codes: Array = None) -> Array:
        """Draw the (height, width) `codes`, with `agent_codes[observer, agent]` over each agent."""
        world, backend, xp = self._world, self._world.backend, self._world.xp
        codes = xp.broadcast_to(codes.astype(np.int32), (world.n_agents, world.height, world.width))
        if agent_codes is not None:
            places = self._observers * world.n_cells + world.agent_cells(state)
            codes = backend.scatter(codes, places, agent_codes)
        if self._radius is not None:
            codes = self._windows(state, codes)
        if self._transposed:
            codes = codes.transpose(0, 2, 1)
        return backend.take(self._looks, backend.materialize(codes))

    def _windows(self, state: GridState, codes: Array) -> Array:
        world, xp = self._world, self._world.xp
        rows = state.agent_pos[:, 0, None, None] + self._span[:, None]
        columns = state.agent_pos[:, 1, None, None] + self._span
        inside = (rows >= 0) & (rows < world.height) & (columns >= 0) & (columns < world.width)
        places = self._observers[:, :, None] * world.n_cells + rows * world.width + columns
        seen = world.backend.take(codes.ravel(), xp.where(inside, places, 0))
        return xp.where(inside, seen, self._outside)

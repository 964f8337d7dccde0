"""The fast way to build an observation with channels: one table lookup for each cell."""

import math
from typing import Any

import numpy as np

from gridscope.arrays.backend import runtime_of
from gridscope.arrays.tree import Array
from gridscope.engine.limits import MAX_OBSERVATION_VALUES
from gridscope.errors import ConfigError, PluginError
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
        sides = (world.height, world.width) if radius is None else (2 * radius + 1,) * 2
        order, channels = -1 if transposed else 1, looks.shape[1]
        self._shape = (world.n_agents, *sides[::order], channels)
        if math.prod(self._shape) > MAX_OBSERVATION_VALUES:
            raise ConfigError(
                f"An observation of shape {self._shape} is past the limit of "
                f"{MAX_OBSERVATION_VALUES:,} values. Use fewer agents, or a smaller map or view."
            )
        self._strides = np.array([self._shape[2] * channels, channels][::order], np.int32)
        starts = np.arange(world.n_agents)[:, None] * math.prod(self._shape[1:])
        self._image_starts = world.backend.constant(starts)
        if radius is not None:
            self._span = world.backend.constant(np.arange(-radius, radius + 1))

    def __call__(
        self, state: GridState, codes: Array, agent_codes: Array = None, *, marks: Array = None
    ) -> Array:
        """Draw `codes`: (height, width) for all agents, or (agents, height, width) for each.

        Args:
            agent_codes: (observers, agents) codes to draw on the agents' cells instead.
            marks: (observers, agents, k) channels to set to 1 on the agents' cells. If observers
                differ in nothing else, one image is drawn for all, which is faster.
        """
        world, backend = self._world, self._world.backend
        codes = world.xp.asarray(codes, dtype=np.int32)
        if codes.ndim == 2 and (agent_codes is not None or self._radius is not None):
            codes = world.for_each_agent(codes)
        if agent_codes is not None:
            places = self._observers * world.n_cells + world.agent_cells(state)
            codes = backend.scatter(codes, places, agent_codes)
        if self._radius is not None:
            codes = self._windows(state, codes)
        codes = backend.materialize(codes)
        if self._transposed:
            codes = codes.swapaxes(-1, -2)
        image = backend.materialize(backend.take(self._looks, codes))
        if codes.ndim == 2:
            image = backend.materialize(world.for_each_agent(image.ravel()))
        if marks is not None:
            image = backend.scatter(image, self._marked(state, marks), 1)
        return image.reshape(self._shape)

    def _marked(self, state: GridState, marks: Array) -> Array:
        """Return the flat indices of the marks, past the end for those out of view."""
        backend, places = self._world.backend, state.agent_pos
        if self._radius is not None:
            places = places - places[:, None] + self._radius
        starts = runtime_of(backend).flat_index(places, self._strides) + self._image_starts
        if self._radius is not None:
            in_view = backend.all((places >= 0) & (places <= 2 * self._radius), axis=-1)
            starts = self._world.xp.where(in_view, starts, math.prod(self._shape))
        return starts[..., None] + marks

    def _windows(self, state: GridState, codes: Array) -> Array:
        world, xp = self._world, self._world.xp
        rows = state.agent_pos[:, 0, None, None] + self._span[:, None]
        columns = state.agent_pos[:, 1, None, None] + self._span
        inside = (rows >= 0) & (rows < world.height) & (columns >= 0) & (columns < world.width)
        places = self._observers[:, :, None] * world.n_cells + rows * world.width + columns
        seen = world.backend.take(codes.ravel(), xp.where(inside, places, 0))
        return xp.where(inside, seen, self._outside)

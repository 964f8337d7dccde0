"""The cells of a map, whatever is in them."""

import functools
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike

from gridscope.arrays.backend import runtime_of
from gridscope.arrays.numpy_runtime import ONE_INDEX
from gridscope.arrays.tree import Array, ArrayLike
from gridscope.engine.world import World
from gridscope.errors import PluginError
from gridscope.grid.state import OFFSETS, STAY, GridState

_INT32, _UINT32 = np.dtype(np.int32), np.dtype(np.uint32)
# NumPy combines two arrays sooner than an array and a Python number.
_HEADINGS = np.array(STAY + 1, np.int32)
# Up to this many, a pass over the map for each is quicker than a running count.
_MOST_FOUND_ONE_BY_ONE = 8


class Lookup(Protocol):
    def __call__(self, state: GridState, index: ArrayLike | None = None) -> Array: ...


class Geometry(World):
    """The part of a `GridWorld` that knows only the map's size."""

    height: int
    width: int
    n_cells: int

    def _measure(self, layout_sizes: Array) -> None:
        self.height, self.width = layout_sizes.max(axis=0).tolist()
        self.n_cells = self.height * self.width
        rows, columns = np.divmod(np.arange(self.n_cells)[:, None], self.width)
        # Each table ends with the row for nowhere.
        positions = np.concatenate([rows, columns], axis=1)
        self._positions = self.backend.constant(np.vstack([positions, [self.height, 0]]))
        down, right = np.array([*OFFSETS, (0, 0)]).T
        rows = np.clip(rows + down, 0, self.height - 1)
        columns = np.clip(columns + right, 0, self.width - 1)
        self._neighbours = self.backend.constant(
            np.append(rows * self.width + columns, self.n_cells)
        )
        self._strides = np.array([self.width, 1], np.int32)
        self._sizes = self.per_layout(layout_sizes)

    def layout_size(self, state: GridState) -> Array:
        """Return the height and the width of the state's layout, without its padding."""
        return self._sizes(state)

    def agent_cells(self, state: GridState) -> Array:
        """Return the cell of each agent. One that has left the map keeps its last."""
        return self._runtime.flat_index(state.agent_pos, self._strides)

    def positions(self, cells: ArrayLike) -> Array:
        """Return (row, column) on a new last axis. Nowhere is (height, 0), just off the map."""
        return read(self, self._positions, cells, None)

    def neighbours(self, cells: ArrayLike, directions: ArrayLike) -> Array:
        """Return the next cell in each direction. At the grid's edge, it is the cell itself.

        Nowhere is next to nowhere.
        """
        return read(self, self._neighbours, cells * _HEADINGS + directions, None)

    def at(self, layer: Array, cells: ArrayLike) -> Array:
        """Return the entries of a (height, width) array at `cells`, and zero for nowhere."""
        return read(self, layer.ravel(), cells)

    def find(self, mask: Array, count: int) -> Array:
        """Return the first `count` cells of a mask in reading order, filled up with `n_cells`."""
        backend, xp, cells = self.backend, self.xp, np.arange(self.n_cells, dtype=np.int32)
        mask = self._masks("find", mask, count)[0]
        if not 0 < count <= _MOST_FOUND_ONE_BY_ONE:
            places = xp.where(mask, xp.cumsum(mask, dtype=np.int32) - 1, count)
            return backend.scatter(xp.full(count, self.n_cells, np.int32), places, cells)
        left = xp.where(mask, cells, self.n_cells)
        found = [left.min()]
        while len(found) < count:
            found.append(xp.where(left > found[-1], left, self.n_cells).min())
        return xp.stack(found)

    def random_cells(self, key: Array, allowed: Array, count: int | None = None) -> Array:
        """Draw different cells one after another, each uniformly among those still allowed.

        Args:
            key: a fresh key.
            allowed: a (height, width) mask, or one for each draw. Too few cells raise `StepError`.
            count: how many to draw. By default, one for each agent.
        """
        count = self.n_agents if count is None else count
        masks = self._masks("random_cells", allowed, count)
        cells, found = draw_cells(self, key, masks, count)
        message = (
            f"random_cells was to draw {count} different cells, but ran out of allowed ones "
            "after {index}. Allow more cells, or place fewer things or agents."
        )
        return self.check(cells, ~found, message)

    def _masks(self, what: str, masks: Array, count: int) -> Array:
        if not isinstance(count, int | np.integer) or not 0 <= count <= 2**16:
            raise PluginError(f"`{what}` needs a plain count up to 65,536, not {count!r:.60}.")
        if np.size(masks) not in (self.n_cells, count * self.n_cells):
            raise PluginError(
                f"`{what}` needs a mask of the map's shape, {(self.height, self.width)}, but was "
                f"given shape {np.shape(masks)}."
            )
        return self.xp.asarray(masks, bool).reshape(-1, self.n_cells)

    def per_layout(self, values: object, dtype: DTypeLike | None = None) -> Lookup:
        """Turn one NumPy value for each layout into a lookup, `fn(state)` or `fn(state, index)`.

        With `index`, it gives `values[state.layout_index][index]` without copying the rest. Where
        a layout has a value for each cell, that of nowhere is zero.
        """
        rows, backend = np.asarray(values), self.backend
        is_of_cells = rows.shape[1:2] == (self.n_cells,)
        take = functools.partial(read, self) if is_of_cells else backend.take
        if (rows == rows[:1]).all():
            one = backend.constant(rows[0], dtype)
            return lambda state, index=None: one if index is None else take(one, index)
        table = backend.constant(rows, dtype)
        places = np.arange(rows.shape[1] if rows.ndim > 1 else 0, dtype=np.int32)

        def look_up(state: GridState, index: ArrayLike | None = None) -> Array:
            if index is None:
                return backend.take(table, state.layout_index)
            entries = table.reshape(-1, *table.shape[2:])
            # An index out of range must not reach the next layout's values.
            place = or_nowhere(self, index, len(entries)) if is_of_cells else take(places, index)
            return take(entries, state.layout_index * len(places) + place)

        return look_up


def read(world: Geometry, table: Array, index: Any, nowhere: int | None = 0) -> Array:
    """Return the rows `table[index]`, with `nowhere` for an index that is negative or too large.

    With None, such an index reads the last row, which costs compiled code nothing.
    """
    if type(table) is np.ndarray:
        if type(index) in ONE_INDEX and 0 <= index < len(table) and table.ndim == 1:
            return table[index]
        if type(index) is np.ndarray and index.dtype is _INT32:
            try:
                # Seen as unsigned, a negative index is too large.
                return table.take(index.view(_UINT32), 0)
            except IndexError:
                pass
    index = index if hasattr(index, "dtype") else world.xp.asarray(index)
    if index.dtype.kind not in "iu":
        return world.backend.take(table, index)
    index = index.astype(_UINT32)
    rows = world.backend.take(table, index)
    if nowhere is None:
        return rows
    inside = (index < len(table)).reshape(index.shape + (1,) * (table.ndim - 1))
    return world.xp.where(inside, rows, np.asarray(nowhere, rows.dtype))[()]


def or_nowhere(world: Geometry, cells: Any, nowhere: int) -> Array:
    """Return the cells as int32, with `nowhere` for each that is off the map."""
    cells = world.xp.asarray(cells).astype(np.int32)
    return world.xp.where(cells.astype(_UINT32) < world.n_cells, cells, nowhere)


def draw_cells(world: Geometry, key: Array, masks: Array, count: int) -> tuple[Array, Array]:
    """Return different cells from flat masks, and whether each draw had one to take."""
    backend, xp, every_cell = world.backend, world.xp, np.arange(world.n_cells, dtype=np.int32)

    def draw(number: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        cells, found, free = carry
        allowed = free & (masks[0] if len(masks) == 1 else backend.take(masks, number))
        cell = world.random.choice(world.random.fold_in(key, number), allowed)
        found = backend.set(found, number, backend.take(allowed, cell))
        return backend.set(cells, number, cell), found, free & (every_cell != cell)

    start = xp.zeros(count, np.int32), xp.zeros(count, bool), xp.ones(world.n_cells, bool)
    return runtime_of(backend).fori_loop(count, draw, start)[:2] if count else start[:2]

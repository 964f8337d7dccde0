"""Objects that never move, numbered so that each can have state of its own."""

import numpy as np

from gridscope.arrays.tree import Array, ArrayLike
from gridscope.errors import StepError
from gridscope.grid.geometry import Geometry
from gridscope.grid.state import GridState

_NUMPY_VALUES = (np.ndarray, np.generic)


class Fixtures:
    """The objects of one type in the layouts, numbered in reading order.

    Their cells come from the layouts. Outside compiled code, `cells` and `number` raise
    `StepError` for a state that has the type in any other cell.

    Attributes:
        count: the most that any layout has.
    """

    def __init__(self, world: Geometry, name: str, type_id: int, layout_maps: Array) -> None:
        self._world, self._name, self._type_id = world, name, type_id
        self._found = found = layout_maps.reshape(-1, world.n_cells) == type_id
        self.count = int(found.sum(axis=1).max())
        numbers = np.where(found, np.cumsum(found, axis=1, dtype=np.int32) - 1, 0)
        cells = np.full((len(found), self.count), world.n_cells)
        layouts, places = np.nonzero(found)
        cells[layouts, numbers[layouts, places]] = places
        self._cells = world.per_layout(cells)
        self._numbers = world.per_layout(numbers)
        self._as_laid_out: tuple[bytes, bytes] | None = None

    def cells(self, state: GridState) -> Array:
        """Return their cells, and `world.n_cells` for each that this layout has too few."""
        if not self._is_as_laid_out(state):
            self._refuse_strays(state)
        return self._cells(state)

    def standing(self, state: GridState) -> Array:
        """Like `cells`, with `world.n_cells` also for each that is no longer on the map."""
        world, cells = self._world, self._cells(state)
        if self._is_as_laid_out(state):
            return cells
        is_there = world.at(state.object_type_map, cells) == self._type_id
        return world.xp.where(is_there, cells, world.n_cells)

    def number(self, state: GridState, cell: Array) -> ArrayLike:
        """Return the number of the one at `cell`, or 0 if there is none."""
        if not self._is_as_laid_out(state):
            self._refuse_strays(state)
        return 0 if self.count <= 1 else self._numbers(state, cell)

    def _is_as_laid_out(self, state: GridState) -> bool:
        """Tell whether a state of NumPy arrays has them just where its layout does."""
        types, layout = state.object_type_map, state.layout_index
        if type(types) is not np.ndarray or not isinstance(layout, _NUMPY_VALUES):
            return False
        # Most steps change no type, so the last map that passed is remembered.
        if (seen := (types.tobytes(), layout.tobytes())) != self._as_laid_out:
            if (types.ravel() == self._type_id).tobytes() != self._found[layout].tobytes():
                return False
            self._as_laid_out = seen
        return True

    def _refuse_strays(self, state: GridState) -> None:
        types, layout = state.object_type_map, state.layout_index
        if not self._world.backend.is_concrete((types, layout)) or not self._world.config.checks:
            return
        strays = (np.ravel(types) == self._type_id) & ~self._found[int(layout)]
        for cell in np.flatnonzero(strays).tolist():
            raise StepError(
                f"The state has {self._name!r} at {divmod(cell, self._world.width)}, where its "
                "layout has none. The rules treat that type as a fixture, which cannot move. Make "
                "an env whose layout has it there."
            )

"""Objects that never move, numbered so that each can have state of its own."""

import numpy as np

from gridscope.arrays.tree import Array, ArrayLike
from gridscope.errors import StepError
from gridscope.grid.geometry import Geometry
from gridscope.grid.state import GridState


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
        self._last_checked: tuple[bytes, int] | None = None

    def cells(self, state: GridState) -> Array:
        """Return their cells, and `world.n_cells` for each that this layout has too few."""
        self._require_unmoved(state)
        return self._cells(state)

    def standing(self, state: GridState) -> Array:
        """Like `cells`, with `world.n_cells` also for each that is no longer on the map."""
        world, cells = self._world, self._cells(state)
        is_there = world.at(state.object_type_map, cells) == self._type_id
        return world.xp.where(is_there, cells, world.n_cells)

    def number(self, state: GridState, cell: Array) -> ArrayLike:
        """Return the number of the one at `cell`, or 0 if there is none."""
        self._require_unmoved(state)
        return 0 if self.count <= 1 else self._numbers(state, cell)

    def _require_unmoved(self, state: GridState) -> None:
        types, layout = state.object_type_map, state.layout_index
        if not self._world.backend.is_concrete((types, layout)) or not self._world.config.checks:
            return
        types = np.asarray(types)
        if (seen := (types.tobytes(), int(layout))) == self._last_checked:
            return
        for cell in np.flatnonzero((types.ravel() == self._type_id) & ~self._found[layout]):
            raise StepError(
                f"The state has {self._name!r} at {divmod(int(cell), self._world.width)}, where "
                "its layout has none. The rules treat that type as a fixture, which cannot move. "
                "Make an env whose layout has it there."
            )
        self._last_checked = seen

"""What a plugin knows about a world in which agents walk."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gridscope.arrays.tree import Array
from gridscope.engine.actions import DiscreteActions
from gridscope.engine.frozen import FrozenMap
from gridscope.engine.world import Setup, World
from gridscope.grid.maps import Maps, legend_of
from gridscope.grid.objects import ObjectType
from gridscope.grid.state import OFFSETS, GridState
from gridscope.grid.tables import ObjectIds, PropertyTable, numbered

if TYPE_CHECKING:
    from gridscope.grid.scope import GridScope

STAY = len(OFFSETS)
# NumPy combines two arrays sooner than an array and a Python number.
_HEADINGS = np.array(STAY + 1, np.int32)


class GridWorld(World):
    """A `World` with a map. A *cell* is a flat index, `row * width + column`.

    Attributes:
        ids: type ids by name.
        objects: object types by id.
        legend: type names by layout character.
        height, width: the size of the largest layout. Smaller ones are padded with wall.
        layout_maps: a NumPy array of type ids, (layouts, height, width).
        layout_options: the options as each layout has them.
        can_overlap, can_pick_up, see_through: `fn(object_type, object_state)`, on arrays.
    """

    actions: DiscreteActions
    definition: GridScope

    def __init__(self, setup: Setup, added: Sequence[ObjectType], *, lenient: bool) -> None:
        super().__init__(setup)
        scope, config = self.definition, setup.config
        own = scope.objects(config) if callable(scope.objects) else scope.objects
        self.objects = numbered(own, [*scope.extra_objects, *added])
        self._ids = ObjectIds(self.objects, lenient=lenient)
        self.ids: Mapping[str, int] = self._ids
        self.legend = FrozenMap(legend_of(self.objects, scope.legend, scope.spawn_marks))
        self._maps = Maps(config.layouts, self.legend, self._ids, scope.spawn_marks, self.n_agents)
        self.height, self.width = self._maps.height, self._maps.width
        self.n_cells = self.height * self.width
        self.layout_maps = self._maps.types
        self.layout_maps.flags.writeable = False
        self.layout_options = tuple(
            FrozenMap({**self.options, **layout.defaults}) if layout.defaults else self.options
            for layout in config.layouts
        )
        self.can_overlap = PropertyTable(self.backend, self.objects, "can_overlap")
        self.can_pick_up = PropertyTable(self.backend, self.objects, "can_pick_up")
        self.see_through = PropertyTable(self.backend, self.objects, "see_through")
        self._neighbours = self.backend.constant(_neighbours(self.height, self.width).ravel())
        self._positions = self.backend.constant(
            np.stack(np.divmod(np.arange(self.n_cells), self.width), axis=1)
        )
        self._strides = np.array([self.width, 1], np.int32)
        self._fixtures: dict[str, Fixtures] = {}

    def agent_cells(self, state: GridState) -> Array:
        """Return the cell of each agent."""
        return self._runtime.flat_index(state.agent_pos, self._strides)

    def positions(self, cells: Array) -> Array:
        """Return (row, column) on a new last axis."""
        return self.backend.take(self._positions, cells)

    def neighbours(self, cells: Array, directions: Array) -> Array:
        """Return the next cell in each direction. At the grid's edge, it is the cell itself."""
        return self.backend.take(self._neighbours, cells * _HEADINGS + directions)

    def at(self, layer: Array, cells: Array) -> Array:
        """Return the entries of a (height, width) array at `cells`."""
        return self.backend.take(layer.ravel(), cells)

    def can_enter(self, state: GridState, cells: Array) -> Array:
        """Tell whether an agent could step onto each cell if no other were there."""
        take = self.backend.take
        types = take(state.object_type_map.ravel(), cells)
        passable = self.can_overlap(types, take(state.object_state_map.ravel(), cells))
        return passable & ~take(state.wall_map.ravel(), cells)

    def where(self, state: GridState, *names: str) -> Array:
        """Return a (height, width) mask of the cells that hold any of the named types."""
        mask = state.object_type_map == self.ids[names[0]]
        for name in names[1:]:
            mask = mask | (state.object_type_map == self.ids[name])
        return mask

    def occupied(self, state: GridState) -> Array:
        """Return a (height, width) mask of the cells where agents stand."""
        nobody = self.xp.zeros((self.height, self.width), bool)
        return self.backend.scatter(nobody, self.agent_cells(state), True)

    def random_cells(self, key: Array, allowed: Array) -> Array:
        """Draw a different cell for each agent in turn, uniformly among those allowed.

        `allowed` is a (height, width) mask, or one for each agent. It must leave each a cell.
        """
        backend = self.backend
        masks = allowed.reshape(-1, self.n_cells)

        def place(agent: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            cells, free = carry
            own = masks[0] if len(masks) == 1 else backend.take(masks, agent)
            cell = self.random.choice(self.random.fold_in(key, agent), own & free)
            return backend.set(cells, agent, cell), backend.set(free, cell, False)

        start = self._zeros, self.xp.ones(self.n_cells, bool)
        return self._runtime.fori_loop(self.n_agents, place, start)[0]

    def per_layout(self, values: Any, dtype: Any = None) -> Callable[..., Array]:
        """Turn one NumPy value for each layout into a lookup, `fn(state)` or `fn(state, index)`.

        With `index`, it gives `values[state.layout_index][index]` without copying the rest.
        """
        values, backend = np.asarray(values), self.backend
        if (values == values[:1]).all():
            one = backend.constant(values[0], dtype)
            return lambda state, index=None: one if index is None else backend.take(one, index)
        table = backend.constant(values, dtype)

        def look_up(state: GridState, index: Array = None) -> Array:
            if index is None:
                return backend.take(table, state.layout_index)
            rows = table.reshape(-1, *table.shape[2:])
            return backend.take(rows, state.layout_index * table.shape[1] + index)

        return look_up

    def fixtures(self, name: str) -> Fixtures:
        """Number the objects of a type that never moves, so that each can have state of its own."""
        if name not in self._fixtures:
            with self._runtime.building():
                self._fixtures[name] = Fixtures(self, self.ids[name])
        return self._fixtures[name]


class Fixtures:
    """The objects of one type in the layouts, numbered in reading order.

    Attributes:
        count: the most that any layout has.
        cells: `cells(state)` gives their cells. A layout with fewer has `world.n_cells` for the
            rest, which `backend.scatter` leaves out.
    """

    def __init__(self, world: GridWorld, type_id: int) -> None:
        found = world.layout_maps.reshape(-1, world.n_cells) == type_id
        self.count = int(found.sum(axis=1).max())
        numbers = np.where(found, np.cumsum(found, axis=1, dtype=np.int32) - 1, 0)
        cells = np.full((len(found), self.count), world.n_cells)
        layouts, places = np.nonzero(found)
        cells[layouts, numbers[layouts, places]] = places
        self.cells = world.per_layout(cells)
        self._numbers = world.per_layout(numbers)

    def number(self, state: GridState, cell: Array) -> Array:
        """Return the number of the one at `cell`, or 0 if there is none."""
        return 0 if self.count <= 1 else self._numbers(state, cell)


def _neighbours(height: int, width: int) -> Array:
    rows, columns = np.divmod(np.arange(height * width)[:, None], width)
    down, right = np.array([*OFFSETS, (0, 0)]).T
    return np.clip(rows + down, 0, height - 1) * width + np.clip(columns + right, 0, width - 1)

"""The ground, and the layer of things on top of it: reading, writing and moving their contents."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from gridscope.arrays.backend import runtime_of
from gridscope.arrays.tree import Array, ArrayLike, conform, updated
from gridscope.grid.geometry import Geometry
from gridscope.grid.objects import EMPTY, ObjectType
from gridscope.grid.state import (
    CHECKED,
    DIRECTIONS,
    TOP_STATES,
    TOP_TYPES,
    GridState,
    S,
    note_writes,
    with_walls,
)

_SIDES = np.arange(len(DIRECTIONS), dtype=np.int32)[:, None]


def with_entry(world: Geometry, array: Array, index: ArrayLike, value: ArrayLike) -> Array:
    """Write one entry, known to fit, at a flat index. One past the end writes nothing."""
    if world.backend.name == "jax":
        value = conform(value, array)
    return world.backend.set(array.ravel(), index, value).reshape(array.shape)


class Layers:
    """The top layer is kept in the state's memory, and its states only if a type has any."""

    def __init__(self, world: Geometry, types: Sequence[ObjectType]) -> None:
        self._world, self._backend, self._xp = world, world.backend, world.xp
        self._take = runtime_of(world.backend).take
        self._wall_id = [kind.name for kind in types].index("wall")
        self.has_top = any(kind.on_top for kind in types)
        self.has_top_states = any(
            kind.on_top and (kind.max_state or kind.can_place_on) for kind in types
        )
        self.is_top = world.backend.constant([kind.on_top for kind in types])
        self._no_states = world.backend.constant(np.zeros((world.height, world.width), np.int16))

    def top(self, state: GridState) -> tuple[Array, Array]:
        types = state.memory[TOP_TYPES] if self.has_top else self._no_states
        return types, state.memory[TOP_STATES] if self.has_top_states else self._no_states

    def with_top(self, state: S, types: Array, states: Array) -> S:
        kept = {TOP_TYPES: types, TOP_STATES: states} if self.has_top_states else {TOP_TYPES: types}
        return updated(state, memory=state.memory | kept)

    def topmost_types(self, state: GridState, cells: Array) -> Array:
        if self.has_top:
            return self.topmost(state, cells)[0]
        return self._take(state.object_type_map.ravel(), cells)

    def topmost(
        self, state: GridState, cells: ArrayLike, take: Callable[..., Array] | None = None
    ) -> tuple[Array, Array]:
        take = take or self._backend.take
        kinds = take(state.object_type_map.ravel(), cells)
        states = take(state.object_state_map.ravel(), cells)
        if not self.has_top:
            return kinds, states
        top_kinds, top_states = (take(layer.ravel(), cells) for layer in self.top(state))
        is_covered, where = top_kinds != EMPTY, self._xp.where
        return where(is_covered, top_kinds, kinds), where(is_covered, top_states, states)

    def replace_topmost(
        self, state: GridState, cell: Array, kind: Array, kind_state: Array
    ) -> GridState:
        """Put a thing in place of the topmost one in a cell. What goes on top covers the ground."""
        put, where = functools.partial(with_entry, self._world), self._xp.where
        tops, top_states = self.top(state)
        goes_on_top = self._backend.take(self.is_top, kind)
        uncovers = (kind == EMPTY) & (self._world.at(tops, cell) != EMPTY)
        ground = where(goes_on_top | uncovers, self._world.n_cells, cell)
        # XLA copies a map that something still has to read, so all reading ends here.
        cell, ground, kind, kind_state, goes_on_top = self._backend.materialize(
            (cell, ground, kind, kind_state, goes_on_top)
        )
        state = updated(
            state,
            object_type_map=put(state.object_type_map, ground, kind),
            object_state_map=put(state.object_state_map, ground, kind_state),
            wall_map=put(state.wall_map, ground, kind == self._wall_id),
        )
        tops = put(tops, cell, kind * goes_on_top)
        return self.with_top(state, tops, put(top_states, cell, kind_state * goes_on_top))

    def fill(
        self, state: S, mask: Array, kinds: ArrayLike, states: ArrayLike, *, on_top: bool
    ) -> S:
        """Write into one layer, where the (height, width) mask is true."""
        old = self.top(state) if on_top else (state.object_type_map, state.object_state_map)
        kinds, states = (
            self._xp.where(mask, new, layer).astype(layer.dtype)
            for new, layer in zip((kinds, states), old, strict=True)
        )
        note_writes(CHECKED)
        if on_top:
            return self.with_top(state, kinds, states)
        return with_walls(state, updated(state, object_type_map=kinds, object_state_map=states))

    def clear(self, state: S, mask: Array) -> S:
        """Remove the topmost thing from each cell of the mask."""
        if not self.has_top:
            return self.fill(state, mask, EMPTY, 0, on_top=False)
        state = self.fill(state, mask & (self.top(state)[0] == EMPTY), EMPTY, 0, on_top=False)
        return self.fill(state, mask, EMPTY, 0, on_top=True)

    def move(self, state: S, mask: Array, directions: Array, *, bare: Array, walkable: Array) -> S:
        """Step the topmost things in `mask`. All arguments are flat, with one entry for each cell.

        A thing on top needs a `walkable` cell, and one on the ground needs a `bare` one.
        """
        world, backend, shape = self._world, self._backend, state.wall_map.shape
        cells = np.arange(world.n_cells, dtype=np.int32)
        kinds, states = self.topmost(state, cells)
        targets = world.neighbours(cells, directions)
        on_top = backend.take(self.is_top, kinds)
        fits = self._xp.where(on_top, backend.take(walkable, targets), backend.take(bare, targets))
        targets = self._xp.where(mask & fits & (kinds != EMPTY), targets, cells)

        around = world.neighbours(cells, _SIDES)
        claims = (backend.take(targets, around) == cells) & (around != cells)
        arrives = backend.sum(claims, axis=0) == 1
        sources = backend.sum(around * claims, axis=0) * arrives
        state = self.clear(
            state, ((targets != cells) & backend.take(arrives, targets)).reshape(shape)
        )
        kinds, states, on_top = (
            backend.take(values, sources).reshape(shape) for values in (kinds, states, on_top)
        )
        arrives = arrives.reshape(shape)
        state = self.fill(state, arrives & ~on_top, kinds, states, on_top=False)
        return (
            self.fill(state, arrives & on_top, kinds, states, on_top=True)
            if self.has_top
            else state
        )

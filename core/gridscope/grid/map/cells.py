"""The cells of a map: their geometry, the layers of their contents, and numbered fixtures."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import DTypeLike

from gridscope.arrays.backend import Backend, backend_of
from gridscope.arrays.dtypes import is_tracer
from gridscope.arrays.rules import noted
from gridscope.arrays.tree import Array, ArrayLike, conform, updated
from gridscope.backends.numpy.operations import ONE_INDEX, has_true
from gridscope.engine.world import World
from gridscope.errors import PluginError, StepError
from gridscope.grid.objects import EMPTY, ObjectType
from gridscope.grid.state import (
    CHECKED,
    DIRECTIONS,
    OFFSETS,
    STAY,
    TOP_STATES,
    TOP_TYPES,
    GridState,
    S,
    note_writes,
    with_walls,
)

_ARRAY, _INT32, _UINT32 = np.ndarray, np.dtype(np.int32), np.dtype(np.uint32)
# NumPy combines two arrays sooner than an array and a Python number.
_HEADINGS, _NO_STATE = np.array(STAY + 1, np.int32), np.array(0, np.int16)
# Up to this many, a pass over the map for each is quicker than a running count.
_MOST_FOUND_ONE_BY_ONE = 8
# Up to this many agents and cells a side, each drawn cell takes a pass over the map. That is slow,
# but it fixes what the seeds of stored recordings mean.
_MOST_IN_TURN = 256
# NumPy pays for each call, so up to this many cells it gathers neighbours rather than shifts.
_MOST_GATHERED = 1024

FAR = 2**28
"""The distance of a cell from which there is no way."""

_SIDES = np.arange(len(DIRECTIONS), dtype=np.int32)[:, None]

_NUMPY_VALUES = (np.ndarray, np.generic)


class Lookup(Protocol):
    def __call__(self, state: GridState, index: ArrayLike | None = None) -> Array: ...


class Standing(NamedTuple):
    """A fact about traced cells: on this map, each has this type or is nowhere."""

    types: Array
    kind: int


class Geometry(World):
    """The part of a `GridWorld` that its tables are built from: the map's size, and the types."""

    ids: Mapping[str, int]
    objects: tuple[ObjectType, ...]
    legend: Mapping[str, str]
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
        return self.backend.flat_index(state.agent_pos, self._strides)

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

    def add(self, array: Array, places: ArrayLike, values: ArrayLike) -> Array:
        """Return a map, or an array over the agents, with values added at flat places.

        Values for one place add up. A place that is negative or past the end gets nothing.
        """
        backend, xp, array = self.backend, self.xp, self.xp.asarray(array)
        places, values = xp.asarray(places), xp.asarray(values)
        is_lossy = array.dtype.kind not in ("f" if values.dtype.kind == "f" else "iuf")
        if places.dtype.kind not in "iu" or is_lossy:
            raise PluginError(
                f"`add` cannot add {values.dtype} to {array.dtype} at places of {places.dtype}. "
                "Give whole numbers as places, and an array that can hold the sums."
            )
        places, values = (each.ravel() for each in xp.broadcast_arrays(places, values))
        places = xp.where(places.astype(_UINT32) < array.size, places.astype(np.int32), array.size)
        values = values.astype(np.float32 if array.dtype.kind == "f" else np.int32)
        sums = backend.tally(array.size + 1, places, values, places, add=True)
        return backend.scatter(array, places, backend.take(array.ravel(), places) + sums)

    def shift(self, layer: Array, down: int, right: int, fill: ArrayLike = 0) -> Array:
        """Return (..., height, width) maps moved by a fixed offset, with `fill` moving in."""
        layer, xp = self._maps_of("shift", layer), self.xp
        if not all(isinstance(n, int | np.integer) for n in (down, right)):
            raise PluginError(f"`shift` moves by plain numbers, not {(down, right)!r:.80}.")
        sides = zip((down, right), (self.height, self.width), strict=True)
        down, right = (max(-side, min(int(n), side)) for n, side in sides)
        rows = slice(max(-down, 0), self.height - max(down, 0))
        columns = slice(max(-right, 0), self.width - max(right, 0))
        edges = [(max(n, 0), max(-n, 0)) for n in (*[0] * (layer.ndim - 2), down, right)]
        return xp.pad(layer[..., rows, columns], edges, constant_values=fill)

    def distances(self, goals: Array, passable: Array) -> Array:
        """Return each cell's steps to the nearest goal, or `gs.FAR` where there is no way.

        Both are (..., height, width), so one call makes several searches. It takes one pass over
        the map for each step of the longest way.

        Args:
            goals: a mask, whose cells need not be passable. Or the distance with which each cell
                starts, and `gs.FAR` for one that is no goal.
            passable: a mask. Or the steps that each cell counts for, and 0 where it is barred.
        """
        goals, tolls = self._maps_of("distances", goals), self._maps_of("distances", passable)
        if not {goals.dtype.kind, tolls.dtype.kind} <= set("biu"):
            raise PluginError("`distances` takes masks or whole numbers. Convert with `astype`.")
        backend = backend_of(goals, tolls)
        xp, stride = backend.xp, self.width + 1
        # Two distances must fit in one entry, and narrow entries are quicker.
        is_small = goals.dtype == tolls.dtype == bool and self.n_cells < 2**14 - 1
        far: Any = np.int16(2**14 - 1) if is_small else np.int32(FAR)
        goals = ~goals * far if goals.dtype == bool else xp.minimum(goals.astype(np.int32), far)
        paid = far.dtype.type(1) if tolls.dtype == bool else xp.minimum(tolls.astype(np.int32), far)
        tolls = xp.where(tolls > 0, paid, far)
        if tolls.shape not in (goals.shape, goals.shape[-2:]):
            goals, tolls = xp.broadcast_arrays(goals, tolls)
        shape = goals.shape
        is_gathered = type(goals) is type(tolls) is _ARRAY and math.prod(shape) <= _MOST_GATHERED
        rim, around = int(not is_gathered), self.cached(_around) if is_gathered else None

        def lined_up(maps: Array) -> Array:
            """Lay the maps end to end with a rim, so that a step is a shift."""
            if is_gathered:
                return maps.reshape(-1, self.n_cells)
            maps = xp.broadcast_to(maps, shape)
            return backend.pad(maps - far, (*shape[:-2], self.height + 1, stride)).ravel() + far

        def nearest(steps: Any) -> Array:
            if is_gathered:
                return np.minimum.reduce(steps.take(around, 1), 1)
            edged = xp.concatenate([margin := xp.full(stride, far), steps, margin])
            sides = (edged[n : n + len(steps)] for n in (0, stride - 1, stride + 1, 2 * stride))
            return functools.reduce(xp.minimum, sides)

        def relax(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            once = backend.materialize(xp.minimum(carry[0], nearest(carry[0]) + tolls))
            return (twice := xp.minimum(once, nearest(once) + tolls)), backend.any(twice != once)

        tolls, start = lined_up(tolls), (lined_up(goals), backend.any(goals < far))
        steps = backend.raw_while_loop(lambda carry: carry[1], relax, start)[0]
        steps = steps.reshape(*shape[:-2], self.height + rim, self.width + rim)
        steps = steps[..., : self.height, : self.width].astype(np.int32)
        return xp.where(steps < far, steps, np.int32(FAR)) if is_small else steps

    def regions(self, mask: Array) -> Array:
        """Give the cells of each connected part of a mask its first cell, and others `n_cells`."""
        mask = self._maps_of("regions", mask)
        if mask.ndim != 2:
            raise PluginError(f"`regions` takes one map, but was given shape {mask.shape}.")
        backend, is_open = backend_of(mask), mask != 0
        xp, take = backend.xp, backend.raw_take
        # Number the unbroken runs in each row. Only those that lie above each other need merging.
        begins = (is_open & ~xp.pad(is_open, ((0, 0), (1, 0)))[:, :-1]).ravel()
        count, is_open = self.height * ((self.width + 1) // 2) + 1, is_open.ravel()
        runs, own = xp.cumsum(begins, dtype=np.int32) * is_open, np.arange(count, dtype=np.int32)

        def below(values: Array) -> Array:
            return backend.pad(values[self.width :], values.shape)

        touch = is_open & below(is_open)
        links = _firsts(backend, touch & (begins | below(begins)), count)
        pairs = (take(backend.pad(each, (len(runs) + 1,)), links) for each in (runs, below(runs)))

        def jump(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            return (further := take(carry[0], carry[0])), backend.any(further != carry[0])

        def merge(carry: tuple[Array, ...]) -> tuple[Array, ...]:
            """Hang each part on its lowest neighbour, so that few rounds join the longest ways."""
            roots, upper, lower = carry
            # Writes to one place wait for each other, so links that are done go elsewhere.
            is_new = upper != lower
            highs = xp.where(is_new, xp.maximum(upper, lower), own)
            lowest = backend.tally(count, highs, (count - xp.minimum(upper, lower)) * is_new, own)
            hung = xp.minimum(roots, count - lowest), xp.asarray(True)
            roots = backend.raw_while_loop(lambda carry: carry[1], jump, hung)[0]
            return roots, take(roots, upper), take(roots, lower)

        start: tuple[Array, ...] = xp.asarray(own), *pairs
        roots = backend.raw_while_loop(lambda c: backend.any(c[1] != c[2]), merge, start)[0]
        firsts = xp.concatenate(
            [np.full(1, self.n_cells, np.int32), _firsts(backend, begins, count)]
        )
        return take(take(firsts, roots), runs).reshape(mask.shape)

    def _maps_of(self, what: str, maps: Array) -> Array:
        if not hasattr(maps, "dtype") or maps.shape[-2:] != (self.height, self.width):
            raise PluginError(
                f"`{what}` needs arrays whose shape ends in the map's, "
                f"{(self.height, self.width)}, not {getattr(maps, 'shape', maps)!r:.60}."
            )
        return maps

    def find(self, mask: Array, count: int) -> Array:
        """Return the first `count` cells of a mask in reading order, filled up with `n_cells`."""
        backend, xp, cells = self.backend, self.xp, np.arange(self.n_cells, dtype=np.int32)
        mask = self._masks("find", mask, count)[0]
        if not 0 < count <= _MOST_FOUND_ONE_BY_ONE:
            return _firsts(backend, mask, count)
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


def _around(world: Geometry) -> Array:
    """Return the (4, cells) neighbours, in NumPy on any backend."""
    edged = np.pad(np.arange(world.n_cells).reshape(world.height, world.width), 1, mode="edge")
    sides = edged[1:-1, 2:], edged[2:, 1:-1], edged[1:-1, :-2], edged[:-2, 1:-1]
    return np.reshape(sides, (len(sides), -1))


def _firsts(backend: Backend, mask: Array, count: int) -> Array:
    """Return the first places of a flat mask, filled up with its length."""
    xp, cells = backend.xp, np.arange(len(mask), dtype=np.int32)
    places = xp.where(mask, xp.minimum(xp.cumsum(mask, dtype=np.int32) - 1, count), count)
    # Writing the rest to a spare entry is quicker than a branch that cannot be foreseen.
    return backend.scatter(xp.full(count + 1, len(mask), np.int32), places, cells)[:count]


def read(world: Geometry, table: Array, index: Any, nowhere: int | None = 0) -> Array:
    """Return the rows `table[index]`, with `nowhere` for an index that is negative or too large.

    With None, such an index reads the last row, which costs compiled code nothing.
    """
    if type(table) is _ARRAY:
        if type(index) is _ARRAY and index.dtype is _INT32:
            try:
                # Seen as unsigned, a negative index is too large.
                return table.take(index.view(_UINT32), 0)
            except IndexError:
                pass
        elif type(index) in ONE_INDEX and 0 <= index < len(table) and table.ndim == 1:
            return table[index]
    index = index if hasattr(index, "dtype") else world.xp.asarray(index)
    if index.dtype.kind not in "iu":
        return world.backend.take(table, index)
    index = index.astype(_UINT32)
    rows = world.backend.take(table, index)
    if nowhere is None:
        return rows
    inside = (index < len(table)).reshape(index.shape + (1,) * (table.ndim - 1))
    return world.xp.where(inside, rows, np.asarray(nowhere, rows.dtype))[()]


def cells_at(world: Geometry, places: Array) -> tuple[Array, Array]:
    """Return the cell for each (row, column), and whether that is on the map."""
    sides, strides = np.array([(world.height, world.width), (world.width, 1)], np.int32)
    inside = world.backend.all((places >= 0) & (places < sides), axis=-1)
    return world.backend.flat_index(places, strides), inside


def or_nowhere(world: Geometry, cells: Any, nowhere: int) -> Array:
    """Return the cells as int32, with `nowhere` for each that is off the map."""
    cells = world.xp.asarray(cells).astype(np.int32)
    return world.xp.where(cells.astype(_UINT32) < world.n_cells, cells, nowhere)


def last_at(world: Geometry, cells: Array, asked: Array) -> Array:
    """Return the number, from 1, of the last of `cells` that is each of `asked`, or 0.

    Both may hold `n_cells` and `n_cells + 1`, where nothing is ever found.
    """
    numbers = np.arange(1, len(cells) + 1, dtype=np.min_scalar_type(len(cells)))
    keys = or_nowhere(world, cells, world.n_cells + 2)
    return world.backend.tally(world.n_cells + 3, keys, numbers, asked)


def draw_cells(
    world: Geometry, key: Array, masks: Array, count: int, drawing: Array | None = None
) -> tuple[Array, Array]:
    """Return different cells from flat masks, and whether each draw had one to take.

    A draw that is not `drawing` takes no cell from the others.
    """
    backend, xp, every_cell = world.backend, world.xp, np.arange(world.n_cells, dtype=np.int32)
    if len(masks) == 1 and count and max(world.n_agents, world.height, world.width) > _MOST_IN_TURN:
        return _draw_at_once(
            world, key, masks[0], xp.ones(count, bool) if drawing is None else drawing
        )

    def draw(number: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        cells, found, free = carry
        allowed = free & (masks[0] if len(masks) == 1 else backend.take(masks, number))
        cell = world.random.choice(world.random.fold_in(key, number), allowed)
        found = backend.set(found, number, backend.take(allowed, cell))
        taken = cell if drawing is None else xp.where(backend.take(drawing, number), cell, -1)
        return backend.set(cells, number, cell), found, free & (every_cell != taken)

    start = xp.zeros(count, np.int32), xp.zeros(count, bool), xp.ones(world.n_cells, bool)
    return backend.raw_fori_loop(count, draw, start)[:2] if count else start[:2]


def _draw_at_once(world: Geometry, key: Array, free: Array, drawing: Array) -> tuple[Array, Array]:
    """All pick a free cell. The first to pick each gets it, and the rest pick again."""
    backend, xp, count = world.backend, world.xp, len(drawing)
    countdown = np.arange(count, 0, -1, dtype=np.int32)

    def pick(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        waiting, free, cells, key = carry
        key, own = world.random.split(key)
        totals = xp.cumsum(free, dtype=np.int32)
        ranks = world.random.randint(own, 0, totals[-1], count)
        picked = xp.searchsorted(totals, ranks + 1).astype(np.int32)
        gets = waiting & (
            backend.tally(len(free), picked, countdown * waiting, picked) == countdown
        )
        free = backend.scatter(free, xp.where(gets, picked, len(free)), False)
        return waiting & ~gets, free, xp.where(gets, picked, cells), key

    found = drawing & (xp.cumsum(drawing, dtype=np.int32) <= backend.sum(free))
    start: tuple[Array, ...] = found, free, xp.zeros(count, np.int32), key
    return backend.raw_while_loop(lambda carry: backend.any(carry[0]), pick, start)[2], found


def with_entry(world: Geometry, array: Array, index: ArrayLike, value: ArrayLike) -> Array:
    """Write one entry, known to fit, at a flat index. One past the end writes nothing."""
    return world.backend.set(array.ravel(), index, conform(value, array)).reshape(array.shape)


class Layers:
    """The top layer is kept in the state's memory, and its states only if a type has any."""

    def __init__(self, world: Geometry) -> None:
        self._world, self._backend, self._xp = world, world.backend, world.xp
        self._take, self._wall_id, types = world.backend.raw_take, world.ids["wall"], world.objects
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

    def with_states(self, state: S, states: Array, *, on_top: bool) -> S:
        """Replace the states of one layer by some that are known to be in range."""
        note_writes(CHECKED)
        if on_top:
            return self.with_top(state, self.top(state)[0], states)
        return updated(state, object_state_map=states)

    def count_down(self, state: S, mask: Array, *, on_top: bool) -> S:
        states = self.top(state)[1] if on_top else state.object_state_map
        counting = mask & (states > _NO_STATE)
        # Compiled code would lose more by the test than it could gain.
        if type(counting) is _ARRAY and not has_true(counting):
            return state
        return self.with_states(state, states - counting, on_top=on_top)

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
        cells = world.xp.where(is_there, cells, world.n_cells)
        fact = Standing(state.object_type_map, self._type_id)
        return noted(cells, fact) if is_tracer(cells) else cells

    def number(self, state: GridState, cell: Array) -> ArrayLike:
        """Return the number of the one at `cell`, or 0 if there is none."""
        if not self._is_as_laid_out(state):
            self._refuse_strays(state)
        return 0 if self.count <= 1 else self._numbers(state, cell)

    def _is_as_laid_out(self, state: GridState) -> bool:
        """Tell whether a state of NumPy arrays has them just where its layout does."""
        types, layout = state.object_type_map, state.layout_index
        if type(types) is not _ARRAY or not isinstance(layout, _NUMPY_VALUES):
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

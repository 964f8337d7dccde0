"""A window of the map around each agent, which may be off centre, turned and occluded."""

import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, Literal, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gridscope.arrays.backend import Backend
from gridscope.arrays.tree import Array, ArrayLike
from gridscope.engine.config.frozen import freeze
from gridscope.engine.config.options import Option
from gridscope.engine.limits import MAX_OBSERVATION_VALUES
from gridscope.errors import ConfigError, PluginError
from gridscope.grid.map.cells import last_at
from gridscope.grid.map.layouts import MAX_SIDE
from gridscope.grid.state import DIRECTIONS, OFFSETS, GridState
from gridscope.grid.world import GridWorld, shown_cells

Offsets = NDArray[np.int_]

Occlusion: TypeAlias = bool | Literal["line"]

# Straight lines cost as much as agents x window x reach.
_MAX_LINE_WORK = 2**24
# A cell of a window costs about this many of the whole map, which is read in order.
_LEAST_SAVING = 4
# NumPy pays for each call, and hardly for each cell, up to this many.
_LARGEST_READ_WHOLE = 256
_UP, _UINT32 = DIRECTIONS.index("up"), np.dtype(np.uint32)
# While this holds a list, each view that is looked through adds itself.
views_in_use: ContextVar[list["View"] | None] = ContextVar("views_in_use", default=None)


# The two rules for what is in sight. Under both, no hidden cell can affect what is seen.
#
# A rule is built for a window, given as each place's offsets from the agent. It is then called with
# `clear`, (agents, places), and returns which places are in sight, in the same shape.


class SpreadingSight:
    """Sight spreads outward, ring by ring, through clear cells that are themselves in sight."""

    def __init__(self, backend: Backend, down: Offsets, right: Offsets) -> None:
        self._backend = backend
        rings = np.maximum(abs(down), abs(right))
        self._passes = int(rings.max()) - 1
        self._nearby = backend.constant(rings.reshape(-1, 1) < 2)
        # On the axes and the diagonals, the two inner neighbours are the same.
        straight = (
            down - np.sign(down) * (abs(down) >= abs(right)),
            right - np.sign(right) * (abs(right) >= abs(down)),
        )
        diagonal = down - np.sign(down), right - np.sign(right)
        self._inner = [
            backend.constant(_places(down, right, *each).ravel()) for each in (straight, diagonal)
        ]

    def __call__(self, clear: Array) -> Array:
        backend, (straight, diagonal) = self._backend, self._inner
        clear = self._backend.materialize(clear.T)

        def spread(ring: Array, visible: Array) -> Array:
            passing = visible & clear
            return (
                self._nearby
                | backend.raw_take(passing, straight)
                | backend.raw_take(passing, diagonal)
            )

        nearby = backend.xp.broadcast_to(self._nearby, clear.shape)
        return backend.raw_fori_loop(self._passes, spread, nearby).T


class LineOfSight:
    """A cell is in sight if a straight line from the middle of the agent's cell reaches into it.

    All lines that pass between the same two corners of cells cross the same cells, so one ray for
    each such gap makes the rule exact. Each ray is a bit, and the 32 in a word lie side by side, so
    at each distance they cross only a few cells.
    """

    def __init__(self, backend: Backend, down: Offsets, right: Offsets) -> None:
        self._backend, rays = backend, _rays(down, right)
        # A bundle is a word of rays at one distance.
        bundles = np.pad(rays, ((0, 0), (0, -rays.shape[1] % 32)), "edge").reshape(-1, 32)
        self._words = len(bundles) // len(rays)
        bundle, bit = np.nonzero(bundles < down.size)
        pairs, pair = np.unique(bundle * down.size + bundles[bundle, bit], return_inverse=True)
        crossing = np.bincount(pair, 2.0**bit).astype(np.uint32)
        bundle, place = np.divmod(pairs, down.size)
        self._in_bundles = list(
            map(backend.constant, _grouped(bundle, len(bundles), place, crossing))
        )
        # Nothing can hide the agent's own place or the four beside it.
        is_near = (abs(down) + abs(right) <= 1).ravel()
        far, self._is_near = ~is_near[place], backend.constant(is_near)
        nearer = bundle[far] - self._words
        self._in_places = list(
            map(backend.constant, _grouped(place[far], down.size, nearer, crossing[far]))
        )

    def __call__(self, clear: Array) -> Array:
        backend, xp = self._backend, self._backend.xp

        def gathered(values: Array, index: Array) -> Array:
            starts = np.arange(0, values.size, values.shape[1], dtype=np.int32)[:, None, None]
            return backend.raw_take(backend.materialize(values).ravel(), index + starts)

        places, crossing = self._in_bundles
        # No ray is in two places at one distance, so a sum is a union.
        stopped = (crossing * ~gathered(clear, places)).sum(axis=1, dtype=np.uint32)
        # A ray stays stopped at all greater distances.
        shift = self._words
        while shift < stopped.shape[1] - self._words:
            nearer = xp.concatenate([xp.zeros_like(stopped[:, :shift]), stopped[:, :-shift]], 1)
            stopped, shift = backend.materialize(stopped | nearer), 2 * shift
        bundles, crossing = self._in_places
        return backend.any((crossing & ~gathered(stopped, bundles)) != 0, axis=1) | self._is_near


def _grouped(groups: Offsets, count: int, *columns: NDArray[Any]) -> Iterator[NDArray[Any]]:
    """Arrange each column as (members, groups), filled up with zeros."""
    order = np.argsort(groups, kind="stable")
    groups = groups[order]
    ranks = np.arange(len(groups)) - np.searchsorted(groups, groups)
    for column in columns:
        table = np.zeros((ranks.max(initial=0) + 1, count), column.dtype)
        table[ranks, groups] = column[order]
        yield table


def _places(down: Offsets, right: Offsets, to_down: Offsets, to_right: Offsets) -> Offsets:
    """Return the flat place in the window of other offsets, or its size for those outside it."""
    (height, width), rows, columns = down.shape, to_down - down[0, 0], to_right - right[0, 0]
    inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    return np.where(inside, rows * width + columns, down.size)


def _rays(down: Offsets, right: Offsets) -> Offsets:
    """Return the places that each ray crosses, in order: (steps, rays)."""
    rows, columns = (np.arange(2 * a.min() - 1, 2 * a.max() + 2, 2) for a in (down, right))
    divisors = np.gcd(rows[:, None], columns)
    corners = np.unique(np.arctan2(rows[:, None] // divisors, columns // divisors))
    # Not the gap's middle, which may lie on an axis and would then divide by zero.
    angles = corners + np.diff(corners, append=corners[0] + 2 * np.pi) / 3
    steps = max(1, int(abs(down).max() + abs(right).max()))
    borders = np.arange(steps)[:, None] + 0.5
    crossings = np.concatenate([borders / abs(np.sin(angles)), borders / abs(np.cos(angles))])
    enters_a_row = np.argsort(crossings, axis=0)[:steps] < steps
    to_down = np.cumsum(enters_a_row, 0, np.int_) * np.where(np.sin(angles) > 0, 1, -1)
    to_right = np.cumsum(~enters_a_row, 0, np.int_) * np.where(np.cos(angles) > 0, 1, -1)
    return _places(down, right, to_down, to_right)


def _parse_radius(value: object) -> object:
    value = freeze(value)
    sides = value if isinstance(value, tuple) and len(value) == 4 else [value]
    if value is None:
        return None
    if not all(type(side) is int for side in sides):
        problem = f"{value!r:.80} is not a radius"
    elif min(sides) < 0:
        problem = f"{min(sides)} is below the least allowed, 0"
    elif max(sides) > MAX_SIDE:
        problem = f"{value!r:.80} is above the limit of {MAX_SIDE}"
    else:
        return value
    raise ValueError(
        f"{problem}. Give a whole number, four of them as [up, down, left, right], or None"
    )


def _parse_occlusion(value: object) -> object:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if not isinstance(value, str) or value != "line":
        raise ValueError(f"{value!r:.80} is not True, False or 'line'")
    return value


WINDOW_OPTIONS = (
    Option(
        "view_radius",
        3,
        "How many cells a local view reaches: one number, or [up, down, left, right]. With None, "
        "the whole map.",
        parse=_parse_radius,
        observation_only=True,
    ),
    Option(
        "view_rotation",
        False,
        "Turn a local view so that the agent faces up.",
        observation_only=True,
    ),
    Option(
        "view_occlusion",
        False,
        "Hide what is out of sight in a local view. With 'line', sight is straight; with True, it "
        "also spreads round corners.",
        parse=_parse_occlusion,
        observation_only=True,
    ),
)


class View:
    """A window of the map around each agent. Call it to cut any map into one window for each.

    Args:
        world: the world, as a hook receives it.
        radius: how many cells the window reaches from the agent: one number, or four as
            (up, down, left, right). With None, enough to show the whole map from anywhere.
        rotation: turn the window with the agent, so that up is ahead.
        occlusion: hide the cells behind types that are not `see_through`. With "line", sight
            follows straight lines. With True, it also spreads round corners.

    Attributes:
        shape: the window's rows and columns.
        origin: the agent's row and column in the window.
    """

    def __init__(
        self,
        world: GridWorld,
        radius: int | Sequence[int] | None = 3,
        *,
        rotation: bool = False,
        occlusion: Occlusion = False,
    ) -> None:
        require_first(world, GridWorld)
        self._world, constant = world, world.backend.constant
        self._take = world.backend.raw_take
        reach, self._rotates, rule = (
            option.resolve(value)
            for option, value in zip(WINDOW_OPTIONS, (radius, rotation, occlusion), strict=True)
        )
        reach = max(world.height, world.width) - 1 if reach is None else reach
        up, down, left, right = reach = reach if isinstance(reach, tuple) else (reach,) * 4
        self.shape: tuple[int, int] = up + 1 + down, left + 1 + right
        self.origin: tuple[int, int] = up, left
        check_observation_size((world.n_agents, *self.shape))
        if self._rotates and not world.has_facing:
            raise ConfigError(
                f"The agents of scope {world.scope!r} have no facing, so their views cannot turn. "
                "Leave view_rotation out."
            )
        work = world.n_agents * math.prod(self.shape) * (max(up, down) + max(left, right))
        if rule == "line" and work > _MAX_LINE_WORK:
            raise ConfigError(
                f"For straight lines of sight, agents x cells in view x distance to the far corner "
                f"is {work:,}, past the limit of {_MAX_LINE_WORK:,}. Lower view_radius."
            )
        offsets = np.mgrid[-up : down + 1, -left : right + 1]
        self._down, self._right = (constant(each.ravel()) for each in offsets)
        self._ahead = constant(OFFSETS)
        # NumPy combines two arrays sooner than an array and a Python number.
        self._sides = [np.array(n, _UINT32) for n in (world.height, world.width)]
        self._sizes = [np.array(n, np.int32) for n in (world.width, world.n_cells)]
        self._sight: Callable[[Array], Array] | None = None
        if rule == "line":
            self._sight = LineOfSight(world.backend, *offsets)
        elif rule and max(reach) > 1:
            self._sight = SpreadingSight(world.backend, *offsets)

    @classmethod
    def from_options(cls, world: GridWorld) -> Self:
        """Return the view that `view_radius`, `view_rotation` and `view_occlusion` describe."""
        require_first(world, GridWorld)
        radius, rotation, occlusion = (world.options[option.name] for option in WINDOW_OPTIONS)
        return cls(world, radius, rotation=rotation, occlusion=occlusion)

    def __call__(
        self,
        state: GridState,
        layer: Array,
        *,
        agents: Array | None = None,
        outside: ArrayLike | Sequence[float] = 0,
        hidden: ArrayLike | Sequence[float] = 0,
    ) -> Array:
        """Return each agent's window of a map, as (agents, rows, columns, ...).

        Args:
            state: where the agents are, and what blocks their sight.
            layer: any (height, width, ...) array, such as a stack of your own channels.
            agents: a value for each agent, shown on its cell in place of the layer's. On a large
                map this is far quicker than writing them into the layer.
            outside: the value of cells beyond the map: one number, or one for each channel.
            hidden: likewise, that of cells out of sight.
        """
        world, xp = self._world, self._world.xp
        if np.shape(layer)[:2] != (world.height, world.width):
            raise PluginError(
                f"A view takes the state, then an array that begins with the map's shape, "
                f"({world.height}, {world.width}), but it got shape {np.shape(layer)}."
            )
        layer = xp.asarray(layer)
        channels = layer.shape[2:]
        check_observation_size((world.n_agents, *self.shape, *channels))
        patch = Patch(world, flat_cells(self, world, state))
        rows = patch.of(layer)
        if agents is not None:
            if np.shape(agents) != (world.n_agents, *channels):
                raise PluginError(
                    f"`agents` has shape {np.shape(agents)}, but this layer needs "
                    f"{(world.n_agents, *channels)}."
                )
            rows = patch.with_agents(state, rows, xp.asarray(agents))
        others = [
            xp.broadcast_to(xp.asarray(value, layer.dtype), (1, *channels))
            for value in (outside, hidden)
        ]
        seen = self._take(xp.concatenate([rows, *others]), patch.rows)
        return seen.reshape(world.n_agents, *self.shape, *channels)

    def cells(self, state: GridState) -> Array:
        """Return the map's flat cell at each place of each window, as (agents, rows, columns).

        A place beyond the map has `world.n_cells`, and one out of sight has `world.n_cells + 1`.
        An agent that has left the map sees nothing.
        """
        self._look_at(state)
        world, xp, down, right = self._world, self._world.xp, self._down, self._right
        if self._rotates:
            south, east = self._heading(state)
            down, right = right * east - down * south, -right * south - down * east
        rows, columns = state.agent_pos[:, :1] + down, state.agent_pos[:, 1:] + right
        (height, width), (stride, beyond) = self._sides, self._sizes
        # Seen as unsigned, a negative row or column is too large.
        inside = (rows.astype(_UINT32) < height) & (columns.astype(_UINT32) < width)
        cells = xp.where(inside, rows * stride + columns, beyond)
        if self._sight:
            cells = xp.where(self._sight(self._clear(state, cells)), cells, world.n_cells + 1)
        if world.agents_leave:
            cells = xp.where(world.on_map(state)[:, None], cells, world.n_cells + 1)
        return cells.reshape(-1, *self.shape)

    def places(self, state: GridState) -> tuple[Array, Array]:
        """Return where each observer sees each agent, and whether it does.

        The first result is a (row, column) in the window, as (observers, agents, 2). It means
        nothing where the second, (observers, agents), is false.
        """
        self._look_at(state)
        world, xp = self._world, self._world.xp
        apart = state.agent_pos - state.agent_pos[:, None]
        down, right = apart[..., 0], apart[..., 1]
        if self._rotates:
            south, east = self._heading(state)
            down, right = -down * south - right * east, down * east - right * south
        rows, columns, (height, width) = down + self.origin[0], right + self.origin[1], self.shape
        seen = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
        if self._sight or world.agents_leave:
            observers = xp.arange(world.n_agents, dtype=np.int32)[:, None]
            flat = xp.where(seen, (observers * height + rows) * width + columns, 0)
            there = self._take(self.cells(state).ravel(), flat)
            seen = seen & (there == world.occupied_cells(state))
        return xp.stack([rows, columns], axis=-1), seen

    def facings(self, state: GridState, directions: Array) -> Array:
        """Return directions on the map as each observer's window shows them.

        The first axis of `directions` is the observer, or has length 1. So
        `state.agent_dir[None]` gives every agent's facing in every window.
        """
        require_first(state, GridState)
        directions = self._world.xp.atleast_1d(self._world.xp.asarray(directions))
        turns = (_UP - state.agent_dir) * self._rotates
        return (directions + turns.reshape(-1, *[1] * (directions.ndim - 1))) % len(DIRECTIONS)

    def _look_at(self, state: GridState) -> None:
        require_first(state, GridState)
        if (used := views_in_use.get()) is not None:
            used.append(self)

    def _heading(self, state: GridState) -> tuple[Array, Array]:
        ahead = self._take(self._ahead, state.agent_dir)
        return ahead[:, :1], ahead[:, 1:]

    def _clear(self, state: GridState, cells: Array) -> Array:
        world = self._world
        layers = [(state.object_type_map, state.object_state_map)]
        layers += [world.top_layer(state)] if world.has_top else []
        on_map, is_small = world.xp.minimum(cells, world.n_cells - 1), world.n_cells < cells.size

        def part(layer: Array) -> Array:
            return layer.ravel() if is_small else self._take(layer.ravel(), on_map)

        clear = functools.reduce(
            operator.and_, (world.see_through(*map(part, pair)) for pair in layers)
        )
        return (self._take(clear, on_map) if is_small else clear) & (cells < world.n_cells)


def is_far_smaller(n_cells: int, world: GridWorld) -> bool:
    return _LEAST_SAVING * n_cells < world.n_cells


def flat_cells(view: View, world: GridWorld, state: GridState) -> Array:
    # The windows stay flat until they are computed: XLA divides for a fused reshape.
    return world.backend.materialize(view.cells(state).reshape(world.n_agents, -1))


class Patch:
    """The cells that must be worked out to fill some windows.

    They are the whole map, or else the windows' own cells if those are far fewer. A table for a
    patch has a row for each, then one for beyond the map and one for what is hidden.

    Attributes:
        cells: which they are, or None for all.
        rows: the table's row for each place of each window.
    """

    def __init__(self, world: GridWorld, windows: Array | None = None) -> None:
        self._world, self.size, self.cells = world, world.n_cells, None
        self.rows: Any = windows
        is_small = type(windows) is np.ndarray and world.n_cells <= _LARGEST_READ_WHOLE
        if windows is not None and not is_small and is_far_smaller(windows.size, world):
            self.size, self.cells = windows.size, windows.ravel()
            own = np.arange(self.size, dtype=np.int32).reshape(windows.shape)
            beyond = windows - world.n_cells
            self.rows = world.xp.where(beyond < 0, own, beyond + self.size)

    def of(self, layer: Array) -> Array:
        """Return a map's entry for each cell."""
        world, rows = self._world, layer.reshape(-1, *layer.shape[2:])
        if self.cells is None:
            return rows
        return world.backend.raw_take(rows, world.xp.minimum(self.cells, world.n_cells - 1))

    def with_agents(self, state: GridState, rows: Array, values: Array) -> Array:
        """Return a row for each cell, with that of any agent there in its place."""
        world, backend = self._world, self._world.backend
        if self.cells is None:
            write = backend.scatter if rows.ndim == 1 else backend.set
            return write(rows, shown_cells(world)(state), values)
        numbers = last_at(world, world.occupied_cells(state), self.cells)
        table = backend.set(
            world.xp.zeros((len(values) + 1, *rows.shape[1:]), rows.dtype), slice(1, None), values
        )
        is_bare = (numbers == 0).reshape(-1, *[1] * (rows.ndim - 1))
        return world.xp.where(is_bare, rows, backend.take(table, numbers))


def require_first(argument: object, kind: type) -> None:
    if not isinstance(argument, kind):
        raise PluginError(f"The first argument must be a gs.{kind.__name__}, not {argument!r:.80}.")


def check_observation_size(shape: Sequence[int]) -> None:
    """Refuse an observation that is too large, before anything is allocated for it."""
    if math.prod(shape) > MAX_OBSERVATION_VALUES:
        raise ConfigError(
            f"An observation of shape {tuple(shape)} is past the limit of "
            f"{MAX_OBSERVATION_VALUES:,} values. Lower view_radius or tile_size if it has them, "
            "or use fewer agents or a smaller map."
        )

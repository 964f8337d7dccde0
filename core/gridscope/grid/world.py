"""What a plugin knows about a world in which agents walk."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from gridscope.arrays.tree import Array, ArrayLike, updated
from gridscope.engine.actions import ActionsInParts, DiscreteActions
from gridscope.engine.config.frozen import FrozenMap
from gridscope.engine.world import Setup, is_checking
from gridscope.errors import PluginError, suggest
from gridscope.grid.map.attributes import Attributes
from gridscope.grid.map.cells import Fixtures, Geometry, Layers, cells_at, last_at, or_nowhere, read
from gridscope.grid.map.contents import Contents
from gridscope.grid.map.layouts import MAX_SIDE, with_weights
from gridscope.grid.map.tables import Maps, ObjectIds, PropertyTable, legend_of
from gridscope.grid.objects import EMPTY
from gridscope.grid.settings import GridSettings
from gridscope.grid.state import AWAY, OFFSETS, GridState, S
from gridscope.grid.steering import RULES, SHARING_CELLS, as_lanes, turned

FOR_GOOD = -1
# Up to this many cells, judging them all is quicker than looking a few up in each layer.
_LARGEST_JUDGED_WHOLE = 48
# NumPy judges them again only when the map has changed, so there it pays for many more.
_LARGEST_REMEMBERED = 512


class GridWorld(Geometry):
    """A `World` with a map. A *cell* is a flat index, `row * width + column`.

    Attributes:
        ids: type ids by name.
        objects: object types by id.
        legend: type names by layout character.
        height: the height of the largest layout. Smaller ones are padded with wall.
        width: its width.
        n_cells: `height * width`. As a cell, it stands for nowhere, as does any other number
            that is off the map.
        layout_maps: a NumPy array of the ground's type ids, (layouts, height, width).
        layout_options: the options as each layout has them.
        can_overlap: `can_overlap(object_type, object_state)` looks that property up, on arrays.
        can_pick_up: likewise.
        see_through: likewise.
        preset: the name of the scope's preset, or None.
        has_facing: whether agents have a facing. Without one, `agent_dir` is always down.
        has_top: whether any type lies on top of the ground.
        agents_leave: whether agents can leave the map.
        collisions: the collision rule's name, or the scope's own function.
        agents_share_cells: whether the collision rule may put two agents in one cell.
    """

    actions: DiscreteActions | ActionsInParts
    definition: GridSettings[Any, Any]

    def __init__(self, setup: Setup, ids: ObjectIds) -> None:
        super().__init__(setup)
        scope, layouts, marks = self.definition, self.config.layouts, self.definition.spawn_marks
        self.ids, self.objects = ids, ids.types
        # NumPy compares two arrays sooner than an array and a Python number.
        self._numbers = [(np.array(n, np.int16), k.on_top) for n, k in enumerate(ids.types)]
        self._masks_by_names: dict[tuple[str, ...], Callable[..., Array]] = {}
        self.legend = FrozenMap(legend_of(ids, scope.legend, marks))
        maps = self.cached(Maps)
        self._measure(maps.sizes)
        self.layout_maps = maps.types
        self.layout_maps.flags.writeable = False
        self.layout_options = tuple(
            FrozenMap({**self.options, **layout.defaults}) if layout.defaults else self.options
            for layout in layouts
        )
        self.can_overlap = PropertyTable(self.backend, self.objects, "can_overlap")
        self.can_pick_up = PropertyTable(self.backend, self.objects, "can_pick_up")
        self.see_through = PropertyTable(self.backend, self.objects, "see_through")
        self._states_bar = any(callable(kind.can_overlap) for kind in self.objects)
        self._open_cells = self.backend.remembering(self._is_open)
        remembers = self._open_cells != self._is_open
        self._largest_judged_whole = _LARGEST_REMEMBERED if remembers else _LARGEST_JUDGED_WHOLE
        self._layers, self._contents = self.cached(Layers), self.cached(Contents)
        self._attributes = self.cached(Attributes)
        self.preset, self.has_facing = scope.preset, scope.facing
        self.has_top, self.agents_leave = self._layers.has_top, scope.agents_leave
        rule = scope.collisions
        self.collisions = rule if callable(rule) or rule in RULES else self.options[rule]
        self.agents_share_cells = callable(rule) or self.collisions in SHARING_CELLS

    def where(self, state: GridState, *names: str) -> Array:
        """Return a (height, width) mask of the cells that hold any of the named types."""
        if not names:
            raise PluginError("`where` takes the state, and then the name of at least one type.")
        ground = state.object_type_map
        if len(names) == 1 or self.has_top or type(ground) is not np.ndarray or ground.ndim != 2:
            return self._mask(names, ground, self._layers.top(state)[0] if self.has_top else None)
        # Most steps change no type, so NumPy need not compare with each of several again.
        if names not in self._masks_by_names:
            mask = functools.partial(self._mask, names)
            self._masks_by_names[names] = self.backend.remembering(mask)
        return self._masks_by_names[names](ground).copy()

    def _mask(self, names: Sequence[str], ground: Array, top: Array | None = None) -> Array:
        mask: Any = None
        for name in names:
            number, is_top = self._numbers[self.ids[name]]
            found = (top if is_top else ground) == number
            mask = found if mask is None else mask | found
        return mask

    def top_layer(self, state: GridState) -> tuple[Array, Array]:
        """Return the (height, width) type ids and states of what lies on top, or zeros."""
        return self._layers.top(state)

    def object_at(self, state: GridState, cells: ArrayLike) -> tuple[Array, Array]:
        """Return the type id and the state of the topmost thing in each cell. Nowhere is empty."""
        return self._layers.topmost(state, cells, functools.partial(read, self))

    def free(self, state: GridState) -> Array:
        """Return a (height, width) mask of the bare floor, with no thing and no agent on it."""
        bare = (state.object_type_map == EMPTY) & ~state.wall_map & ~self.occupied(state)
        return bare & (self.top_layer(state)[0] == EMPTY) if self.has_top else bare

    def put(
        self,
        state: S,
        where: ArrayLike,
        name: str,
        object_state: ArrayLike | None = None,
        **attributes: ArrayLike | str,
    ) -> S:
        """Return the state with an object in some cells, in place of what its layer had there.

        Args:
            state: the state to change.
            where: a (height, width) mask, a cell, or an array of cells. Any off the map is skipped.
            name: the object's type. With "empty", each cell loses its topmost thing.
            object_state: one state, or an array like `where`. By default the type's `start_state`.
            attributes: likewise for each, by its name. A word may stand for one value.
        """
        kind, mask = self.objects[self.ids[name]], self._as_mask(where)
        own = [each.name for each in kind.attributes]
        for unknown in attributes.keys() - set(own):
            raise PluginError(f"{name!r} has no attribute {unknown!r}. {suggest(unknown, own)}")
        if name == "empty":
            return self._layers.clear(state, mask)
        if object_state is not None and not (kind.max_state or kind.can_place_on):
            raise PluginError(f"To put {name!r} with a state, give its type a `max_state`.")
        number, states = self.ids[name], kind.start_state if object_state is None else object_state
        if is_checking(self) and object_state is not None:
            given = states if np.isscalar(states) else self._as_map(where, states)
            states = self._contents.checked_states(number, given, mask)
        else:
            states = self._as_map(where, states)
        states = self._with_attributes(number, states, where, mask, attributes)
        return self._layers.fill(state, mask, number, states, on_top=kind.on_top)

    def attribute(self, state: GridState, name: str, cells: ArrayLike | None = None) -> Array:
        """Return an attribute of each agent, or with "held_" before its name, of what each holds.

        One of things comes as a map, or for `cells`, with 0 where nothing has it.
        """
        if name in self._attributes.of_things:
            every = np.arange(self.n_cells, dtype=np.int32).reshape(self.height, self.width)
            cells = every if cells is None else self.xp.asarray(cells)
            return self._attributes.in_cells(state, cells)[name]
        if name not in (own := self._attributes.with_agents(state)):
            known = [*own, *self._attributes.of_things]
            raise PluginError(f"There is no attribute {name!r}. {suggest(name, known)}")
        if cells is not None:
            raise PluginError(f"{name!r} is each agent's, not a cell's. See `world.agent_at`.")
        return own[name]

    def amend(self, state: S, where: ArrayLike, **attributes: ArrayLike | str) -> S:
        """Like `put`, but change only these attributes, of the things there that have them."""
        for name in attributes.keys() - self._attributes.of_things.keys():
            raise PluginError(
                f"No type has an attribute {name!r}. An agent's is set with `state.remember`. "
                f"{suggest(name, self._attributes.of_things)}"
            )
        cells = self.xp.asarray(where)

        def in_cells(kinds: Array, states: Array) -> Array:
            kind, own = self.at(kinds, cells), self.at(states, cells)
            for name, value in attributes.items():
                own = self._attributes.written(name, kind, own, value)
            return self.backend.scatter(states, self._or_nowhere(cells), own.astype(states.dtype))

        def everywhere(kinds: Array, states: Array) -> Array:
            return self._with_attributes(kinds, states, where, self._as_mask(where), attributes)

        fits = all(np.shape(value) in ((), cells.shape) for value in attributes.values())
        are_few = fits and cells.dtype.kind in "iu" and cells.ndim < 2
        return self._attributes.amended(state, in_cells if are_few else everywhere)

    def _with_attributes(
        self, kinds: Any, states: Any, where: ArrayLike, mask: Array, values: Mapping[str, Any]
    ) -> Any:
        for name, value in values.items():
            spread = value if isinstance(value, str) else self._as_map(where, value)
            states = self._attributes.written(name, kinds, states, spread, mask)
        return states

    def count_down(self, state: S, name: str) -> S:
        """Lower by 1, unless it is 0, an attribute of things, or the state of each of a type."""
        if name in (attributes := self._attributes).of_things:

            def lowered(kinds: Array, states: Array) -> Array:
                values = attributes.read(name, kinds, states)
                return attributes.written(name, kinds, states, values - (values > 0))

            return attributes.amended(state, lowered)
        kind = self.objects[self.ids[name]]
        if kind.attributes:
            raise PluginError(f"{name!r} has attributes. Name the one to count down.")
        return self._layers.count_down(state, self.where(state, name), on_top=kind.on_top)

    def move_objects(self, state: S, where: ArrayLike, directions: ArrayLike) -> S:
        """Return the state after the topmost thing in some cells has taken one step.

        All step at once, each with its state. One stays if another wants the same cell, or if that
        cell has an agent or is not free: a thing on top needs walkable ground with nothing on top,
        and any other needs bare floor.

        Args:
            state: the state to change.
            where: a (height, width) mask, a cell, or an array of cells.
            directions: an index into `gs.DIRECTIONS`, or `gs.STAY`; or an array like `where`.
        """
        if isinstance(directions, str):
            raise PluginError(
                f"A direction is a number, such as gs.DIRECTIONS.index({directions!r:.40})."
            )
        cells = np.arange(self.n_cells, dtype=np.int32)
        is_open = ~self.occupied(state) & (self.top_layer(state)[0] == EMPTY)
        directions = self.xp.clip(self._as_map(where, directions), 0, len(OFFSETS))
        return self._layers.move(
            state,
            self._as_mask(where).ravel(),
            self.xp.ravel(directions).astype(np.int32),
            bare=self.free(state).ravel(),
            walkable=self.can_enter(state, cells) & is_open.ravel(),
        )

    def _as_mask(self, where: ArrayLike) -> Array:
        shape, given = (self.height, self.width), self.xp.asarray(where)
        if given.dtype.kind == "b" and given.size == self.n_cells:
            return given.reshape(shape)
        if given.dtype.kind not in "iu" or given.ndim > 1:
            raise PluginError(
                f"Cells are given as a mask of shape {shape}, or as a flat array of numbers, "
                f"`row * width + column`, but these are {given.dtype} of shape {given.shape}."
            )
        return self.backend.scatter(self.xp.zeros(shape, bool), self._or_nowhere(given), True)

    def _or_nowhere(self, cells: Array) -> Array:
        return self.xp.where(cells < 0, self.n_cells, cells.astype(np.int32))

    def _as_map(self, where: ArrayLike, values: ArrayLike) -> Array:
        """Spread one value for each of `where` over the map. A single value is left as it is."""
        shape, cells, given = (self.height, self.width), *map(self.xp.asarray, (where, values))
        if not given.ndim:
            return given
        if given.shape != cells.shape:
            raise PluginError(
                f"The cells have shape {cells.shape}, but their values {given.shape}. Give one "
                "value, or one for each."
            )
        if cells.dtype.kind == "b":
            return given.reshape(shape)
        return self.backend.scatter(self.xp.zeros(shape, np.int32), self._or_nowhere(cells), given)

    def can_enter(self, state: GridState, cells: ArrayLike) -> Array:
        """Tell whether what is in each cell can be stepped on, ignoring agents. Nowhere cannot."""
        maps = [state.object_type_map, state.object_state_map][: 1 + self._states_bar]
        if self.has_top:
            maps += self.top_layer(state)
        if self.n_cells <= self._largest_judged_whole:
            return read(self, self._open_cells(state.wall_map, *maps).ravel(), cells)
        is_wall = read(self, state.wall_map.ravel(), cells, nowhere=True)
        return self._is_open(is_wall, *(self.backend.take(each.ravel(), cells) for each in maps))

    def _is_open(self, is_wall: Array, types: Array, *more: Array) -> Array:
        passable = self.can_overlap(types, more[0] if self._states_bar else types)
        if self.has_top:
            passable = passable & self.can_overlap(*more[-2:])
        return passable & ~is_wall

    def can_move(self, state: GridState, directions: ArrayLike) -> Array:
        """Tell whether each agent could step in a direction, or its own, if no other were there.

        Unlike `can_enter`, it honours the map's edge and the scope's `passable`.
        """
        here = self.agent_cells(state)
        cells = self.neighbours(here, directions)
        return may_step_onto(self, state, cells) & (cells != here)

    def ray(self, state: GridState, length: int | Sequence[Any]) -> Array:
        """Return the cells ahead of each agent, (agents, length), with `n_cells` past a ray's end.

        A ray ends on the first cell that has an agent or cannot be entered. For a pattern, as a
        handler's `reach` takes it, each lane is a ray, and the result is (agents, lanes, length).
        """
        if isinstance(length, list | tuple | np.ndarray):
            lanes = as_lanes(length)
            longest, off_the_map = max(map(len, lanes)), (2 * MAX_SIDE, 0)
            padded = [[*lane, *[off_the_map] * (longest - len(lane))] for lane in lanes]
            offsets = turned(padded, has_facing=self.has_facing)
        elif isinstance(length, int | np.integer) and 1 <= length <= MAX_SIDE:
            offsets = (
                np.array(OFFSETS, np.int32)[:, None] * np.arange(1, length + 1, dtype="i4")[:, None]
            )
        else:
            raise PluginError(
                f"A ray's length is a number from 1 to {MAX_SIDE}, not {length!r:.60}."
            )
        xp, each = self.xp, (slice(None), *[None] * (offsets.ndim - 2))
        places = state.agent_pos[each] + self.backend.take(offsets, state.agent_dir)
        cells, inside = cells_at(self, places)
        cells = cells * inside
        ends = ~(inside & self.can_enter(state, cells)) | (self.agent_at(state, cells) >= 0)
        reached = inside & (xp.cumsum(ends, axis=-1, dtype=np.int32) == ends)
        return xp.where(reached & self.on_map(state)[each], cells, self.n_cells)

    def on_map(self, state: GridState) -> Array:
        """Tell which agents are on the map."""
        return (state.memory[AWAY] if self.agents_leave else self._zeros) == 0

    def occupied_cells(self, state: GridState) -> Array:
        """Return the cell of each agent, or `n_cells` for one that is off the map."""
        cells = self.agent_cells(state)
        return (
            self.xp.where(self.on_map(state), cells, self.n_cells) if self.agents_leave else cells
        )

    def occupied(self, state: GridState) -> Array:
        """Return a (height, width) mask of the cells where agents stand."""
        nobody = self.xp.zeros((self.height, self.width), bool)
        return self.backend.scatter(nobody, self.occupied_cells(state), True)

    def agent_at(self, state: GridState, cells: ArrayLike) -> Array:
        """Return the index of the agent in each cell, or -1. Of several, it is the last."""
        cells = or_nowhere(self, cells, self.n_cells + 1)
        return last_at(self, self.occupied_cells(state), cells).astype(np.int32) - 1

    def remove_agents(self, state: S, agents: Array, steps: ArrayLike | None = None) -> S:
        """Return the state with some agents off the map, where they block nothing and stay idle.

        Args:
            state: the state to change. Its scope needs `agents_leave=True`.
            agents: a mask with one entry for each agent.
            steps: how many steps they miss before they return. By default they never return.
        """
        if not self.agents_leave:
            raise PluginError(f"To remove agents, give scope {self.scope!r} `agents_leave=True`.")
        if np.shape(agents) != (self.n_agents,) or self.xp.asarray(agents).dtype.kind != "b":
            raise PluginError(
                f"`remove_agents` needs a mask of {self.n_agents} booleans, such as "
                f"`contact.others`, not {agents!r:.60}."
            )
        away = FOR_GOOD if steps is None else self.xp.clip(steps, 0, 2**31 - 2) + 1
        away = self.xp.where(agents, away, state.memory[AWAY]).astype(np.int32)
        return updated(state, memory=state.memory | {AWAY: away})

    def weigh_layouts(self, state: S, weights: object) -> S:
        """Return a state, or a batch, whose automatic resets draw layouts by these weights.

        The env must have been made with `layout_weights=`. Nothing is compiled again.
        """
        return with_weights(self, state, weights)

    def fixtures(self, name: str) -> Fixtures:
        """Number the objects of a type that never moves, so that each can have state of its own."""
        if self.objects[self.ids[name]].on_top:
            raise PluginError(f"{name!r} lies on top, where things move, so it is no fixture.")
        if name not in (known := fixtures_of(self)):
            with self.backend.building():
                known[name] = Fixtures(self, name, self.ids[name], self.layout_maps)
        return known[name]


# The grid layer's own access to a world, which plugins do not need.


def may_step_onto(world: GridWorld, state: GridState, cells: Array) -> Array:
    if own := world.definition.passable:
        return own(world, state, world.backend.read_only(cells))
    return world.can_enter(state, world.backend.non_negative(cells))


def last_on_each(world: GridWorld, cells: Array) -> Array:
    """Send all but the last entry for each cell nowhere, so that one write to a cell is left."""
    is_last = last_at(world, cells, cells) == np.arange(1, len(cells) + 1, dtype=np.int32)
    return world.xp.where(is_last, cells, world.n_cells)


def shown_cells(world: GridWorld) -> Callable[[GridState], Array]:
    """Return a function for each agent's cell, or `n_cells` if it is absent or under another."""
    if world.agents_share_cells:
        return lambda state: last_on_each(world, world.occupied_cells(state))
    return world.occupied_cells if world.agents_leave else world.agent_cells


def fixtures_of(world: GridWorld) -> dict[str, Fixtures]:
    """Return those that the rules have asked for, by name."""
    return world.cached(_no_fixtures)


def _no_fixtures(world: GridWorld) -> dict[str, Fixtures]:
    return {}

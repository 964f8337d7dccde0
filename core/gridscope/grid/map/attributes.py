"""Where attributes are kept, and the states of items that the maps hold only as types.

A thing's attributes are the digits of its state, so whatever moves a thing moves them. An agent's
are in the state's memory, each under its name.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from gridscope.arrays.tree import Array, ArrayLike, updated
from gridscope.errors import PluginError, suggest
from gridscope.grid.map.cells import Geometry, Layers
from gridscope.grid.objects import MAX_CELL_STATE, Attribute, as_attributes, highest_state
from gridscope.grid.state import CARRIED, GridState, S

HELD, OTHER = "held_", "other_"
_STATES = MAX_CELL_STATE + 1


class Attributes:
    """`memory[CARRIED]` has an entry for each agent, and for each cell if there are counters.

    An entry is an item's type and state in one number, so that it is not applied to another item.

    Attributes:
        of_things: by name.
        of_agents: likewise.
        of_hands: those of things that can be picked up, with `HELD` before each name.
        are_carried: whether states have that memory.
    """

    def __init__(self, world: Geometry) -> None:
        scope: Any = world.definition
        own = scope.attributes(world.config) if callable(scope.attributes) else scope.attributes
        own, types = as_attributes(own, f"Scope {scope.name!r}"), world.objects
        self._world, self._types, self._layers = world, types, world.cached(Layers)
        self._take, constant = world.backend.take, world.backend.constant
        self.of_agents = {each.name: each for each in own}
        self.of_things = {each.name: each for kind in types for each in kind.attributes}
        self.of_hands = {
            HELD + each.name: each for kind in types if kind.can_pick_up for each in kind.attributes
        }
        for each in (each for kind in types for each in kind.attributes):
            if each.name in self.of_agents or each.values != self.of_things[each.name].values:
                raise PluginError(
                    f"The attribute {each.name!r} has two meanings. Types that share it need the "
                    "same values, and agents need a name of their own."
                )
        self.are_carried = bool(self.of_things)
        self.has_counters = any(kind.can_place_on for kind in types)
        self.start_states = constant([kind.start_state for kind in types])
        self._digits = {
            name: [*map(constant, zip(*(kind.digit(name) for kind in types), strict=True))]
            for name in self.of_things
        }

    def is_kind(self, setting: str, kinds: Array) -> Array:
        """Tell whether types have a setting, such as `can_place_on`."""
        return self._take(np.array([bool(getattr(kind, setting)) for kind in self._types]), kinds)

    def first_memory(self) -> dict[str, Array]:
        world = self._world
        memory: dict[str, Array] = {
            name: np.resize(each.starts, world.n_agents) for name, each in self.of_agents.items()
        }
        if self.are_carried:
            memory[CARRIED] = np.zeros(world.n_agents + world.n_cells * self.has_counters, np.int32)
        return memory

    @staticmethod
    def entry(kinds: Any, states: Any) -> Array:
        return kinds * np.int32(_STATES) + states

    def carried(self, state: GridState, places: ArrayLike, kinds: Any) -> Array:
        """Return the states of items, or their first if they were never lifted."""
        first = self._take(self.start_states, kinds)
        if not self.are_carried:
            return first
        entries = self._take(state.memory[CARRIED], places)
        return self._world.xp.where(entries // _STATES == kinds, entries % _STATES, first)

    def held(self, state: GridState) -> tuple[Array, Array]:
        agents = np.arange(self._world.n_agents, dtype=np.int32)
        return state.agent_inv, self.carried(state, agents, state.agent_inv)

    def lying(self, state: GridState, cells: Array) -> tuple[Array, Array]:
        """Return the types and states of the items on counters."""
        kinds, states = self._layers.topmost(state, cells)
        items = states * self.is_kind("can_place_on", kinds)
        return items, self.carried(state, cells + self._world.n_agents, items)

    def read(self, name: str, kinds: Array, states: Array) -> Array:
        """Return an attribute of things, or 0 for those that lack it."""
        strides, sizes = (self._take(table, kinds) for table in self._digits[name])
        return states // strides % sizes

    def written(self, name: str, kinds: Any, states: Any, value: Any, where: Any = True) -> Array:
        """Return the states with an attribute changed, for the things that have it."""
        if name not in self.of_things:
            raise PluginError(f"No type has an attribute {name!r}. {suggest(name, self.of_things)}")
        strides, sizes = (self._take(table, kinds) for table in self._digits[name])
        where = (sizes > 1) & where
        value = self.checked(self.of_things[name], value, where)
        return states + (value - states // strides % sizes) * strides * where

    def checked(self, attribute: Attribute, value: Any, where: Any = True) -> Array:
        xp, high = self._world.xp, attribute.high
        value = xp.asarray(attribute.number(value) if isinstance(value, str) else value)
        if value.dtype.kind not in "biu":
            raise PluginError(f"{attribute.name!r} is a whole number, not {value.dtype}.")
        message = (
            f"A rule gave {attribute.name!r} the value {{value}}, but it is from 0 to {high}. Keep "
            "it in range, as with `xp.clip`."
        )
        failed = ((value < 0) | (value > high)) & where
        return self._world.check(value, failed, message, value=value).astype(np.int32)

    def checked_state(self, kind: Array, state: Any) -> Array:
        highest = np.array([highest_state(each, len(self._types)) for each in self._types], "i4")
        failed = (state < 0) | (state > self._take(highest, kind))
        message = "A handler gave held_state the value {value}, past the held type's max_state."
        return self._world.check(state, failed, message, value=state)

    def with_agents_checked(self, state: S, actions: object = None) -> S:
        own = {
            name: self.checked(each, state.memory[name]) for name, each in self.of_agents.items()
        }
        return updated(state, memory=state.memory | own)

    def amended(self, state: S, change: Callable[[Array, Array], Array]) -> S:
        """Return the state with `change(types, states)` as the states of each layer."""
        layers = [(state.object_type_map, state.object_state_map), self._layers.top(state)]
        for on_top, (kinds, states) in enumerate(layers):
            if any(kind.attributes and kind.on_top == on_top for kind in self._types):
                changed = change(kinds, states).astype(states.dtype)
                state = self._layers.with_states(state, changed, on_top=bool(on_top))
        return state

    def in_cells(self, state: GridState, cells: Array) -> Mapping[str, Array]:
        """Return each attribute of the topmost thing that has it. Nowhere has zeros."""
        at = functools.partial(self._world.at, cells=cells)
        things = [(at(state.object_type_map), at(state.object_state_map))]
        if self._layers.has_top:
            things.append(tuple(map(at, self._layers.top(state))))  # type: ignore[arg-type]
        if self.has_counters and self.of_hands:
            items, states = self.lying(state, cells)
            things.append((items * (cells >= 0) * (cells < self._world.n_cells), states))
        found = {name: self.read(name, *things[0]) for name in self.of_things}
        for kinds, states in things[1:]:
            for name, (_, sizes) in self._digits.items():
                has_it, own = self._take(sizes, kinds) > 1, self.read(name, kinds, states)
                found[name] = self._world.xp.where(has_it, own, found[name])
        return found

    def with_agents(self, state: GridState) -> Mapping[str, Array]:
        """Return the attributes of each agent, and then of what it holds."""
        own = {name: state.memory[name] for name in self.of_agents}
        held = self.held(state) if self.of_hands else ()
        return own | {name: self.read(each.name, *held) for name, each in self.of_hands.items()}

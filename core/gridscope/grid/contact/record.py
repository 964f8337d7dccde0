"""The small record that a handler works on: how it is read from a state, and written back."""

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, Generic, NamedTuple, Self

import numpy as np
from jaxtyping import Int

from gridscope.arrays.tree import Array, ArrayLike, Record, assemble, static, updated
from gridscope.engine.parts import Handler, as_names, check_fields
from gridscope.engine.state import with_counts, with_values
from gridscope.errors import PluginError, suggest
from gridscope.grid.contact.reach import Touch
from gridscope.grid.map.attributes import HELD, OTHER, Attributes
from gridscope.grid.map.cells import Layers, with_entry
from gridscope.grid.map.contents import Contents
from gridscope.grid.objects import EMPTY, ObjectType
from gridscope.grid.state import (
    CARRIED,
    CHECKED,
    GridState,
    GridStateT,
    note_changes,
    note_writes,
    with_walls,
)
from gridscope.grid.steering import as_lanes
from gridscope.grid.world import GridWorld

_OWN_FIELDS = ("held", "object_type", "object_state")
_OF_THE_TOUCH = ("direction", "agents", "other", "others")
_HELD_STATE = "held_state"

_ZERO: Any = np.int32(0)
_BOOLS: tuple[Any, Any] = (np.False_, np.True_)


class Contact(Record):
    """One agent acting on one cell. Return a changed copy, and the engine writes it back.

    A handler's `layers` and `writes` are attributes too, and `replace` takes them. So is each
    `gs.Attribute`: the agent's or the thing's by its name, the held item's with "held_" before
    it, and the other agent's with "other_". Where items have states, there is `held_state`.

    Attributes:
        agent: who acts.
        cell: where, as `row * width + column`.
        held: the type id of what the agent holds, or 0.
        object_type: the type id of the topmost thing in the cell.
        object_state: that thing's state.
        before: the state before any agent acted in this phase.
        direction: the way from the agent to the cell, or `gs.STAY` for its own.
        agents: a mask of the agent, and with `together=True` of all that act with it.
        other: the index of another agent that stands in the cell, or -1.
        others: a mask of the other agents that stand in the cell.
    """

    agent: Int[Array, ""]
    cell: Int[Array, ""]
    held: Int[Array, ""]
    object_type: Int[Array, ""]
    object_state: Int[Array, ""]
    events: dict[str, Array]
    memory: dict[str, Any]
    fields: dict[str, Array]
    before: GridState
    _touch: Touch | None = static(default=None)

    def __getattr__(self, name: str) -> Array:
        fields = vars(self).get("fields", {})
        if name in fields:
            return fields[name]
        if name in _OF_THE_TOUCH and self._touch:
            return getattr(self._touch, name)()
        if (access := self._touch and self._touch.access) and name in access.of_things:
            return access.attribute(self, name)
        known = [*_OWN_FIELDS, *_OF_THE_TOUCH, "agent", "cell", "before", *fields]
        known += access.of_things if access else ()
        raise AttributeError(f"A contact has no {name!r}. {suggest(name, known)}")

    def replace(self, **changes: object) -> Self:
        """Return a copy with `held`, `object_type`, `object_state`, layers or writes changed."""
        if self._touch and self._touch.access:
            changes = self._touch.access.completed(self, self._touch.found, changes)
        fields = {name: changes.pop(name) for name in changes.keys() & self.fields.keys()}
        for name in changes.keys() - _OWN_FIELDS:
            raise PluginError(
                f"a contact cannot replace {name!r}. If it is a field of the state, name it in "
                f"`writes=` or `layers=`. {suggest(name, [*_OWN_FIELDS, *self.fields])}"
            )
        if fields:
            changes["fields"] = self.fields | fields
        return Record.replace(self, **changes)

    def record(self, **counts: ArrayLike) -> Self:
        """Return a copy with numbers added to the events of each of `agents`."""
        return updated(self, events=with_counts(self.events, counts))

    def remember(self, **values: object) -> Self:
        """Return a copy with the named parts' memory replaced."""
        return Record.replace(self, memory=with_values(self.memory, values))


class Pending(NamedTuple):
    """A state, and the entries of one agent and one cell that are yet to be written into it."""

    state: GridState
    held: Array
    object_type: Array
    object_state: Array
    layers: dict[str, Array]
    events: dict[str, Array]
    is_faulty: Array = _BOOLS[False]


def means_an_agent(world: GridWorld, name: str) -> bool:
    return name == "agent" and name not in world.ids


class AttributeAccess:
    """A contact's attributes, and the state that goes with an item from place to place."""

    def __init__(self, world: GridWorld, *, meets_agents: bool) -> None:
        self._world, self._attributes = world, (attributes := world.cached(Attributes))
        self.of_things = [prefix + name for prefix in ("", HELD) for name in attributes.of_things]
        prefixes = ("", OTHER) if meets_agents else ("",)
        self._of_agents = {p + n: a for p in prefixes for n, a in attributes.of_agents.items()}

    def _owner(self, name: str, touch: Touch) -> Array:
        if not name.startswith(OTHER):
            return touch.agent
        return self._world.xp.where((other := touch.other()) < 0, self._world.n_agents, other)

    def read(self, state: GridState, touch: Touch, held: Array) -> dict[str, Array]:
        entries = {
            name: self._world.at(state.memory[each.name], self._owner(name, touch))
            for name, each in self._of_agents.items()
        }
        if self._attributes.are_carried:
            entries[_HELD_STATE] = self._attributes.carried(state, touch.agent, held)
        return entries

    def attribute(self, contact: Contact, name: str) -> Array:
        if name.startswith(HELD):
            return self._attributes.read(name.removeprefix(HELD), contact.held, contact.held_state)
        return self._attributes.read(name, contact.object_type, contact.object_state)

    def completed(self, contact: Contact, found: Pending, changes: dict[str, Any]) -> Any:
        """Turn attributes into states, and give its state to a thing that changes place."""
        attributes, where = self._attributes, self._world.xp.where
        for name in changes.keys() & self._of_agents.keys():
            changes[name] = attributes.checked(self._of_agents[name], changes[name])
        if not attributes.are_carried:
            return changes
        first = functools.partial(self._world.backend.take, attributes.start_states)
        held, kind = changes.get("held", contact.held), changes.get("object_type")
        if _HELD_STATE in changes:
            changes[_HELD_STATE] = attributes.checked_state(held, changes[_HELD_STATE])
        elif "held" in changes:
            own = where(held == found.object_type, found.object_state, first(held))
            if attributes.has_counters:
                item, lying = attributes.lying(found.state, contact.cell)
                own = where(held == item, lying, own)
            changes[_HELD_STATE] = where(held == contact.held, contact.held_state, own * (held > 0))
        if kind is not None and "object_state" not in changes:
            own = where(attributes.is_kind("attributes", kind), first(kind), contact.object_state)
            own = where((kind == found.held) & (kind != EMPTY), found.layers[_HELD_STATE], own)
            changes["object_state"] = where(kind == contact.object_type, contact.object_state, own)
        for name in [name for name in self.of_things if name in changes]:
            pair = ("held", _HELD_STATE) if name.startswith(HELD) else _OWN_FIELDS[1:]
            kind, own = (changes.get(field, getattr(contact, field)) for field in pair)
            changes[pair[1]] = attributes.written(
                name.removeprefix(HELD), kind, own, changes.pop(name)
            )
        return changes

    def write(self, state: GridState, given: Pending, new: Pending, touch: Touch) -> dict[str, Any]:
        """Return the memory with the entries that differ."""
        world, attributes, memory = self._world, self._attributes, state.memory.copy()

        def put(name: str, index: Array, differs: Array, value: Array) -> None:
            index = world.xp.where(differs, index, memory[name].size)
            memory[name] = with_entry(world, memory[name], index, value)

        for name, each in self._of_agents.items():
            if (value := new.layers[name]) is not given.layers[name]:
                put(each.name, self._owner(name, touch), value != given.layers[name], value)
        if attributes.are_carried and new.layers[_HELD_STATE] is not given.layers[_HELD_STATE]:
            old, now = (attributes.entry(o.held, o.layers[_HELD_STATE]) for o in (given, new))
            put(CARRIED, touch.agent, now != old, now)
            if attributes.has_counters:
                changed = (new.object_state != given.object_state) & (new.held != given.held)
                changed = changed & attributes.is_kind("can_place_on", new.object_type)
                placed = old * (new.object_state == given.held)
                put(CARRIED, touch.cell + world.n_agents, changed, placed)
        return memory


class CellAccess:
    def __init__(self, world: GridWorld, handlers: Sequence["InteractionHandler"]) -> None:
        self._world, self._backend = world, world.backend
        self._topmost = world.cached(Layers).topmost
        self._contents = world.cached(Contents)
        self._events = sorted({name for handler in handlers for name in handler.events})
        self._layers = sorted({name for handler in handlers for name in handler.layers})
        self._writes = sorted({name for handler in handlers for name in handler.writes})
        for name in set(self._layers) & set(self._writes):
            raise PluginError(f"Handlers name {name!r} in both `layers` and `writes`. Choose one.")
        self._extra = None
        if world.cached(Attributes).are_carried or world.cached(Attributes).of_agents:
            meets = any(means_an_agent(world, name) for each in handlers for name in each.on or ())
            self._extra = AttributeAccess(world, meets_agents=meets)

    def read(self, state: GridState, touch: Touch) -> Pending:
        """Return the outcome of a turn in which nothing happens."""
        take, cell = self._backend.raw_take, touch.cell
        kind, kind_state = self._topmost(state, self._backend.non_negative(cell))
        # Adding an int32 widens a NumPy scalar many times sooner than `astype` does.
        given = Pending(
            state,
            take(state.agent_inv, touch.agent),
            kind + _ZERO,
            kind_state + _ZERO,
            {name: take(getattr(state, name).ravel(), cell) for name in self._layers},
            dict.fromkeys(self._events, _ZERO),
        )
        if self._extra:
            given.layers.update(self._extra.read(state, touch, given.held))
            touch.access, touch.found = self._extra, given
        return given

    def contact(self, given: Pending, touch: Touch, before: GridState) -> Contact:
        state = given.state
        fields = {
            "agent": touch.agent,
            "cell": touch.cell,
            "held": given.held,
            "object_type": given.object_type,
            "object_state": given.object_state,
            "events": given.events,
            "memory": state.memory,
            "fields": given.layers | {name: getattr(state, name) for name in self._writes},
            "before": before,
            "_touch": touch,
        }
        return assemble(Contact, fields)

    def outcome(self, given: Pending, result: Contact | GridState) -> Pending:
        """Undo `contact` for what a handler returned, which may also be a state."""
        if not isinstance(result, Contact):
            note_changes(given.state, result)
            return given._replace(state=result)
        whole = {name: result.fields[name] for name in self._writes}
        state = updated(given.state, **{"memory": result.memory, **whole})
        note_changes(given.state, state)
        return Pending(
            with_walls(given.state, state),
            result.held,
            result.object_type,
            result.object_state,
            {name: result.fields[name] for name in given.layers},
            result.events,
        )

    def judged(self, given: Pending, outcome: Pending, kinds: Sequence[int]) -> Pending:
        """Mark an outcome with a type or a state that cannot be. Known values cost no code.

        The cell had one of `kinds`.
        """
        faults, contents = [], self._contents
        held, kind, kind_state = outcome.held, outcome.object_type, outcome.object_state
        # An id that only moves between the hand and the cell is one of this world's.
        is_moved = held is given.held or held is given.object_type
        if not is_moved and (is_off := contents.is_unknown(held)) is not False:
            faults.append(is_off & (held != given.held))
        if kind_state is given.object_state:
            is_dropped = kind is given.held and not contents.has_states
            is_removed = isinstance(kind, np.integer) and kind == EMPTY
            is_settled = kind is given.object_type or is_dropped or is_removed
        else:
            is_settled = kind is given.object_type and contents.always_allows(kinds, kind_state)
        if not is_settled and (is_off := contents.is_impossible(kind, kind_state)) is not False:
            differs = (kind != given.object_type) | (kind_state != given.object_state)
            faults.append(is_off & differs)
        return outcome._replace(is_faulty=faults[0] | faults[-1]) if faults else outcome

    def write(self, given: Pending, outcome: Pending, touch: Touch) -> GridState:
        """Write the entries that a handler changed, over whatever else it changed."""
        if outcome.is_faulty is not _BOOLS[False]:
            outcome = self._checked(given, outcome, touch.cell)
        note_writes(CHECKED, *self._layers)
        world, state, cell = self._world, outcome.state, touch.cell
        changes: dict[str, Any] = {}

        def put(field: str, index: Array, old: Array, new: Array) -> None:
            if new is old:
                return
            array = changes.get(field, getattr(state, field))
            if array is not getattr(given.state, field):
                # The whole array was written too, so an entry counts only if it differs.
                index = world.xp.where(new != old, index, array.size)
            changes[field] = with_entry(world, array, self._backend.non_negative(index), new)

        put("agent_inv", touch.agent, given.held, outcome.held)
        if world.has_top:
            state = self._with_topmost(given, outcome, cell)
        else:
            put("object_type_map", cell, given.object_type, outcome.object_type)
            put("object_state_map", cell, given.object_state, outcome.object_state)
            if outcome.object_type is not given.object_type:
                changes["wall_map"] = self._walls(given, outcome, cell)
        for name in self._layers:
            put(name, cell, given.layers[name], outcome.layers[name])
        if self._extra:
            changes["memory"] = self._extra.write(state, given, outcome, touch)
        counts = {name: count for name, count in outcome.events.items() if count is not _ZERO}
        if counts:
            totals = {name: touch.added(state.events[name], n) for name, n in counts.items()}
            changes["events"] = state.events | totals
        return updated(state, **changes)

    def _checked(self, given: Pending, outcome: Pending, cell: Array) -> Pending:
        entries = {
            name: getattr(outcome, name)
            for name in ("held", "object_type", "object_state")
            if getattr(outcome, name) is not getattr(given, name)
        }
        entries = self._world.check(
            entries,
            outcome.is_faulty,
            functools.partial(self._contents.describe, "A handler", "object_type", "object_state"),
            held=outcome.held,
            kind=outcome.object_type,
            state=outcome.object_state,
            cell=cell,
        )
        # Where the check only sets a flag, NumPy must not go on to look the values up.
        if self._backend.is_concrete((outcome.is_faulty, cell, entries)) and outcome.is_faulty:
            return given
        return outcome._replace(**entries)

    def _with_topmost(self, given: Pending, outcome: Pending, cell: Array) -> GridState:
        kind, kind_state = outcome.object_type, outcome.object_state
        if kind is given.object_type and kind_state is given.object_state:
            return outcome.state
        differs = (kind != given.object_type) | (kind_state != given.object_state)
        cell = self._world.xp.where(differs, cell, self._world.n_cells)
        return self._world.cached(Layers).replace_topmost(outcome.state, cell, kind, kind_state)

    def _walls(self, given: Pending, outcome: Pending, cell: Array) -> Array:
        """Return the wall map after the cell has changed its type."""
        walls, wall_id = outcome.state.wall_map, self._world.ids["wall"]
        is_wall = outcome.object_type == wall_id
        changed = is_wall != (given.object_type == wall_id)

        def rebuilt() -> Array:
            place = self._backend.non_negative(cell)
            value = self._world.xp.where(changed, is_wall, self._world.at(walls, place))
            return with_entry(self._world, walls, place, value)

        return self._backend.raw_shortcut(lambda: changed, rebuilt, walls)


@dataclass(frozen=True, eq=False, kw_only=True)
class InteractionHandler(Handler, Generic[GridStateT]):
    """What an action does.

    With `on`, it is `fn(state, contact) -> contact`, called for one agent and one cell. It may
    also return a state. Of the handlers that fit, only the first applies: the caller's, then
    the scope's, then the standard ones.

    Without `on`, it is `fn(state, actions) -> state`, called once in every step.

    Args:
        on: the names of the object types that it acts on, or "agent".
        action: the name of the action, by default the one that picks things up. With "enter", it
            acts when an agent has moved onto the cell, and with "always", in every step.
        reach: which cell it acts on: "faced", "underfoot", "adjacent" (each of the four), "bumped"
            (the one that blocks a step), or a number n for the first thing within n cells ahead.
            Or a list of offsets, (down, right), as an agent that faces up has them. An entry that
            is itself such a list is a lane, of which only the first thing is reached.
        together: it is called once for each cell, for all the agents that reach it.
        when: `when(state, contact)` tells whether it applies. By default it always does.
        events: the names that it passes to `record`. Rewards read them in `state.events`.
        writes: fields of the state that it replaces whole, through `contact.replace`.
        layers: (height, width) fields of the state whose entry at the cell it reads or replaces.
        objects: object types that it adds to the world.
        memory: arrays of its own, as each episode starts. They are `state.memory[name]`.
    """

    fn: Callable[[GridStateT, Any], Contact | GridStateT] = field(kw_only=False)
    action: str | None = None
    when: Callable[[GridStateT, Contact], ArrayLike] | None = None
    writes: Sequence[str] = ()
    layers: Sequence[str] = ()
    objects: Sequence[ObjectType] = ()
    reach: Any = "faced"
    together: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("on", "events", "writes", "layers"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, as_names(getattr(self, name)))
        check_fields(self, Callable, "a function", "when")
        check_fields(self, str, "an action's name", "action")
        if isinstance(self.reach, list | tuple | np.ndarray):
            object.__setattr__(self, "reach", as_lanes(self.reach))
        check_fields(self, str | Integral | tuple, "a word, a number or a pattern", "reach")
        check_fields(self, Hashable, "True or False", "together")
        is_aimed = self.action or self.when or self.reach != "faced" or self.together
        if self.on is None and (is_aimed or self.writes or self.layers):
            raise PluginError(
                f"Handler {self.name!r} needs `on`, the object types that it acts on. Without it "
                "a handler is fn(state, actions), with no action, reach, when, writes or layers."
            )

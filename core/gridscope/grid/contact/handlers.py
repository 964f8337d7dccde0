"""The standard handlers: carrying things, and the preset's doors."""

from collections.abc import Iterator

import numpy as np

from gridscope.arrays.tree import Array, ArrayLike
from gridscope.grid.contact.record import Contact, InteractionHandler
from gridscope.grid.objects import EMPTY, MAX_CELL_STATE
from gridscope.grid.presets import DOOR_CLOSED, DOOR_LOCKED, DOOR_OPEN
from gridscope.grid.settings import CARRYING
from gridscope.grid.state import GridState
from gridscope.grid.world import GridWorld

_PICK_UP = "pick_up"


def usable_standard_handlers(world: GridWorld) -> tuple[str, ...]:
    """Return those for which the world has an action, and its agents a facing."""
    if not world.has_facing:
        return ()
    carrying = CARRYING if world.actions.action_set.use else ()
    return (*carrying, "door") if world.preset and "toggle" in world.actions.names else carrying


def standard_handlers(world: GridWorld) -> Iterator[InteractionHandler]:
    yield from _carrying(world)
    if world.preset:
        yield _door(world)


def moves_only(handler: InteractionHandler) -> bool:
    """Tell whether it is one of these, which write only values that the world has already."""
    return getattr(handler.fn, "__module__", None) == __name__


class _ItemStates:
    """The states of items in hands and on counters, where the maps hold only their types.

    They are the memory of `pick_up`, which has one only if some item has states. Each entry is an
    item's type and state in one number, so that it is not applied to another item.
    """

    def __init__(self, world: GridWorld) -> None:
        self._world = world
        items = [world.objects[world.ids[name]] for name in world.can_pick_up.names]
        has_states = any(kind.max_state for kind in items)
        counters = world.n_cells * any(kind.can_place_on for kind in world.objects)
        self.memory = np.zeros(world.n_agents + counters, np.int32) if has_states else None
        self._start_states = world.backend.constant([kind.start_state for kind in world.objects])

    def _are_kept(self, contact: Contact) -> bool:
        return self.memory is not None and _PICK_UP in contact.memory

    def hold(self, contact: Contact, kind: ArrayLike, state: ArrayLike) -> Contact:
        if not self._are_kept(contact):
            return contact
        entry = kind * (MAX_CELL_STATE + 1) + state
        return contact.remember(
            pick_up=self._world.backend.set(contact.memory[_PICK_UP], contact.agent, entry)
        )

    def release(self, contact: Contact) -> Contact:
        """Give the cell the state of the held item, or its first if it was never lifted."""
        take, where = self._world.backend.take, self._world.xp.where
        if self.memory is None:
            # The floor may still have the state of something that was removed from it.
            left = where(contact.held == EMPTY, contact.object_state, 0)
            return contact.replace(object_state=left)
        state = take(self._start_states, contact.held)
        if self._are_kept(contact):
            kind, kept = divmod(take(contact.memory[_PICK_UP], contact.agent), MAX_CELL_STATE + 1)
            state = where(kind == contact.held, kept, state)
        state = where(contact.held == EMPTY, contact.object_state, state)
        return self.hold(contact.replace(object_state=state), EMPTY, 0)

    def exchange(self, contact: Contact) -> Contact:
        if not self._are_kept(contact):
            return contact
        backend, entries = self._world.backend, contact.memory[_PICK_UP]
        places = self._world.xp.stack([contact.agent, self._world.n_agents + contact.cell])
        swapped = backend.scatter(entries, places, backend.take(entries, places[::-1]))
        return contact.remember(pick_up=swapped)


def _carrying(world: GridWorld) -> Iterator[InteractionHandler]:
    dispensed = world.backend.constant([world.ids[k.dispenses or "empty"] for k in world.objects])
    states = _ItemStates(world)

    def can_take(state: GridState, contact: Contact) -> Array:
        loose = world.can_pick_up(contact.object_type, contact.object_state)
        return loose & (contact.held == EMPTY)

    def pick_up(state: GridState, contact: Contact) -> Contact:
        contact = states.hold(contact, contact.object_type, contact.object_state)
        return contact.replace(held=contact.object_type, object_type=EMPTY, object_state=0)

    def drop(state: GridState, contact: Contact) -> Contact:
        return states.release(contact).replace(held=EMPTY, object_type=contact.held)

    def dispense(state: GridState, contact: Contact) -> Contact:
        item = world.backend.take(dispensed, contact.object_type)
        return states.hold(contact, EMPTY, 0).replace(held=item)

    def exchange(state: GridState, contact: Contact) -> Contact:
        return states.exchange(contact).replace(
            held=contact.object_state, object_state=contact.held
        )

    yield InteractionHandler(
        _PICK_UP,
        pick_up,
        on=world.can_pick_up.names,
        when=can_take,
        memory=states.memory,
        help="Take a loose item from the floor.",
    )
    yield InteractionHandler("drop", drop, on="empty", help="Put the held item on the floor.")
    yield InteractionHandler(
        "dispense",
        dispense,
        on=[kind.name for kind in world.objects if kind.dispenses],
        when=lambda state, contact: contact.held == EMPTY,
        help="Take a new item from a dispenser.",
    )
    yield InteractionHandler(
        "counter",
        exchange,
        on=[kind.name for kind in world.objects if kind.can_place_on],
        when=lambda state, contact: (contact.held == EMPTY) != (contact.object_state == EMPTY),
        help="Put an item on an empty counter, or take one from it.",
    )


def _door(world: GridWorld) -> InteractionHandler:
    def can_work(state: GridState, contact: Contact) -> Array:
        return (contact.object_state != DOOR_LOCKED) | (contact.held == world.ids["key"])

    def work(state: GridState, contact: Contact) -> Contact:
        is_open = contact.object_state == DOOR_OPEN
        return contact.replace(object_state=world.xp.where(is_open, DOOR_CLOSED, DOOR_OPEN))

    return InteractionHandler(
        "door",
        work,
        on="door",
        action="toggle",
        when=can_work,
        help="Open or close a door. A locked one needs a key, which is kept.",
    )

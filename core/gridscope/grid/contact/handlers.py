"""The standard handlers: carrying things, and the preset's doors."""

from collections.abc import Iterator

from gridscope.arrays.tree import Array
from gridscope.grid.contact.record import Contact, InteractionHandler
from gridscope.grid.objects import EMPTY
from gridscope.grid.presets import DOOR_CLOSED, DOOR_LOCKED, DOOR_OPEN
from gridscope.grid.settings import CARRYING
from gridscope.grid.state import CARRIED, GridState
from gridscope.grid.world import GridWorld, attributes_of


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


def _carrying(world: GridWorld) -> Iterator[InteractionHandler]:
    dispensed = world.backend.constant([world.ids[k.dispenses or "empty"] for k in world.objects])
    attributes = attributes_of(world)
    has_first_states = any(kind.start_state for kind in world.objects if kind.can_pick_up)

    def can_take(state: GridState, contact: Contact) -> Array:
        loose = world.can_pick_up(contact.object_type, contact.object_state)
        return loose & (contact.held == EMPTY)

    def pick_up(state: GridState, contact: Contact) -> Contact:
        return contact.replace(held=contact.object_type, object_type=EMPTY, object_state=0)

    def drop(state: GridState, contact: Contact) -> Contact:
        if attributes.are_carried:
            return contact.replace(held=EMPTY, object_type=contact.held)
        # The floor may still have the state of something that was removed from it.
        first = world.backend.take(attributes.start_states, contact.held) if has_first_states else 0
        left = world.xp.where(contact.held == EMPTY, contact.object_state, first)
        return contact.replace(held=EMPTY, object_type=contact.held, object_state=left)

    def dispense(state: GridState, contact: Contact) -> Contact:
        item = world.backend.take(dispensed, contact.object_type)
        return contact.replace(held=item)

    def exchange(state: GridState, contact: Contact) -> Contact:
        return contact.replace(held=contact.object_state, object_state=contact.held)

    yield InteractionHandler(
        CARRIED,
        pick_up,
        on=world.can_pick_up.names,
        when=can_take,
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

"""The standard handlers: carrying things, and doors."""

from collections.abc import Iterator

from gridscope.arrays.tree import Array
from gridscope.engine.parts import InteractionHandler
from gridscope.grid.contact import Contact
from gridscope.grid.objects import DOOR_CLOSED, DOOR_LOCKED, DOOR_OPEN, EMPTY
from gridscope.grid.state import GridState
from gridscope.grid.world import GridWorld

CARRYING = ("pick_up", "drop", "dispense", "counter")
STANDARD_HANDLERS = (*CARRYING, "door")


def usable_standard_handlers(world: GridWorld) -> tuple[str, ...]:
    """Return those for which the world has an action."""
    carrying = CARRYING if world.actions.action_set.use else ()
    return (*carrying, "door") if "toggle" in world.actions.names else carrying


def standard_handlers(world: GridWorld) -> Iterator[InteractionHandler]:
    dispensed = world.backend.constant([world.ids[k.dispenses or "empty"] for k in world.objects])

    def can_take(state: GridState, contact: Contact) -> Array:
        loose = world.can_pick_up(contact.object_type, contact.object_state)
        return loose & (contact.held == EMPTY)

    def pick_up(state: GridState, contact: Contact) -> Contact:
        return contact.replace(held=contact.object_type, object_type=EMPTY, object_state=0)

    def drop(state: GridState, contact: Contact) -> Contact:
        return contact.replace(held=EMPTY, object_type=contact.held)

    def dispense(state: GridState, contact: Contact) -> Contact:
        return contact.replace(held=world.backend.take(dispensed, contact.object_type))

    def exchange(state: GridState, contact: Contact) -> Contact:
        return contact.replace(held=contact.object_state, object_state=contact.held)

    def can_work_door(state: GridState, contact: Contact) -> Array:
        return (contact.object_state != DOOR_LOCKED) | (contact.held == world.ids["key"])

    def work_door(state: GridState, contact: Contact) -> Contact:
        is_open = contact.object_state == DOOR_OPEN
        return contact.replace(object_state=world.xp.where(is_open, DOOR_CLOSED, DOOR_OPEN))

    yield InteractionHandler(
        "pick_up",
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
    yield InteractionHandler(
        "door",
        work_door,
        on="door",
        action="toggle",
        when=can_work_door,
        help="Open or close a door. A locked one needs a key, which is kept.",
    )

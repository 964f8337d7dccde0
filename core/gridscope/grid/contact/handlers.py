"""The standard handlers: carrying things."""

from collections.abc import Iterator

from gridscope.arrays.tree import Array
from gridscope.grid.contact.record import Contact, InteractionHandler
from gridscope.grid.map.attributes import Attributes
from gridscope.grid.objects import EMPTY
from gridscope.grid.state import CARRIED, GridState
from gridscope.grid.world import GridWorld

CARRYING = ("pick_up", "drop", "dispense", "counter")


def is_standard(handler: InteractionHandler) -> bool:
    """Tell whether it is one of the grid's own, which write only values that the world has."""
    return str(getattr(handler.fn, "__module__", "")).startswith("gridscope.grid.")


def carrying_handlers(world: GridWorld) -> Iterator[InteractionHandler]:
    dispensed = world.backend.constant([world.ids[k.dispenses or "empty"] for k in world.objects])
    attributes = world.cached(Attributes)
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

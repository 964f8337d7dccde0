"""The tickets that show the orders at each delivery zone."""

from collections.abc import Iterator

import gridscope as gs

from gridscope_overcooked import sprites
from gridscope_overcooked.classic.rules import ORDER_TIME, SOUPS, ClassicKitchen, ClassicState
from gridscope_overcooked.food import around


def decals(kitchen: ClassicKitchen) -> Iterator[gs.Decal[ClassicState]]:
    for slot in range(kitchen.slots):
        yield from _ticket(kitchen, slot)


def _ticket(kitchen: ClassicKitchen, slot: int) -> Iterator[gs.Decal[ClassicState]]:
    world = kitchen.world

    def in_slot(pen: gs.Pen) -> gs.Pen:
        return around(pen, 0.26 + 0.48 * slot, 0.44, 0.6)

    def soup(state: ClassicState) -> gs.Array:
        wanted = state.order_soup[slot]
        look = world.xp.where(wanted == world.ids[SOUPS[1]], 2, wanted > 0)
        return world.where(state, kitchen.window) * look

    yield gs.Decal(lambda pen, look: sprites.ticket(in_slot(pen), SOUPS[look - 1]), 3, soup)
    yield gs.Decal(
        lambda pen, left: sprites.ticket_bar(in_slot(pen), left / ORDER_TIME),
        ORDER_TIME + 1,
        lambda state: world.where(state, kitchen.window) * state.order_timer[slot],
    )

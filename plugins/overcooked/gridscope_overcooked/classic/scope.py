"""The objects, layouts, options and defaults of `overcooked`. The layouts are CoGrid's."""

from collections.abc import Iterator, Mapping
from typing import Any

import gridscope as gs

from gridscope_overcooked import sprites
from gridscope_overcooked.classic.features import features
from gridscope_overcooked.classic.rules import ORDER_TIME, SOUPS, ClassicKitchen, ClassicState
from gridscope_overcooked.food import around
from gridscope_overcooked.game import KitchenGame

_MAPS = {
    "cramped_room": "CCUCC/O   O/C   C/C=C@C",
    "asymmetric_advantages": "CCCCCCCCC/O C@COC @/C+  U  +C/C   U   C/CCC=C=CCC",
    "coordination_ring": "CCCUC/C   U/= C C/O   C/CO@CC",
    "forced_coordination": "CCCUC/O+C U/O C C/= C+C/CCC@C",
    "counter_circuit": "CCCUUCCC/C      C/= CCCC @/C      C/CCCOOCCC",
}
_LAYOUTS = [
    *(gs.Layout(name, rows.split("/")) for name, rows in _MAPS.items()),
    gs.Layout(
        "cramped_mixed_kitchen",
        ["CUCUC", "O+ +T", "C   C", "C=@CC"],
        defaults={"orders": True, "max_steps": 4000},
    ),
]
_LARGEST_CELL_STATE = 2**15 - 1


def _supply(item: str, char: str) -> gs.ObjectType:
    return gs.ObjectType(f"{item}_stack", char=char, dispenses=item, sprite=sprites.supply(item))


def _objects(config: gs.Config) -> list[gs.ObjectType]:
    fullest_pot = config.options["pot_capacity"] * (1 + config.options["cook_time"])
    if fullest_pot > _LARGEST_CELL_STATE:
        raise gs.ConfigError(
            f"pot_capacity * (1 + cook_time) is a pot's state on the map, and is {fullest_pot}. "
            f"Lower one of them, to make it at most {_LARGEST_CELL_STATE}."
        )
    return [
        gs.ObjectType("onion", char="o", can_pick_up=True, sprite=sprites.ingredient(0)),
        gs.ObjectType("tomato", char="t", can_pick_up=True, sprite=sprites.ingredient(1)),
        gs.ObjectType("plate", char="P", can_pick_up=True, sprite=sprites.plate),
        gs.ObjectType("onion_soup", char="S", can_pick_up=True, sprite=sprites.soup((0, 0, 0))),
        gs.ObjectType("tomato_soup", char="!", can_pick_up=True, sprite=sprites.soup((1, 1, 1))),
        gs.ObjectType("pot", char="U", max_state=fullest_pot, sprite=sprites.pot),
        gs.ObjectType("delivery_zone", char="@", sprite=sprites.serving_window),
        _supply("onion", "O"),
        _supply("tomato", "T"),
        _supply("plate", "="),
    ]


def _default_rewards(options: Mapping[str, Any]) -> dict[str, float]:
    if options["orders"]:
        return {
            "delivery": 20,
            "wrong_delivery": -20,
            "order_expired": -20,
            "ordered_ingredient": 3,
        }
    return {"delivery": 20, "onion_in_pot": 3, "soup_in_dish": 5}


def _tickets(kitchen: ClassicKitchen) -> Iterator[gs.Decal[ClassicState]]:
    """They show the orders at each delivery zone."""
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


_SCOPE = gs.GridScope(
    "overcooked",
    help="Cook and deliver soup, by CoGrid's rules.",
    layouts=_LAYOUTS,
    objects=_objects,
    # Numbered last, because the 443-value observation has the ids of a CoGrid without them.
    extra_objects=[_supply("onion_soup", "1"), _supply("tomato_soup", "2")],
    options=[
        gs.Option("cook_time", 30, "Steps that a full pot takes to cook.", low=1, high=10_000),
        gs.Option("pot_capacity", 3, "Ingredients in a soup.", low=1, high=100),
        gs.Option("shaping_shared", True, "Pay potting and plating to all, not only the actor."),
        gs.Option("orders", False, "Soups are ordered at random, and orders expire."),
    ],
    aliases={
        "delivery_reward": "rewards.delivery",
        "onion_in_pot_reward": "rewards.onion_in_pot",
        "soup_in_dish_reward": "rewards.soup_in_dish",
    },
    n_agents=2,
    max_steps=1000,
    rewards=_default_rewards,
    cooperative=True,
    events=["order_expired"],
    adapters={"jaxmarl": gs.JaxMarlView(instead="overcooked_v1")},
)
GAME = KitchenGame(_SCOPE, ClassicKitchen, features, _tickets)

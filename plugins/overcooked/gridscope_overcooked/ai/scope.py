"""The objects, layouts and defaults of `overcooked_ai`. The layouts are Overcooked-AI's."""

from collections.abc import Mapping, Sequence
from typing import Any

import gridscope as gs

from gridscope_overcooked import sprites
from gridscope_overcooked.ai.features import features
from gridscope_overcooked.ai.layout_file import convert_dict, parse_layout_file
from gridscope_overcooked.ai.menu import soup_name
from gridscope_overcooked.ai.options import INGREDIENTS, OPTIONS
from gridscope_overcooked.ai.rules import AiKitchen
from gridscope_overcooked.ai.settling import settle_layout, upgrade
from gridscope_overcooked.game import KitchenGame
from gridscope_overcooked.kitchen import Mix, all_mixes

_MAPS = {
    "cramped_room": "XXPXX/O  2O/X1  X/XDXSX",
    "asymmetric_advantages": "XXXXXXXXX/O XSXOX S/X   P 1 X/X2  P   X/XXXDXDXXX",
    "coordination_ring": "XXXPX/X 1 P/D2X X/O   X/XOSXX",
    "forced_coordination": "XXXPX/O X1P/O2X X/D X X/XXXSX",
    "counter_circuit_o_1order": "XXXPPXXX/X  2   X/D XXXX S/X  1   X/XXXOOXXX",
}
_ONION_SOUP_ONLY = {"start_all_orders": [{"ingredients": ["onion"] * 3}]}
# What `overcooked_v1` has too.
SHARED_SETTINGS: dict[str, Any] = {
    "actions": gs.ActionSet(
        "overcooked_ai",
        ["up", "down", "right", "left", "stay", "interact"],
        idle="stay",
        use="interact",
    ),
    "n_agents": 2,
    "max_steps": 400,
    "rewards": {"delivery": 1, "shaping": 0},
    "cooperative": True,
    "phases": ["interact", "move", "tick"],
    "collisions": "everyone_stays",
    "standard_handlers": ["dispense", "counter"],
}


def objects(
    mixes: Sequence[Mix], *, window: str, supplies: Mapping[str, str]
) -> list[gs.ObjectType]:
    """`window` is a character, and `supplies` has one for each item."""
    looks = {name: sprites.ingredient(kind) for kind, name in enumerate(INGREDIENTS)}
    looks["dish"] = sprites.plate
    return [
        gs.ObjectType("pot", char="P", sprite=sprites.pot),
        gs.ObjectType("serving_window", char=window, sprite=sprites.serving_window),
        *(gs.ObjectType(item, can_pick_up=True, sprite=looks[item]) for item in supplies),
        *(gs.ObjectType(soup_name(m), can_pick_up=True, sprite=sprites.soup(m)) for m in mixes[1:]),
        *(
            gs.ObjectType(f"{item}_supply", char=char, dispenses=item, sprite=sprites.supply(item))
            for item, char in supplies.items()
        ),
    ]


def _objects(config: gs.Config) -> list[gs.ObjectType]:
    mixes = all_mixes(len(INGREDIENTS), config.options["max_num_ingredients"])
    return objects(mixes, window="S", supplies={"onion": "O", "tomato": "T", "dish": "D"})


_SCOPE = gs.GridScope(
    "overcooked_ai",
    help="Overcooked-AI (Carroll et al., 2019), with old and new dynamics.",
    layouts=[gs.Layout(n, rows.split("/"), defaults=_ONION_SOUP_ONLY) for n, rows in _MAPS.items()],
    parse_layout=parse_layout_file,
    convert_layout=convert_dict,
    settle_layout=settle_layout,
    upgrade=upgrade,
    legend={"X": "counter"},
    spawn_marks="123456789",
    start_facing="up",
    objects=_objects,
    options=OPTIONS,
    aliases={"horizon": "max_steps", "grid": "layout"},
    features=["lossless"],
    **SHARED_SETTINGS,
)
GAME = KitchenGame(_SCOPE, AiKitchen, features)

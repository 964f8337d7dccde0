"""The objects, layouts and defaults of `overcooked_ai`. The layouts are Overcooked-AI's."""

import functools

import gridscope as gs

from gridscope_overcooked import sprites
from gridscope_overcooked.ai.layout_file import parse_layout_file
from gridscope_overcooked.ai.menu import soup_name
from gridscope_overcooked.ai.options import INGREDIENTS, OPTIONS
from gridscope_overcooked.ai.rules import AiKitchen
from gridscope_overcooked.kitchen import all_mixes

_MAPS = {
    "cramped_room": "XXPXX/O  2O/X1  X/XDXSX",
    "asymmetric_advantages": "XXXXXXXXX/O XSXOX S/X   P 1 X/X2  P   X/XXXDXDXXX",
    "coordination_ring": "XXXPX/X 1 P/D2X X/O   X/XOSXX",
    "forced_coordination": "XXXPX/O X1P/O2X X/D X X/XXXSX",
    "counter_circuit_o_1order": "XXXPPXXX/X  2   X/D XXXX S/X  1   X/XXXOOXXX",
}
_ONION_SOUP_ONLY = {"start_all_orders": [{"ingredients": ["onion"] * 3}]}


def _objects(config: gs.Config) -> list[gs.ObjectType]:
    mixes = all_mixes(len(INGREDIENTS), config.options["max_num_ingredients"])[1:]
    supplies = {"onion": "O", "tomato": "T", "dish": "D"}
    return [
        gs.ObjectType("pot", char="P", sprite=sprites.pot),
        gs.ObjectType("serving_window", char="S", sprite=sprites.serving_window),
        gs.ObjectType("onion", can_pick_up=True, sprite=sprites.ingredient(0)),
        gs.ObjectType("tomato", can_pick_up=True, sprite=sprites.ingredient(1)),
        gs.ObjectType("dish", can_pick_up=True, sprite=sprites.plate),
        *(gs.ObjectType(soup_name(m), can_pick_up=True, sprite=sprites.soup(m)) for m in mixes),
        *(
            gs.ObjectType(f"{item}_supply", char=char, dispenses=item, sprite=sprites.supply(item))
            for item, char in supplies.items()
        ),
    ]


SCOPE = gs.GridScope(
    "overcooked_ai",
    help="Overcooked-AI (Carroll et al., 2019), with old and new dynamics.",
    layouts=[gs.Layout(n, rows.split("/"), defaults=_ONION_SOUP_ONLY) for n, rows in _MAPS.items()],
    parse_layout=functools.partial(parse_layout_file, keys=[option.name for option in OPTIONS]),
    legend={"X": "counter"},
    spawn_marks="123456789",
    start_facing="up",
    objects=_objects,
    actions=gs.ActionSet(
        "overcooked_ai",
        ["up", "down", "right", "left", "stay", "interact"],
        idle="stay",
        use="interact",
    ),
    options=OPTIONS,
    aliases={"horizon": "max_steps", "grid": "layout"},
    n_agents=2,
    max_steps=400,
    features=["lossless"],
    rewards={"delivery": 1, "shaping": 0},
    phases=["interact", "move", "tick"],
    collisions="everyone_stays",
    standard_handlers=["dispense", "counter"],
    start=lambda world, state, key: world.cached(AiKitchen).first_state(state),
    tick=lambda world, state: world.cached(AiKitchen).tick(state),
    agent_sprite=sprites.cook,
    overlay=sprites.overlay,
    caption=sprites.caption,
)

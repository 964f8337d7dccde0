"""The objects, options and defaults of `overcooked_v1`."""

import gridscope as gs

from gridscope_overcooked.ai.features import CHANNELS, features
from gridscope_overcooked.ai.scope import SHARED_SETTINGS, objects
from gridscope_overcooked.game import KitchenGame
from gridscope_overcooked.random_start import SWAP_AGENTS
from gridscope_overcooked.v1.layouts import LAYOUTS, from_indices, from_json, to_indices
from gridscope_overcooked.v1.rules import MIXES, V1Kitchen


def _for_jaxmarl(world: gs.GridWorld) -> gs.JaxMarlView:
    is_swapped = world.layout_options[0][SWAP_AGENTS.name]
    attributes = {
        "layout": to_indices(world.config.layouts[0], swap_agents=is_swapped),
        "random_reset": world.options["random_reset"],
        # Only JaxMARL's visualiser reads this. The cooks see the whole kitchen.
        "agent_view_size": 5,
    }
    if world.config.features == ("jaxmarl_v1",):
        # JaxMARL declares the width first, though its observations have the height first.
        attributes["obs_shape"] = (world.width, world.height, CHANNELS)
    return gs.JaxMarlView(attributes=attributes)


_SCOPE = gs.GridScope(
    "overcooked_v1",
    help="JaxMARL's first Overcooked, which it calls `overcooked`.",
    layouts=LAYOUTS,
    parse_layout=from_json,
    convert_layout=from_indices,
    legend={"W": "counter"},
    spawn_marks="A",
    objects=objects(MIXES, window="X", supplies={"onion": "O", "dish": "B"}),
    options=[
        gs.Option(
            "random_reset", False, "Start anywhere, with random hands and pots.", start_only=True
        ),
        SWAP_AGENTS,
    ],
    adapters={"jaxmarl": _for_jaxmarl},
    features=["jaxmarl_v1"],
    **SHARED_SETTINGS,
)
GAME = KitchenGame(_SCOPE, V1Kitchen, features)

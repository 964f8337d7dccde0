"""The objects, options and defaults of `overcooked_v1`."""

import gridscope as gs

from gridscope_overcooked.ai.features import features
from gridscope_overcooked.ai.scope import SHARED_SETTINGS, objects
from gridscope_overcooked.game import Game
from gridscope_overcooked.random_start import SWAP_AGENTS
from gridscope_overcooked.v1.layouts import LAYOUTS
from gridscope_overcooked.v1.rules import MIXES, V1Kitchen

_SCOPE = gs.GridScope(
    "overcooked_v1",
    help="JaxMARL's first Overcooked, which it calls `overcooked`.",
    layouts=LAYOUTS,
    legend={"W": "counter"},
    spawn_marks="A",
    objects=objects(MIXES, window="X", supplies={"onion": "O", "dish": "B"}),
    options=[
        gs.Option("random_reset", False, "Start anywhere, with random hands and pots."),
        SWAP_AGENTS,
    ],
    features=["jaxmarl_v1"],
    **SHARED_SETTINGS,
)
GAME = Game(_SCOPE, V1Kitchen, features)

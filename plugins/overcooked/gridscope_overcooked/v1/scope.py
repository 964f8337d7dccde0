"""`overcooked_v1`: what it does differently from Overcooked-AI with old dynamics."""

import gridscope as gs

from gridscope_overcooked.ai.features import CHANNELS, features
from gridscope_overcooked.ai.menu import Menu
from gridscope_overcooked.ai.random_contents import RandomContents
from gridscope_overcooked.ai.rules import SoupKitchen
from gridscope_overcooked.ai.scope import SHARED_SETTINGS, objects
from gridscope_overcooked.game import KitchenGame
from gridscope_overcooked.kitchen import KitchenState, all_mixes
from gridscope_overcooked.random_start import SWAP_AGENTS, swapped
from gridscope_overcooked.v1.layouts import LAYOUTS, from_indices, from_json, to_indices

MIXES = all_mixes(1, 3)


class V1Kitchen(SoupKitchen):
    def __init__(self, world: gs.GridWorld) -> None:
        menus = [Menu.usual(MIXES)] * len(world.layout_maps)
        super().__init__(world, MIXES, menus, old_dynamics=True)
        self._contents = RandomContents(self, menus) if world.options["random_reset"] else None

    def first_state(self, blank: gs.GridState, key: gs.Array) -> KitchenState:
        world = self.world
        state = KitchenState.extending(blank, agent_pos=swapped(world, blank), **self.empty_pots())
        if self._contents is None:
            return state
        place_key, content_key = world.random.split(key)
        cells = world.random_cells(place_key, world.where(state, "empty"))
        return self._contents(state.replace(agent_pos=world.positions(cells)), content_key)

    def dish_is_wanted(self, state: KitchenState, before: KitchenState) -> gs.Array:
        carried = self.backend.sum(state.agent_inv == self.plate)
        return carried < self.backend.sum(state.pot_contents > 0)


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

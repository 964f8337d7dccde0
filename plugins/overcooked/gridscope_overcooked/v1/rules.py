"""What JaxMARL's first Overcooked does differently from Overcooked-AI with old dynamics."""

import gridscope as gs

from gridscope_overcooked.ai.menu import Menu
from gridscope_overcooked.ai.random_contents import RandomContents
from gridscope_overcooked.ai.rules import SoupKitchen
from gridscope_overcooked.kitchen import KitchenState, all_mixes
from gridscope_overcooked.random_start import swapped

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

"""Fill the cooks' hands and the pots at random, for `random_reset`."""

from collections.abc import Sequence

import gridscope as gs
import numpy as np

from gridscope_overcooked.ai.menu import Menu
from gridscope_overcooked.kitchen import IDLE, AnyKitchen, KitchenState


class RandomContents:
    """Each hand and each pot draws a soup from the orders, then a stage in making it.

    A hand has nothing, one of its ingredients, a dish or the soup, equally often. A pot is equally
    often at each stage from empty to ready, where every step of cooking is a stage.
    """

    def __init__(self, kitchen: AnyKitchen, menus: Sequence[Menu]) -> None:
        self._kitchen, world = kitchen, kitchen.world
        ordered = np.array([menu.is_ordered for menu in menus])
        makeable = ordered & kitchen.has_supplies_for()
        self._allowed = world.per_layout(
            np.where(makeable.any(1, keepdims=True), makeable, ordered)
        )
        slots = range(kitchen.capacity + 1)
        parts = [[kitchen.numbers[mix[:size]] for size in slots] for mix in kitchen.mixes]
        self._parts, self._slots = world.backend.constant(np.ravel(parts)), len(slots)
        ids = [world.ids[name] for name in kitchen.ingredients]
        items = [np.resize([ids[kind] for kind in mix], len(slots)) for mix in kitchen.mixes]
        self._ingredients = world.backend.constant(np.ravel(items), np.int32)

    def __call__(self, state: KitchenState, key: gs.Array) -> KitchenState:
        hand_key, pot_key = self._kitchen.world.random.split(key)
        state = state.replace(agent_inv=self._hands(state, hand_key))
        return self._with_pots(state, pot_key) if state.n_pots else state

    def _soups(self, state: KitchenState, key: gs.Array, count: int) -> gs.Array:
        world, allowed = self._kitchen.world, self._allowed(state)
        lots = world.random.uniform(key, (count, len(allowed)))
        return world.xp.argmax(world.xp.where(allowed, lots, -1), axis=1).astype(np.int32)

    def _hands(self, state: KitchenState, key: gs.Array) -> gs.Array:
        kitchen, random, count = self._kitchen, self._kitchen.world.random, state.n_agents
        soup_key, slot_key, stage_key = random.split(key, 3)
        mix = self._soups(state, soup_key, count)
        slot = random.randint(slot_key, 0, kitchen.size(mix), count)
        ingredient = kitchen.backend.take(self._ingredients, mix * self._slots + slot)
        stage = random.randint(stage_key, 0, 4, count)
        items = (ingredient, np.int32(kitchen.plate), kitchen.soup(mix))
        return kitchen.xp.select([stage == 1, stage == 2, stage == 3], items, 0)

    def _with_pots(self, state: KitchenState, key: gs.Array) -> KitchenState:
        kitchen, world, xp = self._kitchen, self._kitchen.world, self._kitchen.xp
        soup_key, stage_key = world.random.split(key)
        mix = self._soups(state, soup_key, state.n_pots)
        size = kitchen.size(mix)
        last = size + xp.maximum(kitchen.cook_time(state, mix), 1)
        exists = kitchen.pots.cells(state) < world.n_cells
        stage = world.random.randint(stage_key, 0, last + 1, state.n_pots) * exists
        part = kitchen.backend.take(self._parts, mix * self._slots + xp.minimum(stage, size))
        return state.replace(
            pot_contents=part, pot_timer=xp.where(stage > size, last - stage, IDLE)
        )

"""The first state of an `overcooked_v2` episode, with all its optional randomness."""

import gridscope as gs
import numpy as np

from gridscope_overcooked.kitchen import IDLE, Kitchen
from gridscope_overcooked.random_start import CookScatter, swapped
from gridscope_overcooked.v2.recipes import Recipes, kinds_in
from gridscope_overcooked.v2.state import COOK_TIME, RECIPE_SIZE, V2State

Shape = tuple[int, ...]

# Percentages: nothing, a plate, an ingredient, a soup; and empty, idle, cooking, ready.
_HAND_ODDS, _COUNTER_ODDS = (50, 10, 25, 15), (50, 10, 30, 10)
_POT_ODDS = (40, 35, 15, 10)


class V2Start:
    def __init__(self, kitchen: Kitchen[V2State], recipes: Recipes) -> None:
        self._kitchen, self._recipes = kitchen, recipes
        self._world = world = kitchen.world
        self._kinds = world.per_layout([kinds_in(layout) for layout in world.config.layouts])
        self._ingredients = world.backend.constant([world.ids[n] for n in kitchen.ingredients])
        scatters = world.options["random_agent_positions"] or world.options["random_reset"]
        self._scatter = CookScatter(world) if scatters else None

    def __call__(self, blank: gs.GridState, key: gs.Array) -> V2State:
        world = self._world
        recipe_key, order_key, place_key, facing_key, content_key = world.random.split(key, 5)
        state = V2State.extending(
            blank,
            agent_pos=swapped(world, blank),
            recipe=self._recipes.draw(blank, recipe_key),
            permutations=self._permutations(order_key),
            **self._kitchen.empty_pots(),
        )
        if self._scatter:
            state = self._scatter(state, place_key, facing_key)
        return self._with_contents(state, content_key) if world.options["random_reset"] else state

    def _permutations(self, key: gs.Array) -> gs.Array:
        world, backend = self._world, self._world.backend
        orders = np.tile(
            np.arange(len(self._kitchen.ingredients), dtype=np.int32), (world.n_agents, 1)
        )
        if (kinds := world.options["op_ingredient_permutations"]) is None:
            return orders
        lots = world.random.bits(key, (world.n_agents, len(kinds)))
        shuffled = backend.take(np.array(kinds, np.int32), world.xp.argsort(lots, stable=True))
        return backend.set(orders, (slice(None), np.array(kinds)), shuffled)

    def _with_contents(self, state: V2State, key: gs.Array) -> V2State:
        world = self._world
        hand_key, counter_key, pot_key = world.random.split(key, 3)
        items = self._items(state, counter_key, _COUNTER_ODDS, (world.height, world.width))
        on_counters = world.xp.where(world.where(state, "counter"), items, state.object_state_map)
        return self._with_pots(state, pot_key).replace(
            agent_inv=self._items(state, hand_key, _HAND_ODDS, (world.n_agents,)),
            object_state_map=on_counters,
        )

    def _pick(
        self, key: gs.Array, odds: tuple[int, ...], shape: Shape, *choices: gs.Array | int
    ) -> gs.Array:
        draw, picked = self._world.random.randint(key, 0, 100, shape), choices[0]
        for below, choice in zip(np.cumsum(odds)[:-1].tolist(), choices[1:], strict=True):
            picked = self._world.xp.where(draw >= below, choice, picked)
        return self._world.xp.asarray(picked)

    def _items(
        self, state: V2State, key: gs.Array, odds: tuple[int, ...], shape: Shape
    ) -> gs.Array:
        world, kitchen = self._world, self._kitchen
        pick_key, kind_key, soup_key = world.random.split(key, 3)
        kinds = world.random.randint(kind_key, 0, self._kinds(state), shape)
        ingredients = world.backend.take(self._ingredients, kinds)
        soups = kitchen.soup(self._recipes.mix_of(self._recipes.draw(state, soup_key, shape)))
        return self._pick(pick_key, odds, shape, 0, kitchen.plate, ingredients, soups)

    def _with_pots(self, state: V2State, key: gs.Array) -> V2State:
        world, kitchen, count = self._world, self._kitchen, state.n_pots
        status_key, size_key, kind_key, time_key = world.random.split(key, 4)
        some = world.random.randint(size_key, 1, RECIPE_SIZE + 1, count)
        cooked = RECIPE_SIZE if kitchen.starts_when_full else some
        left = world.random.randint(time_key, 1, COOK_TIME + 1, count)
        # The same key on purpose: one status decides both the size and the timer.
        size = self._pick(status_key, _POT_ODDS, (count,), 0, some, cooked, cooked)
        timer = self._pick(status_key, _POT_ODDS, (count,), IDLE, IDLE, left, 0)
        exists = kitchen.pots.cells(state) < world.n_cells
        kinds = world.random.randint(kind_key, 0, self._kinds(state), (count, RECIPE_SIZE))
        slots = world.xp.where(np.arange(RECIPE_SIZE) < (size * exists)[:, None], kinds, -1)
        return state.replace(
            pot_contents=self._recipes.mix_of(slots), pot_timer=world.xp.where(exists, timer, IDLE)
        )

"""The first state of an `overcooked_v2` episode, with all its optional randomness."""

from typing import Any

import gridscope as gs
import numpy as np

from gridscope_overcooked.kitchen import IDLE
from gridscope_overcooked.v2.rules import COOK_TIME, RECIPE_SIZE, V2Kitchen, V2State, kinds_in

# Percentages: nothing, a plate, an ingredient, a soup; and empty, idle, cooking, ready.
_HAND_ODDS, _COUNTER_ODDS = (50, 10, 25, 15), (50, 10, 30, 10)
_POT_ODDS = (40, 35, 15, 10)


class Start:
    def __init__(self, world: gs.GridWorld) -> None:
        self._world, self._kitchen = world, world.cached(V2Kitchen)
        self._is_swapped = world.per_layout([own["swap_agents"] for own in world.layout_options])
        self._kinds = world.per_layout([kinds_in(layout) for layout in world.config.layouts])
        self._ingredients = world.backend.constant(
            [world.ids[n] for n in self._kitchen.ingredients]
        )
        self._scatters = world.options["random_agent_positions"] or world.options["random_reset"]
        if self._scatters:
            self._rooms = world.per_layout([_rooms(types == 0) for types in world.layout_maps])

    def __call__(self, blank: gs.GridState, key: gs.Array) -> V2State:
        world, kitchen = self._world, self._kitchen
        recipe_key, order_key, place_key, facing_key, content_key = world.random.split(key, 5)
        state = V2State.extending(
            blank,
            agent_pos=world.xp.where(
                self._is_swapped(blank), blank.agent_pos[::-1], blank.agent_pos
            ),
            recipe=kitchen.draw_recipes(blank, recipe_key),
            permutations=self._permutations(order_key),
            **kitchen.empty_pots(),
        )
        if self._scatters:
            rooms = self._rooms(state)
            own = world.at(rooms, world.agent_cells(state))
            state = state.replace(
                agent_pos=world.positions(
                    world.random_cells(place_key, rooms == own[:, None, None])
                ),
                agent_dir=world.random.randint(facing_key, 0, 4, world.n_agents),
            )
        return self._with_contents(state, content_key) if world.options["random_reset"] else state

    def _permutations(self, key: gs.Array) -> gs.Array:
        world, backend = self._world, self._world.backend
        orders = np.tile(np.arange(self._kitchen.kinds, dtype=np.int32), (world.n_agents, 1))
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

    def _pick(self, key: gs.Array, odds: tuple[int, ...], shape: Any, *choices: Any) -> gs.Array:
        draw, picked = self._world.random.randint(key, 0, 100, shape), choices[0]
        for below, choice in zip(np.cumsum(odds)[:-1].tolist(), choices[1:], strict=True):
            picked = self._world.xp.where(draw >= below, choice, picked)
        return picked

    def _items(self, state: V2State, key: gs.Array, odds: tuple[int, ...], shape: Any) -> gs.Array:
        world, kitchen = self._world, self._kitchen
        pick_key, kind_key, soup_key = world.random.split(key, 3)
        kinds = world.random.randint(kind_key, 0, self._kinds(state), shape)
        ingredients = world.backend.take(self._ingredients, kinds)
        soups = kitchen.soup(kitchen.mix_of(kitchen.draw_recipes(state, soup_key, shape)))
        return self._pick(pick_key, odds, shape, 0, kitchen.plate, ingredients, soups)

    def _with_pots(self, state: V2State, key: gs.Array) -> V2State:
        world, kitchen, count = self._world, self._kitchen, state.n_pots
        status_key, size_key, kind_key, time_key = world.random.split(key, 4)
        some = world.random.randint(size_key, 1, RECIPE_SIZE + 1, count)
        cooked = RECIPE_SIZE if kitchen.starts_when_full else some
        left = world.random.randint(time_key, 1, COOK_TIME + 1, count)
        # The same key on purpose: one status decides both the size and the timer.
        size = self._pick(status_key, _POT_ODDS, count, 0, some, cooked, cooked)
        timer = self._pick(status_key, _POT_ODDS, count, IDLE, IDLE, left, 0)
        exists = kitchen.pots.cells(state) < world.n_cells
        kinds = world.random.randint(kind_key, 0, self._kinds(state), (count, RECIPE_SIZE))
        slots = world.xp.where(np.arange(RECIPE_SIZE) < (size * exists)[:, None], kinds, -1)
        return state.replace(
            pot_contents=kitchen.mix_of(slots), pot_timer=world.xp.where(exists, timer, IDLE)
        )


def _rooms(floor: Any) -> Any:
    """Number the connected regions of floor from 1."""
    rooms = np.zeros(floor.shape, np.int32)
    unseen = {(row, column) for row, column in np.argwhere(floor).tolist()}
    for number, first in enumerate(sorted(unseen), 1):
        frontier = [first]
        while frontier:
            row, column = cell = frontier.pop()
            if cell in unseen:
                unseen.remove(cell)
                rooms[cell] = number
                frontier += [
                    (row - 1, column),
                    (row + 1, column),
                    (row, column - 1),
                    (row, column + 1),
                ]
    return rooms

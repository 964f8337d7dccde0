"""What is where, what is needed, and who can reach it.

Items are sorted into wares: one for each kind of ingredient, then plates, soups that pay, and junk.
"""

from typing import NamedTuple

import gridscope as gs
import numpy as np

from gridscope_overcooked.greedy.routes import NEVER
from gridscope_overcooked.kitchen import IDLE, AnyKitchen, KitchenState

# The last three wares.
PLATE, SOUP, JUNK = -3, -2, -1


class Needs(NamedTuple):
    """`missing` is (pots, kinds). `next_soup` counts the kinds that an empty pot would need."""

    missing: gs.Array
    next_soup: gs.Array
    can_start: gs.Array


class PotPlanner:
    """Plans for each pot the best soup that it can still become, or else the quickest."""

    def __init__(self, kitchen: AnyKitchen) -> None:
        self._kitchen = kitchen
        self._counts = kitchen.backend.constant(kitchen.counts)
        self._sizes = kitchen.backend.constant(kitchen.counts.sum(axis=1))

    def __call__(self, state: KitchenState, worth: gs.Array, supplied: gs.Array) -> Needs:
        kitchen, xp, backend = self._kitchen, self._kitchen.xp, self._kitchen.backend
        # The last row is for an empty pot.
        mixes = xp.concatenate([state.pot_contents, np.zeros(1, np.int32)])
        potted = backend.take(self._counts, mixes)
        gaps = self._counts - potted[:, None]
        fewest, most = kitchen.soup_sizes(state)
        possible = (
            xp.all((gaps == 0) | ((gaps > 0) & supplied), axis=2)
            & (self._sizes >= fewest)
            & (self._sizes <= most)
            & ((worth > 0) | (mixes > 0)[:, None])
        )
        scores = (worth + 2) * (kitchen.capacity + 1) - self._sizes
        best = xp.argmax(scores * possible, axis=1)
        is_planned = backend.any(possible, axis=1)
        missing = (backend.take(self._counts, best) - potted) * is_planned[:, None]
        is_idle = state.pot_timer == IDLE
        is_complete = (is_planned & (best == mixes))[:-1]
        return Needs(missing[:-1] * is_idle[:, None], missing[-1], is_idle & is_complete)


class Survey(NamedTuple):
    """The kitchen at one step.

    Attributes:
        steps: (cooks, cells), the steps to each cell.
        holds: (cooks, wares), what each cook holds.
        soup_worth: (cooks,), the worth of the soup that it holds, or NEVER for no soup.
        offers: (wares, cells), where each ware can be taken.
        is_endless, is_free, can_start: (cells,), supplies, empty counters, and pots to start.
        is_hatch: (cooks, cells), the counters that it shares with a cook who has a different reach.
        to_sinks: (cooks, wares, cells), the cost of using a ware there.
        can_use: (cooks, wares), whether there is such a cell.
        served: (wares, cells), the cells in reach of a cook who can use the ware.
        demand: (wares,), how many are needed now.
        is_next: (wares,), the ingredients of the soup that an empty pot would get.
    """

    steps: gs.Array
    holds: gs.Array
    soup_worth: gs.Array
    offers: gs.Array
    is_endless: gs.Array
    is_free: gs.Array
    can_start: gs.Array
    is_hatch: gs.Array
    to_sinks: gs.Array
    can_use: gs.Array
    served: gs.Array
    demand: gs.Array
    is_next: gs.Array


class Surveyor:
    def __init__(self, kitchen: AnyKitchen) -> None:
        self._kitchen, self._plan = kitchen, PotPlanner(kitchen)
        world, constant = kitchen.world, kitchen.backend.constant
        self._kinds = len(kitchen.ingredients)
        count, types = self._kinds + 3, len(world.objects)
        wares, mixes = np.full(types, count + JUNK), np.zeros(types, int)
        named = [0, *(world.ids[name] for name in kitchen.ingredients), kitchen.plate]
        wares[named] = range(-1, self._kinds + 1)
        mixes[kitchen.soup_ids[1:]] = range(1, len(kitchen.mixes))
        self._ware_of, self._mix_of = constant(wares), constant(mixes)
        self._wares, self._cells = constant(np.arange(count)), constant(np.arange(world.n_cells))
        self._dispensed = constant([world.ids[kind.dispenses or "empty"] for kind in world.objects])

    def __call__(self, state: KitchenState, steps: gs.Array) -> Survey:
        kitchen, world = self._kitchen, self._kitchen.world
        xp, backend, take = world.xp, world.backend, world.backend.take
        worth = kitchen.worth(state)
        is_soup = self._mix_of > 0
        worth_of = xp.where(is_soup, take(worth, self._mix_of), NEVER)
        ware_of = xp.where(is_soup & (worth_of > 0), self._wares[SOUP], self._ware_of)

        types, states = state.object_type_map.ravel(), state.object_state_map.ravel()
        is_counter, dispensed = types == world.ids["counter"], take(self._dispensed, types)
        items = dispensed + is_counter * states + world.can_pick_up(types, states) * types
        offers = take(ware_of, items) == self._wares[:, None]
        reaches = steps < NEVER
        in_reach = backend.any(reaches, axis=0)
        is_apart = xp.any(reaches[:, None] != reaches, axis=2)

        supplied = xp.any(offers[: self._kinds] & in_reach & (dispensed > 0), axis=1)
        needs = self._plan(state, worth, supplied)
        is_pot = (kitchen.pots.standing(state)[:, None] == self._cells) & in_reach
        wanted = xp.concatenate([needs.missing.T, (state.pot_timer != IDLE)[None]])
        wanted = wanted * xp.any(is_pot, axis=1)
        to_sinks = self._to_sinks(state, steps, is_pot, wanted > 0)
        can_use = to_sinks.min(axis=2) < NEVER // 2
        soups_and_junk = np.array([world.n_cells, 0], np.int32)
        return Survey(
            steps=steps,
            holds=take(ware_of, state.agent_inv)[:, None] == self._wares,
            soup_worth=take(worth_of, state.agent_inv),
            offers=offers,
            is_endless=dispensed > 0,
            is_free=is_counter & (states == 0),
            can_start=xp.any(is_pot & needs.can_start[:, None], axis=0),
            is_hatch=is_counter & xp.any(is_apart[:, :, None] & reaches, axis=1),
            to_sinks=to_sinks,
            can_use=can_use,
            served=xp.any(can_use[:, :, None] & reaches[:, None], axis=0),
            demand=xp.concatenate([backend.sum(wanted, axis=1), soups_and_junk]),
            is_next=backend.pad(needs.next_soup, self._wares.shape) > 0,
        )

    def _to_sinks(
        self, state: KitchenState, steps: gs.Array, is_pot: gs.Array, wants: gs.Array
    ) -> gs.Array:
        """`is_pot` is (pots, cells), and `wants` is (ingredients and plate, pots)."""
        kitchen, xp = self._kitchen, self._kitchen.xp
        size, timer = (
            kitchen.backend.sum(is_pot * values[:, None], axis=0)
            for values in (kitchen.size(state.pot_contents), state.pot_timer)
        )
        # A fuller pot comes first, and a plate gains little by arriving early.
        to_fill, to_plate = steps - 2 * size, xp.maximum(steps, timer) + steps // 2
        costs = xp.stack([*[to_fill] * self._kinds, to_plate, steps, steps], axis=1)
        is_window = kitchen.world.where(state, kitchen.window).reshape(1, -1)
        at_pots = xp.any(wants[:, :, None] & is_pot, axis=1)
        is_sink = xp.concatenate([at_pots, is_window, xp.zeros_like(is_window)])
        return xp.where(is_sink, costs, NEVER)

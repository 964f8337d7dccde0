"""Which cell each cook should use next.

Items are sorted into wares: one for each kind of ingredient, then plates, soups that pay, and junk.
"""

from typing import NamedTuple

import gridscope as gs
import numpy as np

from gridscope_overcooked.greedy.pots import Needs, PotPlanner
from gridscope_overcooked.greedy.routes import FAR, STEP
from gridscope_overcooked.kitchen import IDLE, AnyKitchen, KitchenState

# Jobs are compared by the steps to their cell, plus these.
_SOUP, _STARTING, _PLATE, _STOCKING, _CLAIMED, _TIDYING = -20, -10, -8, 30, 60, 120
_BLOCKING_A_HATCH, _LAST_RESORT = 30, 1000
_NEVER = FAR // STEP


class Jobs(NamedTuple):
    """For each cook: its cell, whether it has one, whether to use it now, and who goes first."""

    target: gs.Array
    exists: gs.Array
    is_due: gs.Array
    rank: gs.Array


class _Survey(NamedTuple):
    """The kitchen as all cooks see it. The axes are cooks, wares, then cells or pots."""

    steps: gs.Array  # (cooks, cells)
    to_pots: gs.Array  # (cooks, pots)
    holds: gs.Array  # (cooks, wares)
    offers: gs.Array  # (wares, cells)
    is_endless: gs.Array  # (cells,)
    is_free: gs.Array  # (cells,), for empty counters
    is_hatch: gs.Array  # (cooks, cells), for counters that another room shares
    to_sinks: gs.Array  # (cooks, wares, cells), the cost of handing a ware in there
    can_use: gs.Array  # (cooks, wares)
    served: gs.Array  # (wares, cells), for those in reach of a cook who can use the ware
    demand: gs.Array  # (wares,)
    is_spare: gs.Array  # (cooks, wares), for ingredients worth holding until a pot is free
    needs: Needs


class JobChooser:
    def __init__(self, kitchen: AnyKitchen) -> None:
        self._kitchen, self._world = kitchen, kitchen.world
        self._xp, self._backend = kitchen.xp, kitchen.backend
        world, constant = kitchen.world, kitchen.backend.constant
        self._plan = PotPlanner(kitchen)
        self._kinds = kinds = len(kitchen.ingredients)
        self._plate, self._soup, self._junk = kinds, kinds + 1, kinds + 2
        wares, mixes = np.full(len(world.objects), self._junk), np.zeros(len(world.objects), int)
        wares[[0, *(world.ids[name] for name in kitchen.ingredients), kitchen.plate]] = range(
            -1, kinds + 1
        )
        mixes[kitchen.soup_ids[1:]] = range(1, len(kitchen.mixes))
        self._ware_of, self._mix_of = constant(wares), constant(mixes)
        self._wares = constant(np.arange(kinds + 3))
        self._dispensed = constant([world.ids[kind.dispenses or "empty"] for kind in world.objects])
        self._cells = constant(np.arange(world.n_cells))
        self._others = constant(~np.eye(world.n_agents, dtype=bool))
        self._ranks = constant([*[2] * kinds, 3, 4, 1])

    def __call__(
        self, state: KitchenState, steps: gs.Array, counted: gs.Array, reliable: gs.Array
    ) -> Jobs:
        """Choose every cook's job.

        Args:
            steps: (cooks, cells) steps to each cell.
            counted: the cooks who are expected to use what they hold.
            reliable: those who are also expected to do the job that would be chosen for them.
        """
        xp, backend = self._xp, self._backend
        worth = self._kitchen.worth(state)
        seen = self._survey(state, steps, worth, reliable)
        is_empty = state.agent_inv == 0
        costs = xp.where(
            is_empty[:, None],
            self._fetching(state, seen, counted, reliable),
            self._carrying(state, seen, worth, counted),
        )
        target = xp.argmin(costs, axis=1).astype(np.int32)
        exists = costs.min(axis=1) < _NEVER // 2
        at_pot = self._kitchen.pots.cells(state) == target[:, None]
        timer = backend.sum(at_pot * state.pot_timer, axis=1)
        distance = backend.sum(steps * (target[:, None] == self._cells), axis=1)
        rank = backend.sum(seen.holds * self._ranks, axis=1) + 5 * (timer <= distance + 1)
        return Jobs(target, exists, timer <= 0, (rank + 1) * exists)

    def _sorted(self, items: gs.Array, worth: gs.Array) -> gs.Array:
        """Return the ware of each item, or -1 for none."""
        take = self._backend.take
        mix = take(self._mix_of, items)
        pays = (mix > 0) & (take(worth, mix) > 0)
        return self._xp.where(pays, self._soup, take(self._ware_of, items))

    def _survey(
        self, state: KitchenState, steps: gs.Array, worth: gs.Array, reliable: gs.Array
    ) -> _Survey:
        kitchen, world, xp, backend = self._kitchen, self._world, self._xp, self._backend
        types, states = state.object_type_map.ravel(), state.object_state_map.ravel()
        is_counter, dispensed = types == world.ids["counter"], backend.take(self._dispensed, types)
        items = dispensed + is_counter * states + world.can_pick_up(types, states) * types
        offers = self._sorted(items, worth) == self._wares[:, None]
        holds = self._sorted(state.agent_inv, worth)[:, None] == self._wares
        reaches = steps < _NEVER
        in_reach = backend.any(reaches, axis=0)
        apart = ~xp.take(reaches, world.agent_cells(state), axis=1, mode="clip")
        is_hatch = is_counter & xp.any(apart[:, :, None] & reaches[:, None], axis=0)

        supplied = xp.any(offers[: self._kinds] & in_reach & (dispensed > 0), axis=1)
        needs = self._plan(state, worth, supplied)
        pots = kitchen.pots.cells(state)
        is_pot = (pots[:, None] == self._cells) & in_reach
        to_pots = xp.min(xp.where(is_pot, steps[:, None], _NEVER), axis=2)
        is_usable, started = xp.any(is_pot, axis=1), state.pot_timer != IDLE
        missing = needs.missing.T * is_usable
        # A fuller pot comes first, and a plate gains nothing by arriving early.
        to_fill = to_pots - 2 * kitchen.size(state.pot_contents)
        to_plate = xp.maximum(to_pots, state.pot_timer) + to_pots // 2
        by_pot = xp.concatenate(
            [
                xp.where(missing > 0, to_fill[:, None], _NEVER),
                xp.where(started, to_plate, _NEVER)[:, None],
            ],
            axis=1,
        )
        to_windows = xp.where(types == world.ids[kitchen.window], steps, _NEVER)[:, None]
        to_sinks = xp.concatenate(
            [
                xp.min(xp.where(is_pot, by_pot[..., None], _NEVER), axis=2, initial=_NEVER),
                to_windows,
                xp.full_like(to_windows, _NEVER),
            ],
            axis=1,
        )
        can_use = to_sinks.min(axis=2) < _NEVER // 2
        plates = backend.sum(started & is_usable)[None]
        demand = [backend.sum(missing, axis=1), plates, np.array([world.n_cells, 0], np.int32)]

        # Holding an ingredient is no loss while another cook in the room can fetch the plate.
        can_plate = reliable & ((state.agent_inv == 0) | holds[:, self._plate])
        is_helped = backend.any(self._others & can_plate, axis=1) & can_use[:, self._plate]
        is_spare = is_helped[:, None] & (backend.pad(needs.next_soup, self._wares.shape) > 0)
        return _Survey(
            steps=steps,
            to_pots=to_pots,
            holds=holds,
            offers=offers,
            is_endless=dispensed > 0,
            is_free=is_counter & (states == 0),
            is_hatch=is_hatch,
            to_sinks=to_sinks,
            can_use=can_use,
            served=xp.any(can_use[:, :, None] & reaches[:, None], axis=0),
            demand=xp.concatenate(demand),
            is_spare=is_spare,
            needs=needs,
        )

    def _carrying(
        self, state: KitchenState, seen: _Survey, worth: gs.Array, counted: gs.Array
    ) -> gs.Array:
        """Use the item; or else pass it to a cook who can; or else keep it or put it down."""
        xp, backend, holds = self._xp, self._backend, seen.holds
        using = xp.min(xp.where(holds[:, :, None], seen.to_sinks, _NEVER), axis=1)
        takers = xp.any(holds[:, :, None] & seen.served, axis=1) & seen.is_hatch
        passing = xp.where(takers & seen.is_free, seen.steps, _NEVER)
        keeps = backend.any(holds & seen.is_spare, axis=1) | (backend.any(takers, axis=1) & counted)
        to_counters = seen.steps + _BLOCKING_A_HATCH * seen.is_hatch
        dropping = xp.where(seen.is_free & ~keeps[:, None], to_counters, _NEVER)
        # A soup that pays nothing is served to be rid of it, unless that is fined.
        mix = backend.take(self._mix_of, state.agent_inv)
        fine = xp.where(backend.take(worth, mix) < 0, 3 * _LAST_RESORT, 0)
        serving = xp.where((mix > 0)[:, None], seen.to_sinks[:, self._soup] + fine[:, None], _NEVER)
        unused = xp.minimum(passing + _LAST_RESORT, dropping + 2 * _LAST_RESORT)
        return xp.minimum(xp.minimum(using, serving), unused)

    def _fetching(
        self, state: KitchenState, seen: _Survey, counted: gs.Array, reliable: gs.Array
    ) -> gs.Array:
        """Fetch what is wanted and not yet on its way, or start a pot."""
        xp, backend, can_use = self._xp, self._backend, seen.can_use
        held = seen.holds & counted[:, None]
        short = seen.demand - backend.sum(held & can_use, axis=0)
        fetches = can_use & (short > 0)

        # For another room: what it cannot fetch itself, and does not have on a hatch already.
        stock = backend.sum(
            seen.offers * seen.served * (1 + seen.is_endless * _NEVER // 2**16), axis=1
        )
        is_lacking = seen.demand - backend.sum(held, axis=0) > stock
        hatches = seen.is_hatch & seen.is_free & (seen.steps < _NEVER)
        passes = ~can_use & is_lacking & xp.any(hatches[:, None] & seen.served, axis=2)

        sources = seen.offers & ~(passes[:, :, None] & seen.served)
        to_sources = xp.where(sources, seen.steps[:, None], _NEVER)
        nearest = to_sources.min(axis=2)
        is_rival = fetches & (reliable & (state.agent_inv == 0))[:, None]
        nearer = (nearest[None] < nearest[:, None]) & is_rival
        is_claimed = fetches & (backend.sum(nearer, axis=1) >= short)

        soonest = xp.min(xp.where(state.pot_timer == IDLE, _NEVER, state.pot_timer), initial=_NEVER)
        plate = xp.minimum(_PLATE + soonest, _STOCKING // 2) * (self._wares == self._plate)
        bias = plate + _SOUP * (self._wares == self._soup) + _CLAIMED * is_claimed
        stocking = xp.where(seen.is_spare, _STOCKING, _NEVER)
        bias = xp.minimum(xp.where(fetches | passes, bias, _NEVER), stocking)
        fetching = xp.min(to_sources + bias[:, :, None], axis=1)

        is_unwanted = xp.any(seen.offers & (seen.demand == 0)[:, None], axis=0)
        has_room = xp.any(seen.is_free & ~seen.is_hatch & (seen.steps < _NEVER), axis=1)
        is_clutter = is_unwanted & seen.is_hatch & has_room[:, None]
        tidying = xp.where(is_clutter, seen.steps + _TIDYING, _NEVER)

        pots = xp.where(seen.needs.can_start, self._kitchen.pots.cells(state), len(self._cells))
        can_start = backend.scatter(xp.zeros(len(self._cells), bool), pots, True)
        starting = xp.where(can_start, seen.steps + _STARTING, _NEVER)
        return xp.minimum(xp.minimum(fetching, tidying), starting)

"""Which cell each cook should use next."""

from typing import NamedTuple

import gridscope as gs
import numpy as np

from gridscope_overcooked.greedy.routes import NEVER
from gridscope_overcooked.greedy.survey import JUNK, PLATE, SOUP, Survey, Surveyor
from gridscope_overcooked.kitchen import IDLE, AnyKitchen, KitchenState

# Jobs are compared by the steps to their cell, plus these.
_SOUP, _STARTING, _PLATE, _STOCKING, _CLAIMED, _TIDYING = -20, -10, -8, 30, 60, 120
_BLOCKING_A_HATCH, _PASSING, _PUTTING_DOWN, _FINED = 30, 1000, 2000, 3000


class Jobs(NamedTuple):
    """One entry for each cook.

    Attributes:
        target, exists: the cell to use, if there is one.
        is_due: whether it can be used now.
        has_time: whether the cook could be delayed at no loss.
        rank: who goes first. It is 0 without a job.
    """

    target: gs.Array
    exists: gs.Array
    is_due: gs.Array
    has_time: gs.Array
    rank: gs.Array


class JobChooser:
    def __init__(self, kitchen: AnyKitchen) -> None:
        self._kitchen, self._survey = kitchen, Surveyor(kitchen)
        self._xp, self._backend = kitchen.xp, kitchen.backend
        constant, wares = kitchen.backend.constant, len(kitchen.ingredients) + 3
        self._others = constant(~np.eye(kitchen.world.n_agents, dtype=bool))
        self._is_plate, self._is_soup = constant(np.eye(wares, dtype=np.int32)[[PLATE, SOUP]])
        ranks = np.full(wares, 2)
        ranks[[JUNK, PLATE, SOUP]] = 1, 3, 4
        self._ranks, self._above_ranks = constant(ranks), 1 + int(ranks.max())

    def __call__(
        self, state: KitchenState, steps: gs.Array, counted: gs.Array, reliable: gs.Array
    ) -> Jobs:
        """Choose every cook's job.

        Args:
            steps: (cooks, cells), the steps to each cell.
            counted: the cooks who are expected to use what they hold.
            reliable: those who are also expected to do the job that is chosen for them.
        """
        xp, backend = self._xp, self._backend
        seen, is_empty = self._survey(state, steps), state.agent_inv == 0
        # Holding the next soup's ingredient is no loss while another cook can fetch the plate.
        can_plate = reliable & seen.can_use[:, PLATE] & (is_empty | seen.holds[:, PLATE])
        is_helped = backend.any(self._others & can_plate, axis=1) & seen.can_use[:, PLATE]
        is_spare = is_helped[:, None] & seen.is_next
        fetching = self._fetching(state, seen, is_spare, counted, reliable & is_empty)
        costs = xp.where(
            is_empty[:, None],
            xp.minimum(fetching, self._chores(seen)),
            self._carrying(seen, is_spare, counted),
        )
        target, exists = xp.argmin(costs, axis=1).astype(np.int32), costs.min(axis=1) < NEVER // 2
        at_pot = self._kitchen.pots.cells(state) == target[:, None]
        timer = backend.sum(at_pot * state.pot_timer, axis=1)
        has_time = ~exists | (timer > 1 + xp.take_along_axis(steps, target[:, None], axis=1)[:, 0])
        rank = 1 + backend.sum(seen.holds * self._ranks, axis=1) + self._above_ranks * ~has_time
        return Jobs(target, exists, timer <= 0, has_time, rank * exists)

    def _carrying(self, seen: Survey, is_spare: gs.Array, counted: gs.Array) -> gs.Array:
        """Use the item; or else pass it to a cook who can; or else keep it or put it down."""
        xp, backend, holds = self._xp, self._backend, seen.holds
        using = xp.min(xp.where(holds[:, :, None], seen.to_sinks, NEVER), axis=1)
        hatches = xp.any(holds[:, :, None] & seen.served, axis=1) & seen.is_hatch
        passing = xp.where(hatches & seen.is_free, seen.steps + _PASSING, NEVER)
        keeps = backend.any(holds & is_spare, axis=1) | (xp.any(hatches, axis=1) & counted)
        to_counters = seen.steps + _PUTTING_DOWN + _BLOCKING_A_HATCH * seen.is_hatch
        dropping = xp.where(seen.is_free & ~keeps[:, None], to_counters, NEVER)
        # A soup that pays nothing is served to be rid of it. One that is fined is put down first.
        fine = xp.where(seen.soup_worth == NEVER, NEVER, _FINED * (seen.soup_worth < 0))
        serving = seen.to_sinks[:, SOUP] + fine[:, None]
        return xp.minimum(xp.minimum(using, serving), xp.minimum(passing, dropping))

    def _fetching(
        self,
        state: KitchenState,
        seen: Survey,
        is_spare: gs.Array,
        counted: gs.Array,
        is_rival: gs.Array,
    ) -> gs.Array:
        """Fetch what is wanted and not yet on its way, to use or to pass to another room."""
        xp, backend = self._xp, self._backend
        held = seen.holds & counted[:, None]
        short = seen.demand - backend.sum(held & seen.can_use, axis=0)
        fetches = seen.can_use & (short > 0)

        at_hand = seen.offers & seen.served
        is_lacking = seen.demand > backend.sum(held, axis=0) + backend.sum(at_hand, axis=1)
        is_lacking &= ~xp.any(at_hand & seen.is_endless, axis=1)
        hatches = seen.is_hatch & seen.is_free & (seen.steps < NEVER)
        passes = ~seen.can_use & is_lacking & xp.any(hatches[:, None] & seen.served, axis=2)

        sources = seen.offers & ~(passes[:, :, None] & seen.served)
        to_sources = xp.where(sources, seen.steps[:, None], NEVER)
        nearest = to_sources.min(axis=2)
        nearer = (nearest < nearest[:, None]) & fetches & is_rival[:, None]
        is_claimed = fetches & (backend.sum(nearer, axis=1) >= short)

        soonest = xp.min(xp.where(state.pot_timer == IDLE, NEVER, state.pot_timer), initial=NEVER)
        plate = xp.minimum(_PLATE + soonest, _STOCKING // 2)
        bias = plate * self._is_plate + _SOUP * self._is_soup + _CLAIMED * is_claimed
        bias = xp.minimum(
            xp.where(fetches | passes, bias, NEVER), xp.where(is_spare, _STOCKING, NEVER)
        )
        return xp.min(to_sources + bias[:, :, None], axis=1)

    def _chores(self, seen: Survey) -> gs.Array:
        """Start a pot, or clear a hatch of what nobody wants."""
        xp = self._xp
        is_unwanted = xp.any(seen.offers & (seen.demand == 0)[:, None], axis=0)
        has_room = xp.any(seen.is_free & ~seen.is_hatch & (seen.steps < NEVER), axis=1)
        tidying = xp.where(is_unwanted & seen.is_hatch & has_room[:, None], _TIDYING, NEVER)
        return seen.steps + xp.where(seen.can_start, _STARTING, tidying)

"""What the pots need next."""

from typing import NamedTuple

import gridscope as gs
import numpy as np

from gridscope_overcooked.kitchen import IDLE, AnyKitchen, KitchenState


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

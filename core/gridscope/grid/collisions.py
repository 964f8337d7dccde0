"""Three ways to settle moves that conflict. Each maps cells and wanted cells to final cells."""

from collections.abc import Callable

import numpy as np

from gridscope.arrays.backend import runtime_of
from gridscope.arrays.tree import Array
from gridscope.grid.world import GridWorld


class Collisions:
    def __init__(self, world: GridWorld) -> None:
        self._world, self._backend, self._xp = world, world.backend, world.xp
        self._runtime = runtime_of(world.backend)
        self._others = world.backend.constant(~np.eye(world.n_agents, dtype=bool))
        self._others_twice = world.backend.constant(np.tile(self._others, 2))
        self._earlier = world.backend.constant(np.tri(world.n_agents, k=-1, dtype=bool))

    def settle(self, rule: str, here: Array, wanted: Array, key: Array) -> Array:
        if self._world.n_agents == 1:
            return wanted
        apply: Callable[[Array, Array, Array], Array] = getattr(self, f"_{rule}")

        def crowded() -> Array:
            return (wanted[:, None] == self._xp.concatenate((wanted, here))) & self._others_twice

        return self._runtime.shortcut(crowded, lambda: apply(here, wanted, key), wanted)

    def _contested(self, wanted: Array) -> Array:
        return self._backend.any((wanted[:, None] == wanted) & self._others, axis=1)

    def _swapping(self, here: Array, wanted: Array) -> Array:
        trades = (wanted[:, None] == here) & (here[:, None] == wanted)
        return self._backend.any(trades & self._others, axis=1)

    def _everyone_stays(self, here: Array, wanted: Array, key: Array) -> Array:
        clash = self._backend.any(self._contested(wanted) | self._swapping(here, wanted))
        return self._xp.where(clash, here, wanted)

    def _involved_stay(self, here: Array, wanted: Array, key: Array) -> Array:
        def send_back(cells: Array) -> Array:
            return self._xp.where(self._contested(cells), here, cells)

        def unsettled(cells: Array) -> Array:
            return self._backend.any(self._contested(cells) & (cells != here))

        cells = send_back(wanted)
        # An agent sent back blocks the one behind it, which takes a third agent.
        if self._world.n_agents > 2:
            cells = self._runtime.while_loop(unsettled, send_back, cells)
        return self._xp.where(self._swapping(here, cells), here, cells)

    def _random_priority(self, here: Array, wanted: Array, key: Array) -> Array:
        backend, xp = self._backend, self._xp
        lots = self._world.random.bits(key, len(here))
        # Ranking by comparison is far cheaper than a sort, for so few.
        ahead = (lots < lots[:, None]) | ((lots == lots[:, None]) & self._earlier)
        turn = backend.sum(ahead, axis=1)

        def take_turn(now: Array, cells: Array) -> Array:
            mover = turn == now
            target = backend.sum(wanted * mover)
            return xp.where(mover & ~backend.any(cells == target), target, cells)

        return self._runtime.fori_loop(len(here), take_turn, here)


RULES = ("random_priority", "everyone_stays", "involved_stay")

"""Who gives way when cooks meet."""

from collections.abc import Callable

import gridscope as gs
import numpy as np

from gridscope_overcooked.greedy.routes import FAR, STEP, CookRoutes

# Moves are the four directions, then this.
STAY = np.int32(len(gs.DIRECTIONS))
_ALMOST_A_WALL = 100


class Traffic:
    """A cook in the way of one who outranks it steps off that one's route.

    If it is cornered, the other backs out until there is room to pass.
    """

    def __init__(self, world: gs.GridWorld, routes: CookRoutes) -> None:
        self._world, self._routes = world, routes
        self._others = world.backend.constant(~np.eye(world.n_agents, dtype=bool))

    def __call__(
        self,
        here: gs.Array,
        moves: gs.Array,
        *,
        floor: gs.Array,
        outranks: gs.Array,
        is_busy: gs.Array,
        is_waiting: gs.Array,
        route: Callable[[], gs.Array],
    ) -> gs.Array:
        """Return `moves`, changed so that they do not collide.

        Args:
            outranks: (cooks, cooks), whether the first goes before the second.
            is_busy: who is at work on the next cell, and is not to be moved.
            is_waiting: who has time to spare.
            route: gives the (cooks, cells) that each means to walk on.
        """
        xp, backend = self._world.xp, self._world.backend
        enters = self._ends(here, moves, floor)[:, None] == here
        is_in_the_way = enters.T | xp.diagonal(enters) | is_waiting
        pushes = enters & outranks & is_in_the_way & ~is_busy

        def give_way() -> gs.Array:
            return self._giving_way(here, moves, floor, pushes, route())

        moves = backend.shortcut(lambda: pushes, give_way, moves)
        is_pushed = backend.any(pushes, axis=0)
        goes_first = xp.where(is_pushed[:, None] == is_pushed, outranks, is_pushed[:, None])

        def hold_back(_: gs.Array, moves: gs.Array) -> gs.Array:
            ends = self._ends(here, moves, floor)
            meets = (ends[:, None] == ends) & (goes_first | (ends == here)[:, None])
            swaps = (ends[:, None] == here) & (here[:, None] == ends)
            is_blocked = backend.any((meets | swaps) & self._others, axis=0) & (ends != here)
            return xp.where(is_blocked, STAY, moves)

        # One who is held back blocks the next in a queue.
        return backend.fori_loop(len(here) - 1, hold_back, moves)

    def _ends(self, here: gs.Array, moves: gs.Array, floor: gs.Array) -> gs.Array:
        ahead = self._world.neighbours(here, moves)
        return self._world.xp.where(self._world.backend.take(floor, ahead), ahead, here)

    def _giving_way(
        self, here: gs.Array, moves: gs.Array, floor: gs.Array, pushes: gs.Array, route: gs.Array
    ) -> gs.Array:
        world, routes, xp, backend = self._world, self._routes, self._world.xp, self._world.backend
        is_free = backend.scatter(floor, here, False)
        is_pusher, is_pushed = backend.any(pushes, axis=1), backend.any(pushes, axis=0)
        is_aside = is_free & ~xp.any(route & is_pusher[:, None], axis=0)
        costs = routes.outward(here, routes.tolls(floor, here, xp.full_like(here, _ALMOST_A_WALL)))
        nearest = xp.min(xp.where(is_aside, costs, FAR), axis=1)
        asides = xp.where(nearest < FAR, nearest % STEP, moves)

        # A pusher's way aside is to back out, by a free cell if it can.
        corners = pushes & (here[:, None] == self._ends(here, asides, floor))
        beside = world.neighbours(here[:, None], routes.directions)
        is_ahead = xp.any(corners[:, None] & (beside[:, :, None] == here), axis=2)
        exits = backend.take(floor.astype(np.int32) + is_free, beside) * ~is_ahead
        retreats = xp.where(exits.max(axis=1) > 0, xp.argmax(exits, axis=1), STAY)
        asides = xp.where(backend.any(corners, axis=1), retreats, asides).astype(np.int32)

        # Whoever stands where a cook steps aside must make room in turn.
        enters = self._ends(here, asides, floor)[:, None] == here
        yields = backend.fori_loop(
            len(here) - 1,
            lambda _, yields: yields | backend.any(enters & yields[:, None], axis=0),
            is_pushed,
        )
        return xp.where(yields, asides, moves)

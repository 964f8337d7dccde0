"""On a map with walls: who can get beside a food."""

from typing import NamedTuple

import gridscope as gs
import numpy as np

# A cell that parts the floor takes a search to judge, so a food tries only so many of them.
_MOST_TRIES = 32
_SIDES = ((-1, 0), (0, 1), (1, 0), (0, -1))


def has_walls(config: gs.Config) -> bool:
    return any("#" in row for layout in config.layouts for row in layout.rows)


class _Draw(NamedTuple):
    """`rooms` has the food standing on `cell`, and `untried` lacks the cells drawn so far."""

    tries: gs.Array
    cell: gs.Array
    rooms: gs.Array
    untried: gs.Array
    is_settled: gs.Array


class Walls:
    """A *room* is a connected piece of floor. A map of rooms has one number for the cells of each,
    and `n_cells` for every other cell.

    Attributes:
        rooms: `rooms(state)` gives that map for the state's layout, without food.
        sides: for each layout and cell, how many of its four sides are floor.
    """

    def __init__(self, world: gs.GridWorld) -> None:
        self._world, n_cells = world, world.n_cells
        floor = world.layout_maps == world.ids["empty"]
        padded = np.pad(floor, ((0, 0), (1, 1), (1, 1)))

        def floor_at(down: int, across: int) -> np.ndarray:
            rows, columns = slice(1 + down, down - 1 or None), slice(1 + across, across - 1 or None)
            return padded[:, rows, columns].reshape(-1, n_cells)

        self.sides = np.sum([floor_at(*side) for side in _SIDES], axis=0, dtype=np.int32)
        corners = sum(
            (floor_at(*a) & floor_at(*b) & floor_at(a[0] + b[0], a[1] + b[1])).astype(np.int32)
            for a, b in zip(_SIDES, np.roll(_SIDES, 1, axis=0), strict=True)
        )
        self._sides = world.per_layout(self.sides)
        # Foods never touch, so a way round a food's own corners is always open.
        self._may_part = world.per_layout(self.sides - corners > 1)

        rows, columns = np.divmod(np.arange(n_cells, dtype=np.int32), world.width)
        around = [
            (rows + down).clip(0, world.height - 1) * world.width
            + (columns + across).clip(0, world.width - 1)
            for down, across in _SIDES
        ]
        self._around = world.backend.constant(np.stack(around, axis=1))
        self.rooms = world.per_layout([world.regions(own).ravel() for own in floor], np.int32)

    def settle(
        self,
        state: gs.GridState,
        levels: gs.Array,
        weight: gs.Array,
        first: gs.Array,
        allowed: gs.Array,
        rooms: gs.Array,
        key: gs.Array,
    ) -> tuple[gs.Array, gs.Array]:
        """Return a cell where the team can lift a food, or `n_cells`, and the rooms with it there.

        The cell is `first` if that will do, and else another of those `allowed`. Earlier foods
        count as walls, so the team can always lift the last food first.
        """
        world, backend, xp = self._world, self._world.backend, self._world.xp
        nowhere, cells, agents = world.n_cells, np.arange(world.n_cells), np.arange(world.n_agents)
        starts = world.agent_cells(state)
        is_ahead = (levels > levels[:, None]) | (
            (levels == levels[:, None]) & (agents < agents[:, None])
        )

        def queue(own_rooms: gs.Array) -> gs.Array:
            """Give each agent's place in its room, with the strongest first."""
            return backend.sum(is_ahead & (own_rooms == own_rooms[:, None]), axis=1)

        # A food that the options make too heavy for an open field needs only as much as there.
        needed = xp.minimum(weight, backend.sum(levels * (backend.sum(is_ahead, axis=1) < 4)))
        homes = backend.take(rooms, starts)
        could_help = (rooms[:, None] == homes) & (queue(homes) < self._sides(state)[:, None])
        is_hopeful = backend.sum(levels * could_help, axis=1) >= needed
        # Whoever meets a food that anyone can lift can clear it away.
        is_obstacle = weight > xp.min(levels)
        may_part = self._may_part(state) & is_obstacle

        def judged(tries: gs.Array, cell: gs.Array, untried: gs.Array) -> _Draw:
            is_here = cells == cell
            parts = backend.any(is_here & may_part & is_hopeful)
            parted = self._rooms_of((rooms < nowhere) & ~is_here, parts)
            after = xp.where(parts, parted, rooms)
            own = backend.take(after, starts)
            beside = backend.take(after, backend.take(self._around, xp.minimum(cell, nowhere - 1)))
            places = backend.sum(own[:, None] == beside, axis=1)
            can_lift = backend.sum(levels * (queue(own) < places)) >= needed
            is_settled = (can_lift & backend.any(is_here & is_hopeful)) | (cell == nowhere)
            after = xp.where(is_here & is_obstacle, nowhere, after)
            return _Draw(tries + 1, cell, after, untried & ~is_here, is_settled)

        def draw_again(last: _Draw) -> _Draw:
            left = last.untried & (~may_part | (last.tries < _MOST_TRIES))
            cell = world.random.choice(world.random.fold_in(key, last.tries), left)
            return judged(last.tries, xp.where(backend.take(left, cell), cell, nowhere), left)

        start = judged(xp.zeros((), np.int32), first, allowed & is_hopeful)
        found = backend.while_loop(lambda draw: ~draw.is_settled, draw_again, start)
        return found.cell, found.rooms

    def _rooms_of(self, is_open: gs.Array, is_wanted: gs.Array) -> gs.Array:
        """`world.regions` for a reset, in which it is seldom wanted and must then cost nothing."""
        backend, xp, n_cells = self._world.backend, self._world.xp, self._world.n_cells

        def spread(carry: tuple[gs.Array, gs.Array]) -> tuple[gs.Array, gs.Array]:
            rooms = carry[0]
            lowest = xp.minimum(rooms, xp.min(backend.take(rooms, self._around), axis=1))
            # Asking that cell for its own number covers long ways in few rounds.
            further = backend.take(rooms, xp.minimum(lowest, n_cells - 1))
            merged = xp.where(rooms < n_cells, further, n_cells)
            return merged, backend.any(merged != rooms)

        start = xp.where(is_open, np.arange(n_cells, dtype=np.int32), n_cells)
        return backend.while_loop(lambda carry: carry[1], spread, (start, is_wanted))[0]

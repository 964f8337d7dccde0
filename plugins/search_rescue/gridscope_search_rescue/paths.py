"""Breadth-first searches as array code, several at once."""

from typing import NamedTuple

import gridscope as gs
import numpy as np

FAR = np.int32(2**30)


class Routes(NamedTuple):
    """A way to a goal for each agent. It excludes the agent's own cell and ends on the goal.

    Attributes:
        length: its number of cells, or `FAR` if there is no way.
        heading: the direction of its first cell.
        cells: (agents, cells), true along it.
    """

    length: gs.Array
    heading: gs.Array
    first: gs.Array
    last: gs.Array
    cells: gs.Array


class Paths:
    """Searches a flat map that has a ring of blocked cells added, so that each has four neighbours.

    A set of cells is a boolean array whose last axis is that map.
    """

    def __init__(self, backend: gs.Backend, height: int, width: int) -> None:
        self._backend, self._xp = backend, backend.xp
        self._stride, self._size = width + 2, (height + 2) * (width + 2)
        self._numbers = backend.constant(np.arange(self._size))
        inner = np.pad(
            np.arange(height * width).reshape(height, width), 1, constant_values=-1
        ).ravel()
        self._inner, self._is_ring = backend.constant(inner), backend.constant(inner < 0)
        # In the order of `gs.DIRECTIONS`.
        self.offsets = backend.constant([1, self._stride, -1, -self._stride])

    def flat(self, layer: gs.Array, outside: int = 0) -> gs.Array:
        return self._xp.where(
            self._is_ring, outside, self._backend.take(layer.ravel(), self._inner)
        )

    def cell_of(self, positions: gs.Array) -> gs.Array:
        positions = positions.astype(np.int32) + 1
        return positions[:, 0] * self._stride + positions[:, 1]

    def only(self, cells: gs.Array) -> gs.Array:
        """Return a set for each of `cells`, which holds it alone."""
        return cells[..., None] == self._numbers

    def at(self, sets: gs.Array, cells: gs.Array) -> gs.Array:
        """Return the entries of each row of `sets` at that row's `cells`."""
        starts = self._xp.arange(len(sets), dtype=np.int32) * self._size
        return self._backend.take(sets.ravel(), (cells.T + starts).T)

    def in_touch(self, starts: gs.Array, passable: gs.Array) -> gs.Array:
        """Return `starts`, the cells that a walk from them reaches, and those beside these."""

        def grow(search: tuple[gs.Array, gs.Array]) -> tuple[gs.Array, gs.Array]:
            frontier, touched = search
            new = self._beside(frontier) & ~touched
            return new & passable, touched | new

        return self._backend.while_loop(lambda search: search[0].any(), grow, (starts, starts))[1]

    def routes(self, starts: gs.Array, goals: gs.Array, passable: gs.Array) -> Routes:
        """Return shortest routes. Among equals, each step takes the first of `gs.DIRECTIONS`."""
        backend, xp = self._backend, self._xp
        distance = self._distances(starts, goals & ~self.only(starts), passable)

        def downhill(cells: gs.Array) -> tuple[gs.Array, gs.Array, gs.Array]:
            around = self.at(distance, cells[:, None] + self.offsets)
            heading = around.argmin(axis=1).astype(np.int32)
            return heading, cells + backend.take(self.offsets, heading), around.min(axis=1)

        heading, first, rest = downhill(starts)
        length = xp.minimum(rest + 1, FAR)

        def walk(way: tuple[gs.Array, gs.Array, gs.Array]) -> tuple[gs.Array, gs.Array, gs.Array]:
            left, here, cells = way
            here = xp.where(left > 0, downhill(here)[1], here)
            return left - 1, here, cells | self.only(here)

        way = xp.where(length < FAR, rest, 0), first, self.only(first)
        _, last, cells = backend.while_loop(lambda way: (way[0] > 0).any(), walk, way)
        return Routes(length, heading, first, last, cells)

    def _distances(self, starts: gs.Array, goals: gs.Array, passable: gs.Array) -> gs.Array:
        """Return each cell's steps to a goal. A search ends when it comes to its start."""
        xp = self._xp

        def grow(
            search: tuple[gs.Array, gs.Array, gs.Array],
        ) -> tuple[gs.Array, gs.Array, gs.Array]:
            frontier, distance, steps = search
            beside = self._beside(frontier)
            frontier = beside & passable & (distance == FAR) & ~self.at(beside, starts)[:, None]
            return frontier, xp.where(frontier, steps, distance), steps + np.int32(1)

        search = goals, xp.where(goals, np.int32(0), FAR), xp.ones((), np.int32)
        return self._backend.while_loop(lambda search: search[0].any(), grow, search)[1]

    def _beside(self, cells: gs.Array) -> gs.Array:
        stride, size = self._stride, self._size
        margin = self._xp.zeros((*cells.shape[:-1], stride), bool)
        edged = self._xp.concatenate([margin, cells, margin], axis=-1)
        up, left, right, down = (
            edged[..., start : start + size] for start in (0, stride - 1, stride + 1, 2 * stride)
        )
        return up | left | right | down

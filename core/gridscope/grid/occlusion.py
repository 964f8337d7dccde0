"""The two rules for what is in sight. Under both, no hidden cell can affect what is seen.

A rule is built for a window, given as each place's offsets from the agent. It is then called with
`clear`, (places, agents), and returns which places are in sight, in the same shape.
"""

import numpy as np
from numpy.typing import NDArray

from gridscope.arrays.backend import Backend, runtime_of
from gridscope.arrays.tree import Array

Offsets = NDArray[np.int_]


class SpreadingSight:
    """Sight spreads outward, ring by ring, through clear cells that are themselves in sight."""

    def __init__(self, backend: Backend, down: Offsets, right: Offsets) -> None:
        self._backend = backend
        rings = np.maximum(abs(down), abs(right))
        self._passes = int(rings.max()) - 1
        self._nearby = backend.constant(rings.reshape(-1, 1) < 2)
        # On the axes and the diagonals, the two inner neighbours are the same.
        straight = (
            down - np.sign(down) * (abs(down) >= abs(right)),
            right - np.sign(right) * (abs(right) >= abs(down)),
        )
        diagonal = down - np.sign(down), right - np.sign(right)
        self._inner = [
            backend.constant(_places(down, right, *each).ravel()) for each in (straight, diagonal)
        ]

    def __call__(self, clear: Array) -> Array:
        runtime, (straight, diagonal) = runtime_of(self._backend), self._inner

        def spread(ring: Array, visible: Array) -> Array:
            passing = visible & clear
            return self._nearby | runtime.take(passing, straight) | runtime.take(passing, diagonal)

        nearby = runtime.xp.broadcast_to(self._nearby, clear.shape)
        return runtime.fori_loop(self._passes, spread, nearby)


class LineOfSight:
    """A cell is in sight if a straight line from the middle of the agent's cell reaches into it.

    All lines that pass between the same two corners of cells cross the same cells, so one ray for
    each such gap makes the rule exact.
    """

    def __init__(self, backend: Backend, down: Offsets, right: Offsets) -> None:
        self._backend = backend
        rays = _rays(down, right)
        self._rays = backend.constant(np.minimum(rays, down.size - 1))
        self._reached = backend.constant(rays[..., None])
        self._distances = backend.constant(np.arange(len(rays))[:, None, None])
        self._own = backend.constant(((down == 0) & (right == 0)).reshape(-1, 1))

    def __call__(self, clear: Array) -> Array:
        backend, xp = self._backend, self._backend.xp
        places, agents = clear.shape
        passes = runtime_of(backend).take(clear, self._rays)
        stops = xp.where(passes, len(self._rays), self._distances)
        lit = xp.where(self._distances <= stops.min(axis=0), self._reached, places)
        own = xp.broadcast_to(self._own, clear.shape)
        return backend.scatter(own, lit * agents + xp.arange(agents, dtype=np.int32), True)


def _places(down: Offsets, right: Offsets, to_down: Offsets, to_right: Offsets) -> Offsets:
    """Return the flat place in the window of other offsets, or its size for those outside it."""
    (height, width), rows, columns = down.shape, to_down - down[0, 0], to_right - right[0, 0]
    inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    return np.where(inside, rows * width + columns, down.size)


def _rays(down: Offsets, right: Offsets) -> Offsets:
    """Return the places that each ray crosses, in order: (steps, rays)."""
    rows, columns = (np.arange(2 * a.min() - 1, 2 * a.max() + 2, 2) for a in (down, right))
    divisors = np.gcd(rows[:, None], columns)
    corners = np.unique(np.arctan2(rows[:, None] // divisors, columns // divisors))
    # Not the gap's middle, which may lie on an axis and would then divide by zero.
    angles = corners + np.diff(corners, append=corners[0] + 2 * np.pi) / 3
    steps = max(1, int(abs(down).max() + abs(right).max()))
    borders = np.arange(steps)[:, None] + 0.5
    crossings = np.concatenate([borders / abs(np.sin(angles)), borders / abs(np.cos(angles))])
    enters_a_row = np.argsort(crossings, axis=0)[:steps] < steps
    to_down = np.cumsum(enters_a_row, 0, np.int_) * np.where(np.sin(angles) > 0, 1, -1)
    to_right = np.cumsum(~enters_a_row, 0, np.int_) * np.where(np.cos(angles) > 0, 1, -1)
    return _places(down, right, to_down, to_right)

"""A few small tasks of our own, so that the scope runs without any data."""

import functools
from collections.abc import Callable

import gridscope as gs
import numpy as np

from gridscope_arc.tasks.parsing import Pair, Task, TaskSet

NAME = "generated"
_N_TRAIN = 3


def _blocks(random: gs.Random, key: gs.Array, side: int) -> gs.Array:
    """Return three overlapping rectangles of different colours on black."""
    grid = np.zeros((side, side), np.int8)
    first, *keys = random.split(key, 4)
    for color, key in zip(random.permutation(first, 9)[:3] + 1, keys, strict=True):
        place, size = random.split(key)
        top, left = random.randint(place, 0, side - 2, 2)
        height, width = random.randint(size, 2, 5, 2)
        grid[top : top + height, left : left + width] = color
    return grid


def _frame(random: gs.Random, key: gs.Array, side: int) -> Pair:
    grid = np.zeros((side, side), np.int8)
    top, left, bottom, right = random.randint(key, 0, 3, 4)
    frame = grid[top : side - bottom, left : side - right]
    frame[:] = 3
    frame[1:-1, 1:-1] = 4
    return Pair(np.where(grid == 4, np.int8(0), grid), grid)


def _transforming(rule: Callable[[gs.Array], gs.Array]) -> Callable[..., Pair]:
    return lambda *arguments: Pair(grid := _blocks(*arguments), rule(grid).copy())


_MAKERS = {
    "mirror": _transforming(np.fliplr),
    "quarter_turn": _transforming(lambda grid: np.rot90(grid, -1)),
    "fill_frame": _frame,
    "shift_down": _transforming(lambda grid: np.roll(grid, 1, axis=0)),
    "crop": _transforming(lambda grid: grid[:5, :5]),
    "widen": _transforming(lambda grid: np.pad(grid, [(0, 0), (0, 2)], constant_values=8)),
}


@functools.cache
def load() -> TaskSet:
    # gridscope's generator, unlike NumPy's, never changes its draws, so the hash is stable.
    random = gs.Random(gs.get_backend("numpy"))
    tasks = []
    for seed, (id, make) in enumerate(_MAKERS.items()):
        keys = random.split(np.array([0, seed], np.uint32), _N_TRAIN + 1)
        pairs = tuple(make(random, key, 7 + i) for i, key in enumerate(keys))
        tasks.append(Task(id, f"generated task {id!r}", pairs[:_N_TRAIN], pairs[_N_TRAIN:]))
    return TaskSet(tasks)

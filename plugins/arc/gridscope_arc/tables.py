"""An env's tasks as read-only arrays, held once outside the state and found by index."""

from collections.abc import Iterator, Sequence

import gridscope as gs
import numpy as np

from gridscope_arc import scoring
from gridscope_arc.bits import PADDING, Canvas, Grid, Packing, packing_of
from gridscope_arc.tasks.limits import MAX_TABLE_BYTES
from gridscope_arc.tasks.parsing import SPLITS, Task
from gridscope_arc.tasks.sources import tasks_of

_GRIDS_PACKED_AT_ONCE = 256


class Tables:
    """Pairs are numbered through all tasks, each task's train pairs before its test pairs.

    Get an env's with `world.cached(Tables)`.

    Attributes:
        n_train: each task's number of train pairs.
        n_played: its number of pairs in the env's mode.
        most_played: the greatest of those.
        first_train, first_played: the number of its first such pair.
        first_similarity: for each pair, that of its input to its target.
    """

    def __init__(self, world: gs.World) -> None:
        task_set, canvas = tasks_of(world.options["tasks"]), world.options["canvas"]
        self.tasks, self.ids = task_set.tasks, task_set.ids
        self._take, constant = world.backend.take, world.backend.constant
        self.packing = packing_of(canvas)
        _require_fit(self.tasks, canvas)

        n_train, n_test = np.array([(len(t.train), len(t.test)) for t in self.tasks]).T
        first_train = np.cumsum(n_train + n_test) - n_train - n_test
        is_test = world.options["mode"] == "test"
        if is_test and not n_test.all():
            raise gs.ConfigError(
                f"{self.tasks[n_test.argmin()].origin} is a bare list of pairs, so it has no test "
                'pair. Play it with mode="train", or divide it into "train" and "test".'
            )
        self.n_train, self.first_train = constant(n_train), constant(first_train)
        self.n_played = constant(n_test if is_test else n_train)
        self.most_played = int((n_test if is_test else n_train).max())
        self.first_played = constant(first_train + n_train * is_test)

        pairs = [pair for task in self.tasks for pair in task.train + task.test]
        _require_room(len(pairs), self.packing)
        inputs = _packed([pair.input for pair in pairs], self.packing)
        targets = _packed([pair.output for pair in pairs], self.packing)
        self.first_similarity = constant(scoring.score(self.packing, inputs, targets)[0])
        self._inputs, self._targets = gs.tree_map(constant, (inputs, targets))

    def number(self, task_index: gs.Array, pair_index: gs.Array) -> gs.Array:
        return self._take(self.first_played, task_index) + pair_index

    def input(self, number: gs.Array) -> Grid:
        return Grid(*[self._take(table, number) for table in self._inputs])

    def target(self, number: gs.Array) -> Grid:
        """Return a pair's output, which is 0x0 if it is unknown."""
        return Grid(*[self._take(table, number) for table in self._targets])


def _require_fit(tasks: Sequence[Task], canvas: Canvas) -> None:
    for task, split, i, side, (height, width) in _grid_sizes(tasks):
        if height > canvas[0] or width > canvas[1]:
            fitting = tuple(np.max([size for *_, size in _grid_sizes(tasks)], axis=0).tolist())
            raise gs.ConfigError(
                f"{task.origin}: {split} pair {i}, {side} is {height}x{width}, larger than the "
                f"{canvas[0]}x{canvas[1]} canvas. Pass `canvas={fitting}`, which holds all these "
                "tasks, or leave the task out."
            )


def _grid_sizes(tasks: Sequence[Task]) -> Iterator[tuple[Task, str, int, str, tuple[int, ...]]]:
    for task in tasks:
        for split in SPLITS:
            for i, pair in enumerate(getattr(task, split)):
                for side, grid in zip(pair._fields, pair, strict=True):
                    if grid is not None:
                        yield task, split, i, side, grid.shape


def _require_room(n_pairs: int, packing: Packing) -> None:
    n_words = n_pairs * 2 * 4 * len(packing.rows)
    if (size := 4 * n_words) > MAX_TABLE_BYTES:
        raise gs.ConfigError(
            f"{n_pairs:,} pairs on a canvas of {packing.canvas} take {size:,} bytes, past the "
            f"limit of {MAX_TABLE_BYTES:,}. Use fewer tasks, or a smaller `canvas=`."
        )


def _packed(grids: list[gs.Array | None], packing: Packing) -> Grid:
    chunks = []
    for start in range(0, len(grids), _GRIDS_PACKED_AT_ONCE):
        chunk = grids[start : start + _GRIDS_PACKED_AT_ONCE]
        # Most grids are far smaller than the canvas, and packing fills in the rest.
        shape = np.max([(1, 1), *(grid.shape for grid in chunk if grid is not None)], axis=0)
        canvases = np.full((len(chunk), *shape), PADDING, np.int8)
        for padded, grid in zip(canvases, chunk, strict=True):
            if grid is not None:
                padded[: len(grid), : grid.shape[1]] = grid
        chunks.append(packing.pack(canvases))
    return Grid(*map(np.concatenate, zip(*chunks, strict=True)))

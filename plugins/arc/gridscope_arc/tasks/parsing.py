"""Check tasks in ARC's JSON form, naming the pair and the cell of any fault."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import gridscope as gs
import numpy as np

from gridscope_arc.bits import MAX_SIDE
from gridscope_arc.tasks.limits import MAX_PAIRS

SPLITS = ("train", "test")
TASK_FORM = 'A task is {"train": [pair, ...], "test": [pair, ...]}'
_COLORS = frozenset(range(10))


class Pair(NamedTuple):
    """Two int8 grids. The output of a test pair may be unknown."""

    input: gs.Array
    output: gs.Array | None


class Task(NamedTuple):
    """`origin` names it in messages: its file, its id or both."""

    id: str
    origin: str
    train: tuple[Pair, ...]
    test: tuple[Pair, ...]


class TaskSet:
    """Tasks in order, with a hash of their ids and grids that no file's formatting affects."""

    def __init__(self, tasks: Iterable[Task]) -> None:
        by_id: dict[str, Task] = {}
        digest, n_pairs = hashlib.sha256(), 0
        for task in tasks:
            if task.id in by_id:
                raise gs.ConfigError(
                    f"{task.origin} has the same id as {by_id[task.id].origin}. Rename one."
                )
            if (n_pairs := n_pairs + len(task.train) + len(task.test)) > MAX_PAIRS:
                raise _too_many_pairs(task.origin)
            by_id[task.id] = task
            digest.update(json.dumps([task.id, len(task.train), len(task.test)]).encode())
            for grid in (grid for pair in task.train + task.test for grid in pair):
                digest.update(b"\0" if grid is None else bytes(grid.shape) + grid.tobytes())
        if not by_id:
            raise gs.ConfigError("There are no tasks. Give at least one.")
        self.tasks = tuple(by_id.values())
        self.ids = tuple(by_id)
        self.sha256 = digest.hexdigest()


def are_same(task: Task, other: Task) -> bool:
    return TaskSet([task]).sha256 == TaskSet([other]).sha256


def is_task(data: object) -> bool:
    """Tell one task, however faulty, from a dict of tasks by id."""
    return isinstance(data, Mapping) and any(
        split in data and not isinstance(data[split], Mapping) for split in SPLITS
    )


def parse_tasks(data: Mapping[Any, object], file: str = "") -> Iterable[Task]:
    for id, task in data.items():
        origin = f"{file}, task {id!r:.80}" if file else f"task {id!r:.80}"
        if not isinstance(id, str):
            raise gs.ConfigError(f"{origin}: an id must be text. Write it in quotes.")
        yield parse_task(id, task, origin)


def parse_task(id: str, data: object, origin: str) -> Task:
    if not isinstance(data, Mapping):
        raise gs.ConfigError(f"{origin}: {_shown(data)} is not a task. {TASK_FORM}.")
    train, test = (_parse_pairs(data.get(split), split, origin) for split in SPLITS)
    return Task(id, origin, train, test)


def parse_pair_list(id: str, pairs: object, origin: str) -> Task:
    """Read RE-ARC's form of a task, which is all train pairs."""
    return Task(id, origin, _parse_pairs(pairs, "train", origin), ())


def _parse_pairs(pairs: object, split: str, origin: str) -> tuple[Pair, ...]:
    if not isinstance(pairs, list | tuple) or not pairs:
        found = "missing" if pairs is None else _shown(pairs)
        raise gs.ConfigError(
            f'{origin}: "{split}" is {found}, but must list at least one pair. {TASK_FORM}.'
        )
    if len(pairs) > MAX_PAIRS:
        raise _too_many_pairs(origin)
    return tuple(
        _parse_pair(pair, split, f"{origin}: {split} pair {i}") for i, pair in enumerate(pairs)
    )


def _parse_pair(pair: object, split: str, where: str) -> Pair:
    form = 'A pair is {"input": grid, "output": grid}; only a test pair may lack its output.'
    if not isinstance(pair, Mapping):
        raise gs.ConfigError(f"{where} is {_shown(pair)}. {form}")
    for side in ("input", "output") if split == "train" else ("input",):
        if pair.get(side) is None:
            raise gs.ConfigError(f'{where} has no "{side}". {form}')
    output = pair.get("output")
    return Pair(
        parse_grid(pair["input"], f"{where}, input"),
        None if output is None else parse_grid(output, f"{where}, output"),
    )


def parse_grid(rows: object, where: str) -> gs.Array:
    rows = _listed(rows, where, "rows")
    rows = [_listed(row, f"{where}, row {r}", "cells") for r, row in enumerate(rows)]
    for r, row in enumerate(rows):
        if len(row) != len(rows[0]):
            raise gs.ConfigError(
                f"{where}, row {r} has {len(row)} cells, but row 0 has {len(rows[0])}. "
                "Make all rows equally long."
            )
        if set(map(type, row)) != {int} or not _COLORS.issuperset(row):
            _check_cells(row, f"{where}, row {r}")
    return np.array(rows, np.int8)


def _listed(items: Any, where: str, what: str) -> Any:
    is_array = getattr(items, "ndim", 0) > 0
    if not (is_array or isinstance(items, list | tuple)) or not len(items):
        raise gs.ConfigError(
            f"{where} is {_shown(items)}, but must be a list of one or more {what}."
        )
    if len(items) > MAX_SIDE:
        raise gs.ConfigError(
            f"{where} has {len(items)} {what}, which no canvas holds. The default is 30x30, and "
            f"the limit {MAX_SIDE}x{MAX_SIDE}."
        )
    return items.tolist() if is_array else items


def _check_cells(row: Iterable[object], where: str) -> None:
    for c, cell in enumerate(row):
        if isinstance(cell, bool) or not isinstance(cell, int | np.integer) or not 0 <= cell <= 9:
            raise gs.ConfigError(
                f"{where}, column {c} (all from 0) is {_shown(cell)}, but a cell must be an "
                "integer from 0 to 9."
            )


def _shown(value: object) -> str:
    # The repr of a container or an integer can be huge, or fail.
    if isinstance(value, list | tuple | Mapping) and value:
        return f"a {type(value).__name__}"
    return "a huge number" if isinstance(value, int) and abs(value) > 1e30 else f"{value!r:.40}"


def _too_many_pairs(origin: str) -> gs.ConfigError:
    return gs.ConfigError(f"{origin}: the tasks pass the limit of {MAX_PAIRS:,} pairs. Use fewer.")

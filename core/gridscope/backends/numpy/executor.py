"""Run jobs as they are, one row after another."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from gridscope.arrays.backend import get_backend
from gridscope.arrays.tree import Array, tree_index, tree_map, tree_stack
from gridscope.backends.executor import (
    Batch,
    Build,
    Carry,
    Executor,
    Held,
    Job,
    Loop,
    Restarted,
    SteppedLoop,
    Subject,
    everything,
    length_of,
    located,
    map_rows,
    saturated,
)
from gridscope.backends.guards import read_only
from gridscope.errors import StepError

_as_one_row = operator.itemgetter(np.newaxis)


class NumpyExecutor(Executor):
    serves_jax = False

    def __init__(self, env: Subject) -> None:
        self.env = self.traced = env

    @classmethod
    def open(cls, build: Build, rebuild: Build) -> Self:
        return cls(build(get_backend("numpy")))

    def describe(self, batch: Batch) -> str:
        return "NumPy"

    def map(self, job: Job, batch: Batch, *rows: Any, is_brief: bool = False) -> Any:
        return map_rows(job(self.env), batch, rows)

    def hold(self, step: Job, restart: Job | None, batch: Batch, weights: Any = None) -> Held:
        return _Listed(step(self.env), restart and restart(self.env), batch, weights)

    def loop(self, step: Job, batch: Batch, weights: Any = None) -> Loop:
        return SteppedLoop(self, batch, self.hold(step, None, batch, weights))


class _Listed(Held):
    def __init__(self, step: Callable[..., Any], restart: Any, batch: Batch, weights: Any) -> None:
        self._step, self._restart, self._batch, self._weights = step, restart, batch, weights
        self._each: list[Carry] = []
        # Whoever steps a lone env only reads its outputs, so views of the step's own will do.
        self._lends = batch.size == 1 and batch.indices is None and not batch.copy

    def load(self, carries: Carry) -> None:
        self._each = [read_only(tree_index(carries, row)) for row in range(length_of(carries))]

    def step(self, given: Any) -> tuple[Sequence[Array], Restarted | None]:
        # A copy, since rules may keep an action in the state while the caller reuses its array.
        is_plain, carries, outputs, fresh = type(given) is np.ndarray, [], [], {}
        given = saturated(given) if is_plain else tree_map(saturated, given)
        for row, before in enumerate(self._each):
            try:
                own = given[row] if is_plain else tree_index(given, row)
                carry, output, again = self._step(self._weights, before, own)
                if again and self._restart:
                    carry, fresh[row] = self._restart(carry)
            except StepError as error:
                raise located(self._batch, row, before, error) from None
            carries.append(carry)
            outputs.append(output)
        self._each = carries
        if self._lends and not fresh:
            return [*map(_as_one_row, outputs[0])], None
        restarted = Restarted(np.array([*fresh]), _columns([*fresh.values()])) if fresh else None
        return _columns(outputs), restarted

    def carries(self, part: Callable[[Carry], Any] = everything) -> Any:
        return tree_stack([*map(part, self._each)])

    def one(self, row: int) -> Carry:
        return self._each[row]

    def put(self, rows: Array, carries: Carry) -> None:
        for place, row in enumerate(rows):
            self._each[row] = read_only(tree_index(carries, place))


def _columns(rows: Sequence[Sequence[Array]]) -> list[Array]:
    return [*map(np.array, zip(*rows, strict=True))]

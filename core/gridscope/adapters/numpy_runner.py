"""A batch of games as a list, stepped one after another in Python."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from gridscope.adapters.choices import Choices
from gridscope.adapters.game import Carry, Game
from gridscope.adapters.runner import Restarted, Runner
from gridscope.arrays.tree import Array, tree_index, tree_map, tree_stack
from gridscope.errors import StepError

T = TypeVar("T")


class NumpyRunner(Runner):
    _each: list[Carry]

    def start(self, keys: Array, each: Sequence[Choices], chosen: Array | None) -> list[Array]:
        game = self.host
        started = [
            game.start(key, each[index % len(each)])
            if chosen is None or chosen[index]
            else (self._each[index], game.view(self._each[index]))
            for index, key in enumerate(keys)
        ]
        self._each = [carry for carry, _ in started]
        return _columns([view for _, view in started])

    def step(self, actions: Any) -> tuple[Sequence[Array], Restarted | None]:
        game, carries, results, fresh = self.host, [], [], {}
        for index, before in enumerate(self._each):
            try:
                carry, result, again = game.step(before, tree_index(actions, index))
                if again:
                    carry, fresh[index] = game.restart(carry)
            except StepError as error:
                raise self._located(str(error), index, before) from None
            carries.append(carry)
            results.append(result)
        self._each = carries
        if self._is_lone:
            # PettingZoo never restarts, and copies what it hands out.
            return [array[None] for array in results[0]], None
        restarted = Restarted(np.array([*fresh]), _columns([*fresh.values()])) if fresh else None
        return _columns(results), restarted

    def read(self, method: Callable[[Game, Carry], T]) -> T:
        return tree_map(lambda *rows: np.array(rows), *(method(self.host, c) for c in self._each))

    def load(self, carries: Carry) -> None:
        self._each = [tree_index(carries, index) for index in range(self.size)]

    def carries(self) -> Carry:
        return tree_stack(self._each)

    def one(self, index: int) -> Carry:
        return self._each[index]

    def keys(self) -> Array:
        return np.array([carry.state.rng_key for carry in self._each])


def _columns(rows: Sequence[Sequence[Array]]) -> list[Array]:
    return [*map(np.array, zip(*rows, strict=True))]

"""A batch of games behind one interface, and the plain loop that runs it on NumPy."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn, TypeVar

import numpy as np

from gridscope.adapters.building import Stepping, env_from
from gridscope.adapters.game import Carry, Game
from gridscope.arrays.tree import Array, tree_index, tree_map, tree_stack
from gridscope.engine.env import pipeline_of
from gridscope.errors import GridscopeError, StepError

T = TypeVar("T")


class Restarted(NamedTuple):
    """The envs that began a new episode in a step, and a view with a row for each of them."""

    rows: Array
    view: list[Array]


class Runner(ABC):
    """Holds `size` carries. What it takes and gives is in NumPy, with the batch as first axis.

    Args:
        size: None for a lone env, which is a batch of one whose errors name no index.
    """

    def __init__(self, game: Game, size: int | None, stepping: Stepping) -> None:
        self.game, self.size, self.stepping = game, size or 1, stepping
        self._is_lone = size is None

    @abstractmethod
    def map(self, method: Callable[..., T], *trees: object) -> T | None:
        """Apply a method of `Game` to each row of `trees`.

        None means that it must be done uncompiled, as when a check has failed.
        """

    @abstractmethod
    def load(self, carries: Carry) -> None:
        """Go on from these carries, which nothing else may hold."""

    @abstractmethod
    def carries(self) -> Carry:
        """Return the carries, which must not be changed, or kept past the next step."""

    @abstractmethod
    def step(self, actions: Any) -> tuple[Sequence[Array], Restarted | None]:
        """Return the results of `Game.step`, and restart the envs that ask for it.

        If this raises, nothing has changed.
        """

    def one(self, index: int) -> Carry:
        return tree_map(lambda leaf: np.array(leaf[index]), self.carries())

    def apply(self, method: Callable[..., T], *trees: object) -> T:
        """`map`, which raises a failed check's own error."""
        result = self.map(method, *trees)
        return in_turn(self.host, method, self.size, *trees) if result is None else result

    def read(self, method: Callable[[Game, Carry], T]) -> T:
        """Apply a method of `Game` to each of the present carries."""
        return self.apply(method, self.carries())

    @functools.cached_property
    def host(self) -> Game:
        """The game uncompiled, where any Python value can be used and a check raises at once."""
        try:
            return self.game.on(env_from(self.game.env, backend="numpy"))
        except GridscopeError:
            # A plugin or a partner works on its own backend only.
            return self.game

    def blame(self, index: int, actions: object) -> NoReturn:
        """Raise the error of an env whose compiled step failed, by taking that step uncompiled."""
        state, memory = self.one(index)
        carry = Carry(pipeline_of(self.host.env).admit(state), memory)
        try:
            after, _, again = self.host.step(carry, tree_index(actions, index))
            if again:
                self.host.restart(after)
        except StepError as error:
            raise self._located(str(error), index, carry) from None
        raise self._located("A check in the rules failed in compiled code only.", index, carry)

    def _located(self, message: str, index: int, carry: Carry) -> StepError:
        place = "" if self._is_lone else f"At batch index {index}: "
        return StepError(f"{place}{message} This was step {carry.state.time + 1} of the episode.")


class NumpyRunner(Runner):
    """Steps one env after another, in Python."""

    _each: list[Carry]

    def map(self, method: Callable[..., T], *trees: object) -> T:
        return in_turn(self.host, method, self.size, *trees)

    def load(self, carries: Carry) -> None:
        self._each = [tree_index(carries, index) for index in range(self.size)]

    def carries(self) -> Carry:
        return tree_stack(self._each)

    def one(self, index: int) -> Carry:
        return self._each[index]

    def read(self, method: Callable[[Game, Carry], T]) -> T:
        return tree_stack([method(self.host, carry) for carry in self._each])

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
        restarted = Restarted(np.array([*fresh]), tree_stack([*fresh.values()])) if fresh else None
        return [np.array(rows) for rows in zip(*results, strict=True)], restarted


def in_turn(game: Game, method: Callable[..., T], size: int, *trees: object) -> T:
    return tree_stack([method(game, *tree_index(trees, index)) for index in range(size)])

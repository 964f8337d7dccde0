"""A batch of games behind one interface, and what its two compiled forms share."""

import contextlib
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn, TypeVar

import numpy as np

from gridscope.adapters.building import Stepping, env_from
from gridscope.adapters.choices import Choices, as_arrays
from gridscope.adapters.game import Carry, Game
from gridscope.arrays.tree import Array, tree_index, tree_map, tree_stack
from gridscope.engine.config import checks_are_on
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
    def start(self, keys: Array, each: Sequence[Choices], chosen: Array | None) -> list[Array]:
        """Start every env, or those where `chosen` is true, and return the view of all.

        `each` has one set of choices for all the envs, or a set for each.
        """

    @abstractmethod
    def step(self, actions: Any) -> tuple[Sequence[Array], Restarted | None]:
        """Return the results of `Game.step`, and restart the envs that ask for it.

        If this raises, nothing has changed.
        """

    @abstractmethod
    def read(self, method: Callable[[Game, Carry], T]) -> T:
        """Apply a method of `Game` to each of the present carries."""

    @abstractmethod
    def load(self, carries: Carry) -> None:
        """Go on from these carries, which nothing else may hold."""

    @abstractmethod
    def carries(self) -> Carry:
        """Return the carries, which must not be changed, or kept past the next step."""

    def one(self, index: int) -> Carry:
        return tree_map(lambda leaf: np.array(leaf[index]), self.carries())

    def keys(self) -> Array:
        return self.carries().state.rng_key

    @functools.cached_property
    def host(self) -> Game:
        """The game uncompiled, where any Python value can be used and a check raises at once."""
        try:
            return self.game.on(env_from(self.game.env, backend="numpy"))
        except GridscopeError:
            # A plugin or a partner works on its own backend only.
            return self.game

    def _located(self, message: str, index: int, carry: Carry) -> StepError:
        place = "" if self._is_lone else f"At batch index {index}: "
        return StepError(f"{place}{message} This was step {carry.state.time + 1} of the episode.")


class CompiledRunner(Runner):
    """Compiled code only reports that a check failed, so the host repeats the work to say why."""

    def start(self, keys: Array, each: Sequence[Choices], chosen: Array | None) -> list[Array]:
        carries, view = (
            self._with_choices(keys, each) if any(each) else self._apply(Game.start, keys, {})
        )
        if chosen is not None:

            def merge(new: Array, old: Array) -> Array:
                return np.where(chosen.reshape(-1, *[1] * (new.ndim - 1)), new, old)

            carries = tree_map(merge, carries, self.carries())
            view = self._apply(Game.view, carries)
        self.load(carries)
        return view

    def read(self, method: Callable[[Game, Carry], T]) -> T:
        return self._apply(method, self.carries())

    @abstractmethod
    def _map(self, method: Callable[..., T], *trees: object) -> T | None:
        """Apply a method of `Game` to each row of `trees`, or return None if the host must."""

    def _apply(self, method: Callable[..., T], *trees: object) -> T:
        if (result := self._map(method, *trees)) is not None:
            return result
        return tree_stack([method(self.host, *tree_index(trees, i)) for i in range(self.size)])

    def _with_choices(self, keys: Array, each: Sequence[Choices]) -> tuple[Carry, list[Array]]:
        """Numbers are arguments of one program, and the host takes any other choice.

        So no value, such as a name, ever needs a program of its own.
        """
        # Some mistakes are caught only uncompiled.
        first = self.host.start(keys[0], each[0])
        if self.size > 1 and checks_are_on(self.game.env.config):
            # Not every `start` can be traced on its choices. The loop below reports real faults.
            with contextlib.suppress(Exception):
                if started := self._map(Game.start, keys, as_arrays(each, self.size)):
                    return started
        rest = (self.host.start(keys[i], each[i % len(each)]) for i in range(1, self.size))
        return tree_stack([first, *rest])

    def _blame(self, index: int, actions: object) -> NoReturn:
        state, memory = self.one(index)
        carry = Carry(pipeline_of(self.host.env).admit(state), memory)
        try:
            after, _, again = self.host.step(carry, tree_index(actions, index))
            if again:
                self.host.restart(after)
        except StepError as error:
            raise self._located(str(error), index, carry) from None
        raise self._located("A check in the rules failed in compiled code only.", index, carry)

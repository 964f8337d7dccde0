"""What the three backends' loops have in common."""

import contextlib
import functools
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator
from typing import NoReturn, TypeVar

import numpy as np

from gridscope.arrays.tree import Array, tree_map
from gridscope.engine.limits import host_memory
from gridscope.errors import StepError
from gridscope.rollouts.actors import Actor
from gridscope.rollouts.player import Carry, Plan, Player, as_carries, as_players
from gridscope.rollouts.progress import Report
from gridscope.rollouts.trajectory import Trajectory, one_step

T = TypeVar("T")

_FIRST_STRETCH_ENV_STEPS = 2**14
_STRETCH_SECONDS = 0.2
_GROWTH = 4


class _Pace:
    """How many steps a compiled program should take in a call. Later rollouts start from it."""

    def __init__(self, n_envs: int) -> None:
        self.length, self._is_new = max(1, _FIRST_STRETCH_ENV_STEPS // n_envs), True

    def learn(self, length: int, seconds: float) -> None:
        # The first call compiles, so it tells nothing about the speed.
        if not self._is_new:
            fitting = int(length * _STRETCH_SECONDS / max(seconds, 1e-6))
            self.length = max(1, min(fitting, _GROWTH * self.length))
        self._is_new = False


@functools.lru_cache(64)
def _pace_of(program: Hashable, n_envs: int) -> _Pace:
    return _Pace(n_envs)


class Runner(ABC):
    """Plays a batch of envs. If `play` is interrupted, the trajectory has what was played.

    Attributes:
        carries: every env's `Carry`, stacked.
        trajectory: what the plan records, as (n_steps, n_envs, ...).
        n_played: for each env, how many of those steps it has taken.
    """

    carries: Carry
    trajectory: Trajectory

    def __init__(self, actor: Actor, plan: Plan, n_envs: int) -> None:
        self.actor, self.plan, self.n_envs = actor, plan, n_envs
        self.first_index = 0
        self.n_played = np.zeros(n_envs, np.int64)
        self.trajectory = {}

    @abstractmethod
    def start(self, key: Array, first_index: int = 0) -> None:
        """Reset the envs, which are numbered from `first_index`."""

    @abstractmethod
    def play(self, n_steps: int, report: Report) -> None:
        """Take `n_steps` steps in each env."""

    def resume(self, players: Player) -> None:
        self.carries = as_carries(self.actor.env, tree_map(np.asarray, players))

    def result(self) -> tuple[Player, Trajectory]:
        return as_players(self.actor.env, self.carries), self.trajectory

    def on_host(self, tree: T, axis: int = 0) -> T:
        """Return NumPy arrays of a part of `carries`, or with `axis=1` of `trajectory`."""
        return tree

    def room(self) -> float:
        """Return the bytes that the envs and their trajectory may take."""
        return host_memory()

    def _blank_trajectory(self, n_steps: int) -> Trajectory:
        return tree_map(
            lambda leaf: np.zeros((n_steps, self.n_envs, *leaf.shape), leaf.dtype),
            one_step(self.actor.env, self.plan.record),
        )

    def _stretches(
        self, n_steps: int, report: Report, program: Hashable, longest: int
    ) -> Iterator[tuple[int, int]]:
        """Yield the first step and the length of each call to `program`.

        Python sees Ctrl-C only between calls, so they are sized to take a moment each.
        """
        start, pace = 0, _pace_of(program, self.n_envs)
        while start < n_steps:
            length, began = min(pace.length, longest, n_steps - start), time.perf_counter()
            yield start, length
            pace.learn(length, time.perf_counter() - began)
            start += length
            if self._has_played(start, length, n_steps, report):
                return

    def _has_played(self, n_played: int, length: int, n_steps: int, report: Report) -> bool:
        """Note a stretch's steps, and tell whether the rest can be left out."""
        self.n_played[:] = n_played
        is_over = self.plan.is_scoring and bool(self.on_host(self.carries.sums.episodes).all())
        report(self.n_envs * (length + is_over * (n_steps - n_played)))
        return is_over

    @contextlib.contextmanager
    def _naming(self, index: int, step: int | None) -> Iterator[None]:
        """Add the env to a failed check's message, and the step unless it was the first reset."""
        try:
            yield
        except StepError as error:
            raise self._named(error, index, step) from None

    def _named(self, error: StepError, index: int, step: int | None) -> StepError:
        when = "its reset" if step is None else f"step {step} of the rollout"
        return StepError(
            f"At batch index {self.first_index + index}: {error} It happened in {when}."
        )


def explain(uncompiled: Callable[[], object]) -> NoReturn:
    """Compiled code only tells that a check failed. The same work, uncompiled, raises the cause."""
    uncompiled()
    raise StepError("A check failed in compiled code, but not when it was tried again.")


def pick(batch: T, index: int) -> T:
    return tree_map(lambda leaf: np.asarray(leaf[index]), batch)

"""A rollout in machine code: each call takes every env through a stretch of steps."""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from jax import lax

from gridscope.arrays.tree import Array, tree_map
from gridscope.backends.native.compiler.function import CheckFailed
from gridscope.engine.env import AnyEnv
from gridscope.engine.limits import bytes_of
from gridscope.engine.native.env import NativeEnv
from gridscope.rollouts.actors import Actor, Pairing
from gridscope.rollouts.numpy_loop import NumpyLoop
from gridscope.rollouts.player import Carry, Plan, advance, begin
from gridscope.rollouts.progress import Report
from gridscope.rollouts.runner import Runner, explain, pick
from gridscope.rollouts.trajectory import Trajectory, one_step

_NO_PAIR: Any = None
# NumPy resets this many envs sooner than their reset can be compiled.
_FEW_ENVS = 16
# A call returns its steps env by env, and they are then copied into the trajectory.
_RECORDED_BYTES_IN_A_CALL, _RECORDED_STEPS_IN_A_CALL = 2**25, 64


class NativeLoop(Runner):
    """For policies that are array code. `NativeStepper` takes the others."""

    def __init__(self, actor: Actor, plan: Plan, n_envs: int, threads: int) -> None:
        super().__init__(actor, plan, n_envs)
        assert isinstance(actor.env, NativeEnv)
        self._env, self._threads = actor.env, threads
        # The pair is an argument, so that all pairs share a program.
        self._pair = actor.pair if isinstance(actor, Pairing) else None
        self._fixed = actor._replace(pair=_NO_PAIR) if isinstance(actor, Pairing) else actor

    def start(self, key: Array, first_index: int = 0) -> None:
        self.first_index = first_index
        if self.n_envs > _FEW_ENVS:
            indices = np.arange(first_index, first_index + self.n_envs, dtype=np.uint32)
            program = self._env.compiled(_Start(self._fixed, self.plan), self._threads)
            with contextlib.suppress(CheckFailed):
                self.carries = program(self._for_each_env(key), indices)
                return
        loop = NumpyLoop(self.actor.on(self._env.host), self.plan, self.n_envs)
        loop.start(key, first_index)
        self.carries = loop.carries

    def play(self, n_steps: int, report: Report) -> None:
        self.n_played[:] = 0
        self.trajectory = self._blank_trajectory(n_steps)
        n_rows = 0
        if each_step := self.n_envs * bytes_of(one_step(self._env, self.plan.record)):
            n_rows = min(max(1, _RECORDED_BYTES_IN_A_CALL // each_step), _RECORDED_STEPS_IN_A_CALL)
        build = _Play(self._fixed, self.plan, n_rows)
        program = self._env.compiled(build, self._threads)

        def take(length: int) -> Trajectory:
            given = tree_map(self._for_each_env, (np.int32(length), self._pair))
            self.carries, seen = program(self.carries, *given)
            return seen

        for start, length in self._stretches(
            n_steps, report, (build, self._threads), n_rows or n_steps
        ):
            try:
                seen = take(length)
            except CheckFailed:
                self._find_failure(take, start, length)
            tree_map(functools.partial(_keep, start, length), self.trajectory, seen)

    def _find_failure(self, take: Callable[[int], object], start: int, length: int) -> NoReturn:
        """Halve the stretch down to the step that fails, which NumPy then takes."""
        while True:
            half = (length + 1) // 2
            try:
                take(half)
                start, length = start + half, length - half
            except CheckFailed as failure:
                index, length = failure.index, half
                if half == 1:
                    break
        actor, carry = self.actor.on(self._env.host), pick(self.carries, index)
        with self._naming(index, start):
            explain(lambda: advance(actor, self.plan, carry))

    def _for_each_env(self, value: Array) -> Array:
        return np.repeat([value], self.n_envs, axis=0)


def _keep(start: int, length: int, whole: np.ndarray, part: np.ndarray) -> None:
    whole[start : start + length] = part.swapaxes(0, 1)[:length]


@dataclass(frozen=True)
class _Start:
    actor: Actor
    plan: Plan

    def __call__(self, traced: AnyEnv) -> Callable[[Array, Array], Carry]:
        return functools.partial(begin, self.actor.on(traced), self.plan)


@dataclass(frozen=True)
class _Play:
    """If the plan records, a call returns `n_rows` steps, of which it takes the first `length`."""

    actor: Actor
    plan: Plan
    n_rows: int

    def __call__(self, traced: AnyEnv) -> Callable[..., tuple[Carry, Trajectory]]:
        fixed = self.actor.on(traced)
        blank = tree_map(np.zeros_like, one_step(self.actor.env, self.plan.record))

        def play(carry: Carry, length: Array, pair: Array) -> tuple[Carry, Trajectory]:
            actor = fixed._replace(pair=pair) if isinstance(fixed, Pairing) else fixed

            def step(carry: Carry) -> tuple[Carry, Trajectory]:
                carry, seen = advance(actor, self.plan, carry)
                return carry, tree_map(lambda form, value: value.astype(form.dtype), blank, seen)

            def row(carry: Carry, number: Array) -> tuple[Carry, Trajectory]:
                return lax.cond(number < length, step, lambda carry: (carry, blank), carry)

            if self.n_rows:
                return lax.scan(row, carry, np.arange(self.n_rows, dtype=np.int32))
            return lax.fori_loop(0, length, lambda _, carry: step(carry)[0], carry), {}

        return play

"""A rollout as a plain loop, one env after another."""

from typing import TypeVar

import numpy as np

from gridscope.arrays.tree import Array, tree_map
from gridscope.errors import StepError
from gridscope.rollouts.actors import Actor
from gridscope.rollouts.player import Carry, Plan, advance, begin
from gridscope.rollouts.progress import Report
from gridscope.rollouts.runner import Runner, pick
from gridscope.rollouts.trajectory import Trajectory

T = TypeVar("T")

_STEPS_IN_A_REPORT = 256


class Stepper:
    """Holds one env at a time, and steps it."""

    def __init__(self, actor: Actor, plan: Plan) -> None:
        self._actor, self._plan = actor, plan

    def load(self, carry: Carry) -> None:
        self._carry = carry

    def unload(self) -> Carry:
        return self._carry

    def step(self) -> tuple[Trajectory, bool]:
        """Return what the plan records, and whether the step ended an episode."""
        before = self._carry.sums.episodes
        self._carry, seen = advance(self._actor, self._plan, self._carry)
        return seen, bool(self._carry.sums.episodes > before)


class NumpyLoop(Runner):
    def __init__(
        self, actor: Actor, plan: Plan, n_envs: int, stepper: type[Stepper] = Stepper
    ) -> None:
        super().__init__(actor, plan, n_envs)
        self._stepper = stepper(actor, plan)

    def start(self, key: Array, first_index: int = 0) -> None:
        self.first_index = first_index
        for index in range(self.n_envs):
            with self._naming(index, None):
                carry = begin(self.actor, self.plan, key, np.uint32(first_index + index))
            if index == 0:
                self.carries = tree_map(lambda leaf: np.repeat([leaf], self.n_envs, 0), carry)
            put(self.carries, index, carry)

    def play(self, n_steps: int, report: Report) -> None:
        self.n_played[:] = 0
        self.trajectory = self._blank_trajectory(n_steps)
        # An earlier result may share the old arrays.
        before, self.carries = self.carries, tree_map(np.copy, self.carries)
        for index in range(self.n_envs):
            self._stepper.load(pick(before, index))
            self._play_one(index, n_steps, report)
            put(self.carries, index, self._stepper.unload())

    def _play_one(self, index: int, n_steps: int, report: Report) -> None:
        n_reported = 0
        for step in range(n_steps):
            try:
                seen, has_ended = self._stepper.step()
            except StepError as error:
                raise self._named(error, index, step) from error
            if seen:
                put(self.trajectory, (step, index), seen)
            self.n_played[index] = step + 1
            if has_ended and self.plan.is_scoring:
                break
            if step - n_reported == _STEPS_IN_A_REPORT:
                report(_STEPS_IN_A_REPORT)
                n_reported = step
        report(n_steps - n_reported)


def put(batch: T, where: int | tuple[int, int], values: T) -> None:
    def write(array: np.ndarray, value: Array) -> None:
        array[where] = value

    tree_map(write, batch, values)

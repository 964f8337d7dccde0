"""A rollout as a plain loop, one env after another."""

from typing import TypeVar

import numpy as np

from gridscope.arrays.tree import Array, tree_map
from gridscope.rollouts.player import Carry, advance, begin
from gridscope.rollouts.progress import Report
from gridscope.rollouts.runner import Runner, pick

T = TypeVar("T")

_STEPS_IN_A_REPORT = 256


class NumpyLoop(Runner):
    def start(self, key: Array, first_index: int = 0) -> None:
        self.first_index = first_index
        for index in range(self.n_envs):
            with self._naming(index, lambda: None):
                carry = begin(self.actor, self.plan, key, np.uint32(first_index + index))
            if index == 0:
                self.carries = tree_map(lambda leaf: np.repeat([leaf], self.n_envs, 0), carry)
            _put(self.carries, index, carry)

    def play(self, n_steps: int, report: Report) -> None:
        self.n_played[:] = 0
        self.trajectory = self._blank_trajectory(n_steps)
        # Earlier results, and the states that `pick` gives, share memory with the old arrays.
        before, self.carries = self.carries, tree_map(np.copy, self.carries)
        for index in range(self.n_envs):
            _put(self.carries, index, self._play_one(pick(before, index), index, n_steps, report))

    def _play_one(self, carry: Carry, index: int, n_steps: int, report: Report) -> Carry:
        n_reported = 0
        with self._naming(index, lambda: int(self.n_played[index])):
            for step in range(n_steps):
                carry, seen = advance(self.actor, self.plan, carry)
                _put(self.trajectory, (step, index), seen)
                self.n_played[index] = step + 1
                if self.plan.is_scoring and carry.sums.episodes:
                    break
                if step - n_reported == _STEPS_IN_A_REPORT:
                    report(_STEPS_IN_A_REPORT)
                    n_reported = step
        report(n_steps - n_reported)
        return carry


def _put(batch: T, where: int | tuple[int, int], values: T) -> None:
    def write(array: np.ndarray, value: Array) -> None:
        array[where] = value

    tree_map(write, batch, values)

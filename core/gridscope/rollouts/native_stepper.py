"""A policy in Python between steps in machine code."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from gridscope.arrays.tree import Array, tree_index, tree_map
from gridscope.backends.native.compiler.function import CheckFailed
from gridscope.engine.env import AnyEnv
from gridscope.engine.native.batch import Advance, Batch
from gridscope.engine.native.env import NativeEnv
from gridscope.rollouts.actors import Actor, Function
from gridscope.rollouts.numpy_loop import Stepper, put
from gridscope.rollouts.player import Carry, Plan, apply, next_keys
from gridscope.rollouts.runner import explain
from gridscope.rollouts.trajectory import Trajectory, one_step


class NativeStepper(Stepper):
    """All but the policy and its memory stays in the buffers of a batch of one env."""

    def __init__(self, actor: Actor, plan: Plan) -> None:
        super().__init__(actor, plan)
        assert isinstance(actor.env, NativeEnv)
        self._env = actor.env
        self._seen = jax.tree.structure(one_step(actor.env, plan.record))
        self._batch: Batch | None = None

    def load(self, carry: Carry) -> None:
        self._state, self._obs, self._memory = carry[:3]
        self._key = next_keys(self._env, carry)[1]
        self._waiting: Carry | None = tree_index(carry._replace(memory=None), None)

    def unload(self) -> Carry:
        assert self._batch
        return tree_index(self._batch.carries, 0)._replace(memory=self._memory)

    def step(self) -> tuple[Trajectory, bool]:
        actions, self._memory = self._actor.act(self._state, self._obs, self._key, self._memory)
        batch = self._ready(actions)
        put(batch.actions, 0, actions)
        try:
            is_done = bool(batch.step())
        except CheckFailed:
            explain(lambda: apply(self._env.host, self._plan, self.unload(), actions))
        self._obs, key, *seen = (output[0] for output in batch.outputs)
        self._key = key.copy()
        if is_done:
            self._memory = self._actor.first_memory
        if not isinstance(self._actor, Function):
            self._state = tree_map(lambda leaf: np.array(leaf[0]), batch.carries.state)
        return jax.tree.unflatten(self._seen, seen), is_done

    def _ready(self, actions: Array) -> Batch:
        """The batch is made only now, since a scope may take actions of several dtypes."""
        if self._batch is None:
            build = _Build(self._plan)
            self._batch = Batch(self._env, build, self._waiting, tree_index(actions, None))
        elif self._waiting:
            self._batch.load(self._waiting)
        self._waiting = None
        return self._batch


@dataclass(frozen=True)
class _Build:
    plan: Plan

    def __call__(self, traced: AnyEnv) -> tuple[Advance, None]:
        def advance(carry: Carry, actions: Array) -> tuple[Carry, Sequence[Any], Array]:
            carry, seen, done = apply(traced, self.plan, carry, actions)
            carry = carry._replace(key=next_keys(traced, carry)[0])
            return carry, [carry.obs, next_keys(traced, carry)[1], *jax.tree.leaves(seen)], done

        return advance, None

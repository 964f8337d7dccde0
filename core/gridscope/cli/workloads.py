"""What `gridscope bench` times. Each pass follows on from the one before."""

import contextlib
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gridscope.arrays.random import as_key
from gridscope.arrays.tree import Array
from gridscope.engine.env import AnyEnv
from gridscope.rollouts.actors import actor_for, twin
from gridscope.rollouts.choosing import runner_for
from gridscope.rollouts.player import Plan
from gridscope.rollouts.runner import Runner


class Workload(NamedTuple):
    """`run` takes `n_steps` steps in all, and returns the last observation once it is computed."""

    run: Callable[[], Array]
    n_steps: int
    compile_seconds: float


def stepping(env: AnyEnv, n_steps: int, seed: int) -> Workload:
    """One env, with a call from Python for each step. The actions are drawn beforehand."""
    eager = twin(env, backend="numpy")
    state, random = eager.reset(seed)[0], eager.world.random
    key = as_key(seed, eager.world.backend)
    script = [eager.sample_actions(random.fold_in(key, step)) for step in range(n_steps)]
    step, started = env.step, time.perf_counter()
    if env.config.backend == "jax":
        import jax

        state, script = jax.device_put((state, script))
        step = jax.jit(env.step).lower(state, script[0]).compile()
    step(state, script[0])
    compile_seconds = 0.0 if env is eager else time.perf_counter() - started

    def run() -> Array:
        nonlocal state
        for actions in script:
            state, obs, *_ = step(state, actions)
        return np.asarray(obs)

    return Workload(run, n_steps, compile_seconds)


def batch(env: AnyEnv, n_envs: int, n_steps: int, seed: int, threads: int) -> Workload:
    """The compiled loop of `gs.rollout`, with the random policy."""
    runner = runner_for(actor_for(env, None), Plan(), n_envs, n_steps, None, threads)
    key = as_key(seed, env.world.backend)
    compile_seconds = rehearse(runner, key, n_steps)
    runner.start(key)

    def run() -> Array:
        runner.play(n_steps, lambda _: None)
        return runner.carries.obs

    return Workload(run, n_envs * n_steps, compile_seconds)


class _Enough(Exception):
    pass


def rehearse(runner: Runner, key: Array, n_steps: int) -> float:
    """Play only the first stretch of a rollout, which compiles it. Return the seconds taken."""

    def stop(_: int) -> None:
        raise _Enough

    started = time.perf_counter()
    runner.start(key)
    with contextlib.suppress(_Enough):
        runner.play(n_steps, stop)
    return time.perf_counter() - started

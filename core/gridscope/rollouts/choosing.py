"""Check the sizes of a rollout, and choose the loop that plays it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from gridscope.errors import ConfigError
from gridscope.rollouts.actors import Actor
from gridscope.rollouts.numpy_loop import NumpyLoop
from gridscope.rollouts.player import Plan
from gridscope.rollouts.runner import Runner
from gridscope.rollouts.trajectory import require_room

if TYPE_CHECKING:
    import jax

Devices: TypeAlias = "Sequence[jax.Device] | None"

MAX_ENVS = 2**30
MAX_THREADS = 1024


def whole_number(name: str, value: object, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or not 0 < value <= most:
        raise ConfigError(f"{name} must be an integer from 1 to {most}, not {value!r:.80}.")
    return int(value)


def runner_for(
    actor: Actor, plan: Plan, n_envs: int, n_steps: int, devices: Devices, threads: int | None
) -> Runner:
    """Return the loop for the actor's backend, if there is room for what it will play."""
    backend = actor.env.config.backend
    if devices is not None and backend != "jax":
        raise ConfigError("`devices=` needs an env with backend='jax'.")
    threads = whole_number("threads", 1 if threads is None else threads, MAX_THREADS)
    if threads > 1 and backend != "native":
        raise ConfigError("More threads than 1 need an env with backend='native'.")
    runner: Runner
    if backend == "jax":
        from gridscope.rollouts.jax_scan import JaxScan

        runner = JaxScan(actor, plan, n_envs, devices)
    elif backend == "numpy":
        runner = NumpyLoop(actor, plan, n_envs)
    elif actor.is_array_code:
        from gridscope.rollouts.native_loop import NativeLoop

        runner = NativeLoop(actor, plan, n_envs, threads)
    else:
        from gridscope.rollouts.native_stepper import NativeStepper

        runner = NumpyLoop(actor, plan, n_envs, NativeStepper)
    require_room(actor.env, plan.record, n_envs, n_steps, runner.room())
    return runner

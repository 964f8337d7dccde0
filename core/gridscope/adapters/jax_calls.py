"""Compiled functions that users call both from Python and from their own compiled code."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax

from gridscope.arrays.random import as_key
from gridscope.arrays.tree import Array
from gridscope.engine.env import AnyEnv, pipeline_of
from gridscope.engine.results import Step
from gridscope.engine.state import State
from gridscope.errors import StepError

T = TypeVar("T")


def compiled(env: AnyEnv, fn: Callable[..., T]) -> Callable[..., T]:
    """Return `jax.jit(fn)`, except that a call from Python raises `StepError` for a failed check.

    Inside the caller's own program nobody could read a flag, so there the check stays as it is.
    """
    plain, flagged = jax.jit(fn), jax.jit(pipeline_of(env).runtime.flagged(fn))

    def call(*arguments: object) -> T:
        if not env.world.backend.is_concrete(arguments):
            return plain(*arguments)
        result, failed = flagged(*arguments)
        if isinstance(failed, jax.core.Tracer):
            return plain(*arguments)
        if failed:
            fn(*arguments)
            raise StepError("A check in the rules failed in compiled code only.")
        return result

    return call


class FunctionalPair(NamedTuple):
    reset: Callable[..., tuple[Any, Array]]
    step: Callable[[Any, Any], Step]


@functools.lru_cache(maxsize=32)
def functional_pair(env: AnyEnv) -> FunctionalPair:
    compiled_reset, compiled_step = compiled(env, env.reset), compiled(env, env.step)

    # jit would wrap a seed or an action that does not fit 32 bits, so they are read first.
    def reset(seed: int | Array, **choices: object) -> tuple[State, Array]:
        # A choice may be any Python value, such as a name, which jit would refuse.
        if choices:
            return env.reset(seed, **choices)
        return compiled_reset(as_key(seed, env.world.backend))

    def step(state: State, actions: object) -> Step:
        return compiled_step(state, env.world.actions.coerce(actions))

    return FunctionalPair(reset, step)

"""The states behind a vector env: a list on NumPy, and one compiled batch on JAX."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from gridscope.arrays.tree import Array, tree_map
from gridscope.engine.config import checks_are_on
from gridscope.engine.env import Env, pipeline_of
from gridscope.engine.results import Step
from gridscope.errors import StepError

Advance = Callable[[Env, Any, Any], Step]


def step_or_restart(env: Env, state: Any, actions: Any) -> Step:
    """Step an env without auto-reset, or start anew if its episode had already ended."""
    backend = env.world.backend
    over = backend.all(state.terminated | state.truncated)

    def restart(result: Step) -> Step:
        fresh = pipeline_of(env).restart(result.state)
        flags = {"terminated": fresh.terminated, "truncated": fresh.truncated}
        return Step(fresh, env.observe(fresh), result.rewards, ~over, result.info | flags)

    return pipeline_of(env).runtime.when(over, restart, env.step(state, actions), rare=True)


class NumpyStates:
    """Immutable, like `JaxStates`, so that a call that fails changes nothing."""

    def __init__(self, env: Env, states: list[Any]) -> None:
        self._env, self._states = env, states

    @classmethod
    def start(cls, env: Env, keys: Array, choices: Mapping[str, Any]) -> tuple[Any, Array]:
        states, obs = zip(*(env.reset(key, **choices) for key in keys), strict=True)
        return cls(env, list(states)), np.stack(obs)

    def keys(self) -> Array:
        return np.stack([state.rng_key for state in self._states])

    def one(self, index: int) -> Any:
        return self._states[index]

    def replaced(self, mask: Array, other: "NumpyStates") -> tuple[Any, Array]:
        states = [(other if new else self).one(i) for i, new in enumerate(mask)]
        return NumpyStates(self._env, states), np.stack([self._env.observe(s) for s in states])

    def step(self, advance: Advance, actions: Any) -> Step:
        results = []
        for index, state in enumerate(self._states):
            with _at(index):
                results.append(advance(self._env, state, _pick(actions, index)))
        stacked = tree_map(lambda *leaves: np.array(leaves), *(result[1:] for result in results))
        return Step(NumpyStates(self._env, [result.state for result in results]), *stacked)


class JaxStates:
    def __init__(self, env: Env, states: Any) -> None:
        self._env, self._states = env, states

    @classmethod
    def start(cls, env: Env, keys: Array, choices: Mapping[str, Any]) -> tuple[Any, Array]:
        if choices:
            env.reset(keys[0], **choices)  # A bad choice raises our own error only uncompiled.
        reset = _over_batch(functools.partial(env.reset, **choices)) if choices else _of(env).reset
        states, obs = reset(keys)
        return cls(env, states), np.array(obs)

    def keys(self) -> Array:
        return np.array(self._states.rng_key)

    def one(self, index: int) -> Any:
        return _pick(tree_map(np.asarray, self._states), index)

    def replaced(self, mask: Array, other: "JaxStates") -> tuple[Any, Array]:
        states, obs = _of(self._env).replaced(mask, other._states, self._states)
        return JaxStates(self._env, states), np.array(obs)

    def step(self, advance: Advance, actions: Any) -> Step:
        """`info["final_obs"]` stays on the device, since most steps have no use for it."""
        import jax

        # A check that fires in compiled code is noisy, and its error is JAX's. So the env at
        # fault takes its step again, uncompiled, to raise ours.
        def blame(index: int) -> None:
            with _at(index):
                advance(self._env, self.one(index), _pick(actions, index))

        if checks_are_on(self._env.config):
            for index in np.flatnonzero(_of(self._env).is_invalid(actions))[:1]:
                blame(int(index))
        try:
            state, *arrays, info = _stepper(self._env, advance)(self._states, actions)
            kept = {name: info.pop(name) for name in ("final_obs",) if name in info}
            obs, rewards, done, info = tree_map(np.array, (*arrays, info))
            return Step(JaxStates(self._env, state), obs, rewards, done, info | kept)
        except (jax.errors.JaxRuntimeError, ValueError) as error:
            if found := re.search(r"At batch index (\d+)", str(error)):
                blame(int(found[1]))
            raise


class _Compiled(NamedTuple):
    reset: Callable[..., Any]
    replaced: Callable[..., Any]
    is_invalid: Callable[..., Any]


@functools.lru_cache(maxsize=32)
def _of(env: Env) -> _Compiled:
    world = env.world

    def replaced(is_new: Array, new: Any, old: Any) -> tuple[Any, Array]:
        state = world.backend.select(is_new, new, old)
        return state, env.observe(state)

    def is_invalid(actions: Any) -> Array:
        faults = world.actions.faults(world.actions.coerce(actions))
        return world.xp.array([failed.any() for failed, _, _ in faults], bool).any()

    return _Compiled(_over_batch(env.reset), _over_batch(replaced), _over_batch(is_invalid))


@functools.lru_cache(maxsize=32)
def _stepper(env: Env, advance: Advance) -> Callable[..., Step]:
    return _over_batch(functools.partial(advance, env))


def _over_batch(fn: Callable[..., Any]) -> Callable[..., Any]:
    import jax

    return jax.jit(jax.vmap(fn))


def _pick(tree: Any, index: int) -> Any:
    return tree_map(lambda leaf: leaf[index], tree)


@contextlib.contextmanager
def _at(index: int) -> Iterator[None]:
    try:
        yield
    except StepError as error:
        raise StepError(f"At batch index {index}: {error}") from None

"""One policy, ready to be called in an env."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from gridscope.arrays.tree import Array, is_traced, tree_index, tree_map
from gridscope.backends.guards import read_only
from gridscope.engine.env import AnyEnv, pipeline_of
from gridscope.engine.parts import arguments_of
from gridscope.engine.state import State
from gridscope.engine.validation import blaming, naming_writers
from gridscope.errors import StepError
from gridscope.policies.finding import Found, PolicyLike, find
from gridscope.policies.memory import Memory, as_memory, own, read_result

if TYPE_CHECKING:
    from gridscope.engine.native.env import NativeEnv


class Member:
    """It gives the policy's function the arguments that it names, and checks the result."""

    def __init__(self, env: AnyEnv, found: Found) -> None:
        self._env, self._found = env, found
        self._arguments = arguments_of(found.policy)
        self._fn = naming_writers(found.policy.fn, [(f"Policy {found.label!r}", found.policy.fn)])
        self.first_memory = as_memory(found.policy.memory)
        self.act = pipeline_of(env).entry(self._act)

    def _act(self, state: State, obs: Array, key: Array, memory: Memory) -> tuple[Array, Memory]:
        """Return its actions for every agent, and its next memory."""
        given = {"state": state, "key": key, **self._found.settings}
        if "state" in self._arguments:
            given["state"] = read_only(state)
        if "obs" in self._arguments:
            given["obs"] = own(obs)
        if "mask" in self._arguments:
            given["mask"] = self._env.action_mask(state)
        if "memory" in self._arguments:
            given["memory"] = own(memory)
        # A policy that was only ever tried on NumPy fails here, and needs to be told why.
        with blaming(f"Policy {self._found.label!r}") if is_traced(key) else nullcontext():
            result = self._fn(**{name: given[name] for name in self._arguments})
        try:
            return read_result(self._env.world, result, memory)
        except StepError as error:
            raise StepError(f"Policy {self._found.label!r}: {error}") from None


class _CompiledMember:
    """A name or a path in a native env, for a team that is called from Python."""

    def __init__(self, env: NativeEnv[Any, Any], found: Found, source: PolicyLike) -> None:
        self._uncompiled = Member(env, found)
        self._env, self._build = env, _Build(source, found.identity)
        self.first_memory = self._uncompiled.first_memory

    def act(self, state: State, obs: Array, key: Array, memory: Memory) -> tuple[Array, Memory]:
        from gridscope.backends.native.compiler.function import CheckFailed

        batch = tree_map(lambda leaf: np.asarray(leaf)[None], (state, obs, key, memory))
        try:
            return tree_index(self._env.compiled(self._build)(*batch), 0)
        except CheckFailed:
            return self._uncompiled.act(state, obs, key, memory)


@dataclass(frozen=True)
class _Build:
    source: PolicyLike
    identity: object

    def __call__(self, traced: AnyEnv) -> Callable[..., tuple[Array, Memory]]:
        return Member(traced, find(traced, self.source)).act


def member_for(env: AnyEnv, found: Found, source: PolicyLike) -> Member | _CompiledMember:
    is_worth_compiling = is_array_code(source) and source not in ("random", "idle")
    if is_worth_compiling and hasattr(env, "compiled"):
        return _CompiledMember(cast("NativeEnv[Any, Any]", env), found, source)
    return Member(env, found)


def is_array_code(source: PolicyLike) -> bool:
    return isinstance(source, str | os.PathLike)

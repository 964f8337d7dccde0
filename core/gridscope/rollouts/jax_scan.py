"""A rollout as one compiled scan, with the envs shared out among devices."""

import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as Spec

from gridscope.arrays.tree import Array, is_traced
from gridscope.engine.env import Env
from gridscope.errors import ConfigError
from gridscope.rollouts.player import Player, Policy, advance, begin
from gridscope.rollouts.sharding import sharded

_EVERYWHERE, _BY_ENV, _BY_STEP_AND_ENV = Spec(), Spec("envs"), Spec(None, "envs")
_KEPT_PROGRAMS = 64


class JaxScan:
    def __init__(self, env: Env, n_envs: int, devices: Any) -> None:
        self._env, self._n_envs = env, n_envs
        self._mesh = Mesh(np.array(_choose(devices, n_envs)), ("envs",))
        self._spare = -n_envs % self._mesh.size

    def start(self, key: Array, memory: Any) -> Player:
        indices = np.arange(self._n_envs + self._spare, dtype=np.uint32)
        shared = self._place((key, memory), _EVERYWHERE)
        players = _start_program(self._env, self._mesh)(*shared, self._place(indices, _BY_ENV))
        return self._trim(_finished(players), 0)

    def run(
        self, players: Player, policy: Policy, n_steps: int, record: tuple[str, ...]
    ) -> tuple[Player, dict[str, Any]]:
        if self._spare:
            players = self._place(players, _EVERYWHERE)
            players = _pad_program(self._mesh, self._spare)(players)
        arrays, rest = eqx.partition(_numbers_as_arrays(policy), eqx.is_array)
        program = _run_program(self._env, self._mesh, _Static(rest), n_steps, record)
        players, trajectory = _finished(
            program(self._place(players, _BY_ENV), self._place(arrays, _EVERYWHERE))
        )
        players, trajectory = self._trim(players, 0), self._trim(trajectory, 1)
        if self._mesh.is_multi_process:
            # Every process can then read the statistics without waiting for the others.
            totals = _trim_program(self._mesh, self._n_envs, 0)(players.finished)
            players = players._replace(finished=totals)
        return players, trajectory

    def _trim(self, tree: Any, axis: int) -> Any:
        """Drop the spare envs. JAX cannot split what is left evenly, so each device gets all."""
        return _trim_program(self._mesh, self._n_envs, axis)(tree) if self._spare else tree

    def _place(self, tree: Any, spec: Spec) -> Any:
        if is_traced(tree):
            return tree
        if self._mesh.is_multi_process:
            tree = jax.tree.map(_local_to_host, tree)
        return jax.device_put(tree, NamedSharding(self._mesh, spec))


def _choose(devices: Any, n_envs: int) -> list[Any]:
    if devices is None:
        devices = jax.devices()
    if not (
        isinstance(devices, list | tuple)
        and all(isinstance(device, jax.Device) for device in devices)
        and 0 < len(devices) == len(set(devices))
    ):
        raise ConfigError(
            f"`devices` must be a list of different JAX devices, such as jax.devices()[:2], "
            f"not {devices!r:.80}."
        )
    # A process left without a device could not take part.
    local = all(device.process_index == jax.process_index() for device in devices)
    return list(devices[:n_envs] if local else devices)


def _finished(tree: Any) -> Any:
    # Were a check to fail on one device, the others would wait for it in the next exchange.
    return tree if is_traced(tree) else jax.block_until_ready(tree)


def _local_to_host(leaf: Any) -> Any:
    local = isinstance(leaf, jax.Array) and leaf.is_fully_addressable
    return np.asarray(leaf) if local and isinstance(leaf.dtype, np.dtype) else leaf


def _numbers_as_arrays(policy: Policy) -> Policy:
    """Trace the plain numbers in `params`, except inside modules, where they are settings."""
    params = jax.tree.map(
        lambda leaf: jnp.asarray(leaf) if type(leaf) in (int, float) else leaf,
        policy.params,
        is_leaf=lambda node: isinstance(node, eqx.Module),
    )
    return policy._replace(params=params)


class _Static:
    """A tree without arrays, as a cache key. Leaves that cannot be hashed count by identity."""

    def __init__(self, tree: Any) -> None:
        self.tree = tree
        leaves, structure = jax.tree.flatten(tree)
        self._key = structure, tuple((type(leaf), _hashable(leaf)) for leaf in leaves)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Static) and self._key == other._key


def _hashable(leaf: Any) -> Any:
    try:
        hash(leaf)
    except TypeError:
        return id(leaf)
    return leaf


@functools.lru_cache(_KEPT_PROGRAMS)
def _start_program(env: Env, mesh: Mesh) -> Callable[..., Any]:
    def start(key: Array, memory: Any, indices: Array) -> Player:
        return jax.vmap(lambda index: begin(env, key, index, memory))(indices)

    return sharded(start, mesh, (_EVERYWHERE, _EVERYWHERE, _BY_ENV), _BY_ENV)


@functools.lru_cache(_KEPT_PROGRAMS)
def _run_program(
    env: Env, mesh: Mesh, rest: _Static, n_steps: int, record: tuple[str, ...]
) -> Callable[..., Any]:
    def run(players: Player, arrays: Any) -> tuple[Player, dict[str, Any]]:
        step = jax.vmap(functools.partial(advance, env, eqx.combine(arrays, rest.tree), record))
        return jax.lax.scan(lambda carry, _: step(carry), players, length=n_steps)

    return sharded(run, mesh, (_BY_ENV, _EVERYWHERE), (_BY_ENV, _BY_STEP_AND_ENV))


@functools.lru_cache(_KEPT_PROGRAMS)
def _pad_program(mesh: Mesh, spare: int) -> Callable[..., Any]:
    # The spare envs repeat the last one, so they cannot fail a check that the real ones pass.
    def pad(leaf: Array) -> Array:
        return jnp.concatenate([leaf, *[leaf[-1:]] * spare])

    return jax.jit(lambda tree: jax.tree.map(pad, tree), out_shardings=NamedSharding(mesh, _BY_ENV))


@functools.lru_cache(_KEPT_PROGRAMS)
def _trim_program(mesh: Mesh, n_envs: int, axis: int) -> Callable[..., Any]:
    return jax.jit(
        lambda tree: jax.tree.map(lambda x: jax.lax.slice_in_dim(x, 0, n_envs, axis=axis), tree),
        out_shardings=NamedSharding(mesh, _EVERYWHERE),
    )

"""Share a batch out among JAX's devices, in this process or several."""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as Spec

from gridscope.arrays.tree import Array
from gridscope.backends.executor import KEPT_PROGRAMS, Batch
from gridscope.backends.jax.internals import is_tracing
from gridscope.errors import ConfigError

T = TypeVar("T")

EVERYWHERE, BY_ENV, BY_STEP_AND_ENV = Spec(), Spec("envs"), Spec(None, "envs")


@dataclass(unsafe_hash=True)
class Devices:
    """Devices need equal shares, so a spread batch may end with spare copies of its last row."""

    mesh: Mesh
    n_rows: int

    def __init__(self, batch: Batch) -> None:
        self.mesh = Mesh(np.array(_chosen(batch.devices, batch.size)), ("envs",))
        self.n_rows, self._n_spare = batch.size, -batch.size % self.mesh.size

    @property
    def is_paced(self) -> bool:
        # Processes must all make the same calls, so none may size them by its own clock.
        return self.mesh.devices.flat[0].platform == "cpu" and not self.mesh.is_multi_process

    def active(self) -> contextlib.AbstractContextManager[object]:
        """Set aside any mesh of the caller's."""
        if is_tracing():
            return jax.sharding.use_abstract_mesh(self.mesh.abstract_mesh)
        return jax.set_mesh(self.mesh)

    def room(self, host_memory: float) -> float:
        limits = [(d.memory_stats() or {}).get("bytes_limit", 0) for d in self.mesh.local_devices]
        local = sum(limits) if all(limits) else host_memory
        # With spare rows, every device ends with a whole copy beside its own share.
        copies = 1 + self.mesh.size if self._n_spare else 1
        return local * self.mesh.size / len(limits) / copies

    def copied(self, tree: T) -> T:
        return self._placed(tree, EVERYWHERE)

    def spread(self, rows: T) -> T:
        if not self._n_spare:
            return self._placed(rows, BY_ENV)
        return _padding(self.mesh, self._n_spare)(self.copied(rows))

    def trimmed(self, tree: T, axis: int) -> T:
        """Drop the spare rows. JAX cannot split what is left evenly, so each device gets all."""
        with self.active():
            return _gathering(self.mesh, self.n_rows, axis)(tree) if self._n_spare else tree

    def everywhere(self, tree: T) -> T:
        with self.active():
            return _gathering(self.mesh, None, 0)(tree) if self.mesh.is_multi_process else tree

    def zeros(self, n_steps: int, shape: tuple[int, ...], dtype: Any) -> Array:
        with self.active():
            return _zeros(self.mesh, (n_steps, self.n_rows + self._n_spare, *shape), dtype)()

    def sharded(self, fn: Callable[..., Any], inputs: Any, outputs: Any) -> Callable[..., Any]:
        """`shard_map` for trees that may hold empty arrays, on which XLA crashes in JAX 0.11.2."""
        size = self.mesh.size

        def on_device(*arguments: Any) -> Any:
            return _hide(fn(*_restore(arguments, inputs, lambda n: n // size)))

        # check_vma would refuse a policy that has a loop starting from a constant.
        mapped = jax.shard_map(
            on_device, mesh=self.mesh, in_specs=inputs, out_specs=outputs, check_vma=False
        )
        return lambda *arguments: _restore(mapped(*_hide(arguments)), outputs, lambda n: n * size)

    def _placed(self, tree: T, spec: Spec) -> T:
        if is_tracing():
            return jax.tree.map(jnp.asarray, tree)
        if self.mesh.is_multi_process:
            tree = jax.tree.map(_local_to_host, tree)
        return jax.device_put(tree, NamedSharding(self.mesh, spec))


def _chosen(devices: object, n_rows: int) -> list[jax.Device]:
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
    return list(devices[:n_rows] if local else devices)


def _local_to_host(leaf: Array) -> Array:
    local = isinstance(leaf, jax.Array) and leaf.is_fully_addressable
    return np.asarray(leaf) if local and isinstance(leaf.dtype, np.dtype) else leaf


@functools.lru_cache(KEPT_PROGRAMS)
def _padding(mesh: Mesh, n_spare: int) -> Callable[[T], T]:
    return jax.jit(
        lambda tree: jax.tree.map(lambda x: jnp.concatenate([x, *[x[-1:]] * n_spare]), tree),
        out_shardings=NamedSharding(mesh, BY_ENV),
    )


@functools.lru_cache(KEPT_PROGRAMS)
def _gathering(mesh: Mesh, n_rows: int | None, axis: int) -> Callable[[T], T]:
    return jax.jit(
        lambda tree: jax.tree.map(lambda x: jax.lax.slice_in_dim(x, 0, n_rows, axis=axis), tree),
        out_shardings=NamedSharding(mesh, EVERYWHERE),
    )


@functools.lru_cache(KEPT_PROGRAMS)
def _zeros(mesh: Mesh, shape: tuple[int, ...], dtype: Any) -> Callable[[], Array]:
    placed = NamedSharding(mesh, BY_STEP_AND_ENV)
    return jax.jit(lambda: jnp.zeros(shape, dtype), out_shardings=placed)


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Empty:
    shape: tuple[int, ...]
    dtype: Any


def _hide(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf if leaf.size else _Empty(leaf.shape, leaf.dtype), tree)


def _restore(tree: Any, specs: Any, resize: Callable[[int], int]) -> Any:
    def restore(spec: Spec, leaf: Any) -> Any:
        if not isinstance(leaf, _Empty):
            return leaf
        split = [axis for axis, name in enumerate(spec) if name]
        shape = [resize(n) if axis in split else n for axis, n in enumerate(leaf.shape)]
        return jnp.zeros(shape, leaf.dtype)

    def restore_part(spec: Spec, part: Any) -> Any:
        return jax.tree.map(
            lambda leaf: restore(spec, leaf), part, is_leaf=lambda node: isinstance(node, _Empty)
        )

    return jax.tree.map(restore_part, specs, tree)

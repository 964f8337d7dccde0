"""`shard_map` for trees that may hold empty arrays, on which XLA crashes in JAX 0.11.2."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as Spec


def sharded(fn: Callable[..., Any], mesh: Mesh, inputs: Any, outputs: Any) -> Callable[..., Any]:
    """Compile `fn` for a mesh of one axis, given the specs of its arguments and results.

    Every argument but the first is donated.
    """

    def on_device(*arguments: Any) -> Any:
        return _hide(fn(*_restore(arguments, inputs, lambda n: n // mesh.size)))

    # check_vma would refuse a policy that has a loop starting from a constant.
    mapped = jax.shard_map(
        on_device, mesh=mesh, in_specs=inputs, out_specs=outputs, check_vma=False
    )

    def on_mesh(*arguments: Any) -> Any:
        return _restore(mapped(*_hide(arguments)), outputs, lambda n: n * mesh.size)

    return eqx.filter_jit(on_mesh, donate="all-except-first")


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

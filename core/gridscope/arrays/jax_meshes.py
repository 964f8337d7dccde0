"""Run rules on arrays whose types carry their sharding, as those of `jax.make_mesh` do.

Under such *explicit* axes every gather must name the sharding of its result, which a rule that is
written for one env cannot do. So the compiler is left to choose inside the rules, and the results
are sharded as the batch was.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jax.custom_batching import custom_vmap
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec

from gridscope.arrays.tree import Array

T = TypeVar("T")


def call_with_auto_axes(fn: Callable[..., T], *arguments: object) -> T:
    leaves, structure = jax.tree.flatten(arguments)
    places = [i for i, leaf in enumerate(leaves) if isinstance(leaf, jax.core.Tracer)]
    meshes = (jax.typeof(leaves[place]).sharding.mesh for place in places)
    mesh = next((each for each in meshes if each.explicit_axes), None)
    if mesh is None:
        return fn(*arguments)

    def of_tracers(*tracers: Array) -> T:
        given = dict(enumerate(leaves)) | dict(zip(places, tracers, strict=True))
        return fn(*jax.tree.unflatten(structure, given.values()))

    return _automatic(of_tracers, mesh, ())(*(jax.lax.stop_gradient(leaves[p]) for p in places))


def _automatic(fn: Callable[..., T], mesh: AbstractMesh, batch_axes: tuple[Any, ...]) -> Any:
    @custom_vmap
    def run(*arrays: Array) -> T:
        sharding = NamedSharding(mesh, PartitionSpec(*batch_axes))
        with jax.sharding.use_abstract_mesh(mesh):
            return jax.sharding.auto_axes(fn, out_sharding=sharding)(*arrays)

    # Only here can one env's step see how its batch is sharded.
    @run.def_vmap
    def _(size: int, batched: list[bool], *arrays: Array) -> tuple[T, object]:
        axis = jax.typeof(arrays[batched.index(True)]).sharding.spec[0]
        over_batch = jax.vmap(fn, [0 if is_batched else None for is_batched in batched])
        result = _automatic(over_batch, mesh, (axis, *batch_axes))(*arrays)
        return result, jax.tree.map(lambda _: True, result)

    return run

"""Step a whole batch in one call, on buffers that stay in place."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, repeat
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from gridscope.arrays.dtypes import narrowed
from gridscope.arrays.tree import Array, tree_map
from gridscope.backends.native.compiler.calls import Caller, aligned_bytes
from gridscope.backends.native.compiler.function import CheckFailed
from gridscope.backends.native.compiler.graph import unspecified
from gridscope.backends.native.compiler.kernel import Kernel, RecordFormat
from gridscope.engine.env import AnyEnv, pipeline_of
from gridscope.engine.native.env import NativeEnv, Programs

Advance: TypeAlias = Callable[[Any, Any], tuple[Any, Sequence[Array], Array]]
Restart: TypeAlias = Callable[[Any], tuple[Any, Sequence[Array]]]
BuildSteps: TypeAlias = Callable[[AnyEnv], tuple[Advance, Restart | None]]

_INT32 = np.iinfo(np.int32)
_BLOCK_BYTES, _MOST_IN_A_BLOCK = 2**14, 256


class Batch:
    """A batch of carries, such as states, and the compiled function that advances them.

    Each step writes the carries into a second set of buffers, and the two change places only if
    no check failed. The arrays below are the same objects at every step.

    Args:
        build: takes the traced env, and returns two functions for one member of the batch.
            `advance(carry, actions)` gives `(carry, outputs, again)`. Where `again` is true,
            `restart(carry)` follows, unless it is None, and gives `(carry, fresh)`. `outputs`
            and `fresh` are lists of arrays. Equal `build`s are compiled once.
        carries: the first carries, with the batch axis. They are copied.
        actions: an example of the actions, with the batch axis.

    Attributes:
        actions: to be filled before each step. int32 is held as int64, and saturates when read.
        outputs: those of the last step. A step that fails may overwrite some rows.
        again: one bool for each member.
        fresh: valid in the rows where `again` is true.
    """

    def __init__(
        self,
        env: NativeEnv[Any, Any],
        build: BuildSteps,
        carries: Any,
        actions: Any,
        threads: int = 1,
    ) -> None:
        leaves, structure = jax.tree.flatten((carries, actions))
        forms = tuple((leaf.shape[1:], narrowed(leaf.dtype)) for leaf in leaves)
        kernel, count = env.programs.get(_kernel, build, structure, forms)
        layout, size = kernel.inputs[0], len(leaves[0])
        old, new = _records(layout, size), _records(layout, size)
        given = [_array(each, size) for each in kernel.inputs[1:]]
        results = [_array(each, size) for each in kernel.outputs[1:]]
        self.outputs, self.again, self.fresh = results[:count], results[count], results[count + 1 :]
        self.actions = jax.tree.unflatten(
            jax.tree.structure(actions),
            [
                own if own.ndim == like.ndim else own.view(np.int64)[..., 0]
                for own, like in zip(given, jax.tree.leaves(actions), strict=True)
            ],
        )
        self._arrays = [old, *given, new, *results, *kernel.tables]
        self._following = [new, *given, old, *results, *kernel.tables]
        self._views = {id(records): layout.views(records) for records in (old, new)}
        self._output_places = slice(len(given) + 2, len(given) + 2 + count)
        self._new_outputs = zip(*map(_new_arrays, self.outputs), strict=True)
        self._caller = Caller(kernel, size, threads)
        self._call = self._caller.call
        self.load(carries)

    @property
    def carries(self) -> Any:
        """Views, which are valid until the next step."""
        return self._views[id(self._arrays[0])]

    def load(self, carries: Any) -> None:
        # They may be views of the present ones, so they go into the spare buffers.
        spare = jax.tree.leaves(self._views[id(self._following[0])])
        for target, values in zip(spare, jax.tree.leaves(carries), strict=True):
            target[...] = values
        self._arrays, self._following = self._following, self._arrays

    def step(self) -> int:
        """Step every member, and return how many had `again`. This may raise `CheckFailed`."""
        count = self._call(self._arrays)
        if count < 0:
            raise CheckFailed(~count)
        self._arrays, self._following = self._following, self._arrays
        return count

    def step_into_new(self) -> tuple[int, Sequence[np.ndarray]]:
        """Like `step`, but also return the outputs, which go in new arrays and not `outputs`."""
        arrays = self._arrays.copy()
        arrays[self._output_places] = outputs = next(self._new_outputs, ())
        count = self._call(arrays)
        if count < 0:
            raise CheckFailed(~count)
        self._arrays, self._following = self._following, self._arrays
        return count, outputs


def _kernel(
    programs: Programs, build: BuildSteps, structure: Any, forms: Sequence[Any]
) -> tuple[Kernel, int]:
    """Return the kernel, and the number of its outputs."""
    with pipeline_of(programs.traced).runtime.building():
        advance, restart = build(programs.traced)
    carry, actions = structure.unflatten([jax.ShapeDtypeStruct(*form) for form in forms])
    leaves, actions_structure = jax.tree.flatten(actions)
    is_wide, counts = [leaf.dtype == np.int32 for leaf in leaves], []

    def step(carry: Any, *given: Array) -> tuple[list[Any], Array]:
        actions = [_saturated(a) if wide else a for a, wide in zip(given, is_wide, strict=True)]
        new, outputs, again = advance(carry, jax.tree.unflatten(actions_structure, actions))
        new, fresh = _restarted(restart, new, again) if restart else (new, [])
        counts.append(len(outputs))
        return [tree_map(_like, carry, new), *outputs, again, *fresh], again

    given = [
        jax.ShapeDtypeStruct((*leaf.shape, 2), leaf.dtype) if wide else leaf
        for leaf, wide in zip(leaves, is_wide, strict=True)
    ]
    return Kernel(programs.entry(step), [carry, *given]), counts[0]


def _restarted(restart: Restart, carry: Any, again: Array) -> tuple[Any, Sequence[Array]]:
    forms: list[Any] = []

    def begin() -> tuple[Any, list[Array]]:
        new, fresh = restart(carry)
        forms.extend(map(jax.typeof, fresh))
        return tree_map(_like, carry, new), list(fresh)

    return lax.cond(again, begin, lambda: (carry, [unspecified(f.shape, f.dtype) for f in forms]))


def _saturated(halves: Array) -> Array:
    """Return as int32 the little-endian halves of int64s. A cast would make 2**32 a valid 0."""
    low, high = jnp.unstack(halves, axis=-1)
    return lax.select(high == low >> 31, low, (high >> 31) ^ _INT32.max)


def _like(old: Array, new: Array) -> Array:
    if getattr(new, "shape", None) == old.shape and new.dtype == old.dtype:
        return new
    return jnp.broadcast_to(jnp.asarray(new, old.dtype), old.shape)


def _new_arrays(like: np.ndarray) -> Iterator[np.ndarray]:
    """Yield arrays that are never reused. Small ones are cut from a block, which is quicker."""
    rows = min(_MOST_IN_A_BLOCK, _BLOCK_BYTES // max(like.nbytes, 1))
    if rows < 2:
        return map(np.empty, repeat(like.shape), repeat(like.dtype))
    return chain.from_iterable(map(np.empty, repeat((rows, *like.shape)), repeat(like.dtype)))


def _records(layout: RecordFormat, size: int) -> np.ndarray:
    return np.ndarray(size, layout.dtype, aligned_bytes(size * layout.dtype.itemsize))


def _array(layout: RecordFormat, size: int) -> np.ndarray:
    (leaf,) = layout.leaves
    return np.ndarray((size, *leaf.shape), leaf.dtype, aligned_bytes(size * layout.dtype.itemsize))

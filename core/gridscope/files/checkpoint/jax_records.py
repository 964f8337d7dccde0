"""The same records through Equinox, for arrays that live on JAX's devices."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import BinaryIO, cast

import equinox as eqx
import jax
import numpy as np

from gridscope.arrays.dtypes import DType
from gridscope.arrays.tree import Array, is_traced
from gridscope.errors import CheckpointError
from gridscope.files.checkpoint.records import Damaged, Entry, SummingWriter, write_record


def is_key(array: jax.Array) -> bool:
    return jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)


def untyped(name: str, array: object) -> tuple[Array, str | None]:
    """Return an array's numbers, and its generator's name if it is a typed key."""
    if is_traced(array) or not isinstance(array, jax.Array):
        raise CheckpointError(f"{name} has no values yet. Save outside compiled code.")
    generator = str(jax.random.key_impl(array)) if is_key(array) else None
    if array.is_deleted():
        raise CheckpointError(f"{name} was donated to a compiled function. Save what it returned.")
    array = jax.random.key_data(array) if generator else array
    if not (array.is_fully_addressable or array.is_fully_replicated):
        raise CheckpointError(
            f"{name} is spread over several processes. Gather it first, with "
            "jax.experimental.multihost_utils.process_allgather, and save from one of them."
        )
    return array, generator


def to_device(values: Array, entry: Entry, like: object = None) -> Array:
    """Return a record's values as a JAX array, sharded as `like` is."""
    if jax.dtypes.canonicalize_dtype(values.dtype) != values.dtype:
        # Without x64, JAX would round them.
        return values
    array = jax.device_put(values)
    if entry.generator:
        try:
            array = jax.random.wrap_key_data(array, impl=entry.generator)
        except (ValueError, TypeError) as error:
            raise Damaged(f"{entry.name} is not a key that this JAX knows ({error})") from error
    if isinstance(like, jax.Array) and not is_traced(like) and len(like.sharding.device_set) > 1:
        return jax.device_put(array, like.sharding)
    return array


def write_records(file: SummingWriter, arrays: Sequence[Array]) -> None:
    with _unwrapped_errors():
        eqx.tree_serialise_leaves(cast(BinaryIO, file), list(arrays), filter_spec=write_record)


def read_records(
    file: BinaryIO, like: list[jax.ShapeDtypeStruct], read_next: Callable[[BinaryIO, object], Array]
) -> list[Array]:
    """Fill in a list of `abstract` arrays. Equinox checks each result against its template."""
    with _unwrapped_errors():
        return eqx.tree_deserialise_leaves(file, like, filter_spec=read_next)


def abstract(shape: tuple[int, ...], dtype: DType) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, np.dtype(dtype))


def template_from(build: Callable[[], object]) -> object:
    """Return what `build` would, with shapes in place of arrays and nothing allocated."""
    return eqx.filter_eval_shape(build)


@contextlib.contextmanager
def _unwrapped_errors() -> Iterator[None]:
    """Equinox hides what a filter spec raises behind the path of the leaf."""
    try:
        yield
    except RuntimeError as error:
        cause: BaseException = error
        while type(cause) is type(error) and cause.__cause__:
            cause = cause.__cause__
        if cause is error:
            raise
        raise cause from cause.__cause__

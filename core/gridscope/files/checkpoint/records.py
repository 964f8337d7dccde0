"""A checkpoint's bytes: a line of JSON, `.npy` records, and a checksum.

NumPy alone can write and read them. JAX's arrays go through Equinox, which is imported on demand.
"""

import contextlib
import hashlib
import math
import os
import re
import tokenize
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO, NamedTuple, TypeGuard

import numpy as np
from numpy.lib import format as npy

from gridscope.arrays.backend import backend_of, get_backend
from gridscope.arrays.dtypes import DType
from gridscope.arrays.tree import Array, is_traced
from gridscope.engine.files import atomic_write
from gridscope.engine.limits import MAX_HEADER_BYTES
from gridscope.errors import CheckpointError
from gridscope.files.archive import FilePath, Format, opened

_FIELDS = {
    "rules_version": int,
    "extra": object,
    **dict.fromkeys(["hyperparameters", "config"], dict),
    **dict.fromkeys(
        ["actions", "objects", "plugins", "batch_shape", "state", "extra_arrays"], list
    ),
}
FORMAT = Format("checkpoint", 1, "use an earlier one that gs.save wrote", _FIELDS)
# Every version must open like this, so that an older release can say what it has been given.
_OPENING = re.compile(rb'\{"format": "gridscope checkpoint", "format_version": (\d{1,9}),')
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_CHUNK_BYTES = 2**20

_PLAIN = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)|complex(64|128)")
# `.npy` has no names for these, so a record holds their bits as unsigned integers.
_NARROW = re.compile(r"bfloat16|float[468]_e\dm\d[a-z0-9]*|u?int[124]")
_KINDS = ("numpy", "scalar", "jax", "key")


class Damaged(Exception):
    """The file contradicts itself."""


class StoredArray(NamedTuple):
    """What the header says of one record.

    Attributes:
        kind: "numpy", "scalar" (NumPy's), "jax", or "key" for the data of a typed JAX key.
        generator: the name of a key's implementation.
        start: where its values lie in the file.
    """

    name: str
    dtype: str
    shape: tuple[int, ...]
    kind: str
    generator: str | None
    start: int = 0

    @property
    def stored_dtype(self) -> DType:
        if _PLAIN.fullmatch(self.dtype):
            return np.dtype(self.dtype).newbyteorder("<")
        return np.dtype("<u2" if self.dtype == "bfloat16" else "u1")


def is_on_device(value: object) -> bool:
    """Tell whether it is an array of JAX's, or the shape of one."""
    return (
        backend_of(value) is not get_backend("numpy")
        and hasattr(value, "dtype")
        and hasattr(value, "shape")
    )


def is_array(value: object) -> TypeGuard[Array]:
    return isinstance(value, np.ndarray | np.generic) or is_on_device(value)


def is_stand_in(field: object) -> bool:
    """Tell whether a state's field only acts as an array, by JAX's protocol for that."""
    return hasattr(field, "__jax_array__") and not is_array(field)


def bare(field: Any) -> Array:
    return field.__jax_array__() if is_stand_in(field) else field


def described(name: str, array: Array) -> tuple[dict[str, object], Array]:
    """Return an array's entry in the header, and what its record will hold."""
    kind = {"kind": "scalar" if isinstance(array, np.generic) else "numpy"}
    if not isinstance(array, np.ndarray | np.generic):
        array, generator = _untyped(name, array)
        kind = {"kind": "key", "generator": generator} if generator else {"kind": "jax"}
    if not _is_storable(array.dtype.name) or isinstance(array, np.ma.MaskedArray):
        raise CheckpointError(
            f"{name} is a {type(array).__name__} of dtype {array.dtype}, which cannot be saved. "
            "Use plain arrays of numbers or booleans."
        )
    return {"name": name, "dtype": array.dtype.name, "shape": array.shape, **kind}, array


def _is_storable(dtype: str) -> bool:
    return bool(_PLAIN.fullmatch(dtype) or _NARROW.fullmatch(dtype))


def _untyped(name: str, array: object) -> tuple[Array, str | None]:
    """Return an array's numbers, and its generator's name if it is a typed key."""
    import jax

    if is_traced(array) or not isinstance(array, jax.Array):
        raise CheckpointError(f"{name} has no values yet. Save outside compiled code.")
    is_key = jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)
    generator = str(jax.random.key_impl(array)) if is_key else None
    if array.is_deleted():
        raise CheckpointError(f"{name} was donated to a compiled function. Save what it returned.")
    array = jax.random.key_data(array) if generator else array
    if not (array.is_fully_addressable or array.is_fully_replicated):
        raise CheckpointError(
            f"{name} is spread over several processes. Gather it first, with "
            "jax.experimental.multihost_utils.process_allgather, and save from one of them."
        )
    return array, generator


class _SummingWriter:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.checksum = hashlib.sha256()

    def write(self, data: bytes | memoryview) -> int:
        self.checksum.update(data)
        return self._file.write(data)


def write(path: FilePath, header: dict[str, object], arrays: list[Array]) -> None:
    """`path` is replaced only once all of it is on the disk."""
    line = FORMAT.encode(header) + b"\n"
    if len(line) > MAX_HEADER_BYTES:
        raise CheckpointError(
            f"The config, hyperparameters and plain values take more than the limit of "
            f"{MAX_HEADER_BYTES:,} bytes. Pass large data as arrays in `extra=`."
        )
    with atomic_write(path, CheckpointError) as file:
        writer: Any = _SummingWriter(file)
        writer.write(line)
        if any(map(is_on_device, arrays)):
            with _equinox() as eqx:
                eqx.tree_serialise_leaves(writer, arrays, filter_spec=_write_record)
        else:
            for array in arrays:
                _write_record(writer, array)
        file.write(writer.checksum.digest())


def _write_record(file: Any, array: Array) -> None:
    values = np.asarray(array, order="C")
    if not _PLAIN.fullmatch(values.dtype.name):
        values = values.view(f"u{values.dtype.itemsize}")
    values = values.astype(values.dtype.newbyteorder("<"), copy=False)
    npy.write_array_header_1_0(file, npy.header_data_from_array_1_0(values))
    file.write(values.reshape(-1).view(np.uint8).data)


@contextlib.contextmanager
def reading(path: FilePath) -> Iterator[tuple[dict[str, Any], BinaryIO]]:
    """Check the whole file. Yield its header, which lists `StoredArray`s, and the file."""
    with opened(path) as file:
        end = os.fstat(file.fileno()).st_size - _CHECKSUM_BYTES
        opening = _OPENING.match(file.read(100))
        is_intact = bool(opening) and _is_intact(file, end)
        doubt = "" if is_intact else " If that does not help, the file is damaged."
        FORMAT.require_version(path, opening and int(opening[1]), doubt)
        try:
            if not is_intact:
                raise Damaged("its checksum is wrong, so it has been cut short or altered")
            file.seek(0)
            header = FORMAT.decode(path, file.readline(min(end, MAX_HEADER_BYTES)))
            for part in ("state", "extra_arrays"):
                header[part] = [_passed(file, _entry(data), end) for data in header[part]]
            yield header, file
        except Damaged as error:
            raise FORMAT.damaged(path, error) from error


def _is_intact(file: BinaryIO, end: int) -> bool:
    file.seek(0)
    checksum = hashlib.sha256()
    for start in range(0, end, _CHUNK_BYTES):
        checksum.update(file.read(min(_CHUNK_BYTES, end - start)))
    return file.read(_CHECKSUM_BYTES + 1) == checksum.digest()


def _entry(data: object) -> StoredArray:
    match data:
        case {
            "name": str(name),
            "dtype": str(dtype),
            "shape": list(shape),
            "kind": str(kind),
            **rest,
        }:
            has_shape = len(shape) <= 32 and all(type(n) is int and n >= 0 for n in shape)
            has_shape = has_shape and math.prod(filter(None, shape)) < 2**56
            if has_shape and _is_storable(dtype) and kind in _KINDS:
                generator = str(rest.get("generator")) if kind == "key" else None
                return StoredArray(name, dtype, tuple(shape), kind, generator)
    raise Damaged(f"its header describes an array as {data!r:.120}")


def _passed(file: BinaryIO, entry: StoredArray, end: int) -> StoredArray:
    """Move past the next record, which must be as described. Return `entry` with its `start`."""
    try:
        npy.read_magic(file)
        if npy.read_array_header_1_0(file) != (entry.shape, False, entry.stored_dtype):
            raise ValueError("it is not what the header describes")
    except (ValueError, TypeError, SyntaxError, tokenize.TokenError) as error:
        raise Damaged(f"the record of {entry.name} cannot be read ({error})") from error
    start, size = file.tell(), math.prod(entry.shape) * entry.stored_dtype.itemsize
    if start + size > end:
        raise Damaged("its header describes more data than it holds")
    file.seek(start + size)
    return entry._replace(start=start)


def read_record(file: BinaryIO, entry: StoredArray) -> Array:
    """Read straight into the one array that is returned."""
    file.seek(entry.start)
    values = np.empty(entry.shape, entry.stored_dtype)
    if file.readinto(values.reshape(-1).view(np.uint8).data) != values.nbytes:  # type: ignore[attr-defined]
        raise Damaged(f"the record of {entry.name} is cut short")
    return values if _PLAIN.fullmatch(entry.dtype) else _from_bits(values, entry)


def _from_bits(bits: Array, entry: StoredArray) -> Array:
    try:
        import ml_dtypes

        return bits.view(getattr(ml_dtypes, entry.dtype))
    except (ImportError, AttributeError) as error:
        if entry.dtype == "bfloat16":
            # A bfloat16 is the upper half of a float32, so this loses nothing.
            return np.asarray(bits.astype(np.uint32) << 16).view(np.float32)
        raise CheckpointError(
            f"{entry.name} has dtype {entry.dtype}. Install or upgrade ml_dtypes to read it."
        ) from error


def to_device(values: Array, entry: StoredArray, like: object) -> Array:
    """Return a record's values as a JAX array, sharded as `like` is."""
    import jax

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


def read_through_equinox(
    file: BinaryIO, forms: Sequence[tuple[tuple[int, ...], DType]], arrays: Iterator[Array]
) -> list[Array]:
    """Equinox takes each of `arrays` in turn, and checks it against its shape and dtype."""
    import jax

    like = [jax.ShapeDtypeStruct(*form) for form in forms]
    with _equinox() as eqx:
        return eqx.tree_deserialise_leaves(file, like, filter_spec=lambda *_: next(arrays))


@contextlib.contextmanager
def _equinox() -> Iterator[Any]:
    """Yield Equinox, and uncover what a filter spec raises, which it hides behind a leaf's path."""
    import equinox

    try:
        yield equinox
    except RuntimeError as error:
        cause: BaseException = error
        while type(cause) is type(error) and cause.__cause__:
            cause = cause.__cause__
        if cause is error:
            raise
        raise cause from cause.__cause__

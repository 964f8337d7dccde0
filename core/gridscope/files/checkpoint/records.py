"""A checkpoint's bytes, with NumPy alone: a line of JSON, `.npy` records, and a checksum."""

import contextlib
import hashlib
import math
import os
import re
import tokenize
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple, TypeGuard

import numpy as np
from numpy.lib import format as npy

from gridscope.arrays.backend import backend_of, get_backend
from gridscope.arrays.dtypes import DType
from gridscope.arrays.tree import Array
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


class SummingWriter:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.checksum = hashlib.sha256()

    def write(self, data: bytes | memoryview) -> int:
        self.checksum.update(data)
        return self._file.write(data)


@contextlib.contextmanager
def writing(path: FilePath, header: dict[str, object]) -> Iterator[SummingWriter]:
    """Yield where the arrays go. `path` is replaced only once all of it is on the disk."""
    line = FORMAT.encode(header) + b"\n"
    if len(line) > MAX_HEADER_BYTES:
        raise CheckpointError(
            f"The config, hyperparameters and plain values take more than the limit of "
            f"{MAX_HEADER_BYTES:,} bytes. Pass large data as arrays in `extra=`."
        )
    with atomic_write(path, CheckpointError) as file:
        writer = SummingWriter(file)
        writer.write(line)
        yield writer
        file.write(writer.checksum.digest())


@contextlib.contextmanager
def reading(path: FilePath) -> Iterator[tuple[Any, BinaryIO, int]]:
    """Check the whole file. Yield its header, the file at its first array, and the arrays' size."""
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
            yield header, file, end - file.tell()
        except Damaged as error:
            raise FORMAT.damaged(path, error) from error


def _is_intact(file: BinaryIO, end: int) -> bool:
    file.seek(0)
    checksum = hashlib.sha256()
    for start in range(0, end, _CHUNK_BYTES):
        checksum.update(file.read(min(_CHUNK_BYTES, end - start)))
    return file.read(_CHECKSUM_BYTES + 1) == checksum.digest()


class Entry(NamedTuple):
    """What the header says of one record.

    Attributes:
        kind: "numpy", "scalar" (NumPy's), "jax", or "key" for the data of a typed JAX key.
        generator: the name of a key's implementation.
    """

    name: str
    dtype: str
    shape: tuple[int, ...]
    kind: str
    generator: str | None = None

    def to_json(self) -> dict[str, object]:
        return {field: value for field, value in self._asdict().items() if value is not None}

    @classmethod
    def from_json(cls, data: object) -> "Entry":
        match data:
            case {"name": str(name), "dtype": str(dtype), "shape": list(shape), **rest}:
                kind = rest.get("kind")
                has_shape = len(shape) <= 32 and all(type(n) is int and n >= 0 for n in shape)
                has_shape = has_shape and math.prod(filter(None, shape)) < 2**56
                if has_shape and is_storable(dtype) and kind in _KINDS:
                    generator = str(rest.get("generator")) if kind == "key" else None
                    return cls(name, dtype, tuple(shape), str(kind), generator)
        raise Damaged(f"its header describes an array as {data!r:.120}")

    @property
    def stored_dtype(self) -> DType:
        if _PLAIN.fullmatch(self.dtype):
            return np.dtype(self.dtype).newbyteorder("<")
        return np.dtype("<u2" if self.dtype == "bfloat16" else "u1")

    @property
    def size_in_bytes(self) -> int:
        return math.prod(self.shape) * self.stored_dtype.itemsize


def is_storable(dtype: str) -> bool:
    return bool(_PLAIN.fullmatch(dtype) or _NARROW.fullmatch(dtype))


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


def write_record(file: SummingWriter, array: Array) -> None:
    values = np.asarray(array, order="C")
    if not _PLAIN.fullmatch(values.dtype.name):
        values = values.view(f"u{values.dtype.itemsize}")
    values = values.astype(values.dtype.newbyteorder("<"), copy=False)
    npy.write_array_header_1_0(file, npy.header_data_from_array_1_0(values))
    file.write(values.reshape(-1).view(np.uint8).data)


def read_record(file: BinaryIO, entry: Entry) -> Array:
    """Read straight into the one array that is returned."""
    _pass_record_header(file, entry)
    values = np.empty(entry.shape, entry.stored_dtype)
    if file.readinto(values.reshape(-1).view(np.uint8).data) != values.nbytes:  # type: ignore[attr-defined]
        raise Damaged(f"the record of {entry.name} is cut short")
    return values if _PLAIN.fullmatch(entry.dtype) else _from_bits(values, entry)


def skip_record(file: BinaryIO, entry: Entry) -> int:
    """Move past a record, and return where it starts."""
    start = file.tell()
    _pass_record_header(file, entry)
    file.seek(entry.size_in_bytes, os.SEEK_CUR)
    return start


def _pass_record_header(file: BinaryIO, entry: Entry) -> None:
    try:
        npy.read_magic(file)
        if npy.read_array_header_1_0(file) != (entry.shape, False, entry.stored_dtype):
            raise ValueError("it is not what the header describes")
    except (ValueError, TypeError, SyntaxError, tokenize.TokenError) as error:
        raise Damaged(f"the record of {entry.name} cannot be read ({error})") from error


def _from_bits(bits: Array, entry: Entry) -> Array:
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

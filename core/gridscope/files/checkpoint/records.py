"""A checkpoint's bytes, with NumPy alone: a line of JSON, `.npy` records, and a checksum."""

import contextlib
import hashlib
import json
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
from gridscope.engine.files import atomic_write, located
from gridscope.engine.limits import MAX_HEADER_BYTES
from gridscope.errors import CheckpointError

FilePath = str | os.PathLike[str]

FORMAT_VERSION = 1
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
    opening = {"format": "gridscope checkpoint", "format_version": FORMAT_VERSION}
    line = json.dumps(opening | header).encode() + b"\n"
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
    try:
        with located(path, CheckpointError).open("rb") as file:
            end = os.fstat(file.fileno()).st_size - _CHECKSUM_BYTES
            _check_opening(file, path, end)
            if not _is_intact(file, end):
                raise Damaged("its checksum is wrong, so it has been cut short or altered")
            file.seek(0)
            try:
                header = json.loads(file.readline(min(end, MAX_HEADER_BYTES)))
            except (ValueError, RecursionError) as error:
                raise Damaged(f"its header is not JSON ({error})") from error
            yield header, file, end - file.tell()
    except OSError as error:
        reason = error.strerror or error
        raise CheckpointError(f"{path} cannot be read: {reason}. Check the path.") from error
    except Damaged as error:
        raise CheckpointError(
            f"{path} is damaged: {error}. Copy it again, or use an earlier checkpoint."
        ) from error


def _check_opening(file: BinaryIO, path: FilePath, end: int) -> None:
    opening = _OPENING.match(file.read(100))
    if opening is None or int(opening[1]) == 0:
        raise CheckpointError(
            f"{path} is not a gridscope checkpoint, or it is empty or damaged at its start. "
            "Pass a file that gs.save wrote."
        )
    if (version := int(opening[1])) > FORMAT_VERSION:
        doubt = "" if _is_intact(file, end) else " If that does not help, the file is damaged."
        raise CheckpointError(
            f"{path} has format version {version}, which is newer than the {FORMAT_VERSION} that "
            f"this gridscope reads. Upgrade gridscope.{doubt}"
        )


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
                if has_shape and _is_storable(dtype) and kind in _KINDS:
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


def _is_storable(dtype: str) -> bool:
    return bool(_PLAIN.fullmatch(dtype) or _NARROW.fullmatch(dtype))


def is_array(value: object) -> TypeGuard[Array]:
    if isinstance(value, np.ndarray | np.generic):
        return True
    return backend_of(value).name == "jax" and hasattr(value, "shape") and hasattr(value, "dtype")


def is_stand_in(field: object) -> bool:
    """Tell whether a state's field only acts as an array, as some of `gs.jaxmarl_env`'s do."""
    return hasattr(field, "__jax_array__") and not is_array(field)


def bare(field: Array) -> Array:
    return get_backend("jax").xp.asarray(field) if is_stand_in(field) else field


def entry_for(name: str, array: Array) -> tuple[Entry, Array]:
    """Describe an array that is to be saved, and return what its record will hold."""
    kind, generator = "scalar" if isinstance(array, np.generic) else "numpy", None
    if backend_of(array).name == "jax":
        from gridscope.files.checkpoint import jax_records

        array, generator = jax_records.untyped(name, array)
        kind = "key" if generator else "jax"
    if not _is_storable(array.dtype.name) or isinstance(array, np.ma.MaskedArray):
        raise CheckpointError(
            f"{name} is a {type(array).__name__} of dtype {array.dtype}, which cannot be saved. "
            "Use plain arrays of numbers or booleans."
        )
    return Entry(name, array.dtype.name, tuple(array.shape), kind, generator), array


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

"""Arrays as consecutive `.npy` records, one at a time, with NumPy alone."""

import math
import os
import re
import tokenize
from typing import BinaryIO, NamedTuple, TypeGuard

import numpy as np
from numpy.lib import format as npy

from gridscope.arrays.backend import backend_of, get_backend
from gridscope.arrays.dtypes import DType
from gridscope.arrays.tree import Array
from gridscope.checkpoint.container import Damaged, SummingWriter
from gridscope.errors import CheckpointError

_PLAIN = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)|complex(64|128)")
# `.npy` has no names for these, so a record holds their bits as unsigned integers.
_NARROW = re.compile(r"bfloat16|float[468]_e\dm\d[a-z0-9]*|u?int[124]")
_KINDS = ("numpy", "scalar", "jax", "key")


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
        from gridscope.checkpoint import jax_records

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

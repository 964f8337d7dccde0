"""Read an index of any form that NumPy takes, and refuse the rest in the same words everywhere."""

from collections.abc import Iterator
from types import ModuleType
from typing import Any

import numpy as np

from gridscope.arrays.tree import Array
from gridscope.errors import PluginError


def index_parts(
    xp: ModuleType, index: object, shape: tuple[int, ...]
) -> Iterator[tuple[Any, int | None]]:
    """Yield each part of `index`, with the axis that it indexes if it holds integers."""
    parts = [_as_part(xp, part) for part in (index if isinstance(index, tuple) else (index,))]
    spare = len(shape) - sum(map(_axes_taken, parts))
    if spare < 0:
        raise PluginError(f"The index {index!r:.80} has too many axes for the shape {shape}.")
    axis = 0
    for part in parts:
        if is_mask(part) and part.shape != shape[axis : axis + part.ndim]:
            raise PluginError(f"A mask of shape {part.shape} does not fit the shape {shape}.")
        yield part, axis if hasattr(part, "dtype") and not is_mask(part) else None
        axis += spare if part is ... else _axes_taken(part)


def flat_indices(xp: ModuleType, index: object) -> Array:
    array = _as_part(xp, index)
    if not hasattr(array, "dtype"):
        raise PluginError(f"`scatter` takes integer indices, not {index!r:.80}. Use `set`.")
    return array


def is_mask(part: object) -> bool:
    return getattr(part, "dtype", None) == np.bool_


def _as_part(xp: ModuleType, part: Any) -> Any:
    if part is None or part is ... or isinstance(part, slice):
        return part
    if isinstance(part, int):
        return np.asarray(part)
    array = part if hasattr(part, "dtype") else xp.asarray(part)
    if array.dtype.kind not in "biu" and array.size:
        raise PluginError(
            f"An index has dtype {array.dtype}, but must hold integers. Convert it with `astype`."
        )
    return array if array.dtype.kind in "biu" else array.astype(np.int32)


def _axes_taken(part: Any) -> int:
    if part is None or part is ...:
        return 0
    return part.ndim if is_mask(part) else 1

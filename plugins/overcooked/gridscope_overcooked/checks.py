"""Checks on the plain data that callers pass."""

import contextlib
from collections.abc import Collection, Iterator, Mapping
from typing import Any, TypeGuard

import gridscope as gs
import numpy as np


@contextlib.contextmanager
def naming(layout: gs.Layout) -> Iterator[None]:
    """Put the layout's name before the message of an error in its settings."""
    try:
        yield
    except gs.ConfigError as error:
        raise gs.ConfigError(f"{layout.name}: {error}") from error


def is_whole(value: object) -> TypeGuard[int]:
    """Tell whether `value` is one whole number, of Python's or of an array library's."""
    if getattr(value, "shape", None) == ():
        value = np.asarray(value).item()
    return type(value) is int or (isinstance(value, float) and value.is_integer())


def listed(value: object, name: str) -> list[Any]:
    """Return a list, a tuple or an array as a list, and refuse anything else."""
    if getattr(value, "shape", ()) != ():
        return list(np.asarray(value).tolist())
    if not isinstance(value, Collection) or isinstance(value, str | bytes | Mapping | np.ndarray):
        raise gs.ConfigError(f"{name} must be a list, not {value!r:.80}.")
    return list(value)

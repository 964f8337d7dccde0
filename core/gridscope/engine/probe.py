"""Name the part at fault when one fails its trial, and say how to mend it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from gridscope.arrays.dtypes import narrowed
from gridscope.arrays.tree import Array, named_leaves
from gridscope.errors import ConfigError, PluginError

_TRACER_ERRORS = (
    "ConcretizationTypeError",
    "NonConcreteBooleanIndexError",
    "TracerArrayConversionError",
    "TracerIntegerConversionError",
)
_TRACER_CURE = (
    " A rule may not use Python's `if`, `and`, `or`, `int()` or NumPy on array values, since JAX "
    "traces it. Use `world.xp.where`, `&`, `|` and `world.backend.when`."
)
_WRITE_ERRORS = ("is read-only", "JAX arrays are immutable")
_WRITE_CURE = " A rule may not write to an array. Use `world.backend.set`, which returns a copy."


@contextmanager
def blaming(culprit: str) -> Iterator[None]:
    """Report whatever goes wrong inside as the fault of `culprit`."""
    try:
        yield
    except PluginError as error:
        raise PluginError(f"{culprit} is faulty: {error}") from error
    except Exception as error:
        # A scope may refuse its settings with an error of its own, but not with a failed lookup.
        if isinstance(error, ConfigError) and not isinstance(error, KeyError):
            raise
        cause = str(error).partition("\n")[0]
        raise PluginError(
            f"{culprit} failed when it was tried: {type(error).__name__}: "
            f"{cause.removesuffix('.')}.{_cure_for(error)}"
        ) from error


def _cure_for(error: Exception) -> str:
    if any(kind.__name__ in _TRACER_ERRORS for kind in type(error).__mro__):
        return _TRACER_CURE
    return _WRITE_CURE if any(words in str(error) for words in _WRITE_ERRORS) else ""


def returning_array(fn: Callable[..., Array]) -> Callable[..., Array]:
    def checked(*arguments: object) -> Array:
        value = fn(*arguments)
        if getattr(getattr(value, "dtype", None), "kind", "") not in ("b", "i", "u", "f"):
            raise PluginError(
                f"it returned {value!r:.80}, but must return an array of numbers whose first "
                "axis is the agent."
            )
        return value

    return checked


def require_same_form(result: object, expected: object, what: str) -> None:
    """Raise unless `result` has the type, fields, shapes and dtypes of `expected`."""
    if type(result) is not type(expected):
        raise PluginError(f"it returned {result!r:.60}, but must return the {what}.")
    found, wanted = dict(named_leaves(result)), dict(named_leaves(expected))
    if found.keys() != wanted.keys():
        names = ", ".join(sorted(found.keys() ^ wanted.keys()))
        raise PluginError(f"it added or removed {names}, but the {what} must keep its fields.")
    for name, leaf in found.items():
        if form_of(leaf) != form_of(wanted[name]):
            raise PluginError(
                f"it made {name} {form_of(leaf)}, but it must stay {form_of(wanted[name])}."
            )


def form_of(leaf: Array) -> str:
    leaf = leaf if hasattr(leaf, "dtype") else np.asarray(leaf)
    return f"{narrowed(leaf.dtype)} of shape {tuple(leaf.shape)}"

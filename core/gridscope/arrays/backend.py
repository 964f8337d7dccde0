"""The backend as a value: what rules need beyond the array namespace."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import numpy as np

from gridscope.arrays.checks import Message
from gridscope.arrays.tree import Array
from gridscope.errors import ConfigError, suggest

T = TypeVar("T")


class Backend(ABC):
    """Functional updates and control flow that mean the same on NumPy and JAX.

    Indices must be in range unless a method says otherwise: NumPy raises where JAX clamps.
    """

    name: str
    xp: Any

    def __repr__(self) -> str:
        return f"get_backend({self.name!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return get_backend, (self.name,)

    @abstractmethod
    def constant(self, values: Any, dtype: Any = None) -> Array:
        """Convert a table once, at build time. Without `dtype`, 64-bit values become 32-bit."""

    @abstractmethod
    def take(self, table: Array, index: Array) -> Array:
        """Return `table[index]` for non-negative indices, faster than indexing does."""

    @abstractmethod
    def set(self, array: Array, index: Any, value: Any) -> Array:
        """Return a copy of `array` with `array[index] = value`."""

    @abstractmethod
    def scatter(self, array: Array, index: Array, values: Any) -> Array:
        """Like `set` at flat, non-negative indices, leaving out those past the end.

        Entries that share an index must have the same value.
        """

    @abstractmethod
    def any(self, array: Array, axis: int | None = None) -> Array:
        """`xp.any`, but faster on the short axes that rules have."""

    @abstractmethod
    def all(self, array: Array, axis: int | None = None) -> Array:
        """`xp.all`, but faster on short axes."""

    @abstractmethod
    def sum(self, array: Array, axis: int | None = None) -> Array:
        """`xp.sum` as int32 or float32, and faster on short axes."""

    @abstractmethod
    def pad(self, array: Array, shape: Sequence[int]) -> Array:
        """Return zeros of `shape`, with `array` at the start of every axis."""

    @abstractmethod
    def join(self, pieces: Sequence[Array], dtype: Any, count: int) -> Array:
        """Flatten pieces side by side into `count` rows. A piece of length 1 goes in every row."""

    @abstractmethod
    def switch(self, index: Array, branches: Sequence[Callable[[T], T]], value: T) -> T:
        """Return `branches[index](value)`. Under vmap every branch runs."""

    @abstractmethod
    def either(self, condition: Array, if_true: Callable[[], T], if_false: Callable[[], T]) -> T:
        """Return the result of one function, chosen by a scalar. Compiled code runs both."""

    @abstractmethod
    def when(self, condition: Array, fn: Callable[[T], T], value: T, *, rare: bool = False) -> T:
        """Return `fn(value)` if the scalar `condition` holds, else `value`.

        With `rare`, compiled code skips `fn` unless some env of the batch needs it.
        """

    @abstractmethod
    def shortcut(self, needed: Callable[[], Array], fn: Callable[[], T], usual: T) -> T:
        """Return `fn()`, which the caller promises to equal `usual` if `needed()` is all zero.

        NumPy then skips the work. JAX always does it, since branching would cost more.
        """

    @abstractmethod
    def fori_loop(self, count: int, body: Callable[[Any, T], T], value: T) -> T:
        """Apply `value = body(i, value)` for i below `count`. Compile time stays flat."""

    @abstractmethod
    def while_loop(self, going: Callable[[T], Array], body: Callable[[T], T], value: T) -> T:
        """Apply `value = body(value)` as long as `going(value)`."""

    @abstractmethod
    def materialize(self, value: T) -> T:
        """Return `value`, and keep the compiler from recomputing it inside its consumers."""

    @abstractmethod
    def is_concrete(self, value: Any) -> bool:
        """Tell whether the array's values are known now, rather than being traced."""

    @abstractmethod
    def select(self, condition: Array, chosen: T, otherwise: T) -> T:
        """`xp.where` with a scalar condition, over two trees. Dtypes are those of `otherwise`."""

    # The engine's side of the backend.

    @abstractmethod
    def _raise_if(self, value: T, failed: Array, message: Message, details: Mapping[str, Any]) -> T:
        """Implement `World.check`."""

    @abstractmethod
    def _traced_once(self, fn: Callable[[Any], Array]) -> Callable[[Any], Array]:
        """Return `fn`, for a program that calls it twice and need not trace it twice."""

    @abstractmethod
    def _flat_index(self, pairs: Array, strides: Array) -> Array:
        """Return `pairs @ strides`, for two int32 strides in a NumPy array."""

    @abstractmethod
    def _tie(self, array: Array, zero: Array) -> Array:
        """Return `array`, made to depend on the zero that a check returned."""

    @abstractmethod
    def _admit(self, state: Any) -> Any:
        """Prepare a state that enters the env: this backend's arrays, with no gradient."""

    @abstractmethod
    def _adopt(self, tree: T) -> T:
        """Prepare what leaves the env likewise."""

    @abstractmethod
    def _owned(self, array: Array) -> Array:
        """Return an array that the caller may write to without harming anything."""

    @abstractmethod
    def _probe(self, fn: Callable[..., Any], *arguments: Any) -> Any:
        """Return a tree with the shapes and dtypes of `fn(*arguments)`, as cheaply as possible."""

    @abstractmethod
    def _building(self) -> AbstractContextManager[Any]:
        """Make arrays concrete, even if an env is built inside a traced function."""

    @abstractmethod
    def _key_words(self, key: Array) -> tuple[Any, Any]:
        """Return a key's two halves as 32-bit words."""

    @abstractmethod
    def _word(self, value: Any) -> Any:
        """Return an integer as a word that mixes with those of `_key_words`."""

    @abstractmethod
    def _key(self, first: Any, second: Any) -> Array:
        """Undo `_key_words`."""


def narrowed(dtype: Any) -> np.dtype[Any]:
    """Return the dtype that JAX uses by default for `dtype`: at most 32 bits wide."""
    dtype = np.dtype(dtype)
    return np.dtype(f"{dtype.kind}4") if dtype.kind in "iuf" and dtype.itemsize > 4 else dtype


def range_of(dtype: np.dtype[Any]) -> tuple[float, float]:
    """Return the least and the greatest value of `dtype`, as the bounds of a space."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (0, 1) if dtype.kind == "b" else (-np.inf, np.inf)


def get_backend(name: str) -> Backend:
    """Return the backend called "numpy" or "jax"."""
    if not isinstance(name, str) or name not in ("numpy", "jax"):
        raise ConfigError(f"There is no backend {name!r}. {suggest(name, ('numpy', 'jax'))}")
    return _load_backend(name)


@functools.cache
def _load_backend(name: str) -> Backend:
    if name == "numpy":
        from gridscope.arrays.numpy_backend import NumpyBackend

        return NumpyBackend()
    try:
        from gridscope.arrays.jax_backend import JaxBackend
    except ImportError as error:
        raise ConfigError(
            f"The JAX backend needs jax and equinox, which cannot be imported ({error}). Install "
            "gridscope with its `jax` extra, or `pip install jax equinox`, or use backend='numpy'."
        ) from error
    return JaxBackend()


def backend_of(*arrays: Any) -> Backend:
    """Return the JAX backend if any argument is a JAX array, else the NumPy one."""
    for array in arrays:
        if type(array).__module__.partition(".")[0] in ("jax", "jaxlib"):
            return _load_backend("jax")
    return _load_backend("numpy")

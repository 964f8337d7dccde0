"""The backend as a value: what rules need beyond the array namespace, and what each call means."""

import functools
import importlib.util
import operator
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from types import ModuleType
from typing import Any, NamedTuple, ParamSpec, TypeAlias, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from gridscope.arrays import branch_forms
from gridscope.arrays.checks import Message, flagging, is_trial
from gridscope.arrays.dtypes import (
    NUMPY_TYPES,
    as_compiled,
    cannot_hold,
    fitted,
    narrowed,
    range_of,
    surely_fits,
)
from gridscope.arrays.rules import AGREED, running_rules
from gridscope.arrays.tree import Array, ArrayLike, is_traced, tree_map
from gridscope.errors import ConfigError, PluginError, suggest

T = TypeVar("T")
P = ParamSpec("P")

# 32 bits of a key: a Python integer on NumPy, and a uint32 array on JAX.
Word: TypeAlias = Any

# Each backend's class, and the packages that it needs. The extra of its name installs them.
_BACKENDS = {
    "auto": ("numpy.operations:NumpyBackend", ()),
    "numpy": ("numpy.operations:NumpyBackend", ()),
    "jax": ("jax.operations:JaxBackend", ("jax", "equinox")),
    "native": ("numpy.operations:NativeBackend", ("jax", "equinox", "llvmlite")),
}
_MOST_WIDENINGS = 8
_tracing: ContextVar["Backend | None"] = ContextVar("tracing", default=None)


class Scatter(NamedTuple):
    """A fact about a traced array: `backend.scatter` made it, so only these entries are new."""

    array: Any
    places: Any
    values: Any


class RawOperations(ABC):
    """The part of a `Backend` that only the engine uses. The defaults suit known values.

    Nothing here is made to agree across backends. The caller promises that indices are in range,
    and that the results of all branches, and all turns of a loop, have one shape and dtype.
    """

    xp: Any

    @abstractmethod
    def raw_take(self, table: Array, index: ArrayLike) -> Array: ...

    def raw_windows(self, array: Array, corners: Array, shape: tuple[int, int]) -> Array:
        return np.lib.stride_tricks.sliding_window_view(array, shape)[corners[:, 0], corners[:, 1]]

    def raw_switch(self, index: Any, branches: Sequence[Callable[[T], T]], value: T) -> T:
        return branches[index](value)

    def raw_either(self, condition: Any, if_true: Callable[[], T], if_false: Callable[[], T]) -> T:
        return if_true() if condition else if_false()

    def raw_when(self, condition: Any, fn: Callable[[T], T], value: T, *, rare: bool = False) -> T:
        return fn(value) if condition else value

    def raw_shortcut(self, needed: Callable[[], Any], fn: Callable[[], T], usual: T) -> T:
        return fn()

    def raw_fori_loop(self, count: int, body: Callable[[Any, T], T], value: T) -> T:
        for index in range(count):
            value = body(index, value)
        return value

    def raw_while_loop(self, going: Callable[[T], Any], body: Callable[[T], T], value: T) -> T:
        while going(value):
            value = body(value)
        return value

    def non_negative(self, index: Array) -> Array:
        """Mark an index for `take`, `set` or `scatter`, so that JAX need not count from the end."""
        return index

    @abstractmethod
    def tally(
        self, size: int, keys: Array, values: Array, asked: Array, *, add: bool = False
    ) -> Array:
        """Return, for each of `asked`, the greatest of the values with that key, or their sum.

        Keys are from 0 to `size - 1`, and no value is negative. Where there is none, it is 0.
        Few keys are compared in pairs and many go through a table, so a crowd is never quadratic.
        """

    @abstractmethod
    def flat_index(self, pairs: Array, strides: Array) -> Array:
        """Return `pairs @ strides`, for two int32 strides in a NumPy array."""

    def argmax(self, values: Any) -> Array:
        """Return the int32 position of the first largest of a row of integers."""
        return values.argmax().astype(np.int32)

    @abstractmethod
    def raise_if(self, value: T, failed: Any, message: Message, details: Mapping[str, Any]) -> T:
        """Implement `World.check`."""

    def check_if(self, is_doubtful: ArrayLike, check: Callable[[Any], Any], zero: Array) -> Array:
        """Return `check(zero)`, a costly check that can fail only if the scalar `is_doubtful`."""
        return self.raw_when(is_doubtful, check, zero)

    def tie(self, array: Array, zero: Any) -> Array:
        """Return `array`, made to depend on the zero that a check returned."""
        return array

    def flagged(self, fn: Callable[P, T]) -> Callable[P, tuple[T, Array]]:
        """Return a function that gives `(fn(...), failed)`, and whose checks never raise.

        Compiled, it holds no callback. To learn what failed, call `fn` itself on that env's
        values, uncompiled. Put it inside `vmap`, `scan` and `jit`, not around them.
        """

        def run(*arguments: P.args, **keywords: P.kwargs) -> tuple[T, Array]:
            with flagging(self._trace()) as flag:
                result = fn(*arguments, **keywords)
            return result, self.xp.asarray(flag.failed)

        return run

    def _trace(self) -> object:
        """Return a value that is equal only within one trace, which a flag cannot leave."""
        return self

    def building(self) -> AbstractContextManager[object]:
        """Make arrays concrete, even if an env is built inside a traced function."""
        return nullcontext()

    @abstractmethod
    def probe(self, fn: Callable[..., T], *arguments: object) -> T:
        """Return a tree with the shapes and dtypes of `fn(*arguments)`. No check fires."""

    def traced_once(self, fn: Callable[[T], Array]) -> Callable[[T], Array]:
        """Return `fn`, for a program that calls it twice and need not trace it twice."""
        return fn

    def remembering(self, fn: Callable[..., Array]) -> Callable[..., Array]:
        """Return a pure function of arrays of fixed forms, which may reuse its last result."""
        return fn

    def entry(self, fn: Callable[P, T]) -> Callable[P, T]:
        """Return `fn` as callers may use it, whatever settings they have given the library."""
        return fn

    @abstractmethod
    def admit(self, state: T) -> T:
        """Return a state in this backend's arrays, with no gradient."""

    def owned(self, array: Array) -> Array:
        """Return an array that the caller may write to without harming anything."""
        return array

    def read_only(self, tree: T) -> T:
        """Return a tree whose arrays a rule cannot write to. JAX's are so already."""
        return tree

    def locked(self, state: T, previous: T) -> T:
        """Likewise, for a state that rules have made from a read-only one."""
        return state

    @abstractmethod
    def key_words(self, key: Array) -> tuple[Word, Word]:
        """Return a random key's two halves."""

    @abstractmethod
    def word(self, value: ArrayLike) -> Word:
        """Return an integer as a word that mixes with those of `key_words`."""

    @abstractmethod
    def key(self, first: Word, second: Word) -> Array:
        """Undo `key_words`."""


class Backend(RawOperations):
    """Functional updates and control flow that mean the same on every backend.

    **Indices.** A negative index counts from the end. One that is still out of range reads the
    nearest entry, and writes nothing. Entries that are written to one place must be equal.

    **Written values** are converted to the array's dtype, as `astype` converts them. In the
    rules of an env with checks, a number that an integer dtype cannot hold is an error.

    **Branches and loops** return the narrowest dtype, of at most 32 bits, that holds all their
    possible results, broadcast to one shape. A Python number takes the dtype of the arrays in
    the other cases, if it fits. Results that differ in structure raise `PluginError`. A condition
    is one value, and true if it is not zero. Branches must be pure: one that is not taken may
    run all the same, though its checks never fire.

    Attributes:
        name: "numpy", "jax" or "native".
        xp: the functions of `numpy` or `jax.numpy`, made to agree.
    """

    name: str
    xp: Any

    def __repr__(self) -> str:
        return f"get_backend({self.name!r})"

    def __reduce__(self) -> tuple[object, ...]:
        return get_backend, (self.name,)

    @abstractmethod
    def constant(self, values: object, dtype: DTypeLike | None = None) -> Array:
        """Convert a table once, at build time.

        Without `dtype`, 64-bit values become 32-bit, and integers that do not fit are refused.
        Only NumPy can keep a 64-bit `dtype`.
        """

    @abstractmethod
    def take(self, table: Array, index: ArrayLike) -> Array:
        """Return the rows `table[index]`, for one integer or an array of them."""

    def windows(self, array: Array, corners: Array, shape: tuple[int, int]) -> Array:
        """Cut a block of `shape` from a 2D array at each (row, column) of `corners`, (n, 2).

        A block that would stick out is moved inside. Rows are copied whole, which is several times
        as quick as `take` of each entry.
        """
        last = np.subtract(np.shape(array), shape) if np.ndim(array) == len(shape) == 2 else -1
        if np.min(last) < 0 or np.shape(corners)[1:] != (2,) or kind_of(corners) not in "iu":
            raise PluginError(
                f"`windows` cannot cut {shape} from shape {np.shape(array)} at corners of shape "
                f"{np.shape(corners)}. Give a 2D array that is no smaller, and (n, 2) integers."
            )
        if getattr(corners, "dtype", None) == np.uint32:
            corners = self.xp.minimum(corners, np.uint32(2**31 - 1)).astype(np.int32)
        return self.raw_windows(array, self.xp.clip(corners, 0, last.astype(np.int32)), shape)

    @abstractmethod
    def set(self, array: Array, index: object, value: ArrayLike) -> Array:
        """Return a copy of `array` with `array[index] = value`, for any index that NumPy takes.

        Of several writes to one place, the last wins.
        """

    @abstractmethod
    def scatter(self, array: Array, index: ArrayLike, values: ArrayLike) -> Array:
        """Like `set`, for one integer or an array of them that index the flattened array."""

    @abstractmethod
    def any(self, array: Array, axis: int | None = None) -> Array:
        """`xp.any`, but faster on the short axes that rules have."""

    @abstractmethod
    def all(self, array: Array, axis: int | None = None) -> Array:
        """`xp.all`, but faster on short axes."""

    @abstractmethod
    def sum(self, array: Array, axis: int | None = None) -> Array:
        """`xp.sum` as float32 for floats and int32 for all else, and faster on short axes."""

    @abstractmethod
    def pad(self, array: Array, shape: Sequence[int]) -> Array:
        """Return zeros of `shape`, with `array`, which must fit, at the start of every axis."""

    @abstractmethod
    def join(self, pieces: Sequence[Array], dtype: DTypeLike, count: int) -> Array:
        """Flatten pieces side by side into `count` rows. A piece of length 1 goes in every row."""

    @abstractmethod
    def select(self, condition: ArrayLike, chosen: T, otherwise: T) -> T:
        """`xp.where` with a scalar condition, over two trees.

        Dtypes are those of `otherwise`, unless that would turn floats into integers or numbers
        into booleans.
        """

    def materialize(self, value: T) -> T:
        """Return `value`, and keep the compiler from recomputing it inside its consumers."""
        return value

    def is_concrete(self, value: object) -> bool:
        """Tell whether the array's values are known now, rather than being traced."""
        return not is_traced(value)

    def switch(self, index: ArrayLike, branches: Sequence[Callable[[T], T]], value: T) -> T:
        """Return `branches[index](value)`. On JAX every branch runs."""
        if not branches or np.shape(index) != () or kind_of(index) not in "biu":
            raise PluginError(
                f"`switch` takes one integer and at least one branch, not {index!r:.60} and "
                f"{len(branches)} branches."
            )
        convert = self._converter("switch", branches, value)
        if convert:
            branches = [_then(branch, convert) for branch in branches]
        number = self.take(np.arange(len(branches), dtype=np.int32), index)
        return self.raw_switch(number, branches, value)

    def either(
        self, condition: ArrayLike, if_true: Callable[[], T], if_false: Callable[[], T]
    ) -> T:
        """Return the result of one function, chosen by a scalar. On JAX both run."""
        if convert := self._converter("either", (if_false, if_true)):
            if_true, if_false = _then(if_true, convert), _then(if_false, convert)
        return self.raw_either(_one(condition, "either"), if_true, if_false)

    def when(
        self, condition: ArrayLike, fn: Callable[[T], T], value: T, *, rare: bool = False
    ) -> T:
        """Return `fn(value)` if the scalar `condition` holds, else `value`.

        With `rare`, JAX skips `fn` for the envs of a batch that do not need it, where it can.
        """
        condition = _one(condition, "when")
        if convert := self._converter("when", (fn,), value, or_else=(value,)):
            given = value
            return self.raw_when(condition, lambda _: convert(fn(given)), convert(given), rare=rare)
        return self.raw_when(condition, fn, value, rare=rare)

    def shortcut(self, needed: Callable[[], ArrayLike], fn: Callable[[], T], usual: T) -> T:
        """Return `fn()`, which the caller promises to equal `usual` if `needed()` is all zero.

        NumPy and native code then skip the work. JAX always does it, since branching costs more.
        """
        if convert := self._converter("shortcut", (fn,), or_else=(usual,)):
            fn, usual = _then(fn, convert), convert(usual)
        return self.raw_shortcut(needed, fn, usual)

    def fori_loop(self, count: int, body: Callable[[Any, T], T], value: T) -> T:
        """Apply `value = body(i, value)` for i below `count`. Compile time stays flat."""
        convert, value = self._carried("fori_loop", body, value, 0)
        return self.raw_fori_loop(count, _then(body, convert) if convert else body, value)

    def while_loop(self, going: Callable[[T], ArrayLike], body: Callable[[T], T], value: T) -> T:
        """Apply `value = body(value)` as long as `going(value)`."""
        convert, value = self._carried("while_loop", body, value)
        if is_trial():
            # A loop in a branch that is not taken might never end.
            return value
        return self.raw_while_loop(going, _then(body, convert) if convert else body, value)

    def _written(self, array: Array, index: Any, value: Any, *, is_flat: bool = False) -> Any:
        """Return `value`, tied to a check that the entries that `set` or `scatter` stores fit."""
        dtype, checker = array.dtype, running_rules().checker
        if not checker or getattr(value, "dtype", None) is dtype or dtype.kind not in "iu":
            return value
        if surely_fits(value, dtype):
            return value

        def stored(failed: Any) -> Array:
            places = flat_indices(self.xp, index) if is_flat else index
            if not is_mask(places) and (is_flat or isinstance(places, int) or _is_one(places)):
                size = array.size if is_flat else len(array)
                places = self.xp.asarray(places).astype(np.int32)
                return failed & (places >= -size) & (places < size)
            write = self.scatter if is_flat else self.set
            return failed & self.any(write(self.xp.zeros(array.shape, bool), index, failed))

        if not np.can_cast(getattr(value, "dtype", dtype), dtype):
            # XLA would compute it once for the check, and again for the write.
            value = self.materialize(value)
        given = as_compiled(value, dtype)
        if isinstance(given, list | tuple):
            given = (self.xp if is_traced(given) else np).asarray(given)
        describe = _misfit("scatter" if is_flat else "set", array)
        return fitted(checker, value, given, dtype, describe, stored)

    def _selected(self, condition: Any, chosen: T, otherwise: T) -> T:
        """Return `chosen`, tied to a check that, if taken, it fits the dtypes of `otherwise`."""
        if not (checker := running_rules().checker):
            return chosen

        def taken(failed: Any) -> Array:
            return self.xp.logical_and(failed, condition)

        def checked(old: Any, new: Any) -> object:
            if new is old or not hasattr(old, "dtype") or kind_of(new) not in "iu":
                return new
            given, describe = as_compiled(new, old.dtype), _misfit("select", old)
            return fitted(checker, new, given, old.dtype, describe, taken)

        return tree_map(checked, otherwise, chosen)

    def _converter(
        self,
        what: str,
        branches: Sequence[Callable[..., T]],
        *arguments: object,
        or_else: Sequence[T] = (),
    ) -> Callable[[T], T] | None:
        place = branch_forms.place_of(*branches)
        if running_rules().places.get(place) is AGREED:
            return None
        cases = [functools.partial(_itself, value) for value in or_else]
        cases += [functools.partial(branch, *arguments) for branch in branches]
        return branch_forms.converter(self, what, place, cases)

    def _carried(
        self, what: str, body: Callable[..., T], value: T, *leading: object
    ) -> tuple[Callable[[T], T] | None, T]:
        """Widen a loop's value until a turn keeps its form. Return the converter and the value."""
        place = branch_forms.place_of(body)
        if running_rules().places.get(place) is AGREED:
            return None, value
        for _ in range(_MOST_WIDENINGS):
            cases = functools.partial(_itself, value), functools.partial(body, *leading, value)
            convert = branch_forms.converter(self, what, place, cases)
            if convert is None or branch_forms.is_same(widened := convert(value), value):
                return convert, value
            place, value = place and (place, "widened"), widened
        raise PluginError(f"Each turn of `{what}` makes its value larger. Keep its shapes fixed.")


def _is_one(index: object) -> bool:
    return getattr(index, "shape", None) == ()


def _misfit(method: str, array: Array) -> Callable[[object], str]:
    name = f"The array given to `backend.{method}`, of shape {array.shape},"
    return functools.partial(cannot_hold, name, array.dtype)


def _itself(value: T) -> T:
    return value


def _then(fn: Callable[..., T], convert: Callable[[T], T]) -> Callable[..., T]:
    return lambda *arguments: convert(fn(*arguments))


def _one(condition: Any, what: str) -> ArrayLike:
    shape = getattr(condition, "shape", ())
    if shape and condition.size != 1:
        raise PluginError(
            f"The condition of `{what}` has shape {shape}, but must be one value. Use "
            "`backend.any` or `backend.all` on it, or `xp.where` to choose entry by entry."
        )
    return condition.reshape(()) if shape else condition


def kind_of(value: object) -> str:
    """Return NumPy's letter for the kind of an array or a number."""
    dtype = getattr(value, "dtype", None)
    return getattr(np.asarray(value).dtype if dtype is None else dtype, "kind", "O")


def table_of(values: object, dtype: DTypeLike | None) -> Array:
    """Implement `Backend.constant` in NumPy."""
    if dtype is not None:
        return np.array(values, dtype)
    table = np.asarray(values)
    low, high = range_of(narrow := narrowed(table.dtype))
    if narrow != table.dtype and narrow.kind != "f" and ((table < low) | (table > high)).any():
        raise PluginError(
            f"A constant has values from {table.min()} to {table.max()}, which {narrow} cannot "
            "hold. Pass a `dtype` that can, such as uint32 or float32."
        )
    return table.astype(narrow)


def check_taken(table: Array, index: ArrayLike) -> None:
    # NumPy cuts a single float down to an integer.
    kinds = "biu" if np.ndim(index) else "biuf"
    if kind_of(index) not in kinds or not np.ndim(table) or (np.size(index) and not len(table)):
        raise PluginError(
            f"`take` needs integer indices and a table with rows, but has {index!r:.60} and a "
            f"table of shape {np.shape(table)}."
        )


def check_padding(array: Array, shape: Sequence[int]) -> None:
    if array.ndim != len(shape) or True in map(operator.gt, array.shape, shape):
        raise PluginError(f"An array of shape {array.shape} cannot be padded to {tuple(shape)}.")


def get_backend(name: str) -> Backend:
    """Return the backend called "numpy", "jax" or "native". That of "auto" is NumPy's."""
    if not isinstance(name, str) or name not in _BACKENDS:
        raise ConfigError(f"There is no backend {name!r}. {suggest(name, _BACKENDS)}")
    return _load_backend("numpy" if name == "auto" else name)


def is_installed(name: str) -> bool:
    """Tell whether there is such a backend, and its packages, without importing them."""
    return name in _BACKENDS and all(map(importlib.util.find_spec, _BACKENDS[name][1]))


@functools.cache
def _load_backend(name: str) -> Backend:
    location, packages = _BACKENDS[name]
    try:
        for package in packages:
            __import__(package)
        backend_class = pkgutil.resolve_name(f"gridscope.backends.{location}")
    except ImportError as error:
        raise ConfigError(
            f"The {name.replace('jax', 'JAX')} backend needs {', '.join(packages)}, which "
            f"cannot be imported ({error}). "
            f"Install gridscope with its `{name}` extra, or `pip install {' '.join(packages)}`, "
            "or use backend='numpy'."
        ) from error
    return backend_class()


def backend_of(*arrays: object) -> Backend:
    """Return the JAX backend if any argument is a JAX array, else the NumPy one."""
    if tracing := _tracing.get():
        return tracing
    if not NUMPY_TYPES.issuperset(map(type, arrays)):
        for array in arrays:
            if type(array).__module__.partition(".")[0] in ("jax", "jaxlib"):
                return _load_backend("jax")
    return _load_backend("numpy")


@contextmanager
def tracing_with(backend: Backend) -> Iterator[None]:
    """Make `backend_of` give `backend` for any array, while rules are traced for it."""
    token = _tracing.set(backend)
    try:
        yield
    finally:
        _tracing.reset(token)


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
    array = part if hasattr(part, "dtype") else (xp if is_traced(part) else np).asarray(part)
    if array.dtype.kind not in "biu" and array.size:
        raise PluginError(
            f"An index has dtype {array.dtype}, but must hold integers. Convert it with `astype`."
        )
    return array if array.dtype.kind in "biu" else array.astype(np.int32)


def _axes_taken(part: Any) -> int:
    if part is None or part is ...:
        return 0
    return part.ndim if is_mask(part) else 1

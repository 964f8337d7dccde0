"""The operations on which rules are traced for the compiler."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import DTypeLike

from gridscope.arrays import checks
from gridscope.arrays.backend import (
    Backend,
    Scatter,
    Word,
    check_padding,
    get_backend,
    kind_of,
    table_of,
    tracing_with,
)
from gridscope.arrays.checks import Message
from gridscope.arrays.dtypes import narrowed
from gridscope.arrays.rules import noted
from gridscope.arrays.tree import Array, ArrayLike, is_traced, tree_map
from gridscope.backends import xp
from gridscope.backends.jax import operations
from gridscope.backends.jax.internals import is_tracing
from gridscope.backends.jax.operations import JaxBackend
from gridscope.backends.native.compiler import graph
from gridscope.backends.native.compiler.code import SMALL
from gridscope.backends.native.compiler.graph import fail_if
from gridscope.backends.native.compiler.kernel import require_supported

T = TypeVar("T")
P = ParamSpec("P")

_ARRAY_METHODS = ("take", "set", "scatter", "any", "all", "sum", "pad", "join", "select")


# Arrays for building an env that will be traced, without JAX ever computing anything.
#
# JAX's first computation starts all its devices: it takes most of a GPU's memory, and starts
# threads that make forking unsafe. So outside a trace, NumPy does the work in its place.


def _jax_s_if_traced(name: str) -> Callable[..., Any]:
    def method(table: np.ndarray, *arguments: Any, **keywords: Any) -> Any:
        if is_traced((arguments, keywords)):
            return getattr(jnp.asarray(table), name)(*arguments, **keywords)
        return getattr(np.ndarray, name)(table, *arguments, **keywords)

    return method


class Table(np.ndarray):
    """A known array that, like JAX's own, can be indexed by traced ones."""

    __getitem__, take, dot, clip, searchsorted, choose = map(
        _jax_s_if_traced, ("__getitem__", "take", "dot", "clip", "searchsorted", "choose")
    )

    def _make_a_new_array(self, other: object) -> Any:
        return NotImplemented

    __iadd__ = __isub__ = __imul__ = __itruediv__ = __ifloordiv__ = _make_a_new_array
    __imod__ = __iand__ = __ior__ = __ixor__ = __ilshift__ = __irshift__ = _make_a_new_array

    @property
    def at(self) -> Any:
        return jnp.asarray(self).at


def as_tables(tree: T) -> T:
    return tree_map(lambda leaf: leaf.view(Table) if type(leaf) is np.ndarray else leaf, tree)


def traced_or(eager: Callable[..., Any], traced: Callable[P, T]) -> Callable[P, T]:
    """Return a function that is `traced` inside a trace, and `eager` outside."""

    def call(*arguments: P.args, **keywords: P.kwargs) -> T:
        if is_tracing():
            return traced(*arguments, **keywords)
        return as_tables(eager(*arguments, **keywords))

    return call


class _Either:
    """A function, scalar type or ufunc that both libraries have."""

    def __init__(self, eager: Any, traced: Any) -> None:
        self._call, self._traced = traced_or(eager, traced), traced

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self._call(*arguments, **keywords)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._traced, name)


class Namespace(ModuleType):
    """JAX's `xp` inside a trace, and NumPy's outside."""

    def __init__(self, eager: ModuleType = xp.XP, traced: ModuleType = operations.XP) -> None:
        super().__init__(traced.__name__)
        self._find = functools.partial(_member, eager, traced)

    def __getattr__(self, name: str) -> Any:
        setattr(self, name, found := self._find(name))
        return found


def _member(numpy: ModuleType, jax_numpy: ModuleType, name: str) -> Any:
    traced = getattr(jax_numpy, name)
    eager = getattr(numpy, name, traced)
    if isinstance(traced, ModuleType):
        return Namespace(eager, traced)
    is_class = isinstance(traced, type) and not hasattr(traced, "dtype")
    return traced if eager is traced or is_class or not callable(traced) else _Either(eager, traced)


# The backend on which rules are traced for the compiler.
#
# It is JAX's, less what serves XLA and `vmap`: branches are real, and a failed check ends the call.


class TracingBackend(JaxBackend):
    xp = Namespace()
    # XLA's forms of these would only slow the compiler's code.
    argmax, check_if, materialize = Backend.argmax, Backend.check_if, Backend.materialize

    def __init__(self) -> None:
        for name in (*_ARRAY_METHODS, "windows"):
            setattr(self, name, traced_or(getattr(get_backend("numpy"), name), getattr(self, name)))

    def raw_take(self, table: Array, index: Any) -> Array:
        if is_traced((table, index)):
            return super().raw_take(table, index)
        return as_tables(np.asarray(table).take(index, 0, mode="clip"))

    def raw_switch(self, index: Any, branches: Sequence[Callable[[T], T]], value: T) -> T:
        if not is_traced(index):
            return branches[int(index)](value)
        return _branch(index, [functools.partial(branch, value) for branch in branches])

    def raw_either(self, condition: Any, if_true: Callable[[], T], if_false: Callable[[], T]) -> T:
        if not is_traced(condition):
            return if_true() if condition else if_false()
        return _branch(lax.convert_element_type(condition, bool), [if_false, if_true])

    def raw_when(self, condition: Any, fn: Callable[[T], T], value: T, *, rare: bool = False) -> T:
        return self.raw_either(condition, lambda: fn(value), lambda: value)

    def raw_shortcut(self, needed: Callable[[], ArrayLike], fn: Callable[[], T], usual: T) -> T:
        return self.raw_either(_any(needed()), fn, lambda: usual)

    def raw_fori_loop(self, count: int, body: Callable[[Any, T], T], value: T) -> T:
        if is_traced(count) or (count > 1 and is_tracing()):
            return lax.fori_loop(0, count, body, value)
        return Backend.raw_fori_loop(self, count, body, value)

    def raw_while_loop(self, going: Callable[[T], Any], body: Callable[[T], T], value: T) -> T:
        if is_tracing():
            return lax.while_loop(lambda current: jnp.any(going(current)), body, value)
        return Backend.raw_while_loop(self, going, body, value)

    def raise_if(self, value: T, failed: Any, message: Message, details: Mapping[str, Any]) -> T:
        if not is_tracing():
            return super().raise_if(value, failed, message, details)
        if is_traced(failed) or np.any(failed):
            fail_if(_any(failed))
        return value

    @contextlib.contextmanager
    def building(self) -> Iterator[None]:
        with super().building(), tracing_with(BACKEND), np.errstate(over="ignore"):
            yield

    def probe(self, fn: Callable[..., T], *arguments: object) -> T:
        if is_tracing():
            return super().probe(fn, *arguments)
        with checks.flagging():
            block, result = graph.trace(fn, *arguments)
            require_supported(block)
        return result

    def traced_once(self, fn: Callable[[T], Array]) -> Callable[[T], Array]:
        return traced_or(fn, jax.jit(lambda value: fn(value), inline=True))

    def entry(self, fn: Callable[P, T]) -> Callable[P, T]:
        def run(*arguments: P.args, **keywords: P.kwargs) -> T:
            with tracing_with(BACKEND):
                return fn(*arguments, **keywords)

        return run

    def admit(self, state: T) -> T:
        return as_tables(state)

    def key_words(self, key: Array) -> tuple[Word, Word]:
        first, second = jnp.unstack(key) if is_tracing() else key
        return first, second

    def key(self, first: Word, second: Word) -> Array:
        return self.xp.stack([first, second])

    def constant(self, values: object, dtype: DTypeLike | None = None) -> Array:
        table = np.asarray(table_of(values, dtype))
        table = table.astype(narrowed(table.dtype), copy=False)
        table.flags.writeable = False
        return table.view(Table)

    def set(self, array: Array, index: object, value: ArrayLike) -> Array:
        is_one_entry = (
            np.ndim(array) == 1 and getattr(index, "shape", None) == np.shape(value) == ()
        )
        if is_one_entry and kind_of(index) in "iu":
            value = self._written(array, index, value)
            return self.scatter(array, index, _as_dtype(value, array.dtype))
        return super().set(array, index, value)

    def scatter(self, array: Array, index: Any, values: ArrayLike) -> Array:
        if array.size <= SMALL or getattr(index, "dtype", None) != np.int32:
            return super().scatter(array, index, values)
        values = _as_dtype(self._written(array, index, values, is_flat=True), array.dtype)
        result = jnp.ravel(array).at[index].set(values, mode="drop").reshape(array.shape)
        return noted(result, Scatter(array, index, values))

    def _writes_in_order(self) -> bool:
        return True

    def _largest_masked_copy(self) -> int:
        return 64

    def any(self, array: Array, axis: int | None = None) -> Array:
        return jnp.any(jnp.asarray(array), axis)

    def all(self, array: Array, axis: int | None = None) -> Array:
        return jnp.all(jnp.asarray(array), axis)

    def sum(self, array: Array, axis: int | None = None) -> Array:
        return jnp.sum(array, axis, jnp.float32 if array.dtype.kind == "f" else jnp.int32)

    def pad(self, array: Array, shape: Sequence[int]) -> Array:
        check_padding(array, shape)
        edges = [(0, full - own, 0) for full, own in zip(shape, array.shape, strict=True)]
        return lax.pad(array, np.zeros((), array.dtype), edges)

    def join(self, pieces: Sequence[Array], dtype: DTypeLike, count: int) -> Array:
        rows = [piece.reshape(len(piece), -1).astype(narrowed(dtype)) for piece in pieces]
        return lax.concatenate([jnp.broadcast_to(row, (count, row.shape[1])) for row in rows], 1)


def _as_dtype(values: ArrayLike, dtype: DTypeLike) -> Array:
    return (jnp if is_traced(values) else np).asarray(values).astype(dtype)


def _any(values: Any) -> Any:
    if not is_traced(values):
        return np.any(values)
    truth = lax.convert_element_type(values, bool)
    return lax.reduce_or(truth, range(truth.ndim)) if truth.ndim else truth


def _branch(index: Array, branches: Sequence[Callable[[], T]]) -> T:
    """Run one branch. A leaf that all of them return comes back as the very same object."""
    outcomes: list[tuple[list[Any], Any]] = []

    def traced(branch: Callable[[], T]) -> Callable[[], list[Array]]:
        def run() -> list[Array]:
            leaves, _ = outcome = jax.tree.flatten(branch())
            outcomes.append(outcome)
            return list(map(cast_like, outcomes[0][0], leaves))

        return run

    merged = lax.switch(lax.convert_element_type(index, np.int32), list(map(traced, branches)))
    cases = zip(merged, *(leaves for leaves, _ in outcomes), strict=True)
    return outcomes[0][1].unflatten(
        [own[0] if all(leaf is own[0] for leaf in own) else new for new, *own in cases]
    )


def cast_like(old: Any, new: Any) -> Array:
    """Give a result the dtype and the shape of what it replaces."""
    if new is old:
        return new
    form = jax.typeof(old)
    if getattr(new, "dtype", None) != form.dtype:
        new = lax.convert_element_type(new, form.dtype)
    return new if new.shape == form.shape else jnp.broadcast_to(new, form.shape)


BACKEND = TracingBackend()

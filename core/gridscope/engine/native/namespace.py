"""Arrays for building an env that will be traced, without JAX ever computing anything.

JAX's first computation starts all its devices: it takes most of a GPU's memory, and starts
threads that make forking unsafe. So outside a trace, NumPy does the work in its place.
"""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any, ParamSpec, TypeVar

import jax.numpy as jnp
import numpy as np

from gridscope.arrays import jax_runtime, numpy_xp
from gridscope.arrays.jax_internals import is_tracing
from gridscope.arrays.tree import is_traced, tree_map

T = TypeVar("T")
P = ParamSpec("P")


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

    def __init__(
        self, eager: ModuleType = numpy_xp.XP, traced: ModuleType = jax_runtime.XP
    ) -> None:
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

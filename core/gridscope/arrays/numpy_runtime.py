"""The engine's side of NumPy, where control flow is Python's own."""

import contextlib
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ParamSpec, TypeVar

import numpy as np

from gridscope.arrays import checks
from gridscope.arrays.checks import Message
from gridscope.arrays.dtypes import NUMPY_TYPES
from gridscope.arrays.numpy_xp import XP
from gridscope.arrays.read_only import read_only, watching
from gridscope.arrays.runtime import Runtime, Word
from gridscope.arrays.ties import refusing_unstable_ties
from gridscope.arrays.tree import Array, ArrayLike, is_traced, tree_map
from gridscope.errors import StepError

T = TypeVar("T")
P = ParamSpec("P")

_BOOL = np.dtype(bool)
# For one index, brackets are several times quicker than `take`. For an array they are slower.
ONE_INDEX = {int, np.int16, np.int32, np.int64}
_ONE_COUNT = {bool, np.bool_, *ONE_INDEX}


class NumpyRuntime(Runtime):
    xp = XP

    def take(self, table: Array, index: Any) -> Array:
        return table[index] if type(index) in ONE_INDEX else table.take(index, 0)

    def non_negative(self, index: Array) -> Array:
        return index

    # A step makes dozens of these calls, so the simplest are C functions.
    flat_index: Any = staticmethod(np.ndarray.dot)
    owned: Any = staticmethod(operator.methodcaller("copy"))
    read_only: Any = staticmethod(read_only)

    def argmax(self, values: Any) -> Array:
        return values.argmax().astype(np.int32)

    def switch(self, index: Any, branches: Sequence[Callable[[T], T]], value: T) -> T:
        return branches[index](value)

    def either(
        self, condition: ArrayLike, if_true: Callable[[], T], if_false: Callable[[], T]
    ) -> T:
        return if_true() if condition else if_false()

    def when(
        self, condition: ArrayLike, fn: Callable[[T], T], value: T, *, rare: bool = False
    ) -> T:
        return fn(value) if condition else value

    def shortcut(self, needed: Callable[[], Any], fn: Callable[[], T], usual: T) -> T:
        counts = needed()
        if type(counts) is np.ndarray:
            counts = counts.tobytes().lstrip(b"\0")
        elif type(counts) not in _ONE_COUNT:
            counts = has_true(counts)
        return fn() if counts else usual

    def fori_loop(self, count: int, body: Callable[[int, T], T], value: T) -> T:
        for index in range(count):
            value = body(index, value)
        return value

    def while_loop(self, going: Callable[[T], ArrayLike], body: Callable[[T], T], value: T) -> T:
        while going(value):
            value = body(value)
        return value

    def raise_if(
        self, value: T, failed: ArrayLike, message: Message, details: Mapping[str, ArrayLike]
    ) -> T:
        if has_true(failed):
            if flag := checks.current_flag():
                flag.failed = True
            else:
                checks.fail(checks.describe_failure(failed, message, details))
        return value

    def tie(self, array: Array, zero: ArrayLike) -> Array:
        return array

    def trace(self) -> object:
        return self

    def building(self) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext()

    def probe(self, fn: Callable[..., T], *arguments: object) -> T:
        # Branches, which take no arguments, are tried in the middle of steps.
        with checks.flagging(), refusing_unstable_ties() if arguments else contextlib.nullcontext():
            return watching(fn)(*arguments)

    def traced_once(self, fn: Callable[[T], Array]) -> Callable[[T], Array]:
        return fn

    def entry(self, fn: Callable[P, T]) -> Callable[P, T]:
        return fn

    def admit(self, state: T) -> T:
        if NUMPY_TYPES.issuperset(map(type, vars(state).values())):
            return state
        if is_traced(state):
            raise StepError("Only the JAX backend can be traced by JAX. Use backend='jax'.")
        return tree_map(np.asarray, state)

    # Words are Python integers: faster than NumPy's scalars, and silent about overflow.

    def key_words(self, key: Array) -> tuple[Word, Word]:
        first, second = np.asarray(key).tolist()
        return first, second

    def word(self, value: Any) -> Word:
        return int(value) & 0xFFFFFFFF

    def key(self, first: Word, second: Word) -> Array:
        return np.array((first, second), np.uint32)


def has_true(array: Any) -> bool:
    # On the small arrays of a step, this is several times quicker than NumPy's own `any`.
    if getattr(array, "dtype", None) is not _BOOL:
        array = np.asarray(array, bool)
    return 1 in array.tobytes()

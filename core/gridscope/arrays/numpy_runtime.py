"""The engine's side of NumPy, where control flow is Python's own."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ParamSpec, TypeVar

import numpy as np

from gridscope.arrays import checks
from gridscope.arrays.checks import Message
from gridscope.arrays.runtime import Runtime, Word
from gridscope.arrays.tree import Array, ArrayLike, is_traced, tree_map
from gridscope.errors import StepError

T = TypeVar("T")
P = ParamSpec("P")

_OWN_TYPES = {np.ndarray, *np.sctypeDict.values(), dict, tuple, int, str, bool, type(None)}


class NumpyRuntime(Runtime):
    xp = np

    def take(self, table: Array, index: Any) -> Array:
        return table.take(index, 0)

    def flat_index(self, pairs: Array, strides: Array) -> Array:
        return pairs.dot(strides)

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

    def shortcut(self, needed: Callable[[], ArrayLike], fn: Callable[[], T], usual: T) -> T:
        return fn() if has_true(needed()) else usual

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
        with checks.flagging():
            return fn(*arguments)

    def traced_once(self, fn: Callable[[T], Array]) -> Callable[[T], Array]:
        return fn

    def entry(self, fn: Callable[P, T]) -> Callable[P, T]:
        return fn

    def admit(self, state: T) -> T:
        if _OWN_TYPES.issuperset(map(type, vars(state).values())):
            return state
        if is_traced(state):
            raise StepError("Only the JAX backend can be traced by JAX. Use backend='jax'.")
        return tree_map(np.asarray, state)

    def owned(self, array: Array) -> Array:
        return array.copy()

    # Words are Python integers: faster than NumPy's scalars, and silent about overflow.

    def key_words(self, key: Array) -> tuple[Word, Word]:
        first, second = np.asarray(key).tolist()
        return first, second

    def word(self, value: Any) -> Word:
        return int(value) & 0xFFFFFFFF

    def key(self, first: Word, second: Word) -> Array:
        return np.array((first, second), np.uint32)


def has_true(array: ArrayLike) -> bool:
    # On the small arrays of a step, this is several times quicker than NumPy's own `any`.
    return 1 in np.asarray(array, bool).tobytes()

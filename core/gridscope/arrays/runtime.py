"""The engine's side of a backend: raw control flow, checks, and the way in and out of an env."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from types import ModuleType
from typing import Any, ParamSpec, TypeAlias, TypeVar

from gridscope.arrays.checks import Message, flagging
from gridscope.arrays.tree import Array, ArrayLike

T = TypeVar("T")
P = ParamSpec("P")

# 32 bits of a key: a Python integer on NumPy, and a uint32 array on JAX.
Word: TypeAlias = Any


class Runtime(ABC):
    """What the engine needs of an array library. Plugins get a `Backend`, which builds on this.

    Nothing here is made to agree across backends. The caller promises that indices are in range,
    and that the results of all branches, and all turns of a loop, have one shape and dtype.
    """

    xp: ModuleType

    @abstractmethod
    def take(self, table: Array, index: ArrayLike) -> Array:
        """Return `table[index]` for indices from 0 to `len(table) - 1`."""

    @abstractmethod
    def non_negative(self, index: Array) -> Array:
        """Mark an index that the engine made, so that JAX need not count it from the end.

        The result is only for `take`, `set` or `scatter`.
        """

    @abstractmethod
    def flat_index(self, pairs: Array, strides: Array) -> Array:
        """Return `pairs @ strides`, for two int32 strides in a NumPy array."""

    @abstractmethod
    def argmax(self, values: Array) -> Array:
        """Return the int32 position of the first largest of a row of integers."""

    # Control flow, as `Backend` describes it.

    @abstractmethod
    def switch(self, index: ArrayLike, branches: Sequence[Callable[[T], T]], value: T) -> T: ...

    @abstractmethod
    def either(
        self, condition: ArrayLike, if_true: Callable[[], T], if_false: Callable[[], T]
    ) -> T: ...

    @abstractmethod
    def when(
        self, condition: ArrayLike, fn: Callable[[T], T], value: T, *, rare: bool = False
    ) -> T: ...

    @abstractmethod
    def shortcut(self, needed: Callable[[], ArrayLike], fn: Callable[[], T], usual: T) -> T: ...

    @abstractmethod
    def fori_loop(self, count: int, body: Callable[[Any, T], T], value: T) -> T: ...

    @abstractmethod
    def while_loop(
        self, going: Callable[[T], ArrayLike], body: Callable[[T], T], value: T
    ) -> T: ...

    # Checks.

    @abstractmethod
    def raise_if(
        self, value: T, failed: ArrayLike, message: Message, details: Mapping[str, ArrayLike]
    ) -> T:
        """Implement `World.check`."""

    def check_if(self, is_doubtful: ArrayLike, check: Callable[[Any], Any], zero: Array) -> Array:
        """Return `check(zero)`, a costly check that can fail only if the scalar `is_doubtful`."""
        return self.when(is_doubtful, check, zero)

    @abstractmethod
    def tie(self, array: Array, zero: ArrayLike) -> Array:
        """Return `array`, made to depend on the zero that a check returned."""

    def flagged(self, fn: Callable[P, T]) -> Callable[P, tuple[T, Array]]:
        """Return a function that gives `(fn(...), failed)`, and whose checks never raise.

        Compiled, it holds no callback. To learn what failed, call `fn` itself on that env's
        values, uncompiled. Put it inside `vmap`, `scan` and `jit`, not around them.
        """

        def run(*arguments: P.args, **keywords: P.kwargs) -> tuple[T, Array]:
            with flagging(self.trace()) as flag:
                result = fn(*arguments, **keywords)
            return result, self.xp.asarray(flag.failed)

        return run

    @abstractmethod
    def trace(self) -> object:
        """Return a value that is equal only within one trace, which a flag cannot leave."""

    # Building an env.

    @abstractmethod
    def building(self) -> AbstractContextManager[object]:
        """Make arrays concrete, even if an env is built inside a traced function."""

    @abstractmethod
    def probe(self, fn: Callable[..., T], *arguments: object) -> T:
        """Return a tree with the shapes and dtypes of `fn(*arguments)`. No check fires."""

    @abstractmethod
    def traced_once(self, fn: Callable[[T], Array]) -> Callable[[T], Array]:
        """Return `fn`, for a program that calls it twice and need not trace it twice."""

    # The way in and out.

    @abstractmethod
    def entry(self, fn: Callable[P, T]) -> Callable[P, T]:
        """Return `fn` as callers may use it, whatever settings they have given the library."""

    @abstractmethod
    def admit(self, state: T) -> T:
        """Return a state in this backend's arrays, with no gradient."""

    @abstractmethod
    def owned(self, array: Array) -> Array:
        """Return an array that the caller may write to without harming anything."""

    def read_only(self, tree: T) -> T:
        """Return a tree whose arrays a rule cannot write to. JAX's are so already."""
        return tree

    # Random keys.

    @abstractmethod
    def key_words(self, key: Array) -> tuple[Word, Word]:
        """Return a key's two halves."""

    @abstractmethod
    def word(self, value: ArrayLike) -> Word:
        """Return an integer as a word that mixes with those of `key_words`."""

    @abstractmethod
    def key(self, first: Word, second: Word) -> Array:
        """Undo `key_words`."""

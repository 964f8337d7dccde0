"""The engine's side of JAX. It branches on known values in Python, to compile less."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from gridscope.arrays import checks, jax_branches, jax_checks
from gridscope.arrays.checks import Message
from gridscope.arrays.jax_batching import batch_max, select
from gridscope.arrays.jax_branches import branch, carrying_flag, if_taken, lowered_flag, merged
from gridscope.arrays.jax_internals import (
    current_trace,
    is_tracing,
    manual_axes,
    outside_any_trace,
    varying,
)
from gridscope.arrays.jax_meshes import call_with_auto_axes
from gridscope.arrays.jax_rare import apply_rarely
from gridscope.arrays.namespace import Adjusted, adjust_jax_s
from gridscope.arrays.read_only import watching
from gridscope.arrays.runtime import Runtime, Word
from gridscope.arrays.tree import Array, ArrayLike, conform, is_traced, tree_map

T = TypeVar("T")
P = ParamSpec("P")

XP: ModuleType = Adjusted(jnp, adjust_jax_s, f"{__name__}:XP")


class JaxRuntime(Runtime):
    xp = XP

    def take(self, table: Array, index: Any) -> Array:
        if not is_traced((table, index)) and is_tracing() and table.size:
            values = np.take(np.asarray(table), np.asarray(index), 0, mode="clip")
            with self.building():
                return jnp.asarray(values)
        table = jnp.asarray(table)
        if isinstance(index, int):
            return lax.index_in_dim(table, index, keepdims=False)
        # This traces several times sooner than indexing. XLA clamps every gather by itself.
        index = jnp.asarray(index)
        axes = tuple(range(index.ndim, index.ndim + table.ndim - 1))
        rows = lax.GatherDimensionNumbers(axes, collapsed_slice_dims=(0,), start_index_map=(0,))
        starts = lax.expand_dims(index, (index.ndim,))
        return lax.gather(table, starts, rows, (1, *table.shape[1:]), mode="promise_in_bounds")

    def non_negative(self, index: Array) -> Array:
        return lax.convert_element_type(index, np.uint32) if is_traced(index) else index

    def flat_index(self, pairs: Array, strides: Array) -> Array:
        return pairs[..., 0] * strides[0] + pairs[..., 1] * strides[1]

    def argmax(self, values: Array) -> Array:
        # XLA vectorises these two reductions, but not its own argmax.
        places = lax.iota(np.int32, len(values))
        return jnp.where(values == jnp.max(values), places, np.int32(len(values))).min()

    def switch(self, index: Any, branches: Sequence[Callable[[T], T]], value: T) -> T:
        if not is_traced(index):
            return branches[int(index)](value)
        # Under vmap `lax.switch` runs every branch too, but first copies its tables to each env.
        outcomes = []
        for number, fn in enumerate(branches):
            with branch(functools.partial(jnp.equal, index, number)):
                outcomes.append(fn(value))
        first = result = outcomes[0]
        for number, outcome in enumerate(outcomes[1:], 1):
            # What a branch shares with the first one is in the result already.
            kept = tree_map(
                lambda old, new, now: now if new is old else new, first, outcome, result
            )
            result = select(index == number, kept, result)
        return result

    def either(
        self, condition: ArrayLike, if_true: Callable[[], T], if_false: Callable[[], T]
    ) -> T:
        if not is_traced(condition):
            return if_true() if condition else if_false()
        truth = jnp.asarray(condition, bool)
        with branch(lambda: truth):
            chosen = if_true()
        with branch(lambda: ~truth):
            return select(truth, chosen, if_false())

    def when(
        self, condition: ArrayLike, fn: Callable[[T], T], value: T, *, rare: bool = False
    ) -> T:
        if not is_traced(condition):
            return fn(value) if condition else value
        truth = jnp.asarray(condition, bool)

        def applied(value: T) -> T:
            with branch(lambda: truth):
                return fn(value)

        if not rare:
            return select(truth, applied(value), value)
        apply = carrying_flag(lambda old: tree_map(_like, old, applied(old)))
        value, failed = apply_rarely(truth, lambda old: apply(old[0]), (value, lowered_flag()))
        jax_branches.report(failed)
        return value

    def shortcut(self, needed: Callable[[], ArrayLike], fn: Callable[[], T], usual: T) -> T:
        return fn()

    def fori_loop(self, count: int, body: Callable[[Any, T], T], value: T) -> T:
        # On a CPU even two turns compile sooner as a loop. On a GPU each turn launches kernels.
        longest_unrolled = 1 if jax.default_backend() == "cpu" else 2
        if not is_traced(count) and (count <= longest_unrolled or not is_tracing()):
            for index in range(count):
                value = body(index, value)
            return value
        turn = carrying_flag(body)

        def advance(index: Array, carry: tuple[T, ArrayLike | None]) -> object:
            value, failed = turn(index, carry[0])
            return varying((value, merged(carry[1], failed)))

        value, failed = lax.fori_loop(0, count, advance, varying((value, lowered_flag())))
        jax_branches.report(failed)
        return value

    def while_loop(self, going: Callable[[T], ArrayLike], body: Callable[[T], T], value: T) -> T:
        while not is_traced(condition := if_taken(going(value))):
            if not condition:
                return value
            value = body(value)

        # The condition is carried, so that a check inside it can set the flag.
        @carrying_flag
        def turn(current: T, is_going: Array) -> tuple[T, Array]:
            with branch(lambda: is_going):
                following = body(current)
                return following, jnp.asarray(if_taken(going(following)), bool).reshape(())

        def advance(carry: tuple[tuple[T, Array], ArrayLike | None]) -> Any:
            following, failed = turn(*carry[0])
            return varying((following, merged(carry[1], failed)))

        start = (value, jnp.asarray(condition, bool).reshape(())), lowered_flag()
        (value, _), failed = lax.while_loop(lambda carry: carry[0][1], advance, varying(start))
        jax_branches.report(failed)
        return value

    def raise_if(
        self, value: T, failed: ArrayLike, message: Message, details: Mapping[str, ArrayLike]
    ) -> T:
        if checks.is_trial() or not (is_traced(failed) or np.any(np.asarray(failed))):
            return value
        failed = if_taken(failed)
        if jax_branches.reachable_flag():
            jax_branches.report(jnp.any(failed))
        elif is_traced((failed, dict(details))):
            return jax_checks.raise_if(value, failed, message, details)
        elif np.any(np.asarray(failed)):
            checks.fail(checks.describe_failure(failed, message, details))
        return value

    def check_if(self, is_doubtful: ArrayLike, check: Callable[[Any], Any], zero: Array) -> Array:
        # To ask the whole batch, a GPU would wait for the host, and devices for each other.
        is_split = jax.device_count() > 1 and not manual_axes()
        if jax.default_backend() != "cpu" or is_split or not is_traced(is_doubtful):
            return check(zero)
        if not is_traced(anywhere := batch_max(is_doubtful)):
            return check(zero) if anywhere else zero
        checked, passed = carrying_flag(check), (zero, lowered_flag())
        result, failed = lax.cond(anywhere, lambda: varying(checked(zero)), lambda: varying(passed))
        jax_branches.report(failed)
        # Only raising needs its result to be used.
        return result if failed is None else zero

    def tie(self, array: Array, zero: Any) -> Array:
        return array + zero.astype(array.dtype) if is_traced(zero) else array

    def trace(self) -> object:
        return current_trace()

    @contextlib.contextmanager
    def building(self) -> Iterator[None]:
        with outside_any_trace(), _numpy_s_promotion():
            yield

    def probe(self, fn: Callable[..., T], *arguments: object) -> T:
        with checks.flagging():
            return jax.eval_shape(watching(fn), *arguments)

    def traced_once(self, fn: Callable[[T], Array]) -> Callable[[T], Array]:
        @functools.partial(jax.jit, static_argnums=1, inline=True)
        def cached(value: T, is_flagged: bool) -> tuple[Array, ArrayLike | None]:
            return self.flagged(fn)(value) if is_flagged else (fn(value), None)

        def run(value: T) -> Array:
            if not is_tracing() or checks.is_trial() or jax_branches.is_in_branch():
                return fn(value)
            result, failed = cached(value, bool(jax_branches.reachable_flag()))
            jax_branches.report(failed)
            return result

        return run

    def entry(self, fn: Callable[P, T]) -> Callable[P, T]:
        def admitted(arguments: Any, keywords: Any) -> T:
            return self.admit(fn(*arguments, **keywords))

        def run(*arguments: P.args, **keywords: P.kwargs) -> T:
            with _numpy_s_promotion():
                return _unshared(call_with_auto_axes(admitted, arguments, keywords))

        return run

    def admit(self, state: T) -> T:
        def adopt(given: Array) -> Array:
            leaf = given if isinstance(given, jax.Array) else jnp.asarray(given)
            # A weakly typed result, passed back in, would be compiled for anew.
            leaf = lax.convert_element_type(leaf, leaf.dtype) if leaf.weak_type else leaf
            return lax.stop_gradient(leaf) if leaf.dtype.kind == "f" else leaf

        return varying(tree_map(adopt, state))

    def owned(self, array: Array) -> Array:
        return array

    def key_words(self, key: Array) -> tuple[Word, Word]:
        key = jnp.asarray(key)  # NumPy's scalars would warn of each overflow.
        return key[0], key[1]

    def word(self, value: Any) -> Word:
        if isinstance(value, int):
            return np.uint32(value & 0xFFFFFFFF)
        return value.astype(jnp.uint32)

    def key(self, first: Word, second: Word) -> Array:
        return jnp.where(np.array([True, False]), first, second)


def _like(old: Array, new: Array) -> Array:
    new = conform(new, old)
    return new if new.shape == old.shape else jnp.broadcast_to(new, old.shape)


@contextlib.contextmanager
def _numpy_s_promotion() -> Iterator[None]:
    """Rules are written for NumPy too, so a caller's stricter settings do not apply to them."""
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


def _unshared(tree: T) -> T:
    """Give each leaf a buffer of its own, so that donating it deletes nothing else."""
    seen: set[int] = set()
    is_eager = not is_tracing()

    def own(leaf: Array) -> Array:
        is_shared = is_eager or (id(leaf) in seen and is_traced(leaf))
        seen.add(id(leaf))
        return jnp.copy(leaf) if is_shared else leaf

    return jax.tree.map(own, tree)

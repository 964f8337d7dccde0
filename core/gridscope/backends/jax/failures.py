"""Run-time checks in traced code: under vmap, and in branches that run though not taken."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import custom_vmap

from gridscope.arrays import checks
from gridscope.arrays.checks import Flag, Message, describe_failure, error_mode, fail
from gridscope.arrays.tree import Array, ArrayLike, conform, is_traced, tree_map
from gridscope.backends.jax.internals import (
    current_trace,
    is_checking_leaks,
    manual_axes,
    on_every_device,
    varying,
)

T = TypeVar("T")

_conditions: ContextVar[tuple[Callable[[], ArrayLike], ...]] = ContextVar("branch", default=())


@custom_vmap
def batch_max(values: Array) -> Array:
    """Return the maximum of non-negative values, over every enclosing vmap too, unbatched."""
    if jax.default_backend() != "cpu" or not values.ndim:
        return jnp.max(values, initial=0)
    # XLA unrolls a plain reduction into a tree that is slow to compile, but leaves a pair alone.
    least = jnp.zeros((), values.dtype)
    pair = lax.reduce(
        (values, values), (least, least), lambda a, b: tuple(map(lax.max, a, b)), range(values.ndim)
    )
    return lax.max(*pair)


@batch_max.def_vmap
def _batch_max_over_envs(size: int, batched: object, values: Array) -> tuple[Array, bool]:
    return batch_max(values), False


def select(condition: ArrayLike, chosen: T, otherwise: T) -> T:
    def simplified(leaf: Array) -> Array:
        # XLA would spend a kernel on filling a constant array that has one value.
        if is_traced(leaf) or np.size(leaf) < 2:
            return leaf
        values = np.asarray(leaf)
        return values.flat[0] if (values == values.flat[0]).all() else leaf

    def pick(old: Array, new: Array) -> Array:
        # JAX 0.11.2 crashes on an empty constant inside shard_map.
        if new is old or not np.size(old):
            return old
        if is_traced(condition) and np.shape(new) == np.shape(old):
            new = simplified(new)
        return jnp.where(condition, conform(new, old), old)

    return tree_map(pick, otherwise, chosen)


# Errors from compiled code that name the env of the batch and the offending values.
#
# Equinox raises only fixed messages. So on failure a callback first writes the full message into a
# table, and `branched_error_if` then picks it from there by number.


class _Messages:
    """The latest failures. It is a ring, since devices and threads may fail at once."""

    def __init__(self) -> None:
        self._texts = [""] * 1024
        self._numbers = itertools.count()

    def add(self, text: str) -> int:
        number = next(self._numbers) % len(self._texts)
        self._texts[number] = text
        return number

    def __getitem__(self, number: int) -> str:
        return self._texts[number]


_MESSAGES: Any = _Messages()


_place: ContextVar[Array | None] = ContextVar("place", default=None)


@contextmanager
def placed_at(place: Array) -> Iterator[None]:
    """Trace code for an env gathered from a batch. `place` is its index there, and that size."""
    token = _place.set(place)
    try:
        yield
    finally:
        _place.reset(token)


def _raise_message(number: Array) -> Array:
    # Equinox's debugger captures its caller's variables, and fails if any is batched.
    return eqx.branched_error_if(jnp.int32(0), number >= 0, number, _MESSAGES)


_raise_everywhere = on_every_device(_raise_message)


def raise_if(
    value: T,
    failed: ArrayLike,
    message: Message,
    details: Mapping[str, Any],
    describe: Callable[[Any, Message, Any], str] = describe_failure,
) -> T:
    """Return `value`, tied to a check that raises if any entry of `failed` is true."""
    failed = jnp.asarray(failed)
    own_axes = failed.ndim

    def write_message(failed: Any, details: Any, shard: Any, place: Any) -> Array:
        failed = np.asarray(failed)
        batch_shape = failed.shape[: failed.ndim - own_axes]
        env = tuple(np.argwhere(failed)[0][: len(batch_shape)].tolist())
        values = {name: np.asarray(array)[env] for name, array in details.items()}
        text = describe(failed[env], message, values)
        index, sizes = list(env), list(batch_shape)
        if env and place is not None and np.asarray(place)[env].any():
            index[-1], sizes[-1] = np.asarray(place)[env].tolist()
        if env and shard is not None:
            index[0] += int(np.asarray(shard)[env]) * sizes[0]
        if env:
            text = f"At batch index {index[0] if len(index) == 1 else tuple(index)}: {text}"
        return np.full(batch_shape, _MESSAGES.add(text), np.int32)

    def message_number() -> Array:
        shard = lax.axis_index(manual_axes()) if manual_axes() else None
        number = jax.pure_callback(
            write_message,
            jax.ShapeDtypeStruct((), jnp.int32),
            *lax.stop_gradient((failed, dict(details), shard, _place.get())),
            vmap_method="broadcast_all",
        )
        return batch_max(number)

    any_failed = batch_max(failed)
    if not is_traced(any_failed) and not manual_axes():
        # Under vmap without jit. On a GPU, an error in a callback would be lost there.
        if any_failed:
            fail(_MESSAGES[int(message_number())])
        return value

    def report() -> Array:
        may_be_sharded = jax.device_count() > 1 and not manual_axes()
        # Equinox reads its callers' variables, which before Python 3.13 keeps tracers alive. This
        # way it is traced only after they have returned.
        is_deferred = error_mode() == "raise" and (may_be_sharded or is_checking_leaks())
        return varying((_raise_everywhere if is_deferred else _raise_message)(message_number()))

    # Guarding `value` itself would crash under shard_map. Leaving the debugger gives a large
    # number in place of the zero.
    zero = jnp.minimum(lax.cond(any_failed, report, lambda: varying(jnp.int32(0))), 0)
    return jax.tree.map(lambda leaf: leaf + zero.astype(jnp.result_type(leaf)), value)


@contextmanager
def _under(conditions: tuple[Callable[[], ArrayLike], ...]) -> Iterator[None]:
    token = _conditions.set(conditions)
    try:
        yield
    finally:
        _conditions.reset(token)


def branch(condition: Callable[[], ArrayLike]) -> AbstractContextManager[None]:
    """Trace code whose result counts only if `condition()`, so that its checks and loops know."""
    return _under((*_conditions.get(), condition))


def if_taken(truth: ArrayLike) -> ArrayLike:
    """Make `truth` false for envs that run the current branch only because it was traced."""
    conditions = _conditions.get()
    with _under(()):
        for condition in conditions:
            truth = jnp.logical_and(truth, condition())
    return truth


def reachable_flag() -> Flag | None:
    """Return the flag that checks should set, unless another trace, which it cannot see, lies
    between: that of a user's own `jit` or `scan`, say."""
    flag = checks.current_flag()
    return flag if flag and flag.trace == current_trace() else None


def carrying_flag(fn: Callable[..., T]) -> Callable[..., tuple[T, ArrayLike | None]]:
    """Wrap the body of a loop or branch to return its flag too, or None if none is being kept."""
    if not reachable_flag():
        return lambda *arguments: (fn(*arguments), None)

    def run(*arguments: object) -> tuple[T, ArrayLike]:
        with checks.flagging(current_trace()) as flag:
            return fn(*arguments), flag.failed

    return run


def lowered_flag() -> ArrayLike | None:
    """Return what `carrying_flag` would for a body in which nothing fails."""
    return False if reachable_flag() else None


def merged(one: ArrayLike | None, other: ArrayLike | None) -> ArrayLike | None:
    if one is None or other is None or other is False:
        return one
    return other if one is False else jnp.logical_or(one, other)


def report(failed: ArrayLike | None) -> None:
    """Add a flag, such as one that came out of a loop or branch, to the current one."""
    if failed is not None and (flag := reachable_flag()):
        flag.failed = merged(flag.failed, failed)  # type: ignore[assignment]


def is_in_branch() -> bool:
    return bool(_conditions.get())

"""Errors from compiled code that name the env of the batch and the offending values.

Equinox raises only fixed messages. So on failure a callback first writes the full message
into a table, and `branched_error_if` then picks it from there by number.
"""

import itertools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from gridscope.arrays.checks import Message, describe_failure, error_mode, fail
from gridscope.arrays.jax_batching import batch_max
from gridscope.arrays.jax_internals import is_checking_leaks, manual_axes, on_every_device, varying
from gridscope.arrays.tree import Array, ArrayLike, is_traced

T = TypeVar("T")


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


def raise_if(value: T, failed: ArrayLike, message: Message, details: Mapping[str, Any]) -> T:
    """Return `value`, tied to a check that raises if any entry of `failed` is true."""
    failed = jnp.asarray(failed)
    own_axes = failed.ndim

    def write_message(failed: Any, details: Any, shard: Any, place: Any) -> Array:
        failed = np.asarray(failed)
        batch_shape = failed.shape[: failed.ndim - own_axes]
        env = tuple(np.argwhere(failed)[0][: len(batch_shape)].tolist())
        values = {name: np.asarray(array)[env] for name, array in details.items()}
        text = describe_failure(failed[env], message, values)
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

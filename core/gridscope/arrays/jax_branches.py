"""Keep checks truthful in traced branches, which run whether or not they are taken."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import TypeVar

import jax.numpy as jnp

from gridscope.arrays import checks
from gridscope.arrays.checks import Flag
from gridscope.arrays.jax_internals import current_trace
from gridscope.arrays.tree import ArrayLike

T = TypeVar("T")

_conditions: ContextVar[tuple[Callable[[], ArrayLike], ...]] = ContextVar("branch", default=())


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

"""Control flow that stays fast under vmap and legal under shard_map."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import jax
import jax.extend.core
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap

from gridscope.arrays.tree import Array, tree_map

T = TypeVar("T")

_branch_conditions: ContextVar[tuple[Callable[[], Array], ...]] = ContextVar("branch", default=())
_in_batched_loop = ContextVar("batched", default=False)


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def _is_batched(tree: Any) -> bool:
    return any(type(leaf).__name__ == "BatchTracer" for leaf in jax.tree.leaves(tree))


@contextmanager
def looping_over(carry: Any) -> Iterator[None]:
    """Note for `switch` that a loop is under vmap, which its body could not tell."""
    token = _in_batched_loop.set(_in_batched_loop.get() or _is_batched(carry))
    try:
        yield
    finally:
        _in_batched_loop.reset(token)


def is_tracing() -> bool:
    """Tell whether this code runs inside jit, vmap or another transformation."""
    with jax.extend.core.take_current_trace() as current, jax.core.eval_context():
        return current is not jax.extend.core.find_top_trace(())


@custom_vmap
def batch_max(values: Array) -> Array:
    """Return the maximum of non-negative values, over every enclosing vmap too, unbatched."""
    if jax.default_backend() != "cpu" or not values.ndim:
        return jnp.max(values)
    # XLA unrolls a plain reduction into a tree that is slow to compile, but leaves a pair alone.
    least = jnp.zeros((), values.dtype)
    pair = lax.reduce(
        (values, values), (least, least), lambda a, b: tuple(map(lax.max, a, b)), range(values.ndim)
    )
    return lax.max(*pair)


@batch_max.def_vmap
def _batch_max_over_envs(size: int, batched: Any, values: Array) -> tuple[Array, bool]:
    return batch_max(values), False


@contextmanager
def branch(condition: Callable[[], Array]) -> Iterator[None]:
    """Trace code whose result counts only if `condition()`, so that its checks know."""
    token = _branch_conditions.set((*_branch_conditions.get(), condition))
    try:
        yield
    finally:
        _branch_conditions.reset(token)


def if_taken(failed: Array) -> Array:
    """Clear `failed` for envs that run the current branch only because their batch does."""
    conditions = _branch_conditions.get()
    token = _branch_conditions.set(())
    try:
        for condition in conditions:
            failed = failed & condition()
    finally:
        _branch_conditions.reset(token)
    return failed


def manual_axes() -> tuple[str, ...]:
    return tuple(jax.sharding.get_abstract_mesh().manual_axes)


def varying(tree: T) -> T:
    """Inside shard_map, mark constants as per-device values, as loop carries must be."""
    axes = manual_axes()

    def mark(leaf: Array) -> Array:
        missing = tuple(a for a in axes if a not in jax.typeof(leaf).manual_axis_type.varying)
        return lax.pcast(leaf, missing, to="varying") if missing else leaf

    return jax.tree.map(mark, tree) if axes else tree


def switch(
    index: Array, branches: Sequence[Callable[[T], T]], value: T, select: Callable[[Array, T, T], T]
) -> T:
    """`lax.switch`, except that vmap selects among the branches' results.

    JAX's own batching rule first copies every table that a branch uses to each env.
    """
    if _in_batched_loop.get() or _is_batched(index):
        # The usual case, and several times quicker to trace than the general one below.
        result = value
        for number, fn in enumerate(branches):
            with branch(functools.partial(jnp.equal, index, number)):
                outcome = fn(value)
            kept = tree_map(
                lambda old, new, now: now if new is old else new, value, outcome, result
            )
            result = select(index == number, kept, result)
        return result

    structure: Any
    leaves, structure = jax.tree.flatten(varying(jax.tree.map(jnp.asarray, value)))

    def trace(number: int) -> Any:
        def flat_branch(*inputs: Array) -> list[Array]:
            return structure.flatten_up_to(varying(branches[number](structure.unflatten(inputs))))

        with branch(lambda: index == number):
            return jax.make_jaxpr(flat_branch)(*leaves)

    programs = [trace(number) for number in range(len(branches))]
    # Leaves that no branch touches bypass the switch, so callers can see they are unchanged.
    changed = [
        i
        for i in range(len(leaves))
        if any(p.jaxpr.outvars[i] is not p.jaxpr.invars[i] for p in programs)
    ]
    if not changed:
        return value

    def runner(number: int) -> Callable[[Any, Any], list[Array]]:
        def run(constants: Any, inputs: Any) -> list[Array]:
            outputs = jax.core.eval_jaxpr(programs[number].jaxpr, constants[number], *inputs)
            return [jnp.asarray(outputs[i], inputs[i].dtype) for i in changed]

        return run

    runners = [runner(number) for number in range(len(programs))]

    def run_all(index: Array, constants: Any, inputs: Any) -> list[Array]:
        results = runners[0](constants, inputs)
        for number, run in list(enumerate(runners))[1:]:
            results = [
                old if new is old else jnp.where(index == number, new, old)
                for new, old in zip(run(constants, inputs), results, strict=True)
            ]
        return results

    @custom_vmap
    def run_one(index: Array, constants: Any, inputs: Any) -> list[Array]:
        return lax.switch(index, runners, constants, inputs)

    @run_one.def_vmap
    def _(size: int, batched: Any, *arguments: Any) -> tuple[list[Array], list[bool]]:
        axes = jax.tree.map(lambda flag: 0 if flag else None, tuple(batched))
        return jax.vmap(run_all, axes, axis_size=size)(*arguments), [True] * len(changed)

    outputs = jax.tree.leaves(value)
    results = run_one(index, [list(p.consts) for p in programs], leaves)
    for i, result in zip(changed, results, strict=True):
        outputs[i] = result
    return structure.unflatten(outputs)

"""A traced function as a value: two are equal if they compute the same."""

import hashlib
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import equinox as eqx
import jax
import numpy as np

from gridscope.backends.executor import Signed
from gridscope.backends.jax.internals import RULE_PARAMETERS, Literal, is_jaxpr, opened, run_jaxpr


class Trace:
    """Called with the leaves of arguments like `examples`, it returns the leaves of the result."""

    __name__ = "gridscope"

    def __init__(self, fn: Callable[..., Any], *examples: Any) -> None:
        # JAX remembers the trace of a function that it has seen, whatever that closes over.
        trace = jax.make_jaxpr(lambda *trees: fn(*trees), return_shape=True)
        self._program, result = trace(*examples)
        self.structure: Any = jax.tree.structure(result)
        self._key = key_of(self._program)
        self._hash = hash(self._key)

    def __call__(self, *leaves: Any) -> Sequence[Any]:
        return run_jaxpr(self._program, *leaves)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Trace) and self._key == other._key


def signed(fn: Callable[..., Any], weights: Any, *examples: Any) -> Signed:
    """Implement `Executor.sign`. Plain numbers are weights too, except in a module."""
    numbers = jax.tree.map(
        lambda leaf: (
            np.asarray(leaf, f"{np.dtype(type(leaf)).kind}4") if _is_number(leaf) else leaf
        ),
        weights,
        is_leaf=lambda node: isinstance(node, eqx.Module),
    )
    structure: Any
    leaves, structure = jax.tree.flatten(numbers)
    arrays = [leaf for leaf in leaves if eqx.is_array(leaf)]
    others = {place: leaf for place, leaf in enumerate(leaves) if not eqx.is_array(leaf)}

    def restore(given: Sequence[Any]) -> Any:
        rest, count = iter(given), structure.num_leaves
        return structure.unflatten([others[n] if n in others else next(rest) for n in range(count)])

    forms = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), (arrays, *examples))
    trace = Trace(lambda given, *rest: fn(restore(given), *rest), *forms)
    return Signed(trace, arrays, restore)


def _is_number(leaf: object) -> bool:
    return type(leaf) is float or (type(leaf) is int and -(2**31) <= leaf < 2**31)


def key_of(value: Any) -> Hashable:
    if is_jaxpr(value):
        program, constants = opened(value)
        return _program_key(program), *map(_array_key, constants)
    if isinstance(value, tuple | list):
        return tuple(map(key_of, value))
    if isinstance(value, dict):
        return tuple(
            (name, key_of(each)) for name, each in value.items() if name not in RULE_PARAMETERS
        )
    if eqx.is_array(value):
        return _array_key(value)
    return value if isinstance(value, Hashable) else id(value)


def _program_key(program: Any) -> Hashable:
    numbers: dict[object, int] = {}

    def names(atoms: Sequence[Any]) -> Hashable:
        return tuple(
            (_array_key(a.val) if isinstance(a, Literal) else numbers.setdefault(a, len(numbers)))
            for a in atoms
        ), tuple(a.aval for a in atoms)

    inputs = names([*program.constvars, *program.invars])
    steps = [
        (e.primitive, names(e.invars), key_of(e.params), names(e.outvars)) for e in program.eqns
    ]
    return inputs, *steps, names(program.outvars)


def _array_key(value: Any) -> Hashable:
    is_unknown = isinstance(value, jax.Array) and (
        isinstance(value, jax.core.Tracer) or not value.is_fully_addressable
    )
    if is_unknown:
        return id(value)
    if not isinstance(getattr(value, "dtype", np.dtype(bool)), np.dtype):
        value = jax.random.key_data(value)
    array = np.asarray(value)
    data = array.tobytes()
    return array.dtype, array.shape, data if len(data) <= 64 else hashlib.sha256(data).digest()

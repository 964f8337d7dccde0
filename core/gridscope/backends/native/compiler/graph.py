"""From a JAX function to a plain graph of the operations that its results need.

Traced functions may use two primitives besides JAX's own. Those that are simplest to say in terms
of others are rewritten on the way, and there a key is its two raw words.

Unlike in a jaxpr, there are no calls, and a nested block uses outer variables directly.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from gridscope.arrays.dtypes import DType
from gridscope.backends.jax.internals import (
    CALLS,
    FAIL_IF,
    UNSPECIFIED,
    Literal,
    ScanParts,
    called_by,
    expansion_of,
    is_library,
    opened,
    over_axes,
    threefry,
)
from gridscope.backends.native.compiler.code import Shape

# A JAX key is one 64-bit entry here, so that slices and gathers of keys need no rules.
_KEY, _WORD = np.dtype(np.uint64), np.dtype(np.uint32)
_CALLS = {*CALLS, "custom_jvp_call", "custom_vjp_call", "remat2"}
_IDENTITIES = {
    *("copy", "device_put", "name", "optimization_barrier", "random_clone"),
    *("reshard", "sharding_constraint", "stage", "stop_gradient"),
}


def fail_if(failed: Any) -> None:
    """Make the compiled function give up if any entry of `failed` is true."""
    FAIL_IF.bind(jnp.any(failed))


def unspecified(shape: tuple[int, ...], dtype: Any) -> jax.Array:
    """Return an array that nobody will read, so that nothing need be written for it."""
    return UNSPECIFIED.bind(shape=shape, dtype=dtype)


def _for_each_key(fn: Callable[[jax.Array], Any], keys: jax.Array) -> Any:
    return over_axes(fn, keys.ndim - 1)(keys)


def _threefry(first: Any, second: Any, left: Any, right: Any, **_: Any) -> tuple[Any, Any]:
    """Threefry-2x32 with 20 rounds (Salmon et al., 2011), which is JAX's generator."""
    keys = first, second, first ^ second ^ jnp.uint32(0x1BD11BDA)
    left, right = left + first, right + second
    for group in range(5):
        for turn in (17, 29, 16, 24) if group % 2 else (13, 15, 26, 6):
            left = left + right
            right = ((right << turn) | (right >> (32 - turn))) ^ left
        left, right = left + keys[(group + 1) % 3], right + keys[(group + 2) % 3] + (group + 1)
    return left, right


def _erf_inv(y: jax.Array, **_: Any) -> jax.Array:
    """Start from Winitzki's approximation, and improve it by Halley's method."""
    size = jnp.abs(y).astype(jnp.float32)
    log = jnp.log1p(-size) + jnp.log1p(size)
    middle = 2 / (math.pi * 0.147) + log / 2
    x = jnp.sqrt(jnp.maximum(jnp.sqrt(middle * middle - log / 0.147) - middle, 0))
    for _turn in range(2):
        error = jnp.where(size < 0.5, lax.erf(x) - size, (1 - size) - lax.erfc(x))
        x -= error / (2 / math.sqrt(math.pi) * jnp.exp(-x * x) + x * error)
    return (jnp.sign(y) * jnp.where(size == 1, jnp.inf, x)).astype(y.dtype)


def _cumlogsumexp(x: jax.Array, axis: int, reverse: bool) -> jax.Array:
    def add(total: jax.Array, row: jax.Array) -> tuple[jax.Array, jax.Array]:
        return (total := jnp.logaddexp(total, row)), total

    rows = jnp.moveaxis(x, axis, 0)
    totals = lax.scan(add, jnp.full(rows.shape[1:], -jnp.inf, x.dtype), rows, reverse=reverse)[1]
    return jnp.moveaxis(totals, 0, axis)


def _random_bits(
    keys: jax.Array, bit_width: int, shape: Any, num_streams: int = 1, **_: Any
) -> Any:
    if num_streams == 1:
        return _for_each_key(lambda key: threefry.random_bits(key, bit_width, shape), keys)

    def streams(key: jax.Array) -> list[jax.Array]:
        counts = lax.iota(jnp.uint32, math.prod(shape)).reshape(shape)
        words = _threefry(key[0], key[1], jnp.zeros_like(counts), counts)
        return [word.astype(f"uint{bit_width}") for word in words]

    return _for_each_key(streams, keys)


def _polynomial(x: jax.Array, *coefficients: jax.Array, **_: Any) -> jax.Array:
    return functools.reduce(lambda total, c: total * x + c, reversed(coefficients))


def _bessel_i0e(x: jax.Array, **_: Any) -> jax.Array:
    """Integrate exp(|x| (cos t - 1)) by midpoints, up to where it has all but vanished."""
    size = jnp.abs(x).astype(jnp.float32)
    share = jnp.minimum(1, 3 * lax.rsqrt(size))
    halves = share[..., None] * (jnp.arange(16) + 0.5) * (math.pi / 32)
    return (share * jnp.exp(-2 * size[..., None] * jnp.sin(halves) ** 2).mean(-1)).astype(x.dtype)


def _platform_index(platforms: Any, **_: Any) -> jax.Array:
    """Choose the branch for a CPU, or else the default one, which is marked by None."""
    own = [place for place, names in enumerate(platforms) if names and "cpu" in names]
    return jnp.int32(own[0] if own else platforms.index(None))


REWRITES: dict[str, Callable[..., Any]] = {
    "bessel_i0e": _bessel_i0e,
    "cospi": lambda x, **_: jnp.cos(x % 2 * math.pi),
    "cumlogsumexp": _cumlogsumexp,
    "erf_inv": _erf_inv,
    "fma": lambda a, b, c, **_: a * b + c,
    "fmuladd": lambda a, b, c, **_: a * b + c,
    "iota_2x32_shape": lambda shape, **_: (
        jnp.zeros(shape, jnp.uint32),
        lax.iota(jnp.uint32, math.prod(shape)).reshape(shape),
    ),
    "one_minus_square": lambda x, **_: (1 - x) * (1 + x),
    "platform_index": _platform_index,
    "polynomial": _polynomial,
    "random_bits": _random_bits,
    "random_fold_in": lambda keys, numbers, **_: jnp.vectorize(
        threefry.fold_in, signature="(2),()->(2)"
    )(keys, numbers),
    "random_seed": lambda seeds, **_: jnp.vectorize(threefry.seed, signature="()->(2)")(seeds),
    "random_split": lambda keys, shape, **_: _for_each_key(
        lambda k: threefry.split(k, shape), keys
    ),
    "sinpi": lambda x, **_: jnp.sin(x % 2 * math.pi),
    "threefry2x32": _threefry,
}


@dataclass(eq=False)
class Var:
    shape: Shape
    dtype: DType
    constant: np.ndarray | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(eq=False)
class Op:
    """One primitive, with JAX's name and parameters. `origin` is the equation that made it."""

    name: str
    inputs: list[Var]
    outputs: list[Var]
    params: Mapping[str, Any]
    blocks: list[Block] = field(default_factory=list)
    origin: Any = None
    has_effect: bool = False

    @functools.cached_property
    def captured(self) -> list[Var]:
        """The outer variables that its blocks use."""
        return list(dict.fromkeys(var for block in self.blocks for var in block.captured))


@dataclass(eq=False)
class Block:
    arguments: list[Var]
    ops: list[Op]
    results: list[Var]

    @functools.cached_property
    def uses(self) -> Counter[Var]:
        used = [var for op in self.ops for var in (*op.inputs, *op.captured)]
        return Counter(var for var in (*used, *self.results) if var.constant is None)

    @functools.cached_property
    def captured(self) -> list[Var]:
        own = {*self.arguments, *(var for op in self.ops for var in op.outputs)}
        return [var for var in self.uses if var not in own]

    def walk(self) -> Iterator[Op]:
        for op in self.ops:
            yield op
            for block in op.blocks:
                yield from block.walk()


@contextlib.contextmanager
def default_settings() -> Iterator[None]:
    """Keep the caller's JAX settings from changing what a function means."""
    with (
        jax.enable_x64(False),
        jax.disable_jit(False),
        jax.check_tracer_leaks(False),
        jax.numpy_dtype_promotion("standard"),
        jax.numpy_rank_promotion("allow"),
    ):
        yield


def trace(fn: Callable[..., Any], *examples: Any) -> tuple[Block, Any]:
    """Return the graph of `fn` on the leaves of `examples`, and the shapes of its result."""
    with default_settings():
        forms = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), examples)
        # JAX remembers the trace of a function that it has seen, whatever that closes over.
        jaxpr, result = jax.make_jaxpr(lambda *trees: fn(*trees), return_shape=True)(*forms)
        return block_of(jaxpr), result


def block_of(jaxpr: Any) -> Block:
    return _Inliner({}, {}).block(jaxpr)


class _Inliner:
    """Reads jaxprs into one block, and computes only once what they compute twice."""

    def __init__(self, constants: dict[Any, Var], computed: dict[Any, list[Var]]) -> None:
        self._constants, self._computed = constants, computed
        self._ops: list[Op] = []

    def block(self, jaxpr: Any, given: Sequence[Var] = ()) -> Block:
        """Read a nested jaxpr, whose first inputs are `given` and the rest its arguments."""
        inner = _Inliner(self._constants, dict(self._computed))
        arguments = [_var(v.aval) for v in opened(jaxpr)[0].invars[len(given) :]]
        return inner.finish(arguments, inner.inline(jaxpr, [*given, *arguments]))

    def finish(self, arguments: list[Var], results: list[Var]) -> Block:
        return Block(arguments, self._ops, results)

    def inline(self, closed: Any, inputs: Sequence[Var]) -> list[Var]:
        jaxpr, constants = opened(closed)
        names = dict(zip(jaxpr.invars, inputs, strict=True))
        for name, value in zip(jaxpr.constvars, constants, strict=True):
            names[name] = self._constant(value, name.aval)

        def read(atom: Any) -> Var:
            return self._constant(atom.val, atom.aval) if isinstance(atom, Literal) else names[atom]

        for equation in jaxpr.eqns:
            outputs = self._equation(equation, [read(atom) for atom in equation.invars])
            names.update(zip(equation.outvars, outputs, strict=True))
        return [read(atom) for atom in jaxpr.outvars]

    def _constant(self, value: Any, form: Any) -> Var:
        var = _var(form)
        if _is_key(form):
            value = np.array(jax.random.key_data(value)).view(_KEY)
        array = np.asarray(value, var.dtype)
        identity = array.tobytes() if array.nbytes <= 4096 else array.ctypes.data, array.strides
        var.constant = array if array.shape == var.shape else array.reshape(var.shape)
        return self._constants.setdefault((identity, var.shape, var.dtype), var)

    def _equation(self, equation: Any, inputs: list[Var]) -> list[Var]:
        name, params = equation.primitive.name, equation.params
        if name in _CALLS:
            first, called = len(self._ops), called_by(equation)
            results = self.inline(called, inputs)
            # JAX traces its own functions once, so their lines may be those of another caller.
            if is_library(called):
                for op in self._ops[first:]:
                    op.origin = equation
            return results
        if expansion := expansion_of(equation):
            forms = [jax.ShapeDtypeStruct(v.aval.shape, v.aval.dtype) for v in equation.invars]
            return self.inline(jax.make_jaxpr(expansion)(*forms), inputs)
        if name in _IDENTITIES:
            return inputs
        outputs = [_var(v.aval) for v in equation.outvars]
        forms = [v.aval for v in (*equation.invars, *equation.outvars)]
        if name in REWRITES and all(_is_threefry(form) for form in forms if _is_key(form)):
            return self._rewritten(equation, inputs, outputs)
        op = Op(name, inputs, outputs, params, origin=equation)
        self._read_blocks(op)
        nested = any(inner.has_effect for block in op.blocks for inner in block.ops)
        op.has_effect = nested or name == "fail_if" or (bool(equation.effects) and not op.blocks)
        if name == "cond":
            self._ops.append(op)
            choices = zip(outputs, *(block.results for block in op.blocks), strict=True)
            return [own[0] if len(set(own)) == 1 else output for output, *own in choices]
        return self._add(op)

    def _add(self, op: Op) -> list[Var]:
        if op.blocks or op.has_effect or op.name == "unspecified":
            self._ops.append(op)
            return op.outputs
        key = op.name, tuple(op.inputs), tuple(op.params.items())
        if self._computed.setdefault(key, op.outputs) is op.outputs:
            self._ops.append(op)
        return self._computed[key]

    def _read_blocks(self, op: Op) -> None:
        params, inputs = op.params, op.inputs
        if op.name == "cond":
            op.inputs, op.blocks = (
                inputs[:1],
                [self.block(b, inputs[1:]) for b in params["branches"]],
            )
        elif op.name == "while":
            split, end = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
            op.inputs = inputs[end:]
            op.blocks = [
                self.block(params["cond_jaxpr"], inputs[:split]),
                self.block(params["body_jaxpr"], inputs[split:end]),
            ]
        elif op.name == "scan":
            body, end, carried, settings = ScanParts.of(params, inputs, op.outputs)
            op.params = {"carried": carried, **settings}
            op.inputs, op.blocks = inputs[end:], [self.block(body, inputs[:end])]
        elif op.name in ("reduce", "reduce_window"):
            op.blocks = [self.block(params["jaxpr"])]
        elif op.name.startswith("scatter") and params["update_jaxpr"] is not None:
            op.blocks = [self.block(params["update_jaxpr"])]

    def _rewritten(self, equation: Any, inputs: list[Var], outputs: list[Var]) -> list[Var]:
        def convert(name: str, var: Var, result: Var) -> Var:
            return self._add(Op(name, [var], [result], {}, origin=equation))[0]

        inputs = [
            convert("random_unwrap", var, Var((*var.shape, 2), _WORD)) if _is_key(v.aval) else var
            for var, v in zip(inputs, equation.invars, strict=True)
        ]
        rewrite = functools.partial(REWRITES[equation.primitive.name], **equation.params)
        forms = [jax.ShapeDtypeStruct(var.shape, var.dtype) for var in inputs]
        results = self.inline(jax.make_jaxpr(rewrite)(*forms), inputs)
        return [
            convert("random_wrap", var, output) if _is_key(v.aval) else var
            for var, output, v in zip(results, outputs, equation.outvars, strict=True)
        ]


def pruned(block: Block) -> Block:
    """Drop the operations, and the results of branches, that nothing needs."""
    needed, kept = set(block.results), []
    for op in reversed(block.ops):
        if not op.has_effect and needed.isdisjoint(op.outputs):
            continue
        if op.name == "cond":
            wanted = [place for place, var in enumerate(op.outputs) if var in needed]
            op.outputs = [op.outputs[place] for place in wanted]
            for branch in op.blocks:
                branch.results = [branch.results[place] for place in wanted]
        op.blocks = [pruned(inner) for inner in op.blocks]
        needed.update(op.inputs, op.captured)
        kept.append(op)
    return Block(block.arguments, kept[::-1], block.results)


def _is_key(form: Any) -> bool:
    return not isinstance(form.dtype, np.dtype)


def _is_threefry(form: Any) -> bool:
    return form.dtype.name == "key<fry>"


def _var(form: Any) -> Var:
    return Var(tuple(form.shape), _KEY if _is_threefry(form) else form.dtype)

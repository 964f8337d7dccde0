"""A job inside a caller's JAX program, as one call of its kernel for the whole batch.

The kernel only flags the envs that fail. The message comes from taking such an env's step again on
the host. Where the kernel cannot run, the same primitive lowers to the rules in plain JAX.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from gridscope.arrays.backend import get_backend
from gridscope.arrays.checks import error_mode
from gridscope.arrays.dtypes import narrowed, range_of
from gridscope.arrays.tree import Array, is_traced
from gridscope.backends.executor import COMPILING, Batch, Executor, Job, explain
from gridscope.backends.jax import failures, internals
from gridscope.backends.jax.internals import is_tracing, outside_any_trace, split_by_batch
from gridscope.backends.jax.traces import key_of
from gridscope.backends.native.compiler import graph, handler
from gridscope.backends.native.compiler.kernel import Kernel, require_supported
from gridscope.errors import StepError

_JAX = get_backend("jax")
# Among a call's leaves, this stands for an array that the kernel is given.
_OPERAND = object()


class InJax:
    """A job that takes and returns JAX's arrays, traced or not.

    Args:
        flags: whether the job's last result tells that a check failed, in place of an error.
    """

    def __init__(self, executor: Executor, job: Job, flags: bool) -> None:
        self.executor, self.job, self.flags = executor, job, flags
        self._programs: dict[object, _Program] = {}

    def __call__(self, *arguments: Any) -> Any:
        # A debugger goes on after a failed check, which a kernel cannot.
        if jax.default_backend() != "cpu" or error_mode() == "breakpoint":
            plain = self.executor.on_jax
            return (plain.method if is_traced(arguments) else plain.function)(self.job)(*arguments)
        leaves, structure = jax.tree.flatten(arguments)
        # Keywords may be anything, so those that are known stay known.
        in_dict = [type(each) is dict for each in arguments for _ in jax.tree.leaves(each)]
        found = [*map(_operand, leaves, in_dict)]
        operands = [each for each in found if each is not None]
        fixed = [leaf if own is None else _OPERAND for leaf, own in zip(leaves, found, strict=True)]
        forms = tuple([(each.shape, each.dtype) for each in operands])
        key = structure, forms, *[(type(x), key_of(x)) for x in fixed if x is not _OPERAND]
        if (program := self._programs.get(key)) is None:
            program = self._programs[key] = _Program(self, structure, fixed, forms)
        return _JAX.entry(program.staged)(*operands) if is_tracing() else program.run(operands)


def _operand(leaf: Any, stays_known: bool) -> Any:
    """Return a leaf as an array of at most 32 bits, or None if it is a constant of the kernel."""
    is_known = not isinstance(leaf, jax.core.Tracer)
    if not isinstance(leaf, jax.Array | np.ndarray | np.generic) or (is_known and stays_known):
        return None
    if isinstance(leaf, jax.Array) and not isinstance(leaf.dtype, np.dtype):
        return jax.random.key_data(leaf)
    if leaf.dtype.kind not in "biuf":
        return None if is_known else leaf
    if leaf.dtype.itemsize < 8:
        return leaf
    dtype = narrowed(leaf.dtype)
    # A cast would wrap 2**32 round to a valid 0.
    return (leaf if dtype.kind == "f" else leaf.clip(*range_of(dtype))).astype(dtype)


class _Program:
    """A job as it was traced for one form of arguments.

    Attributes:
        updates: for each operand that is a field of a state, the result that is its next value.
    """

    def __init__(self, owner: InJax, structure: Any, fixed: list[Any], forms: Any) -> None:
        self._owner, self._structure, self._fixed = owner, structure, fixed
        self.inputs = [jax.ShapeDtypeStruct(*form) for form in forms]
        with COMPILING, outside_any_trace(), graph.default_settings():
            fn = self._of_operands(owner.executor.traced)
            self._jaxpr, result = jax.make_jaxpr(fn, return_shape=True)(*self.inputs)
            block = graph.pruned(graph.block_of(self._jaxpr))
            require_supported(block)
        self._raises = not owner.flags and any(op.name == "fail_if" for op in block.walk())
        self._result: Any
        self.outputs, self._result = jax.tree.flatten(result)
        self.updates = _updates(self._arguments(self.inputs), result)
        self._names: dict[tuple[int, ...], str] = {}
        self._jitted = jax.jit(self._bind)

    def __repr__(self) -> str:
        return getattr(getattr(self._owner.job, "fn", None), "__name__", "job").strip("_")

    def run(self, operands: Sequence[Array]) -> Any:
        *results, failed = self._jitted(*operands)
        if self._raises and failed:
            self._explain(operands)
        return self._tree(results, failed)

    def staged(self, *operands: Array) -> Any:
        operands = _JAX.admit(operands)
        *results, failed = self._bind(*operands)
        if self._raises:
            # An env that failed keeps its state, so the old buffers need not outlive the call.
            given = [*operands]
            for place, output in self.updates.items():
                given[place] = results[output]
            details = {f"{place:06}": each for place, each in enumerate(given)}
            zero = failures.raise_if(np.int32(0), failed, "", details, self._describe)
            results = _AFTER.bind(zero, *results) if is_traced(zero) else results
        return self._tree(results, failed)

    def plain(self, used: Sequence[int], *operands: Array) -> list[Array]:
        """Do for one env what the kernel does."""
        result, failed = _JAX.flagged(self._of_operands(self._owner.executor.on_jax.env))(*operands)
        results = jax.tree.leaves(result)
        for place, output in self.updates.items() if self._raises else ():
            results[output] = jnp.where(failed, operands[place], results[output])
        kept = [results[n].astype(self.outputs[n].dtype) for n in used]
        return [*kept, results[-1] if self._owner.flags else failed]

    def aliases(self, used: Sequence[int]) -> dict[int, int]:
        return {place: used.index(n) for place, n in self.updates.items() if n in used}

    def name(self, used: tuple[int, ...]) -> str:
        """Compile the kernel that computes only some results, and return what XLA calls it."""

        def some(*operands: Array) -> tuple[list[Any], int]:
            results = internals.run_jaxpr(self._jaxpr, *operands)
            return [results[n] for n in used], 0

        with COMPILING, outside_any_trace():
            if used not in self._names:
                self._names[used] = handler.register(Kernel(some, self.inputs), self.aliases(used))
        return self._names[used]

    def _bind(self, *operands: Array) -> Sequence[Array]:
        return _KERNEL.bind(*operands, program=self, used=tuple(range(len(self.outputs))))

    def _tree(self, results: Sequence[Array], failed: Array) -> Any:
        return self._result.unflatten([*results[:-1], failed] if self._owner.flags else results)

    def _arguments(self, operands: Sequence[Any]) -> Any:
        given = iter(operands)
        return self._structure.unflatten([next(given) if x is _OPERAND else x for x in self._fixed])

    def _of_operands(self, env: Any) -> Callable[..., Any]:
        fn = self._owner.job(env)
        return lambda *operands: fn(*self._arguments(operands))

    def _explain(self, operands: Any) -> None:
        on_host = self._of_operands(self._owner.executor.env)
        explain(Batch(1), 0, None, lambda: on_host(*map(np.array, operands)))

    def _describe(self, failed: object, message: object, operands: Any) -> str:
        try:
            self._explain([operands[place] for place in sorted(operands)])
        except StepError as error:
            return str(error)
        raise AssertionError("`explain` always raises.")


def _updates(arguments: Any, result: Any) -> dict[int, int]:
    """Pair the fields of an argument with those of a result that have their names and forms."""
    inputs, outputs = (jax.tree.leaves_with_path(tree) for tree in (arguments, result))
    operands = [(path[1:], x) for path, x in inputs if isinstance(x, jax.ShapeDtypeStruct)]
    pairs: dict[int, int] = {}
    for place, (field, old) in enumerate(operands):
        for number, (path, new) in enumerate(outputs if field and old.size else ()):
            is_alike = (path[-len(field) :], new.shape, new.dtype) == (field, old.shape, old.dtype)
            if is_alike and number not in pairs.values():
                pairs[place] = number
                break
    return pairs


def _kept(items: Sequence[Any], is_kept: Sequence[bool]) -> list[Any]:
    return [item for item, keep in zip(items, is_kept, strict=True) if keep]


# The kernel. All its operands have the batch's axes first, and its last result is the flags.


def _batch_kernel(values: Any, axes: Any, **params: Any) -> Any:
    pairs = [*zip(values, axes, strict=True)]
    size = next(value.shape[axis] for value, axis in pairs if axis is not None)
    results = _KERNEL.bind(*(internals.batch_first(*pair, size) for pair in pairs), **params)
    return results, [0] * len(results)


def _prune_kernel(is_used: list[bool], equation: Any) -> Any:
    params = equation.params | {"used": tuple(_kept(equation.params["used"], is_used[:-1]))}
    results = _kept(equation.outvars, [*is_used[:-1], True])
    return [True] * len(equation.invars), equation.replace(outvars=results, params=params)


def _forms(first: Any, *rest: Any, program: _Program, used: Sequence[int]) -> list[Any]:
    batch = first.shape[: first.ndim - program.inputs[0].ndim]
    forms = [*(program.outputs[n] for n in used), jax.ShapeDtypeStruct((), bool)]
    like = functools.partial(first.update, sharding=first.sharding.update(spec=jax.P()))
    return [like(shape=(*batch, *form.shape), dtype=form.dtype, weak_type=False) for form in forms]


def _lower_kernel(context: Any, *values: Any, program: _Program, used: tuple[int, ...]) -> Any:
    module, depth = context.module_context, context.avals_out[-1].ndim
    # An exported program may run in a process that has no such kernel.
    if tuple(module.platforms) != ("cpu",) or module.lowering_parameters.for_export:
        plain: Callable[..., Any] = functools.partial(program.plain, used)
        for _ in range(depth):
            plain = jax.vmap(plain)
        return internals.lowered(plain, context, *values)
    return jax.ffi.ffi_lowering(
        program.name(used),
        operand_output_aliases=program.aliases(used),
        extra_attributes=split_by_batch(context, depth),
    )(context, *values)


_KERNEL: Any = internals.primitive_without_gradient(
    "gridscope_kernel", _batch_kernel, _prune_kernel, _lower_kernel
)
_KERNEL.def_abstract_eval(_forms)


# `_AFTER.bind(zero, *arrays)` returns the arrays, and keeps the check that gave the zero while any
# of them is used. Adding the zero to each would take as long as the step.


def _prune_after(is_used: list[bool], equation: Any) -> Any:
    needed = [True, *is_used]
    given, results = _kept(equation.invars, needed), _kept(equation.outvars, is_used)
    return needed, equation.replace(invars=given, outvars=results)


def _lower_after(context: Any, *values: Any) -> Any:
    def after(zero: Any, *arrays: Any) -> Sequence[Array]:
        # A device that went on before it raised could wait for ever for one that has raised.
        if internals.device_count(context) > 1:
            return [array + zero.min().astype(array.dtype) for array in arrays]
        # XLA drops no branch that has an effect, though this one is never taken.
        lax.cond(zero.min() < 0, lambda: jax.debug.callback(lambda: None), lambda: None)
        return arrays

    return internals.lowered(after, context, *values)


_AFTER: Any = internals.primitive_without_gradient(
    "gridscope_after",
    lambda values, axes: (_AFTER.bind(*values), axes[1:]),
    _prune_after,
    _lower_after,
)
_AFTER.def_abstract_eval(lambda zero, *arrays: arrays)

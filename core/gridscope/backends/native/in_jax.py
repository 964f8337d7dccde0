"""A job inside a caller's JAX program, as one call of its kernel for the whole batch.

The kernel only flags the envs that fail. The message comes from taking such an env's step again on
the host. Where the kernel cannot run, the same primitive lowers to the rules in plain JAX.

To ask a flag, a GPU must wait for the host. So in a scan there, each env notes its first failure,
and the notes are read when the scan has ended.
"""

import enum
import functools
import warnings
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
from gridscope.backends.jax.internals import (
    ScanParts,
    is_tracing,
    outside_any_trace,
    over_axes,
    split_by_batch,
)
from gridscope.backends.jax.traces import key_of
from gridscope.backends.native.compiler import gpu, graph, handler
from gridscope.backends.native.compiler.kernel import Kernel, require_supported
from gridscope.backends.native.compiler.lanes import Unfit
from gridscope.errors import PluginWarning, StepError

_JAX = get_backend("jax")
# Among a call's leaves, this stands for an array that the kernel is given.
_OPERAND = object()


class _OnFailure(enum.Enum):
    """What a call does. To `NOTE`, it takes the envs' notes last, and returns them last."""

    FLAG, RAISE, NOTE = range(3)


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
        if jax.default_backend() not in ("cpu", "gpu") or error_mode() == "breakpoint":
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
        self._on_gpu: dict[object, gpu.GpuKernel] = {}
        self._jitted = jax.jit(functools.partial(self._bind, _OnFailure.FLAG))

    def __repr__(self) -> str:
        return getattr(getattr(self._owner.job, "fn", None), "__name__", "job").strip("_")

    def run(self, operands: Sequence[Array]) -> Any:
        *results, failed = self._jitted(*operands)
        if self._raises and failed:
            self._explain(operands)
        return self._tree(results, failed)

    def staged(self, *operands: Array) -> Any:
        on_failure = _OnFailure.RAISE if self._raises else _OnFailure.FLAG
        *results, failed = self._bind(on_failure, *_JAX.admit(operands))
        return self._tree(results, failed)

    def check(self, failed: Array, operands: Any) -> Array:
        """Return a zero, unless an env has failed. `operands` are a list, or the envs' notes."""

        def of_one(failed: Array, operands: Any) -> Any:
            details = {f"{n:06}": each for n, each in enumerate(jax.tree.leaves(operands))}
            describe = functools.partial(self._describe, isinstance(operands, list))
            return failures.raise_if(np.int32(0), failed, "", details, describe)

        return over_axes(of_one, failed.ndim, out_axes=None)(failed, operands)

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
        with COMPILING, outside_any_trace():
            if used not in self._names:
                kernel = Kernel(lambda *operands: (self._some(used, *operands), 0), self.inputs)
                self._names[used] = handler.register(kernel, self.aliases(used))
        return self._names[used]

    def on_gpu(
        self, context: Any, used: tuple[int, ...], batch: tuple[int, ...], takes_notes: bool
    ) -> gpu.GpuKernel | None:
        """Compile the same for a GPU, or say why that cannot be."""
        fn, key = functools.partial(self._some, used), (used, batch, takes_notes)
        try:
            if internals.device_count(context) > 1:
                raise Unfit("jit has spread it over several GPUs, where shard_map would keep it")
            with COMPILING, outside_any_trace():
                if trouble := gpu.trouble():
                    raise Unfit(trouble)
                if key not in self._on_gpu:
                    self._on_gpu[key] = gpu.GpuKernel(
                        fn, self.inputs, batch, self.aliases(used), takes_notes=takes_notes
                    )
            return self._on_gpu[key]
        except Unfit as cause:
            message = f"This env runs as with backend='jax', and not as one kernel, since {cause}."
            warnings.warn(message, PluginWarning, stacklevel=1)
            return None

    def _some(self, used: Sequence[int], *operands: Array) -> list[Array]:
        results = internals.run_jaxpr(self._jaxpr, *operands)
        return [results[n] for n in used]

    def _bind(self, on_failure: _OnFailure, *operands: Array) -> Sequence[Array]:
        used = tuple(range(len(self.outputs)))
        return _KERNEL.bind(*operands, program=self, used=used, on_failure=on_failure)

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

    def _describe(self, is_list: bool, failed: object, message: object, details: Any) -> str:
        operands = [details[place] for place in sorted(details)]
        if not is_list:
            note = gpu.note_format(self.inputs)
            _, *operands = note.views(np.array(operands[0]).view(note.dtype).reshape(()))
        try:
            self._explain(operands)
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


def _run_kernel(*operands: Array, program: _Program, used: Any, on_failure: _OnFailure) -> Any:
    with jax.disable_jit(False):
        results = _flagging(program, used, *operands)
    if on_failure is _OnFailure.RAISE:
        program.check(results[-1], list(operands))
    return results


@functools.partial(jax.jit, static_argnums=(0, 1))
def _flagging(program: _Program, used: tuple[int, ...], *operands: Array) -> Any:
    return _KERNEL.bind(*operands, program=program, used=used, on_failure=_OnFailure.FLAG)


def _batch_kernel(values: Any, axes: Any, **params: Any) -> Any:
    pairs = [*zip(values, axes, strict=True)]
    size = next(value.shape[axis] for value, axis in pairs if axis is not None)
    results = _KERNEL.bind(*(internals.batch_first(*pair, size) for pair in pairs), **params)
    return results, [0] * len(results)


def _prune_kernel(is_used: list[bool], equation: Any) -> Any:
    params = equation.params | {"used": tuple(_kept(equation.params["used"], is_used[:-1]))}
    results = _kept(equation.outvars, [*is_used[:-1], True])
    return [True] * len(equation.invars), equation.replace(outvars=results, params=params)


def _forms(*operands: Any, program: _Program, used: Sequence[int], on_failure: _OnFailure) -> Any:
    first = operands[0]
    batch = first.shape[: first.ndim - program.inputs[0].ndim]
    forms = [*(program.outputs[n] for n in used), jax.ShapeDtypeStruct((), bool)]
    like = functools.partial(first.update, sharding=first.sharding.update(spec=jax.P()))
    made = [like(shape=(*batch, *form.shape), dtype=form.dtype, weak_type=False) for form in forms]
    return [*made[:-1], operands[-1]] if on_failure is _OnFailure.NOTE else made


def _platform_of(context: Any) -> str | None:
    module = context.module_context
    # An exported program may run in a process that has no such kernel.
    is_here = len(module.platforms) == 1 and not module.lowering_parameters.for_export
    return module.platforms[0] if is_here else None


def _lower_kernel(
    context: Any, *values: Any, program: _Program, used: tuple[int, ...], on_failure: _OnFailure
) -> Any:
    def raising(*operands: Array) -> Sequence[Array]:
        results = _KERNEL.bind(*operands, program=program, used=used, on_failure=_OnFailure.FLAG)
        # An env that failed keeps its state, so the old buffers need not outlive the call.
        kept = {place: results[number] for place, number in program.aliases(used).items()}
        given = [kept.get(place, operand) for place, operand in enumerate(operands)]
        return _after(context, program.check(results[-1], given), results)

    if on_failure is _OnFailure.RAISE:
        return internals.lowered(raising, context, *values)
    platform, takes_notes = _platform_of(context), on_failure is _OnFailure.NOTE
    batch = context.avals_out[-1].shape[: -1 if takes_notes else None]
    if platform == "cpu":
        return jax.ffi.ffi_lowering(
            program.name(used),
            operand_output_aliases=program.aliases(used),
            extra_attributes=split_by_batch(context, len(batch)),
        )(context, *values)
    is_launched = platform == "cuda" and all(batch)
    kernel = program.on_gpu(context, used, batch, takes_notes) if is_launched else None
    plain = over_axes(functools.partial(program.plain, used), len(batch))
    return internals.lowered(kernel or plain, context, *values)


def _after(context: Any, zero: Array, results: Sequence[Array]) -> Sequence[Array]:
    """Keep the check that gave the zero. Adding it to each result would take as long as a step."""
    # A device that went on before it raised could wait for ever for one that has raised.
    if internals.device_count(context) > 1:
        return [result + zero.astype(result.dtype) for result in results]
    # XLA drops no branch that has an effect, though this one is never taken.
    lax.cond(zero < 0, lambda: jax.debug.callback(lambda: None), lambda: None)
    return results


def _checking_at_the_end(context: Any, scan: ScanParts) -> Callable[..., Any] | None:
    """Return a scan whose kernels take notes in place of raising, if it has any that raise."""

    def note_for(equation: Any) -> jax.ShapeDtypeStruct | None:
        program, batch = equation.params["program"], equation.outvars[-1].aval.shape
        may_raise = equation.params["on_failure"] is _OnFailure.RAISE and all(batch)
        if may_raise and program.on_gpu(context, equation.params["used"], batch, True):
            return jax.ShapeDtypeStruct(
                (*batch, gpu.note_format(program.inputs).dtype.itemsize), "u1"
            )
        return None

    calls = [each for each in internals.equations_of(scan.body) if each.primitive is _KERNEL]
    forms = [*map(note_for, calls)] if _platform_of(context) else []
    if not jax.tree.leaves(forms):
        return None

    def turn(constants: Sequence[Array], carry: Any, rows: Sequence[Array]) -> Any:
        carried, notes = carry[0], [*carry[1]]
        numbers = iter(range(len(notes)))

        def noting(*inputs: Array, **params: Any) -> Sequence[Array]:
            if notes[number := next(numbers)] is None:
                return _KERNEL.bind(*inputs, **params)
            params["on_failure"] = _OnFailure.NOTE
            *results, notes[number] = _KERNEL.bind(*inputs, notes[number], **params)
            return [*results, _has_failed(notes[number])]

        made = internals.run_replacing(scan.body, _KERNEL, noting, *constants, *carried, *rows)
        return (made[: scan.n_carried], notes), made[scan.n_carried :]

    def run(*operands: Array) -> Sequence[Array]:
        start, stop = scan.n_constants, scan.n_constants + scan.n_carried
        first = [*operands[start:stop]], internals.varying(jax.tree.map(jnp.zeros_like, forms))
        step = functools.partial(turn, operands[:start])
        (last, notes), stacked = lax.scan(step, first, operands[stop:], **scan.settings)
        zeros = [
            call.params["program"].check(_has_failed(note), note)
            for call, note in zip(calls, notes, strict=True)
            if note is not None
        ]
        return _after(context, functools.reduce(jnp.add, zeros), [*last, *stacked])

    return run


def _has_failed(notes: Array) -> Array:
    return notes[..., 0] > 0


_KERNEL: Any = internals.primitive_without_gradient(
    "gridscope_kernel", _run_kernel, _batch_kernel, _prune_kernel, _lower_kernel
)
_KERNEL.def_abstract_eval(_forms)
internals.intercept_scans("cuda", _checking_at_the_end)

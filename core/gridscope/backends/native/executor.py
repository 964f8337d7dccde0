"""Run jobs as machine code, on NumPy's arrays."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, repeat
from typing import Any, NamedTuple, NoReturn, ParamSpec, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from gridscope.arrays.backend import backend_of, get_backend
from gridscope.arrays.dtypes import narrowed
from gridscope.arrays.tree import Array, is_traced, tree_map
from gridscope.backends.executor import (
    COMPILING,
    KEPT_PROGRAMS,
    Batch,
    Build,
    Carry,
    Executor,
    Held,
    Job,
    Loop,
    Pace,
    Reader,
    Restarted,
    Signed,
    Subject,
    counted,
    everything,
    explain,
    map_rows,
    retry_step,
    row_of,
)
from gridscope.backends.jax.operations import JaxBackend
from gridscope.backends.jax.traces import signed
from gridscope.backends.native.compiler import graph, machine
from gridscope.backends.native.compiler.calls import Caller, aligned_bytes, watch
from gridscope.backends.native.compiler.function import CheckFailed, CompiledFunction
from gridscope.backends.native.compiler.graph import unspecified
from gridscope.backends.native.compiler.kernel import (
    Kernel,
    RecordFormat,
    changes_of,
    require_supported,
)
from gridscope.backends.native.in_jax import InJax
from gridscope.backends.native.operations import BACKEND, cast_like
from gridscope.errors import ConfigError, PluginError, suggest

T = TypeVar("T")
P = ParamSpec("P")

_INT32 = np.iinfo(np.int32)
_BLOCK_BYTES, _MOST_IN_A_BLOCK = 2**14, 256
_MOST_RECYCLED, _MISSES_BEFORE_RENEWING = 2**18, 4096
# A loop's call returns its steps row by row, and they are then copied into the outputs.
_OUTPUT_BYTES_IN_A_CALL, _OUTPUT_STEPS_IN_A_CALL = 2**25, 64
_STAGES: dict[str, Callable[[str], str]] = {
    "generated": str,
    "optimised": machine.optimised_text,
    "assembly": machine.assembly,
}


class NativeExecutor(Executor):
    compiles = True
    takes = ("threads",)

    def __init__(self, env: Subject, build: Build, rebuild: Build) -> None:
        self.env, self.traced, self._rebuild = env, build(BACKEND), rebuild
        self._kept = functools.lru_cache(KEPT_PROGRAMS)(
            lambda make, *rest: make(self.traced, *rest)
        )
        self._seen: set[Job] = set()

    @classmethod
    def open(cls, build: Build, rebuild: Build) -> Self:
        """Callers see NumPy's build, or else JAX's, for rules that use what only JAX has."""
        try:
            env = build(get_backend("native"))
        except PluginError as error:
            try:
                env = build(_ReturningNumpy())
            except PluginError:
                raise error from error.__cause__
        return cls(env, build, rebuild)

    def program(self, make: Callable[..., T], *settings: object) -> T:
        """Return `make(traced, *settings)`, made once."""
        with COMPILING:
            return self._kept(make, *settings)

    def method(
        self, job: Job, read: Reader | None = None, *, flags: bool = False
    ) -> Callable[..., Any]:
        compiled: CompiledFunction | None = None

        def call(*arguments: Any) -> Any:
            nonlocal compiled
            compiled = compiled or self.program(_function, job)
            try:
                return compiled(*(read(*arguments) if read else arguments))
            except CheckFailed:
                again = job(self.env)
            except Exception:
                # Looking for tracers beforehand would slow every call.
                if not is_traced(arguments):
                    raise
                is_in_kernel = backend_of() is BACKEND
                again = job(self.traced) if is_in_kernel else self._in_jax(job, flags)
            return again(*arguments)

        return call

    def function(self, job: Job) -> Callable[..., Any]:
        return self._in_jax(job, False)

    def _in_jax(self, job: Job, flags: bool) -> InJax:
        return self.program(_in_jax, self, job, flags)

    def sign(self, fn: Callable[..., Any], weights: Any, *examples: Any) -> Signed:
        with COMPILING, graph.default_settings():
            result = signed(fn, weights, *examples)
            block, _ = graph.trace(result.key, *jax.tree.leaves((result.arrays, examples)))  # type: ignore[arg-type]
            require_supported(graph.pruned(block))
        return result._replace(arrays=[np.array(x, narrowed(x.dtype)) for x in result.arrays])

    def code(self, job: Job, stage: str, *examples: Any) -> str:
        if not isinstance(stage, str) or stage not in _STAGES:
            raise ConfigError(f"There is no stage {stage!r:.80}. {suggest(stage, _STAGES)}")
        return _STAGES[stage](self.program(_function, job).kernel(*examples).text)

    def describe(self, batch: Batch) -> str:
        return f"native, {counted(min(batch.threads, batch.size), 'thread')}"

    def map(self, job: Job, batch: Batch, *rows: Any, is_brief: bool = False) -> Any:
        if is_brief and job not in self._seen:
            self._seen.add(job)
            return map_rows(job(self.env), batch, rows)
        try:
            return self.program(_function, job).over_batch(*rows)
        except CheckFailed as failure:
            row = failure.index
        explain(batch, row, None, lambda: job(self.env)(*row_of(rows, row)))

    def hold(self, step: Job, restart: Job | None, batch: Batch, weights: Any = None) -> Held:
        return _InPlace(self, (step, restart), batch, weights)

    def reader(self, job: Job, batch: Batch, held: Held, is_brief: bool) -> Callable[[], Any]:
        assert isinstance(held, _InPlace)
        return held.reader(job, super().reader(job, batch, held, is_brief))

    def writer(self, job: Job, batch: Batch, held: Held) -> Callable[[Array, Array], None]:
        assert isinstance(held, _InPlace)
        return held.writer(job, super().writer(job, batch, held))

    def loop(self, step: Job, batch: Batch, weights: Any = None) -> Loop:
        return _Stretches(self, step, batch, weights)


class _ReturningNumpy(JaxBackend):
    def entry(self, fn: Callable[P, T]) -> Callable[P, T]:
        on_jax = super().entry(fn)

        def run(*arguments: P.args, **keywords: P.kwargs) -> T:
            result = on_jax(*arguments, **keywords)
            return result if is_traced(result) else tree_map(np.array, result)

        return run


def _in_jax(traced: Subject, executor: Executor, job: Job, flags: bool) -> InJax:
    return InJax(executor, job, flags)


def _function(traced: Subject, job: Job) -> CompiledFunction:
    return CompiledFunction(job(traced))


class _InPlace(Held):
    """Each step writes the carries into spare buffers, which take over only if no check failed.

    The step is compiled for the form of what it is given, and so not before the first step.

    Args:
        jobs: the step, and the restart or None.
    """

    _arrays: list[Any]
    _following: list[Any]
    _views: dict[int, Carry]
    _waiting: Carry | None = None
    _caller: Caller | None = None
    _form: object = None
    # The buffer of what the step is given, if that is one array of integers.
    _numbers: Any = None

    def __init__(
        self, executor: NativeExecutor, jobs: tuple[Job, Job | None], batch: Batch, weights: Any
    ) -> None:
        self._executor, self._jobs, self._batch, self._weights = executor, jobs, batch, weights
        self._copies = batch.copy

    def load(self, carries: Carry) -> None:
        if self._caller is None:
            self._waiting = carries
            return
        # They may be views of the present ones, so they go into the spare buffers.
        spare = jax.tree.leaves(self._views[id(self._following[0])])
        for target, values in zip(spare, jax.tree.leaves(carries), strict=True):
            target[...] = values
        self._arrays, self._following = self._following, self._arrays
        self._arrays[1][...] = -1

    def put(self, rows: Array, carries: Carry) -> None:
        pairs = zip(jax.tree.leaves(self.carries()), jax.tree.leaves(carries), strict=True)
        for target, values in pairs:
            target[rows] = values
        if self._caller:
            self._arrays[1][rows] = -1

    def carries(self, part: Callable[[Carry], Any] = everything) -> Any:
        return part(self._waiting if self._caller is None else self._views[id(self._arrays[0])])

    def step(self, given: Any) -> tuple[Sequence[Array], Restarted | None]:
        if self._numbers is not None:
            self._numbers[...] = given
        else:
            self._fill(given)
        arrays, end = self._arrays, self._n_arguments
        call, is_unchanged = self._calls
        if not self._copies:
            outputs = self._outputs
        elif self._recycles and is_unchanged(arrays[end + 1]):
            outputs = arrays[end]
        else:
            self._misses += self._recycles
            if self._misses > _MISSES_BEFORE_RENEWING:
                self._renew(arrays)
            arrays = arrays.copy()
            arrays[self._output_places] = outputs = next(self._new_outputs, ())
        count = call(arrays)
        if count < 0:
            self._explain(~count, given)
        self._arrays, self._following = self._following, self._arrays
        if not count:
            return outputs, None
        rows = self._again.nonzero()[0]
        return outputs, Restarted(rows, [array[rows] for array in self._fresh])

    def close(self) -> None:
        if self._caller:
            self._caller.close()

    def reader(self, job: Job, unpacked: Callable[[], Any]) -> Callable[[], Any]:
        """It reads the records where they lie. `unpacked` serves until then, and words failures."""
        found: tuple[Any, ...] = ()

        def read() -> Any:
            nonlocal found
            if self._caller is None:
                return unpacked()
            if not found:
                kernel, structure = self._executor.program(_beside, job, self._carry_form)
                size = self._batch.size
                fresh = zip(
                    *(_new_arrays(_array(own, size)) for own in kernel.outputs), strict=True
                )
                found = Caller(kernel, size).call, kernel.tables, fresh, structure.unflatten
            call, tables, fresh, unflatten = found
            results = next(fresh)
            failed = call([self._arrays[0], *results, *tables]) < 0
            return unpacked() if failed else unflatten(results)

        return read

    def writer(self, job: Job, unpacked: Callable[[Array, Array], None]) -> Callable[..., None]:
        """It makes whole records. `unpacked` serves until there are some, and words failures."""

        @functools.lru_cache(KEPT_PROGRAMS)
        def program(shape: tuple[int, ...], dtype: np.dtype) -> tuple[Caller, Kernel]:
            kernel, _ = self._executor.program(_beside, job, self._carry_form, (shape[1:], dtype))
            return Caller(kernel, shape[0]), kernel

        def write(rows: Array, given: Array) -> None:
            if self._caller is None:
                return unpacked(rows, given)
            (caller, kernel), records = program(given.shape, given.dtype), self._arrays[0]
            # NumPy would copy records field by field.
            new = np.empty((len(rows), records.itemsize), np.uint8)
            if caller.call([np.ascontiguousarray(given), new, *kernel.tables]) < 0:
                return unpacked(rows, given)
            self._arrays[1][rows] = -1
            np.ndarray((len(records), records.itemsize), np.uint8, records)[rows] = new

        return write

    def _renew(self, arrays: list[Any]) -> None:
        """Give a call outputs of its own, which serve again whenever the caller has let them go."""
        arrays[self._output_places] = arrays[-2] = tuple(map(np.empty_like, self._outputs))
        arrays[-1], self._misses = watch(arrays, -2), 0

    def _explain(self, row: int, given: Any) -> NoReturn:
        carry = self.one(row)
        arguments = *self._jobs, self._weights, carry, row_of(given, row)
        explain(self._batch, row, carry, lambda: retry_step(self._executor.env, *arguments))

    def _fill(self, given: Any) -> None:
        leaves, structure = jax.tree.flatten(given)
        if (form := (structure, [leaf.dtype for leaf in leaves])) != self._form:
            self._compile(given)
            self._form = form
        for target, values in zip(self._given, leaves, strict=True):
            target[...] = values

    def _compile(self, given: Any) -> None:
        carries, size = self.carries(), self._batch.size
        leaves, structure = jax.tree.flatten((carries, given))
        weights, weights_structure = jax.tree.flatten(self._weights)
        forms = tuple((leaf.shape[1:], narrowed(leaf.dtype)) for leaf in leaves)
        shared = weights_structure, tuple((leaf.shape, leaf.dtype) for leaf in weights)
        kernel, count = self._executor.program(_kernel, *self._jobs, structure, forms, *shared)

        layout, *rest = kernel.inputs[: len(kernel.inputs) - len(weights)]
        self._carry_form = jax.tree.structure(carries), forms[: len(layout.leaves)]
        old, new = _records(layout, size), _records(layout, size)
        inputs = [_array(each, size) for each in rest]
        results = [_array(each, size) for each in kernel.outputs[1:]]
        self._outputs: Sequence[Array] = results[:count]
        self._again, self._fresh = results[count], results[count + 1 :]
        self._given = [
            own if own.ndim == like.ndim else own.view(np.int64)[..., 0]
            for own, like in zip(inputs[1:], jax.tree.leaves(given), strict=True)
        ]
        if type(given) is np.ndarray and self._given[0].dtype == np.int64:
            self._numbers = self._given[0]
        inputs += weights
        # After the kernel's arguments come the outputs that `_renew` made, and its note of them.
        self._arrays = [old, *inputs, new, *results, *kernel.tables, None, None]
        self._following = [new, *inputs, old, *results, *kernel.tables, None, None]
        self._views = {id(records): layout.views(records) for records in (old, new)}
        self._output_places = slice(len(inputs) + 2, len(inputs) + 2 + count)
        self._new_outputs = zip(*map(_new_arrays, self._outputs), strict=True)
        self._recycles = self._copies and sum(a.nbytes for a in self._outputs) <= _MOST_RECYCLED
        self._misses = 0
        for arrays in (self._arrays, self._following) if self._recycles else ():
            self._renew(arrays)
        self.close()
        self._caller = Caller(kernel, size, self._batch.threads)
        self._calls = self._caller.call, self._caller.is_unchanged
        self._n_arguments, self._waiting = len(self._arrays) - 2, None
        self.load(carries)


def _kernel(
    traced: Subject, job: Job, restart_job: Job | None, *trees_and_forms: Any
) -> tuple[Kernel, int]:
    """Return the kernel, and the number of the step's outputs."""
    advance, restart = job(traced), restart_job and restart_job(traced)
    (carry, given), weights = (
        structure.unflatten([jax.ShapeDtypeStruct(*form) for form in forms])
        for structure, forms in (trees_and_forms[:2], trees_and_forms[2:])
    )
    (leaves, structure), (shared, shared_structure) = map(jax.tree.flatten, (given, weights))
    # int32 is held as int64, so that Python need not check and narrow what callers pass.
    is_wide, counts = [leaf.dtype == np.int32 for leaf in leaves], []

    def step(carry: Carry, changes: Array, *arrays: Array) -> tuple[list[Any], Array]:
        own = [_saturated(a) if wide else a for a, wide in zip(arrays, is_wide, strict=False)]
        weights = jax.tree.unflatten(shared_structure, arrays[len(own) :])
        new, outputs, again = advance(weights, carry, jax.tree.unflatten(structure, own))
        again = jnp.asarray(again if restart else False)
        new, fresh = _restarted(restart, new, again) if restart else (new, [])
        counts.append(len(outputs))
        return [tree_map(cast_like, carry, new), *outputs, again, *fresh], again

    wide_leaves = [
        jax.ShapeDtypeStruct((*leaf.shape, 2), leaf.dtype) if wide else leaf
        for leaf, wide in zip(leaves, is_wide, strict=True)
    ]
    examples = [carry, changes_of(carry), *wide_leaves, *shared]
    return Kernel(step, examples, len(shared), is_held=True), counts[0]


def _beside(traced: Subject, job: Job, carry_form: Any, given: Any = None) -> tuple[Kernel, Any]:
    """Return a kernel that reads a held carry, or makes one from an array of the form `given`.

    Also return the structure of the job's result.
    """
    fn, structures = job(traced), []
    carry = carry_form[0].unflatten([jax.ShapeDtypeStruct(*form) for form in carry_form[1]])

    def run(argument: Any) -> tuple[list[Any], int]:
        result = fn(argument)
        leaves, structure = jax.tree.flatten(result)
        structures.append(structure)
        return [jax.tree.map(cast_like, carry, result)] if given else leaves, 0

    return Kernel(run, [jax.ShapeDtypeStruct(*given) if given else carry]), structures[0]


def _restarted(restart: Any, carry: Carry, again: Array) -> tuple[Carry, Sequence[Array]]:
    forms: list[Any] = []

    def begin() -> tuple[Carry, list[Array]]:
        new, fresh = restart(carry)
        forms.extend(map(jax.typeof, fresh))
        return tree_map(cast_like, carry, new), list(fresh)

    return lax.cond(again, begin, lambda: (carry, [unspecified(f.shape, f.dtype) for f in forms]))


def _saturated(halves: Array) -> Array:
    """Return as int32 the little-endian halves of int64s. A cast would make 2**32 a valid 0."""
    low, high = jnp.unstack(halves, axis=-1)
    return lax.select(high == low >> 31, low, (high >> 31) ^ _INT32.max)


def _new_arrays(like: Array) -> Iterator[np.ndarray]:
    """Yield arrays that are never reused. Small ones are cut from a block, which is quicker."""
    rows = min(_MOST_IN_A_BLOCK, _BLOCK_BYTES // max(like.nbytes, 1))
    if rows < 2:
        return map(np.empty, repeat(like.shape), repeat(like.dtype))
    return chain.from_iterable(map(np.empty, repeat((rows, *like.shape)), repeat(like.dtype)))


def _records(layout: RecordFormat, size: int) -> np.ndarray:
    return np.ndarray(size, layout.dtype, aligned_bytes(size * layout.dtype.itemsize))


def _array(layout: RecordFormat, size: int) -> np.ndarray:
    (leaf,) = layout.leaves
    return np.ndarray((size, *leaf.shape), leaf.dtype, aligned_bytes(size * layout.dtype.itemsize))


class _Unexplained(_InPlace):
    def _explain(self, row: int, given: Any) -> NoReturn:
        raise CheckFailed(row)


class _Stretches(Loop):
    """Holds a batch whose one step is a whole stretch of the job's steps."""

    _held: _InPlace | None = None
    _waiting: Carry

    def __init__(self, executor: NativeExecutor, step: Job, batch: Batch, weights: Any) -> None:
        super().__init__(executor, batch, executor.program(_pace, step, batch.size, batch.threads))
        self._native, self._step, self._weights = executor, step, weights

    def load(self, carries: Carry) -> None:
        self.close()
        self._held, self._waiting = None, tree_map(np.asarray, carries)

    def carries(self, part: Callable[[Carry], Any] = everything) -> Any:
        return tree_map(np.array, self._held.carries(part) if self._held else part(self._waiting))

    def close(self) -> None:
        if self._held:
            self._held.close()

    def _blank(self, n_steps: int, forms: Sequence[Array]) -> list[Array]:
        outputs, self._n_rows = super()._blank(n_steps, forms), 0
        if each_step := sum(whole[0].nbytes for whole in outputs):
            fitting = max(1, _OUTPUT_BYTES_IN_A_CALL // each_step)
            self._n_rows = min(fitting, _OUTPUT_STEPS_IN_A_CALL)
        job = _Stretch(self._step, self._n_rows, tuple((f.shape, f.dtype) for f in forms))
        self.load(self._held.carries() if self._held else self._waiting)
        batch = self._batch._replace(copy=False)
        self._held = _Unexplained(self._native, (job, None), batch, self._weights)
        self._held.load(self._waiting)
        return outputs

    def _stretch(self, n_steps: int) -> int:
        return min(self._pace.length, self._n_rows or n_steps)

    def _take(self, length: int) -> None:
        with contextlib.suppress(CheckFailed):
            return self._attempt(length)
        # Halve the stretch down to the step that fails.
        while True:
            half = (length + 1) // 2
            try:
                self._attempt(half)
                length -= half
            except CheckFailed as failure:
                row, length = failure.index, half
                if half == 1:
                    break
        carry, retry = row_of(self.carries(), row), self._step(self._native.env)
        explain(self._batch, row, carry, lambda: retry(self._weights, carry, None))

    def _attempt(self, length: int) -> None:
        assert self._held
        parts, _ = self._held.step(np.full(self._batch.size, length))
        steps = slice(self.n_played, self.n_played + length)
        for whole, part in zip(self.outputs, parts, strict=False):
            whole[steps] = part.swapaxes(0, 1)[:length]
        self.n_played += length


def _pace(traced: Subject, step: Job, size: int, threads: int) -> Pace:
    return Pace(size)


class _Stretch(NamedTuple):
    """A job that takes as many steps as it is given. Its outputs have `n_rows` steps."""

    job: Job
    n_rows: int
    forms: tuple[Any, ...]

    def __call__(self, traced: Subject) -> Callable[..., Any]:
        fn, blank = self.job(traced), [np.zeros(*form) for form in self.forms]

        def play(weights: Any, carry: Carry, length: Array) -> tuple[Carry, list[Array], bool]:
            def step(carry: Carry) -> Any:
                return tree_map(cast_like, (carry, blank), fn(weights, carry, None)[:2])

            def row(carry: Carry, number: Array) -> tuple[Carry, list[Array]]:
                return lax.cond(number < length, step, lambda carry: (carry, blank), carry)

            if self.n_rows:
                return *lax.scan(row, carry, np.arange(self.n_rows, dtype=np.int32)), False
            return lax.fori_loop(0, length, lambda _, carry: step(carry)[0], carry), [], False

        return play

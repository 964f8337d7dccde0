"""Run jobs as XLA's programs. They flag a failed check, and so never call back to Python."""

import contextlib
import functools
import math
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from gridscope.arrays.backend import get_backend
from gridscope.arrays.tree import Array, is_traced, tree_index, tree_map
from gridscope.backends.executor import (
    KEPT_PROGRAMS,
    Batch,
    Build,
    Carry,
    Executor,
    Held,
    Job,
    Loop,
    Pace,
    Restarted,
    Signed,
    Subject,
    counted,
    everything,
    explain,
    length_of,
    retry_step,
    row_of,
    saturated,
)
from gridscope.backends.jax.devices import BY_ENV, BY_STEP_AND_ENV, EVERYWHERE, Devices
from gridscope.backends.jax.internals import is_tracing
from gridscope.backends.jax.traces import Trace, signed
from gridscope.errors import GridscopeError

T = TypeVar("T")

_NEVER = np.iinfo(np.int32).max
# Restarts are computed this many rows at a time, or an eighth of a large batch.
_LEAST_RESTARTS = 16
_FIXED_STRETCH_STEPS, _FIXED_STRETCH_ENV_STEPS = 4096, 2**24
_INTERRUPTS = [s for s in signal.Signals if s.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT")]


class JaxExecutor(Executor):
    compiles = compiles_functions = True
    takes = ("devices",)

    def __init__(self, env: Subject, rebuild: Build) -> None:
        self.env = self.traced = env
        self._rebuild, self._host = rebuild, None
        self._kept = functools.lru_cache(KEPT_PROGRAMS)(lambda make, *rest: make(env, *rest))

    @classmethod
    def open(cls, build: Build, rebuild: Build) -> Self:
        return cls(build(get_backend("jax")), rebuild)

    @property
    def host(self) -> Subject:
        if self._host is None:
            try:
                self._host = self._rebuild(get_backend("numpy"))
            except GridscopeError:
                # Its rules use what only JAX has.
                self._host = self.env
        return self._host

    def program(self, make: Callable[..., T], *settings: object) -> T:
        """Return `make(env, *settings)`, made once, unless it may hold a caller's tracers."""
        return make(self.env, *settings) if is_tracing() else self._kept(make, *settings)

    def function(self, job: Job) -> Callable[..., Any]:
        return self.program(_function, job)

    def sign(self, fn: Callable[..., Any], weights: Any, *examples: Any) -> Signed:
        return signed(_flagged(fn), weights, *examples)

    def room(self, batch: Batch, host_memory: float) -> float:
        return Devices(batch).room(host_memory)

    def describe(self, batch: Batch) -> str:
        mesh = Devices(batch).mesh
        return f"JAX, {counted(mesh.size, f'{mesh.devices.flat[0].platform.upper()} device')}"

    def map(self, job: Job, batch: Batch, *rows: Any, is_brief: bool = False) -> Any:
        # One program serves any number of rows.
        count = length_of(rows)
        places = np.minimum(np.arange(batch.size), count - 1)
        full = rows if count == batch.size else tree_index(rows, places)
        result, failed = self.program(_mapped, job, batch.size)(*full)
        if (failed := np.asarray(failed)).any():
            row = int(failed.argmax())
            explain(batch, row, None, lambda: job(self.env)(*_eager(rows, row)))
        return tree_map(lambda leaf: np.array(np.asarray(leaf)[:count]), result)

    def hold(self, step: Job, restart: Job | None, batch: Batch, weights: Any = None) -> Held:
        return _OnDevice(self, step, restart, batch, weights)

    def loop(self, step: Job, batch: Batch, weights: Any = None) -> Loop:
        return _Scan(self, step, batch, weights)


class _SharedJit:
    """Like `jax.jit(fn)`, except that functions with equal traces share their compiled code."""

    def __init__(self, fn: Callable[..., Any], *, donates_last: bool = False) -> None:
        self._fn, self._donates_last = fn, donates_last
        self._by_form: dict[object, Callable[..., Any]] = {}

    def __call__(self, *trees: Any) -> Any:
        return self._fn(*trees) if is_tracing() else self.fitted(*trees)(jax.tree.leaves(trees))

    def fitted(self, *trees: Any) -> Callable[[list[Any]], Any]:
        """Return the function of the leaves of arguments that are like these."""
        leaves, structure = jax.tree.flatten(trees)
        form = structure, tuple([(leaf.shape, leaf.dtype) for leaf in leaves])
        if form not in self._by_form:
            trace, count = Trace(self._fn, *trees), len(leaves)
            n_donated = len(jax.tree.leaves(trees[-1])) * self._donates_last
            run, unflatten = _jit(trace, count - n_donated, count), trace.structure.unflatten
            self._by_form[form] = lambda leaves: unflatten(run(*leaves))
        return self._by_form[form]


@functools.lru_cache(KEPT_PROGRAMS)
def _jit(trace: Trace, first_donated: int, count: int) -> Callable[..., Any]:
    return jax.jit(trace, donate_argnums=range(first_donated, count))


def _flagged(fn: Callable[..., T]) -> Callable[..., tuple[T, Array]]:
    return get_backend("jax").flagged(fn)


def _eager(trees: T, row: int) -> T:
    return tree_map(jnp.asarray, row_of(trees, row))


def _over_rows(fn: Callable[..., T], size: int) -> Callable[..., tuple[T, Array]]:
    if size > 1:
        return jax.vmap(_flagged(fn))

    # Without vmap, branches stay branches.
    def alone(*trees: object) -> tuple[T, Array]:
        return tree_map(lambda leaf: jnp.asarray(leaf)[None], _flagged(fn)(*tree_index(trees, 0)))

    return alone


def _function(env: Subject, job: Job) -> Callable[..., Any]:
    """Inside the caller's own program nobody could read a flag, so there checks raise."""
    fn = job(env)
    plain, flagged = jax.jit(fn), jax.jit(_flagged(fn))

    def call(*arguments: object) -> Any:
        if is_tracing():
            return plain(*arguments)
        result, failed = flagged(*arguments)
        if failed:
            explain(Batch(1), 0, None, lambda: fn(*arguments))
        return result

    return call


def _mapped(env: Subject, job: Job, size: int) -> _SharedJit:
    return _SharedJit(_over_rows(job(env), size))


def _stepped(env: Subject, job: Job, structure: Any, size: int) -> _SharedJit:
    fn = job(env)

    def step(weights: Any, leaves: list[Array], given: Any) -> Any:
        advance = _over_rows(functools.partial(fn, weights), size)
        (carries, outputs, again), failed = advance(structure.unflatten(leaves), given)
        return jax.tree.leaves(carries), outputs, jnp.stack([again, failed])

    return _SharedJit(step)


def _restarted(env: Subject, job: Job, structure: Any, count: int) -> _SharedJit:
    restart_all = _over_rows(job(env), count)

    def restart(leaves: list[jax.Array], rows: Array) -> Any:
        (carries, outputs), failed = restart_all(structure.unflatten(x[rows] for x in leaves))
        pairs = zip(leaves, jax.tree.leaves(carries), strict=True)
        return [old.at[rows].set(new) for old, new in pairs], outputs, failed

    return _SharedJit(restart)


class _OnDevice(Held):
    """Keeps the carries as a flat list, which jit takes fastest."""

    _leaves: list[jax.Array]
    _structure: Any

    def __init__(
        self, executor: JaxExecutor, step: Job, restart: Job | None, batch: Batch, weights: Any
    ) -> None:
        self._executor, self._jobs, self._batch = executor, (step, restart), batch
        self._weights = jax.tree.map(jnp.array, weights)
        self._group = min(batch.size, max(_LEAST_RESTARTS, -(-batch.size // 8)))
        self._form: object = None

    def load(self, carries: Carry) -> None:
        self._leaves, self._structure = jax.tree.flatten(jax.device_put(carries))

    def carries(self, part: Callable[[Carry], Any] = everything) -> Any:
        return tree_map(np.asarray, part(self._structure.unflatten(self._leaves)))

    def step(self, given: Any) -> tuple[Sequence[Array], Restarted | None]:
        inputs, structure = jax.tree.flatten(given)
        inputs = [*map(saturated, inputs)]
        if (form := (structure, [leaf.dtype for leaf in inputs])) != self._form:
            self._compile(jax.tree.unflatten(structure, inputs))
            self._form = form
        leaves, outputs, flags = self._step([*self._weight_leaves, *self._leaves, *inputs])
        again, failed = np.asarray(flags)
        if failed.any():
            self._explain(int(failed.argmax()), given)
        restarted = None
        if self._jobs[1] and again.any():
            rows, parts = np.flatnonzero(again), []
            for first in range(0, len(rows), self._group):
                some = np.resize(rows[first:], self._group).astype(np.int32)
                leaves, fresh, failed = self._restart([*leaves, some])
                if np.asarray(failed).any():
                    self._explain(int(some[np.argmax(failed)]), given)
                parts.append(fresh)
            columns = zip(*parts, strict=True)
            restarted = Restarted(rows, [np.concatenate(each)[: len(rows)] for each in columns])
        self._leaves = leaves
        return [*map(np.array if self._batch.copy or restarted else np.asarray, outputs)], restarted

    def _compile(self, given: Any) -> None:
        (step, restart), program = self._jobs, self._executor.program
        stepped = program(_stepped, step, self._structure, self._batch.size)
        self._step = stepped.fitted(self._weights, self._leaves, given)
        self._weight_leaves = jax.tree.leaves(self._weights)
        if restart:
            rows = np.zeros(self._group, np.int32)
            restarted = program(_restarted, restart, self._structure, self._group)
            self._restart = restarted.fitted(self._leaves, rows)
            # Compile now, so that no later step stalls.
            self._restart([*self._leaves, rows])

    def _explain(self, row: int, given: Any) -> None:
        carry = _eager(self.carries(), row)
        arguments = *self._jobs, self._weights, carry, row_of(given, row)
        explain(self._batch, row, carry, lambda: retry_step(self._executor.env, *arguments))


class _Scan(Loop):
    """A compiled loop, with the rows shared out among devices."""

    _carries: Carry

    def __init__(self, executor: JaxExecutor, step: Job, batch: Batch, weights: Any) -> None:
        self._devices = Devices(batch)
        super().__init__(executor, batch, executor.program(_pace, step, self._devices))
        self._program, self._step, self._weights = executor.program, step, weights

    def active(self) -> contextlib.AbstractContextManager[object]:
        return self._devices.active()

    def everywhere(self, tree: T) -> T:
        return self._devices.everywhere(tree)

    def start(self, job: Job, *rows: Any, is_brief: bool = False) -> None:
        devices = self._devices
        with self.active():
            program = self._program(_started, job, devices, is_tracing())
            self._carries, failed = program(devices.spread(rows))
        if not is_tracing() and (failed := self._on_host(failed)).any():
            row = int(failed.argmax())
            explain(self._batch, row, None, lambda: job(self._executor.env)(*_eager(rows, row)))

    def load(self, carries: Carry) -> None:
        with self.active():
            self._carries = self._devices.spread(carries)

    def carries(self, part: Callable[[Carry], Any] = everything) -> Any:
        return self._devices.trimmed(part(self._carries), 0)

    def recorded(self) -> list[Array]:
        return self._devices.trimmed(self.outputs, 1)

    def _blank(self, n_steps: int, forms: Sequence[Array]) -> list[Array]:
        return [self._devices.zeros(n_steps, form.shape, form.dtype) for form in forms]

    def _stretch(self, n_steps: int) -> int:
        if is_tracing():
            return n_steps
        if self._devices.is_paced:
            return self._pace.length
        about = min(_FIXED_STRETCH_STEPS, max(1, _FIXED_STRETCH_ENV_STEPS // self._batch.size))
        return _even_share(n_steps, about)

    def _take(self, length: int) -> None:
        before, start = self._carries, self.n_played
        failed_at = self._call(length)
        if is_traced(failed_at) or (step := int(self._on_host(failed_at).min())) == _NEVER:
            self.n_played += length
            return
        self._carries = before
        self._call(step - start)
        self.n_played, row = step, int(self._on_host(failed_at).argmin())
        carry = _eager(self._on_host(self._carries), row)
        retry = self._step(self._executor.env)
        explain(self._batch, row, carry, lambda: retry(self._weights, carry, None))

    def _call(self, length: int) -> Array:
        """Play one stretch, and return the step at which each row first failed a check."""
        devices = self._devices
        # A GPU would wait for the host at every step of a loop whose length is not compiled in.
        fixed = None if devices.is_paced and not is_tracing() else length
        # The program writes into the outputs' own memory, which is lost if its result is.
        is_risky = self.n_played and self.outputs
        with self.active(), _uninterrupted() if is_risky else contextlib.nullcontext():
            program = self._program(_played, self._step, devices, fixed, is_tracing())
            shared = devices.copied((self._weights, np.array([self.n_played, length], np.int32)))
            self._carries, self.outputs, failed_at = program(shared, self._carries, self.outputs)
        return failed_at

    def _on_host(self, tree: T) -> T:
        return tree_map(lambda leaf: np.asarray(leaf)[: self._batch.size], self.everywhere(tree))


def _pace(env: Subject, step: Job, devices: Devices) -> Pace:
    return Pace(devices.n_rows)


def _in_loop(fn: Callable[..., T], is_inside: bool) -> Callable[..., tuple[T, Array]]:
    """In the caller's own compiled code no host waits for the flag, so checks raise as usual."""
    return jax.vmap((lambda *given: (fn(*given), jnp.array(False))) if is_inside else _flagged(fn))


def _started(env: Subject, job: Job, devices: Devices, is_inside: bool) -> _SharedJit:
    start = _in_loop(job(env), is_inside)
    return _SharedJit(devices.sharded(lambda rows: start(*rows), (BY_ENV,), BY_ENV))


def _played(
    env: Subject, job: Job, devices: Devices, fixed_length: int | None, is_inside: bool
) -> _SharedJit:
    fn = job(env)

    def play(shared: Any, carries: Carry, outputs: list[Array]) -> object:
        weights, (start, length) = shared
        step = _in_loop(lambda carry: fn(weights, carry, None)[:2], is_inside)

        def body(number: Array, loop: tuple[Carry, list[Array], Array]) -> object:
            (carries, seen), failed = step(loop[0])
            now = start + jnp.asarray(number, np.int32)
            kept = jax.tree.map(functools.partial(_with_row, now), loop[1], list(seen))
            return carries, kept, jnp.minimum(loop[2], jnp.where(failed, now, _NEVER))

        loop = carries, outputs, jnp.full(length_of(carries), _NEVER, np.int32)
        return jax.lax.fori_loop(0, length if fixed_length is None else fixed_length, body, loop)

    inputs, results = (EVERYWHERE, BY_ENV, BY_STEP_AND_ENV), (BY_ENV, BY_STEP_AND_ENV, BY_ENV)
    return _SharedJit(devices.sharded(play, inputs, results), donates_last=True)


def _with_row(index: Array, rows: Array, row: Array) -> Array:
    return jax.lax.dynamic_update_index_in_dim(rows, row.astype(rows.dtype), index, 0)


def _even_share(n_steps: int, about: int) -> int:
    """Prefer a length that divides `n_steps`, since each other length is compiled anew."""
    parts = math.ceil(n_steps / about)
    even = (n for n in range(parts, min(4 * parts, parts + 1000)) if n_steps % n == 0)
    return math.ceil(n_steps / next(even, parts))


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """Hold Ctrl-C and its like back until the block has ended."""
    is_main = threading.current_thread() is threading.main_thread()
    handlers = {number: signal.getsignal(number) for number in _INTERRUPTS if is_main}
    usual = {number: handler for number, handler in handlers.items() if callable(handler)}
    held: list[int] = []
    for number in usual:
        signal.signal(number, lambda number, frame: held.append(number))
    try:
        yield
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
    if held:
        signal.raise_signal(held[0])

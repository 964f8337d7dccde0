"""The one way to run a function of one env on a batch. Each backend has its own executor.

An executor does three things with such a function: it *maps* it over a batch, *holds* a batch in
place between calls from Python, and *loops* it for many steps. Compiled code only tells in which
row a check failed, so `explain` runs that row again uncompiled, and words the failure.

Every env has an executor of its own. What envs share is found by its trace, never by a config.
"""

from __future__ import annotations

import contextlib
import functools
import os
import pkgutil
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, NoReturn, Protocol, Self, TypeAlias, TypeVar

import numpy as np

from gridscope.arrays.backend import Backend, get_backend
from gridscope.arrays.tree import Array, tree_index, tree_map, tree_stack
from gridscope.errors import ConfigError, StepError

T = TypeVar("T")

# To an executor an env is only what a job takes, and a carry is any tree of arrays.
Subject: TypeAlias = Any
Carry: TypeAlias = Any
# Builds the env's rules again on a backend's arrays.
Build: TypeAlias = Callable[[Backend], Subject]
Reader: TypeAlias = Callable[..., Sequence[Any]]

MAX_THREADS = 1024
KEPT_PROGRAMS = 64
_FEW = 64
_FIRST_STRETCH_ENV_STEPS, _STEPPED_STRETCH_ENV_STEPS = 2**14, 256
_STRETCH_SECONDS, _STRETCH_GROWTH = 0.2, 4

# A fork waits for this, since a child would inherit every lock of a compiling thread as held.
COMPILING = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=COMPILING.acquire,
        after_in_parent=COMPILING.release,
        after_in_child=COMPILING.release,
    )


class Job(Protocol):
    """A function of one env's arrays, for any build of that env. Equal jobs compile once.

    A job that is held or looped is a *step*: `step(weights, carry, given)` returns the next carry,
    a list of outputs, and whether to restart. All rows share the weights, and a loop gives None.
    A *restart* takes the carry, and returns the next one and a list of outputs.
    """

    def __call__(self, env: Subject, /) -> Callable[..., Any]: ...

    def __hash__(self) -> int: ...


class Batch(NamedTuple):
    """How a batch is run, and how its errors name a row. No setting changes a result.

    Attributes:
        threads: the most cores that share a step in machine code.
        devices: those that share a loop on JAX. The default is all.
        copy: with False, outputs may be buffers that the next step overwrites.
        indices: what errors call each row. A lone env has none.
        when: says when a failure happened, given the row's carry, or None if it had none yet.
    """

    size: int
    threads: int = 1
    devices: Sequence[Any] | None = None
    copy: bool = True
    indices: Sequence[int] | None = None
    when: Callable[[Carry | None], str] = lambda carry: ""


class Restarted(NamedTuple):
    """The rows that restarted in a step, and the restart's outputs for each of them."""

    rows: Array
    outputs: list[Array]


class Signed(NamedTuple):
    """A function as it is now.

    Attributes:
        key: equal for two functions that compute the same from the same arrays.
        arrays: its weights, which compiled code takes as arguments.
        restore: turns such arrays back into the weights that the function takes.
    """

    key: Hashable
    arrays: Any
    restore: Callable[[Any], Any]


def located(batch: Batch, row: int, carry: Carry | None, cause: object) -> StepError:
    place = "" if batch.indices is None else f"At batch index {batch.indices[row]}: "
    error = StepError(f"{place}{cause} {batch.when(carry)}".rstrip())
    vars(error)["_row"] = row
    return error


def failed_row(error: StepError) -> int:
    return int(vars(error).get("_row", 0))


def explain(batch: Batch, row: int, carry: Carry | None, retry: Callable[[], object]) -> NoReturn:
    """Raise the failure of a row. `retry` does its work again, uncompiled."""
    try:
        retry()
    except StepError as error:
        raise located(batch, row, carry, error) from None
    raise located(batch, row, carry, "A check failed in compiled code only. Run `gridscope check`.")


def row_of(trees: T, row: int) -> T:
    return tree_map(lambda leaf: np.array(leaf[row]), trees)


def everything(carry: T) -> T:
    return carry


class Held(ABC):
    """A batch of carries. What it takes and gives is in NumPy, with the batch as first axis."""

    @abstractmethod
    def load(self, carries: Carry) -> None:
        """Go on from these carries, which nothing else may hold."""

    @abstractmethod
    def step(self, given: Any) -> tuple[Sequence[Array], Restarted | None]:
        """Step every row, and restart those that ask. If this raises, nothing has changed."""

    @abstractmethod
    def carries(self, part: Callable[[Carry], Any] = everything) -> Any:
        """Return a part of the carries, which must not be changed, or kept past the next step."""

    def one(self, row: int) -> Carry:
        return row_of(self.carries(), row)

    def put(self, rows: Array, carries: Carry) -> None:
        """Replace the carries of some rows."""
        merged = tree_map(np.array, self.carries())
        tree_map(lambda old, new: old.__setitem__(rows, new), merged, carries)
        self.load(merged)

    def close(self) -> None:  # noqa: B027
        """End any threads. A later step starts them again."""


class Loop(ABC):
    """Steps a batch many times. If `play` is cut short, `outputs` has what was played.

    Attributes:
        outputs: those of every step, as (n_steps, size, ...).
        n_played: how many of those steps have been taken.
    """

    outputs: list[Array]

    def __init__(self, executor: Executor, batch: Batch, pace: Pace) -> None:
        self._executor, self._batch, self._pace = executor, batch, pace
        self.outputs, self.n_played = [], 0

    @abstractmethod
    def load(self, carries: Carry) -> None:
        """Go on from these carries, which are left as they are."""

    @abstractmethod
    def carries(self, part: Callable[[Carry], Any] = everything) -> Any:
        """Return a part of the carries, in the backend's arrays."""

    @abstractmethod
    def _take(self, length: int) -> None:
        """Take so many more steps, and count them."""

    def start(self, job: Job, *rows: Any, is_brief: bool = False) -> None:
        """Go on from what `job` makes of each row."""
        self.load(self._executor.map(job, self._batch, *rows, is_brief=is_brief))

    def play(self, n_steps: int, forms: Sequence[Array]) -> Iterator[int]:
        """Take the steps in stretches, and yield the length of each. Python sees Ctrl-C between.

        `forms` have the shape and dtype of each output of one row.
        """
        self.n_played, self.outputs = 0, self._blank(n_steps, forms)
        while self.n_played < n_steps:
            length, began = min(self._stretch(n_steps), n_steps - self.n_played), time.monotonic()
            self._take(length)
            self._pace.learn(length, time.monotonic() - began)
            yield length

    def recorded(self) -> list[Array]:
        """Return `outputs` as a caller gets them."""
        return self.outputs

    def everywhere(self, tree: T) -> T:
        """Return arrays of this loop so that every process can read them by itself."""
        return tree

    def active(self) -> contextlib.AbstractContextManager[object]:
        """Return the context in which to compute with this loop's arrays."""
        return contextlib.nullcontext()

    def close(self) -> None:  # noqa: B027
        """End any threads."""

    def _stretch(self, n_steps: int) -> int:
        return self._pace.length

    def _blank(self, n_steps: int, forms: Sequence[Array]) -> list[Array]:
        return [np.zeros((n_steps, self._batch.size, *form.shape), form.dtype) for form in forms]


class Pace:
    """How many steps a compiled loop should take in a call, so that each call is a moment."""

    def __init__(self, size: int) -> None:
        self.length, self._is_new = max(1, _FIRST_STRETCH_ENV_STEPS // size), True

    def learn(self, length: int, seconds: float) -> None:
        # The first call compiles, so it tells nothing about the speed.
        if not self._is_new:
            fitting = int(length * _STRETCH_SECONDS / max(seconds, 1e-6))
            self.length = max(1, min(fitting, _STRETCH_GROWTH * self.length))
        self._is_new = False


class SteppedLoop(Loop):
    """A loop in Python over a batch that is held."""

    def __init__(self, executor: Executor, batch: Batch, held: Held) -> None:
        super().__init__(executor, batch, Pace(batch.size))
        self._held = held

    def load(self, carries: Carry) -> None:
        self._held.load(tree_map(np.array, carries))

    def carries(self, part: Callable[[Carry], Any] = everything) -> Any:
        return tree_map(np.array, self._held.carries(part))

    def close(self) -> None:
        self._held.close()

    def _take(self, length: int) -> None:
        for _ in range(length):
            for whole, output in zip(self.outputs, self._held.step(None)[0], strict=True):
                whole[self.n_played] = output
            self.n_played += 1

    def _stretch(self, n_steps: int) -> int:
        return max(1, _STEPPED_STRETCH_ENV_STEPS // self._batch.size)


class Executor(ABC):
    """Runs the jobs of one env.

    Attributes:
        env: the build of the env that callers see.
        traced: the build on which jobs are compiled.
        compiles: whether a job must be array code.
        compiles_functions: whether it compiles a caller's function too, which is not promised to
            be array code.
        may_fall_back: whether what cannot be compiled runs uncompiled, rather than being refused.
        serves_jax: whether JAX may trace its `method`s, and `function` gives JAX's arrays.
        takes: which of `threads` and `devices` it has a use for.
    """

    env: Subject
    traced: Subject
    compiles: ClassVar[bool] = False
    compiles_functions: ClassVar[bool] = False
    serves_jax: ClassVar[bool] = True
    takes: ClassVar[tuple[str, ...]] = ()
    may_fall_back = False
    _rebuild: Build

    @classmethod
    @abstractmethod
    def open(cls, build: Build, rebuild: Build) -> Self:
        """`build` is for now. `rebuild` gives the same rules later, or raises."""

    @property
    def host(self) -> Subject:
        """A build that takes any Python value, and whose checks raise at once."""
        return self.env

    @functools.cached_property
    def on_jax(self) -> Executor:
        """The executor of the same rules in plain JAX, or this one if it does not serve JAX."""
        if self.compiles_functions or not self.serves_jax:
            return self
        backend = get_backend("jax")
        kind = pkgutil.resolve_name("gridscope.backends.jax.executor:JaxExecutor")
        with COMPILING:
            return kind(self._rebuild(backend), self._rebuild)

    @property
    def is_settled(self) -> bool:
        """Whether `chosen` will always give what it gives now."""
        return True

    def chosen(self, n_steps: int) -> Executor:
        """Return the executor for so many more steps."""
        return self

    def batch(self, size: int, threads: object = None, devices: Any = None, **rest: Any) -> Batch:
        """Return the settings of a batch, or refuse those that would do nothing."""
        count = whole_number("threads", 1 if threads is None else threads, MAX_THREADS)
        if count > 1 and "threads" not in self.takes:
            raise ConfigError("More threads than 1 need an env with backend='native' or 'auto'.")
        if devices is not None and "devices" not in self.takes:
            raise ConfigError("`devices=` needs an env with backend='jax'.")
        return Batch(size, count, devices, **rest)

    def method(
        self, job: Job, read: Reader | None = None, *, flags: bool = False
    ) -> Callable[..., Any]:
        """Return `job` as one of the env's own pure functions.

        `read` is the job's first part, which turns a caller's arguments into arrays. Machine code
        has it done beforehand. `flags` says that the job's last result is whether a check failed.
        """
        return job(self.env)

    def function(self, job: Job) -> Callable[..., Any]:
        """Return `job` as `jax.jit` would, except that outside a trace it raises `StepError`."""
        return self.method(job)

    def sign(self, fn: Callable[..., Any], weights: Any, *examples: Any) -> Signed:
        """Trace `fn(weights, *examples)`, or raise `PluginError` if it cannot be compiled."""
        return Signed(None, None, lambda _: weights)

    def code(self, job: Job, stage: str, *examples: Any) -> str:
        """Return the machine code of `job`, at one stage of its making."""
        raise ConfigError("Only an env with backend='native' has machine code to show.")

    def room(self, batch: Batch, host_memory: float) -> float:
        """Return the bytes that a loop's carries and outputs may take."""
        return host_memory

    @abstractmethod
    def describe(self, batch: Batch) -> str:
        """Say what a loop of this batch runs on."""

    @abstractmethod
    def map(self, job: Job, batch: Batch, *rows: Any, is_brief: bool = False) -> Any:
        """Apply `job` along the first axis, which may be shorter than the batch, into NumPy.

        `is_brief` says that the work is small and may not recur, so compiling it may not pay.
        """

    def reader(self, job: Job, batch: Batch, held: Held, is_brief: bool) -> Callable[[], Any]:
        """Return a function that applies `job` to each carry that is then held."""
        return lambda: self.map(job, batch, held.carries(), is_brief=is_brief)

    def writer(self, job: Job, batch: Batch, held: Held) -> Callable[[Array, Array], None]:
        """Return `write(rows, given)`, which replaces carries with what `job` makes of `given`."""
        return lambda rows, given: held.put(
            rows,
            self.map(job, batch._replace(indices=rows.tolist()), given, is_brief=len(rows) <= _FEW),
        )

    @abstractmethod
    def hold(self, step: Job, restart: Job | None, batch: Batch, weights: Any = None) -> Held:
        """Return an empty batch. Signed integers that its step is given may have 64 bits."""

    @abstractmethod
    def loop(self, step: Job, batch: Batch, weights: Any = None) -> Loop:
        """Return an empty loop. Its step never restarts."""


def saturated(leaf: Array) -> Array:
    """Return a copy in at most 32 bits. A cast would wrap 2**32 round to a valid 0."""
    if leaf.dtype != np.int64:
        return np.array(leaf)
    cast = leaf.astype(np.int32)
    if cast.astype(np.int64).tobytes() == leaf.tobytes():
        return cast
    return np.clip(leaf, -(2**31), 2**31 - 1).astype(np.int32)


def retry_step(
    env: Subject, step: Job, restart: Job | None, weights: Any, carry: Carry, given: Any
) -> None:
    carry, _, again = step(env)(weights, carry, tree_map(saturated, given))
    if again and restart:
        restart(env)(carry)


def map_rows(fn: Callable[..., T], batch: Batch, rows: Sequence[Any]) -> T:
    """Implement `Executor.map` in Python."""
    results = []
    for row in range(length_of(rows)):
        try:
            results.append(fn(*tree_index(rows, row)))
        except StepError as error:
            raise located(batch, row, None, error) from None
    return tree_stack(results)


def length_of(trees: object) -> int:
    lengths: list[int] = []
    tree_map(lambda leaf: lengths.append(len(leaf)), trees)
    return lengths[0]


def whole_number(name: str, value: object, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or not 0 < value <= most:
        is_vast = isinstance(value, int) and value.bit_length() > 256
        shown = "so large a number" if is_vast else f"{value!r:.80}"
        raise ConfigError(f"{name} must be an integer from 1 to {most:,}, not {shown}.")
    return int(value)


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"

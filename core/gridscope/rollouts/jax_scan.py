"""A rollout as a compiled loop over steps, with the envs shared out among devices."""

import contextlib
import functools
import math
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as Spec

from gridscope.arrays.tree import Array, is_traced
from gridscope.backends.jax.internals import is_tracing
from gridscope.engine.env import AnyEnv, pipeline_of
from gridscope.errors import ConfigError
from gridscope.rollouts.actors import Actor, Function
from gridscope.rollouts.player import Carry, Plan, Player, advance, as_carries, as_players, begin
from gridscope.rollouts.progress import Report
from gridscope.rollouts.runner import Runner, explain, pick
from gridscope.rollouts.sharding import sharded
from gridscope.rollouts.trajectory import Trajectory, one_step

T = TypeVar("T")

_EVERYWHERE, _BY_ENV, _BY_STEP_AND_ENV = Spec(), Spec("envs"), Spec(None, "envs")
_KEPT_PROGRAMS = 64
_NEVER = np.iinfo(np.int32).max
_FIXED_STRETCH_STEPS, _FIXED_STRETCH_ENV_STEPS = 4096, 2**24


class JaxScan(Runner):
    """Its programs flag a failed check instead of raising it, so they never call back to Python.

    Devices need equal shares, so `carries` and `trajectory` may end with a few spare envs.
    """

    def __init__(
        self, actor: Actor, plan: Plan, n_envs: int, devices: Sequence[jax.Device] | None
    ) -> None:
        super().__init__(actor, plan, n_envs)
        self.mesh = Mesh(np.array(_choose(devices, n_envs)), ("envs",))
        self._n_spare = -n_envs % self.mesh.size

    def start(self, key: Array, first_index: int = 0) -> None:
        self.first_index = first_index
        # The spare envs repeat the last one, so they cannot fail a check that the real ones pass.
        indices = np.minimum(np.arange(self.n_envs + self._n_spare), self.n_envs - 1)
        indices = (first_index + indices).astype(np.uint32)
        with self._own_mesh() as is_eager:
            arrays, rest = self._split_actor()
            program = _start_program(self.mesh, rest, self.plan, is_eager)
            given = self._place((key, arrays), _EVERYWHERE), self._place(indices, _BY_ENV)
            self.carries, failed = program(given)
        if is_eager and (failed := self.on_host(failed)).any():
            index = int(failed.argmax())
            with self._naming(index, None):
                explain(lambda: begin(self.actor, self.plan, key, indices[index]))

    def resume(self, players: Player) -> None:
        with self._own_mesh():
            players = self._place(players, _EVERYWHERE if self._n_spare else _BY_ENV)
            self.carries = _resume_program(self.actor.env, self.mesh, self._n_spare)(players)

    def play(self, n_steps: int, report: Report) -> None:
        self.n_played[:] = 0
        with self._own_mesh() as is_eager:
            size = self.n_envs + self._n_spare
            self.trajectory = _blank_program(self.actor.env, self.mesh, self.plan, n_steps, size)()
            if not is_eager:
                self._call(0, n_steps, is_eager=False)
                return
            for start, length in self._schedule(n_steps, report):
                before = self.carries
                failed_at = self.on_host(self._call(start, length))
                if (step := int(failed_at.min())) != _NEVER:
                    self.carries = before
                    self._call(start, step - start)
                    break
            else:
                return
        index = int(failed_at.argmin())
        carry = jax.tree.map(jnp.asarray, pick(self.on_host(self.carries), index))
        with self._naming(index, step):
            explain(lambda: advance(self.actor, self.plan, carry))

    def result(self) -> tuple[Player, Trajectory]:
        with self._own_mesh():
            players = self._trim(_result_program(self.actor.env, self.mesh)(self.carries), 0)
            if self.mesh.is_multi_process:
                # Every process can then read the statistics without waiting for the others.
                totals = _gather_program(self.mesh, self.n_envs, 0)(players.finished)
                players = players._replace(finished=totals)
            return players, self._trim(self.trajectory, 1)

    def on_host(self, tree: T, axis: int = 0) -> T:
        if self.mesh.is_multi_process:
            with self._own_mesh():
                tree = _gather_program(self.mesh, self.n_envs, axis)(tree)
        real = (slice(None),) * axis + (slice(self.n_envs),)
        return jax.tree.map(lambda leaf: np.asarray(leaf)[real], tree)

    def room(self) -> float:
        limits = [(d.memory_stats() or {}).get("bytes_limit", 0) for d in self.mesh.local_devices]
        local = sum(limits) if all(limits) else super().room()
        # With spare envs, every device ends with a whole copy beside its own share.
        copies = 1 + self.mesh.size if self._n_spare else 1
        return local * self.mesh.size / len(limits) / copies

    def _call(self, start: int, length: int, *, is_eager: bool = True) -> Array:
        """Play one stretch, and return the step at which each env first failed a check."""
        arrays, rest = self._split_actor()
        # A GPU would wait for the host at every step of a loop whose length is not compiled in.
        fixed = None if is_eager and self._has_free_stretches() else length
        program = _play_program(self.mesh, rest, self.plan, fixed, is_eager)
        shared = self._place((arrays, np.array([start, length], np.int32)), _EVERYWHERE)
        # The program writes into the trajectory's own memory, which is lost if its result is.
        with _uninterrupted() if start and self.trajectory else contextlib.nullcontext():
            result = program((shared, self.carries), self.trajectory)
            self.carries, self.trajectory, failed_at = result
        return failed_at

    def _has_free_stretches(self) -> bool:
        # Processes must all make the same calls, so none may size them by its own clock.
        return self.mesh.devices.flat[0].platform == "cpu" and not self.mesh.is_multi_process

    def _schedule(self, n_steps: int, report: Report) -> Iterator[tuple[int, int]]:
        if self._has_free_stretches():
            program = self.mesh, self._split_actor()[1], self.plan
            yield from self._stretches(n_steps, report, program, n_steps)
            return
        about = min(_FIXED_STRETCH_STEPS, max(1, _FIXED_STRETCH_ENV_STEPS // self.n_envs))
        usual = _even_share(n_steps, about)
        for start in range(0, n_steps, usual):
            length = min(usual, n_steps - start)
            yield start, length
            if self._has_played(start + length, length, n_steps, report):
                return

    @contextlib.contextmanager
    def _own_mesh(self) -> Iterator[bool]:
        """Set aside any mesh of the caller's. Yield whether the caller is outside compiled code."""
        if is_tracing():
            with jax.sharding.use_abstract_mesh(self.mesh.abstract_mesh):
                yield False
        else:
            with jax.set_mesh(self.mesh):
                yield True

    def _split_actor(self) -> tuple[Actor, "_Static"]:
        arrays, rest = eqx.partition(_numbers_as_arrays(self.actor), eqx.is_array)
        return arrays, _Static(rest)

    def _trim(self, tree: T, axis: int) -> T:
        """Drop the spare envs. JAX cannot split what is left evenly, so each device gets all."""
        return _gather_program(self.mesh, self.n_envs, axis)(tree) if self._n_spare else tree

    def _place(self, tree: T, spec: Spec) -> T:
        if is_traced(tree):
            return tree
        if self.mesh.is_multi_process:
            tree = jax.tree.map(_local_to_host, tree)
        return jax.device_put(tree, NamedSharding(self.mesh, spec))


def _choose(devices: object, n_envs: int) -> list[jax.Device]:
    if devices is None:
        devices = jax.devices()
    if not (
        isinstance(devices, list | tuple)
        and all(isinstance(device, jax.Device) for device in devices)
        and 0 < len(devices) == len(set(devices))
    ):
        raise ConfigError(
            f"`devices` must be a list of different JAX devices, such as jax.devices()[:2], "
            f"not {devices!r:.80}."
        )
    # A process left without a device could not take part.
    local = all(device.process_index == jax.process_index() for device in devices)
    return list(devices[:n_envs] if local else devices)


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """Hold Ctrl-C back until the block has ended."""
    usual = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or usual is None:
        yield
        return
    held: list[int] = []
    signal.signal(signal.SIGINT, lambda number, frame: held.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
    if held:
        signal.raise_signal(signal.SIGINT)


def _even_share(n_steps: int, about: int) -> int:
    """Prefer a length that divides `n_steps`, since each other length is compiled anew."""
    parts = math.ceil(n_steps / about)
    even = (n for n in range(parts, min(4 * parts, parts + 1000)) if n_steps % n == 0)
    return math.ceil(n_steps / next(even, parts))


def _local_to_host(leaf: Array) -> Array:
    local = isinstance(leaf, jax.Array) and leaf.is_fully_addressable
    return np.asarray(leaf) if local and isinstance(leaf.dtype, np.dtype) else leaf


def _numbers_as_arrays(actor: Actor) -> Actor:
    """Trace the plain numbers in `params`, except inside modules, where they are settings."""
    if not isinstance(actor, Function):
        return actor
    params = jax.tree.map(
        lambda leaf: jnp.asarray(leaf) if type(leaf) in (int, float) else leaf,
        actor.params,
        is_leaf=lambda node: isinstance(node, eqx.Module),
    )
    return actor._replace(params=params)


class _Static:
    """An actor without its arrays, as a cache key. Leaves without a hash count by identity."""

    def __init__(self, actor: Actor) -> None:
        self.actor = actor
        leaves, structure = jax.tree.flatten(actor)
        self.key = structure, tuple((type(leaf), _hashable(leaf)) for leaf in leaves)

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Static) and self.key == other.key


def _hashable(leaf: object) -> object:
    try:
        hash(leaf)
    except TypeError:
        return id(leaf)
    return leaf


def _over_envs(env: AnyEnv, fn: Callable[..., T], is_eager: bool) -> Callable[..., tuple[T, Array]]:
    """In the caller's own compiled code no host waits for the flag, so checks raise as usual."""
    flagged = pipeline_of(env).runtime.flagged(fn)
    return jax.vmap(flagged if is_eager else lambda *given: (fn(*given), jnp.array(False)))


@functools.lru_cache(_KEPT_PROGRAMS)
def _start_program(mesh: Mesh, rest: _Static, plan: Plan, is_eager: bool) -> Callable[..., Array]:
    def start(given: tuple[tuple[Array, Actor], Array]) -> tuple[Carry, Array]:
        (key, arrays), indices = given
        actor = eqx.combine(arrays, rest.actor)
        return _over_envs(actor.env, functools.partial(begin, actor, plan, key), is_eager)(indices)

    return sharded(start, mesh, ((_EVERYWHERE, _BY_ENV),), _BY_ENV)


@functools.lru_cache(_KEPT_PROGRAMS)
def _play_program(
    mesh: Mesh, rest: _Static, plan: Plan, fixed_length: int | None, is_eager: bool
) -> Callable[..., Array]:
    def play(given: tuple[tuple[Actor, Array], Carry], trajectory: Trajectory) -> object:
        (arrays, (start, length)), carries = given
        actor = eqx.combine(arrays, rest.actor)
        step = _over_envs(actor.env, functools.partial(advance, actor, plan), is_eager)

        def body(number: Array, loop: tuple[Carry, Trajectory, Array]) -> object:
            (carries, seen), failed = step(loop[0])
            now = start + jnp.asarray(number, np.int32)
            kept = jax.tree.map(functools.partial(_with_row, now), loop[1], seen)
            return carries, kept, jnp.minimum(loop[2], jnp.where(failed, now, _NEVER))

        loop = carries, trajectory, jnp.full(len(carries.key), _NEVER, np.int32)
        return jax.lax.fori_loop(0, length if fixed_length is None else fixed_length, body, loop)

    inputs = (_EVERYWHERE, _BY_ENV), _BY_STEP_AND_ENV
    return sharded(play, mesh, inputs, (_BY_ENV, _BY_STEP_AND_ENV, _BY_ENV))


def _with_row(index: Array, rows: Array, row: Array) -> Array:
    return jax.lax.dynamic_update_index_in_dim(rows, row.astype(rows.dtype), index, 0)


@functools.lru_cache(_KEPT_PROGRAMS)
def _blank_program(
    env: AnyEnv, mesh: Mesh, plan: Plan, n_steps: int, n_envs: int
) -> Callable[[], Trajectory]:
    def blank() -> Trajectory:
        step = one_step(env, plan.record)
        return jax.tree.map(lambda x: jnp.zeros((n_steps, n_envs, *x.shape), x.dtype), step)

    placed = NamedSharding(mesh, _BY_STEP_AND_ENV)
    return jax.jit(blank, out_shardings=placed) if plan.record else dict


@functools.lru_cache(_KEPT_PROGRAMS)
def _resume_program(env: AnyEnv, mesh: Mesh, n_spare: int) -> Callable[[Player], Carry]:
    def resume(players: Player) -> Carry:
        carries = as_carries(env, players)
        return jax.tree.map(lambda leaf: jnp.concatenate([leaf, *[leaf[-1:]] * n_spare]), carries)

    return jax.jit(resume, out_shardings=NamedSharding(mesh, _BY_ENV))


@functools.lru_cache(_KEPT_PROGRAMS)
def _result_program(env: AnyEnv, mesh: Mesh) -> Callable[[Carry], Player]:
    return jax.jit(functools.partial(as_players, env), out_shardings=NamedSharding(mesh, _BY_ENV))


@functools.lru_cache(_KEPT_PROGRAMS)
def _gather_program(mesh: Mesh, n_envs: int, axis: int) -> Callable[[T], T]:
    return jax.jit(
        lambda tree: jax.tree.map(lambda x: jax.lax.slice_in_dim(x, 0, n_envs, axis=axis), tree),
        out_shardings=NamedSharding(mesh, _EVERYWHERE),
    )

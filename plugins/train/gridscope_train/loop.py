"""The host's side of training: seeds side by side, the loop of updates, progress and saving.

Other threads only wait for compiled updates, so signals, files and callbacks stay in this one.
"""

import collections
import concurrent.futures
import contextlib
import dataclasses
import functools
import sys
import time
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any, TextIO, cast

import gridscope as gs
import jax
import numpy as np
from gymnasium import spaces
from jax.sharding import Mesh, NamedSharding
from rich.console import Console
from rich.progress import Progress, TaskID

from gridscope_train import checkpoints, curves, inputs, learner, plans, playing, ppo, report
from gridscope_train.checkpoints import CHECKPOINT, TrainingPlan, TrainingRun
from gridscope_train.learner import Learner
from gridscope_train.partners import Partner
from gridscope_train.playing import Envs, Log, TrainingTask
from gridscope_train.settings import Settings, heads_of, usable_cores

SECONDS_BETWEEN_SAVES = 20
MAX_BATCH_VALUES = 2**30
_FEWEST_ENVS_PER_DEVICE = 16
_LONGEST_SURVEY = 400

_begin = jax.jit(playing.begin, static_argnames="task")


@dataclasses.dataclass(eq=False)
class _Seed:
    """A seed that is being trained. `held` has its folder's lock and its log."""

    run: TrainingRun
    folder: Path
    held: contextlib.ExitStack
    board: Callable[[curves.Point], None]
    line: TaskID
    began: float  # When it would have begun, had it never been stopped.
    saved_at: float


class Trainer:
    """Trains the seeds of one run. They share one survey and the compiled code.

    Args:
        began: the time and the CPU time at which the command began.
    """

    def __init__(
        self,
        plan: TrainingPlan,
        partner: Partner | None,
        began: tuple[float, float] = (0, 0),
        callback: Callable[[curves.Point], object] | None = None,
    ) -> None:
        self.task, self._plan, self._callback = _task(plan, partner), plan, callback
        self._began, self._cpu_counted = began
        self._errors = partner and partner.errors
        # Python runs one thread at a time, and a user's partner need not be safe for several.
        self._lanes = _lanes(plan.settings)[: None if self._errors is None else 1]
        self._compiled: dict[object, Any] = {}

    def train(
        self, out: Path, folders: plans.Folders, deadline: float
    ) -> Generator[tuple[Path, TrainingRun], None, None]:
        """Yield each seed as it ends. Whatever happens, each one's last whole update is saved."""
        console = Console(file=cast(TextIO, report.Screen(sys.stderr)))
        waiting, free = collections.deque(folders.items()), collections.deque(self._lanes)
        begun: list[_Seed] = []
        ready: collections.deque[_Seed] = collections.deque()
        running: dict[concurrent.futures.Future[Any], tuple[_Seed, Mesh]] = {}
        is_in_time = True
        with (
            Progress(console=console, transient=True, redirect_stdout=sys.stdout.isatty()) as bar,
            concurrent.futures.ThreadPoolExecutor(len(free)) as threads,
            gs.interruptible() as hold,
        ):
            try:
                while begun or (waiting and is_in_time):
                    # Seeds take turns, so that no lane is idle while the last ones end.
                    while waiting and is_in_time and len(begun) < 2 * len(self._lanes):
                        begun.append(self._seated(out, *waiting.popleft(), bar))
                        ready.append(begun[-1])
                    while ready and free:
                        seed, mesh = ready.popleft(), free.popleft()
                        running[threads.submit(self._next_update(seed.run, mesh))] = seed, mesh
                    ended = next(concurrent.futures.as_completed(running))
                    seed, mesh = running.pop(ended)
                    free.append(mesh)
                    if result := ended.result():
                        self._advance(seed, *result)
                        is_in_time = time.monotonic() < deadline
                    bar.update(seed.line, **_status(self.task.settings, seed.run))
                    if is_in_time and seed.run.updates_done < self.task.settings.n_updates:
                        ready.append(seed)
                        continue
                    self._save(seed)
                    bar.remove_task(seed.line)
                    begun.remove(seed)
                    with seed.held:
                        yield seed.folder, seed.run
                    self._began, self._cpu_counted = time.monotonic(), time.process_time()
            finally:
                hold()
                with contextlib.ExitStack() as last:
                    for seed in begun:
                        last.enter_context(seed.held)
                        last.callback(self._save, seed)

    def _seated(self, out: Path, number: int, folder: Path, bar: Progress) -> _Seed:
        settings = self.task.settings
        line = bar.add_task(f"seed {number}: compiling", total=settings.n_updates)
        with contextlib.ExitStack() as held:
            if folder != out:
                held.enter_context(plans.claimed(folder))
                plans.require_own(folder, self._plan, number)
            run = self._opened(number, folder / CHECKPOINT)
            steps = run.updates_done * settings.steps_per_update
            board = held.enter_context(curves.tensorboard(folder, steps))
            began = self._began - run.seconds
            return _Seed(run, folder, held.pop_all(), board, line, began, time.monotonic())

    def _opened(self, seed: int, path: Path) -> TrainingRun:
        if not path.exists():
            first = learner.randomised(self._surveyed, seed)
            return TrainingRun(seed, first, _begin(self.task, _key(seed, 0)))
        run = checkpoints.load(path, self.task)
        if run.learner.usual:
            return run
        return run._replace(learner=run.learner._replace(usual=self._surveyed.usual))

    @functools.cached_property
    def _surveyed(self) -> Learner:
        """A learner of zeros with inputs for what random play shows, so that few come later."""
        task, settings = self.task, self.task.settings
        n_outputs = heads_of(task.env)[-1] + 1
        networks = {"actor": inputs.blank(settings.width, n_outputs, settings.recurrent)}
        if settings.critic == "centralised":
            networks["critic"] = inputs.blank(settings.width, 1, recurrent=False)
        envs = _begin(task, _key(0, 0))
        return learner.surveyed(networks, self._checked(envs, _survey(task, networks, envs)).seen)

    def _next_update(self, run: TrainingRun, mesh: Mesh) -> Callable[[], Any]:
        """Return the work for another thread. It gives None if the run is complete."""
        n_updates = self.task.settings.n_updates
        if run.updates_done >= n_updates:
            return lambda: None
        sizes = {role: len(network.entry) for role, network in run.learner.networks.items()}
        _check_size(self.task, sum(sizes.values()))
        arguments = (
            jax.device_put(run.learner, NamedSharding(mesh, ppo.SHARED)),
            jax.device_put(run.envs, NamedSharding(mesh, ppo.SPLIT)),
            np.float32(run.updates_done / n_updates),
            _key(run.seed, run.updates_done + 1),
        )
        if (form := (mesh, *sorted(sizes.items()))) not in self._compiled:
            self._compiled[form] = ppo.update.lower(self.task, mesh, *arguments).compile()
        return lambda: jax.block_until_ready(self._compiled[form](*arguments))

    def _advance(
        self, seed: _Seed, learnt: Learner, envs: Envs, log: Log, losses: dict[str, gs.Array]
    ) -> None:
        settings, run, done = self.task.settings, seed.run, seed.run.updates_done + 1
        log = self._checked(run.envs, log)
        grown = learner.noticing(learnt, log.seen)
        if not all(np.isfinite(w).all() for w in jax.tree.leaves(jax.device_get(learnt.mean))):
            raise gs.ConfigError(
                f"Update {done} gave gradients that are NaN or infinite, and was dropped. Check "
                "that the rewards are finite, or start again with a lower --learning-rate."
            )
        # Seeds share the process, so each is charged what it has used since the last update.
        before, self._cpu_counted = self._cpu_counted, time.process_time()
        seconds, returns = time.monotonic() - seed.began, log.returns[log.done]
        point = {"steps": done * settings.steps_per_update, "seconds": round(seconds, 2)}
        point |= {"episodes": len(returns)} | {name: float(losses[name]) for name in curves.LOSSES}
        point |= {"mean_return": float(returns.mean())} if len(returns) else {}
        seed.run = run._replace(
            learner=grown,
            envs=envs,
            updates_done=done,
            curve=curves.extended(run.curve, point) if len(returns) else run.curve,
            seconds=seconds,
            cpu_seconds=run.cpu_seconds + self._cpu_counted - before,
            snapshots_done=self._snapshots(run, seed.folder),
        )
        seed.board(point)
        if self._callback:
            self._callback({"seed": run.seed} | point)
        if time.monotonic() - seed.saved_at >= SECONDS_BETWEEN_SAVES:
            self._save(seed)

    def _snapshots(self, run: TrainingRun, folder: Path) -> int:
        """Write those that are due as an update begins, and return how many there then are."""
        settings, count = self.task.settings, run.snapshots_done
        total = settings.snapshots
        while count < total and count * settings.n_updates // total <= run.updates_done:
            (place := folder / f"snapshot_{count}").mkdir(exist_ok=True)
            self._policy(run).save(place)
            count += 1
        return count

    def _checked(self, envs: Envs, log: Log) -> Log:
        """Fetch the log. If a check failed, repeat that env's steps with `step`, to raise it."""
        log = jax.device_get(log)
        if self._errors:
            raise self._errors[0]
        if not log.failed.any():
            return log
        last, index = np.argwhere(log.failed)[0]
        state = gs.tree_map(lambda leaf: np.asarray(leaf)[index], envs.state)
        for actions in log.actions[: last + 1, index]:
            state = self.task.env.step(state, actions).state
        raise gs.StepError("A check failed in training, but not again. Run `gridscope check`.")

    def _policy(self, run: TrainingRun) -> gs.TrainedPolicy:
        notes = {
            "settings": vars(self.task.settings) | {"seed": run.seed},
            "steps": run.updates_done * self.task.settings.steps_per_update,
        }
        return gs.TrainedPolicy(self.task.env, learner.actor_of(run.learner), notes)

    def _save(self, seed: _Seed) -> None:
        if seed.run.updates_done:
            checkpoints.save(seed.folder / CHECKPOINT, self.task, seed.run, self._plan)
            self._policy(seed.run).save(seed.folder)
            curves.write(seed.folder, seed.run.curve)
        seed.saved_at = time.monotonic()


def _status(settings: Settings, run: TrainingRun) -> dict[str, Any]:
    text = f"seed {run.seed}: {run.updates_done * settings.steps_per_update:,} steps"
    text += f", return {run.curve[-1]['mean_return']:.2f}" if run.curve else ""
    return {"completed": run.updates_done, "description": text}


@functools.partial(jax.jit, static_argnames="task")
def _survey(task: TrainingTask, networks: playing.Networks, envs: Envs) -> Log:
    n_steps = min(task.env.config.max_steps, _LONGEST_SURVEY)
    return playing.collect(task, networks, envs, 0.0, _key(0, 1), n_steps)[-1]


def _key(seed: int, update: int) -> gs.Array:
    random = gs.Random(gs.get_backend("numpy"))
    return random.fold_in(np.array([0, seed], np.uint32), update % 2**32)


def _lanes(settings: Settings) -> list[Mesh]:
    """Return the devices for each update that can run at one time."""
    devices, size = jax.local_devices(), settings.devices
    if size > len(devices):
        raise gs.ConfigError(
            f"This run shares each seed among {size} devices, but JAX has {len(devices)}. On a "
            f"CPU, set JAX_NUM_CPU_DEVICES={size}."
        )
    if not size:
        most = min(len(devices), settings.n_envs // _FEWEST_ENVS_PER_DEVICE)
        most = max(1, min(most, settings.n_sequences // settings.minibatches))
        size = max(n for n in range(1, most + 1) if settings.n_envs % n == 0)
    # Threads can share a CPU's device, and code for another device would be compiled again.
    if size == 1 and devices[0].platform == "cpu":
        devices = devices[:1] * usable_cores()
    firsts = range(0, len(devices) - size + 1, size)
    return [Mesh(devices[first : first + size], (ppo.AXIS,)) for first in firsts]


def _task(plan: TrainingPlan, partner: Partner | None) -> TrainingTask:
    env, settings, team = plan.env, plan.settings, None
    if not env.config.rewards:
        raise gs.ConfigError(f"{env!r} has no reward terms to learn from. Give it `rewards`.")
    if partner:
        if env.n_agents == 1 or (settings.seat or 0) >= env.n_agents:
            raise gs.ConfigError(
                f"{env!r} has no room for a learner in seat {settings.seat or 0} and a partner. "
                "Seats count from 0."
            )
        others = (seat for seat in range(env.n_agents) if seat != settings.seat)
        team = gs.Team(env, dict.fromkeys(others, partner.traceable))
    # The seed reaches compiled code only through keys, so all seeds share that code.
    task = TrainingTask(env, settings.changed({"seed": 0}), team)
    _check_size(task, 0)
    return task


def _check_size(task: TrainingTask, n_inputs: int) -> None:
    settings, n_entries = task.settings, spaces.flatdim(task.env.observation_space)
    learnt_from = settings.steps_per_update * max(n_inputs, settings.width)
    observed = max(settings.n_envs, settings.horizon, _LONGEST_SURVEY) * n_entries
    if (size := task.env.n_agents * max(learnt_from, observed)) > MAX_BATCH_VALUES:
        raise gs.ConfigError(
            f"A batch would hold {size:,} values, past the limit of {MAX_BATCH_VALUES:,}. Use a "
            "lower --n-envs or --horizon, or a smaller observation."
        )

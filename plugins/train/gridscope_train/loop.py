"""The host's side of training: devices, the loop of updates, the progress bar and saving."""

import functools
import sys
import time
from pathlib import Path
from typing import TextIO, cast

import gridscope as gs
import jax
import numpy as np
from gymnasium.spaces import Discrete, flatdim
from jax.sharding import Mesh, NamedSharding
from rich.console import Console
from rich.progress import Progress

from gridscope_train import checkpoints, curves, inputs, learner, playing, ppo, report
from gridscope_train.checkpoints import CHECKPOINT, TrainingPlan, TrainingRun
from gridscope_train.learner import Learner
from gridscope_train.playing import Envs, Log, TrainingTask
from gridscope_train.settings import AnyEnv, Settings

SECONDS_BETWEEN_SAVES = 20
MAX_BATCH_VALUES = 2**30
_FEWEST_ENVS_PER_DEVICE = 16
_LONGEST_SURVEY = 400

_begin = jax.jit(playing.begin, static_argnames="task")


class Trainer:
    """Trains seeds one after another. They share one survey and the compiled code."""

    def __init__(self, plan: TrainingPlan, partner: str) -> None:
        self.task, self._plan = _task(plan.env, plan.settings, partner), plan
        settings = plan.settings
        most = min(jax.device_count(), settings.n_envs // _FEWEST_ENVS_PER_DEVICE)
        most = max(1, min(most, settings.n_sequences // settings.minibatches))
        n_devices = max(n for n in range(1, most + 1) if settings.n_envs % n == 0)
        self._mesh = Mesh(jax.devices()[:n_devices], (ppo.AXIS,))

    def train(
        self, seed: int, folder: Path, began: tuple[float, float], deadline: float
    ) -> TrainingRun:
        """Start or go on. However this ends, the folder holds the last whole update."""
        settings = self.task.settings
        console = Console(file=cast(TextIO, report.Screen(sys.stderr)))
        with Progress(console=console) as bar, gs.interruptible() as hold:
            line = bar.add_task(f"seed {seed}: compiling", total=settings.n_updates)
            first = run = self._opened(seed, folder / CHECKPOINT)
            saved_at = time.monotonic()
            try:
                while run.updates_done < settings.n_updates:
                    bar.update(line, completed=run.updates_done)
                    run = self._updated(run, first, began)
                    bar.update(line, completed=run.updates_done, description=self._status(run))
                    if time.monotonic() >= deadline:
                        break
                    if time.monotonic() - saved_at >= SECONDS_BETWEEN_SAVES:
                        self._save(run, folder)
                        saved_at = time.monotonic()
            finally:
                hold()
                if run.updates_done:
                    self._save(run, folder)
        return run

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
        n_outputs = len(task.env.action_names) + sum(task.env.world.actions.part_sizes) + 1
        networks = {"actor": inputs.blank(settings.width, n_outputs, settings.recurrent)}
        if settings.critic == "centralised":
            networks["critic"] = inputs.blank(settings.width, 1, recurrent=False)
        envs = _begin(task, _key(0, 0))
        return learner.surveyed(networks, self._checked(envs, _survey(task, networks, envs)).seen)

    def _updated(
        self, run: TrainingRun, first: TrainingRun, began: tuple[float, float]
    ) -> TrainingRun:
        settings, done = self.task.settings, run.updates_done + 1
        n_inputs = sum(len(network.entry) for network in run.learner.networks.values())
        _check_size(self.task, n_inputs)
        learnt, envs, log = ppo.update(
            self.task,
            self._mesh,
            jax.device_put(run.learner, NamedSharding(self._mesh, ppo.SHARED)),
            jax.device_put(run.envs, NamedSharding(self._mesh, ppo.SPLIT)),
            np.float32(run.updates_done / settings.n_updates),
            _key(run.seed, done),
        )
        log = self._checked(run.envs, log)
        grown = learner.noticing(learnt, log.seen)
        if not all(np.isfinite(w).all() for w in jax.device_get(jax.tree.leaves(learnt.mean))):
            raise gs.ConfigError(
                f"Update {done} gave gradients that are NaN or infinite, and was dropped. Check "
                "that the rewards are finite, or start again with a lower --learning-rate."
            )
        seconds = first.seconds + time.monotonic() - began[0]
        cpu_seconds = first.cpu_seconds + time.process_time() - began[1]
        curve = run.curve
        if len(returns := log.returns[log.done]):
            point = {"steps": done * settings.steps_per_update, "seconds": round(seconds, 2)}
            point |= {"episodes": len(returns), "mean_return": float(returns.mean())}
            curve = curves.extended(curve, point)
        return TrainingRun(run.seed, grown, envs, done, curve, seconds, cpu_seconds)

    def _checked(self, envs: Envs, log: Log) -> Log:
        """Fetch the log. If a check failed, take that env's steps again uncompiled, to raise it."""
        log = jax.device_get(log)
        if not log.failed.any():
            return log
        last, index = np.argwhere(log.failed)[0]
        env: AnyEnv = gs.make(self.task.env, backend="numpy")
        state = gs.tree_map(lambda leaf: np.asarray(leaf)[index], envs.state)
        try:
            for actions in log.actions[: last + 1, index]:
                state = env.step(state, actions).state
        except gs.StepError as error:
            raise gs.StepError(f"In env {index}, at time {state.time}: {error}") from None
        raise gs.StepError(
            f"A check failed in env {index} on JAX, but passes on NumPy. Run `gridscope check`."
        )

    def _save(self, run: TrainingRun, folder: Path) -> None:
        checkpoints.save(folder / CHECKPOINT, self.task, run, self._plan)
        settings = vars(self.task.settings) | {"seed": run.seed}
        notes = {
            "settings": settings,
            "steps": run.updates_done * self.task.settings.steps_per_update,
        }
        gs.TrainedPolicy(self.task.env, learner.actor_of(run.learner), notes).save(folder)
        curves.write(folder, run.curve)

    def _status(self, run: TrainingRun) -> str:
        text = f"seed {run.seed}: {run.updates_done * self.task.settings.steps_per_update:,} steps"
        return f"{text}, return {run.curve[-1]['mean_return']:.2f}" if run.curve else text


@functools.partial(jax.jit, static_argnames="task")
def _survey(task: TrainingTask, networks: playing.Networks, envs: Envs) -> Log:
    n_steps = min(task.env.config.max_steps, _LONGEST_SURVEY)
    return playing.collect(task, networks, envs, 0.0, _key(0, 1), n_steps)[-1]


def _key(seed: int, update: int) -> gs.Array:
    random = gs.Random(gs.get_backend("numpy"))
    return random.fold_in(np.array([0, seed], np.uint32), update % 2**32)


def _task(env: AnyEnv, settings: Settings, partner: str) -> TrainingTask:
    if not (isinstance(env.action_space, Discrete) or env.world.actions.part_sizes):
        raise gs.ConfigError(
            f"The trainer needs Discrete actions or an ActionSet, but {env.config.scope!r} has "
            f"{env.action_space!s:.200}. Train it with another library, through an adapter."
        )
    if not env.config.rewards:
        raise gs.ConfigError(f"{env!r} has no reward terms to learn from. Give it `rewards`.")
    env, team = gs.make(env, backend="jax", auto_reset=True), None
    if partner:
        if env.n_agents == 1 or settings.seat >= env.n_agents:
            raise gs.ConfigError(
                f"{env!r} has no room for a learner in seat {settings.seat} and a partner. Seats "
                "count from 0."
            )
        others = (seat for seat in range(env.n_agents) if seat != settings.seat)
        team = gs.Team(env, dict.fromkeys(others, partner))
    # The seed reaches compiled code only through keys, so all seeds share that code.
    task = TrainingTask(env, settings.changed({"seed": 0}), team)
    _check_size(task, 0)
    return task


def _check_size(task: TrainingTask, n_inputs: int) -> None:
    settings, n_entries = task.settings, flatdim(task.env.observation_space)
    learnt_from = settings.steps_per_update * max(n_inputs, settings.width)
    observed = max(settings.n_envs, settings.horizon, _LONGEST_SURVEY) * n_entries
    if (size := task.env.n_agents * max(learnt_from, observed)) > MAX_BATCH_VALUES:
        raise gs.ConfigError(
            f"A batch would hold {size:,} values, past the limit of {MAX_BATCH_VALUES:,}. Use a "
            "lower --n-envs or --horizon, or a smaller observation."
        )

"""One seed's run between two updates, and its checkpoint."""

import contextlib
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import gridscope as gs
import jax
import numpy as np

from gridscope_train.curves import Point
from gridscope_train.learner import Learner
from gridscope_train.partners import Copy, copy_of
from gridscope_train.playing import Envs, TrainingTask
from gridscope_train.settings import AnyEnv, Settings

CHECKPOINT = "checkpoint"
# Version 0 is that of gridscope 0.1's IPPO example, which wrote no number. Before version 2,
# every term of weight 0 was shaping, a seed took all the devices, and no partner was copied.
RUN_VERSION = 2
_LAYERS = ("first", "second", "output")


class TrainingRun(NamedTuple):
    seed: int
    learner: Learner
    envs: Envs
    updates_done: int = 0
    curve: tuple[Point, ...] = ()  # A point for each update in which episodes ended.
    seconds: float = 0
    cpu_seconds: float = 0
    snapshots_done: int = 0


class TrainingPlan(NamedTuple):
    """What the command that began a run asked for."""

    env: AnyEnv
    settings: Settings
    seeds: list[int]
    partner: Copy | None


def save(path: Path, task: TrainingTask, run: TrainingRun, plan: TrainingPlan) -> None:
    notes = {"run_version": RUN_VERSION, "seeds": plan.seeds}
    notes |= {"settings": vars(task.settings) | {"seed": run.seed}, "curve": run.curve}
    counts = "updates_done", "seconds", "cpu_seconds", "snapshots_done"
    notes |= {name: getattr(run, name) for name in counts}
    envs = run.envs._asdict() | {"partner_memory": jax.tree.leaves(run.envs.partner_memory)}
    del envs["state"]
    extra = {"learner": run.learner, "envs": envs, "partner": plan.partner}
    gs.save(path, task.env, run.envs.state, hyperparameters=notes, extra=extra)


def plan_in(path: Path, plugins: Sequence[object]) -> TrainingPlan:
    with _opened(path, plugins) as saved:
        env, notes = saved.env, saved.hyperparameters
        unpaid = ",".join(name for name, weight in env.config.rewards.items() if weight == 0)
        # Version 0 shared no shaping.
        before = {"shaping_share": 0.0, "shaping": unpaid, "devices": 0, "seat": 0}
        settings = Settings(**before | notes["settings"])
        if notes.get("run_version", 0) >= 2:
            partner = saved.extra["partner"]
        elif (partner := copy_of(env, settings.partner)) and "file" in partner:
            warnings.warn(
                f"gridscope 0.2 kept no copy of this run's partner. It goes on with the one now at "
                f"{settings.partner}, and keeps that.",
                stacklevel=1,
            )
        return TrainingPlan(env, settings, notes.get("seeds", [settings.seed]), partner)


def load(path: Path, task: TrainingTask) -> TrainingRun:
    """A learner from version 0 comes without `usual`, which only a survey can give."""
    with _opened(path, task.env.config.plugins) as saved:
        notes, extra = saved.hyperparameters, saved.extra
        if "run_version" not in notes:
            notes, extra = _upgraded(notes, extra, task.env.n_agents)
        fields = extra["learner"]
        networks = {role: gs.PolicyNetwork(**parts) for role, parts in fields["networks"].items()}
        envs = Envs(**extra["envs"] | {"state": saved.state})
        form = jax.tree.structure(task.partner and task.partner.first_memory)
        return TrainingRun(
            notes["settings"]["seed"],
            Learner(**fields | {"networks": networks}),
            envs._replace(partner_memory=jax.tree.unflatten(form, envs.partner_memory)),
            notes["updates_done"],
            tuple(notes["curve"]),
            notes["seconds"],
            notes["cpu_seconds"],
            notes.get("snapshots_done", 0),
        )


@contextlib.contextmanager
def _opened(path: Path, plugins: Sequence[object]) -> Iterator[gs.Checkpoint]:
    saved = gs.load(path, backend="auto", plugins=plugins)
    try:
        if saved.hyperparameters.get("run_version", 0) > RUN_VERSION:
            raise gs.CheckpointError(f"A later gridscope-train wrote {path}. Upgrade to resume it.")
        yield saved
    except (LookupError, TypeError) as error:
        raise gs.CheckpointError(
            f"{path} is a checkpoint, but not one that `gridscope train` wrote ({error!r:.80}). "
            "Check --out."
        ) from error


def _upgraded(notes: dict[str, Any], extra: Any, n_agents: int) -> tuple[dict[str, Any], Any]:
    """Put a checkpoint of version 0 in today's form."""

    def named(network: dict[str, list[gs.Array]]) -> dict[str, gs.Array]:
        weights = dict(zip(_LAYERS, network["weights"], strict=True))
        return weights | {f"{n}_bias": b for n, b in zip(_LAYERS, network["biases"], strict=True)}

    old, returns = extra
    table, (_, adam) = dict(old["encoder"]), old["optimizer_state"]
    learner = {
        "reward_unit": table.pop("reward_unit"),
        "networks": {"actor": table | {"weights": named(old["network"])}},
        "usual": {},
        "mean": {"actor": named(adam["mu"])},
        "variance": {"actor": named(adam["nu"])},
        "gradient_steps": adam["count"],
    }
    memory = np.zeros((len(returns), n_agents, 0), np.float32)
    envs = {"returns": returns, "memory": memory, "partner_memory": []}
    counts = {"updates_done": int(old["updates_done"]), "cpu_seconds": 0.0}
    return notes | counts, {"learner": learner, "envs": envs}

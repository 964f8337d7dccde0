"""What a run leaves for people: scores, pictures and a few lines of text."""

import contextlib
import json
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TextIO

import gridscope as gs

from gridscope_train import curves
from gridscope_train.checkpoints import TrainingRun
from gridscope_train.playing import TrainingTask
from gridscope_train.settings import AnyEnv

EPISODES, EVALUATION_SEED = 256, 1
LONGEST_GIF = 400


class Screen:
    """A stream that drops what it cannot show, so that a run outlives its terminal."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> None:
        with contextlib.suppress(OSError):
            self._stream.write(text)

    def flush(self) -> None:
        with contextlib.suppress(OSError):
            self._stream.flush()


def write(task: TrainingTask, run: TrainingRun, folder: Path) -> float:
    """Score the policy on fresh episodes, and draw it. Return its mean return."""
    env, steps = (
        task.env,
        run.updates_done * task.settings.steps_per_update,
    )
    scores = {"random": _score(task, env, "random"), "trained": _score(task, env, folder)}
    cost = {
        "steps": steps,
        "seconds": round(run.seconds, 1),
        "cpu_seconds": round(run.cpu_seconds, 1),
    }
    _write_scores(folder, scores | cost)
    for name, score in scores.items():
        _say(f"{name}: return {score['mean_return']:.2f} in {score['mean_length']:.0f} steps")
    curves.draw(folder / "curve.png", [folder], scores["random"]["mean_return"])

    # One episode takes less time on NumPy than compiling it would.
    env, n_steps = gs.make(env, backend="numpy"), min(env.config.max_steps, LONGEST_GIF)
    team = _team(task, folder)
    shown = gs.rollout(env, team, n_steps=n_steps, seed=EVALUATION_SEED, record=["state"])
    try:
        gs.save_gif(folder / "episode.gif", env, shown.episode())
    except gs.GridscopeError as error:
        _say(f"There is no episode.gif: {error}", sys.stderr)
    _say(f"Wrote the policy, its checkpoint, scores and pictures in {folder}")
    return scores["trained"]["mean_return"]


def compare(returns: Mapping[Path, float], out: Path) -> None:
    """Draw all the seeds so far, and make the best one's policy that of the whole run."""
    best = max(returns, key=returns.__getitem__)
    gs.TrainedPolicy.load(best).save(out)
    scores = json.loads((best / "scores.json").read_text())
    scores |= {"best": best.name, "seeds": {folder.name: mean for folder, mean in returns.items()}}
    _write_scores(out, scores)
    curves.draw(out / "curve.png", list(returns), scores["random"]["mean_return"])
    _say(f"The best of {len(returns)} so far is {best.name}. {out} holds a copy of its policy.")


def stopped(out: Path, is_saved: bool) -> None:
    cure = f"Go on with: gridscope train --resume --out {shlex.quote(str(out))}"
    text = f"Stopped and saved. {cure}" if is_saved else "Stopped before the first update."
    _say(text, sys.stderr)


def _say(text: str, stream: TextIO | None = None) -> None:
    print(text, file=Screen(stream or sys.stdout))


def _write_scores(folder: Path, scores: Mapping[str, object]) -> None:
    with gs.atomic_write(folder / "scores.json", gs.CheckpointError) as file:
        file.write(json.dumps(scores, indent=2).encode())


def _team(task: TrainingTask, learner: str | Path) -> list[Any]:
    partners = task.partner.sources if task.partner else {}
    return [partners.get(seat, learner) for seat in range(task.env.n_agents)]


def _score(task: TrainingTask, env: AnyEnv, learner: str | Path) -> dict[str, float]:
    result = gs.rollout(env, _team(task, learner), n_envs=EPISODES, seed=EVALUATION_SEED)
    mean_return = float(result.mean_return[task.seats].mean())
    return {"mean_return": mean_return, "mean_length": float(result.mean_length)}

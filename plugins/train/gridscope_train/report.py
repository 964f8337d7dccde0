"""What a run leaves for people: scores, pictures and a few lines of text."""

import contextlib
import functools
import json
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TextIO

import gridscope as gs
import numpy as np

from gridscope_train import curves
from gridscope_train.checkpoints import TrainingRun
from gridscope_train.playing import TrainingTask

EPISODES, EVALUATION_SEED = 256, 1
LONGEST_GIF = 200
_MOST_SEATS_SCORED = 4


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


class Report:
    """Scores the seeds of one run, beside its `partner` if it has one.

    Attributes:
        returns: the mean return of each seed so far, by its folder.
    """

    def __init__(self, task: TrainingTask, partner: object) -> None:
        self._env, self._settings, self._partner = task.env, task.settings, partner
        self.returns: dict[Path, float] = {}
        n_agents, seat = task.env.n_agents, task.settings.seat
        # Each team is compiled, so a crowd's seats are only sampled.
        spread = np.linspace(0, n_agents - 1, min(n_agents, _MOST_SEATS_SCORED), dtype=int)
        self._seats = [None] if partner is None else spread.tolist() if seat is None else [seat]

    def write(self, run: TrainingRun, folder: Path) -> None:
        """Score the policy on fresh episodes, and draw it."""
        scores = {"random": self._random, "trained": self._score(folder)}
        cost = {
            "steps": run.updates_done * self._settings.steps_per_update,
            "seconds": round(run.seconds, 1),
            "cpu_seconds": round(run.cpu_seconds, 1),
        }
        _write_scores(folder, scores | cost)
        self.returns[folder] = scores["trained"]["mean_return"]
        for name, score in scores.items():
            _say(f"{name}: return {score['mean_return']:.2f} in {score['mean_length']:.0f} steps")
        curves.draw(folder / "curve.png", [folder], self._random["mean_return"])

        env, team = self._env, self._team(folder, self._seats[0])
        n_steps = min(env.config.max_steps, LONGEST_GIF)
        shown = gs.rollout(env, team, n_steps=n_steps, seed=EVALUATION_SEED, record=["state"])
        try:
            gs.save_gif(folder / "episode.gif", env, shown.episode())
        except gs.GridscopeError as error:
            _say(f"There is no episode.gif: {error}", sys.stderr)
        _say(f"Wrote the policy, its checkpoint, scores and pictures in {folder}")

    def compare(self, out: Path) -> None:
        """Draw the seeds together, and make the best one's policy that of the whole run."""
        best = max(self.returns, key=self.returns.__getitem__)
        gs.TrainedPolicy.load(best).save(out)
        scores = json.loads((best / "scores.json").read_text())
        seeds = {folder.name: mean for folder, mean in self.returns.items()}
        _write_scores(out, scores | {"best": best.name, "seeds": seeds})
        curves.draw(out / "curve.png", list(self.returns), self._random["mean_return"])
        _say(f"The best of {len(seeds)} is {best}.")

    @functools.cached_property
    def _random(self) -> dict[str, float]:
        return self._score("random")

    def _team(self, learner: str | Path, own: int | None) -> list[Any]:
        # A pool pads its networks, so that seeds with other inputs share their compiled code.
        played = gs.Pool([learner]) if isinstance(learner, Path) else learner
        return [
            played if own in (None, seat) else self._partner for seat in range(self._env.n_agents)
        ]

    def _score(self, learner: str | Path) -> dict[str, float]:
        means, size = [], EPISODES // len(self._seats)
        for seat in self._seats:
            team = self._team(learner, seat)
            result = gs.rollout(self._env, team, n_envs=size, seed=EVALUATION_SEED)
            own = result.mean_return if seat is None else result.mean_return[seat]
            means.append((float(own.mean()), result.mean_length))
        mean_return, mean_length = np.mean(means, axis=0).tolist()
        return {"mean_return": mean_return, "mean_length": mean_length}


def stopped(out: Path, is_saved: bool, needs_python: bool) -> None:
    cure = f"Go on with: gridscope train --resume --out {shlex.quote(str(out))}"
    if needs_python:
        cure = "A file cannot hold Python, so go on with train(..., resume=True, partner=the same)."
    text = f"Stopped and saved. {cure}" if is_saved else "Stopped before the first update."
    _say(text, sys.stderr)


def _say(text: str, stream: TextIO | None = None) -> None:
    print(text, file=Screen(stream or sys.stdout))


def _write_scores(folder: Path, scores: Mapping[str, object]) -> None:
    with gs.atomic_write(folder / "scores.json", gs.CheckpointError) as file:
        file.write(json.dumps(scores, indent=2).encode())

"""`gridscope run`."""

import functools
import time
from pathlib import Path
from typing import Annotated, NamedTuple

import typer

from gridscope.arrays.random import as_key
from gridscope.arrays.tree import tree_index
from gridscope.cli.playing import (
    BackendName,
    Policies,
    RecordFile,
    Threads,
    env_on_all_cores,
    imported,
    rehearse,
    require_gif_apart,
    threads_for,
)
from gridscope.cli.settings import EnvId, LayoutFile, Seed, Settings, id_of
from gridscope.cli.show import legend_of
from gridscope.cli.terminal import count, say, table
from gridscope.engine.build import make
from gridscope.engine.env import AnyEnv, executor_of
from gridscope.engine.limits import MAX_STEPS
from gridscope.files.recording import Episodes, recording_to
from gridscope.play.progress import Meter, reporting
from gridscope.play.rollout import Rollout, result_of, rollout
from gridscope.play.run import MAX_ENVS, TAPED, Run, Unattended, longest_episode, seat_everyone

_LONGEST_REPLAY = 1000


class _Timed(NamedTuple):
    result: Rollout
    seconds: float
    compile_seconds: float


def run(
    id: EnvId,
    backend: BackendName = "auto",
    envs: Annotated[
        int, typer.Option(min=1, max=MAX_ENVS, metavar="N", help="How many envs to run.")
    ] = 1,
    steps: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=MAX_STEPS,
            metavar="N",
            help="Steps in each env. By default enough to finish an episode.",
        ),
    ] = None,
    seed: Seed = 0,
    layout: LayoutFile = None,
    settings: Settings = None,
    gif: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save the first episode as a GIF.")
    ] = None,
    gif_steps: Annotated[
        int, typer.Option(min=1, metavar="N", help="The most steps that the GIF shows.")
    ] = 200,
    policies: Policies = None,
    record: RecordFile = None,
    threads: Threads = None,
) -> None:
    """Run a policy, and report episodes, mean return and speed."""
    env = env_on_all_cores(id, layout, settings, backend, auto_reset=True)
    steps, threads = steps or longest_episode(env), threads_for(env, envs, threads)
    team = imported(env, policies or []) or None
    played, lineup = seat_everyone(env, team)
    executor = executor_of(played).chosen(envs * steps)
    batch = Run(
        Unattended(played, lineup, TAPED if record else ()), executor, envs, steps, (threads, None)
    )
    # Every backend plays the same episodes, so NumPy can replay one with nothing to compile.
    single: AnyEnv = make(env, backend="numpy", auto_reset=False)
    if gif is not None:
        require_gif_apart(gif, record)
        single.render(single.reset(seed)[0])  # A scope that cannot be drawn fails before the run.
    shown = min(steps, env.config.max_steps)
    again = functools.partial(rollout, single, team, seed=seed)

    say(f"{id_of(env)}: {count(envs, 'env')} x {count(steps, 'step')} on {batch.description}")
    with Meter() as meter:
        with batch, recording_to(record, played, lineup.labels, seed) as tape:
            timed = _play(batch, steps, seed, meter, tape)
        if gif is not None:
            from gridscope.viewing.gif import save_gif

            meter.begin("Drawing")
            save_gif(gif, single, again(n_steps=min(shown, gif_steps), record=["state"]))
    replay = again(n_steps=min(shown, _LONGEST_REPLAY))
    say(f"\n{single.render(tree_index(replay.state, 0), 'ansi')}")
    table([[legend_of(env, only_in_layouts=True)]], indent=0)
    say()
    table(_summary(env, timed, envs * steps), indent=0)
    for path in filter(None, (gif, record)):
        say(f"\nSaved {path}")


def _play(run: Run, n_steps: int, seed: int, meter: Meter, tape: list[Episodes] | None) -> _Timed:
    """The clock never covers compiling."""
    env, compile_seconds = run.game.env, 0.0
    key = as_key(seed, env.world.backend)
    if run.executor.compiles:
        meter.begin("Compiling")
        compile_seconds = rehearse(run, key, n_steps)
    meter.begin("Running")
    with reporting(meter.show, run.size * n_steps) as report:
        started = time.perf_counter()
        run.start(key)
        with run.taping(tape, run.size):
            run.play(n_steps, report)
            seconds = time.perf_counter() - started
    return _Timed(result_of(run, env, {}), seconds, compile_seconds)


def _summary(env: AnyEnv, timed: _Timed, total_steps: int) -> list[tuple[str, str]]:
    result = timed.result
    rows = [("episodes", f"{result.n_episodes:,}")]
    if result.n_episodes:
        rows += [
            ("mean return", f"{result.mean_return.mean():.4g}"),
            ("mean length", f"{result.mean_length:,.1f}".removesuffix(".0")),
        ]
    else:
        rows += [("mean return", f"none yet: an episode takes up to {env.config.max_steps} steps")]
    rows += [("steps/s", f"{total_steps / timed.seconds:,.0f}")]
    compiling = (
        f", after {timed.compile_seconds:.1f} s of compiling" if timed.compile_seconds else ""
    )
    return [*rows, ("time", f"{timed.seconds:.2f} s{compiling}")]

"""`gridscope run` and `gridscope replay`, which show how an episode ended."""

import contextlib
import functools
import time
from pathlib import Path
from typing import Annotated

import typer

import gridscope
from gridscope.arrays.random import as_key
from gridscope.arrays.tree import Array, tree_index
from gridscope.backends.executor import counted
from gridscope.cli.arguments import (
    BackendName,
    EnvId,
    LayoutFile,
    Policies,
    RecordFile,
    SeedNumber,
    SettingList,
    Threads,
    env_keywords,
    id_of,
    imported,
    make_env,
    threads_for,
    use_all_cores,
)
from gridscope.cli.show import legend_of
from gridscope.cli.terminal import amounts, say, table
from gridscope.engine.build import make
from gridscope.engine.env import AnyEnv, executor_of
from gridscope.engine.files import located
from gridscope.engine.limits import MAX_STEPS, require_writable
from gridscope.errors import ConfigError
from gridscope.files.recording import Episodes, read, recording_to
from gridscope.play.progress import Meter, reporting
from gridscope.play.replay import load_recording
from gridscope.play.rollout import result_of, rollout
from gridscope.play.run import MAX_ENVS, TAPED, Run, Unattended, longest_episode, seat_everyone

_LONGEST_REPLAY = 1000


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
    seed: SeedNumber = 0,
    layout: LayoutFile = None,
    settings: SettingList = None,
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
    use_all_cores()
    env = make_env(id, layout, settings, backend=backend, auto_reset=True)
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
        _require_gif_apart(gif, record)
        single.render(single.reset(seed)[0])  # A scope that cannot be drawn fails before the run.
    shown = min(steps, env.config.max_steps)
    again = functools.partial(rollout, single, team, seed=seed)

    say(f"{id_of(env)}: {counted(envs, 'env')} x {counted(steps, 'step')} on {batch.description}")
    with Meter() as meter:
        with batch, recording_to(record, played, lineup.labels, seed) as tape:
            summary = _play(batch, steps, seed, meter, tape)
        if gif is not None:
            meter.begin("Drawing")
            gridscope.save_gif(gif, single, again(n_steps=min(shown, gif_steps), record=["state"]))
    first = again(n_steps=min(shown, _LONGEST_REPLAY))
    say(f"\n{single.render(tree_index(first.state, 0), 'ansi')}")
    table([[legend_of(env, only_in_layouts=True)]], indent=0)
    say()
    table(summary, indent=0)
    for path in filter(None, (gif, record)):
        say(f"\nSaved {path}")


def _play(
    run: Run, n_steps: int, seed: int, meter: Meter, tape: list[Episodes] | None
) -> list[tuple[str, str]]:
    """Return the rows of its summary. The clock never covers compiling."""
    env, compiling = run.game.env, ""
    key = as_key(seed, env.world.backend)
    if run.executor.compiles:
        meter.begin("Compiling")
        compiling = f", after {rehearse(run, key, n_steps):.1f} s of compiling"
    meter.begin("Running")
    with reporting(meter.show, run.size * n_steps) as report:
        started = time.perf_counter()
        run.start(key)
        with run.taping(tape, run.size):
            run.play(n_steps, report)
            seconds = time.perf_counter() - started
    result = result_of(run, env, {})
    rows = [("episodes", f"{result.n_episodes:,}")]
    if result.n_episodes:
        rows.append(("mean return", f"{result.mean_return.mean():.4g}"))
        rows.append(("mean length", f"{result.mean_length:,.1f}".removesuffix(".0")))
    else:
        rows.append(
            ("mean return", f"none yet: an episode takes up to {env.config.max_steps} steps")
        )
    rows.append(("steps/s", f"{run.size * n_steps / seconds:,.0f}"))
    return [*rows, ("time", f"{seconds:.2f} s{compiling}")]


def rehearse(run: Run, key: Array, n_steps: int) -> float:
    """Play only the first stretch of a run, which compiles it. Return the seconds taken."""

    def stop(_: int) -> None:
        raise StopIteration

    started = time.perf_counter()
    # Machine code may leave a first start to NumPy.
    run.start(key)
    run.start(key)
    with contextlib.suppress(StopIteration):
        run.play(n_steps, stop)
    return time.perf_counter() - started


def replay(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="What --record saved.")],
    gif: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save the episode as a GIF.")
    ] = None,
    episode: Annotated[
        int, typer.Option(metavar="N", help="Which episode, counting from 0. The last is -1.")
    ] = 0,
    fps: Annotated[
        float, typer.Option(min=0.01, max=50, metavar="N", help="The GIF's frames a second.")
    ] = 6,
    backend: BackendName = "auto",
    settings: SettingList = None,
) -> None:
    """Play a recorded episode again, check it, and show how it ended."""
    if gif is not None:
        _require_gif_apart(gif, file)
    scope = str(read(file)[0].config.get("scope")) if settings else None
    recording = load_recording(file, backend=backend, **env_keywords(None, settings, scope))
    env, lengths, states = recording.env, recording.lengths, recording.states(episode)
    played = f"{counted(len(lengths), 'episode')}, {counted(int(lengths.sum()), 'step')}"
    say(f"{id_of(env)}: {played}, played by {', '.join(recording.policies)}")
    say(f"\n{env.render(states[-1], 'ansi')}\n")
    is_over = (states[-1].terminated | states[-1].truncated).all()
    rows = [
        ("episode", episode % len(lengths)),
        ("length", f"{lengths[episode]:,}{'' if is_over else ', stopped before its end'}"),
        ("return", amounts(recording.returns[episode])),
    ]
    table(rows, indent=0)
    if gif is not None:
        gridscope.save_gif(gif, env, states, fps=fps)
        say(f"\nSaved {gif}")


def _require_gif_apart(gif: Path, recording: Path | None) -> None:
    require_writable(gif)
    if recording is not None and located(gif) == located(recording):
        raise ConfigError(f"The GIF would replace the recording {recording}. Name another file.")

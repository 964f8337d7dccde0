"""`gridscope run`."""

import math
import time
from pathlib import Path
from typing import Annotated, NamedTuple

import typer

from gridscope.arrays.tree import tree_map
from gridscope.cli.legend import legend_of
from gridscope.cli.memory import require_room
from gridscope.cli.output import Meter, count, say, table
from gridscope.cli.settings import EnvId, LayoutFile, Seed, Settings, id_of, make_env
from gridscope.engine.build import make
from gridscope.engine.env import Env
from gridscope.engine.limits import MAX_STEPS
from gridscope.errors import ConfigError
from gridscope.rollouts import Rollout, rollout
from gridscope.rollouts.cores import use_all_cores

_LONGEST_REPLAY = 1000


class _Timed(NamedTuple):
    result: Rollout
    seconds: float
    compile_seconds: float


def run(
    id: EnvId,
    backend: Annotated[str, typer.Option(metavar="NAME", help="numpy or jax.")] = "numpy",
    envs: Annotated[
        int, typer.Option(min=1, max=2**30, metavar="N", help="How many envs to run.")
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
) -> None:
    """Run random agents, and report episodes, mean return and speed."""
    if gif is not None and (gif.is_dir() or not gif.expanduser().parent.is_dir()):
        raise ConfigError(f"{gif} cannot be written. Give --gif a file in a folder that exists.")
    if backend == "jax":
        use_all_cores()
    env = make_env(id, layout, settings, backend=backend, auto_reset=True)
    steps = steps or env.config.max_steps
    # Both backends play the same episodes, so NumPy can replay one with nothing to compile.
    single = make(env.config, backend="numpy", auto_reset=False)
    start = single.reset(seed)
    require_room(envs, start)
    if gif is not None:
        single.render(start[0])  # A scope that cannot be drawn should fail before the run.
    shown = min(steps, env.config.max_steps)

    say(f"{id_of(env)}: {count(envs, 'env')} x {count(steps, 'step')} on {_machine(env, envs)}")
    with Meter() as meter:
        timed = _play(env, envs, steps, seed, meter)
        if gif is not None:
            meter.begin("Drawing")
            _save_gif(gif, single, seed, min(shown, gif_steps))
    replay = rollout(single, n_steps=min(shown, _LONGEST_REPLAY), seed=seed)
    last = tree_map(lambda leaf: leaf[0], replay.state)
    say(f"\n{single.render(last, 'ansi')}")
    table([[legend_of(env, only_in_layouts=True)]], indent=0)
    say()
    table(_summary(env, timed, envs * steps), indent=0)
    if gif is not None:
        say(f"\nSaved {gif}")


def _save_gif(path: Path, env: Env, seed: int, steps: int) -> None:
    from gridscope.viewing.gif import save_gif

    save_gif(path, env, rollout(env, n_steps=steps, seed=seed, record=["state"]))


def _machine(env: Env, n_envs: int) -> str:
    if env.config.backend == "numpy":
        return "NumPy"
    import jax

    devices = jax.devices()[:n_envs]
    return f"JAX, {count(len(devices), f'{devices[0].platform.upper()} device')}"


def _play(env: Env, n_envs: int, n_steps: int, seed: int, meter: Meter) -> _Timed:
    """Play in stretches, so that there is progress to show. The clock never covers compiling."""
    compiles = env.config.backend == "jax"
    stretch = _stretch(n_steps, max(50, (2**18 if compiles else 2**8) // n_envs))
    rest = n_steps % stretch
    rehearsal_seconds = 0.0
    if compiles:
        meter.begin("Compiling")
        started = time.perf_counter()
        rehearsal = rollout(env, n_envs=n_envs, n_steps=stretch, seed=seed)
        if n_steps > stretch:
            rollout(env, n_steps=rest or stretch, resume=rehearsal)
        rehearsal_seconds = time.perf_counter() - started
        del rehearsal

    meter.begin("Running", n_steps)
    started = time.perf_counter()
    result = rollout(env, n_envs=n_envs, n_steps=stretch, seed=seed)
    meter.advance(stretch)
    for done in range(stretch, n_steps, stretch):
        length = min(stretch, n_steps - done)
        result = rollout(env, n_steps=length, resume=result)
        meter.advance(length)
    seconds = time.perf_counter() - started
    rehearsed = min(n_steps, stretch + (rest or stretch))
    return _Timed(result, seconds, max(0.0, rehearsal_seconds - seconds * rehearsed / n_steps))


def _stretch(n_steps: int, about: int) -> int:
    """Prefer a length that divides `n_steps`, since each other length is compiled anew."""
    parts = math.ceil(n_steps / about)
    even = (n for n in range(parts, min(4 * parts, parts + 1000)) if n_steps % n == 0)
    return math.ceil(n_steps / next(even, parts))


def _summary(env: Env, timed: _Timed, total_steps: int) -> list[tuple[str, str]]:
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

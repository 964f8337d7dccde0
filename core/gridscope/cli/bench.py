"""`gridscope bench`."""

import statistics
import time
from collections.abc import Callable
from typing import Annotated, Any

import typer

from gridscope.arrays.backend import get_backend
from gridscope.cli import workloads
from gridscope.cli.memory import bytes_of, require_room
from gridscope.cli.output import Meter, count, say, table
from gridscope.cli.settings import LayoutFile, Seed, Settings, id_of, make_env
from gridscope.engine.build import make
from gridscope.engine.catalog import offered_scopes
from gridscope.engine.env import Env
from gridscope.engine.registry import all_plugins
from gridscope.errors import ConfigError
from gridscope.rollouts.cores import usable_cores, use_all_cores

_SHORTEST_RUN_SECONDS = 0.1
_STEADY_SPREAD = 0.1


def bench(
    id: Annotated[
        str | None,
        typer.Argument(metavar="[ID]", help="SCOPE or SCOPE/LAYOUT. By default, every scope."),
    ] = None,
    envs: Annotated[
        int, typer.Option(min=1, max=2**30, metavar="N", help="The size of the batch.")
    ] = 1024,
    steps: Annotated[
        int, typer.Option(min=1, max=10**6, metavar="N", help="Steps in each env in one pass.")
    ] = 128,
    runs: Annotated[
        int, typer.Option(min=1, metavar="N", help="Timed runs to take the median of.")
    ] = 5,
    seed: Seed = 0,
    layout: LayoutFile = None,
    settings: Settings = None,
) -> None:
    """Measure steps/s on NumPy and JAX.

    It times one env on NumPy, one env on JAX, and a batch on JAX that uses every core.
    """
    if id is None and (layout or settings):
        raise ConfigError("--layout and --set are for one scope. Give its ID too.")
    names = _every_scope() if id is None else [id]
    use_all_cores()
    for name in names:
        try:
            env = make_env(name, layout, settings, auto_reset=True)
        except ConfigError as error:
            if id is not None:
                raise
            say(f"{name} is left out. {error}\n")
        else:
            _measure(env, envs, steps, runs, seed)
    say(
        f"Each figure is the median of {count(runs, 'run')} after compiling, on "
        f"{count(usable_cores(), 'core')}, with random actions,\n"
        "automatic resets and every observation computed."
    )


def _every_scope() -> list[str]:
    offers = offered_scopes(all_plugins(()), {}).everything()
    if not offers:
        raise ConfigError("No scope is installed, so there is nothing to measure. Install one.")
    return [f"{plugin.package}:{scope.name}" for plugin, scope in offers]


def _measure(env: Env, n_envs: int, n_steps: int, runs: int, seed: int) -> None:
    start = env.reset(seed)
    require_room(n_envs, start, extra_bytes=n_steps * bytes_of(env.sample_actions(seed)))
    cases = {"NumPy, single env": lambda: workloads.stepping(env, n_steps, seed)}
    try:
        get_backend("jax")
    except ConfigError as error:
        notes = [f"The JAX rows are left out. {error}"]
    else:
        notes, on_jax = [], make(env.config, backend="jax")
        devices = count(len(workloads.devices_for(n_envs)), "device")
        cases["JAX, single env, jitted step"] = lambda: workloads.stepping(on_jax, n_steps, seed)
        cases[f"JAX, {count(n_envs, 'env').replace(',', '')}, {devices}"] = lambda: (
            workloads.scanning(on_jax, n_envs, n_steps, seed)
        )

    rows, spreads = [("", "steps/s", "spread", "compiling")], []
    with Meter() as meter:
        for label, prepare in cases.items():
            meter.begin(label)
            work = prepare()
            speeds = [work.n_steps * rate for rate in _passes_per_second(work.run, runs)]
            median = statistics.median(speeds)
            spreads.append((max(speeds) - min(speeds)) / median)
            compiling = f"{work.compile_seconds:.1f} s" if work.compile_seconds else ""
            rows.append((label, f"{median:,.0f}", f"{spreads[-1]:.0%}", compiling))
    if max(spreads) > _STEADY_SPREAD:
        notes.append(f"Runs differ by more than {_STEADY_SPREAD:.0%}. Is the machine busy?")
    say(f"{id_of(env)}, {bytes_of(start[0]):,} bytes of state in each env", "bold")
    table(rows, align_right=True)
    say("".join(f"{note}\n" for note in notes))


def _passes_per_second(one_pass: Callable[[], Any], runs: int) -> list[float]:
    """A run repeats the pass until enough time has gone by to measure it well."""
    one_pass()
    rates = []
    for _ in range(runs):
        started, passes, seconds = time.perf_counter(), 0, 0.0
        while seconds < _SHORTEST_RUN_SECONDS:
            one_pass()
            passes, seconds = passes + 1, time.perf_counter() - started
        rates.append(passes / seconds)
    return rates

"""`gridscope bench`."""

import statistics
import time
from collections.abc import Callable
from typing import Annotated

import typer

from gridscope.cli import workloads
from gridscope.cli.playing import devices_for, threads_for
from gridscope.cli.settings import LayoutFile, Seed, Settings, id_of, make_env
from gridscope.cli.terminal import count, say, table
from gridscope.engine.env import AnyEnv
from gridscope.engine.limits import bytes_of, host_memory
from gridscope.engine.plugins.catalog import offered_scopes
from gridscope.engine.plugins.registry import all_plugins
from gridscope.errors import ConfigError, PluginError
from gridscope.rollouts.actors import twin
from gridscope.rollouts.cores import usable_cores, use_all_cores
from gridscope.rollouts.progress import Meter
from gridscope.rollouts.trajectory import require_room

_BACKENDS = {"numpy": "NumPy", "jax": "JAX", "native": "native"}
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
    backends: Annotated[
        list[str] | None,
        typer.Option("--backend", metavar="NAME", help="Measure only this backend, or several."),
    ] = None,
) -> None:
    """Measure steps/s on each backend.

    It times one env called from Python, and on the compiled backends a batch that uses every core.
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
            _measure(env, backends, envs, steps, runs, seed)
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


def _cases(
    env: AnyEnv, n_envs: int, n_steps: int, seed: int
) -> dict[str, Callable[[], workloads.Workload]]:
    """Return how to prepare each row of one backend."""
    backend, threads = env.config.backend, threads_for(env, n_envs)
    name = _BACKENDS[backend]
    single = f"{name}, single env{', jitted step' if backend == 'jax' else ''}"
    cases = {single: lambda: workloads.stepping(env, n_steps, seed)}
    if backend != "numpy":
        where = count(len(devices_for(n_envs)), "device") if backend == "jax" else ""
        where = where or count(threads, "thread")
        label = f"{name}, {count(n_envs, 'env').replace(',', '')}, {where}"
        cases[label] = lambda: workloads.batch(env, n_envs, n_steps, seed, threads)
    return cases


def _measure(
    env: AnyEnv, backends: list[str] | None, n_envs: int, n_steps: int, runs: int, seed: int
) -> None:
    require_room(env, (), n_envs, n_steps, host_memory())
    cases: dict[str, Callable[[], workloads.Workload]] = {}
    notes = []
    for backend in backends or _BACKENDS:
        try:
            cases |= _cases(twin(env, backend=backend), n_envs, n_steps, seed)
        except (ConfigError, PluginError) as error:
            if backends:
                raise
            notes.append(f"The {_BACKENDS[backend]} rows are left out. {error}")

    rows, spreads = [("", "steps/s", "spread", "compiling")], []
    with Meter() as meter:
        for label, prepare in cases.items():
            meter.begin(label)
            try:
                work = prepare()
            except PluginError as error:
                notes.append(f"The row {label!r} is left out. {error}")
                continue
            speeds = [work.n_steps * rate for rate in _passes_per_second(work.run, runs)]
            median = statistics.median(speeds)
            spreads.append((max(speeds) - min(speeds)) / median)
            compiling = f"{work.compile_seconds:.1f} s" if work.compile_seconds else ""
            rows.append((label, f"{median:,.0f}", f"{spreads[-1]:.0%}", compiling))
    if max(spreads, default=0) > _STEADY_SPREAD:
        notes.append(f"Runs differ by more than {_STEADY_SPREAD:.0%}. Is the machine busy?")
    say(f"{id_of(env)}, {bytes_of(env.reset(seed)[0]):,} bytes of state in each env", "bold")
    table(rows, align_right=True)
    say("".join(f"{note}\n" for note in notes))


def _passes_per_second(one_pass: Callable[[], object], runs: int) -> list[float]:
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

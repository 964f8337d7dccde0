"""`gridscope bench`."""

import statistics
import time
from collections.abc import Callable
from typing import Annotated, NamedTuple

import numpy as np
import typer

from gridscope.arrays.random import as_key
from gridscope.arrays.tree import tree_map
from gridscope.backends.executor import counted, usable_cores
from gridscope.cli.arguments import (
    LayoutFile,
    SeedNumber,
    SettingList,
    id_of,
    make_env,
    threads_for,
    use_all_cores,
)
from gridscope.cli.run import rehearse
from gridscope.cli.terminal import say, table
from gridscope.engine.build import make
from gridscope.engine.env import AnyEnv, Env, Method, executor_of
from gridscope.engine.limits import bytes_of, host_memory
from gridscope.engine.plugins.catalog import offered_scopes
from gridscope.engine.plugins.registry import all_plugins
from gridscope.errors import ConfigError, PluginError
from gridscope.play.progress import Meter
from gridscope.play.run import Run, Unattended, seat_everyone
from gridscope.play.trajectory import require_room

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
    seed: SeedNumber = 0,
    layout: LayoutFile = None,
    settings: SettingList = None,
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
            env = make_env(name, layout, settings, backend="numpy", auto_reset=True)
        except ConfigError as error:
            if id is not None:
                raise
            say(f"{name} is left out. {error}\n")
        else:
            _measure(env, backends, envs, steps, runs, seed)
    say(
        f"Each figure is the median of {counted(runs, 'run')} after compiling, on "
        f"{counted(usable_cores(), 'core')}, with random actions,\n"
        "automatic resets and every observation computed."
    )


def _every_scope() -> list[str]:
    offers = offered_scopes(all_plugins(()), {}).everything()
    if not offers:
        raise ConfigError("No scope is installed, so there is nothing to measure. Install one.")
    return [f"{plugin.package}:{scope.name}" for plugin, scope in offers]


class _Workload(NamedTuple):
    """`run` takes `n_steps` more steps in all, and returns the last observation."""

    run: Callable[[], object]
    n_steps: int
    compile_seconds: float


def _cases(env: AnyEnv, n_envs: int, n_steps: int, seed: int) -> dict[str, Callable[[], _Workload]]:
    """Return how to prepare each row of one backend."""
    executor = executor_of(env).chosen(n_envs * n_steps)
    played, lineup = seat_everyone(env, None)
    run = Run(
        Unattended(played, lineup), executor, n_envs, n_steps, (threads_for(env, n_envs), None)
    )
    name, _, where = run.description.partition(", ")
    cases = {f"{name}, single env": lambda: _stepping(env, n_steps, seed)}
    if executor.compiles:
        label = f"{name}, {counted(n_envs, 'env').replace(',', '')}, {where.replace('CPU ', '')}"
        cases[label] = lambda: _looping(run, n_steps, seed)
    return cases


def _stepping(env: AnyEnv, n_steps: int, seed: int) -> _Workload:
    """One env, with a call from Python for each step. The actions are drawn beforehand."""
    executor = executor_of(env).chosen(n_steps)
    host, started = executor.host, time.perf_counter()
    key = as_key(seed, host.world.backend)
    drawn = [host.sample_actions(host.world.random.fold_in(key, step)) for step in range(n_steps)]
    state, script = tree_map(env.world.xp.asarray, (host.reset(seed)[0], drawn))
    step = executor.function(Method(Env.step)) if executor.compiles_functions else env.step
    step(state, script[0])
    compile_seconds = time.perf_counter() - started if executor.compiles else 0.0

    def run() -> object:
        nonlocal state
        for actions in script:
            state, obs, *_ = step(state, actions)
        return tree_map(np.asarray, obs)

    return _Workload(run, n_steps, compile_seconds)


def _looping(run: Run, n_steps: int, seed: int) -> _Workload:
    """The compiled loop of `gs.rollout`, with the random policy."""
    key = as_key(seed, run.game.env.world.backend)
    compile_seconds = rehearse(run, key, n_steps)
    run.start(key)

    def play() -> object:
        run.play(n_steps, lambda _: None)
        return run.loop.carries(lambda carry: carry.own.obs)

    return _Workload(play, run.size * n_steps, compile_seconds)


def _measure(
    env: AnyEnv, backends: list[str] | None, n_envs: int, n_steps: int, runs: int, seed: int
) -> None:
    require_room(env, (), n_envs, n_steps, host_memory())
    cases: dict[str, Callable[[], _Workload]] = {}
    notes = []
    for backend in backends or _BACKENDS:
        try:
            cases |= _cases(make(env, backend=backend), n_envs, n_steps, seed)
        except (ConfigError, PluginError) as error:
            if backends:
                raise
            notes.append(f"The {_BACKENDS.get(backend, backend)} rows are left out. {error}")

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

"""The options of the commands that play batches of episodes."""

import contextlib
import os
import time
from pathlib import Path
from types import ModuleType
from typing import Annotated

import typer
from wrapt import when_imported

from gridscope.arrays.tree import Array
from gridscope.backends.executor import MAX_THREADS, usable_cores
from gridscope.cli.settings import make_env
from gridscope.engine.env import AnyEnv, executor_of
from gridscope.engine.files import located
from gridscope.engine.limits import require_writable
from gridscope.errors import ConfigError
from gridscope.play.run import Run

BackendName = Annotated[
    str, typer.Option("--backend", metavar="NAME", help="auto, numpy, native or jax.")
]
Threads = Annotated[
    int | None,
    typer.Option(
        min=1, max=MAX_THREADS, metavar="N", help="Cores for machine code. By default, all."
    ),
]
Policies = Annotated[
    list[str] | None,
    typer.Option(
        "--policy",
        metavar="POLICY",
        help="A name from `gridscope show`, such as greedy:noise=0.2, or a trained policy's path. "
        "Give one for all the seats, or one for each. The default is random.",
    ),
]
RecordFile = Annotated[
    Path | None,
    typer.Option("--record", metavar="FILE", help="Save the episodes, for `gridscope replay`."),
]


def require_gif_apart(gif: Path, recording: Path | None) -> None:
    require_writable(gif)
    if recording is not None and located(gif) == located(recording):
        raise ConfigError(f"The GIF would replace the recording {recording}. Name another file.")


def env_on_all_cores(
    id: str, layout: str | None, settings: list[str] | None, backend: str, *, auto_reset: bool
) -> AnyEnv:
    use_all_cores()
    return make_env(id, layout, settings, backend=backend, auto_reset=auto_reset)


def use_all_cores() -> None:
    """Give JAX a device for each core. It yields to the user's flags and to a JAX that has run."""
    if "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", ""):
        return

    @when_imported("jax")
    def _(jax: ModuleType) -> None:
        if jax.config.values["jax_num_cpu_devices"] < 0:
            with contextlib.suppress(RuntimeError):
                jax.config.update("jax_num_cpu_devices", usable_cores())


def threads_for(env: AnyEnv, n_envs: int, threads: int | None = None) -> int:
    return threads or (min(n_envs, usable_cores()) if "threads" in executor_of(env).takes else 1)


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

"""The options of the commands that play batches of episodes."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gridscope.cli.settings import make_env
from gridscope.cli.terminal import count
from gridscope.engine.env import AnyEnv
from gridscope.engine.files import located
from gridscope.engine.limits import require_writable
from gridscope.errors import ConfigError
from gridscope.rollouts.choosing import MAX_THREADS
from gridscope.rollouts.cores import usable_cores, use_all_cores

if TYPE_CHECKING:
    import jax

BackendName = Annotated[
    str, typer.Option("--backend", metavar="NAME", help="numpy, native or jax.")
]
Threads = Annotated[
    int | None,
    typer.Option(
        min=1, max=MAX_THREADS, metavar="N", help="Cores for the native backend. By default, all."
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
    if backend == "jax":
        use_all_cores()
    return make_env(id, layout, settings, backend=backend, auto_reset=auto_reset)


def threads_for(env: AnyEnv, n_envs: int, threads: int | None = None) -> int:
    return threads or (min(n_envs, usable_cores()) if env.config.backend == "native" else 1)


def devices_for(n_envs: int) -> list["jax.Device"]:
    import jax

    return jax.devices()[:n_envs]


def machine(env: AnyEnv, n_envs: int, threads: int) -> str:
    if env.config.backend == "numpy":
        return "NumPy"
    if env.config.backend == "native":
        return f"native, {count(threads, 'thread')}"
    devices = devices_for(n_envs)
    return f"JAX, {count(len(devices), f'{devices[0].platform.upper()} device')}"

"""The options of the commands that play batches of episodes."""

import contextlib
import functools
import importlib.util
import os
import re
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

import typer
from wrapt import when_imported

from gridscope.arrays.tree import Array
from gridscope.backends.executor import MAX_THREADS, usable_cores
from gridscope.cli.settings import make_env
from gridscope.engine.env import AnyEnv, executor_of
from gridscope.engine.files import located
from gridscope.engine.limits import require_writable
from gridscope.engine.validation import blaming
from gridscope.errors import ConfigError, suggest
from gridscope.play.policies import find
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
        help="A name from `gridscope show`, such as greedy:noise=0.2, a trained policy's path, "
        "pool:DIR for all under a folder, or FILE.py:NAME or MODULE:NAME for Python. Give one "
        "for all the seats, or one for each. The default is random.",
    ),
]
RecordFile = Annotated[
    Path | None,
    typer.Option("--record", metavar="FILE", help="Save the episodes, for `gridscope replay`."),
]


def imported(env: AnyEnv, texts: Sequence[str]) -> list[Any]:
    """Replace each `FILE.py:NAME` and `MODULE:NAME` by the policy that it names.

    Only the command line reads these. A name in a checkpoint must never run code.
    """
    load = functools.cache(_module)

    def policy(text: str) -> object:
        place, _, name = text.rpartition(":")
        if not name.isidentifier() or place == "pool" or os.path.exists(text):
            return text
        if not place.endswith(".py"):
            if not re.fullmatch(r"\w+(\.\w+)*", place):
                return text
            try:
                find(env, text)
                return text
            except ConfigError:
                _search(os.getcwd())
                if not importlib.util.find_spec(place.partition(".")[0]):
                    raise
        if not hasattr(module := load(place), name):
            raise ConfigError(f"{place} has no policy {name!r}. {suggest(name, vars(module))}")
        return getattr(module, name)

    return [*map(policy, texts)]


def _module(place: str) -> ModuleType:
    with blaming(place):
        if not place.endswith(".py"):
            return importlib.import_module(place)
        if not (path := Path(place).expanduser().resolve()).is_file():
            raise ConfigError(f"There is no file {place}. Check the path.")
        _search(str(path.parent))
        # Its own name may be that of a library.
        spec: Any = importlib.util.spec_from_file_location(f"_policy_{path.stem}", path)
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module


def _search(folder: str) -> None:
    if folder not in sys.path:
        sys.path.append(folder)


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

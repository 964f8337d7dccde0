"""How long it takes until the first step can run. No entrant is charged for its imports."""

import importlib
import multiprocessing
import os
import tempfile
from importlib import metadata
from typing import Any

from benchmarks.worker import Task


def native_step(*, is_cached: bool = False, **settings: Any) -> Task:
    """Every run is in a fork of a process that has only imported, with or without a disk cache."""
    import gridscope as gs

    plugins = [point.module for point in metadata.entry_points(group="gridscope")]
    for module in (
        "equinox",
        "gridscope.backends.native.executor",
        "gridscope.adapters.vector",
        *plugins,
    ):
        importlib.import_module(module)

    folder = tempfile.TemporaryDirectory()

    def first_step() -> None:
        os.environ["GRIDSCOPE_CACHE_DIR"] = folder.name if is_cached else ""
        envs = gs.vector_env(num_envs=1024, backend="native", **settings)
        envs.reset(seed=0)
        envs.step(envs.action_space.sample())

    def run() -> None:
        child = multiprocessing.get_context("fork").Process(target=first_step)
        child.start()
        child.join()
        if child.exitcode:
            raise RuntimeError(f"the first step ended with status {child.exitcode}")

    if is_cached:
        run()
    return Task(run, None)


def scan(**arguments: Any) -> Task:
    """Trace, lower and compile the timed scan from empty caches."""
    import jax

    from benchmarks import scans

    compile_scan, _, _ = scans.prepare(**arguments)

    def run() -> None:
        jax.clear_caches()
        compile_scan()

    return Task(run, None)

"""A process that builds entrants and times them on request, one JSON line each way.

It also runs in the peers' own environments, so it imports an entrant's module only on demand.
"""

import gc
import importlib
import json
import os
import sys
import time
import timeit
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Task:
    """Work to be timed. `run()` does `steps` env steps, and returns once they are done.

    A cold start takes no steps.
    """

    run: Callable[[], Any]
    steps: int | None
    facts: dict[str, Any] = field(default_factory=dict)


class Bench:
    def __init__(self) -> None:
        self._tasks: dict[str, Task] = {}

    def keep(self, names: list[str]) -> None:
        self._tasks = {name: task for name, task in self._tasks.items() if name in names}
        gc.unfreeze()
        gc.collect()

    def prepare(self, name: str, builder: str, arguments: dict[str, Any]) -> dict[str, Any]:
        if name not in self._tasks:
            task = self.call(builder, arguments)
            if task.steps:
                task.run()
            self._tasks[name] = task
            # A turn should not pay for sweeping the objects of its process's other entrants.
            gc.freeze()
        return self._tasks[name].facts

    def rate(self, name: str, least_seconds: float) -> tuple[float, float]:
        """Return steps per second, and the core's pace at the slower end of the turn."""
        task, steps, pace = self._tasks[name], 0, _pace()
        start = time.perf_counter()
        while True:
            task.run()
            steps, elapsed = steps + (task.steps or 0), time.perf_counter() - start
            if elapsed >= least_seconds:
                return steps / elapsed, min(pace, _pace())

    def duration(self, name: str) -> float:
        """Return the processor time of one run, since other entrants share the core meanwhile."""
        start = _processor_seconds()
        self._tasks[name].run()
        return _processor_seconds() - start

    def call(self, builder: str, arguments: dict[str, Any]) -> Any:
        module, name = builder.split(".")
        return getattr(importlib.import_module(f"benchmarks.{module}"), name)(**arguments)


def _pace() -> float:
    """Return how often a second a fixed loop runs. It falls when a neighbour shares the core."""
    return 1 / min(timeit.repeat("[n * n for n in range(200)]", number=20, repeat=3))


def _processor_seconds() -> float:
    return sum(os.times()[:4])  # With those of child processes.


def serve(core: str | None = None) -> None:
    # Before any library loads, since each sizes its thread pool by the cores that it sees.
    if core is not None:
        os.sched_setaffinity(0, {int(core)})
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Peers print.
    bench = Bench()
    for line in sys.stdin:
        verb, *arguments = json.loads(line)
        try:
            reply = {"value": getattr(bench, verb)(*arguments)}
        except Exception as error:
            traceback.print_exc()
            reason = str(error).strip().partition("\n")[0]
            reply = {"error": f"{type(error).__name__}: {reason:.200}"}
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    serve(*sys.argv[1:])

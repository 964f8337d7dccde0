"""Time the entrants of a heat in turns, so that a slow spell of the machine falls on all."""

import json
import statistics
from pathlib import Path
from typing import Any

from benchmarks.places import Failure, Worker
from benchmarks.rows import Entrant, Heat


class Referee:
    def __init__(self, *, runs: int, seconds: float, patience: float, log: Path) -> None:
        self._runs, self._seconds = runs, seconds
        self._patience, self._log = patience, log
        self._workers: dict[tuple[str, bool, bool], Worker] = {}

    def worker(self, place: str, entrant: Entrant | None = None) -> Worker:
        own = bool(entrant and entrant.own_environment)
        # CoGrid's backend is global, so its NumPy and JAX forms cannot share a process.
        key = place, own, not entrant or entrant.is_scan
        if key not in self._workers:
            self._workers[key] = Worker(
                place, own_environment=own, log=self._log, patience=self._patience
            )
        return self._workers[key]

    def close(self) -> None:
        for worker in self._workers.values():
            worker.close()

    def run(self, heat: Heat) -> list[dict[str, Any]]:
        """Return a record for each entrant: its samples, or the `error` that stopped it."""
        lanes = [_Lane(heat, each, self.worker(heat.place, each)) for each in heat.entrants]
        for lane in lanes:
            lane.ask("keep", [other.name for other in lanes])
        for lane in lanes:
            lane.prepare()
        for _ in range(self._runs):
            for lane in lanes:
                lane.time(self._seconds)
        return [lane.summary() for lane in lanes]

    def skip(self, heat: Heat, reason: str) -> list[dict[str, Any]]:
        lanes = [_Lane(heat, each, self.worker(heat.place, each)) for each in heat.entrants]
        return [lane.record | {"error": reason} for lane in lanes]


class _Lane:
    def __init__(self, heat: Heat, entrant: Entrant, worker: Worker) -> None:
        self._entrant, self._worker = entrant, worker
        self._samples: list[float] = []
        self.name = json.dumps([entrant.builder, entrant.arguments], sort_keys=True)
        self.record: dict[str, Any] = {
            "row": heat.row,
            "place": heat.place,
            "entrant": entrant.label,
            "envs": entrant.arguments.get("envs", 1),
            "unit": "s" if entrant.builder == "scans.compilation" else "steps/s",
            "arguments": entrant.arguments,
        }

    def ask(self, *request: Any) -> Any:
        if "error" not in self.record:
            try:
                return self._worker.ask(*request)
            except Failure as failure:
                self.record["error"] = str(failure)
        return None

    def prepare(self) -> None:
        facts = self.ask("prepare", self.name, self._entrant.builder, self._entrant.arguments)
        self.record |= facts or {}

    def time(self, seconds: float) -> None:
        self.prepare()  # This is free, unless another entrant has killed the process.
        self._samples.append(self.ask("time", self.name, seconds))

    def summary(self) -> dict[str, Any]:
        if "error" in self.record:
            return self.record
        median = statistics.median(self._samples)
        spread = (max(self._samples) - min(self._samples)) / median
        return self.record | {"median": median, "spread": spread, "samples": self._samples}

"""Build all entrants, then time them in many short rounds.

A machine's speed drifts over seconds and minutes. The two sides of a ratio run within a second of
each other in every round, and each ratio's rounds are spread over the whole run.
"""

import json
import queue
import statistics
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from benchmarks.places import ONE_CORE, Failure, Place, Worker, usable_cores
from benchmarks.rows import Entrant, Table

T = TypeVar("T")

# What takes seconds is done seldom: renewing processes in each set, and cold starts in every other.
ROUNDS_IN_A_SET = 8


class Referee:
    def __init__(self, *, seconds: float, patience: float, log: Path) -> None:
        self._seconds, self._patience, self._log = seconds, patience, log
        self._workers: dict[Place, Worker] = {}
        self._heats: list[tuple[Table, dict[str, _Lane]]] = []

    def worker(self, place: Place) -> Worker:
        if place not in self._workers:
            self._workers[place] = Worker(place, log=self._log, patience=self._patience)
        return self._workers[place]

    def close(self) -> None:
        for worker in self._workers.values():
            worker.close()

    def prepare(self, tables: Sequence[Table]) -> None:
        """Drop the entrants that came before, and build those of `tables`, on all cores at once."""
        self._heats = [(table, self._lanes_of(table)) for table in tables]
        for worker in {*self._workers.values()} - {lane.worker for lane in self._lanes()}:
            worker.close()
        self._build(self._lanes())

    def play_round(self, number: int) -> None:
        if number and number % ROUNDS_IN_A_SET == 0:
            self._renew()
        if number % (2 * ROUNDS_IN_A_SET) == 0:
            _time_together([lane for lane in self._lanes() if lane.entrant.is_cold_start])
        for table, lanes in self._heats:
            for lane in [*lanes.values()] * table.turns:
                if not lane.entrant.is_cold_start:
                    lane.time_turn(self._seconds)

    def _renew(self) -> None:
        lanes = [lane for lane in self._lanes() if lane.entrant.place.is_renewed]
        for lane in lanes:
            lane.worker.close()
        self._build(lanes)

    def _build(self, all_lanes: Sequence["_Lane"]) -> None:
        by_worker: dict[Worker, list[_Lane]] = {}
        for lane in all_lanes:
            by_worker.setdefault(lane.worker, []).append(lane)
        cores: queue.SimpleQueue[int] = queue.SimpleQueue()
        for core in usable_cores():
            cores.put(core)

        def build(lanes: list[_Lane]) -> None:
            lanes[0].worker.move_to(core := cores.get())
            lanes[0].ask("keep", [lane.name for lane in lanes])
            for lane in lanes:
                lane.prepare()
            cores.put(core)

        _at_once(build, sorted(by_worker.values(), key=len, reverse=True), cores.qsize())
        for worker in by_worker:
            worker.move_to(usable_cores()[-1])

    def results(self) -> Iterator[dict[str, Any]]:
        """Yield each row as plain data. A side has `samples`, or the `error` that stopped it."""
        for table, lanes in self._heats:
            for row in table.rows:
                sides = {"ours": row.ours, "other": row.other}
                yield {
                    "table": table.title,
                    "is_study": table.is_study,
                    **vars(row),
                    **{s: {"label": e.label, **lanes[_key(e)].record} for s, e in sides.items()},
                }

    def _lanes(self) -> list["_Lane"]:
        return [lane for _, lanes in self._heats for lane in lanes.values()]

    def _lanes_of(self, table: Table) -> dict[str, "_Lane"]:
        entrants = {_key(each): each for row in table.rows for each in (row.ours, row.other)}
        return {key: _Lane(each, self.worker(each.place)) for key, each in entrants.items()}


def _time_together(lanes: Sequence["_Lane"]) -> None:
    """Time cold starts, which outlast a slow spell and so could not share it by taking turns.

    They run at once on one core, where the system switches among them every few milliseconds. Each
    repeats until the longest has finished. Each needs a process of its own.
    """
    waiting = set(lanes)

    def repeat(lane: _Lane) -> None:
        times = [lane.ask("duration", lane.name)]
        waiting.discard(lane)
        while waiting and "error" not in lane.record:
            seconds = lane.ask("duration", lane.name)
            # A run that ended last had the core's caches to itself for a while.
            times += [seconds] if waiting else []
        if "error" not in lane.record:
            lane.record["samples"].append(statistics.fmean(times))

    if lanes:
        _at_once(repeat, lanes, len(lanes))


def _at_once(job: Callable[[T], None], items: Sequence[T], threads: int) -> None:
    pool = ThreadPoolExecutor(threads)
    try:
        list(pool.map(job, items))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # Ctrl-C should not wait for them.


def _key(entrant: Entrant) -> str:
    return json.dumps([entrant.builder, entrant.arguments, vars(entrant.place)], sort_keys=True)


class _Lane:
    """One entrant in one table."""

    def __init__(self, entrant: Entrant, worker: Worker) -> None:
        self.entrant, self.worker, self.name = entrant, worker, _key(entrant)
        self.record: dict[str, Any] = {
            "unit": "s" if entrant.is_cold_start else "steps/s",
            "arguments": entrant.arguments,
            "samples": [],
        }

    def ask(self, *request: Any) -> Any:
        if "error" not in self.record:
            try:
                return self.worker.ask(*request)
            except Failure as failure:
                self.record["error"] = str(failure)
        return None

    def prepare(self) -> None:
        facts = self.ask("prepare", self.name, self.entrant.builder, self.entrant.arguments)
        self.record |= facts or {}

    def time_turn(self, seconds: float) -> None:
        self.prepare()  # This is free, unless another entrant's failure ended the process.
        if turn := self.ask("rate", self.name, seconds):
            rate, pace = turn
            self.record["samples"].append(rate)
            # One core's pace says little about work that runs elsewhere too.
            if self.entrant.place.hardware == ONE_CORE:
                self.record.setdefault("paces", []).append(pace)

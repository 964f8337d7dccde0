"""Time gridscope beside its published peers, and write a table, a JSON file and a plot."""

import argparse
import contextlib
import json
import sys
import time
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from benchmarks import machine, rows, tables
from benchmarks.places import ALL_CORES, GPU, ONE_CORE, Failure
from benchmarks.plot import plot
from benchmarks.referee import Referee

_PLACES = {"one": ONE_CORE, "all": ALL_CORES}


def main(argv: list[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(argv)
    heats = _heats(options)
    if not heats:
        parser.error("none of those rows runs on that hardware")
    earlier = options.compare
    options.out.mkdir(parents=True, exist_ok=True)
    log = options.out / "workers.log"
    log.write_text("")
    method = {"runs": options.runs, "least_seconds": options.seconds, "quick": options.quick}
    results: dict[str, Any] = {
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "machine": machine.describe(),
        "method": method,
        "heats": [],
    }
    minutes = options.minutes or (6 if options.gpu else float("inf"))
    deadline = time.monotonic() + 60 * minutes
    patience = 90 if options.gpu else 600
    referee = Referee(runs=options.runs, seconds=options.seconds, patience=patience, log=log)
    with contextlib.closing(referee):
        if options.gpu:
            results["machine"]["gpu"] = _card(referee, parser, options.quick)
        for heat in heats:
            late = time.monotonic() > deadline
            records = (
                referee.skip(heat, "the time limit was reached") if late else referee.run(heat)
            )
            for record in records:
                outcome = record.get("error") or tables.figure(record)
                print(f"{tables.name_of(record)}: {outcome}", file=sys.stderr, flush=True)
            results["heats"].append(records)
            # After every heat, so that an interrupted run keeps what it has measured.
            (options.out / "results.json").write_text(json.dumps(results, indent=1))
            (options.out / "results.md").write_text(tables.markdown(results, earlier))
    print(tables.markdown(results, earlier))
    plot(results, options.out / "throughput.png")
    print(f"The results are in {options.out}.", file=sys.stderr)
    return int(any("error" in record for heat in results["heats"] for record in heat))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    names, add = [*rows.GROUPS, *rows.ROWS], parser.add_argument
    add("--rows", nargs="+", choices=names, default=["all"], metavar="ROW", help=", ".join(names))
    add("--cores", choices=list(_PLACES), help="only on one core, or only on all")
    add("--gpu", action="store_true", help="the race and the checks' cost on a GPU")
    add("--batches", nargs="+", type=_positive, metavar="N", help="for the batch row and --gpu")
    add("--runs", type=_positive, default=5, help="timed runs of each entrant (5)")
    add("--seconds", type=float, default=0.25, help="the least length of a run (0.25)")
    add("--minutes", type=float, help="start nothing new after this long (6 with --gpu)")
    add("--quick", action="store_true", help="tiny sizes, only to see that everything runs")
    add("--compare", type=_earlier_results, metavar="JSON", help="an earlier run's results.json")
    add("--out", type=Path, default=Path("runs/benchmarks"), help="the folder (runs/benchmarks)")
    return parser


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def _earlier_results(path: str) -> dict[str, Any]:
    try:
        results = json.loads(Path(path).read_text())
        tables.markdown(results)
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise argparse.ArgumentTypeError(f"{path} is not a run's results: {error!r}") from error
    return results


def _heats(options: argparse.Namespace) -> list[rows.Heat]:
    wanted = {row for name in options.rows for row in rows.GROUPS.get(name, [name])}
    batches = options.batches or (rows.GPU_BATCHES if options.gpu else rows.CPU_BATCHES)
    if options.quick:
        options.runs, options.seconds, batches = 2, 0.0, options.batches or (2, 4)
    heats = [
        heat
        for heat in (rows.gpu_heats if options.gpu else rows.cpu_heats)(batches)
        if heat.row in wanted and heat.place == _PLACES.get(options.cores, heat.place)
    ]
    return [replace(h, entrants=_shrunk(h)) for h in heats] if options.quick else heats


def _shrunk(heat: rows.Heat) -> list[rows.Entrant]:
    keeps_batch = heat.row == rows.BATCH or heat.place == GPU
    return [
        each.but(steps=3, envs=4) if each.is_scan and not keeps_batch else each.but(steps=3)
        for each in heat.entrants
    ]


def _card(referee: Referee, parser: argparse.ArgumentParser, any_device: bool) -> str:
    try:
        devices = referee.worker(GPU).ask("call", "scans.devices", {})
    except Failure as failure:
        parser.error(f"JAX did not start: {failure}")
    if devices["platform"] == "cpu" and not any_device:
        parser.error("JAX finds no GPU. Install its CUDA build, or leave out --gpu.")
    driver = machine.output_of("nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader")
    return devices["kind"] + (f", driver {driver.split()[0]}" if driver else "")


if __name__ == "__main__":
    sys.exit(main())

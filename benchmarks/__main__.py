"""Time gridscope beside its published peers, and write Markdown tables, JSON and a plot."""

import argparse
import contextlib
import json
import math
import sys
import time
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from benchmarks import costs, machine, ratios, rows, tables
from benchmarks.places import ALL_CORES, GPU, ONE_CORE, Failure, Place
from benchmarks.plot import plot
from benchmarks.referee import ROUNDS_IN_A_SET, Referee

_HARDWARE = {"one": ONE_CORE, "all": ALL_CORES}
_FEWEST_ROUNDS = 5


def main(argv: list[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(argv)
    runs = options.compare
    if len(runs) > 2:
        parser.error("--compare takes one run or two")
    if len(runs) < 2:
        runs = [*runs, _measure(options, parser)]
        print(tables.markdown(runs[-1]))
    if len(runs) == 2:
        print(tables.comparison(*runs))
    has_failed = any(ratios.ratio_of(row) is None for row in runs[-1]["rows"])
    return int(has_failed or (len(runs) == 2 and not ratios.agree(*runs)))


def _measure(options: argparse.Namespace, parser: argparse.ArgumentParser) -> dict[str, Any]:
    chosen, started = _chosen(options), time.monotonic()
    if not chosen:
        parser.error("none of those rows runs with those options")
    rounds = options.runs or (2 if options.quick else 5 if options.gpu else 6 * ROUNDS_IN_A_SET)
    is_long = options.gpu or {"all", "more", costs.GROUP} & {*options.rows}
    minutes = options.minutes or (math.inf if is_long else 9)
    options.out.mkdir(parents=True, exist_ok=True)
    (log := options.out / "workers.log").write_text("")
    results: dict[str, Any] = {
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "machine": machine.describe(),
        "quick": options.quick,
        "rows": [],
    }

    def is_late(news: str) -> bool:
        elapsed = time.monotonic() - started
        print(f"{elapsed:4.0f} s: {news}", file=sys.stderr, flush=True)
        return elapsed > 60 * minutes

    seconds = 0 if options.quick else options.seconds
    referee = Referee(seconds=seconds, patience=600, log=log)
    with contextlib.closing(referee):
        if options.gpu:
            results["machine"]["gpu"] = _card(referee, parser, options.quick)
        # A card has room for only one table at a time.
        for stage in [[table] for table in chosen] if options.gpu else [chosen]:
            if is_late(f"building {sum(len(t.rows) for t in stage)} rows") and results["rows"]:
                break
            referee.prepare(stage)
            earlier = results["rows"]
            for number in range(rounds):
                if is_late(f"round {number + 1} of {rounds}") and number >= _FEWEST_ROUNDS:
                    break
                referee.play_round(number)
                # After every round, so that an interrupted run keeps what it has measured.
                results |= {"rounds": number + 1, "rows": [*earlier, *referee.results()]}
                (options.out / "results.json").write_text(json.dumps(results))
                (options.out / "results.md").write_text(tables.markdown(results))
    plot(results, options.out / "throughput.png")
    print(f"The results are in {options.out}.", file=sys.stderr)
    return results


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add, known = (
        parser.add_argument,
        [*rows.cpu_tables(), *rows.gpu_tables(), *costs.tables(), *rows.checkout_tables(Path())],
    )
    names = ["all", *{t.group: 0 for t in known}, *{r.name: 0 for t in known for r in t.rows}]
    add("--rows", nargs="+", choices=names, default=[], metavar="ROW", help=", ".join(names))
    add("--against", type=_checkout, metavar="FOLDER", help="race another checkout of gridscope")
    add("--cores", choices=list(_HARDWARE), help="only on one core, or only on all")
    add("--gpu", action="store_true", help="the scans on a GPU")
    add("--batches", nargs="+", type=_positive, metavar="N", help="for the batch row and --gpu")
    add("--runs", "--rounds", type=_positive, help="how often each entrant is timed (48)")
    add("--seconds", type=float, default=0.03, help="the least length of a turn (0.03)")
    add("--minutes", type=float, help="start no new round after this long (9)")
    add("--quick", action="store_true", help="tiny sizes, only to see that everything runs")
    add(
        "--compare",
        nargs="+",
        type=_earlier_results,
        default=[],
        metavar="RUN",
        help="the folder or JSON of a run to compare this one with, or of two to only compare",
    )
    add("--out", type=Path, default=Path("runs/benchmarks"), help="the folder (runs/benchmarks)")
    return parser


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def _checkout(path: str) -> Path:
    if not Path(path, "core", "gridscope").is_dir():
        raise argparse.ArgumentTypeError(f"{path} has no core/gridscope. Give a checkout's root.")
    return Path(path).resolve()


def _earlier_results(text: str) -> dict[str, Any]:
    path = Path(text, "results.json") if Path(text).is_dir() else Path(text)
    try:
        results = json.loads(path.read_bytes())
        tables.markdown(results)
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise argparse.ArgumentTypeError(f"{path} is not a run's results: {error!r}") from error
    return results


def _chosen(options: argparse.Namespace) -> list[rows.Table]:
    usual_batches = rows.GPU_BATCHES if options.gpu else rows.CPU_BATCHES
    batches = options.batches or ((2, 4) if options.quick else usual_batches)
    offered = list(rows.gpu_tables(batches) if options.gpu else rows.cpu_tables(batches))
    if not options.gpu:
        offered += costs.tables()
    wanted = set(options.rows or ([rows.CHECKOUT] if options.against else rows.USUAL_GROUPS))
    if options.against:
        offered += rows.checkout_tables(options.against)

    def fitted(entrant: rows.Entrant, row: rows.Row) -> rows.Entrant:
        if not options.quick:
            return entrant
        sizes = {"steps": 2} | ({} if options.gpu or row.name == rows.BATCH else {"envs": 4})
        return entrant.but(None, **{k: n for k, n in sizes.items() if k in entrant.arguments})

    def rows_of(table: rows.Table) -> list[rows.Row]:
        return [
            replace(row, ours=fitted(row.ours, row), other=fitted(row.other, row))
            for row in table.rows
            if wanted & {"all", table.group, row.name}
            and (not options.cores or _HARDWARE[options.cores] == row.ours.place.hardware)
        ]

    return [replace(table, rows=kept) for table in offered if (kept := rows_of(table))]


def _card(referee: Referee, parser: argparse.ArgumentParser, any_device: bool) -> str:
    try:
        devices = referee.worker(Place(GPU, process=GPU)).ask("call", "scans.devices", {})
    except Failure as failure:
        parser.error(f"JAX did not start: {failure}")
    if devices["platform"] == "cpu" and not any_device:
        parser.error("JAX finds no GPU. Install its CUDA build, or leave out --gpu.")
    driver = machine.output_of("nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader")
    return devices["kind"] + (f", driver {driver.split()[0]}" if driver else "")


if __name__ == "__main__":
    sys.exit(main())

"""The benchmark suite's bookkeeping. Nothing here depends on how long anything takes."""

import contextlib
import importlib
import json
from pathlib import Path

import pytest

pytest.importorskip("gridscope_overcooked")


@pytest.fixture
def suite(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2])
    for name in ("__main__", "plot", "referee", "rows", "tables"):
        importlib.import_module(f"benchmarks.{name}")
    return importlib.import_module("benchmarks")


def invented_run(suite, tables, rate, drift=(1, 2, 0.5)):
    """A run on a machine whose speed changes from round to round."""

    def side(entrant):
        unit = "s" if entrant.is_cold_start else "steps/s"
        samples = [rate(entrant) * factor for factor in drift]
        return {**vars(entrant), "unit": unit, "samples": samples, "place": None}

    rows = [
        vars(row)
        | {
            "table": t.title,
            "is_study": t.is_study,
            "ours": side(row.ours),
            "other": side(row.other),
        }
        for t in tables
        for row in t.rows
    ]
    machine = {"processor": "Abacus", "cores": 2, "load_at_start": 0, "versions": {}}
    return {"machine": machine, "quick": False, "rounds": len(drift), "rows": rows}


def line_of(text, start):
    return next(line for line in text.splitlines() if line.startswith(f"| {start} |"))


def test_ratios_are_taken_round_by_round_and_held_against_their_floors(suite):
    run = invented_run(
        suite, suite.rows.cpu_tables(), lambda e: 3.5e6 if "gridscope" in e.label else 1e6
    )
    text = suite.tables.markdown(run)
    assert line_of(text, "`overcooked_ai`").endswith("3.5M | 1M | 3.5x ±0% | 3x: met | 10x |")
    assert "3.5x ±0% | 10x: **missed**" in line_of(text, "`arc`, bbox actions, 30x30")
    # More seconds are worse. The second best times here are twice the best.
    assert "0.286x ±100% | 2x: **missed**" in line_of(text, "Compiling our scan")


def test_the_margin_of_a_ratio_is_the_interval_of_its_median(suite):
    # Of 48 values, the 17th and the 32nd enclose the true median with at least 95% confidence.
    sides = {"ours": [float(n) for n in range(1, 49)], "other": [1.0] * 48}
    row = {name: {"unit": "steps/s", "samples": values} for name, values in sides.items()}
    assert suite.ratios.ratio_of(row) == (24.5, (32 - 17) / 2 / 24.5)


def test_cold_starts_compare_their_best_times(suite):
    sides = {"ours": [3.0, 1.0, 1.25, 4.0], "other": [6.0, 9.0, 6.0, 7.0]}
    row = {name: {"unit": "s", "samples": values} for name, values in sides.items()}
    assert suite.ratios.ratio_of(row) == (6.0, 0.25)


def test_two_runs_are_compared_by_their_ratios(suite, tmp_path, capsys):
    def compare(rate):
        for name, each in (("first", lambda _: 100), ("second", rate)):
            run = invented_run(suite, suite.rows.gpu_tables([1024]), each)
            (tmp_path / name).write_text(json.dumps(run))
        status = suite.__main__.main(["--compare", *map(str, sorted(tmp_path.iterdir()))])
        return status, capsys.readouterr().out

    status, text = compare(lambda entrant: 218 if entrant.label == "JaxARC" else 200)
    assert (status, "The runs agree" in text) == (0, True)
    status, text = compare(lambda entrant: 88 if entrant.label == "JaxARC" else 100)
    assert (status, "**The runs disagree**: 1 of 8" in text) == (1, True)
    assert line_of(text, "GPU: `arc`, bbox actions, 30x30, 1,024 envs").endswith("+13.6% **!** |")


def test_the_plot_needs_a_sweep_of_batch_sizes(suite, tmp_path):
    pytest.importorskip("matplotlib")
    for batches in ([], [1, 16]):
        run = invented_run(suite, suite.rows.cpu_tables(batches), lambda _: 1)
        suite.plot.plot(run, tmp_path / "plot.png")
        assert (tmp_path / "plot.png").exists() == bool(batches)


def test_an_entrant_that_fails_leaves_the_others_measured(suite, tmp_path, monkeypatch):
    rows, unpinned = suite.rows, suite.places.Place(suite.places.GPU)
    ours = rows.Entrant("Ours", "loops.gridscope", {"id": "overcooked", "steps": 2}, unpinned)
    absent = rows.Entrant("Absent", "loops.no_such_peer", {}, unpinned)
    table = rows.Table("race", "A race", [rows.Row("it", "It", ours, absent)])
    monkeypatch.setattr(rows, "cpu_tables", lambda *batches: [table])
    assert suite.__main__.main(["--quick", "--out", str(tmp_path)]) == 1
    (row,) = json.loads((tmp_path / "results.json").read_text())["rows"]
    assert len(row["ours"]["samples"]) == 2
    assert "no_such_peer" in row["other"]["error"]
    assert "no_such_peer" in (tmp_path / "results.md").read_text()


def test_a_worker_for_another_checkout_runs_that_checkouts_code(suite, tmp_path):
    (tmp_path / "core" / "gridscope").mkdir(parents=True)
    (tmp_path / "core" / "gridscope" / "__init__.py").write_text("raise KeyError('the other one')")
    place = suite.places.Place(suite.places.GPU, checkout=str(tmp_path))
    worker = suite.places.Worker(place, log=tmp_path / "log", patience=60)
    with contextlib.closing(worker), pytest.raises(suite.places.Failure, match="the other one"):
        worker.ask("call", "loops.gridscope", {"id": "overcooked", "steps": 1})

"""The benchmark suite's bookkeeping. Nothing here depends on how long anything takes."""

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


def invented_run(suite, heats, median):
    def record(heat, entrant):
        lane = suite.referee._Lane(heat, entrant, None)
        lane._samples = [median(lane.record) * factor for factor in (0.9, 1, 1.1)]
        return lane.summary()

    return {
        "machine": {"processor": "Abacus", "cores": 2, "load_at_start": 0, "versions": {}},
        "method": {"runs": 3, "quick": False},
        "heats": [[record(heat, entrant) for entrant in heat.entrants] for heat in heats],
    }


def line_of(text, start):
    return next(line for line in text.splitlines() if line.startswith(f"| {start} |"))


def test_ratios_are_held_against_their_targets(suite):
    heats = list(suite.rows.cpu_heats([1, 16]))
    run = invented_run(suite, heats, lambda r: 3.5e6 if "gridscope" in r["entrant"] else 1e6)
    text = suite.tables.markdown(run)
    assert line_of(text, "`overcooked_ai`").endswith("3.5M (20%) | 1M (20%) | 3.5x | 3x: met |")
    assert line_of(text, "`arc`, bbox actions, 30x30").endswith("3.5x | 10x: **missed** |")
    # More seconds are worse.
    assert line_of(text, "Compile time, `overcooked_ai`").endswith("0.286x | 2x: **missed** |")
    assert {heat.row for heat in heats} == set(suite.rows.ROWS)


def test_runs_that_differ_by_over_a_tenth_are_named(suite):
    heats = list(suite.rows.gpu_heats([1024]))
    first = invented_run(suite, heats, lambda _: 100)
    assert "The runs agree" in suite.tables.markdown(
        invented_run(suite, heats, lambda _: 109), first
    )
    second = invented_run(suite, heats, lambda r: 88 if r["entrant"] == "JaxARC" else 100)
    text = suite.tables.markdown(second, first)
    assert "**The runs disagree**: 1 of 12" in text
    assert line_of(text, "arc, JaxARC, GPU, batch of 1,024").endswith("| 100 | 88 | -12% |")


def test_the_plot_needs_a_sweep_of_batch_sizes(suite, tmp_path):
    pytest.importorskip("matplotlib")
    for batches in ([], [1, 16]):
        run = invented_run(suite, suite.rows.cpu_heats(batches), lambda record: record["envs"])
        suite.plot.plot(run, tmp_path / "plot.png")
        assert (tmp_path / "plot.png").exists() == bool(batches)


def test_an_entrant_that_fails_leaves_the_others_measured(suite, tmp_path, monkeypatch):
    rows = suite.rows
    ours, absent = rows.RACES["numpy_overcooked_ai"].ours, rows.loop("Absent", "no_such_peer")
    heat = rows.Heat("numpy_overcooked_ai", rows.GPU, [ours, absent])
    monkeypatch.setattr(rows, "cpu_heats", lambda batches: [heat])
    assert suite.__main__.main(["--quick", "--out", str(tmp_path)]) == 1
    ((measured, failed),) = json.loads((tmp_path / "results.json").read_text())["heats"]
    assert len(measured["samples"]) == 2
    assert "no_such_peer" in failed["error"]
    assert "no_such_peer" in (tmp_path / "results.md").read_text()

"""The benchmark suite's bookkeeping. Nothing here depends on how long anything takes."""

import contextlib
import importlib
import json
import os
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
    # More seconds are worse.
    assert "0.286x ±0% | 2x: **missed**" in line_of(text, "Compiling our scan")


def row_of(ours, other, unit="steps/s"):
    return {"ours": {"unit": unit, "samples": ours}, "other": {"unit": unit, "samples": other}}


def test_the_margin_of_a_ratio_is_wilcoxons_interval(suite):
    # For ten values, the tables leave 8 of the 55 means of pairs outside at each end.
    # Here the 9th, the 28th and the 47th are 4 to the powers 2, 4.5 and 7.
    row = row_of([4.0**n for n in range(10)], [1.0] * 10)
    assert suite.ratios.ratio_of(row) == (4**4.5, (4**7 - 4**2) / 2 / 4**4.5)


@pytest.mark.parametrize("fast_rounds", [20, 28])
def test_a_ratio_does_not_jump_between_an_entrants_two_speeds(suite, fast_rounds):
    row = row_of([9.0] * fast_rounds + [4.0] * (48 - fast_rounds), [1.0] * 48)
    assert suite.ratios.ratio_of(row).value == 6


def test_cold_starts_are_compared_set_by_set(suite):
    row = row_of([3.0, 1.0, 2.0], [6.0, 8.0, 8.0], unit="s")
    assert suite.ratios.ratio_of(row) == (4, (8 - 2) / 2 / 4)


@pytest.mark.parametrize("busy_rounds", [0, 12, 30, 36])
def test_a_busy_neighbour_that_slows_one_side_more_leaves_the_ratio_alone(suite, busy_rounds):
    def side(calm, busy):
        def rounds(when_busy, when_calm):
            return [when_busy] * busy_rounds + [when_calm] * (48 - busy_rounds)

        return {"unit": "steps/s", "samples": rounds(busy, calm), "paces": rounds(4000, 7000)}

    row = {"ours": side(400, 200), "other": side(100, 70)}
    assert suite.ratios.ratio_of(row) == (4, 0)
    assert [suite.ratios.amount_of(row, each) for each in row.values()] == [400, 100]


def test_a_round_counts_only_if_both_sides_were_calm_and_however_slow_they_were(suite):
    # The last round was interrupted.
    ours = {"samples": [9, 9, 9, 9, 1, 4, 9], "paces": [5, 5, 9, 9, 9, 9, 9]}
    other = {"samples": [1, 1, 1, 1, 1, 1], "paces": [9, 9, 5, 5, 9, 9]}
    row = {"ours": ours | {"unit": "steps/s"}, "other": other | {"unit": "steps/s"}}
    assert suite.ratios.ratio_of(row).value == 2


def test_two_threads_against_one_compare_their_best_turns(suite):
    run = invented_run(suite, suite.rows.cpu_tables(), lambda _: 1)
    (row,) = (row for row in run["rows"] if row["compares_best_turns"])
    row["ours"]["samples"], row["other"]["samples"] = [8, 15, 12, 8], [4, 6, 7.5, 7.5]
    assert line_of(suite.tables.markdown(run), row["title"]).endswith("| 15 | 7.5 | 2x ±25% |")


def played(suite, tmp_path, entrants, rounds):
    rows = [suite.rows.Row("it", "It", each, each) for each in entrants]
    referee = suite.referee.Referee(seconds=0, patience=120, log=tmp_path / "log")
    with contextlib.closing(referee):
        referee.prepare([suite.rows.Table("race", "A race", rows, turns=2)])
        for number in range(rounds):
            referee.play_round(number)
        return [row["ours"] for row in referee.results()]


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="it pins processes to a core")
def test_a_python_loop_gets_a_new_process_for_each_set_of_rounds(suite, tmp_path, monkeypatch):
    started, start = [], suite.places.subprocess.Popen
    monkeypatch.setattr(
        suite.places.subprocess, "Popen", lambda *a, **k: started.append(a) or start(*a, **k)
    )
    loop = suite.rows.loop("Ours", "gridscope", steps=2, id="overcooked")
    rounds = suite.referee.ROUNDS_IN_A_SET + 1
    sides = played(suite, tmp_path, [loop, loop.at(is_renewed=False)], rounds)
    assert len(started) == 2 + 1
    assert [(len(side["samples"]), len(side["paces"])) for side in sides] == [(2 * rounds,) * 2] * 2


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="it pins processes to a core")
def test_a_cold_start_that_fails_does_not_keep_the_others_repeating(suite, tmp_path):
    pytest.importorskip("llvmlite")
    entrants = [
        suite.rows.Entrant(id, "starts.native_step", {"id": id}, suite.places.Place(process=id))
        for id in ("overcooked", "no_such_scope")
    ]
    good, bad = played(suite, tmp_path, entrants, rounds=2)
    assert ("error" in good, len(good["samples"])) == (False, 1)
    assert (bad["error"], bad["samples"]) == (
        "RuntimeError: the first step ended with status 1",
        [],
    )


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
    assert (status, "**The runs disagree**: 1 of 18" in text) == (1, True)
    assert line_of(text, "GPU, 1,024 envs: `arc`, bbox actions, 30x30").endswith("+13.6% **!** |")


def test_a_large_batch_has_the_card_for_one_scope_at_a_time(suite, tmp_path):
    small, *large = suite.rows.gpu_tables([64, 262144])
    assert [{row.name for row in table.rows} for table in large] == [
        {name} for name in dict.fromkeys(row.name for row in small.rows)
    ]
    loop = suite.rows.loop("Ours", "gridscope", steps=2, id="overcooked").at(hardware="GPU")
    referee = suite.referee.Referee(seconds=0, patience=120, log=tmp_path / "log")
    with contextlib.closing(referee):
        for each in (loop, loop.at(process="next")):
            referee.prepare([suite.rows.Table("race", "", [suite.rows.Row("", "", each, each)])])
        assert referee.worker(loop.place)._process is None
        assert referee.worker(each.place)._process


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

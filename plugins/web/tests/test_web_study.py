"""Studies: their file, their order, and what they keep."""

import collections
import itertools
import re
from pathlib import Path
from urllib.parse import urlencode

import gridscope as gs
import pytest
from gridscope_web.study import read_study, williams_square
from web_servers import STUDY, Player, process, recordings, served, table

TOGETHER = STUDY.replace('"greedy"', '"human"').replace("seat = 0\n", "")


def written(tmp_path, text=STUDY):
    (file := tmp_path / "study.toml").write_text(text, encoding="utf-8")
    return {"study": file, "record": tmp_path / "out"}


def joined(address, id):
    (player := Player(address, urlencode({"id": id}))).press("instructions")
    return player


def finish(player):
    player.act(*["up"] * (player.page["steps"] - player.frame["step"]))


def play_round(player, answers=(5, "")):
    finish(player.enter("brief"))
    player.press("questions", answers=answers)


def test_a_whole_study_is_counterbalanced_recorded_and_listed(tmp_path):
    options, ids = written(tmp_path), ["=1+1", '../../é,"<b>']
    with served(**options) as address:
        for id in ids:
            player = joined(address, id)
            play_round(player, [7, "@SUM(1)\nnext \ud800"])
            play_round(player, [1, "a-b;=2"])
            assert "DONE-42" not in "".join(player.heard)
            assert player.until("done")["code"] == "DONE-42"
            assert not re.search("greedy|random|=1", "".join(player.heard))
    rows, folder = table(options["record"]), options["record"]
    assert [(row["participant"], row["partner"], row["seat"], row["steps"]) for row in rows] == [
        ("'=1+1", "greedy", "0", "3"),
        ("'=1+1", "random", "1", "2"),
        (ids[1], "random", "1", "2"),
        (ids[1], "greedy", "0", "3"),
    ]
    assert [row["answer_fluent"] for row in rows] == ["7", "1"] * 2
    assert [row["answer_notes"] for row in rows[:2]] == ["'@SUM(1)\nnext ?", "a-b;'=2"]
    for row in rows:
        recording, seat = gs.load_recording(folder / row["recording"]), int(row["seat"])
        assert recording.policies[seat] == "human"
        assert recording.rewards().sum(0)[seat] == pytest.approx(float(row["score"]))
        assert row["completed"] >= row["started"] >= row["joined"] > "2"
    names = [path.name for path in tmp_path.rglob("*")]
    assert all(re.fullmatch(r"[\w.-]+", name, re.ASCII) for name in names)


def test_an_id_belongs_to_the_browser_that_began_with_it(tmp_path):
    with served(**written(tmp_path)) as address:
        reader = Player(address, "id=a")
        reader.until("instructions")
        owner = joined(address, "a").enter("brief")
        reader.send(type="start")
        for other in (reader, Player(address, "id=a")):
            assert "another browser" in other.until("refused")["text"]
        for query in ("", "id=+", "id=a%0Ab", "id=" + "x" * 101):
            assert "id" in Player(address, query).until("refused")["text"]
        finish(owner)


def test_only_whole_answers_to_the_present_page_count(tmp_path):
    options = written(tmp_path)
    with served(**options) as address:
        finish(player := joined(address, "a").enter("brief"))
        player.until("questions")
        for answers in (None, [3], [0, ""], [8, ""], [True, ""], [3, 3], [3, "x" * 1001]):
            player.send(answers=answers)
            player.until("questions")
        player.send(answers=[2, ""], page=1)
        player.send(answers=[4, ""])
        player.until("brief")
    assert [row["answer_fluent"] for row in table(options["record"])] == ["4"]


def test_a_kill_loses_no_finished_round_and_a_restart_goes_on(tmp_path):
    options = written(tmp_path)
    with process("--study", options["study"], "--record", options["record"]) as (address, child):
        finish(first := joined(address, "a").enter("brief"))
        first.until("questions")
        with pytest.raises(gs.ConfigError, match="Another server"), served(**options):
            pass
        child.kill()
    assert [row["status"] for row in table(options["record"])] == ["finished"]
    with served(**options) as address:
        (first := first.again(address)).press("questions", answers=[3, ""])
        first.enter("brief").act("up")
        assert joined(address, "b").until("brief")["steps"] == 2
    with served(**options) as address:
        play_round(first := first.again(address))
        first.until("done")
    facts = [(row["round"], row["status"], row["steps"]) for row in table(options["record"])]
    assert facts == [
        ("1", "finished", "3"),
        ("2", "stopped", "1"),
        ("2", "finished", "2"),
        ("",) * 3,
    ]
    assert len(recordings(options["record"])) == 3
    written(tmp_path, STUDY.replace("steps = 3", "steps = 4"))
    with pytest.raises(gs.ConfigError, match="other rounds"), served(**options):
        pass


def test_a_start_that_fails_lets_go_of_the_folder(tmp_path):
    with served(**(options := written(tmp_path))) as address:
        joined(address, "a").until("brief")
    written(tmp_path, STUDY.replace("steps = 3", "steps = 4"))
    # The error's traceback keeps the failed server's objects alive, as in a notebook.
    with pytest.raises(gs.ConfigError) as failure, served(**options):
        pass
    with served(**written(tmp_path)) as address:
        assert joined(address, "b").until("brief")["steps"] == 2
    assert "other rounds" in str(failure.value)


def test_two_participants_share_a_round_and_one_who_leaves_ends_it(tmp_path):
    options = written(tmp_path, TOGETHER)
    with served(**options, patience=0.05) as address:
        players = []
        for id in "ab":
            players.append(joined(address, id))
            players[-1].press("brief")
        for player in players:
            player.until(step=0)
        players[0].act("up")
        players[0].close()
        assert players[1].until("questions")["last"]["status"] == "partner_left"
    first, second = table(options["record"])
    assert (first["status"], second["status"]) == ("left", "partner_left")
    assert first["recording"] == second["recording"] != ""
    assert {first["seat"], second["seat"]} == {"0", "1"}


def test_a_round_for_which_nobody_comes_is_skipped(tmp_path):
    options = written(tmp_path, "wait_seconds = 0.05\n" + TOGETHER)
    with served(**options) as address:
        (player := joined(address, "a")).press("brief")
        assert player.until("brief", round=2)["last"]["status"] == "no_partner"


@pytest.mark.parametrize("size", range(1, 8))
def test_each_round_has_each_place_and_follows_each_other_equally_often(size):
    rows = williams_square(size)
    places = collections.Counter(pair for row in rows for pair in enumerate(row))
    follows = collections.Counter(pair for row in rows for pair in itertools.pairwise(row))
    assert (len(places), len(follows)) == (size**2, size * (size - 1))
    assert len(set(places.values())) == 1 >= len(set(follows.values()))


def test_a_practice_round_keeps_its_place(tmp_path):
    practice = '[[round]]\nenv = "foraging"\npractice = true\n[[round]]'
    study = read_study(written(tmp_path, STUDY.replace("[[round]]", practice, 1))["study"])
    assert [study.order_for(n) for n in range(3)] == [[0, 1, 2], [0, 2, 1], [0, 1, 2]]


def test_paths_count_from_the_study_s_folder(tmp_path):
    (tmp_path / "runs").mkdir()
    text = STUDY.replace('"greedy"', '["runs:transfer=true", "pool:runs", "greedy", "human"]')
    policies = read_study(written(tmp_path, text)["study"]).round[0].policies(tmp_path)
    assert policies == [f"{tmp_path}/runs:transfer=true", f"pool:{tmp_path}/runs", "greedy"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_a_study_reads_the_same_however_it_is_saved(tmp_path, encoding, newline):
    clean = read_study(file := written(tmp_path)["study"])
    file.write_text(STUDY, encoding=encoding, newline=newline)
    assert read_study(file) == clean


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("partner =", "partnr =", "round 1 partnr: there is no such key.*partner"),
        ("steps = 3", 'steps = "3"', "round 1 steps: .*integer"),
        ("steps = 3", "seconds = 3", "round 1: `seconds` needs"),
        ("seat = 1", "seat = 2", "round 2: There is no seat 2"),
        ('partner = "random"', "", "round 2: Some agents have no player"),
        ('"foraging"', '"forraging"', "round 2: There is no scope"),
        ('"notes"', '"fluent"', "two questions"),
        ('completion_code = "DONE-42"', "", "completion_code: this is needed"),
        ('kind = "text"', 'order = "fixed"', "belongs above"),
        ('"DONE-42"', "\u201cDONE-42\u201d", "line 8.*curly quotes"),
    ],
)
def test_a_faulty_study_is_refused_with_its_place(tmp_path, old, new, words):
    options = written(tmp_path, STUDY.replace(old, new, 1))
    with pytest.raises(gs.ConfigError, match=words), served(**options):
        pass


def test_the_manual_s_study_starts(tmp_path):
    manual = (Path(__file__).parents[3] / "docs" / "web.md").read_text(encoding="utf-8")
    text = re.search(r"```toml\n(.*?)```", manual, re.DOTALL)[1]
    with served(**written(tmp_path, text)) as address:
        assert joined(address, "a").until("brief")["practice"]

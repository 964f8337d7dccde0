"""`gs.evaluate` and `gs.cross_play`."""

import csv
import dataclasses
import functools
import itertools
import json
from pathlib import Path

import gridscope as gs
import numpy as np
import pytest
import scripted_players
import toy_scopes
from gridscope.play import evaluate as scoring
from gridscope.play.scores import over_seeds
from networks import trained
from PIL import Image
from stepping import assert_same

COMPILED = [
    pytest.param("jax", marks=[pytest.mark.jax, pytest.mark.slow]),
    pytest.param("native", marks=pytest.mark.native),
]
POLICIES = ["random", "late", "lowest:noise=0.3"]


@functools.cache
def make(scope="tally", **settings):
    settings = {"n_agents": 2, "max_steps": 9} | settings
    return gs.make(scope, plugins=[toy_scopes, scripted_players], **settings)


def episodes_of(result):
    return result.returns, result.lengths, result.events, result.reward_terms


def test_each_episode_is_what_stepping_by_hand_gives():
    env = make("yard", max_steps=30)
    result = gs.evaluate(make("yard", max_steps=30, auto_reset=True), episodes=4, seed=2)
    seen = gs.rollout(env, n_envs=4, seed=2, record=["state", "actions"]).trajectory
    for episode in range(4):
        state, steps = gs.tree_map(lambda leaf, i=episode: leaf[0, i], seen["state"]), []
        while not (steps and steps[-1].done):
            steps.append(env.step(state, seen["actions"][len(steps), episode]))
            state = steps[-1].state
        assert result.lengths[episode] == len(steps)
        np.testing.assert_allclose(result.returns[episode], sum(step.rewards for step in steps))
        for name, counts in result.events.items():
            expected = sum(step.state.events[name] != 0 for step in steps)
            np.testing.assert_array_equal(counts[episode], expected)
    assert result.events["moved"].all()
    np.testing.assert_array_equal(result.reward_terms["moved"], result.events["moved"])


@gs.hookimpl
def gridscope_interaction_handlers(world):
    def mark(state, actions):
        return state.record(full=7 * (state.time == 2), steps=-1)

    yield gs.InteractionHandler("mark", mark, events=["full", "steps"])


def marking(**settings):
    plugins = [toy_scopes, gridscope_interaction_handlers]
    return gs.make("tally", plugins=plugins, handlers=["mark"], max_steps=3, **settings)


def test_events_count_steps_whatever_they_hold_and_the_last_step_too():
    events = gs.evaluate(marking(), "idle", episodes=2).events
    assert (events["full"].tolist(), events["steps"].tolist()) == ([[1], [1]], [[3], [3]])


@pytest.mark.parametrize(("auto_reset", "later"), [(True, 7), (False, 0)])
def test_a_rollout_records_the_events_of_an_episodes_last_step(auto_reset, later):
    env = marking(auto_reset=auto_reset)
    events = gs.rollout(env, "idle", n_steps=6, record="events").trajectory["events"]
    assert events["full"].ravel().tolist() == [0, 0, 7, 0, 0, later]
    assert "events" not in env.step(env.reset(0)[0], [0]).info
    assert "events" not in gs.rollout(env, record=True).trajectory


def test_intervals_are_students():
    """The factors here and below are from a table of t."""
    result = gs.evaluate(make(), episodes=30)
    for mean, interval, samples in [
        (result.mean_return, result.interval, result.returns),
        (result.mean_length, result.length_interval, result.lengths),
    ]:
        assert np.all(interval > 0)
        np.testing.assert_allclose(mean, samples.mean(0))
        np.testing.assert_allclose(interval, 2.0452 * samples.std(0, ddof=1) / 30**0.5, rtol=1e-4)
    assert np.isnan(gs.evaluate(make(), episodes=1).interval).all()


def test_several_batches_give_what_one_does(monkeypatch, tmp_path):
    whole, shown = gs.evaluate(make(), "late", episodes=7), []
    monkeypatch.setattr(scoring, "_BYTES_IN_A_BATCH", 3 * scoring.bytes_in_play(make()))
    arguments = {"record": tmp_path / "game", "progress": lambda *counts: shown.append(counts)}
    assert_same(
        episodes_of(gs.evaluate(make(), "late", episodes=7, **arguments)), episodes_of(whole)
    )
    recording = gs.load_recording(tmp_path / "game", plugins=toy_scopes)
    np.testing.assert_array_equal(recording.returns, whole.returns)
    played = gs.rollout(make(), "late", n_envs=7, record=["state"])
    for episode in range(7):
        assert_same(recording.states(episode), played.episode(episode))
    assert shown[-1] == (3 * 3 * 9,) * 2


def test_each_cell_is_what_evaluate_gives_its_pair():
    env = make(n_agents=3)
    policies = [*POLICIES, lambda obs, key: env.sample_actions(key) * 0 + 1]
    matrix = gs.cross_play(env, policies, episodes=3, seed=4)
    assert matrix.policies == (*POLICIES, "<lambda>")
    for (row, column), mean in np.ndenumerate(matrix.mean):
        result = gs.evaluate(env, [policies[row], *[policies[column]] * 2], episodes=3, seed=4)
        assert_same(episodes_of(matrix.evaluations[row][column]), episodes_of(result))
        assert matrix.evaluations[row][column].policies == result.policies
        assert mean == pytest.approx(result.returns.mean())
        expected = 4.3027 * result.returns.mean(1).std(ddof=1) / 3**0.5
        assert matrix.interval[row, column] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("backend", COMPILED)
def test_every_backend_scores_alike(backend):
    matrices = [
        gs.cross_play(env, POLICIES, episodes=20) for env in (make(), make(backend=backend))
    ]
    assert_same(*([episodes_of(e) for row in m.evaluations for e in row] for m in matrices))


def test_rows_meet_columns_in_every_seat():
    env, rows, columns = make(n_agents=3), POLICIES[:2], POLICIES
    matrix = gs.cross_play(env, rows, columns, average_seats=True, episodes=3)
    assert matrix.mean.shape == matrix.interval.shape == (2, 3)
    teams = [[rows[0] if n == seat else columns[2] for n in range(3)] for seat in range(3)]
    returns = np.array([gs.evaluate(env, team, episodes=3).returns for team in teams])
    assert matrix.mean[0, 2] == pytest.approx(returns.mean())
    assert matrix.mean_team_return[0, 2] == pytest.approx(returns.sum(2).mean())
    expected = 4.3027 * returns.mean((0, 2)).std(ddof=1) / 3**0.5
    assert matrix.interval[0, 2] == pytest.approx(expected, rel=1e-4)
    assert matrix.evaluations[0][2].mean_return[0] == pytest.approx(
        np.einsum("ses", returns).mean() / 3
    )
    assert gs.cross_play(env, rows, episodes=1).columns == tuple(rows)


def test_a_folder_of_seeds_cannot_pass_for_a_named_policy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "late/seed_0").mkdir(parents=True)
    with pytest.raises(gs.ConfigError, match="and also a folder"):
        gs.evaluate(make(), "late")


def test_a_folder_of_seeds_is_one_method(tmp_path):
    env, seeds = make("yard"), [tmp_path / f"seed_{n}" for n in range(5)]
    for number, folder in enumerate(seeds):
        (folder / "snapshot_0").mkdir(parents=True)
        trained(env, number).save(folder)

    def score(*team):
        return gs.evaluate(env, team, episodes=2).returns.mean()

    matrix = gs.cross_play(env, [tmp_path], ["random", f"{tmp_path}/"], episodes=2)
    beside = np.sort([score(seed, "random") for seed in seeds])
    assert matrix.iqm[0, 0] == pytest.approx(beside[1:4].mean())
    assert matrix.interval[0, 0] == pytest.approx(2.7764 * beside.std(ddof=1) / 5**0.5, rel=0.05)
    strangers = np.sort([score(*pair) for pair in itertools.permutations(seeds, 2)])
    assert matrix.iqm[0, 1] == pytest.approx(strangers[5:15].mean())
    alone = gs.evaluate(env, tmp_path, episodes=2)
    assert alone.iqm == pytest.approx(np.sort([*map(score, seeds)])[1:4].mean())
    assert alone.iqm_interval == gs.evaluate(env, str(tmp_path), episodes=2).iqm_interval > 0
    with pytest.raises(gs.ConfigError, match=r"folder of seeds.*'pool:"):
        gs.rollout(env, tmp_path)


@pytest.mark.parametrize(
    ("teams", "folders"),
    [
        ([(seed, 0) for seed in range(3)], ("a", "")),
        ([*itertools.product(range(3), repeat=2)], ("a", "b")),
        ([*itertools.permutations(range(3), 2)], ("a", "a")),
    ],
)
def test_an_interval_over_three_seeds_covers_the_truth(teams, folders):
    """A bootstrap's percentiles would cover it three times in four."""
    draws, teams = np.random.default_rng(0), np.array(teams)
    skill = {
        "": np.zeros((3, 300)),
        "a": draws.normal(size=(3, 300)),
        "b": draws.normal(size=(3, 300)),
    }
    scores = sum(skill[folder][seeds] for folder, seeds in zip(folders, teams.T, strict=True))
    centre, interval = over_seeds(scores, teams, folders, True)
    assert np.mean(abs(centre) <= interval) > 0.92


def test_scores_split_by_layout_and_go_to_files(tmp_path):
    pytest.importorskip("gridscope_overcooked")
    names = ["cramped_room", "coordination_ring"]
    env = gs.make("overcooked_ai", layouts=names, max_steps=2)
    result = gs.evaluate(env, gs.Pool(["random"], "=猫()"), episodes=9)
    assert_same(result.layout_index, gs.rollout(env, n_envs=9).state.layout_index.astype(np.int32))
    result = dataclasses.replace(result, returns=result.layout_index[:, None] + np.array([1.0, 3]))
    assert {k: v.mean_team_return for k, v in result.by_layout().items()} == {
        names[0]: 4,
        names[1]: 6,
    }
    result.save_json(tmp_path / "scores.json")
    data = json.loads((tmp_path / "scores.json").read_text())
    assert data["by_layout"][names[1]]["mean_return"] == [2, 4]
    result.save_csv(tmp_path / "scores.csv")
    lines = [*csv.DictReader((tmp_path / "scores.csv").read_text("utf-8-sig").splitlines())]
    assert [line["layout"] for line in lines[::4]] == ["", *names]
    assert [float(line["mean"]) for line in lines[8:]] == [2, 4, 3, 6]
    assert lines[0]["policy"] == "'=猫()"


def test_the_figure_shades_each_cell_by_its_mean(tmp_path):
    def long_name(obs, key):
        return np.ones(2, int)

    long_name.__name__ = "runs/" * 30
    gs.cross_play(make(), ["idle", long_name], episodes=2).save_figure(tmp_path / "matrix.png")
    pixels = np.array(Image.open(tmp_path / "matrix.png"), int)
    lightest, darkest = ((pixels == shade).all(-1) for shade in ([240, 246, 252], [12, 62, 130]))
    assert min(lightest.sum(), darkest.sum()) > 5000
    assert np.all(np.argwhere(lightest).mean(0) < np.argwhere(darkest).mean(0))


def test_the_figure_tells_any_names_apart(tmp_path):
    matrix = gs.cross_play(make(), ["idle"], episodes=1)
    names = [
        "é",
        "è",
        "e",
        "猫",
        "犬",
        "\U000f0000",
        "\U000f0001",
        "a\nb",
        "\udce9",
        "猫" + "x" * 9,
    ]
    pictures = set()
    for name in names:
        dataclasses.replace(matrix, policies=(name,)).save_figure(tmp_path / "matrix.png")
        pictures.add((tmp_path / "matrix.png").read_bytes())
    assert len(pictures) == len(names)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gs.rollout(make(), n_envs=2, record=["state"]).episode(True), "no env True"),
        (lambda: gs.evaluate("random", make()), "takes an env"),
        (lambda: gs.evaluate(make(), episodes=0), "episodes must be an integer"),
        (lambda: gs.evaluate(make(), episodes=2**30), "episodes must be an integer"),
        (lambda: gs.evaluate(make(), seed="a"), "not a seed"),
        (lambda: gs.evaluate(make(), record=3), "file's path"),
        (lambda: gs.evaluate(make(), progress="yes"), "`progress` must be"),
        (lambda: gs.evaluate(make(), threads=0), "threads must be an integer"),
        (lambda: gs.cross_play(["idle"], make()), "takes an env"),
        (lambda: gs.cross_play(make(), "idle"), "list of 1 to 64"),
        (lambda: gs.cross_play(make(), []), "list of 1 to 64"),
        (lambda: gs.cross_play(make(), [["idle", "idle"]]), "must be a function"),
        (lambda: gs.cross_play(make(), ["idle"], episodes=1).save_figure(3), "ending in .png"),
    ],
)
def test_bad_arguments_are_explained(call, message):
    with pytest.raises(gs.ConfigError, match=message):
        call()


def test_a_trained_policy_is_read_again_when_its_file_changes(tmp_path):
    pytest.importorskip("gridscope_overcooked")
    env = gs.make("overcooked_ai/cramped_room", old_dynamics=True, max_steps=2)
    path = tmp_path / "lr=0.1:a=b" / "policy.npz"
    path.parent.mkdir()
    path.write_bytes(
        (Path(__file__).parents[1] / "across/policies/cramped_room_v1.npz").read_bytes()
    )
    team = gs.Team(env, [path, f"{path}:deterministic=true"])
    assert gs.Team(env, path) == gs.Team(env, str(path)) != team
    assert gs.evaluate(env, team, episodes=1).lengths == [2]
    path.write_text("something else")
    with pytest.raises(gs.GridscopeError):
        gs.Team(env, path)


def test_an_evaluation_of_your_own_returns_counts_each_episode_as_a_sample(tmp_path):
    returns = np.array([[1.0], [2.0], [3.0], [4.0]])
    result = gs.Evaluation(
        policies=("mine",), returns=returns, lengths=np.ones(4), events={}, reward_terms={}
    )
    assert result.interval[0] == pytest.approx(3.1824 * returns.std(ddof=1) / 2, rel=1e-4)
    matrix = gs.CrossPlay(policies=("mine",), evaluations=((result,),))
    assert matrix.rows == matrix.columns == ("mine",)
    matrix.save_csv(tmp_path / "scores.csv")
    assert ",2.5," in (tmp_path / "scores.csv").read_text()

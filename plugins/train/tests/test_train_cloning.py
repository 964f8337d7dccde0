"""Cloning: whose steps are learnt from, what is held out, and what is refused."""

import json

import gridscope as gs
import numpy as np
import pytest
import toy_scopes
from command_line import gridscope
from gridscope_train import clone

pytest.importorskip("optax")
pytestmark = pytest.mark.jax

QUICK = {"width": 8, "epochs": 1}


def tally(**options):
    return gs.make("tally", plugins=[toy_scopes], **{"n_agents": 2, "max_steps": 12} | options)


def recorded(names, lengths=range(8, 13)):
    """Seat 0 adds until it finishes at 5, and its later actions are idle. Seat 1 never adds."""
    episodes = [(n, [[int(step < 5), 0] for step in range(n)]) for n in lengths]
    return gs.Recording(tally(), episodes, names)


def chance_of_adding(folder, total):
    network = gs.TrainedPolicy.load(folder).network
    logits = network.step(network.encode(np.array([[total]])), None)[0][0].astype(float)
    return np.exp(logits[1] - np.logaddexp.reduce(logits))


@pytest.mark.parametrize("names", [["human", "greedy"], ["greedy", "idle"]])
def test_only_the_seats_and_steps_that_were_played_are_learnt_from(names, tmp_path):
    games = recorded(names)
    result = clone(games, tmp_path, idle_penalty=0, **QUICK)
    played = games.arrays()["active"][:, 0].sum()
    assert result["actions"] == played < games.lengths.sum()
    assert chance_of_adding(tmp_path, 0) > 0.95
    assert json.loads((tmp_path / "scores.json").read_text()) == result


def test_equal_episodes_are_held_out_together_and_the_baseline_is_their_frequencies(tmp_path):
    result = clone([recorded(["human", "human"], [8, 8, 8])] * 2, tmp_path / "one", **QUICK)
    assert (result["episodes"], result["cross_entropy"]) == (1, None)

    result = clone(recorded(["a", "b"], [8, 9]), tmp_path / "two", players="b", **QUICK)
    assert (result["held_out_episodes"], result["actions"]) == (1, 17)
    learnt_from = 17 - result["held_out_actions"]
    baseline = -np.log((learnt_from + 1) / (learnt_from + 2))
    assert result["baseline_cross_entropy"] == pytest.approx(baseline)
    assert result["cross_entropy"] < baseline


def test_a_held_out_episode_is_not_learnt_from_until_the_last_fit(tmp_path):
    """The two episodes do the opposite at the start."""
    games = gs.Recording(tally(n_agents=1), [(0, [[0]] * 3), (0, [[1]] * 3)], ["a"])
    assert clone(games, tmp_path, **QUICK)["cross_entropy"] > 2
    assert chance_of_adding(tmp_path, 0) == pytest.approx(0.25, abs=0.1)


def test_the_penalty_and_the_temperature_change_only_the_logits(tmp_path):
    games, odds = recorded(["a", "b"], [8]), []
    for name, given in {"plain": {}, "changed": {"idle_penalty": 1, "temperature": 2}}.items():
        clone(games, tmp_path / name, **QUICK, **given)
        odds.append(-np.log(1 / chance_of_adding(tmp_path / name, 0) - 1))
    assert odds[1] == pytest.approx((odds[0] + 1) / 2, abs=1e-3)


@pytest.mark.slow
def test_the_command_clones_a_scripted_cook(tmp_path):
    env = gs.make("overcooked_ai/cramped_room", max_steps=100, old_dynamics=True)
    cook = gs.evaluate(env, "greedy:noise=0.05", episodes=40, record=tmp_path / "cook.rec")
    outcome = gridscope("clone", tmp_path / "cook.rec", "--out", tmp_path / "clone", "--epochs", 1)
    result = gs.TrainedPolicy.load(tmp_path / "clone").notes
    assert f"{result['baseline_cross_entropy']:.3f}  baseline" in outcome.out
    assert result["cross_entropy"] < result["baseline_cross_entropy"]
    played = gs.evaluate(env, tmp_path / "clone", episodes=10)
    assert played.returns.mean() > cook.returns.mean() / 2


def test_mistakes_are_refused_and_leave_no_folder(tmp_path):
    games, out = recorded(["human", "idle"]), tmp_path / "out"
    other = gs.Recording(tally(n_agents=1), [(0, [[0]])], ["human"])
    for given, keywords, message in [
        ([], {}, "recordings or their paths"),
        (tmp_path / "missing.rec", {}, "missing.rec"),
        ([games, other], {}, "is of another env"),
        (games, {"players": "nobody"}, r"The players are \['human', 'idle'\]"),
        (recorded(["idle", "idle"]), {}, "nobody can be cloned"),
        (games, {"temperature": 0}, "temperature"),
    ]:
        with pytest.raises(gs.GridscopeError, match=message):
            clone(given, out, **keywords)
    assert not out.exists()
    (tmp_path / "policy.npz").touch()
    with pytest.raises(gs.ConfigError, match="exists"):
        clone(games, tmp_path)

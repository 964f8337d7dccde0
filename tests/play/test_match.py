"""People beside policies."""

from pathlib import Path

import gridscope as gs
import numpy as np
import pytest
from small_grids import grid

TRAINED = Path(__file__).parents[1] / "across" / "policies" / "cramped_room_v1.npz"


@pytest.mark.parametrize("seat", [0, 1])
def test_a_person_replaces_the_policy_and_the_recording_replays(seat):
    env = gs.make("overcooked_ai/cramped_room", max_steps=60)
    match = gs.Match(gs.Team(env, "greedy"), [seat], 3)
    assert match.recording() is None
    own, rewards = env.action_names.index("left"), []
    while not match.is_over:
        match.step([own, own])
        rewards.append(match.rewards)
    recording = match.recording()
    actions = recording.arrays()["actions"]
    assert set(actions[:, seat]) == {own}
    assert len(set(actions[:, 1 - seat])) > 1
    assert recording.policies[seat] == "human" != recording.policies[1 - seat]
    assert np.array_equal(recording.rewards(), rewards)
    assert np.array_equal(recording.states()[-1].agent_pos, match.state.agent_pos)


def test_a_recording_gives_each_episode_s_own_rewards(tmp_path):
    env = gs.make("foraging", max_steps=12)
    gs.evaluate(env, "greedy", episodes=3, record=tmp_path / "played")
    recording = gs.load_recording(tmp_path / "played")
    rewards = [recording.rewards(episode) for episode in range(3)]
    assert [*map(len, rewards)] == recording.lengths.tolist()
    assert recording.returns.any()
    assert np.allclose([each.sum(0) for each in rewards], recording.returns)


@pytest.mark.native
def test_later_matches_of_a_team_trace_nothing(monkeypatch):
    import jax

    env = gs.make(gs.TrainedPolicy.load(TRAINED).config, backend="native")
    team = gs.Team(env, TRAINED)
    for _ in range(2):
        gs.Match(team, [0], 0).step([0, 0])
    monkeypatch.setattr(jax, "make_jaxpr", None)
    monkeypatch.setattr("gridscope.backends.native.compiler.graph.trace", None)
    match = gs.Match(team, [1], 1)
    match.step([0, 0])
    assert match.state.time == 1


def test_keys_follow_the_moves_and_run_out_quietly():
    names = ["wait", "north", *(f"a{number}" for number in range(12))]
    env = grid(["+ "], actions=gs.ActionSet("own", names, idle="wait"), moves={"north": "up"})
    keys = gs.key_bindings(env)
    assert (keys[0], keys[1], keys[-1]) == (("x", "."), ("w", "up"), ())


def test_a_seat_cannot_be_named_twice():
    team = gs.Team(gs.make("overcooked/cramped_room"), "idle")
    with pytest.raises(gs.ConfigError, match="only once"):
        gs.Match(team, [0, 0], 0)

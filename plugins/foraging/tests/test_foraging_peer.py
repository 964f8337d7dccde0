"""`foraging` against the published lbforaging, and against episodes recorded from it."""

import gzip
import itertools
import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import gridscope as gs
import gymnasium
import pytest
from foraging_peer import published, record, replay, words_of
from frequencies import assert_alike
from gridscope_foraging import build_state, describe_state
from hypothesis import given, settings
from hypothesis import strategies as st

EPISODES = json.loads(gzip.decompress(Path(__file__).with_name("lbforaging.json.gz").read_bytes()))


@pytest.mark.parametrize("name", EPISODES)
def test_recorded_episodes_replay(name):
    replay(EPISODES[name])


def test_a_recorded_episode_replays_on_every_backend(every_backend):
    replay(EPISODES["near"], every_backend)


def test_the_recordings_have_loads_failures_and_shared_cells():
    steps = [step for episode in EPISODES.values() for step in episode["steps"]]
    assert any(sum(reward > 0 for reward in step["rewards"]) > 1 for step in steps)
    assert any(min(step["rewards"]) < 0 for step in steps)
    assert any(max(Counter(map(tuple, step["state"]["pos"])).values()) > 1 for step in steps)


@st.composite
def games(draw):
    rows, columns, agents = (
        draw(st.integers(3, 7)),
        draw(st.integers(3, 7)),
        draw(st.integers(1, 7)),
    )
    food = []
    for row, column in draw(
        st.lists(st.tuples(st.integers(1, rows - 2), st.integers(1, columns - 2)), min_size=1)
    ):
        if all(abs(row - r) + abs(column - c) > 2 for r, c, _ in food):
            food.append([row, column, draw(st.integers(1, 6))])
    taken = {(row, column) for row, column, _ in food}
    free = [
        list(cell) for cell in itertools.product(range(rows), range(columns)) if cell not in taken
    ]

    def each(strategy):
        return st.lists(strategy, min_size=agents, max_size=agents)

    options = {
        "field_size": [rows, columns],
        "players": agents,
        "max_num_food": len(food) + draw(st.integers(0, 1)),
        "max_player_level": 3,
        "max_food_level": 6,
        "sight": draw(st.integers(1, 7)),
        "penalty": draw(st.sampled_from([0.0, 0.25])),
        "max_episode_steps": 10,
    }
    for flag in ("normalize_reward", "grid_observation", "observe_agent_levels"):
        options[flag] = draw(st.booleans())
    start = {"pos": draw(each(st.sampled_from(free))), "levels": draw(each(st.integers(1, 3)))}
    actions = each(st.sampled_from([5, 5, 4, 3, 2, 1, 0]))
    return options, start | {"food": sorted(food)}, draw(st.lists(actions, min_size=4, max_size=12))


@pytest.mark.peers
@settings(max_examples=150)
@given(game=games())
def test_any_play_is_the_published_game(game):
    replay(record(*game))


@pytest.mark.peers
@pytest.mark.parametrize(
    "options",
    [
        {"players": 4, "max_num_food": 3},
        {"players": 2, "max_num_food": 2, "force_coop": True},
        {"players": 2, "max_num_food": 2, "min_player_level": [1, 3], "max_player_level": [2, 4]},
        {"players": 2, "max_num_food": 2, "min_food_level": [1, 4], "max_food_level": [2, 5]},
    ],
)
def test_episodes_start_as_the_published_ones_do(options):
    options = options | {"field_size": [6, 6], "sight": 6}
    env, peer = gs.make("foraging", **options), published(options)
    assert_start_alike(env, [peer.reset(seed=seed) and words_of(peer) for seed in range(1000)])


def assert_start_alike(env, theirs):
    ours = [describe_state(env, env.reset(seed)[0]) for seed in range(len(theirs))]
    for measure in (
        lambda start: tuple(start["pos"][-1]),
        lambda start: tuple(start["levels"]),
        lambda start: len(start["food"]),
        lambda start: tuple(start["food"][0][:2]),
        lambda start: (sum(start["levels"]), start["food"][0][2]),
    ):
        assert_alike(map(measure, ours), map(measure, theirs))


@pytest.mark.parametrize(
    ("id", "keywords", "ours", "options"),
    [
        ("lbforaging:Foraging-2s-9x9-3p-5f-coop-v3", {}, "2s-9x9-3p-5f-coop", {}),
        ("Foraging-grid-3s-8x8-2p-2f-v2", {}, "grid-3s-8x8-2p-2f", {"version": 2}),
        ("Foraging-6x6-2p-1f-v3", {"field_size": (9, 9)}, "6s-9x9-2p-1f", {}),
        ("Foraging-8x8-2p-2f-v1", {"max_food": 3, "max_player_level": 3}, "8x8-2p-3f-v1", {}),
    ],
)
def test_a_published_id_is_one_of_ours(id, keywords, ours, options):
    assert_same_game(gs.make(id, **keywords), gs.make(f"foraging/{ours}", **options))


def assert_same_game(*envs):
    """Their configs may differ, in whether the id or an option gives the field and the sight."""
    ours, theirs = ([env.reset(seed)[1].tolist() for seed in range(10)] for env in envs)
    assert ours == theirs


@pytest.mark.parametrize(("ending", "nearest"), [("-v0", "v1"), ("-v4", "v3"), ("", "v3")])
def test_another_version_is_refused_with_the_nearest(ending, nearest):
    with pytest.raises(gs.ConfigError, match=f"nearest is 'Foraging-8x8-2p-2f-{nearest}'"):
        gs.make(f"Foraging-8x8-2p-2f{ending}")


@pytest.mark.native
def test_the_first_version_starts_alike_in_machine_code():
    env = gs.make("Foraging-5x5-4p-1f-v1")
    other = gs.make(env, backend="native")
    for seed in range(20):
        start = describe_state(env, env.reset(seed)[0])
        assert start == describe_state(other, other.reset(seed)[0])
        assert max(map(max, start["pos"])) < 4
        assert start["food"][0][2] < sum(sorted(start["levels"])[:3])


@pytest.mark.peers
def test_the_published_keywords_and_actions_are_accepted():
    from lbforaging.foraging.environment import Action

    id = "Foraging-2s-7x7-3p-2f-coop-v3"
    env = gs.make(id)
    assert_same_game(env, gs.make("foraging", **gymnasium.spec(id).kwargs))
    state = env.reset(0)[0]
    named = env.step(state, [Action.NORTH, Action.EAST, Action.LOAD])
    assert named.obs.tolist() == env.step(state, [1, 4, 5]).obs.tolist()


@pytest.mark.peers
@pytest.mark.parametrize(("release", "version"), [("1.0.15", 1), ("1.1.1", 2)])
def test_the_papers_releases_start_and_play_as_our_versions_do(release, version, tmp_path):
    # They need the old Gym, and have the same name as today's release.
    install = ["uv", "pip", "install", "-q", "--python", sys.executable, "--no-deps", "--target"]
    packages = [f"lbforaging=={release}", "gym==0.23.1", "gym-notices", "cloudpickle"]
    subprocess.run([*install, tmp_path, *packages], check=True)
    ids = [f"Foraging-{name}-v{version}" for name in ("2s-6x6-4p-2f", "5x5-2p-1f-coop")]
    command = [sys.executable, Path(__file__).parents[1] / "scripts/play_old_lbforaging.py", *ids]
    found = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(tmp_path)})
    for id, played in json.loads(found).items():
        env = gs.make(id, **played["keywords"])
        assert_same_game(env, gs.make(id))
        assert_start_alike(env, played["starts"])
        assert any(sum(rewards) for steps in played["episodes"] for _, _, rewards, _ in steps)
        for start, steps in zip(played["starts"], played["episodes"], strict=False):
            state = build_state(env, **start)
            for actions, seen, paid, ended in steps:
                state, obs, rewards, done, _ = env.step(state, actions)
                assert (obs.tolist(), done) == (seen, ended)
                assert rewards.tolist() == pytest.approx(paid)

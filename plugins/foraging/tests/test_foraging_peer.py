"""`foraging` against the published lbforaging, and against episodes recorded from it."""

import gzip
import itertools
import json
from collections import Counter
from pathlib import Path

import gridscope as gs
import pytest
from foraging_peer import published, record, replay, words_of
from frequencies import assert_alike
from gridscope_foraging import describe_state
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
    ours = [describe_state(env, env.reset(seed)[0]) for seed in range(1000)]
    theirs = [peer.reset(seed=seed) and words_of(peer) for seed in range(1000)]
    for measure in (
        lambda start: tuple(start["pos"][-1]),
        lambda start: tuple(start["levels"]),
        lambda start: len(start["food"]),
        lambda start: tuple(start["food"][0][:2]),
        lambda start: (sum(start["levels"]), start["food"][0][2]),
    ):
        assert_alike(map(measure, ours), map(measure, theirs))

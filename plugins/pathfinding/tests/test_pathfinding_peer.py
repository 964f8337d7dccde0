"""`pathfinding` against the published pogema, and against episodes recorded from it."""

import gzip
import itertools
import json
from pathlib import Path

import gridscope as gs
import numpy as np
import pytest
from frequencies import assert_alike
from hypothesis import given, settings
from hypothesis import strategies as st
from pathfinding_peer import COLLISIONS, MODES, OBSERVATIONS, published, replay

EPISODES = json.loads(gzip.decompress(Path(__file__).with_name("pogema.json.gz").read_bytes()))


@pytest.fixture(scope="module")
def play():
    with published() as play:
        yield play


@pytest.mark.parametrize("name", EPISODES)
def test_recorded_episodes_replay(name):
    replay(EPISODES[name])


def test_a_recorded_episode_replays_on_every_backend(every_backend):
    assert any(max(step["rewards"]) for step in EPISODES["soft-finish"]["steps"])
    replay(EPISODES["soft-finish"], every_backend)


@st.composite
def games(draw, mode):
    """Small maps are crowded, and in a large one the windows are made in another way."""
    height, width = draw(st.integers(2, 3)), draw(st.integers(2, 4))
    cells = [[row, column] for row in range(height) for column in range(width)]
    count, steps = draw(st.integers(1, len(cells))), draw(st.integers(1, 10))

    def each(strategy, size=count):
        return st.lists(strategy, min_size=size, max_size=size)

    rows = draw(each(each(st.sampled_from([0, 0, 0, 0, 1]), width), height))
    if draw(st.integers(0, 4)) == 4:
        rows = np.pad(rows, (0, 40)).tolist()
    goal = st.sampled_from(cells)
    options = {
        "map": rows,
        "agents_xy": draw(st.permutations(cells))[:count],
        "targets_xy": draw(
            each(st.lists(goal, min_size=2, max_size=3) if mode == "restart" else goal)
        ),
        "num_agents": count,
        "observation_type": draw(st.sampled_from(OBSERVATIONS[: 2 + (len(rows) == height)])),
        "obs_radius": draw(st.integers(1, 3)),
        "max_episode_steps": steps,
    }
    return options, draw(each(each(st.integers(0, 4)), steps))


@pytest.mark.peers
@pytest.mark.parametrize(("collisions", "mode"), [*itertools.product(COLLISIONS, MODES)])
@settings(max_examples=120)
@given(data=st.data())
def test_any_play_is_the_published_game(play, collisions, mode, data):
    options, actions = data.draw(games(mode))
    replay(play(options | {"collision_system": collisions, "on_target": mode}, actions))


@pytest.mark.peers
@pytest.mark.parametrize(("collisions", "mode"), [*itertools.product(COLLISIONS, MODES)])
def test_a_crowd_on_a_random_map_is_the_published_game(play, collisions, mode):
    options = {"size": 12, "density": 0.1, "num_agents": 56, "seed": 1, "obs_radius": 2}
    actions = np.random.default_rng(0).integers(5, size=(64, 56)).tolist()
    replay(play(options | {"collision_system": collisions, "on_target": mode}, actions))


@pytest.mark.peers
@pytest.mark.parametrize(
    "options",
    [
        {"map": "..#.#...\n..###.#.", "num_agents": 3},
        {"map": "@@.#$\n!..#$", "num_agents": 3},
        {"width": 5, "height": 4, "density": 0.2, "num_agents": 2},
    ],
)
def test_episodes_start_as_the_published_ones_do(play, options):
    env, options = gs.make("pathfinding", **options), options | {"obs_radius": 1}
    states = [env.reset(seed)[0] for seed in range(1000)]
    ours = [(s.agent_pos.tolist(), s.target_pos.tolist(), s.wall_map.sum()) for s in states]
    starts = [play(options | {"seed": seed})["start"] for seed in range(1000)]
    theirs = [(start["pos"], start["targets"], int(np.sum(start["map"]))) for start in starts]
    for measure in (
        lambda pos, goals, walls: tuple(pos[0]),
        lambda pos, goals, walls: tuple(pos[-1]),
        lambda pos, goals, walls: tuple(goals[-1]),
        lambda pos, goals, walls: int(np.abs(np.subtract(pos[-1], goals[-1])).sum()),
        lambda pos, goals, walls: (min(int(walls), 7), pos[0][1] < 3),
    ):
        assert_alike(itertools.starmap(measure, ours), itertools.starmap(measure, theirs))

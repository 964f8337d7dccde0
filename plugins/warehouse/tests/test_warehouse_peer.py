"""`warehouse` against the published rware, and against episodes recorded from it."""

import gzip
import json
import subprocess
import sys
from pathlib import Path

import gridscope as gs
import numpy as np
import pytest
from frequencies import assert_alike
from gridscope_warehouse import describe_state
from hypothesis import given, settings
from hypothesis import strategies as st
from warehouse_peer import published, record, replay, words_of

EPISODES = json.loads(gzip.decompress(Path(__file__).with_name("rware.json.gz").read_bytes()))
MAPS = [".xx\nxx.\ng.g", "x.x.\n.X.x\nG..x", "xx\nxg"]


@pytest.mark.parametrize("name", EPISODES)
def test_recorded_episodes_replay(name):
    assert any(max(step["rewards"]) for step in EPISODES[name]["steps"])
    replay(EPISODES[name])


def test_a_recorded_episode_replays_on_every_backend(every_backend):
    episode = EPISODES["two_stage"]
    replay(episode | {"steps": episode["steps"][:30]}, every_backend)


@st.composite
def games(draw):
    text = draw(st.sampled_from(MAPS))
    rows = text.lower().split()
    cells = [[r, c] for r, row in enumerate(rows) for c in range(len(row))]
    racks = [[r, c] for r, c in cells if rows[r][c] == "x"]
    pos = draw(st.permutations(cells))[: draw(st.integers(1, min(8, len(cells))))]

    def each(strategy):
        return st.lists(strategy, min_size=len(pos), max_size=len(pos))

    carried = [
        place for place, loaded in zip(pos, draw(each(st.booleans())), strict=True) if loaded
    ]
    carried = carried[: len(racks)]
    standing = draw(st.permutations([rack for rack in racks if rack not in carried]))
    shelves = (carried + standing)[: len(racks)]
    requested = draw(st.permutations(shelves))[: draw(st.integers(0, len(racks) - 1))]
    options = {
        "layout": text,
        "n_agents": len(pos),
        "request_queue_size": len(requested),
        "sensor_range": draw(st.integers(1, 2)),
        "reward_type": draw(st.sampled_from(["individual", "global", "two_stage"])),
        "normalised_coordinates": draw(st.booleans()),
        "max_inactivity_steps": draw(st.sampled_from([None, 6])),
        "max_steps": 12,
    }
    start = {
        "pos": pos,
        "dir": draw(each(st.sampled_from(gs.DIRECTIONS))),
        "carrying": [place in carried for place in pos],
        "shelves": sorted(shelves),
        "requested": sorted(requested),
    }
    actions = each(st.sampled_from([1, 1, 1, 2, 3, 4, 0]))
    return options, start, draw(st.lists(actions, min_size=4, max_size=12))


@pytest.mark.peers
@settings(max_examples=150)
@given(game=games())
def test_any_play_is_the_published_game(game):
    options, start, plan = game
    remaining = iter(plan)
    replay(record(options, start, lambda words: next(remaining, None)))


@pytest.mark.peers
@pytest.mark.parametrize("kind", ["flattened", "dict", "image", "image_dict"])
@settings(max_examples=20)
@given(game=games(), bits=st.integers(0, 3), turns=st.booleans(), seed=st.integers(0, 99))
def test_messages_and_every_observation_are_the_published_ones(kind, game, bits, turns, seed):
    options, start, plan = game
    options |= {"observation_type": kind, "msg_bits": bits, "image_observation_directional": turns}
    options["normalised_coordinates"] &= kind != "dict"
    said = np.random.default_rng(seed).integers(0, 2, (*np.shape(plan), bits))
    remaining = iter(np.dstack([plan, said]).tolist() if bits else plan)
    replay(record(options, start, lambda words: next(remaining, None)))


@pytest.mark.peers
@pytest.mark.parametrize("facings", [["up", "left", "down"], ["right", "down", "left"]])
def test_the_further_planes_agree_where_row_and_column_are_equal(facings):
    options = {"layout": "xx.\n.x.\ng.x", "n_agents": 3, "request_queue_size": 1}
    options |= {
        "observation_type": "image",
        "image_observation_layers": ["agent_load", "agent_direction"],
    }
    start = {"pos": [[0, 0], [1, 1], [2, 2]], "dir": facings, "carrying": [True, False, True]}
    start |= {"shelves": [[0, 0], [0, 1], [1, 1], [2, 2]], "requested": [[0, 1]]}
    remaining = iter([[0, 0, 0], [2, 4, 3]])
    replay(record(options, start, lambda words: next(remaining, None)))


@pytest.mark.peers
@pytest.mark.parametrize(
    "name", ["tiny-1ag-hard", "small-4ag", "medium-3ag-hard", "large-5ag-easy"]
)
def test_ids_mean_what_the_published_ones_do(name):
    import gymnasium

    peer = gymnasium.make(f"rware:rware-{name}-v2", disable_env_checker=True).unwrapped
    peer.reset(seed=0)
    env = gs.make(f"warehouse/{name}")
    ours, theirs = describe_state(env, env.reset(0)[0]), words_of(peer)
    assert ours["shelves"] == theirs["shelves"]
    assert [len(ours[key]) for key in ours] == [len(theirs[key]) for key in ours]
    goals = np.argwhere(env.world.layout_maps[0] == env.world.ids["goal"])
    assert goals[:, ::-1].tolist() == [list(goal) for goal in peer.goals]
    assert env.config.max_steps == peer.max_steps


@pytest.mark.peers
@pytest.mark.parametrize("shape", [(2, 3, 2), (1, 5, 1), (3, 1, 3), (2, 7, 4)])
def test_sizes_give_the_published_floor_plans(shape):
    options = dict(zip(["shelf_rows", "shelf_columns", "column_height"], shape, strict=True))
    options |= {"n_agents": 1, "request_queue_size": 1}
    world = gs.make("warehouse", **options).world
    assert np.array_equal(world.layout_maps[0] != world.ids["rack"], published(options).highways)


@pytest.mark.peers
def test_episodes_start_as_the_published_ones_do():
    options = {"n_agents": 3, "request_queue_size": 2, "column_height": 2}
    env, peer = gs.make("warehouse", **options), published(options)
    ours = [describe_state(env, env.reset(seed)[0]) for seed in range(1500)]
    theirs = [peer.reset(seed=seed) and words_of(peer) for seed in range(1500)]
    for measure in (
        lambda start: tuple(start["pos"][0]),
        lambda start: tuple(start["pos"][-1]),
        lambda start: tuple(start["dir"][:2]),
        lambda start: str(start["requested"]),
    ):
        assert_alike(map(measure, ours), map(measure, theirs))


@pytest.mark.parametrize(
    ("id", "ours", "options"),
    [
        ("rware:rware-medium-5ag-hard-v2", "medium-5ag-hard", {"msg_bits": 0}),
        ("rware-2s-small-4h-2ag-v2", "small-2ag", {"sensor_range": 2, "column_height": 4}),
        (
            "rware-2x3-8h-3ag-7req-twostage-v2",
            "tiny-3ag",
            {"shelf_rows": 2, "shelf_columns": 3, "column_height": 8}
            | {"request_queue_size": 7, "reward_type": "two_stage"},
        ),
    ],
)
def test_a_published_id_is_one_of_ours(id, ours, options):
    assert gs.make(id) == gs.make(f"warehouse/{ours}", **options)


def test_a_published_id_takes_a_map_and_keeps_its_robots_and_requests():
    env = gs.make("rware-tiny-1ag-easy-v2", layout="x.xx\n.gg.")
    assert (env.n_agents, env.world.width, env.config.options["request_queue_size"]) == (1, 4, 2)


@pytest.mark.parametrize("id", ["rware-tiny-2ag-v1", "rware:rware-tiny-2ag"])
def test_another_version_is_refused_with_the_nearest(id):
    with pytest.raises(gs.ConfigError, match="nearest is 'rware-tiny-2ag-v2'"):
        gs.make(id)


@pytest.mark.peers
def test_the_published_keywords_and_actions_are_accepted():
    import gymnasium
    from rware.warehouse import Action

    id = "rware-small-3ag-hard-v2"
    envs = [gs.make(id), *(gs.make(n, **gymnasium.spec(id).kwargs) for n in (id, "warehouse"))]
    plans = [[1, 2, 4], *[[Action.FORWARD, Action.LEFT, Action.TOGGLE_LOAD]] * 2]
    seen = [env.step(env.reset(0)[0], plan).obs for env, plan in zip(envs, plans, strict=True)]
    assert seen[0].tolist() == seen[1].tolist() == seen[2].tolist()


def test_the_command_line_takes_a_published_id():
    command = ["show", "rware:rware-small-3ag-v2", "--set", "sensor_range=2"]
    shown = subprocess.check_output([sys.executable, "-m", "gridscope", *command], text=True)
    assert "small-3ag" in shown
    assert "183" in shown

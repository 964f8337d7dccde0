"""Ids, options, requests, states from words and the scripted fleet of `warehouse`."""

from collections import Counter

import gridscope as gs
import numpy as np
import pytest
from gridscope_warehouse import build_state, describe_state
from stepping import assert_same


@pytest.mark.parametrize(
    ("name", "options", "shape", "shelves", "requests"),
    [
        ("tiny-2ag", {}, (11, 10), 32, 2),
        ("small-5ag-hard", {}, (20, 10), 80, 2),
        ("medium-3ag-easy", {}, (20, 16), 144, 6),
        ("large-1ag-hard", {}, (29, 16), 224, 0),
        ("small-2ag", {"column_height": 2, "n_agents": 3}, (8, 10), 20, 2),
        ("tiny-2ag-easy", {"n_agents": 3}, (11, 10), 32, 4),
        ("tiny-2ag", {"n_agents": 3, "request_queue_size": 5}, (11, 10), 32, 5),
        ("small", {"n_agents": 3}, (20, 10), 80, 3),
    ],
)
def test_ids_and_options_set_the_map_and_the_requests(name, options, shape, shelves, requests):
    env = gs.make(f"warehouse/{name}", **options)
    state, _ = env.reset(0)
    words = describe_state(env, state)
    assert (state.wall_map.shape, len(words["shelves"]), len(words["requested"])) == (
        shape,
        shelves,
        requests,
    )
    assert describe_state(env, build_state(env, **words)) == words
    assert gs.make(gs.Config.from_json(env.config.to_json())) == env


@pytest.mark.parametrize(("id", "requests"), [("warehouse/tiny-2ag", 2), ("warehouse", 5)])
def test_another_team_gets_the_same_requests_from_a_config_as_from_its_id(id, requests):
    env = gs.make(gs.make(id).config, n_agents=5)
    assert env == gs.make(id, n_agents=5)
    assert len(describe_state(env, env.reset(0)[0])["requested"]) == requests


def test_max_steps_none_is_no_time_limit():
    limited = gs.make("warehouse")
    endless = [
        gs.make("warehouse", max_steps=None),
        gs.make(limited.config, max_steps=None),
        gs.parallel_env(limited, max_steps=None).functional,
        gs.vector_env("warehouse", 2, max_steps=None).functional,
    ]
    for env in (limited, *endless):
        info = env.step(build_state(env, time=10**9 if env is not limited else 499), [0, 0]).info
        assert info["truncated"].all() == (env is limited)


def test_a_map_s_indentation_and_letter_case_do_not_matter():
    messy = gs.make("warehouse", layout="  X.x  \r\n  .G.  \r\n")
    assert np.array_equal(
        messy.world.layout_maps, gs.make("warehouse", layout="x.x\n.g.").world.layout_maps
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shelf_columns": 2}, "must be odd"),
        ({"shelf_rows": 100}, "past the limit"),
        ({"shelf_rows": 2, "layout": "x.x\n.g."}, "map of your own"),
        ({"layout": "x.x\n..."}, "no goal"),
        ({"request_queue_size": 33}, "32 shelves"),
        ({"reward_type": "team"}, "global"),
        ({"max_inactivity_steps": 0}, "below the least"),
    ],
)
def test_impossible_settings_are_refused(options, message):
    with pytest.raises(gs.ConfigError, match=message):
        gs.make("warehouse", **options)


def delivering(**options):
    """Robot 0 is a step from the goal with the request, and robot 1 carries another shelf."""
    env = gs.make("warehouse", layout="x.xxx\n.g...", request_queue_size=2, **options)
    shelves = [[0, 1], [0, 3], [0, 4], [1, 4]]
    words = {"pos": [[0, 1], [1, 4]], "dir": ["down", "up"], "carrying": [True, True]}
    return env, build_state(env, **words, shelves=shelves, requested=[[0, 1], [0, 4]])


def test_the_next_request_is_any_other_shelf_without_one_alike():
    env, state = delivering()
    after = (env.step(state.replace(rng_key=[0, lot]), [1, 0]).state for lot in range(200))
    seen = Counter(str(describe_state(env, each)["requested"]) for each in after)
    assert seen.keys() == {"[[0, 3], [0, 4]]", "[[0, 4], [1, 4]]"}
    assert min(seen.values()) > 75


def test_actions_are_masked_only_on_request():
    env, state = delivering()
    assert env.action_mask(state).all()
    env, state = delivering(mask_actions=True)
    assert env.action_mask(state).tolist() == [[1, 1, 1, 1, 0], [1, 0, 1, 1, 0]]


@pytest.mark.parametrize(
    "words",
    [
        {"shelves": 3},
        {"shelves": [[0, 0], [0, 0]]},
        {"shelves": [[0, 9]]},
        {"shelves": [[1, 1]]},
        {"shelves": [[0, 0]], "requested": [[0, 2]]},
        {"shelves": [[0, 0]], "carrying": [True, False]},
        {"carrying": ["yes", "no"]},
        {"pos": [[0, 1], [0, 1]]},
    ],
    ids=str,
)
def test_impossible_words_are_refused(words):
    with pytest.raises(gs.ConfigError):
        build_state(gs.make("warehouse", layout="x.x\n.g."), **{"pos": [[0, 1], [1, 0]]} | words)


def test_the_scripted_fleet_keeps_delivering():
    env = gs.make("warehouse/tiny-4ag", max_steps=200)
    assert gs.evaluate(env, "greedy", episodes=1, seed=0).returns.sum() >= 15


@pytest.mark.parametrize("kind", ["flattened", "dict", "image_dict"])
def test_messages_and_the_other_observations_agree_on_every_backend(kind, every_backend):
    def played(backend):
        env = gs.make(
            "warehouse", layout="xx\ng.", msg_bits=2, observation_type=kind, backend=backend
        )
        return env.step(env.reset(0)[0], [[2, 1, 0], [4, 1, 1]]).obs

    assert_same(played(every_backend), played("numpy"))


def test_a_neighbour_hears_a_message_and_the_fleet_keeps_silent():
    env = gs.make("warehouse", layout="xx\ng.", msg_bits=2, observation_type="dict")
    state = gs.arrange(env, env.reset(0)[0], pos=[[0, 0], [0, 1]])
    heard = env.step(state, [[0, 1, 0], [0, 1, 1]]).obs["local_message"]
    assert heard[0].tolist() == [[0, 0]] * 4 + [[1, 0], [1, 1]] + [[0, 0]] * 3
    actions = gs.rollout(env, "greedy", n_steps=5, record=["actions"]).trajectory["actions"]
    assert actions[..., 0].any()
    assert not actions[..., 1:].any()


def test_another_observation_type_replaces_only_the_default_features():
    env = gs.make("rware-imgdict-Nd-tiny-2ag-v2")
    assert not env.config.options["image_observation_directional"]
    assert gs.make(env, observation_type="flattened").observation_space.shape == (71,)
    chosen = gs.make("warehouse", features=["robot"])
    assert gs.make(chosen, observation_type="image").config.features == ("robot",)

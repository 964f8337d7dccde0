"""Generated play finds no difference from the published packages."""

import functools
import random

import gridscope as gs
import numpy as np
import pytest
from gridscope_overcooked import build_state
from hypothesis import given, settings
from hypothesis import strategies as st
from kitchen_peers import Cogrid, JaxmarlV1, JaxmarlV1AsOriginal, JaxmarlV2, without_contests
from kitchen_play import cook

pytestmark = pytest.mark.peers

CROWDED = ["WWPRPWW", "0A A A1", "W  A  L", "WBWXWWW"]
TIGHT = ["WPBW", "BAAB", "WWOX"]
PEERS = {
    "original cramped": lambda: JaxmarlV1AsOriginal("cramped_room", "cramped_room"),
    "original ring": lambda: JaxmarlV1AsOriginal("coord_ring", "coordination_ring"),
    "v1 forced": lambda: JaxmarlV1("forced_coord", max_steps=220),
    "v1 random": lambda: JaxmarlV1("cramped_room", random_reset=True),
    "v1 tight": lambda: JaxmarlV1(TIGHT, random_reset=True),
    "v2 cramped": lambda: JaxmarlV2("cramped_room"),
    "v2 baseline": lambda: JaxmarlV2(
        "grounded_coord_ring",
        agent_view_size=2,
        negative_rewards=True,
        random_agent_positions=True,
        indicate_successful_delivery=True,
        op_ingredient_permutations=[0, 1, 2],
    ),
    "v2 crowded": lambda: JaxmarlV2(None, CROWDED, start_cooking_interaction=True),
    "cogrid cramped": lambda: Cogrid("CrampedRoom", "cramped_room"),
    "cogrid ring": lambda: Cogrid("CoordinationRing", "coordination_ring"),
}
# Random play seldom makes soup, so a planning cook fills in wherever None is drawn.
PLANS = st.lists(st.none() | st.none() | st.integers(0, 6**4), min_size=120, max_size=200)


@functools.cache
def pair(name):
    peer = PEERS[name]()
    return peer, gs.make(**peer.make)


@pytest.mark.parametrize("name", PEERS)
@settings(max_examples=6)
@given(seed=st.integers(0, 2**31 - 1), plan=PLANS)
def test_generated_play_matches_the_published_package(name, seed, plan):
    peer, env = pair(name)
    start, expected = peer.reset(seed)
    state, rng = build_state(env, **start), random.Random(seed)
    np.testing.assert_array_equal(env.observe(state), expected)
    for drawn in plan:
        if drawn is None:
            actions = cook(env, state, rng, noise=0.05)
        else:
            actions = [drawn // 6**agent % 6 for agent in range(env.n_agents)]
        if isinstance(peer, Cogrid):
            actions = without_contests(env, state, actions)
        state, obs, _, _, info = env.step(state, actions)
        expected, terms = peer.step(actions)
        assert obs.dtype == expected.dtype
        np.testing.assert_array_equal(obs, expected)
        for term, values in terms.items():
            np.testing.assert_array_equal(info["reward_terms"][term], values)


def test_dishes_taken_as_the_first_cook_acts_are_paid_as_in_jaxmarl():
    peer, env = pair("v1 tight")
    paid = set()
    for seed in range(1500):
        start, _ = peer.reset(seed)
        if start["pos"][1] == [1, 2] and start["held"][1] is None:
            state = build_state(env, **start)
            turn = 0 if state.pot_timer[0] in (0, 1) else (0, 1, 3)[seed % 3]
            for actions in ([turn, 2], [5, 5]):
                state, _, _, _, info = env.step(state, actions)
                shaping = peer.step(actions)[1]["shaping"].tolist()
                assert info["reward_terms"]["shaping"].tolist() == shaping, start
            paid.add(tuple(shaping))
    assert paid >= {(0, 0), (0, 3), (3, 0), (5, 0)}


def test_the_named_v1_layouts_are_the_published_ones():
    from jaxmarl.environments.overcooked import overcooked_layouts

    assert len(overcooked_layouts) == 5
    for name, theirs in overcooked_layouts.items():
        assert gs.make("overcooked_v1", layout=theirs) == gs.make(f"overcooked_v1/{name}"), name
        ours = gs.jaxmarl_env(f"overcooked_v1/{name}").layout
        assert {key: np.asarray(value).tolist() for key, value in theirs.items()} == {
            key: np.asarray(value).tolist() for key, value in ours.items()
        }, name


def test_the_named_v2_layouts_are_the_published_ones():
    from jaxmarl.environments.overcooked_v2.layouts import overcooked_v2_layouts

    assert len(overcooked_v2_layouts) == 23
    for name, theirs in overcooked_v2_layouts.items():
        env = gs.make(f"overcooked_v2/{name}")
        state = env.reset(0)[0]
        converted = gs.make("overcooked_v2", layout=theirs).reset(0)[0]
        assert (converted.object_type_map == state.object_type_map).all(), name
        assert converted.agent_pos.tolist() == state.agent_pos.tolist(), name
        assert state.agent_pos.tolist() == [[y, x] for x, y in theirs.agent_positions], name
        assert (state.height, state.width) == theirs.static_objects.shape, name
        drawn = {tuple(env.reset(seed)[0].recipe.tolist()) for seed in range(40)}
        assert drawn == {tuple(sorted(recipe)) for recipe in theirs.possible_recipes}, name

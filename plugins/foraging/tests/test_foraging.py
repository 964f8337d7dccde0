"""Ids, options, states from words and the scripted team of `foraging`."""

import gridscope as gs
import numpy as np
import pytest
from gridscope_foraging import build_state, describe_state
from gridscope_foraging.greedy import greedy_actions
from stepping import assert_same


def test_any_id_sets_the_field_and_options_win_over_it():
    env = gs.make("foraging/2s-7x9-3p-5f-coop")
    options = [env.world.options[name] for name in ("sight", "max_num_food", "force_coop")]
    assert (env.world.height, env.world.width, env.n_agents, options) == (7, 9, 3, [2, 5, True])
    changed = gs.make(env.config, field_size=(5, 6), players=2)
    assert changed.reset(0)[0].wall_map.shape == (5, 6)
    assert gs.make(gs.Config.from_json(changed.config.to_json())) == changed


def test_the_optional_parts_of_an_id_set_options():
    env = gs.make("foraging/grid-3s-8x8-2p-2f-ind-pen")
    assert env.observation_space.shape == (3, 7, 7)
    assert [env.world.options[name] for name in ("max_food_level", "penalty")] == [1, 0.1]


@pytest.mark.parametrize(
    ("id", "options", "message"),
    [
        ("foraging/999x8-2p-2f", {}, "field_size"),
        ("foraging/8x8-2p-0f", {}, "max_num_food"),
        ("foraging/2x2-5p-1f", {}, "too few for 5 agents"),
        ("foraging", {"field_size": 8}, "rows, columns"),
        ("foraging", {"field_size": (4, 4), "layout": ["+ #"]}, "Give only one"),
        ("foraging", {"min_player_level": 0}, "from 1 to"),
        ("foraging", {"min_player_level": 3}, "above max_player_level"),
        ("foraging", {"max_player_level": [1, 2, 3]}, "3 entries, but there are 2 agents"),
        ("foraging", {"min_food_level": 3}, "set max_food_level"),
    ],
)
def test_impossible_settings_are_refused(id, options, message):
    with pytest.raises(gs.ConfigError, match=message):
        gs.make(id, **options)


def test_food_keeps_its_distance_and_stays_off_each_layout_s_own_border():
    env = gs.make("foraging", layouts=["5x5-2p-4f", "9x7-2p-4f"])
    for seed in range(40):
        state, _ = env.reset(seed)
        food = np.array(describe_state(env, state)["food"])
        assert ((food[:, :2] > 0) & (food[:, :2] < env.world.layout_size(state) - 1)).all()
        apart = abs(food[:, None, :2] - food[:, :2]).sum(axis=-1)
        assert (apart + 3 * np.eye(len(food)) > 2).all()
        assert state.total_food == food[:, 2].sum()


def test_an_agent_between_two_foods_earns_its_share_of_each():
    env = gs.make("foraging")
    state = build_state(env, pos=[[3, 3], [3, 5]], levels=[1, 2], food=[[3, 2, 1], [3, 4, 3]])
    result = env.step(state, [5, 5])
    assert (result.rewards.tolist(), result.info["terminated"].tolist()) == ([0.5, 0.5], [True] * 2)


def test_the_time_limit_truncates():
    env = gs.make("foraging")
    info = env.step(build_state(env, time=49), [0, 0]).info
    assert (info["terminated"].any(), info["truncated"].all()) == (False, True)


@pytest.mark.parametrize(
    "words",
    [
        {"food": 3},
        {"food": [[3, 3]]},
        {"food": [[3, 3, 0]]},
        {"food": [[3, 3, 5]]},
        {"food": [[3, 3, 1], [3, 3, 1]]},
        {"food": [[1, 1, 1], [3, 3, 1], [5, 5, 1]]},
        {"food": [[0, 0, 1]]},
        {"levels": [1, 3]},
        {"levels": [1.5, 1]},
        {"levels": 1},
    ],
    ids=str,
)
def test_impossible_words_are_refused(words):
    with pytest.raises(gs.ConfigError):
        build_state(gs.make("foraging"), **{"pos": [[0, 0], [0, 1]], "food": []} | words)


def test_words_take_only_a_foraging_env():
    env = gs.make("foraging")
    with pytest.raises(gs.ConfigError, match="foraging env"):
        describe_state(env.reset(0)[0], env)


@pytest.mark.parametrize("name", ["8x8-2p-2f-coop", "10x10-3p-3f"])
def test_the_scripted_team_lifts_all_the_food(name):
    returns = gs.evaluate(gs.make(f"foraging/{name}"), "greedy", episodes=6, seed=0).returns
    np.testing.assert_allclose(returns.sum(axis=1), 1, atol=1e-6)


WALLED = {
    "niches": ["#######", "#     #", "# # # #", "#######"],
    "ring": ["#######", "#     #", "# ### #", "#     #", "#######"],
    "two rooms": ["#########", "#   #   #", "#   #   #", "#   #   #", "#########"],
    "door": ["   #    ", "        ", "   #### ", "   #    ", "   # ###"],
}


def cannot_be_lifted(rows, words):
    """Lift whatever can be, again and again, and return the food that is left."""
    food = {(row, column): level for row, column, level in words["food"]}
    floor = {(r, c) for r, row in enumerate(rows) for c, char in enumerate(row) if char != "#"}

    def beside(r, c):
        return {(r - 1, c), (r + 1, c), (r, c - 1), (r, c + 1)}

    def room(start):
        found = [tuple(start)]
        for cell in found:
            found += (beside(*cell) & floor) - food.keys() - set(found)
        return frozenset(found)

    def strength(cell):
        teams = {}
        for start, level in zip(words["pos"], words["levels"], strict=True):
            teams.setdefault(room(start), []).append(level)
        return sum(sum(sorted(t)[::-1][: len(own & beside(*cell))]) for own, t in teams.items())

    while liftable := [cell for cell, level in food.items() if strength(cell) >= level]:
        del food[liftable[0]]
    return food


@pytest.mark.parametrize("options", [{"force_coop": True}, {"players": 3, "max_player_level": 3}])
@pytest.mark.parametrize("name", WALLED)
def test_all_food_among_walls_can_be_lifted(name, options):
    rows = WALLED[name]
    env = gs.make("foraging", layout=rows, max_num_food=3, **options)
    heedless = gs.make(env.config, liftable_food=False)
    starts, others = (
        [describe_state(e, e.reset(n)[0]) for n in range(40)] for e in (env, heedless)
    )
    assert not any(cannot_be_lifted(rows, words) for words in starts)
    assert any(cannot_be_lifted(rows, words) for words in others)
    assert sum(len(words["food"]) for words in starts) >= 20


def test_an_open_field_has_the_same_food_beside_a_walled_map():
    env = gs.make("foraging", layouts=[[" " * 7] * 7, WALLED["ring"]], players=3, max_num_food=6)
    heedless = gs.make(env.config, liftable_food=False)
    for seed in range(10):
        assert_same(*(each.reset(seed, layout_index=0) for each in (env, heedless)))


def test_walled_maps_play_alike_on_every_backend(every_backend):
    env = gs.make("foraging", layouts=[*WALLED.values()], force_coop=True)
    ours, theirs = (
        gs.rollout(each, "greedy", n_envs=12, n_steps=2, record=["obs", "actions"]).trajectory
        for each in (env, gs.make(env.config, backend=every_backend))
    )
    assert_same(ours, theirs)


def test_a_map_without_a_place_for_any_food_is_refused():
    with pytest.raises(gs.LayoutError, match="3 open sides"):
        gs.make("foraging", layout=WALLED["ring"], players=3, force_coop=True)


def test_the_scripted_team_walks_round_a_wall():
    env = gs.make("foraging", layout=["     ", "#### ", "     ", "     "], players=1)
    state = build_state(env, pos=[[0, 0]], levels=[1], food=[[2, 1, 1]])
    for key in range(12):
        state = env.step(state, greedy_actions(env.world, state, np.uint32([0, key]))).state
    assert state.terminated.all()


def test_a_large_field_goes_on_while_food_lies_in_any_row():
    env = gs.make("foraging/150x150-2p-1f")
    world, start = env.world, env.reset(0)[0]
    bare = world.put(start, world.where(start, "food"), "empty")
    assert env.step(bare, [0, 0]).done
    for row in (0, 53, 54, 107, 108, 149):
        assert not env.step(world.put(bare, row * 150 + 7, "food", 1), [0, 0]).done

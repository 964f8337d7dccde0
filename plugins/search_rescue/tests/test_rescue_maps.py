"""Every map can be cleared, random ones included, on both backends and with many agents."""

import gridscope as gs
import numpy as np
import pytest
from gridscope import testing
from gridscope_search_rescue import random_layout


def scripted_episode(env, seed, **choices):
    """Return the first state, and the actions and result of each step."""
    start = state = env.reset(seed, **choices)[0]
    actions, steps, team = [], [], gs.Team(env, "scripted")
    while not (steps and steps[-1].done):
        actions.append(team.act(state, env.observe(state), state.rng_key, None)[0])
        steps.append(env.step(state, actions[-1]))
        state = steps[-1].state
    return start, actions, steps


def assert_cleared(env, seed, best, **choices):
    steps = scripted_episode(env, seed, **choices)[2]
    assert steps[-1].info["terminated"].all()
    assert sum(step.rewards for step in steps).tolist() == [best] * env.n_agents


@pytest.mark.parametrize("action_set", ["cardinal", "rotation"])
@pytest.mark.parametrize(
    ("layout", "best"), [("search_rescue_test", 6), ("m3minimap_reduced", 17), ("m3minimap", 30)]
)
def test_the_scripted_team_earns_the_best_return(layout, best, action_set):
    env = gs.make(f"search_rescue/{layout}", action_set=action_set)
    text = "".join(env.config.layouts[0].rows)
    assert text.count("G") + 2 * text.count("Y") + 3 * text.count("R") == best
    assert_cleared(env, 0, best)


def test_the_scripted_medic_makes_way_in_a_dead_end():
    env = gs.make("search_rescue", layout=["R+  ", "##+ "], roles=["medic", None])
    assert_cleared(env, 0, 3)


@pytest.mark.parametrize(
    ("arguments", "best", "maps"),
    [
        ({}, 16, 25),
        ({"roles": None}, 16, 5),
        ({"roles": [None, "medic"], "n_purple": 2}, 20, 5),
        ({"n_agents": 1}, 10, 5),
        ({"n_agents": 32}, 16, 8),
        ({"n_green": 20, "n_yellow": 4, "n_red": 5}, 43, 5),
        ({"layout": random_layout(8, 8), "n_green": 0, "n_yellow": 1, "n_red": 3}, 11, 20),
    ],
)
def test_random_maps_can_be_cleared(arguments, best, maps):
    env = gs.make("search_rescue", **{"layout": "random"} | arguments)
    for seed in range(maps):
        assert_cleared(env, seed, best)


def test_random_maps_differ_and_have_the_promised_form():
    env = gs.make("search_rescue/random")
    states = [env.reset(seed)[0] for seed in range(300)]
    assert len({state.object_type_map.tobytes() for state in states}) == len(states)
    for state in states:
        where = {name: env.world.where(state, name) for name in env.world.ids}
        counts = [where[f"{color}_victim"].sum() for color in ("green", "yellow", "red", "purple")]
        assert counts == [4, 3, 2, 0]
        buried = where["yellow_victim"] | where["red_victim"]
        beside = [np.roll(buried, shift, axis) for shift in (-1, 1) for axis in (0, 1)]
        assert (where["rubble"] == np.any(beside, axis=0)).all()
        assert where["wall"].sum() == 48
        assert (where["wall"] == state.wall_map).all()
        assert where["empty"][tuple(state.agent_pos.T)].all()
        assert abs(state.agent_pos[0] - state.agent_pos[1]).sum() > 1


def test_random_and_fixed_layouts_mix():
    env = gs.make("search_rescue", layouts=["search_rescue_test", "random"])
    assert env.reset(0, layout_index=0)[0].agent_pos.tolist() == [[1, 1], [1, 2]]
    assert_cleared(env, 0, 6, layout_index=0)
    assert_cleared(env, 0, 16, layout_index=1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n_agents": 1, "n_red": 2}, "pass n_red=0"),
        ({"n_agents": 1, "n_red": 0, "roles": None}, "both tools"),
        ({"n_yellow": 8}, "room for 9 yellow and red"),
        ({"n_agents": 40}, "room for 36 agents"),
    ],
)
def test_a_map_that_might_be_unsolvable_is_refused(arguments, message):
    with pytest.raises(gs.ConfigError, match=message):
        gs.make("search_rescue/random", **arguments)


@pytest.mark.parametrize("side", [2, 10**9, 12.0, "12"])
def test_a_bad_room_size_is_refused(side):
    with pytest.raises(gs.LayoutError, match="whole number from 3 to 256"):
        random_layout(side, 12)


def assert_equal(actual, expected):
    gs.tree_map(lambda a, b: np.testing.assert_array_equal(a, b, strict=True), actual, expected)


def stacked(trees):
    return gs.tree_map(lambda *leaves: np.stack(leaves), *trees)


@pytest.mark.jax
def test_jax_draws_the_same_maps_and_plays_the_same_rescue():
    import jax

    env, on_jax = (gs.make("search_rescue/random", backend=name) for name in ("numpy", "jax"))
    keys = jax.vmap(jax.random.key)(np.arange(50))
    assert_equal(jax.jit(jax.vmap(on_jax.reset))(keys), stacked(map(env.reset, range(50))))
    start, actions, steps = scripted_episode(env, 0)
    before = stacked([start, *(step.state for step in steps[:-1])])
    assert_equal(jax.jit(jax.vmap(on_jax.step))(before, np.stack(actions)), stacked(steps))


@pytest.mark.slow
def test_the_scripted_policy_clears_random_maps_on_every_backend(every_backend):
    env = gs.make("search_rescue/random", backend=every_backend, n_yellow=1, n_red=1)
    result = gs.evaluate(env, "scripted", episodes=2)
    assert result.returns.tolist() == [[9, 9]] * 2
    on_numpy = gs.evaluate(gs.make(env.config, backend="numpy"), "scripted", episodes=2)
    assert result.lengths.tolist() == on_numpy.lengths.tolist()


def test_the_scripted_team_plays_as_it_always_has():
    # The pickaxe is spent before the medkit can be fetched, so the agent has to put it down.
    rows = ["########", "#T+   X#", "#      #", "#      #", "#Y    M#", "########"]
    actions = scripted_episode(gs.make("search_rescue", layout=rows, n_agents=1), 0)[1]
    assert "".join(str(action) for (action,) in actions) == "24333514314122225"


def test_pixels_show_each_role():
    envs = [
        gs.make("search_rescue", features=["pixels"], roles=[role, None])
        for role in ("medic", "engineer", None)
    ]
    assert len({env.reset(0)[1].tobytes() for env in envs}) == 3


def test_the_global_state_keeps_to_tight_bounds():
    env = gs.make("search_rescue/m3minimap_reduced")
    assert env.global_state_space.high[-1] == 1
    for step in scripted_episode(env, 0)[2]:
        assert env.global_state_space.contains(env.global_state(step.state))


def crowd(n_agents, **arguments):
    return gs.make("search_rescue", layout=random_layout(64, 64), n_agents=n_agents, **arguments)


@pytest.mark.jax
@pytest.mark.slow
def test_32_agents_on_64x64_agree_across_an_automatic_reset():
    import jax

    settings = {"auto_reset": True, "max_steps": 25, "n_green": 300, "n_red": 60}
    env, step = crowd(32, **settings), jax.jit(crowd(32, backend="jax", **settings).step)
    state, earned = env.reset(0)[0], 0
    for seed in range(40):
        result = env.step(state, actions := env.sample_actions(seed))
        assert_equal(step(state, actions), result)
        state, earned = result.state, earned + result.rewards[0]
        assert len({*map(tuple, state.agent_pos)}) == 32
    assert earned > 0


@pytest.mark.jax
@pytest.mark.slow
def test_the_program_is_no_larger_for_32_agents_than_for_8():
    import jax

    def operations(n_agents):
        env = crowd(
            n_agents, backend="jax", auto_reset=True, view_rotation=True, view_occlusion=True
        )
        states, _ = jax.eval_shape(jax.vmap(env.reset), np.zeros((4, 2), np.uint32))
        program = jax.jit(jax.vmap(env.step)).lower(states, np.zeros((4, n_agents), np.int32))
        return program.as_text().count("stablehlo.")

    assert 0 < operations(32) <= 1.05 * operations(8)


@pytest.mark.slow
@pytest.mark.jax
def test_the_kit_passes_on_random_maps_with_a_turning_occluded_view():
    view = {"view_rotation": True, "view_occlusion": True}
    results = testing.check("search_rescue/random", episodes=1, max_steps=40, **view)
    assert len(results) == len(testing.CHECKS)


@pytest.mark.parametrize(
    ("gap", "roles", "is_shut"),
    [("#", None, True), ("D", None, True), ("X", None, True), ("X", ["engineer", None], False)],
)
def test_nothing_is_scattered_where_the_team_cannot_go(gap, roles, is_shut):
    rows = ["##########", "#     #  #", f"#     {gap}  #", "#     #  #", "##########"]
    env = gs.make("search_rescue", layout=rows, n_green=2, roles=roles)
    states = [env.reset(seed)[0] for seed in range(20)]
    victims = [np.argwhere(env.world.where(state, "green_victim")) for state in states]
    assert np.shape(victims) == (20, 2, 2)
    for places in (victims, [state.agent_pos for state in states]):
        assert (np.array(places)[..., 1].max() < 6) == is_shut


def test_a_map_s_own_victim_must_be_in_reach_of_the_scattered_team():
    rows = ["#########", "#    # G#", "#    #  #", "#########"]
    with pytest.raises(gs.LayoutError, match=r"row 1, column 7.*walled off"):
        gs.make("search_rescue", layout=rows, n_green=1)

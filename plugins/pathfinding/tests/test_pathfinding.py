"""Starts, goals, settings, the planner, and the largest world."""

from collections import Counter

import gridscope as gs
import numpy as np
import pytest
from gridscope_pathfinding import metrics
from pathfinding_peer import COLLISIONS, MODES
from small_grids import stepper
from stepping import assert_same

NOOP, UP, DOWN, LEFT, RIGHT = range(5)


def make(**settings):
    return gs.make("pathfinding", **{"backend": "numpy"} | settings)


def tasks(env, seed=0, **choices):
    state, _ = env.reset(seed, **choices)
    return state.wall_map.tolist(), state.agent_pos.tolist(), state.target_pos.tolist()


def test_letters_numbers_and_cells_give_one_task():
    cells = {"agents_xy": [[1, 2], [0, 0]], "targets_xy": np.array([[0, 2], [1, 0]])}
    rows, lettered = [[0, 1, 0], [0, 0, 0]], "\n  b#A\n  B.a\n"
    for settings in (
        {"map": lettered},
        {"map": "b#A B.a"},
        {"layout": lettered.split()},
        {"map": rows, **cells},
        {"layout": np.array(rows, bool), **cells},
        {"map": [[1, 1, 1], [1, 0, 1]], **cells},
    ):
        env = make(**settings)
        assert tasks(env) == (rows, [[1, 2], [0, 0]], [[0, 2], [1, 0]])
        assert tasks(gs.make(gs.Config.from_json(env.config.to_json()))) == tasks(env)


def test_each_layout_has_its_own_tasks_and_rim():
    env = make(layouts=["a.A", "A.\n.a\n.."], obs_radius=3)
    for index, text in enumerate(["a.A", "A. .a .."]):
        alone = make(map=text, obs_radius=3)
        assert env.reset(0, layout_index=index)[1].tolist() == alone.reset(0)[1].tolist()


def test_drawn_goals_are_distinct_and_can_be_reached():
    env = make(height=9, width=14, density=0.45, num_agents=16)
    for seed in range(20):
        state, _ = env.reset(seed)
        assert len({*map(tuple, [*state.agent_pos, *state.target_pos])}) == 32
        regions = env.world.regions(~state.wall_map)
        assert not state.wall_map[*state.agent_pos.T].any()
        assert regions[*state.agent_pos.T].tolist() == regions[*state.target_pos.T].tolist()


def test_a_map_that_turns_out_too_full_is_an_error():
    with pytest.raises(gs.StepError, match="goals of 1 agents, not 2"):
        make(map="...#.#.", num_agents=2).reset(0)


@pytest.mark.parametrize("settings", [{}, {"map": "@@@.\n$$$.", "num_agents": 2}])
def test_the_seed_option_repeats_one_episode(settings):
    assert tasks(make(**settings), 0) != tasks(make(**settings), 1)
    env = make(seed=2**40, **settings)
    assert_same(env.reset(0), env.reset(1))
    assert tasks(env) != tasks(make(seed=3, **settings))


@pytest.mark.parametrize(
    ("settings", "columns"),
    [
        ({"map": "aA..#.."}, {0, 2, 3}),
        ({"map": "aA..#..", "possible_targets_xy": [[0, 1], [0, 2], [0, 6]]}, {2, 6}),
        ({"map": "aA..#..", "possible_targets_xy": [[0, 2], [0, 3]]}, {2, 3}),
    ],
)
def test_the_next_goal_is_any_other_cell_alike(settings, columns):
    env = make(on_target="restart", **settings)
    state, _ = env.reset(0)
    steps = (env.step(state.replace(rng_key=[0, lot]), [RIGHT]) for lot in range(300))
    drawn = Counter(int(step.state.target_pos[0, 1]) for step in steps)
    assert drawn.keys() == columns
    assert min(drawn.values()) > 0.75 * 300 / len(columns)


def test_obstacles_outside_keep_their_places_beyond_the_rim():
    env = make(size=6, density=0.4, obs_radius=12, empty_outside=False, observation_type="MAPF")
    state, obs = env.reset(0)
    frame, (row, column) = obs["global_obstacles"][0], state.agent_pos[0]
    assert frame[11:19, 11:19].tolist() == np.pad(state.wall_map, 1, constant_values=1).tolist()
    assert frame[:11].mean() == pytest.approx(0.4, abs=0.1)
    assert obs["obstacles"][0].tolist() == frame[row : row + 25, column : column + 25].tolist()
    assert env.step(state, [NOOP]).obs["global_obstacles"][0].tolist() == frame.tolist()


def test_a_cost_begins_with_the_last_stay_and_survives_the_last_step():
    env = make(map="aA.\nb.B", on_target="nothing", max_episode_steps=5)
    state, _ = env.reset(0)
    for action in (RIGHT, RIGHT, LEFT, NOOP, LEFT):
        state = env.step(state, [action, NOOP]).state
    assert metrics(env, state) == {"ISR": 0, "CSR": 0, "ep_length": 5, "SoC": 8, "makespan": 5}


def test_a_vector_env_keeps_the_last_states_for_the_metrics():
    settings = {"map": "a.A", "observation_type": "POMAPF", "max_episode_steps": 2}
    envs = gs.vector_env("pathfinding", 2, autoreset_mode="next_step", **settings)
    envs.reset(seed=0)
    for _ in range(2):
        envs.step(np.array([RIGHT, NOOP]))
    assert metrics(envs.functional, envs.functional_state)["ISR"].tolist() == [1, 0]


def test_a_long_blocked_queue_stays():
    cells = [[0, column] for column in range(1024)]
    env = make(map="." * 1024, agents_xy=cells, targets_xy=cells[::-1], collision_system="soft")
    assert not env.step(env.reset(0)[0], [RIGHT] * 1024).state.events["moved"].any()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"size": 1025}, "limit of 1024"),
        ({"size": 1024, "num_agents": 4097}, "limit of 4096"),
        ({"map": np.broadcast_to(0, (10**5, 10**5))}, "limit of 1,024"),
        ({"size": 512, "num_agents": 4096, "obs_radius": 128}, "past the limit"),
        ({"size": 1024, "num_agents": 4096, "observation_type": "MAPF"}, "past the limit"),
        ({"integration": "PettingZoo"}, "gs.parallel_env"),
        ({"width": 4}, "together"),
        ({"size": 2, "num_agents": 3}, "too few for 3"),
        ({"map": [[0, 2]]}, "only 0, and 1"),
        ({"map": [[0, 0], [0]]}, "ragged"),
        ({"map": "ab.A"}, "no 'B'"),
        ({"map": "aA@"}, "both letters"),
        ({"map": "..", "layout": ".."}, "only one"),
        ({"agents_xy": [[0, 0]]}, "0 goals"),
        ({"agents_xy": [[0, 8]], "targets_xy": [[0, 0]]}, r"\[0, 8\], which is off"),
        ({"agents_xy": [[0.5, 1]], "targets_xy": [[0, 0]]}, "whole numbers"),
        ({"agents_xy": [[0, 0]] * 2, "targets_xy": [[0, 1]] * 2}, "twice"),
        ({"agents_xy": [[0, 0]], "targets_xy": [[[0, 1]]], "on_target": "restart"}, "two or more"),
        ({"map": ".#.", "possible_targets_xy": [[0, 1]]}, "an obstacle"),
        ({"layouts": ["a.A", "..."]}, "in another way"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises((gs.ConfigError, gs.LayoutError), match=message):
        make(**settings)


@pytest.mark.parametrize(("collisions", "mode"), [*zip(COLLISIONS, MODES, strict=True)])
def test_the_planner_brings_agents_home(collisions, mode):
    env = make(size=10, density=0.15, num_agents=6, collision_system=collisions, on_target=mode)
    played = gs.rollout(env, "planner", n_steps=64, record=["state"]).episode()
    found = metrics(env, played[-1])
    assert found["avg_throughput"] > 0.5 if mode == "restart" else found["CSR"] == 1


@pytest.mark.slow
@pytest.mark.native
def test_the_largest_world_is_the_same_natively():
    settings = {"size": 1024, "num_agents": 4096, "collision_system": "soft", "auto_reset": True}
    env = make(on_target="restart", max_episode_steps=2, **settings)
    (state, _), step = env.reset(0), stepper(env, "native")
    for key in range(3):
        actions = env.sample_actions(key)
        assert_same(step(state, actions), result := env.step(state, actions))
        state = result.state
    assert state.events["moved"].sum() > 2000
    assert env.render(state).shape[1] == 2048

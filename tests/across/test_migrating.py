"""The differences that docs/migrating.md states, each seen in both libraries.

That the games are otherwise the same is tested beside the kitchens.
"""

import dataclasses
import inspect
import itertools
import json
import subprocess
import sys

import gridscope as gs
import numpy as np
import pytest

kitchens = pytest.importorskip("gridscope_overcooked")
pytestmark = pytest.mark.peers

SHAPED = {"delivery": 20, "onion_in_pot": 3, "soup_in_dish": 5}
USE, WAIT = 4, 6


def cogrid(name="CrampedRoom"):
    from cogrid.envs import registry

    env = registry.make(f"Overcooked-{name}-V0")
    env.reset(seed=0)
    return env


def arrange(theirs, **fields):
    arrays = {name: np.array(values, np.int32) for name, values in fields.items()}
    theirs._env_state = dataclasses.replace(theirs._env_state, **arrays)


def test_cogrids_agents_observation_and_rewards():
    theirs, ours = cogrid(), gs.parallel_env("overcooked/cramped_room", features=["cogrid"])
    assert (theirs.possible_agents, ours.possible_agents) == ([0, 1], ["agent_0", "agent_1"])
    assert theirs.reset(seed=0)[0][0].shape == ours.reset(seed=0)[0]["agent_0"].shape == (892,)
    assert gs.make("overcooked/cramped_room").observation_space.shape == (443,)
    extra = theirs._env_state.extra_state
    assert extra["overcooked.reward_coefficients"].tolist() == list(SHAPED.values())
    assert extra["overcooked.pot_contents"].shape == (1, 3)
    assert ours.functional_state.pot_contents.shape == (1,)


def test_cogrids_functional_pair_has_another_order():
    script = """
import jax
from cogrid.envs import registry
env, key = registry.make("Overcooked-CrampedRoom-V0", backend="jax"), jax.random.key(0)
env.reset(seed=0)
obs, state, info = jax.eval_shape(env.jax_reset, key)
print(sorted(obs), len(jax.eval_shape(env.jax_step, key, state, {0: 0, 1: 1})))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.splitlines()[-1:] == ["[0, 1] 6"], done.stderr
    ours = gs.parallel_env("overcooked/cramped_room", backend="jax")
    state, obs = ours.jax_reset(0)
    assert ours.jax_step(state, [0, 1]).obs.shape == obs.shape


def test_a_process_has_one_backend_only_in_cogrid():
    from cogrid.envs import registry

    registry.make("Overcooked-CrampedRoom-V0", backend="numpy")
    with pytest.raises(RuntimeError, match="Backend already set"):
        registry.make("Overcooked-CrampedRoom-V0", backend="jax")
    envs = [gs.make("overcooked/cramped_room", backend=name) for name in ("numpy", "jax")]
    assert [env.world.backend.name for env in envs] == ["numpy", "jax"]


def test_rotating_turns_the_agent_only_here():
    plain = cogrid()
    theirs = type(plain)(plain.config | {"action_set": "rotation_actions"})
    theirs.reset(seed=0)
    ours = gs.make("overcooked/cramped_room", action_set="rotation")
    state, before = ours.reset(0)[0], theirs._env_state.agent_dir.tolist()
    for name, turn in (("rotate_left", 3), ("rotate_right", 1)):
        theirs.step(dict.fromkeys([0, 1], theirs.action_set.index(name)))
        assert theirs._env_state.agent_dir.tolist() == before
        after = ours.step(state, [ours.action_names.index(name)] * 2).state
        assert after.agent_dir.tolist() == ((state.agent_dir + turn) % 4).tolist()


def test_a_key_opens_a_door_only_here():
    theirs = cogrid()
    ours = gs.make("overcooked", layout=["CCDCC", "C+ +C", "C   C", "CCCCC"])
    key, door, toggle = ours.world.ids["key"], ours.world.ids["door"], 5
    state = ours.reset(0)[0].replace(
        agent_pos=[[1, 2], [2, 1]],
        agent_dir=[gs.DIRECTIONS.index("up")] * 2,
        agent_inv=[key, 0],
    )
    kinds = theirs._env_state.object_type_map.copy()
    kinds[0, 1] = door
    arrange(theirs, object_type_map=kinds, agent_pos=[[1, 1], [2, 1]], agent_dir=state.agent_dir)
    arrange(theirs, agent_inv=[[key], [-1]])
    assert theirs.action_set[toggle] == ours.action_names[toggle] == "toggle"
    theirs.step({0: toggle, 1: WAIT})
    assert theirs._env_state.object_state_map[0, 1] == 0
    assert ours.step(state, [toggle, WAIT]).state.object_state_map[0, 2] == 2


def test_two_onions_for_a_pots_last_place_pay_twice_only_in_cogrid():
    theirs, ours = (
        cogrid("AsymmetricAdvantages"),
        gs.make("overcooked/asymmetric_advantages", rewards=SHAPED),
    )
    row, column = np.argwhere(ours.world.layout_maps[0] == ours.world.ids["pot"])[0].tolist()
    places, onion = [[row, column - 1], [row, column + 1]], ours.world.ids["onion"]
    pots = [[row, column, ["onion"] * 2, "idle", None]]
    state = kitchens.build_state(
        ours, pos=places, dir=["right", "left"], held=["onion"] * 2, pots=pots
    )
    arrange(theirs, agent_pos=places, agent_dir=state.agent_dir, agent_inv=[[onion]] * 2)
    theirs._env_state.extra_state["overcooked.pot_contents"][0, :2] = onion
    assert theirs.step({0: USE, 1: USE})[1][0] == 6
    assert ours.step(state, [USE, USE]).rewards[0] == 3


def test_a_reset_without_a_seed_repeats_only_in_cogrid():
    def starts(env):
        return {np.stack([*env.reset()[0].values()]).tobytes() for _ in range(20)}

    assert len(starts(cogrid())) == 1 < len(starts(gs.parallel_env("overcooked/cramped_room")))


def test_an_action_out_of_range_is_an_error_only_here():
    import jax
    import jaxmarl

    key, actions = jax.random.key(0), {"agent_0": -1, "agent_1": 0}
    assert cogrid().step({0: -1, 1: WAIT})[1] == {0: 0, 1: 0}
    theirs = jaxmarl.make("overcooked")
    assert jax.jit(lambda: theirs.step_env(key, theirs.reset(key)[1], actions)[1].step)() == 1
    for scope in ("overcooked", "overcooked_v1"):
        ours = gs.make(scope)
        with pytest.raises(gs.StepError, match="Agent 0 was given action -1"):
            ours.step(ours.reset(0)[0], [-1, 0])


def test_jaxmarls_first_kitchen_has_x_before_y_and_declares_width_first():
    import jax
    import jaxmarl
    from jaxmarl.environments.overcooked import overcooked_layouts

    layout, key = overcooked_layouts["cramped_room"], jax.random.key(0)
    theirs, ours = (
        jaxmarl.make("overcooked", layout=layout),
        gs.jaxmarl_env("overcooked_v1", layout=layout),
    )
    (their_obs, their_state), (our_obs, our_state) = jax.jit(theirs.reset)(key), ours.reset(key)
    assert their_state.agent_pos[:, ::-1].tolist() == our_state.agent_pos.tolist()
    assert their_obs["agent_0"].shape == our_obs["agent_0"].shape == (4, 5, 26)
    assert ours.observation_space("agent_0").shape == (4, 5, 26)
    assert theirs.observation_space("agent_0").shape == ours.obs_shape == (5, 4, 26)


def places_after(places, actions):
    """Return where agents end: in CoGrid for each order of priority, and here for 300 seeds."""
    from cogrid.core.pipeline.movement import move_agents

    env, count = gs.make("overcooked/cramped_room", n_agents=len(places)), len(places)
    walls = (env.world.layout_maps[0] != env.world.ids["empty"]).astype(np.int32)
    arrays = [*map(np.array, (places, [0] * count, actions, walls, walls * 0, [1]))]
    orders = map(np.array, itertools.permutations(range(count)))
    states = (kitchens.build_state(env, env.reset(seed)[0], pos=places) for seed in range(300))
    return (
        [move_agents(*arrays, order, "cardinal")[0].tolist() for order in orders],
        [env.step(state, actions).state.agent_pos.tolist() for state in states],
    )


def test_two_agents_share_a_cell_only_in_cogrid():
    both = places_after([[1, 1], [1, 2], [2, 1], [2, 2]], [3, 1, 0, 1])
    assert [min(len({*map(tuple, end)}) for end in ends) for ends in both] == [3, 4]


def test_a_blocked_agent_keeps_another_out_of_a_vacated_cell_only_in_cogrid():
    """Two want the cell that a third leaves. It should stay empty only if that one moves last."""
    both = places_after([[1, 1], [1, 2], [2, 2]], [3, 3, 0])
    theirs, ours = (np.mean([[1, 2] not in end for end in ends]) for ends in both)
    assert theirs >= 1 / 2
    assert ours == pytest.approx(1 / 3, abs=0.08)


def test_plating_a_soup_as_it_becomes_ready_is_paid_only_here():
    from cogrid.core.objects import object_to_idx

    theirs, ours = cogrid(), gs.make("overcooked/cramped_room", rewards=SHAPED)
    places = [[1, 2], [2, 1]]
    ids = {name: object_to_idx(name, "overcooked") for name in ("plate", "onion", "onion_soup")}
    pots = [[0, 2, ["onion"] * 3, "cooking", 1]]
    state = kitchens.build_state(ours, pos=places, dir=["up"] * 2, held=["plate", None], pots=pots)
    arrange(theirs, agent_pos=places, agent_dir=state.agent_dir, agent_inv=[[ids["plate"]], [-1]])
    extra = theirs._env_state.extra_state
    extra["overcooked.pot_contents"][0], extra["overcooked.pot_timer"][0] = ids["onion"], 1
    assert theirs.step({0: USE, 1: WAIT})[1][0] == 0
    assert theirs._env_state.agent_inv[0, 0] == ids["onion_soup"]
    assert ours.step(state, [USE, WAIT]).rewards[0] == 5


def test_a_delivered_soup_stays_on_the_delivery_zone_only_in_cogrid():
    theirs, ours = cogrid(), gs.make("overcooked/cramped_room")
    places, soup = [[2, 3], [2, 1]], ours.world.ids["onion_soup"]
    state = kitchens.build_state(ours, pos=places, dir=["down"] * 2, held=["onion_soup", None])
    arrange(theirs, agent_pos=places, agent_dir=state.agent_dir, agent_inv=[[soup], [-1]])
    assert theirs.step({0: USE, 1: WAIT})[1][0] == 20
    assert theirs._env_state.object_state_map[3, 3] == soup
    after = kitchens.describe_state(ours, ours.step(state, [USE, WAIT]).state)
    assert (after["held"], after["items"]) == ([None, None], [])


@pytest.mark.parametrize("row", ["OA?AO", "OA A"])
def test_an_unknown_letter_or_a_short_row_is_floor_only_in_jaxmarl(row):
    from jaxmarl.environments.overcooked.layouts import layout_grid_to_dict

    rows = ["WWPWW", row, "W   W", "WBWXW"]
    walls = layout_grid_to_dict("\n".join(rows))["wall_idx"].tolist()
    assert (7 if "?" in row else 9) not in walls
    with pytest.raises(gs.LayoutError):
        gs.jaxmarl_env("overcooked", layout=rows)


def test_an_item_put_over_the_edge_vanishes_only_in_jaxmarl():
    import jax
    import jaxmarl
    from jaxmarl.environments.overcooked.layouts import layout_grid_to_dict

    layout, key = layout_grid_to_dict("WW AW\nWA OW\nWPBXW"), jax.random.key(0)
    envs = jaxmarl.make("overcooked", layout=layout), gs.jaxmarl_env("overcooked", layout=layout)
    shown = []
    for env in envs:
        (_, state), step = jax.jit(env.reset)(key), jax.jit(env.step_env)
        # The first cook takes an onion from below, faces the open edge, and puts it down.
        for action in (1, 5, 0, 5):
            obs, state, *_ = step(key, state, {"agent_0": action, "agent_1": 4})
            shown.append(int(obs["agent_0"][..., 23].sum()))
    assert shown == [0, 1, 1, 0, 0, 1, 1, 1]


def test_overcooked_v2_takes_jaxmarls_layouts_and_all_its_keywords_but_three():
    from jaxmarl.environments.overcooked_v2 import OvercookedV2, overcooked_v2_layouts

    keywords = {n: p.default for n, p in inspect.signature(OvercookedV2).parameters.items()}
    for name in ("observation_type", "initial_state_buffer", "force_path_planning"):
        with pytest.raises(gs.ConfigError, match=name):
            gs.jaxmarl_env("overcooked_v2", **{name: keywords.pop(name)})
    keywords["layout"] = overcooked_v2_layouts["grounded_coord_ring"]
    envs = OvercookedV2(**keywords), gs.jaxmarl_env("overcooked_v2", **keywords)
    assert len({tuple(env.observation_space("agent_0").shape) for env in envs}) == 1


OVERCOOKED_AI = """
import json, shutil, sys
import numpy as np
from overcooked_ai_py.mdp.actions import Action
from overcooked_ai_py.mdp.overcooked_env import OvercookedEnv
from overcooked_ai_py.mdp.overcooked_mdp import OvercookedGridworld
from overcooked_ai_py.static import LAYOUTS_DIR

rules, plan, steps = OvercookedGridworld.from_layout_name("cramped_room"), json.load(sys.stdin), []
env = OvercookedEnv.from_mdp(rules, horizon=len(plan), info_level=0)
env._mp = type("NoPlanner", (), {})()
for actions in plan:
    state, reward, done, info = env.step([Action.ALL_ACTIONS[number] for number in actions])
    obs = np.array(rules.lossless_state_encoding(state, len(plan))).tolist()
    steps.append([state.player_positions, obs, reward, info["shaped_r_by_agent"], done])
shutil.copy(f"{LAYOUTS_DIR}/cramped_room.layout", "my.layout")
print(json.dumps(steps))
"""


def test_each_row_of_the_table_for_overcooked_ai(tmp_path):
    """Release 1.1.0 ignores `old_dynamics`, so the replay of the human games tests that row."""
    env = gs.make("overcooked_ai/cramped_room", max_steps=80)
    plan = gs.rollout(env, "greedy", n_envs=1, n_steps=80, record=["actions"]).trajectory["actions"]
    plan = plan[:, 0].tolist()
    state, ours = env.reset(0)[0], []
    for actions in plan:
        state, obs, rewards, done, info = env.step(state, actions)
        assert rewards[0] == rewards[1]
        arrays = state.agent_pos[:, ::-1], obs, rewards[0], info["reward_terms"]["shaping"], done
        ours.append([array.tolist() for array in arrays])
    # It needs NumPy 1, and the dependencies that this project's settings leave out.
    packages = [f"--with={name}" for name in ("overcooked-ai==1.1.0", "numpy<2", "scipy")]
    command = [
        "uv",
        "run",
        "--isolated",
        "--no-project",
        "--python=3.11",
        *packages,
        "python",
        "-c",
    ]
    found = subprocess.check_output(
        [*command, OVERCOOKED_AI], input=json.dumps(plan), text=True, cwd=tmp_path
    )
    assert json.loads(found.splitlines()[-1]) == ours
    assert sum(step[2] for step in ours) >= 20
    from_file = gs.make("overcooked_ai", layout=tmp_path / "my.layout", max_steps=80)
    state = from_file.reset(0)[0]
    for actions, step in zip(plan, ours, strict=True):
        state, obs, *_ = from_file.step(state, actions)
        assert obs.tolist() == step[1]

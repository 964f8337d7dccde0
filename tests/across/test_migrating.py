"""The differences that docs/migrating.md states, each seen in both libraries.

That the games are otherwise the same is tested beside the kitchens.
"""

import dataclasses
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

"""A trained policy's file: it plays anywhere, knows its env, and is refused when damaged."""

import json
import subprocess
import sys
from pathlib import Path

import gridscope as gs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

# Written by `gridscope train overcooked_ai/cramped_room --set old_dynamics=true --recurrent
# --width 24 --learning-rate 0.003 --steps 800000`. It must always load, so never rewrite it.
FIXTURE = Path(__file__).with_name("policies") / "cramped_room_v1.npz"
MADE_FOR = "overcooked_ai/cramped_room"
MOVED_POT = {"layout": "XPXXX\nO 2 O\nX1  X\nXDXSX", "start_all_orders": [["onion"] * 3]}


def kitchen(id=MADE_FOR, **changes):
    return gs.make(id, **{"old_dynamics": True, "max_steps": 150} | changes)


def rewritten(path, header=None, **changes):
    with np.load(FIXTURE) as file:
        arrays = dict(file) | changes
    text = json.dumps(json.loads(arrays["header"].tobytes()) | (header or {}))
    arrays["header"] = np.frombuffer(text.encode(), np.uint8)
    np.savez(path, **{name: array for name, array in arrays.items() if array is not None})
    return path


def test_the_stored_policy_cooks_where_neither_jax_nor_the_trainer_can_be_imported():
    program = """
import sys
sys.modules.update(dict.fromkeys(["jax", "equinox", "optax", "gridscope_train"]))
import gridscope as gs
env = gs.make(gs.TrainedPolicy.load(sys.argv[1]).config)
assert gs.rollout(env, sys.argv[1]).mean_return[0] >= 140
"""
    subprocess.run([sys.executable, "-c", program, FIXTURE], check=True, capture_output=True)


@pytest.mark.jax
@pytest.mark.slow
def test_it_takes_the_same_actions_on_jax():
    numpy, jax = (
        gs.rollout(kitchen(backend=backend), FIXTURE, n_steps=60, record=["actions"])
        for backend in ("numpy", "jax")
    )
    np.testing.assert_array_equal(numpy.trajectory["actions"], jax.trajectory["actions"])


def test_a_saved_copy_is_the_same_and_its_folder_is_a_policy(tmp_path):
    policy = gs.TrainedPolicy.load(FIXTURE)
    gs.TrainedPolicy(kitchen(), policy.network, {"by": "me"}).save(tmp_path)
    assert gs.TrainedPolicy.load(tmp_path).notes == {"by": "me"}
    first, second = (
        gs.rollout(kitchen(), [path, "idle"], n_steps=30, record=["actions"]).trajectory["actions"]
        for path in (FIXTURE, str(tmp_path))
    )
    np.testing.assert_array_equal(first, second)


def test_actions_are_drawn_by_their_logits_and_never_from_those_masked():
    world, chances = kitchen().world, np.float32([0.5, 0.2, 0.2, 0.1])
    logits = gs.PolicyNetwork.masked(np.tile(np.log(chances), (4000, 1)), np.arange(4) != 1)
    drawn = gs.PolicyNetwork.sample(world, logits, np.uint32([1, 2]))
    assert 1 not in drawn
    np.testing.assert_allclose(np.bincount(drawn) / 4000, [0.625, 0, 0.25, 0.125], atol=0.03)


@pytest.mark.jax
@pytest.mark.parametrize("msg_bits", [0, 2])
def test_a_default_envs_world_draws_the_same_actions_inside_a_trace(msg_bits):
    jax = pytest.importorskip("jax")
    env, key = gs.make("warehouse/tiny-2ag", msg_bits=msg_bits), np.uint32([1, 2])
    n_logits = env.action_mask(env.reset(0)[0]).shape[1]
    logits = np.random.default_rng(0).normal(size=(20, n_logits)).astype(np.float32)
    traced = jax.jit(lambda *given: gs.PolicyNetwork.sample(env.world, *given))(logits, key)
    np.testing.assert_array_equal(traced, gs.PolicyNetwork.sample(env.world, logits, key))


def test_a_deterministic_policy_ignores_the_seed():
    def actions(policy, seed):
        played = gs.rollout(kitchen(), policy, n_steps=40, seed=seed, record=["actions"])
        return played.trajectory["actions"].tolist()

    assert actions(FIXTURE, 0) != actions(FIXTURE, 1)
    assert actions(f"{FIXTURE}:deterministic=true", 0) == actions(
        f"{FIXTURE}:deterministic=true", 1
    )
    with pytest.raises(gs.ConfigError, match="Did you mean 'transfer'"):
        actions(f"{FIXTURE}:transfers=true", 0)


@pytest.mark.parametrize(
    "changes",
    [{"max_steps": 7}, {"rewards": {"shaping": 2}}, {"auto_reset": True, "checks": False}],
)
def test_the_time_limit_and_the_rewards_do_not_make_another_env(changes):
    gs.TrainedPolicy.load(FIXTURE).check(kitchen(**changes))


@pytest.mark.parametrize(
    ("make", "message", "transfers"),
    [
        (lambda: gs.make("search_rescue"), "with scope 'overcooked_ai'", False),
        (lambda: kitchen("overcooked_ai/coordination_ring"), "observation shape", False),
        (lambda: kitchen(features=["jaxmarl_v1"]), "with features", False),
        (lambda: kitchen(old_dynamics=False), "old_dynamics True, and this env has False", True),
        (lambda: kitchen("overcooked_ai", **MOVED_POT), "never saw", True),
    ],
)
def test_a_wrong_env_is_refused_with_what_differs(make, message, transfers):
    env = make()
    with pytest.raises(gs.ConfigError, match=f"made for {MADE_FOR}.*{message}") as error:
        gs.rollout(env, FIXTURE, n_steps=1)
    assert ("transfer=true" in str(error.value)) == transfers
    if transfers:
        gs.rollout(env, f"{FIXTURE}:transfer=true", n_steps=1)
    else:
        with pytest.raises(gs.ConfigError, match=message):
            gs.rollout(env, f"{FIXTURE}:transfer=true", n_steps=1)


def test_a_policy_of_several_layouts_plays_each_of_them():
    layouts = ["coordination_ring", "forced_coordination"]
    both = kitchen("overcooked_ai", layouts=layouts)
    policy = gs.TrainedPolicy(both, gs.TrainedPolicy.load(FIXTURE).network)
    for name in layouts:
        policy.check(kitchen(f"overcooked_ai/{name}"))
    with pytest.raises(
        gs.ConfigError, match="never saw the map of the layout 'forced_coordination'"
    ):
        gs.TrainedPolicy(kitchen(f"overcooked_ai/{layouts[0]}"), policy.network).check(both)


def trained_on(env):
    network = gs.TrainedPolicy.load(FIXTURE).network
    n_actions = len(env.action_names)
    last = {"output": np.zeros((24, n_actions)), "output_bias": np.zeros(n_actions)}
    weights = network.weights | gs.tree_map(np.float32, last)
    return gs.TrainedPolicy(env, network.replace(entry=0 * network.entry, weights=weights))


def test_a_training_layout_that_is_observed_otherwise_alone_is_refused():
    layouts = ["coordination_ring", "asymmetric_advantages"]
    policy = trained_on(gs.make("overcooked", layouts=layouts))
    alone = gs.make("overcooked/coordination_ring")
    with pytest.raises(gs.ConfigError, match="'coordination_ring' is observed otherwise"):
        policy.check(alone)
    policy.check(alone, transfer=True)
    policy.check(gs.make("overcooked", layouts=layouts, layout_weights=[1, 0]))
    policy.check(gs.make("overcooked", layouts=layouts[::-1], max_steps=3))


def start_state(**more):
    players = [{"position": [x, 1], "orientation": [0, 1]} for x in (1, 2)]
    return {"players": players, "objects": [], **more}


@pytest.mark.parametrize(
    "start",
    [
        {"random_reset": True},
        {"random_agent_positions": True},
        {"start_state": start_state()},
        {"start_state": start_state(all_orders=[{"ingredients": ["onion"] * 3}], bonus_orders=[])},
    ],
)
def test_another_start_does_not_make_another_env(start):
    gs.TrainedPolicy.load(FIXTURE).check(kitchen(**start))
    trained_on(kitchen(**start)).check(kitchen())


@pytest.mark.parametrize("scope", ["overcooked_ai", "overcooked_v1", "overcooked_v2"])
def test_a_policy_from_random_starts_in_several_layouts_fits_each(scope):
    names = [layout.name for layout in gs.make(scope).definition.layouts]
    layouts = [name for name in names if name.startswith(("coord", "forced"))][:2]
    policy = trained_on(gs.make(scope, layouts=layouts, random_reset=True, layout_weights=[1, 2]))
    policy.check(gs.make(scope, layout=layouts[1]))


def test_the_orders_of_a_start_state_outlast_the_start():
    tomatoes = kitchen(start_state=start_state(all_orders=[{"ingredients": ["tomato"] * 3}]))
    with pytest.raises(gs.ConfigError, match=r"start_all_orders .*onion.* has .*tomato"):
        gs.TrainedPolicy.load(FIXTURE).check(tomatoes)


def test_padding_does_not_matter_to_a_policy_that_sees_only_a_window(every_backend, tmp_path):
    trained_on(gs.make("search_rescue", layouts=["random", "m3minimap"])).save(tmp_path)
    env = gs.make("search_rescue/random", max_steps=2, backend=every_backend)
    assert gs.evaluate(env, tmp_path, episodes=1).lengths == [2]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"header": {"format_version": 2}}, "version 2, which is newer"),
        ({"header": {"format": "other"}}, "its format is 'other'"),
        ({"header": {"config": {}}}, "not a config"),
        ({"header": {"observation_shape": [3]}}, "past the end"),
        ({"span": None}, "it has no 'span'"),
        ({"gate_bias": None}, "its weights are"),
        ({"output_bias": np.zeros(5, np.float32)}, r"must be float32 of shape \(6,\)"),
        ({"output_bias": np.full(6, np.nan, np.float32)}, "NaN"),
        ({"output_bias": np.array([print])}, "allow_pickle"),
    ],
)
def test_a_file_that_contradicts_itself_is_refused(changes, message, tmp_path):
    with pytest.raises(gs.CheckpointError, match=message):
        gs.TrainedPolicy.load(rewritten(tmp_path / "odd.npz", **changes))


@given(place=st.floats(0, 1, exclude_max=True), flip=st.integers(0, 255))
def test_a_damaged_file_is_refused_or_unchanged(place, flip, tmp_path_factory):
    data, path = bytearray(FIXTURE.read_bytes()), tmp_path_factory.getbasetemp() / "damaged.npz"
    index = int(place * len(data))
    data[index] ^= flip
    path.write_bytes(data if flip else data[:index])
    try:
        found = gs.TrainedPolicy.load(path).network
    except gs.CheckpointError:
        return
    gs.tree_map(np.testing.assert_array_equal, found, gs.TrainedPolicy.load(FIXTURE).network)


def test_mistaken_arguments_are_refused(tmp_path):
    policy = gs.TrainedPolicy.load(FIXTURE)
    for call, message in [
        (lambda: gs.TrainedPolicy.load(tmp_path), "There is no trained policy"),
        (lambda: gs.TrainedPolicy.load(3), "not the path"),
        (lambda: gs.TrainedPolicy(policy.network, kitchen()), "takes an env"),
        (lambda: gs.TrainedPolicy(gs.make("search_rescue"), policy.network), "not a policy for"),
        (lambda: gs.TrainedPolicy(kitchen(), policy.network, {"f": print}), "not JSON"),
        (lambda: policy.check(MADE_FOR), "takes an env"),
        (lambda: policy.save(tmp_path / "no" / "file"), "cannot be written"),
    ]:
        with pytest.raises(gs.GridscopeError, match=message):
            call()

"""Pickles and exported JAX programs name classes by their modules, and outlive a move of those."""

import pickle
from pathlib import Path

import gridscope as gs
import pytest
from stepping import assert_same

HERE = Path(__file__).parent


def test_an_env_and_a_state_that_version_0_2_pickled_continue_exactly():
    stored = pickle.loads((HERE / "pickles" / "overcooked.v1.pickle").read_bytes())
    env = stored["env"]
    assert (
        env.config
        == stored["config"]
        == gs.make("overcooked", backend="numpy", max_steps=20).config
    )
    assert_same(env.step(stored["step"].state, env.sample_actions(1)), stored["next"])


@pytest.mark.jax
def test_exported_programs_name_our_classes_as_version_0_2_did():
    import jax

    env = gs.make("overcooked")
    step = env.step(env.reset(0)[0], env.sample_actions(0))
    network = gs.TrainedPolicy.load(HERE / "policies" / "cramped_room_v1.npz").network
    data = jax.export.export(jax.jit(lambda *trees: trees))(step, network).serialize()
    assert b"gridscope.engine.results.Step" in data
    assert b"gridscope.policies.trained.network.PolicyNetwork" in data

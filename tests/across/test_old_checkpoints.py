"""Released checkpoints, from scripts/make_checkpoint_fixtures.py, must always continue exactly."""

from pathlib import Path

import gridscope as gs
import numpy as np
import pytest
from gridscope.arrays.tree import named_leaves
from stepping import assert_same

FOLDER = Path(__file__).parent / "checkpoints"
KITCHENS = ["overcooked", "overcooked_ai", "overcooked_v1", "overcooked_v2"]
SCOPES = [*KITCHENS, "search_rescue", "arc", "foraging", "warehouse", "pathfinding"]
CHANGED_DEFAULTS = ["foraging-walls", "search_rescue-rooms", "warehouse-team", "overcooked_ai-2019"]


@pytest.mark.parametrize("scope", [*SCOPES, "pathfinding-lettered", *CHANGED_DEFAULTS])
def test_a_version_1_file_continues_exactly(scope):
    run = gs.load(FOLDER / f"{scope}.v1.ckpt")
    state = run.state
    assert run.extra["steps"]["done"].any()
    for time in range(run.hyperparameters["steps"]):
        wanted = gs.tree_map(lambda values, time=time: values[time], run.extra["steps"])
        state, obs, rewards, done, _ = run.env.step(state, wanted.pop("actions"))
        found = {"rewards": rewards, "done": done, "obs_sum": obs.sum(dtype=np.float64)}
        assert_same(found, wanted)
    assert_same(obs, run.extra["last_obs"])
    leaves = dict(named_leaves(state))
    for name, leaf in run.extra["last_state"].items():
        np.testing.assert_allclose(
            leaves[name], leaf, rtol=0, atol=1e-5 * (leaf.dtype.kind == "f"), err_msg=name
        )


@pytest.mark.jax
@pytest.mark.parametrize("scope", SCOPES)
def test_a_version_1_file_passes_through_jax_unchanged(scope, tmp_path):
    original = gs.load(FOLDER / f"{scope}.v1.ckpt")
    on_jax = gs.load(FOLDER / f"{scope}.v1.ckpt", backend="jax")
    assert_same(on_jax.state, original.state)
    gs.save(tmp_path / "copy", on_jax.env, on_jax.state)
    back = gs.load(tmp_path / "copy", backend="numpy")
    assert (back.env, back.state.world_id) == (original.env, on_jax.state.world_id)
    assert_same(back.state, original.state)

"""The adapters on real scopes: Gymnasium's checker, and structured actions."""

import gridscope as gs
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from stepping import assert_same

kitchens = pytest.importorskip("gridscope_overcooked")
arc = pytest.importorskip("gridscope_arc")

SMALL_ARC = {
    "tasks": {
        "flip": {split: [{"input": [[1, 2]], "output": [[2, 1]]}] for split in ("train", "test")}
    }
}
FLIP, SUBMIT = 26, 34


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("id", "settings"),
    [
        *(("arc", {"selection_format": form}) for form in ("point", "bbox", "mask", "flat")),
        ("overcooked", {"layout": ["CUC", "O+=", "C@C"]}),
    ],
)
def test_one_agent_scopes_pass_gymnasiums_checker(id, settings, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    check_env(gs.gymnasium_env(id, **settings))


@pytest.mark.parametrize("form", ["point", "bbox", "mask", "flat"])
@pytest.mark.parametrize("agent_axis", [False, True])
def test_a_vector_env_takes_its_own_samples(form, agent_axis):
    envs = gs.vector_env("arc", 2, selection_format=form, agent_axis=agent_axis)
    envs.reset(seed=0)
    envs.action_space.seed(0)
    assert all(envs.step(envs.action_space.sample())[0] in envs.observation_space for _ in range(3))


def test_a_vector_env_takes_structured_actions(backend):
    envs = gs.vector_env("arc", 2, backend=backend, **SMALL_ARC)
    envs.reset(seed=0)
    box = [0, 0], [0, 0], [0, 0], [1, 1]
    with pytest.raises(gs.StepError, match=r"At batch index 1: .*35"):
        envs.step(([FLIP, 35], *box))
    with pytest.raises(gs.StepError, match="tuple of 5 arrays"):
        envs.step(np.zeros((2, 5), int))
    obs, _, terminated, _, info = envs.step(arc.BboxAction([FLIP, SUBMIT], *box))
    assert obs[1, 0, :3].tolist() == [1, 2, -1]
    assert terminated[1]
    assert info["reward_terms/similarity"][0] > 0


@pytest.mark.jax
def test_jaxmarls_interface_takes_structured_actions():
    import jax

    env, key = gs.jaxmarl_env("arc", **SMALL_ARC), jax.random.key(0)
    _, state = env.reset(key)
    assert env.step_env(key, state, {"agent_0": (FLIP, 0, 0, 0, 1)})[0]["agent_0"][0, 0] == 2
    traced = jax.eval_shape(
        lambda key: env.step_env(key, state, {"agent_0": env.action_space().sample(key)}), key
    )
    assert traced[0]["agent_0"].shape == env.observation_space().shape


@pytest.mark.jax
@pytest.mark.filterwarnings("error")
def test_jaxmarls_name_means_its_game_and_the_other_stays_reachable():
    def scope(id, **settings):
        return gs.jaxmarl_env(id, **settings).functional.config.scope

    assert scope("overcooked", layout="coord_ring", random_reset=True) == "overcooked_v1"
    assert scope("overcooked/cramped_room") == "overcooked_v1"
    assert scope(gs.make("overcooked")) == scope("gridscope-overcooked:overcooked") == "overcooked"
    with pytest.raises(gs.ConfigError, match=r"means 'overcooked_v1' here.*gs\.make\('overcooked'"):
        scope("overcooked", features=["cogrid"])


@pytest.mark.jax
@pytest.mark.slow
def test_a_packed_field_is_still_the_states_own_array(tmp_path):
    import jax

    env = gs.jaxmarl_env("overcooked_v2/demo_cook_simple")
    plain = gs.make(env.functional.config, backend="numpy")
    state, wanted = env.reset(jax.random.key(0))[1], plain.reset(0)[0]
    assert state.recipe == jax.numpy.asarray(3 * (4 << 2 * wanted.recipe[0]))
    assert (state.recipe == wanted.recipe).all()
    assert (state.recipe + 1).tolist() == (wanted.recipe + 1).tolist()
    assert kitchens.describe_state(env.functional, state) == kitchens.describe_state(plain, wanted)
    assert_same(env.functional.step(state, [0, 1]), plain.step(wanted, [0, 1]))
    gs.save(tmp_path / "run.ckpt", env.functional, state)
    assert_same(gs.load(tmp_path / "run.ckpt").state, wanted)

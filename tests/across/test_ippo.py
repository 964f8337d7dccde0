"""The training example: its targets on a toy scope, and a short run that is stopped and resumed."""

import csv
import importlib.util
import json
import sys
from pathlib import Path

import gridscope as gs
import numpy as np
import pytest
import toy_scopes
from PIL import Image
from running import assert_same

pytestmark = pytest.mark.jax


@pytest.fixture(scope="module")
def ippo():
    pytest.importorskip("optax")
    pytest.importorskip("matplotlib")
    path = Path(__file__).parents[2] / "examples" / "ippo.py"
    spec = importlib.util.spec_from_file_location("ippo", path)
    sys.modules["ippo"] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture(scope="module")
def batch(ippo):
    """Six steps of two agents that always add, with a value of 10 for each point of the total.

    The first reaches the goal in two steps. The second is cut off after four, at a total of 4.
    """
    import jax

    settings = {"n_agents": 2, "max_steps": 4, "rewards": {"added": 0}, "auto_reset": True}
    env = gs.make("tally", backend="jax", plugins=[toy_scopes], checks=False, **settings)
    on_numpy = gs.make(env.config, backend="numpy")
    state = on_numpy.reset(0)[0].replace(total=[3, 0])
    envs = ippo.Envs(gs.tree_map(lambda leaf: leaf[None], state), np.zeros(1, np.float32))

    def network(inputs):
        certain = jax.numpy.broadcast_to(np.float32([-99, 0]), (*inputs.shape[:-1], 2))
        return certain, 10 * inputs[..., 0]

    encoder = ippo.Encoder(np.array([0]), np.array([False]), np.zeros(1), np.ones(1), np.float32(1))
    learner = ippo.Learner(encoder, network, None, 0)
    settings = ippo.Settings(horizon=6, discount=0.5)
    collect = jax.jit(lambda envs: ippo.collect(env, settings, learner, envs, 2, jax.random.key(0)))
    return gs.tree_map(lambda leaf: np.asarray(leaf)[:, 0], collect(envs)[1])


def test_only_a_time_limit_is_bootstrapped_and_from_the_final_observation(ippo, batch):
    assert batch.rewards[:4].T.tolist() == [[1, 1, 0, 0], [1, 1, 1, 1 + 0.5 * 40]]
    settings = ippo.Settings(discount=0.5, trace_decay=1)
    targets = ippo.estimate_advantages(settings, batch, np.float32([99, 99])) + batch.values
    assert targets[:2, 0].tolist() == [1.5, 1]
    assert targets[:4, 1].tolist() == [4.375, 6.75, 11.5, 21]


def test_a_finished_agent_does_not_count_in_the_loss(ippo, batch):
    import jax

    assert batch.active[:5].T.tolist() == [[1, 1, 0, 0, 1], [1, 1, 1, 1, 1]]

    @jax.jit
    def loss(advantages):
        def network(inputs):
            return np.full((6, 2, 2), np.log(0.5)), inputs[..., 0]

        return ippo.loss(network, ippo.Settings(), batch, advantages, 0.1)

    advantages = np.arange(12.0).reshape(6, 2)
    assert loss(np.where(batch.active, advantages, 1000)) == loss(advantages)
    assert loss(np.where(batch.active, advantages + 1, advantages)) != loss(advantages)


def test_the_inputs_tell_apart_whatever_random_play_saw(ippo, monkeypatch):
    monkeypatch.setattr(ippo, "SURVEYED_VALUES", 1)
    env = gs.make("search_rescue", view_radius=1, max_steps=200, auto_reset=True)
    seen = gs.rollout(env, record="obs").trajectory["obs"]
    distinct = np.unique(seen.reshape(-1, *seen.shape[3:]), axis=0)
    inputs = np.asarray(ippo.survey(env)(distinct))
    assert len(np.unique(inputs, axis=0)) == len(distinct) > 20
    assert (inputs.min(), inputs.max()) == (0, 1)


@pytest.mark.slow
def test_a_resumed_run_ends_as_an_unbroken_one_does(ippo, tmp_path):
    tiny = "--set max_steps=10 --steps 240 --n-envs 4 --horizon 15 --minibatches 2 --width 8"
    whole, broken = tmp_path / "whole", tmp_path / "broken"

    def curve(folder):
        with (folder / "curve.csv").open() as file:
            return [(row["steps"], row["episodes"]) for row in csv.DictReader(file)]

    ippo.main([*tiny.split(), "--out", str(broken), "--minutes", "0"])
    assert curve(broken) == [("60", "4")]
    early = gs.load(broken / "checkpoint", backend="numpy").extra
    with pytest.raises(SystemExit, match="Add --resume"):
        ippo.main([*tiny.split(), "--out", str(broken)])
    ippo.main(["--resume", "--out", str(broken)])
    ippo.main([*tiny.split(), "--out", str(whole)])

    assert curve(broken) == curve(whole) == [("60", "4"), ("120", "8"), ("180", "4"), ("240", "8")]
    resumed, unbroken = (gs.load(f / "checkpoint", backend="numpy") for f in (broken, whole))
    assert_same((resumed.state, resumed.extra), (unbroken.state, unbroken.extra))
    with pytest.raises(AssertionError, match="network"):
        assert_same(early, resumed.extra)
    assert json.loads((broken / "scores.json").read_text())["trained"]["mean_length"] == 10
    with Image.open(broken / "episode.gif") as gif, Image.open(broken / "curve.png") as plot:
        assert gif.n_frames > 1
        assert plot.size == (900, 525)

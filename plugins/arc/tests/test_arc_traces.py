"""Recorded episodes replay exactly."""

import gzip
import json
from pathlib import Path

import gridscope as gs
import numpy as np
import pytest
from gridscope_arc import BboxAction, MaskAction, PointAction

OWN_RECORDINGS = Path(__file__).parent / "recordings" / "jaxarc.jsonl.gz"


def action_of(step):
    ((form, data),) = step["selection"].items()
    operation = np.array([step["op"]], np.int32)
    if form != "mask":
        places = np.array(data, np.int32)[:, None]
        return {"point": PointAction, "bbox": BboxAction}[form](operation, *places)
    mask = np.zeros((1, 30, 30), bool)
    for row, col in data:
        mask[0, row, col] = True
    return MaskAction(operation, mask)


def padded(grid):
    canvas = np.full((1, 30, 30), -1)
    canvas[0, : len(grid), : len(grid[0])] = grid
    return canvas


def replay(files, backend):
    """Episodes with the same parameters share an env, so JAX compiles once for each set."""
    groups = {}
    for file in files:
        with gzip.open(file, "rt") as lines:
            for episode in map(json.loads, lines):
                episode["name"] = f"{file.name}: {episode['name']}"
                groups.setdefault(json.dumps(episode["params"]), []).append(episode)
    operations = set()
    for params, episodes in groups.items():
        pairs = {e["name"]: [{"input": e["input"], "output": e["target"]}] for e in episodes}
        tasks = {name: {"train": pair, "test": pair} for name, pair in pairs.items()}
        env = gs.make("arc", backend=backend, tasks=tasks, **json.loads(params))
        on_numpy = gs.make(env.config, backend="numpy")
        step = pytest.importorskip("jax").jit(env.step) if backend == "jax" else env.step
        for episode in episodes:
            state, obs = on_numpy.reset(0, task=episode["name"])
            np.testing.assert_array_equal(obs, padded(episode["input"]))
            assert state.similarity == pytest.approx(episode["initial_similarity"], abs=1e-5)
            for number, recorded in enumerate(episode["steps"]):
                state, obs, rewards, _, info = step(state, action_of(recorded))
                where = episode["name"], number, recorded["op"]
                assert np.array_equal(obs, padded(recorded["grid"])), where
                assert abs(float(state.similarity) - recorded["similarity"]) < 1e-5, where
                assert abs(rewards.item() - recorded["reward"]) < 1e-5, where
                for flag in ("terminated", "truncated"):
                    assert info[flag].item() == recorded[flag], where
                operations.add(recorded["op"])
    return operations


NATIVE = pytest.param("native", marks=[pytest.mark.native, pytest.mark.slow])


@pytest.mark.parametrize("backend", ["numpy", NATIVE])
def test_our_recordings_of_jaxarc_replay(backend):
    assert replay([OWN_RECORDINGS], backend) == set(range(35))


# Each set of parameters costs a compilation, and there are eleven.
@pytest.mark.slow
def test_reference_traces_replay(every_backend, reference_data):
    files = sorted((reference_data / "traces").glob("arc*.jsonl.gz"))
    assert len(files) >= 2
    assert replay(files, every_backend) == set(range(35))

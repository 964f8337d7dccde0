"""Recorded episodes of the published kitchens replay exactly."""

from pathlib import Path

import gridscope as gs
import pytest
from gridscope_overcooked import build_state
from kitchen_traces import checksum, quickest, read_episodes, replay

OWN = read_episodes(Path(__file__).with_name("recordings.jsonl.gz"))
TRACES = {
    "cogrid_overcooked": "overcooked",
    "overcooked_ai": "overcooked_ai",
    "overcooked_human": "overcooked_ai",
    "overcooked_v2": "overcooked_v2",
}


@pytest.mark.parametrize("episode", OWN, ids=[episode["name"] for episode in OWN])
def test_our_recordings_of_the_published_packages(episode, every_backend):
    twin = gs.make(**episode["make"])
    env, state = gs.make(twin.config, backend=every_backend), build_state(twin, **episode["start"])
    step = quickest(env, env.step)
    for time, recorded in enumerate(episode["steps"], 1):
        state, obs, _, _, info = step(state, recorded["actions"])
        assert checksum(obs) == recorded["obs_crc32"], time
        for term, values in recorded["terms"].items():
            assert info["reward_terms"][term].tolist() == values, time
    assert any(any(recorded["terms"]["delivery"]) for recorded in episode["steps"])


def replay_file(folder, name, backend):
    episodes = read_episodes(folder / "traces" / f"{name}.jsonl.gz")
    assert episodes
    for episode in episodes:
        replay(TRACES[name], episode, backend)


# Most episodes have a kitchen of their own to build and compile.
@pytest.mark.slow
@pytest.mark.parametrize("name", TRACES)
def test_reference_traces(name, every_backend, reference_data):
    replay_file(reference_data, name, every_backend)

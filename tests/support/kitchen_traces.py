"""Replay recorded kitchen episodes, and compare every field."""

import gzip
import json
import zlib

import gridscope as gs
import numpy as np
from gridscope_overcooked import build_state, describe_state
from stepping import as_numpy, compiled, numbers

_NOT_STATE = ("obs", "obs_crc32", "actions", "reward", "sparse", "shaped")


def read_episodes(path):
    with gzip.open(path, "rt") as file:
        return [json.loads(line) for line in file]


def checksum(obs):
    return zlib.crc32(np.ascontiguousarray(obs, "<i4").tobytes())


def quickest(env, fn):
    """A native env's methods are compiled already, and cannot be traced."""
    return fn if env.config.backend == "native" else compiled(env, fn)


def _assert_recorded(env, state, obs, recorded, where):
    described = describe_state(env, state)
    expected = {key: value for key, value in recorded.items() if key not in _NOT_STATE}
    assert {key: described[key] for key in expected} == expected, where
    if "obs" in recorded:
        np.testing.assert_array_equal(obs, recorded["obs"], err_msg=where)
    if recorded.get("obs_crc32") is not None:
        assert checksum(obs) == recorded["obs_crc32"], where


def _cogrid_pots(pots, params):
    def status(pot):
        if len(pot["contents"]) < params["pot_capacity"]:
            assert pot["timer"] == params["cook_time"]
            return ["idle", 0]
        return ["cooking" if pot["timer"] else "ready", pot["timer"]]

    return [[*pot["pos"], pot["contents"], *status(pot)] for pot in pots if pot["contents"]]


def replay(scope, episode, backend):
    """Replay on `backend`. The state is put into words by a NumPy twin, which is quicker."""
    params, start = episode["params"], episode["start"]
    twin = gs.make(scope, layout=episode["layout"], **params)
    if scope == "overcooked_ai":
        twin = gs.make(twin.config, rewards={"delivery": 1, "shaping": 0, "own_delivery": 0})
        state = twin.reset(0)[0]
    else:
        state = build_state(twin, **{k: v for k, v in start.items() if k not in _NOT_STATE})
    env = gs.make(twin.config, backend=backend)
    step, observe = quickest(env, env.step), quickest(env, env.observe)
    _assert_recorded(twin, state, twin.observe(state), start, f"{episode['name']} at the start")

    for time, recorded in enumerate(episode["steps"], 1):
        where = f"{episode['name']} at step {time}"
        state, obs, rewards, done, info = as_numpy(step(state, numbers(env, *recorded["actions"])))
        if params.get("sample_recipe_on_delivery") and state.events["delivered_right"].any():
            state = state.replace(recipe=recorded["recipe"])
            obs = observe(state)
        if scope == "overcooked":
            recorded = recorded | {"pots": _cogrid_pots(recorded["pots"], params)}
            assert set(info["truncated"]) == {recorded.pop("truncated")}, where
            assert set(info["terminated"]) == {recorded.pop("terminated")}, where
        _assert_recorded(twin, state, obs, recorded, where)
        assert (rewards == recorded["reward"]).all(), where
        for key, term in (("shaped", "shaping"), ("sparse", "own_delivery")):
            if key in recorded:
                assert info["reward_terms"][term].tolist() == recorded[key], where
        assert done == (time == len(episode["steps"])), where

"""Ask pogema, in an environment of its own, and hold `pathfinding` to what it did."""

import contextlib
import json
import subprocess
from pathlib import Path

import gridscope as gs
import numpy as np
import pytest
from gridscope_pathfinding import metrics
from small_grids import stepper

SCRIPT = Path(__file__).parents[2] / "plugins" / "pathfinding" / "scripts" / "play_pogema.py"
COLLISIONS, MODES = ("priority", "block_both", "soft"), ("finish", "nothing", "restart")
OBSERVATIONS = ("default", "POMAPF", "MAPF")


@contextlib.contextmanager
def published():
    """Yield `play(settings, actions)`, which returns pogema's episode."""
    command = ["uv", "run", "-q", "--isolated", "--no-project", "--python", "3.11"]
    command += ["--with", "pogema==1.4.0", "python", "-I", "-Wignore", str(SCRIPT)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=SCRIPT.anchor, **pipes) as peer:

        def play(settings, actions=()):
            print(json.dumps({"settings": settings, "actions": actions}), file=peer.stdin)
            peer.stdin.flush()
            line = peer.stdout.readline()
            assert line, "pogema has stopped. Its error is above."
            return json.loads(line)

        yield play


def assert_seen(env, state, obs, expected):
    assert state.agent_pos.tolist() == expected["pos"]
    assert state.target_pos.tolist() == expected["targets"]
    for agent, wanted in enumerate(expected["obs"]):
        own = gs.tree_map(lambda part, agent=agent: np.asarray(part[agent]), obs)
        assert gs.tree_map(np.ndarray.tolist, own) == wanted
        assert env.observation_space.contains(own)


def replay(episode, backend="numpy"):
    """Goals that pogema drew by lot are put in place of ours. All else must be equal."""
    settings, start = episode["settings"], episode["start"]
    if "seed" in settings:
        drawn = {"map": start["map"], "agents_xy": start["pos"], "targets_xy": start["targets"]}
        settings = settings | drawn
    env = gs.make("pathfinding", **settings, backend="numpy")
    state, obs = env.reset(0)
    assert_seen(env, state, obs, start)
    step = stepper(env, backend)
    for expected in episode["steps"]:
        state, obs, rewards, done, info = step(state, np.array(expected["actions"]))
        assert rewards.tolist() == expected["rewards"]
        if state.pool is not None and rewards.any():
            goals = np.where(rewards[:, None] > 0, expected["targets"], state.target_pos)
            obs = env.observe(state := state.replace(target_pos=goals))
        assert_seen(env, state, obs, expected)
        assert info["terminated"].tolist() == expected["terminated"]
        assert info["truncated"].tolist() == expected["truncated"]
        assert done == (expected["info"] is not None)
        if done:
            assert metrics(env, state) == pytest.approx(expected["info"])

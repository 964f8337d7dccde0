"""Print as JSON how lbforaging 1.x starts and plays the ids given. The peer tests run this."""

import importlib
import json
import sys
from unittest import mock

import numpy as np

# Registering up to 116,000 ids with Gym takes minutes, and only their keywords are needed.
KEYWORDS = {}
with mock.patch(
    "gym.envs.registration.register", lambda id, kwargs, **_: KEYWORDS.update({id: kwargs})
):
    ForagingEnv = importlib.import_module("lbforaging.foraging").ForagingEnv


def played(keywords):
    peer, rng = ForagingEnv(**keywords), np.random.default_rng(0)
    peer.seed(0)
    starts, episodes = [], []
    for _ in range(1000):
        peer.reset()
        food = [[*cell, peer.field[tuple(cell)]] for cell in np.argwhere(peer.field)]
        pos, levels = zip(*((each.position, each.level) for each in peer.players), strict=True)
        starts.append({"pos": pos, "levels": levels, "food": food})
        if len(episodes) < 40:
            steps, ended = [], False
            while not ended:
                actions = np.minimum(rng.integers(8, size=len(pos)), 5)
                obs, rewards, (ended, *_), _ = peer.step(actions)
                steps.append([actions, obs, rewards, ended])
            episodes.append(steps)
    return {"keywords": keywords, "starts": starts, "episodes": episodes}


if __name__ == "__main__":
    results = {id: played(KEYWORDS[id]) for id in sys.argv[1:]}
    json.dump(results, sys.stdout, default=lambda array: array.tolist())

"""Record what lbforaging does on scripted play, for the tests that run without it.

uv run --group peers python plugins/foraging/scripts/record_lbforaging.py
"""

import gzip
import json
import sys
from pathlib import Path

import gridscope as gs
import numpy as np
from gridscope_foraging import build_state
from gridscope_foraging.greedy import greedy_actions

PACKAGE = Path(__file__).parents[1]
sys.path.insert(0, str(PACKAGE.parents[1] / "tests" / "support"))

from foraging_peer import published, record, words_of  # noqa: E402

GAMES = {
    "coop": {"field_size": [8, 8], "players": 2, "max_num_food": 2, "sight": 8, "force_coop": True},
    "near": {"field_size": [10, 10], "players": 3, "max_num_food": 3, "sight": 2},
    "crowd": {"field_size": [6, 6], "players": 14, "max_num_food": 3, "sight": 1, "penalty": 0.5}
    | {"min_food_level": 6, "max_food_level": 6},
    "image": {"field_size": [6, 6], "players": 6, "max_num_food": 2, "sight": 1}
    | {"grid_observation": True, "normalize_reward": False},
    "no_levels": {"field_size": [7, 7], "players": 3, "max_num_food": 2, "sight": 2}
    | {"observe_agent_levels": False},
}


def episode(settings):
    """Half of the actions are the scripted team's, so that food is lifted, and half are random."""
    peer, env, rng = published(settings), gs.make("foraging", **settings), np.random.default_rng(0)
    peer.reset(seed=0)
    start, plan = words_of(peer), []
    state = build_state(env, **start)
    for _ in range(50):
        scripted = greedy_actions(env.world, state, rng.integers(2**32, size=2, dtype=np.uint32))
        random = rng.integers(6, size=env.n_agents)
        plan.append(np.where(rng.random(env.n_agents) < 0.5, scripted, random).tolist())
        state = env.step(state, plan[-1]).state
    return record(settings, start, plan)


if __name__ == "__main__":
    text = json.dumps({name: episode(settings) for name, settings in GAMES.items()})
    (PACKAGE / "tests" / "lbforaging.json.gz").write_bytes(gzip.compress(text.encode(), mtime=0))

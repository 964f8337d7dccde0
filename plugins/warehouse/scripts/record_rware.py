"""Record what rware does on scripted play, for the tests that run without it.

uv run --group peers python plugins/warehouse/scripts/record_rware.py
"""

import gzip
import json
import sys
from pathlib import Path

import gridscope as gs
import numpy as np
from gridscope_warehouse import build_state
from gridscope_warehouse.greedy import greedy_actions

PACKAGE = Path(__file__).parents[1]
sys.path.insert(0, str(PACKAGE.parents[1] / "tests" / "support"))

from warehouse_peer import published, record, words_of  # noqa: E402

GAMES = {
    "tiny": {"n_agents": 4, "request_queue_size": 4, "max_steps": 60},
    "two_stage": {"n_agents": 2, "request_queue_size": 4, "reward_type": "two_stage"}
    | {"column_height": 2, "normalised_coordinates": True, "max_steps": 60},
    "crowd": {"n_agents": 9, "request_queue_size": 3, "reward_type": "global", "max_steps": 60}
    | {"layout": ".xx.\n.xx.\n.xx.\n.gg.", "max_inactivity_steps": 30},
}


def episode(settings):
    """Most actions are the scripted fleet's, so that shelves are delivered. Others are random."""
    peer, env, rng = published(settings), gs.make("warehouse", **settings), np.random.default_rng(0)
    peer.reset(seed=0)

    def plan(words):
        key = rng.integers(2**32, size=2, dtype=np.uint32)
        scripted = greedy_actions(env.world, build_state(env, **words), key)
        random = rng.choice([1, 1, 2, 3, 4], env.n_agents)
        return np.where(rng.random(env.n_agents) < 0.85, scripted, random).tolist()

    return record(settings, words_of(peer), plan)


if __name__ == "__main__":
    text = json.dumps({name: episode(settings) for name, settings in GAMES.items()})
    (PACKAGE / "tests" / "rware.json.gz").write_bytes(gzip.compress(text.encode(), mtime=0))

"""Record what pogema does on scripted play, for the tests that run without it.

uv run python plugins/pathfinding/scripts/record_pogema.py
"""

import gzip
import itertools
import json
import sys
from pathlib import Path

import gridscope as gs
import numpy as np
from gridscope_pathfinding.planner import planned_actions

PACKAGE = Path(__file__).parents[1]
sys.path.insert(0, str(PACKAGE.parents[1] / "tests" / "support"))

from pathfinding_peer import COLLISIONS, MODES, OBSERVATIONS, published  # noqa: E402

ROOM, STEPS = "....\n.#..\n....", 16
FREE = [[row, column] for row in range(3) for column in range(4) if (row, column) != (1, 1)]


def game(number, collisions, mode):
    """Most actions are the planner's, so that goals are reached. Others are random."""
    rng, count = np.random.default_rng(number), 3 if mode == "nothing" else 6
    starts, goals, later = (rng.permutation(FREE)[:count].tolist() for _ in range(3))
    settings = {
        "map": ROOM,
        "agents_xy": starts,
        "targets_xy": [*map(list, zip(goals, later, strict=True))] if mode == "restart" else goals,
        "num_agents": count,
        "collision_system": collisions,
        "on_target": mode,
        "observation_type": OBSERVATIONS[(number + number // 3) % 3],
        "obs_radius": 2,
        "max_episode_steps": STEPS,
    }
    env, actions = gs.make("pathfinding", **settings), []
    state, _ = env.reset(0)
    for _ in range(STEPS):
        planned = planned_actions(env.world, state, rng.integers(2**32, size=2, dtype=np.uint32))
        actions.append(np.where(rng.random(count) < 0.8, planned, rng.integers(5, size=count)))
        state = env.step(state, actions[-1]).state
    return settings, np.array(actions).tolist()


if __name__ == "__main__":
    with published() as play:
        kinds = enumerate(itertools.product(COLLISIONS, MODES))
        text = json.dumps({"-".join(kind): play(*game(number, *kind)) for number, kind in kinds})
    (PACKAGE / "tests" / "pogema.json.gz").write_bytes(gzip.compress(text.encode(), mtime=0))

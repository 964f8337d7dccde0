"""Play actions in the published Overcooked-AI, for record_kitchens.py: JSON in, JSON out."""

import json
import sys
import zlib

import numpy as np
from overcooked_ai_py.mdp.actions import Action
from overcooked_ai_py.mdp.overcooked_mdp import OvercookedGridworld

game, plan = json.load(sys.stdin)
rules = OvercookedGridworld.from_grid(game.pop("layout"), game)
state, steps = rules.get_standard_start_state(), []
for actions in plan:
    state, info = rules.get_state_transition(state, [Action.ALL_ACTIONS[a] for a in actions])
    obs = np.ascontiguousarray(rules.lossless_state_encoding(state, len(plan)), "<i4")
    terms = {
        "delivery": [sum(info["sparse_reward_by_agent"])] * 2,
        "shaping": info["shaped_reward_by_agent"],
    }
    steps.append({"actions": actions, "obs_crc32": zlib.crc32(obs.tobytes()), "terms": terms})
print(json.dumps(steps))

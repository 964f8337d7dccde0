"""Write one small checkpoint for each scope, which every later release must continue exactly.

Each file carries its own test in `extra`: the next actions, and what they must lead to. A file
that has been released must never change, so existing ones are kept unless --replace is given.
"""

import argparse
from pathlib import Path
from typing import Any

import gridscope as gs
import numpy as np
from gridscope.arrays.tree import named_leaves
from gridscope.files.checkpoint.records import FORMAT

FOLDER = Path(__file__).parent.parent / "tests" / "across" / "checkpoints"
SETTINGS: dict[str, dict[str, Any]] = {
    "overcooked": {},
    "overcooked_ai": {},
    "overcooked_v2": {},
    "search_rescue": {},
    "arc": {"history": 4},
    "foraging": {},
    "warehouse": {"reward_type": "two_stage"},
    "pathfinding": {"num_agents": 6, "collision_system": "soft", "on_target": "restart"},
    "overcooked_v1": {"random_reset": True},
    "pathfinding-lettered": {"map": "a.#B\n.b.A", "empty_outside": False},
    # After the hyphen is the name of a case for which the same call makes another game today.
    "foraging-walls": {"layout": ["#######", "#     #", "# # # #", "#######"], "force_coop": True},
    "search_rescue-rooms": {"layout": ["     #    "] * 3, "n_green": 4},
    "warehouse-team": {"layout": "tiny-2ag", "n_agents": 4},
    "overcooked_ai-2019": {"layout": {"grid": "XXPXX\nO1 2D\nXXSXX", "start_order_list": None}},
}
# The run crosses an automatic reset, which tests the saved key, and ends in mid-episode.
MAX_STEPS, STEPS_BEFORE, STEPS_AFTER = 60, 40, 60


def write(name: str, path: Path) -> None:
    scope = name.partition("-")[0]
    env = gs.make(scope, backend="numpy", auto_reset=True, max_steps=MAX_STEPS, **SETTINGS[name])
    state, _ = env.reset(1)
    for key in range(STEPS_BEFORE):
        state = env.step(state, env.sample_actions(key)).state

    saved, steps = state, []
    for key in range(STEPS_BEFORE, STEPS_BEFORE + STEPS_AFTER):
        actions = env.sample_actions(key)
        state, obs, rewards, done, _ = env.step(state, actions)
        steps.append(
            {
                "actions": tuple(actions) if isinstance(actions, tuple) else actions,
                "rewards": rewards,
                "done": done,
                "obs_sum": obs.sum(dtype=np.float64),
            }
        )
    extra = {
        "steps": gs.tree_map(lambda *values: np.stack(values), *steps),
        "last_obs": obs,
        "last_state": dict(named_leaves(state)),
    }
    gs.save(path, env, saved, hyperparameters={"steps": STEPS_AFTER}, extra=extra)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replace", action="store_true", help="overwrite existing files")
    replace = parser.parse_args().replace
    for name in SETTINGS:
        path = FOLDER / f"{name}.v{FORMAT.version}.ckpt"
        if replace or not path.exists():
            write(name, path)
            print(f"wrote {path.name}, {path.stat().st_size:,} bytes")
        else:
            print(f"kept {path.name}")


if __name__ == "__main__":
    main()

"""Play pogema 1.4.0 for the tests, one JSON line each way. It needs NumPy 1, so it runs apart.

A request has `settings` for `GridConfig` and `actions`, one list for each step.
"""

import json
import sys

from pogema import GridConfig, pogema_v0


def play(settings, actions):
    env = pogema_v0(GridConfig(**settings))

    def seen(obs):
        return {
            "obs": obs,
            "pos": env.get_agents_xy(ignore_borders=True),
            "targets": env.get_targets_xy(ignore_borders=True),
        }

    start = seen(env.reset()[0]) | {"map": env.get_obstacles(ignore_borders=True)}
    # Later steps must not change what has been noted.
    start, steps = plain(start), []
    for joint in actions:
        obs, rewards, terminated, truncated, infos = env.step(list(joint))
        flags = {"terminated": terminated, "truncated": truncated, "rewards": rewards}
        steps.append(plain(seen(obs) | flags | {"actions": joint, "info": infos[0].get("metrics")}))
        if all(terminated) or all(truncated):
            break
    return {"settings": settings, "start": start, "steps": steps}


def plain(value):
    return json.loads(json.dumps(value, default=lambda array: array.tolist()))


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(play(**json.loads(line))), flush=True)

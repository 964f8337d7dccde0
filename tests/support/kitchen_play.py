"""A cook that follows a plan, for tests and recordings that need real soup."""

import collections
import random

import numpy as np
from gridscope_overcooked import describe_state

_STEPS = {"up": (-1, 0), "down": (1, 0), "left": (0, -1), "right": (0, 1)}


def cells_of(env, state, *names):
    ids = [env.world.ids[name] for name in names if name in env.world.ids]
    return {tuple(cell) for cell in np.argwhere(np.isin(state.object_type_map, ids)).tolist()}


def toward(env, state, agent, targets):
    """Return the name of the next action on a shortest way to use one of `targets`, or None."""
    seen = describe_state(env, state)
    start = tuple(seen["pos"][agent]), seen["dir"][agent]
    floor = cells_of(env, state, "empty") - {tuple(p) for p in seen["pos"]} | {start[0]}
    queue, visited = collections.deque([(start, None)]), {start}
    while queue:
        ((row, column), facing), first = queue.popleft()
        if (row + _STEPS[facing][0], column + _STEPS[facing][1]) in targets:
            return first or env.world.actions.action_set.use
        for name, (down, right) in _STEPS.items():
            ahead = row + down, column + right
            pose = ahead if ahead in floor else (row, column), name
            if pose not in visited:
                visited.add(pose)
                queue.append((pose, first or name))
    return None


def errand(env, state, agent):
    """Return the cells that a sensible cook would use next."""
    seen = describe_state(env, state)
    held, pots = seen["held"][agent] or "", cells_of(env, state, "pot")
    filled = {tuple(pot[:2]): pot for pot in seen["pots"]}
    started = {cell for cell, pot in filled.items() if pot[3] != "idle"}
    full = {cell for cell, pot in filled.items() if len(pot[2]) == 3} - started
    if "soup" in held:
        return cells_of(env, state, "delivery_zone", "serving_window")
    if held in ("plate", "dish"):
        return started or cells_of(env, state, "counter")
    if held:
        return pots - started - full or cells_of(env, state, "counter")
    if full:
        return full
    if started:
        return cells_of(env, state, "plate_stack", "dish_supply", "plate_pile")
    if "recipe" not in seen:
        return cells_of(env, state, "onion_stack", "onion_supply")
    potted = collections.Counter(next(iter(filled.values()))[2] if filled else [])
    missing = collections.Counter(seen["recipe"]) - potted
    return cells_of(env, state, f"pile:{min(missing, default=0)}")


def cook(env, state, rng: random.Random, noise=0.2):
    """Return one action number for each agent: mostly the plan's, sometimes a random one."""
    names = [
        rng.random() >= noise and toward(env, state, agent, errand(env, state, agent))
        for agent in range(env.n_agents)
    ]
    return [env.action_names.index(name or rng.choice(env.action_names)) for name in names]

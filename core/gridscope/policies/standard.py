"""The policies that every scope has."""

import numpy as np

from gridscope.arrays.tree import Array
from gridscope.engine.actions import DiscreteActions
from gridscope.engine.env import AnyEnv
from gridscope.engine.parts import Policy


def standard_policies(env: AnyEnv) -> dict[str, Policy]:
    world = env.world
    xp, actions = world.xp, world.actions

    def any_action(key: Array) -> object:
        return actions.sample(key)

    def allowed_action(mask: Array, key: Array) -> Array:
        passed = xp.cumsum(mask, axis=1, dtype=np.int32)
        n_allowed = passed[:, -1]
        rank = world.random.randint(key, 0, xp.maximum(n_allowed, 1), world.n_agents)
        drawn = world.backend.sum(passed <= rank[:, None], axis=1)
        return xp.where(n_allowed > 0, drawn, actions.idle())

    is_masked = isinstance(actions, DiscreteActions) and env.definition.action_mask
    draw = allowed_action if is_masked else any_action
    return {
        "random": Policy("random", draw, help="Draws uniformly from the allowed actions."),
        "idle": Policy("idle", lambda: actions.idle(), help="Does nothing."),
    }


def can_wait(env: AnyEnv) -> bool:
    """A scope may keep its idle action for itself, and refuse it from a caller."""
    actions = env.world.actions
    return not any(np.any(fault.failed) for fault in actions.faults(actions.idle()))

"""Which actions count: the check of their values, and the scope's mask."""

from typing import TypeVar

import numpy as np

from gridscope.arrays.backend import runtime_of
from gridscope.arrays.tree import Array, ArrayLike, tree_map
from gridscope.engine.state import State
from gridscope.engine.world import World

A = TypeVar("A")

_ZERO = np.int32(0)


def vet(world: World, actions: A, finished: Array) -> tuple[A, ArrayLike]:
    """Check the actions, and make idle those that are invalid or of finished agents.

    Also returns a zero, which every output must use so that the check is never dropped.
    """
    runtime, zero, barred = runtime_of(world.backend), _ZERO, finished
    for failed, message, details in world.actions.faults(actions):
        zero = world.check(zero, failed, message, **details)
        barred = barred | failed
    barred = runtime.tie(barred, zero)

    def idle_if_barred(idle: Array, own: Array) -> Array:
        return world.xp.where(barred.reshape(barred.shape + (1,) * (own.ndim - 1)), idle, own)

    def replaced() -> A:
        return tree_map(idle_if_barred, world.actions.idle(), actions)

    return runtime.read_only(runtime.shortcut(lambda: barred, replaced, actions)), zero


def action_mask(world: World, state: State) -> Array:
    """Return (n_agents, n_actions) booleans, as an array that the caller may keep."""
    valid, own = world.actions.valid_mask(), world.definition.action_mask
    mask = own(world, state) if own else valid
    return world.xp.array(world.xp.broadcast_to(mask, (world.n_agents, len(valid))), bool)

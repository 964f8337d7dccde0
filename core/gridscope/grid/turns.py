"""Take turns one after another, without paying for those in which nothing happens.

Every skip here only saves time: the functions that are skipped would have changed nothing.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from gridscope.arrays.backend import Backend, runtime_of
from gridscope.arrays.runtime import Runtime
from gridscope.arrays.tree import Array
from gridscope.grid.state import GridState

Find: TypeAlias = Callable[[Array, GridState], Array]
Apply: TypeAlias = Callable[[Array, Array, GridState, Array | None], GridState]


def if_any(
    runtime: Runtime, needed: Array, play: Callable[[], GridState], state: GridState
) -> GridState:
    """Return `play()`, which leaves `state` as it is if `needed` is all zero."""
    return runtime.shortcut(lambda: needed, play, state)


def in_turn(
    runtime: Runtime, acting: Array, find: Find, apply: Apply, state: GridState
) -> GridState:
    """For each turn that is acting, `apply(turn, find(turn, state), state, None)`.

    `find` gives the number of a job. For job 0, `apply` must return the state unchanged.
    """

    def take_turn(turn: Array, state: GridState) -> GridState:
        def act() -> GridState:
            job = find(turn, state) * acts
            return runtime.shortcut(lambda: job, lambda: apply(turn, job, state, None), state)

        acts = runtime.take(acting, turn)
        return runtime.shortcut(lambda: acts, act, state)

    return runtime.fori_loop(len(acting), take_turn, state)


def in_groups(
    backend: Backend, acting: Array, labels: Array, find: Find, apply: Apply, state: GridState
) -> GridState:
    """Like `in_turn`, but the first turn with each label stands for all that have it.

    `apply` also gets their mask. Compiled code visits only the turns that are acting.
    """
    runtime = runtime_of(backend)

    def take_next(carry: tuple[Array, GridState]) -> tuple[Array, GridState]:
        waiting, state = carry
        turn = backend.xp.argmax(waiting).astype(np.int32)
        group = waiting & (labels == runtime.take(labels, turn))
        return waiting & ~group, apply(turn, find(turn, state), state, group)

    start = backend.materialize(acting), state
    return runtime.while_loop(lambda carry: backend.any(carry[0]), take_next, start)[1]

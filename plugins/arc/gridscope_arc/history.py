"""The ring buffer of actions.

A record is the selection in its own format, then the operation, the timestamp, the pair index
and a 1 that marks it as written.
"""

import gridscope as gs
import numpy as np

from gridscope_arc.actions import Action
from gridscope_arc.state import ArcState

METADATA_FIELDS = 4
MAX_BYTES = 2**29


def empty(world: gs.World, selection_fields: int) -> gs.Array | None:
    # Not an empty array, on which `shard_map` crashes in JAX 0.11.
    if not world.options["history"]:
        return None
    fields = selection_fields + METADATA_FIELDS
    if (size := 4 * world.options["history"] * fields) > MAX_BYTES:
        raise gs.ConfigError(
            f"A history of {world.options['history']:,} masks on this canvas takes {size:,} bytes, "
            f"past the limit of {MAX_BYTES:,}. Use a shorter `history=`."
        )
    return world.xp.zeros((world.options["history"], fields), np.int32)


def appended(world: gs.World, state: ArcState, action: Action) -> gs.Array | None:
    """Return the history with a record of the action that is about to be applied."""
    if state.history is None:
        return None
    capacity = len(state.history)
    fields = *action[1:], action.operation, state.time, state.pair_index, np.int32(1)
    record = world.xp.concatenate([field.astype(np.int32).ravel() for field in fields])
    return world.backend.set(state.history, state.time % capacity, record)

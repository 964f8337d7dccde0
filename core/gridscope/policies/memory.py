"""What a policy carries from step to step, held to one form so that it can be compiled."""

from typing import Any, TypeAlias, TypeVar

import numpy as np

from gridscope.arrays.dtypes import narrowed
from gridscope.arrays.tree import Array, named_leaves, tree_map
from gridscope.engine.world import World
from gridscope.errors import ConfigError, StepError

T = TypeVar("T")

# Arrays, alone or in tuples, lists, dicts and records. None is no memory.
Memory: TypeAlias = Any


def as_memory(memory: object) -> Memory:
    """Return the first memory as arrays of at most 32 bits."""
    return tree_map(_as_array, memory)


def _as_array(leaf: Array) -> Array:
    if hasattr(leaf, "weak_type"):
        return leaf.astype(leaf.dtype)  # Drops a weak type, which a loop's carry would lose.
    array = np.asarray(leaf)
    if array.dtype.kind not in "biuf":
        raise ConfigError(
            f"`memory` must be arrays and numbers, alone or in tuples, lists, dicts or "
            f"gs.Records, but it holds {leaf!r:.80}."
        )
    return array.astype(narrowed(array.dtype))


def own(tree: T) -> T:
    """Copy the NumPy arrays, which a policy could otherwise write into."""
    return tree_map(lambda leaf: leaf.copy() if isinstance(leaf, np.ndarray) else leaf, tree)


def form(memory: Memory) -> dict[str, tuple[int, ...]]:
    return {name: np.shape(leaf) for name, leaf in named_leaves(memory, "memory")}


def read_result(world: World, result: object, memory: Memory) -> tuple[Array, Memory]:
    """Return the actions and the next memory of a policy that was given `memory`."""
    if memory is not None:
        if not isinstance(result, tuple) or len(result) != 2:
            raise StepError(
                f"With `memory=`, the policy must return (actions, memory), not {result!r:.80}."
            )
        result, memory = result[0], _like(world, result[1], memory)
    return own(world.actions.coerce(result)), memory


def _like(world: World, new: Memory, old: Memory) -> Memory:
    if form(new) != form(old):
        raise StepError(
            f"The policy returned memory of shapes {form(new)}, but was given {form(old)}. "
            "Keep its structure and shapes."
        )

    def convert(before: Array, after: Array) -> Array:
        after = world.xp.asarray(after)
        if after.dtype != before.dtype and after.dtype.kind == "f" != before.dtype.kind:
            raise StepError(
                f"The policy returned {after.dtype} memory in place of {before.dtype}. "
                "Start `memory=` with floats."
            )
        return after if after.dtype == before.dtype else after.astype(before.dtype)

    return tree_map(convert, old, new)

"""From a batch of actions as callers hold it to NumPy arrays of known shape."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from gridscope.errors import StepError

_INT32 = np.iinfo(np.int32)


def read_actions(actions: Any, space: Any, axes: Mapping[str, int], what: str = "actions") -> Any:
    """Return `actions` as a tree like one agent's `space`, whose leaves begin with `axes`."""
    if isinstance(space, spaces.Tuple):
        if not isinstance(actions, tuple | list) or len(actions) != len(space):
            raise StepError(
                f"The {what} must be a tuple of {len(space)} arrays, each holding one part for "
                f"the whole batch, as `action_space.sample()` does. Got {actions!r:.80}."
            )
        return tuple(
            read_actions(part, space[i], axes, f"{what}[{i}]") for i, part in enumerate(actions)
        )
    if isinstance(space, spaces.Dict):
        if not isinstance(actions, Mapping) or actions.keys() != space.keys():
            raise StepError(f"The {what} must be a dict of {list(space)}, not {actions!r:.80}.")
        return {k: read_actions(actions[k], space[k], axes, f"{what}[{k!r}]") for k in space}
    return _read_array(actions, space, axes, what)


def _read_array(values: Any, space: Any, axes: Mapping[str, int], what: str) -> Any:
    try:
        array = np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise StepError(f"The {what} cannot be read as one NumPy array: {error}") from error
    shape = (*axes.values(), *space.shape)
    if array.shape != shape:
        meaning = ", ".join([*axes, *map(str, space.shape)])
        raise StepError(
            f"The {what} have shape {array.shape}, but the vector env needs {shape}: ({meaning})."
        )
    is_whole = isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
    if array.dtype.kind not in ("iu" if is_whole else "biuf"):
        kind = "integers" if is_whole else "numbers"
        raise StepError(f"The {what} must be {kind}, but have dtype {array.dtype}.")
    if array.dtype.kind not in "iu":
        return array
    if not np.can_cast(array.dtype, np.int32):
        # Saturate, since a cast would wrap 2**32 round to a valid 0.
        low = 0 if array.dtype.kind == "u" else _INT32.min
        array = np.minimum(np.maximum(array, low), _INT32.max)
    return array.astype(np.int32)

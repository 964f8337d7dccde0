"""From a batch of actions as callers hold it to NumPy arrays of shape (worlds, learners, ...)."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from gridscope.adapters.game import Game
from gridscope.arrays.tree import Array
from gridscope.engine.actions import INT32, read_array, read_integers
from gridscope.errors import StepError

_READY_TYPES = (np.dtype(np.int64), INT32)


class VectorActions:
    """Checks the shapes and types of actions. Their values are checked by the step itself."""

    def __init__(self, game: Game, size: int) -> None:
        n_learners = len(game.seats.names)
        self._space, self._batch_shape = game.env.action_space, (size, n_learners)
        self._axes = {"num_envs": size, "n_agents": n_learners}
        if game.is_flat:
            self._axes = {"num_envs": size * n_learners}
        # The native step copies and narrows integers itself, for less than any NumPy call costs.
        takes_any = game.is_native and isinstance(self._space, spaces.Discrete)
        self._ready_shape = tuple(self._axes.values()) if takes_any else None
        self._is_flat = game.is_flat

    def read(self, actions: Any) -> Any:
        if (
            type(actions) is np.ndarray
            and actions.shape == self._ready_shape
            and actions.dtype in _READY_TYPES
        ):
            return actions.reshape(self._batch_shape) if self._is_flat else actions
        return self._tree(actions, self._space, "actions")

    def _tree(self, actions: object, space: spaces.Space[Any], what: str) -> object:
        if isinstance(space, spaces.Tuple):
            if not isinstance(actions, tuple | list) or len(actions) != len(space):
                raise StepError(
                    f"The {what} must be a tuple of {len(space)} arrays, each holding one part for "
                    f"the whole batch, as `action_space.sample()` does. Got {actions!r:.80}."
                )
            return tuple(self._tree(p, space[i], f"{what}[{i}]") for i, p in enumerate(actions))
        if isinstance(space, spaces.Dict):
            if not isinstance(actions, Mapping) or actions.keys() != space.keys():
                raise StepError(f"The {what} must be a dict of {list(space)}, not {actions!r:.80}.")
            return {k: self._tree(actions[k], space[k], f"{what}[{k!r}]") for k in space}
        return self._array(actions, space, what)

    def _array(self, values: object, space: spaces.Space[Any], what: str) -> Array:
        # A copy, since rules may keep an action in the state while the caller reuses its array.
        array, own_shape = np.array(read_array(values, what)), space.shape or ()
        shape = (*self._axes.values(), *own_shape)
        if array.shape != shape:
            meaning = ", ".join([*self._axes, *map(str, own_shape)])
            raise StepError(
                f"The {what} have shape {array.shape}, but the vector env needs {shape}: "
                f"({meaning})."
            )
        if array.dtype.kind in "iu" or isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            array = np.asarray(read_integers(array, what))
        elif array.dtype.kind not in "bf":
            raise StepError(f"The {what} must be numbers, but have dtype {array.dtype}.")
        return array.reshape(*self._batch_shape, *own_shape)

"""From actions as callers hold them to arrays of shape (worlds, learners, ...)."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from gridscope.adapters.learners import WithLearners
from gridscope.arrays.tree import Array, children, with_children
from gridscope.engine.actions import INT32, read_array, read_integers, without_enums
from gridscope.engine.roles import choices_of
from gridscope.engine.world import World
from gridscope.errors import StepError, suggest

# Python's own operations read these exactly, so they skip the general reader.
_PLAIN_INTEGERS = frozenset({int, np.int64, np.int32})


class JointAction:
    """Stacks the learners' actions. Those given for finished agents are ignored."""

    def __init__(self, game: WithLearners) -> None:
        self._rows = {name: row for row, name in enumerate(game.names)}
        self._idle = idle = game.idle_actions()
        self._n_packed = game.n_packed
        is_numbered = isinstance(idle, np.ndarray) and idle.dtype.kind == "i" and idle.ndim == 1
        self._idle_numbers = np.stack(idle, axis=1) if game.n_packed else idle
        # Executors copy what they are given, so one array serves every step. They also narrow a
        # tuple's integers, for less than it would cost to check them here.
        self._numbers: Any = None
        if is_numbered or game.n_packed:
            self._numbers = np.array([self._idle_numbers], np.int32 if is_numbered else np.int64)

    def __call__(self, actions: Mapping[str, Any], live: Sequence[str]) -> Any:
        if type(actions) is not dict or len(actions) != len(live):
            self.check_names(actions, live)
        try:
            if (numbers := self._numbers) is None:
                return self._stack(self._idle, {name: actions[name] for name in live})
            if len(live) < len(self._rows):
                numbers[0] = self._idle_numbers
            for name in live:
                action = actions[name]
                if self._n_packed:
                    action = self._integers(action, name)
                elif type(action) not in _PLAIN_INTEGERS or not 0 <= action < 2**31:
                    action = _integer(action, name)
                numbers[0, self._rows[name]] = action
            return numbers
        except KeyError:
            self.check_names(actions, live)
            raise
        except OverflowError:
            raise StepError("An agent was given a number far outside its action space.") from None

    def check_names(self, actions: object, live: Sequence[str]) -> None:
        if not isinstance(actions, Mapping):
            raise StepError(
                f"`step` takes a dict from agent to action, such as {{{live[0]!r}: ...}}, "
                f"not {actions!r:.80}."
            )
        for name in actions:
            if name not in self._rows:
                raise StepError(
                    f"There is an action for {name!r:.80}, which is not an agent that you play. "
                    f"{suggest(name, self._rows)}"
                )
        if missing := [name for name in live if name not in actions]:
            raise StepError(
                f"There is no action for {', '.join(missing)}. Give one for each of `env.agents`."
            )

    def _integers(self, parts: Any, agent: str) -> Sequence[int]:
        if type(parts) is not tuple or len(parts) != self._n_packed:
            parts = _parts(parts, list(children(self._idle) or ()), agent)
        is_plain = _PLAIN_INTEGERS.issuperset(map(type, parts))
        return parts if is_plain else [_integer(part, agent) for part in parts]

    def _stack(self, idle: Any, given: Mapping[str, object]) -> object:
        if (parts := children(idle)) is not None:
            split = {agent: _parts(action, [*parts], agent) for agent, action in given.items()}
            stacked = [
                self._stack(part, {agent: own[place] for agent, own in split.items()})
                for place, part in enumerate(parts.values())
            ]
            return with_children(idle, stacked)
        rows = list(idle)
        for name, value in given.items():
            rows[self._rows[name]] = _leaf(value, idle, name)
        return np.array((rows,))


class OwnActions:
    """One agent's actions as its role numbers them, in a world with an `ActionSet`."""

    def __init__(self, world: World, seat: int, name: str) -> None:
        self._name, self._idle = name, np.array(world.actions.idle())[seat]
        self._choices = choices_of(world, world.roles[seat] if world.roles else None)
        self._sizes = [len(choice.numbers) for choice in self._choices]
        self._places = np.concatenate([choice.places for choice in self._choices])

    def space(self) -> spaces.Space[Any]:
        return (
            spaces.MultiDiscrete(self._sizes)
            if self._sizes[1:]
            else spaces.Discrete(self._sizes[0])
        )

    def whole(self, action: Any) -> Array:
        """Return the action as the world numbers it."""
        given, whole = [action], np.array(self._idle)
        if self._sizes[1:]:
            is_listed = isinstance(action, list | tuple) or getattr(action, "ndim", 0) > 0
            given = list(action) if is_listed else []
        numbers = [_integer(value, self._name) for value in given]
        pairs = zip(numbers, self._sizes, strict=False)
        if len(numbers) != len(self._sizes) or not all(0 <= n < size for n, size in pairs):
            raise StepError(
                f"{self._name} was given {action!r:.80}, but its action space is {self.space()}."
            )
        for number, choice in zip(numbers, self._choices, strict=True):
            whole.flat[choice.column] = choice.numbers[number]
        return whole

    def mask(self, whole: Array) -> Array:
        return whole[self._places]

    def mask_to_sample(self, whole: Array) -> Array | tuple[Array, ...]:
        """A `MultiDiscrete` space takes a mask for each of its integers."""
        masks = tuple(whole[choice.places] for choice in self._choices)
        return masks if masks[1:] else masks[0]


def own_actions(game: WithLearners) -> dict[str, OwnActions]:
    """Return each learner's, unless they all have just the world's."""
    world = game.env.world
    if not (world.actions.part_sizes or any(role.actions for role in world.roles)):
        return {}
    return {n: OwnActions(world, seat, n) for n, seat in zip(game.names, game.seats, strict=True)}


def _integer(value: Any, agent: str) -> int:
    value = without_enums(value)
    try:
        number = operator.index(value if hasattr(value, "__index__") else np.asarray(value))
        # That would take True, or a tensor that holds it, for 1.
        if isinstance(value, bool) or "bool" in str(getattr(value, "dtype", "")):
            raise TypeError
    except (TypeError, ValueError):
        raise StepError(
            f"{agent} was given {value!r:.80} where its action space has one integer."
        ) from None
    if not -(2**31) <= number < 2**31:
        raise StepError(f"{agent} was given a number far outside its action space.")
    return number


def _parts(action: Any, fields: Sequence[object], agent: str) -> list[object]:
    names = [str(field) for field in fields]
    if isinstance(action, Mapping):
        if set(map(str, action)) == set(names):
            return [{str(key): part for key, part in action.items()}[name] for name in names]
    elif all(hasattr(action, name) for name in names):
        return [getattr(action, name) for name in names]
    elif (isinstance(action, tuple | list) or np.ndim(action)) and len(action) == len(names):
        return list(action)
    raise StepError(
        f"{agent} was given {action!r:.80}, but an action has {len(names)} parts: "
        f"({', '.join(names)})."
    )


def _leaf(value: object, idle: Array, agent: str) -> Array:
    if idle.ndim == 1 and idle.dtype.kind in "iu":
        return np.array(_integer(value, agent), np.int32)
    what = f"actions of {agent}"
    array = np.asarray(read_array(value, what))
    if array.shape != idle.shape[1:] or array.dtype.kind not in "biuf":
        raise StepError(
            f"{agent} was given {value!r:.80} where its action space has an array of shape "
            f"{idle.shape[1:]}."
        )
    return read_integers(array, what) if array.dtype.kind in "iu" else array


INT64 = np.dtype(np.int64)
_READY_TYPES = (INT64, INT32)


class VectorActions:
    """Checks the shapes and types of actions. Their values are checked by the step itself."""

    def __init__(self, game: WithLearners, size: int) -> None:
        n_learners = len(game.names)
        self._space, self._batch_shape = game.env.action_space, (size, n_learners)
        self._axes = {"num_envs": size, "n_agents": n_learners}
        if game.is_flat:
            self._axes = {"num_envs": size * n_learners}
        self._n_packed, self._shape = game.n_packed, tuple(self._axes.values())
        # An executor copies and narrows integers itself, and natively for less than NumPy would.
        self._is_numbered = isinstance(self._space, spaces.Discrete)
        self.ready_shape = self._shape if self._is_numbered and not game.is_flat else None

    def read(self, actions: Any) -> Any:
        """An int64 array of `ready_shape` need not be read."""
        is_plain = self._is_numbered and type(actions) is np.ndarray
        if is_plain and actions.shape == self._shape and actions.dtype in _READY_TYPES:
            return actions.reshape(self._batch_shape)
        if not self._n_packed:
            return self._tree(actions, self._space, "actions")
        parts, shape = actions if type(actions) is tuple else (), self._shape
        for part in parts:
            if type(part) is not np.ndarray or part.shape != shape or part.dtype is not INT64:
                parts = ()
                break
        if len(parts) != self._n_packed:
            parts = self._tree(actions, self._space, "actions")  # type: ignore[assignment]
        return np.array(parts).reshape(-1, *self._batch_shape).transpose(1, 2, 0)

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

"""The form of a world's actions: their space, how to read and check them, and how to draw them."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from enum import Enum
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeAlias

import numpy as np
from typing_extensions import TypeVar

from gridscope.arrays.backend import backend_of
from gridscope.arrays.tree import Array, ArrayLike, Record, is_traced
from gridscope.engine.config import checks_are_on
from gridscope.engine.config.frozen import FrozenMap, freeze
from gridscope.engine.limits import MAX_PART_VALUES
from gridscope.engine.parts import as_names, check_fields
from gridscope.errors import ConfigError, PluginError, StepError, suggest

if TYPE_CHECKING:
    from gymnasium import Space

INT32, _UINT32 = np.dtype(np.int32), np.dtype(np.uint32)
_FEW = 64

# A world holds its actions and its scope, so they are generic in it and cannot name its class.
OwnerT = TypeVar("OwnerT", default=Any)

# One integer for each agent, or the arrays of a scope's structured actions.
ActionsLike: TypeAlias = ArrayLike | Sequence[object] | Mapping[str, object] | Record


def read_array(values: Any, what: str) -> Array:
    """Return a NumPy or JAX array of a caller's array, tensor, number, or lists of these."""
    if isinstance(getattr(values, "dtype", None), np.dtype):
        return values if hasattr(values, "astype") else np.asarray(values)
    if isinstance(values, Mapping):
        raise StepError(
            f"The {what} are a dict, but must be an array with one for each agent. For dicts, use "
            "gs.parallel_env."
        )
    values = without_enums(values)
    # A tensor on a GPU cannot be read where it is.
    values = values.cpu() if hasattr(values, "cpu") else values
    items = values if isinstance(values, list | tuple) else [values]
    try:
        return backend_of(*items).xp.asarray(values)
    except (ValueError, TypeError, OverflowError, RuntimeError) as error:
        raise StepError(f"The {what} cannot be read as one array of numbers: {error}") from error


def without_enums(values: Any) -> Any:
    """Other libraries name their actions with enums, whose values are the numbers."""
    if isinstance(values, list | tuple):
        return [*map(without_enums, values)]
    return values.value if isinstance(values, Enum) else values


def read_integers(values: object, what: str = "actions") -> Array:
    """Return int32 values of any shape. Those that do not fit become the nearest that does."""
    array = read_array(values, what)
    if isinstance(values, list | tuple) and _has_bool(values):
        raise StepError(f"The {what} must be integers, but {values!r:.80} has a bool.")
    if array.dtype == INT32:
        return array
    # A few of NumPy's default integers are what most callers pass, so they take the short way.
    if type(array) is np.ndarray and array.dtype.kind == "i" and array.size <= _FEW:
        narrow = array.astype(INT32)
        if narrow.tolist() == array.tolist():
            return narrow
    backend = backend_of(array)
    if array.dtype.kind not in "iu":
        shown = f", {np.asarray(array).tolist()!r:.80}" if backend.is_concrete(array) else ""
        raise StepError(f"The {what} must be integers, but have dtype {array.dtype}{shown}.")
    if np.can_cast(array.dtype, INT32):
        return array.astype(INT32)
    # Saturate, since a cast would wrap 2**32 round to a valid 0.
    low = 0 if array.dtype.kind == "u" else -(2**31)
    return backend.xp.minimum(backend.xp.maximum(array, low), 2**31 - 1).astype(INT32)


def _has_bool(values: object) -> bool:
    if isinstance(values, list | tuple):
        return any(map(_has_bool, values))
    return type(values) is bool or getattr(values, "dtype", None) == np.bool_


@dataclass(frozen=True)
class ActionSet:
    """Numbered actions. In a `GridScope`, those with the name of a move make that move.

    Args:
        idle: the action that does nothing. It replaces those of agents that have finished.
        use: the action that picks things up and puts them down, if there is one.
        parts: `{name: count}` for each further part of an action, such as a message. A list of
            counts makes a part of several integers. An action is then a row of integers, of which
            rules are given the first. They find the parts in `state.memory`, by name.
    """

    name: str
    names: Sequence[str]
    _: KW_ONLY
    idle: str
    use: str | None = None
    parts: Mapping[str, int | Sequence[int]] = field(default_factory=FrozenMap)

    def __post_init__(self) -> None:
        object.__setattr__(self, "names", as_names(self.names))
        check_fields(self, str, "an action's name", "idle", "use")
        for name in (self.idle, self.use or self.idle):
            if name not in self.names:
                raise PluginError(
                    f"Action set {self.name!r} has no action {name!r}. {suggest(name, self.names)}"
                )
        try:
            object.__setattr__(self, "parts", _read_parts(freeze(self.parts), self.names))
        except ValueError as error:
            raise PluginError(f"Action set {self.name!r} has bad `parts`: {error}.") from error


def _read_parts(parts: object, names: Sequence[str]) -> Mapping[str, Any]:
    if not isinstance(parts, Mapping):
        raise ValueError(f"{parts!r:.80} is not a dict such as {{'message': 4}}")
    total = 0
    for name, given in parts.items():
        counts = given if isinstance(given, tuple) else (given,)
        if not name.isidentifier() or name in names:
            raise ValueError(f"{name!r:.80} must be one word, and not the name of an action")
        if not counts or not all(type(count) is int and count > 0 for count in counts):
            raise ValueError(f"{name} needs a count above 0, or a list of them, not {given!r:.80}")
        if (total := total + sum(counts)) > MAX_PART_VALUES:
            raise ValueError(f"their counts add up to more than the limit of {MAX_PART_VALUES:,}")
    return parts


class ActionFault(NamedTuple):
    """One way for actions to be invalid. The fields are the arguments of `World.check`."""

    failed: Array
    message: str
    details: Mapping[str, ArrayLike]


class Actions(ABC, Generic[OwnerT]):
    """Subclass this for actions that are more than a number. Every leaf has the agent axis."""

    names: tuple[str, ...]
    # How many values each integer after the named action has, if an `ActionSet` has parts.
    part_sizes: tuple[int, ...] = ()

    def __init__(self, world: OwnerT) -> None:
        self.world = world

    @abstractmethod
    def space(self) -> Space[Any]:
        """Return a new Gymnasium space of one agent's actions."""

    @abstractmethod
    def coerce(self, actions: Any) -> Any:
        """Return the caller's actions as arrays, or raise `StepError` for a wrong type or shape."""

    @abstractmethod
    def faults(self, actions: Any) -> Iterable[ActionFault]:
        """Yield each way in which values can be invalid, with `failed` of shape (n_agents,)."""

    @abstractmethod
    def idle(self) -> Any:
        """Return actions that do nothing. They replace invalid and finished agents' actions."""

    @abstractmethod
    def sample(self, key: Array) -> Any:
        """Draw valid actions uniformly."""

    def valid_mask(self) -> np.ndarray:
        """Return one agent's mask of the actions that are valid in every state.

        It has an entry for each name. Override it if the space is numbered in another way, or
        if some names are not valid.
        """
        return np.ones(len(self.names), bool)

    def index(self, name: str) -> int:
        """Return the number of the action called `name`."""
        if name not in self.names:
            raise ConfigError(f"There is no action {name!r}. {suggest(name, self.names)}")
        return self.names.index(name)

    def integers(self: Actions, values: object, what: str = "actions") -> Array:
        """Return one int32 for each agent, refusing whatever a cast would change."""
        shape = (self.world.n_agents,)
        array: Any = values
        if getattr(array, "dtype", None) is not INT32 or array.shape != shape:
            array = self._converted(values, what, shape)
        return self.world.xp.asarray(array)

    def _converted(self: Actions, values: object, what: str, shape: tuple[int, ...]) -> Array:
        given = read_array(values, what)
        if given.shape != shape:
            raise StepError(
                f"The {what} have shape {given.shape}, but the env needs {shape}: "
                f"{'a row' if shape[1:] else 'one'} for each agent. For a batch of envs, use "
                "jax.vmap(env.step) or gs.vector_env."
            )
        array = read_integers(values, what)
        is_known = type(array) is np.ndarray or not is_traced(array)
        if is_known and array.tolist() != given.tolist() and checks_are_on(self.world.config):
            agent = int(np.argwhere(np.asarray(array) != np.asarray(given))[0, 0])
            raise StepError(
                f"Agent {agent} was given {given[agent]} in the {what}, far outside the valid "
                f"range of {self.space()}."
            )
        return array


class DiscreteActions(Actions):
    """One integer for each agent."""

    def __init__(self, world: Any, action_set: ActionSet) -> None:
        super().__init__(world)
        self.action_set = action_set
        self.names = tuple(action_set.names)
        idle = [self.index(action_set.idle)] * world.n_agents
        self._idle = world.backend.constant(idle)
        self._count = np.array(len(self.names), np.uint32)
        self._message = (
            "Agent {index} was given action {action}, but valid actions are "
            f"0 to {len(self.names) - 1} ({', '.join(self.names)})."
        )

    def space(self) -> Space[Any]:
        from gymnasium.spaces import Discrete

        return Discrete(len(self.names))

    def coerce(self, actions: object) -> Array:
        return self.integers(actions)

    def faults(self, actions: Array) -> Iterable[ActionFault]:
        # Negative actions wrap to large ones, so one comparison checks both ends.
        failed = actions.astype(_UINT32) >= self._count
        return (ActionFault(failed, self._message, {"action": actions}),)

    def idle(self) -> Array:
        return self._idle

    def sample(self, key: Array) -> Array:
        return self.world.random.randint(key, 0, len(self.names), self.world.n_agents)


class ActionsInParts(Actions):
    """A row of integers for each agent: the named action, and then the set's further parts."""

    def __init__(self, world: Any, action_set: ActionSet) -> None:
        super().__init__(world)
        self.action_set, self._named = action_set, DiscreteActions(world, action_set)
        self.names, self._columns = self._named.names, dict[str, int | slice]()
        for name, sizes in action_set.parts.items():
            first = 1 + len(self.part_sizes)
            self.part_sizes += tuple(np.ravel(sizes).tolist())
            self._columns[name] = (
                slice(first, 1 + len(self.part_sizes)) if np.ndim(sizes) else first
            )
        self._sizes = np.array([len(self.names), *self.part_sizes], np.int32)
        idle = [self.index(action_set.idle), *[0] * len(self.part_sizes)]
        self._idle = world.backend.constant([idle] * world.n_agents)

    def space(self) -> Space[Any]:
        from gymnasium.spaces import MultiDiscrete

        return MultiDiscrete(self._sizes)

    def coerce(self, actions: object) -> Array:
        return self.world.xp.asarray(self._converted(actions, "actions", self._idle.shape))

    def faults(self, actions: Array) -> Iterable[ActionFault]:
        yield from self._named.faults(actions[:, 0])
        is_outside = actions.astype(np.uint32) >= self._sizes.astype(np.uint32)
        for name, columns in self._columns.items():
            failed = self.world.backend.any(
                is_outside[:, columns].reshape(len(actions), -1), axis=1
            )
            most = (self._sizes[columns] - 1).tolist()
            yield ActionFault(
                failed, f"Agent {{index}} was given a {name} outside 0 to {most}.", {}
            )

    def idle(self) -> Array:
        return self._idle

    def sample(self, key: Array) -> Array:
        return self.world.random.randint(key, 0, self._sizes, self._idle.shape)

    def valid_mask(self) -> np.ndarray:
        return np.ones(self._sizes.sum(), bool)

    def split(self, actions: Array) -> tuple[Array, dict[str, Array]]:
        # Copies, since the state keeps them while the caller may reuse its array.
        parts = {name: self.world.xp.array(actions[:, at]) for name, at in self._columns.items()}
        return actions[:, 0], parts


def actions_for(world: Any, form: ActionSet | Callable[[Any], ActionSet | Actions]) -> Actions:
    made = form if isinstance(form, ActionSet) else form(world)
    if isinstance(made, ActionSet):
        return (ActionsInParts if made.parts else DiscreteActions)(world, made)
    if not isinstance(made, Actions):
        raise PluginError(
            f"`actions` of scope {world.scope!r} must give a gs.ActionSet or gs.Actions, not "
            f"{made!r:.80}."
        )
    return made


def split(form: Actions, actions: Any) -> tuple[Any, dict[str, Array]]:
    """Return what the rules are given of valid actions, and what goes into `state.memory`."""
    return form.split(actions) if isinstance(form, ActionsInParts) else (actions, {})


def idle_for_rules(form: Actions) -> Any:
    return split(form, form.idle())[0]


def by_part(actions: Actions, columns: Array, choose: Callable[[Array, int], Any]) -> Array:
    """Make actions of a mask or of logits. `choose(columns, part)` gives each of their integers."""
    if not actions.part_sizes:
        return choose(columns, 0)
    ends = np.cumsum([0, len(actions.names), *actions.part_sizes]).tolist()
    each = [choose(columns[..., a:b], n) for n, (a, b) in enumerate(itertools.pairwise(ends))]
    return backend_of(*each).xp.stack(each, axis=-1)

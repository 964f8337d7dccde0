"""The form of a world's actions: their space, how to read and check them, and how to draw them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from enum import Enum
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeAlias

import numpy as np
from typing_extensions import TypeVar

from gridscope.arrays.backend import backend_of
from gridscope.arrays.tree import Array, ArrayLike, Record, is_traced
from gridscope.engine.config import checks_are_on
from gridscope.engine.parts import as_names, check_fields
from gridscope.errors import ConfigError, PluginError, StepError, suggest

if TYPE_CHECKING:
    from gymnasium import Space

INT32 = np.dtype(np.int32)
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
    """

    name: str
    names: Sequence[str]
    _: KW_ONLY
    idle: str
    use: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "names", as_names(self.names))
        check_fields(self, str, "an action's name", "idle", "use")
        for name in (self.idle, self.use or self.idle):
            if name not in self.names:
                raise PluginError(
                    f"Action set {self.name!r} has no action {name!r}. {suggest(name, self.names)}"
                )


class ActionFault(NamedTuple):
    """One way for actions to be invalid. The fields are the arguments of `World.check`."""

    failed: Array
    message: str
    details: Mapping[str, ArrayLike]


class Actions(ABC, Generic[OwnerT]):
    """Subclass this for actions that are more than a number. Every leaf has the agent axis."""

    names: tuple[str, ...]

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

    def _converted(self: Actions, values: object, what: str, shape: tuple[int]) -> Array:
        given = read_array(values, what)
        if given.shape != shape:
            raise StepError(
                f"The {what} have shape {given.shape}, but the env needs {shape}: one for each "
                "agent. For a batch of envs, use jax.vmap(env.step) or gs.vector_env."
            )
        array = read_integers(values, what)
        is_known = type(array) is np.ndarray or not is_traced(array)
        if is_known and array.tolist() != given.tolist() and checks_are_on(self.world.config):
            agent = int(np.argmax(np.asarray(array) != np.asarray(given)))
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
        failed = actions.astype(np.uint32) >= self._count
        return (ActionFault(failed, self._message, {"action": actions}),)

    def idle(self) -> Array:
        return self._idle

    def sample(self, key: Array) -> Array:
        return self.world.random.randint(key, 0, len(self.names), self.world.n_agents)

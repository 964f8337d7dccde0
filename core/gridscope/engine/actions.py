"""The form of a world's actions: their space, their checks and how to draw them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gridscope.arrays.backend import backend_of
from gridscope.arrays.tree import Array
from gridscope.errors import ConfigError, PluginError, StepError, suggest

if TYPE_CHECKING:
    from gymnasium import Space

    from gridscope.engine.world import World

_INT32 = np.dtype(np.int32)


@dataclass(frozen=True)
class ActionSet:
    """Numbered actions.

    In a grid world the names `up`, `down`, `left`, `right`, `forward`, `rotate_left` and
    `rotate_right` move the agent.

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
        object.__setattr__(self, "names", tuple(self.names))
        for name in (self.idle, self.use or self.idle):
            if name not in self.names:
                raise PluginError(
                    f"Action set {self.name!r} has no action {name!r}. {suggest(name, self.names)}"
                )


class ActionFault(NamedTuple):
    """One way for actions to be invalid. The fields are the arguments of `World.check`."""

    failed: Array
    message: str
    details: Mapping[str, Any]


class Actions(ABC):
    """Subclass this for actions that are more than a number. Every leaf has the agent axis."""

    names: tuple[str, ...]

    def __init__(self, world: World) -> None:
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

    def index(self, name: str) -> int:
        """Return the number of the action called `name`."""
        if name not in self.names:
            raise ConfigError(f"There is no action {name!r}. {suggest(name, self.names)}")
        return self.names.index(name)

    def integers(self, values: Any, what: str = "actions") -> Array:
        """Return one int32 for each agent, refusing whatever a cast would change."""
        array = values if hasattr(values, "dtype") else _as_array(values, what)
        shape = (self.world.n_agents,)
        if array.shape != shape:
            raise StepError(
                f"The {what} have shape {array.shape}, but the env needs {shape}: one for each "
                "agent. For a batch of envs, use jax.vmap(env.step)."
            )
        if array.dtype is not _INT32:
            array = self._as_int32(array, what)
        return self.world.xp.asarray(array)

    def _as_int32(self, array: Array, what: str) -> Array:
        backend = backend_of(array)
        concrete = backend.is_concrete(array)
        if getattr(array.dtype, "kind", "") not in ("i", "u"):
            shown = f", {np.asarray(array).tolist()!r:.80}" if concrete else ""
            raise StepError(f"The {what} must be integers, but have dtype {array.dtype}{shown}.")
        narrow = array.astype(_INT32)
        if narrow.tolist() == array.tolist() if concrete else np.can_cast(array.dtype, _INT32):
            return narrow
        if concrete and self.world._checking:
            agent = int(np.argmax(np.asarray(narrow) != np.asarray(array)))
            raise StepError(
                f"Agent {agent} was given {array[agent]} in the {what}, far outside the valid "
                f"range of {self.space()}."
            )
        # Saturate, since a cast would wrap 2**32 round to a valid 0.
        low = 0 if array.dtype.kind == "u" else -(2**31)
        return backend.xp.minimum(backend.xp.maximum(array, low), 2**31 - 1).astype(_INT32)


def _as_array(values: Any, what: str) -> Array:
    if isinstance(values, Mapping):
        raise StepError(
            f"The {what} are a dict, but env.step takes an array with one for each agent. "
            "For dicts, use gs.parallel_env."
        )
    items = values if isinstance(values, list | tuple) else [values]
    if any(type(item) is bool or getattr(item, "dtype", None) == np.bool_ for item in items):
        raise StepError(f"The {what} must be integers, but {values!r:.80} has a bool.")
    try:
        return backend_of(*items).xp.asarray(values)
    except (ValueError, TypeError, OverflowError) as error:
        raise StepError(f"The {what} must be integers, one for each agent: {error}") from error


class DiscreteActions(Actions):
    """One integer for each agent."""

    def __init__(self, world: World, action_set: ActionSet) -> None:
        super().__init__(world)
        self.action_set = action_set
        self.names = tuple(action_set.names)
        idle = [self.index(action_set.idle)] * world.n_agents
        self._idle = world.backend.constant(idle)
        self._message = (
            "Agent {index} was given action {action}, but valid actions are "
            f"0 to {len(self.names) - 1} ({', '.join(self.names)})."
        )

    def space(self) -> Space[Any]:
        from gymnasium.spaces import Discrete

        return Discrete(len(self.names))

    def coerce(self, actions: Any) -> Array:
        return self.integers(actions)

    def faults(self, actions: Array) -> Iterable[ActionFault]:
        # Negative actions wrap to large ones, so one comparison checks both ends.
        failed = actions.astype(np.uint32) >= len(self.names)
        return (ActionFault(failed, self._message, {"action": actions}),)

    def idle(self) -> Array:
        return self._idle

    def sample(self, key: Array) -> Array:
        return self.world.random.randint(key, 0, len(self.names), self.world.n_agents)

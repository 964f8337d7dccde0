"""The named parts that plugins offer."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from gridscope.arrays.tree import Array
from gridscope.errors import PluginError


def check_name(name: Any, owner: object) -> None:
    if not isinstance(name, str) or not name or any(c in name for c in ":/,= "):
        raise PluginError(
            f"{name!r:.80} cannot be the name of a {type(owner).__name__}. The name comes first, "
            "and is text without spaces or any of `:/,=`."
        )


def as_names(names: str | Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


@dataclass(frozen=True, eq=False)
class Part:
    name: str
    fn: Callable[..., Any]
    _: KW_ONLY
    help: str = ""

    def __post_init__(self) -> None:
        check_name(self.name, self)
        if not callable(self.fn):
            raise PluginError(f"The second argument of {self.name!r} must be its function.")


@dataclass(frozen=True, eq=False, kw_only=True)
class FeatureExtractor(Part):
    """A part of the observation: `fn(state) -> (n_agents, ...)`.

    Args:
        low, high: inclusive bounds, as numbers or arrays for one agent. By default, the dtype's.
        dtype: what to convert the result to. By default its own, at most 32 bits wide.
        shared: every agent sees the same, and `fn` returns it once, without the agent axis.
    """

    low: Any = None
    high: Any = None
    dtype: Any = None
    shared: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class RewardTerm(Part):
    """A part of the reward: `fn(prev_state, state, actions) -> (n_agents,)`.

    Args:
        on: names of events, if the term is zero in any step without them. NumPy then skips it.
        memory: arrays of the term's own, as each episode starts. They are `state.memory[name]`.
        update: `update(prev_state, state, actions)` returns their next value. It runs before `fn`.
    """

    on: str | Sequence[str] | None = None
    memory: Any = None
    update: Callable[[Any, Any, Any], Any] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.on is not None:
            object.__setattr__(self, "on", as_names(self.on))
        if self.update is not None and self.memory is None:
            raise PluginError(f"Reward term {self.name!r} has `update`, so it needs `memory` too.")


@dataclass(frozen=True, eq=False, kw_only=True)
class InteractionHandler(Part):
    """What an action does.

    With `on`, it is `fn(state, contact) -> contact`, called for one agent and one cell. Of the
    handlers that fit, only the first applies: the caller's, then the scope's, then the standard
    ones. Without `on`, it is `fn(state, actions) -> state`, called once in every step.

    Args:
        on: the names of the object types that it acts on.
        action: the name of the action, by default the one that picks things up. With "enter", it
            acts when an agent has moved onto the cell.
        when: `when(state, contact)` tells whether it applies. By default it always does.
        events: the names that it passes to `record`. Rewards read them in `state.events`.
        writes: fields of the state that it replaces whole, through `contact.replace`.
        layers: (height, width) fields of the state whose entry at the cell it reads or replaces.
        objects: object types that it adds to the world.
        memory: arrays of its own, as each episode starts. They are `state.memory[name]`.
    """

    on: str | Sequence[str] | None = None
    action: str | None = None
    when: Callable[[Any, Any], Array] | None = None
    events: Sequence[str] = ()
    writes: Sequence[str] = ()
    layers: Sequence[str] = ()
    objects: Sequence[Any] = ()
    memory: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for field in ("on", "events", "writes", "layers"):
            if getattr(self, field) is not None:
                object.__setattr__(self, field, as_names(getattr(self, field)))
        if self.on is None and (self.action or self.when or self.writes or self.layers):
            raise PluginError(
                f"Handler {self.name!r} needs `on`, the object types that it acts on. Without it "
                "a handler is fn(state, actions), with no action, when, writes or layers."
            )

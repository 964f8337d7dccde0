"""The named parts that plugins offer."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from numbers import Integral
from typing import TYPE_CHECKING, Any, Generic

from gridscope.arrays.tree import Array, ArrayLike
from gridscope.engine.declarations import as_names, check_fields, check_name
from gridscope.errors import PluginError
from gridscope.typevars import StateT

if TYPE_CHECKING:
    from numpy.typing import ArrayLike as Numbers
    from numpy.typing import DTypeLike

    from gridscope.grid.contact import Contact
    from gridscope.grid.objects import ObjectType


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
class FeatureExtractor(Part, Generic[StateT]):
    """A part of the observation: `fn(state) -> (n_agents, ...)`.

    Args:
        low: the least value, as a number or an array for one agent. By default, the dtype's.
        high: the greatest value, likewise.
        dtype: what to convert the result to. By default its own, at most 32 bits wide. A value
            that an integer dtype cannot hold fails a check.
        shared: every agent sees the same, and `fn` returns it once, without the agent axis.
    """

    fn: Callable[[StateT], Array] = field(kw_only=False)
    low: Numbers | None = None
    high: Numbers | None = None
    dtype: DTypeLike | None = None
    shared: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class RewardTerm(Part, Generic[StateT]):
    """A part of the reward: `fn(prev_state, state, actions) -> (n_agents,)`.

    Args:
        on: names of events, if the term is zero in any step without them. NumPy then skips it.
        memory: arrays of the term's own, as each episode starts. They are `state.memory[name]`.
        update: `update(prev_state, state, actions)` returns their next value. It runs before `fn`.
    """

    fn: Callable[[StateT, StateT, Any], Array] = field(kw_only=False)
    on: str | Sequence[str] | None = None
    memory: object = None
    update: Callable[[StateT, StateT, Any], object] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.on is not None:
            object.__setattr__(self, "on", as_names(self.on))
        check_fields(self, Callable, "a function", "update")
        if self.update is not None and self.memory is None:
            raise PluginError(f"Reward term {self.name!r} has `update`, so it needs `memory` too.")


@dataclass(frozen=True, eq=False, kw_only=True)
class InteractionHandler(Part, Generic[StateT]):
    """What an action does.

    With `on`, it is `fn(state, contact) -> contact`, called for one agent and one cell. It may
    also return a state. Of the handlers that fit, only the first applies: the caller's, then
    the scope's, then the standard ones.

    Without `on`, it is `fn(state, actions) -> state`, called once in every step.

    Args:
        on: the names of the object types that it acts on, or "agent".
        action: the name of the action, by default the one that picks things up. With "enter", it
            acts when an agent has moved onto the cell, and with "always", in every step.
        reach: which cell it acts on: "faced", "underfoot", "adjacent" (each of the four), "bumped"
            (the one that blocks a step), or a number n for the first thing within n cells ahead.
        together: it is called once for each cell, for all the agents that reach it.
        when: `when(state, contact)` tells whether it applies. By default it always does.
        events: the names that it passes to `record`. Rewards read them in `state.events`.
        writes: fields of the state that it replaces whole, through `contact.replace`.
        layers: (height, width) fields of the state whose entry at the cell it reads or replaces.
        objects: object types that it adds to the world.
        memory: arrays of its own, as each episode starts. They are `state.memory[name]`.
    """

    fn: Callable[[StateT, Any], Contact | StateT] = field(kw_only=False)
    on: str | Sequence[str] | None = None
    action: str | None = None
    when: Callable[[StateT, Contact], ArrayLike] | None = None
    events: Sequence[str] = ()
    writes: Sequence[str] = ()
    layers: Sequence[str] = ()
    objects: Sequence[ObjectType] = ()
    memory: object = None
    reach: str | int = "faced"
    together: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("on", "events", "writes", "layers"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, as_names(getattr(self, name)))
        check_fields(self, Callable, "a function", "when")
        check_fields(self, str, "an action's name", "action")
        check_fields(self, str | Integral, "a word or a number of cells", "reach")
        check_fields(self, Hashable, "True or False", "together")
        is_aimed = self.action or self.when or self.reach != "faced" or self.together
        if self.on is None and (is_aimed or self.writes or self.layers):
            raise PluginError(
                f"Handler {self.name!r} needs `on`, the object types that it acts on. Without it "
                "a handler is fn(state, actions), with no action, reach, when, writes or layers."
            )

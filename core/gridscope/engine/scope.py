"""A kind of world as a plugin declares it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from numbers import Real
from typing import Any, Generic, TypeAlias

from gridscope.arrays.tree import Array, ArrayLike
from gridscope.engine.actions import Actions, ActionSet, OwnerT
from gridscope.engine.config import Config
from gridscope.engine.config.options import Option, as_options
from gridscope.engine.parts import (
    FeatureExtractor,
    as_names,
    check_fields,
    check_name,
)
from gridscope.engine.roles import Role
from gridscope.engine.state import StateT
from gridscope.errors import PluginError

Bounds: TypeAlias = Mapping[str, tuple[ArrayLike, ArrayLike]]
Options: TypeAlias = Mapping[str, Any]
Features: TypeAlias = Sequence[str] | Mapping[str, str | Sequence[str]]
PHASES = ("tick", "move", "interact")
_FUNCTIONS = (
    "start",
    "tick",
    "terminated",
    "draw",
    "text",
    "action_mask",
    "state_bounds",
    "global_state",
    "upgrade",
)

Phase: TypeAlias = Callable[[Any, Any], Any]


@dataclass(frozen=True, eq=False)
class Scope(Generic[StateT, OwnerT]):
    """A kind of world. Use `GridScope` for one in which agents walk.

    Args:
        actions: an `ActionSet`, a function of the world that gives one, or a subclass of `Actions`
            for structured actions.
        roles: a list of `Role`, dealt to the agents in turn, or a function of the world that gives
            one. These two functions may read the world's options, config and number of agents.
        rules_version: raise it when a change of rules would alter a saved run.
        aliases: other names for arguments of `gs.make`, as `{"horizon": "max_steps"}`. The
            target `"rewards.NAME"` is that term's weight.
        endless_if_none: whether `max_steps=None` means no time limit, and not the default one.
        features: the default of `features=`, or a function of the options that returns it.
        rewards: the default `{term: weight}`, or such a function.
        cooperative: whether all agents work for one goal. A trainer may then share their shaping.
        handlers: the names of the handlers that always apply, or such a function. By default,
            all that the scope's own package offers.
        phases: the order of a step's first part. Any may be left out.
        events: the names that `tick` passes to `state.record`.
        start: `start(world, state, key)` completes a new episode's state. Its keyword-only
            arguments become those of `env.reset`.
        tick: `tick(world, state)` advances timers and whatever else changes by itself.
        terminated: `terminated(world, prev_state, state)` gives one bool, or one for each agent.
        truncate_terminated: whether an agent that terminates on the last step is also truncated.
        draw: `draw(world, state)` returns an RGB image, as a uint8 array or from Pillow.
        text: `text(world, state)` returns a picture in characters. Both get NumPy arrays.
        action_mask: `action_mask(world, state)` gives (n_agents, n_actions) booleans, true for
            the actions that make sense now. The rules must still cope with the others.
        state_bounds: `state_bounds(world)` gives `{field: (low, high)}` for the state's own
            fields, and for memory as `"memory.NAME"`. They become `env.global_state_space`.
        global_state: `global_state(world)` gives a shared feature for `env.global_state`, in
            place of all the state's fields side by side.
        upgrade: `upgrade(config)` brings a config that an earlier version stored up to date.
        adapters: what an adapter should add for this scope, by the adapter's name.
    """

    name: str
    _: KW_ONLY
    help: str = ""
    actions: ActionSet | Callable[[OwnerT], ActionSet | Actions] | None = None
    roles: Sequence[Role] | Callable[[OwnerT], Sequence[Role]] = ()
    rules_version: int = 1
    options: Sequence[Option] = ()
    aliases: Mapping[str, str] = field(default_factory=dict)
    n_agents: int = 1
    max_steps: int = 100
    endless_if_none: bool = False
    features: Features | Callable[[Options], Features] = ()
    rewards: Mapping[str, float] | Callable[[Options], Mapping[str, float]] = field(
        default_factory=dict
    )
    cooperative: bool = False
    handlers: Sequence[str] | Callable[[Options], Sequence[str]] | None = None
    phases: Sequence[str] = PHASES
    events: Sequence[str] = ()
    start: Callable[..., StateT] | None = None
    tick: Callable[[OwnerT, StateT], StateT] | None = None
    terminated: Callable[[OwnerT, StateT, StateT], ArrayLike] | None = None
    truncate_terminated: bool = True
    draw: Callable[[OwnerT, StateT], object] | None = None
    text: Callable[[OwnerT, StateT], str] | None = None
    action_mask: Callable[[OwnerT, StateT], Array] | None = None
    state_bounds: Callable[[OwnerT], Bounds] | None = None
    global_state: Callable[[OwnerT], FeatureExtractor[StateT]] | None = None
    upgrade: Callable[[Config], Config] | None = None
    adapters: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_name(self.name, self)
        check_fields(self, Callable, "a function", *_FUNCTIONS)
        check_fields(self, ActionSet | Callable, "a gs.ActionSet or a class of Actions", "actions")
        check_fields(self, Sequence | Callable, "a list of gs.Role or a function", "roles")
        check_fields(self, Real | str, "a number", "rules_version", "n_agents", "max_steps")
        check_fields(self, Sequence | Mapping | Callable, "names or a function", "features")
        check_fields(self, Mapping | Callable, "weights by name or a function", "rewards")
        check_fields(self, bool, "True or False", "endless_if_none", "cooperative")
        check_fields(self, Mapping, "a dict of names", "aliases", "adapters")
        object.__setattr__(self, "options", as_options(self.options, self.name))
        for name in ("phases", "events"):
            object.__setattr__(self, name, as_names(getattr(self, name)))
        if not set(self.phases) <= set(PHASES) or len(set(self.phases)) < len(self.phases):
            raise PluginError(
                f"Scope {self.name!r} has phases {self.phases}. Use each of {PHASES} at most once."
            )

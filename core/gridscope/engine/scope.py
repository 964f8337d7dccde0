"""A kind of world as a plugin declares it, and how that becomes a world, a start and phases."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from numbers import Real
from typing import Any, ClassVar, Generic, TypeAlias

from gridscope.arrays.backend import runtime_of
from gridscope.arrays.tree import Array, ArrayLike
from gridscope.engine.actions import Actions, ActionSet
from gridscope.engine.config import Config, Layout
from gridscope.engine.config.options import Option, as_options
from gridscope.engine.parts import (
    FeatureExtractor,
    InteractionHandler,
    as_names,
    check_fields,
    check_name,
)
from gridscope.engine.state import State
from gridscope.engine.world import Setup, World
from gridscope.errors import ConfigError, PluginError
from gridscope.typevars import StateT, WorldT

Bounds: TypeAlias = Mapping[str, tuple[ArrayLike, ArrayLike]]
Options: TypeAlias = Mapping[str, Any]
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
    "jaxmarl",
)

Phase: TypeAlias = Callable[[Any, Any], Any]
Handler: TypeAlias = InteractionHandler[Any]


@dataclass(frozen=True, kw_only=True, eq=False)
class JaxMarlView:
    """How a scope that JaxMARL also has should look to scripts that were written for JaxMARL.

    A scope gives one with `Scope(jaxmarl=lambda world: gs.JaxMarlView(...))`. One that does
    not depend on the world can be given as it is.

    Args:
        instead: the scope that JaxMARL knows by this scope's name, which `gs.jaxmarl_env` then
            makes for that name. It is read before there is a world, so give such a view as it is.
        attributes: further attributes of the env, which those scripts read.
        codes: for each field of the state that JaxMARL packs into one number, the function that
            packs it. Comparing that field with a JAX scalar then compares the packed number.
    """

    instead: str = ""
    attributes: Mapping[str, object] = field(default_factory=dict)
    codes: Mapping[str, Callable[[Array], Array]] = field(default_factory=dict)

    def __call__(self, world: object) -> "JaxMarlView":
        """Return this view, so that it serves as its own function of the world."""
        return self


@dataclass(frozen=True, eq=False)
class Scope(Generic[StateT, WorldT]):
    """A kind of world. Use `GridScope` for one in which agents walk.

    Args:
        actions: an `ActionSet`, or a subclass of `Actions` for structured actions.
        rules_version: raise it when a change of rules would alter a saved run.
        aliases: other names for arguments of `gs.make`, as `{"horizon": "max_steps"}`. The
            target `"rewards.NAME"` is that term's weight.
        endless_if_none: whether `max_steps=None` means no time limit, and not the default one.
        features: the default features' names, or a function of the options that returns them.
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
        jaxmarl: `jaxmarl(world)` gives what `gs.jaxmarl_env` adds for this scope.
    """

    name: str
    _: KW_ONLY
    help: str = ""
    actions: ActionSet | Callable[[WorldT], Actions] | None = None
    rules_version: int = 1
    options: Sequence[Option] = ()
    aliases: Mapping[str, str] = field(default_factory=dict)
    n_agents: int = 1
    max_steps: int = 100
    endless_if_none: bool = False
    features: Sequence[str] | Callable[[Options], Sequence[str]] = ()
    rewards: Mapping[str, float] | Callable[[Options], Mapping[str, float]] = field(
        default_factory=dict
    )
    cooperative: bool = False
    handlers: Sequence[str] | Callable[[Options], Sequence[str]] | None = None
    phases: Sequence[str] = PHASES
    events: Sequence[str] = ()
    start: Callable[..., StateT] | None = None
    tick: Callable[[WorldT, StateT], StateT] | None = None
    terminated: Callable[[WorldT, StateT, StateT], ArrayLike] | None = None
    truncate_terminated: bool = True
    draw: Callable[[WorldT, StateT], object] | None = None
    text: Callable[[WorldT, StateT], str] | None = None
    action_mask: Callable[[WorldT, StateT], Array] | None = None
    state_bounds: Callable[[WorldT], Bounds] | None = None
    global_state: Callable[[WorldT], FeatureExtractor[StateT]] | None = None
    upgrade: Callable[[Config], Config] | None = None
    jaxmarl: Callable[[WorldT], JaxMarlView] | None = None

    def __post_init__(self) -> None:
        check_name(self.name, self)
        check_fields(self, Callable, "a function", *_FUNCTIONS)
        check_fields(self, ActionSet | Callable, "a gs.ActionSet or a class of Actions", "actions")
        check_fields(self, Real | str, "a number", "rules_version", "n_agents", "max_steps")
        check_fields(self, Sequence | Callable, "names or a function", "features")
        check_fields(self, Mapping | Callable, "weights by name or a function", "rewards")
        check_fields(self, bool, "True or False", "endless_if_none", "cooperative")
        check_fields(self, Mapping, "a dict of names", "aliases")
        object.__setattr__(self, "options", as_options(self.options, self.name))
        for name in ("phases", "events"):
            object.__setattr__(self, name, as_names(getattr(self, name)))
        if not set(self.phases) <= set(PHASES) or len(set(self.phases)) < len(self.phases):
            raise PluginError(
                f"Scope {self.name!r} has phases {self.phases}. Use each of {PHASES} at most once."
            )


class Strategy:
    """Serves a plain `Scope`. A layer with its own kind of scope registers a subclass."""

    # Offers the standard parts. Those in `yielding_names` give way to any plugin's of that name.
    standard_plugin: ClassVar[object] = None
    yielding_names: ClassVar[tuple[str, ...]] = ()

    def __init__(self, scope: Scope[Any, Any]) -> None:
        self.scope = scope

    def options(self) -> dict[str, Option]:
        return {option.name: option for option in self.scope.options}

    def named_layouts(self) -> list[Layout]:
        return []

    def layout_named(self, name: str) -> Layout | None:
        """Make a layout from a name that no plugin lists."""
        return None

    def read_layout(self, source: object) -> Layout:
        raise ConfigError(f"Scope {self.scope.name!r} has no layouts. Leave the layout out.")

    def settle_layout(self, layout: Layout, given: Mapping[str, object]) -> Layout:
        """Adapt a layout to the arguments that the caller gave."""
        return layout

    def agents_in(self, layout: Layout) -> int:
        return self.scope.n_agents

    def actions(self, config: Config) -> ActionSet | Callable[[World], Actions]:
        if self.scope.actions is None:
            raise PluginError(
                f"Scope {self.scope.name!r} needs `actions=`. If its agents walk, make it a "
                "GridScope."
            )
        return self.scope.actions

    def world(self, setup: Setup, choose: Callable[[World], list[Handler]]) -> World:
        """Build the world. `choose` gives the handlers, for scopes to which they add objects."""
        return World(setup)

    def identity(self, world: Any) -> object:
        """Return, as JSON-like data, what gives a state its meaning beyond the config."""
        return None

    def standard_handlers(self, world: Any) -> Sequence[str]:
        return ()

    def events(self) -> Sequence[str]:
        return self.scope.events

    def reset_choices(self, world: Any) -> tuple[str, ...]:
        start = self.scope.start
        parameters = inspect.signature(start).parameters.values() if start else ()
        return tuple(p.name for p in parameters if p.kind is p.KEYWORD_ONLY)

    def kept_choices(self, world: Any, state: Any) -> dict[str, object]:
        """Return the arguments of `reset` that an automatic reset carries over."""
        return {}

    def start(self, world: Any, state: State, key: Array, **choices: object) -> State:
        if not self.scope.start:
            return state
        return self.scope.start(world, runtime_of(world.backend).read_only(state), key, **choices)

    def phases(self, world: Any, handlers: Sequence[Handler]) -> dict[str, list[Phase]]:
        """Return the functions that each phase applies, in order."""
        tick = self.scope.tick
        return {
            "tick": [lambda state, actions: tick(world, state)] if tick else [],
            "interact": [handler.fn for handler in handlers if handler.on is None],
        }

    def phase_of(self, handler: Handler) -> str:
        return "interact"

    def try_rules(self, world: Any, example: Any) -> None:
        """Raise if a rule that this layer adds has the wrong form."""

    def try_contact(self, world: Any, handler: Handler, state: Any) -> None:
        """Raise if a handler with `on` does not keep its contract."""
        raise PluginError(f"it has `on`, but scope {self.scope.name!r} has no objects.")

    def state_bounds(self, world: Any) -> Bounds:
        """Return the bounds of the fields that this layer adds. The scope's own win."""
        return {"time": (0, world.max_steps)}

    def draw(self, world: Any, state: Any) -> object:
        if self.scope.draw is None:
            raise ConfigError(f"Scope {self.scope.name!r} cannot be drawn. Give it `draw=`.")
        return self.scope.draw(world, state)

    def text(self, world: Any, state: Any) -> str:
        return self.scope.text(world, state) if self.scope.text else repr(state)


@functools.singledispatch
def strategy_of(scope: Scope[Any, Any]) -> Strategy:
    return Strategy(scope)

"""A kind of world: its actions, options, defaults and the rules that are not handlers."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar, TypeAlias

from gridscope.arrays.tree import Array
from gridscope.engine.actions import Actions, ActionSet
from gridscope.engine.config import Config
from gridscope.engine.layout import Layout
from gridscope.engine.options import Option
from gridscope.engine.parts import InteractionHandler, as_names, check_name
from gridscope.engine.state import State
from gridscope.engine.world import World
from gridscope.errors import ConfigError, PluginError

Phase: TypeAlias = Callable[[Any, Any], Any]
Options: TypeAlias = Mapping[str, Any]
PHASES = ("tick", "move", "interact")


@dataclass(frozen=True, eq=False)
class Scope:
    """A kind of world. Use `GridScope` for one in which agents walk.

    Args:
        actions: an `ActionSet`, or a subclass of `Actions` for structured actions.
        rules_version: raise it when a change of rules would alter a saved run.
        aliases: other names for arguments of `gs.make`, as `{"horizon": "max_steps"}`. The
            target `"rewards.NAME"` is that term's weight.
        features, rewards: the defaults, or functions of the options that return them.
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
    """

    name: str
    _: KW_ONLY
    help: str = ""
    actions: ActionSet | Callable[[Any], Actions] | None = None
    rules_version: int = 1
    options: Sequence[Option] = ()
    aliases: Mapping[str, str] = field(default_factory=dict)
    n_agents: int = 1
    max_steps: int = 100
    features: Sequence[str] | Callable[[Options], Sequence[str]] = ()
    rewards: Mapping[str, float] | Callable[[Options], Mapping[str, float]] = field(
        default_factory=dict
    )
    handlers: Sequence[str] | Callable[[Options], Sequence[str]] | None = None
    phases: Sequence[str] = PHASES
    events: Sequence[str] = ()
    start: Callable[..., State] | None = None
    tick: Callable[[Any, Any], State] | None = None
    terminated: Callable[[Any, Any, Any], Array] | None = None
    truncate_terminated: bool = True
    draw: Callable[[Any, Any], Any] | None = None
    text: Callable[[Any, Any], str] | None = None

    def __post_init__(self) -> None:
        check_name(self.name, self)
        for name in ("phases", "events"):
            object.__setattr__(self, name, as_names(getattr(self, name)))
        if not set(self.phases) <= set(PHASES) or len(set(self.phases)) < len(self.phases):
            raise PluginError(
                f"Scope {self.name!r} has phases {self.phases}. Use each of {PHASES} at most once."
            )

    # What follows is the engine's side, which the grid layer extends.

    _standard_plugin: ClassVar[Any] = None

    def _all_options(self) -> dict[str, Option]:
        return {option.name: option for option in self.options}

    def _named_layouts(self) -> list[Layout]:
        return []

    def _read_layout(self, source: Any) -> Layout:
        raise ConfigError(f"Scope {self.name!r} has no layouts. Leave the layout out.")

    def _agents_in(self, layout: Layout) -> int:
        return self.n_agents

    def _actions(self, config: Config) -> ActionSet | Callable[[Any], Actions]:
        if self.actions is None:
            raise PluginError(
                f"Scope {self.name!r} needs `actions=`. If its agents walk, make it a GridScope."
            )
        return self.actions

    def _world(self, config: Config, choose: Callable[[World], list[InteractionHandler]]) -> World:
        """Build the world. `choose` gives the handlers, for scopes to which they add objects."""
        return World(self, config)

    def _standard_handlers(self, world: Any) -> Sequence[str]:
        return ()

    def _all_events(self) -> Sequence[str]:
        return self.events

    def _reset_choices(self) -> tuple[str, ...]:
        parameters = inspect.signature(self.start).parameters.values() if self.start else ()
        return tuple(p.name for p in parameters if p.kind is p.KEYWORD_ONLY)

    def _kept_choices(self, world: Any, state: Any) -> dict[str, Any]:
        """Return the arguments of `reset` that an automatic reset carries over."""
        return {}

    def _start(self, world: Any, state: State, key: Array, **choices: Any) -> State:
        return self.start(world, state, key, **choices) if self.start else state

    def _phases(self, world: Any, handlers: Sequence[InteractionHandler]) -> dict[str, list[Phase]]:
        """Return the functions that each phase applies, in order."""
        tick = self.tick
        return {
            "tick": [lambda state, actions: tick(world, state)] if tick else [],
            "interact": [handler.fn for handler in handlers if handler.on is None],
        }

    def _probe_contact(self, world: Any, handler: InteractionHandler, state: Any) -> None:
        """Raise if a handler with `on` does not keep its contract."""
        raise PluginError(f"it has `on`, but scope {self.name!r} has no objects.")

    def _draw(self, world: Any, state: Any) -> Any:
        if self.draw is None:
            raise ConfigError(f"Scope {self.name!r} cannot be drawn. Give it `draw=`.")
        return self.draw(world, state)

    def _text(self, world: Any, state: Any) -> str:
        return self.text(world, state) if self.text else repr(state)

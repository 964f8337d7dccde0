"""How a scope becomes a world, a start and phases."""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar

from gridscope.arrays.tree import Array
from gridscope.engine.actions import Actions, ActionSet
from gridscope.engine.config import Config, Layout
from gridscope.engine.config.options import Option
from gridscope.engine.parts import Handler
from gridscope.engine.scope import Bounds, Phase, Scope
from gridscope.engine.state import State
from gridscope.engine.world import Setup, World
from gridscope.errors import ConfigError, PluginError


class Strategy:
    """Serves a plain `Scope`. A layer with its own kind of scope registers a subclass."""

    # Offers the standard parts.
    standard_plugin: ClassVar[object] = None

    def __init__(self, scope: Scope[Any, Any]) -> None:
        self.scope = scope

    def options(self) -> dict[str, Option]:
        return {option.name: option for option in self.scope.options}

    def named_layouts(self) -> list[Layout]:
        return []

    def layout_named(self, name: str) -> Layout | None:
        """Make a layout from a name that no plugin lists."""
        return None

    def read_layouts(self, sources: Iterable[object], count: int) -> list[Layout]:
        """Read so many layouts, one after another."""
        if count:
            raise ConfigError(f"Scope {self.scope.name!r} has no layouts. Leave the layout out.")
        return []

    def settle_layout(self, layout: Layout, given: Mapping[str, object]) -> Layout:
        """Adapt a layout to the arguments that the caller gave."""
        return layout

    def agents_in(self, layout: Layout) -> int:
        return self.scope.n_agents

    def actions(self, config: Config) -> ActionSet | Callable[[World], ActionSet | Actions]:
        if self.scope.actions is None:
            raise PluginError(
                f"Scope {self.scope.name!r} needs `actions=`. Give it a gs.ActionSet, or make it "
                "a kind of scope that has standard actions."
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
        return self.scope.start(world, world.backend.read_only(state), key, **choices)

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

    def derived_fields(self, world: Any, state: Any) -> dict[str, Any]:
        """Return what the global state shows besides the fields, in which it is packed."""
        return {}

    def draw(self, world: Any, state: Any) -> object:
        if self.scope.draw is None:
            raise ConfigError(f"Scope {self.scope.name!r} cannot be drawn. Give it `draw=`.")
        return self.scope.draw(world, state)

    def text(self, world: Any, state: Any) -> str:
        return self.scope.text(world, state) if self.scope.text else repr(state)


@functools.singledispatch
def strategy_of(scope: Scope[Any, Any]) -> Strategy:
    return Strategy(scope)

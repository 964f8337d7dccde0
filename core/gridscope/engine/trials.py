"""Try a scope's rules once while an env is built, so that a faulty one is named then."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gridscope.arrays.backend import runtime_of
from gridscope.engine.endings import flag_ends
from gridscope.engine.offers import Offer
from gridscope.engine.probe import blaming, require_same_form, returning_array
from gridscope.engine.scope import Scope
from gridscope.engine.state import State
from gridscope.engine.strategy import Phase, Strategy
from gridscope.engine.world import World
from gridscope.errors import PluginError


def try_rules(strategy: Strategy, world: World, handlers: Sequence[Offer], example: State) -> None:
    scope, runtime = strategy.scope, runtime_of(world.backend)

    def probe(rule: Phase) -> None:
        def apply(state: State) -> None:
            require_same_form(rule(state, world.actions.idle()), state, "state")

        runtime.probe(apply, example)

    strategy.probe_rules(world, example)
    if tick := scope.tick:
        with blaming(f"The tick of scope {scope.name!r}"):
            probe(lambda state, _: tick(world, state))
    if scope.terminated:
        with blaming(f"The termination of scope {scope.name!r}"):
            probe(lambda state, _: flag_ends(world, state, state, np.zeros(world.n_agents, bool)))
    if own_mask := scope.action_mask:
        with blaming(f"The action mask of scope {scope.name!r}"):
            mask = runtime.probe(returning_array(lambda state: own_mask(world, state)), example)
            shape = world.n_agents, len(world.actions.valid_mask())
            if mask.shape not in (shape, shape[1:]) or mask.dtype.kind == "f":
                raise PluginError(
                    f"it returned {mask.dtype} of shape {mask.shape}, but must return booleans "
                    f"of shape {shape}: (agents, actions)."
                )
    for plugin, handler in handlers:
        with blaming(f"Handler {handler.name!r} of {plugin.package!r}"):
            if handler.on is None:
                probe(handler.fn)
            else:
                strategy.probe_contact(world, handler, example)


def named_rules(
    scope: Scope[Any, Any],
    handlers: Sequence[Offer],
    terms: Mapping[str, Offer],
    features: Mapping[str, Offer],
) -> list[tuple[str, object]]:
    """Return each function of a scope and of its parts, with what to call it in an error."""
    rules = [(f"The `{name}` of scope {scope.name!r}", fn) for name, fn in vars(scope).items()]
    kinds = {"Handler": handlers, "Reward term": terms.values(), "Feature": features.values()}
    for kind, offers in kinds.items():
        for plugin, part in offers:
            rules += [
                (f"{kind} {part.name!r} of {plugin.package!r}", f) for f in vars(part).values()
            ]
    return [(name, fn) for name, fn in rules if callable(fn)]


def unreachable_rules(strategy: Strategy, handlers: Sequence[Offer]) -> list[str]:
    """Describe the author's rules that can never run, since their phase is left out."""
    scope = strategy.scope
    rules = [("The tick", "tick")] if scope.tick else []
    rules += [
        (f"Handler {handler.name!r}", strategy.phase_of(handler))
        for plugin, handler in handlers
        if plugin.source is not strategy.standard_plugin
    ]
    return [
        f"{rule} of scope {scope.name!r} never runs, since the scope's phases, {scope.phases}, "
        f"leave out {phase!r}. Add that phase, or remove the rule."
        for rule, phase in rules
        if phase not in scope.phases
    ]

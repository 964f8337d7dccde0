"""Weigh and sum the chosen reward terms."""

import functools
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from gridscope.arrays.tree import Array
from gridscope.engine.actions import idle_for_rules
from gridscope.engine.parts import RewardTerm
from gridscope.engine.plugins.catalog import Offer
from gridscope.engine.state import State
from gridscope.engine.validation import blaming, require_same_form, returning_array
from gridscope.engine.world import World, agent_zeros
from gridscope.errors import PluginError, suggest

_FLOAT32 = np.dtype(np.float32)


class Rewards:
    def __init__(
        self,
        world: World,
        chosen: Mapping[str, Offer],
        example: State,
        widening: Callable[[Any], Any],
    ) -> None:
        self._world, self._backend, self._no_counts = world, world.backend, agent_zeros(world)
        self._zeros = world.backend.constant(np.zeros(world.n_agents, np.float32))
        # Sorted, so that equal configs round alike.
        self._terms = {name: chosen[name].part for name in sorted(chosen)}
        self._weights = {name: np.float32(world.config.rewards[name]) for name in self._terms}
        self._updating = {t.name: widening(t.update) for t in self._terms.values() if t.update}
        self._float_terms = []
        for name, (plugin, term) in chosen.items():
            with blaming(f"Reward term {name!r} of {plugin.package!r}"):
                if self._probe(term, example).dtype.kind == "f":
                    self._float_terms.append(name)

    def _probe(self, term: RewardTerm[State], example: State) -> Array:
        for name in set(term.on or ()) - example.events.keys():
            raise PluginError(f"there is no event {name!r}. {suggest(name, example.events)}")

        def transition(state: State) -> Array:
            actions = idle_for_rules(self._world.actions)
            if term.update:
                updated = state.remember(**{term.name: term.update(state, state, actions)})
                require_same_form(updated, state, "memory")
            return returning_array(term.fn)(state, state, actions)

        value = self._backend.probe(transition, example)
        if tuple(value.shape) != (self._world.n_agents,):
            raise PluginError(
                f"it returned shape {tuple(value.shape)}, but must return one value for each "
                f"agent, ({self._world.n_agents},). For a team reward, use `world.shared`."
            )
        return value

    def update_memory(self, previous: State, state: State, actions: object) -> State:
        if not self._updating:
            return state
        return state.remember(
            **{name: update(previous, state, actions) for name, update in self._updating.items()}
        )

    def __call__(
        self, previous: State, state: State, actions: object, finished: Array
    ) -> tuple[Array, dict[str, Array]]:
        """Return the weighted sum and each term, all zero for agents that had finished."""
        owned, events, no_counts = self._backend.owned, state.events, self._no_counts
        terms, total = {}, (zeros := self._zeros)
        for name, term in self._terms.items():
            # Events that nothing recorded are still the very zeros that the step began with.
            counts, value = [], zeros
            for event in term.on or ():
                if events[event] is not no_counts:
                    counts.append(events[event])
            if counts or not term.on:
                value = self._value(term, counts, (previous, state, actions), finished)
                if value is not zeros and self._weights[name]:
                    total = total + self._weights[name] * value
            terms[name] = owned(value)
        return owned(self._checked(total, terms) if self._float_terms else total), terms

    def _value(
        self, term: RewardTerm[State], counts: list[Array], given: tuple[Any, ...], finished: Array
    ) -> Array:
        def compute() -> Array:
            value = term.fn(*given).astype(_FLOAT32)
            return self._world.xp.where(finished, self._zeros, value)

        if not counts:
            return compute()
        happened = functools.partial(functools.reduce, operator.or_, counts)
        return self._backend.raw_shortcut(happened, compute, self._zeros)

    def _checked(self, total: Array, terms: dict[str, Array]) -> Array:
        suspects = {str(number): terms[name] for number, name in enumerate(self._float_terms)}
        finite = self._world.xp.isfinite(total)
        for name in self._float_terms:
            if not self._weights[name]:
                finite = finite & self._world.xp.isfinite(terms[name])
        return self._world.check(total, ~finite, self._describe_non_finite, **suspects)

    def _describe_non_finite(self, values: Mapping[str, Any]) -> str:
        for number, name in enumerate(self._float_terms):
            if not math.isfinite(value := values[str(number)]):
                return (
                    f"Reward term {name!r} gave {value} for agent {values['index']}. Rewards must "
                    "be finite: look for a division by zero or an infinite option."
                )
        return f"The reward of agent {values['index']} overflows float32. Lower the weights."

"""The order of events in a reset and a step."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gridscope.arrays.backend import narrowed
from gridscope.arrays.tree import Array, tree_map
from gridscope.engine.observation import Observation
from gridscope.engine.offers import Offer
from gridscope.engine.probe import blaming, require_same_form
from gridscope.engine.rewards import Rewards
from gridscope.engine.scope import Phase, Scope
from gridscope.engine.state import State
from gridscope.engine.world import World
from gridscope.errors import PluginError

_ZERO, _ONE = np.int32(0), np.int32(1)


class Step(NamedTuple):
    """The result of `env.step`."""

    state: Any
    obs: Array
    rewards: Array
    done: Array
    info: dict[str, Any]


class Parts(NamedTuple):
    handlers: Sequence[Offer]
    terms: Mapping[str, Offer]
    features: Mapping[str, Offer]


class Pipeline:
    """An env's pure functions. Their arguments have been checked and converted."""

    def __init__(self, scope: Scope, world: World, parts: Parts) -> None:
        self.scope, self.world = scope, world
        handlers = [offer.part for offer in parts.handlers]
        events = {*scope._all_events(), *(name for h in handlers for name in h.events)}
        self.no_events = dict.fromkeys(sorted(events), world._zeros)
        self.world_id = _digest(scope, world)
        self._nobody = world.backend.constant(np.zeros(world.n_agents, bool))
        self._first_memory = _first_memory(world, [*parts.handlers, *parts.terms.values()])

        checking, world._checking = world._checking, False
        with blaming(f"The start of scope {scope.name!r}"):
            self.example = world.backend._probe(self.start, world.backend.constant([0, 0], "u4"))
        self._probe_rules(parts.handlers)
        self.rewards = Rewards(world, parts.terms, self.example)
        self.observe = Observation(world, parts.features, self.example)
        world._checking = checking
        self._observe_twice = world.backend._traced_once(self.observe)

        functions = scope._phases(world, handlers)
        self.phases = {name: functions[name] for name in scope.phases if functions.get(name)}
        self._rules = [rule for rules in self.phases.values() for rule in rules]

    def start(self, key: Array, **choices: Any) -> State:
        world = self.world
        kept, fresh = world.random.split(key)
        blank = State(
            time=_ZERO,
            rng_key=kept,
            terminated=self._nobody,
            truncated=self._nobody,
            events=self.no_events,
            memory=self._first_memory,
            n_agents=world.n_agents,
            world_id=self.world_id,
        )
        state = self.scope._start(world, blank, fresh, **choices)
        if not isinstance(state, State):
            raise PluginError(f"it returned {state!r:.60}, but must return the state.")
        return tree_map(lambda leaf: _narrow_array(world, leaf), state)

    def vet(self, actions: Any, finished: Array) -> tuple[Any, Array]:
        """Check the actions, and make idle those that must not act.

        Also returns a zero, which every output must use so that the check is never dropped.
        """
        world, xp = self.world, self.world.xp
        zero, barred = _ZERO, finished
        for failed, message, details in world.actions.faults(actions):
            zero = world.check(zero, failed, message, **details)
            barred = barred | failed
        barred = world.backend._tie(barred, zero)

        def idle_if_barred(idle: Array, own: Array) -> Array:
            return xp.where(barred.reshape(barred.shape + (1,) * (own.ndim - 1)), idle, own)

        return world.backend.shortcut(
            lambda: barred, lambda: tree_map(idle_if_barred, world.actions.idle(), actions), actions
        ), zero

    def step(self, previous: State, actions: Any) -> Step:
        backend, auto_reset = self.world.backend, self.world.config.auto_reset
        finished = previous.terminated | previous.truncated
        actions, zero = self.vet(actions, finished)

        def advance(state: State) -> State:
            state = state._with(events=self.no_events)
            for rule in self._rules:
                state = rule(state, actions)
            state = state._with(time=backend._tie(state.time + _ONE, zero))
            state = self.rewards.update_memory(previous, state, actions)
            return self._flag_ends(previous, state, finished)

        if auto_reset:
            state = advance(previous)
        else:
            state = backend.when(~backend.all(finished), advance, previous)
        rewards, terms = self.rewards(previous, state, actions, finished)
        rewards = backend._tie(rewards, zero)
        done = backend.all(state.terminated | state.truncated)
        info = {
            "terminated": backend._owned(state.terminated),
            "truncated": backend._owned(state.truncated),
            "reward_terms": terms,
        }
        if not auto_reset:
            return Step(state, self.observe(state), rewards, done, info)

        last, state = state, backend.when(done, self._restart, state, rare=True)
        obs = self._observe_twice(state)
        info["final_obs"] = backend._owned(
            backend.shortcut(lambda: done, lambda: self._observe_twice(last), obs)
        )
        return Step(state, obs, rewards, done, info)

    def _restart(self, state: State) -> State:
        return self.start(state.rng_key, **self.scope._kept_choices(self.world, state))

    def _flag_ends(self, previous: State, state: State, finished: Array) -> State:
        world, scope = self.world, self.scope
        if scope.terminated:
            ended = world.xp.logical_and(scope.terminated(world, previous, state), ~finished)
            state = state.replace(terminated=state.terminated | ended)
        out_of_time = state.time >= world.max_steps

        def truncate() -> State:
            spared = finished if scope.truncate_terminated else state.terminated
            return state.replace(truncated=state.truncated | (out_of_time & ~spared))

        return world.backend.shortcut(lambda: out_of_time, truncate, state)

    def _probe_rules(self, handlers: Sequence[Offer]) -> None:
        world, scope = self.world, self.scope

        def probe(rule: Phase) -> None:
            def apply(state: State) -> None:
                require_same_form(rule(state, world.actions.idle()), state, "state")

            world.backend._probe(apply, self.example)

        if tick := scope.tick:
            with blaming(f"The tick of scope {scope.name!r}"):
                probe(lambda state, _: tick(world, state))
        if scope.terminated:
            with blaming(f"The termination of scope {scope.name!r}"):
                probe(lambda state, _: self._flag_ends(state, state, self._nobody))
        for plugin, handler in handlers:
            with blaming(f"Handler {handler.name!r} of {plugin.package!r}"):
                if handler.on is None:
                    probe(handler.fn)
                else:
                    scope._probe_contact(world, handler, self.example)


def _narrow_array(world: World, leaf: Any) -> Array:
    leaf = leaf if hasattr(leaf, "dtype") else np.asarray(leaf)
    return world.xp.asarray(leaf, dtype=narrowed(leaf.dtype))


def _first_memory(world: World, offers: Sequence[Offer]) -> dict[str, Any]:
    memory = {}
    for _, part in offers:
        if part.memory is not None:
            if part.name in memory:
                raise PluginError(f"Two parts called {part.name!r} keep memory. Rename one.")
            first = np.asarray(part.memory) if isinstance(part.memory, list) else part.memory
            memory[part.name] = tree_map(world.backend.constant, first)
    return dict(sorted(memory.items()))


def _digest(scope: Scope, world: World) -> str:
    """Sum up the settings that give a state its meaning."""
    settings = world.config.to_dict()
    declared = scope._all_options()
    options = {
        name: identity(value) if (identity := declared[name].identity) else value
        for name, value in settings["options"].items()
        if not declared[name].observation_only
    }
    layouts = [(layout["rows"], layout["defaults"]) for layout in settings["layouts"]]
    text = json.dumps([layouts, world.n_agents, settings["handlers"], options], sort_keys=True)
    return f"{scope.name}-{hashlib.sha256(text.encode()).hexdigest()[:12]}"

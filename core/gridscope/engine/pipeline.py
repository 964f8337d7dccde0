"""The order of events in a reset and a step."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, ParamSpec, TypeVar

import numpy as np

from gridscope.arrays.dtypes import cannot_hold, fitted, narrowed
from gridscope.arrays.rules import Places, as_rules
from gridscope.arrays.tree import Array, children, named_leaves, tree_map, updated, with_children
from gridscope.engine import validation
from gridscope.engine.actions import split
from gridscope.engine.inputs import Admission, action_mask, check_actions, world_id
from gridscope.engine.observation import GlobalState, observation_of
from gridscope.engine.plugins.catalog import Offer
from gridscope.engine.results import NO, Obs, Step, StepInfo, flag_ends
from gridscope.engine.rewards import Rewards
from gridscope.engine.roles import Cast
from gridscope.engine.state import State, is_narrow, widening
from gridscope.engine.strategy import Strategy
from gridscope.engine.validation import blaming, naming_writers
from gridscope.engine.world import World, agent_zeros, is_checking
from gridscope.errors import PluginError

T = TypeVar("T")
P = ParamSpec("P")

_ZERO: Any = np.int32(0)
_ONE = np.int32(1)


class Parts(NamedTuple):
    handlers: Sequence[Offer]
    terms: Mapping[str, Offer]
    features: Mapping[str, Offer]


class Pipeline:
    """An env's pure functions. They take checked arguments, and are called through `entry`.

    Attributes:
        example: a state, of which only the shapes and dtypes count.
        admit: checks a caller's state, and returns it in this backend's arrays.
        unreachable: a sentence for each rule that the scope's phases leave out.
    """

    def __init__(self, strategy: Strategy, world: World, parts: Parts) -> None:
        self.strategy, self.scope, self.world, self.parts = strategy, strategy.scope, world, parts
        self.backend = world.backend
        handlers = [offer.part for offer in parts.handlers]
        events = {*strategy.events(), *(name for h in handlers for name in h.events)}
        self.no_events = dict.fromkeys(sorted(events), agent_zeros(world))
        self.world_id = world_id(strategy, world)
        self._nobody = world.backend.constant(np.zeros(world.n_agents, bool))
        self._first_memory = _first_memory(world, [*parts.handlers, *parts.terms.values()])
        self._places: Places = {}
        self._named_rules = validation.named_rules(self.scope, *parts)

        with blaming(f"The start of scope {self.scope.name!r}"):
            self.example = self.backend.probe(self.start, world.backend.constant([0, 0], "u4"))
        self._checker = world.check if is_checking(world) else None
        validation.try_rules(strategy, world, parts.handlers, self.example)
        self.unreachable = validation.unreachable_rules(strategy, parts.handlers)
        self.admit = Admission(strategy, world, self.example)
        widen = self._widening()
        self.rewards = Rewards(world, parts.terms, self.example, widen or (lambda rule: rule))
        self.observe = observation_of(world, parts.features, self.example)
        self.example_obs = self.observe.example
        self._observe_twice = self.backend.traced_once(self.observe)

        if widen:
            handlers = [
                h
                if plugin.source is strategy.standard_plugin
                else dataclasses.replace(h, fn=widen(h.fn))
                for plugin, h in parts.handlers
            ]
        rules = strategy.phases(world, handlers)
        if widen:
            rules["tick"] = [*map(widen, rules["tick"])]
        self.phases = {name: rules[name] for name in self.scope.phases if rules.get(name)}
        self._rules = [rule for rules in self.phases.values() for rule in rules]

    def _widening(self) -> Callable[[Any], Any] | None:
        """Return what wraps a rule, if there is a narrow field whose range nothing else checks."""
        spared = self.strategy.state_bounds(self.world).keys()
        if all(name in spared for name, leaf in named_leaves(self.example) if is_narrow(leaf)):
            return None
        return functools.partial(widening, self.backend, {n.rpartition(".")[2] for n in spared})

    def entry(self, fn: Callable[P, T]) -> Callable[P, T]:
        """Wrap a function that runs this env's rules, and returns arrays to a caller."""
        fn = naming_writers(fn, self._named_rules)
        return self.backend.entry(as_rules(fn, self._places, self._checker))

    def start(self, key: Array, **choices: object) -> State:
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
        state = self.strategy.start(world, blank, fresh, **choices)
        if not isinstance(state, State):
            raise PluginError(f"it returned {state!r:.60}, but must return the state.")
        return self.backend.read_only(_narrowed(world, "", state))

    def restart(self, state: State) -> State:
        """Start the episode that follows the one of `state`."""
        return self.start(state.rng_key, **self.strategy.kept_choices(self.world, state))

    def transition(
        self, previous: State, actions: object, auto_reset: bool
    ) -> tuple[State, Array, Array, StepInfo]:
        """Apply the rules and pay the rewards. Return a `Step`'s fields, with nothing observed."""
        world, backend = self.world, self.backend
        previous = backend.read_only(previous)
        finished = previous.terminated | previous.truncated
        # The results depend on this zero, so that a compiler cannot drop the check of the actions.
        actions, parts, checked = check_actions(world, previous, actions, finished)
        done, given = backend.all(finished), (actions, parts, checked, finished)
        if auto_reset or done is NO:
            state = self._advanced(*given, previous)
        else:
            state = backend.raw_when(~done, functools.partial(self._advanced, *given), previous)
        if state.terminated is not previous.terminated or state.truncated is not previous.truncated:
            done = backend.all(state.terminated | state.truncated)
        rewards, terms = self.rewards(previous, state, actions, finished)
        info: StepInfo = {
            "terminated": backend.owned(state.terminated),
            "truncated": backend.owned(state.truncated),
            "reward_terms": terms,
        }
        return state, backend.tie(rewards, checked), done, info

    def _advanced(
        self, actions: Any, parts: dict[str, Array], checked: Any, finished: Array, previous: State
    ) -> State:
        state = updated(previous, events=self.no_events.copy(), memory=previous.memory | parts)
        for rule in self._rules:
            state = rule(state, actions)
        state = updated(state, time=self.backend.tie(state.time + _ONE, checked))
        state = self.rewards.update_memory(previous, state, actions)
        return self.backend.locked(flag_ends(self.world, previous, state, finished), previous)

    def step(
        self, previous: State, actions: object, *, auto_reset: bool, events: bool = False
    ) -> Step[State]:
        """Make a transition, restart an episode that ends if `auto_reset`, and observe.

        With `events`, the info also has this step's events, which a restart would clear.
        """
        backend = self.backend
        last, rewards, done, info = self.transition(previous, actions, auto_reset)
        if events:
            playing = ~backend.all(previous.terminated | previous.truncated)
            info["events"] = {name: counts * playing for name, counts in last.events.items()}
        if not auto_reset:
            return Step(last, self.observe(last), rewards, done, info)
        if done is NO:
            state, final = last, (obs := self.observe(last))
        else:
            state, obs, final = self._restarted(last, done)
        is_in_parts = type(final) is dict
        info["final_obs"] = tree_map(backend.owned, final) if is_in_parts else backend.owned(final)
        return Step(state, obs, rewards, done, info)

    def _restarted(self, last: State, done: Array) -> tuple[State, Obs, Obs]:
        """Return the next state, its observation, and that of the last."""
        state = self.backend.raw_when(done, self.restart, last, rare=True)
        obs = self._observe_twice(state)
        # Without a restart it is the observation that has been made already.
        final = self.backend.raw_shortcut(lambda: done, lambda: self._observe_twice(last), obs)
        return state, obs, final

    def action_mask(self, state: State) -> Array:
        return action_mask(self.world, state)

    @functools.cached_property
    def global_state(self) -> GlobalState:
        with self.backend.building():
            return GlobalState(self.strategy, self.world, self.example)


def _narrowed(world: World, name: str, node: Any) -> Any:
    """Return a first state, or a part of one, in this backend's arrays of at most 32 bits."""
    if (parts := children(node)) is not None:
        prefix = f"{name}." if name else ""
        return with_children(node, [_narrowed(world, f"{prefix}{k}", v) for k, v in parts.items()])
    if node is None:
        return None
    leaf = node if hasattr(node, "dtype") else np.asarray(node)
    if (dtype := narrowed(leaf.dtype)) != leaf.dtype:
        describe = functools.partial(cannot_hold, name, dtype)
        leaf = fitted(world.check, leaf.astype(dtype), leaf, dtype, describe)
    return world.xp.asarray(leaf, dtype=dtype)


def _first_memory(world: World, offers: Sequence[Offer]) -> dict[str, object]:
    memory = split(world.actions, world.actions.idle())[1]
    for name, first in world.cached(Cast).first_memory.items() if world.roles else ():
        if name in memory:
            raise PluginError(f"Teams keep their own memory under {name!r}. Rename that part.")
        memory[name] = world.backend.constant(first)
    for _, part in offers:
        if part.memory is not None:
            if part.name in memory:
                raise PluginError(f"Two parts called {part.name!r} keep memory. Rename one.")
            first = np.asarray(part.memory) if isinstance(part.memory, list) else part.memory
            memory[part.name] = tree_map(world.backend.constant, first)
    return dict(sorted(memory.items()))

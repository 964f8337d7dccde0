"""Apply handlers: one agent at a time, gather its contact, branch on the type, write it back."""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from gridscope.arrays.backend import runtime_of
from gridscope.arrays.tree import Array, assemble, updated
from gridscope.engine.parts import InteractionHandler
from gridscope.engine.probe import require_same_form
from gridscope.engine.world import agent_zeros
from gridscope.errors import PluginError, suggest
from gridscope.grid.contact import Contact
from gridscope.grid.state import GridState
from gridscope.grid.world import GridWorld

ENTER = "enter"
_MAPS = {"object_type": "object_type_map", "object_state": "object_state_map"}
_ZERO = np.int32(0)

Outcome = dict[str, Any]


class Dispatch:
    """Runs contact handlers, given in order of precedence."""

    def __init__(self, world: GridWorld, handlers: Sequence[InteractionHandler]) -> None:
        self._world, self._backend, self._handlers = world, world.backend, list(handlers)
        self._runtime = runtime_of(world.backend)
        self._events = sorted({name for handler in handlers for name in handler.events})
        self._layers = sorted({name for handler in handlers for name in handler.layers})
        self._writes = sorted({name for handler in handlers for name in handler.writes})
        for name in set(self._layers) & set(self._writes):
            raise PluginError(f"Handlers name {name!r} in both `layers` and `writes`. Choose one.")
        # A trigger is an action's number, or one more for entering a cell.
        self._entering = len(world.actions.names)
        chains: dict[tuple[int, int], list[InteractionHandler]] = {}
        for handler in handlers:
            for name in dict.fromkeys(handler.on or ()):
                chains.setdefault((self._trigger(handler), world.ids[name]), []).append(handler)
        self._chains = list(dict.fromkeys([(), *map(tuple, chains.values())]))
        branches = np.zeros((self._entering + 1, len(world.objects)), np.int32)
        for place, chain in chains.items():
            branches[place] = self._chains.index(tuple(chain))
        self._branches = world.backend.constant(branches.ravel())
        self._has_handlers = world.backend.constant(branches.any(axis=1))

    def _trigger(self, handler: InteractionHandler) -> int:
        actions = self._world.actions
        name = handler.action or actions.action_set.use
        if name == ENTER:
            return self._entering
        if name not in actions.names:
            raise PluginError(
                f"there is no action {name!r} for it. {suggest(name, [*actions.names, ENTER])}"
            )
        return actions.names.index(name)

    def on_faced_cells(self, state: GridState, actions: Array) -> GridState:
        world, backend = self._world, self._backend
        acting = backend.take(self._has_handlers, actions)

        def interact() -> GridState:
            here = world.agent_cells(state)
            faced = world.neighbours(here, state.agent_dir)
            # Facing off the grid gives the agent's own cell, so that is ruled out here too.
            vacant = ~backend.any(faced[:, None] == here, axis=1)
            return self._in_turn(state, acting & vacant, actions, faced)

        return self._runtime.shortcut(lambda: acting, interact, state)

    def on_entered_cells(self, state: GridState, actions: Array) -> GridState:
        triggers = agent_zeros(self._world) + self._entering
        moved = state.events["moved"] > 0
        return self._in_turn(state, moved, triggers, self._world.agent_cells(state))

    def _in_turn(
        self, before: GridState, acting: Array, triggers: Array, cells: Array
    ) -> GridState:
        backend = self._backend
        rows = triggers * len(self._world.objects)

        def take_turn(agent: Array, state: GridState) -> GridState:
            acts = backend.take(acting, agent)

            def act() -> GridState:
                cell = backend.take(cells, agent)
                place = backend.take(rows, agent) + self._world.at(state.object_type_map, cell)
                chain = backend.take(self._branches, place) * acts
                fixed = {"agent": agent, "cell": cell, "before": before}
                return self._runtime.shortcut(
                    lambda: chain, lambda: self._apply(chain, state, fixed), state
                )

            return self._runtime.shortcut(lambda: acts, act, state)

        return self._runtime.fori_loop(self._world.n_agents, take_turn, before)

    def _gather(self, state: GridState, agent: Array, cell: Array) -> Outcome:
        at = self._world.at
        return {
            "held": self._backend.take(state.agent_inv, agent),
            "object_type": at(state.object_type_map, cell).astype(np.int32),
            "object_state": at(state.object_state_map, cell).astype(np.int32),
            "events": dict.fromkeys(self._events, _ZERO),
            "memory": state.memory,
            "fields": {name: at(getattr(state, name), cell) for name in self._layers}
            | {name: getattr(state, name) for name in self._writes},
        }

    def _apply(self, chain: Array, state: GridState, fixed: Outcome) -> GridState:
        """Choose the handler, then run it. In one switch, each result would redo the choosing."""
        backend, given = self._backend, self._gather(state, fixed["agent"], fixed["cell"])
        contact = self._contact(fixed, given)

        def first_to_fit(handlers: Sequence[InteractionHandler], nobody: Array) -> Array:
            if not handlers:
                return nobody
            number = np.int32(1 + self._handlers.index(handlers[0]))
            if handlers[0].when is None:
                return number
            fits = handlers[0].when(state, contact)
            return self._runtime.either(
                fits, lambda: number, lambda: first_to_fit(handlers[1:], nobody)
            )

        def run(handler: InteractionHandler, unchanged: Outcome) -> Outcome:
            result = vars(handler.fn(state, self._contact(fixed, unchanged)))
            return {name: result[name] for name in unchanged}

        choices = [functools.partial(first_to_fit, handlers) for handlers in self._chains]
        number = backend.materialize(self._runtime.switch(chain, choices, _ZERO))

        def run_chosen() -> GridState:
            runs = [functools.partial(run, handler) for handler in self._handlers]
            outcome = self._runtime.switch(number, [lambda unchanged: unchanged, *runs], given)
            return self._write_back(state, fixed["agent"], fixed["cell"], given, outcome)

        return self._runtime.shortcut(lambda: number, run_chosen, state)

    def _contact(self, fixed: Outcome, given: Outcome) -> Contact:
        agent = fixed["agent"]
        agent = np.int32(agent) if isinstance(agent, int) else agent
        return assemble(Contact, {**fixed, **given, "agent": agent})

    def _write_back(
        self, state: GridState, agent: Array, cell: Array, given: Outcome, outcome: Outcome
    ) -> GridState:
        backend = self._backend

        def at_cell(name: str, value: Array) -> Array:
            layer = getattr(state, name)
            return backend.set(layer.ravel(), cell, value).reshape(layer.shape)

        changes = {"memory": outcome["memory"]}
        if outcome["held"] is not given["held"]:
            changes["agent_inv"] = backend.set(state.agent_inv, agent, outcome["held"])
        for name, layer in _MAPS.items():
            if outcome[name] is not given[name]:
                changes[layer] = at_cell(layer, outcome[name])
        for name, value in outcome["fields"].items():
            if value is not given["fields"][name]:
                changes[name] = at_cell(name, value) if name in self._layers else value
        events = changes["events"] = dict(state.events)
        for name, count in outcome["events"].items():
            if count is not _ZERO:
                total = backend.take(events[name], agent) + count
                events[name] = backend.set(events[name], agent, total)
        return updated(state, **changes)


def probe_handler(world: GridWorld, handler: InteractionHandler, example: GridState) -> None:
    """Try a handler on a made-up contact, and raise if its result has the wrong form."""
    for name in (*handler.layers, *handler.writes):
        if name not in example.__array_fields__:
            raise PluginError(
                f"the state has no {name!r}. {suggest(name, example.__array_fields__)}"
            )
    for name in handler.layers:
        if getattr(example, name).shape != (world.height, world.width):
            raise PluginError(f"its layer {name!r} must have the map's shape. Use `writes=`.")
    dispatch = Dispatch(world, [handler])

    def attempt(state: GridState) -> None:
        for name in list(handler.on or ())[:1]:
            cell = world.xp.argmax(world.where(state, name)).astype(np.int32)
            given = dispatch._gather(state, 0, cell) | {"object_type": np.int32(world.ids[name])}
            contact = dispatch._contact({"agent": 0, "cell": cell, "before": state}, given)
            if handler.when and np.shape(fits := handler.when(state, contact)) != ():
                raise PluginError(f"its `when` returned shape {np.shape(fits)}, not one bool.")
            # The contact may be one that `when` rules out, and NumPy raises where JAX clamps.
            with contextlib.suppress(IndexError):
                require_same_form(handler.fn(state, contact), contact, "contact")

    runtime_of(world.backend).probe(attempt, example)

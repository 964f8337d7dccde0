"""Apply contact handlers. In each turn: find those that fit, choose one, run it, write it back."""

import contextlib
import functools
import itertools
import operator
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gridscope.arrays.backend import Backend
from gridscope.arrays.tree import Array
from gridscope.engine.results import NO
from gridscope.engine.validation import require_same_form
from gridscope.engine.world import agent_zeros, is_checking
from gridscope.errors import PluginError, PluginWarning, suggest
from gridscope.grid.contact import reach
from gridscope.grid.contact.handlers import is_standard
from gridscope.grid.contact.reach import Touch, Touches, touches_underfoot
from gridscope.grid.contact.record import (
    CellAccess,
    Contact,
    InteractionHandler,
    Pending,
    means_an_agent,
)
from gridscope.grid.map.attributes import Attributes
from gridscope.grid.map.cells import Layers
from gridscope.grid.map.contents import Contents
from gridscope.grid.state import GridState
from gridscope.grid.steering import Lanes, Steering
from gridscope.grid.world import GridWorld

Find: TypeAlias = Callable[[Array, GridState], Array]
Apply: TypeAlias = Callable[[Array, Array, GridState, Array | None], GridState]

ENTER, ALWAYS = "enter", "always"
_NOBODY: Any = np.int32(0)


# Take turns one after another, without paying for those in which nothing happens.
#
# Every skip here only saves time: the functions that are skipped would have changed nothing.


def in_turn(
    backend: Backend, acting: Array, find: Find, apply: Apply, state: GridState
) -> GridState:
    """For each turn that is acting, `apply(turn, find(turn, state), state, None)`.

    `find` gives the number of a job. For job 0, `apply` must return the state unchanged.
    """

    def act(turn: Array, acts: Array, state: GridState) -> GridState:
        job = find(turn, state) * acts
        return backend.raw_shortcut(lambda: job, lambda: apply(turn, job, state, None), state)

    def take_turn(turn: Array, state: GridState) -> GridState:
        if (acts := backend.raw_take(acting, turn)) is NO:
            return state
        return backend.raw_shortcut(lambda: acts, functools.partial(act, turn, acts, state), state)

    return backend.raw_fori_loop(len(acting), take_turn, state)


def in_groups(
    backend: Backend, acting: Array, labels: Array, find: Find, apply: Apply, state: GridState
) -> GridState:
    """Like `in_turn`, but the first turn with each label stands for all that have it.

    `apply` also gets their mask. Compiled code visits only the turns that are acting.
    """

    def take_next(carry: tuple[Array, GridState]) -> tuple[Array, GridState]:
        waiting, state = carry
        turn = backend.xp.argmax(waiting).astype(np.int32)
        group = waiting & (labels == backend.raw_take(labels, turn))
        return waiting & ~group, apply(turn, find(turn, state), state, group)

    start = backend.materialize(acting), state
    return backend.raw_while_loop(lambda carry: backend.any(carry[0]), take_next, start)[1]


class Occasion(NamedTuple):
    """When handlers act. Those with one occasion compete for each contact."""

    reach: str | int | Lanes
    together: bool
    on_any_action: bool


def occasion_of(world: GridWorld, handler: InteractionHandler) -> Occasion:
    if handler.action == ENTER:
        if handler.reach not in ("faced", "underfoot"):
            raise PluginError(f"it acts on the cell entered, so it cannot reach {handler.reach!r}.")
        return Occasion(ENTER, handler.together, on_any_action=True)
    reach.check_reach(world, handler.reach)
    is_always = handler.action == ALWAYS and ALWAYS not in world.actions.names
    is_any_bump = handler.reach == "bumped" and handler.action is None
    return Occasion(handler.reach, handler.together, is_always or is_any_bump)


def _kinds_met(world: GridWorld, handler: Any) -> Sequence[int]:
    kinds = [world.ids[name] for name in handler.on if not means_an_agent(world, name)]
    return kinds if len(kinds) == len(handler.on) else range(len(world.objects))


def _actions_of(world: GridWorld, handler: InteractionHandler) -> Sequence[int]:
    names = world.actions.names
    if occasion_of(world, handler).on_any_action:
        return range(len(names))
    name = handler.action or world.actions.action_set.use
    if name not in names:
        known = [*names, ENTER, ALWAYS]
        raise PluginError(f"there is no action {name!r} for it. {suggest(name, known)}")
    return [names.index(name)]


class Dispatch:
    """A rule that applies the handlers of one occasion, given in order of precedence."""

    def __init__(
        self, world: GridWorld, handlers: Sequence[InteractionHandler], steering: Steering
    ) -> None:
        self._world, self._backend, self._steering = world, world.backend, steering
        self._layers = world.cached(Layers)
        self._handlers, self._access = list(handlers), CellAccess(world, handlers)
        self._numbers: dict[InteractionHandler, Any] = {
            h: np.int32(n) for n, h in enumerate(handlers, 1)
        }
        self._kinds = {handler: _kinds_met(world, handler) for handler in handlers}
        self._occasion = occasion_of(world, handlers[0])
        lanes = self._occasion.reach if isinstance(self._occasion.reach, tuple) else ()
        self._reaches_own_cell = any((0, 0) in lane for lane in lanes)
        self._chains, table = self._compile_chains()
        self._choices: list[Any] = [functools.partial(self._first_fit, own) for own in self._chains]
        self._runs: list[Any] = [
            operator.itemgetter(0),
            *(functools.partial(self._outcome, h) for h in handlers),
        ]
        self._table = world.backend.constant(table.ravel())
        self._minds_agents = bool((table[:, 0] != table[:, 1]).any())
        self._row_length = np.array(len(world.objects), np.int32)
        self._guarded_play = world.cached(Contents).guarded(self._play, "A handler")
        self._has_handlers = world.backend.constant(table.any(axis=(1, 2)))

    def _compile_chains(self) -> tuple[list[tuple[InteractionHandler, ...]], Array]:
        """List the chains: each has the handlers that compete for one action on one thing.

        The table gives a chain's number by [action, whether another agent is there, type id].
        """
        world = self._world
        by_target: dict[tuple[int, str], list[InteractionHandler]] = {}
        for handler in self._handlers:
            for target in itertools.product(
                _actions_of(world, handler), dict.fromkeys(handler.on or ())
            ):
                by_target.setdefault(target, []).append(handler)
        chains = list(dict.fromkeys([(), *map(tuple, by_target.values())]))
        table = np.zeros((len(world.actions.names), 2, len(world.objects)), np.int32)
        for (action, name), chain in by_target.items():
            place = (action, 1) if means_an_agent(world, name) else (action, 0, world.ids[name])
            table[place] = chains.index(tuple(chain))
        # An agent shields what it stands on, except from those that share its cell.
        if self._occasion.reach in ("underfoot", ENTER):
            table[:, 1] = np.where(table[:, 1], table[:, 1], table[:, 0])
        return chains, table

    def __call__(self, state: GridState, actions: Array) -> GridState:
        acting = self._acting(state, actions)
        play = functools.partial(self._guarded_play, state, actions, acting)
        return self._backend.raw_shortcut(lambda: acting, play, state)

    def _acting(self, state: GridState, actions: Array) -> Array:
        if self._occasion.reach == ENTER:
            return state.events["moved"] > 0
        if self._occasion.on_any_action:
            acting = ~state.terminated
        else:
            acting = self._backend.raw_take(self._has_handlers, actions)
        return acting & self._world.on_map(state) if self._world.agents_leave else acting

    def _play(self, before: GridState, actions: Array, acting: Array) -> GridState:
        backend, take = self._backend, self._backend.raw_take
        touches = self._touches(before, actions)
        if (per_agent := len(touches.cells) // self._world.n_agents) > 1:
            acting, actions = acting.repeat(per_agent), actions.repeat(per_agent)
        acting = acting & touches.possible
        is_own_cell: Any = self._occasion.reach in ("underfoot", ENTER)
        if self._reaches_own_cell:
            is_own_cell = touches.cells == take(touches.standing, touches.agents)
        has_agent = self._minds_agents and reach.meets_another(self._world, touches, is_own_cell)
        rows = self._rows(actions, has_agent)
        if self._minds_agents and is_own_cell is False and self._world.cached(Attributes).of_agents:
            met = self._world.agent_at(before, touches.cells)
            touches = touches._replace(met=backend.materialize(met))

        def find(turn: Array, state: GridState) -> Array:
            # In the form in which `CellAccess` reads it, so that XLA reads it once for both.
            cell = backend.non_negative(take(touches.cells, turn))
            return self._chain(state, take(rows, turn), cell)

        def apply(turn: Array, chain: Array, state: GridState, group: Array | None) -> GridState:
            touch = Touch(self._world, touches, turn, group)
            given = self._access.read(state, touch)
            contact = self._access.contact(given, touch, before)
            number = self._choose(chain, state, contact)
            run = functools.partial(self._run, number, given, contact, touch)
            return backend.raw_shortcut(lambda: number, run, state)

        if per_agent == 1 and not self._occasion.together:
            return in_turn(backend, acting, find, apply, before)
        # These touch only what is there as the phase begins.
        acting = acting & (self._chain(before, rows, touches.cells) > 0)
        return in_groups(backend, acting, self._labels(touches, actions), find, apply, before)

    def _touches(self, state: GridState, actions: Array) -> Touches:
        world = self._world
        match self._occasion.reach:
            case "faced":
                return reach.touches_toward(world, state, state.agent_dir)
            case "adjacent":
                return reach.touches_all_round(world, state)
            case "bumped":
                aims = self._steering(state, actions, world.agent_cells(state))[1:]
                return reach.touches_bumped(world, state, *aims)
            case int() | tuple() as pattern:
                rays = world.ray(state, pattern)
                cells = world.xp.minimum(rays, world.n_cells - 1).reshape(world.n_agents, -1)
                has_agent = world.agent_at(state, cells) >= 0
                if self._reaches_own_cell:
                    has_agent = has_agent & (cells != world.agent_cells(state)[:, None])
                stops = self._chain(state, self._rows(actions[:, None], has_agent), cells) > 0
                lanes = (each.reshape(-1, rays.shape[-1]) for each in (rays, stops))
                return reach.touches_along(world, state, pattern, *lanes)
        return reach.touches_underfoot(world, state)

    def _rows(self, actions: Array, has_agent: Array | bool) -> Array:
        """Return where the table's row starts for each touch."""
        return (actions + actions + has_agent) * self._row_length

    def _chain(self, state: GridState, rows: Array, cells: Array) -> Array:
        return self._backend.raw_take(self._table, rows + self._layers.topmost_types(state, cells))

    def _labels(self, touches: Touches, actions: Array) -> Array:
        """Give the same number to the touches that count as one."""
        if not self._occasion.together:
            return np.arange(len(actions), dtype=np.int32)
        if self._occasion.on_any_action:
            return touches.cells
        return actions * self._world.n_cells + touches.cells

    def _choose(self, chain: Array, state: GridState, contact: Contact) -> Array:
        """Return the number, from 1, of the chain's first handler whose `when` holds, or 0."""
        # Without this, the compiler would redo the choosing for each result of the handler.
        number: Any = self._backend.raw_switch(chain, self._choices, (state, contact))
        return self._backend.materialize(number)

    def _first_fit(
        self, handlers: Sequence[InteractionHandler], met: tuple[GridState, Contact]
    ) -> Array:
        if not handlers:
            return _NOBODY
        first, number = handlers[0], self._numbers[handlers[0]]
        if first.when is None:
            return number
        next_fit = functools.partial(self._first_fit, handlers[1:], met)
        return self._backend.raw_either(first.when(*met), lambda: number, next_fit)

    def _run(self, number: Array, given: Pending, contact: Contact, touch: Touch) -> GridState:
        outcome: Any = self._backend.raw_switch(number, self._runs, (given, contact))
        return self._access.write(given, outcome, touch)

    def _outcome(self, handler: InteractionHandler, met: tuple[Pending, Contact]) -> Pending:
        given, contact = met
        outcome = self._access.outcome(given, handler.fn(given.state, contact))
        if not is_checking(self._world) or is_standard(handler):
            return outcome
        return self._access.judged(given, outcome, self._kinds[handler])


def try_handler(world: GridWorld, handler: InteractionHandler, example: GridState) -> None:
    """Try a handler on a made-up contact, and raise if its result has the wrong form."""
    fields = example.__array_fields__
    for name in (*handler.layers, *handler.writes):
        if name not in fields:
            raise PluginError(f"the state has no {name!r}. {suggest(name, fields)}")
    for name in handler.layers:
        if getattr(example, name).shape != (world.height, world.width):
            raise PluginError(f"its layer {name!r} must have the map's shape. Use `writes=`.")
    access = CellAccess(world, [handler])
    # These refuse the names that the world lacks.
    _kinds_met(world, handler)
    _actions_of(world, handler)
    _warn_if_out_of_reach(world, handler)
    if not handler.on or is_standard(handler):
        return

    def attempt(state: GridState, name: str) -> None:
        name = "empty" if means_an_agent(world, name) else name
        cells = agent_zeros(world) + world.xp.argmax(world.where(state, name)).astype(np.int32)
        touch = Touch(world, touches_underfoot(world, state)._replace(cells=cells), 0)
        given = access.read(state, touch)._replace(object_type=world.xp.int32(world.ids[name]))
        contact = access.contact(given, touch, state)
        if handler.when and np.shape(fits := handler.when(state, contact)) != ():
            raise PluginError(f"its `when` returned shape {np.shape(fits)}, not one bool.")
        # The contact may be one that `when` rules out, and NumPy raises where JAX clamps.
        with contextlib.suppress(IndexError):
            result = handler.fn(state, contact)
            if isinstance(result, GridState):
                require_same_form(result, state, "state")
            else:
                require_same_form(result, contact, "contact")

    first = handler.on[0]
    world.backend.probe(lambda state: attempt(state, first), example)


def _warn_if_out_of_reach(world: GridWorld, handler: InteractionHandler) -> None:
    names = handler.on or ()
    if not names or world.definition.passable or any(means_an_agent(world, n) for n in names):
        return
    walkable = [world.objects[world.ids[name]].can_overlap for name in names]
    if (handler.action == ENTER or handler.reach == "underfoot") and not any(walkable):
        reason = "no agent can stand on what it acts on. Give that type `can_overlap=True`"
    elif handler.reach == "bumped" and all(each is True for each in walkable):
        reason = 'agents walk onto what it acts on, and never bump into it. Use action="enter"'
    else:
        return
    warnings.warn(f"Handler {handler.name!r} never runs: {reason}.", PluginWarning, stacklevel=2)

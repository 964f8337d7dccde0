"""Where agents are: placed at the start, moved in each step, and off the map for a while."""

import functools
import warnings

import numpy as np

from gridscope.arrays.tree import Array, updated
from gridscope.engine.actions import INT32, idle_for_rules
from gridscope.engine.parts import as_names
from gridscope.engine.scope import Phase
from gridscope.engine.state import State
from gridscope.engine.validation import blaming, returning_array
from gridscope.engine.world import agent_zeros
from gridscope.errors import PluginError, PluginWarning
from gridscope.grid.map import layouts
from gridscope.grid.map.attributes import Attributes
from gridscope.grid.map.cells import Layers, draw_cells
from gridscope.grid.map.contents import Contents
from gridscope.grid.map.tables import UNMARKED, Maps
from gridscope.grid.objects import EMPTY
from gridscope.grid.state import AWAY, DIRECTIONS, LAYOUT_WEIGHTS, TOP_STATES, TOP_TYPES, GridState
from gridscope.grid.steering import DRAWING_LOTS, Collisions, Steering
from gridscope.grid.world import (
    GridWorld,
    may_step_onto,
)

EVENTS = ("moved", "collided")


class Spawner:
    def __init__(self, world: GridWorld) -> None:
        self._world, maps, constant = world, world.cached(Maps), world.backend.constant
        self._types, self._spawns = constant(maps.types), constant(maps.spawns)
        self._tops = constant(maps.tops) if world.has_top else None
        self._starts = None if (maps.spawns != UNMARKED).all() else constant(maps.starts)
        self._is_wall = constant(np.arange(len(world.objects)) == world.ids["wall"])
        self._start_states = constant([kind.start_state for kind in world.objects], np.int16)
        self._facing = world.definition.start_facing if world.has_facing else "down"
        self._weights = None
        if layouts.is_weighted(world):
            self._weights = layouts.read_weights(world, world.options[LAYOUT_WEIGHTS])

    def __call__(
        self, blank: State, key: Array, layout_index: object = None, layout_weights: object = None
    ) -> GridState:
        world, take = self._world, self._world.backend.take
        layout_key, cell_key, facing_key = world.random.split(key, 3)
        weights = self._weights
        if layout_weights is not None:
            weights = layouts.read_weights(world, layout_weights)
        if layout_index is None:
            index = layouts.draw_layout(world, layout_key, weights)
        else:
            index = layouts.read_layout_index(world, layout_index)
        which = index if len(world.layout_maps) > 1 else 0
        types, cells = take(self._types, which), take(self._spawns, which)
        if world.definition.generate:
            cells = world.xp.where(cells == UNMARKED, world.n_cells, cells)
        elif self._starts is not None:
            cells = self._with_unmarked_placed(cell_key, take(self._starts, which), cells)
        facings: Array
        if self._facing:
            facings = np.full(world.n_agents, DIRECTIONS.index(self._facing), np.int32)
        else:
            facings = world.random.randint(facing_key, 0, len(DIRECTIONS), world.n_agents)
        state = GridState.extending(
            blank,
            memory=self._memory(blank, which, weights),
            agent_pos=world.positions(cells),
            agent_dir=facings,
            agent_inv=agent_zeros(world),
            wall_map=take(self._is_wall, types),
            object_type_map=types,
            object_state_map=take(self._start_states, types),
            layout_index=index,
            height=world.height,
            width=world.width,
            action_set=world.actions.action_set.name,
            _wall_id=world.ids["wall"],
        )
        return self._generated(state, cell_key) if world.definition.generate else state

    def _generated(self, state: GridState, key: Array) -> GridState:
        """Let the scope build its map, and then place the agents that are still nowhere."""
        world, generate = self._world, self._world.definition.generate
        map_key, cell_key = world.random.split(key)
        assert generate
        build = world.cached(Contents).guarded(functools.partial(generate, world), "`generate`")
        state = build(world.backend.read_only(state), map_key)
        if not isinstance(state, GridState):
            raise PluginError(f"its `generate` returned {state!r:.60}, but must return the state.")
        cells = world.agent_cells(state)
        waiting = cells == world.n_cells
        message = (
            "`generate` left no cell for agent {index}. Leave more of the types in `spawn_on`."
        )

        def placed(cells: Array) -> Array:
            free = (_starts(world, state) & ~world.occupied(state)).reshape(1, -1)
            drawn, found = draw_cells(world, cell_key, free, world.n_agents, waiting)
            return world.check(world.xp.where(waiting, drawn, cells), waiting & ~found, message)

        cells = world.backend.raw_when(world.backend.any(waiting), placed, cells)
        return updated(state, agent_pos=world.positions(cells))

    def _memory(self, blank: State, which: Array | int, weights: Array | None) -> dict[str, Array]:
        world, own = self._world, self._world.cached(Attributes).first_memory()
        if self._tops is not None:
            own[TOP_TYPES] = world.backend.take(self._tops, which)
        if world.cached(Layers).has_top_states:
            own[TOP_STATES] = world.backend.take(self._start_states, own[TOP_TYPES])
        if world.agents_leave:
            own[AWAY] = agent_zeros(world)
        if weights is not None:
            own[LAYOUT_WEIGHTS] = weights
        for name in own.keys() & blank.memory.keys():
            raise PluginError(f"the grid keeps its own memory under {name!r}. Rename that part.")
        return dict(sorted((blank.memory | own).items())) if own else blank.memory

    def _with_unmarked_placed(self, key: Array, starts: Array, marked: Array) -> Array:
        world, xp = self._world, self._world.xp
        is_marked = marked != UNMARKED
        free = world.backend.scatter(starts, xp.where(is_marked, marked, world.n_cells), False)
        drawn, _ = draw_cells(world, key, free.reshape(1, -1), world.n_agents, ~is_marked)
        return xp.where(is_marked, marked, drawn)


def _starts(world: GridWorld, state: GridState) -> Array:
    """Return where an agent may start on a generated map."""
    allowed = np.isin([*world.ids], as_names(world.definition.spawn_on))
    ground, top = state.object_type_map, world.top_layer(state)[0]
    return world.backend.take(allowed, ground) & (world.backend.take(allowed, top) | (top == EMPTY))


def warn_if_walled_in(world: GridWorld, state: object) -> None:
    """On NumPy, where it costs little, report a scope's `start` that leaves an agent in a wall."""
    if world.backend.name == "jax" or not isinstance(state, GridState) or world.definition.passable:
        return
    if not (world.can_enter(state, world.agent_cells(state)) | ~world.on_map(state)).all():
        warnings.warn(
            f"The start of scope {world.scope!r} left an agent on a cell that it cannot stand on. "
            "Place things on `world.free(state)`, and agents on cells that can be entered.",
            PluginWarning,
            stacklevel=2,
        )


class Movement:
    def __init__(self, world: GridWorld, steering: Steering) -> None:
        self._world, self._steering, self._rule = world, steering, world.collisions
        n_cells = world.n_cells + world.n_agents
        self._named = None
        if not callable(self._rule):
            self._named = Collisions(world, self._rule, n_cells, has_leaps=steering.has_leaps)
        self._draws_lots = callable(self._rule) or self._rule in DRAWING_LOTS
        self._nobody = agent_zeros(world)
        # Each absent agent counts as standing in a cell of its own, beyond the map.
        self._beyond = world.backend.constant(world.n_cells + np.arange(world.n_agents))

    def __call__(self, state: GridState, actions: Array) -> GridState:
        world, xp = self._world, self._world.xp
        here = world.agent_cells(state)
        facings, _, target = self._steering(state, actions, here)
        wanted = xp.where(may_step_onto(world, state, target), target, here)
        if world.agents_leave:
            on_map = world.on_map(state)
            wanted = xp.where(on_map, wanted, here)
            apart = xp.where(on_map, here, self._beyond), xp.where(on_map, wanted, self._beyond)
            cells = xp.where(on_map, self._settle(state, *apart), here)
        else:
            cells = self._settle(state, here, wanted)
        moved = (cells != here).astype(INT32)
        collided = self._nobody if cells is wanted else (cells != wanted).astype(INT32)
        return updated(
            state,
            rng_key=world.random.split(state.rng_key, 1)[0] if self._draws_lots else state.rng_key,
            agent_pos=world.positions(cells),
            agent_dir=facings if world.has_facing else state.agent_dir,
            events={**state.events, "moved": moved, "collided": collided},
        )

    def _fresh_key(self, state: GridState) -> Array:
        """Return it as `draw_key` would. It is made only if a rule needs it."""
        return self._world.random.split(state.rng_key)[1] if self._draws_lots else state.rng_key

    def _settle(self, state: GridState, here: Array, wanted: Array) -> Array:
        fresh_key = functools.partial(self._fresh_key, state)
        if self._named:
            return self._named.settle(here, wanted, fresh_key)
        assert callable(self._rule)
        world = self._world
        here, wanted = world.backend.read_only((here, wanted))
        cells = world.xp.asarray(self._rule(world, state, here, wanted, fresh_key()), np.int32)
        message = (
            "The scope's `collisions` gave agent {index} the cell {cell}, which is off the map."
        )
        outside = ((cells < 0) | (cells >= world.n_cells)) & (cells != here)
        return world.check(cells, outside, message, cell=cells)


def try_moves(world: GridWorld, example: GridState) -> None:
    """Try the scope's own rules of movement, and raise if a result has the wrong form."""
    scope, probe = world.definition, world.backend.probe

    def passable(state: GridState) -> Array:
        return may_step_onto(world, state, world.agent_cells(state))

    def settled(state: GridState) -> Array:
        here = world.backend.read_only(world.agent_cells(state))
        assert callable(scope.collisions)
        return scope.collisions(world, state, here, here, state.rng_key)

    for setting, rule, kinds, what in (
        ("passable", passable, "b", "bool"),
        ("collisions", settled, "iu", "cell"),
    ):
        if callable(getattr(scope, setting)):
            with blaming(f"The `{setting}` of scope {scope.name!r}"):
                result = probe(returning_array(rule), example)
                if result.shape != (world.n_agents,) or result.dtype.kind not in kinds:
                    raise PluginError(
                        f"it returned {result.dtype} of shape {result.shape}, but must return "
                        f"one {what} for each agent."
                    )


# Agents that are off the map: they stay idle, count their steps, and come back.
#
# `memory["away"]` is 0 on the map, -1 for good, and otherwise 1 more than the steps yet to miss.


class Absence:
    def __init__(self, world: GridWorld) -> None:
        self._world, maps = world, world.cached(Maps)
        homes = maps.starts.reshape(len(maps.starts), -1).copy()
        for home, marks in zip(homes, maps.spawns, strict=True):
            if (marks != UNMARKED).all():
                home[:] = np.isin(np.arange(world.n_cells), marks)
        self._homes = world.per_layout(homes)

    def idling(self, rule: Phase) -> Phase:
        """Make a rule see the idle action for every absent agent."""
        world, idle = self._world, idle_for_rules(self._world.actions)
        return lambda state, actions: rule(
            state, world.xp.where(world.on_map(state), actions, idle)
        )

    def count_down(self, state: GridState, actions: Array) -> GridState:
        away, parts = state.memory[AWAY], self._world.actions.action_set.parts
        silenced = {name: (state.memory[name].T * (away == 0)).T for name in parts}
        return state.remember(**silenced, **{AWAY: away - (away > 1)})

    def bring_back(self, state: GridState, actions: Array) -> GridState:
        """Put each agent that is due on a random cell. One that finds no room waits a step."""
        world, backend = self._world, self._world.backend
        state, key = world.draw_key(state)
        cells = np.arange(world.n_cells, dtype=np.int32)

        def place_all(state: GridState) -> GridState:
            homes, is_open = self.homes(state), world.can_enter(state, cells)

            def place(carry: tuple[Array, ...]) -> tuple[Array, ...]:
                waiting, free, pos, away = carry
                agent = world.xp.argmax(waiting).astype(np.int32)
                allowed = backend.take(homes, agent) & free
                cell = world.random.choice(world.random.fold_in(key, agent), allowed)
                returns = backend.take(allowed, cell)
                who = world.xp.where(returns, agent, world.n_agents)
                return (
                    backend.set(waiting, agent, False),
                    backend.set(free, world.xp.where(returns, cell, world.n_cells), False),
                    backend.set(pos, who, world.positions(cell)),
                    backend.set(away, who, 0),
                )

            away, free = state.memory[AWAY], is_open & ~world.occupied(state).ravel()
            start: tuple[Array, ...] = away == 1, free, state.agent_pos, away
            *_, pos, away = backend.raw_while_loop(
                lambda carry: backend.any(carry[0]), place, start
            )
            return state.replace(agent_pos=pos).remember(**{AWAY: away})

        return backend.raw_when(backend.any(state.memory[AWAY] == 1), place_all, state, rare=True)

    def homes(self, state: GridState) -> Array:
        """Return the cells where each agent may come back: one row, or one for each."""
        world, own = self._world, self._world.definition.respawn
        if not own and world.definition.generate and (world.cached(Maps).spawns == UNMARKED).any():
            return _starts(world, state).reshape(1, -1)
        if not own:
            return self._homes(state)[None]
        masks, shape = own(world, state), (world.height, world.width)
        if np.shape(masks) not in (shape, (world.n_agents, *shape)):
            raise PluginError(
                f"it returned shape {np.shape(masks)}, but must return a mask of shape {shape}, "
                "or one for each agent."
            )
        return world.xp.asarray(masks, bool).reshape(-1, world.n_cells)

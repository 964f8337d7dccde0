"""The move phase: turn, aim at a cell, and settle collisions."""

import numpy as np

from gridscope.arrays.backend import runtime_of
from gridscope.arrays.tree import Array, updated
from gridscope.engine.probe import blaming, returning_array
from gridscope.engine.world import agent_zeros
from gridscope.errors import PluginError
from gridscope.grid.collisions import DRAWING_LOTS, Collisions
from gridscope.grid.state import GridState
from gridscope.grid.steering import Steering
from gridscope.grid.world import GridWorld, may_step_onto

EVENTS = ("moved", "collided")


class Movement:
    def __init__(self, world: GridWorld, steering: Steering) -> None:
        self._world, self._steering, self._rule = world, steering, world.definition.collisions
        self._named = None if callable(self._rule) else Collisions(world, self._rule)
        self._draws_lots = callable(self._rule) or self._rule in DRAWING_LOTS
        self._nobody = agent_zeros(world)
        # Each absent agent counts as standing in a cell of its own, beyond the map.
        self._beyond = world.backend.constant(world.n_cells + np.arange(world.n_agents))

    def __call__(self, state: GridState, actions: Array) -> GridState:
        world, xp = self._world, self._world.xp
        facings, headings = self._steering(state, actions)
        here = world.agent_cells(state)
        target = world.neighbours(here, headings)
        wanted = xp.where(may_step_onto(world, state, target), target, here)
        if world.agents_leave:
            on_map = world.on_map(state)
            wanted = xp.where(on_map, wanted, here)
            apart = (xp.where(on_map, cells, self._beyond) for cells in (here, wanted))
            cells = xp.where(on_map, self._settle(state, next(apart), next(apart)), here)
        else:
            cells = self._settle(state, here, wanted)
        moved = (cells != here).astype(np.int32)
        collided = self._nobody if cells is wanted else (cells != wanted).astype(np.int32)
        return updated(
            state,
            rng_key=world.random.split(state.rng_key, 1)[0] if self._draws_lots else state.rng_key,
            agent_pos=world.positions(cells),
            agent_dir=facings if world.has_facing else state.agent_dir,
            events={**state.events, "moved": moved, "collided": collided},
        )

    def _settle(self, state: GridState, here: Array, wanted: Array) -> Array:
        # As `draw_key` would give it, but made only if a rule needs it.
        def fresh_key() -> Array:
            return self._world.random.split(state.rng_key)[1] if self._draws_lots else state.rng_key

        if self._named:
            return self._named.settle(here, wanted, fresh_key)
        assert callable(self._rule)
        world = self._world
        here, wanted = runtime_of(world.backend).read_only((here, wanted))
        cells = world.xp.asarray(self._rule(world, state, here, wanted, fresh_key()), np.int32)
        message = (
            "The scope's `collisions` gave agent {index} the cell {cell}, which is off the map."
        )
        outside = ((cells < 0) | (cells >= world.n_cells)) & (cells != here)
        return world.check(cells, outside, message, cell=cells)


def probe_moves(world: GridWorld, example: GridState) -> None:
    """Try the scope's own rules of movement, and raise if a result has the wrong form."""
    scope, probe = world.definition, runtime_of(world.backend).probe

    def passable(state: GridState) -> Array:
        return may_step_onto(world, state, world.agent_cells(state))

    def settled(state: GridState) -> Array:
        here = runtime_of(world.backend).read_only(world.agent_cells(state))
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

"""The features of CoGrid 0.3.2, singly and joined as its default observation."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import gridscope as gs
import numpy as np

from gridscope_overcooked.classic.rules import ORDER_TIME, SOUPS, ClassicKitchen, ClassicState
from gridscope_overcooked.kitchen import IDLE

_HELD = ("onion", "onion_soup", "plate", "tomato", "tomato_soup")
_MASKED = (
    *("counter", "delivery_zone", "onion", "onion_soup", "onion_stack"),
    *("plate", "plate_stack", "tomato", "tomato_soup", "tomato_stack"),
)
_SIDES = ("right", "left", "down", "up")
_LEAST_MASK_SHAPE = (7, 11)
_POTS_SHOWN = 2
_EMPTY, _PARTLY_FILLED, _COOKING, _READY = range(4)


class CogridFeatures:
    def __init__(self, kitchen: ClassicKitchen) -> None:
        self._kitchen, self._world = kitchen, kitchen.world
        self._backend, self._xp = kitchen.backend, kitchen.xp
        world, constant = kitchen.world, kitchen.backend.constant
        agents = np.arange(world.n_agents)
        self._others = constant([np.delete(agents, agent) for agent in agents], np.int32)
        self._sides = constant([gs.DIRECTIONS.index(side) for side in _SIDES])
        self._held_ids = constant([world.ids[name] for name in _HELD])
        self._masked_ids = constant([[world.ids[name]] for name in _MASKED], np.int16)
        self._soup_ids = constant([world.ids[name] for name in SOUPS])
        self._counts = constant(kitchen.counts)

    def _around(self, state: ClassicState) -> gs.Array:
        return self._world.neighbours(self._world.agent_cells(state)[:, None], self._sides)

    def _statuses(self, state: ClassicState) -> gs.Array:
        started = _COOKING + (state.pot_timer == 0)
        return self._xp.where(state.pot_timer == IDLE, state.pot_contents > 0, started)

    def overcooked_inventory(self, state: ClassicState) -> gs.Array:
        return state.agent_inv[:, None] == self._held_ids

    def next_to_counter(self, state: ClassicState) -> gs.Array:
        return (
            self._world.at(state.object_type_map, self._around(state)) == self._world.ids["counter"]
        )

    def next_to_pot(self, state: ClassicState) -> gs.Array:
        beside = self._around(state)[:, None, :, None] == self._kitchen.pots.standing(state)
        has_status = self._statuses(state) == np.arange(4, dtype=np.int32)[:, None, None]
        return self._backend.any(beside & has_status, axis=3).reshape(-1, 16)

    def ordered_pot_features(self, state: ClassicState) -> gs.Array:
        world, statuses, pot_id = self._world, self._statuses(state), self._world.ids["pot"]
        # Pots are listed by their numbers, so this asks for `cells`, which refuses a moved one.
        cells, pieces = self._kitchen.pots.cells(state), []
        for pot in range(min(_POTS_SHOWN, state.n_pots)):
            cell, status = cells[pot], statuses[pot]
            exists = (cell < world.n_cells) & (world.at(state.object_type_map, cell) == pot_id)
            place = world.positions(cell * exists)
            own = [
                status == np.array([_READY, _EMPTY, _COOKING, _PARTLY_FILLED], np.int32),
                self._backend.take(self._counts, state.pot_contents[pot]),
                self._xp.where(status == _COOKING, state.pot_timer[pot], -1)[None],
            ]
            pieces += [(piece * exists)[None] for piece in (np.ones(1, np.int32), *own)]
            pieces += [(state.agent_pos - place) * exists, place[None]]
        missing = np.zeros((1, 12 * max(0, _POTS_SHOWN - state.n_pots)), np.int32)
        return self._backend.join([*pieces, missing], np.int32, world.n_agents)

    def dist_to_other_players(self, state: ClassicState) -> gs.Array:
        offsets = state.agent_pos[:, None] - self._backend.take(state.agent_pos, self._others)
        return offsets.reshape(state.n_agents, 2 * (state.n_agents - 1))

    def object_type_masks(self, state: ClassicState) -> gs.Array:
        backend, shape = self._backend, np.maximum(_LEAST_MASK_SHAPE, (state.height, state.width))
        # Only on a counter is the cell's state an item.
        items = state.object_state_map * self._world.where(state, "counter")
        types, items = (
            backend.pad(m, shape.tolist()).ravel() for m in (state.object_type_map, items)
        )
        masks = (types == self._masked_ids) | (items == self._masked_ids)
        return backend.materialize(masks.astype(np.int8)).ravel()

    def order_observation(self, state: ClassicState) -> gs.Array:
        left = state.order_timer[:, None].astype(np.float32) / np.float32(ORDER_TIME)
        soups = state.order_soup[:, None] == self._soup_ids
        return self._backend.join([soups, left], np.float32, len(left)).ravel()

    def cogrid(self, state: ClassicState) -> gs.Array:
        here, around = self._world.agent_cells(state)[:, None], self._around(state)
        pieces = [
            state.agent_dir[:, None] == np.arange(4, dtype=np.int32),
            self.overcooked_inventory(state),
            self.next_to_counter(state),
            self.next_to_pot(state),
            self.ordered_pot_features(state),
            self.dist_to_other_players(state),
            state.agent_pos,
            self._world.can_enter(state, around) & (around != here),
        ]
        own = self._backend.materialize(self._backend.join(pieces, np.float32, state.n_agents))
        # The others follow by index: blocks before the observer's, then those after it.
        size, blocks = own.shape[1], own.ravel()
        is_before = np.arange(len(blocks) - size) // size < np.arange(state.n_agents)[:, None]
        others = self._xp.where(is_before, blocks[:-size], blocks[size:])
        shared = [self.object_type_masks(state)[None]]
        shared += [self.order_observation(state)[None]] if self._kitchen.slots else []
        return self._backend.join([own, others, *shared], np.float32, state.n_agents)


def features(kitchen: ClassicKitchen) -> Iterator[gs.FeatureExtractor[ClassicState]]:
    world, source = kitchen.world, CogridFeatures(kitchen)
    reach = max(world.height, world.width)
    most = max(reach, kitchen.capacity, world.options["cook_time"])

    def feature(
        fn: Callable[[ClassicState], gs.Array], text: str, **settings: Any
    ) -> gs.FeatureExtractor[ClassicState]:
        usual: dict[str, Any] = {"low": 0, "high": 1, "dtype": np.int32}
        return gs.FeatureExtractor(fn.__name__, fn, help=text, **usual | settings)

    signed = functools.partial(feature, low=-reach, high=most)
    shared = functools.partial(feature, shared=True)
    yield signed(source.cogrid, "CoGrid 0.3.2's default observation.", dtype=np.float32)
    yield feature(source.overcooked_inventory, f"The held item, one-hot: {', '.join(_HELD)}.")
    yield feature(source.next_to_counter, "Whether a counter is right, left, down and up.")
    yield feature(source.next_to_pot, "The same for empty, partly filled, cooking and ready pots.")
    yield signed(source.ordered_pot_features, "Twelve values for each of the first two pots.")
    yield signed(source.dist_to_other_players, "This agent's position minus each other's.")
    yield shared(source.object_type_masks, "Ten masks of object types, padded to 7x11.")
    if kitchen.slots:
        yield shared(source.order_observation, "Each order's soup and time left.", dtype=np.float32)

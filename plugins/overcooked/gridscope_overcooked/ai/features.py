"""The 26-channel encoding, as Overcooked-AI has it and as JaxMARL's first version does."""

import functools
from collections.abc import Iterator

import gridscope as gs
import numpy as np

from gridscope_overcooked.ai.rules import SoupKitchen
from gridscope_overcooked.kitchen import KitchenState

CHANNELS = 26
_FACINGS = ("up", "down", "right", "left")
_OWN_FACING, _OTHER_FACING = 2, 6
_ONE_HOT = {
    "pot": 10,
    "counter": 11,
    "onion_supply": 12,
    "tomato_supply": 13,
    "dish_supply": 14,
    "serving_window": 15,
    "dish": 22,
    "onion": 23,
    "tomato": 24,
}
_IDLE_COUNTS, _SOUP_COUNTS = slice(16, 18), slice(18, 20)
_TIME_LEFT, _SOUP_DONE, _URGENCY = 20, 21, 25
_URGENT_STEPS = 40
# The table has a row for each mix and timer. Longer timers are written into the image instead.
_LONGEST_TABULATED_TIME = 60


class LosslessEncoding:
    """Every cell has one code: an object or held item, an item on a counter, or a pot's state."""

    def __init__(self, kitchen: SoupKitchen, *, as_jaxmarl: bool) -> None:
        self._kitchen, self._as_jaxmarl = kitchen, as_jaxmarl
        longest = int(kitchen.cook_times.max())
        self._has_long_timers = longest > _LONGEST_TABULATED_TIME
        self._timers = 2 + (1 if self._has_long_timers else longest)
        self._counts = np.zeros((len(kitchen.mixes), 2), int)
        self._counts[:, : len(kitchen.ingredients)] = kitchen.counts
        self.high = np.ones(CHANNELS, int)
        self.high[_IDLE_COUNTS] = self.high[_SOUP_COUNTS] = kitchen.capacity
        self.high[_TIME_LEFT] = max(1, longest)
        self._dtype = np.min_scalar_type(self.high.max())
        # NumPy combines two arrays sooner than an array and a Python number.
        first_pot = 2 * len(kitchen.world.objects)
        self._first_ready_pot = np.array(first_pot + 1, np.int32)
        self._rows_of_a_mix = np.array(self._timers, np.int32)
        self._urgent_offset = np.int32(first_pot + len(kitchen.mixes) * self._timers)
        is_other = 1 - np.eye(kitchen.world.n_agents, dtype=int)
        first_marks = np.stack([is_other, np.where(is_other, _OTHER_FACING, _OWN_FACING)], axis=-1)
        self._first_marks = kitchen.backend.constant(first_marks)
        self._facing_marks = kitchen.backend.constant(
            [[0, _FACINGS.index(d)] for d in gs.DIRECTIONS]
        )

    def __call__(self, state: KitchenState) -> gs.Array:
        kitchen, world = self._kitchen, self._kitchen.world
        backend = world.backend
        bare = kitchen.contents(state).astype(np.int32)

        def with_pots() -> gs.Array:
            timers = state.pot_timer
            timers = world.xp.minimum(timers, 1) if self._has_long_timers else timers
            pots = state.pot_contents * self._rows_of_a_mix + timers + self._first_ready_pot
            return backend.scatter(bare, kitchen.pots.standing(state), pots)

        # An empty pot looks as its type does.
        codes = backend.shortcut(lambda: state.pot_contents, with_pots, bare)
        codes = backend.scatter(codes, world.agent_cells(state), state.agent_inv)
        is_urgent = state.time > world.max_steps - _URGENT_STEPS
        codes = backend.when(is_urgent, lambda calm: calm + self._urgent_offset, codes)
        marks = self._first_marks + backend.take(self._facing_marks, state.agent_dir)
        image = world.cached(self._image)(state, codes, marks=marks)
        return self._with_timers(state, image) if self._has_long_timers else image

    def _with_timers(self, state: KitchenState, image: gs.Array) -> gs.Array:
        world, cells = self._kitchen.world, self._kitchen.pots.standing(state)
        row, column = cells // world.width, cells % world.width
        places = cells if self._as_jaxmarl else column * world.height + row
        starts = np.arange(world.n_agents, dtype=np.int32)[:, None] * world.n_cells
        index = world.xp.where(
            cells < world.n_cells, (starts + places) * CHANNELS + _TIME_LEFT, image.size
        )
        left = world.xp.maximum(state.pot_timer, 0).astype(self._dtype)
        return world.backend.scatter(image, index, world.for_each_agent(left))

    def _image(self, world: gs.GridWorld) -> gs.CellImage:
        objects = self._objects()
        on_counters = objects.copy()
        on_counters[: 1 if self._as_jaxmarl else None, _ONE_HOT["counter"]] = 1
        calm = np.concatenate([objects, on_counters, self._pots()])
        urgent = calm.copy()
        urgent[:, _URGENCY] = 1
        return gs.CellImage(world, np.concatenate([calm, urgent]), transposed=not self._as_jaxmarl)

    def _objects(self) -> np.ndarray:
        kitchen = self._kitchen
        looks = np.zeros((len(kitchen.world.objects), CHANNELS), self._dtype)
        for name, channel in _ONE_HOT.items():
            if name in kitchen.world.ids:
                looks[kitchen.world.ids[name], channel] = 1
        looks[kitchen.soup_ids[1:], _SOUP_COUNTS] = self._counts[1:]
        looks[kitchen.soup_ids[1:], _SOUP_DONE] = 1
        return looks

    def _pots(self) -> np.ndarray:
        """Return a row for each mix and timer: idle, then ready, then 1 step left, and so on."""
        counts = self._counts
        looks = np.zeros((len(counts), self._timers, CHANNELS), self._dtype)
        looks[:, :, _ONE_HOT["pot"]] = 1
        looks[:, 0, _IDLE_COUNTS] = counts
        looks[:, 1:, _SOUP_COUNTS] = counts[:, None]
        looks[:, 1, _SOUP_DONE] = 1
        looks[:, 1:, _TIME_LEFT] = np.arange(self._timers - 1)
        return looks.reshape(-1, CHANNELS)


def features(kitchen: SoupKitchen) -> Iterator[gs.FeatureExtractor[KitchenState]]:
    original, ported = (LosslessEncoding(kitchen, as_jaxmarl=flag) for flag in (False, True))
    feature = functools.partial(gs.FeatureExtractor[KitchenState], low=0, high=original.high)
    yield feature("lossless", original, help="Overcooked-AI's encoding, [column, row, 26].")
    yield feature("jaxmarl_v1", ported, help="JaxMARL's variant of it, [row, column, 26].")

"""OvercookedV2's observation of 25 + 5n channels, for n kinds of ingredient."""

from collections.abc import Callable, Hashable, Iterator

import gridscope as gs
import numpy as np

from gridscope_overcooked.kitchen import IDLE
from gridscope_overcooked.v2.rules import V2Kitchen
from gridscope_overcooked.v2.state import COOK_TIME, RECIPE_SIZE, V2State

_FACINGS = ("up", "down", "right", "left")
_TERRAIN = ("counter", "serving_window", "pot", "recipe_indicator", "button", "plate_pile")
# An item is one of these four forms and a mix.
_NO_PLATE, _PLATE, _READY, _SOUP = (0, 0), (1, 0), (0, 1), (1, 1)
_CARRIED_FORMS = (_NO_PLATE, _PLATE, _SOUP)


class Looks:
    """Every way that a cell can look. A code is a family's first row plus the number of a mix.

    The mix is all that a permutation of the kinds changes, so permuting only shifts codes.
    """

    def __init__(self, kitchen: V2Kitchen) -> None:
        n = kitchen.kinds
        self._counts = kitchen.counts
        terrain, self._piles, self._items = 14 + 2 * n, 20 + 2 * n, 20 + 3 * n
        recipe, time_left, delivered = 22 + 4 * n, 24 + 5 * n, 25 + 5 * n
        indicates = kitchen.world.options["indicate_successful_delivery"]
        self._channels = delivered + indicates
        self._families: list[np.ndarray] = []
        self.first: dict[Hashable, int] = {}

        at = {name: terrain + number for number, name in enumerate(_TERRAIN)}
        self._family("nothing", {})
        self._family("pile", {}, counts=self._piles)
        for name in ("serving_window", "button", "plate_pile"):
            self._family(name, {at[name]: 1})
        self._family("delivered", {at["serving_window"]: 1} | ({delivered: 1} if indicates else {}))
        self._family("recipe_indicator", {at["recipe_indicator"]: 1}, counts=recipe + 2)
        self._family("lit_button", {at["button"]: 1}, counts=recipe + 2)
        for form in _CARRIED_FORMS:
            self._with_item(("counter", form), {at["counter"]: 1}, self._items, form)
        for timer in range(IDLE, COOK_TIME + 1):
            values = {at["pot"]: 1, time_left: max(timer, 0)}
            self._with_item(
                ("pot", timer), values, self._items, _READY if timer == 0 else _NO_PLATE
            )
        for other, start in enumerate((0, 7 + n)):
            for facing in gs.DIRECTIONS:
                values = {start: 1, start + 1 + _FACINGS.index(facing): 1}
                for form in _CARRIED_FORMS:
                    self._with_item((other, facing, form), values, start + 5, form)
        self.table = np.concatenate(self._families)

    def _with_item(
        self, name: Hashable, values: dict[int, int], block: int, form: tuple[int, int]
    ) -> None:
        self._family(name, values | {block: form[0], block + 1: form[1]}, counts=block + 2)

    def _family(self, name: Hashable, values: dict[int, int], counts: int | None = None) -> None:
        rows = np.zeros((len(self._counts), self._channels), np.uint8)
        rows[:, list(values)] = list(values.values())
        if counts is not None:
            rows[:, counts : counts + self._counts.shape[1]] = self._counts
        self.first[name] = len(self._families) * len(rows)
        self._families.append(rows)


class V2Encoding:
    def __init__(self, kitchen: V2Kitchen, looks: Looks, dtype: type[np.integer]) -> None:
        world, constant = kitchen.world, kitchen.backend.constant
        self._kitchen, self._world = kitchen, world
        self.high = np.maximum(1, looks.table.max(axis=0))
        reach = world.options["agent_view_size"]
        self._first, self._mixes = looks.first, len(kitchen.mixes)
        self._image = gs.CellImage(world, looks.table.astype(dtype), radius=reach)

        items = np.zeros(len(world.objects), int)
        items[kitchen.plate] = self._mixes * _CARRIED_FORMS.index(_PLATE)
        items[kitchen.soup_ids[1:]] = self._mixes * _CARRIED_FORMS.index(_SOUP) + np.arange(
            1, self._mixes
        )
        terrain = np.array([looks.first.get(kind.name, 0) for kind in world.objects])
        terrain[world.ids["pot"]] = looks.first["pot", IDLE]
        for kind, name in enumerate(kitchen.ingredients):
            items[world.ids[name]] = kitchen.numbers[kind,]
            terrain[world.ids[f"pile:{kind}"]] = looks.first["pile"] + kitchen.numbers[kind,]
        self._items = constant(items)
        self._cells = constant(np.concatenate([terrain, looks.first["counter", _NO_PLATE] + items]))
        own, other = (looks.first[who, gs.DIRECTIONS[0], _NO_PLATE] for who in (0, 1))
        self._own, self._other = np.int32(own), np.int32(other)
        self._observers = np.arange(world.n_agents, dtype=np.int32)[:, None]
        self._cooks = constant(np.where(self._observers == self._observers.T, own, other))
        # NumPy combines two arrays sooner than an array and a Python number.
        self._indicator = np.array(world.ids["recipe_indicator"], np.int16)
        self._button = np.array(world.ids["button"], np.int16)
        self._poses = np.array(len(_CARRIED_FORMS) * self._mixes, np.int32)
        self._indicates = world.options["indicate_successful_delivery"]
        self._is_permuted = world.options["op_ingredient_permutations"] is not None
        is_pot = world.layout_maps.reshape(-1, world.n_cells) == world.ids["pot"]
        self._pot_numbers = world.per_layout((is_pot.cumsum(axis=1) - 1) * is_pot)
        # A small kitchen is quicker to encode whole, once for all cooks.
        self._is_windowed = reach is not None and 4 * (2 * reach + 1) ** 2 < world.n_cells
        self._slots = constant([(*mix, *[-1] * (RECIPE_SIZE - len(mix))) for mix in kitchen.mixes])

    def __call__(self, state: V2State) -> gs.Array:
        world, backend, xp = self._world, self._world.backend, self._world.xp
        held = backend.take(self._items, state.agent_inv)
        poses = state.agent_dir * self._poses + held

        def in_view(cells: gs.Array) -> gs.Array:
            who, pots = world.agent_at(state, cells), self._kitchen.pots
            codes = self._cell_codes(state, lambda layer: world.at(layer, cells))
            if pots.count:
                number = self._pot_numbers(state, cells)
                is_pot = backend.take(pots.standing(state), number) == cells
                codes = xp.where(is_pot, backend.take(self._pot_codes(state), number), codes)
            cooks = xp.where(who == self._observers, self._own, self._other)
            codes = xp.where(who < 0, codes, cooks + backend.take(poses, who))
            return self._permuted(state, codes)

        if self._is_windowed:
            return self._image(state, in_view)

        def with_pots() -> gs.Array:
            return backend.scatter(bare, self._kitchen.pots.standing(state), self._pot_codes(state))

        bare = self._cell_codes(state, lambda layer: layer)
        codes = backend.shortcut(lambda: state.pot_contents, with_pots, bare)
        agents = self._permuted(state, self._cooks + poses)
        return self._image(state, self._permuted(state, codes, is_map=True), agents)

    def _pot_codes(self, state: V2State) -> gs.Array:
        return self._first["pot", 0] + state.pot_timer * self._mixes + state.pot_contents

    def _cell_codes(self, state: V2State, at: Callable[[gs.Array], gs.Array]) -> gs.Array:
        """`at` gives the part of a map that is wanted."""
        world, kitchen, first = self._world, self._kitchen, self._first
        xp, backend = world.xp, world.backend
        recipe = kitchen.mix_of(state.recipe)
        unlit = backend.take(self._cells, at(kitchen.contents(state)))
        types = at(state.object_type_map)
        unlit, is_button = unlit + recipe * (types == self._indicator), types == self._button

        def with_lights() -> gs.Array:
            is_lit = is_button & (at(state.object_state_map) > 0)
            return xp.where(is_lit, first["lit_button"] + recipe, unlit)

        codes = backend.shortcut(lambda: is_button, with_lights, unlit)
        if self._indicates:
            delivered = backend.any(state.events["delivered_right"])
            is_window = types == world.ids["serving_window"]
            codes = xp.where(delivered & is_window, first["delivered"], codes)
        return codes

    def _permuted(self, state: V2State, codes: gs.Array, *, is_map: bool = False) -> gs.Array:
        """Return a row of codes for each observer, or one map for all, as each sees them."""
        if not self._is_permuted:
            return codes
        backend, kinds = self._world.backend, np.arange(self._kitchen.kinds, dtype=np.int32)
        # For each observer and mix, the slots in which that mix's ingredients appear.
        shows = state.permutations[:, None, None, :] == self._slots[:, :, None]
        seen = self._kitchen.mix_of(backend.sum(shows * (kinds + 1), axis=3) - 1).ravel()
        rows, mix = self._observers * self._mixes, codes % self._mixes
        return codes - mix + backend.take(seen, (rows[:, None] if is_map else rows) + mix)


def features(kitchen: V2Kitchen) -> Iterator[gs.FeatureExtractor[V2State]]:
    looks = Looks(kitchen)
    for name, dtype, text in (
        ("channels", np.int32, "OvercookedV2's observation, [row, column, 25 + 5n]."),
        ("channels_uint8", np.uint8, "The same values in a quarter of the memory."),
    ):
        encoding = V2Encoding(kitchen, looks, dtype)
        yield gs.FeatureExtractor(name, encoding, low=0, high=encoding.high, help=text)

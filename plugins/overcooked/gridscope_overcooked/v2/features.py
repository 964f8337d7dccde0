"""OvercookedV2's observation of 25 + 5n channels, for n kinds of ingredient."""

from collections.abc import Hashable, Iterator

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

    def __init__(self, kitchen: V2Kitchen, dtype: type[np.integer]) -> None:
        n = kitchen.kinds
        self._counts, self._dtype = kitchen.counts, dtype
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
        rows = np.zeros((len(self._counts), self._channels), self._dtype)
        rows[:, list(values)] = list(values.values())
        if counts is not None:
            rows[:, counts : counts + self._counts.shape[1]] = self._counts
        self.first[name] = len(self._families) * len(rows)
        self._families.append(rows)


class V2Encoding:
    def __init__(self, kitchen: V2Kitchen, dtype: type[np.integer]) -> None:
        world, constant = kitchen.world, kitchen.backend.constant
        self._kitchen, self._world = kitchen, world
        looks = Looks(kitchen, dtype)
        self.high = np.maximum(1, looks.table.max(axis=0))
        self._first, self._mixes = looks.first, len(kitchen.mixes)
        self._image = gs.CellImage(world, looks.table, radius=world.options["agent_view_size"])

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
        self._agents = constant(np.where(np.eye(world.n_agents, dtype=bool), own, other))
        self._slots = constant([(*mix, *[-1] * (RECIPE_SIZE - len(mix))) for mix in kitchen.mixes])

    def __call__(self, state: V2State) -> gs.Array:
        codes = self._cell_codes(state)
        held = self._world.backend.take(self._items, state.agent_inv)
        agents = self._agents + (state.agent_dir * (len(_CARRIED_FORMS) * self._mixes) + held)
        if self._world.options["op_ingredient_permutations"] is not None:
            codes, agents = self._permuted(state, codes, agents)
        return self._image(state, codes, agents)

    def _cell_codes(self, state: V2State) -> gs.Array:
        world, kitchen, first = self._world, self._kitchen, self._first
        xp, backend = world.xp, world.backend
        codes = backend.take(self._cells, kitchen.contents(state))
        recipe = kitchen.mix_of(state.recipe)
        codes = codes + recipe * world.where(state, "recipe_indicator")
        lit = world.where(state, "button") & (state.object_state_map > 0)
        codes = xp.where(lit, first["lit_button"] + recipe, codes)
        if world.options["indicate_successful_delivery"]:
            delivered = backend.any(state.events["delivered_right"])
            codes = xp.where(
                delivered & world.where(state, "serving_window"), first["delivered"], codes
            )

        def with_pots() -> gs.Array:
            pots = first["pot", 0] + state.pot_timer * self._mixes + state.pot_contents
            return backend.scatter(codes, kitchen.pots.standing(state), pots)

        return backend.shortcut(lambda: state.pot_contents, with_pots, codes)

    def _permuted(
        self, state: V2State, codes: gs.Array, agents: gs.Array
    ) -> tuple[gs.Array, gs.Array]:
        backend, kinds = self._world.backend, np.arange(self._kitchen.kinds, dtype=np.int32)
        # For each observer and mix, the slots in which that mix's ingredients appear.
        shows = state.permutations[:, None, None, :] == self._slots[:, :, None]
        seen = self._kitchen.mix_of(backend.sum(shows * (kinds + 1), axis=3) - 1).ravel()
        rows = np.arange(state.n_agents, dtype=np.int32)[:, None] * self._mixes

        def permute(codes: gs.Array, rows: gs.Array) -> gs.Array:
            mix = codes % self._mixes
            return codes - mix + backend.take(seen, rows + mix)

        return permute(codes, rows[:, None]), permute(agents, rows)


def features(kitchen: V2Kitchen) -> Iterator[gs.FeatureExtractor[V2State]]:
    for name, dtype, text in (
        ("channels", np.int32, "OvercookedV2's observation, [row, column, 25 + 5n]."),
        ("channels_uint8", np.uint8, "The same values in a quarter of the memory."),
    ):
        encoding = V2Encoding(kitchen, dtype)
        yield gs.FeatureExtractor(name, encoding, low=0, high=encoding.high, help=text)

"""The rules and rewards of `overcooked_ai`, most of which `overcooked_v1` shares."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, cast

import gridscope as gs
import numpy as np
from numpy.typing import ArrayLike

from gridscope_overcooked.ai.menu import Menu, soup_name
from gridscope_overcooked.ai.options import INGREDIENTS, SHAPING
from gridscope_overcooked.ai.order_list import OrderList
from gridscope_overcooked.ai.random_contents import RandomContents
from gridscope_overcooked.ai.start_state import start_arrays
from gridscope_overcooked.checks import naming
from gridscope_overcooked.kitchen import IDLE, Bounds, Kitchen, KitchenState, Mix, all_mixes
from gridscope_overcooked.random_start import CookScatter

_NEEDED = {"P": "pot", "D": "dish supply", "S": "serving window", "OT": "onion or tomato supply"}
# NumPy combines two arrays sooner than an array and a Python number.
_IDLE = np.array(IDLE, np.int32)


class SoupKitchen(Kitchen[KitchenState]):
    """A kitchen that cooks and pays by a menu for each layout."""

    def __init__(
        self,
        world: gs.GridWorld,
        mixes: Sequence[Mix],
        menus: Sequence[Menu],
        *,
        old_dynamics: bool,
    ) -> None:
        super().__init__(
            world,
            ingredients=INGREDIENTS[: 1 + max(mixes[-1])],
            mixes=mixes,
            soup_name=soup_name,
            plate="dish",
            window="serving_window",
            cook_times=[menu.times for menu in menus],
            starts_when_full=False,
        )
        self._old_dynamics = old_dynamics
        self._soup_size = world.per_layout([menu.soup_size for menu in menus])
        sizes = np.array([len(mix) for mix in mixes])
        # The timer with which a pot of each mix starts by itself.
        self._own_start = world.per_layout(
            [np.where(sizes == menu.soup_size, menu.times, IDLE) for menu in menus]
        )
        self._worth = world.per_layout([menu.worth for menu in menus], np.int8)
        pay = np.zeros((len(menus), len(world.objects)))
        pay[:, self.soup_ids[1:]] = [menu.pay[1:] for menu in menus]
        self._pay = self._amounts(pay)
        self._shaping = [
            self._amounts([menu.options["rew_shaping_params"][key] for menu in menus])
            for key in SHAPING
        ]
        lists = [menu.options["start_order_list"] for menu in menus]
        self._order_list = OrderList(self, lists) if any(lists) else None

    @abstractmethod
    def dish_is_wanted(self, state: KitchenState, before: KitchenState) -> gs.Array:
        """Tell whether the pots need one more dish. `before` is from before any cook acted."""

    def _amounts(self, values: ArrayLike) -> Callable[..., gs.Array]:
        # Whole numbers need no check for infinity at each step.
        values = np.asarray(values)
        is_whole = np.all(np.abs(values) < 2**20) and np.all(np.round(values) == values)
        return self.world.per_layout(values, np.int32 if is_whole else np.float32)

    def tick(self, state: KitchenState) -> KitchenState:
        if self._order_list:
            state = state.replace(terminated=state.terminated | self._order_list.is_used_up(state))
        if self._old_dynamics:
            return self.backend.shortcut(
                lambda: state.pot_contents, lambda: self._started_and_cooked(state), state
            )
        return self.cooked(state)

    def _started_and_cooked(self, state: KitchenState) -> KitchenState:
        timer = state.pot_timer
        timer = self.xp.where(timer == _IDLE, self._own_start(state, state.pot_contents), timer)

        def cooked() -> KitchenState:
            return state.replace(pot_timer=self.count_down(timer))

        # Pots that are still idle need nothing.
        return self.backend.shortcut(lambda: timer != _IDLE, cooked, state)

    def take_dish(self, state: KitchenState, contact: gs.Contact) -> gs.Contact:
        if state.n_agents != 2:
            return contact.replace(held=self.plate)
        before = cast(KitchenState, contact.before)
        useful = self.dish_is_wanted(state, before) & ~self.plate_on_a_counter(state)
        return contact.record(useful_dish=useful).replace(held=self.plate)

    def deliver(self, state: KitchenState, contact: gs.Contact) -> gs.Contact:
        if self._order_list:
            contact = self._order_list.serve(state, contact)
        return super().deliver(state, contact)

    def interaction_handlers(self) -> Iterator[gs.InteractionHandler[KitchenState]]:
        yield from self.handlers(
            can_start=not self._old_dynamics,
            events=["order_filled"] if self._order_list else [],
            memory=np.zeros((), np.int32) if self._order_list else None,
        )
        yield gs.InteractionHandler(
            "take_dish",
            self.take_dish,
            on="dish_supply",
            when=lambda state, contact: contact.held == 0,
            events=["useful_dish"],
            help="Take a dish, and note whether a pot needs it.",
        )

    def reward_terms(self) -> Iterator[gs.RewardTerm[KitchenState]]:
        def own_delivery(previous: gs.State, state: KitchenState, actions: gs.Array) -> gs.Array:
            soups = state.events["delivered"]
            if self._order_list:
                soups = soups * state.events["order_filled"]
            return self._pay(state, soups)

        def delivery(previous: gs.State, state: KitchenState, actions: gs.Array) -> gs.Array:
            return self.world.shared(own_delivery(previous, state, actions))

        def shaping(previous: gs.State, state: KitchenState, actions: gs.Array) -> gs.Array:
            potting, dish, plating = (amount(state) for amount in self._shaping)
            events = state.events
            potted, plated = events["potted"] > 0, events["plated"] > 0
            return potting * potted + dish * events["useful_dish"] + plating * plated

        for fn, events, text in (
            (delivery, ["delivered"], "The team's pay for soups delivered."),
            (own_delivery, ["delivered"], "The same, to the deliverer only."),
            (shaping, ["potted", "useful_dish", "plated"], "For steps toward a soup."),
        ):
            yield gs.RewardTerm(fn.__name__, fn, on=events, help=text)

    def worth(self, state: KitchenState) -> gs.Array:
        worth = self._worth(state).astype(np.int32)
        if self._order_list:
            return worth * self._order_list.wants(state, self.soup_ids.astype(np.int32))
        return worth

    def soup_sizes(self, state: KitchenState) -> tuple[gs.Array | int, gs.Array | int]:
        return (self._soup_size(state),) * 2 if self._old_dynamics else (1, self.capacity)

    def state_bounds(self) -> Bounds:
        filled: Bounds = (
            {"memory.deliver": (0, self._order_list.longest)} if self._order_list else {}
        )
        return super().state_bounds() | filled


class AiKitchen(SoupKitchen):
    def __init__(self, world: gs.GridWorld) -> None:
        mixes = all_mixes(len(INGREDIENTS), world.options["max_num_ingredients"])
        known: dict[Mapping[str, Any], Menu] = {}
        for layout, options in zip(world.config.layouts, world.layout_options, strict=True):
            _check_map(layout, needs_starts=options["start_state"] is None)
            if options not in known:
                with naming(layout):
                    known[options] = Menu(options, mixes)
        menus = [known[options] for options in world.layout_options]
        super().__init__(world, mixes, menus, old_dynamics=world.options["old_dynamics"])
        self._starts = self._start_tables(menus)
        self._contents = RandomContents(self, menus) if world.options["random_reset"] else None
        scatters = self._contents or world.options["random_agent_positions"]
        self._scatter = CookScatter(world) if scatters else None

    def _start_tables(self, menus: Sequence[Menu]) -> dict[str, Callable[..., gs.Array]]:
        world, starts = self.world, {}
        for index, menu in enumerate(menus):
            if menu.options["start_state"] is not None:
                with naming(world.config.layouts[index]):
                    starts[index] = start_arrays(self, index, menu)
        if not starts:
            return {}
        indices, filler = range(len(menus)), next(iter(starts.values()))
        self._has_start = world.per_layout([index in starts for index in indices])
        return {
            field: world.per_layout([starts.get(index, filler)[field] for index in indices])
            for field in filler
        }

    def first_state(self, blank: gs.GridState, key: gs.Array) -> KitchenState:
        state = KitchenState.extending(blank, **self.empty_pots())
        if self._starts:
            fields = {field: table(state) for field, table in self._starts.items()}
            state = self.backend.when(self._has_start(state), lambda s: s.replace(**fields), state)
        if self._scatter is None:
            return state
        place_key, facing_key, content_key = self.world.random.split(key, 3)
        state = self._scatter(state, place_key, facing_key)
        return self._contents(state, content_key) if self._contents else state

    def dish_is_wanted(self, state: KitchenState, before: KitchenState) -> gs.Array:
        size = self.size(before.pot_contents)
        busy = (before.pot_timer != IDLE) | ((size > 0) & (size < self.capacity))
        return self.backend.sum(state.agent_inv == self.plate) < self.backend.sum(busy)


def _check_map(layout: gs.Layout, *, needs_starts: bool) -> None:
    """Refuse what Overcooked-AI refuses."""
    rows = layout.rows
    for row, text in enumerate(rows):
        for column in range(len(text)) if row in (0, len(rows) - 1) else (0, len(text) - 1):
            if text[column] in " 123456789":
                raise gs.LayoutError(
                    f"{layout.locate(row, column)} is floor on the border. Close it with 'X'."
                )
    present = set("".join(rows))
    starts = {"1": "start for the first agent"} if needs_starts else {}
    for chars, thing in (_NEEDED | starts).items():
        if not present & set(chars):
            raise gs.LayoutError(f"{layout.name} has no {thing}. Add a {chars[0]!r}.")

"""The rules and rewards of `overcooked_ai`."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import gridscope as gs
import numpy as np

from gridscope_overcooked.ai.menu import OLD_DYNAMICS_SIZE, Menu, soup_name
from gridscope_overcooked.ai.options import INGREDIENTS, SHAPING
from gridscope_overcooked.ai.start_state import start_arrays
from gridscope_overcooked.kitchen import IDLE, Kitchen, KitchenState, all_mixes

_NEEDED = {"P": "pot", "D": "dish supply", "S": "serving window", "OT": "onion or tomato supply"}


class AiKitchen(Kitchen):
    def __init__(self, world: gs.GridWorld) -> None:
        mixes = all_mixes(len(INGREDIENTS), world.options["max_num_ingredients"])
        menus: dict[Any, Menu] = {}
        for layout, options in zip(world.config.layouts, world.layout_options, strict=True):
            _check_map(layout)
            if options not in menus:
                with _naming(layout):
                    menus[options] = Menu(options, mixes)
        super().__init__(
            world,
            ingredients=INGREDIENTS,
            mixes=mixes,
            soup_name=soup_name,
            plate="dish",
            cook_times=[menus[options].times for options in world.layout_options],
            starts_when_full=False,
        )
        pay = np.zeros((len(world.layout_options), len(world.objects)))
        pay[:, self.soup_ids[1:]] = [menus[options].pay[1:] for options in world.layout_options]
        self._pay = self._amounts(pay)
        self._shaping = [
            self._amounts([options["rew_shaping_params"][key] for options in world.layout_options])
            for key in SHAPING
        ]
        self._starts = self._start_tables()

    def _amounts(self, values: Any) -> Callable[..., gs.Array]:
        # Whole numbers need no check for infinity at each step.
        is_whole = np.all(np.abs(values) < 2**20) and np.all(np.round(values) == values)
        return self.world.per_layout(values, np.int32 if is_whole else np.float32)

    def _start_tables(self) -> dict[str, Callable[..., gs.Array]]:
        world, starts = self.world, {}
        for index, options in enumerate(world.layout_options):
            if options["start_state"] is not None:
                with _naming(world.config.layouts[index]):
                    starts[index] = start_arrays(self, index, options["start_state"])
        if not starts:
            return {}
        indices, filler = range(len(world.layout_options)), next(iter(starts.values()))
        self._has_start = world.per_layout([index in starts for index in indices])
        return {
            field: world.per_layout([starts.get(index, filler)[field] for index in indices])
            for field in filler
        }

    def first_state(self, blank: gs.GridState) -> KitchenState:
        state = KitchenState.extending(blank, **self.empty_pots())
        if not self._starts:
            return state
        fields = {field: table(state) for field, table in self._starts.items()}
        return self.backend.when(self._has_start(state), lambda s: s.replace(**fields), state)

    def tick(self, state: KitchenState) -> KitchenState:
        def cook() -> KitchenState:
            timer = state.pot_timer
            if self.world.options["old_dynamics"]:
                starts = (timer == IDLE) & (self.size(state.pot_contents) == OLD_DYNAMICS_SIZE)
                timer = self.xp.where(starts, self.cook_time(state, state.pot_contents), timer)
            return state.replace(pot_timer=self.count_down(timer))

        return self.backend.shortcut(lambda: state.pot_contents, cook, state)

    def take_dish(self, state: KitchenState, contact: gs.Contact) -> gs.Contact:
        if state.n_agents != 2:
            return contact.replace(held=self.plate)
        before = contact.before
        size = self.size(before.pot_contents)
        busy = (before.pot_timer != IDLE) | ((size > 0) & (size < self.capacity))
        wanted = self.backend.sum(state.agent_inv == self.plate) < self.backend.sum(busy)
        useful = wanted & ~self.plate_on_a_counter(state)
        return contact.record(useful_dish=useful).replace(held=self.plate)

    def interaction_handlers(self) -> Iterator[gs.InteractionHandler]:
        yield from self.handlers("serving_window", can_start=not self.world.options["old_dynamics"])
        yield gs.InteractionHandler(
            "take_dish",
            self.take_dish,
            on="dish_supply",
            when=lambda state, contact: contact.held == 0,
            events=["useful_dish"],
            help="Take a dish, and note whether a pot needs it.",
        )

    def reward_terms(self) -> Iterator[gs.RewardTerm]:
        def own_delivery(previous: Any, state: Any, actions: gs.Array) -> gs.Array:
            return self._pay(state, state.events["delivered"])

        def delivery(previous: Any, state: Any, actions: gs.Array) -> gs.Array:
            return self.world.shared(own_delivery(previous, state, actions))

        def shaping(previous: Any, state: Any, actions: gs.Array) -> gs.Array:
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


@contextlib.contextmanager
def _naming(layout: gs.Layout) -> Iterator[None]:
    try:
        yield
    except gs.ConfigError as error:
        raise gs.ConfigError(f"{layout.name}: {error}") from error


def _check_map(layout: gs.Layout) -> None:
    """Refuse what Overcooked-AI refuses."""
    rows = layout.rows
    for row, text in enumerate(rows):
        for column in range(len(text)) if row in (0, len(rows) - 1) else (0, len(text) - 1):
            if text[column] in " 123456789":
                raise gs.LayoutError(
                    f"{layout.locate(row, column)} is floor on the border. Close it with 'X'."
                )
    present = set("".join(rows))
    for chars, thing in (*_NEEDED.items(), ("1", "start for the first agent")):
        if not present & set(chars):
            raise gs.LayoutError(f"{layout.name} has no {thing}. Add a {chars[0]!r}.")

"""The rules and rewards of `overcooked_v2`."""

from collections.abc import Iterator, Mapping
from typing import Any

import gridscope as gs
import numpy as np

from gridscope_overcooked.checks import is_whole, listed
from gridscope_overcooked.kitchen import IDLE, Bounds, Kitchen, Mix, all_mixes
from gridscope_overcooked.v2.recipes import Recipes, kinds_in
from gridscope_overcooked.v2.start import V2Start
from gridscope_overcooked.v2.state import BUTTON_TIME, COOK_TIME, RECIPE_SIZE, V2State

_DEFAULT_RADIUS = 3
_DELIVERY_PAY, _BUTTON_COST = 20, 5
_POTTING_PAY, _PLATE_PAY, _STARTING_PAY, _PLATING_PAY = 3, 3, 5, 5


def soup_name(mix: Mix) -> str:
    return "soup:" + ",".join(map(str, mix))


class V2Kitchen(Kitchen[V2State]):
    def __init__(self, world: gs.GridWorld) -> None:
        has_view = {"local_view", "local_pixels"} & set(world.config.feature_names)
        if world.options["view_radius"] != _DEFAULT_RADIUS and not has_view:
            raise gs.ConfigError(
                "view_radius is for the feature local_view, which is not chosen. For this game's "
                "own partial view, use agent_view_size."
            )
        self.kinds = max(1, *map(kinds_in, world.config.layouts))
        super().__init__(
            world,
            ingredients=[f"ingredient:{kind}" for kind in range(self.kinds)],
            mixes=all_mixes(self.kinds, RECIPE_SIZE),
            soup_name=soup_name,
            plate="plate",
            window="serving_window",
            cook_times=COOK_TIME,
            starts_when_full=not world.options["start_cooking_interaction"],
        )
        self.recipes = Recipes(world, self.kinds, self.numbers)
        self.mix_of = self.recipes.mix_of
        self._start = V2Start(self, self.recipes)
        held_counts = np.zeros((len(self.mixes), len(world.objects)), np.int8)
        held_counts[:, [world.ids[name] for name in self.ingredients]] = self.counts
        self._held_counts = self.backend.constant(held_counts.ravel())
        self._has_buttons = world.fixtures("button").count > 0

    def word(self, kind: int) -> int:
        return kind

    def first_state(self, blank: gs.GridState, key: gs.Array) -> V2State:
        return self._start(blank, key)

    def tick(self, state: V2State) -> V2State:
        state = self.cooked(state)
        if self._has_buttons:
            lit = self.world.where(state, "button") & (state.object_state_map > 0)
            state = state.replace(object_state_map=state.object_state_map - lit)
        if self.world.options["sample_recipe_on_delivery"]:
            state, key = self.world.draw_key(state)
            state = self.backend.when(
                self.backend.any(state.events["delivered_right"]),
                lambda old: old.replace(recipe=self.recipes.draw(old, key)),
                state,
            )
        return state

    def _pot_has_recipe(self, state: V2State, contact: gs.Contact) -> gs.Array:
        return self.faced_pot(state, contact)[0] == self.mix_of(state.recipe)

    def add(self, state: V2State, contact: gs.Contact) -> gs.Contact:
        has, needs = (
            self.backend.take(self._held_counts, mix * len(self.world.objects) + contact.held)
            for mix in (self.faced_pot(state, contact)[0], self.mix_of(state.recipe))
        )
        return super().add(state, contact).record(shaping=_POTTING_PAY * (has < needs))

    def can_start(self, state: V2State, contact: gs.Contact) -> gs.Array:
        if not self.starts_when_full:
            return super().can_start(state, contact)
        # Only a random reset or a built state has a full pot that is idle. Any touch starts it.
        mix, timer = self.faced_pot(state, contact)
        return (timer == IDLE) & (self.size(mix) == RECIPE_SIZE)

    def start(self, state: V2State, contact: gs.Contact) -> gs.Contact:
        started = super().start(state, contact)
        if self.starts_when_full:
            return started
        return started.record(shaping=_STARTING_PAY * self._pot_has_recipe(state, contact))

    def plate_soup(self, state: V2State, contact: gs.Contact) -> gs.Contact:
        pay = _PLATING_PAY * self._pot_has_recipe(state, contact)
        return super().plate_soup(state, contact).record(shaping=pay)

    def deliver(self, state: V2State, contact: gs.Contact) -> gs.Contact:
        is_right = contact.held == self.soup(self.mix_of(state.recipe))
        return super().deliver(state, contact).record(delivered_right=is_right)

    def take_plate(self, state: V2State, contact: gs.Contact) -> gs.Contact:
        carried = self.backend.sum(contact.before.agent_inv == self.plate)
        useful = (carried < self.backend.sum(state.pot_contents > 0)) & ~self.plate_on_a_counter(
            state
        )
        return contact.record(shaping=_PLATE_PAY * useful).replace(held=self.plate)

    def interaction_handlers(self) -> Iterator[gs.InteractionHandler[V2State]]:
        def hands_are_empty(state: V2State, contact: gs.Contact) -> gs.Array:
            return contact.held == 0

        def press(state: V2State, contact: gs.Contact) -> gs.Contact:
            return contact.record(pressed=1).replace(object_state=BUTTON_TIME)

        events = ["shaping", "delivered_right", "pressed"]
        yield from self.handlers(can_start=True, events=events)
        yield gs.InteractionHandler(
            "take_plate",
            self.take_plate,
            on="plate_pile",
            when=hands_are_empty,
            events=events,
            help="Take a plate, and note whether a pot needs it.",
        )
        yield gs.InteractionHandler(
            "press_button",
            press,
            on=["button"] if self._has_buttons else [],
            when=hands_are_empty,
            events=events,
            help="Show the recipe at the button for a while.",
        )

    def reward_terms(self) -> Iterator[gs.RewardTerm[V2State]]:
        def delivery(previous: V2State, state: V2State, actions: gs.Array) -> gs.Array:
            soups = right = state.events["delivered_right"]
            if self.world.options["negative_rewards"]:
                soups = 2 * right - (state.events["delivered"] > 0)
            return self.world.shared(_DELIVERY_PAY * soups - _BUTTON_COST * state.events["pressed"])

        def shaping(previous: V2State, state: V2State, actions: gs.Array) -> gs.Array:
            return state.events["shaping"]

        for fn, events, text in (
            (delivery, ["delivered", "pressed"], "The team's pay, less button costs."),
            (shaping, ["shaping"], "For each step toward the right soup."),
        ):
            yield gs.RewardTerm(fn.__name__, fn, on=events, help=text)

    def worth(self, state: V2State) -> gs.Array:
        is_right = np.arange(len(self.mixes), dtype=np.int32) == self.mix_of(state.recipe)
        wrong = np.int32(-1 if self.world.options["negative_rewards"] else 0)
        return self.xp.where(is_right, np.int32(1), wrong)

    def state_bounds(self) -> Bounds:
        kinds = (0, self.kinds - 1)
        return super().state_bounds() | {"recipe": kinds, "permutations": kinds}

    def describe_extras(self, state: V2State) -> dict[str, Any]:
        timers = np.asarray(state.object_state_map * self.world.where(state, "button"))
        is_permuted = self.world.options["op_ingredient_permutations"] is not None
        return {
            "recipe": state.recipe.tolist(),
            "buttons": [[r, c, int(timers[r, c])] for r, c in np.argwhere(timers).tolist()],
            "permutations": state.permutations.tolist() if is_permuted else None,
        }

    def arrange_extras(self, state: V2State, extras: Mapping[str, Any]) -> V2State:
        kinds = list(range(self.kinds))
        if extras.get("recipe") is not None:
            recipe = _numbers(extras["recipe"], "`recipe`")
            if len(recipe) != RECIPE_SIZE or any(kind not in kinds for kind in recipe):
                raise gs.ConfigError(f"A recipe is three of the kinds {kinds}, not {recipe!r:.80}.")
            state = state.replace(recipe=sorted(recipe))
        if extras.get("permutations") is not None:
            if self.world.options["op_ingredient_permutations"] is None:
                raise gs.ConfigError("`permutations` needs the option op_ingredient_permutations.")
            given = listed(extras["permutations"], "`permutations`")
            orders = [_numbers(order, "Each of `permutations`") for order in given]
            if [sorted(order) for order in orders] != [kinds] * state.n_agents:
                raise gs.ConfigError(f"`permutations` needs an order of {kinds} for each agent.")
            state = state.replace(permutations=np.array(orders, int))
        if extras.get("buttons") is not None:
            state = self._with_buttons(state, listed(extras["buttons"], "`buttons`"))
        return state

    def _with_buttons(self, state: V2State, buttons: list[object]) -> V2State:
        is_button = np.asarray(self.world.where(state, "button"))
        timers, places = np.asarray(state.object_state_map) * ~is_button, np.argwhere(is_button)
        for given in buttons:
            entry = _numbers(given, "Each of `buttons`")
            if entry[:-1] not in places.tolist() or not 0 <= entry[-1] <= BUTTON_TIME:
                raise gs.ConfigError(
                    f"A button is [row, column, steps left], at one of {places.tolist()} and with "
                    f"at most {BUTTON_TIME} steps, not {entry!r:.80}."
                )
            timers[entry[0], entry[1]] = entry[2]
        return state.replace(object_state_map=timers)


def _numbers(value: object, name: str) -> list[int]:
    if not all(map(is_whole, entries := listed(value, name))):
        raise gs.ConfigError(f"{name} must be a list of whole numbers, not {value!r:.80}.")
    return list(map(int, entries))

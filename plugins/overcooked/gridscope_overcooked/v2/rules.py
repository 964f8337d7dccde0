"""The rules and rewards of `overcooked_v2`."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import gridscope as gs
import numpy as np
from jaxtyping import Int

from gridscope_overcooked.kitchen import IDLE, Kitchen, KitchenState, Mix, all_mixes

RECIPE_SIZE, COOK_TIME, BUTTON_TIME = 3, 20, 10
_DEFAULT_RADIUS = 3
_DELIVERY_PAY, _BUTTON_COST = 20, 5
_POTTING_PAY, _PLATE_PAY, _STARTING_PAY, _PLATING_PAY = 3, 3, 5, 5


class V2State(KitchenState):
    """A kitchen with a current recipe. A button's timer is its cell's state.

    Attributes:
        recipe: the three kinds that make the right soup, sorted.
        permutations: slot k of an agent's observation shows the kind `permutations[agent, k]`.
    """

    recipe: Int[gs.Array, "3"]
    permutations: Int[gs.Array, "agents kinds"]


def soup_name(mix: Mix) -> str:
    return "soup:" + ",".join(map(str, mix))


def kinds_in(layout: gs.Layout) -> int:
    piles = set("".join(layout.rows).replace("O", "0")) & set("0123456789")
    return 1 + max(map(int, piles), default=-1)


class V2Kitchen(Kitchen):
    def __init__(self, world: gs.GridWorld) -> None:
        if (
            world.options["view_radius"] != _DEFAULT_RADIUS
            and "local_view" not in world.config.features
        ):
            raise gs.ConfigError(
                "view_radius is for the feature local_view, which is not chosen. For this game's "
                "own partial view, use agent_view_size."
            )
        layouts = world.config.layouts
        recipes = list(map(_possible_recipes, layouts, world.layout_options))
        self.kinds = max(map(kinds_in, layouts))
        super().__init__(
            world,
            ingredients=[f"ingredient:{kind}" for kind in range(self.kinds)],
            mixes=all_mixes(self.kinds, RECIPE_SIZE),
            soup_name=soup_name,
            plate="plate",
            cook_times=COOK_TIME,
            starts_when_full=not world.options["start_cooking_interaction"],
        )
        most = max(map(len, recipes))
        self._recipes = world.per_layout([np.resize(own, (most, RECIPE_SIZE)) for own in recipes])
        self._recipe_count = world.per_layout([len(own) for own in recipes])
        slots = itertools.product(range(-1, self.kinds), repeat=RECIPE_SIZE)
        mixes = [tuple(sorted(kind for kind in each if kind >= 0)) for each in slots]
        self._mix_of_slots = self.backend.constant([self.numbers[mix] for mix in mixes])
        held_counts = np.zeros((len(self.mixes), len(world.objects)), np.int8)
        held_counts[:, [world.ids[name] for name in self.ingredients]] = self.counts
        self._held_counts = self.backend.constant(held_counts.ravel())
        self._has_buttons = world.fixtures("button").count > 0

    def word(self, kind: int) -> int:
        return kind

    def mix_of(self, kinds: gs.Array) -> gs.Array:
        """Return the mix of three kinds on the last axis, where -1 is no ingredient."""
        base, slots = self.kinds + 1, kinds + 1
        place = (slots[..., 0] * base + slots[..., 1]) * base + slots[..., 2]
        return self.backend.take(self._mix_of_slots, place)

    def draw_recipes(self, state: gs.GridState, key: gs.Array, shape: Any = ()) -> gs.Array:
        return self._recipes(
            state, self.world.random.randint(key, 0, self._recipe_count(state), shape)
        )

    def tick(self, state: V2State) -> V2State:
        state = state.replace(pot_timer=self.count_down(state.pot_timer))
        if self._has_buttons:
            lit = self.world.where(state, "button") & (state.object_state_map > 0)
            state = state.replace(object_state_map=state.object_state_map - lit)
        if self.world.options["sample_recipe_on_delivery"]:
            state, key = self.world.draw_key(state)
            state = self.backend.when(
                self.backend.any(state.events["delivered_right"]),
                lambda old: old.replace(recipe=self.draw_recipes(old, key)),
                state,
            )
        return state

    def _pot_has_recipe(self, state: Any, contact: gs.Contact) -> gs.Array:
        return self.faced_pot(state, contact)[0] == self.mix_of(state.recipe)

    def add(self, state: Any, contact: gs.Contact) -> gs.Contact:
        has, needs = (
            self.backend.take(self._held_counts, mix * len(self.world.objects) + contact.held)
            for mix in (self.faced_pot(state, contact)[0], self.mix_of(state.recipe))
        )
        return super().add(state, contact).record(shaping=_POTTING_PAY * (has < needs))

    def can_start(self, state: Any, contact: gs.Contact) -> gs.Array:
        if not self.starts_when_full:
            return super().can_start(state, contact)
        # Only a random reset or a built state has a full pot that is idle. Any touch starts it.
        mix, timer = self.faced_pot(state, contact)
        return (timer == IDLE) & (self.size(mix) == RECIPE_SIZE)

    def start(self, state: Any, contact: gs.Contact) -> gs.Contact:
        started = super().start(state, contact)
        if self.starts_when_full:
            return started
        return started.record(shaping=_STARTING_PAY * self._pot_has_recipe(state, contact))

    def plate_soup(self, state: Any, contact: gs.Contact) -> gs.Contact:
        pay = _PLATING_PAY * self._pot_has_recipe(state, contact)
        return super().plate_soup(state, contact).record(shaping=pay)

    def deliver(self, state: Any, contact: gs.Contact) -> gs.Contact:
        is_right = contact.held == self.soup(self.mix_of(state.recipe))
        return super().deliver(state, contact).record(delivered_right=is_right)

    def take_plate(self, state: V2State, contact: gs.Contact) -> gs.Contact:
        carried = self.backend.sum(contact.before.agent_inv == self.plate)
        useful = (carried < self.backend.sum(state.pot_contents > 0)) & ~self.plate_on_a_counter(
            state
        )
        return contact.record(shaping=_PLATE_PAY * useful).replace(held=self.plate)

    def interaction_handlers(self) -> Iterator[gs.InteractionHandler]:
        def hands_are_empty(state: V2State, contact: gs.Contact) -> gs.Array:
            return contact.held == 0

        def press(state: V2State, contact: gs.Contact) -> gs.Contact:
            return contact.record(pressed=1).replace(object_state=BUTTON_TIME)

        events = ["shaping", "delivered_right", "pressed"]
        yield from self.handlers("serving_window", can_start=True, events=events)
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

    def reward_terms(self) -> Iterator[gs.RewardTerm]:
        def delivery(previous: Any, state: Any, actions: gs.Array) -> gs.Array:
            soups = right = state.events["delivered_right"]
            if self.world.options["negative_rewards"]:
                soups = 2 * right - (state.events["delivered"] > 0)
            return self.world.shared(_DELIVERY_PAY * soups - _BUTTON_COST * state.events["pressed"])

        def shaping(previous: Any, state: Any, actions: gs.Array) -> gs.Array:
            return state.events["shaping"]

        for fn, events, text in (
            (delivery, ["delivered", "pressed"], "The team's pay, less button costs."),
            (shaping, ["shaping"], "For each step toward the right soup."),
        ):
            yield gs.RewardTerm(fn.__name__, fn, on=events, help=text)

    def describe_extras(self, state: V2State) -> dict[str, Any]:
        timers = np.asarray(state.object_state_map * self.world.where(state, "button"))
        is_permuted = self.world.options["op_ingredient_permutations"] is not None
        return {
            "recipe": state.recipe.tolist(),
            "buttons": [[r, c, int(timers[r, c])] for r, c in np.argwhere(timers).tolist()],
            "permutations": state.permutations.tolist() if is_permuted else None,
        }

    def arrange_extras(self, state: V2State, extras: dict[str, Any]) -> V2State:
        kinds = list(range(self.kinds))
        if (recipe := extras.get("recipe")) is not None:
            if np.shape(recipe) != (RECIPE_SIZE,) or any(kind not in kinds for kind in recipe):
                raise gs.ConfigError(f"A recipe is three of the kinds {kinds}, not {recipe!r:.80}.")
            state = state.replace(recipe=sorted(map(int, recipe)))
        if (orders := extras.get("permutations")) is not None:
            if self.world.options["op_ingredient_permutations"] is None:
                raise gs.ConfigError("`permutations` needs the option op_ingredient_permutations.")
            if [sorted(order) for order in orders] != [kinds] * state.n_agents:
                raise gs.ConfigError(f"`permutations` needs an order of {kinds} for each agent.")
            state = state.replace(permutations=np.array(orders, int))
        if (buttons := extras.get("buttons")) is not None:
            state = self._with_buttons(state, buttons)
        return state

    def _with_buttons(self, state: V2State, buttons: Any) -> V2State:
        is_button = np.asarray(self.world.where(state, "button"))
        timers, places = np.asarray(state.object_state_map) * ~is_button, np.argwhere(is_button)
        for entry in buttons:
            if list(entry[:-1]) not in places.tolist() or entry[-1] not in range(BUTTON_TIME + 1):
                raise gs.ConfigError(
                    f"A button is [row, column, steps left], at one of {places.tolist()} and with "
                    f"at most {BUTTON_TIME} steps, not {entry!r:.80}."
                )
            timers[entry[0], entry[1]] = entry[2]
        return state.replace(object_state_map=timers)


def _possible_recipes(layout: gs.Layout, options: Mapping[str, Any]) -> Any:
    kinds, recipes = kinds_in(layout), options["possible_recipes"]
    if not kinds:
        raise gs.LayoutError(f"{layout.name} has no ingredient pile. Add a digit, such as '0'.")
    if recipes is None and "R" not in "".join(layout.rows):
        raise gs.LayoutError(
            f"{layout.name} has no recipe indicator, so the cooks could not know what to make. "
            "Add an 'R', or pass possible_recipes=, such as [[0, 0, 0]]."
        )
    named = [*itertools.chain(*recipes or ()), *(options["op_ingredient_permutations"] or ())]
    if max(named, default=0) >= kinds:
        raise gs.ConfigError(
            f"possible_recipes or op_ingredient_permutations has the kind {max(named)}, but the "
            f"highest pile in {layout.name} is {kinds - 1}. Add that pile, or change the option."
        )
    return recipes or list(itertools.combinations_with_replacement(range(kinds), RECIPE_SIZE))

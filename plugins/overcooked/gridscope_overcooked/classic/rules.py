"""The rules and rewards of `overcooked`."""

from collections.abc import Iterator, Mapping
from typing import Any

import gridscope as gs
import numpy as np
from jaxtyping import Int

from gridscope_overcooked.checks import is_whole, listed
from gridscope_overcooked.kitchen import IDLE, Bounds, Kitchen, KitchenState

INGREDIENTS = ("onion", "tomato")
SOUPS = ("onion_soup", "tomato_soup")
ORDER_SLOTS, ORDER_TIME, ORDER_PROBABILITY = 2, 100, 0.02


class ClassicState(KitchenState):
    """Each order slot has the type id of the soup wanted, or 0, and its steps left.

    Without the option `orders`, both fields are None.
    """

    order_soup: Int[gs.Array, " slots"]
    order_timer: Int[gs.Array, " slots"]


class ClassicKitchen(Kitchen[ClassicState]):
    def __init__(self, world: gs.GridWorld) -> None:
        sizes = range(1, world.options["pot_capacity"] + 1)
        super().__init__(
            world,
            ingredients=INGREDIENTS,
            mixes=[(), *((kind,) * size for size in sizes for kind in range(len(INGREDIENTS)))],
            soup_name=lambda mix: SOUPS[mix[0]],
            plate="plate",
            window="delivery_zone",
            cook_times=world.options["cook_time"],
            starts_when_full=True,
        )
        # A pot's state on the map, for each mix and each timer from IDLE up.
        cook_time = world.options["cook_time"]
        left = np.array([cook_time, *range(cook_time + 1)])
        shown = np.outer([len(mix) for mix in self.mixes], 1 + left)
        self._shown = world.backend.constant(shown.ravel(), np.int16)
        self._row_length, self._first = np.array(len(left), np.int32), np.array(-IDLE, np.int32)
        self.slots = ORDER_SLOTS if world.options["orders"] else 0

    def first_state(self, blank: gs.GridState, key: gs.Array) -> ClassicState:
        # Not an empty array, on which `shard_map` crashes in JAX 0.11.
        no_orders = np.zeros(self.slots, np.int32) if self.slots else None
        pots = self.empty_pots()
        return ClassicState.extending(blank, order_soup=no_orders, order_timer=no_orders, **pots)

    def tick(self, state: ClassicState) -> ClassicState:
        cooked = self._with_timers(state, self.count_down(state.pot_timer))
        return self._tick_orders(cooked) if self.slots else cooked

    def _with_timers(self, state: ClassicState, timers: gs.Array) -> ClassicState:
        """Also write each pot on the map as CoGrid does, where an idle timer rests at the top."""
        own = self.backend.take(
            self._shown, state.pot_contents * self._row_length + timers + self._first
        )
        shown = self.backend.scatter(state.object_state_map, self.pots.standing(state), own)
        return state.replace(pot_timer=timers, object_state_map=shown)

    def _tick_orders(self, state: ClassicState) -> ClassicState:
        world, xp = self.world, self.xp
        timer = self.count_down(state.order_timer)
        expired = self.backend.sum((state.order_soup > 0) & (timer == 0))
        state, key = world.draw_key(state)
        draw = world.random.uniform(key, self.slots)
        onion, tomato = (world.ids[name] for name in SOUPS)
        new = xp.where(draw < np.float32(2 * ORDER_PROBABILITY), tomato, 0)
        new = xp.where(draw < np.float32(ORDER_PROBABILITY), onion, new)
        return state.record(order_expired=expired).replace(
            order_soup=xp.where(timer > 0, state.order_soup, new),
            order_timer=xp.where(timer > 0, timer, (new > 0) * ORDER_TIME),
        )

    def deliver(self, state: ClassicState, contact: gs.Contact) -> gs.Contact:
        if not self.slots:
            return super().deliver(state, contact)
        matches = state.order_soup == contact.held
        filled = matches & (self.xp.arange(self.slots) == self.xp.argmax(matches))
        return (
            super()
            .deliver(state, contact)
            .record(order_filled=self.backend.any(filled))
            .replace(order_soup=state.order_soup * ~filled, order_timer=state.order_timer * ~filled)
        )

    def interaction_handlers(self) -> list[gs.InteractionHandler[ClassicState]]:
        events, writes = (
            (["order_filled"], ["order_soup", "order_timer"]) if self.slots else ([], [])
        )
        return self.handlers(can_start=False, events=events, writes=writes)

    def reward_terms(self) -> Iterator[gs.RewardTerm[ClassicState]]:
        world, ids = self.world, self.world.ids
        shaping = world.shared if world.options["shaping_shared"] else lambda values: values

        def delivery(previous: ClassicState, state: ClassicState, actions: gs.Array) -> gs.Array:
            return world.shared(state.events["order_filled" if self.slots else "delivered"] > 0)

        def onion_in_pot(
            previous: ClassicState, state: ClassicState, actions: gs.Array
        ) -> gs.Array:
            return shaping(state.events["potted"] == ids["onion"])

        def soup_in_dish(
            previous: ClassicState, state: ClassicState, actions: gs.Array
        ) -> gs.Array:
            return shaping(state.events["plated"] > 0)

        def wrong_delivery(
            previous: ClassicState, state: ClassicState, actions: gs.Array
        ) -> gs.Array:
            return world.shared(
                (state.events["delivered"] > 0) & (state.events["order_filled"] == 0)
            )

        def order_expired(
            previous: ClassicState, state: ClassicState, actions: gs.Array
        ) -> gs.Array:
            return state.events["order_expired"]

        def ordered_ingredient(
            previous: ClassicState, state: ClassicState, actions: gs.Array
        ) -> gs.Array:
            onion, tomato = (
                (state.events["potted"] == ids[item])
                & self.backend.any(previous.order_soup == ids[soup])
                for item, soup in zip(INGREDIENTS, SOUPS, strict=True)
            )
            return shaping(onion | tomato)

        terms = [
            (delivery, "delivered", "Soups delivered; with orders, those that fill one."),
            (onion_in_pot, "potted", "Onions put in a pot."),
            (soup_in_dish, "plated", "Soups taken from a pot."),
        ]
        if self.slots:
            terms += [
                (wrong_delivery, "delivered", "Soups delivered that nobody ordered."),
                (order_expired, "order_expired", "Orders that ran out of time."),
                (ordered_ingredient, "potted", "Ingredients potted while their soup was on order."),
            ]
        for fn, event, text in terms:
            yield gs.RewardTerm(fn.__name__, fn, on=event, help=text)

    def worth(self, state: ClassicState) -> gs.Array:
        soups = self.soup(np.arange(len(self.mixes), dtype=np.int32))
        if not self.slots:
            # Both pay the same, but the default shaping is for onions.
            return 1 + (soups == self.world.ids[SOUPS[0]]).astype(np.int32)
        left = self.xp.max((soups[:, None] == state.order_soup) * state.order_timer, axis=1)
        return self.xp.where(left > 0, 1 + left // 2, -1)

    def state_bounds(self) -> Bounds:
        most = max(self.world.ids[name] for name in SOUPS)
        orders: Bounds = {"order_soup": (0, most), "order_timer": (0, ORDER_TIME)}
        return super().state_bounds() | (orders if self.slots else {})

    def describe_extras(self, state: ClassicState) -> dict[str, Any]:
        if not self.slots:
            return {}
        slots = zip(state.order_soup.tolist(), state.order_timer.tolist(), strict=True)
        orders = [[self.world.objects[soup].name, left] if soup else None for soup, left in slots]
        return {"orders": orders}

    def arrange_extras(self, state: ClassicState, extras: Mapping[str, Any]) -> ClassicState:
        is_full = np.asarray(self.size(state.pot_contents)) == self.capacity
        if np.any(is_full == (np.asarray(state.pot_timer) == IDLE)):
            raise gs.ConfigError(
                f"In this game a pot is idle until it holds {self.capacity}, and then is cooking "
                "or ready. Change the status or the ingredients."
            )
        if extras.get("orders") is not None:
            orders = listed(extras["orders"], "`orders`")
            if len(orders) != self.slots or not all(map(_is_order, orders)):
                raise gs.ConfigError(
                    f"`orders` needs {self.slots} entries, each None or [soup, steps left] with a "
                    f"soup from {SOUPS} and 1 to {ORDER_TIME} steps, not {orders!r:.80}."
                )
            state = state.replace(
                order_soup=[self.world.ids[order[0]] if order else 0 for order in orders],
                order_timer=[int(order[1]) if order else 0 for order in orders],
            )
        return self._with_timers(state, state.pot_timer)


def _is_order(order: object) -> bool:
    if not isinstance(order, list | tuple) or len(order) != 2:
        return order is None
    soup, left = order
    return isinstance(soup, str) and soup in SOUPS and is_whole(left) and 1 <= left <= ORDER_TIME

"""What each recipe pays and how long it cooks, by one layout's options."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Self

import gridscope as gs
import numpy as np

from gridscope_overcooked.ai.options import INGREDIENTS, OPTIONS, TIMES, VALUES, orders, zeros_in
from gridscope_overcooked.kitchen import Mix

USUAL_VALUE_AND_TIME = 20
USUAL_SOUP_SIZE = 3
# A rough count of the steps that it takes to fetch one thing, for ranking soups.
_STEPS_TO_FETCH = 6


def soup_name(mix: Mix) -> str:
    return "soup:" + ",".join(INGREDIENTS[kind] for kind in mix)


class Menu:
    """One layout's orders.

    Attributes:
        is_ordered, pay, times, worth: one entry for each of `mixes`. For `worth`, see
            `Kitchen.worth`.
        soup_size: how many ingredients start a pot under old dynamics.
    """

    def __init__(self, options: Mapping[str, Any], mixes: Sequence[Mix]) -> None:
        if options["literal_zeros"] is False:
            options = {**options, **dict.fromkeys(zeros_in(options))}
        self.options, self._mixes = options, mixes
        self._listed = self._recipes(options["start_all_orders"])
        ordered, bonus = self._listed, self._recipes(options["start_bonus_orders"])
        self.soup_size = self._soup_size()
        if start := options["start_state"]:
            ordered, bonus = (
                self._recipes(start.get(key)) for key in ("all_orders", "bonus_orders")
            )
        ordered = ordered or list(mixes[1:])
        if not set(bonus) <= set(ordered):
            raise gs.ConfigError("A bonus order is not among the orders. Add it to them.")
        self.times = self._amounts(TIMES)
        self.pay = [
            value * (float(options["order_bonus"]) if mix in bonus else 1)
            if value and mix in ordered
            else 0
            for mix, value in zip(mixes, self._amounts(VALUES), strict=True)
        ]
        sizes = np.array([len(mix) for mix in mixes])
        can_cook = (sizes == self.soup_size) | (not options["old_dynamics"])
        self.is_ordered = can_cook & [mix in ordered for mix in mixes]
        rates = self.pay / (self.times + _STEPS_TO_FETCH * (2 + sizes))
        ranks = np.searchsorted(np.sort(rates), rates) + 1
        self.worth = np.where(rates < 0, -1, ranks * self.is_ordered)

    @classmethod
    def usual(cls, mixes: Sequence[Mix]) -> Self:
        """Return the menu of the 2019 paper: onion soup, under old dynamics."""
        soup = [[INGREDIENTS[0]] * USUAL_SOUP_SIZE]
        defaults = {option.name: option.default for option in OPTIONS}
        return cls(defaults | {"old_dynamics": True, "start_all_orders": soup}, mixes)

    def _soup_size(self) -> int:
        sizes, asked = {len(mix) for mix in self._listed}, self.options["num_items_for_soup"]
        if self.options["old_dynamics"] and sizes == {asked} == {len(self._mixes[-1])}:
            return int(asked)
        if self.options["old_dynamics"] and sizes != {USUAL_SOUP_SIZE}:
            raise gs.ConfigError(
                "With old_dynamics a pot cooks exactly three ingredients, so start_all_orders must "
                "list one or more orders, each of three. Set it, or pass old_dynamics=False."
            )
        if asked not in (None, USUAL_SOUP_SIZE, len(self._mixes[-1])):
            warnings.warn(
                f"num_items_for_soup={asked} does nothing here. It counts only with "
                "old_dynamics=True, in a layout that lists no start_all_orders. A pot's capacity "
                "is max_num_ingredients.",
                stacklevel=2,
            )
        return USUAL_SOUP_SIZE

    def _recipes(self, given: object) -> list[Mix]:
        listed = gs.Option("orders", (), parse=orders).resolve(given)
        recipes = [tuple(map(INGREDIENTS.index, order["ingredients"])) for order in listed]
        if not set(recipes) <= set(self._mixes):
            raise gs.ConfigError(
                f"An order has more than {len(self._mixes[-1])} ingredients, which is all that a "
                "pot holds. Shorten it, or raise max_num_ingredients."
            )
        return recipes

    def _amounts(self, keys: Sequence[str]) -> list[Any]:
        """Return a value or a time for each mix, by whichever of three ways is given."""
        for_all, by_recipe, per_onion, per_tomato = (self.options[key] for key in keys)
        if (per_onion is None) != (per_tomato is None):
            raise gs.ConfigError(f"{keys[2]} and {keys[3]} go together. Give both, or neither.")
        ways = [key for key in keys[:3] if self.options[key] is not None]
        if len(ways) > 1:
            # Overcooked-AI reads a zero as "not given", so its files may have one beside a value.
            ways, unread = [key for key in ways if self.options[key]], " and ".join(ways)
            if len(ways) != 1:
                raise gs.ConfigError(
                    f"{unread} are two ways to give the same thing. Set one to None."
                )
            warnings.warn(
                f"{unread} are two ways to give the same thing. {ways[0]} is used, since it is not "
                "0. Set the other to None.",
                stacklevel=2,
            )
        if by_recipe:
            if len(by_recipe) != len(self._listed):
                raise gs.ConfigError(
                    f"{keys[1]} has {len(by_recipe)} entries, but start_all_orders has "
                    f"{len(self._listed)}. Give one for each order."
                )
            listed = dict(zip(self._listed, by_recipe, strict=True))
            return [listed.get(mix, USUAL_VALUE_AND_TIME) for mix in self._mixes]
        if keys[2] in ways:
            return [mix.count(0) * per_onion + mix.count(1) * per_tomato for mix in self._mixes]
        return [for_all if ways else USUAL_VALUE_AND_TIME] * len(self._mixes)

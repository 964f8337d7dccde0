"""What each recipe pays and how long it cooks, by one layout's options."""

from collections.abc import Mapping, Sequence
from typing import Any

import gridscope as gs

from gridscope_overcooked.ai.options import INGREDIENTS, orders
from gridscope_overcooked.kitchen import Mix

_USUAL_VALUE_AND_TIME = 20
OLD_DYNAMICS_SIZE = 3


def soup_name(mix: Mix) -> str:
    return "soup:" + ",".join(INGREDIENTS[kind] for kind in mix)


class Menu:
    """`pay` and `times` have one entry for each of `mixes`."""

    def __init__(self, options: Mapping[str, Any], mixes: Sequence[Mix]) -> None:
        self._options, self._mixes = options, mixes
        self._listed = self._recipes(options["start_all_orders"])
        ordered, bonus = self._listed, self._recipes(options["start_bonus_orders"])
        if options["old_dynamics"] and {len(mix) for mix in ordered} != {OLD_DYNAMICS_SIZE}:
            raise gs.ConfigError(
                "With old_dynamics a pot cooks exactly three ingredients, so start_all_orders must "
                "list one or more orders, each of three. Set it, or leave old_dynamics off."
            )
        if start := options["start_state"]:
            ordered, bonus = (
                self._recipes(start.get(key)) for key in ("all_orders", "bonus_orders")
            )
        ordered = ordered or list(mixes[1:])
        if not set(bonus) <= set(ordered):
            raise gs.ConfigError("A bonus order is not among the orders. Add it to them.")
        values = self._amounts("delivery_reward", "recipe_values", "onion_value", "tomato_value")
        self.times = self._amounts("cook_time", "recipe_times", "onion_time", "tomato_time")
        self.pay = [
            value * (float(options["order_bonus"]) if mix in bonus else 1)
            if value and mix in ordered
            else 0
            for mix, value in zip(mixes, values, strict=True)
        ]

    def _recipes(self, given: Any) -> list[Mix]:
        listed = gs.Option("orders", (), parse=orders).resolve(given)
        recipes = [tuple(map(INGREDIENTS.index, order["ingredients"])) for order in listed]
        if not set(recipes) <= set(self._mixes):
            raise gs.ConfigError(
                f"An order has more than {len(self._mixes[-1])} ingredients, which is all that a "
                "pot holds. Shorten it, or raise max_num_ingredients."
            )
        return recipes

    def _amounts(self, *keys: str) -> list[Any]:
        """Return a value or a time for each mix, by whichever of three ways is given."""
        for_all, by_recipe, per_onion, per_tomato = (self._options[key] for key in keys)
        if (per_onion is None) != (per_tomato is None):
            raise gs.ConfigError(f"{keys[2]} and {keys[3]} go together. Give both, or neither.")
        ways = [key for key in keys[:3] if self._options[key]]
        if len(ways) > 1:
            raise gs.ConfigError(
                f"{' and '.join(ways)} are two ways to give the same thing. Set one to None."
            )
        if by_recipe and len(by_recipe) != len(self._listed):
            raise gs.ConfigError(
                f"{keys[1]} has {len(by_recipe)} entries, but start_all_orders has "
                f"{len(self._listed)}. Give one for each order."
            )
        if by_recipe:
            listed = dict(zip(self._listed, by_recipe, strict=True))
            return [listed.get(mix, _USUAL_VALUE_AND_TIME) for mix in self._mixes]
        if per_onion and per_tomato and not for_all:
            return [mix.count(0) * per_onion + mix.count(1) * per_tomato for mix in self._mixes]
        return [for_all or _USUAL_VALUE_AND_TIME] * len(self._mixes)

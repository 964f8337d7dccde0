"""The keys of a `.layout` file, as options."""

import dataclasses
import math
from collections.abc import Callable, Mapping

import gridscope as gs

from gridscope_overcooked.random_start import RANDOM_POSITIONS

INGREDIENTS = ("onion", "tomato")
SHAPING = {"PLACEMENT_IN_POT_REW": 3, "DISH_PICKUP_REWARD": 3, "SOUP_PICKUP_REWARD": 5}
# Three ways to give each: for all recipes, for each order, or for each ingredient.
VALUES = ("delivery_reward", "recipe_values", "onion_value", "tomato_value")
TIMES = ("cook_time", "recipe_times", "onion_time", "tomato_time")
ANY_SOUP = "any"
# Holds a 2019 file's `start_order_list`, until it is known which rules the file is played by.
OLD_FILE_KEY = "start_order_list of 2019"
LARGEST_POT, LONGEST_ORDER_LIST = 8, 1000
_IGNORED_SHAPING = ("DISH_DISP_DISTANCE_REW", "POT_DISTANCE_REW", "SOUP_DISTANCE_REW")
_LARGEST_VALUE = 1e6

_value = gs.Option("value", 0.0, low=-_LARGEST_VALUE, high=_LARGEST_VALUE).resolve
_time = gs.Option("time", 0, low=0, high=10_000).resolve


def zeros_in(options: Mapping[str, object]) -> list[str]:
    """Return the keys that Overcooked-AI would not read, because they or their partner are 0."""
    ways = [way for for_all, _, *pair in (VALUES, TIMES) for way in ([for_all], pair)]
    return [name for way in ways if 0 in map(options.get, way) for name in way]


def orders(value: object) -> list[dict[str, list[str]]]:
    """Accept `{"ingredients": [names]}`, or just the names, for each order."""
    if not isinstance(value, list | tuple | None):
        raise ValueError(f"{value!r:.80} is not a list of orders")
    parsed = []
    for order in value or ():
        names = order.get("ingredients") if isinstance(order, Mapping) else order
        if not isinstance(names, list | tuple) or not names:
            raise ValueError(f"an order is {{'ingredients': [names]}}, not {order!r:.80}")
        for name in names:
            if name not in INGREDIENTS:
                raise ValueError(
                    f"there is no ingredient {name!r}. {gs.suggest(name, INGREDIENTS)}"
                )
        if (entry := {"ingredients": sorted(names)}) in parsed:
            raise ValueError(f"the order {sorted(names)} is repeated. List it once")
        parsed.append(entry)
    return parsed


def _order_list(value: object) -> list[str] | None:
    names = value.replace(",", " ").split() if isinstance(value, str) else value
    if not isinstance(names, list | tuple) or len(names) > LONGEST_ORDER_LIST:
        raise ValueError(f"{value!r:.80} is not a list of up to {LONGEST_ORDER_LIST:,} soups")
    for name in names:
        if name not in (known := (*INGREDIENTS, ANY_SOUP)):
            raise ValueError(f"there is no soup {name!r:.80}. {gs.suggest(name, known)}")
    return list(names) or None


def _list_of(parse: Callable[[object], object]) -> Callable[[object], object]:
    def parse_list(value: object) -> object:
        if not isinstance(value, list | tuple | None):
            raise ValueError(f"{value!r:.80} is not a list with one entry for each order")
        return [parse(entry) for entry in value] if value else None

    return parse_list


def _shaping(value: object) -> dict[str, float]:
    if not isinstance(value, Mapping | None):
        raise ValueError(f"{value!r:.80} is not a dict")
    for key in value or ():
        if key not in (*SHAPING, *_IGNORED_SHAPING):
            raise ValueError(f"there is no key {key!r}. {gs.suggest(key, SHAPING)}")
    return {key: _value((value or {}).get(key, default)) for key, default in SHAPING.items()}


def _bonus(value: object) -> float | str:
    # Stored as text, since JSON has no infinity.
    return "inf" if value in (math.inf, "inf") else _value(value)


def _start_state(value: object) -> object:
    if not isinstance(value, Mapping | None):
        raise ValueError(f"{value!r:.80} is not a dict with 'players' and 'objects'")
    return value


def _orders_in(start: Mapping[str, object] | None) -> dict[str, object]:
    """The orders that a start state lists last for the whole episode."""
    keys = ("all_orders", "bonus_orders")
    return {f"start_{key}": start[key] for key in keys if start and start.get(key)}


def _key(name: str, default: object, text: str, parse: Callable[[object], object]) -> gs.Option:
    def parse_given(value: object) -> object:
        return None if value is None and default is None else parse(value)

    return gs.Option(name, default, text, parse=parse_given, per_layout=True)


_FILE_OPTIONS = (
    gs.Option("old_dynamics", False, "A pot starts by itself at three ingredients, as in 2019."),
    gs.Option("max_num_ingredients", 3, "The capacity of a pot.", low=1, high=LARGEST_POT),
    _key("start_all_orders", (), "The recipes that pay. Empty means all.", orders),
    _key("start_bonus_orders", (), "Those that pay order_bonus times as much.", orders),
    _key("order_bonus", 2, "See start_bonus_orders.", _bonus),
    _key("delivery_reward", None, "The value of every recipe, in place of 20.", _value),
    _key("recipe_values", None, "Or the value of each of start_all_orders.", _list_of(_value)),
    _key("onion_value", None, "Or a value for each onion.", _value),
    _key("tomato_value", None, "And for each tomato.", _value),
    _key("cook_time", None, "The cooking time of every recipe, in place of 20.", _time),
    _key("recipe_times", None, "Or the time of each of start_all_orders.", _list_of(_time)),
    _key("onion_time", None, "Or a time for each onion.", _time),
    _key("tomato_time", None, "And for each tomato.", _time),
    _key("rew_shaping_params", SHAPING, "The amounts in the term `shaping`.", _shaping),
    dataclasses.replace(
        _key("start_state", None, "Players, objects and orders to start with.", _start_state),
        start_only=_orders_in,
    ),
    _key("num_items_for_soup", None, "The size of a soup, in a layout of the 2019 game.", _time),
)
FILE_KEYS = tuple(option.name for option in _FILE_OPTIONS)
_LATER_OPTIONS = (
    _key("start_order_list", None, "Soups to serve in turn. Then the episode ends.", _order_list),
    RANDOM_POSITIONS,
    gs.Option("random_reset", False, "The same, with random hands and pots.", start_only=True),
    gs.Option(
        "literal_zeros",
        None,
        'False reads a value or a time of 0 as "not given", as Overcooked-AI does.',
        kind=bool,
        per_layout=True,
    ),
)
# Left out of configs that do not use them, so that these equal those that version 0.1 stored.
OPTIONS = (*_FILE_OPTIONS, *(dataclasses.replace(o, omit_default=True) for o in _LATER_OPTIONS))

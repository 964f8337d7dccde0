"""Reconcile a layout's keys with the caller's options, and read configs of version 0.1."""

import dataclasses
import itertools
import warnings
from collections.abc import Mapping
from typing import Any

import gridscope as gs

from gridscope_overcooked.ai.menu import USUAL_SOUP_SIZE, USUAL_VALUE_AND_TIME
from gridscope_overcooked.ai.options import (
    INGREDIENTS,
    LARGEST_POT,
    OLD_FILE_KEY,
    OPTIONS,
    TIMES,
    VALUES,
    zeros_in,
)
from gridscope_overcooked.checks import naming

Keys = dict[str, Any]

_OPTIONS = {option.name: option for option in OPTIONS}
_SOUP_SIZE = gs.Option("num_items_for_soup", USUAL_SOUP_SIZE, low=1, high=LARGEST_POT)
_IN_START_STATE = {"start_all_orders": "all_orders", "start_bonus_orders": "bonus_orders"}


def settle_layout(layout: gs.Layout, given: Mapping[str, Any]) -> gs.Layout:
    """Return `layout` without the keys that `given` overrules, and with those that it implies."""
    if not isinstance(layout.defaults, Mapping):
        return layout
    given = {name: _OPTIONS[name].resolve(given[name]) for name in given.keys() & _OPTIONS.keys()}
    keys = dict(layout.defaults)
    with naming(layout):
        _drop_other_ways(keys, given)
        _follow_given_orders(keys, given)
        _read_as_in_2019(keys, given)
        _count_players(keys, given, layout)
    # This marks the config as one in which 0 means 0. See `upgrade`.
    if zeros_in(keys | given):
        keys.setdefault("literal_zeros", True)
    return layout if keys == layout.defaults else dataclasses.replace(layout, defaults=keys)


def _drop_other_ways(keys: Keys, given: Keys) -> None:
    """There are three ways to give values, and three for times. The caller's way wins."""
    for for_all, by_recipe, *by_ingredient in (VALUES, TIMES):
        ways = [[for_all], [by_recipe], by_ingredient]
        chosen = [way for way in ways if any(given.get(name) is not None for name in way)]
        for way in ways:
            is_unset = any(name in given and given[name] is None for name in way)
            if way not in chosen and (chosen or is_unset):
                for name in way:
                    keys.pop(name, None)


def _follow_given_orders(keys: Keys, given: Keys) -> None:
    """Fit the keys that refer to the layout's orders to the caller's orders."""

    def own(name: str) -> Any:
        return _OPTIONS[name].resolve(keys.get(name))

    if (orders := given.get("start_all_orders")) is not None:
        for name in {"recipe_values", "recipe_times"} - given.keys():
            if (amounts := own(name)) and len(amounts) != len(orders):
                known = dict(zip(own("start_all_orders"), amounts, strict=False))
                keys[name] = [known.get(order, USUAL_VALUE_AND_TIME) for order in orders]
        if orders and "start_bonus_orders" not in given:
            keys["start_bonus_orders"] = [o for o in own("start_bonus_orders") if o in orders]
    # A start state has orders of its own, which win over the other keys.
    if isinstance(start := keys.get("start_state"), Mapping) and "start_state" not in given:
        start = {
            **start,
            **{new: given[name] for name, new in _IN_START_STATE.items() if name in given},
        }
        if orders and "start_bonus_orders" not in given:
            bonus = _OPTIONS["start_bonus_orders"].resolve(start.get("bonus_orders"))
            start["bonus_orders"] = [order for order in bonus if order in orders]
        keys["start_state"] = start


def _read_as_in_2019(keys: Keys, given: Keys) -> None:
    """Under old dynamics, a layout without orders is one of the 2019 game: any full soup pays."""
    if OLD_FILE_KEY in keys:
        keys.setdefault("old_dynamics", True)
    settings = keys | given
    order_list = keys.pop(OLD_FILE_KEY, None)
    has_orders = "start_all_orders" in given or keys.get("start_all_orders")
    if not settings.get("old_dynamics") or has_orders:
        return
    asked = settings.get("num_items_for_soup")
    size = USUAL_SOUP_SIZE if asked is None else _SOUP_SIZE.resolve(asked)
    if size != USUAL_SOUP_SIZE:
        keys["max_num_ingredients"] = size
    keys["start_all_orders"] = list(itertools.combinations_with_replacement(INGREDIENTS, size))
    if isinstance(start := settings.get("start_state"), Mapping):
        order_list = start.get("order_list", order_list)
    keys.setdefault("start_order_list", order_list)


def _count_players(keys: Keys, given: Keys, layout: gs.Layout) -> None:
    """A map without start marks has as many cooks as its start state."""
    start = (keys | given).get("start_state")
    if isinstance(start, Mapping) and "1" not in "".join(layout.rows):
        players = start.get("players")
        if isinstance(players, list | tuple) and players:
            keys.setdefault("n_agents", len(players))


def upgrade(config: gs.Config) -> gs.Config:
    """Version 0.1 read a value or a time of 0 as "not given". Its configs keep that meaning."""
    for layout in config.layouts if isinstance(config.options, Mapping) else ():
        settings = {**config.options, **layout.defaults}
        if settings.get("literal_zeros") is None and (zeros := zeros_in(settings)):
            warnings.warn(
                f"This config is read as gridscope 0.1 read it, where a 0 in {' or '.join(zeros)} "
                'meant "not given". To make the 0 count, pass literal_zeros=True with the config.',
                stacklevel=2,
            )
            return dataclasses.replace(config, options={**config.options, "literal_zeros": False})
    return config

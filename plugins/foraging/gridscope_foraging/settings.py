"""The options, under the published package's names, and the fields that ids stand for."""

import contextlib
import functools
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import gridscope as gs
import numpy as np

from gridscope_foraging.walls import has_walls

MOST_FOODS, HIGHEST_LEVEL, LONGEST_SIDE = 1024, 10_000, 256
_ID = re.compile(
    r"(grid-)?(?:(\d{1,9})s-)?(\d{1,9})x(\d{1,9})-(\d{1,9})p-(\d{1,9})f(-coop)?(-ind)?(-pen)?"
    r"(?:-v([12]))?",
    re.ASCII,
)
_PUBLISHED = re.compile(r"(?:lbforaging(?:\.foraging)?:)?Foraging-(.+?)(?:-v(\d{1,9}))?", re.ASCII)
LATEST = 3
# The first is the default, so it changes no option. The others are the papers' settings.
_LISTED = (
    "8x8-2p-2f",
    "8x8-2p-2f-coop",
    "2s-8x8-2p-2f-coop",
    "10x10-3p-3f",
    "2s-10x10-3p-3f",
    "15x15-3p-5f",
    "15x15-4p-3f",
    "15x15-4p-5f",
)


def _whole_numbers(value: Any, high: int) -> int | list[int]:
    numbers = np.asarray(value)
    if numbers.dtype.kind not in "iu" or numbers.ndim > 1 or not numbers.size:
        raise ValueError(f"{value!r:.80} is not a whole number, or a list of them")
    if numbers.min() < 1 or numbers.max() > high:
        raise ValueError(f"{value!r:.80} is not from 1 to {high}")
    return numbers.tolist()


def _field_size(value: Any) -> int | list[int] | None:
    if value is not None and np.shape(value) != (2,):
        raise ValueError(f"{value!r:.80} is not (rows, columns)")
    return None if value is None else _whole_numbers(value, LONGEST_SIDE)


def _level(name: str, default: int | None, help: str) -> gs.Option:
    def parse(value: Any) -> int | list[int] | None:
        return None if value is None and default is None else _whole_numbers(value, HIGHEST_LEVEL)

    return gs.Option(name, default, help, parse=parse)


_view = functools.partial(gs.Option, observation_only=True)

OPTIONS = (
    gs.Option("field_size", None, "(rows, columns), in place of the id's.", parse=_field_size),
    gs.Option("max_num_food", 2, "How many foods a reset tries to place.", low=1, high=MOST_FOODS),
    gs.Option("force_coop", False, "Give every food its highest level."),
    _level("min_player_level", 1, "The lowest level of an agent, or a list with one for each."),
    _level("max_player_level", 2, "The highest level of an agent, or a list."),
    _level("min_food_level", 1, "The lowest level of a food, or a list with one for each."),
    _level("max_food_level", None, "The highest. By default, the three weakest agents' sum."),
    gs.Option("normalize_reward", True, "Scale rewards so that all the food is worth 1."),
    gs.Option("penalty", 0.0, "What a load costs if it is too weak.", low=-1e6, high=1e6),
    _view(
        "sight", None, "How far agents see. By default, all.", kind=int, low=0, high=LONGEST_SIDE
    ),
    _view("grid_observation", False, "Observe an image of the window, in place of a vector."),
    _view("observe_agent_levels", True, "Show the agents' levels in the observation."),
    # These change only how an episode starts, so a state may move between envs that differ in them.
    _view("liftable_food", True, "Among walls, place food only where the team can lift it."),
    _view(
        "version",
        LATEST,
        "Start episodes as lbforaging's ids of this version do.",
        choices=(1, 2, LATEST),
        omit_default=True,
    ),
)


def layout_named(name: str) -> gs.Layout | None:
    """Return the field for an id such as `2s-8x8-2p-2f-coop`."""
    if not (match := _ID.fullmatch(name)):
        return None
    image, sight, rows, columns, agents, foods, coop, light, penalty, version = match.groups()
    defaults: dict[str, object] = {"n_agents": int(agents), "max_num_food": int(foods)}
    for is_named, option, value in (
        (image, "grid_observation", True),
        (sight, "sight", int(sight or 0)),
        (coop, "force_coop", True),
        (light, "max_food_level", 1),
        (penalty, "penalty", 0.1),
        (version, "version", int(version or 0)),
    ):
        if is_named:
            defaults[option] = value
    return gs.Layout(name, _open_field((int(rows), int(columns))), defaults=defaults)


def translated(id: str, given: Mapping[str, Any]) -> tuple[str, dict[str, Any]] | None:
    """Return our id and keywords for one of lbforaging's, such as `Foraging-8x8-2p-2f-v3`."""
    match = _PUBLISHED.fullmatch(id)
    if not (match and (parts := _ID.fullmatch(match[1]))) or parts[10]:
        return None
    version, keywords = int(match[2] or LATEST), dict(given)
    if match[2] is None or not 1 <= version <= LATEST:
        raise gs.ConfigError(
            f"The rules of {id!r} are not here: the versions are v1, v2 and v3. The nearest is "
            f"'Foraging-{match[1]}-v{1 if version < 1 else LATEST}'."
        )
    if "field_size" in given and not parts[2]:
        keywords.setdefault("sight", max(int(parts[3]), int(parts[4])))
    if version < LATEST:
        if "max_food" in given and "max_num_food" not in given:
            keywords["max_num_food"] = keywords.pop("max_food")
        # Those releases draw an agent's level from below this bound.
        if "max_player_level" in given:
            bound = gs.Option("max_player_level", 3, low=2).resolve(given["max_player_level"])
            keywords["max_player_level"] = bound - 1
    return f"foraging/{match[1]}" + (f"-v{version}" if version < LATEST else ""), keywords


def resized(layout: gs.Layout, given: Mapping[str, Any]) -> gs.Layout:
    if given.get("field_size") is None:
        return layout
    if "".join(layout.rows).strip():
        raise gs.ConfigError(
            f"field_size makes an open field, but {layout.name} is a map. Give only one."
        )
    return replace(layout, rows=_open_field(given["field_size"]))


def upgrade(config: gs.Config) -> gs.Config:
    """A config without `liftable_food` ignored walls, and its episodes stay the same."""
    with contextlib.suppress(TypeError):  # The checks that follow say how a config is damaged.
        if "liftable_food" not in config.options and has_walls(config):
            return replace(config, options={**config.options, "liftable_food": False})
    return config


def _open_field(size: Any) -> list[str]:
    rows, columns = OPTIONS[0].resolve(size)
    return [" " * columns] * rows


LAYOUTS = [layout for name in _LISTED if (layout := layout_named(name))]

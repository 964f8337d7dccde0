"""The options, under the published package's names, and the maps that ids stand for."""

import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import gridscope as gs
import numpy as np

LONGEST_SIDE = 256
REWARD_TYPES = ("individual", "global", "two_stage")
OBSERVATION_TYPES = ("flattened", "dict", "image", "image_dict")
LAYERS = ("shelves", "requests", "agents", "agent_direction", "agent_load", "goals", "accessible")
_BLOCKS = {"tiny": (1, 3), "small": (2, 3), "medium": (2, 5), "large": (3, 5)}
_COLUMN_HEIGHT, _ROBOTS = 8, 2
_ID = re.compile(rf"({'|'.join(_BLOCKS)})(?:-(\d{{1,9}})ag(-easy|-hard)?)?", re.ASCII)
# The parts beyond a size, robots and a level are those of rware's `full_registration()`.
_PUBLISHED = re.compile(
    r"(?:(?:rware|robotic_warehouse):)?(?P<name>rware(?P<image>-img(?:dict)?(?:-Nd)?)?"
    rf"(?:-(?P<sensor_range>N)s)?-(?:(?P<size>{'|'.join(_BLOCKS)})|"
    r"(?P<shelf_rows>N)x(?P<shelf_columns>N))(?:-(?P<column_height>N)h)?"
    r"-(?P<robots>N)ag(?P<level>-easy|-hard)?"
    r"(?:-(?P<request_queue_size>N)req-(?P<reward>indiv|global|twostage))?)"
    r"(?:-v(?P<version>N))?".replace("N)", "[0-9]{1,9})")
)
_COMMON = ("tiny", "tiny-2ag", "tiny-4ag", "tiny-4ag-hard", "small-4ag", "medium-6ag", "large-8ag")


def _one_of(known: Sequence[str], value: Any) -> str:
    """Read a name, or a member of one of rware's enums."""
    name = getattr(value, "name", value)
    name = name.lower().replace("-", "_") if isinstance(name, str) else name
    if not isinstance(name, str) or name not in known:
        raise ValueError(f"{value!r:.80} is unknown. {gs.suggest(name, known)}")
    return name


def _layers(value: Any) -> list[str]:
    listed = value.split(",") if isinstance(value, str) else value
    if not (isinstance(listed, list | tuple) and 0 < len(listed) <= len(LAYERS)):
        raise ValueError(f"give a list of 1 to {len(LAYERS)} of {', '.join(LAYERS)}")
    return [_one_of(LAYERS, each) for each in listed]


_count = functools.partial(gs.Option, kind=int, low=1)
_sight = functools.partial(gs.Option, observation_only=True, omit_default=True)
_SHAPE = (
    _count("shelf_rows", None, "Blocks of shelves down, in place of the id's.", high=LONGEST_SIDE),
    _count("shelf_columns", None, "Blocks of shelves across: an odd number.", high=LONGEST_SIDE),
    _count("column_height", None, "Shelves down each block. By default 8.", high=LONGEST_SIDE),
)
OPTIONS = (
    *_SHAPE,
    _count(
        "request_queue_size",
        None,
        "How many shelves are requested at a time. By default the id's, or one for each robot.",
        low=0,
    ),
    gs.Option(
        "reward_type",
        "individual",
        "individual, global or two_stage.",
        parse=functools.partial(_one_of, REWARD_TYPES),
    ),
    _count(
        "max_inactivity_steps",
        None,
        "End an episode after this many steps without a delivery.",
        high=2**31 - 1,
    ),
    gs.Option(
        "msg_bits",
        0,
        "The bits that a robot sends with each action.",
        low=0,
        high=256,
        omit_default=True,
    ),
    _sight(
        "observation_type",
        "flattened",
        "The default features: flattened, dict, image or image_dict.",
        parse=functools.partial(_one_of, OBSERVATION_TYPES),
    ),
    _sight(
        "image_observation_layers",
        ("shelves", "requests", "agents", "goals", "accessible"),
        "The planes of the image. There are also agent_direction and agent_load.",
        parse=_layers,
    ),
    _sight("image_observation_directional", True, "Turn the image so that up is ahead."),
    gs.Option(
        "sensor_range",
        1,
        "How many cells a robot sees each way.",
        low=0,
        high=LONGEST_SIDE,
        observation_only=True,
    ),
    gs.Option(
        "normalised_coordinates",
        False,
        "Observe the column and the row as fractions from 0 to 1.",
        observation_only=True,
    ),
    gs.Option(
        "mask_actions",
        False,
        "Mask the actions that can do nothing. The published game has no mask.",
        observation_only=True,
    ),
)


def without_blanks(text: str, name: str) -> gs.Layout:
    """A corridor is `.`, so spaces in a map's text are only its indentation."""
    return gs.Layout(name, text.replace(" ", "").replace("\t", ""))


def layout_named(name: str) -> gs.Layout | None:
    """Return the warehouse for an id such as `small-4ag-hard`, or for a size alone."""
    if not (match := _ID.fullmatch(name)):
        return None
    size, robots, level = match[1], int(match[2] or _ROBOTS), match[3]
    defaults = {"n_agents": robots}
    if level:
        defaults["request_queue_size"] = robots * 2 if level == "-easy" else robots // 2
    return gs.Layout(name, _floor_plan(*_BLOCKS[size], _COLUMN_HEIGHT), defaults=defaults)


def translated(id: str, given: Mapping[str, Any]) -> tuple[str, dict[str, Any]] | None:
    """Return our id and keywords for one of rware's, such as `rware-tiny-2ag-v2`."""
    if not (match := _PUBLISHED.fullmatch(id)):
        return None
    if match["version"] != "2":
        raise gs.ConfigError(
            f"The rules of {id!r} are not here, only those of rware 2.0.0. "
            f"The nearest is '{match['name']}-v2'."
        )
    own = f"{match['size'] or 'tiny'}-{match['robots']}ag{match['level'] or ''}"
    counts = ("sensor_range", "request_queue_size", *(option.name for option in _SHAPE))
    keywords: dict[str, Any] = {name: int(match[name]) for name in counts if match[name]}
    if image := match["image"]:
        keywords["observation_type"] = "image_dict" if "dict" in image else "image"
        keywords["image_observation_directional"] = not image.endswith("-Nd")
    if reward := match["reward"]:
        keywords["reward_type"] = next(n for n in REWARD_TYPES if n[0] == reward[0])
    if not given.keys() & {"layout", "layouts"}:
        return f"warehouse/{own}", {**keywords, **given}
    # In rware a map of one's own replaces the id's, and the robots and requests stay.
    named = layout_named(own)
    assert named
    keywords = {"request_queue_size": int(match["robots"]), **named.defaults, **keywords, **given}
    shape = [option.name for option in _SHAPE]
    return "warehouse", {name: value for name, value in keywords.items() if name not in shape}


def settled(layout: gs.Layout, given: Mapping[str, Any]) -> gs.Layout:
    return _resized(_with_its_requests(layout, given), given)


def _with_its_requests(layout: gs.Layout, given: Mapping[str, Any]) -> gs.Layout:
    """An id's number sets the requests too, and another `n_agents` leaves them, as in rware."""
    match, robots = _ID.fullmatch(layout.name), given.get("n_agents")
    if not (match and match[2]) or robots in (None, int(match[2])):
        return layout
    return replace(layout, defaults={"request_queue_size": int(match[2]), **layout.defaults})


def _resized(layout: gs.Layout, given: Mapping[str, Any]) -> gs.Layout:
    wanted = [option.resolve(given.get(option.name)) for option in _SHAPE]
    if not any(wanted):
        return layout
    return replace(
        layout,
        rows=_floor_plan(*(new or old for new, old in zip(wanted, _shape_of(layout), strict=True))),
    )


def _shape_of(layout: gs.Layout) -> tuple[int, int, int]:
    """Undo `_floor_plan`."""
    rows = list(layout.rows)
    column_height = len("".join(row[1:2] for row in rows[1:]).partition(".")[0])
    shape = (len(rows) - 2) // (column_height + 1), (len(rows[0]) - 1) // 3, column_height
    if min(shape) < 1 or shape[1] % 2 == 0 or _floor_plan(*shape) != rows:
        raise gs.ConfigError(
            f"shelf_rows, shelf_columns and column_height make a map, but {layout.name} is a map "
            "of your own. Give only one or the other."
        )
    return shape


def _floor_plan(down: int, across: int, column_height: int) -> list[str]:
    height, width = (column_height + 1) * down + 2, 3 * across + 1
    if across % 2 == 0:
        raise gs.ConfigError(f"shelf_columns is {across}, but must be odd, to centre the goals.")
    if max(height, width) > LONGEST_SIDE:
        raise gs.ConfigError(
            f"The warehouse would be {height}x{width}, past the limit of {LONGEST_SIDE} cells a "
            "side. Lower shelf_rows, shelf_columns or column_height."
        )
    rows, columns = np.indices((height, width))
    middle = (columns == width // 2 - 1) | (columns == width // 2)
    aisles = (columns % 3 == 0) | (rows % (column_height + 1) == 0) | (rows == height - 1)
    plan = np.where(aisles | (middle & (rows > height - column_height - 3)), ".", "x")
    plan[middle & (rows == height - 1)] = "g"
    return ["".join(row) for row in plan]


LAYOUTS = [layout for name in _COMMON if (layout := layout_named(name))]

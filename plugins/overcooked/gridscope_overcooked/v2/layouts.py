"""The 23 layouts of OvercookedV2 (arXiv:2503.17821), as JaxMARL 0.2.0 has them, and its objects."""

import gridscope as gs
import numpy as np

from gridscope_overcooked.checks import listed

# By JaxMARL's numbers for what is in a cell.
_LETTERS = dict(zip([0, 1, 4, 5, 6, 7, *range(9, 20)], " WXPRLB0123456789", strict=True))


def _layout(name: str, rows: str, recipes: str = "", *, swap_agents: bool = False) -> gs.Layout:
    possible = [[int(kind) for kind in recipe] for recipe in recipes.split()] or None
    defaults = {"possible_recipes": possible, "swap_agents": swap_agents}
    return gs.Layout(name, rows.split("/"), defaults=defaults)


LAYOUTS = (
    _layout("cramped_room", "WWPWW/OA AO/W   W/WBWXW", "000", swap_agents=True),
    _layout("asymm_advantages", "WWWWWWWWW/O WXWOW X/W   P   W/W A PA  W/WWWBWBWWW", "000"),
    _layout("coord_ring", "WWWPW/W A P/BAW W/O   W/WOXWW", "000"),
    _layout("forced_coord", "WWWPW/O WAP/OAW W/B W W/WWWXW", "000"),
    _layout(
        "counter_circuit", "WWWPPWWW/W A    W/B WWWW X/W     AW/WWWOOWWW", "000", swap_agents=True
    ),
    _layout("cramped_room_v2", "WWPWW/0A A1/W   R/WBWXW"),
    _layout("asymm_advantages_recipes_center", "WWWWWWWWW/0 WXR01 X/1   P   W/W A PA  W/WWWBWBWWW"),
    _layout("asymm_advantages_recipes_right", "WWWWWWWWW/0 WXW01 X/1   P   R/W A PA  W/WWWBWBWWW"),
    _layout("asymm_advantages_recipes_left", "WWWWWWWWW/0 WXW01 X/1   P   R/R A PA  W/WWWBWBWWW"),
    _layout("two_rooms", "WWWWWB10W/W   W   R/P A W A W/W   W   X/WWWWWWWWW"),
    _layout("two_rooms_both", "W01BWB10W/W   W   R/P A W A W/W   W   X/WWWWWWWWW"),
    _layout("long_room", "WWWWWWWWWWWWWWW/B            AP/0             X/WWWWWWWWWWWWWWW", "000"),
    _layout("fun_coordination", "WWWWWWWWW/0   X   2/RA  P  AW/1   B   3/WWWWWWWWW", "002 113"),
    _layout(
        "more_fun_coordination",
        "WWWWWWWWW/W   X   W/RA  P  A1/0   P   2/W   B   W/WWWWWWWWW",
        "011 022",
    ),
    _layout("fun_symmetries", "WWWWBWW/2  W  0/R APA X/2  W  1/WWWWBWW", "000 111"),
    _layout("fun_symmetries_plates", "WWWWWWW/B  W  0/R APA X/B  W  1/WWWWWWW", "000 111"),
    _layout("fun_symmetries1", "WWWWWBWW/2  WW  0/R AWPA X/2  WW  1/WWWWWBWW", "000 111"),
    _layout("grounded_coord_simple", "WW2WWWWW/W  WB  0/R ALPA X/W  WB  1/WW2WWWWW", "000 111"),
    _layout(
        "grounded_coord_ring",
        "WWW2R2WWW/W       W/W WWLWW W/2 0   B 2/RAXAP X R/2 1   B 2/W WWLWW W/W       W/WWW2R2WWW",
        "000 111",
    ),
    _layout("test_time_simple", "WW2WWWWW/W  WB  0/R AWPA X/W  WB  1/WW2WWWWW", "000 111"),
    _layout("test_time_wide", "WWXBWW/0 A  0/1    1/WPWPWW/3 A  3/W    W/WWRWWW", "000 111"),
    _layout(
        "demo_cook_simple", "WWWWWR2W0WW/0      W  B/W     APA X/1      W  B/WWWWWR2W1WW", "000 111"
    ),
    _layout(
        "demo_cook_wide",
        "WWWWBXBWWWW/WWW0 A 1WWW/WWWWWPWWWWW/W    A    W/0  W3R3W  0/W1WWWWWWW1W",
        "000 111",
    ),
)


def from_object(source: object, name: str) -> gs.Layout | None:
    """Read one of JaxMARL's `Layout` objects. Return None for all else."""
    if not (hasattr(source, "static_objects") and hasattr(source, "agent_positions")):
        return None
    try:
        cells = np.array(
            [[_LETTERS[n] for n in row] for row in listed(source.static_objects, name)]
        )
        starts = [(int(y), int(x)) for x, y in listed(source.agent_positions, name)]
        is_floor = all(min(start) >= 0 and cells[start] == " " for start in starts)
    except (LookupError, TypeError, ValueError) as error:
        raise gs.LayoutError(f"{name} is not a layout of OvercookedV2: {error!r:.80}") from error
    ordered = sorted(set(starts))
    if not is_floor or starts not in (ordered, ordered[::-1]):
        raise gs.LayoutError(
            f"{name}: agent_positions must be different floor cells, in reading order or reversed."
        )
    for start in starts:
        cells[start] = "A"
    recipes = getattr(source, "possible_recipes", None)
    defaults = {"possible_recipes": recipes, "swap_agents": starts != ordered}
    return gs.Layout(name, ["".join(row) for row in cells], defaults=defaults)

"""Victims, rubble and tools. Keys and doors are the core's."""

import gridscope as gs

from gridscope_search_rescue import sprites

COUNTDOWN = 30
POINTS = {"green_victim": 1, "yellow_victim": 2, "red_victim": 3, "purple_victim": 2}

OBJECTS = (
    gs.ObjectType("green_victim", char="G", sprite=sprites.green_victim),
    gs.ObjectType("yellow_victim", char="Y", sprite=sprites.yellow_victim),
    gs.ObjectType("red_victim", char="R", max_state=COUNTDOWN, sprite=sprites.red_victim),
    gs.ObjectType("purple_victim", char="P", sprite=sprites.purple_victim),
    gs.ObjectType("rubble", char="X", see_through=False, sprite=sprites.rubble),
    gs.ObjectType("medkit", char="M", can_pick_up=True, sprite=sprites.medkit),
    gs.ObjectType("pickaxe", char="T", can_pick_up=True, sprite=sprites.pickaxe),
)

"""Victims, rubble and tools: rescuing, digging, the red countdown and the end of an episode."""

from collections.abc import Iterator

import gridscope as gs
import numpy as np

from gridscope_search_rescue import sprites
from gridscope_search_rescue.roles import Roles
from gridscope_search_rescue.scatter import RescueScatter
from gridscope_search_rescue.state import RescueState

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


def start(world: gs.GridWorld, state: gs.GridState, key: gs.Array) -> RescueState:
    state = world.cached(RescueScatter)(state, key)
    nobody = world.xp.zeros((world.height, world.width), np.int16)
    return RescueState.extending(state, red_starter=nobody)


def count_down(world: gs.GridWorld, state: RescueState) -> RescueState:
    return world.count_down(state, "red_victim")


def all_rescued(world: gs.GridWorld, prev_state: RescueState, state: RescueState) -> gs.Array:
    return ~world.backend.any(world.where(state, *POINTS))


def handlers(world: gs.GridWorld) -> Iterator[gs.InteractionHandler[RescueState]]:
    roles, empty = world.cached(Roles), world.ids["empty"]
    points = world.backend.constant([POINTS.get(kind.name, 0) for kind in world.objects])

    def rescue(state: RescueState, contact: gs.Contact) -> gs.Contact:
        earned = world.backend.take(points, contact.object_type)
        return contact.record(rescue_points=earned).replace(object_type=empty, object_state=0)

    def can_treat(state: RescueState, contact: gs.Contact) -> gs.Array:
        return roles.can_act_as("medic", state, contact)

    def can_start(state: RescueState, contact: gs.Contact) -> gs.Array:
        return (contact.object_state == 0) & can_treat(state, contact)

    def start_countdown(state: RescueState, contact: gs.Contact) -> gs.Contact:
        return contact.replace(object_state=COUNTDOWN, red_starter=contact.agent)

    def can_finish(state: RescueState, contact: gs.Contact) -> gs.Array:
        return (contact.object_state > 0) & (contact.red_starter != contact.agent)

    yield gs.InteractionHandler(
        "rescue",
        rescue,
        on=["green_victim", "purple_victim"],
        action="toggle",
        events=["rescue_points"],
        help="Rescue a green or purple victim.",
    )
    yield gs.InteractionHandler(
        "rescue_yellow",
        rescue,
        on="yellow_victim",
        action="toggle",
        when=can_treat,
        events=["rescue_points"],
        help="Rescue a yellow victim, as a medic or with a medkit.",
    )
    yield gs.InteractionHandler(
        "start_red",
        start_countdown,
        on="red_victim",
        action="toggle",
        when=can_start,
        layers=["red_starter"],
        help="Start a red victim's countdown, as a medic or with a medkit.",
    )
    yield gs.InteractionHandler(
        "finish_red",
        rescue,
        on="red_victim",
        action="toggle",
        when=can_finish,
        layers=["red_starter"],
        events=["rescue_points"],
        help="Rescue a red victim whose countdown another agent started.",
    )
    yield gs.InteractionHandler(
        "clear_rubble",
        lambda state, contact: contact.record(rubble_cleared=1).replace(object_type=empty),
        on="rubble",
        action="toggle",
        when=lambda state, contact: roles.can_act_as("engineer", state, contact),
        events=["rubble_cleared"],
        help="Clear rubble, as an engineer or with a pickaxe.",
    )

"""Walk into a box to push it. The team must get a box onto every goal."""

import gridscope as gs

STOREROOM = """
#########
#+  #  .#
# b   b #
#  .#   #
# b * .+#
#########
"""


def boxes_on_goals(world, state):
    return world.backend.sum(world.where(state, "box") & world.where(state, "goal"))


def every_goal_has_a_box(world, prev_state, state):
    return boxes_on_goals(world, state) == world.backend.sum(world.where(state, "goal"))


@gs.hookimpl
def gridscope_scopes():
    yield gs.GridScope(
        "box_pushing",
        preset=None,
        layouts={"storeroom": STOREROOM},
        objects=[
            gs.ObjectType("goal", char=".", color="seagreen", can_overlap=True),
            # A box lies on top of the ground, so a goal is still there when it moves on.
            gs.ObjectType("box", char="b", color="peru", on_top=True),
        ],
        legend={"#": "wall", "*": "box on goal"},
        actions=gs.ActionSet("walk", ["noop", "up", "down", "left", "right"], idle="noop"),
        facing=False,
        rewards={"progress": 1.0},
        terminated=every_goal_has_a_box,
    )


@gs.hookimpl
def gridscope_interaction_handlers(world):
    # This runs before the agent moves, so the agent follows a box that has given way.
    def push(state, contact):
        return world.move_objects(state, contact.cell, contact.direction)

    if world.scope == "box_pushing":
        yield gs.InteractionHandler("push", push, on="box", reach="bumped")


@gs.hookimpl
def gridscope_reward_terms(world):
    def progress(prev_state, state, actions):
        gain = boxes_on_goals(world, state) - boxes_on_goals(world, prev_state)
        return world.for_each_agent(gain)

    if world.scope == "box_pushing":
        yield gs.RewardTerm("progress", progress, help="The change in the boxes on goals.")

"""A commons: apples grow back only near other apples, and a beam sends a rival away for a while."""

import gridscope as gs
import numpy as np

ORCHARD = """
###############
#+  a     a  +#
#  aaa   aaa  #
# aaaaa aaaaa #
#  aaa   aaa  #
#+  a     a  +#
###############
"""
ACTIONS = ["noop", "forward", "backward", "strafe_left", "strafe_right"]
ACTIONS += ["rotate_left", "rotate_right", "zap"]
BEAM, TIME_AWAY = 5, 25
# The chance that an apple grows back in a step, by the number of apples in the 3x3 cells around.
REGROWTH = [0, 0.01, 0.01, 0.05, 0.05, 0.1, 0.1, 0.1, 0.1, 0.1]


def regrow(world, state):
    state, key = world.draw_key(state)
    xp, height, width = world.xp, world.height, world.width
    apples = xp.pad(world.where(state, "apple"), 1).astype(np.int32)
    nearby = sum(apples[r : r + height, c : c + width] for r in range(3) for c in range(3))
    grows = world.random.bernoulli(key, xp.asarray(REGROWTH)[nearby], nearby.shape)
    return world.put(state, grows & world.where(state, "core") & ~world.occupied(state), "apple")


def beams(world):
    def looks(state):
        return state.events["fired"].repeat(BEAM)

    def glow(pen, look):
        pen.circle((0.5, 0.5), 0.4, "#ffd70090")

    yield gs.Decal(glow, 2, looks, cells=lambda state: world.ray(state, BEAM).ravel())


@gs.hookimpl
def gridscope_scopes():
    yield gs.GridScope(
        "harvest",
        preset=None,
        layouts={"orchard": ORCHARD},
        objects=[
            gs.ObjectType("apple", char="a", color="crimson", can_overlap=True),
            gs.ObjectType("core", char=".", color="tan", can_overlap=True),
        ],
        actions=gs.ActionSet("harvest", ACTIONS, idle="noop"),
        agents_leave=True,
        # Each agent sees a picture of what is ahead of it, and little of what is behind.
        options=[gs.Option("view_radius", [9, 1, 5, 5]), gs.Option("view_rotation", True)],
        features=["local_pixels"],
        rewards={"apples": 1.0},
        tick=regrow,
        decals=beams,
        max_steps=1000,
    )


@gs.hookimpl
def gridscope_interaction_handlers(world):
    def eat(state, contact):
        return contact.replace(object_type=world.ids["core"]).record(eaten=1)

    def zap(state, contact):
        return world.remove_agents(state, contact.others, steps=TIME_AWAY)

    def fire(state, actions):
        return state.record(fired=actions == world.actions.index("zap"))

    if world.scope == "harvest":
        yield gs.InteractionHandler("eat", eat, on="apple", action="enter", events=["eaten"])
        yield gs.InteractionHandler("zap", zap, on="agent", action="zap", reach=BEAM)
        yield gs.InteractionHandler("fire", fire, events=["fired"])


@gs.hookimpl
def gridscope_reward_terms(world):
    if world.scope == "harvest":
        yield gs.RewardTerm("apples", lambda prev_state, state, actions: state.events["eaten"])

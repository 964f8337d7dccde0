"""Clean Up: apples grow only while somebody keeps the river clean, and cleaning earns nothing."""

import gridscope as gs
import numpy as np

VALLEY = """
##############
#~w~ +   ....#
#w~~   + ....#
#~~w +   ....#
#~w~   + ....#
#~~w +   ....#
##############
"""
ACTIONS = ["noop", "forward", "backward", "strafe_left", "strafe_right"]
ACTIONS += ["rotate_left", "rotate_right", "clean", "fine"]
BEAM = [[(-ahead, side) for ahead in range(1, 5)] for side in (-1, 0, 1)]
FOULING, GROWTH = 0.03, 0.05


def grow(world, state):
    state, key = world.draw_key(state)
    lots = world.random.uniform(key, (world.height, world.width))
    waste, river = (world.where(state, *names).sum() for names in (["waste"], ["waste", "river"]))
    is_clean = 5 * waste < 2 * river
    bare = world.where(state, "soil") & ~world.occupied(state)
    state = world.put(state, bare & is_clean & (lots < GROWTH), "apple")
    return world.put(state, world.where(state, "river") & is_clean & (lots < FOULING), "waste")


def beams(world):
    def cells(state):
        return world.ray(state, BEAM).ravel()

    def looks(state):
        return (state.events["sprayed"] + 2 * state.events["shot"]).repeat(np.size(BEAM) // 2)

    def glow(pen, look):
        pen.circle((0.5, 0.5), 0.3, "#00ffff90" if look == 1 else "#ffd70090")

    yield gs.Decal(glow, 3, looks, cells)


@gs.hookimpl
def gridscope_scopes():
    ground = {"river": ("~", "dodgerblue"), "waste": ("w", "saddlebrown")}
    ground |= {"soil": (".", "tan"), "apple": ("a", "crimson")}
    yield gs.GridScope(
        "clean_up",
        preset=None,
        layouts={"valley": VALLEY},
        objects=[
            gs.ObjectType(n, char=c, color=k, can_overlap=True) for n, (c, k) in ground.items()
        ],
        actions=gs.ActionSet("clean_up", ACTIONS, idle="noop"),
        options=[gs.Option("view_radius", 5), gs.Option("view_rotation", True)],
        features=["local_view"],
        rewards={"eaten": 1.0, "shot": -1.0, "fined": -50.0},
        tick=grow,
        decals=beams,
        max_steps=1000,
    )


@gs.hookimpl
def gridscope_interaction_handlers(world):
    def eat(state, contact):
        return contact.replace(object_type=world.ids["soil"]).record(eaten=1)

    def clean(state, contact):
        return contact.replace(object_type=world.ids["river"])

    def fine(state, contact):
        return state.record(fined=contact.others)

    def fire(state, actions):
        clean, fine = (actions == world.actions.index(name) for name in ("clean", "fine"))
        return state.record(sprayed=clean, shot=fine)

    if world.scope == "clean_up":
        yield gs.InteractionHandler("eat", eat, on="apple", action="enter", events=["eaten"])
        yield gs.InteractionHandler("clean", clean, on="waste", action="clean", reach=BEAM)
        yield gs.InteractionHandler("fine", fine, on="agent", action="fine", reach=BEAM)
        yield gs.InteractionHandler("fire", fire, events=["sprayed", "shot", "fined"])


@gs.hookimpl
def gridscope_reward_terms(world):
    for name in ("eaten", "shot", "fined") if world.scope == "clean_up" else ():
        yield gs.RewardTerm(name, lambda prev_state, state, actions, name=name: state.events[name])

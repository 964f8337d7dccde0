"""Evaders wander at random. It takes two pursuers beside one to catch it."""

import gridscope as gs
import numpy as np

FIELD = """
##########
#+      +#
#        #
#   ##   #
#   ##   #
#        #
#+      +#
##########
"""


def scatter_evaders(world, state, key):
    cells = world.random_cells(key, world.free(state), count=world.options["evaders"])
    return world.put(state, cells, "evader")


def wander(world, state):
    state, key = world.draw_key(state)
    directions = world.random.randint(key, 0, gs.STAY + 1, (world.height, world.width))
    return world.move_objects(state, world.where(state, "evader"), directions)


@gs.hookimpl
def gridscope_scopes():
    yield gs.GridScope(
        "pursuit",
        preset=None,
        layouts={"field": FIELD},
        objects=[gs.ObjectType("evader", color="crimson", on_top=True)],
        options=[gs.Option("evaders", 4, "How many there are at the start.", low=1, high=256)],
        actions=gs.ActionSet("walk", ["noop", "up", "down", "left", "right"], idle="noop"),
        facing=False,
        phases=("move", "interact", "tick"),
        features=["surroundings"],
        rewards={"catch": 5.0},
        start=scatter_evaders,
        tick=wander,
        terminated=lambda world, prev_state, state: ~world.where(state, "evader").any(),
        max_steps=200,
    )


@gs.hookimpl
def gridscope_interaction_handlers(world):
    if world.scope == "pursuit":
        yield gs.InteractionHandler(
            "catch",
            lambda state, contact: contact.replace(object_type=world.ids["empty"]).record(caught=1),
            on="evader",
            reach="adjacent",
            action="always",
            together=True,
            when=lambda state, contact: contact.agents.sum() >= 2,
            events=["caught"],
        )


@gs.hookimpl
def gridscope_reward_terms(world):
    if world.scope == "pursuit":
        yield gs.RewardTerm("catch", lambda prev_state, state, actions: state.events["caught"])


@gs.hookimpl
def gridscope_feature_extractors(world):
    if world.scope != "pursuit":
        return
    view = gs.View.from_options(world)

    def surroundings(state):
        channels = [world.where(state, "wall"), world.occupied(state), world.where(state, "evader")]
        return view(state, world.xp.stack(channels, axis=-1), outside=[True, False, False])

    yield gs.FeatureExtractor("surroundings", surroundings, low=0, high=1, dtype=np.float32)

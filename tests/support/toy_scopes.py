"""Small scopes for the engine's tests. Pass this module in `plugins=`."""

import gridscope as gs
import numpy as np

YARD = """
#######
#+ b C#
#K   B#
#+ *  #
###D###
#  *  #
#######
"""

OBJECTS = [
    gs.ObjectType("ball", char="b", can_pick_up=True, color="tomato"),
    gs.ObjectType("ball_box", char="B", dispenses="ball"),
    gs.ObjectType("exit", char="*", can_overlap=True, color="gold"),
]


def yard(name, **settings):
    return gs.GridScope(
        name,
        layouts={"small": YARD, "open": ["+  ", "  +"]},
        objects=OBJECTS,
        n_agents=2,
        max_steps=50,
        rewards={"exit": 1.0, "moved": -0.125},
        terminated=lambda world, prev_state, state: state.events["left"] > 0,
        **settings,
    )


class TallyState(gs.State):
    total: gs.Array


def start_tally(world, state, key):
    return TallyState.extending(state, total=world.random.randint(key, 0, 3, world.n_agents))


@gs.hookimpl
def gridscope_scopes():
    """In a yard, an agent that steps on an exit finishes. In the tally nobody walks."""
    yield yard("yard")
    yield yard("yard_everyone_stays", collisions="everyone_stays")
    yield yard("yard_involved_stay", collisions="involved_stay")
    yield gs.Scope(
        "tally",
        actions=gs.ActionSet("tally", ["wait", "add"], idle="wait"),
        options=[gs.Option("goal", 5, "The total that ends an agent's episode.", low=3, high=99)],
        max_steps=10,
        features=["total"],
        rewards={"added": 1.0},
        start=start_tally,
        terminated=lambda world, prev_state, state: state.total >= world.options["goal"],
        text=lambda world, state: f"totals {state.total.tolist()}",
        draw=lambda world, state: np.full((8, 8, 3), 20 * state.total[0], np.uint8),
    )


@gs.hookimpl
def gridscope_interaction_handlers(world):
    if world.scope.startswith("yard"):
        yield gs.InteractionHandler(
            "leave",
            lambda state, contact: contact.record(left=1),
            on="exit",
            action="enter",
            events=["left"],
        )
    if world.scope == "tally":
        yield gs.InteractionHandler("add", lambda s, actions: s.replace(total=s.total + actions))


@gs.hookimpl
def gridscope_reward_terms(world):
    if world.scope.startswith("yard"):
        yield gs.RewardTerm("exit", lambda prev_state, state, actions: state.events["left"])
        yield gs.RewardTerm("moved", lambda prev_state, state, actions: state.events["moved"])
    if world.scope == "tally":
        yield gs.RewardTerm("added", lambda prev, state, actions: (state.total - prev.total) * 0.5)


@gs.hookimpl
def gridscope_feature_extractors(world):
    if world.scope == "tally":
        high = world.options["goal"]
        yield gs.FeatureExtractor("total", lambda state: state.total[:, None], low=0, high=high)

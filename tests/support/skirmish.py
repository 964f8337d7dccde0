"""A scope with actions in parts, roles and teams. Use it in `plugins=`."""

import gridscope as gs
import numpy as np

ACTIONS = gs.ActionSet(
    "skirmish", ["left", "right", "fall", "noop"], idle="noop", parts={"word": 3, "bits": [2, 2]}
)
ROLES = [
    gs.Role("runner", actions=["noop", "right", "fall"], hidden=["heard"], team="red"),
    gs.Role("caller", actions=["word"], hidden=["agent_pos"], team="red"),
    gs.Role("leader", team="blue"),
    gs.Role("rogue", actions=["bits", "fall", "noop"]),
]


def scope(name, **changes):
    """An agent ends when it falls, or says the last word."""
    settings = {
        "preset": None,
        "layouts": {"a": ["+  "] * 4},
        "actions": ACTIONS,
        "max_steps": 6,
        "features": {"ears": "heard", "self": ["agent_pos", "clock"]},
        "rewards": {"steps": 1.0},
        "terminated": lambda world, _, state: state.events["fell"] + state.memory["word"] // 2 > 0,
    }
    return gs.GridScope(name, **settings | changes)


@gs.hookimpl
def gridscope_scopes():
    yield scope("chatter")
    yield scope("skirmish", roles=ROLES)


@gs.hookimpl
def gridscope_interaction_handlers(world):
    def fall(state, actions):
        return state.record(fell=actions == world.actions.index("fall"))

    yield gs.InteractionHandler("fall", fall, events=["fell"])


@gs.hookimpl
def gridscope_reward_terms(world):
    yield gs.RewardTerm("steps", lambda prev, state, actions: world.shared(state.events["moved"]))


@gs.hookimpl
def gridscope_feature_extractors(world):
    yield gs.FeatureExtractor(
        "heard", lambda state: state.memory["word"] + 1, low=1, high=3, dtype=np.int8, shared=True
    )
    yield gs.FeatureExtractor("clock", lambda state: state.time[None], low=0, high=6, shared=True)

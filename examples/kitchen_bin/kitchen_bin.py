"""Extend Overcooked from outside: a bin swallows a cook's mistakes, but what goes in it smells."""

import gridscope as gs
import numpy as np

CAPACITY, FADING = 5, 0.9
BIN = gs.ObjectType("bin", char="B", color="darkolivegreen", max_state=CAPACITY)


@gs.hookimpl
def gridscope_layouts(scope):
    if scope == "overcooked":
        # Installing a plugin changes no existing env, so this layout asks for the new parts.
        yield gs.Layout(
            "bin_room",
            ["CCUCC", "O+ +T", "B   C", "C=C@C"],
            defaults={
                "handlers": ["throw_away"],
                "rewards": {"delivery": 20.0, "smell": -0.1},
                "features": ["agent_dir", "local_view", "bin_fullness"],
            },
        )


@gs.hookimpl
def gridscope_interaction_handlers(world):
    def fits(state, contact):
        return (contact.held != world.ids["empty"]) & (contact.object_state < CAPACITY)

    def throw_away(state, contact):
        emptied = contact.replace(held=world.ids["empty"], object_state=contact.object_state + 1)
        return emptied.record(thrown_away=1)

    if world.scope == "overcooked":
        yield gs.InteractionHandler(
            "throw_away", throw_away, on="bin", when=fits, events=["thrown_away"], objects=[BIN]
        )


@gs.hookimpl
def gridscope_reward_terms(world):
    def fade_and_add(prev_state, state, actions):
        return FADING * state.memory["smell"] + state.events["thrown_away"]

    if world.scope == "overcooked":
        yield gs.RewardTerm(
            "smell",
            lambda prev_state, state, actions: state.memory["smell"],
            memory=np.zeros(world.n_agents, np.float32),
            update=fade_and_add,
            help="What each cook has thrown away, fading with time.",
        )


@gs.hookimpl
def gridscope_feature_extractors(world):
    def bin_fullness(state):
        fullest = (state.object_state_map * world.where(state, "bin")).max()
        return world.xp.full((world.n_agents, 1), fullest / CAPACITY)

    if world.scope == "overcooked":
        yield gs.FeatureExtractor("bin_fullness", bin_fullness, low=0, high=1, dtype=np.float32)

"""A scope with what adapters pass on: a mask, reset choices and policies. Use it in `plugins=`."""

import gridscope as gs
import numpy as np


class RaceState(gs.State):
    place: gs.Array


def start(world, state, key, *, head_start=None, track="short"):
    drawn = world.random.randint(key, 0, 2, world.n_agents)
    place = drawn if head_start is None else drawn * 0 + head_start
    return RaceState.extending(state, place=place + {"short": 0, "long": -10}[track])


@gs.hookimpl
def gridscope_scopes():
    """Each runner finishes at place 4. Jumping is masked on odd places."""
    yield gs.Scope(
        "race",
        actions=gs.ActionSet("race", ["wait", "walk", "jump"], idle="wait"),
        n_agents=2,
        max_steps=6,
        features=["place"],
        rewards={"ahead": 1.0},
        start=start,
        terminated=lambda world, prev_state, state: state.place >= 4,
        action_mask=lambda world, state: (state.place[:, None] % 2 == 0) | (np.arange(3) < 2),
        state_bounds=lambda world: {"place": (-10, 5)},
    )


@gs.hookimpl
def gridscope_interaction_handlers(world):
    if world.scope == "race":
        yield gs.InteractionHandler("run", lambda s, actions: s.replace(place=s.place + actions))


@gs.hookimpl
def gridscope_reward_terms(world):
    if world.scope == "race":
        yield gs.RewardTerm("ahead", lambda prev, state, actions: state.place - prev.place)


@gs.hookimpl
def gridscope_feature_extractors(world):
    if world.scope == "race":
        yield gs.FeatureExtractor("place", lambda state: state.place[:, None], low=-10, high=5)


@gs.hookimpl
def gridscope_policies(world):
    def limp(memory):
        """Wait, walk, wait, walk: it shows whether memory is kept, and cleared in time."""
        return memory % 2, memory + 1

    yield gs.Policy("limp", limp, memory=np.zeros(world.n_agents, np.int32))

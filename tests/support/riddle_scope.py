"""A scope for the trainer's tests, which only a policy that sees all and remembers can solve.

Each agent must `climb` DEPTH times in a row, which random play never does. There it is shown a
clue for one step, and two steps later it must name the clue. `fall` is masked, and fails a check.
"""

import gridscope as gs
import numpy as np

DEPTH = 14
CLIMB, SAY_0, SAY_1, FALL = range(4)
CLIMB_PAY, BEST_RETURN = 1.0, DEPTH + 2 + 10.0


class RiddleState(gs.State):
    height: gs.Array
    clue: gs.Array


def start(world, state, key):
    clue = world.random.randint(key, 0, 2, world.n_agents)
    return RiddleState.extending(state, height=clue * 0, clue=clue)


def mask(world, state):
    # An agent that could climb on would, under most seeds, never try an answer.
    must_answer = (state.height == DEPTH + 2)[:, None] & (np.arange(4) == CLIMB)
    return (~must_answer & (np.arange(4) != FALL)) | (not world.options["masks"])


@gs.hookimpl
def gridscope_scopes():
    yield gs.Scope(
        "riddle",
        actions=gs.ActionSet("riddle", ["climb", "say_0", "say_1", "fall"], idle="say_0"),
        options=[gs.Option("masks", True, "Whether `fall` is masked.")],
        n_agents=2,
        max_steps=DEPTH + 3,
        features=["ladder"],
        rewards={"riddle": 1.0},
        start=start,
        action_mask=mask,
        draw=lambda world, state: np.full((8, 8, 3), 10 * state.height[0], np.uint8),
    )


@gs.hookimpl
def gridscope_interaction_handlers(world):
    def act(state, actions):
        height = world.check(state.height, actions == FALL, "Agent {index} fell.")
        return state.replace(height=world.xp.where(actions == CLIMB, height + 1, 0))

    if world.scope == "riddle":
        yield gs.InteractionHandler("act", act)


@gs.hookimpl
def gridscope_reward_terms(world):
    def riddle(before, state, actions):
        answered = (before.height == DEPTH + 2) & (actions == SAY_0 + before.clue)
        return (
            CLIMB_PAY * (state.height == state.time) * (state.time <= DEPTH + 2) + 10.0 * answered
        )

    if world.scope == "riddle":
        yield gs.RewardTerm("riddle", riddle)


@gs.hookimpl
def gridscope_feature_extractors(world):
    def ladder(state):
        shown = (state.height == DEPTH) * (state.clue + 1)
        return world.xp.stack([state.height, shown], axis=1)

    if world.scope == "riddle":
        yield gs.FeatureExtractor("ladder", ladder, low=0, high=DEPTH + 3)


@gs.hookimpl
def gridscope_policies(world):
    def sage(state, memory):
        return world.xp.where(memory < DEPTH + 2, CLIMB, SAY_0 + state.clue), memory + 1

    if world.scope == "riddle":
        yield gs.Policy("sage", sage, memory=np.int32(0))

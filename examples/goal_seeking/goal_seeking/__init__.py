"""Walk to one of four goals. Reaching it pays its value, uses it up and ends your episode."""

from pathlib import Path

import gridscope as gs

GOALS = {"blue": 0.1, "green": 0.2, "orange": 0.3, "purple": 0.4}


@gs.hookimpl
def gridscope_scopes():
    yield gs.GridScope(
        "goal_seeking",
        layouts={"rooms": Path(__file__).with_name("rooms.txt")},
        objects=[gs.ObjectType(g, char=g[0].upper(), color=g, can_overlap=True) for g in GOALS],
        rewards={"goal": 1.0, "step": -0.01, "collision": -0.05},
        terminated=lambda world, prev_state, state: sum(state.events[g] for g in GOALS) > 0,
    )


@gs.hookimpl
def gridscope_interaction_handlers(world):
    def reach(state, contact):
        reached = {goal: contact.object_type == world.ids[goal] for goal in GOALS}
        return contact.replace(object_type=world.ids["empty"]).record(**reached)

    if world.scope == "goal_seeking":
        yield gs.InteractionHandler("reach", reach, on=[*GOALS], action="enter", events=[*GOALS])


@gs.hookimpl
def gridscope_reward_terms(world):
    def goal_value(prev_state, state, actions):
        return sum(value * state.events[goal] for goal, value in GOALS.items())

    if world.scope == "goal_seeking":
        yield gs.RewardTerm("goal", goal_value)
        yield gs.RewardTerm("step", lambda prev, state, actions: world.xp.ones(world.n_agents))
        yield gs.RewardTerm("collision", lambda prev, state, actions: state.events["collided"])

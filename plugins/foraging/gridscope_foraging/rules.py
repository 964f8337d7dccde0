"""Loading food, what it pays, and which actions can do anything."""

from collections.abc import Iterator

import gridscope as gs
import numpy as np

from gridscope_foraging.state import ForagingState, distances, list_foods

ACTIONS = gs.ActionSet(
    "foraging", ("noop", "up", "down", "left", "right", "load"), idle="noop", use="load"
)
# The direction in which each action leads.
HEADINGS = np.array(
    [gs.DIRECTIONS.index(name) if name in gs.DIRECTIONS else gs.STAY for name in ACTIONS.names],
    np.int32,
)


def handlers(world: gs.GridWorld) -> Iterator[gs.InteractionHandler]:
    def strong_enough(state: ForagingState, contact: gs.Contact) -> gs.Array:
        return world.backend.sum(state.levels * contact.agents) >= contact.object_state

    yield gs.InteractionHandler(
        "load",
        lambda state, contact: contact.replace(object_type=0, object_state=0).record(loaded=1),
        on="food",
        reach="adjacent",
        together=True,
        when=strong_enough,
        events=["loaded"],
        help="Lift a food, if the levels of those who load it add up to its own.",
    )
    yield gs.InteractionHandler(
        "fail_to_load",
        lambda state, contact: contact.record(too_weak=1),
        on="food",
        reach="adjacent",
        together=True,
        events=["too_weak"],
        help="Try to lift a food that is too heavy.",
    )


def reward_terms(world: gs.GridWorld) -> Iterator[gs.RewardTerm]:
    backend, xp = world.backend, world.xp

    def food(prev_state: ForagingState, state: ForagingState, actions: gs.Array) -> gs.Array:
        before = list_foods(world, prev_state)
        cells = before.pos[:, 0] * world.width + before.pos[:, 1]
        lifted = before.levels * (world.at(state.object_state_map, cells) == 0)
        beside = distances(state.agent_pos, before.pos) == 1
        efforts = beside * (state.levels * (state.events["loaded"] > 0))[:, None]
        shares = (efforts * lifted).astype(np.float32)
        if world.options["normalize_reward"]:
            together = xp.maximum(backend.sum(efforts, axis=0), 1).astype(np.float32)
            shares = shares / (together * xp.maximum(state.total_food, 1).astype(np.float32))
        return backend.sum(shares, axis=1)

    def penalty(prev_state: ForagingState, state: ForagingState, actions: gs.Array) -> gs.Array:
        return state.events["too_weak"].astype(np.float32) * np.float32(-world.options["penalty"])

    yield gs.RewardTerm(
        "food", food, on="loaded", help="For a food lifted: the agent's level times the food's."
    )
    yield gs.RewardTerm(
        "penalty", penalty, on="too_weak", help="Minus the option `penalty`, for a load that fails."
    )


def all_eaten(world: gs.GridWorld, prev_state: ForagingState, state: ForagingState) -> gs.Array:
    return ~world.backend.any(world.where(state, "food"))


def action_mask(world: gs.GridWorld, state: ForagingState) -> gs.Array:
    here = world.agent_cells(state)[:, None]
    around = world.neighbours(here, HEADINGS)
    can_move = world.can_enter(state, around) & (around != here)
    has_food = world.at(state.object_type_map, around) == world.ids["food"]
    can_load = world.backend.any(has_food, axis=1)[:, None]
    names = np.array(ACTIONS.names)
    return can_move | (names == "noop") | (can_load & (names == "load"))

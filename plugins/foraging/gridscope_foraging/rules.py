"""Loading food, what it pays, and which actions can do anything."""

import functools
from collections.abc import Iterator

import gridscope as gs
import numpy as np

from gridscope_foraging.state import ForagingState

ACTIONS = gs.ActionSet(
    "foraging", ("noop", "up", "down", "left", "right", "load"), idle="noop", use="load"
)
# The direction in which each action leads.
HEADINGS = np.array(
    [gs.DIRECTIONS.index(name) if name in gs.DIRECTIONS else gs.STAY for name in ACTIONS.names],
    np.int32,
)
_LEAST_BAND, _MOST_BANDS = 8192, 8


def handlers(world: gs.GridWorld) -> Iterator[gs.InteractionHandler[ForagingState]]:
    def strength(state: ForagingState, contact: gs.Contact) -> gs.Array:
        return world.backend.sum(state.levels * contact.agents)

    def load(state: ForagingState, contact: gs.Contact) -> gs.Contact:
        shares = (state.levels * contact.agents * contact.object_state).astype(np.float32)
        if world.options["normalize_reward"]:
            sums = world.xp.stack([strength(state, contact), state.total_food])
            shares = shares / world.xp.maximum(sums, 1).astype(np.float32).prod()
        lifted = contact.replace(object_type=0, object_state=0, earned=contact.earned + shares)
        return lifted.record(loaded=1)

    loading = functools.partial(
        gs.InteractionHandler[ForagingState], on="food", reach="adjacent", together=True
    )
    yield loading(
        "load",
        load,
        when=lambda state, contact: strength(state, contact) >= contact.object_state,
        events=["loaded"],
        writes=["earned"],
        help="Lift a food, if the levels of those who load it add up to its own.",
    )
    yield loading(
        "fail_to_load",
        lambda state, contact: contact.record(too_weak=1),
        events=["too_weak"],
        help="Try to lift a food that is too heavy.",
    )


def forget_earnings(world: gs.GridWorld, state: ForagingState) -> ForagingState:
    return state.replace(earned=world.xp.zeros_like(state.earned))


def reward_terms(world: gs.GridWorld) -> Iterator[gs.RewardTerm[ForagingState]]:
    def food(prev_state: ForagingState, state: ForagingState, actions: gs.Array) -> gs.Array:
        return state.earned

    def penalty(prev_state: ForagingState, state: ForagingState, actions: gs.Array) -> gs.Array:
        return state.events["too_weak"].astype(np.float32) * np.float32(-world.options["penalty"])

    yield gs.RewardTerm(
        "food", food, on="loaded", help="For a food lifted: the agent's level times the food's."
    )
    yield gs.RewardTerm(
        "penalty", penalty, on="too_weak", help="Minus the option `penalty`, for a load that fails."
    )


def all_eaten(world: gs.GridWorld, prev_state: ForagingState, state: ForagingState) -> gs.Array:
    backend, rows = world.backend, max(_LEAST_BAND // world.width, -(-world.height // _MOST_BANDS))

    def is_bare_from(top: int) -> gs.Array:
        """A large field is searched band by band, as far as the first food."""
        is_bare = ~backend.any(state.object_type_map[top : top + rows] == world.ids["food"])
        if top + rows >= world.height:
            return is_bare
        return backend.either(is_bare, lambda: is_bare_from(top + rows), lambda: is_bare)

    return is_bare_from(0)


def action_mask(world: gs.GridWorld, state: ForagingState) -> gs.Array:
    here = world.agent_cells(state)[:, None]
    around = world.neighbours(here, HEADINGS)
    can_move = world.can_enter(state, around) & (around != here)
    has_food = world.at(state.object_type_map, around) == world.ids["food"]
    can_load = world.backend.any(has_food, axis=1)[:, None]
    names = np.array(ACTIONS.names)
    return can_move | (names == "noop") | (can_load & (names == "load"))

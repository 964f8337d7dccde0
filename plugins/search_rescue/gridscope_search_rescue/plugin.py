"""The hooks that offer the scope `search_rescue` and its parts."""

from collections.abc import Iterator

import gridscope as gs
import numpy as np

from gridscope_search_rescue import rules, scripted, sprites
from gridscope_search_rescue.layouts import LAYOUTS, fit_to_team
from gridscope_search_rescue.roles import ROLES, Roles
from gridscope_search_rescue.rooms import ONE_ROOM, upgrade
from gridscope_search_rescue.scatter import COUNTS
from gridscope_search_rescue.state import RescueState

SCOPE = gs.GridScope(
    "search_rescue",
    help="A team frees victims from rubble, with tools and roles.",
    layouts=LAYOUTS,
    settle_layout=fit_to_team,
    objects=rules.OBJECTS,
    options=[ROLES, *COUNTS, ONE_ROOM],
    upgrade=upgrade,
    n_agents=2,
    max_steps=1000,
    features=["local_view"],
    rewards={"rescue": 1.0},
    cooperative=True,
    start=rules.start,
    tick=rules.count_down,
    terminated=rules.all_rescued,
    state_bounds=lambda world: {"red_starter": (0, max(1, world.n_agents - 1))},
    agent_sprite=sprites.agent_sprite,
    decals=sprites.hats,
    caption=sprites.caption,
)


@gs.hookimpl
def gridscope_scopes() -> Iterator[gs.GridScope[RescueState]]:
    yield SCOPE


@gs.hookimpl
def gridscope_interaction_handlers(
    world: gs.GridWorld,
) -> Iterator[gs.InteractionHandler[RescueState]]:
    if world.scope == SCOPE.name:
        yield from rules.handlers(world)


@gs.hookimpl
def gridscope_reward_terms(world: gs.GridWorld) -> Iterator[gs.RewardTerm]:
    if world.scope == SCOPE.name:
        yield gs.RewardTerm(
            "rescue",
            lambda prev_state, state, actions: world.shared(state.events["rescue_points"]),
            on="rescue_points",
            help="To everyone: 1 for a green victim, 2 for a yellow or purple, 3 for a red.",
        )
        yield gs.RewardTerm(
            "rubble_cleared",
            lambda prev_state, state, actions: world.shared(state.events["rubble_cleared"]),
            on="rubble_cleared",
            help="To everyone: 1 for each heap of rubble cleared.",
        )


@gs.hookimpl
def gridscope_policies(world: gs.GridWorld) -> Iterator[gs.Policy]:
    if world.scope == SCOPE.name:
        yield scripted.policy(world)


@gs.hookimpl
def gridscope_feature_extractors(world: gs.GridWorld) -> Iterator[gs.FeatureExtractor]:
    if world.scope == SCOPE.name:
        lookups = world.cached(Roles).has.values()
        yield gs.FeatureExtractor(
            "role",
            lambda state: world.xp.stack([has_role(state) for has_role in lookups], axis=1),
            low=0,
            high=1,
            dtype=np.int8,
            help="Whether the agent is a medic, and whether it is an engineer.",
        )

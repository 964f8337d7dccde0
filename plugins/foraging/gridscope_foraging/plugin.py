"""The hooks that offer the scope `foraging` and its parts."""

from collections.abc import Iterator, Mapping

import gridscope as gs

from gridscope_foraging import rules, settings, sprites
from gridscope_foraging.features import limited_view, surroundings
from gridscope_foraging.greedy import greedy_actions
from gridscope_foraging.start import FieldStart, highest_agent_level, highest_food_level
from gridscope_foraging.state import ForagingState


def _objects(config: gs.Config) -> list[gs.ObjectType]:
    return [gs.ObjectType("food", max_state=highest_food_level(config), sprite=sprites.food)]


def _state_bounds(world: gs.GridWorld) -> dict[str, tuple[int, int]]:
    agent, food = highest_agent_level(world.config), highest_food_level(world.config)
    total = food * world.options["max_num_food"]
    earned = 1 if world.options["normalize_reward"] else agent * total
    return {"levels": (0, agent), "total_food": (0, total), "earned": (0, earned)}


SCOPE: gs.GridScope[ForagingState] = gs.GridScope(
    "foraging",
    help="Level-Based Foraging: agents add their levels to lift food.",
    preset=None,
    layouts=settings.LAYOUTS,
    layout_named=settings.layout_named,
    settle_layout=settings.resized,
    upgrade=settings.upgrade,
    objects=_objects,
    options=settings.OPTIONS,
    aliases={"players": "n_agents", "max_episode_steps": "max_steps"},
    n_agents=2,
    max_steps=50,
    actions=rules.ACTIONS,
    facing=False,
    collisions="sole_claim",
    standard_handlers=(),
    features=["surroundings"],
    rewards={"food": 1.0, "penalty": 1.0},
    start=lambda world, state, key: world.cached(FieldStart)(state, key),
    tick=rules.forget_earnings,
    terminated=rules.all_eaten,
    action_mask=rules.action_mask,
    state_bounds=_state_bounds,
    decals=sprites.decals,
    caption=sprites.caption,
    view=limited_view,
)


@gs.hookimpl
def gridscope_scopes() -> Iterator[gs.Scope[ForagingState]]:
    yield SCOPE


@gs.hookimpl
def gridscope_published_ids(
    id: str, arguments: Mapping[str, object]
) -> Iterator[tuple[str, Mapping[str, object]]]:
    if found := settings.translated(id, arguments):
        yield found


@gs.hookimpl
def gridscope_interaction_handlers(
    world: gs.GridWorld,
) -> Iterator[gs.InteractionHandler[ForagingState]]:
    if world.definition is SCOPE:
        yield from rules.handlers(world)


@gs.hookimpl
def gridscope_reward_terms(world: gs.GridWorld) -> Iterator[gs.RewardTerm[ForagingState]]:
    if world.definition is SCOPE:
        yield from rules.reward_terms(world)


@gs.hookimpl
def gridscope_feature_extractors(
    world: gs.GridWorld,
) -> Iterator[gs.FeatureExtractor[ForagingState]]:
    if world.definition is SCOPE:
        yield surroundings(world)


@gs.hookimpl
def gridscope_policies(world: gs.GridWorld) -> Iterator[gs.Policy]:
    if world.definition is SCOPE:
        yield gs.Policy(
            "greedy",
            lambda state, key: greedy_actions(world, state, key),
            help="Lift what one agent can, then gather round each heavier food.",
        )

"""The hooks that offer the scope `pathfinding` and its parts."""

import functools
from collections.abc import Iterator

import gridscope as gs

from gridscope_pathfinding import features, rules, settings, sprites
from gridscope_pathfinding.planner import planned_actions
from gridscope_pathfinding.state import PathfindingState

SCOPE: gs.GridScope[PathfindingState] = gs.GridScope(
    "pathfinding",
    help="Multi-agent path finding (POGEMA): each agent makes for its own goal among obstacles.",
    preset=None,
    layouts=settings.LAYOUTS,
    parse_layout=settings.from_text,
    convert_layout=settings.from_numbers,
    layout_named=settings.layout_named,
    settle_layout=settings.settled,
    legend=settings.LEGEND,
    spawn_marks="",
    # A given start may be on an obstacle, which it removes.
    spawn_on=["empty", "wall"],
    options=settings.OPTIONS,
    aliases={"num_agents": "n_agents", "max_episode_steps": "max_steps"},
    max_steps=64,
    actions=rules.ACTIONS,
    facing=False,
    collisions="collision_system",
    agents_leave=True,
    standard_handlers=(),
    features=features.chosen,
    rewards={"goal": 1.0},
    generate=rules.start,
    terminated=rules.terminated,
    state_bounds=rules.bounds,
    agent_sprite=sprites.agent,
    decals=sprites.decals,
    caption=sprites.caption,
    view=lambda world: gs.View(world, world.options["obs_radius"]),
)


@gs.hookimpl
def gridscope_scopes() -> Iterator[gs.Scope[PathfindingState]]:
    yield SCOPE


@gs.hookimpl
def gridscope_interaction_handlers(
    world: gs.GridWorld,
) -> Iterator[gs.InteractionHandler[PathfindingState]]:
    if world.definition is SCOPE:
        yield gs.InteractionHandler(
            "arrive",
            functools.partial(rules.arrive, world),
            events=["arrived"],
            help="Test the goals, and act as `on_target` says.",
        )


@gs.hookimpl
def gridscope_reward_terms(world: gs.GridWorld) -> Iterator[gs.RewardTerm[PathfindingState]]:
    if world.definition is SCOPE:
        yield gs.RewardTerm(
            "goal",
            lambda prev_state, state, actions: state.events["arrived"],
            on="arrived",
            help="1 for reaching a goal. Under on_target='nothing', all must be on theirs at once.",
        )


@gs.hookimpl
def gridscope_feature_extractors(
    world: gs.GridWorld,
) -> Iterator[gs.FeatureExtractor[PathfindingState]]:
    if world.definition is SCOPE:
        yield from features.features(world)


@gs.hookimpl
def gridscope_policies(world: gs.GridWorld) -> Iterator[gs.Policy]:
    if world.definition is SCOPE:
        yield gs.Policy(
            "planner",
            lambda state, key: planned_actions(world, state, key),
            help="Take the shortest way, go round other agents, and step aside for them.",
        )

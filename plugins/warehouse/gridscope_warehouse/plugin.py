"""The hooks that offer the scope `warehouse` and its parts."""

from collections.abc import Iterator, Mapping

import gridscope as gs

from gridscope_warehouse import rules, settings, sprites
from gridscope_warehouse.features import default_features, features
from gridscope_warehouse.greedy import greedy_actions
from gridscope_warehouse.state import WarehouseState


def _shelf(name: str, color: str) -> gs.ObjectType:
    sprite = sprites.shelf(color)
    return gs.ObjectType(name, on_top=True, can_overlap=True, can_pick_up=True, sprite=sprite)


SCOPE: gs.GridScope[WarehouseState] = gs.GridScope(
    "warehouse",
    help="The multi-robot warehouse (RWARE): robots bring requested shelves to the goals.",
    preset=None,
    layouts=settings.LAYOUTS,
    parse_layout=settings.without_blanks,
    layout_named=settings.layout_named,
    settle_layout=settings.settled,
    objects=[
        gs.ObjectType("rack", can_overlap=True, sprite=sprites.rack),
        gs.ObjectType("goal", can_overlap=True, sprite=sprites.goal),
        _shelf("shelf", "#6b6f9c"),
        _shelf("requested_shelf", "#12b5a0"),
    ],
    legend={".": "empty", "x": "shelf on rack", "X": "shelf on rack", "g": "goal", "G": "goal"},
    spawn_marks="",
    spawn_on=["empty", "goal", "rack", "shelf"],
    options=settings.OPTIONS,
    n_agents=2,
    max_steps=500,
    endless_if_none=True,
    actions=rules.action_set,
    passable=rules.passable,
    collisions="longest_queue",
    standard_handlers=(),
    features=default_features,
    rewards={"delivery": 1.0},
    start=rules.start,
    terminated=rules.inactive,
    action_mask=rules.action_mask,
    state_bounds=lambda world: {"quiet_steps": (0, world.max_steps)},
    agent_sprite=sprites.robot,
)


@gs.hookimpl
def gridscope_scopes() -> Iterator[gs.Scope[WarehouseState]]:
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
) -> Iterator[gs.InteractionHandler[WarehouseState]]:
    if world.definition is SCOPE:
        yield from rules.handlers(world)


@gs.hookimpl
def gridscope_reward_terms(world: gs.GridWorld) -> Iterator[gs.RewardTerm[WarehouseState]]:
    if world.definition is SCOPE:
        yield from rules.reward_terms(world)


@gs.hookimpl
def gridscope_feature_extractors(
    world: gs.GridWorld,
) -> Iterator[gs.FeatureExtractor[WarehouseState]]:
    if world.definition is SCOPE:
        yield from features(world)


@gs.hookimpl
def gridscope_policies(world: gs.GridWorld) -> Iterator[gs.Policy]:
    if world.definition is SCOPE:
        yield gs.Policy(
            "greedy",
            lambda state, key: greedy_actions(world, state, key),
            help="Fetch the nearest request, deliver it, and put it on the nearest free rack.",
        )

"""The hooks that offer the `arc` scope."""

import functools
from collections.abc import Iterable

import gridscope as gs

from gridscope_arc import features, rules
from gridscope_arc.actions import FORMATS, actions_of
from gridscope_arc.canvases import DEFAULT_CANVAS, parse_canvas
from gridscope_arc.operation import parse_allowed
from gridscope_arc.state import ArcState
from gridscope_arc.tasks.sources import parse_reference
from gridscope_arc.text import text

SCOPE = "arc"

_OPTIONS = (
    gs.Option(
        "tasks",
        "generated",
        "A folder, a file, a name such as 'arc-agi-2/training', a list of those, or {id: task}.",
        parse=parse_reference,
        identity=lambda reference: reference["sha256"],
    ),
    gs.Option("selection_format", "bbox", "How an action selects cells.", choices=tuple(FORMATS)),
    gs.Option("mode", "train", "Which of a task's pairs are played.", choices=("train", "test")),
    gs.Option("history", 0, "How many actions the state remembers.", low=0, high=100_000),
    gs.Option("canvas", DEFAULT_CANVAS, "The largest grid's (height, width).", parse=parse_canvas),
    gs.Option(
        "allowed_operations", None, "Operations' ids or names; all by default.", parse=parse_allowed
    ),
    gs.Option(
        "n_demonstrations",
        5,
        "How many pairs the `demonstrations` feature shows.",
        low=1,
        high=1000,
        observation_only=True,
    ),
)


def _draw(world: gs.World, state: ArcState) -> object:
    # Pillow loads only when something is drawn.
    from gridscope_arc.drawing import draw

    return draw(world, state)


@gs.hookimpl
def gridscope_scopes() -> Iterable[gs.Scope[ArcState, gs.World]]:
    yield gs.Scope(
        SCOPE,
        help="Edit a grid until it matches the output of an ARC task, then submit it.",
        actions=actions_of,
        options=_OPTIONS,
        aliases={
            "max_episode_steps": "max_steps",
            "step_penalty": "rewards.step",
            "similarity_weight": "rewards.similarity",
            "success_bonus": "rewards.success",
            "unsolved_submission_penalty": "rewards.unsolved_submission",
        },
        max_steps=100,
        features=["canvas"],
        rewards={"step": -0.01, "similarity": 1.0, "success": 10.0, "unsolved_submission": 0.0},
        phases=["interact"],
        start=rules.start,
        terminated=rules.terminated,
        truncate_terminated=False,
        draw=_draw,
        text=text,
        global_state=features.global_state,
    )


@gs.hookimpl
def gridscope_interaction_handlers(world: gs.World) -> Iterable[gs.InteractionHandler[ArcState]]:
    if world.scope == SCOPE:
        yield gs.InteractionHandler(
            "edit",
            functools.partial(rules.act, world),
            events=rules.EVENTS,
            help="Applies an operation to the selected cells.",
        )


@gs.hookimpl
def gridscope_reward_terms(world: gs.World) -> Iterable[gs.RewardTerm[ArcState]]:
    if world.scope == SCOPE:
        yield from rules.reward_terms(world)


@gs.hookimpl
def gridscope_feature_extractors(world: gs.World) -> Iterable[gs.FeatureExtractor[ArcState]]:
    if world.scope == SCOPE:
        yield from features.feature_extractors(world)

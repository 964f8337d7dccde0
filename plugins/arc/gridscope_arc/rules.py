"""How an episode starts, how an action changes it, and what that earns."""

from collections.abc import Iterable
from typing import Any, cast

import gridscope as gs
import numpy as np

from gridscope_arc import history
from gridscope_arc.actions import ArcActions
from gridscope_arc.editing import edit
from gridscope_arc.operation import Operation, among
from gridscope_arc.scoring import score
from gridscope_arc.state import ArcState, grid_fields, packed_grid
from gridscope_arc.tables import Tables

EVENTS = ("submitted", "submitted_right", "submitted_wrong")


def start(
    world: gs.World, state: gs.State, key: gs.Array, *, task: object = None, pair: object = None
) -> ArcState:
    """Start on a task (an id or an index) and a pair (an index), drawing those not given."""
    tables, take = world.cached(Tables), world.backend.take
    task_key, pair_key = world.random.split(key)
    if isinstance(task, str):
        if task not in tables.ids:
            raise gs.ConfigError(f"There is no task {task!r:.80}. {gs.suggest(task, tables.ids)}")
        task = tables.ids.index(task)
    task = _index(world, "task", task, len(tables.ids), task_key)
    pair = _index(
        world, f"{world.options['mode']} pair", pair, take(tables.n_played, task), pair_key
    )
    number = tables.number(task, pair)
    grid = tables.input(number)
    return ArcState.extending(
        state,
        **grid_fields(grid),
        clipboard_planes=world.xp.zeros_like(grid.planes),
        similarity=take(tables.first_similarity, number),
        task_index=task,
        pair_index=pair,
        history=history.empty(world, _form_of(world).selection_fields),
        canvas=world.options["canvas"],
    )


def _index(
    world: gs.World, what: str, chosen: Any, count: gs.Array | int, key: gs.Array
) -> gs.Array:
    if chosen is None:
        return world.random.randint(key, 0, count)
    is_integer = isinstance(chosen, int) and not isinstance(chosen, bool)
    if not is_integer and (
        getattr(chosen, "shape", None) != () or getattr(chosen.dtype, "kind", "") not in ("i", "u")
    ):
        raise gs.ConfigError(
            f"The {what} must be given as one integer, not {chosen!r:.80}. "
            "For a batch, use jax.vmap."
        )
    if gs.backend_of(chosen).is_concrete(chosen):
        chosen = np.int32(max(min(int(chosen), 2**31 - 1), -(2**31)))
    message = f"There is no {what} {{chosen}}. Choose from 0 to {{last}}."
    failed = (chosen < 0) | (chosen >= count)
    if gs.backend_of(failed).is_concrete(failed) and failed:
        raise gs.ConfigError(message.format(chosen=chosen, last=count - 1))
    chosen = world.check(chosen, failed, message, chosen=chosen, last=count - 1)
    return world.xp.clip(chosen.astype(np.int32), 0, count - 1)


def _form_of(world: gs.World) -> ArcActions:
    return cast(ArcActions, world.actions)


def act(world: gs.World, state: ArcState, actions: object) -> ArcState:
    tables, action = world.cached(Tables), _form_of(world).own(actions)
    number = tables.number(state.task_index, state.pair_index)
    grid, target = packed_grid(state), tables.target(number)
    selection = _form_of(world).select(action, grid)
    grid, clipboard = edit(
        tables.packing,
        action.operation,
        selection,
        grid,
        state.clipboard_planes,
        lambda: tables.input(number),
    )
    similarity, solved = score(tables.packing, grid, target)
    submitted = among(action.operation, Operation.SUBMIT)
    return state.replace(
        **grid_fields(grid),
        clipboard_planes=clipboard,
        similarity=similarity,
        history=history.appended(world, state, action),
    ).record(
        submitted=submitted,
        submitted_right=submitted & solved,
        submitted_wrong=submitted & ~solved & (target.height > 0),
    )


def terminated(world: gs.World, prev_state: ArcState, state: ArcState) -> gs.Array:
    return state.events["submitted"] > 0


def reward_terms(world: gs.World) -> Iterable[gs.RewardTerm[ArcState]]:
    def progress(prev_state: ArcState, state: ArcState, actions: object) -> gs.Array:
        if world.options["mode"] == "test":
            return world.xp.zeros(1, np.int32)
        # Scored afresh, since `replace(grid=...)` cannot update the stored similarity.
        tables = world.cached(Tables)
        target = tables.target(tables.number(prev_state.task_index, prev_state.pair_index))
        before, _ = score(tables.packing, packed_grid(prev_state), target)
        return (state.similarity - before)[None]

    one = world.backend.constant([1])
    yield gs.RewardTerm("step", lambda prev_state, state, actions: one, help="1 every step.")
    yield gs.RewardTerm("similarity", progress, help="The change in similarity; 0 in test mode.")
    yield gs.RewardTerm(
        "success",
        lambda prev_state, state, actions: state.events["submitted_right"],
        on="submitted_right",
        help="1 for submitting the target.",
    )
    yield gs.RewardTerm(
        "unsolved_submission",
        lambda prev_state, state, actions: state.events["submitted_wrong"],
        on="submitted_wrong",
        help="1 for submitting anything else, if the target is known.",
    )

"""What the agent can be shown. Each feature is one or more canvases of int8."""

from collections.abc import Callable, Iterable

import gridscope as gs
import numpy as np

from gridscope_arc import bits
from gridscope_arc.state import ArcState
from gridscope_arc.tables import Tables


def feature_extractors(world: gs.World) -> Iterable[gs.FeatureExtractor]:
    for name, view, low, help in (
        ("canvas", lambda world, state: state.grid, -1, "The working grid, padded with -1."),
        ("input", pair_input, -1, "The pair's input."),
        ("clipboard", lambda world, state: state.clipboard, 0, "The clipboard."),
        ("demonstrations", _demonstrations, -1, "Other train pairs: input, output, input, ..."),
        ("target", visible_target, -1, "The pair's output; all -1 in test mode."),
    ):
        yield gs.FeatureExtractor(name, _for_the_agent(world, view), low=low, high=9, help=help)


def _for_the_agent(world: gs.World, view: Callable[..., gs.Array]) -> Callable[..., gs.Array]:
    return lambda state: view(world, state)[None]


def pair_input(world: gs.World, state: ArcState) -> gs.Array:
    tables = world.cached(Tables)
    number = tables.number(state.task_index, state.pair_index)
    return tables.packing.unpack(tables.input(number))


def visible_target(world: gs.World, state: ArcState) -> gs.Array:
    if world.options["mode"] == "test":
        return world.xp.full(state.canvas, bits.PADDING, np.int8)
    tables = world.cached(Tables)
    number = tables.number(state.task_index, state.pair_index)
    return tables.packing.unpack(tables.target(number))


def _demonstrations(world: gs.World, state: ArcState) -> gs.Array:
    xp, take, tables = world.xp, world.backend.take, world.cached(Tables)
    places = xp.arange(world.options["n_demonstrations"], dtype=np.int32)
    if world.options["mode"] == "train":
        places = places + (places >= state.pair_index)
    is_used = places < take(tables.n_train, state.task_index)
    numbers = take(tables.first_train, state.task_index) + xp.where(is_used, places, 0)
    sides = [tables.packing.unpack(side(numbers)) for side in (tables.input, tables.target)]
    shown = xp.where(is_used[:, None, None, None], xp.stack(sides, axis=1), np.int8(0))
    return shown.reshape(-1, *state.canvas)

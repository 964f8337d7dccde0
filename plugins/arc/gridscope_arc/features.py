"""What the agent can be shown. Each feature is one or more canvases of int8."""

from collections.abc import Callable, Iterable

import gridscope as gs
import numpy as np

from gridscope_arc import bits
from gridscope_arc.state import ArcState
from gridscope_arc.tables import Tables


def feature_extractors(world: gs.World) -> Iterable[gs.FeatureExtractor[ArcState]]:
    for name, view, low, help in (
        ("canvas", lambda world, state: state.grid, -1, "The working grid, padded with -1."),
        ("input", pair_input, -1, "The pair's input."),
        ("clipboard", lambda world, state: state.clipboard, 0, "The clipboard."),
        ("demonstrations", _demonstrations, -1, "Other train pairs: input, output, input, ..."),
        ("target", visible_target, -1, "The pair's output; all -1 in test mode."),
    ):
        yield gs.FeatureExtractor(name, _for_the_agent(world, view), low=low, high=9, help=help)


def global_state(world: gs.World) -> gs.FeatureExtractor[ArcState]:
    """Every cell as a number of its own, since a float32 cannot hold a word of a bit plane."""
    tables, (height, width) = world.cached(Tables), world.options["canvas"]
    cells = height * width
    # Each part's function, number of values, and bounds.
    parts: list[tuple[Callable[[ArcState], gs.Array], int, int, int]] = [
        (lambda state: state.grid, cells, bits.PADDING, 9),
        (lambda state: state.clipboard, cells, 0, 9),
        (lambda state: pair_input(world, state), cells, bits.PADDING, 9),
        (lambda state: visible_target(world, state), cells, bits.PADDING, 9),
        (lambda state: state.time, 1, 0, world.max_steps),
        (lambda state: state.terminated, 1, 0, 1),
        (lambda state: state.truncated, 1, 0, 1),
        (lambda state: state.similarity, 1, 0, 1),
        (lambda state: state.task_index, 1, 0, max(1, len(tables.ids) - 1)),
        (lambda state: state.pair_index, 1, 0, max(1, tables.most_played - 1)),
    ]
    views, sizes, lows, highs = zip(*parts, strict=True)

    def flattened(state: ArcState) -> gs.Array:
        return world.xp.concatenate([view(state).astype(np.float32).ravel() for view in views])

    low, high = np.repeat(lows, sizes), np.repeat(highs, sizes)
    return gs.FeatureExtractor("global_state", flattened, low=low, high=high, shared=True)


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

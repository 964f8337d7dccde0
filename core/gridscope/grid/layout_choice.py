"""Which layout an episode is on: the one asked for, or one drawn evenly or by weight."""

from typing import Any, NamedTuple

import numpy as np

from gridscope.arrays.tree import Array, is_traced, updated
from gridscope.engine.options import Option
from gridscope.engine.world import World
from gridscope.errors import ConfigError
from gridscope.grid.state import LAYOUT_WEIGHTS, GridState, S

_LARGEST_WEIGHT = 1e30
_VALID = f"must be numbers from 0 to {_LARGEST_WEIGHT:g}, and not all 0"


def _parse_weights(value: Any) -> list[float] | None:
    if value is None:
        return None
    weights = np.asarray(value)
    if weights.ndim != 1 or weights.dtype.kind not in "biuf":
        raise ValueError(f"{value!r:.80} is not a list with one number for each layout")
    if not ((weights >= 0) & (weights <= _LARGEST_WEIGHT)).all() or not weights.astype("f4").any():
        raise ValueError(f"the weights {_VALID}")
    return weights.astype(float).tolist()


WEIGHTS = Option(
    LAYOUT_WEIGHTS,
    None,
    "How often each of `layouts` is drawn. By default, all alike.",
    parse=_parse_weights,
    observation_only=True,
    omit_default=True,
)


class Checked(NamedTuple):
    """Weights from a state, which were checked when they were put there."""

    weights: Array


def is_weighted(world: World) -> bool:
    is_scopes_own = any(option.name == LAYOUT_WEIGHTS for option in world.definition.options)
    return not is_scopes_own and world.options[LAYOUT_WEIGHTS] is not None


def read_weights(world: World, given: Any) -> Array:
    """Return one float32 weight for each layout, or refuse them."""
    if isinstance(given, Checked):
        return given.weights
    count, is_known = len(world.config.layouts), not is_traced(given)
    weights = world.xp.asarray(WEIGHTS.resolve(given) if is_known else given, np.float32)
    if weights.shape != (count,):
        raise ConfigError(
            f"layout_weights has shape {weights.shape}, but there are {count} layouts. Give one "
            "weight for each."
        )
    if is_known:
        return weights
    is_valid = world.backend.all((weights >= 0) & (weights <= _LARGEST_WEIGHT))
    failed = ~(is_valid & world.backend.any(weights > 0))
    return world.check(weights, failed, f"The layout_weights {_VALID}.")


def with_weights(world: World, state: S, weights: object) -> S:
    if not is_weighted(world):
        raise ConfigError("To change the layouts' weights, make the env with `layout_weights=`.")
    if not isinstance(state, GridState) or LAYOUT_WEIGHTS not in state.memory:
        raise ConfigError(f"The first argument must be this env's state, not {state!r:.80}.")
    spread = world.xp.zeros_like(state.memory[LAYOUT_WEIGHTS]) + read_weights(world, weights)
    return updated(state, memory=state.memory | {LAYOUT_WEIGHTS: spread})


def draw_layout(world: World, key: Array, weights: Array | None) -> Array:
    xp, count = world.xp, len(world.config.layouts)
    if count == 1:
        return np.zeros((), np.int32)
    if weights is None:
        return world.random.randint(key, 0, count)
    # In whole numbers the running totals are exact, so a weight of 0 is never drawn.
    scale = np.float32(2**30 // count)
    totals = xp.cumsum(xp.ceil(weights / weights.max() * scale).astype(np.int32), dtype=np.int32)
    drawn = (world.random.uniform(key) * totals[-1].astype(np.float32)).astype(np.int32)
    return xp.minimum(world.backend.sum(totals <= xp.minimum(drawn, totals[-1] - 1)), count - 1)


def read_layout_index(world: World, chosen: Any) -> Array:
    count = len(world.config.layouts)
    index = (
        chosen if hasattr(chosen, "dtype") else np.asarray(chosen if np.isscalar(chosen) else None)
    )
    valid = f"must be an integer from 0 to {count - 1}"
    if index.shape != () or getattr(index.dtype, "kind", "") not in ("i", "u"):
        raise ConfigError(f"layout_index is {chosen!r:.80}, but {valid}.")
    if not is_traced(index) and not 0 <= index < count:
        raise ConfigError(f"layout_index is {chosen}, but {valid}.")
    outside = (index < 0) | (index >= count)
    index = world.check(index, outside, f"layout_index is {{value}}, but {valid}.", value=index)
    return world.xp.clip(index, 0, count - 1).astype(np.int32)

"""Networks whose inputs grow, so that they see the whole observation and pay only for what varies.

Most entries of a grid's observation never change, and multiplying them would be most of the work.
So an entry gets inputs when it first leaves its usual value, however late in the run that is. Their
weights start at zero, which leaves the policy as it was. Unused inputs, of infinite span, keep the
arrays' shapes fixed so that growth seldom needs another compilation.
"""

import gridscope as gs
import numpy as np
from numpy.typing import NDArray

# Whole numbers in this range may be categories, such as type ids, so each gets a one-hot input.
_CATEGORIES = np.arange(-1, 31)
_SPARE_PART, _ROUNDING, _LEAST_ROOM = 1 / 8, 16, 96

Floats = NDArray[np.float32]


def blank(width: int, n_outputs: int, recurrent: bool) -> gs.PolicyNetwork:
    """Return a network of zeros with one unused input. It chooses uniformly."""
    shapes = {"first": (1, width), "second": (width, width), "output": (width, n_outputs)}
    shapes |= {"gate": (width, 2 * width)} if recurrent else {}
    biases = {f"{name}_bias": shape[1:] for name, shape in shapes.items()}
    shapes |= {"recall": (width, width)} if recurrent else {}
    return gs.PolicyNetwork(
        entry=np.zeros(1, np.int32),
        is_one_hot=np.zeros(1, bool),
        value=np.zeros(1, np.float32),
        span=np.full(1, np.inf, np.float32),
        weights={name: np.zeros(shape, np.float32) for name, shape in (shapes | biases).items()},
    )


def count(network: gs.PolicyNetwork) -> int:
    """Return the number of inputs in use. They come first."""
    return int(np.isfinite(np.asarray(network.span)).sum())


def usual_values(seen: NDArray[np.generic]) -> Floats:
    """Return the median of each entry over some of the rows. It is always a value that occurred."""
    rows = np.sort(seen[:: max(1, len(seen) // 251)], axis=0)
    return rows[len(rows) // 2].astype(np.float32)


def grown(network: gs.PolicyNetwork, usual: Floats, seen: NDArray[np.generic]) -> gs.PolicyNetwork:
    """Return a network that tells apart all the rows of `seen`, or this one if it does already."""
    low, high = (bound.astype(np.float32) for bound in (seen.min(axis=0), seen.max(axis=0)))
    if not np.isfinite(high - low).all():
        raise gs.ConfigError(
            f"Entry {np.argmin(np.isfinite(high - low))} of the observation or the global state "
            "is NaN or infinite, so nothing can be learnt from it. Mend the feature that gives it."
        )
    n_used = count(network)
    entry, is_one_hot, value, span = (
        np.asarray(column)[:n_used]
        for column in (network.entry, network.is_one_hot, network.value, network.span)
    )
    known = np.zeros((len(usual), len(_CATEGORIES)), bool)
    known[
        entry[is_one_hot & _is_category(value)], _place(value[is_one_hot & _is_category(value)])
    ] = 1
    found, has_others = _categories_in(seen, low, high)
    found &= usual[:, None] != _CATEGORIES
    # Once an entry has three values, their order may matter too.
    scaled = (has_others & ((low != usual) | (high != usual))) | ((found | known).sum(axis=1) > 1)
    scaled[entry[~is_one_hot]] = False
    (hot_entries, categories), (scaled_entries,) = np.nonzero(found & ~known), np.nonzero(scaled)

    entry = np.concatenate([entry, hot_entries, scaled_entries])
    is_one_hot = np.concatenate([is_one_hot, [True] * len(hot_entries), [False] * scaled.sum()])
    value = np.concatenate([value, _CATEGORIES[categories], usual[scaled]], dtype=np.float32)
    span = np.concatenate([span, np.ones(len(hot_entries)), np.zeros(scaled.sum())])
    reach = np.maximum(np.abs(low[entry] - value), np.abs(high[entry] - value))
    span = np.where(is_one_hot, span, np.maximum(span, reach))
    span = np.where(span > 0, span, 1).astype(np.float32)
    if np.array_equal(span, np.asarray(network.span)[:n_used]):
        return network
    size = len(network.entry)
    if len(entry) > size:
        size = max(_LEAST_ROOM, -(-int(len(entry) * (1 + _SPARE_PART)) // _ROUNDING) * _ROUNDING)
    table = network.replace(entry=entry, is_one_hot=is_one_hot.astype(bool), value=value, span=span)
    return resized(table, size)


def resized(network: gs.PolicyNetwork, size: int) -> gs.PolicyNetwork:
    """Add or remove unused inputs."""
    return network.replace(
        entry=fitted(network.entry, size),
        is_one_hot=fitted(network.is_one_hot, size),
        value=fitted(network.value, size),
        span=fitted(network.span, size, np.inf),
        weights={**network.weights, "first": fitted(network.weights["first"], size)},
    )


def fitted(array: gs.Array, size: int, fill: float = 0) -> gs.Array:
    """Cut or pad the first axis."""
    kept = np.asarray(array)[:size]
    return np.concatenate([kept, np.full((size - len(kept), *kept.shape[1:]), fill, kept.dtype)])


def _is_category(values: Floats) -> NDArray[np.bool_]:
    return (values == np.round(values)) & (values >= _CATEGORIES[0]) & (values <= _CATEGORIES[-1])


def _place(categories: Floats) -> NDArray[np.intp]:
    return (categories - _CATEGORIES[0]).astype(np.intp)


def _categories_in(
    seen: NDArray[np.generic], low: Floats, high: Floats
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Return which categories each entry took, and whether it took any other value."""
    found, has_others = np.zeros((len(low), len(_CATEGORIES)), bool), np.zeros(len(low), bool)
    # The bounds tell all about most entries, so only the rest are read again.
    (wide,) = np.nonzero(high - low > (seen.dtype.kind != "f"))
    for entries, values in (
        (np.arange(len(low)), np.stack([low, high])),
        (wide, seen[:, wide].astype(np.float32)),
    ):
        is_category = _is_category(values)
        has_others[entries] |= ~is_category.all(axis=0)
        found[np.broadcast_to(entries, values.shape)[is_category], _place(values[is_category])] = 1
    return found, has_others

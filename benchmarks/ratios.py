"""From the samples of a row to its ratio, and how far that can be trusted."""

import math
import statistics
from typing import Any, NamedTuple

TOLERANCE = 0.10


class Ratio(NamedTuple):
    """How many times as fast one side is, and the doubt in that as a share of it."""

    value: float
    margin: float


def ratio_of(row: dict[str, Any]) -> Ratio | None:
    """Return how many times as fast as the other side ours is, if both were measured."""
    ours, other = row["ours"], row["other"]
    if "error" in ours or "error" in other:
        return None
    if not (ours["samples"] and other["samples"]):
        return None
    compare = _of_best_times if ours["unit"] == "s" else _of_rates
    return compare(ours["samples"], other["samples"])


def _of_best_times(ours: list[float], other: list[float]) -> Ratio:
    """A cold start outlasts the machine's slow spells, so its two sides cannot share them."""
    two_best = [sorted(times)[:2] for times in (ours, other)]
    return Ratio(min(other) / min(ours), max(times[-1] / times[0] - 1 for times in two_best))


def _of_rates(ours: list[float], other: list[float]) -> Ratio:
    """The median of the rounds' ratios, and half its 95% interval."""
    # An interrupted round may have timed only one side.
    rounds = sorted(a / b for a, b in zip(ours, other, strict=False))
    # How many rounds fall below the true median is binomial, whatever the noise is like.
    outside = max(0, math.floor(len(rounds) / 2 - 0.98 * math.sqrt(len(rounds))) - 1)
    median = statistics.median(rounds)
    return Ratio(median, (rounds[-1 - outside] - rounds[outside]) / 2 / median)


def paired(first: dict[str, Any], second: dict[str, Any]) -> dict[str, tuple[Ratio, Ratio]]:
    """Return the ratios that two runs both have, by their rows' full names."""
    before, after = (
        {
            f"{row['table']}: {row['title']}": ratio
            for row in run["rows"]
            if row["ours"] != row["other"] and (ratio := ratio_of(row))
        }
        for run in (first, second)
    )
    return {name: (before[name], after[name]) for name in before if name in after}


def differ(first: Ratio, second: Ratio) -> bool:
    return max(first.value, second.value) / min(first.value, second.value) > 1 + TOLERANCE


def agree(first: dict[str, Any], second: dict[str, Any]) -> bool:
    pairs = paired(first, second).values()
    return bool(pairs) and not any(differ(*pair) for pair in pairs)

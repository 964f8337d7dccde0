"""From the samples of a row to its ratio, and how far that can be trusted."""

import itertools
import math
import statistics
from typing import Any, NamedTuple

TOLERANCE = 0.10
# A turn is calm if the core kept this share of its full pace.
_CALM = 0.85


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
    if row.get("compares_best_turns"):
        return _of_best_turns(ours["samples"], other["samples"])
    power = -1 if ours["unit"] == "s" else 1
    # An interrupted round may have timed only one side.
    rounds = [(a / b) ** power for a, b in zip(ours["samples"], other["samples"], strict=False)]
    return _middle(_calmest(rounds, list(map(min, _calmness(ours), _calmness(other)))))


def amount_of(row: dict[str, Any], side: dict[str, Any]) -> float:
    """Return the rate or the seconds of one side, from turns like those that its ratio uses."""
    if row.get("compares_best_turns"):
        return max(side["samples"])
    return statistics.median(_calmest(side["samples"], _calmness(side)))


def _calmness(side: dict[str, Any]) -> list[float]:
    """Return each turn's pace as a share of the full pace. Without paces, every turn is calm."""
    paces = side.get("paces") or [1] * len(side["samples"])
    full = sorted(paces, reverse=True)[len(paces) // 10]
    return [pace / full for pace in paces]


def _calmest(values: list[float], calmness: list[float]) -> list[float]:
    """Keep the calm values, or the calmest quarter if that is more.

    A busy neighbour slows Python more than it slows XLA, so it moves a ratio though both sides
    meet it. The choice is by pace, since one by rate would prefer turns with less work in them.
    """
    least = min(_CALM, sorted(calmness, reverse=True)[(len(calmness) - 1) // 4])
    return [value for value, calm in zip(values, calmness, strict=True) if calm >= least]


def _middle(rounds: list[float]) -> Ratio:
    """The Hodges-Lehmann estimate, and half its 95% interval.

    Some entrants run at one of two speeds in each turn. A plain median would jump between them.
    """
    n, pairs = len(rounds), itertools.combinations_with_replacement(rounds, 2)
    means = sorted(math.sqrt(a * b) for a, b in pairs)
    # How many of them fall below the true value is Wilcoxon's signed-rank statistic.
    spread = math.sqrt(n * (n + 1) * (2 * n + 1) / 24)
    outside = max(0, math.floor(len(means) / 2 - 1.96 * spread))
    middle = statistics.median(means)
    return Ratio(middle, (means[-1 - outside] - means[outside]) / 2 / middle)


def _of_best_turns(ours: list[float], other: list[float]) -> Ratio:
    """The margin is the wider gap from a best turn to the second best."""
    two_best = [sorted(rates)[-2:] for rates in (ours, other)]
    return Ratio(max(ours) / max(other), max(rates[-1] / rates[0] - 1 for rates in two_best))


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

"""What `gs.evaluate` and `gs.cross_play` return."""

import os
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Counts: TypeAlias = NDArray[np.int32]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Evaluation:
    """The result of `gs.evaluate`.

    Each interval is the half-width of a 95% confidence interval for the mean beside it, by
    Student's t. It is NaN for a single episode.

    Attributes:
        policies: what played each seat.
        returns: each agent's summed rewards, as (episodes, n_agents).
        lengths: the steps in each episode, as (episodes,).
        events: for each event, the number of steps on which it happened to each agent, as
            (episodes, n_agents).
        reward_terms: like `returns`, for each term before its weight.
        trajectory: what `record=` named, as (steps, episodes, ...). It is 0 after an end.
    """

    policies: tuple[str, ...]
    returns: Floats
    lengths: Counts
    events: dict[str, Counts]
    reward_terms: dict[str, Floats]
    trajectory: dict[str, Any] = field(default_factory=dict)

    def __repr__(self) -> str:
        mean, interval = mean_and_interval(self.returns.mean(axis=1))
        played = f"{', '.join(self.policies)} over {len(self.lengths)} episodes"
        return f"<Evaluation of {played}: mean return {mean:.4g} ± {interval:.2g}>"

    @property
    def mean_return(self) -> Floats:
        """Each agent's mean return, as (n_agents,)."""
        return mean_and_interval(self.returns)[0]

    @property
    def interval(self) -> Floats:
        """The interval of `mean_return`."""
        return mean_and_interval(self.returns)[1]

    @property
    def mean_length(self) -> float:
        """The mean number of steps in an episode."""
        return float(mean_and_interval(self.lengths)[0])

    @property
    def length_interval(self) -> float:
        """The interval of `mean_length`."""
        return float(mean_and_interval(self.lengths)[1])

    @property
    def mean_events(self) -> dict[str, Floats]:
        """For each event, its mean count in an episode, as (n_agents,)."""
        return {name: mean_and_interval(counts)[0] for name, counts in self.events.items()}

    @property
    def event_intervals(self) -> dict[str, Floats]:
        """The intervals of `mean_events`."""
        return {name: mean_and_interval(counts)[1] for name, counts in self.events.items()}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class CrossPlay:
    """The result of `gs.cross_play`. A row's policy has seat 0, and a column's all the others.

    Attributes:
        policies: the names of the rows, and of the columns.
        evaluations: `evaluations[row][column]` has that pair's episodes.
    """

    policies: tuple[str, ...]
    evaluations: tuple[tuple[Evaluation, ...], ...]

    def __repr__(self) -> str:
        return (
            f"<CrossPlay of {', '.join(self.policies)}, with means {self.mean.round(3).tolist()}>"
        )

    @property
    def mean(self) -> Floats:
        """Each pair's mean return, over agents and episodes, as (n, n)."""
        return self._statistics()[0]

    @property
    def interval(self) -> Floats:
        """The half-width of the 95% confidence interval of `mean`."""
        return self._statistics()[1]

    def save_figure(self, path: str | os.PathLike[str]) -> None:
        """Draw the matrix as a heat map, in a PNG file or another kind that Pillow writes."""

        from gridscope.play.figure import save_heat_map

        save_heat_map(path, self.policies, self.mean, self.interval)

    def _statistics(self) -> tuple[Floats, Floats]:
        returns = [[each.returns.mean(axis=1) for each in row] for row in self.evaluations]
        return mean_and_interval(np.moveaxis(np.array(returns), -1, 0))


def mean_and_interval(samples: Floats | Counts) -> tuple[Floats, Floats]:
    """Return the mean over the first axis, and the half-width of its 95% interval."""
    mean, count = samples.mean(axis=0, dtype=np.float64), len(samples)
    if count < 2:
        return mean, mean * np.nan
    # SciPy takes longer to import than a short rollout takes to play.
    from scipy.special import stdtrit

    quantile = stdtrit(count - 1, 0.975)
    return mean, quantile * samples.std(axis=0, ddof=1, dtype=np.float64) / np.sqrt(count)

"""What `gs.evaluate` and `gs.cross_play` return: episodes, their statistics, and their files."""

from __future__ import annotations

import csv
import dataclasses
import functools
import io
import json
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gridscope.arrays.tree import tree_index, tree_map
from gridscope.engine.files import atomic_write

Floats: TypeAlias = NDArray[np.float64]
Counts: TypeAlias = NDArray[np.int32]

_RESAMPLES = 2000
_BY_AGENT = ("returns", "events", "reward_terms")
_BY_EPISODE = (*_BY_AGENT, "lengths", "layout_index", "start_index", "seed_index")
_TEAM_STATISTICS = (
    *("mean_return", "interval", "mean_team_return", "team_interval", "iqm", "iqm_interval"),
    *("mean_length", "length_interval", "mean_events", "event_intervals"),
)
_PAIR_STATISTICS = ("mean", "interval", "mean_team_return", "team_interval", "iqm", "iqm_interval")


def _no_counts() -> Counts:
    return np.zeros(0, np.int32)


class _Scores:
    by_layout: Callable[[], Any]
    to_dict: Callable[[], dict[str, Any]]

    def save_json(self, path: str | os.PathLike[str]) -> None:
        """Write what `to_dict` gives."""
        with atomic_write(path) as file:
            file.write(json.dumps(self.to_dict()).encode())

    def save_csv(self, path: str | os.PathLike[str]) -> None:
        """Write the returns' statistics, for all layouts together and then for each."""
        parts: list[tuple[str, Any]] = [("", self), *self._layouts().items()]
        lines = [{"layout": name, **line} for name, part in parts for line in _lines_of(part)]
        text = io.StringIO()
        csv.writer(text).writerows([lines[0], *(map(_cell, line.values()) for line in lines)])
        # Excel reads UTF-8 only after a byte order mark.
        encoding = "ascii" if text.getvalue().isascii() else "utf-8-sig"
        with atomic_write(path) as file:
            file.write(text.getvalue().encode(encoding, "backslashreplace"))

    def _layouts(self) -> dict[str, Any]:
        return parts if len(parts := self.by_layout()) > 1 else {}

    def _data(self, statistics: Sequence[str], *others: str) -> dict[str, Any]:
        def read(part: object, names: Sequence[str]) -> dict[str, Any]:
            return {name: tree_map(_numbers, getattr(part, name)) for name in names}

        parts = {name: read(part, statistics) for name, part in self._layouts().items()}
        return read(self, [*statistics, *others]) | {"by_layout": parts}


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Evaluation(_Scores):
    """The result of `gs.evaluate`.

    Each interval is the half-width of a 95% confidence interval for the number beside it. It is
    over the seeds if a folder of seeds played, and otherwise over the episodes. It is NaN where
    there are too few of them.

    Attributes:
        policies: what played each seat.
        returns: each agent's summed rewards, as (episodes, n_agents).
        lengths: the steps in each episode, as (episodes,).
        events: for each event, the number of steps on which it happened to each agent, as
            (episodes, n_agents).
        reward_terms: like `returns`, for each term before its weight.
        layout_index: each episode's place in `layouts`.
        layouts: the names of the env's layouts.
        start_index: each episode's start. Every seed and every seating plays the same starts.
        seed_index: which of its folder's seeds played each agent, as (episodes, n_agents).
        folders: each agent's folder of seeds, or "" if it has another kind of policy.
        trajectory: what `record=` named, as (steps, episodes, ...). It is 0 after an end.
    """

    policies: tuple[str, ...]
    returns: Floats
    lengths: Counts
    events: dict[str, Counts]
    reward_terms: dict[str, Floats]
    layout_index: Counts = dataclasses.field(default_factory=_no_counts)
    layouts: tuple[str, ...] = ()
    start_index: Counts = dataclasses.field(default_factory=_no_counts)
    seed_index: Counts = dataclasses.field(default_factory=_no_counts)
    folders: tuple[str, ...] = ()
    trajectory: dict[str, Any] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        # Unless told otherwise, each episode has a start of its own, on one layout, with one seed.
        zeros = np.zeros(np.shape(self.returns), np.int32)
        starts = np.arange(len(zeros), dtype=np.int32)
        usual = {"layout_index": zeros[:, 0], "start_index": starts, "seed_index": zeros}
        for name, value in usual.items():
            if not getattr(self, name).size:
                object.__setattr__(self, name, value)

    def __repr__(self) -> str:
        mean, interval = self.estimate(self.returns.mean(axis=1))
        played = f"{', '.join(self.policies)} over {len(self.lengths)} episodes"
        return f"<Evaluation of {played}: mean return {mean:.4g} ± {interval:.2g}>"

    @property
    def mean_return(self) -> Floats:
        """Each agent's mean return, as (n_agents,)."""
        return self.estimate(self.returns)[0]

    @property
    def interval(self) -> Floats:
        """The interval of `mean_return`."""
        return self.estimate(self.returns)[1]

    @property
    def team_returns(self) -> Floats:
        """The sum of the agents' returns, as (episodes,)."""
        return self.returns.sum(axis=1)

    @property
    def mean_team_return(self) -> float:
        """The mean of `team_returns`."""
        return float(self.estimate(self.team_returns)[0])

    @property
    def team_interval(self) -> float:
        """The interval of `mean_team_return`."""
        return float(self.estimate(self.team_returns)[1])

    @property
    def iqm(self) -> float:
        """The interquartile mean over seeds of the agents' mean return. Without seeds, its mean."""
        return float(self.estimate(self.returns.mean(axis=1), interquartile=True)[0])

    @property
    def iqm_interval(self) -> float:
        """The interval of `iqm`."""
        return float(self.estimate(self.returns.mean(axis=1), interquartile=True)[1])

    @property
    def mean_length(self) -> float:
        """The mean number of steps in an episode."""
        return float(self.estimate(self.lengths)[0])

    @property
    def length_interval(self) -> float:
        """The interval of `mean_length`."""
        return float(self.estimate(self.lengths)[1])

    @property
    def mean_events(self) -> dict[str, Floats]:
        """For each event, its mean count in an episode, as (n_agents,)."""
        return {name: self.estimate(counts)[0] for name, counts in self.events.items()}

    @property
    def event_intervals(self) -> dict[str, Floats]:
        """The intervals of `mean_events`."""
        return {name: self.estimate(counts)[1] for name, counts in self.events.items()}

    def estimate(self, samples: Any, *, interquartile: bool = False) -> tuple[Floats, Floats]:
        """Return the mean and the interval of anything that has a first axis for the episodes."""
        if not any(self.folders):
            # The seatings of one start are not independent, so they count as one sample.
            return mean_and_interval(_means_by(self.start_index, samples)[1])
        teams, scores = _means_by(self.seed_index, samples)
        return over_seeds(scores, teams, self.folders, interquartile)

    def by_layout(self) -> dict[str, Evaluation]:
        """Return the episodes of each layout that was drawn, by its name."""
        parts, episodes = {}, {name: getattr(self, name) for name in _BY_EPISODE}
        for index in np.unique(self.layout_index) if self.layouts else ():
            name, is_own = self.layouts[index], self.layout_index == index
            steps = tree_index(self.trajectory, (slice(None), is_own))
            part = dataclasses.replace(self, **tree_index(episodes, is_own), trajectory=steps)
            parts[f"{name} ({index})" if self.layouts.count(name) > 1 else name] = part
        return parts

    def to_dict(self) -> dict[str, Any]:
        """Return the statistics and each episode's numbers as JSON's types. NaN becomes None."""
        data = self._data(_TEAM_STATISTICS, "returns", "lengths", "layout_index", "seed_index")
        return {"policies": [*self.policies], "layouts": [*self.layouts], **data}


def as_one(parts: Sequence[Evaluation], seats: Sequence[int], **changes: Any) -> Evaluation:
    """Return all their episodes. In each part, the agent of one seat is moved to the front."""
    columns = []
    for part, seat in zip(parts, seats, strict=True):
        order = [seat, *(other for other in range(len(part.policies)) if other != seat)]
        by_agent = tree_index({name: getattr(part, name) for name in _BY_AGENT}, (..., order))
        columns.append({name: getattr(part, name) for name in _BY_EPISODE} | by_agent)
    whole = tree_map(lambda *arrays: np.concatenate(arrays), *columns)
    return dataclasses.replace(parts[0], **whole | changes)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class CrossPlay(_Scores):
    """The result of `gs.cross_play`. Each statistic is (rows, columns), as `Evaluation` gives it.

    Attributes:
        policies: the names of the policies that have one seat, which are the rows.
        partners: the names of those that have all the others, unless they are the same.
        evaluations: `evaluations[row][column]` has that pair's episodes. Agent 0 is the row's.
        average_seats: whether a row's policy took each seat in turn, and not only seat 0.
    """

    policies: tuple[str, ...]
    partners: tuple[str, ...] = ()
    evaluations: tuple[tuple[Evaluation, ...], ...]
    average_seats: bool = False

    def __repr__(self) -> str:
        means = self.mean.round(3).tolist()
        beside = f" beside {', '.join(self.partners)}" if self.partners else ""
        return f"<CrossPlay of {', '.join(self.policies)}{beside}, with means {means}>"

    @property
    def rows(self) -> tuple[str, ...]:
        """The names of the rows."""
        return self.policies

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the columns."""
        return self.partners or self.policies

    @property
    def has_seeds(self) -> bool:
        """Whether any row or column is a folder of seeds."""
        return any(any(each.folders) for row in self.evaluations for each in row)

    @property
    def mean(self) -> Floats:
        """Each pair's mean return, over agents and episodes."""
        return self._means[..., 0].copy()

    @property
    def interval(self) -> Floats:
        """The half-width of the 95% confidence interval of `mean`."""
        return self._means[..., 1].copy()

    @property
    def mean_team_return(self) -> Floats:
        """Like `mean`, for the sum of the agents' returns."""
        return self.mean * len(self.evaluations[0][0].policies)

    @property
    def team_interval(self) -> Floats:
        """The interval of `mean_team_return`."""
        return self.interval * len(self.evaluations[0][0].policies)

    @property
    def iqm(self) -> Floats:
        """Each pair's interquartile mean over seeds. Without seeds, its mean."""
        return self._iqms[..., 0].copy()

    @property
    def iqm_interval(self) -> Floats:
        """The interval of `iqm`."""
        return self._iqms[..., 1].copy()

    def by_layout(self) -> dict[str, CrossPlay]:
        """Return the matrix of each layout that was drawn, by its name."""
        cells = [[each.by_layout() for each in row] for row in self.evaluations]
        return {
            name: dataclasses.replace(
                self, evaluations=tuple(tuple(cell[name] for cell in row) for row in cells)
            )
            for name in cells[0][0]
        }

    def to_dict(self) -> dict[str, Any]:
        """Return the names and the statistics as JSON's types. NaN becomes None."""
        names = {name: [*getattr(self, name)] for name in ("policies", "rows", "columns")}
        return {**names, "average_seats": self.average_seats, **self._data(_PAIR_STATISTICS)}

    def save_figure(self, path: str | os.PathLike[str]) -> None:
        """Draw `iqm` as a heat map, in a PNG file or another kind that Pillow writes."""
        from gridscope.play.figure import save_heat_map

        save_heat_map(path, self)

    @functools.cached_property
    def _means(self) -> Floats:
        return self._estimates(False)

    @functools.cached_property
    def _iqms(self) -> Floats:
        return self._estimates(True) if self.has_seeds else self._means

    def _estimates(self, interquartile: bool) -> Floats:
        def of(cell: Evaluation) -> tuple[Floats, Floats]:
            return cell.estimate(cell.returns.mean(axis=1), interquartile=interquartile)

        return np.array([[*map(of, row)] for row in self.evaluations])


def _lines_of(result: Evaluation | CrossPlay) -> Iterator[dict[str, object]]:
    """Yield a table's line for each agent, their mean and their sum, in each pair of a matrix."""
    if isinstance(result, CrossPlay):
        for row, cells in zip(result.rows, result.evaluations, strict=True):
            for column, cell in zip(result.columns, cells, strict=True):
                yield from ({"row": row, "column": column, **line} for line in _lines_of(cell))
        return
    seats = [(f"agent_{n}", name, result.returns[:, n]) for n, name in enumerate(result.policies)]
    seats += [("mean", "", result.returns.mean(axis=1)), ("team", "", result.team_returns)]
    for agent, policy, own in seats:
        line: dict[str, object] = {"agent": agent, "policy": policy, "episodes": len(own)}
        line["mean"], line["interval"] = result.estimate(own)
        line["iqm"], line["iqm_interval"] = result.estimate(own, interquartile=True)
        yield line


def mean_and_interval(samples: Floats) -> tuple[Floats, Floats]:
    """Return the mean over the first axis, and the half-width of its 95% interval."""
    mean = samples.mean(axis=0)
    return mean, _half_width(samples.std(axis=0) / np.sqrt(len(samples)), len(samples))


def over_seeds(
    scores: Floats, teams: Counts, folders: Sequence[str], interquartile: bool
) -> tuple[Floats, Floats]:
    """Return the mean or interquartile mean of the teams' scores, and its bootstrap interval.

    `teams` has each team's seed in each seat. Teams that share a seed are not independent, so each
    folder's seeds are drawn again, and a team counts as often as all its seeds were drawn. With few
    seeds the percentiles of such draws are far too close, so their spread goes into Student's t.
    """
    generator, weights, sizes = np.random.default_rng(0), np.ones((_RESAMPLES, len(teams))), []
    for folder in dict.fromkeys(filter(None, folders)):
        own = teams[:, [each == folder for each in folders]]
        size, first, last = int(own.max()) + 1, own[:, 0], own[:, -1]
        counts = generator.multinomial(size, np.full(size, 1 / size), _RESAMPLES)
        weights *= counts[:, first] * np.where(first == last, 1, counts[:, last])
        # Among one folder's own pairs, each takes two seeds, which leaves one fewer to vary.
        sizes.append(size - int((first != last).any()))
    weights = np.concatenate([np.ones((1, len(teams))), weights[weights.any(axis=1)]])
    totals = weights.sum(axis=1, keepdims=True)
    cut = totals // 4 * interquartile

    def statistic(column: Floats) -> Floats:
        order = np.argsort(column, kind="stable")
        kept = np.clip(weights[:, order].cumsum(axis=1), cut, totals - cut)
        return np.diff(kept, prepend=cut) @ column[order] / (totals - 2 * cut)[:, 0]

    drawn = np.apply_along_axis(statistic, 0, scores)
    return drawn[0], _half_width(drawn[1:].std(axis=0), min(sizes))


def _half_width(error: Floats, count: int) -> Floats:
    """`error` is a standard error from the spread of `count` samples about their own mean."""
    if count < 2:
        return error * np.nan
    # SciPy takes longer to import than a short rollout takes to play.
    from scipy.special import stdtrit

    return stdtrit(count - 1, 0.975) * np.sqrt(count / (count - 1)) * error


def _means_by(groups: Counts, samples: Any) -> tuple[Counts, Floats]:
    """Return the distinct groups, and the mean of each one's samples."""
    axis = 0 if groups.ndim > 1 else None
    names, places, counts = np.unique(groups, False, True, True, axis)
    ordered = np.asarray(samples, np.float64)[np.argsort(places.ravel(), kind="stable")]
    return names, (np.add.reduceat(ordered, counts.cumsum() - counts).T / counts).T


def _numbers(values: Any) -> object:
    """JSON has no NaN."""
    return np.where(np.isfinite(values), values, np.array(None)).tolist()


def _cell(value: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    if isinstance(value, str):
        return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value
    return _numbers(value)

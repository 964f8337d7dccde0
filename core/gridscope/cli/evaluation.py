"""`gridscope eval`."""

import json
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from gridscope.cli.playing import (
    BackendName,
    Policies,
    RecordFile,
    Threads,
    env_on_all_cores,
    threads_for,
)
from gridscope.cli.settings import EnvId, LayoutFile, Seed, Settings, id_of
from gridscope.cli.terminal import count, say, table
from gridscope.engine.limits import require_writable
from gridscope.errors import ConfigError
from gridscope.play import evaluate as scoring
from gridscope.play.evaluate import MAX_EPISODES
from gridscope.play.progress import Meter
from gridscope.play.scores import (
    Counts,
    CrossPlay,
    Evaluation,
    Floats,
    mean_and_interval,
)

# With more agents, a column for each would not fit.
_MOST_COLUMNS = 4


def evaluate(
    id: EnvId,
    policies: Policies = None,
    episodes: Annotated[
        int, typer.Option(min=1, max=MAX_EPISODES, metavar="N", help="Episodes for each team.")
    ] = 256,
    cross_play: Annotated[
        bool, typer.Option("--cross-play", help="Score every ordered pair of the policies.")
    ] = False,
    figure: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Draw the matrix of --cross-play, which it implies."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not a table.")] = False,
    record: RecordFile = None,
    backend: BackendName = "auto",
    threads: Threads = None,
    seed: Seed = 0,
    layout: LayoutFile = None,
    settings: Settings = None,
) -> None:
    """Score a policy or a team, or every pair of policies."""
    if figure is not None:
        from gridscope.play.figure import image_format

        image_format(figure)
        require_writable(figure)
    if record and (cross_play or figure):
        raise ConfigError(
            "--record saves one team's episodes. Leave out --cross-play and --figure."
        )
    env = env_on_all_cores(id, layout, settings, backend, auto_reset=False)
    names, is_matrix = policies or ["random"], bool(cross_play or figure)
    play = scoring.cross_play if is_matrix else partial(scoring.evaluate, record=record)
    cores = threads_for(env, episodes, threads)
    with Meter("Playing") as meter:
        result = play(env, names, episodes=episodes, seed=seed, threads=cores, progress=meter.show)

    if as_json:
        about = {"id": id_of(env), "policies": result.policies, "episodes": episodes, "seed": seed}
        print(json.dumps(about | _data(result)))
    else:
        say(f"{id_of(env)}: {count(episodes, 'episode')}, means ± 95% intervals", "bold")
        rows = _matrix_rows(result) if isinstance(result, CrossPlay) else _team_rows(result)
        table(rows, align_right=True)
    if figure is not None and isinstance(result, CrossPlay):
        result.save_figure(figure)
    for path in filter(None, (figure, record)):
        say(f"Saved {path}", error=as_json)


def _data(result: CrossPlay | Evaluation) -> dict[str, object]:
    if isinstance(result, CrossPlay):
        return {"mean": _numbers(result.mean), "interval": _numbers(result.interval)}
    return {
        "mean_return": _numbers(result.mean_return),
        "interval": _numbers(result.interval),
        "mean_length": result.mean_length,
        "length_interval": _numbers(result.length_interval),
        "mean_events": {name: _numbers(each) for name, each in result.mean_events.items()},
        "event_intervals": {name: _numbers(each) for name, each in result.event_intervals.items()},
        "returns": _numbers(result.returns),
        "lengths": result.lengths.tolist(),
    }


def _numbers(values: Floats | float) -> object:
    """JSON has no NaN."""
    return np.where(np.isfinite(values), values, np.array(None)).tolist()


def _team_rows(result: Evaluation) -> list[list[str]]:
    samples: dict[str, Floats | Counts] = {"return": result.returns, **result.events}
    heads = [[f"agent {seat}" for seat in range(len(result.policies))], list(result.policies)]
    if len(result.policies) > _MOST_COLUMNS:
        samples = {name: each.mean(axis=1, keepdims=True) for name, each in samples.items()}
        heads = [[f"mean of {len(result.policies)} agents"], [", ".join(dict.fromkeys(heads[1]))]]
    rows = [["", *heads[0]], ["policy", *heads[1]]]
    rows += [[name, *map(_shown, *mean_and_interval(each))] for name, each in samples.items()]
    length = _shown(result.mean_length, result.length_interval)
    return [*rows[:3], ["length", *[length] * len(heads[0])], *rows[3:]]


def _matrix_rows(result: CrossPlay) -> list[list[str]]:
    """The columns go by number, since paths are long."""
    rows = [["seat 0 \\ others", *(f"({number})" for number in range(len(result.policies)))]]
    cells = zip(result.policies, result.mean, result.interval, strict=True)
    for number, (name, means, intervals) in enumerate(cells):
        rows.append([f"({number}) {name}", *map(_shown, means, intervals)])
    return rows


def _shown(mean: float, interval: float) -> str:
    return _number(mean, 4) + (f" ± {_number(interval, 2)}" if np.isfinite(interval) else "")


def _number(value: float, digits: int) -> str:
    return f"{value:,.0f}" if abs(value) >= 10**digits - 1 else f"{value:.{digits}g}"

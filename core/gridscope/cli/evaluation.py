"""`gridscope eval`."""

import json
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from gridscope.backends.executor import counted
from gridscope.cli.arguments import (
    BackendName,
    EnvId,
    LayoutFile,
    Policies,
    RecordFile,
    SeedNumber,
    SettingList,
    Threads,
    id_of,
    imported,
    make_env,
    threads_for,
    use_all_cores,
)
from gridscope.cli.terminal import say, table
from gridscope.engine.files import located
from gridscope.engine.limits import require_writable
from gridscope.errors import ConfigError
from gridscope.play import evaluate as scoring
from gridscope.play.evaluate import MAX_EPISODES
from gridscope.play.progress import Meter
from gridscope.play.scores import CrossPlay, Evaluation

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
    columns: Annotated[
        list[str] | None,
        typer.Option(
            "--column", metavar="POLICY", help="A partner for each --policy, in cross-play."
        ),
    ] = None,
    average_seats: Annotated[
        bool, typer.Option("--average-seats", help="In cross-play, try a row in every seat.")
    ] = False,
    by_layout: Annotated[
        bool, typer.Option("--by-layout", help="Also print a table for each layout.")
    ] = False,
    csv: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save the scores as CSV.")
    ] = None,
    figure: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Draw the matrix of --cross-play, which it implies."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not a table.")] = False,
    record: RecordFile = None,
    backend: BackendName = "auto",
    threads: Threads = None,
    seed: SeedNumber = 0,
    layout: LayoutFile = None,
    settings: SettingList = None,
) -> None:
    """Score a policy or a team, or every pair of policies."""
    if figure is not None:
        from gridscope.play.figure import image_format

        image_format(figure)
    files = [path for path in (figure, csv, record) if path]
    if len({*map(located, files)}) < len(files):
        raise ConfigError("--figure, --csv and --record each need a file of their own.")
    for path in filter(None, (figure, csv)):
        require_writable(path)
    is_matrix = bool(cross_play or figure or columns or average_seats)
    if record and is_matrix:
        raise ConfigError(
            "--record saves one team's episodes. Leave out --cross-play and --figure, and also "
            "--column and --average-seats."
        )
    use_all_cores()
    env = make_env(id, layout, settings, backend=backend, auto_reset=False)
    policies = policies or ["random"]
    everyone = imported(env, [*policies, *(columns or [])])
    rows, others = everyone[: len(policies)], everyone[len(policies) :]
    result: CrossPlay | Evaluation
    with Meter("Playing") as meter:
        how: dict[str, Any] = {"episodes": episodes, "seed": seed, "progress": meter.show}
        how["threads"] = threads_for(env, episodes, threads)
        if is_matrix:
            result = scoring.cross_play(
                env, rows, others or None, average_seats=average_seats, **how
            )
        else:
            result = scoring.evaluate(env, rows, record=record, **how)

    if as_json:
        print(json.dumps({"id": id_of(env), "episodes": episodes, "seed": seed} | result.to_dict()))
    else:
        _print(result, f"{id_of(env)}: {counted(episodes, 'episode')}")
        for name, part in result.by_layout().items() if by_layout else ():
            _print(part, f"\n{name}")
    if csv is not None:
        result.save_csv(csv)
    if figure is not None and isinstance(result, CrossPlay):
        result.save_figure(figure)
    for path in files:
        say(f"Saved {path}", error=as_json)


def _print(result: CrossPlay | Evaluation, title: str) -> None:
    if isinstance(result, CrossPlay):
        has_seeds, rows = result.has_seeds, _matrix_rows(result)
        title += ", interquartile means" if has_seeds else ", means"
    else:
        has_seeds, rows, title = any(result.folders), _team_rows(result), f"{title}, means"
    say(f"{title} ± 95% intervals{', over seeds where a folder plays' * has_seeds}", "bold")
    table(rows, align_right=True)
    if isinstance(result, CrossPlay) and result.columns != result.rows:
        table([[f"({number})", name] for number, name in enumerate(result.columns)])


def _team_rows(result: Evaluation) -> list[list[str]]:
    samples: dict[str, Any] = {"return": result.returns, **result.events}
    heads = [[f"agent {seat}" for seat in range(len(result.policies))], list(result.policies)]
    if len(result.policies) > _MOST_COLUMNS:
        samples = {name: each.mean(axis=1, keepdims=True) for name, each in samples.items()}
        heads = [[f"mean of {len(result.policies)} agents"], [", ".join(dict.fromkeys(heads[1]))]]
    rows = [["", *heads[0]], ["policy", *heads[1]]]
    rows += [[name, *map(_shown, *result.estimate(each))] for name, each in samples.items()]
    shared = {"team's sum": (result.mean_team_return, result.team_interval)}
    if any(result.folders):
        shared["interquartile mean"] = result.iqm, result.iqm_interval
    shared["length"] = result.mean_length, result.length_interval
    rows[3:3] = [[name, *[_shown(*each)] * len(heads[0])] for name, each in shared.items()]
    return rows


def _matrix_rows(result: CrossPlay) -> list[list[str]]:
    """The columns go by number, since paths are long."""
    corner = f"{'each seat' if result.average_seats else 'seat 0'} \\ others"
    rows = [[corner, *(f"({number})" for number in range(len(result.columns)))]]
    cells = zip(result.rows, result.iqm, result.iqm_interval, strict=True)
    for number, (name, means, intervals) in enumerate(cells):
        label = f"({number}) {name}" if result.rows == result.columns else name
        rows.append([label, *map(_shown, means, intervals)])
    return rows


def _shown(mean: float, interval: float) -> str:
    return _number(mean, 4) + (f" ± {_number(interval, 2)}" if np.isfinite(interval) else "")


def _number(value: float, digits: int) -> str:
    return f"{value:,.0f}" if abs(value) >= 10**digits - 1 else f"{value:.{digits}g}"

"""Read tasks from ARC-AGI's and RE-ARC's files, and from Kaggle's challenges and solutions."""

import json
import os
import re
import warnings
from collections.abc import Container, Iterator, Sequence
from pathlib import Path
from typing import Any

import gridscope as gs
import numpy as np

from gridscope_arc.tasks.limits import MAX_FILE_BYTES, MAX_FILES, MAX_NESTING
from gridscope_arc.tasks.parsing import (
    TASK_FORM,
    Pair,
    Task,
    are_same,
    is_task,
    parse_grid,
    parse_pair_list,
    parse_task,
    parse_tasks,
)

_CHALLENGES, _SOLUTIONS, _SUBMISSION = "challenges.json", "solutions.json", "sample_submission.json"
_TRACE_OF_A_TASK = re.compile(r'"(train|test|input|output)"\s*:', re.IGNORECASE)
_STRING = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?')


def read_tasks(paths: Sequence[str], *, skip_faulty: bool = False) -> Iterator[Task]:
    """Yield the tasks of files and folders, with the outputs that any solutions files give.

    `skip_faulty` is for a stored config whose hash was taken without some files of a Kaggle folder.
    """
    files, loaded = _files_in([Path(path) for path in challenges_only(paths)]), {}
    for task in _tasks_in(files):
        loaded[task.id] = task
        yield task
    listed = [file for path in paths if os.path.isdir(path) for file in _listing(Path(path))]
    known = set(files)
    for file in (file for file in listed if file not in known and file.name != _SUBMISSION):
        for task in _if_faultless(file, loaded) if skip_faulty else _if_any(file):
            # A copy adds nothing. Another task with the same id is passed on, to be refused.
            if (first := loaded.setdefault(task.id, task)) is task or not are_same(first, task):
                yield task


def _if_any(file: Path) -> list[Task]:
    """Kaggle's folders collect other JSON too. A file with any trace of a task must be right."""
    text = gs.read_text(file, max_bytes=MAX_FILE_BYTES)
    if _TRACE_OF_A_TASK.search(text):
        return list(_tasks_in([file]))
    parse_json(text, str(file))
    warnings.warn(f"{file} is left out, since it holds no task.", stacklevel=2)
    return []


def _if_faultless(file: Path, loaded: Container[str]) -> list[Task]:
    try:
        tasks = list(_tasks_in([file]))
    except gs.ConfigError:
        return []
    return tasks if all(task.test and task.id not in loaded for task in tasks) else []


def challenges_only(paths: Sequence[str]) -> list[str]:
    """Return `paths`, with each folder that has one of Kaggle's challenges files replaced by it."""
    return [_challenges_in(path) or path for path in paths]


def _challenges_in(path: str) -> str | None:
    listed = _listing(Path(path)) if os.path.isdir(path) else []
    challenges = [file.name for file in listed if file.name.endswith(_CHALLENGES)]
    if len(challenges) > 1:
        raise gs.ConfigError(
            f"{path} holds several of Kaggle's splits. Pass one file: {', '.join(challenges)}."
        )
    return os.path.join(path, challenges[0]) if challenges else None


def _tasks_in(files: Sequence[Path]) -> Iterator[Task]:
    # Solutions apply to files that may come before them, and only Kaggle's form has any.
    challenges: list[Task] = []
    solution_files: dict[Path, dict[str, Any]] = {}
    for file in files:
        data = parse_json(gs.read_text(file, max_bytes=MAX_FILE_BYTES), str(file))
        kinds = set(map(type, data.values())) if isinstance(data, dict) else set()
        if is_task(data):
            yield parse_task(file.stem, data, str(file))
        elif isinstance(data, list) and data and isinstance(data[0], dict) and "input" in data[0]:
            yield parse_pair_list(file.stem, data, str(file))
        elif dict in kinds:
            challenges += parse_tasks(data, str(file))
        elif kinds == {list}:
            solution_files[file] = data
        else:
            raise gs.ConfigError(f"{file} holds no task. {TASK_FORM}, or a file has {{id: task}}.")
    ids = {task.id for task in challenges}
    for file, answers in solution_files.items():
        if ids.isdisjoint(answers):
            raise gs.ConfigError(
                f"{file} is not a task, and as a solutions file it answers none of the "
                f"challenges given. {TASK_FORM}. For Kaggle's files, pass the challenges "
                "file, or both in a list."
            )
    solutions = {id: (f, grids) for f, data in solution_files.items() for id, grids in data.items()}
    for task in challenges:
        yield _solved(task, *solutions[task.id]) if task.id in solutions else task


def parse_json(text: str, origin: str) -> Any:
    if _depth(text) > MAX_NESTING:
        raise gs.ConfigError(
            f"{origin} is nested deeper than the limit of {MAX_NESTING}. Is it the right file?"
        )
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        reason = error.msg if text.strip() else "the file is empty"
        raise gs.ConfigError(
            f"{origin}:{error.lineno}:{error.colno}: this is not JSON ({reason}). {TASK_FORM}."
        ) from error
    except ValueError as error:
        raise gs.ConfigError(f"{origin}: {error}") from error


def _depth(text: str) -> int:
    brackets = re.sub(r"[^][{}]+", "", _STRING.sub("", text))
    opens = np.isin(np.frombuffer(brackets.encode(), np.uint8), list(b"[{"))
    return int(np.cumsum(opens.astype(np.int8) * 2 - 1, dtype=np.int32).max(initial=0))


def _without_repeats(items: list[tuple[str, object]]) -> dict[str, object]:
    data = {}
    for key, value in items:
        if key in data:
            raise ValueError(f"the key {key!r:.80} appears twice in one object. Remove one.")
        data[key] = value
    return data


def _solved(task: Task, file: Path, grids: list[object]) -> Task:
    where = f"{file}, task {task.id!r:.80}"
    if len(grids) != len(task.test):
        raise gs.ConfigError(
            f"{where} has {len(grids)} solutions for {len(task.test)} test pairs. "
            "Give one output grid for each, in order."
        )
    pairs = (
        Pair(pair.input, parse_grid(grid, f"{where}: test pair {i}, output"))
        for i, (pair, grid) in enumerate(zip(task.test, grids, strict=True))
    )
    return task._replace(test=tuple(pairs))


def _files_in(paths: list[Path]) -> list[Path]:
    files = [file for path in paths for file in (_listing(path) if os.path.isdir(path) else [path])]
    _require_few(files)
    beside = (
        file.with_name(file.name.removesuffix(_CHALLENGES) + _SOLUTIONS)
        for file in files
        if file.name.endswith(_CHALLENGES)
    )
    # Those that the caller names come last, so their solutions win.
    return list(dict.fromkeys([*filter(os.path.isfile, beside), *files]))


def _require_few(files: Sequence[Path]) -> None:
    if len(files) > MAX_FILES:
        raise gs.ConfigError(f"{len(files):,} task files are past the limit of {MAX_FILES:,}.")


def _listing(folder: Path) -> list[Path]:
    try:
        # Hidden files are editors' and archivers' litter.
        names = sorted(name for name in os.listdir(folder) if not name.startswith("."))
    except OSError as error:
        raise gs.ConfigError(f"{folder} cannot be read: {error.strerror}.") from error
    files = [folder / name for name in names if name.lower().endswith(".json")]
    _require_few(files)
    if not files:
        below = {f.parent for pattern in ("*/*.json", "*/*/*.json") for f in folder.glob(pattern)}
        cure = f"Did you mean {' or '.join(map(str, sorted(below)[:4]))}?" if below else ""
        raise gs.ConfigError(f"{folder} holds no .json files. {cure or 'Check the path.'}")
    return files

"""The `tasks` option: from what users pass to a small reference, and from that to the tasks.

A reference is `{"kind": ..., "source": ..., "sha256": ...}`. It is all that a config holds. The
source of the kind "paths" lists absolute paths and the names of data sets.
"""

import base64
import contextlib
import json
import os
import threading
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import gridscope as gs

from gridscope_arc.tasks import datasets, files, generated
from gridscope_arc.tasks.limits import MAX_FILE_BYTES
from gridscope_arc.tasks.parsing import SPLITS, Task, TaskSet, are_same, is_task, parse_tasks

_NAMES = (generated.NAME, *datasets.NAMES)
_FORMS = (
    f"Give a folder, a file, one of the names {', '.join(_NAMES)}, a list of those, or a dict "
    "{id: task}."
)
_IF_MOVED = "If they have moved, say where they are with `tasks=`, which gs.make and gs.load take."
_RECENT_SETS = 8
# By hash, so that building an env does not read again what its config has just been made from.
_recent: dict[str, TaskSet] = {}
_lock = threading.Lock()


def parse_reference(value: object) -> dict[str, object]:
    """Load and check the tasks that `value` stands for, and return their reference."""
    if isinstance(value, Mapping) and _is_reference(value):
        kind = value["kind"]
        source, tasks = _found_again(kind, value["source"], value["sha256"])
    elif isinstance(value, Mapping):
        tasks = TaskSet(parse_tasks({"task": value} if is_task(value) else value))
        kind, source = "inline", _compressed(tasks)
    else:
        kind, source = _locate(value)
        tasks = _load(kind, source)
    with _lock:
        _recent.pop(tasks.sha256, None)
        _recent[tasks.sha256] = tasks
        while len(_recent) > _RECENT_SETS:
            del _recent[next(iter(_recent))]
    return {"kind": kind, "source": source, "sha256": tasks.sha256}


def tasks_of(reference: Mapping[str, Any]) -> TaskSet:
    while (tasks := _recent.get(reference["sha256"])) is None:
        parse_reference(reference)
    return tasks


def _is_reference(value: Mapping[Any, object]) -> bool:
    return set(value) == {"kind", "source", "sha256"} and isinstance(value["sha256"], str)


def _found_again(kind: str, source: Any, sha256: str) -> tuple[Any, TaskSet]:
    with contextlib.suppress(gs.ConfigError):
        if (tasks := _load(kind, source)).sha256 == sha256:
            return source, tasks
    try:
        tasks = _load(kind, source, skip_faulty=True)
    except gs.ConfigError as error:
        if kind != "paths":
            raise
        raise gs.ConfigError(f"The config's tasks cannot be loaded. {error} {_IF_MOVED}") from error
    if tasks.sha256 == sha256:
        return source, tasks
    # A config of gridscope-arc 0.1 means only the challenges file of a folder that has one.
    if kind == "paths" and (narrower := files.challenges_only(source)) != list(source):
        return _found_again(kind, narrower, sha256)
    place = " and ".join(source) if kind == "paths" else f"{source!r:.40}"
    raise gs.ConfigError(
        f"The tasks in {place} have changed since this config was made: their hash was "
        f"{sha256:.12} and is now {tasks.sha256:.12}. Restore them. {_IF_MOVED}"
    )


def _locate(value: object) -> tuple[str, str | list[str]]:
    if value is None:
        return "name", generated.NAME
    if isinstance(value, list | tuple) and value:
        return "paths", [_place(item) for item in value]
    place = value if isinstance(value, str) and value in _NAMES else _place(value)
    return ("name", place) if place in _NAMES else ("paths", [place])


def _place(item: object) -> str:
    """Return an absolute path, or the name of a data set."""
    # The command line reads `tasks=2024` as a number.
    if type(item) is int and abs(item) < 2**64 and os.path.exists(str(item)):
        item = str(item)
    if not isinstance(item, str | os.PathLike):
        cure = "Write a folder such as 2024.10 as ./2024.10." if type(item) in (int, float) else ""
        raise gs.ConfigError(f"This {type(item).__name__} names no tasks. {_FORMS} {cure}".strip())
    if os.path.exists(path := _absolute(item)) or not isinstance(item, str):
        return path
    for name in (item.lower(), f"{item.lower()}/training"):
        if name in _NAMES:
            return name
    raise gs.ConfigError(
        f"There is no file, folder or data set {item!r:.200}. Check the path, or give a name. "
        + gs.suggest(item, _NAMES)
    )


def _absolute(path: str | os.PathLike[str]) -> str:
    if not os.fspath(path):
        raise gs.ConfigError(f"The path is empty. {_FORMS}")
    return os.path.abspath(os.path.expanduser(os.fsdecode(path)))


def _load(kind: object, source: Any, *, skip_faulty: bool = False) -> TaskSet:
    if kind == "name" and source in _NAMES:
        return _named(source)
    if kind == "paths" and isinstance(source, list | tuple) and set(map(type, source)) == {str}:
        return TaskSet(_gathered(source, skip_faulty))
    if kind == "inline" and isinstance(data := _decompressed(source), dict):
        return TaskSet(parse_tasks(data))
    raise gs.ConfigError(f"The config's reference to its tasks is damaged. {_FORMS}")


def _named(name: str) -> TaskSet:
    return generated.load() if name == generated.NAME else datasets.load(name)


def _gathered(places: Sequence[str], skip_faulty: bool) -> Iterator[Task]:
    """Yield the tasks of the data sets, then those of the paths."""
    seen: dict[str, Task] = {}
    for name in dict.fromkeys(place for place in places if place in _NAMES):
        for task in _named(name).tasks:
            # ARC-AGI-2 repeats tasks of ARC-AGI-1, some of them with corrections.
            if (first := seen.setdefault(task.id, task)) is task:
                yield task
            elif not are_same(first, task):
                yield task._replace(id=f"{name}/{task.id}")
    paths = [place for place in places if place not in _NAMES]
    yield from files.read_tasks(paths, skip_faulty=skip_faulty)


def _compressed(tasks: TaskSet) -> str:
    """Return tasks that have no file as one string, the only way for a config to find them."""
    data = {
        task.id: {split: [pair._asdict() for pair in getattr(task, split)] for split in SPLITS}
        for task in tasks.tasks
    }
    text = json.dumps(data, separators=(",", ":"), default=lambda grid: grid.tolist())
    if len(text) > MAX_FILE_BYTES:
        raise gs.ConfigError(
            f"The dict of tasks is past the limit of {MAX_FILE_BYTES:,} bytes as JSON. "
            "Save one file for each task, and pass their folder."
        )
    return base64.b64encode(zlib.compress(text.encode())).decode()


def _decompressed(source: str) -> object:
    try:
        text = zlib.decompressobj().decompress(base64.b64decode(source), MAX_FILE_BYTES).decode()
        return files.parse_json(text, "the config")
    except (ValueError, TypeError, zlib.error):
        return None

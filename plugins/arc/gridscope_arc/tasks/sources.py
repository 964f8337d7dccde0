"""The `tasks` option: from what users pass to a small reference, and from that to the tasks.

A reference is `{"kind": ..., "source": ..., "sha256": ...}`. It is all that a config holds.
"""

import base64
import json
import os
import threading
import zlib
from collections.abc import Mapping
from typing import Any

import gridscope as gs

from gridscope_arc.tasks import datasets, files, generated
from gridscope_arc.tasks.limits import MAX_FILE_BYTES
from gridscope_arc.tasks.parsing import SPLITS, TaskSet, is_task, parse_tasks

_NAMES = (generated.NAME, *datasets.NAMES)
_FORMS = (
    "Give a folder, a file, a list of those, a dict {id: task}, or one of the names "
    f"{', '.join(_NAMES)}."
)
_RECENT_SETS = 8
# By hash, so that building an env does not read again what its config has just been made from.
_recent: dict[str, TaskSet] = {}
_lock = threading.Lock()


def parse_reference(value: Any) -> dict[str, Any]:
    """Load and check the tasks that `value` stands for, and return their reference."""
    if isinstance(value, Mapping) and _is_reference(value):
        kind, source = value["kind"], value["source"]
        tasks = _load(kind, source)
        if tasks.sha256 != value["sha256"]:
            place = " and ".join(source) if kind == "paths" else f"{source!r:.40}"
            raise gs.ConfigError(
                f"The tasks in {place} have changed since this config was made: their hash was "
                f"{value['sha256']:.12} and is now {tasks.sha256:.12}. Restore them, or say where "
                "the old ones are with `tasks=`, which gs.make and gs.load both take."
            )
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


def _is_reference(value: Mapping[Any, Any]) -> bool:
    return set(value) == {"kind", "source", "sha256"} and isinstance(value["sha256"], str)


def _locate(value: Any) -> tuple[str, Any]:
    if value is None:
        return "name", generated.NAME
    if isinstance(value, str) and (value in _NAMES or not os.path.exists(_absolute(value))):
        for name in (value.lower(), f"{value.lower()}/training"):
            if name in _NAMES:
                return "name", name
        raise gs.ConfigError(
            f"There is no file, folder or data set {value!r:.200}. Check the path, or give a name. "
            + gs.suggest(value, _NAMES)
        )
    paths = value if isinstance(value, list | tuple) else [value]
    if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
        raise gs.ConfigError(f"This {type(value).__name__} names no tasks. {_FORMS}")
    return "paths", [_absolute(path) for path in paths]


def _absolute(path: Any) -> str:
    if not os.fspath(path):
        raise gs.ConfigError(f"The path is empty. {_FORMS}")
    return os.path.abspath(os.path.expanduser(os.fsdecode(path)))


def _load(kind: Any, source: Any) -> TaskSet:
    if kind == "name" and source in _NAMES:
        return generated.load() if source == generated.NAME else datasets.load(source)
    if kind == "paths" and isinstance(source, list | tuple) and set(map(type, source)) == {str}:
        return TaskSet(files.read_tasks(source))
    if kind == "inline" and isinstance(data := _decompressed(source), dict):
        return TaskSet(parse_tasks(data))
    raise gs.ConfigError(f"The config's reference to its tasks is damaged. {_FORMS}")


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


def _decompressed(source: Any) -> Any:
    try:
        text = zlib.decompressobj().decompress(base64.b64decode(source), MAX_FILE_BYTES).decode()
        return files.parse_json(text, "the config")
    except (ValueError, TypeError, zlib.error):
        return None

"""ARC-AGI-1 and -2 by name, from the copies in the `arckit` package."""

import functools

import gridscope as gs

from gridscope_arc.tasks.parsing import SPLITS, TaskSet, parse_tasks

_ARCKIT_VERSIONS = {"arc-agi-1": "arcagi", "arc-agi-2": "arcagi2"}
_PARTS = ("training", "evaluation")
NAMES = tuple(f"{dataset}/{part}" for dataset in _ARCKIT_VERSIONS for part in _PARTS)


@functools.cache
def load(name: str) -> TaskSet:
    try:
        import arckit
    except ImportError as error:
        raise gs.ConfigError(
            f"{name} needs the arckit package, which cannot be imported ({error}). Install "
            "gridscope-arc with its `datasets` extra, or `pip install arckit`."
        ) from error
    dataset, _, part = name.partition("/")
    tasks = arckit.load_data(_ARCKIT_VERSIONS[dataset])[_PARTS.index(part)]
    data = {
        task.id: {
            split: [{"input": given, "output": wanted} for given, wanted in getattr(task, split)]
            for split in SPLITS
        }
        for task in sorted(tasks, key=lambda task: task.id)
    }
    return TaskSet(parse_tasks(data, name))

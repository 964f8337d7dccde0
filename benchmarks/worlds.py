"""The envs that are timed, with generated layouts and tasks so that no data set is needed."""

import importlib
import sys
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

CANVAS = 30
_EXAMPLES = Path(__file__).parent.parent / "examples"


def arguments(
    id: str,
    *,
    side: int | None = None,
    agents: int = 2,
    variants: int = 1,
    example: str | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Return the arguments of `gs.make`, with generated kitchens if `side` is given."""
    if side:
        rng = np.random.default_rng(0)
        settings["layouts"] = [kitchen(side, agents, rng) for _ in range(variants)]
    if id == "arc":
        settings["tasks"] = arc_tasks()
    if example:
        settings["plugins"] = _example_plugins(example)
    return {"id": id, **settings}


def kitchen(side: int, agents: int, rng: np.random.Generator) -> list[str]:
    """Return an open square room, with stations along its counters and cooks anywhere."""
    cells = np.full((side, side), "C")
    floor = rng.permutation(list("+" * agents + " " * ((side - 2) ** 2 - agents)))
    cells[1:-1, 1:-1] = floor.reshape(side - 2, side - 2)
    inner = range(1, side - 1)
    edge = [cell for i in inner for cell in ((0, i), (-1, i), (i, 0), (i, -1))]
    for station, place in zip("UOO=@", rng.permutation(len(edge)), strict=False):
        cells[edge[place]] = station
    return ["".join(row) for row in cells]


def arc_tasks(count: int = 32) -> dict[str, Any]:
    """Return tasks of 3x3 to 30x30 cells, in blocks of colour that give a flood fill work."""
    rng = np.random.default_rng(0)

    def pair() -> dict[str, Any]:
        height, width = rng.integers(3, CANVAS + 1, size=2)
        blocks = rng.integers(1, 10, (10, 10)) * (rng.random((10, 10)) < 0.4)
        grid = np.kron(blocks, np.ones((3, 3), int))[:height, :width]
        return {"input": grid.tolist(), "output": (9 - grid[::-1]).tolist()}

    return {f"task{i}": {"train": [pair(), pair(), pair()], "test": [pair()]} for i in range(count)}


def uniform(space: Any, rng: np.random.Generator, shape: tuple[int, ...]) -> Any:
    if isinstance(space, spaces.Tuple):
        return tuple(uniform(part, rng, shape) for part in space)
    return rng.integers(space.start, space.start + space.n, shape, np.int32)


def _example_plugins(name: str) -> list[Any]:
    """Load an example package from its folder, as its own metadata describes it."""
    import tomllib

    project = tomllib.loads((_EXAMPLES / name / "pyproject.toml").read_text())["project"]
    sys.path.append(str(_EXAMPLES / name))
    return [importlib.import_module(path) for path in project["entry-points"]["gridscope"].values()]

"""An episode in characters, and the panels that both it and the picture show."""

import itertools

import gridscope as gs

from gridscope_arc.state import ArcState
from gridscope_arc.tables import Tables


def panels(world: gs.World, state: ArcState) -> dict[str, gs.Array | None]:
    """Return the unpadded grids by title. The target is None where the agent may not see it."""
    task, mode = world.cached(Tables).tasks[state.task_index], world.options["mode"]
    pair = getattr(task, mode)[state.pair_index]
    return {
        "input": pair.input,
        "grid": state.grid[: state.grid_height, : state.grid_width],
        "target": pair.output if mode == "train" else None,
    }


def caption(world: gs.World, state: ArcState) -> tuple[str, str]:
    """Return which pair is played, and how far the episode has come."""
    id, mode = world.cached(Tables).ids[state.task_index], world.options["mode"]
    # An id comes from a file, and must not bring control characters to a terminal.
    id = "".join(char if char.isprintable() else "?" for char in id[:32])
    progress = [f"step {state.time}"]
    if mode == "train":
        progress.append(f"similarity {state.similarity:.2f}")
    if state.terminated[0]:
        progress.append("solved" if state.events["submitted_right"][0] else "submitted")
    return f"{id}, {mode} pair {state.pair_index}", ", ".join(progress)


def text(world: gs.World, state: ArcState) -> str:
    columns = []
    for title, grid in panels(world, state).items():
        if grid is not None:
            lines = [title, *("".join(str(cell or ".") for cell in row) for row in grid.tolist())]
            columns.append((lines, max(map(len, lines))))
    rows = itertools.zip_longest(*(lines for lines, _ in columns), fillvalue="")
    body = (
        "   ".join(part.ljust(width) for part, (_, width) in zip(row, columns, strict=True))
        for row in rows
    )
    return "\n".join([": ".join(caption(world, state)), *(line.rstrip() for line in body)])

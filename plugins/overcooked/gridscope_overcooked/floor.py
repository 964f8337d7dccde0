"""Floor plans as sets of (row, column), for work that is done before an env runs."""

from collections.abc import Iterator, Set

Cell = tuple[int, int]


def beside(cell: Cell) -> tuple[Cell, ...]:
    row, column = cell
    return (row - 1, column), (row + 1, column), (row, column - 1), (row, column + 1)


def walk(floor: Set[Cell], start: Cell) -> Iterator[Cell]:
    """Yield the cells that can be walked to from `start`, the nearest first."""
    found, queue = {start}, [start]
    for cell in queue:
        yield cell
        for near in beside(cell):
            if near in floor and near not in found:
                found.add(near)
                queue.append(near)


def rooms_of(floor: Set[Cell]) -> Iterator[set[Cell]]:
    """Yield the connected parts of the floor, in reading order."""
    seen: set[Cell] = set()
    for cell in sorted(floor):
        if cell not in seen:
            yield (room := set(walk(floor, cell)))
            seen |= room

"""Learning curves, as a table, as a picture and for TensorBoard."""

import contextlib
import csv
import io
import secrets
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import gridscope as gs

COLUMNS = ("steps", "seconds", "episodes", "mean_return")
# These and their tags are spelt as in CleanRL, so that the two can share a chart.
LOSSES = ("policy_loss", "value_loss", "entropy", "approx_kl", "clipfrac")
_TAGS = {"mean_return": "charts/episodic_return"} | {name: f"losses/{name}" for name in LOSSES}
_MOST_KEPT, _MOST_DRAWN = 10_000, 100

Point = dict[str, float]


def extended(curve: tuple[Point, ...], point: Point) -> tuple[Point, ...]:
    """Add a point. A long run's curve is thinned, since every checkpoint holds all of it."""
    return (*(_merged(curve, _MOST_KEPT // 2) if len(curve) >= _MOST_KEPT else curve), point)


def write(folder: Path, curve: Sequence[Point]) -> None:
    writer = csv.DictWriter(text := io.StringIO(), COLUMNS + LOSSES)
    writer.writeheader()
    writer.writerows(curve)
    with gs.atomic_write(folder / "curve.csv", gs.CheckpointError) as file:
        file.write(text.getvalue().encode())


@contextlib.contextmanager
def tensorboard(folder: Path, steps_done: int) -> Iterator[Callable[[Point], None]]:
    """Yield a function that logs a point. Those that a killed run left past its save are voided."""
    from tensorboardX import SummaryWriter

    # The library reads a relative path with a colon as a bucket, and names a file by the second.
    place, suffix = (folder / "tensorboard").absolute(), f".{secrets.token_hex(4)}"
    with SummaryWriter(
        str(place), purge_step=steps_done + 1, flush_secs=5, filename_suffix=suffix
    ) as writer:

        def log(point: Point) -> None:
            for name in _TAGS.keys() & point.keys():
                writer.add_scalar(_TAGS[name], point[name], int(point["steps"]))

        yield log


def read(folder: Path) -> tuple[list[float], list[float]]:
    """Return steps and mean returns. Neighbours are merged, as one update may end few episodes."""
    with (folder / "curve.csv").open(newline="") as file:
        curve = [{name: float(row[name]) for name in COLUMNS} for row in csv.DictReader(file)]
    curve = _merged(curve, _MOST_DRAWN)
    return [point["steps"] for point in curve], [point["mean_return"] for point in curve]


def draw(path: Path, folders: Sequence[Path], random_return: float) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 3.5), layout="constrained")
    axes = figure.add_subplot(xlabel="env steps", ylabel="mean return, without shaping")
    for folder in folders:
        axes.plot(*read(folder), label=folder.name if len(folders) > 1 else "training")
    axes.axhline(random_return, color="grey", linestyle=":", label="random play")
    axes.legend()
    with gs.atomic_write(path, gs.CheckpointError) as file:
        figure.savefig(file, format="png", dpi=150)


def _merged(curve: Sequence[Point], most: int) -> list[Point]:
    size, merged = max(1, -(-len(curve) // most)), []
    for start in range(0, len(curve), size):
        group = curve[start : start + size]
        episodes = sum(point["episodes"] for point in group)
        total = sum(point["episodes"] * point["mean_return"] for point in group)
        merged.append(group[-1] | {"episodes": episodes, "mean_return": total / episodes})
    return merged

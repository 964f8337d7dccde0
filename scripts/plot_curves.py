"""Plot the learning curves of several runs of `gridscope train`, for docs/training.md.

python scripts/plot_curves.py runs/cramped runs/ring runs/recipe_recurrent runs/recipe_plain
"""

import sys
from pathlib import Path

from gridscope_train import curves
from matplotlib.figure import Figure

PICTURE = Path(__file__).parent.parent / "docs" / "images" / "learning.png"
PANELS_IN_A_ROW = 4


def main(folders: list[Path]) -> None:
    """Runs whose names agree up to an underscore share a panel, as do the seeds of one run."""
    groups: dict[str, list[Path]] = {}
    for folder in folders:
        runs = sorted(folder.glob("seed_*")) or [folder]
        groups.setdefault(folder.name.partition("_")[0], []).extend(runs)
    n_rows = -(-len(groups) // PANELS_IN_A_ROW)
    figure = Figure(figsize=(3 * PANELS_IN_A_ROW, 2.5 * n_rows), layout="constrained")
    for place, (title, runs) in enumerate(groups.items(), 1):
        panel = figure.add_subplot(n_rows, PANELS_IN_A_ROW, place, title=title)
        panel.set(xlabel="millions of env steps", ylabel="mean return")
        for run in runs:
            steps, returns = curves.read(run)
            panel.plot([count / 1e6 for count in steps], returns, label=run.name)
        if len(runs) > 1:
            panel.legend()
    figure.savefig(PICTURE, dpi=80)


if __name__ == "__main__":
    main([Path(argument) for argument in sys.argv[1:]])

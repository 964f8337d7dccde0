"""Plot the learning curves of several runs of examples/ippo.py, for docs/performance.md.

python scripts/plot_curves.py runs/cramped0 runs/cramped1 runs/cramped2 runs/rescue
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

PICTURE = Path(__file__).parent.parent / "docs" / "images" / "learning.png"


def main(folders: list[Path]) -> None:
    """Runs whose names differ only in a final number share a panel."""
    groups = list(dict.fromkeys(folder.name.rstrip("0123456789") for folder in folders))
    figure = Figure(figsize=(4.5 * len(groups), 3), layout="constrained")
    panels = dict(zip(groups, figure.subplots(1, len(groups), squeeze=False)[0], strict=True))
    for folder in folders:
        curve = np.genfromtxt(folder / "curve.csv", delimiter=",", names=True)
        panel = panels[folder.name.rstrip("0123456789")]
        panel.plot(curve["seconds"], curve["mean_return"], label=folder.name)
        panel.set(xlabel="seconds, compiling included", ylabel="mean return")
        panel.legend()
    figure.savefig(PICTURE, dpi=90)


if __name__ == "__main__":
    main([Path(argument) for argument in sys.argv[1:]])

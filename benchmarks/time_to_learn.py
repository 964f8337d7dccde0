"""Time `gridscope train` on the cramped room, from nothing cached. Further arguments go to it."""

import csv
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

_GOAL, _SEEDS = 200, 3
_COMMAND = "train overcooked_ai/cramped_room --set old_dynamics=true --steps 1000000"


def _run(seed: int, folder: Path, arguments: list[str]) -> str:
    command = [sys.executable, "-m", "gridscope", *_COMMAND.split(), *arguments]
    nothing_cached = os.environ | {"GRIDSCOPE_CACHE_DIR": "", "CUDA_CACHE_DISABLE": "1"}
    began = time.monotonic()
    subprocess.run(
        [*command, "--seed", str(seed), "--out", str(folder)],
        env=nothing_cached,
        stdout=sys.stderr,
        check=True,
    )
    seconds = time.monotonic() - began
    with (folder / "curve.csv").open(newline="") as file:
        curve = list(csv.DictReader(file))
    good = (point for point in curve if float(point["mean_return"]) >= _GOAL)
    reached = next((f"{point['seconds']} s, {int(point['steps']):,} steps" for point in good), "no")
    return f"| {seed} | {curve[0]['seconds']} s | {reached} | {seconds:.1f} s |"


def main(arguments: list[str]) -> None:
    print(f"| Seed | First episodes | Reached {_GOAL} | The whole command |\n|---|---|---|---|")
    for seed in range(_SEEDS):
        with tempfile.TemporaryDirectory() as folder:
            print(_run(seed, Path(folder, "run"), arguments), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])

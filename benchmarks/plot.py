"""Steps per second against batch size."""

import statistics
from pathlib import Path
from typing import Any

from benchmarks.places import GPU
from benchmarks.ratios import ratio_of
from benchmarks.rows import BATCH, OURS


def plot(results: dict[str, Any], path: Path) -> bool:
    """Draw a line for each entrant that ran at several batch sizes. Tell whether there was one."""
    lines: dict[tuple[str, str], dict[int, list[float]]] = {}
    for result in results["rows"]:
        if (result["name"] == BATCH or result["table"] == GPU) and ratio_of(result):
            name = "overcooked_ai" if result["name"] == BATCH else result["name"]
            for side in (result["ours"], result["other"]):
                line = lines.setdefault((name, side["label"]), {})
                line[side["arguments"]["envs"]] = side["samples"]
    if not lines:
        return False

    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.5, 4.5), layout="constrained")
    axes = figure.subplots()
    rows = list(dict.fromkeys(row for row, _ in lines))
    for (row, entrant), samples in lines.items():
        envs, color = sorted(samples), f"C{rows.index(row)}"
        style = "o-" if entrant == OURS else "s--"
        least, medians, most = (
            [f(samples[n]) for n in envs] for f in (min, statistics.median, max)
        )
        axes.plot(envs, medians, style, color=color, markersize=4, label=f"{row}: {entrant}")
        axes.fill_between(envs, least, most, color=color, alpha=0.15, linewidth=0)
    machine = results["machine"]
    axes.set(xscale="log", yscale="log", xlabel="Envs in the batch", ylabel="Env steps per second")
    sizes = sorted({envs for samples in lines.values() for envs in samples})
    axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
    axes.set_xticks([], minor=True)
    axes.set_title(machine.get("gpu") or f"One core of {machine['processor']}")
    axes.grid(alpha=0.3)
    axes.legend(fontsize="small", loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    figure.savefig(path, dpi=130)
    return True

"""Steps per second against batch size."""

from pathlib import Path
from typing import Any

from benchmarks.places import GPU
from benchmarks.rows import BATCH, OURS, RACES


def plot(results: dict[str, Any], path: Path) -> bool:
    """Draw a line for each entrant that ran at several batch sizes. Tell whether there was one."""
    lines: dict[tuple[str, str], list[dict[str, Any]]] = {}
    for record in (record for heat in results["heats"] for record in heat if "median" in record):
        if record["row"] == BATCH or (record["place"] == GPU and record["row"] in RACES):
            row = "overcooked_ai" if record["row"] == BATCH else record["row"]
            lines.setdefault((row, record["entrant"]), []).append(record)
    if not lines:
        return False

    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.5, 4.5), layout="constrained")
    axes = figure.subplots()
    rows = list(dict.fromkeys(row for row, _ in lines))
    for (row, entrant), records in lines.items():
        records.sort(key=lambda record: record["envs"])
        envs, color = [record["envs"] for record in records], f"C{rows.index(row)}"
        style = "o-" if entrant == OURS else "s--"
        medians = [record["median"] for record in records]
        axes.plot(envs, medians, style, color=color, markersize=4, label=f"{row}: {entrant}")
        least, most = ([end(record["samples"]) for record in records] for end in (min, max))
        axes.fill_between(envs, least, most, color=color, alpha=0.15, linewidth=0)
    machine = results["machine"]
    axes.set(xscale="log", yscale="log", xlabel="Envs in the batch", ylabel="Env steps per second")
    sizes = sorted({record["envs"] for records in lines.values() for record in records})
    axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
    axes.set_xticks([], minor=True)
    axes.set_title(machine.get("gpu") or f"One core of {machine['processor']}")
    axes.grid(alpha=0.3)
    axes.legend(fontsize="small", loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    figure.savefig(path, dpi=130)
    return True

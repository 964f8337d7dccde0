"""A run's results as Markdown."""

from collections.abc import Iterator
from typing import Any

from benchmarks.ratios import TOLERANCE, Ratio, amount_of, differ, paired, ratio_of

Record = dict[str, Any]
Line = dict[str, str]


def markdown(results: Record) -> str:
    tables: dict[str, list[Line]] = {}
    for row in results["rows"]:
        line = _cost if row.get("most") else _case if row["is_study"] else _race
        tables.setdefault(row["table"], []).append(line(row))
    tables["Bytes for one env"] = list(_sizes(results["rows"]))
    tables["Not measured"] = list(_failures(results["rows"]))
    sections = [f"## {title}\n\n{_table(lines)}" for title, lines in tables.items() if lines]
    return "\n\n".join([_introduction(results), *sections]) + "\n"


def comparison(first: Record, second: Record) -> str:
    pairs = paired(first, second)
    if not pairs:
        return "## Two runs\n\nThey share no ratio.\n"
    lines = [
        {
            "Ratio": name,
            "First run": _times(before),
            "Second run": _times(after),
            "Change": f"{after.value / before.value - 1:+.1%}" + " **!**" * differ(before, after),
        }
        for name, (before, after) in pairs.items()
    ]
    count = sum(differ(*pair) for pair in pairs.values())
    verdict = f"**The runs disagree**: {count}" if count else "The runs agree: none"
    unlike = [
        key
        for key in ("processor", "cores", "gpu", "versions", "commit")
        if first["machine"].get(key) != second["machine"].get(key)
    ]
    note = f" They were not taken with the same {', '.join(unlike)}." if unlike else ""
    return (
        f"## Two runs\n\n{verdict} of {len(pairs)} ratios differ by more than {TOLERANCE:.0%}."
        f"{note}\n\n{_table(lines)}\n"
    )


def _introduction(results: Record) -> str:
    machine = results["machine"]
    versions = ", ".join(f"{name} {v}" for name, v in machine["versions"].items() if v)
    card = f" GPU: {machine['gpu']}." if "gpu" in machine else ""
    warning = "\n\n**A quick run: its figures mean nothing.**" if results["quick"] else ""
    return (
        f"# Benchmarks\n\n{machine['cores']} cores of {machine['processor']}, with a load of "
        f"{machine['load_at_start']} at the start.{card} {versions}.\n\nRates are env steps per "
        "second, on one core unless stated. A ratio says how many times as fast gridscope is. It "
        f"is the middle of the calm ones of {results['rounds']} rounds, with its 95% interval. "
        f"`benchmarks/README.md` gives the method.{warning}"
    )


def _race(row: Record) -> Line:
    ratio, floor = ratio_of(row), row["floor"]
    verdict = ratio and floor and (": met" if ratio.value >= floor else ": **missed**")
    return {
        "Work": row["title"],
        "Against": row["other"]["label"],
        "Ours": _amount(row, row["ours"]),
        "Theirs": _amount(row, row["other"]),
        "Ratio": _times(ratio),
        "Floor": f"{floor}x{verdict or ''}" if floor else "",
        "Aim": f"{row['aim']}x" if row["aim"] else "",
    }


def _case(row: Record) -> Line:
    ours = row["ours"]
    return {
        "Case": row["title"],
        "Envs": f"{ours['arguments'].get('envs', 1):,}",
        "Rate": _amount(row, ours),
        "To the first": "1x" if ours == row["other"] else _times(ratio_of(row)),
        "State bytes": _bytes(ours, "state"),
        "Observation bytes": _bytes(ours, "obs"),
    }


def _cost(row: Record) -> Line:
    ratio, most = ratio_of(row), row["most"]
    cost = ratio and ratio._replace(value=1 / ratio.value)
    verdict = cost and (": met" if cost.value <= most else ": **missed**")
    return {
        "Work": row["title"],
        "Bound": row["other"]["label"],
        "Rate": _amount(row, row["ours"]),
        "The bound's rate": _amount(row, row["other"]),
        "Cost": _times(cost),
        "At most": f"{most}x{verdict or ''}",
    }


def _sizes(rows: list[Record]) -> Iterator[Line]:
    seen = set()
    for row in rows:
        ours, other = row["ours"], row["other"]
        is_scan = all("library" in side["arguments"] for side in (ours, other))
        key = str([side["arguments"].get("settings") for side in (ours, other)])
        if is_scan and "state_bytes" in ours and not row["is_study"] and key not in seen:
            seen.add(key)
            yield {
                "Work": row["title"],
                "Against": other["label"],
                "Our state": _bytes(ours, "state"),
                "Their state": _bytes(other, "state"),
                "Our observations": _bytes(ours, "obs"),
                "Their observations": _bytes(other, "obs"),
            }


def _failures(rows: list[Record]) -> Iterator[Line]:
    for row in rows:
        for side in (side for side in (row["ours"], row["other"]) if "error" in side):
            reason = side["error"].replace("|", "/")
            yield {"Row": f"{row['name']}: {row['title']}", "Of": side["label"], "Reason": reason}


def _amount(row: Record, side: Record) -> str:
    if "error" in side or not side["samples"]:
        return "not measured"
    value = amount_of(row, side)
    if side["unit"] == "s":
        return f"{value:.2f} s"
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if value >= size * 0.9995:
            return f"{value / size:.3g}{suffix}"
    return f"{value:.3g}"


def _bytes(side: Record, part: str) -> str:
    return f"{side[f'{part}_bytes']:,}" if f"{part}_bytes" in side else ""


def _times(ratio: Ratio | None) -> str:
    if ratio is None:
        return ""
    value = f"{ratio.value:,.0f}" if ratio.value >= 100 else f"{ratio.value:.3g}"
    return f"{value}x ±{ratio.margin:.0%}"


def _table(lines: list[Line]) -> str:
    columns = [column for column in lines[0] if any(line[column] for line in lines)]
    cells = [columns, ["---"] * len(columns), *([line[c] for c in columns] for line in lines)]
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)

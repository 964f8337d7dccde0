"""A run's results as Markdown."""

from collections.abc import Iterator, Sequence
from typing import Any

from benchmarks.places import ALL_CORES, GPU, ONE_CORE
from benchmarks.rows import BATCH, OURS, RACES, STUDIES, sharded_label

TOLERANCE = 0.10

Record = dict[str, Any]


def markdown(results: dict[str, Any], earlier: dict[str, Any] | None = None) -> str:
    heats = results["heats"]
    sections = [
        _introduction(results),
        _section("One core", _one_core(heats)),
        _section("All cores", _all_cores(heats)),
        _section("GPU", _by_batch(heats, GPU, tuple(RACES))),
        _section("Bytes per env", _sizes(heats)),
        _section("Batch size, one core", _by_batch(heats, ONE_CORE, (BATCH,))),
        *(_section(title, _study(heats, row)) for row, (title, _) in STUDIES.items()),
        _section("Not measured", _failures(results)),
        _agreement(results, earlier) if earlier else "",
    ]
    return "\n\n".join(section for section in sections if section) + "\n"


def figure(record: Record) -> str:
    """Return the median, and in brackets the range of the samples as a share of it."""
    if "error" in record:
        return "not measured"
    return f"{_amount(record)} ({record['spread']:.0%})"


def advantage(record: Record, other: Record) -> float | None:
    """Return how many times as fast as `other` it is."""
    if "error" in record or "error" in other:
        return None
    ratio = record["median"] / other["median"]
    return 1 / ratio if record["unit"] == "s" else ratio


def name_of(record: Record) -> str:
    return "{row}, {entrant}, {place}, batch of {envs:,}".format(**record)


def _introduction(results: dict[str, Any]) -> str:
    machine, method = results["machine"], results["method"]
    versions = ", ".join(f"{name} {v}" for name, v in machine["versions"].items() if v)
    card = f" GPU: {machine['gpu']}." if "gpu" in machine else ""
    warning = "\n\n**A quick run: its figures mean nothing.**" if method["quick"] else ""
    return (
        f"# Benchmarks\n\n{machine['cores']} cores of {machine['processor']}, with a load of "
        f"{machine['load_at_start']} at the start.{card} {versions}.\n\nFigures are env steps per "
        f"second unless a unit is given. Each is the median of {method['runs']} runs taken in "
        "turns. In brackets is the spread: the range of those "
        f"runs as a share of the median.{warning}"
    )


def _chosen(heats: list[list[Record]], place: str, rows: Sequence[str]) -> list[list[Record]]:
    return [heat for heat in heats if heat[0]["place"] == place and heat[0]["row"] in rows]


def _one_core(heats: list[list[Record]]) -> Iterator[dict[str, str]]:
    for ours, peer in _chosen(heats, ONE_CORE, tuple(RACES)):
        race, ratio = RACES[ours["row"]], advantage(ours, peer)
        yield {
            "Work": race.title,
            "Peer": peer["entrant"],
            OURS: figure(ours),
            "The peer": figure(peer),
            "Ratio": _times(ratio),
            "Target": _verdict(ratio, race.target),
        }


def _all_cores(heats: list[list[Record]]) -> Iterator[dict[str, str]]:
    for ours, peer, *sharded in _chosen(heats, ALL_CORES, tuple(RACES)):
        race = RACES[ours["row"]]
        ratio = advantage(sharded[0] if sharded else ours, peer)
        yield {
            "Work": race.title,
            OURS: figure(ours),
            sharded_label(OURS): figure(sharded[0]) if sharded else "",
            "The peer": figure(peer),
            sharded_label("The peer"): figure(sharded[1]) if sharded else "",
            "Ours sharded, to the peer": _times(ratio) if sharded else "",
            "Both sharded": _times(advantage(*sharded)) if sharded else "",
            "Neither": _times(advantage(ours, peer)),
            "Target, ours sharded": _verdict(ratio, race.sharded_target),
        }


def _by_batch(
    heats: list[list[Record]], place: str, rows: Sequence[str]
) -> Iterator[dict[str, str]]:
    for ours, peer in sorted(_chosen(heats, place, rows), key=lambda h: rows.index(h[0]["row"])):
        yield {
            "Work": RACES.get(ours["row"], RACES["overcooked_ai"]).title,
            "Envs": f"{ours['envs']:,}",
            OURS: figure(ours),
            "ns per env step": f"{1e9 / ours['median']:,.1f}" if "median" in ours else "",
            "Peer": peer["entrant"],
            "The peer": figure(peer),
            "Ratio": _times(advantage(ours, peer)),
        }


def _sizes(heats: list[list[Record]]) -> Iterator[dict[str, str]]:
    pairs = {
        heat[0]["row"]: heat[:2]
        for heat in heats
        if heat[0]["row"] in RACES and all("state_bytes" in record for record in heat[:2])
    }
    for row, (ours, peer) in pairs.items():
        ratio = peer["state_bytes"] / ours["state_bytes"]
        yield {
            "Work": RACES[row].title,
            "Our state": f"{ours['state_bytes']:,}",
            "The peer's": f"{peer['state_bytes']:,}",
            "Ratio": _times(ratio),
            "Target": _verdict(ratio, RACES[row].state_target),
            "Our observations": f"{ours['obs_bytes']:,}",
            "The peer's observations": f"{peer['obs_bytes']:,}",
        }


def _study(heats: list[list[Record]], row: str) -> Iterator[dict[str, str]]:
    for heat in (heat for heat in heats if heat[0]["row"] == row):
        for record in heat:
            is_scan = "compile_seconds" in record
            yield {
                "Case": record["entrant"],
                "On": record["place"],
                "Envs": f"{record['envs']:,}",
                "Steps/s": figure(record),
                "Ratio": _times(advantage(record, heat[0])),
                "Compile": f"{record['compile_seconds']:.1f} s" if is_scan else "",
                "State bytes": f"{record['state_bytes']:,}" if is_scan else "",
                "Observation bytes": f"{record['obs_bytes']:,}" if is_scan else "",
            }


def _records(results: dict[str, Any]) -> dict[str, Record]:
    return {name_of(record): record for heat in results["heats"] for record in heat}


def _failures(results: dict[str, Any]) -> Iterator[dict[str, str]]:
    for name, record in _records(results).items():
        if "error" in record:
            yield {"Measurement": name, "Reason": record["error"].replace("|", "/")}


def _agreement(results: dict[str, Any], earlier: dict[str, Any]) -> str:
    now, before = _records(results), _records(earlier)
    changes = {
        name: now[name]["median"] / before[name]["median"] - 1
        for name in now
        if "median" in now[name] and "median" in before.get(name, {})
    }
    if not changes:
        return "## Against the earlier run\n\nThe two runs share no measurement."
    differing = [
        {
            "Measurement": name,
            "Earlier": _amount(before[name]),
            "Now": _amount(now[name]),
            "Change": f"{change:+.0%}",
        }
        for name, change in changes.items()
        if abs(change) > TOLERANCE
    ]
    if differing:
        verdict = (
            f"**The runs disagree**: {len(differing)} of {len(changes)} figures differ by more"
        )
    else:
        verdict = f"The runs agree: none of {len(changes)} figures differs by more"
    unlike = [
        key
        for key in ("processor", "cores", "gpu", "versions", "commit")
        if results["machine"].get(key) != earlier["machine"].get(key)
    ]
    note = f" They were not taken with the same {', '.join(unlike)}." if unlike else ""
    text = f"## Against the earlier run\n\n{verdict} than {TOLERANCE:.0%}.{note}"
    return f"{text}\n\n{_table(differing)}" if differing else text


def _amount(record: Record) -> str:
    value = record["median"]
    if record["unit"] == "s":
        return f"{value:.2f} s"
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if value >= size * 0.9995:
            return f"{value / size:.3g}{suffix}"
    return f"{value:.3g}"


def _times(ratio: float | None) -> str:
    if ratio is None:
        return ""
    return f"{ratio:,.0f}x" if ratio >= 100 else f"{ratio:.3g}x"


def _verdict(ratio: float | None, target: float | None) -> str:
    if target is None:
        return ""
    return f"{target}x" + ("" if ratio is None else ": met" if ratio >= target else ": **missed**")


def _section(title: str, lines: Iterator[dict[str, str]]) -> str:
    rows = list(lines)
    return f"## {title}\n\n{_table(rows)}" if rows else ""


def _table(rows: list[dict[str, str]]) -> str:
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(list(row.values()) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)

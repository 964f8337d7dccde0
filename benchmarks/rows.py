"""What is measured: the race against the peers, and gridscope's own scaling."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from benchmarks.places import ALL_CORES, GPU, ONE_CORE

OURS = "gridscope"


@dataclass(frozen=True)
class Entrant:
    """`builder` names a function of this package that returns a `Task`, given `arguments`."""

    label: str
    builder: str
    arguments: dict[str, Any] = field(default_factory=dict)
    own_environment: bool = False

    def but(self, label: str | None = None, **arguments: Any) -> "Entrant":
        return replace(self, label=label or self.label, arguments=self.arguments | arguments)

    @property
    def is_scan(self) -> bool:
        return self.builder.startswith("scans.")


@dataclass(frozen=True)
class Heat:
    """Entrants that are timed in turns."""

    row: str
    place: str
    entrants: Sequence[Entrant]


@dataclass(frozen=True)
class Race:
    """Targets are ratios to the peer: of speed, and of the peer's state size to ours."""

    title: str
    ours: Entrant
    peer: Entrant
    target: float
    sharded_target: float | None = None
    state_target: float | None = None


def scan(label: str, library: str = OURS, *, envs: int = 1024, **settings: Any) -> Entrant:
    arguments = {"library": library, "settings": settings, "envs": envs, "steps": 100}
    return Entrant(label, "scans.throughput", arguments | {"sharded": False})


def loop(label: str, builder: str, *, steps: int = 200, **arguments: Any) -> Entrant:
    return Entrant(label, f"loops.{builder}", {"steps": steps, **arguments})


_KITCHEN: dict[str, Any] = {"id": "overcooked/cramped_room"}
_CLASSIC: dict[str, Any] = {"id": "overcooked_ai/cramped_room", "old_dynamics": True}
_COGRID_KITCHEN = "Overcooked-CrampedRoom-V0"
_COGRID = scan("CoGrid", "cogrid", id=_COGRID_KITCHEN)
_JAXMARL = scan("JaxMARL", "jaxmarl", id="overcooked")

RACES = {
    "overcooked": Race(
        "`overcooked`, 443 values to CoGrid's 892", scan(OURS, **_KITCHEN), _COGRID, 4
    ),
    "overcooked_892": Race(
        "`overcooked`, CoGrid's 892 values", scan(OURS, **_KITCHEN, features=["cogrid"]), _COGRID, 3
    ),
    "overcooked_ai": Race(
        "`overcooked_ai`", scan(OURS, **_CLASSIC), _JAXMARL, 3, sharded_target=4, state_target=2
    ),
    "overcooked_v2": Race(
        "`overcooked_v2`",
        scan(OURS, id="overcooked_v2/cramped_room"),
        scan("JaxMARL", "jaxmarl", id="overcooked_v2"),
        3,
    ),
    "arc": Race(
        "`arc`, bbox actions, 30x30",
        scan(OURS, id="arc", selection_format="bbox"),
        scan("JaxARC", "jaxarc"),
        10,
        state_target=5,
    ),
    "numpy_pettingzoo": Race(
        "`overcooked`, NumPy, one env, PettingZoo",
        loop(OURS, "gridscope_pettingzoo", **_KITCHEN),
        loop("CoGrid", "cogrid_pettingzoo", id=_COGRID_KITCHEN),
        15,
    ),
    "numpy_overcooked_ai": Race(
        "`overcooked_ai`, NumPy, one env",
        loop(OURS, "gridscope", **_CLASSIC),
        replace(
            loop("Overcooked-AI", "overcooked_ai", layout="cramped_room"), own_environment=True
        ),
        1,
    ),
    "compile": Race(
        "Compile time, `overcooked_ai`",
        replace(scan(OURS, **_CLASSIC), builder="scans.compilation"),
        replace(_JAXMARL, builder="scans.compilation"),
        2,
    ),
}

_SIDES = (8, 16, 32, 64)
_SMALL_OBSERVATION = ["agent_pos", "agent_dir", "can_move_direction", "inventory"]

# Each study is a title and its entrants. Ratios are to the first entrant.
STUDIES: dict[str, tuple[str, list[Entrant]]] = {
    "jit": (
        "Compiled against eager JAX, `overcooked`",
        [
            loop("eager", "gridscope", steps=5, backend="jax", **_KITCHEN),
            loop("jit, a call for each step", "gridscope", backend="jax", jit=True, **_KITCHEN),
            scan("jit, scanned", envs=1, **_KITCHEN),
        ],
    ),
    "vmap": (
        "A JAX batch against one NumPy env, `overcooked`",
        [loop("NumPy", "gridscope", **_KITCHEN), scan("JAX", **_KITCHEN)],
    ),
    "checks": (
        "The cost of the action checks, `overcooked_ai`",
        [scan("checks off", checks=False, **_CLASSIC), scan("checks on", **_CLASSIC)],
    ),
    "grid": (
        "Grid size, `overcooked`, observing the whole map",
        [scan(f"{n}x{n}", envs=128, id="overcooked", side=n) for n in _SIDES],
    ),
    "grid_rules": (
        "Grid size, `overcooked`, observing 11 values",
        [
            scan(f"{n}x{n}", envs=128, id="overcooked", side=n, features=_SMALL_OBSERVATION)
            for n in (_SIDES[0], _SIDES[-1])
        ],
    ),
    "agents": (
        "Agents, `overcooked` on 12x12",
        [
            scan(f"{n} agents", envs=128, id="overcooked", side=12, agents=n)
            for n in (2, 4, 8, 16, 32)
        ],
    ),
    "layouts": (
        "Layouts in one env, `overcooked` on 8x8",
        [
            scan("1 layout", id="overcooked", side=8),
            scan("1,000 layouts", id="overcooked", side=8, variants=1000),
        ],
    ),
    "domains": (
        "Other plugins, with their defaults",
        [
            scan("`overcooked`", **_KITCHEN),
            scan("`search_rescue`", id="search_rescue"),
            scan("`goal_seeking` (an example)", id="goal_seeking", example="goal_seeking"),
        ],
    ),
}

BATCH = "batch"
ROWS = (*RACES, BATCH, *STUDIES)
GROUPS = {"race": tuple(RACES), "scaling": (BATCH, *STUDIES), "all": ROWS}
CPU_BATCHES = (1, 16, 256, 1024, 4096, 16384)
GPU_BATCHES = (1024, 16384, 262144)


def sharded_label(label: str) -> str:
    return f"{label}, sharded"


def cpu_heats(batches: Sequence[int]) -> Iterator[Heat]:
    for row, race in RACES.items():
        yield Heat(row, ONE_CORE, (race.ours, race.peer))
    for row, race in RACES.items():
        if race.ours.is_scan:
            pair = [race.ours, race.peer]
            if row != "compile":
                pair += [each.but(sharded_label(each.label), sharded=True) for each in pair]
            yield Heat(row, ALL_CORES, pair)
    for envs in batches:
        race = RACES["overcooked_ai"]
        yield Heat(BATCH, ONE_CORE, (race.ours.but(envs=envs), race.peer.but(envs=envs)))
    for row, (_, entrants) in STUDIES.items():
        yield Heat(row, ONE_CORE, entrants)


def gpu_heats(batches: Sequence[int]) -> Iterator[Heat]:
    """The slowest peer comes last, so that a time limit takes the least away."""
    for rows in (("overcooked_ai", "overcooked", "overcooked_892", "overcooked_v2"), ("arc",)):
        for envs in batches:
            for row in rows:
                pair = RACES[row].ours, RACES[row].peer
                yield Heat(row, GPU, [each.but(envs=envs) for each in pair])
                if row == "overcooked_ai":
                    yield Heat("checks", GPU, [e.but(envs=envs) for e in STUDIES["checks"][1]])

"""What is measured. Every row is a ratio between two entrants that are timed in turns."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from benchmarks.places import ALL_CORES, GPU, Place

OURS = "gridscope"


@dataclass(frozen=True)
class Entrant:
    """`builder` names a function of this package that returns a `Task`, given `arguments`."""

    label: str
    builder: str
    arguments: dict[str, Any]
    place: Place = field(default_factory=Place)

    def but(self, label: str | None = None, **arguments: Any) -> "Entrant":
        return replace(self, label=label or self.label, arguments=self.arguments | arguments)

    def at(self, **place: Any) -> "Entrant":
        return replace(self, place=replace(self.place, **place))

    @property
    def is_cold_start(self) -> bool:
        return self.builder.startswith("starts.")


@dataclass(frozen=True)
class Row:
    """How many times as fast as `other` the entrant `ours` is.

    Attributes:
        name: what `--rows` calls it. Several rows may share one.
        floor, aim: the ratios that the project must keep, and would like to reach.
        most: for the cost of a feature, how many times as long `ours` may take.
        compares_best_turns: for sides that use different numbers of cores. A shared machine
            often gives two cores the work of little more than one, and only one side would pay.
    """

    name: str
    title: str
    ours: Entrant
    other: Entrant
    floor: float | None = None
    aim: float | None = None
    compares_best_turns: bool = False
    most: float | None = None


@dataclass(frozen=True)
class Table:
    """Rows that are printed together. Those of a study compare gridscope with itself.

    Attributes:
        turns: how many each entrant has in a round. Work that is bound by memory, or needs
            several cores, varies more from turn to turn.
    """

    group: str
    title: str
    rows: Sequence[Row]
    is_study: bool = False
    turns: int = 1


def scan(
    label: str, library: str, *, envs: int = 1024, steps: int = 25, **settings: Any
) -> Entrant:
    arguments = {"library": library, "settings": settings, "envs": envs, "steps": steps}
    return Entrant(label, "scans.throughput", arguments, Place(process=f"{library} scans"))


def loop(label: str, builder: str, *, steps: int, **arguments: Any) -> Entrant:
    process = OURS if builder.startswith(OURS) else builder
    # A short Python loop can be a tenth slower for the whole life of one process.
    place = Place(process=process, is_renewed=True)
    return Entrant(label, f"loops.{builder}", {"steps": steps, **arguments}, place)


def vector(envs: int, backend: str = "native", *, steps: int = 400, **arguments: Any) -> Entrant:
    """By default a turn is whole episodes of `overcooked_ai`, so that each pays for restarts."""
    return loop(OURS, "gridscope_vector", steps=steps, envs=envs, backend=backend, **arguments)


def sharded(entrant: Entrant) -> Entrant:
    return entrant.but(f"{entrant.label}, sharded", sharded=True).at(hardware=ALL_CORES)


_KITCHEN: dict[str, Any] = {"id": "overcooked/cramped_room"}
_CLASSIC: dict[str, Any] = {"id": "overcooked_ai/cramped_room", "old_dynamics": True}
_FORAGING, _WAREHOUSE = "foraging/8x8-2p-2f-coop", "warehouse/tiny-4ag"
_RELEASED: dict[str, dict[str, Any]] = {
    "overcooked_ai": _CLASSIC,
    "overcooked_v2": {"id": "overcooked_v2/cramped_room"},
    "overcooked": _KITCHEN,
    "search_rescue": {"id": "search_rescue"},
    "arc": {"id": "arc", "selection_format": "bbox"},
}
_SCANS = {name: scan(OURS, OURS, **settings) for name, settings in _RELEASED.items()}

_COGRID_KITCHEN = "Overcooked-CrampedRoom-V0"
_COGRID = scan("CoGrid", "cogrid", steps=10, id=_COGRID_KITCHEN)
_COGRID_NUMPY = loop("CoGrid", "cogrid_pettingzoo", steps=10, id=_COGRID_KITCHEN)
_JAXMARL = scan("JaxMARL", "jaxmarl", id="overcooked")

_SCAN_ROWS = (
    Row("overcooked_ai", "`overcooked_ai`", _SCANS["overcooked_ai"], _JAXMARL, 3, 10),
    Row(
        "overcooked_v2",
        "`overcooked_v2`",
        _SCANS["overcooked_v2"],
        scan("JaxMARL", "jaxmarl", id="overcooked_v2"),
        3,
        10,
    ),
    Row("overcooked", "`overcooked`, 443 values to CoGrid's 892", _SCANS["overcooked"], _COGRID, 4),
    Row(
        "overcooked_892",
        "`overcooked`, CoGrid's 892 values",
        scan(OURS, OURS, **_KITCHEN, features=["cogrid"]),
        _COGRID,
        3,
    ),
    Row("arc", "`arc`, bbox actions, 30x30", _SCANS["arc"], scan("JaxARC", "jaxarc", steps=2), 10),
    Row(
        "foraging",
        f"`{_FORAGING}`",
        scan(OURS, OURS, id=_FORAGING, scattered=True),
        scan("Jumanji", "jumanji", id="foraging"),
        4,
        10,
    ),
    Row(
        "warehouse",
        f"`{_WAREHOUSE}`",
        scan(OURS, OURS, id=_WAREHOUSE, scattered=True),
        scan("Jumanji", "jumanji", steps=2, id="warehouse"),
        40,
        100,
    ),
)


_CIRCUIT = Row(
    "counter_circuit",
    "`overcooked_v1/counter_circuit`",
    scan(OURS, OURS, id="overcooked_v1/counter_circuit"),
    scan("JaxMARL", "jaxmarl", steps=10, id="overcooked", layout="counter_circuit"),
)


def _as_kernel(entrant: Entrant) -> Entrant:
    # Calling a compiled scan that can raise takes as long as three of these steps.
    settings = entrant.arguments["settings"] | {"backend": "native"}
    return entrant.but(settings=settings, steps=100)


def _kernel_rows() -> Iterator[Row]:
    def row(name: str, race: Row, floor: float, aim: float) -> Row:
        ours = _as_kernel(race.ours)
        return Row(f"kernel_{name}", f"{race.title}, native", ours, race.other, floor, aim)

    races = {race.name: race for race in _SCAN_ROWS}
    yield row("cramped_room", races["overcooked_ai"], 8, 20)
    yield row("counter_circuit", _CIRCUIT, 5, 15)
    yield row("arc", races["arc"], 100, 200)
    yield row("foraging", races["foraging"], 12, 25)


def _pettingzoo_rows() -> Iterator[Row]:
    def ours(id: str, backend: str = "native") -> Entrant:
        steps = 100 if backend == "numpy" else 1000
        return loop(OURS, "gridscope_pettingzoo", steps=steps, id=id, backend=backend)

    def original(package: str, id: str) -> Entrant:
        return loop(package, "gymnasium_peer", steps=50, id=f"{package}:{id}")

    kitchen = _KITCHEN["id"]
    yield Row("native_pettingzoo", "`overcooked`, native", ours(kitchen), _COGRID_NUMPY, 150, 300)
    yield Row("numpy_pettingzoo", "`overcooked`, NumPy", ours(kitchen, "numpy"), _COGRID_NUMPY, 15)
    peer = original("lbforaging", "Foraging-8x8-2p-2f-coop-v3")
    yield Row("native_foraging", f"`{_FORAGING}`, native", ours(_FORAGING), peer, 10, 20)
    yield Row("default_foraging", f"`{_FORAGING}`, default", ours(_FORAGING, "auto"), peer, 8, 20)
    pair = ours("warehouse/tiny-2ag", "auto"), original("rware", "rware-tiny-2ag-v2")
    yield Row("default_warehouse", "`warehouse/tiny-2ag`, default", *pair, 20, 50)
    peer = original("rware", "rware-tiny-4ag-v2")
    yield Row("native_warehouse", f"`{_WAREHOUSE}`, native", ours(_WAREHOUSE), peer, 40, 100)
    yield Row(
        "numpy_overcooked_ai",
        "`overcooked_ai`, NumPy, `env.step`",
        loop(OURS, "gridscope", steps=100, **_CLASSIC),
        loop("Overcooked-AI", "overcooked_ai", steps=100, layout="cramped_room").at(
            own_environment="overcooked-ai"
        ),
    )


def _vector_rows() -> Iterator[Row]:
    for envs, floor, aim in ((1, 0.5, 1), (8, 1, 4), (64, 10, 15), (1024, 14, 20)):
        title = f"native, {envs:,} env{'s' * (envs > 1)}"
        yield Row("native_vector", title, vector(envs, **_CLASSIC), _JAXMARL, floor, aim)
        views, aim = vector(envs, copy=False, **_CLASSIC), 0.8 if envs == 1 else None
        yield Row("native_views", f"{title}, `copy=False`", views, _JAXMARL, aim=aim)
    yield Row("jax_vector", "JAX, 1,024 envs", vector(1024, "jax", **_CLASSIC), _JAXMARL, 2, 5)


def _pathfinding_rows() -> Iterator[Row]:
    """A turn is one whole episode, so both sides pay for a new random map."""
    for agents, side, envs in ((64, 32, 8), (256, 64, 2)):
        game: dict[str, Any] = {"steps": 64, "num_agents": agents, "size": side}
        peer = loop("POGEMA", "pogema", **game).at(own_environment="pogema")
        for count in (1, envs):
            title = f"{agents} agents on {side}x{side}, {count} env{'s' * (count > 1)}"
            yield Row("pathfinding", title, vector(count, id="pathfinding", **game), peer, 60, 130)


def _start_rows() -> Iterator[Row]:
    def compiling(entrant: Entrant) -> Entrant:
        process = f"{entrant.label} compiling"
        return replace(entrant, builder="starts.scan").but(steps=100).at(process=process)

    first_step = Entrant(OURS, "starts.native_step", _CLASSIC, Place(process="first step"))
    peer = compiling(_JAXMARL)
    yield Row("first_step", "`gs.make` to the first native step", first_step, peer, 3, 10)
    yield Row("compile", "Compiling our scan", compiling(_SCANS["overcooked_ai"]), peer, 2)


def _threaded_rows() -> Iterator[Row]:
    one, two = (vector(1024, threads=n, **_CLASSIC).at(hardware=ALL_CORES) for n in (1, 2))
    title, peer = "`overcooked_ai`, native vector env, `threads=2`", sharded(_JAXMARL)
    one = one.but("gridscope, `threads=1`")
    yield Row("threads", f"{title}, against one thread", two, one, compares_best_turns=True)
    yield Row("threads", title, two, peer)
    yield Row("sharded", "`overcooked_ai`, JAX scan", sharded(_SCANS["overcooked_ai"]), peer)


def _study(group: str, name: str, title: str, cases: dict[str, Entrant]) -> Table:
    first = next(iter(cases.values()))
    return Table(group, title, [Row(name, case, each, first) for case, each in cases.items()], True)


def _size_studies() -> Iterator[Table]:
    maps = {f"{n}x{n}": {"side": n} for n in (8, 16, 32, 64)}
    teams = {f"{n} agents": {"side": 12, "agents": n} for n in (2, 8, 32)}
    for name, title, cases in (
        ("grid", "Map size, `overcooked`, observing the whole map", maps),
        ("agents", "Team size, `overcooked` on 12x12", teams),
    ):
        shared: dict[str, Any] = {"envs": 128, "steps": 25, "id": "overcooked"}
        native = {
            case: vector(**shared, **settings).at(process=f"native {name}")
            for case, settings in cases.items()
        }
        yield replace(_study("scaling", name, f"{title}: the native vector env", native), turns=3)
        scans = {
            case: scan(OURS, OURS, **shared, **settings).at(process=name)
            for case, settings in cases.items()
        }
        yield replace(_study("scaling", name, f"{title}: a JAX scan", scans), turns=3)


def _batch_rows(name: str, row: Row, batches: Sequence[int]) -> Iterator[Row]:
    for envs in batches:
        pair = (each.but(envs=envs) for each in (row.ours, row.other))
        yield Row(name, f"{row.title}, {envs:,} envs", *pair)


def _checks(envs: int) -> dict[str, Entrant]:
    return {
        f"checks {word}, {envs:,} envs": scan(OURS, OURS, envs=envs, checks=checks, **_CLASSIC)
        for word, checks in (("off", False), ("on", True))
    }


def _further_tables(batches: Sequence[int]) -> Iterator[Table]:
    others = [Row("sharded_others", r.title, sharded(r.ours), sharded(r.other)) for r in _SCAN_ROWS]
    yield Table("more", "All cores, the other scans", others[1:])
    yield Table("more", "Batch size", [*_batch_rows(BATCH, _SCAN_ROWS[0], batches)])
    few = ["agent_pos", "agent_dir", "can_move_direction", "inventory"]
    studies = {
        ("jit", "One `overcooked` env"): {
            "NumPy": loop(OURS, "gridscope", steps=100, **_KITCHEN),
            "eager JAX": loop(OURS, "gridscope", steps=2, backend="jax", **_KITCHEN),
            "jit, a call for each step": loop(
                OURS, "gridscope", steps=100, backend="jax", jit=True, **_KITCHEN
            ),
            "jit, scanned": scan(OURS, OURS, envs=1, steps=100, **_KITCHEN),
            "native": loop(OURS, "gridscope", steps=100, backend="native", **_KITCHEN),
        },
        ("checks", "The action checks, `overcooked_ai`"): _checks(1024),
        ("grid_rules", "Map size, `overcooked`, observing 11 values"): {
            f"{n}x{n}": scan(OURS, OURS, envs=128, id="overcooked", side=n, features=few)
            for n in (8, 64)
        },
        ("layouts", "Layouts in one env, `overcooked` on 8x8"): {
            "1 layout": scan(OURS, OURS, id="overcooked", side=8),
            "1,000 layouts": scan(OURS, OURS, id="overcooked", side=8, variants=1000),
        },
        ("goal_seeking", "An outside plugin, as a JAX scan"): {
            "`overcooked`": _SCANS["overcooked"],
            "`goal_seeking`": scan(OURS, OURS, id="goal_seeking", example="goal_seeking"),
        },
    }
    for (name, title), cases in studies.items():
        yield _study("more", name, title, cases)


BATCH, CHECKOUT = "batch", "checkout"
_WITHOUT_JAX_PEERS = ("search_rescue", "pathfinding")
_MOST_SHARING = 16384
USUAL_GROUPS = ("race", "scaling")
CPU_BATCHES = (1, 16, 256, 1024, 4096, 16384)
GPU_BATCHES = (64, 1024, 16384, 262144)


def cpu_tables(batches: Sequence[int] = CPU_BATCHES) -> Iterator[Table]:
    yield Table("race", "One env from Python, through PettingZoo", [*_pettingzoo_rows()])
    title = "The vector env of `overcooked_ai` from Python, against JaxMARL's scan of 1,024 envs"
    yield Table("race", title, [*_vector_rows()])
    yield Table("race", "A JAX scan of 1,024 envs", _SCAN_ROWS)
    yield Table("race", "The native vector env of `pathfinding`", [*_pathfinding_rows()])
    yield Table("race", "A JAX scan of 1,024 envs, as the native kernel", [*_kernel_rows()])
    yield Table("race", "From nothing cached, against JaxMARL compiling its scan", [*_start_rows()])
    yield Table("race", "All cores, 1,024 envs", [*_threaded_rows()], turns=2)
    domains = {f"`{name}`": _SCANS[name] for name in ("overcooked", "search_rescue")}
    yield _study("scaling", "domains", "A scope with no peer, as a JAX scan", domains)
    yield from _size_studies()
    yield from _further_tables(batches)


def checkout_tables(checkout: Path) -> Iterator[Table]:
    """Race five scopes against themselves in another checkout."""

    def table(name: str, title: str, entrants: dict[str, Entrant]) -> Table:
        rows = [
            Row(name, f"`{scope}`", ours, ours.but("the other").at(checkout=str(checkout)))
            for scope, ours in entrants.items()
        ]
        return Table(CHECKOUT, f"Against another checkout: {title}", rows)

    yield table("checkout_scans", "a JAX scan of 1,024 envs", _SCANS)
    loops = {scope: loop(OURS, "gridscope", steps=100, **s) for scope, s in _RELEASED.items()}
    yield table("checkout_numpy", "one NumPy env", loops)
    worlds = _RELEASED | {"warehouse": {"id": _WAREHOUSE, "steps": 500}}
    batches = {
        scope: vector(64, **settings) for scope, settings in worlds.items() if scope != "arc"
    }
    yield table("checkout_native", "a native vector env of 64", batches)


def gpu_tables(batches: Sequence[int] = GPU_BATCHES) -> Iterator[Table]:
    """Each scope's kernel, against its peer and against its own rules on XLA, for each batch."""
    worlds = [(race.name, race.title, race.ours, race.other) for race in (_CIRCUIT, *_SCAN_ROWS)]
    worlds += [(id, f"`{id}`", scan(OURS, OURS, id=id), None) for id in _WITHOUT_JAX_PEERS]

    def rows(envs: int) -> Iterator[Row]:
        def on_gpu(name: str, entrant: Entrant) -> Entrant:
            # A longer scan hides the cost of a call. Entrants in their own processes build at once.
            process = f"{name} {entrant.label}"
            return entrant.but(envs=envs, steps=100).at(hardware=GPU, process=process)

        for name, title, ours, peer in worlds:
            kernel = on_gpu(name, _as_kernel(ours))
            if peer:
                marks = (3, 10) if peer.label == _JAXMARL.label else ()
                yield Row(name, title, kernel, on_gpu(name, peer), *marks)
            yield Row(name, f"{title}, against itself", kernel, on_gpu(name, ours.but("XLA")), 1)

    for envs in batches:
        # A table's entrants are all on the card at once, so those of a large batch go by scope.
        groups = itertools.groupby(rows(envs), lambda row, n=envs: n > _MOST_SHARING and row.name)
        yield from (Table("race", f"{GPU}, {envs:,} envs", [*group]) for _, group in groups)

"""What a feature costs: its time as a multiple of the plain work that bounds it."""

import functools
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.places import Place
from benchmarks.rows import OURS, Entrant, Row, Table, vector
from benchmarks.worker import Task

GROUP = "costs"


def cost(name: str, title: str, work: Entrant, bound: str, plain: Entrant, most: float) -> Row:
    """The entrant `work` may take `most` times as long as `plain`, which `bound` describes."""
    process = f"cost of {name}"
    return Row(
        name, title, work.at(process=process), plain.but(bound).at(process=process), most=most
    )


def tables() -> Iterator[Table]:
    for title, rows in (
        ("A small view of a large map", _views()),
        ("Crowds", _crowds()),
        ("Policies and recordings", _policies()),
        ("Adapters", _adapters()),
        ("Other features", _others()),
    ):
        yield Table(GROUP, f"What a feature costs: {title}", [*rows], is_study=True, turns=3)


def _views() -> Iterator[Row]:
    def kitchens(**settings: Any) -> list[Entrant]:
        return [vector(16, side=side, **settings) for side in (256, 16)]

    def warehouse(rows: int, columns: int) -> Entrant:
        shape = {"shelf_rows": rows, "shelf_columns": columns, "column_height": 13}
        return vector(16, steps=500, id="warehouse", sensor_range=3, **shape)

    def field(side: int) -> Entrant:
        id = f"foraging/{side}x{side}-2p-2f"
        return vector(16, steps=500, id=id, sight=3, grid_observation=True, max_steps=500)

    for title, (large, small) in {
        "`local_view`": kitchens(id="overcooked", features=["local_view"]),
        "`local_pixels`": kitchens(id="overcooked", features=["local_pixels"]),
        "`warehouse`": [warehouse(18, 85), warehouse(1, 5)],
        "`overcooked_v2`": [
            vector(16, id="overcooked_v2", layout=_v2_kitchen(side), agent_view_size=3)
            for side in (256, 16)
        ],
        "`foraging`": [field(256), field(16)],
    }.items():
        yield cost("views", f"{title}, 7x7 on 256x256", large, "on 16x16", small, 4)


def _v2_kitchen(side: int) -> list[str]:
    rooms = ["0A A X", "1    B", *["W    W"] * (side - 4)]
    inner = [row[:-1].ljust(side - 1) + row[-1] for row in rooms]
    return ["WPRP".ljust(side, "W"), *inner, "W" * side]


def _crowds() -> Iterator[Row]:
    hall: dict[str, Any] = {"id": "warehouse", "shelf_rows": 6, "shelf_columns": 15}
    large, small = (vector(16, steps=500, n_agents=n, **hall) for n in (256, 32))
    yield cost("crowds", "`warehouse`, 256 robots", large, "32 robots", small, 12)
    room: dict[str, Any] = {"id": "overcooked", "side": 48, "features": ["local_view"]}
    large, small = (vector(16, agents=n, **room) for n in (256, 32))
    yield cost("crowds", "`overcooked`, 256 cooks with views", large, "32 cooks", small, 12)


def _policies() -> Iterator[Row]:
    def beside(kind: str) -> Entrant:
        return Entrant(OURS, "costs.partner", {"kind": kind, "envs": 64, "steps": 400}, Place())

    for title, kind, bound, plain, most in (
        ("A partner that is a Python function", "function", "no partner", "none", 30),
        ("A batched partner that does nothing", "batched", "no partner", "none", 4),
        ("A `gs.Policy` that closes over its world", "part", "the same by name", "named", 1.5),
        ("A pool of 100 trained partners", "pool", "one of them", "trained", 2),
    ):
        yield cost("partners", title, beside(kind), bound, beside(plain), most)
    arrays, plain_replay = (
        Entrant(OURS, "costs.replay", {"episodes": 64, "as_arrays": each}, Place())
        for each in (True, False)
    )
    yield cost("arrays", "`Recording.arrays()`", arrays, "one batched replay", plain_replay, 4)


def _adapters() -> Iterator[Row]:
    def batch(*calls: str, id: str = "overcooked_ai/cramped_room", envs: int = 256) -> Entrant:
        return Entrant(
            OURS, "costs.vector_calls", {"id": id, "envs": envs, "calls": calls}, Place()
        )

    step, critic = batch("step"), batch("step", "action_masks", "global_state")
    yield cost("critic", "A step with masks and global state", critic, "a step", step, 2)
    yield cost("reset_mask", "`reset_mask` for one env of 256", batch("reset"), "a step", step, 2)
    arc, kitchen = batch("step", id="arc", envs=1), batch("step", envs=1)
    yield cost("tuple_action", "One ARC env", arc, "one kitchen", kitchen, 3)


def _others() -> Iterator[Row]:
    cold = Entrant("a first one's", "starts.native_step", {"id": "warehouse/large-8ag"})
    warm = cold.but(OURS, is_cached=True).at(process="cached start")
    yield Row("cache", "A second process's first step", warm, cold.at(process="start"), most=0.5)
    plain = vector(64, id="overcooked", side=8, variants=10_000)
    weighted = plain.but(layout_weights=[1 + n % 7 for n in range(10_000)])
    yield cost("weights", "10,000 weighted layouts", weighted, "unweighted", plain, 1.5)
    plain = vector(64, id="overcooked", side=16, features=["local_view"])
    yield cost(
        "sight", "Lines of sight, 7x7", plain.but(view_occlusion="line"), "no occlusion", plain, 4
    )
    hall = {"id": "warehouse/large-8ag", "envs": 16, "steps": 500}
    greedy, plain = (
        Entrant(OURS, "costs.rollout", hall | {"policy": policy}, Place())
        for policy in ("greedy", "random")
    )
    yield cost("greedy", "`greedy` in `warehouse/large-8ag`", greedy, "random play", plain, 40)
    gif, plain = (
        Entrant(OURS, "costs.frames", {"id": "overcooked", "steps": 100, "saved": saved}, Place())
        for saved in (True, False)
    )
    yield cost("gif", "A GIF's frame", gif, "its rendering", plain, 2)


def rollout(*, id: str, policy: str, envs: int, steps: int) -> Task:
    import gridscope as gs

    env = gs.make(id, backend="native")
    return Task(lambda: gs.rollout(env, policy, n_envs=envs, n_steps=steps), envs * steps)


def partner(*, kind: str, envs: int, steps: int) -> Task:
    import gridscope as gs

    def drawing(world: Any) -> gs.Policy:
        return gs.Policy("drawing", lambda key: world.random.randint(key, 0, 6, 2))

    @gs.hookimpl
    def gridscope_policies(world: Any) -> Iterator[gs.Policy]:
        yield drawing(world)

    env = gs.make("overcooked_ai/cramped_room", backend="native", plugins=[gridscope_policies])
    rng, zeros = np.random.default_rng(0), np.zeros((envs, 2), np.int32)
    policy: Any = {
        "none": lambda: None,
        "function": lambda: lambda obs, key: zeros[0],
        "batched": lambda: gs.Policy("batched", lambda obs: zeros, batched=True),
        "part": lambda: drawing(env.world),
        "named": lambda: "drawing",
        "trained": lambda: _network(env, 119, rng),
        "pool": lambda: gs.Pool([_network(env, 100 + n % 20, rng) for n in range(100)]),
    }[kind]()
    batch = gs.vector_env(env, envs, partners=policy and {"agent_1": policy})
    batch.reset(seed=0)
    plan = rng.integers(6, size=(steps, *batch.action_space.shape))

    def run() -> None:
        for actions in plan:
            batch.step(actions)

    return Task(run, envs * steps)


def _network(env: Any, n_inputs: int, rng: np.random.Generator) -> Any:
    import gridscope as gs

    shapes: dict[str, Any] = {"first": (n_inputs, 64), "second": (64, 64), "output": (64, 6)}
    shapes |= {f"{name}_bias": shape[1:] for name, shape in shapes.items()}
    network = gs.PolicyNetwork(
        entry=rng.integers(np.prod(env.observation_space.shape), size=n_inputs, dtype=np.int32),
        is_one_hot=np.ones(n_inputs, bool),
        value=np.ones(n_inputs, np.float32),
        span=np.ones(n_inputs, np.float32),
        weights={name: rng.standard_normal(each, np.float32) / 8 for name, each in shapes.items()},
    )
    return gs.TrainedPolicy(env, network)


def replay(*, episodes: int, as_arrays: bool) -> Task:
    """The plain replay takes the same actions in a vector env, and keeps what it sees."""
    import gridscope as gs

    env = gs.make("overcooked_ai/cramped_room", backend="native")
    with tempfile.TemporaryDirectory() as folder:
        gs.evaluate(env, episodes=episodes, record=Path(folder, "games"))
        recording = gs.load_recording(Path(folder, "games"), backend="native")
    plan = recording.arrays()["actions"].reshape(episodes, -1, env.n_agents).swapaxes(0, 1)
    batch = gs.vector_env(env, episodes)

    def run() -> object:
        batch.reset(seed=0)
        return [batch.step(actions) for actions in plan]

    return Task(recording.arrays if as_arrays else run, episodes * len(plan))


def vector_calls(*, id: str, envs: int, calls: Sequence[str], steps: int = 400) -> Task:
    """Each of the steps calls these methods of a native vector env. A reset is of its first env."""
    import gridscope as gs

    batch = gs.vector_env(id, envs, backend="native")
    batch.reset(seed=0)
    batch.action_space.seed(0)
    plan = [batch.action_space.sample() for _ in range(steps)]
    batch.step(plan[0])
    methods = [getattr(batch, name) for name in calls if name not in ("step", "reset")]
    if "reset" in calls:
        methods.append(functools.partial(batch.reset, options={"reset_mask": np.arange(envs) == 0}))
    takes_steps = "step" in calls

    def run() -> None:
        for actions in plan:
            if takes_steps:
                batch.step(actions)
            for method in methods:
                method()

    return Task(run, envs * steps)


def frames(*, id: str, steps: int, saved: bool) -> Task:
    import gridscope as gs

    env, rng = gs.make(id, backend="numpy"), np.random.default_rng(0)
    states = [env.reset(0)[0]]
    for seed in rng.integers(2**32, size=steps - 1):
        states.append(env.step(states[-1], env.sample_actions(seed)).state)

    def save() -> None:
        with tempfile.TemporaryDirectory() as folder:
            gs.save_gif(Path(folder, "episode.gif"), env, states)

    return Task(save if saved else lambda: [env.render(state) for state in states], steps)

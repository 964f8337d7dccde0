"""The promises that every env keeps.

A check is a generator. It yields once it has built what it needs, once after the reset and once
after each step, so whoever runs it knows the step at which it raised.
"""

import contextlib
import io
import pickle
import warnings
from collections.abc import Callable, Iterable, Iterator
from types import MappingProxyType
from typing import Any, NamedTuple, TypeVar

import gridscope
from gridscope.engine.actions import ActionsLike
from gridscope.engine.build import make
from gridscope.engine.config import Config
from gridscope.engine.results import Step
from gridscope.engine.state import State
from gridscope.grid.invariants import broken_invariants
from gridscope.grid.world import GridWorld
from gridscope.testing.bounds import spaces
from gridscope.testing.compare import Mismatch, require_equal, require_same_form
from gridscope.testing.coverage import rules, unfired
from gridscope.testing.drawing import rendering
from gridscope.testing.episodes import Episode, Frame, actions_of, copied, frames
from gridscope.testing.generators import fingerprints
from gridscope.testing.parity import backends, jit, native, vmap
from gridscope.testing.subject import Functions, Subject

T = TypeVar("T")

_PETTINGZOO_CYCLES = 100


def determinism(subject: Subject, episode: Episode) -> Iterator[None]:
    """One seed gives one episode, on the same env and on a new one."""
    env, rebuilt = subject.build(), subject.build()
    untouched = fingerprints()
    yield
    runs = (frames(each, episode, env) for each in (env, env, rebuilt))
    for first, second, third in zip(*runs, strict=True):
        require_equal(first, second, ("in one run", "in another with the same seed"))
        require_equal(first, third, ("in one env", "in another made with the same arguments"))
        yield
    # A draw from a global generator may show in the values only once in many episodes.
    for name, now in fingerprints().items():
        if now != untouched[name]:
            raise Mismatch(
                name,
                {"before the episode": untouched[name], "after it": now},
                f"a rule drew from the global generator of `{name}`, whose state went from "
                f"{untouched[name]} to {now}. Use `world.random` with `world.draw_key(state)`.",
            )


def mutation(subject: Subject, episode: Episode) -> Iterator[None]:
    """A step changes neither its arguments nor what was returned before."""
    env = subject.numpy
    yield
    result: Any = env.reset(episode.seed)
    yield
    for actions in actions_of(episode, env):
        given = {"state": copied(result[0]), "actions": actions, "obs": result[1]}
        before = copied(given)
        result = env.step(given["state"], actions)
        require_equal(before, given, ("before the step", "in the caller's array after it"))
        yield


def shapes(subject: Subject, episode: Episode) -> Iterator[None]:
    """Every array keeps its shape and dtype."""
    env = subject.numpy
    yield
    first: Frame = {}
    sides = ("at first", "now")

    def step(state: State, actions: ActionsLike) -> Step[State]:
        try:
            return env.step(state, actions)
        except Exception:
            # A field that has drifted may break a feature before the step can return it.
            for phase in env.phases.values():
                state = phase(state, actions)
                require_same_form({"state": first["state"]}, {"state": state}, sides)
            raise

    for frame in frames(Functions(env.reset, step), episode, env):
        first = frame | first
        require_same_form(first, frame, sides)
        yield


def grid(subject: Subject, episode: Episode) -> Iterator[None]:
    """Agents stand only where they may, and the map holds only what its types allow."""
    env = subject.numpy
    yield
    if isinstance(env.world, GridWorld):
        for frame in frames(env, episode, env):
            if problems := broken_invariants(env.world, frame["state"]):
                raise Mismatch("state", {}, problems[0])
            yield


def pickling(subject: Subject, episode: Episode) -> Iterator[None]:
    """The env, its config and its states survive pickling, and the config JSON."""
    env = subject.numpy
    plugins = env.config.plugins
    restored = _through_pickle(env, plugins)
    from_json = make(Config.from_json(env.config.to_json(), plugins=plugins))
    for way, config in (("pickling", restored.config), ("JSON", from_json.config)):
        for name, value in env.config.to_dict().items():
            if (found := config.to_dict()[name]) != value:
                raise Mismatch(f"config.{name}", {"at first": value, f"after {way}": found})
    yield
    thawed = Functions(
        restored.reset, lambda state, actions: restored.step(_through_pickle(state, ()), actions)
    )
    for frame, other in zip(frames(env, episode, env), frames(thawed, episode, env), strict=True):
        require_equal(frame, other, ("without pickling", "with it"))
        yield


def _through_pickle(value: T, plugins: tuple[object, ...]) -> T:
    """Objects in `plugins=` are kept by identity, since those of a notebook need not pickle."""
    numbers = {id(plugin): number for number, plugin in enumerate(plugins)}

    class Writer(pickle.Pickler):
        def persistent_id(self, obj: object) -> int | None:
            return numbers.get(id(obj))

    class Reader(pickle.Unpickler):
        def persistent_load(self, pid: int) -> object:
            return plugins[pid]

    file = io.BytesIO()
    (Writer if plugins else pickle.Pickler)(file).dump(value)
    return Reader(io.BytesIO(file.getvalue())).load()


def pettingzoo(subject: Subject, episode: Episode) -> Iterator[None]:
    """PettingZoo's API and seed tests pass."""

    def parallel_env() -> Any:
        env = gridscope.parallel_env(subject.id, **subject.arguments | _PLAIN_NUMPY)
        env.reset(seed=episode.seed)
        for number, agent in enumerate(env.possible_agents):
            env.action_space(agent).seed(episode.seed + number)
        return env

    # They print their progress, and warn about matters of taste.
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from pettingzoo.test import api_test, parallel_api_test, parallel_seed_test
        from pettingzoo.utils import parallel_to_aec

        parallel_api_test(parallel_env(), num_cycles=_PETTINGZOO_CYCLES)
        parallel_seed_test(parallel_env, num_cycles=_PETTINGZOO_CYCLES)
        api_test(parallel_to_aec(parallel_env()), num_cycles=_PETTINGZOO_CYCLES)
    yield


_PLAIN_NUMPY: dict[str, Any] = {"backend": "numpy", "auto_reset": False}


class Check(NamedTuple):
    """A check, and what the runner gives it.

    Attributes:
        extra: the extra of the package that it needs.
        layouts: "all"; "generated" to leave out the other named ones; or just the one "chosen".
        plays: whether it follows the episode's actions.
        cost: what one episode costs beyond its steps, counted in steps. It bounds shrinking.
        remark: says what else is worth knowing of all the episodes, once it has passed.
    """

    run: Callable[[Subject, Episode], Iterator[None]]
    extra: str = ""
    layouts: str = "all"
    plays: bool = True
    cost: int = 10
    remark: Callable[[Iterable[tuple[Subject, Episode]]], str] | None = None


BY_NAME = {
    check.run.__name__: check
    for check in (
        Check(determinism),
        Check(mutation),
        Check(shapes),
        Check(spaces),
        Check(grid),
        Check(rendering, cost=300),
        Check(rules, plays=False, remark=unfired),
        Check(pickling),
        Check(pettingzoo, layouts="chosen", plays=False),
        Check(backends, extra="jax", layouts="generated"),
        Check(jit, extra="jax", layouts="chosen"),
        Check(vmap, extra="jax", layouts="chosen"),
        Check(native, extra="native", layouts="generated"),
    )
}
CHECKS = MappingProxyType({name: check.run.__doc__ or "" for name, check in BY_NAME.items()})

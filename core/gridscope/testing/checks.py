"""The promises that every env keeps.

A check is a generator. It yields once it has built what it needs, once after the reset and once
after each step, so whoever runs it knows the step at which it raised.
"""

import contextlib
import io
import pickle
import warnings
from collections.abc import Callable, Iterator
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

import gridscope
from gridscope.arrays.tree import Array, tree_map
from gridscope.engine.build import make
from gridscope.engine.config import Config
from gridscope.engine.env import Env
from gridscope.testing.compare import (
    TOLERANCE,
    Mismatch,
    entry,
    first_index,
    require_equal,
    require_same_form,
)
from gridscope.testing.episodes import Episode, actions_of, copied, frames, key_of
from gridscope.testing.generators import fingerprints
from gridscope.testing.subject import Functions, Subject

_EAGER_STEPS = 12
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
    first: dict[str, Any] = {}
    sides = ("at first", "now")

    def step(state: Any, actions: Any) -> Any:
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


def spaces(subject: Subject, episode: Episode) -> Iterator[None]:
    """Observations lie inside the observation space."""
    env = subject.numpy
    yield
    for frame in frames(env, episode, env):
        _require_inside(env, "obs", frame["obs"])
        if "final_obs" in frame.get("info", ()):
            _require_inside(env, "info.final_obs", frame["info"]["final_obs"])
        yield


def _require_inside(env: Env, name: str, obs: Array) -> None:
    space: Any = env.observation_space
    declared = np.broadcast_to(space.low, (env.n_agents, *space.shape))
    require_same_form({name: obs}, {name: declared}, ("as observed", "by the observation space"))
    outside = ~((space.low <= obs) & (obs <= space.high))
    if not outside.any():
        return
    index = first_index(outside)
    place = int(np.argmax(outside[index[0]]))
    feature = next(n for n, part in env.feature_slices.items() if part.start <= place < part.stop)
    value, low, high = obs[index].item(), space.low[index[1:]].item(), space.high[index[1:]].item()
    raise Mismatch(
        entry(name, index),
        {"observed": value, "bound": low if value < low else high},
        f"{entry(name, index)} is {value}, but its feature {feature!r} declares {low} to {high}. "
        "Correct the feature's `low` and `high`.",
    )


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


def _through_pickle(value: Any, plugins: tuple[Any, ...]) -> Any:
    """Objects in `plugins=` are kept by identity, since those of a notebook need not pickle."""
    numbers = {id(plugin): number for number, plugin in enumerate(plugins)}

    class Writer(pickle.Pickler):
        def persistent_id(self, obj: Any) -> int | None:
            return numbers.get(id(obj))

    class Reader(pickle.Unpickler):
        def persistent_load(self, pid: int) -> Any:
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


def backends(subject: Subject, episode: Episode) -> Iterator[None]:
    """NumPy and compiled JAX agree."""
    env, jitted = subject.numpy, subject.jitted
    yield
    for frame, other in zip(frames(env, episode, env), frames(jitted, episode, env), strict=True):
        require_equal(frame, other, ("on NumPy", "on JAX"), TOLERANCE)
        yield


def jit(subject: Subject, episode: Episode) -> Iterator[None]:
    """Eager and compiled JAX agree."""
    eager, jitted, sides = subject.eager, subject.jitted, ("when eager", "under jit")
    yield
    compiled = frames(jitted, episode, subject.numpy)
    frame = next(compiled)
    require_equal(next(frames(eager, episode, subject.numpy)), frame, sides, TOLERANCE)
    yield
    # Eager steps are slow, so only some are repeated: spread evenly, and back from the last.
    length = len(episode.actions)
    repeated = {*range(length, 0, -max(1, length // _EAGER_STEPS)), length - 1, 1}
    for step, actions in enumerate(actions_of(episode, subject.numpy), 1):
        state, frame = frame["state"], next(compiled)
        if step in repeated:
            require_equal(eager.step(state, actions)._asdict(), frame, sides, TOLERANCE)
        yield


def vmap(subject: Subject, episode: Episode) -> Iterator[None]:
    """An env in a batch runs as it does alone."""
    env, jitted, batched = subject.numpy, subject.jitted, subject.batched
    yield
    # The episode runs between two others, so that anything that leaks across the batch shows.
    keys = np.stack([key_of((episode.seed + offset) % 2**32) for offset in (-1, 0, 1)])
    states, obs = batched.reset(keys)
    batch, plan = {"state": states, "obs": obs}, actions_of(episode, env)
    for step, alone in enumerate(frames(jitted, episode, env)):
        if step:
            around = [env.sample_actions(np.array([step, side], np.uint32)) for side in (0, 1)]
            actions = tree_map(lambda *leaves: np.stack(leaves), around[0], next(plan), around[1])
            batch = batched.step(batch["state"], actions)._asdict()
        middle = tree_map(lambda leaf: np.asarray(leaf)[1], batch)
        require_equal(alone, middle, ("alone", "under vmap"), TOLERANCE)
        yield


class Check(NamedTuple):
    """A check, and what the runner gives it.

    Attributes:
        layouts: "all"; "generated" to leave out the other named ones; or just the one "chosen".
        plays: whether it follows the episode's actions.
    """

    run: Callable[[Subject, Episode], Iterator[None]]
    needs_jax: bool = False
    layouts: str = "all"
    plays: bool = True


BY_NAME = {
    check.run.__name__: check
    for check in (
        Check(determinism),
        Check(mutation),
        Check(shapes),
        Check(spaces),
        Check(pickling),
        Check(pettingzoo, layouts="chosen", plays=False),
        Check(backends, needs_jax=True, layouts="generated"),
        Check(jit, needs_jax=True, layouts="chosen"),
        Check(vmap, needs_jax=True, layouts="chosen"),
    )
}
CHECKS = MappingProxyType({name: check.run.__doc__ or "" for name, check in BY_NAME.items()})

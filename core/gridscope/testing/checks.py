"""The promises that every env keeps.

A check is a generator. It yields once it has built what it needs, once after the reset and once
after each step, so whoever runs it knows the step at which it raised.
"""

import contextlib
import dataclasses
import io
import pickle
import random
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple, TypeVar

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray

import gridscope
from gridscope.arrays.checks import is_trial
from gridscope.arrays.rules import as_rules
from gridscope.arrays.tree import named_leaves
from gridscope.engine.actions import ActionsLike, by_part
from gridscope.engine.build import make
from gridscope.engine.config import Config
from gridscope.engine.env import AnyEnv, Env, pipeline_of
from gridscope.engine.inputs import has_mask
from gridscope.engine.pipeline import Pipeline
from gridscope.engine.plugins.catalog import Offer
from gridscope.engine.results import Step
from gridscope.engine.state import State
from gridscope.grid.invariants import broken_invariants
from gridscope.grid.scope import GridScope
from gridscope.grid.world import GridWorld
from gridscope.play.member import copied
from gridscope.testing.episodes import (
    Episode,
    Results,
    actions_of,
    frames,
    guarded_step,
    key_of,
    on_numpy,
    spread,
)
from gridscope.testing.parity import backends, jit, native, vmap
from gridscope.testing.report import Mismatch, entry, first_index, require_equal, require_same_form
from gridscope.testing.specimen import Functions, Specimen, seeded_globals

T = TypeVar("T")

_FEATURE_CURE = "Correct the feature's `low` and `high`."
_FIELD_CURE = "Correct the scope's `state_bounds`, or an object type's `max_state`."
_SPREAD_STEPS = 30
_PETTINGZOO_CYCLES = 100


def spaces(specimen: Specimen, episode: Episode) -> Iterator[None]:
    """Observations and the global state lie inside their spaces, and no action mask is empty."""
    env = specimen.numpy
    observe = pipeline_of(env).observe
    parts = getattr(observe, "parts", {"": observe}).values()
    boxes = [(p.space(), {f"feature {n!r}": at for n, at in p.slices.items()}) for p in parts]
    yield
    for frame in on_numpy(specimen, episode):
        observed = {"obs": frame["obs"], "info.final_obs": frame.get("info", {}).get("final_obs")}
        for name, obs in observed.items():
            if obs is not None:
                sides = ("as observed", "by the observation space")
                require_same_form({name: obs}, {name: observe.example}, sides)
                leaves = named_leaves(obs, name)
                for (path, values), (space, features) in zip(leaves, boxes, strict=True):
                    outside = ~((space.low <= values) & (values <= space.high))
                    _require_none(outside, path, values, space, features, _FEATURE_CURE)
        _require_global_state_inside(env, frame["state"])
        _require_a_choice(env, frame["state"])
        yield


def _require_global_state_inside(env: AnyEnv, state: State) -> None:
    values, space = np.asarray(env.global_state(state)), env.global_state_space
    outside = (values < space.low) | (values > space.high)
    if env.definition.global_state:
        parts, cure = {"feature": slice(0, len(values))}, _FEATURE_CURE
    else:
        slices = pipeline_of(env).global_state.slices
        parts, cure = {f"field {name!r}": part for name, part in slices.items()}, _FIELD_CURE
    _require_none(outside, "global_state", values, space, parts, cure)


def _require_none(
    outside: NDArray[np.bool_],
    name: str,
    values: NDArray[np.number],
    space: Box,
    parts: Mapping[str, slice],
    cure: str,
) -> None:
    """Raise for the first value that is outside. `values` may begin with an agent axis."""
    if not outside.any():
        return
    index = first_index(outside)
    place = int(np.argmax(outside)) % space.low.size
    part = next(title for title, span in parts.items() if span.start <= place < span.stop)
    value, low, high = values[index].item(), space.low.item(place), space.high.item(place)
    raise Mismatch(
        entry(name, index),
        {"observed": value, "bound": low if value < low else high},
        f"{entry(name, index)} is {value}, but its {part} declares {low} to {high}. {cure}",
    )


def _require_a_choice(env: AnyEnv, state: State) -> None:
    if not has_mask(env.world):
        return
    allowed = by_part(env.world.actions, env.action_mask(state), lambda own, _: own.any(axis=1))
    stuck = ~allowed.reshape(env.n_agents, -1).all(axis=1) & ~(state.terminated | state.truncated)
    if stuck.any():
        raise Mismatch(
            entry("action_mask", first_index(stuck)),
            {},
            f"the action mask of agent {np.argmax(stuck)} allows no action, so a policy that "
            "honours it has nothing to choose. Always allow the idle action.",
        )


def rules(specimen: Specimen, episode: Episode) -> Iterator[None]:
    """Every rule can run."""
    if problems := pipeline_of(specimen.numpy).unreachable:
        raise Mismatch("phases", {}, " ".join(problems))
    yield


def unfired(plays: Iterable[tuple[Specimen, Episode]]) -> str:
    """Name the plugins' handlers and events that fired in none of the episodes."""
    declared: set[str] = set()
    fired: set[str] = set()
    for specimen, episode in plays:
        env = _watched(specimen.numpy, declared, fired)
        pipeline = pipeline_of(env)
        step, settings = pipeline.entry(pipeline.step), {"auto_reset": False, "events": True}
        # What goes wrong here is for the other checks to report.
        with contextlib.suppress(Exception), seeded_globals():
            state, _ = env.reset(key_of(episode.seed))
            for actions in actions_of(episode, env):
                if declared <= fired:
                    break
                state, *_, info = step(state, env.world.actions.coerce(actions), **settings)
                fired.update(f"event {n!r}" for n, counts in info["events"].items() if counts.any())
    missing = sorted(declared - fired, key=lambda rule: (rule.startswith("event"), rule))
    return f"never fired in random play: {', '.join(missing)}" if missing else ""


def _watched(env: AnyEnv, declared: set[str], fired: set[str]) -> AnyEnv:
    """Return a twin of `env` whose handlers add their names to `fired`."""
    pipeline = pipeline_of(env)

    def watch(offer: Offer) -> Offer:
        plugin, handler = offer
        if plugin.source is pipeline.strategy.standard_plugin:
            return offer
        title = f"handler {handler.name!r}"
        declared.update([title, *(f"event {name!r}" for name in handler.events)])

        def fn(state: object, second: object) -> object:
            if not is_trial():
                fired.add(title)
            return handler.fn(state, second)

        return Offer(plugin, dataclasses.replace(handler, fn=fn))

    declared.update(f"event {name!r}" for name in env.definition.events)
    parts = pipeline.parts._replace(handlers=[watch(offer) for offer in pipeline.parts.handlers])
    with seeded_globals():
        return Env(as_rules(Pipeline, {})(pipeline.strategy, pipeline.world, parts))


def rendering(specimen: Specimen, episode: Episode) -> Iterator[None]:
    """States can be drawn, as text and as pictures of one size, and drawing changes nothing."""
    env, size = specimen.numpy, None
    has_pictures = isinstance(env.definition, GridScope) or env.definition.draw
    # Drawing is slow, so beside the steps that bring a new event only some are drawn.
    chosen, seen = spread(episode, _SPREAD_STEPS), set[frozenset[str]]()
    yield
    for step, frame in enumerate(on_numpy(specimen, episode)):
        events = frozenset(name for name, counts in frame["state"].events.items() if counts.any())
        if step in chosen or events not in seen:
            seen.add(events)
            state = copied(frame["state"])
            if not isinstance(text := env.render(state, "ansi"), str):
                raise Mismatch("text", {}, f"the scope's `text` gave {text!r:.80}, not a string.")
            if has_pictures:
                size = _require_size(np.shape(env.render(state)), size)
            require_equal({"state": frame["state"]}, {"state": state}, ("before drawing", "after"))
        yield


def _require_size(shape: tuple[int, ...], first: tuple[int, ...] | None) -> tuple[int, ...]:
    if shape[2:] != (3,) or shape != (first or shape):
        raise Mismatch(
            "picture",
            {"at first": first or shape, "now": shape},
            f"the picture has shape {shape}{f', and had {first}' if first else ''}. The scope's "
            "`draw` must always return one size, as (height, width, 3).",
        )
    return shape


def determinism(specimen: Specimen, episode: Episode) -> Iterator[None]:
    """One seed gives one episode, on the same env and on a new one."""
    # The global generators differ from those of the first env, as they would for a user.
    with seeded_globals(1):
        env = specimen.build()
    untouched = _fingerprints()
    yield
    runs = frames(env, episode, env), frames(env, episode, env), on_numpy(specimen, episode)
    for first, second, third in zip(*runs, strict=True):
        require_equal(first, second, ("in one run", "in another with the same seed"))
        require_equal(first, third, ("in one env", "in another made with the same arguments"))
        yield
    # A draw from a global generator may show in the values only once in many episodes.
    for name, now in _fingerprints().items():
        if now != untouched[name]:
            raise Mismatch(
                name,
                {"before the episode": untouched[name], "after it": now},
                f"a rule drew from the global generator of `{name}`, whose state went from "
                f"{untouched[name]} to {now}. Use `world.random` with `world.draw_key(state)`.",
            )


def _fingerprints() -> dict[str, str]:
    """Return a short digest of each global generator's state, by its module's name."""
    numpy_state: Any = np.random.get_state()
    states = {"numpy.random": (*numpy_state[1], numpy_state[2]), "random": random.getstate()[1]}
    return {name: f"{hash(state) % 2**32:#010x}" for name, state in states.items()}


def mutation(specimen: Specimen, episode: Episode) -> Iterator[None]:
    """A step changes neither its arguments nor what was returned before."""
    env = specimen.numpy
    yield
    last: Results = {}
    run = Functions(env.reset, lambda state, acts: guarded_step(env, state, acts, last["obs"]))
    for frame in frames(run, episode, env, episode.kept):
        last = frame
        yield


def shapes(specimen: Specimen, episode: Episode) -> Iterator[None]:
    """Every array keeps its shape and dtype."""
    env = specimen.numpy
    yield
    first: Results = {}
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

    for frame in frames(Functions(env.reset, step), episode, env, episode.kept):
        first = frame | first
        require_same_form(first, frame, sides)
        yield


def grid(specimen: Specimen, episode: Episode) -> Iterator[None]:
    """Agents stand only where they may, and the map holds only what its types allow."""
    env = specimen.numpy
    yield
    if isinstance(env.world, GridWorld):
        for frame in on_numpy(specimen, episode):
            if problems := broken_invariants(env.world, frame["state"]):
                raise Mismatch("state", {}, problems[0])
            yield


def pickling(specimen: Specimen, episode: Episode) -> Iterator[None]:
    """The env, its config and its states survive pickling, and the config JSON."""
    env = specimen.numpy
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
    for frame, other in zip(on_numpy(specimen, episode), frames(thawed, episode, env), strict=True):
        require_equal(frame, other, ("without pickling", "with it"))
        yield


def _through_pickle(value: T, plugins: tuple[object, ...]) -> T:
    """Objects in `plugins=` are kept by identity, since those of a notebook need not pickle."""
    numbers = {id(plugin): number for number, plugin in enumerate(plugins)}

    class PluginPickler(pickle.Pickler):
        def persistent_id(self, obj: object) -> int | None:
            return numbers.get(id(obj))

    class PluginUnpickler(pickle.Unpickler):
        def persistent_load(self, pid: int) -> object:
            return plugins[pid]

    file = io.BytesIO()
    (PluginPickler if plugins else pickle.Pickler)(file).dump(value)
    return PluginUnpickler(io.BytesIO(file.getvalue())).load()


def pettingzoo(specimen: Specimen, episode: Episode) -> Iterator[None]:
    """PettingZoo's API and seed tests pass."""

    def parallel_env() -> Any:
        arguments = specimen.changed(auto_reset=False).arguments
        env = gridscope.parallel_env(specimen.id, backend="numpy", **arguments)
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


class CheckSpec(NamedTuple):
    """A check, and what the runner gives it.

    Attributes:
        extra: the extra of the package that it needs, which is named after a backend.
        layouts: the kinds that it is tried on.
        plays: whether it follows the episode's actions.
        cost: what one episode costs beyond its steps, counted in steps. It bounds shrinking.
        remark: says what else is worth knowing of all the episodes, once it has passed.
    """

    run: Callable[[Specimen, Episode], Iterator[None]]
    extra: str = ""
    layouts: tuple[str, ...] = ("chosen", "generated", "named")
    plays: bool = True
    cost: int = 10
    remark: Callable[[Iterable[tuple[Specimen, Episode]]], str] | None = None


BY_NAME = {
    check.run.__name__: check
    for check in (
        CheckSpec(determinism),
        CheckSpec(mutation),
        CheckSpec(shapes),
        CheckSpec(spaces),
        CheckSpec(grid),
        CheckSpec(rendering, cost=300),
        CheckSpec(rules, plays=False, remark=unfired),
        CheckSpec(pickling),
        CheckSpec(pettingzoo, layouts=("chosen",), plays=False),
        CheckSpec(backends, extra="jax", layouts=("chosen", "generated")),
        CheckSpec(jit, extra="jax", layouts=("chosen",)),
        CheckSpec(vmap, extra="jax", layouts=("chosen",)),
        CheckSpec(native, extra="native", layouts=("chosen", "generated")),
    )
}
CHECKS = MappingProxyType({name: check.run.__doc__ or "" for name, check in BY_NAME.items()})

"""From what a user calls a policy to the part that plays it."""

from __future__ import annotations

import contextlib
import dataclasses
import dis
import functools
import inspect
import operator
import os
import re
import types
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gridscope.arrays.backend import Backend
from gridscope.arrays.random import Random, as_key
from gridscope.arrays.tree import Array
from gridscope.backends.xp import XP
from gridscope.engine.actions import ActionsInParts, DiscreteActions, by_part, idle_for_rules
from gridscope.engine.config.options import Option
from gridscope.engine.env import AnyEnv, Env, pipeline_of
from gridscope.engine.inputs import has_mask
from gridscope.engine.parts import Policy
from gridscope.engine.plugins.catalog import Catalog, Offers
from gridscope.engine.world import World
from gridscope.errors import ConfigError, suggest
from gridscope.files.policy import FILE_IN_A_RUN, PolicyNetwork, TrainedPolicy


@dataclasses.dataclass(frozen=True)
class Pool:
    """A policy that draws one of its members for each episode, each with the same chance.

    A pool that has several seats draws once for all of them. Two pools draw apart.

    Args:
        members: a list of policies of any kind, pools included.
        name: what results call it. By default they list its members.
    """

    members: Sequence[PolicyLike]
    name: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.members, list | tuple) or not 0 < len(self.members) <= MAX_POOL:
            raise ConfigError(
                f"gs.Pool takes a list of 1 to {MAX_POOL:,} policies, not {self.members!r:.80}. "
                "The policy 'pool:DIR' has all the trained ones under a folder."
            )
        if not isinstance(self.name, str | None):
            raise ConfigError(f"A pool's name must be a string, not {self.name!r:.80}.")
        object.__setattr__(self, "members", tuple(map(unfolded, self.members)))


PolicyLike: TypeAlias = (
    str | os.PathLike[str] | Policy | TrainedPolicy | Pool | Callable[..., object]
)

MAX_POOL = 4096
_KEPT_FILES = 128
_WORDS = {"true": True, "false": False, "none": None}
_TRAINED_OPTIONS = (
    Option("deterministic", False, "Always take the likeliest action."),
    Option("transfer", False, "Play in another layout, or under other options."),
)


class Found(NamedTuple):
    """A policy with a value for each of its options.

    Attributes:
        kind: "named" for what the core, a plugin or a trained network gives, which is array code
            that never changes. Else "part" or "function", as the caller passed it.
        part: gives its `Policy` for any build of the env's world.
        settings: its options' values.
        weights: further arguments of its function. Compiled code takes their arrays as inputs.
        identity: equal for two that play alike.
        family: equal for trained networks that the same code can play.
        members: those of a pool, which has no part of its own.
    """

    label: str
    kind: str
    part: Callable[[World], Policy]
    settings: Mapping[str, object]
    weights: dict[str, Any]
    identity: object
    family: object = None
    members: tuple[Found, ...] = ()


def find(env: AnyEnv, source: PolicyLike) -> Found:
    """Return the policy that a name, a path, a part or a function stands for in `env`."""
    if isinstance(pool := unfolded(source), Pool):
        found = pooled([find(env, member) for member in pool.members], pool.name)
        return found._replace(identity=(id(pool), found.identity)) if pool is source else found
    if isinstance(source, Policy):
        settings = _settings(source.name, source.options, {})
        return Found(
            source.name, "part", functools.partial(_in_world, source), settings, {}, source
        )
    if isinstance(source, TrainedPolicy):
        return _trained(env, "trained", source, {})
    if isinstance(source, os.PathLike):
        return _trained(env, os.fspath(source), _loaded(os.fspath(source)), {})
    if isinstance(source, str):
        return _spelt(env, source)
    if callable(source):
        return function(source)
    raise ConfigError(
        "A policy must be a function, policy(obs, key), a name such as 'random', or the path of a "
        f"trained policy, not {source!r:.80}."
    )


def _in_world(policy: Policy, world: World) -> Policy:
    """Return a policy that uses `world` where it had closed over another build of the same env.

    Compiling builds an env's world anew, and only that one's `xp` and `random` can be traced.
    """
    copies: dict[int, object] = {}

    def moved(value: Any) -> Any:
        if isinstance(value, World | Env):
            own = value if isinstance(value, World) else value.world
            free = {name: getattr(world.config, name) for name in ("backend", "auto_reset")}
            if own is world or dataclasses.replace(own.config, **free) != world.config:
                return value
            return world if isinstance(value, World) else _EnvOf(value, world)
        if isinstance(value, Random | Backend):
            return world.random if isinstance(value, Random) else world.backend
        if isinstance(value, types.FunctionType) and value.__globals__ is scope:
            if id(value) not in copies:
                copies[id(value)] = value  # It may call itself.
                copies[id(value)] = _with_names(value, moved)
            return copies[id(value)]
        return world.xp if value is XP else value

    scope = getattr(policy.fn, "__globals__", None)
    fn = policy.fn if policy.batched or world.xp is XP else moved(policy.fn)
    return policy if fn is policy.fn else dataclasses.replace(policy, fn=fn)


class _EnvOf:
    """An env with another build's world."""

    def __init__(self, env: AnyEnv, world: World) -> None:
        self._env, self.world = env, world

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)

    def sample_actions(self, key: Array) -> Any:
        return self.world.actions.sample(as_key(key, self.world.backend))


def _with_names(fn: Any, moved: Callable[[Any], Any]) -> Any:
    """Return a copy of `fn` in which each global and closed-over value has been `moved`."""
    codes = [fn.__code__]
    for code in codes:
        codes += [each for each in code.co_consts if isinstance(each, types.CodeType)]
    steps = [step for code in codes for step in dis.get_instructions(code)]
    # What a copy assigned would be lost.
    if any(step.opname == "STORE_GLOBAL" for step in steps):
        return fn
    used = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"} & fn.__globals__.keys()
    names = {n: new for n in used if (new := moved(fn.__globals__[n])) is not fn.__globals__[n]}
    cells = [*(fn.__closure__ or ())]
    for place, cell in enumerate(cells):
        with contextlib.suppress(ValueError):  # It is empty.
            if (new := moved(cell.cell_contents)) is not cell.cell_contents:
                cells[place] = types.CellType(new)
    if not names and all(map(operator.is_, cells, fn.__closure__ or ())):
        return fn
    twin = types.FunctionType(fn.__code__, fn.__globals__ | names, None, fn.__defaults__, (*cells,))
    twin.__kwdefaults__, twin.__dict__ = fn.__kwdefaults__, fn.__dict__
    return twin


def pooled(members: Sequence[Found], name: str | None = None) -> Found:
    listed = ", ".join(each.label for each in members) if len(members) < 5 else len(members)
    identity = tuple(each.identity for each in members)
    name = name or f"pool({listed})"
    return Found(name, "pool", functools.partial(_named, name), {}, {}, identity, None, (*members,))


def unfolded(source: PolicyLike) -> PolicyLike:
    """Turn `pool:DIR` into a pool of the trained policies that are under that folder now."""
    if not isinstance(source, str) or not source.startswith("pool:") or _exists(source):
        return source
    folder, settings = _split(source.removeprefix("pool:"))
    paths, seen = [], set()
    for place, folders, files in os.walk(os.path.expanduser(folder), followlinks=True):
        # A link, such as `latest`, may lead to a folder that has been counted.
        if (real := os.path.realpath(place)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        alone = [name for name in files if name.endswith(".npz") and not name.startswith(".")]
        # The policy beside a run's seeds is a copy of the best one's.
        names = [FILE_IN_A_RUN] * (not seeds_of(place)) if FILE_IN_A_RUN in files else alone
        paths += [os.path.join(place, name) for name in names]
    if not paths:
        raise ConfigError(f"There are no trained policies under {folder!r:.200}. Check the path.")
    return Pool([path + settings for path in sorted(paths, key=_in_counting_order)], source)


def seeds_of(source: object) -> list[str]:
    """Return the final policies in a folder of seeds, and nothing for any other policy."""
    if not isinstance(source, str | os.PathLike):
        return []
    folder, settings = _split(os.fspath(source))
    if not folder:
        return []
    inside = os.listdir(path) if os.path.isdir(path := os.path.expanduser(folder)) else []
    names = sorted((n for n in inside if re.fullmatch(r"seed_\d+", n)), key=_in_counting_order)
    return [os.path.join(folder, name) + settings for name in names]


def folder_of(env: AnyEnv, source: str | os.PathLike[str]) -> str:
    """Return the same text for every way to spell a folder of seeds."""
    folder = _split(os.fspath(source))[0]
    if isinstance(source, str) and os.path.basename(folder) == folder:
        offers = offered_policies(env.world).everything()
        if folder in {*standard_policies(env.world), *(offer.part.name for offer in offers)}:
            _spelt(env, source)  # It refuses a name that is both.
    return os.path.realpath(os.path.expanduser(folder))


def _in_counting_order(text: str) -> list[object]:
    return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"(\d+)", text))]


def _split(text: str) -> tuple[str, str]:
    """Return a name or a path, and its settings with their colon."""
    name, colon, rest = text.rpartition(":")
    return (text, "") if not name or "=" not in rest or _exists(text) else (name, colon + rest)


def function(fn: Callable[..., object], params: object = None, memory: object = None) -> Found:
    """Return the policy `fn(obs, key)`, which also takes `params` and `memory` if there are any."""
    extras = {"params": params, "memory": memory}
    _require_call(fn, "obs", "key", *(name for name in extras if extras[name] is not None))

    def forgetful(obs: Array, key: Array, fn: Any = None, params: tuple[object, ...] = ()) -> Any:
        return fn(obs, key, *params)

    def remembering(
        obs: Array, key: Array, memory: object, fn: Any = None, params: Any = ()
    ) -> Any:
        return fn(obs, key, *params, memory)

    part = Policy("function", forgetful if memory is None else remembering, memory=memory)
    weights = {"fn": fn, "params": () if params is None else (params,)}
    # `weights` keeps the function alive, so no other object can take its id.
    label = getattr(fn, "__name__", type(fn).__name__)
    return Found(label, "function", lambda world: part, {}, weights, id(fn))


def offered_policies(world: World) -> Offers:
    """Return what plugins offer for an env, which is all but `random` and `idle`."""
    config = world.config
    catalog = Catalog(config.scope, config.plugins, config.providers)
    return catalog.parts("policy", Policy, "gridscope_policies", world)


def standard_policies(world: World) -> dict[str, Policy]:
    """Return the policies that every scope has."""
    xp, actions = world.xp, world.actions

    def any_action(key: Array) -> object:
        return actions.sample(key)

    def allowed_action(mask: Array, key: Array) -> Array:
        def draw(allowed: Array, part: int) -> Array:
            passed = xp.cumsum(allowed, axis=1, dtype=np.int32)
            n_allowed, own = passed[:, -1], world.random.fold_in(key, part) if part else key
            rank = world.random.randint(own, 0, xp.maximum(n_allowed, 1), world.n_agents)
            drawn = world.backend.sum(passed <= rank[:, None], axis=1)
            return xp.where(n_allowed > 0, drawn, 0 if part else idle_for_rules(actions))

        return by_part(actions, mask, draw)

    is_masked = isinstance(actions, DiscreteActions | ActionsInParts) and has_mask(world)
    draw = allowed_action if is_masked else any_action
    return {
        "random": Policy("random", draw, help="Draws uniformly from the allowed actions."),
        "idle": Policy("idle", lambda: actions.idle(), help="Does nothing."),
    }


def can_wait(env: AnyEnv) -> bool:
    """A scope may keep its idle action for itself, and refuse it from a caller."""
    actions = env.world.actions
    with pipeline_of(env).backend.building():
        return not any(np.any(fault.failed) for fault in actions.faults(actions.idle()))


def require_env(env: object, caller: str) -> None:
    if not isinstance(env, Env):
        raise ConfigError(f"{caller} takes an env from gs.make first, not {env!r:.80}.")


def _require_call(fn: Callable[..., object], *arguments: str) -> None:
    """Refuse a function that cannot be called with so many positional arguments."""
    try:
        signature = inspect.signature(fn)
    except (TypeError, ValueError):
        return
    try:
        signature.bind(*arguments)
    except TypeError as error:
        raise ConfigError(
            f"The policy will be called as policy({', '.join(arguments)}), which it does not "
            f"accept: {error}. It gets `params` and `memory` only if gs.rollout is given them."
        ) from None


def _spelt(env: AnyEnv, text: str) -> Found:
    """Read `NAME` or `PATH`, either perhaps followed by `:SETTING=VALUE,...`."""
    name, rest = _split(text)
    given: dict[str, str] = {}
    for setting in rest[1:].split(",") if rest else ():
        key, equals, value = (part.strip() for part in setting.partition("="))
        if not equals or key in given:
            raise ConfigError(f"In the policy {text!r:.80}, give each setting once, as NAME=VALUE.")
        given[key] = value
    if "/" not in name and os.sep not in name:
        try:
            policy = _named(name, env.world)
        except ConfigError:
            if not _exists(name):
                raise
        else:
            if _exists(os.path.join(name, FILE_IN_A_RUN)) or seeds_of(name):
                raise ConfigError(
                    f"{name!r} is the name of a policy, and also a folder with a trained one. "
                    f"Write './{name}' for the trained one, or rename the folder."
                )
            settings = _settings(policy.name, policy.options, given)
            identity = name, *settings.values()
            return Found(text, "named", functools.partial(_named, name), settings, {}, identity)
    return _trained(env, text, _loaded(name), given)


def _named(name: str, world: World) -> Policy:
    known = world.cached(standard_policies)
    chosen: dict[str, Policy] = world.cached(_chosen_policies)
    if name not in known and name not in chosen:
        offers = offered_policies(world)
        if ":" not in name and not any(offer.part.name == name for offer in offers.own()):
            names = {*known, *(offer.part.name for offer in offers.everything())}
            if name not in names:
                raise ConfigError(
                    f"Scope {world.config.scope!r} has no policy {name!r:.80}, and there is no "
                    f"trained policy at that path. {suggest(name, names)}"
                )
        chosen[name] = offers.choose(name).part
    return known.get(name) or chosen[name]


def _chosen_policies(world: World) -> dict[str, Policy]:
    return {}


def _exists(path: str) -> bool:
    return os.path.exists(os.path.expanduser(path))


def _loaded(name: str) -> TrainedPolicy:
    if not _exists(name):
        raise ConfigError(f"There is no trained policy at {name}. Check the path.")
    if (seeds := seeds_of(name)) and not _exists(os.path.join(name, FILE_IN_A_RUN)):
        raise ConfigError(
            f"{name} is a folder of seeds, which only scoring takes. Name one, as {seeds[0]}, or "
            f"draw from all its policies with 'pool:{name}'."
        )
    path = Path(name).expanduser().resolve()
    file = path / FILE_IN_A_RUN if (path / FILE_IN_A_RUN).is_file() else path
    try:
        facts = file.stat()
    except OSError as error:
        raise ConfigError(f"{name} cannot be read: {error.strerror}.") from error
    return _read(path, (facts.st_ino, facts.st_ctime_ns, facts.st_mtime_ns, facts.st_size))


@functools.lru_cache(_KEPT_FILES)
def _read(path: Path, stamp: object) -> TrainedPolicy:
    """`stamp` changes when training writes there again, and the policy is then read anew."""
    return TrainedPolicy.load(path)


def _trained(env: AnyEnv, label: str, trained: TrainedPolicy, given: Mapping[str, str]) -> Found:
    settings = _settings("trained", _TRAINED_OPTIONS, given)
    try:
        trained.check(env, transfer=bool(settings["transfer"]))
    except ConfigError as error:
        raise ConfigError(f"{label}: {error}") from None
    family = trained.network.memory_size, settings["deterministic"]
    part, identity = functools.partial(_network_part, *family), (id(trained.network), family)
    return Found(label, "named", part, {}, {"network": trained.network}, identity, family)


def _network_part(memory_size: int, is_deterministic: object, world: World) -> Policy:
    first = np.zeros((world.n_agents, memory_size), np.float32)

    def remembering(obs: Array, mask: Array, key: Array, memory: Array, network: Any = None) -> Any:
        logits, memory = network.step(network.encode(obs), memory)
        logits = PolicyNetwork.masked(logits, mask)
        if is_deterministic:
            return PolicyNetwork.likeliest(world, logits), memory
        return PolicyNetwork.sample(world, logits, key), memory

    def forgetful(obs: Array, mask: Array, key: Array, network: Any = None) -> Any:
        return remembering(obs, mask, key, first, network)[0]

    if memory_size:
        return Policy("trained", remembering, memory=first)
    return Policy("trained", forgetful)


def _settings(name: str, declared: Any, given: Mapping[str, str]) -> dict[str, object]:
    options = {option.name: option for option in declared}
    values = {key: option.default for key, option in options.items()}
    for key, text in given.items():
        if key not in options:
            raise ConfigError(
                f"Policy {name!r} has no setting {key!r:.80}. {suggest(key, options)}"
            )
        is_text = (options[key].kind or type(options[key].default)) is str
        values[key] = text if is_text else _value_of(text)
    return {key: options[key].resolve(value) for key, value in values.items()}


def _value_of(text: str) -> object:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    for parse in (int, float):
        try:
            return parse(text)
        except ValueError:
            continue
    return text

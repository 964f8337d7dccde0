"""From what a user calls a policy to the part that plays it."""

import functools
import inspect
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple, TypeAlias

from gridscope.arrays.tree import Array
from gridscope.engine.env import AnyEnv, Env
from gridscope.engine.parts import Policy
from gridscope.engine.plugins.catalog import Catalog, Offers
from gridscope.errors import ConfigError, suggest
from gridscope.policies.standard import standard_policies

PolicyLike: TypeAlias = str | os.PathLike[str] | Policy | Callable[..., object]

_KEPT = 64
_WORDS = {"true": True, "false": False, "none": None}


class Found(NamedTuple):
    """A policy with a value for each of its options.

    Attributes:
        identity: equal for two that play alike, so that they share a compiled program.
    """

    label: str
    policy: Policy
    settings: Mapping[str, object]
    identity: object


def find(env: AnyEnv, source: PolicyLike) -> Found:
    """Return the policy that a name, a path, a part or a function stands for in `env`."""
    if isinstance(source, Policy):
        return _with_settings(source.name, source, {})
    if isinstance(source, os.PathLike):
        return _trained(env, os.fspath(source), os.fspath(source), {})
    if isinstance(source, str):
        return _spelt(env, source)
    if callable(source):
        return _function(source)
    raise ConfigError(
        "A policy must be a function, policy(obs, key), a name such as 'random', or the path of a "
        f"trained policy, not {source!r:.80}."
    )


def offered_policies(env: AnyEnv) -> Offers:
    """Return what plugins offer for `env`, which is all but `random` and `idle`."""
    config = env.config
    catalog = Catalog(config.scope, config.plugins, config.providers)
    return catalog.parts("policy", Policy, "gridscope_policies", env.world)


def label_of(fn: Callable[..., object]) -> str:
    return getattr(fn, "__name__", type(fn).__name__)


def require_env(env: object, caller: str) -> None:
    if not isinstance(env, Env):
        raise ConfigError(f"{caller} takes an env from gs.make first, not {env!r:.80}.")


def require_call(fn: Callable[..., object], *arguments: str) -> None:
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


def _function(fn: Callable[..., object]) -> Found:
    require_call(fn, "obs", "key")

    def call(obs: Array, key: Array) -> object:
        return fn(obs, key)

    # `call` keeps the function alive, so no other object can take its id.
    return Found(label_of(fn), Policy("function", call), {}, id(fn))


def _spelt(env: AnyEnv, text: str) -> Found:
    """Read `NAME` or `PATH`, either perhaps followed by `:SETTING=VALUE,...`. A name wins."""
    name, _, rest = text.rpartition(":")
    if not name or "=" not in rest or _exists(text):
        name, rest = text, ""
    given: dict[str, str] = {}
    for setting in rest.split(",") if rest else ():
        key, equals, value = (part.strip() for part in setting.partition("="))
        if not equals or key in given:
            raise ConfigError(f"In the policy {text!r:.80}, give each setting once, as NAME=VALUE.")
        given[key] = value
    if "/" in name or os.sep in name:
        return _trained(env, text, name, given)
    try:
        policy = _named(env, name)
    except ConfigError:
        if not _exists(name):
            raise
        return _trained(env, text, name, given)
    return _with_settings(text, policy, given)


@functools.lru_cache(_KEPT)
def _named(env: AnyEnv, name: str) -> Policy:
    standard = standard_policies(env)
    if name in standard:
        return standard[name]
    offers = offered_policies(env)
    if ":" not in name and not any(offer.part.name == name for offer in offers.own()):
        known = {*standard, *(offer.part.name for offer in offers.everything())}
        if name not in known:
            raise ConfigError(
                f"Scope {env.config.scope!r} has no policy {name!r:.80}, and there is no trained "
                f"policy at that path. {suggest(name, known)}"
            )
    return offers.choose(name).part


def _exists(path: str) -> bool:
    return os.path.exists(os.path.expanduser(path))


def _trained(env: AnyEnv, label: str, name: str, given: Mapping[str, str]) -> Found:
    if not _exists(name):
        raise ConfigError(f"There is no trained policy at {name}. Check the path.")
    path = Path(name).expanduser().resolve()
    try:
        files = [f for f in sorted(path.iterdir()) if f.is_file()] if path.is_dir() else [path]
        stamp = tuple((file.stat().st_mtime_ns, file.stat().st_size) for file in files)
    except OSError as error:
        raise ConfigError(f"{name} cannot be read: {error.strerror}.") from error
    return _with_settings(label, _load(env, path, tuple(given.items()), stamp), {})


@functools.lru_cache(_KEPT)
def _load(env: AnyEnv, path: Path, given: tuple[tuple[str, str], ...], stamp: object) -> Policy:
    """`stamp` changes when training writes there again, and the policy is then read anew."""
    from gridscope.files.policy import load_policy

    return load_policy(path, env, {name: _value_of(text) for name, text in given})


def _with_settings(label: str, policy: Policy, given: Mapping[str, str]) -> Found:
    options = {option.name: option for option in policy.options}
    values = {name: option.default for name, option in options.items()}
    for name, text in given.items():
        if name not in options:
            raise ConfigError(
                f"Policy {policy.name!r} has no setting {name!r:.80}. {suggest(name, options)}"
            )
        is_text = (options[name].kind or type(options[name].default)) is str
        values[name] = text if is_text else _value_of(text)
    settings = {name: options[name].resolve(value) for name, value in values.items()}
    return Found(label, policy, settings, (policy, *settings.values()))


def _value_of(text: str) -> object:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    for parse in (int, float):
        try:
            return parse(text)
        except ValueError:
            continue
    return text

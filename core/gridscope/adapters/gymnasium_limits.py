"""Gymnasium's `max_episode_steps`, as an env's own time limit.

`gymnasium.make` never tells an env of it, and only adds a `TimeLimit`. That cannot lengthen an
episode, and the env's observations would count down to another end. So the limit is read from the
arguments of the call that is making the env.
"""

import dataclasses
from collections.abc import Mapping
from types import FrameType

import gymnasium
from gymnasium.envs.registration import EnvSpec

from gridscope.engine.env import AnyEnv
from gridscope.engine.limits import MAX_STEPS
from gridscope.errors import ConfigError

LIMIT = "max_episode_steps"
_UNLIMITED = -1


def is_in_gymnasium(frame: FrameType | None, function: str) -> bool:
    place = frame and (frame.f_globals.get("__name__"), frame.f_code.co_name)
    return place == (gymnasium.envs.registration.__name__, function)


def as_max_steps(limit: int) -> int:
    return MAX_STEPS if limit == _UNLIMITED else limit


def limit_keywords(env: AnyEnv, keywords: Mapping[str, object]) -> list[str]:
    """Return those of the keywords that are `max_steps` or a scope's other name for it."""
    return [name for name in keywords if env.definition.aliases.get(name, name) == "max_steps"]


def stating_limit(spec: EnvSpec, env: AnyEnv) -> EnvSpec:
    """Return the spec with the env's limit in its field alone, so that changing that is enough."""
    # Another entry point may need its keywords.
    is_ours = str(spec.entry_point).startswith(("gridscope.", "gridscope:"))
    dropped = {LIMIT, *limit_keywords(env, spec.kwargs)} if is_ours else set()
    kwargs = {name: value for name, value in spec.kwargs.items() if name not in dropped}
    return dataclasses.replace(spec, max_episode_steps=env.config.max_steps, kwargs=kwargs)


def limit_of_make(call: FrameType, spec: EnvSpec, env: AnyEnv) -> int:
    """Return the limit for an env that a call of `gymnasium.make` has made with `spec.kwargs`."""
    source, limit, own = call.f_locals["id"], call.f_locals[LIMIT], env.config.max_steps
    source = source if isinstance(source, EnvSpec) else gymnasium.spec(spec.id)
    # `make_vec` passes a copy of its own, which then becomes the spec of the batch.
    is_for_batch = is_in_gymnasium(call.f_back, "create_single_env")
    if limit is None:
        limit = source.max_episode_steps
        registered = getattr(gymnasium.registry.get(spec.id), "kwargs", {})
        names = [
            n for n in limit_keywords(env, call.f_locals["kwargs"]) if registered.get(n) != own
        ]
        if names and limit not in (None, own):
            if not is_for_batch:
                raise ConfigError(
                    f"The spec's {LIMIT} is {limit}, which Gymnasium applies whatever `{names[0]}` "
                    f"says. Pass {LIMIT}={own} in place of `{names[0]}`."
                )
            limit = own
    limit = own if limit is None else as_max_steps(limit)
    if isinstance(call.f_locals.get("env"), gymnasium.Wrapper):
        # The entry point's wrappers may take several of our steps for each that Gymnasium counts.
        return max(limit, own)
    if is_for_batch:
        source.max_episode_steps = limit
    return limit

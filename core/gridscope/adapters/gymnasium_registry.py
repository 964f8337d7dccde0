"""How Gymnasium's registry finds our envs, and gives them their time limits.

`import gridscope` loads this, so it does not import Gymnasium before the caller has.
"""

from __future__ import annotations

import copy
import dataclasses
import inspect
import re
from collections.abc import Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any

import wrapt

from gridscope.engine.env import AnyEnv
from gridscope.engine.limits import MAX_STEPS
from gridscope.engine.plugins.catalog import translation
from gridscope.errors import ConfigError

if TYPE_CHECKING:
    from gymnasium.envs.registration import EnvSpec

ENTRY_POINTS: Any = {
    "entry_point": "gridscope.gym:make",
    "vector_entry_point": "gridscope.gym:make_vec",
}
LIMIT = "max_episode_steps"
_UNLIMITED = -1


def gymnasium_id(scope: str) -> str:
    return "gridscope/" + re.sub(r"\W", "_", scope)


def gymnasium_call(function: str, depth: int) -> Mapping[str, Any]:
    """Return the variables of Gymnasium's `function` if it is `depth` calls above the caller.

    Otherwise return none. Gymnasium does not pass on all that an env needs to know of its making.
    """
    frame = inspect.currentframe()
    for _ in range(1 + depth):
        frame = frame and frame.f_back
    if not frame or frame.f_globals.get("__name__") != "gymnasium.envs.registration":
        return {}
    return frame.f_locals if frame.f_code.co_name == function else {}


def without_id(spec: EnvSpec) -> EnvSpec:
    """Gymnasium passes `id` itself when it vectorises, so a spec must not have that keyword."""
    maker: Any = spec.entry_point
    name = f"{maker.__module__}:{maker.__name__}" if hasattr(maker, "__name__") else str(maker)
    is_ours = name.startswith(("gridscope:", "gridscope.")) and name.endswith(":gymnasium_env")
    if not is_ours or "id" not in spec.kwargs or spec.vector_entry_point:
        return spec
    kwargs = {"config" if name == "id" else name: value for name, value in spec.kwargs.items()}
    return dataclasses.replace(spec, entry_point=ENTRY_POINTS["entry_point"], kwargs=kwargs)


class _Registry(wrapt.ObjectProxy):
    """Published ids are too many to register, so each is translated when it is asked for."""

    def get(self, id: Any, default: object = None) -> Any:
        spec = self.__wrapped__.get(id)
        if spec is not None:
            return without_id(spec) if gymnasium_call("make_vec", 2) else spec
        namespace, _, name = str(id).partition("/")
        if namespace != "gridscope" or not translation(name, {}):
            return default
        return our_spec(id, name)

    def __copy__(self) -> object:
        return self.copy()

    def __deepcopy__(self, memo: Any) -> object:
        return copy.deepcopy(self.__wrapped__, memo)

    def __reduce_ex__(self, protocol: object) -> tuple[object, ...]:
        return dict, (self.__wrapped__,)


def our_spec(id: str, config: str) -> EnvSpec:
    from gymnasium.envs.registration import EnvSpec

    # The checker that Gymnasium adds would warn of a team's list of rewards.
    return EnvSpec(id, kwargs={"config": config}, disable_env_checker=True, **ENTRY_POINTS)


@wrapt.when_imported("gymnasium")
def _(gymnasium: ModuleType) -> None:
    registration = gymnasium.envs.registration
    vars(registration)["registry"] = _Registry(registration.registry)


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


def limit_of_make(call: Mapping[str, Any], spec: EnvSpec, env: AnyEnv, is_for_batch: bool) -> int:
    """Return the limit for an env that a call of `gymnasium.make` has made with `spec.kwargs`.

    For a batch, `make_vec` passes a copy of its own spec, which then becomes the batch's.
    """
    import gymnasium

    source, limit, own = call["id"], call[LIMIT], env.config.max_steps
    source = gymnasium.spec(spec.id) if isinstance(source, str) else source
    if limit is None:
        limit = source.max_episode_steps
        registered = getattr(gymnasium.registry.get(spec.id), "kwargs", {})
        names = [n for n in limit_keywords(env, call["kwargs"]) if registered.get(n) != own]
        if names and limit not in (None, own):
            if not is_for_batch:
                raise ConfigError(
                    f"The spec's {LIMIT} is {limit}, which Gymnasium applies whatever `{names[0]}` "
                    f"says. Pass {LIMIT}={own} in place of `{names[0]}`."
                )
            limit = own
    limit = own if limit is None else as_max_steps(limit)
    if isinstance(call.get("env"), gymnasium.Wrapper):
        # The entry point's wrappers may take several of our steps for each that Gymnasium counts.
        return max(limit, own)
    if is_for_batch:
        source.max_episode_steps = limit
    return limit

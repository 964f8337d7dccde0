"""Importing this registers each installed scope with Gymnasium, as `gridscope/SCOPE`.

`gymnasium.make("gridscope.gym:gridscope/SCOPE")` imports it by itself. A published id may stand in
place of SCOPE. Further keywords go to `gs.gymnasium_env`, and those of `gymnasium.make_vec` to
`gs.vector_env`.
"""

from collections.abc import Mapping
from typing import Any

import gymnasium

from gridscope.adapters.arguments import RENDER_MODES
from gridscope.adapters.gymnasium_env import GymnasiumEnv, gymnasium_env
from gridscope.adapters.gymnasium_registry import (
    LIMIT,
    as_max_steps,
    gymnasium_call,
    gymnasium_id,
    limit_keywords,
    our_spec,
)
from gridscope.adapters.vector import VectorEnv, vector_env
from gridscope.engine.config import Config
from gridscope.engine.plugins.catalog import offered_scopes, translation
from gridscope.engine.plugins.registry import all_plugins

__all__: list[str] = []


# Stored specs name these two functions. Gymnasium keeps the keyword `id` for itself.
def make(config: str | Config | Mapping[str, Any], **arguments: Any) -> GymnasiumEnv:
    """The entry point of `gymnasium.make`."""
    is_unlisted = isinstance(config, str) and gymnasium_id(config) not in gymnasium.registry
    if is_unlisted and not arguments.get("partners") and translation(str(config), {}):
        # The published env is a team even if it has one agent.
        arguments.setdefault("agent_axis", True)
    return gymnasium_env(config, **arguments)  # type: ignore[arg-type]


def make_vec(
    config: str | Config | Mapping[str, Any], max_episode_steps: int | None = None, **arguments: Any
) -> VectorEnv:
    """The entry point of `gymnasium.make_vec`, whose own vector envs restart in the next step."""
    arguments = {"autoreset_mode": "next_step"} | arguments
    envs = vector_env(config, **arguments)  # type: ignore[arg-type]
    if max_episode_steps is None:
        return envs
    limit, own = as_max_steps(max_episode_steps), limit_keywords(envs.functional, arguments)
    # Gymnasium also passes a spec's limit by this name. The caller's `max_steps` overrides that.
    given = gymnasium_call("make_vec", 1).get("kwargs", {})
    if limit == envs.functional.config.max_steps or (LIMIT not in given and given.keys() & own):
        return envs
    others = {name: value for name, value in arguments.items() if name not in own}
    return vector_env(config, **others, max_steps=limit)  # type: ignore[arg-type]


vars(make)["metadata"] = {"render_modes": list(RENDER_MODES)}


def _register_scopes() -> None:
    for _, scope in offered_scopes(all_plugins(()), {}).everything():
        id = gymnasium_id(scope.name)
        gymnasium.registry.setdefault(id, our_spec(id, scope.name))


_register_scopes()

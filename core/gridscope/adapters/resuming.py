"""Adapters that go on from a checkpoint: its env, its state and its `resume_settings`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gridscope.adapters.arguments import loaded_partners, saved_policy
from gridscope.adapters.pettingzoo_env import ParallelEnv, parallel_env
from gridscope.adapters.vector import VectorEnv, vector_env
from gridscope.engine.env import AnyEnv
from gridscope.engine.state import State
from gridscope.errors import ConfigError
from gridscope.play.policies import unfolded


def resumed_parallel_env(
    env: AnyEnv, state: State, saved: Mapping[str, Any], given: Mapping[str, object]
) -> ParallelEnv:
    if np.ndim(state.time):
        raise ConfigError("This checkpoint holds a batch of states. Use its `vector_env`.")
    settings, memory = _merged(saved, given)
    resumed = parallel_env(env, **settings)
    resumed.resume(state, memory)
    return resumed


def resumed_vector_env(
    env: AnyEnv, states: State, saved: Mapping[str, Any], given: Mapping[str, object]
) -> VectorEnv:
    shape = np.shape(states.time)
    if len(shape) != 1:
        raise ConfigError(
            f"A vector env needs states with one batch axis, but these have the shape {shape}. "
            "For a single state, use `parallel_env`."
        )
    if given.keys() & {"agent_axis", "agents_as_envs"}:
        saved = {**saved, "agent_axis": None, "agents_as_envs": None}
    settings, memory = _merged(saved, given)
    resumed = vector_env(env, shape[0], **settings)
    resumed.resume(states, memory)
    return resumed


def _as_saved(partners: Mapping[str, Any]) -> dict[str, object]:
    return {name: saved_policy(unfolded(source)) for name, source in partners.items()}


def _merged(saved: Mapping[str, Any], given: Mapping[str, object]) -> tuple[dict[str, Any], Any]:
    """Return the adapter's arguments, and the partners' memory unless they are other partners."""
    partners = loaded_partners(saved.get("partners", {}))
    settings = {**saved, "partners": partners or None, **given}
    memory = settings.pop("partner_memory", None)
    if None not in partners.values():
        now = settings["partners"]
        is_same = isinstance(now, Mapping) and _as_saved(now) == _as_saved(partners)
        return settings, memory if is_same else None
    if "partners" not in given:
        raise ConfigError(
            "This env was saved with a partner that is a function, which a file cannot hold. Pass "
            f"`partners=` again, for {', '.join(partners)}."
        )
    return settings, memory

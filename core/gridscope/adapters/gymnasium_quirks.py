"""Make Gymnasium's time limits and episode statistics right for our envs."""

import dataclasses
import functools
import time
from collections.abc import Mapping
from types import FrameType
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, VectorEnv

from gridscope.adapters.gymnasium_ids import is_in_gymnasium
from gridscope.engine.env import AnyEnv
from gridscope.engine.limits import MAX_STEPS
from gridscope.errors import ConfigError

LIMIT = "max_episode_steps"
_UNLIMITED = -1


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


def mend_statistics_for(kind: type[VectorEnv]) -> None:
    """Make the wrapper count every step of envs of this class. It treats others as before."""
    if tuple(map(int, gymnasium.__version__.split(".")[:2])) >= (1, 4):
        return
    from gymnasium.wrappers.vector import RecordEpisodeStatistics

    original = RecordEpisodeStatistics.step

    @functools.wraps(original)
    def step(self: Any, actions: Any) -> Any:
        results = original(self, actions)
        mode = self.env.metadata.get("autoreset_mode")
        if mode == AutoresetMode.SAME_STEP and isinstance(self.unwrapped, kind):
            # The info holds this array, so it is replaced and not cleared.
            ended, self.prev_dones = self.prev_dones, np.zeros_like(self.prev_dones)
            self.episode_returns[ended] = self.episode_lengths[ended] = 0
            self.episode_start_times[ended] = time.perf_counter()
        return results

    RecordEpisodeStatistics.step = step  # type: ignore[method-assign]

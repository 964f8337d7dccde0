"""What a rollout can keep of each step, and whether there is room for it."""

import functools
from typing import Any, TypeAlias

import numpy as np

from gridscope.arrays.tree import Array
from gridscope.engine.env import AnyEnv, pipeline_of
from gridscope.engine.limits import bytes_of, in_gib
from gridscope.engine.state import State
from gridscope.errors import ConfigError, suggest

# Each value is an array, or a tree of them: a state, structured actions, or a dict.
Trajectory: TypeAlias = dict[str, Any]

_USUAL = ("obs", "actions", "rewards", "done", "terminated", "truncated", "reward_terms")
_ON_REQUEST = ("state", "events")
# A step holds its input, its output and what lies between.
_COPIES = 3


def recorded_names(env: AnyEnv, record: object) -> tuple[str, ...]:
    usual = [*_USUAL, "final_obs"] if env.config.auto_reset else [*_USUAL]
    if isinstance(record, bool):
        return tuple(sorted(usual)) if record else ()
    names = [record] if isinstance(record, str) else record
    if not isinstance(names, list | tuple | set | frozenset):
        raise ConfigError(f"`record` must be True, False or a list of names, not {record!r:.80}.")
    offered = [*usual, *_ON_REQUEST]
    for name in names:
        if not isinstance(name, str) or name not in (*offered, "final_obs"):
            raise ConfigError(f"A rollout cannot record {name!r:.80}. {suggest(name, offered)}")
        if name not in offered:
            raise ConfigError(f"To record {name!r}, make the env with auto_reset=True.")
    return tuple(sorted(set(names)))


def one_step(env: AnyEnv, names: tuple[str, ...]) -> Trajectory:
    """Return values with the shapes and dtypes of one env's step, without taking one."""
    state, obs = _examples_of(env)
    amounts, flags = np.zeros(env.n_agents, np.float32), np.zeros(env.n_agents, bool)
    values = {
        "state": state,
        "obs": obs,
        "final_obs": obs,
        "actions": env.world.actions.idle(),
        "rewards": amounts,
        "reward_terms": dict.fromkeys(env.config.rewards, amounts),
        "events": state.events,
        "done": np.False_,
        "terminated": flags,
        "truncated": flags,
    }
    return {name: values[name] for name in names}


@functools.lru_cache(16)
def _examples_of(env: AnyEnv) -> tuple[State, Array]:
    pipeline = pipeline_of(env)
    with pipeline.runtime.building():
        return pipeline.example, pipeline.runtime.probe(pipeline.observe, pipeline.example)


def bytes_in_play(env: AnyEnv) -> int:
    """Return about what one env of a batch takes while it is stepped."""
    return _COPIES * bytes_of(_examples_of(env))


def require_room(
    env: AnyEnv, names: tuple[str, ...], n_envs: int, n_steps: int, room: float
) -> None:
    """Refuse a batch or a trajectory that cannot fit in `room` bytes."""
    batch, each_step = n_envs * bytes_in_play(env), n_envs * bytes_of(one_step(env, names))
    if batch > room:
        raise ConfigError(
            f"{n_envs:,} envs need about {in_gib(batch)}, but this machine has {in_gib(room)}. "
            f"Use fewer than {int(room // bytes_in_play(env)):,} envs."
        )
    if batch + n_steps * each_step > room:
        raise ConfigError(
            f"Recording {', '.join(names)} for {n_steps:,} steps of {n_envs:,} envs takes "
            f"{in_gib(n_steps * each_step)}, but this machine has {in_gib(room)} of memory. Record "
            f"less, or fewer than {int((room - batch) // each_step):,} steps at a time."
        )

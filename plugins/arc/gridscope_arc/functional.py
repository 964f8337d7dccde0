"""Reset and step as functions of a static config, and what an env knows of its tasks."""

import functools
from typing import Any

import gridscope as gs

from gridscope_arc.plugin import SCOPE
from gridscope_arc.state import ArcState
from gridscope_arc.tables import Tables

_built = functools.lru_cache(maxsize=32)(gs.make)


def arc_reset(
    key: Any, config: gs.Config, *, task: Any = None, pair: Any = None
) -> tuple[ArcState, gs.Array]:
    """`env.reset` for the env of `config`, which can be a static argument of `jax.jit`."""
    return _env_of(config).reset(key, task=task, pair=pair)


def arc_step(state: ArcState, action: Any, config: gs.Config) -> gs.Step:
    """`env.step` for the env of `config`, which can be a static argument of `jax.jit`."""
    return _env_of(config).step(state, action)


def task_ids(env: gs.Env | gs.Config) -> tuple[str, ...]:
    """Return the ids of an env's tasks, in the order of `state.task_index`."""
    return _env_of(env).world.cached(Tables).ids


def _env_of(source: Any) -> gs.Env:
    config = source.config if isinstance(source, gs.Env) else source
    if not isinstance(config, gs.Config) or config.scope != SCOPE:
        raise gs.ConfigError(
            f"Expected the config of an ARC env, but got {source!r:.80}. "
            "Pass gs.make('arc', ...).config, and mark it static under jit."
        )
    return source if isinstance(source, gs.Env) else _built(config)

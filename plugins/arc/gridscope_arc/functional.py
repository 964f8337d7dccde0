"""Reset and step as functions of a static config, and what an env knows of its tasks."""

import functools
from typing import Any

import gridscope as gs

from gridscope_arc.actions import Action
from gridscope_arc.plugin import SCOPE
from gridscope_arc.state import ArcState
from gridscope_arc.tables import Tables


def arc_reset(
    key: gs.ArrayLike,
    config: gs.Config,
    *,
    task: str | gs.ArrayLike | None = None,
    pair: gs.ArrayLike | None = None,
) -> tuple[ArcState, gs.Array]:
    """`env.reset` for the env of `config`, which can be a static argument of `jax.jit`.

    Args:
        key: a seed or a key.
        config: the `config` of an ARC env.
        task: a task's id or index. By default one is drawn.
        pair: the index of one of its pairs. By default one is drawn.
    """
    return _env_of(config).reset(key, task=task, pair=pair)


def arc_step(
    state: ArcState, action: Action | gs.ArrayLike, config: gs.Config
) -> gs.Step[ArcState]:
    """`env.step` for the env of `config`, which can be a static argument of `jax.jit`."""
    return _env_of(config).step(state, action)


def task_ids(env: gs.Env[Any, Any] | gs.Config) -> tuple[str, ...]:
    """Return the ids of an env's tasks, in the order of `state.task_index`."""
    return _env_of(env).world.cached(Tables).ids


def _env_of(source: object) -> gs.Env[ArcState, gs.World]:
    config = source.config if isinstance(source, gs.Env) else source
    if not isinstance(config, gs.Config) or config.scope != SCOPE:
        raise gs.ConfigError(
            f"Expected the config of an ARC env, but got {source!r:.80}. "
            "Pass gs.make('arc', ...).config, and mark it static under jit."
        )
    return source if isinstance(source, gs.Env) else _built(config)


@functools.lru_cache(maxsize=32)
def _built(config: gs.Config) -> gs.Env[ArcState, gs.World]:
    return gs.make(config)

"""The arguments that adapters have in common."""

import numbers
import os
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

from gridscope.engine.build import make
from gridscope.engine.config import Config
from gridscope.engine.env import AnyEnv, Env
from gridscope.errors import ConfigError, suggest
from gridscope.policies import PolicyLike, Team

RENDER_MODES = ("human", "rgb_array", "ansi")
_MAX_THREADS = 256

EnvLike: TypeAlias = str | Config | AnyEnv
Partners: TypeAlias = Mapping[str, PolicyLike]


class Stepping(NamedTuple):
    """How a batch is stepped. Neither setting changes a result."""

    threads: int = 1
    copy: bool = True


def agent_names(env: AnyEnv) -> list[str]:
    return [f"agent_{seat}" for seat in range(env.n_agents)]


def env_from(id: EnvLike, **make_arguments: Any) -> AnyEnv:
    """`gs.make`, which also takes an env, and then rebuilds it only if something changes."""
    if not isinstance(id, Env):
        return make(id, **make_arguments)
    settled = {"backend": id.config.backend, "auto_reset": id.config.auto_reset}
    if all(isinstance(v, str | bool) and v == settled.get(n) for n, v in make_arguments.items()):
        return id
    return make(id.config, **make_arguments)


def env_and_settings(
    id: EnvLike, make_arguments: Mapping[str, object], **settings: object
) -> tuple[AnyEnv, dict[str, object]]:
    """Return the env, and those of the adapter's settings that were given.

    A scope that has an option of a setting's name gets the value, and the adapter does not.
    """
    env = env_from(id, **make_arguments)
    own = own_settings(env, settings)
    if taken := {name: v for name, v in settings.items() if v is not None and name not in own}:
        env = env_from(id, **make_arguments, **taken)
    return env, own


def own_settings(env: AnyEnv, given: Mapping[str, object]) -> dict[str, object]:
    taken = {*env.config.options, *env.definition.aliases}
    return {name: v for name, v in given.items() if v is not None and name not in taken}


def read_stepping(settings: Mapping[str, object]) -> Stepping:
    threads = read_count("threads", settings.get("threads", 1), _MAX_THREADS)
    return Stepping(threads, read_flag("copy", settings.get("copy", True)))


def read_count(name: str, value: object, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise ConfigError(f"{name} must be a whole number, not {value!r:.80}.")
    if not 1 <= int(value) <= most:
        raise ConfigError(f"{name} must be from 1 to {most:,}.")
    return int(value)


def read_flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise ConfigError(f"{name} must be True or False, not {value!r:.80}.")
    return value


def read_partners(env: AnyEnv, partners: object) -> Team | None:
    if partners is None:
        return None
    if not isinstance(partners, Mapping):
        raise ConfigError(
            "`partners` is a dict from agent to policy, such as {'agent_1': 'random'}, not "
            f"{partners!r:.80}."
        )
    names = agent_names(env)
    for name in partners:
        if not isinstance(name, str) or name not in names:
            raise ConfigError(
                f"`partners` names {name!r:.80}, not an agent. {suggest(name, names)}"
            )
    if len(partners) == len(names):
        raise ConfigError(
            "`partners` fills every seat. Leave one for the learner, or use gs.evaluate."
        )
    seated = {names.index(name): policy for name, policy in partners.items()}
    return Team(env, seated) if seated else None


def saved_partners(team: Team) -> dict[str, str | None]:
    """Return each partner's name or path, or None for a function, which no file can hold."""
    names = agent_names(team.env)
    return {
        names[seat]: os.fspath(source) if isinstance(source, str | os.PathLike) else None
        for seat, source in team.sources.items()
    }


def check_render_mode(mode: object) -> None:
    if mode is not None and not (isinstance(mode, str) and mode in RENDER_MODES):
        raise ConfigError(f"There is no render mode {mode!r:.80}. {suggest(mode, RENDER_MODES)}")

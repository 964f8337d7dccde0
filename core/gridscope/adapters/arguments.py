"""The arguments that adapters have in common."""

import os
from collections.abc import Collection, Mapping
from typing import Any, NoReturn, TypeAlias

from gridscope.engine.config import Config
from gridscope.engine.env import AnyEnv
from gridscope.errors import ConfigError, suggest
from gridscope.play.policies import PolicyLike, Pool
from gridscope.play.team import Team

RENDER_MODES = ("human", "rgb_array", "ansi")

EnvLike: TypeAlias = str | Config | AnyEnv
Partners: TypeAlias = Mapping[str, PolicyLike]


def agent_names(env: AnyEnv) -> list[str]:
    return [f"agent_{seat}" for seat in range(env.n_agents)]


def known_agent(agent: object, names: Collection[str]) -> str:
    if not isinstance(agent, str) or agent not in names:
        raise ConfigError(f"There is no agent {agent!r:.80}. {suggest(agent, names)}")
    return agent


def read_flag(name: str, value: object, default: bool = False) -> bool:
    if value is None:
        return default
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


def saved_partners(team: Team) -> dict[str, object]:
    """Return each partner's name or path, or None for a function, which no file can hold.

    A pool is a list of those. In a further seat it is the number of its first.
    """
    names, firsts = agent_names(team.env), dict[int, int]()
    saved: dict[str, object] = {}
    for seat, source in team.sources.items():
        first, own = firsts.setdefault(id(source), seat), saved_policy(source)
        saved[names[seat]] = first if first != seat and isinstance(own, list) else own
    return saved


def saved_policy(source: object) -> object:
    if isinstance(source, Pool):
        members = [saved_policy(member) for member in source.members]
        return None if None in members else members
    return os.fspath(source) if isinstance(source, str | os.PathLike) else None


def loaded_partners(saved: Mapping[str, Any]) -> dict[str, Any]:
    """Undo `saved_partners`."""

    def loaded(own: Any) -> Any:
        return Pool([*map(loaded, own)]) if isinstance(own, list | tuple) else own

    made = {name: loaded(own) for name, own in saved.items()}
    return {name: made.get(f"agent_{x}") if isinstance(x, int) else x for name, x in made.items()}


def settings_of(env: AnyEnv) -> dict[str, object]:
    """Return what `gs.make` fixed, under each name that it takes."""
    config, scope = env.config, env.definition
    settings = {**vars(config), **env.world.options, "layout": config.layouts}
    return settings | {alias: settings.get(name) for alias, name in scope.aliases.items()}


def refuse_setting(name: str) -> NoReturn:
    raise BadAttribute(
        f"{name!r} cannot be set on an env that has been made. A setting is a keyword of the call "
        "that makes it. For layouts' weights, call `set_layout_weights`."
    )


class BadAttribute(ConfigError, AttributeError):
    """Also an AttributeError, so that `hasattr` answers."""

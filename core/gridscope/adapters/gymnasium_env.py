"""One learner, or a team, as a Gymnasium `Env`."""

import os
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Tuple

from gridscope.adapters.arguments import EnvLike, Partners, read_flag, read_partners, settings_of
from gridscope.adapters.gymnasium_registry import (
    ENTRY_POINTS,
    gymnasium_call,
    gymnasium_id,
    limit_of_make,
    stating_limit,
    without_id,
)
from gridscope.adapters.one_world import Infos, OneWorld
from gridscope.adapters.resets import read_options
from gridscope.arrays.tree import Array
from gridscope.engine.build import make
from gridscope.engine.env import AnyEnv
from gridscope.errors import ConfigError, StepError
from gridscope.grid.scope import GridScope
from gridscope.play.team import Team


def gymnasium_env(
    id: EnvLike,
    *,
    render_mode: str | None = None,
    partners: Partners | None = None,
    copy: bool | None = None,
    events: bool | None = None,
    agent_axis: bool | None = None,
    **make_arguments: Any,
) -> "GymnasiumEnv":
    """Make a Gymnasium `Env` of an env with one learner. Nothing in it has an agent axis.

    Args:
        id: what `gs.make` takes, or an env.
        render_mode: "rgb_array", "ansi", or "human" to show each step as it happens.
        partners: `{agent: policy}` for every agent but the learner.
        copy: with False, the observation may be a view that the next step overwrites.
        events: also put each of a step's events into the info, as "events/NAME".
        agent_axis: with True, make a team of any size: `Tuple` spaces, a list of rewards and one
            pair of flags. `gymnasium.make` does that by default for several learners.
        **make_arguments: those of `gs.make`.
    """
    if make_arguments.get("auto_reset") is True:
        raise ConfigError(
            "A Gymnasium Env never resets by itself. Leave out `auto_reset`, and use "
            "gymnasium.wrappers.Autoreset or gs.vector_env."
        )
    try:
        env = make(id, **make_arguments)
    except ConfigError as error:
        if "no option 'frameskip'" not in str(error):
            raise
        # TorchRL offers this to every env, and skips frames itself after these words.
        raise _Unexpected(f"Got an unexpected keyword argument 'frameskip'. {error}") from None
    team = read_partners(env, partners)
    are_several = env.n_agents - len(partners or ()) > 1
    is_registered = bool(gymnasium_call("make", 1) or gymnasium_call("make", 2))
    is_team = read_flag("agent_axis", agent_axis, are_several and is_registered)
    if are_several and not is_team:
        raise ConfigError(
            f"A Gymnasium Env has one agent, but {env!r} has more. Pass "
            "n_agents=1, fill the other seats with `partners=`, pass agent_axis=True for a team, "
            "or use gs.parallel_env or gs.vector_env."
        )
    paths = {n: os.fspath(p) for n, p in (partners or {}).items() if isinstance(p, os.PathLike)}
    given = {
        "copy": copy,
        "events": events,
        "partners": {**partners, **paths} if partners else None,
        "agent_axis": is_team or None,
    }
    settings = {name: value for name, value in given.items() if value is not None}
    return (TeamEnv if is_team else GymnasiumEnv)(env, team, render_mode, settings)


class _Unexpected(ConfigError, TypeError):
    pass


class GymnasiumEnv(OneWorld, gymnasium.Env[Any, Any]):
    """Made by `gs.gymnasium_env`.

    Attributes:
        functional: the `gs.Env` underneath.
    """

    def __init__(
        self, env: AnyEnv, team: Team | None, render_mode: str | None, settings: Mapping[str, Any]
    ) -> None:
        super().__init__(env, team, render_mode, settings.get("copy"), settings.get("events"))
        self._settings, self._agent = settings, self._game.names[0]
        self.observation_space = self._space_of(self._observation_spaces)
        self.action_space = self._space_of(self._action_spaces)
        self._fixed = {*settings_of(env), "partners", "copy", "events"} - {*dir(type(self))}
        if not (env.definition.draw or isinstance(env.definition, GridScope)):
            # Gymnasium's checker tries every mode that is listed.
            self.metadata["render_modes"].remove("rgb_array")
        # JSON cannot hold the objects in `plugins=`, so a config that has some stays whole.
        config = env.config if env.config.plugins else env.config.to_dict()
        self.spec = EnvSpec(
            gymnasium_id(env.config.scope),
            order_enforce=False,
            kwargs={"config": config, "render_mode": render_mode, **settings},
            **ENTRY_POINTS,
        )

    @property
    def spec(self) -> EnvSpec | None:
        """How Gymnasium can make this env again. It always states the env's own time limit."""
        return self._spec

    @spec.setter
    def spec(self, spec: EnvSpec | None) -> None:
        # One call up is `__setattr__`.
        if spec and (call := gymnasium_call("make", 2)):
            is_for_batch = bool(gymnasium_call("create_single_env", 3))
            self._set_limit(limit_of_make(call, spec, self.functional, is_for_batch))
        self._spec = spec and stating_limit(without_id(spec), self.functional)

    def reset(
        self, *, seed: int | Array | None = None, options: Mapping[str, object] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Start an episode. `options` are those in `functional.reset_choices`."""
        obs, infos = self._reset(seed, read_options(options, self.functional.reset_choices))
        return obs[self._agent], infos[self._agent]

    def step(self, action: object) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Apply an action. If this raises, nothing has changed."""
        me = self._agent
        obs, rewards, terminated, truncated, infos = self._step({me: action})
        return obs[me], rewards[me], terminated[me], truncated[me], infos[me]

    def action_masks(self) -> Array:
        """Return which actions are worth taking now, by the name that masked PPO asks for."""
        return self._action_masks()[self._agent]

    def _space_of(self, each: Mapping[str, gymnasium.Space[Any]]) -> gymnasium.Space[Any]:
        return each[self._agent]

    def _set_limit(self, limit: int) -> None:
        if limit != self.functional.config.max_steps:
            env, team = make(self.functional, max_steps=limit), self._game.team
            choices, team = self._kept_choices, team and Team(env, team.sources)
            GymnasiumEnv.__init__(self, env, team, self.render_mode, self._settings)
            self._kept_choices = choices


class TeamEnv(GymnasiumEnv):
    """A team in the form that EPyMARL reads. It ends when every agent has finished.

    EPyMARL sums and logs every value of the info, so that is empty unless `events=True`.
    """

    @property
    def n_agents(self) -> int:
        """The number of learners."""
        return len(self._rows)

    def seed(self, seed: int | None = None) -> list[int]:
        """Seed the episodes that follow. This starts one, as `reset` does."""
        self.reset(seed=seed)
        return [self.np_random_seed]

    def reset(
        self, *, seed: int | Array | None = None, options: Mapping[str, object] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Start an episode. `options` are those in `functional.reset_choices`."""
        obs, infos = self._reset(seed, read_options(options, self.functional.reset_choices))
        return tuple(obs.values()), self._events(infos)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        """Apply one action for each agent, in order. A finished agent's is ignored."""
        names = self._game.names
        is_listed = isinstance(action, list | tuple) or getattr(action, "ndim", 0) > 0
        if not is_listed or len(action) != len(names):
            raise StepError(f"Give a list of {len(names)} actions, not {action!r:.80}.")
        obs, paid, ended, cut, infos = self._step(dict(zip(names, action, strict=True)))
        if len(obs) < len(names):
            obs = self._observations(names)
        terminated = truncated = False
        if not self._playing:
            terminated, truncated = all(ended.values()), any(cut.values())
        rewards = [paid.get(name, 0.0) for name in names]
        return tuple(obs.values()), rewards, terminated, truncated, self._events(infos)

    def action_masks(self) -> Array:
        """Return which actions are worth taking now, with a row for each agent.

        Rows that are shorter than the longest, because of the agents' roles, end in false.
        """
        masks = self._action_masks().values()
        width = max(map(len, masks))
        return np.stack([np.pad(mask, (0, width - len(mask))) for mask in masks])

    def _space_of(self, each: Mapping[str, gymnasium.Space[Any]]) -> gymnasium.Space[Any]:
        return Tuple(each.values())

    def _events(self, infos: Infos) -> dict[str, Any]:
        if not self._game.shows_events:
            return {}
        keys = [key for key in next(iter(infos.values())) if key.startswith("events/")]
        return {k: np.array([infos.get(n, {}).get(k, 0) for n in self._rows]) for k in keys}

"""One learner, or a team, as a Gymnasium `Env`."""

import os
import re
import sys
from collections.abc import Container, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Tuple
from numpy.typing import ArrayLike

from gridscope.adapters.arguments import (
    RENDER_MODES,
    EnvLike,
    Partners,
    check_render_mode,
    read_flag,
    refuse_setting,
    settings_of,
)
from gridscope.adapters.gymnasium_ids import ENTRY_POINTS, is_in_gymnasium, without_id
from gridscope.adapters.gymnasium_quirks import limit_of_make, stating_limit
from gridscope.adapters.pettingzoo_env import Infos, ParallelEnv, parallel_env
from gridscope.adapters.resets import read_options
from gridscope.arrays.tree import Array
from gridscope.engine.env import AnyEnv
from gridscope.engine.state import State
from gridscope.errors import ConfigError, StepError
from gridscope.grid.scope import GridScope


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
    given = {"copy": copy, "events": events}
    settings: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    try:
        parallel = parallel_env(
            id, render_mode=render_mode, partners=partners, **settings, **make_arguments
        )
    except ConfigError as error:
        if "no option 'frameskip'" not in str(error):
            raise
        # TorchRL offers this to every env, and skips frames itself after these words.
        raise _Unexpected(f"Got an unexpected keyword argument 'frameskip'. {error}") from None
    are_several, call = len(parallel.possible_agents) > 1, sys._getframe(1)  # noqa: SLF001
    is_registered = is_in_gymnasium(call, "make") or is_in_gymnasium(call.f_back, "make")
    is_team = read_flag("agent_axis", agent_axis, are_several and is_registered)
    if are_several and not is_team:
        raise ConfigError(
            f"A Gymnasium Env has one agent, but {parallel.functional!r} has more. Pass "
            "n_agents=1, fill the other seats with `partners=`, pass agent_axis=True for a team, "
            "or use gs.parallel_env or gs.vector_env."
        )
    if partners:
        settings["partners"] = {
            name: os.fspath(policy) if isinstance(policy, os.PathLike) else policy
            for name, policy in partners.items()
        }
    return (TeamEnv if is_team else GymnasiumEnv)(parallel, settings)


class _Unexpected(ConfigError, TypeError):
    pass


def gymnasium_id(scope: str) -> str:
    return "gridscope/" + re.sub(r"\W", "_", scope)


class GymnasiumEnv(gymnasium.Env[Array, Any]):
    """Made by `gs.gymnasium_env`.

    Attributes:
        functional: the `gs.Env` underneath.
    """

    _fixed: Container[str] = ()

    def __init__(self, parallel: ParallelEnv, settings: Mapping[str, object]) -> None:
        self._weights: ArrayLike | None = None
        self._adopt(parallel, settings)

    def _adopt(self, parallel: ParallelEnv, settings: Mapping[str, Any]) -> None:
        self._parallel, self._settings = parallel, settings
        self._agent = parallel.possible_agents[0]
        self.functional = env = parallel.functional
        self.observation_space = parallel.observation_space(self._agent)
        self.action_space = parallel.action_space(self._agent)
        self._fixed = {*settings_of(env), "partners", "copy", "events"} - {*dir(type(self))}
        self.metadata = {**parallel.metadata, "render_modes": _render_modes(env)}
        # JSON cannot hold the objects in `plugins=`, so a config that has some stays whole.
        config = env.config if env.config.plugins else env.config.to_dict()
        self.spec = EnvSpec(
            gymnasium_id(env.config.scope),
            order_enforce=False,
            kwargs={"config": config, "render_mode": self.render_mode, **settings},
            **ENTRY_POINTS,  # type: ignore[arg-type]
        )

    def __setattr__(self, name: str, value: object) -> None:
        if name in self._fixed:
            refuse_setting(name)
        super().__setattr__(name, value)

    @property
    def render_mode(self) -> str | None:
        """What `render` gives."""
        return self._parallel.render_mode

    @render_mode.setter
    def render_mode(self, mode: str | None) -> None:
        check_render_mode(mode)
        self._parallel.render_mode = mode

    @property
    def spec(self) -> EnvSpec | None:
        """How Gymnasium can make this env again. It always states the env's own time limit."""
        return self._spec

    @spec.setter
    def spec(self, spec: EnvSpec | None) -> None:
        # One frame up is `__setattr__`.
        call = sys._getframe(2)  # noqa: SLF001
        if spec and is_in_gymnasium(call, "make"):
            self._set_limit(limit_of_make(call, spec, self.functional))
        self._spec = spec and stating_limit(without_id(spec), self.functional)

    def _set_limit(self, limit: int) -> None:
        if limit != self.functional.config.max_steps:
            changes = {"max_steps": limit, "render_mode": self.render_mode, **self._settings}
            self._adopt(parallel_env(self.functional, **changes), self._settings)
            if self._weights is not None:
                self.set_layout_weights(self._weights)

    @property
    def np_random(self) -> np.random.Generator:
        """The generator that wrappers draw from. Assign one, and it seeds the next `reset`."""
        return self._parallel.np_random

    @np_random.setter
    def np_random(self, generator: np.random.Generator) -> None:
        self._parallel.np_random = generator

    # Gymnasium's checker reads this name.
    _np_random = np_random

    @property
    def np_random_seed(self) -> int:
        """The seed that replays the episodes since seeding, or -1 if `np_random` was assigned."""
        return self._parallel.np_random_seed

    @property
    def functional_state(self) -> Any:
        """The state of `functional`, or None before a reset. Assign one to go on from it."""
        return self._parallel.functional_state

    @functional_state.setter
    def functional_state(self, state: State) -> None:
        self._parallel.functional_state = state

    @property
    def resume_settings(self) -> dict[str, object]:
        """What `gs.save` stores beside the state."""
        return self._parallel.resume_settings

    def reset(
        self, *, seed: int | Array | None = None, options: Mapping[str, object] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        """Start an episode. `options` are those in `functional.reset_choices`."""
        obs, info = self._parallel.reset(seed, read_options(options, self.functional.reset_choices))
        return obs[self._agent], info[self._agent]

    def step(self, action: object) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        """Apply an action. If this raises, nothing has changed."""
        if not self._parallel.agents:
            self._require_episode()
        me = self._agent
        obs, rewards, terminated, truncated, infos = self._parallel.step({me: action})
        return obs[me], rewards[me], terminated[me], truncated[me], infos[me]

    def action_masks(self) -> Array:
        """Return which actions are worth taking now, by the name that masked PPO asks for."""
        return self._parallel.action_masks()[self._agent]

    def set_layout_weights(self, weights: ArrayLike) -> None:
        """Change how often each layout is drawn, from the next episode on."""
        self._parallel.set_layout_weights(weights)
        self._weights = weights

    def render(self) -> Any:
        """Draw the present state, as `render_mode` says."""
        return self._parallel.render()

    def close(self) -> None:
        """Close the window, if there is one."""
        self._parallel.close()

    def _require_episode(self) -> None:
        if not self._parallel.agents and self.functional_state is not None:
            raise StepError("The episode is over. Call `reset`.")


class TeamEnv(GymnasiumEnv):
    """A team in the form that EPyMARL reads. It ends when every agent has finished.

    EPyMARL sums and logs every value of the info, so that is empty unless `events=True`.
    """

    def _adopt(self, parallel: ParallelEnv, settings: Mapping[str, Any]) -> None:
        super()._adopt(parallel, settings)
        self._names = names = parallel.possible_agents
        self.observation_space = Tuple(map(parallel.observation_space, names))  # type: ignore[assignment]
        self.action_space = Tuple(map(parallel.action_space, names))
        assert self._spec
        self._spec.kwargs["agent_axis"] = True

    @property
    def n_agents(self) -> int:
        """The number of learners."""
        return len(self._names)

    def seed(self, seed: int | None = None) -> list[int]:
        """Seed the episodes that follow. This starts one, as `reset` does."""
        self.reset(seed=seed)
        return [self.np_random_seed]

    def reset(
        self, *, seed: int | Array | None = None, options: Mapping[str, object] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Start an episode. `options` are those in `functional.reset_choices`."""
        obs, infos = self._parallel.reset(
            seed, read_options(options, self.functional.reset_choices)
        )
        return tuple(obs.values()), self._events(infos)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        """Apply one action for each agent, in order. A finished agent's is ignored."""
        parallel, names = self._parallel, self._names
        is_listed = isinstance(action, list | tuple) or getattr(action, "ndim", 0) > 0
        if not is_listed or len(action) != len(names):
            raise StepError(f"Give a list of {len(names)} actions, not {action!r:.80}.")
        self._require_episode()
        obs, paid, ended, cut, infos = parallel.step(dict(zip(names, action, strict=True)))
        if len(obs) < len(names):
            obs = parallel.observations(finished=True)
        terminated = truncated = False
        if not parallel.agents:
            terminated, truncated = all(ended.values()), any(cut.values())
        rewards = [paid.get(name, 0.0) for name in names]
        return tuple(obs.values()), rewards, terminated, truncated, self._events(infos)

    def action_masks(self) -> Array:
        """Return which actions are worth taking now, with a row for each agent.

        Rows that are shorter than the longest, because of the agents' roles, end in false.
        """
        masks = self._parallel.action_masks().values()
        width = max(map(len, masks))
        return np.stack([np.pad(mask, (0, width - len(mask))) for mask in masks])

    def _events(self, infos: Infos) -> dict[str, Any]:
        if not self._settings.get("events"):
            return {}
        keys = [key for key in next(iter(infos.values())) if key.startswith("events/")]
        return {k: np.array([infos.get(n, {}).get(k, 0) for n in self._names]) for k in keys}


def _render_modes(env: AnyEnv) -> list[str]:
    """Gymnasium's checker tries every mode that is listed."""
    can_draw = env.definition.draw or isinstance(env.definition, GridScope)
    return [mode for mode in RENDER_MODES if can_draw or mode != "rgb_array"]

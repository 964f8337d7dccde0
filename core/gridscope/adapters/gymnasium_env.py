"""An env with one agent as a Gymnasium `Env`."""

import os
import re
import sys
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from numpy.typing import ArrayLike

from gridscope.adapters.arguments import RENDER_MODES, EnvLike, Partners
from gridscope.adapters.gymnasium_quirks import is_in_gymnasium, limit_of_make, stating_limit
from gridscope.adapters.pettingzoo_env import ParallelEnv, parallel_env
from gridscope.adapters.resets import read_options
from gridscope.arrays.tree import Array
from gridscope.engine.env import AnyEnv
from gridscope.engine.state import State
from gridscope.errors import ConfigError, StepError
from gridscope.grid.scope import GridScope

ENTRY_POINTS = {"entry_point": "gridscope.gym:make", "vector_entry_point": "gridscope.gym:make_vec"}


def gymnasium_env(
    id: EnvLike,
    *,
    render_mode: str | None = None,
    partners: Partners | None = None,
    copy: bool | None = None,
    **make_arguments: Any,
) -> "GymnasiumEnv":
    """Make a Gymnasium `Env` of an env with one learner. Nothing in it has an agent axis.

    Args:
        id: what `gs.make` takes, or an env.
        render_mode: "rgb_array", "ansi", or "human" to show each step as it happens.
        partners: `{agent: policy}` for every agent but the learner.
        copy: with False, the observation may be a view that the next step overwrites.
        **make_arguments: those of `gs.make`.
    """
    if make_arguments.get("auto_reset") is True:
        raise ConfigError(
            "A Gymnasium Env never resets by itself. Leave out `auto_reset`, and use "
            "gymnasium.wrappers.Autoreset or gs.vector_env."
        )
    parallel = parallel_env(
        id, render_mode=render_mode, partners=partners, copy=copy, **make_arguments
    )
    if len(parallel.possible_agents) != 1:
        raise ConfigError(
            f"A Gymnasium Env has one agent, but {parallel.functional!r} has more. Pass "
            "n_agents=1, fill the other seats with `partners=`, or use gs.parallel_env or "
            "gs.vector_env."
        )
    settings: dict[str, object] = {} if copy is None else {"copy": copy}
    if partners:
        settings["partners"] = {
            name: os.fspath(policy) if isinstance(policy, os.PathLike) else policy
            for name, policy in partners.items()
        }
    return GymnasiumEnv(parallel, settings)


def gymnasium_id(scope: str) -> str:
    return "gridscope/" + re.sub(r"\W", "_", scope)


class GymnasiumEnv(gymnasium.Env[Array, Any]):
    """Made by `gs.gymnasium_env`.

    Attributes:
        functional: the `gs.Env` underneath.
    """

    def __init__(self, parallel: ParallelEnv, settings: Mapping[str, object]) -> None:
        self._weights: ArrayLike | None = None
        self._adopt(parallel, settings)

    def _adopt(self, parallel: ParallelEnv, settings: Mapping[str, Any]) -> None:
        self._parallel, self._settings = parallel, settings
        (self._agent,) = parallel.possible_agents
        self.functional = env = parallel.functional
        self.observation_space = parallel.observation_space(self._agent)
        self.action_space = parallel.action_space(self._agent)
        self.render_mode = parallel.render_mode
        self.metadata = {**parallel.metadata, "render_modes": _render_modes(env)}
        # JSON cannot hold the objects in `plugins=`, so a config that has some stays whole.
        config = env.config if env.config.plugins else env.config.to_dict()
        self.spec = EnvSpec(
            gymnasium_id(env.config.scope),
            order_enforce=False,
            kwargs={"config": config, "render_mode": self.render_mode, **settings},
            **ENTRY_POINTS,  # type: ignore[arg-type]
        )

    @property
    def spec(self) -> EnvSpec | None:
        """How Gymnasium can make this env again. It always states the env's own time limit."""
        return self._spec

    @spec.setter
    def spec(self, spec: EnvSpec | None) -> None:
        call = sys._getframe(1)  # noqa: SLF001
        if spec and is_in_gymnasium(call, "make"):
            self._set_limit(limit_of_make(call, spec, self.functional))
        self._spec = spec and stating_limit(spec, self.functional)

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
        if not self._parallel.agents and self.functional_state is not None:
            raise StepError("The episode is over. Call `reset`.")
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


def _render_modes(env: AnyEnv) -> list[str]:
    """Gymnasium's checker tries every mode that is listed."""
    can_draw = env.definition.draw or isinstance(env.definition, GridScope)
    return [mode for mode in RENDER_MODES if can_draw or mode != "rgb_array"]

"""An env with one agent as a Gymnasium `Env`."""

import numbers
import re
from collections.abc import Mapping
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from gridscope.adapters.building import RENDER_MODES, reset_options
from gridscope.adapters.pettingzoo_env import ParallelEnv, parallel_env
from gridscope.arrays.tree import Array
from gridscope.engine.config import Config
from gridscope.engine.env import Env
from gridscope.errors import ConfigError, StepError
from gridscope.grid.scope import GridScope


def gymnasium_env(
    id: str | Config | Env, *, render_mode: str | None = None, **make_arguments: Any
) -> "GymnasiumEnv":
    """Make a Gymnasium `Env` of an env with one agent. Nothing in it has an agent axis.

    Args:
        id: what `gs.make` takes, or an env.
        render_mode: "rgb_array", "ansi", or "human" to show each step as it happens.
        make_arguments: those of `gs.make`.
    """
    if make_arguments.get("auto_reset"):
        raise ConfigError(
            "A Gymnasium Env never resets by itself. Leave out `auto_reset`, and use "
            "gymnasium.wrappers.Autoreset or gs.vector_env."
        )
    parallel = parallel_env(id, render_mode=render_mode, **make_arguments)
    if parallel.functional.n_agents != 1:
        raise ConfigError(
            f"A Gymnasium Env has one agent, but {parallel.functional!r} has more. Pass "
            "n_agents=1, or use gs.parallel_env or gs.vector_env."
        )
    return GymnasiumEnv(parallel)


class GymnasiumEnv(gymnasium.Env[Any, Any]):
    """Made by `gs.gymnasium_env`. Its info has the reward terms, as `"reward_terms/NAME"`.

    Attributes:
        functional: the `gs.Env` underneath.
    """

    def __init__(self, parallel: ParallelEnv) -> None:
        self._parallel = parallel
        (self._agent,) = parallel.possible_agents
        self.functional = env = parallel.functional
        self.observation_space = parallel.observation_space(self._agent)
        self.action_space = parallel.action_space(self._agent)
        self.render_mode = parallel.render_mode
        self.metadata = {**parallel.metadata, "render_modes": _render_modes(env)}
        self.spec = EnvSpec(
            "gridscope/" + re.sub(r"\W", "_", env.config.scope),
            "gridscope:gymnasium_env",
            order_enforce=False,
            kwargs={"id": env.config, "render_mode": self.render_mode},
        )

    @property
    def functional_state(self) -> Any:
        """The state of `functional`, or None before a reset. Assign one to go on from it."""
        return self._parallel.functional_state

    @functional_state.setter
    def functional_state(self, state: Any) -> None:
        self._parallel.functional_state = state

    def reset(
        self, *, seed: Any = None, options: Mapping[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        """Start an episode. `options` are those in `functional.reset_choices`."""
        obs, info = self._parallel.reset(
            seed, reset_options(options, self.functional.reset_choices)
        )
        super().reset(seed=int(seed) if isinstance(seed, numbers.Integral) else None)
        return obs[self._agent], info[self._agent]

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        """Apply an action. If this raises, nothing has changed."""
        if not self._parallel.agents and self.functional_state is not None:
            raise StepError("The episode is over. Call `reset`.")
        results = self._parallel.step({self._agent: action})
        obs, reward, terminated, truncated, info = (part[self._agent] for part in results)
        return obs, reward, terminated, truncated, info

    def render(self) -> Any:
        return self._parallel.render()

    def close(self) -> None:
        self._parallel.close()


def _render_modes(env: Env) -> list[str]:
    """Gymnasium's checker tries every mode that is listed."""
    can_draw = env.definition.draw or isinstance(env.definition, GridScope)
    return [mode for mode in RENDER_MODES if can_draw or mode != "rgb_array"]

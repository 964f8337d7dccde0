"""An env as a PettingZoo `ParallelEnv`."""

import functools
from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any

import gymnasium
import pettingzoo

from gridscope.adapters.arguments import BadAttribute, EnvLike, Partners, known_agent, read_partners
from gridscope.adapters.learners import WithLearners
from gridscope.adapters.one_world import Infos, OneWorld, StepByAgent
from gridscope.adapters.resets import read_options
from gridscope.adapters.turns import exclusive
from gridscope.arrays.backend import backend_of
from gridscope.arrays.random import Seed, as_key
from gridscope.arrays.tree import Array, is_traced
from gridscope.engine.build import make
from gridscope.engine.env import Env, Method, executor_of
from gridscope.engine.results import Obs, Step

# PettingZoo's own tests of an env pass this option, and require that it be ignored.
_PROBE = "options"


def parallel_env(
    id: EnvLike,
    *,
    render_mode: str | None = None,
    partners: Partners | None = None,
    copy: bool | None = None,
    events: bool | None = None,
    **make_arguments: Any,
) -> "ParallelEnv":
    """Make a PettingZoo `ParallelEnv`, whose agents are "agent_0", "agent_1" and so on.

    Args:
        id: what `gs.make` takes, or an env.
        render_mode: "rgb_array", "ansi", or "human" to show each step as it happens.
        partners: `{agent: policy}`. Those agents play by themselves, and are not in `agents`.
        copy: with False, observations may be views of a buffer that the next step overwrites.
        events: also put each of a step's events into the info, as "events/NAME".
        **make_arguments: those of `gs.make`. `auto_reset` affects only `jax_step`, since in
            PettingZoo the caller resets.
    """
    env = make(id, **make_arguments)
    return ParallelEnv(env, read_partners(env, partners), render_mode, copy, events)


class ParallelEnv(OneWorld, pettingzoo.ParallelEnv):
    """Made by `gs.parallel_env`. It takes and returns NumPy values on every backend.

    Each agent's info is flat and has the same keys from the reset on, which libraries that turn
    infos into tensors need.

    Attributes:
        functional: the `gs.Env` underneath.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.metadata["is_parallelizable"] = True
        self.possible_agents = [*self._rows]
        self.observation_spaces, self.action_spaces = self._observation_spaces, self._action_spaces

    @property
    def agents(self) -> list[str]:
        """Those that have yet to finish."""
        return self._playing

    @agents.setter
    def agents(self, names: list[str]) -> None:
        self._playing = names

    def observation_space(self, agent: str) -> gymnasium.Space[Array]:
        """Return the space of an agent's observations."""
        return self.observation_spaces[known_agent(agent, self._rows)]

    def action_space(self, agent: str) -> gymnasium.Space[Any]:
        """Return the space of an agent's actions."""
        return self.action_spaces[known_agent(agent, self._rows)]

    def reset(
        self, seed: int | Array | None = None, options: Mapping[str, object] | None = None
    ) -> tuple[dict[str, Obs], Infos]:
        """Start an episode. Without a seed the random stream goes on, or starts from entropy.

        `options` may have those in `functional.reset_choices`. Any other is an error.
        """
        return self._reset(seed, read_options(options, self.functional.reset_choices, [_PROBE]))

    def step(self, actions: Mapping[str, object]) -> StepByAgent:
        """Apply one action for each of `agents`. If this raises, nothing has changed."""
        return self._step(actions)

    def observations(self) -> dict[str, Obs]:
        """Return what each of `agents` sees now."""
        return self._observations(self.agents)

    def action_masks(self) -> dict[str, Array]:
        """Return `functional.action_mask` for each of `possible_agents`, in its own numbering."""
        return self._action_masks()

    @exclusive
    def state(self) -> Array:
        """Return `functional.global_state`: one float32 vector, for a centralised critic."""
        return self._started("state").read(WithLearners.global_state)[0]

    global_state = state

    @functools.cached_property
    def state_space(self) -> gymnasium.spaces.Box:
        """The space of `state()`."""
        return deepcopy(self.functional.global_state_space)

    @property
    def global_state_space(self) -> gymnasium.spaces.Box:
        """`state_space`, by the name that the other interfaces use."""
        return self.state_space

    @functools.cached_property
    def jax_reset(self) -> Callable[..., tuple[Any, Array]]:
        """`functional.reset`, compiled. It is pure, and leaves this env's episode alone."""
        env, compiled = self.functional, self._compiled("jax_reset", Env.reset)

        # jit would wrap a seed that does not fit 32 bits, and refuse a choice that is a name.
        def reset(seed: Seed, **choices: object) -> tuple[Any, Array]:
            if choices:
                return env.reset(seed, **choices)
            return compiled(as_key(seed, backend_of(seed)))

        return reset

    @functools.cached_property
    def jax_step(self) -> Callable[[Any, Any], Step]:
        """`functional.step`, compiled."""
        compiled, actions = self._compiled("jax_step", Env.step), self.functional.world.actions
        return lambda s, given: compiled(s, given if is_traced(given) else actions.coerce(given))

    def __getstate__(self) -> dict[str, object]:
        fields = super().__getstate__()
        return {name: value for name, value in fields.items() if not name.startswith("jax_")}

    def _compiled(self, name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        executor = executor_of(self.functional)
        if not executor.serves_jax:
            raise BadAttribute(f"`{name}` cannot run on NumPy. Use the default, or backend='jax'.")
        return executor.function(Method(method))

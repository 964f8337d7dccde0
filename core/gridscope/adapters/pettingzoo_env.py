"""An env as a PettingZoo `ParallelEnv`."""

import copy as copying
import functools
from collections.abc import Callable, Mapping, Sequence
from threading import get_ident
from typing import Any, TypeAlias

import gymnasium
import numpy as np
import pettingzoo
from gymnasium.vector import AutoresetMode

from gridscope.adapters.actions import JointAction, own_actions
from gridscope.adapters.arguments import (
    RENDER_MODES,
    EnvLike,
    Partners,
    check_render_mode,
    read_flag,
    read_partners,
)
from gridscope.adapters.game import WithLearners
from gridscope.adapters.resets import keys_from, read_options, read_seed
from gridscope.adapters.stateful import Stateful
from gridscope.adapters.turns import exclusive
from gridscope.arrays.backend import backend_of
from gridscope.arrays.random import Seed, as_key
from gridscope.arrays.tree import Array, is_traced, tree_stack
from gridscope.engine.build import make
from gridscope.engine.env import AnyEnv, Method, executor_of, pipeline_of
from gridscope.engine.results import Obs, Step
from gridscope.engine.state import State
from gridscope.errors import ConfigError, StepError, suggest
from gridscope.play.game import in_episode

Infos: TypeAlias = dict[str, dict[str, Any]]

_INT8 = np.dtype(np.int8)


class _NeedsJax(ConfigError, AttributeError):
    """Also an AttributeError, so that `hasattr` answers."""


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
    check_render_mode(render_mode)
    env = make(id, **make_arguments)
    settings = AutoresetMode.DISABLED, False, read_flag("events", events)
    game = WithLearners.beside(env, read_partners(env, partners), *settings)
    return ParallelEnv(game, read_flag("copy", copy, True), render_mode)


class ParallelEnv(Stateful, pettingzoo.ParallelEnv):
    """Made by `gs.parallel_env`. It takes and returns NumPy values on every backend.

    Each agent's info is flat and has the same keys from the reset on, which libraries that turn
    infos into tensors need.

    Attributes:
        functional: the `gs.Env` underneath.
    """

    metadata: dict[str, Any] = {  # noqa: RUF012
        "name": "gridscope",
        "render_modes": list(RENDER_MODES),
        "render_fps": 8,
        "is_parallelizable": True,
    }

    def __init__(self, game: WithLearners, copy: bool, render_mode: str | None) -> None:
        env = game.env
        # Most results become Python numbers, so only the observations are ever copied.
        super().__init__(game, executor_of(env).batch(1, copy=False, when=in_episode), render_mode)
        self.functional = env
        self.metadata = {**self.metadata, "name": f"gridscope_{env.config.scope}"}
        self.possible_agents = game.names.copy()
        self.agents: list[str] = []
        self._rows = {name: row for row, name in enumerate(self.possible_agents)}
        # A space holds a random generator, so no two agents or envs may share one.
        self.observation_spaces: dict[str, Any] = {
            name: _observed_by(env, seat) for name, seat in zip(game.names, game.seats, strict=True)
        }
        self.action_spaces = {name: env.world.actions.space() for name in self._rows}
        self._joint_action, self._own_actions = JointAction(game), own_actions(game)
        self.action_spaces |= {name: own.space() for name, own in self._own_actions.items()}
        self._copy, self._has_parts = copy, bool(game.parts)
        self._state: State | None = None

    def observation_space(self, agent: str) -> gymnasium.Space[Array]:
        """Return the space of an agent's observations."""
        return self.observation_spaces[self._known(agent)]

    def action_space(self, agent: str) -> gymnasium.Space[Any]:
        """Return the space of an agent's actions."""
        return self.action_spaces[self._known(agent)]

    @exclusive
    def reset(
        self, seed: int | Array | None = None, options: Mapping[str, object] | None = None
    ) -> tuple[dict[str, Obs], Infos]:
        """Start an episode. Without a seed the random stream goes on, or starts from entropy.

        `options` may have those in `functional.reset_choices`. Any other is an error.
        """
        chosen = read_options(options, self.functional.reset_choices, strict=False)
        number = None if seed is None else read_seed(seed)
        results = self._start(
            self._own_keys() if number is None else keys_from(number, 1), [chosen]
        )
        self._note_reset(number)
        self._state, self.agents = None, self.possible_agents.copy()
        return self._by_agent(results, self.agents), self._infos(results)

    def step(
        self, actions: Mapping[str, object]
    ) -> tuple[dict[str, Obs], dict[str, float], dict[str, bool], dict[str, bool], Infos]:
        """Apply one action for each of `agents`. If this raises, nothing has changed."""
        turns, me = self._turns, get_ident()
        if turns.owner != me:
            return turns.take(ParallelEnv.step, self, actions)
        turns.stepping = me
        try:
            if not self.agents:
                self._require_start("step")
                if isinstance(actions, Mapping) and not actions:
                    return {}, {}, {}, {}, {}
                raise StepError("The episode is over, and `agents` is empty. Call `reset`.")
            if self._own_actions:
                self._joint_action.check_names(actions, self.agents)
                actions = {n: self._own_actions[n].whole(actions[n]) for n in self.agents}
            results, _ = self._games.step(self._joint_action(actions, self.agents))
            self._state = None
            seen = results[0].copy() if self._copy and not self._has_parts else results[0]
            (paid,), (ended,), (cut,) = (
                results[-3].tolist(),
                results[-2].tolist(),
                results[-1].tolist(),
            )
            observations, rewards, terminations, truncations, remaining = {}, {}, {}, {}, []
            for name in self.agents:
                row = self._rows[name]
                observations[name], rewards[name] = seen[0, row, ...], paid[row]
                terminations[name], truncations[name] = ended[row], cut[row]
                if not (ended[row] or cut[row]):
                    remaining.append(name)
            if self._has_parts:
                observations = self._by_agent(results, self.agents)
            infos = self._infos(results)
            self.agents = remaining
            if self.render_mode == "human":
                self.render()
            return observations, rewards, terminations, truncations, infos
        finally:
            turns.stepping = None

    @exclusive
    def observations(self, *, finished: bool = False) -> dict[str, Obs]:
        """Return what each of `agents` sees now, and with `finished` what the others see too."""
        self._require_start("observations")
        agents = self.possible_agents if finished else self.agents
        return self._by_agent(self._games.read(WithLearners.view), agents)

    @exclusive
    def action_masks(self) -> dict[str, Array]:
        """Return `functional.action_mask` for each of `possible_agents`, in its own numbering."""
        self._require_start("action_masks")
        masks = dict(zip(self._rows, self._games.read(WithLearners.action_mask)[0], strict=True))
        return masks | {name: own.mask(masks[name]) for name, own in self._own_actions.items()}

    @property
    @exclusive
    def functional_state(self) -> Any:
        """The state of `functional`, or None before a reset. Assign one to go on from it."""
        if self._state is None and self._has_started:
            self._state = pipeline_of(self.functional).admit(self._games.one(0).state)
        return self._state

    @functional_state.setter
    @exclusive
    def functional_state(self, state: State) -> None:
        state = pipeline_of(self.functional).admit(state)
        self._resume(tree_stack([state]))
        (finished,) = self._game.own(np.asarray(state.terminated | state.truncated))
        self._state = None
        self.agents = [name for name, row in self._rows.items() if not finished[row]]

    @exclusive
    def state(self) -> Array:
        """Return `functional.global_state`: one float32 vector, for a centralised critic."""
        self._require_start("state")
        return self._games.read(WithLearners.global_state)[0]

    global_state = state

    @functools.cached_property
    def state_space(self) -> gymnasium.spaces.Box:
        """The space of `state()`."""
        return copying.deepcopy(self.functional.global_state_space)

    @property
    def global_state_space(self) -> gymnasium.spaces.Box:
        """`state_space`, by the name that the other interfaces use."""
        return self.state_space

    @functools.cached_property
    def jax_reset(self) -> Callable[..., tuple[Any, Array]]:
        """`functional.reset`, compiled. It is pure, and leaves this env's episode alone."""
        env, compiled = self.functional, self._compiled("jax_reset", _reset)

        # jit would wrap a seed that does not fit 32 bits, and refuse a choice that is a name.
        def reset(seed: Seed, **choices: object) -> tuple[Any, Array]:
            if choices:
                return env.reset(seed, **choices)
            return compiled(as_key(seed, backend_of(seed)))

        return reset

    @functools.cached_property
    def jax_step(self) -> Callable[[Any, Any], Step]:
        """`functional.step`, compiled."""
        compiled, actions = self._compiled("jax_step", _step), self.functional.world.actions
        return lambda s, given: compiled(s, given if is_traced(given) else actions.coerce(given))

    def close(self) -> None:
        """Close the window, if there is one."""
        self._close()

    def __getstate__(self) -> dict[str, object]:
        fields = super().__getstate__() | {"_state": None}
        return {name: value for name, value in fields.items() if not name.startswith("jax_")}

    def _by_agent(self, view: Sequence[Array], agents: Sequence[str]) -> dict[str, Obs]:
        obs: Any = self._game.observed(view)
        rows = self._rows
        if not self._has_parts:
            return {name: obs[0, rows[name], ...] for name in agents}
        obs = {part: array.copy() if self._copy else array for part, array in obs.items()}
        return {
            name: {part: obs[part][0, rows[name], ...] for part in self.observation_spaces[name]}
            for name in agents
        }

    def _infos(self, results: Sequence[Array]) -> Infos:
        infos: Infos = {}
        own: list[tuple[dict[str, Any], int]] = []
        info: dict[str, Any]
        for name in self.agents:
            infos[name] = info = {}
            own.append((info, self._rows[name]))
        for place, key in self._info_keys:
            if key == "action_mask":
                # Gymnasium's spaces take only int8 in `sample(mask)`.
                masks = results[place].astype(_INT8)
                for info, row in own:
                    info[key] = masks[0, row]
                for name in self.agents if self._own_actions else ():
                    infos[name][key] = self._own_actions[name].mask_to_sample(infos[name][key])
            else:
                (values,) = results[place].tolist()
                for info, row in own:
                    info[key] = values if key == "layout_index" else values[row]
        return infos

    def _known(self, agent: str) -> str:
        if not isinstance(agent, str) or agent not in self._rows:
            raise ConfigError(f"There is no agent {agent!r:.80}. {suggest(agent, self._rows)}")
        return agent

    def _compiled(self, name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        executor = executor_of(self.functional)
        if not executor.serves_jax:
            raise _NeedsJax(f"`{name}` cannot run on NumPy. Use the default, or backend='jax'.")
        return executor.function(Method(method))


def _observed_by(env: AnyEnv, seat: int) -> gymnasium.Space[Any]:
    """Leave out the parts that are wholly hidden from the agent."""
    space, parts = pipeline_of(env).observe.space(), env.config.features
    if not (env.world.roles and isinstance(parts, Mapping)):
        return space
    offers, hidden = pipeline_of(env).parts.features, env.world.roles[seat].hidden
    kept = [
        p for p, names in parts.items() if any(offers[n].part.name not in hidden for n in names)
    ]
    # Gymnasium has no use for an empty Dict.
    return gymnasium.spaces.Dict({part: space[part] for part in kept}) if kept else space  # type: ignore[index]


def _reset(env: AnyEnv, key: Array) -> tuple[Any, Array]:
    return env.reset(key)


def _step(env: AnyEnv, state: State, actions: Any) -> Step:
    return env.step(state, actions)

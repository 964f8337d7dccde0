"""An env behind JaxMARL's interface. This module imports JAX only when one is made."""

import contextlib
import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from gridscope.adapters.actions import JointAction
from gridscope.adapters.arguments import EnvLike, Partners, known_agent, read_partners
from gridscope.adapters.jaxmarl_view import JaxMarlView
from gridscope.arrays.backend import backend_of, get_backend
from gridscope.arrays.random import as_key
from gridscope.arrays.tree import Array, tree_index, tree_map
from gridscope.engine.build import make
from gridscope.engine.env import AnyEnv, Env, Method, executor_of
from gridscope.engine.plugins.catalog import Catalog
from gridscope.errors import ConfigError, GridscopeError, StepError
from gridscope.grid.world import GridWorld
from gridscope.play.member import copied
from gridscope.play.team import Team, lineup_of

if TYPE_CHECKING:
    from gridscope.adapters.jaxmarl_game import ByAgent, KeyedSpace, MarlStep

_USUAL_SHAPING = "shaping"


def jaxmarl_env(
    id: EnvLike,
    *,
    shaped_reward: str | None = _USUAL_SHAPING,
    partners: Partners | None = None,
    **make_arguments: Any,
) -> "JaxMarlEnv":
    """Make an env that scripts and wrappers written for JaxMARL can use. It needs only JAX.

    Args:
        id: what `gs.make` takes, or an env. A name that JaxMARL also has means JaxMARL's game.
        shaped_reward: the reward term that `info["shaped_reward"]` reports, before its weight. A
            term that the env does not pay is added with weight 0. With None, or by default if
            the env has no term called "shaping", the info is empty.
        partners: `{agent: policy}`. Those agents play by themselves, and are not in `agents`.
        **make_arguments: those of `gs.make`. A step is one call of the native kernel where that
            is installed, unless there are partners or `backend="jax"`.
    """
    get_backend("jax")  # It says what to install.
    backend, auto_reset = (make_arguments.pop(name, None) for name in ("backend", "auto_reset"))
    if str(backend) == "numpy":
        raise ConfigError("JaxMARL's interface runs on JAX only. Leave out `backend`.")
    if auto_reset is not None and auto_reset is not True:
        raise ConfigError(
            "In JaxMARL's interface `step` resets by itself and `step_env` does not. Leave out "
            "`auto_reset`."
        )
    if not isinstance(shaped_reward, str | None):
        raise ConfigError(f"shaped_reward is a term's name or None, not {shaped_reward!r:.80}.")
    meant = _as_jaxmarl_means(id, make_arguments.get("plugins", ()))
    try:
        env = _make_for_jax(meant, backend, auto_reset=True, **make_arguments)
    except ConfigError as error:
        if meant is not id:
            error.args = (
                f"{error} As in JaxMARL, {id!r} means {meant!r} here. For gridscope's scope of "
                f"that name, pass gs.make({id!r}, ...) as the id.",
            )
        raise
    if shaped_reward == _USUAL_SHAPING and shaped_reward not in env.config.rewards:
        shaped_reward = None
    if shaped_reward is not None and shaped_reward not in env.config.rewards:
        env = make(env, rewards={**env.config.rewards, shaped_reward: 0.0})
    return JaxMarlEnv(env, shaped_reward, read_partners(env, partners))


def _make_for_jax(id: EnvLike, backend: str | None, **arguments: Any) -> AnyEnv:
    if backend is None and isinstance(id, Env) and executor_of(id).serves_jax:
        backend = id.config.backend
    # Each takes rules that the one before refuses, such as those that use what only JAX has.
    for name in ("auto", "native") if backend is None else ():
        with contextlib.suppress(GridscopeError):
            return make(id, backend=name, **arguments)
    return make(id, backend="jax" if backend is None else backend, **arguments)


def _as_jaxmarl_means(id: EnvLike, plugins: object) -> EnvLike:
    """Only a bare name can be JaxMARL's. An env, a config or "package:scope" leaves no doubt."""
    if not isinstance(id, str):
        return id
    name, slash, layout = id.partition("/")
    given = plugins if isinstance(plugins, list | tuple) else [plugins]
    view = None if ":" in name else Catalog(name, given, {}).scope.adapters.get("jaxmarl")
    return view.instead + slash + layout if isinstance(view, JaxMarlView) and view.instead else id


class JaxMarlEnv:
    """Made by `gs.jaxmarl_env`. Its methods are compiled, and its states are gridscope's own.

    Attributes:
        functional: the `gs.Env` underneath, which renders and saves those states.
    """

    def __init__(self, env: AnyEnv, shaping: str | None, team: Team | None = None) -> None:
        from gridscope.adapters.jaxmarl_game import JaxMarlGame, KeyedSpace

        self.functional, self._arguments = env, (env, shaping, team)
        executor, lineup = executor_of(env), None
        if team:
            # A partner may be a network or any function of JAX's, so it is left to XLA.
            executor = executor.on_jax
            lineup = lineup_of(team).on(executor.env).seated(executor, may_ask=False)
        game = JaxMarlGame(executor.env, lineup, team, shaping=shaping)
        self._weights, self._joint_action = lineup and lineup.weights, JointAction(game)
        self._compiled = functools.cache(
            lambda name: executor.function(Method(getattr(JaxMarlGame, f"marl_{name}"), game))
        )
        self.name = f"gridscope_{env.config.scope}"
        self.agents = game.names.copy()
        self.num_agents, self.max_steps = len(self.agents), env.config.max_steps
        self.agent_classes = {"agents": self.agents}
        self.num_actions, self.obs_shape = len(env.action_names), env.observation_space.shape
        self.action_set = get_backend("jax").xp.arange(self.num_actions)
        if isinstance(env.world, GridWorld):
            self.height, self.width = env.world.height, env.world.width
        self.observation_spaces = dict.fromkeys(self.agents, KeyedSpace(env.observation_space))
        self.action_spaces = dict.fromkeys(self.agents, KeyedSpace(env.action_space))
        vars(self).update(game.marl_view.attributes)

    def __reduce__(self) -> tuple[object, ...]:
        return JaxMarlEnv, self._arguments

    def observation_space(self, agent: str = "") -> "KeyedSpace":
        """Return the space of an agent's observations, which is sampled with a key."""
        return self.observation_spaces[self._known(agent)]

    def action_space(self, agent: str = "") -> "KeyedSpace":
        """Return the space of an agent's actions, which is sampled with a key."""
        return self.action_spaces[self._known(agent)]

    @functools.cached_property
    def global_state_space(self) -> "KeyedSpace":
        """The space of `global_state`."""
        from gridscope.adapters.jaxmarl_game import KeyedSpace

        return KeyedSpace(self.functional.global_state_space)

    def reset(self, key: Array) -> tuple["ByAgent", Any]:
        """Return the observations and the state."""
        return self._compiled("reset")(self._key(key))

    def step(
        self, key: Array, state: object, actions: Mapping[str, object], reset_state: object = None
    ) -> "MarlStep":
        """Return observations, state, rewards, dones and info, restarting an episode that ends.

        `key` decides all that is random in the step. The restart is from `reset_state`, if given.
        """
        given = self._key(key), state, self._joint(actions), reset_state
        return self._compiled("step")(self._weights, *given)

    def step_env(self, key: Array, state: object, actions: Mapping[str, object]) -> "MarlStep":
        """`step`, without the restart."""
        return self._compiled("step_env")(
            self._weights, self._key(key), state, self._joint(actions)
        )

    def get_obs(self, state: object) -> "ByAgent":
        """Return what each agent sees in `state`."""
        return self._compiled("obs")(state)

    def get_avail_actions(self, state: object) -> "ByAgent":
        """Return each agent's row of `functional.action_mask`."""
        return self._compiled("avail_actions")(state)

    def global_state(self, state: object) -> Array:
        """Return `functional.global_state`: one float32 vector, for a centralised critic."""
        return self._compiled("global_state")(state)

    def _key(self, key: Array) -> Array:
        return as_key(key, backend_of(key))

    def _known(self, agent: str) -> str:
        return self.agents[0] if str(agent) == "" else known_agent(agent, self.agents)

    def _joint(self, actions: Mapping[str, Any]) -> object:
        self._joint_action.check_names(actions, self.agents)
        each = [actions[agent] for agent in self.agents]
        if self.functional.action_space.shape == ():
            # Scripts that unbatch their actors leave an axis of length one.
            each = [own[0] if np.shape(own) == (1,) else own for own in each]
        if self.functional.world.backend.is_concrete(each):
            joint = self._joint_action(dict(zip(self.agents, each, strict=True)), self.agents)
            # JAX may read it after the next call has filled that array again.
            return copied(tree_index(joint, 0))
        try:
            return tree_map(lambda *leaves: backend_of(*leaves).xp.stack(leaves), *each)
        except (ValueError, TypeError) as error:
            raise StepError(f"The agents' actions differ in form: {error}") from error

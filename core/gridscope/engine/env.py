"""An environment: pure functions behind checks on what callers pass."""

from __future__ import annotations

import copy
import dataclasses
import functools
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import FrozenInstanceError
from types import MappingProxyType, MethodType, ModuleType
from typing import TYPE_CHECKING, Any, Generic, Literal, NamedTuple, TypeAlias, overload

import numpy as np

from gridscope.arrays.backend import backend_of
from gridscope.arrays.random import Seed, as_key
from gridscope.arrays.tree import Array, is_traced, tree_map
from gridscope.backends.executor import Executor
from gridscope.backends.numpy.executor import NumpyExecutor
from gridscope.engine.actions import ActionsLike
from gridscope.engine.config import Config
from gridscope.engine.inputs import check_actions, title_of
from gridscope.engine.pipeline import Pipeline
from gridscope.engine.results import Obs, Step
from gridscope.engine.scope import Scope
from gridscope.engine.snapshot import Snapshot
from gridscope.engine.state import State, StateT
from gridscope.engine.world import WorldT
from gridscope.errors import ConfigError, StepError, suggest

if TYPE_CHECKING:
    from gymnasium import Space
    from gymnasium.spaces import Box
    from numpy.typing import NDArray

RENDER_MODES = ("rgb_array", "ansi")


class Moment:
    """An env's plugins as they were when it was made, since its hooks run again for other arrays.

    Args:
        source: the plugin that offered the scope.
        gives_same_rules: tells whether the plugins, as they are now, offer the env's own rules.
    """

    def __init__(
        self, config: Config, source: object, gives_same_rules: Callable[[], bool]
    ) -> None:
        self._config, self._gives_same_rules = config, gives_same_rules
        self._others = [] if any(source is plugin for plugin in config.plugins) else [source]
        self._copies = [*map(_copied, config.plugins)]
        self.settings = Snapshot([*config.plugins, *self._others])

    def config(self) -> Config:
        """Return the env's config with plugins that are as they were, or refuse."""
        if (change := self.settings.change()) is None:
            return self._config
        if Snapshot([*self._copies, *self._others]) == self.settings:
            return dataclasses.replace(self._config, plugins=tuple(self._copies))
        # The change may be the rules' own doing, such as a log of their calls.
        if self._gives_same_rules():
            return self._config
        raise ConfigError(
            f"A plugin of this env has changed since the env was made: {change} is different. So "
            "its rules cannot be built again as they were. Call gs.make again."
        )


def _copied(plugin: object) -> object:
    return plugin if isinstance(plugin, ModuleType) else copy.copy(plugin)


class Env(Generic[StateT, WorldT]):
    """Made by `gs.make`. It is immutable, and can be a static argument of jit.

    Two envs are equal if their configs are, and their plugins had the same settings.

    Attributes:
        config: its settings, from which `gs.make` builds it again.
        definition: the `Scope` that defines it.
        world: its fixed facts, as plugins see them.
        n_agents: the length of every array's agent axis.
        action_names: the actions, by number.
        feature_slices: where each feature lies in one agent's flattened observation, or in the
            first part that has it.
        phases: the first part of a step, as pure functions `fn(state, actions) -> state`.
        reset_choices: the keywords that `reset` takes.
    """

    config: Config
    definition: Scope[StateT, WorldT]
    world: WorldT
    n_agents: int
    action_names: tuple[str, ...]
    feature_slices: Mapping[str, slice]
    phases: Mapping[str, Callable[[StateT, ActionsLike], StateT]]
    reset_choices: tuple[str, ...]

    def __init__(
        self, pipeline: Pipeline, executor: Executor | None = None, moment: Moment | None = None
    ) -> None:
        world: Any = pipeline.world
        self.config, self.definition, self.world = world.config, pipeline.scope, world
        self.n_agents, self.action_names = world.n_agents, world.actions.names
        self.feature_slices = MappingProxyType(pipeline.observe.slices)
        phase = functools.partial(self._run, Env._run_phase)
        self.phases = MappingProxyType({n: functools.partial(phase, n) for n in pipeline.phases})
        self.reset_choices = pipeline.strategy.reset_choices(world)
        self._pipeline, self._moment = pipeline, moment
        # An executor's own builds of the env have none, and so run their methods as they are.
        self._executor = executor = executor or NumpyExecutor(self)
        self._reset = executor.method(Method(Env._begin), self._read_seed)
        self._step = executor.method(Method(Env._checked_step), self._read_step)
        self._try_step = executor.method(Method(Env._tried_step), self._read_step, flags=True)
        self._observe = executor.method(Method(Env._observed), lambda s: [pipeline.admit(s)])

    def __setattr__(self, name: str, value: object) -> None:
        if hasattr(self, "_observe"):
            raise FrozenInstanceError(f"An Env is immutable. Use gs.make(env, {name}=...).")
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        raise FrozenInstanceError("An Env is immutable.")

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Env) or self.config != other.config:
            return False
        ours, theirs = self._moment, other._moment
        return self is other or bool(ours and theirs and ours.settings == theirs.settings)

    def __hash__(self) -> int:
        return hash(self.config)

    def __reduce__(self) -> tuple[object, ...]:
        return pkgutil.resolve_name("gridscope:make"), (config_as_made(self),)

    def __repr__(self) -> str:
        return title_of(self.config)

    @functools.cached_property
    def observation_space(self) -> Box | Any:
        """The Gymnasium space of one agent's observation: a `Box`, or a `Dict` of them."""
        return self._pipeline.observe.space()

    @functools.cached_property
    def action_space(self) -> Space[Any]:
        """The Gymnasium space of one agent's action."""
        return self.world.actions.space()

    @functools.cached_property
    def global_state_space(self) -> Box:
        """The Gymnasium space of `global_state`. Its bounds are fit for scaling the values."""
        return self._pipeline.global_state.space()

    def reset(self, seed: Seed, **choices: object) -> tuple[StateT, Obs]:
        """Start an episode from an integer or a key. Return the state and the observation.

        Args:
            choices: any of `reset_choices`, such as `layout_index`.
        """
        for name in choices:
            if name not in self.reset_choices:
                raise ConfigError(f"reset takes no {name!r}. {suggest(name, self.reset_choices)}")
        if not choices:
            return self._reset(self._key_if_traced(seed))
        # A choice may be a name or anything else, so it is compiled only as part of a trace.
        return self._run(Env._begin, as_key(seed, backend_of(seed)), choices)

    def step(self, state: StateT, actions: ActionsLike) -> Step[StateT]:
        """Apply one action for each agent. The state passed in is never changed."""
        return self._step(state, actions)

    def try_step(self, state: StateT, actions: ActionsLike) -> tuple[Step[StateT], Array]:
        """Like `step`, but return whether a check failed, as one bool, rather than raising.

        Compiled, it makes no call to the host, so JAX can cache it on disk and a GPU need not
        wait. If it failed, do not use the result: `step`, uncompiled, raises the cause.
        """
        return self._try_step(state, actions)

    def observe(self, state: StateT) -> Obs:
        """Return every agent's observation of `state`."""
        return self._observe(state)

    def action_mask(self, state: StateT) -> Array:
        """Return (n_agents, n_actions) booleans: which actions make sense in `state`.

        All valid actions are true unless the scope says otherwise. Those that it masks stay valid.
        The values of an action's further parts follow the named actions, side by side.
        """
        return self._run(Env._masked, state)

    def global_state(self, state: StateT) -> Array:
        """Return the whole world as one float32 vector, as a centralised critic sees it."""
        return self._run(Env._whole, state)

    def compute_rewards(self, prev_state: StateT, state: StateT, actions: ActionsLike) -> Array:
        """Return the rewards of a transition, as `step` pays them."""
        return self._run(Env._paid, prev_state, state, actions)

    def sample_actions(self, key: Seed) -> Any:
        """Draw one valid action for each agent, from an integer or a key."""
        return self._run(Env._sampled, self._key_if_traced(key))

    @overload
    def render(self, state: StateT, mode: Literal["rgb_array"] = ...) -> NDArray[np.uint8]: ...

    @overload
    def render(self, state: StateT, mode: Literal["ansi"]) -> str: ...

    @overload
    def render(self, state: StateT, mode: str) -> NDArray[np.uint8] | str: ...

    def render(self, state: StateT, mode: str = "rgb_array") -> NDArray[np.uint8] | str:
        """Return a picture of one state: a uint8 (height, width, 3) array, or text for "ansi"."""
        if not isinstance(mode, str) or mode not in RENDER_MODES:
            raise ConfigError(
                f"There is no render mode {mode!r:.80}. {suggest(mode, RENDER_MODES)}"
            )
        if is_traced(state):
            raise StepError("A state cannot be rendered inside compiled code. Return it first.")
        state, strategy = tree_map(np.asarray, self._pipeline.admit(state)), self._pipeline.strategy
        if mode == "ansi":
            return strategy.text(self.world, state)
        return np.array(strategy.draw(self.world, state), np.uint8)

    def step_code(self, stage: Literal["generated", "optimised", "assembly"] = "generated") -> str:
        """Return the machine code of `step`: LLVM's before or after optimising, or assembly."""
        examples = self._pipeline.example, self.world.actions.idle()
        return self._executor.code(Method(Env._checked_step), stage, *examples)

    def _run(self, fn: Callable[..., Any], *arguments: Any) -> Any:
        """Call a method that is worth compiling only inside a caller's own program."""
        if is_traced(arguments):
            return self._executor.method(Method(fn))(*arguments)
        return self._pipeline.entry(fn)(self, *arguments)

    def _key_if_traced(self, seed: Seed) -> Seed:
        """A traced seed is cut to 32 bits, where any other argument of a kernel is saturated."""
        return as_key(seed, backend_of(seed)) if is_traced(seed) else seed

    def _read_seed(self, seed: Seed) -> list[Array]:
        return [as_key(seed, self.world.backend)]

    def _read_step(self, state: StateT, actions: ActionsLike) -> list[Any]:
        return [self._pipeline.admit(state), self.world.actions.coerce(actions)]

    def _begin(self, seed: Seed, choices: dict[str, object] | None = None) -> tuple[Any, Obs]:
        state = self._pipeline.start(as_key(seed, self.world.backend), **choices or {})
        return state, self._pipeline.observe(state)

    def _checked_step(self, state: StateT, actions: ActionsLike) -> Any:
        state, given = self._read_step(state, actions)
        return self._pipeline.step(state, given, auto_reset=self.config.auto_reset)

    def _tried_step(self, state: StateT, actions: ActionsLike) -> Any:
        return self._pipeline.backend.flagged(self._checked_step)(state, actions)

    def _observed(self, state: StateT) -> Obs:
        return self._pipeline.observe(self._for_rules(state))

    def _masked(self, state: StateT) -> Array:
        return self._pipeline.action_mask(self._for_rules(state))

    def _whole(self, state: StateT) -> Array:
        return self._pipeline.global_state(self._for_rules(state))

    def _sampled(self, key: Seed) -> Any:
        return self.world.actions.sample(as_key(key, self.world.backend))

    def _paid(self, previous: State, state: State, actions: object) -> Array:
        pipeline, previous = self._pipeline, self._for_rules(previous)
        finished = previous.terminated | previous.truncated
        given = self.world.actions.coerce(actions)
        vetted, _, checked = check_actions(self.world, previous, given, finished)
        rewards, _ = pipeline.rewards(previous, self._for_rules(state), vetted, finished)
        return pipeline.backend.tie(rewards, checked)

    def _for_rules(self, state: State) -> Any:
        return self._pipeline.backend.read_only(self._pipeline.admit(state))

    def _run_phase(self, name: str, state: StateT, actions: ActionsLike) -> StateT:
        pipeline = self._pipeline
        state = self._for_rules(state)
        finished = state.terminated | state.truncated
        vetted, parts, _ = check_actions(
            self.world, state, self.world.actions.coerce(actions), finished
        )
        if name == next(iter(pipeline.phases)):
            state = state.replace(events=pipeline.no_events).remember(**parts)
        for rule in pipeline.phases[name]:
            state = rule(state, vetted)
        return state


AnyEnv: TypeAlias = Env[Any, Any]


def pipeline_of(env: AnyEnv) -> Pipeline:
    """Return the engine's side of `env`."""
    return env._pipeline  # noqa: SLF001


def executor_of(env: AnyEnv) -> Executor:
    """Return what runs batches of `env`."""
    return env._executor  # noqa: SLF001


def config_as_made(env: AnyEnv) -> Config:
    """Return the config from which `env` can be built again with the same rules."""
    moment = env._moment  # noqa: SLF001
    return moment.config() if moment else env.config


class Method(NamedTuple):
    """A job for an executor: a method of the env, or of an owner that has `on(env)`."""

    fn: Callable[..., Any]
    owner: Any = None

    def __call__(self, env: AnyEnv, /) -> Callable[..., Any]:
        pipeline = pipeline_of(env)
        with pipeline.backend.building():
            owner = env if self.owner is None else self.owner.on(env)
        return pipeline.entry(MethodType(self.fn, owner))

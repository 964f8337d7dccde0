"""An environment: pure functions behind checks on what callers pass."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import FrozenInstanceError
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np

from gridscope.arrays.seeds import as_key
from gridscope.arrays.tree import Array, conform, named_leaves, register_records, tree_map
from gridscope.engine.config import Config
from gridscope.engine.pipeline import Pipeline, Step
from gridscope.engine.scope import Scope
from gridscope.engine.state import State
from gridscope.engine.world import World
from gridscope.errors import ConfigError, StepError, suggest

if TYPE_CHECKING:
    from gymnasium import Space

RENDER_MODES = ("rgb_array", "ansi")


class Env:
    """Made by `gs.make`. It is immutable, equal by config, and can be a static argument of jit.

    Attributes:
        definition: the `Scope` that defines it.
        world: its fixed facts, as plugins see them.
        feature_slices: where each feature lies in one agent's flattened observation.
        phases: the first part of a step, as pure functions `fn(state, actions) -> state`.
        reset_choices: the keywords that `reset` takes.
    """

    config: Config
    definition: Scope
    world: World
    n_agents: int
    action_names: tuple[str, ...]
    feature_slices: Mapping[str, slice]
    phases: Mapping[str, Callable[[Any, Any], Any]]
    reset_choices: tuple[str, ...]
    _pipeline: Pipeline
    _forms: tuple[tuple[str, tuple[int, ...], Any], ...]

    def __init__(self, pipeline: Pipeline) -> None:
        world, example = pipeline.world, pipeline.example
        vars(world)["_is_built"] = True
        vars(self).update(
            config=world.config,
            definition=pipeline.scope,
            world=world,
            n_agents=world.n_agents,
            action_names=world.actions.names,
            feature_slices=MappingProxyType(pipeline.observe.slices),
            phases=MappingProxyType(
                {name: functools.partial(self._run_phase, name) for name in pipeline.phases}
            ),
            reset_choices=pipeline.scope._reset_choices(),
            _pipeline=pipeline,
            _forms=tuple(
                (n, v.shape, v.dtype) for n, v in vars(example).items() if hasattr(v, "shape")
            ),
        )

    def __setattr__(self, name: str, value: Any) -> None:
        raise FrozenInstanceError(f"An Env is immutable. Use gs.make(env.config, {name}=...).")

    def __delattr__(self, name: str) -> None:
        raise FrozenInstanceError("An Env is immutable.")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Env) and self.config == other.config

    def __hash__(self) -> int:
        return hash(self.config)

    def __reduce__(self) -> tuple[Any, ...]:
        from gridscope.engine.build import make

        return make, (self.config,)

    def __repr__(self) -> str:
        config = self.config
        layout = f"/{config.layouts[0].name}" if len(config.layouts) == 1 else ""
        return f"<Env {config.scope}{layout}, n_agents={self.n_agents}, on {config.backend}>"

    @functools.cached_property
    def observation_space(self) -> Space[Any]:
        """The Gymnasium space of one agent's observation."""
        return self._pipeline.observe.space()

    @functools.cached_property
    def action_space(self) -> Space[Any]:
        """The Gymnasium space of one agent's action."""
        return self.world.actions.space()

    def reset(self, seed: Any, **choices: Any) -> tuple[Any, Array]:
        """Start an episode from an integer or a key. Return the state and the observation."""
        for name in choices:
            if name not in self.reset_choices:
                raise ConfigError(f"reset takes no {name!r}. {suggest(name, self.reset_choices)}")
        register_records()
        backend = self.world.backend
        state = self._pipeline.start(as_key(seed, backend), **choices)
        return backend._adopt((state, self._pipeline.observe(state)))

    def step(self, state: Any, actions: Any) -> Step:
        """Apply one action for each agent. The state passed in is never changed."""
        result = self._pipeline.step(self._admit(state), self.world.actions.coerce(actions))
        return self.world.backend._adopt(result)

    def observe(self, state: Any) -> Array:
        """Return every agent's observation of `state`."""
        return self.world.backend._adopt(self._pipeline.observe(self._admit(state)))

    def compute_rewards(self, prev_state: Any, state: Any, actions: Any) -> Array:
        """Return the rewards of a transition, as `step` pays them."""
        previous, state = self._admit(prev_state), self._admit(state)
        finished = previous.terminated | previous.truncated
        actions, zero = self._pipeline.vet(self.world.actions.coerce(actions), finished)
        rewards, _ = self._pipeline.rewards(previous, state, actions, finished)
        return self.world.backend._adopt(self.world.backend._tie(rewards, zero))

    def sample_actions(self, key: Any) -> Any:
        """Draw one valid action for each agent, from an integer or a key."""
        return self.world.actions.sample(as_key(key, self.world.backend))

    def render(self, state: Any, mode: str = "rgb_array") -> Any:
        """Return a picture of one state: a uint8 (height, width, 3) array, or text for "ansi"."""
        if mode not in RENDER_MODES:
            raise ConfigError(f"There is no render mode {mode!r}. {suggest(mode, RENDER_MODES)}")
        if not self.world.backend.is_concrete(state):
            raise StepError("A state cannot be rendered inside compiled code. Return it first.")
        state = tree_map(np.asarray, self._admit(state))
        if mode == "ansi":
            return self.definition._text(self.world, state)
        return np.array(self.definition._draw(self.world, state), np.uint8)

    def _run_phase(self, name: str, state: Any, actions: Any) -> Any:
        pipeline, state = self._pipeline, self._admit(state)
        finished = state.terminated | state.truncated
        actions, _ = pipeline.vet(self.world.actions.coerce(actions), finished)
        if name == next(iter(pipeline.phases)):
            state = state.replace(events=pipeline.no_events)
        for rule in pipeline.phases[name]:
            state = rule(state, actions)
        return self.world.backend._adopt(state)

    def _admit(self, state: Any) -> Any:
        """Return `state` on this backend, or refuse one that is not of this env."""
        example = self._pipeline.example
        if type(state) is not type(example) or state.world_id != example.world_id:
            raise self._foreign(state)
        if state.memory.keys() != example.memory.keys():
            raise self._foreign(state)
        fields = vars(state)
        for name, shape, dtype in self._forms:
            value = fields[name]
            if getattr(value, "shape", None) != shape:
                raise self._misshapen(state, name, shape)
            if value.dtype is not dtype:
                state = _with_dtype(state, name, dtype)
        return self.world.backend._admit(state)

    def _foreign(self, state: Any) -> StepError:
        if not isinstance(state, State):
            return StepError(
                f"Expected a state, but got {type(state).__name__}. `env.reset` returns "
                "(state, obs), and `env.step` takes the state first, then the actions."
            )
        return StepError(
            f"This state is from another env ({state.world_id}) than {self!r} "
            f"({self._pipeline.world_id}): the scope, layout, agents, rules or reward memory "
            "differ. Use the env that made it, or a state from this env's `reset`."
        )

    def _misshapen(self, state: State, name: str, shape: tuple[int, ...]) -> StepError:
        batched = all(np.ndim(leaf) for _, leaf in named_leaves(state))
        cure = (
            "For a batch, use jax.vmap, or pick one env from it." if batched else "Keep its shape."
        )
        found = np.shape(getattr(state, name))
        return StepError(f"state.{name} has shape {found}, but this env needs {shape}. {cure}")


def _with_dtype(state: State, name: str, dtype: Any) -> State:
    value = conform(getattr(state, name), np.zeros((), dtype))
    if value.dtype != dtype:
        raise StepError(
            f"state.{name} has dtype {value.dtype}, but must be {dtype}. To set it from words, "
            "use gs.arrange."
        )
    return state._with(**{name: value})

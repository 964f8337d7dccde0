"""The states, spaces and pure functions behind JaxMARL's interface. All need JAX."""

import dataclasses
import functools
import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from gridscope.adapters.jaxmarl_view import JaxMarlView
from gridscope.adapters.learners import WithLearners
from gridscope.arrays.tree import Array, assemble, tree_index
from gridscope.engine.state import State
from gridscope.engine.world import World
from gridscope.errors import ConfigError, PluginError
from gridscope.play.game import GameCarry

Packer = Callable[[Array], Array]


class Remembered(NamedTuple):
    """The state of an env whose partners keep memory, laid out as JaxMARL's wrappers do."""

    env_state: State
    partner_memory: object


@jax.tree_util.register_pytree_node_class
class Coded:
    """An array of the state that JaxMARL packs into one number, such as a set of items.

    It acts as the array, except that `==` with a JAX scalar compares the packed number.
    """

    def __init__(self, array: Array, code: Packer) -> None:
        self.array, self._code = array, code

    def tree_flatten(self) -> tuple[tuple[Array], Packer]:
        return (self.array,), self._code

    @classmethod
    def tree_unflatten(cls, code: Packer, children: tuple[Array]) -> "Coded":
        return cls(*children, code)

    def __eq__(self, other: object) -> Array:  # type: ignore[override]
        if isinstance(other, jax.Array) and other.shape == ():
            return self._code(self.array) == other
        return self.array == _bare(other)

    def __ne__(self, other: object) -> Array:  # type: ignore[override]
        return ~(self == other)

    def __jax_array__(self) -> Array:
        return jax.numpy.asarray(self.array)

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> Array:
        return np.asarray(self.array, dtype, copy=copy)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.array, name)

    def __reduce__(self) -> tuple[object, ...]:
        return np.asarray, (np.asarray(self.array),)


def _forward(name: str) -> None:
    setattr(Coded, name, lambda self, *others: getattr(self.array, name)(*map(_bare, others)))


for _name in ("getitem", "len", "iter", "repr", "lt", "le", "gt", "ge"):
    _forward(f"__{_name}__")
for _name in ("add", "sub", "mul", "floordiv", "truediv", "mod", "lshift"):
    _forward(f"__{_name}__")
    _forward(f"__r{_name}__")


def shown(carry: GameCarry, codes: Mapping[str, Packer]) -> State | Remembered:
    fields = vars(carry.state)
    coded = {name: Coded(fields[name], code) for name, code in codes.items()}
    state = assemble(type(carry.state), fields | coded)
    return Remembered(state, carry.memory) if jax.tree.leaves(carry.memory) else state


def carried(given: Any, first_memory: object) -> GameCarry:
    """Undo `shown`. A bare state is welcome too, and its partners then remember nothing."""
    state, memory = given if isinstance(given, Remembered) else (given, first_memory)
    if isinstance(state, State):
        state = assemble(type(state), {name: _bare(value) for name, value in vars(state).items()})
    return GameCarry(state, memory)


def _bare(value: object) -> Any:
    return value.array if isinstance(value, Coded) else value


Space: TypeAlias = spaces.Space[Any]


class KeyedSpace:
    """A Gymnasium space's `shape`, `dtype`, `n`, bounds and parts, with traceable methods."""

    def __init__(self, space: Space) -> None:
        self._space = space
        self.shape, self.dtype = space.shape, space.dtype
        if isinstance(space, spaces.Discrete):
            self.n, self.dtype = int(space.n), np.dtype(np.int32)
        if isinstance(space, spaces.Box):
            self.low, self.high = space.low, space.high
        if isinstance(space, spaces.MultiDiscrete):
            self.num_categories, self.dtype = space.nvec, np.dtype(np.int32)
        if isinstance(space, spaces.Dict):
            self.spaces = {name: KeyedSpace(part) for name, part in space.items()}

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Pass for JaxMARL's own class, on which some of its wrappers insist.

        A program that asks has imported that class by then, and no other needs the package.
        """
        theirs = sys.modules.get("jaxmarl.environments.spaces")
        for kind in (spaces.Discrete, spaces.MultiDiscrete, spaces.Box, spaces.Dict):
            if (
                theirs
                and isinstance(self._space, kind)
                and not np.any(getattr(self._space, "start", 0))
            ):
                return getattr(theirs, kind.__name__)
        return KeyedSpace

    def __reduce__(self) -> tuple[object, ...]:
        return KeyedSpace, (self._space,)

    def __repr__(self) -> str:
        return repr(self._space)

    def sample(self, key: Array) -> Any:
        return _sample(self._space, key)

    def contains(self, value: Any) -> Array:
        return _contains(self._space, value)


def _parts(space: spaces.Tuple | spaces.Dict) -> dict[str | int, Space]:
    return dict(space.items() if isinstance(space, spaces.Dict) else enumerate(space))


def _bounds(space: Space) -> tuple[Array, Array]:
    if isinstance(space, spaces.Box):
        return space.low, space.high
    if isinstance(space, spaces.MultiBinary):
        return np.array(0, np.int32), np.array(1, np.int32)
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        raise ConfigError(f"The space {space} cannot be used in compiled code.")
    count = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return np.array(space.start, np.int32), np.array(space.start + count - 1, np.int32)


def _allowed(space: Space) -> Any:
    """Return the numbers of a subclass of `Discrete` that contains only some, or else None."""
    if not isinstance(space, spaces.Discrete) or type(space) is spaces.Discrete:
        return None
    numbers = [n for n in range(space.start, space.start + space.n) if space.contains(n)]
    return jnp.array(numbers, np.int32) if len(numbers) < space.n else None


def _sample(space: Space, key: Array) -> Any:
    if (allowed := _allowed(space)) is not None:
        return jax.random.choice(key, allowed)
    if isinstance(space, spaces.Tuple | spaces.Dict):
        pairs = zip(_parts(space).items(), jax.random.split(key, len(space)), strict=True)
        drawn = {name: _sample(part, own) for (name, part), own in pairs}
        return drawn if isinstance(space, spaces.Dict) else tuple(drawn.values())
    low, high = _bounds(space)
    if low.dtype.kind == "f":
        low, high = (np.nan_to_num(bound) / 2 for bound in (low, high))
        return 2 * jax.random.uniform(key, space.shape or (), low.dtype, low, high)
    # One past the top may not fit 32 bits.
    first, stop = (
        np.minimum(b, 2**31 - 1).astype(np.int32)
        for b in (low.astype(float), high.astype(float) + 1)
    )
    return jax.random.randint(key, space.shape or (), first, stop).astype(low.dtype)


def _contains(space: Space, value: Any) -> Array:
    if isinstance(space, spaces.Tuple | spaces.Dict):
        return jnp.array([_contains(part, value[i]) for i, part in _parts(space).items()]).all()
    low, high = _bounds(space)
    if jnp.shape(value) != space.shape:
        return jnp.array(False)
    if (allowed := _allowed(space)) is not None:
        return jnp.any(allowed == value)
    return jnp.all((value >= low) & (value <= high))


ByAgent: TypeAlias = dict[str, Array]
MarlStep: TypeAlias = tuple[ByAgent, Any, ByAgent, ByAgent, dict[str, Any]]


def _view_of(world: World) -> JaxMarlView:
    describe = world.definition.adapters.get("jaxmarl", JaxMarlView())
    view = describe(world) if callable(describe) else describe
    if not isinstance(view, JaxMarlView):
        scope = world.config.scope
        raise PluginError(f"Scope {scope!r} must give this adapter a JaxMarlView.")
    if view.instead and view is not describe:
        raise PluginError(
            f"`jaxmarl` of scope {world.config.scope!r} has `instead`, so it must be the "
            "JaxMarlView itself and not a function."
        )
    return view


@dataclasses.dataclass(unsafe_hash=True)
class JaxMarlGame(WithLearners):
    """Its `marl_` methods take keys and learners' actions that have been read already.

    Args:
        shaping: the reward term that the info reports.
    """

    shaping: str | None = None

    @functools.cached_property
    def marl_view(self) -> JaxMarlView:
        # Its codes are part of a state's structure, so every game of a world needs the same ones.
        return self.env.world.cached(_view_of)

    def marl_reset(self, key: Array) -> tuple[ByAgent, object]:
        return self._shown(GameCarry(self.pipeline.start(key), self.first_memory))

    def marl_step_env(self, weights: Any, key: Array, state: object, actions: object) -> MarlStep:
        carry, rewards, dones, info = self._advance(weights, key, state, actions, False)
        return *self._shown(carry), rewards, dones, info

    def marl_step(
        self, weights: Any, key: Array, state: object, actions: object, reset_state: object
    ) -> MarlStep:
        backend, restarts_itself = self.env.world.backend, self.lineup is None
        carry, rewards, dones, info = self._advance(weights, key, state, actions, restarts_itself)
        if reset_state is not None:
            carry = backend.select(dones["__all__"], self._carry(reset_state), carry)
        elif not restarts_itself:
            carry = backend.when(
                dones["__all__"], lambda ended: self.restart(ended)[0], carry, rare=True
            )
        return *self._shown(carry), rewards, dones, info

    def marl_obs(self, state: object) -> ByAgent:
        return self._shown(self._carry(state))[0]

    def marl_avail_actions(self, state: object) -> ByAgent:
        return self._by_agent(self.pipeline.action_mask(self._carry(state).state))

    def marl_global_state(self, state: object) -> Array:
        return self.global_state(self._carry(state))

    def _advance(
        self, weights: Any, key: Array, given: object, actions: object, auto_reset: bool
    ) -> tuple[GameCarry, ByAgent, ByAgent, dict[str, ByAgent]]:
        carry = self._carry(given)
        carry = carry._replace(state=carry.state.replace(rng_key=key))
        carry, joint = self.decide(weights, carry, actions)
        state, _, rewards, done, info = self.pipeline.step(
            carry.state, joint, auto_reset=auto_reset
        )
        if self.lineup:
            state, done = self.ended_with_learners(state)
        dones = self._by_agent(info["terminated"] | info["truncated"]) | {"__all__": done}
        # Scripts reshape every other entry of the info, so it has nothing else.
        shaped = {}
        if self.shaping:
            shaped["shaped_reward"] = self._by_agent(info["reward_terms"][self.shaping])
        return GameCarry(state, carry.memory), self._by_agent(rewards), dones, shaped

    def _carry(self, given: object) -> GameCarry:
        state, memory = carried(given, self.first_memory)[:2]
        return GameCarry(self.pipeline.admit(state), memory)

    def _shown(self, carry: GameCarry) -> tuple[ByAgent, object]:
        obs = self.pipeline.observe(carry.state)
        return self._by_agent(obs), shown(carry, self.marl_view.codes)

    def _by_agent(self, arrays: Any) -> ByAgent:
        pairs = zip(self.names, self.seats, strict=True)
        return {name: tree_index(arrays, seat) for name, seat in pairs}

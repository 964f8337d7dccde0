"""What a plugin knows about the env that is being built."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import FrozenInstanceError, dataclass
from typing import Any, Self

import numpy as np
from typing_extensions import TypeVar

from gridscope.arrays.backend import Backend
from gridscope.arrays.checks import Message, in_earnest
from gridscope.arrays.random import Random
from gridscope.arrays.tree import Array, ArrayLike, updated
from gridscope.engine.actions import Actions, ActionSet, actions_for
from gridscope.engine.config import Config, checks_are_on
from gridscope.engine.config.frozen import FrozenMap
from gridscope.engine.roles import Cast, dealt
from gridscope.engine.scope import Scope
from gridscope.engine.state import State
from gridscope.errors import PluginError, suggest

T = TypeVar("T")
S = TypeVar("S", bound=State)

_UNBUILT: Any = object()


@dataclass
class Setup:
    """What a world is made from. The builder completes the config, and then seals it."""

    scope: Scope[Any, Any]
    config: Config
    backend: Backend
    actions: ActionSet | Callable[[World], ActionSet | Actions]
    omitted_options: Mapping[str, object]
    is_sealed: bool = False


class World:
    """The fixed facts and tools of one env. Hooks receive it, and `env.world` gives it.

    Attributes:
        scope: the scope's name.
        definition: the `Scope` itself.
        xp: the functions of `numpy` or `jax.numpy`, made to agree.
        backend: functional updates and control flow.
        random: draws that are the same on every backend.
        n_agents: the size of the team.
        max_steps: the time limit.
        options: the scope's options, by name.
        actions: the form of the actions; `actions.index(name)` gives an action's number.
        roles: each agent's `Role`, if the scope has any.
    """

    actions: Actions

    def __init__(self, setup: Setup) -> None:
        self._setup, config = setup, setup.config
        self.scope: str = setup.scope.name
        self.definition = setup.scope
        self.backend = setup.backend
        self.xp = self.backend.xp
        self.random = Random(self.backend)
        self.n_agents = config.n_agents
        self.max_steps = config.max_steps
        self.options: Mapping[str, Any] = FrozenMap({**setup.omitted_options, **config.options})
        self._cache: dict[object, Any] = {}
        self._checking, self._zeros = is_checking(self), agent_zeros(self)
        self.actions = actions_for(self, setup.actions)
        self.roles = dealt(self)

    def __setattr__(self, name: str, value: object) -> None:
        if not name.startswith("_") and self._setup.is_sealed:
            raise FrozenInstanceError(f"A built world cannot change. Pass {name}= to gs.make.")
        super().__setattr__(name, value)

    @property
    def config(self) -> Config:
        """The env's settings."""
        return self._setup.config

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.scope!r} on {self.backend.name}>"

    def cached(self, builder: Callable[[Self], T]) -> T:
        """Return `builder(world)`, computed once. Use it for tables that several parts share."""
        if (made := self._cache.get(builder, _UNBUILT)) is _UNBUILT:
            with self.backend.building(), in_earnest():
                made = builder(self)
            is_table = isinstance(made, np.ndarray | tuple)
            made = self._cache[builder] = self.backend.read_only(made) if is_table else made
        return made

    def draw_key(self, state: S) -> tuple[S, Array]:
        """Return the state with its key advanced, and a fresh key for one draw."""
        kept, fresh = self.random.split(state.rng_key)
        return updated(state, rng_key=kept), fresh

    def shared(self, values: Array) -> Array:
        """Give every agent the sum of `values`, as a team reward does: its own team's, if any."""
        if self.roles and (cast := self.cached(Cast)).has_teams:
            return cast.sums(values)
        total = self.backend.sum(values)
        return total + self._zeros.astype(total.dtype)

    def has_role(self, name: str) -> Array:
        """Return which agents have the role or are in the team `name`."""
        declared = self.definition.roles
        every = declared(self) if callable(declared) else declared
        if name not in (known := {n for role in every for n in (role.name, role.team) if n}):
            raise PluginError(f"There is no role or team {name!r:.80}. {suggest(name, known)}")
        return self.backend.constant([name in (r.name, r.team) for r in self.roles], bool)

    def for_each_agent(self, value: Array) -> Array:
        """Give every agent a copy of `value`, on a new first axis."""
        return value[None].repeat(self.n_agents, 0)

    def check(self, value: T, failed: ArrayLike, message: Message, /, **details: ArrayLike) -> T:
        """Raise if any entry of `failed` is true, in compiled code too. Else return `value`.

        Go on with the result in place of `value`: a compiler drops a check that nothing uses.
        In `message`, `{index}` becomes the position of the failed entry, and `{name}` the entry
        of the array `name=` there. With `checks=False` this does nothing.
        """
        if not self._checking:
            return value
        return self.backend.raise_if(value, failed, message, details)


WorldT = TypeVar("WorldT", bound=World, default=Any)


def is_checking(world: World) -> bool:
    """Tell whether `world.check` does anything."""
    return world.cached(_checks_were_on)


def _checks_were_on(world: World) -> bool:
    return checks_are_on(world.config)


def agent_zeros(world: World) -> Array:
    """Return one int32 zero for each agent. It is always the same array, so `is` can tell it."""
    return world.cached(_zeros)


def _zeros(world: World) -> Array:
    return world.backend.constant(np.zeros(world.n_agents, np.int32))

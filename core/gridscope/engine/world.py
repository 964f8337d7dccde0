"""What a plugin knows about the env that is being built."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import FrozenInstanceError
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np

from gridscope.arrays.backend import get_backend
from gridscope.arrays.checks import Message, error_mode
from gridscope.arrays.random import Random
from gridscope.arrays.tree import Array
from gridscope.engine.actions import Actions, ActionSet, DiscreteActions
from gridscope.engine.config import Config
from gridscope.engine.state import State

if TYPE_CHECKING:
    from gridscope.engine.scope import Scope

T = TypeVar("T")
S = TypeVar("S", bound=State)


class World:
    """The fixed facts and tools of one env. Hooks receive it, and `env.world` gives it.

    Attributes:
        scope: the scope's name.
        xp: `numpy` or `jax.numpy`.
        backend: functional updates and control flow.
        random: draws that are the same on both backends.
        options: the scope's options, by name.
        actions: the form of the actions; `actions.index(name)` gives an action's number.
    """

    actions: Actions

    def __init__(self, scope: Scope, config: Config) -> None:
        self.scope = scope.name
        self.config = config
        self.backend = get_backend(config.backend)
        self.xp = self.backend.xp
        self.random = Random(self.backend)
        self.n_agents = config.n_agents
        self.max_steps = config.max_steps
        self.options = config.options
        self._definition = scope
        self._checking = config.checks and error_mode() in ("raise", "breakpoint")
        self._cache: dict[Any, Any] = {}
        self._zeros = self.backend.constant(np.zeros(self.n_agents, np.int32))
        form = scope._actions(config)
        self.actions = DiscreteActions(self, form) if isinstance(form, ActionSet) else form(self)

    def __setattr__(self, name: str, value: Any) -> None:
        if vars(self).get("_is_built") and not name.startswith("_"):
            raise FrozenInstanceError(f"A built world cannot change. Pass {name}= to gs.make.")
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.scope!r} on {self.backend.name}>"

    def cached(self, builder: Callable[[Self], T]) -> T:
        """Return `builder(world)`, computed once. Use it for tables that several parts share."""
        if builder not in self._cache:
            with self.backend._building():
                self._cache[builder] = builder(self)
        return self._cache[builder]

    def draw_key(self, state: S) -> tuple[S, Array]:
        """Return the state with its key advanced, and a fresh key for one draw."""
        kept, fresh = self.random.split(state.rng_key)
        return state._with(rng_key=kept), fresh

    def shared(self, values: Array) -> Array:
        """Give every agent the sum of `values`, as a team reward does."""
        total = self.backend.sum(values)
        return total + self._zeros.astype(total.dtype)

    def for_each_agent(self, value: Array) -> Array:
        """Give every agent a copy of `value`, on a new first axis."""
        return value[None].repeat(self.n_agents, axis=0)

    def check(self, value: T, failed: Array, message: Message, /, **details: Any) -> T:
        """Raise if any entry of `failed` is true, in compiled code too. Else return `value`.

        Go on with the result in place of `value`: a compiler drops a check that nothing uses.
        In `message`, `{index}` becomes the position of the failed entry, and `{name}` the entry
        of the array `name=` there. With `checks=False` this does nothing.
        """
        if not self._checking:
            return value
        return self.backend._raise_if(value, failed, message, details)

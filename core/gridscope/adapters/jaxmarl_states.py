"""The states that JaxMARL's interface hands out: gridscope's own, with what its scripts need."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from gridscope.adapters.game import Carry
from gridscope.arrays.tree import Array, assemble
from gridscope.engine.state import State

Code = Callable[[Array], Array]


class Remembered(NamedTuple):
    """The state of an env whose partners keep memory, laid out as JaxMARL's wrappers do."""

    env_state: State
    partner_memory: object


@jax.tree_util.register_pytree_node_class
class Coded:
    """An array of the state that JaxMARL packs into one number, such as a set of items.

    It acts as the array, except that `==` with a JAX scalar compares the packed number.
    """

    def __init__(self, array: Array, code: Code) -> None:
        self.array, self._code = array, code

    def tree_flatten(self) -> tuple[tuple[Array], Code]:
        return (self.array,), self._code

    @classmethod
    def tree_unflatten(cls, code: Code, children: tuple[Array]) -> "Coded":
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


def shown(carry: Carry, codes: Mapping[str, Code]) -> State | Remembered:
    fields = vars(carry.state)
    coded = {name: Coded(fields[name], code) for name, code in codes.items()}
    state = assemble(type(carry.state), fields | coded)
    return Remembered(state, carry.memory) if jax.tree.leaves(carry.memory) else state


def carried(given: Any, first_memory: object) -> Carry:
    """Undo `shown`. A bare state is welcome too, and its partners then remember nothing."""
    state, memory = given if isinstance(given, Remembered) else (given, first_memory)
    if isinstance(state, State):
        state = assemble(type(state), {name: _bare(value) for name, value in vars(state).items()})
    return Carry(state, memory)


def _bare(value: object) -> Any:
    return value.array if isinstance(value, Coded) else value

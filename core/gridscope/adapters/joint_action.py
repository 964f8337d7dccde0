"""From one action for each named agent to a batch of one joint action."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gridscope.adapters.seats import Seats
from gridscope.arrays.tree import Array, children, with_children
from gridscope.engine.actions import read_array, read_integers
from gridscope.errors import StepError, suggest

# Python's own operations read these exactly, so they skip the general reader.
_PLAIN_INTEGERS = frozenset({int, np.int64, np.int32})


class JointAction:
    """Stacks the learners' actions. Those given for finished agents are ignored."""

    def __init__(self, seats: Seats) -> None:
        self._rows = {name: row for row, name in enumerate(seats.names)}
        self._idle = idle = seats.idle_actions()
        is_numbered = isinstance(idle, np.ndarray) and idle.dtype.kind == "i" and idle.ndim == 1
        self._idle_numbers = idle.tolist() if is_numbered else None

    def __call__(self, actions: Mapping[str, Any], live: Sequence[str]) -> Any:
        if type(actions) is not dict or len(actions) != len(live):
            self.check_names(actions, live)
        try:
            if self._idle_numbers is None:
                return self._stack(self._idle, {name: actions[name] for name in live})
            numbers = self._idle_numbers.copy()
            for name in live:
                number = actions[name]
                if type(number) not in _PLAIN_INTEGERS or not 0 <= number < 2**31:
                    number = _integer(number, name)
                numbers[self._rows[name]] = number
            return np.array((numbers,), np.int32)
        except KeyError:
            self.check_names(actions, live)
            raise

    def check_names(self, actions: object, live: Sequence[str]) -> None:
        if not isinstance(actions, Mapping):
            raise StepError(
                f"`step` takes a dict from agent to action, such as {{{live[0]!r}: ...}}, "
                f"not {actions!r:.80}."
            )
        for name in actions:
            if name not in self._rows:
                raise StepError(
                    f"There is an action for {name!r:.80}, which is not an agent that you play. "
                    f"{suggest(name, self._rows)}"
                )
        if missing := [name for name in live if name not in actions]:
            raise StepError(
                f"There is no action for {', '.join(missing)}. Give one for each of `env.agents`."
            )

    def _stack(self, idle: Any, given: Mapping[str, object]) -> object:
        if (parts := children(idle)) is not None:
            split = {agent: _parts(action, [*parts], agent) for agent, action in given.items()}
            stacked = [
                self._stack(part, {agent: own[place] for agent, own in split.items()})
                for place, part in enumerate(parts.values())
            ]
            return with_children(idle, stacked)
        rows = list(idle)
        for name, value in given.items():
            rows[self._rows[name]] = _leaf(value, idle, name)
        return np.array((rows,))


def _integer(value: Any, agent: str) -> int:
    try:
        number = operator.index(value if hasattr(value, "__index__") else np.asarray(value))
        # That would take True, or a tensor that holds it, for 1.
        if isinstance(value, bool) or "bool" in str(getattr(value, "dtype", "")):
            raise TypeError
    except (TypeError, ValueError):
        raise StepError(
            f"{agent} was given {value!r:.80} where its action space has one integer."
        ) from None
    if not -(2**31) <= number < 2**31:
        raise StepError(f"{agent} was given a number far outside its action space.")
    return number


def _parts(action: Any, fields: Sequence[object], agent: str) -> list[object]:
    names = [str(field) for field in fields]
    if isinstance(action, Mapping):
        if set(map(str, action)) == set(names):
            return [{str(key): part for key, part in action.items()}[name] for name in names]
    elif all(hasattr(action, name) for name in names):
        return [getattr(action, name) for name in names]
    elif (isinstance(action, tuple | list) or np.ndim(action)) and len(action) == len(names):
        return list(action)
    raise StepError(
        f"{agent} was given {action!r:.80}, but an action has {len(names)} parts: "
        f"({', '.join(names)})."
    )


def _leaf(value: object, idle: Array, agent: str) -> Array:
    if idle.ndim == 1 and idle.dtype.kind in "iu":
        return np.array(_integer(value, agent), np.int32)
    what = f"actions of {agent}"
    array = np.asarray(read_array(value, what))
    if array.shape != idle.shape[1:] or array.dtype.kind not in "biuf":
        raise StepError(
            f"{agent} was given {value!r:.80} where its action space has an array of shape "
            f"{idle.shape[1:]}."
        )
    return read_integers(array, what) if array.dtype.kind in "iu" else array

"""From one action for each named agent to the arrays that `env.step` takes."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gridscope.arrays.tree import Array, Record, assemble, tree_map
from gridscope.engine.env import Env
from gridscope.errors import StepError, suggest


class JointAction:
    """Stacks the agents' actions. Those given for finished agents are ignored."""

    def __init__(self, env: Env, names: Sequence[str]) -> None:
        self._numbers = {name: number for number, name in enumerate(names)}
        self._idle = tree_map(np.asarray, env.world.actions.idle())
        is_discrete = isinstance(self._idle, np.ndarray) and self._idle.dtype.kind == "i"
        self._idle_numbers = self._idle.tolist() if is_discrete and self._idle.ndim == 1 else None

    def __call__(self, actions: Mapping[str, Any], live: Sequence[str]) -> Any:
        if type(actions) is not dict or len(actions) != len(live):
            self._check_names(actions, live)
        try:
            if self._idle_numbers is not None:
                numbers = self._idle_numbers.copy()
                for name in live:
                    numbers[self._numbers[name]] = _integer(actions[name], name)
                return np.array(numbers, np.int32)
            return self._stack(self._idle, {name: actions[name] for name in live})
        except KeyError:
            self._check_names(actions, live)
            raise

    def _check_names(self, actions: Any, live: Sequence[str]) -> None:
        if not isinstance(actions, Mapping):
            raise StepError(
                f"`step` takes a dict from agent to action, such as {{{live[0]!r}: ...}}, "
                f"not {actions!r:.80}."
            )
        for name in actions:
            if name not in self._numbers:
                raise StepError(
                    f"There is an action for {name!r:.80}, which is not an agent. "
                    f"{suggest(name, self._numbers)}"
                )
        if missing := [name for name in live if name not in actions]:
            raise StepError(
                f"There is no action for {', '.join(missing)}. Give one for each of `env.agents`."
            )

    def _stack(self, idle: Any, given: dict[str, Any]) -> Any:
        def stack_part(position: int, field: str, fields: Sequence[str], part: Any) -> Any:
            parts = {n: _part(action, position, field, fields, n) for n, action in given.items()}
            return self._stack(part, parts)

        if isinstance(idle, tuple | list):
            fields = getattr(idle, "_fields", [str(i) for i in range(len(idle))])
            items = [stack_part(i, fields[i], fields, part) for i, part in enumerate(idle)]
            return type(idle)(*items) if hasattr(idle, "_fields") else tuple(items)
        if isinstance(idle, dict):
            return {f: stack_part(i, f, list(idle), idle[f]) for i, f in enumerate(idle)}
        if isinstance(idle, Record):
            names = idle.__array_fields__
            parts = {f: stack_part(i, f, names, getattr(idle, f)) for i, f in enumerate(names)}
            return assemble(type(idle), vars(idle) | parts)
        rows = list(idle)
        for name, value in given.items():
            rows[self._numbers[name]] = _leaf(value, idle, name)
        return np.stack(rows)


def _integer(value: Any, agent: str) -> int:
    try:
        if type(value) is bool or type(value) is np.bool_:
            raise TypeError
        number = operator.index(value)
    except TypeError:
        raise StepError(
            f"{agent} was given {value!r:.80} where its action space has one integer."
        ) from None
    if not -(2**31) <= number < 2**31:
        raise StepError(f"{agent} was given a number far outside its action space.")
    return number


def _part(action: Any, position: int, field: str, fields: Sequence[str], agent: str) -> Any:
    if isinstance(action, Mapping):
        if action.keys() == set(fields):
            return action[field]
    elif hasattr(action, field):
        return getattr(action, field)
    elif (isinstance(action, tuple | list) or np.ndim(action)) and len(action) == len(fields):
        return action[position]
    raise StepError(
        f"{agent} was given {action!r:.80}, but an action has {len(fields)} parts: "
        f"({', '.join(fields)})."
    )


def _leaf(value: Any, idle: Array, agent: str) -> Array:
    if idle.ndim == 1 and idle.dtype.kind in "iu":
        return np.int32(_integer(value, agent))
    try:
        array = np.asarray(value)
    except (ValueError, TypeError):
        array = np.asarray(None)
    if array.shape != idle.shape[1:] or array.dtype.kind not in "biuf":
        raise StepError(
            f"{agent} was given {value!r:.80} where its action space has an array of shape "
            f"{idle.shape[1:]}."
        )
    return array

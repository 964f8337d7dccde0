"""What a step accepts: a state of this env, and actions that are valid and not masked."""

import functools
import hashlib
import json
import operator
from typing import Any

import numpy as np

from gridscope.arrays.dtypes import DType
from gridscope.arrays.tree import Array, ArrayLike, named_leaves, tree_map, updated
from gridscope.engine.actions import ActionFault, split
from gridscope.engine.config import Config
from gridscope.engine.roles import FALLEN, Cast
from gridscope.engine.state import State
from gridscope.engine.strategy import Strategy
from gridscope.engine.world import World
from gridscope.errors import StepError

_ZERO: Any = np.int32(0)
_NO_PARTS: dict[str, Array] = {}


def world_id(strategy: Strategy, world: World) -> str:
    """Sum up the settings and rules that give a state its meaning."""
    rules = [strategy.scope.rules_version, strategy.identity(world)]
    if world.actions.part_sizes or world.roles:
        rules += [world.actions.part_sizes, [(r.name, r.actions, r.team) for r in world.roles]]
    return _digest(strategy, world, *rules)


def _digest(strategy: Strategy, world: World, *rules: object) -> str:
    settings, declared = world.config.to_dict(), strategy.options()
    options = {
        name: identity(value) if (identity := declared[name].identity) else value
        for name, value in settings["options"].items()
        if not declared[name].observation_only
    }
    layouts = [(layout["rows"], layout["defaults"]) for layout in settings["layouts"]]
    facts = [layouts, world.n_agents, settings["handlers"], options, *rules]
    text = json.dumps(facts, sort_keys=True)
    return f"{strategy.scope.name}-{hashlib.sha256(text.encode()).hexdigest()[:12]}"


def title_of(config: Config) -> str:
    layout = f"/{config.layouts[0].name}" if len(config.layouts) == 1 else ""
    return f"<Env {config.scope}{layout}, n_agents={config.n_agents}, on {config.backend}>"


class Admission:
    def __init__(self, strategy: Strategy, world: World, example: State) -> None:
        self._strategy, self._world, self._example = strategy, world, example
        self._convert = world.backend.admit
        self._names = [name for name, value in vars(example).items() if hasattr(value, "shape")]
        self._forms_of = operator.attrgetter(
            *(f"{name}.{part}" for name in self._names for part in ("shape", "dtype"))
        )
        self._forms = self._forms_of(example)

    def __call__(self, state: Any) -> Any:
        """Return `state` on this backend, or refuse one that is not of this env."""
        example = self._example
        if type(state) is not type(example):
            raise self.foreign(state)
        if state.world_id != example.world_id:
            # A state that version 0.1 pickled has a digest of the settings alone.
            if state.world_id != _digest(self._strategy, self._world):
                raise self.foreign(state)
            state = updated(example, **vars(state) | {"world_id": example.world_id})
        if state.memory.keys() != example.memory.keys():
            raise self.foreign(state)
        try:
            is_right = self._forms_of(state) == self._forms
        except (AttributeError, TypeError):
            is_right = False
        return self._convert(state if is_right else self._mended(state))

    def _mended(self, state: State) -> State:
        for name in self._names:
            value, right = getattr(state, name), getattr(self._example, name)
            if getattr(value, "shape", None) != right.shape:
                raise _misshapen(state, name, right.shape)
            if value.dtype is not right.dtype:
                state = _with_dtype(state, name, right.dtype)
        return state

    def foreign(self, state: object) -> StepError:
        if not isinstance(state, State):
            return StepError(
                f"Expected a state, but got {type(state).__name__}. `env.reset` returns "
                "(state, obs), and `env.step` takes the state first, then the actions."
            )
        return StepError(
            f"This state is from another env ({state.world_id}) than "
            f"{title_of(self._world.config)} ({self._example.world_id}): the scope, layout, "
            "agents, rules or reward memory differ. Use the env that made it, or a state from "
            "this env's `reset`."
        )


def _misshapen(state: State, name: str, shape: tuple[int, ...]) -> StepError:
    batched = all(np.ndim(leaf) for _, leaf in named_leaves(state))
    cure = "For a batch, use jax.vmap, or pick one env from it." if batched else "Keep its shape."
    found = np.shape(getattr(state, name))
    return StepError(f"state.{name} has shape {found}, but this env needs {shape}. {cure}")


def _with_dtype(state: State, name: str, dtype: DType) -> State:
    template = updated(state, **{name: np.zeros((), dtype)})
    state = template.replace(**{name: getattr(state, name)})
    if (found := getattr(state, name).dtype) != dtype:
        raise StepError(
            f"state.{name} has dtype {found}, but must be {dtype}. To set it from words, use "
            "gs.arrange."
        )
    return state


def check_actions(
    world: World, state: State, actions: Any, finished: Array
) -> tuple[Any, dict[str, Array], ArrayLike]:
    """Check the actions, and make idle those that are invalid or that the agent cannot take.

    Returns them split, and a zero, which every output must use so that the check is never dropped.
    """
    backend, barred, faults = world.backend, finished, [*world.actions.faults(actions)]
    if world.roles and world.cached(Cast).has_teams:
        barred = barred | state.memory[FALLEN]
    for fault in faults:
        barred = barred | fault[0]
    refuse = functools.partial(_refused, world, actions, faults, barred)
    idled, zero = backend.raw_shortcut(lambda: barred, refuse, (actions, _ZERO))
    if not (world.roles or world.actions.part_sizes):
        return backend.read_only(idled), _NO_PARTS, zero
    own = world.cached(Cast).confined(idled) if world.roles else idled
    return *backend.read_only(split(world.actions, own)), zero


def _refused(
    world: World, actions: Any, faults: list[ActionFault], barred: Array
) -> tuple[Any, ArrayLike]:
    """Return the actions with the barred ones idle, and the zero of the checks."""
    zero = _ZERO
    for failed, message, details in faults:
        zero = world.check(zero, failed, message, **details)
    barred = world.backend.tie(barred, zero)

    def idle_if_barred(idle: Array, own: Array) -> Array:
        return world.xp.where(barred.reshape(barred.shape + (1,) * (own.ndim - 1)), idle, own)

    return tree_map(idle_if_barred, world.actions.idle(), actions), zero


def has_mask(world: World) -> bool:
    """Tell whether an agent's mask can differ from the valid actions."""
    return bool(world.definition.action_mask or world.roles)


def action_mask(world: World, state: State) -> Array:
    """Return (n_agents, n_actions) booleans, as an array that the caller may keep."""
    xp, valid, own = world.xp, world.actions.valid_mask(), world.definition.action_mask
    mask = own(world, state) if own else valid
    mask = xp.array(xp.broadcast_to(mask, (world.n_agents, np.shape(mask)[-1])), bool)
    if n_further := len(valid) - mask.shape[1]:
        mask = xp.concatenate([mask, xp.ones((world.n_agents, n_further), bool)], axis=1)
    return world.cached(Cast).masked(state, mask) if world.roles else mask

"""Roles: which actions each agent has, what it does not observe, and with whom it finishes."""

import dataclasses
import itertools
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np

from gridscope.arrays.tree import Array
from gridscope.engine.parts import FeatureExtractor, as_names, check_fields, check_name
from gridscope.engine.state import State
from gridscope.errors import PluginError, suggest

FALLEN = "fallen"


@dataclass(frozen=True)
class Role:
    """What sets some agents of a scope apart. Give them in the scope's `roles=`.

    Args:
        actions: the named actions and the further parts of an action that it has. By default, all.
            The others are masked, and do nothing. PettingZoo numbers its own in this order.
        hidden: the features that it does not observe. They are zeros, and in PettingZoo a part
            of the observation that has nothing else is left out.
        team: the name of its team. A member for which the scope's `terminated` is true has fallen.
            It does nothing more, but is paid until all its team have fallen, and terminates then.
    """

    name: str
    _: KW_ONLY
    actions: Sequence[str] | None = None
    hidden: Sequence[str] = ()
    team: str | None = None

    def __post_init__(self) -> None:
        check_name(self.name, self)
        check_fields(self, str, "a name", "team")
        object.__setattr__(self, "hidden", as_names(self.hidden))
        if self.actions is not None:
            object.__setattr__(self, "actions", names := as_names(self.actions))
            if not names or len(set(names)) < len(names):
                raise PluginError(
                    f"Role {self.name!r} needs one or more actions, each once, not {names!r:.80}."
                )


def dealt(world: Any) -> tuple[Role, ...]:
    """Return each agent's role, or nothing if the scope has none."""
    declared = world.definition.roles
    roles = declared(world) if callable(declared) else declared
    if not isinstance(roles, list | tuple) or not all(isinstance(role, Role) for role in roles):
        raise PluginError(
            f"`roles` of scope {world.scope!r} must be a list of gs.Role, not {roles!r:.80}."
        )
    return tuple(itertools.islice(itertools.cycle(roles), world.n_agents))


class Choice(NamedTuple):
    """One integer of an agent's own action.

    Attributes:
        column: its place in the whole action.
        numbers: what each of its values stands for there.
        places: where each of its values lies in the whole mask.
    """

    column: int
    numbers: np.ndarray
    places: np.ndarray


def choices_of(world: Any, role: Role | None) -> list[Choice]:
    """Return the integers of which a role's action consists, in a world with an `ActionSet`."""
    form, own = world.actions, role.actions if role else None
    names, parts = form.names, form.action_set.parts
    own = (*names, *parts) if own is None else own
    for name in set(own) - {*names, *parts}:
        raise PluginError(
            f"Role {role and role.name!r} has no action {name!r} to take. "
            f"{suggest(name, [*names, *parts])}"
        )
    named = [names.index(name) for name in own if name not in parts]
    if named and form.action_set.idle not in own:
        raise PluginError(
            f"Role {role and role.name!r} needs the idle action, {form.action_set.idle!r}, too."
        )
    owners = [name for name, sizes in parts.items() for _ in range(np.size(sizes))]
    columns = [(0, np.array(named))] if named else []
    for name in own:
        found = [place for place, owner in enumerate(owners) if owner == name]
        columns += [(place + 1, np.arange(form.part_sizes[place])) for place in found]
    starts = np.cumsum([0, len(names), *form.part_sizes])
    return [Choice(column, numbers, numbers + starts[column]) for column, numbers in columns]


class Cast:
    """The tables of a world that has roles."""

    def __init__(self, world: Any) -> None:
        self._world, constant, roles = world, world.backend.constant, world.roles
        teams = [*dict.fromkeys(role.team for role in roles)]
        self.has_teams = teams != [None]
        self.first_memory = {FALLEN: np.zeros(len(roles), bool)} if self.has_teams else {}
        groups = np.array([teams.index(role.team) for role in roles], np.int32)
        self._groups = constant(groups)
        self._members = constant(groups == np.arange(len(teams))[:, None])
        self._has_team = constant(np.array([role.team is not None for role in roles]))
        self._is_numbered = hasattr(world.actions, "action_set")
        if self._is_numbered:
            self._tabulate_actions()
        elif any(role.actions for role in roles):
            raise PluginError(
                f"Roles with `actions` need scope {world.scope!r} to have an ActionSet."
            )

    def _tabulate_actions(self) -> None:
        world, form, constant = self._world, self._world.actions, self._world.backend.constant
        *starts, width = np.cumsum([0, len(form.names), *form.part_sizes])
        is_idle = np.isin(np.arange(width), [form.index(form.action_set.idle), *starts[1:]])
        rows = {role: is_idle.copy() for role in world.roles}
        for role, row in rows.items():
            for choice in choices_of(world, role):
                row[choice.places] = True
        self._is_idle, self._own = (
            constant(is_idle),
            constant(np.array([rows[r] for r in world.roles])),
        )
        places = np.arange(world.n_agents)[:, None] * width + starts
        self._places = constant(places.reshape(form.idle().shape))

    def confined(self, actions: Any) -> Any:
        """Make idle whatever in valid actions is not the agent's own."""
        if not self._is_numbered:
            return actions
        world = self._world
        is_own = world.backend.raw_take(self._own.ravel(), self._places + actions)
        return world.xp.where(is_own, actions, world.actions.idle())

    def masked(self, state: State, mask: Array) -> Array:
        if not self._is_numbered:
            return mask
        if not self.has_teams:
            return mask & self._own
        return self._world.xp.where(state.memory[FALLEN][:, None], self._is_idle, mask & self._own)

    def sums(self, values: Array) -> Array:
        """Give each agent the sum over its team. Those without one count as a team."""
        backend, xp = self._world.backend, self._world.xp
        own = xp.where(self._members, values, xp.zeros_like(values))
        return backend.raw_take(backend.sum(own, axis=1), self._groups)

    def outlasting(self, state: State, ended: Array) -> tuple[State, Array]:
        """Note which members have fallen. Return the state, and the agents that terminate."""
        fallen = state.memory[FALLEN] | (ended & self._has_team)
        is_beaten = self.sums(~(fallen | state.terminated)) == 0
        ends = self._world.xp.where(self._has_team, is_beaten, ended)
        return state.remember(**{FALLEN: fallen}), ends

    def veiled(self, extractor: FeatureExtractor[State]) -> FeatureExtractor[State]:
        """Return the feature with zeros for the agents from which it is hidden."""
        xp = self._world.xp
        sees = np.array([extractor.name not in role.hidden for role in self._world.roles])
        if sees.all():
            return extractor

        def observe(state: State) -> Array:
            value = extractor.fn(state)[None] if extractor.shared else extractor.fn(state)
            return xp.where(sees.reshape(-1, *[1] * (value.ndim - 1)), value, xp.zeros_like(value))

        low = None if extractor.low is None else np.minimum(extractor.low, 0)
        high = None if extractor.high is None else np.maximum(extractor.high, 0)
        return dataclasses.replace(extractor, fn=observe, low=low, high=high, shared=False)

"""A member of a team that plays as one of several, and chooses which as data."""

from __future__ import annotations

import copy
import functools
from collections.abc import Hashable, Iterator, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from gridscope.arrays.tree import Array, tree_index, tree_map
from gridscope.backends.executor import Executor
from gridscope.engine.env import AnyEnv, pipeline_of
from gridscope.files.policy import PolicyNetwork
from gridscope.play.member import Answer, Cue, Member, Question
from gridscope.play.policies import Found

# The draw's key is folded with a number that is no seat's.
_DRAW = 2**30
# Inputs are padded to a multiple of this, so that pools of like networks share their code.
_INPUTS_STEP = 16


def member_of(env: AnyEnv, found: Found) -> Member | Drawn:
    return Drawn(env, found) if found.members else Member(env, found)


def chances(found: Found, share: Fraction = Fraction(1)) -> Iterator[tuple[Found, Fraction]]:
    """Yield each policy that is not itself a pool, with the chance that it plays."""
    for member in found.members:
        yield from chances(member, share / len(found.members))
    if not found.members:
        yield found, share


class Drawn:
    """A pool, which does all that a `Member` does.

    Its memory is the number of the policy that plays, or -1 before the draw, and then that of each
    of its members. Trained networks of one kind are a single member, whose weights are stacked.

    Args:
        draws: with False only `only` chooses, so all the envs of a batch share their weights.
    """

    def __init__(self, env: AnyEnv, found: Found, *, draws: bool = True) -> None:
        self.found, self._env, self._draws = found, env, draws
        groups: dict[object, list[Found]] = {}
        places = []
        for each, _ in chances(found):
            kind = each.family or each.identity
            group = groups.setdefault(kind, [])
            places.append(([*groups].index(kind), len(group)))
            group.append(each)
        self._places, self._bounds = np.array(places, np.int32), _bounds(found)
        self._stacks = [_stacked(group) if group[0].family else None for group in groups.values()]
        self._members = [
            Member(env, first._replace(weights=tree_index(stack, 0)) if stack else first)
            for (first, *_), stack in zip(groups.values(), self._stacks, strict=True)
        ]
        self.first_memory = np.array(-1, np.int32), tuple(m.first_memory for m in self._members)

    @property
    def weights(self) -> Any:
        pairs = zip(self._stacks, self._members, strict=True)
        return self._bounds, self._places, [stack or member.weights for stack, member in pairs]

    @property
    def asked(self) -> list[Member]:
        return [member for member in self._members if member.is_asked]

    @property
    def is_fixed(self) -> bool:
        return all(member.is_fixed for member in self._members)

    @property
    def _key(self) -> Hashable:
        # Questions are put without the weights, so they have the draw compiled in.
        fixed = (self._bounds.tobytes(), self._places.tobytes()) if self.asked else None
        return self._draws, fixed, *self._members

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Drawn) and self._key == other._key

    def on(self, env: AnyEnv) -> Drawn:
        return self._with(_env=env, _members=[member.on(env) for member in self._members])

    def seated(self, executor: Executor, **choice: bool) -> Drawn:
        return self._with(_members=[each.seated(executor, **choice) for each in self._members])

    def only(self, number: int) -> Drawn:
        """Return the same code, with weights that make it play as one of the pool's own members."""
        parts = [_bounds(each) for each in self.found.members]
        parts = [x if n == number else np.full_like(x, n > number) for n, x in enumerate(parts)]
        return self._with(found=self.found.members[number], _bounds=np.concatenate(parts))

    def reads(self) -> Sequence[object]:
        return [each for member in self._members for each in member.reads()]

    def questions(self, cue: Cue) -> list[Question]:
        group = self._chosen(self._bounds, self._places, cue)[1]
        return [
            (group == number, member.question(cue._replace(memory=cue.memory[1][number])))
            for number, member in enumerate(self._members)
            if member.is_asked
        ]

    def act(self, weights: Any, cue: Cue, answers: Any = ()) -> Answer:
        backend, (bounds, places, each) = pipeline_of(self._env).backend, weights
        choice, group, row = self._chosen(bounds, places, cue)

        def play(number: int, before: Answer) -> Answer:
            member, own, its = self._members[number], each[number], cue._replace(memory=before[1])
            if not self._stacks[number]:
                return member.act(own, its, answer)
            return member.play(tree_map(lambda stack: backend.raw_take(stack, row), own), its)

        actions, kept = self._env.world.actions.idle(), []
        for number, (member, before) in enumerate(zip(self._members, cue.memory[1], strict=True)):
            answer = iter([next(answers)] if member.is_asked else [])
            turn = functools.partial(play, number)
            if len(self._members) == 1:
                actions, after = turn((actions, before))
            else:
                actions, after = backend.raw_when(
                    group == number, turn, (actions, before), rare=True
                )
            kept.append(after)
        return actions, (choice, tuple(kept))

    def _chosen(self, bounds: Array, places: Array, cue: Cue) -> tuple[Any, ...]:
        """Return the number of the policy that plays, its member, and its row in the stack."""
        world, backend = self._env.world, pipeline_of(self._env).backend
        key, before = cue.key, cue.memory[0]

        def draw(_: Array) -> Array:
            luck = world.random.uniform(world.random.fold_in(key, _DRAW)) if self._draws else 0
            return world.backend.sum(world.xp.asarray(bounds) <= luck).astype(np.int32)

        # A rollout may be resumed with a smaller pool.
        is_open = (before < 0) | (before >= len(bounds))
        choice = backend.raw_when(is_open, draw, before) if self._draws else draw(before)
        group, row = backend.raw_take(places, choice)
        return choice, group, row

    def _with(self, **changes: object) -> Drawn:
        twin = copy.copy(self)
        vars(twin).update(changes)
        return twin


def _bounds(found: Found) -> Array:
    """Return the running sum of the chances, which ends at exactly 1."""
    return np.cumsum(np.array([share for _, share in chances(found)])).astype(np.float32)


def _stacked(group: Sequence[Found]) -> dict[str, PolicyNetwork]:
    """Pad the networks to one size. An input or a unit that is added has weights of 0."""
    networks: list[PolicyNetwork] = [each.weights["network"] for each in group]
    n_inputs = -(-max(len(each.entry) for each in networks) // _INPUTS_STEP) * _INPUTS_STEP

    def stack(arrays: Sequence[Array], fill: int = 0, least: int = 0) -> Array:
        first, *rest = np.max([array.shape for array in arrays], axis=0)
        whole = np.full((len(arrays), max(first, least), *rest), fill, arrays[0].dtype)
        for row, array in zip(whole, arrays, strict=True):
            row[tuple(map(slice, array.shape))] = array
        return whole

    table = {
        name: stack([getattr(each, name) for each in networks], fill, n_inputs)
        for name, fill in {"entry": 0, "is_one_hot": 1, "value": 0, "span": 1}.items()
    }
    weights = {
        name: stack([each.weights[name] for each in networks], least=n_inputs * (name == "first"))
        for name in networks[0].weights
    }
    return {"network": PolicyNetwork(**table, weights=weights)}

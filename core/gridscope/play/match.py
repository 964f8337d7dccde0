"""One episode after another, as people play them beside policies."""

import dataclasses
from typing import Any

import numpy as np

from gridscope.arrays.backend import get_backend
from gridscope.arrays.random import Random, Seed, as_key
from gridscope.arrays.tree import Array, named_leaves, tree_index, with_leaves
from gridscope.backends.executor import stacked
from gridscope.engine.env import executor_of
from gridscope.engine.state import State
from gridscope.files.recording import Episodes
from gridscope.play.game import Carry, Game, Games, Outcome
from gridscope.play.team import Team, lineup_of

# Each episode's key is folded from the seed with its number, and the partners' with this.
_PARTNERS = 2**31


@dataclasses.dataclass(frozen=True)
class _WithPeople(Game):
    """A carry's own part is the partners' key. A step puts out rewards, done, and all actions."""

    def start(self, key: Array) -> Carry:
        partners_key = self.env.world.random.fold_in(key, _PARTNERS)
        return Carry(self.pipeline.start(key), self.first_memory, partners_key)

    def cue(self, carry: Carry) -> tuple[Array, Array]:
        key = self.env.world.random.fold_in(carry.own, carry.state.time)
        return self.pipeline.observe(carry.state), key

    def apply(self, carry: Carry, actions: Any) -> Outcome:
        state, _, rewards, done, _ = self.pipeline.step(carry.state, actions, auto_reset=False)
        taken = [leaf for _, leaf in named_leaves(actions)]
        return carry._replace(state=state), [rewards, done, *taken], False


class Match:
    """The first episode starts from the seed itself, and each later one from a key made of it.

    Attributes:
        seats: the agents that people play. `partners` has the others, or some of them.
    """

    state: State
    is_over: bool
    rewards: Any
    returns: Any

    def __init__(self, partners: Team, seats: tuple[int, ...], seed: Seed) -> None:
        self.env, self.seats = partners.env, seats
        game = _WithPeople(self.env, lineup_of(partners))
        self._games = Games(game, executor_of(self.env).batch(1))
        self._key = as_key(seed, get_backend("numpy"))
        self._played: list[tuple[Array, list[tuple[Any, Array]]]] = []
        self._begin(self._key)

    def restart(self) -> None:
        self._begin(Random(get_backend("numpy")).fold_in(self._key, len(self._played)))

    def step(self, actions: Any) -> None:
        """Take the people's actions from their seats in `actions`."""
        if self.is_over:
            return
        actions = self.env.world.actions.coerce(actions)
        rewards, done, *taken = tree_index([*self._games.step(stacked([actions]))[0]], 0)
        self._played[-1][1].append((with_leaves(actions, taken), rewards))
        self.state, self.is_over = self._games.one(0).state, bool(done)
        self.rewards, self.returns = rewards, self.returns + rewards

    def episodes(self) -> list[Episodes]:
        """Return each episode in which a step was taken."""
        episodes = []
        for key, steps in self._played:
            if steps:
                actions, rewards = stacked(steps)
                facts = key, False, len(steps), rewards.sum(0, dtype=np.float64)
                episodes.append(Episodes._make([*(np.array([fact]) for fact in facts), actions]))
        return episodes

    def _begin(self, key: Array) -> None:
        self._games.load(self._games.map(_WithPeople.start, key[None], is_brief=True))
        self.state, self.is_over = self._games.one(0).state, False
        self.rewards = np.zeros(self.env.n_agents)
        self.returns = self.rewards
        self._played.append((key, []))

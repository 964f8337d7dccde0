"""One episode after another, as people play them beside policies."""

import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from gridscope.arrays.backend import get_backend
from gridscope.arrays.random import Random, Seed, as_key
from gridscope.arrays.tree import Array, named_leaves, tree_map, tree_stack, with_leaves
from gridscope.engine.env import executor_of
from gridscope.engine.state import State
from gridscope.errors import ConfigError
from gridscope.files.recording import Episodes, joined
from gridscope.play.game import Choices, Game, GameCarry, Games, Stepped
from gridscope.play.pool import chances
from gridscope.play.replay import Recording, recording_of
from gridscope.play.team import Lineup, Team, lineup_of

# Each episode's key is folded from the seed with its number, and the partners' with this.
_PARTNERS = 2**31


class _WithPeople(Game):
    """It is given actions, and which seats are people's. It puts out rewards, done and all actions.

    A carry's own part is the partners' key.
    """

    def start(self, key: Array, choices: Choices) -> tuple[GameCarry, list[Array]]:
        carry, view = super().start(key, choices)
        return carry._replace(own=self.env.world.random.fold_in(key, _PARTNERS)), view

    def cue(self, carry: GameCarry) -> tuple[Any, Array]:
        key = self.env.world.random.fold_in(carry.own, carry.state.time)
        return self.pipeline.observe(carry.state), key

    def decide(
        self, weights: Any, carry: GameCarry, actions: Any, answers: Any = ()
    ) -> tuple[GameCarry, Any]:
        def merge(own: Array, chosen: Array) -> Array:
            return self.env.world.xp.where(is_person, own.T, chosen.T).T

        actions, is_person = actions
        carry, chosen = super().decide(weights, carry, actions, answers)
        return carry, tree_map(merge, actions, chosen)

    def apply(self, carry: GameCarry, actions: Any) -> Stepped:
        state, _, rewards, done, _ = self.pipeline.step(carry.state, actions, auto_reset=False)
        taken = [leaf for _, leaf in named_leaves(actions)]
        return carry._replace(state=state), [rewards, done, *taken], False


class Match:
    """Episodes that people play beside policies, one step at a time.

    Matches of one team share their compiled code, whichever seats people take.

    Args:
        partners: the policies. A person replaces any that has the same seat.
        seats: the agents that people play.
        seed: the first episode starts from it, and each later one from a key made of it.

    Attributes:
        state: the present one.
        rewards: each agent's in the last step.
        returns: their sums over this episode.
        players: what plays each seat: "human", a policy's label, or "idle".
    """

    state: State
    is_over: bool
    rewards: Any
    returns: Any

    def __init__(self, partners: Team, seats: Sequence[int], seed: Seed) -> None:
        if not isinstance(partners, Team):
            raise ConfigError(f"A Match takes a gs.Team first, not {partners!r:.80}.")
        self.env, agents = partners.env, range(partners.env.n_agents)
        if not isinstance(seats, list | tuple | range) or any(s not in agents for s in seats):
            raise ConfigError(
                f"`seats` must list agents from 0 to {agents[-1]}, not {seats!r:.80}."
            )
        if len(set(seats)) < len(seats):
            raise ConfigError(f"`seats` is {seats!r:.80}. Name each agent only once.")
        self.seats, labels = tuple(seats), dict(zip(partners.seats, partners.labels, strict=True))
        self.players = ["human" if n in seats else labels.get(n, "idle") for n in agents]
        game = _WithPeople(self.env, _seated(partners))
        self._games = Games(game, executor_of(self.env).batch(1))
        self._key = as_key(seed, get_backend("numpy"))
        self._played: list[tuple[Array, list[tuple[Any, Array]]]] = []
        self._begin(self._key)

    def restart(self) -> None:
        """Begin another episode."""
        self._begin(Random(get_backend("numpy")).fold_in(self._key, len(self._played)))

    def step(self, actions: Any) -> None:
        """Take the people's actions from their seats in `actions`. After the end, do nothing."""
        if self.is_over:
            return
        actions = self.env.world.actions.coerce(actions)
        is_person = np.isin(range(self.env.n_agents), self.seats)
        outputs, _ = self._games.step(tree_stack([(actions, is_person)]))
        rewards, done, *taken = (output[0] for output in outputs)
        self._played[-1][1].append((with_leaves(actions, taken), rewards))
        self.state, self.is_over = self._games.one(0).state, bool(done)
        self.rewards, self.returns = rewards, self.returns + rewards

    def recording(self) -> Recording | None:
        """Return all that has been played, or None before the first step."""
        episodes = self.episodes()
        return recording_of(self.env, joined(episodes), self.players) if episodes else None

    def episodes(self) -> list[Episodes]:
        """Return each episode in which a step was taken."""
        episodes = []
        for key, steps in self._played:
            if steps:
                actions, rewards = tree_stack(steps)
                facts = key, False, len(steps), rewards.sum(0, dtype=np.float64)
                episodes.append(Episodes._make([*(np.array([fact]) for fact in facts), actions]))
        return episodes

    def _begin(self, key: Array) -> None:
        self._games.start(key[None])
        self.state, self.is_over = self._games.one(0).state, False
        self.rewards = np.zeros(self.env.n_agents)
        self.returns = self.rewards
        self._played.append((key, []))


def _seated(partners: Team) -> Lineup:
    """Seating traces each policy, so it is done once for a team that can never change."""
    lineup, env = lineup_of(partners), partners.env
    if all(each.kind == "named" for m in lineup.members for each, _ in chances(m.found)):
        kept = env.world.cached(_lineups)
        lineup = kept[partners] = kept.get(partners, lineup).seated(executor_of(env).chosen(0))
    return lineup


def _lineups(world: object) -> weakref.WeakKeyDictionary[Team, Lineup]:
    return weakref.WeakKeyDictionary()

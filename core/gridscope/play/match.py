"""One episode after another, as people play them beside policies, and the keys they press."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gridscope.arrays.backend import get_backend
from gridscope.arrays.random import Random, Seed, as_key
from gridscope.arrays.tree import Array, tree_stack, with_leaves
from gridscope.engine.env import AnyEnv, executor_of
from gridscope.engine.state import State
from gridscope.errors import ConfigError
from gridscope.files.recording import Episodes, joined
from gridscope.play.game import Choices, Game, GameCarry, Games, Stepped, as_outputs
from gridscope.play.member import Cue
from gridscope.play.policies import require_env
from gridscope.play.replay import Recording
from gridscope.play.team import Team, lineup_of, where_seated

# Each episode's key is folded from the seed with its number, and the partners' with this.
_PARTNERS = 2**31


class _WithPeople(Game):
    """It is given actions, and which seats are people's. It puts out rewards, done and all actions.

    A carry's own part is the partners' key.
    """

    def start(self, key: Array, choices: Choices) -> tuple[GameCarry, list[Array]]:
        carry, view = super().start(key, choices)
        return carry._replace(own=self.env.world.random.fold_in(key, _PARTNERS)), view

    def cue(self, carry: GameCarry) -> Cue:
        key = self.env.world.random.fold_in(carry.own, carry.state.time)
        return Cue(carry.state, self.pipeline.observe(carry.state), key, carry.memory)

    def decide(
        self, weights: Any, carry: GameCarry, actions: Any, answers: Any = ()
    ) -> tuple[GameCarry, Any]:
        actions, is_person = actions
        carry, chosen = super().decide(weights, carry, actions, answers)
        return carry, where_seated(self.env, is_person, actions, chosen)

    def apply(self, carry: GameCarry, actions: Any) -> Stepped:
        state, _, rewards, done, _ = self.pipeline.step(carry.state, actions, auto_reset=False)
        return carry._replace(state=state), [rewards, done, *as_outputs(actions)], False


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
        self._is_person = np.isin(agents, seats)
        game = _WithPeople(self.env, lineup_of(partners))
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
        outputs, _ = self._games.step(tree_stack([(actions, self._is_person)]))
        rewards, done, *taken = (output[0] for output in outputs)
        self._played[-1][1].append((with_leaves(actions, taken), rewards))
        self.state, self.is_over = self._games.one(0).state, bool(done)
        self.rewards, self.returns = rewards, self.returns + rewards

    def recording(self) -> Recording | None:
        """Return all that has been played, or None before the first step."""
        episodes = self.episodes()
        return Recording(self.env, joined(episodes), self.players) if episodes else None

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


class _Hand(NamedTuple):
    """One side of the keyboard. `others` go to the remaining actions, in order."""

    up: str
    down: str
    left: str
    right: str
    use: str
    idle: str
    others: str


_HANDS = (
    _Hand("w", "s", "a", "d", "space", "x", "efcvz12345"),
    _Hand("up", "down", "left", "right", "enter", ".", "/,mnl67890"),
)
_ROLES = {
    "up": "up",
    "down": "down",
    "left": "left",
    "right": "right",
    "forward": "up",
    "backward": "down",
    "rotate_left": "left",
    "rotate_right": "right",
}


def key_bindings(env: AnyEnv) -> list[tuple[str, ...]]:
    """Return the keys that `gridscope play` gives each named action, as far as keys go round.

    A key is a character, or one of "up", "down", "left", "right", "space" and "enter".
    """
    require_env(env, "gs.key_bindings")
    if not hasattr(env.world.actions, "action_set"):
        raise ConfigError(f"The actions of {env!r} are structured, so they have no keys.")
    hands = [_keys_of(hand, env) for hand in _HANDS]
    return [tuple(filter(None, keys)) for keys in zip(*hands, strict=True)]


def _keys_of(hand: _Hand, env: AnyEnv) -> list[str]:
    actions, moves = env.world.actions, getattr(env.definition, "moves", {})
    roles = _ROLES | {name: _ROLES.get(move, "") for name, move in moves.items()}
    roles |= {actions.action_set.use or "": "use", actions.action_set.idle: "idle"}
    free, others = hand._asdict(), iter(hand.others)
    return [free.pop(roles.get(name, ""), None) or next(others, "") for name in actions.names]

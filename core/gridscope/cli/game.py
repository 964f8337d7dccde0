"""One episode after another, as people play them."""

import numpy as np

from gridscope.arrays.random import as_key
from gridscope.arrays.tree import Array, tree_map
from gridscope.files.recording import Episodes
from gridscope.policies import Team

# Each episode's key is folded from the seed with its number, and the partners' with this.
_PARTNERS = 2**31


class PlaySession:
    """The first episode starts from the seed itself, and each later one from a key made of it.

    Attributes:
        seats: the agents that people play. `partners` has the others, or some of them.
    """

    def __init__(self, partners: Team, seats: tuple[int, ...], seed: int) -> None:
        self.env, self.seats, self._partners = partners.env, seats, partners
        self._key = as_key(seed, self.env.world.backend)
        self._played: list[tuple[Array, list[tuple[Array, Array]]]] = []
        self._begin(self._key)

    def _begin(self, key: Array) -> None:
        self.state, self._obs = self.env.reset(key)
        self._memory = self._partners.first_memory
        self._partners_key = self.env.world.random.fold_in(key, _PARTNERS)
        self.rewards: Array = np.zeros(self.env.n_agents)
        self.returns = self.rewards
        self.is_over = False
        self._played.append((key, []))

    def restart(self) -> None:
        self._begin(self.env.world.random.fold_in(self._key, len(self._played)))

    def step(self, actions: Array) -> None:
        """Take the people's actions from their seats in `actions`."""
        if self.is_over:
            return
        key = self.env.world.random.fold_in(self._partners_key, self.state.time)
        actions, memory = self._partners.act(self.state, self._obs, key, self._memory, actions)
        self.state, self._obs, self.rewards, done, _ = self.env.step(self.state, actions)
        self._played[-1][1].append((actions, self.rewards))
        self._memory, self.returns, self.is_over = memory, self.returns + self.rewards, bool(done)

    def episodes(self) -> list[Episodes]:
        """Return each episode in which a step was taken."""
        episodes = []
        for key, steps in self._played:
            if steps:
                actions, rewards = tree_map(lambda *each: np.stack(each), *steps)
                facts = key, False, len(steps), rewards.sum(0, dtype=np.float64)
                episodes.append(Episodes._make([*(np.array([fact]) for fact in facts), actions]))
        return episodes

    def score(self) -> str:
        score = f"reward {amounts(self.rewards)}, return {amounts(self.returns)}"
        return f"{score}. The episode is over: r starts another." if self.is_over else score

    def text(self) -> str:
        return f"{self.env.render(self.state, 'ansi')}\n{self.score()}"


def amounts(values: Array) -> str:
    """Give one number where all agents have the same."""
    shown = values[:1] if np.all(values == values[0]) else values
    return " / ".join(f"{value + 0.0:.5g}" for value in shown)

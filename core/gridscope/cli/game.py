"""One episode after another, as people play them."""

from typing import Any

import numpy as np

from gridscope.arrays.seeds import as_key
from gridscope.engine.env import Env


class Game:
    """The first episode starts from the seed itself, and each later one from a key made of it."""

    def __init__(self, env: Env, seed: int) -> None:
        self.env = env
        self._key, self._n_restarts = as_key(seed, env.world.backend), 0
        self._begin(self._key)

    def _begin(self, key: Any) -> None:
        self.state, _ = self.env.reset(key)
        self.returns = self.rewards = np.zeros(self.env.n_agents)
        self.is_over = False

    def restart(self) -> None:
        self._n_restarts += 1
        self._begin(self.env.world.random.fold_in(self._key, self._n_restarts))

    def step(self, actions: Any) -> None:
        if not self.is_over:
            self.state, _, self.rewards, done, _ = self.env.step(self.state, actions)
            self.returns, self.is_over = self.returns + self.rewards, bool(done)

    def score(self) -> str:
        score = f"reward {_amounts(self.rewards)}, return {_amounts(self.returns)}"
        return f"{score}. The episode is over: r starts another." if self.is_over else score

    def text(self) -> str:
        return f"{self.env.render(self.state, 'ansi')}\n{self.score()}"


def _amounts(values: np.ndarray) -> str:
    """Give one number where all agents have the same."""
    shown = values[:1] if np.all(values == values[0]) else values
    return " / ".join(f"{value + 0.0:.5g}" for value in shown)

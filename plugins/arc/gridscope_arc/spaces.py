"""The Gymnasium space of operations. It stands apart so that Gymnasium loads only on demand."""

from typing import Any

import numpy as np
from gymnasium.spaces import Discrete

from gridscope_arc.operation import NAMES


class AllowedOperations(Discrete):
    """All 35 ids keep their numbers, but only the allowed ones are drawn or contained."""

    def __init__(self, allowed: tuple[int, ...]) -> None:
        super().__init__(len(NAMES))
        self.allowed = allowed

    def sample(self, mask: Any = None, probability: Any = None) -> Any:
        if mask is None and probability is None:
            mask = np.isin(np.arange(self.n), self.allowed).astype(np.int8)
        return super().sample(mask, probability)

    def contains(self, x: Any) -> bool:
        return super().contains(x) and int(x) in self.allowed


def operation_space(allowed: tuple[int, ...]) -> Discrete:
    return Discrete(len(NAMES)) if len(allowed) == len(NAMES) else AllowedOperations(allowed)

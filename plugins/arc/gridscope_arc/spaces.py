"""The Gymnasium space of operations. It stands apart so that Gymnasium loads only on demand."""

import copy
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete, MultiDiscrete
from gymnasium.vector.utils import batch_space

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


class AllowedOperationArrays(MultiDiscrete):
    """The same for a batch."""

    def __init__(self, allowed: tuple[int, ...], shape: tuple[int, ...], seed: Any) -> None:
        super().__init__(np.full(shape, len(NAMES)), seed=seed)
        self.allowed = allowed

    def sample(self, mask: Any = None, probability: Any = None) -> Any:
        if mask is None and probability is None:
            return self.np_random.choice(self.allowed, self.shape).astype(self.dtype)
        return super().sample(mask, probability)

    def contains(self, x: Any) -> bool:
        return super().contains(x) and bool(np.isin(x, self.allowed).all())


# Gymnasium's own batch of either would forget which operations are allowed.
@batch_space.register(AllowedOperations)
@batch_space.register(AllowedOperationArrays)
def _batched(space: Any, n: int = 1) -> AllowedOperationArrays:
    return AllowedOperationArrays(space.allowed, (n, *space.shape), copy.deepcopy(space.np_random))


def operation_space(allowed: tuple[int, ...]) -> Discrete:
    return Discrete(len(NAMES)) if len(allowed) == len(NAMES) else AllowedOperations(allowed)

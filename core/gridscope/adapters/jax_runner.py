"""A batch of games as compiled JAX programs, which carry a failure flag and hold no callback."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from gymnasium.vector import AutoresetMode

from gridscope.adapters.game import Carry, Game
from gridscope.adapters.runner import CompiledRunner, Restarted
from gridscope.arrays.tree import Array, tree_index, tree_map
from gridscope.engine.env import pipeline_of

T = TypeVar("T")

# Restarts are computed this many envs at a time, or an eighth of a large batch.
_LEAST_RESTARTS = 16


class JaxRunner(CompiledRunner):
    """Keeps the carries on the device as a flat list, which jit takes fastest."""

    _leaves: list[jax.Array]
    _structure: jax.tree_util.PyTreeDef

    def load(self, carries: Carry) -> None:
        self._leaves, self._structure = jax.tree.flatten(jax.device_put(carries))

    def carries(self) -> Carry:
        return self._structure.unflatten(map(np.asarray, self._leaves))

    def step(self, actions: Any) -> tuple[Sequence[Array], Restarted | None]:
        step, restart = self._programs
        leaves, results, flags = step(self._leaves, actions)
        again, failed = np.asarray(flags)
        if failed.any():
            self._blame(int(failed.argmax()), actions)
        restarted = None
        if again.any():
            rows, views = np.flatnonzero(again), []
            for first in range(0, len(rows), self._restarts_at_once):
                some = np.resize(rows[first:], self._restarts_at_once).astype(np.int32)
                leaves, view, failed = restart(leaves, some)
                if np.asarray(failed).any():
                    self._blame(int(some[np.argmax(failed)]), actions)
                views.append(view)
            parts = zip(*views, strict=True)
            restarted = Restarted(rows, [np.concatenate(part)[: len(rows)] for part in parts])
        self._leaves = leaves
        read = np.array if self.stepping.copy or restarted else np.asarray
        return [*map(read, results)], restarted

    def _map(self, method: Callable[..., T], *trees: object) -> T | None:
        result, failed = _mapped(self.game, method, self.size)(*trees)
        return None if np.asarray(failed).any() else tree_map(np.array, result)

    @functools.cached_property
    def _restarts_at_once(self) -> int:
        return min(self.size, max(_LEAST_RESTARTS, -(-self.size // 8)))

    @functools.cached_property
    def _programs(self) -> tuple[Callable[..., Any], Callable[..., Any]]:
        step, restart = _programs(self.game, self._structure, self.size, self._restarts_at_once)
        if self.game.mode != AutoresetMode.DISABLED:
            # Compile now, so that no later step stalls.
            restart(self._leaves, np.zeros(self._restarts_at_once, np.int32))
        return step, restart


def _over_batch(game: Game, method: Callable[..., T], size: int) -> Callable[..., tuple[T, Array]]:
    flagged = pipeline_of(game.env).runtime.flagged(functools.partial(method, game))
    if size > 1:
        return jax.vmap(flagged)

    # Without vmap, branches stay branches.
    def alone(*trees: object) -> tuple[T, Array]:
        return tree_map(lambda leaf: jax.numpy.asarray(leaf)[None], flagged(*tree_index(trees, 0)))

    return alone


# Equal games, such as the copies that a vectoriser makes, share one compilation.
@functools.lru_cache(maxsize=64)
def _mapped(game: Game, method: Callable[..., T], size: int) -> Callable[..., tuple[T, Array]]:
    return jax.jit(_over_batch(game, method, size))


@functools.lru_cache(maxsize=32)
def _programs(
    game: Game, structure: jax.tree_util.PyTreeDef, size: int, restarts: int
) -> tuple[Callable[..., Any], Callable[..., Any]]:
    def step(leaves: list[Array], actions: object) -> tuple[list[Array], list[Array], Array]:
        advance = _over_batch(game, Game.step, size)
        (carries, results, again), failed = advance(structure.unflatten(leaves), actions)
        return jax.tree.leaves(carries), results, jax.numpy.stack([again, failed])

    def restart(leaves: list[jax.Array], rows: Array) -> tuple[list[Array], list[Array], Array]:
        ended = structure.unflatten(leaf[rows] for leaf in leaves)
        (carries, view), failed = _over_batch(game, Game.restart, restarts)(ended)
        pairs = zip(leaves, jax.tree.leaves(carries), strict=True)
        return [old.at[rows].set(new) for old, new in pairs], view, failed

    return jax.jit(step), jax.jit(restart)

"""A batch of games as machine code, which steps and restarts them all in one call."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import numpy as np
from gymnasium.spaces import Discrete
from gymnasium.vector import AutoresetMode

from gridscope.adapters.game import Carry, Game
from gridscope.adapters.runner import CompiledRunner, Restarted
from gridscope.arrays.dtypes import narrowed
from gridscope.arrays.tree import Array, tree_map
from gridscope.backends.native.compiler.function import CheckFailed
from gridscope.engine.actions import read_integers
from gridscope.engine.env import AnyEnv
from gridscope.engine.native.batch import Batch
from gridscope.engine.native.env import NativeEnv

T = TypeVar("T")


@dataclass(frozen=True)
class _Method:
    """Builds a method of the game for the env that is traced. Equal ones share a compilation."""

    game: Game
    method: Callable[..., object]

    def __call__(self, traced: AnyEnv) -> Callable[..., object]:
        return functools.partial(self.method, self.game.on(traced))


@dataclass(frozen=True)
class _StepAndRestart:
    game: Game

    def __call__(self, traced: AnyEnv) -> tuple[Callable[..., Any], Callable[..., Any] | None]:
        game = self.game.on(traced)
        return game.step, None if game.mode == AutoresetMode.DISABLED else game.restart


class NativeRunner(CompiledRunner):
    """The step is compiled for the form of the actions, and so not before the first ones come."""

    _batch: Batch | None = None
    _loaded: Carry
    _form: object = None
    # A batch restarts inside its step, so `reset` is rare. This many starts cost less than a
    # compilation.
    _uncompiled_starts = 2048
    # The batch's buffer, if an action is one integer.
    _numbers: Array | None = None

    def load(self, carries: Carry) -> None:
        if self._batch is None:
            self._loaded = carries
        else:
            self._batch.load(carries)

    def carries(self) -> Carry:
        return self._loaded if self._batch is None else self._batch.carries

    def step(self, actions: Any) -> tuple[Sequence[Array], Restarted | None]:
        if self._numbers is not None:
            self._numbers[...] = actions
        else:
            self._fill(actions)
        batch: Batch = self._batch  # type: ignore[assignment]
        try:
            count, results = (
                batch.step_into_new() if self._copies else (batch.step(), batch.outputs)
            )
        except CheckFailed as failure:
            self._blame(failure.index, tree_map(_narrow, actions))
        if not count:
            return results, None
        rows = batch.again.nonzero()[0]
        return results, Restarted(rows, [array[rows] for array in batch.fresh])

    def _map(self, method: Callable[..., T], *trees: object) -> T | None:
        if method is Game.start and not self._is_lone and self._uncompiled_starts >= self.size:
            self._uncompiled_starts -= self.size
            return None
        try:
            return self._mapped(method)(*trees)
        except CheckFailed:
            return None

    @functools.cached_property
    def host(self) -> Game:
        return self.game.on(self._env.host)

    @property
    def _env(self) -> NativeEnv[Any, Any]:
        return cast("NativeEnv[Any, Any]", self.game.env)

    @functools.cached_property
    def _mapped(self) -> Callable[[Callable[..., T]], Callable[..., T]]:
        game, threads = self.game, self.stepping.threads
        return functools.cache(lambda fn: self._env.compiled(_Method(game, fn), threads=threads))

    def _fill(self, actions: Any) -> None:
        actions = tree_map(_narrow, actions)
        form = tree_map(lambda leaf: leaf.dtype.char, actions)
        if self._batch is None or form != self._form:
            build, threads = _StepAndRestart(self.game), self.stepping.threads
            self._batch = Batch(self._env, build, self.carries(), actions, threads=threads)
            self._form, self._copies = form, self.stepping.copy
            if isinstance(self.game.env.action_space, Discrete):
                self._numbers = self._batch.actions
        tree_map(np.copyto, self._batch.actions, actions)


def _narrow(leaf: Array) -> Array:
    return read_integers(leaf) if leaf.dtype.kind == "i" else leaf.astype(narrowed(leaf.dtype))

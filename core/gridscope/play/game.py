"""The one way to step beside policies: a `Game` for one env, and `Games` to hold a batch of it.

Adapters, rollouts and matches each subclass `Game`, to say where the policies' keys come from and
what a step puts out.
"""

from __future__ import annotations

import dataclasses
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from gridscope.arrays.tree import Array, ArrayLike, tree_map
from gridscope.backends.executor import Batch, Executor, Held, Restarted, everything, located
from gridscope.engine.env import AnyEnv, Method, executor_of, pipeline_of
from gridscope.engine.limits import bytes_of
from gridscope.engine.pipeline import Pipeline
from gridscope.engine.snapshot import Snapshot
from gridscope.engine.state import State
from gridscope.play.member import Memory
from gridscope.play.team import Lineup

_BRIEF_BYTES = 2**19


class Carry(NamedTuple):
    """What one env keeps from step to step.

    Attributes:
        memory: the policies'.
        own: whatever else its game needs.
        questions: for each asked policy, whether its next answer counts, and its arguments.
    """

    state: State
    memory: Memory
    own: Any = None
    questions: Any = None


# The next carry, the step's outputs, and whether the env must now restart.
Outcome: TypeAlias = tuple[Carry, list[Array], ArrayLike]


@dataclasses.dataclass(frozen=True)
class Game(ABC):
    """Its methods are pure functions of one env. Equal games of an env compile to the same code."""

    env: AnyEnv = dataclasses.field(compare=False)
    lineup: Lineup | None

    @functools.cached_property
    def pipeline(self) -> Pipeline:
        return pipeline_of(self.env)

    @functools.cached_property
    def first_memory(self) -> Memory:
        return self.lineup.first_memory if self.lineup else None

    @functools.cached_property
    def asks(self) -> bool:
        return bool(self.lineup and self.lineup.asked)

    @property
    def restarts(self) -> bool:
        """Whether a step can ask for `begin_again`."""
        return False

    def on(self, env: AnyEnv) -> Self:
        """Return the same game for another build of its env."""
        if pipeline_of(env) is self.pipeline:
            return self
        return dataclasses.replace(self, env=env, lineup=self.lineup and self.lineup.on(env))

    @abstractmethod
    def cue(self, carry: Carry) -> tuple[Array, Array]:
        """Return the observation and the key on which the policies act next."""

    @abstractmethod
    def apply(self, carry: Carry, actions: Any) -> Outcome:
        """Step with every agent's action. The carry has the policies' next memory already."""

    def joint(self, actions: Any) -> Any:
        """Return every agent's action, given the caller's. The policies' rows do not count."""
        return actions

    def wants_answers(self, carry: Carry) -> ArrayLike:
        return np.True_

    def begin_again(self, carry: Carry) -> tuple[Carry, list[Array]]:
        """Return the next episode's carry, and its first outputs."""
        raise NotImplementedError

    def decide(
        self, weights: Any, carry: Carry, actions: Any, answers: Any = ()
    ) -> tuple[Carry, Any]:
        """Return the carry with the policies' next memory, and every agent's action."""
        actions = self.joint(actions)
        if not self.lineup:
            return carry, actions
        cue = carry.state, *self.cue(carry), carry.memory
        actions, memory = self.lineup.act(self.env, weights, cue, actions, answers)
        return Carry(carry.state, memory, carry.own), actions

    def step(self, weights: Any, carry: Carry, given: Any) -> Outcome:
        """`given` is the caller's actions, and then the answers if any policy is asked."""
        carry, actions = self.decide(weights, carry, *(given if self.asks else [given]))
        carry, outputs, again = self.apply(carry, actions)
        return self.asking(carry), outputs, again

    def restart(self, carry: Carry) -> tuple[Carry, list[Array]]:
        carry, outputs = self.begin_again(carry)
        return self.asking(carry), outputs

    def asking(self, carry: Carry) -> Carry:
        """Add the questions for the next step."""
        if not self.asks:
            return carry
        assert self.lineup
        questions = self.lineup.questions(self.env, carry.state, *self.cue(carry), carry.memory)
        is_wanted = self.wants_answers(carry)
        return carry._replace(questions=[(is_wanted & plays, own) for plays, own in questions])


class Games(Held):
    """A batch of one game, held by the executor that the env chooses for it.

    The batch moves when the env chooses anew, and when the caller changes something that a
    compiled policy has read: that policy is asked from then on. Its carries have no questions.

    Args:
        executor: one to keep to.

    Attributes:
        game: as it was given, with its policies not yet seated.
    """

    _executor: Executor
    _held: Held
    _bound: dict[Callable[..., Any], Callable[..., Any]]
    _reads: list[object]
    _watched: Snapshot | None

    def __init__(self, game: Game, batch: Batch, executor: Executor | None = None) -> None:
        self.game, self.batch, self._is_loaded = game, batch, False
        self._chooser = executor or executor_of(game.env)
        self._is_choosing, self._must_ask = executor is None, False
        self._seat(executor or self._chooser.chosen(0))

    @property
    def compiles(self) -> bool:
        return self._executor.compiles

    def on_host(self, method: Callable[..., Any]) -> Callable[..., Any]:
        """Return a method of the game that takes any Python value, and whose checks raise."""
        return Method(method, self.game)(self._chooser.host)

    def count(self, n_steps: int) -> None:
        """Tell the env of so much work to come, and move to the executor that it chooses."""
        if self._is_choosing:
            executor = self._chooser.chosen(n_steps)
            self._is_choosing = not self._chooser.is_settled
            if executor is not self._executor:
                self._seat(executor)

    def map(self, method: Callable[..., Any], *rows: Any, **changes: Any) -> Any:
        """Apply a method of the game to each row. `changes` are to the batch's settings."""
        is_brief, job = changes.pop("is_brief", False), Method(method, self._seated)
        batch = self.batch._replace(**changes) if changes else self.batch
        return self._executor.map(job, batch, *rows, is_brief=is_brief)

    def read(self, method: Callable[..., Any]) -> Any:
        """Apply a method of the game to each of the present carries."""
        if method not in self._bound:
            job, is_small = Method(method, self._seated), is_brief(self.game.env, self.batch.size)
            self._bound[method] = self._executor.reader(job, self.batch, self._held, is_small)
        return self._bound[method]()

    def write(self, method: Callable[..., Carry], rows: Array, given: Array) -> None:
        """Replace some carries with what a method makes of each row given, questions included."""
        self.count(len(rows))
        if method not in self._bound:
            job = Method(method, self._seated)
            self._bound[method] = self._executor.writer(job, self.batch, self._held)
        self._bound[method](rows, given)

    def load(self, carries: Carry) -> None:
        self._held.load(self._asking(carries))
        self._is_loaded = True

    def put(self, rows: Array, carries: Carry) -> None:
        self._held.put(rows, self._asking(carries))

    def carries(self, part: Callable[[Carry], Any] = everything) -> Any:
        return self._held.carries(lambda carry: part(Carry(*carry[:3])))

    def one(self, row: int) -> Carry:
        return Carry(*self._held.one(row)[:3])

    def close(self) -> None:
        self._held.close()

    def step(self, given: Any) -> tuple[Sequence[Array], Restarted | None]:
        """Once there is nothing to choose, watch or ask, the held batch's own takes its place."""
        self.count(self.batch.size)
        if self._watched is not None and self._watched.change():
            self._must_ask = True
            self._seat(self._executor)
        result = self._held.step((given, self._answers()) if self._asked else given)
        if self._reads:
            # Tracing a policy may itself change what it reads, such as a count of its calls.
            self._watched, self._reads = Snapshot(self._reads), []
        if not (self._is_choosing or self._asked or self._watched is not None):
            self.step = self._held.step  # type: ignore[method-assign]
        return result

    def _seat(self, executor: Executor) -> None:
        game, carries = self.game, None
        if self._is_loaded:
            carries = tree_map(np.array, self.carries())
            self.close()
        weights, self._asked, self._reads = None, [], []
        if game.lineup:
            lineup = game.lineup.seated(executor, must_ask=self._must_ask)
            game, weights = dataclasses.replace(game, lineup=lineup), lineup.weights
            self._asked = lineup.asked
            if executor.compiles:
                self._reads = [each for member in lineup.members for each in member.reads()]
        self._watched = None
        self._executor, self._seated, self._bound = executor, game, {}
        restart = Method(Game.restart, game) if game.restarts else None
        self._held = executor.hold(Method(type(game).step, game), restart, self.batch, weights)
        if carries:
            self.load(carries)

    def _asking(self, carries: Carry) -> Carry:
        return self.map(Game.asking, carries) if self._asked else carries

    def _answers(self) -> list[Any]:
        pairs = zip(self._asked, self._held.carries(_questions), strict=True)
        return [member.answers(own, is_wanted, self._failure) for member, (is_wanted, own) in pairs]

    def _failure(self, row: int, error: Exception) -> Exception:
        return located(self.batch, row, self.one(row), error)


def _questions(carry: Carry) -> Any:
    return carry.questions


def in_episode(carry: Carry | None) -> str:
    """Say when a failure happened, for a caller who takes one step at a time."""
    return "" if carry is None else f"This was step {carry.state.time + 1} of the episode."


def is_brief(env: AnyEnv, n_envs: int) -> bool:
    """Tell whether NumPy starts so many envs sooner than their start can be compiled."""
    return n_envs * bytes_of(pipeline_of(env).example) <= _BRIEF_BYTES

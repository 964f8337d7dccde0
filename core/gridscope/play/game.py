"""The one way to step beside policies: a `Game` for one env, and `Games` to hold a batch of it.

Adapters, rollouts, replays and matches each subclass `Game`, to say where the policies' keys
come from and what a step puts out.
"""

from __future__ import annotations

import contextlib
import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from gridscope.arrays.tree import Array, ArrayLike, named_leaves, tree_stack
from gridscope.backends.executor import Batch, Executor, Held, Restarted, everything, located
from gridscope.engine.config import checks_are_on
from gridscope.engine.env import AnyEnv, Method, executor_of, pipeline_of
from gridscope.engine.limits import bytes_of
from gridscope.engine.snapshot import Snapshot
from gridscope.engine.state import State
from gridscope.play.member import Cue, Memory, copied
from gridscope.play.team import Lineup

_BRIEF_BYTES = 2**19


class GameCarry(NamedTuple):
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
Stepped: TypeAlias = tuple[GameCarry, list[Array], ArrayLike]
# What `env.reset` takes as keywords.
Choices: TypeAlias = Mapping[str, object]


@dataclasses.dataclass(unsafe_hash=True)
class Game(ABC):
    """Its methods are pure functions of one env. Equal games of an env compile to the same code.

    Attributes:
        restarts: whether a step can ask for `restart`.
    """

    env: AnyEnv = dataclasses.field(compare=False)
    lineup: Lineup | None = None

    restarts = False

    def __post_init__(self) -> None:
        self.pipeline = pipeline_of(self.env)
        self.first_memory = self.lineup.first_memory if self.lineup else None
        self.asked = self.lineup.asked if self.lineup else []

    def on(self, env: AnyEnv) -> Self:
        """Return the same game for another build of its env."""
        if pipeline_of(env) is self.pipeline:
            return self
        return dataclasses.replace(self, env=env, lineup=self.lineup and self.lineup.on(env))

    @abstractmethod
    def apply(self, carry: GameCarry, actions: Any) -> Stepped:
        """Step with every agent's action. The carry has the policies' next memory already."""

    def cue(self, carry: GameCarry) -> Cue:
        """Return what the policies act on next."""
        # The key follows from the state, so a seed or a checkpoint fixes the policies' play too.
        key = self.env.world.random.fold_in(carry.state.rng_key, carry.state.time)
        return Cue(carry.state, self.pipeline.observe(carry.state), key, carry.memory)

    def view(self, carry: GameCarry) -> list[Array]:
        """Return what a start or a restart puts out."""
        return []

    def joint(self, actions: Any) -> Any:
        """Return every agent's action, given the caller's. The policies' rows do not count."""
        return actions

    def wants_answers(self, carry: GameCarry) -> ArrayLike:
        return np.True_

    def decide(
        self, weights: Any, carry: GameCarry, actions: Any, answers: Any = ()
    ) -> tuple[GameCarry, Any]:
        """Return the carry with the policies' next memory, and every agent's action."""
        actions = self.joint(actions)
        if not self.lineup:
            return carry, actions
        actions, memory = self.lineup.act(self.env, weights, self.cue(carry), actions, answers)
        return GameCarry(carry.state, memory, carry.own), actions

    def start(self, key: Array, choices: Choices) -> tuple[GameCarry, list[Array]]:
        carry = GameCarry(self.pipeline.start(key, **choices), self.first_memory)
        return carry, self.view(carry)

    def step(self, weights: Any, carry: GameCarry, given: Any) -> Stepped:
        """`given` is the caller's actions, and then the answers if any policy is asked."""
        if not self.lineup:
            return self.apply(carry, self.joint(given))
        carry, actions = self.decide(weights, carry, *(given if self.asked else [given]))
        carry, outputs, again = self.apply(carry, actions)
        return self.asking(carry), outputs, again

    def restart(self, carry: GameCarry) -> tuple[GameCarry, list[Array]]:
        carry = GameCarry(self.pipeline.restart(carry.state), self.first_memory)
        return self.asking(carry), self.view(carry)

    def asking(self, carry: GameCarry) -> GameCarry:
        """Add the questions for the next step."""
        if not (self.lineup and self.asked):
            return carry
        questions = self.lineup.questions(self.env, self.cue(carry))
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
        is_loaded: whether it holds any carries yet.
    """

    _executor: Executor
    _held: Held
    _readers: dict[Callable[..., Any], Callable[[], Any]]
    _write: Callable[[Array, Array], None] | None
    _reads: list[object]
    _watched: Snapshot | None

    def __init__(self, game: Game, batch: Batch, executor: Executor | None = None) -> None:
        self.game, self.batch, self.is_loaded = game, batch, False
        self._chooser = executor or executor_of(game.env)
        self._is_choosing, self._must_ask = executor is None, False
        self._seat(executor or self._chooser.chosen(0))

    def start(
        self, keys: Array, each: Sequence[Choices] = ({},), rows: Array | None = None
    ) -> list[Array]:
        """Start every env, or only some rows, and return the views of all.

        Args:
            keys: one for every env.
            each: the choices of all the envs, or those of each.
        """
        self._count(len(keys if rows is None else rows))
        if rows is None:
            carries, view = self._started(keys, each, self.batch)
            self.load(carries)
            return view
        if len(rows) and any(each):
            own = each if len(each) == 1 else [each[row] for row in rows]
            carries, _ = self._started(keys[rows], own, self.batch._replace(indices=rows.tolist()))
            self._held.put(rows, self._asking(carries))
        elif len(rows):
            self._write = self._write or self._executor.writer(
                Method(_plain_start, self._seated), self.batch, self._held
            )
            self._write(rows, keys[rows])
        return self.read(type(self.game).view)

    def start_on_host(self, key: Array, choices: Choices) -> tuple[GameCarry, list[Array]]:
        """Return one env's start. This takes any Python value, and its checks raise at once."""
        return Method(type(self.game).start, self.game)(self._chooser.host)(key, choices)

    def read(self, method: Callable[..., Any]) -> Any:
        """Apply a method of the game to each of the present carries."""
        if method not in self._readers:
            job, is_small = Method(method, self._seated), is_brief(self.game.env, self.batch.size)
            self._readers[method] = self._executor.reader(job, self.batch, self._held, is_small)
        return self._readers[method]()

    def load(self, carries: GameCarry) -> None:
        self._held.load(self._asking(carries))
        self.is_loaded = True

    def carries(self, part: Callable[[GameCarry], Any] = everything) -> Any:
        return self._held.carries(lambda carry: part(GameCarry(*carry[:3])))

    def one(self, row: int) -> GameCarry:
        return GameCarry(*self._held.one(row)[:3])

    def close(self) -> None:
        self._held.close()

    def step(self, given: Any) -> tuple[Sequence[Array], Restarted | None]:
        """Once there is nothing to choose, watch or ask, the held batch's own takes its place."""
        self._count(self.batch.size)
        if self._watched is not None and self._watched.change():
            self._must_ask = True
            self._seat(self._executor)
        result = self._held.step((given, self._answers()) if self._seated.asked else given)
        if self._reads:
            # Tracing a policy may itself change what it reads, such as a count of its calls.
            self._watched, self._reads = Snapshot(self._reads), []
        if not (self._is_choosing or self._seated.asked or self._watched is not None):
            self.step = self._held.step  # type: ignore[method-assign]
        return result

    def _count(self, n_steps: int) -> None:
        """Tell the env of so much work to come, and move to the executor that it chooses."""
        if self._is_choosing:
            executor = self._chooser.chosen(n_steps)
            self._is_choosing = not self._chooser.is_settled
            if executor is not self._executor:
                self._seat(executor)

    def _seat(self, executor: Executor) -> None:
        game, carries = self.game, None
        if self.is_loaded:
            carries = copied(self.carries())
            self.close()
        weights, self._reads, self._watched = None, [], None
        if game.lineup:
            lineup = game.lineup.seated(executor, must_ask=self._must_ask)
            game, weights = dataclasses.replace(game, lineup=lineup), lineup.weights
            if executor.compiles:
                self._reads = [each for member in lineup.members for each in member.reads()]
        self._executor, self._seated, self._readers, self._write = executor, game, {}, None
        restart = Method(Game.restart, game) if game.restarts else None
        self._held = executor.hold(Method(type(game).step, game), restart, self.batch, weights)
        if carries:
            self.load(carries)

    def _started(self, keys: Array, each: Sequence[Choices], batch: Batch) -> Any:
        """Numbers are arguments of one program, and the host takes any other choice.

        So no value, such as a name, ever needs a program of its own.
        """
        env, size, job = self.game.env, len(keys), Method(type(self.game).start, self._seated)
        if not any(each):
            return self._executor.map(job, batch, keys, {}, is_brief=is_brief(env, size))
        # Some mistakes are caught only uncompiled.
        first = self.start_on_host(keys[0], each[0])
        if size > 1 and self._executor.compiles and checks_are_on(env.config):
            # Not every `start` can be traced on its choices. The loop below reports real faults.
            with contextlib.suppress(Exception):
                numbers = _as_arrays(each, size)
                return self._executor.map(job, batch, keys, numbers, is_brief=is_brief(env, size))
        others = (self.start_on_host(keys[n], each[n % len(each)]) for n in range(1, size))
        return tree_stack([first, *others])

    def _asking(self, carries: GameCarry) -> GameCarry:
        job = Method(Game.asking, self._seated)
        return self._executor.map(job, self.batch, carries) if self._seated.asked else carries

    def _answers(self) -> list[Any]:
        def failure(row: int, error: Exception) -> Exception:
            return located(self.batch, row, self.one(row), error)

        pairs = zip(self._seated.asked, self._held.carries(lambda c: c.questions), strict=True)
        return [member.answers(own, is_wanted, failure) for member, (is_wanted, own) in pairs]


def _plain_start(game: Game, key: Array) -> GameCarry:
    return game.asking(GameCarry(game.pipeline.start(key), game.first_memory))


def _as_arrays(each: Sequence[Choices], size: int) -> dict[str, Array]:
    """Return each choice with a row for each env. This raises unless all are 32-bit numbers."""
    arrays: dict[str, Array] = {}
    for name in {name for choices in each for name in choices}:
        values = np.array([choices[name] for choices in each])
        narrow = {"i": np.int32, "u": np.int32, "f": np.float32}[values.dtype.kind]
        if values.dtype.kind in "iu" and not np.array_equal(values.astype(narrow), values):
            raise OverflowError(name)
        arrays[name] = np.broadcast_to(values, (size, *values.shape[1:])).astype(narrow)
    return arrays


def as_outputs(tree: object) -> list[Array]:
    """Return a tree's leaves, of which `with_leaves` makes it again."""
    return [leaf for _, leaf in named_leaves(tree)]


def in_episode(carry: GameCarry | None) -> str:
    """Say when a failure happened, for a caller who takes one step at a time."""
    return "" if carry is None else f"This was step {carry.state.time + 1} of the episode."


def is_brief(env: AnyEnv, n_envs: int) -> bool:
    """Tell whether NumPy starts so many envs sooner than their start can be compiled."""
    return n_envs * bytes_of(pipeline_of(env).example) <= _BRIEF_BYTES

"""One policy of a team: what it is given, what it must return, and where it runs.

A member runs inside a batch's step if the executor can compile it. Otherwise it is *asked*: the
step puts its arguments among the results, and Python calls it before the next step.
"""

from __future__ import annotations

import copy
import functools
import random
import warnings
from collections.abc import Callable, Hashable, Sequence
from contextlib import nullcontext, suppress
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from gridscope.arrays.dtypes import narrowed
from gridscope.arrays.tree import (
    Array,
    children,
    is_traced,
    named_leaves,
    tree_index,
    tree_map,
    tree_stack,
)
from gridscope.backends.auto import warn_of_fallback
from gridscope.backends.executor import Executor, Signed
from gridscope.backends.guards import read_only
from gridscope.engine.actions import DiscreteActions
from gridscope.engine.env import AnyEnv, Method, pipeline_of
from gridscope.engine.parts import INPUTS, arguments_of
from gridscope.engine.results import Obs
from gridscope.engine.snapshot import Snapshot
from gridscope.engine.state import State
from gridscope.engine.validation import blaming, naming_writers
from gridscope.errors import ConfigError, PluginError, PluginWarning, StepError
from gridscope.play.policies import Found

T = TypeVar("T")

# Arrays, alone or in tuples, lists, dicts and records. None is no memory.
Memory: TypeAlias = Any
# Actions for every agent, and the next memory.
Answer: TypeAlias = tuple[Any, Memory]
# Whether an asked member's answer counts, and its arguments.
Question: TypeAlias = tuple[Any, dict[str, Any]]


class Cue(NamedTuple):
    """What a policy of one env may act on."""

    state: State
    obs: Obs
    key: Array
    memory: Memory


class Member:
    """Members are equal if they compile to the same code.

    Attributes:
        weights: what `act` takes first.
        is_asked: whether Python calls it between steps.
    """

    weights: Any

    def __init__(self, env: AnyEnv, found: Found) -> None:
        self.found, self.weights, self.is_asked = found, found.weights, False
        self._key: Hashable = found.identity
        self._restore: Callable[[Any], Any] = lambda weights: weights
        self._executor: Executor | None = None
        self._bind(env)
        self.first_memory = tree_map(_as_array, self._policy.memory)

    def _bind(self, env: AnyEnv) -> None:
        self._env, self._policy = env, self.found.part(env.world)
        names, fn = arguments_of(self._policy), self._policy.fn
        self._fn = naming_writers(fn, [(f"Policy {self.found.label!r}", fn)])
        self._inputs = [name for name in names if name in INPUTS]
        self._settings = {name: self.found.settings[name] for name in names if name not in INPUTS}
        self._seatings: dict[object, Member] = {}
        self.is_batched = self._policy.batched
        self._idle = env.world.actions.idle()
        self._is_numbered = isinstance(env.world.actions, DiscreteActions)

    @property
    def asked(self) -> list[Member]:
        return [self] if self.is_asked else []

    @property
    def is_fixed(self) -> bool:
        """Whether it is array code that never changes."""
        return self.found.kind == "named" and not self._policy.batched

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Member) and self._key == other._key

    def on(self, env: AnyEnv) -> Member:
        """Return the same member for another build of its env."""
        twin: Member = copy.copy(self)
        twin._bind(env)
        return twin

    def seated(self, executor: Executor, *, must_ask: bool = False, may_ask: bool = True) -> Member:
        """Return this member as it is now, and as `executor` will run it.

        Args:
            must_ask: ask it, unless it is one that never changes.
            may_ask: with False there is no Python between steps, so it has to be compiled.
        """
        if executor is self._executor and not must_ask:
            return self
        if (executor, may_ask) in self._seatings:
            return self._seatings[executor, may_ask]
        member = Member(self._env, self.found)
        member._seat(executor, must_ask, may_ask)
        if self.found.kind == "named":
            # Seating traces a policy, and this one can never change.
            self._seatings[executor, may_ask] = member
        return member

    def _seat(self, executor: Executor, must_ask: bool, may_ask: bool) -> None:
        kind, self._executor = self.found.kind, executor
        is_python = kind == "function" and not executor.compiles_functions
        must_ask = self._policy.batched or is_python or (must_ask and kind != "named")
        if not (must_ask and may_ask) and (signed := self._signed(executor)):
            self._key, self.weights, self._restore = signed
        else:
            self._key, self.weights, self.is_asked = tuple(self._inputs), None, True
        # The step goes back to this memory when an episode ends.
        first = [] if is_traced(self.first_memory) else named_leaves(self.first_memory)
        values = [(name, x.dtype, x.shape, np.asarray(x).tobytes()) for name, x in first]
        self._key = self._key, type(self.first_memory), *values

    def question(self, cue: Cue) -> dict[str, Any]:
        """Return the arguments that its function names."""
        given = cue._asdict()
        if "mask" in self._inputs:
            given["mask"] = pipeline_of(self._env).action_mask(cue.state)
        return {name: given[name] for name in self._inputs}

    def questions(self, cue: Cue) -> list[Question]:
        return [(np.True_, self.question(cue))] if self.is_asked else []

    def act(self, weights: Any, cue: Cue, answers: Any = ()) -> Answer:
        """If it is asked, it takes the next of `answers`."""
        if not self.is_asked:
            return self.play(self._restore(weights), cue)
        actions, memory = next(answers)
        return self._env.world.actions.coerce(actions), memory

    def play(self, weights: Any, cue: Cue) -> Answer:
        """`weights` are as its function takes them."""
        given = self.question(cue)
        given = {n: read_only(x) if n == "state" else _own(x) for n, x in given.items()}
        fn = self._function(weights)
        # A policy that was only ever tried on NumPy fails here, and needs to be told why.
        with blaming(f"Policy {self.found.label!r}") if is_traced(cue.key) else nullcontext():
            if not self._policy.batched:
                return self._read(_in_numpy(fn(**given)), cue.memory)
            result = _in_numpy(fn(**tree_map(lambda leaf: leaf[None], given)))
            return self._read(self._rows(result, 1)[0], cue.memory)

    def answers(self, questions: dict[str, Any], is_wanted: Array, fail: Callable[..., Any]) -> Any:
        """Ask it about a batch. `fail(row, error)` gives the error to raise for a row."""
        fn, size = self._function(self.found.weights), len(is_wanted)
        given = {name: copied(each) for name, each in questions.items()}
        if "state" in given:
            given["state"] = read_only(given["state"])
        memory = questions.get("memory")
        results: Any
        if self._policy.batched and np.count_nonzero(is_wanted):
            results = _in_numpy(fn(**given))
            if answer := self._plain(results, memory, size):
                return answer
            results = self._rows(results, size)
        else:
            columns = [_unstacked(column) for column in given.values()]
            results = [None] * size
            for row, is_on, *values in zip(range(size), is_wanted.tolist(), *columns, strict=True):
                if is_on:
                    result = fn(**dict(zip(given, values)))  # noqa: B905
                    # A policy may write its next result into the same array.
                    is_array = type(result) is np.ndarray
                    results[row] = result.copy() if is_array else _own(_in_numpy(result))
                else:
                    idle = self._idle
                    results[row] = idle if memory is None else (idle, tree_index(memory, row))
            if answer := self._plain(results if memory is None else _pairs(results), memory, size):
                return answer
        answers = []
        for row, result in enumerate(results):
            try:
                answers.append(self._read(result, tree_index(memory, row)))
            except StepError as error:
                raise fail(row, error) from None
        return tree_stack(answers)

    def _function(self, weights: dict[str, Any]) -> Callable[..., Any]:
        return functools.partial(self._fn, **self._settings, **weights)

    def _plain(self, results: Any, memory: Memory, size: int) -> Answer | None:
        """Return a batch's answers if their form is plainly right. The step checks the values."""
        try:
            if memory is not None:
                if not isinstance(results, tuple):
                    return None
                results, new = results
                if shapes_of(new) != shapes_of(memory):
                    return None
                memory = tree_map(lambda a, b: b.astype(a.dtype, casting="same_kind"), memory, new)
            actions = np.asarray(results) if self._is_numbered else None
        except (ValueError, TypeError, AttributeError, StepError):
            return None
        if actions is None or actions.shape != (size, self._env.n_agents):
            return None
        is_whole = actions.dtype.kind == "i" or actions.dtype.char in "BHI"
        return (actions.astype(np.int64, copy=False), memory) if is_whole else None

    def _rows(self, result: Any, size: int) -> list[Any]:
        """Split what a batched policy returned."""

        def rows(leaf: Any) -> Array:
            array = leaf if is_traced(leaf) else np.asarray(leaf)
            if array.shape[:1] != (size,):
                raise StepError(
                    f"Policy {self.found.label!r} is batched, so all that it returns needs a first "
                    f"axis for the {size} envs, but it returned shape {array.shape}."
                )
            return array

        result = np.asarray(result) if isinstance(result, list) else result
        batch = tree_map(rows, result)
        return [tree_index(batch, row) for row in range(size)]

    def _read(self, result: object, memory: Memory) -> Answer:
        try:
            if memory is not None:
                if not isinstance(result, tuple) or len(result) != 2:
                    raise StepError(
                        f"With `memory=`, it must return (actions, memory), not {result!r:.80}."
                    )
                result, memory = result[0], self._like(result[1], memory)
            return _own(self._env.world.actions.coerce(result)), memory
        except StepError as error:
            raise StepError(f"Policy {self.found.label!r}: {error}") from None

    def _like(self, new: Memory, old: Memory) -> Memory:
        if shapes_of(new) != shapes_of(old):
            raise StepError(
                f"It returned memory of shapes {shapes_of(new)}, but was given {shapes_of(old)}. "
                "Keep its structure and shapes."
            )

        def convert(before: Array, after: Array) -> Array:
            after = self._env.world.xp.asarray(after)
            if after.dtype != before.dtype and after.dtype.kind == "f" != before.dtype.kind:
                raise StepError(
                    f"It returned {after.dtype} memory in place of {before.dtype}. "
                    "Start `memory=` with floats."
                )
            return after if after.dtype == before.dtype else after.astype(before.dtype)

        return tree_map(convert, old, new)

    def _signed(self, executor: Executor) -> Signed | None:
        """Return None if it cannot be compiled, and may be asked instead."""
        if not executor.compiles:
            return Signed(self._key, self.weights, self._restore)
        found, traced = self.found, pipeline_of(executor.traced)
        cue = Cue(traced.example, traced.example_obs, traced.example.rng_key, self.first_memory)

        def sign() -> Signed:
            return executor.sign(Method(Member.act, self)(executor.traced), self.weights, cue)

        try:
            if found.kind == "named" and not found.weights:
                kept = executor.traced.world.cached(_signatures)
                return kept.get(found.identity) or kept.setdefault(found.identity, sign())
            if found.kind == "named" or executor.compiles_functions:
                return sign()
            return self._signed_if_pure(sign)
        except PluginError as error:
            if found.kind == "named" and executor.may_fall_back:
                warn_of_fallback(f"Policy {found.label!r}", error)
            elif found.kind == "named" or executor.compiles_functions:
                raise
            else:
                warnings.warn(
                    f"Policy {found.label!r} is called from Python for each env, which is slow. To "
                    f"call it once for all, make it `batched=True`. {error}",
                    PluginWarning,
                    stacklevel=2,
                )
            return None

    def _signed_if_pure(self, sign: Callable[[], Signed]) -> Signed:
        """A part that counts, or draws its own numbers, would be compiled as one fixed answer."""
        before, streams = Snapshot([self._policy.fn]), _global_streams()
        if not before.has_stream:
            signed = sign()
            if not before.change() and streams == _global_streams() and sign().key == signed.key:
                return signed
        raise PluginError("It keeps a state of its own, so it cannot be compiled.")

    def reads(self) -> Sequence[object]:
        """Return what it was compiled from, if its caller could still change that."""
        if self.is_asked or self.found.kind == "named":
            return ()
        return [self._policy.fn] if self.found.kind == "part" else [self.found.weights["fn"]]


def _signatures(world: object) -> dict[object, Signed]:
    return {}


def _global_streams() -> object:
    state: Any = np.random.get_state()
    return random.getstate(), state[1].tobytes(), state[2:]


def copied(tree: T) -> T:
    """Return `tree` with writable NumPy arrays of its own."""
    return tree.copy() if isinstance(tree, np.ndarray) else tree_map(np.array, tree)


def _in_numpy(result: Any) -> Any:
    """Turn tensors like PyTorch's into arrays, whatever their device and their gradient."""

    def convert(leaf: Any) -> Any:
        return np.asarray(leaf.detach().cpu()) if hasattr(leaf, "detach") else leaf

    return result if type(result) is np.ndarray else tree_map(convert, result)


def _pairs(results: list[Any]) -> Any:
    """Stack each env's `(actions, memory)`, or return None if they differ in form."""
    with suppress(ValueError, TypeError, StepError):
        if all(type(each) is tuple for each in results):
            actions, memories = zip(*results, strict=True)
            if len({len(children(each) or ()) for each in memories}) == 1:
                return actions, tree_stack(memories)
    return None


def _unstacked(column: Any) -> Any:
    if type(column) is np.ndarray:
        return column
    size = len(next(named_leaves(column))[1])
    return [tree_index(column, row) for row in range(size)]


def _as_array(leaf: Array) -> Array:
    if hasattr(leaf, "weak_type"):
        return leaf.astype(leaf.dtype)  # Drops a weak type, which a loop's carry would lose.
    array = np.asarray(leaf)
    if array.dtype.kind not in "biuf":
        raise ConfigError(
            f"`memory` must be arrays and numbers, alone or in tuples, lists, dicts or "
            f"gs.Records, but it holds {leaf!r:.80}."
        )
    return array.astype(narrowed(array.dtype))


def _own(tree: T) -> T:
    """Copy the NumPy arrays, which a policy could otherwise write into."""
    return tree_map(lambda leaf: leaf.copy() if isinstance(leaf, np.ndarray) else leaf, tree)


def shapes_of(memory: Memory) -> dict[str, tuple[int, ...]]:
    return {name: np.shape(leaf) for name, leaf in named_leaves(memory, "memory")}

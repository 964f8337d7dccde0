"""The named parts that plugins offer: features, reward terms, handlers and policies.

A declaration is checked as soon as it is made, so that the error points at its line.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, Generic

from gridscope.arrays.tree import Array
from gridscope.engine.config.options import Option
from gridscope.engine.state import StateT
from gridscope.errors import PluginError, suggest

if TYPE_CHECKING:
    from numpy.typing import ArrayLike as Numbers
    from numpy.typing import DTypeLike

INPUTS = ("obs", "state", "mask", "key", "memory")


def check_name(name: object, owner: object) -> None:
    if not isinstance(name, str) or not name or any(c in name for c in ":/,= "):
        raise PluginError(
            f"{name!r:.80} cannot be the name of a {type(owner).__name__}. The name comes first, "
            "and is text without spaces or any of `:/,=`."
        )


def as_names(names: str | Sequence[str]) -> tuple[str, ...]:
    is_many = isinstance(names, Iterable) and not isinstance(names, str)
    listed: tuple[Any, ...] = tuple(names) if is_many else (names,)
    if not all(isinstance(name, str) for name in listed):
        raise PluginError(f"Expected a name or a list of names, not {names!r:.80}.")
    return listed


def check_fields(owner: object, kind: Any, words: str, *fields: str) -> None:
    """Raise unless each of the fields is None or an instance of `kind`, which `words` describe."""
    for name in fields:
        value = getattr(owner, name)
        if value is not None and not isinstance(value, kind):
            raise PluginError(
                f"`{name}` of {type(owner).__name__} {getattr(owner, 'name', '')!r} must be "
                f"{words}, not {value!r:.80}."
            )


@dataclass(frozen=True, eq=False)
class Part:
    name: str
    fn: Callable[..., Any]
    _: KW_ONLY
    help: str = ""

    def __post_init__(self) -> None:
        check_name(self.name, self)
        if not callable(self.fn):
            raise PluginError(f"The second argument of {self.name!r} must be its function.")


@dataclass(frozen=True, eq=False, kw_only=True)
class FeatureExtractor(Part, Generic[StateT]):
    """A part of the observation: `fn(state) -> (n_agents, ...)`.

    Args:
        low: the least value, as a number or an array for one agent. By default, the dtype's.
        high: the greatest value, likewise.
        dtype: what to convert the result to. By default its own, at most 32 bits wide. A value
            that an integer dtype cannot hold fails a check.
        shared: every agent sees the same, and `fn` returns it once, without the agent axis.
    """

    fn: Callable[[StateT], Array] = field(kw_only=False)
    low: Numbers | None = None
    high: Numbers | None = None
    dtype: DTypeLike | None = None
    shared: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class RewardTerm(Part, Generic[StateT]):
    """A part of the reward: `fn(prev_state, state, actions) -> (n_agents,)`.

    Args:
        on: names of events, if the term is zero in any step without them. NumPy then skips it.
        memory: arrays of the term's own, as each episode starts. They are `state.memory[name]`.
        update: `update(prev_state, state, actions)` returns their next value. It runs before `fn`.
    """

    fn: Callable[[StateT, StateT, Any], Array] = field(kw_only=False)
    on: str | Sequence[str] | None = None
    memory: object = None
    update: Callable[[StateT, StateT, Any], object] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.on is not None:
            object.__setattr__(self, "on", as_names(self.on))
        check_fields(self, Callable, "a function", "update")
        if self.update is not None and self.memory is None:
            raise PluginError(f"Reward term {self.name!r} has `update`, so it needs `memory` too.")


@dataclass(frozen=True, eq=False, kw_only=True)
class Handler(Part):
    """What the engine knows of an `InteractionHandler`. One with `on` is its strategy's to run."""

    on: str | Sequence[str] | None = None
    events: Sequence[str] = ()
    memory: object = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Policy(Part):
    """A named way to play. Offer it in `gridscope_policies`, or pass it where a policy is taken.

    Its function returns an action for every agent of one env. In a mixed team only the actions of
    its own seats are used. It is array code, as a rule is, so that it runs on every backend. Like
    a hook, it names only the arguments that it needs:

    - `obs`: every agent's observation.
    - `state`: the env's state, for a scripted policy.
    - `mask`: what `env.action_mask` gives.
    - `key`: a fresh key for `world.random`.
    - `memory`: what it returned last time. It then returns `(actions, memory)`.
    - the name of each of its options.

    Args:
        memory: its arrays as each episode starts, alone or in tuples, dicts or records.
        options: its settings, which users give after its name: `"greedy:noise=0.2"`.
        batched: call it from Python once a step for all the envs. Its arguments and results then
            have a first axis for the env, and it may be any Python, such as a PyTorch network.
    """

    memory: object = None
    options: Sequence[Option] = ()
    batched: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.options, list | tuple) or not all(
            isinstance(option, Option) and option.name not in INPUTS for option in self.options
        ):
            raise PluginError(
                f"The options of policy {self.name!r} must be a list of gs.Option, with names "
                f"other than {', '.join(INPUTS)}."
            )
        if not isinstance(self.batched, bool):
            raise PluginError(f"`batched` of policy {self.name!r} must be True or False.")
        if ("memory" in arguments_of(self)) != (self.memory is not None):
            raise PluginError(
                f"Policy {self.name!r} must have both `memory=` and an argument called `memory`, "
                "or neither."
            )


def arguments_of(policy: Policy) -> tuple[str, ...]:
    """Return the names of the arguments that the policy's function is to be given."""
    offered = [*INPUTS, *(option.name for option in policy.options)]
    try:
        parameters = inspect.signature(policy.fn).parameters.values()
    except ValueError as error:
        raise PluginError(
            f"Policy {policy.name!r} needs a function with named arguments."
        ) from error
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    for parameter in named:
        if parameter.name not in offered and parameter.default is parameter.empty:
            raise PluginError(
                f"The function of policy {policy.name!r} takes {parameter.name!r}, which is not "
                f"on offer. {suggest(parameter.name, offered)}"
            )
    names = [parameter.name for parameter in named if parameter.name in offered]
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        names += [option.name for option in policy.options if option.name not in names]
    return tuple(names)

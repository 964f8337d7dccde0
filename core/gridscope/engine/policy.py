"""The part that chooses actions."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass

from gridscope.engine.options import Option
from gridscope.engine.parts import Part
from gridscope.errors import PluginError, suggest

INPUTS = ("obs", "state", "mask", "key", "memory")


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
    """

    memory: object = None
    options: Sequence[Option] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.options, list | tuple) or not all(
            isinstance(option, Option) and option.name not in INPUTS for option in self.options
        ):
            raise PluginError(
                f"The options of policy {self.name!r} must be a list of gs.Option, with names "
                f"other than {', '.join(INPUTS)}."
            )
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

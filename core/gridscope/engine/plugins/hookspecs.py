"""Every extension point of gridscope.

Hooks run while an environment is built, never during a step. They only offer named parts; the
scope and the caller choose among them, so installing a plugin changes no existing environment.
Omit an argument that you do not need, but give it no default: pluggy would never pass it.
"""

from collections.abc import Callable, Iterable, Mapping

import pluggy

from gridscope.engine.config import Layout
from gridscope.engine.parts import FeatureExtractor, Handler, Policy, RewardTerm
from gridscope.engine.scope import Scope
from gridscope.engine.world import World

hookspec = pluggy.HookspecMarker("gridscope")
hookimpl = pluggy.HookimplMarker("gridscope")


@hookspec
def gridscope_scopes() -> Iterable[Scope]:
    """Offer scopes: kinds of world, each with its actions, options and defaults.

    If two packages offer one name, choosing it is an error, and `package:name` settles it.
    """
    raise NotImplementedError


@hookspec
def gridscope_published_ids(
    id: str, arguments: Mapping[str, object]
) -> Iterable[tuple[str, Mapping[str, object]]]:
    """Translate an id that another library published: yield the id and keywords for `gs.make`.

    Called only for an id that names no scope. `arguments` are the caller's keywords: pass them on.
    Yield nothing for an id that you do not know, and raise `ConfigError` for a version whose rules
    you do not have. If two packages translate one id differently, choosing it is an error.
    """
    raise NotImplementedError


@hookspec
def gridscope_interaction_handlers(world: World) -> Iterable[Handler]:
    """Offer each `gs.InteractionHandler`, which says what an action does to an object.

    `world.scope` names the scope being built: yield nothing for one that you do not know.
    A handler for another package's scope acts only where `handlers=` names it.
    """
    raise NotImplementedError


@hookspec
def gridscope_reward_terms(world: World) -> Iterable[RewardTerm]:
    """Offer reward terms, each mapping a transition to one value per agent.

    Only the terms that `rewards=` or the scope's defaults name are summed. A term may be traced
    by JAX, so keep it pure and choose between values with `world.xp.where`.
    """
    raise NotImplementedError


@hookspec
def gridscope_feature_extractors(world: World) -> Iterable[FeatureExtractor]:
    """Offer features, each mapping a state to an array whose first axis is the agent.

    The observation joins those that `features=` or the scope's defaults name. Its space follows
    from their shapes and bounds.
    """
    raise NotImplementedError


@hookspec
def gridscope_layouts(scope: str) -> Iterable[Layout]:
    """Offer named layouts for the scope called `scope`, your own or another package's."""
    raise NotImplementedError


@hookspec
def gridscope_policies(world: World) -> Iterable[Policy]:
    """Offer named policies, which can fill any seat in rollouts, scoring, games and adapters.

    Called when a policy is asked for by name, and never by `gs.make`. Yield nothing for a scope
    that you do not know. `random` and `idle` are always the core's.
    """
    raise NotImplementedError


@hookspec
def gridscope_commands() -> Iterable[Callable[..., object]]:
    """Offer commands for `gridscope`, as functions whose parameters Typer can read.

    A function's name is the command's, and its docstring the help. A parameter called `env`
    stands for ID, `--layout` and `--set`, and gets the env that they describe; if its
    default is None, the ID may be left out. A `GridscopeError` is shown as one message.

    Called only by the command line, and only for installed packages. Import heavy libraries
    inside it, since every `gs.make` loads your module.
    """
    raise NotImplementedError

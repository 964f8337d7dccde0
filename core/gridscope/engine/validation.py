"""Try a scope's rules once while an env is built, name the part at fault, and give the cure."""

import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, ParamSpec, TypeVar

import numpy as np

from gridscope.arrays.dtypes import narrowed
from gridscope.arrays.tree import Array, Record, children, named_leaves
from gridscope.engine.actions import idle_for_rules
from gridscope.engine.plugins.catalog import Offer
from gridscope.engine.results import flag_ends
from gridscope.engine.scope import Phase, Scope
from gridscope.engine.state import State
from gridscope.engine.strategy import Strategy
from gridscope.engine.world import World
from gridscope.errors import ConfigError, PluginError

T = TypeVar("T")
P = ParamSpec("P")

_TRACER_ERRORS = (
    "ConcretizationTypeError",
    "NonConcreteBooleanIndexError",
    "TracerArrayConversionError",
    "TracerIntegerConversionError",
)
_TRACER_CURE = (
    " A rule may not use Python's `if`, `and`, `or`, `int()` or NumPy on array values, since JAX "
    "traces it. Use `world.xp.where`, `&`, `|` and `world.backend.when`."
)
_TABLE_CURE = (
    " Nor may it index a NumPy array or a list by one. Make such a table with "
    "`world.backend.constant`, and read it with `world.backend.take`."
)
_WRITE_ERRORS = ("is read-only", "JAX arrays are immutable")
_WRITE_CURE = (
    " A rule may not write to an array that it did not make, since states and tables share them. "
    "Use `world.backend.set`, which returns a copy, and `x = x + 1` in place of `x += 1` or `out=`."
)


@contextmanager
def blaming(culprit: str) -> Iterator[None]:
    """Report whatever goes wrong inside as the fault of `culprit`."""
    try:
        yield
    except PluginError as error:
        raise PluginError(f"{culprit} is faulty: {error}") from error
    except Exception as error:
        # A scope may refuse its settings with an error of its own, but not with a failed lookup.
        if isinstance(error, ConfigError) and not isinstance(error, KeyError):
            raise
        cause = str(error).partition("\n")[0]
        raise PluginError(
            f"{culprit} failed when it was tried: {type(error).__name__}: "
            f"{cause.removesuffix('.')}.{_cure_for(error)}"
        ) from error


def _line_of(error: Exception) -> str:
    """Name the last line that ran outside gridscope and the array libraries."""
    for frame, line in [*traceback.walk_tb(error.__traceback__)][::-1]:
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package not in ("gridscope", "jax", "numpy", "equinox", "contextlib"):
            return f" See line {line} of {frame.f_code.co_filename}."
    return ""


def _cure_for(error: Exception) -> str:
    if kinds := [kind.__name__ for kind in type(error).__mro__ if kind.__name__ in _TRACER_ERRORS]:
        return (
            _line_of(error) + _TRACER_CURE + (_TABLE_CURE if kinds[0].startswith("Tracer") else "")
        )
    return _WRITE_CURE if any(words in str(error) for words in _WRITE_ERRORS) else ""


def naming_writers(fn: Callable[P, T], rules: Sequence[tuple[str, object]]) -> Callable[P, T]:
    """Return `fn`, which names the one of `rules` that makes a write that its trial did not."""

    def run(*arguments: P.args, **keywords: P.kwargs) -> T:
        try:
            return fn(*arguments, **keywords)
        except ValueError as error:
            if not str(error).endswith(_WRITE_ERRORS[0]):
                raise
            calls = [(frame.f_code, line) for frame, line in traceback.walk_tb(error.__traceback__)]
            lines = {id(code): f"line {n} of {code.co_filename}" for code, n in calls}
            found = {name: lines[id(_code(f))] for name, f in rules if id(_code(f)) in lines}
            place = next(iter(found.values()), lines[id(calls[-1][0])])
            raise PluginError(
                f"{' or '.join(found) or 'A rule'} wrote in place, at {place}.{_WRITE_CURE}"
            ) from error

    return run


def _code(fn: object) -> object:
    fn = getattr(fn, "func", fn)
    return getattr(fn if hasattr(fn, "__code__") else type(fn).__call__, "__code__", None)


def returning_array(fn: Callable[..., Array]) -> Callable[..., Array]:
    def checked(*arguments: object) -> Array:
        value = fn(*arguments)
        if getattr(getattr(value, "dtype", None), "kind", "") not in ("b", "i", "u", "f"):
            raise PluginError(
                f"it returned {value!r:.80}, but must return an array of numbers whose first "
                "axis is the agent."
            )
        return value

    return checked


def require_same_form(result: object, expected: Record, what: str) -> None:
    """Raise unless `result` has the type, fields, shapes and dtypes of `expected`."""
    if type(result) is not type(expected):
        raise PluginError(f"it returned {result!r:.60}, but must return the {what}.")
    # Most fields are the very ones that the rule was given, and need no walk.
    old, new = children(expected) or {}, children(result) or {}
    changed = [name for name in old if new[name] is not old[name]]
    found, wanted = (dict(named_leaves({n: own[n] for n in changed})) for own in (new, old))
    if found.keys() != wanted.keys():
        names = ", ".join(sorted(found.keys() ^ wanted.keys()))
        raise PluginError(f"it added or removed {names}, but the {what} must keep its fields.")
    for name, leaf in found.items():
        if leaf is not wanted[name] and form_of(leaf) != form_of(wanted[name]):
            raise PluginError(
                f"it made {name} {form_of(leaf)}, but it must stay {form_of(wanted[name])}."
            )


def form_of(leaf: Array) -> str:
    leaf = leaf if hasattr(leaf, "dtype") else np.asarray(leaf)
    return f"{narrowed(leaf.dtype)} of shape {tuple(leaf.shape)}"


def try_rules(strategy: Strategy, world: World, handlers: Sequence[Offer], example: State) -> None:
    scope, backend = strategy.scope, world.backend

    def probe(rule: Phase) -> None:
        def apply(state: State) -> None:
            require_same_form(rule(state, idle_for_rules(world.actions)), state, "state")

        backend.probe(apply, example)

    strategy.try_rules(world, example)
    if tick := scope.tick:
        with blaming(f"The tick of scope {scope.name!r}"):
            probe(lambda state, _: tick(world, state))
    if scope.terminated:
        with blaming(f"The termination of scope {scope.name!r}"):
            probe(lambda state, _: flag_ends(world, state, state, np.zeros(world.n_agents, bool)))
    if own_mask := scope.action_mask:
        with blaming(f"The action mask of scope {scope.name!r}"):
            mask = backend.probe(returning_array(lambda state: own_mask(world, state)), example)
            shape = world.n_agents, len(world.actions.valid_mask())
            named = world.n_agents, shape[1] - sum(world.actions.part_sizes)
            if mask.shape not in (shape, shape[1:], named, named[1:]) or mask.dtype.kind == "f":
                raise PluginError(
                    f"it returned {mask.dtype} of shape {mask.shape}, but must return booleans "
                    f"of shape {shape}: (agents, actions)."
                )
    for plugin, handler in handlers:
        with blaming(f"Handler {handler.name!r} of {plugin.package!r}"):
            if handler.on is None:
                probe(handler.fn)
            else:
                strategy.try_contact(world, handler, example)


def named_rules(
    scope: Scope[Any, Any],
    handlers: Sequence[Offer],
    terms: Mapping[str, Offer],
    features: Mapping[str, Offer],
) -> list[tuple[str, object]]:
    """Return each function of a scope and of its parts, with what to call it in an error."""
    rules = [(f"The `{name}` of scope {scope.name!r}", fn) for name, fn in vars(scope).items()]
    kinds = {"Handler": handlers, "Reward term": terms.values(), "Feature": features.values()}
    for kind, offers in kinds.items():
        for plugin, part in offers:
            rules += [
                (f"{kind} {part.name!r} of {plugin.package!r}", f) for f in vars(part).values()
            ]
    return [(name, fn) for name, fn in rules if callable(fn)]


def unreachable_rules(strategy: Strategy, handlers: Sequence[Offer]) -> list[str]:
    """Describe the author's rules that can never run, since their phase is left out."""
    scope = strategy.scope
    rules = [("The tick", "tick")] if scope.tick else []
    rules += [
        (f"Handler {handler.name!r}", strategy.phase_of(handler))
        for plugin, handler in handlers
        if plugin.source is not strategy.standard_plugin
    ]
    return [
        f"{rule} of scope {scope.name!r} never runs, since the scope's phases, {scope.phases}, "
        f"leave out {phase!r}. Add that phase, or remove the rule."
        for rule, phase in rules
        if phase not in scope.phases
    ]

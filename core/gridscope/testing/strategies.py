"""Hypothesis strategies. The checks do not need Hypothesis, so it is imported on first use."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from gridscope.engine.actions import DiscreteActions
from gridscope.engine.env import AnyEnv, Env
from gridscope.engine.limits import MAX_AGENTS, MAX_SIDE
from gridscope.engine.options import Option
from gridscope.errors import ConfigError
from gridscope.testing.episodes import copied, idle_actions
from gridscope.testing.maps import MapMaker
from gridscope.testing.subject import Subject

if TYPE_CHECKING:
    from hypothesis.strategies import DrawFn, SearchStrategy

T = TypeVar("T")


def seeds() -> SearchStrategy[int]:
    """Generate every integer that `env.reset` takes."""
    return _strategies().integers(0, 2**32 - 1)


def layouts(
    scope: str,
    *,
    n_agents: int | SearchStrategy[int] | None = None,
    max_side: int = 6,
    **make_arguments: object,
) -> SearchStrategy[list[str]]:
    """Generate lists of rows that `gs.make(scope, layout=rows, **make_arguments)` accepts.

    They use the scope's whole legend and mark a start for each agent. Some have a border and
    some have open edges. They shrink towards a small, bare floor.

    Args:
        n_agents: a number, or a strategy for it. By default, that of the default layout.
        max_side: the most rows and columns inside the border.
    """
    st = _strategies()
    if not isinstance(scope, str) or "/" in scope or {"layout", "layouts"} & make_arguments.keys():
        raise ConfigError(f"`layouts` takes a scope's name and no layout, but got {scope!r:.80}.")
    maker = MapMaker(Subject(scope, make_arguments))
    counts = n_agents
    if not isinstance(counts, st.SearchStrategy):
        count = Option("n_agents", None, kind=int, low=1, high=MAX_AGENTS).resolve(n_agents)
        counts = st.just(count or maker.n_agents)
    max_side = Option("max_side", 1, low=1, high=MAX_SIDE).resolve(max_side)

    def rows(draw: DrawFn) -> list[str] | None:
        def pick(options: Sequence[T]) -> T:
            return options[draw(st.integers(0, len(options) - 1))]

        return maker.draw(pick, draw(counts), max_side, complete=draw(st.booleans()))

    return st.composite(rows)().filter(bool)


def action_sequences(
    env: AnyEnv, *, min_size: int = 1, max_size: int | None = 50
) -> SearchStrategy[list[Any]]:
    """Generate lists of valid arguments for `env.step`, as NumPy arrays, for any action space.

    They shrink towards few steps in which the agents do nothing.
    """
    st = _strategies()
    if not isinstance(env, Env):
        raise ConfigError(f"`action_sequences` takes an env from gs.make, not {env!r:.80}.")
    min_size = Option("min_size", 0, low=0).resolve(min_size)
    if max_size is not None:
        max_size = Option("max_size", 0, low=min_size).resolve(max_size)
    form = env.world.actions
    if isinstance(form, DiscreteActions):
        idle = form.index(form.action_set.idle)
        one = st.sampled_from(sorted(range(len(form.names)), key=lambda number: number != idle))
        joint = st.tuples(*[one] * env.n_agents).map(lambda each: np.array(each, np.int32))
    else:
        joint = seeds().map(lambda n: copied(env.sample_actions(n)) if n else idle_actions(env))
    return st.lists(joint, min_size=min_size, max_size=max_size)


def _strategies() -> Any:
    try:
        from hypothesis import strategies
    except ImportError as error:
        raise ConfigError(
            "The strategies need Hypothesis. Install gridscope with its `testing` extra, or "
            "`pip install hypothesis`."
        ) from error
    return strategies

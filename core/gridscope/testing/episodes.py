"""What the checks play: episodes, generated layouts, and Hypothesis strategies for both.

The checks do not need Hypothesis, so it is imported on first use.
"""

from __future__ import annotations

import contextlib
import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from gridscope.arrays.tree import Array, named_leaves
from gridscope.engine.actions import ActionsLike, DiscreteActions
from gridscope.engine.config.options import Option
from gridscope.engine.env import AnyEnv, Env
from gridscope.engine.limits import MAX_AGENTS
from gridscope.engine.results import Step
from gridscope.engine.state import State
from gridscope.errors import ConfigError
from gridscope.grid.map.layouts import MAX_SIDE
from gridscope.grid.scope import GridScope
from gridscope.grid.world import GridWorld
from gridscope.play.member import copied
from gridscope.testing.report import Mismatch, require_equal
from gridscope.testing.specimen import Functions, Specimen, seeded_globals

if TYPE_CHECKING:
    from hypothesis.strategies import DrawFn, SearchStrategy

T = TypeVar("T")

# The results of a reset or a step, by name.
Results: TypeAlias = dict[str, Any]

_TRIES_TO_GO_ON = 5
# What an array takes beside its values, with a share of a step's other results.
_ARRAY_BYTES = 300

# Picks one of the options, the first being the simplest: at random, or as Hypothesis directs.
Pick: TypeAlias = Callable[[Sequence[Any]], Any]

FLOOR = " "


class Episode(NamedTuple):
    """A seed, and all agents' actions for each step. None stands for the idle actions.

    `kept` has the first results on NumPy, of steps that changed no argument. The checks share them.
    """

    seed: int
    actions: tuple[ActionsLike | None, ...]
    kept: tuple[Results, ...] = ()


def key_of(seed: int) -> Array:
    return np.array([0, seed], np.uint32)


def idle_actions(env: AnyEnv) -> ActionsLike:
    return copied(env.world.actions.idle())


def actions_of(episode: Episode, env: AnyEnv) -> Iterator[ActionsLike]:
    idle = idle_actions(env)
    return (copied(idle if actions is None else actions) for actions in episode.actions)


def spread(episode: Episode, count: int) -> set[int]:
    """Choose about `count` steps for slow work: spread evenly, with the first and the last two."""
    length = len(episode.actions)
    return {*range(length, 0, -max(1, length // count)), length - 1, 0, 1}


def frames(
    run: AnyEnv | Functions, episode: Episode, env: AnyEnv, kept: Sequence[Results] = ()
) -> Iterator[Results]:
    """Yield the result of the reset, then that of each step. Those `kept` are not played again."""
    kept = kept or [dict(zip(("state", "obs"), run.reset(key_of(episode.seed)), strict=True))]
    yield from kept
    state = kept[-1]["state"]
    for actions in itertools.islice(actions_of(episode, env), len(kept) - 1, None):
        result = run.step(state, actions)
        state = result.state
        yield result._asdict()


def on_numpy(specimen: Specimen, episode: Episode) -> Iterator[Results]:
    return frames(specimen.numpy, episode, specimen.numpy, episode.kept)


def guarded_step(env: AnyEnv, state: State, actions: ActionsLike, obs: object) -> Step[State]:
    """Take a step, and raise `Mismatch` if it changes its arguments or the last observation."""
    given: Results = {"state": copied(state), "actions": copied(actions), "obs": obs}
    before = {"state": state, "actions": actions, "obs": copied(obs)}
    result = env.step(given["state"], given["actions"])
    require_equal(before, given, ("before the step", "in the caller's array after it"))
    return result


def random_episode(env: AnyEnv, seed: int, limit: int, room: int, *, lasting: bool) -> Episode:
    """Play random actions until the episode ends, or for `limit` steps. Keep `room` bytes of it.

    Random play ends some episodes at once, so `lasting` avoids actions that end an agent's.
    """
    chosen: list[ActionsLike | None] = []
    kept: list[Results] = []

    def step(actions: ActionsLike | None) -> Step[State]:
        actions = idle_actions(env) if actions is None else actions
        if len(kept) == len(chosen):
            try:
                return guarded_step(env, kept[-1]["state"], actions, obs)
            except Mismatch:
                kept.clear()
        return env.step(state, copied(actions))

    # Whatever goes wrong here goes wrong again in the checks, which report it with its step.
    with contextlib.suppress(Exception), seeded_globals():
        state, obs = env.reset(key_of(seed))
        kept.append(copied({"state": state, "obs": obs}))
        most = room // sum(leaf.nbytes + _ARRAY_BYTES for _, leaf in named_leaves(kept[0]))
        # One step past the end shows that the next episode, or the finished state, is sound.
        is_over = False
        while len(chosen) < limit + is_over:
            chosen.append(None)
            for attempt in range(_TRIES_TO_GO_ON + 1):
                key = np.array([len(chosen) * (_TRIES_TO_GO_ON + 1) + attempt, seed], np.uint32)
                chosen[-1] = copied(env.sample_actions(key)) if attempt < _TRIES_TO_GO_ON else None
                result = step(chosen[-1])
                if not (lasting and np.any(result.info["terminated"] & ~state.terminated)):
                    break
            state, obs = result.state, result.obs
            if len(chosen) == len(kept) < most:
                kept.append(copied(result._asdict()))
            if result.done and not is_over:
                limit, is_over = len(chosen), True
    return Episode(seed, tuple(chosen), tuple(kept))


class MapMaker:
    """Draws layouts for the scope of `specimen`, whose id has no layout."""

    def __init__(self, specimen: Specimen) -> None:
        self._specimen = specimen
        catalog, config = specimen.configure()
        if not isinstance(catalog.scope, GridScope):
            raise ConfigError(f"Scope {config.scope!r} has no layouts to generate.")
        self.marks, self.n_agents = catalog.scope.spawn_marks, config.n_agents
        if not config.layouts:
            specimen = specimen.changed(layout=[self._marks_for(self.n_agents)])
        world = specimen.numpy.world
        assert isinstance(world, GridWorld)
        rows = world.config.layouts[0].rows
        self._objects = [char for char in world.legend if char != FLOOR and char not in self.marks]
        self._usual = [char for char in self._objects if char in "".join(rows)]
        edges = Counter(char for char in rows[0] + rows[-1] if char in self._objects)
        self._border = [char for char, _ in edges.most_common(1)] or self._objects[:1]

    def _marks_for(self, n_agents: int) -> str:
        # A scope without marks places its agents itself, and needs only room for them.
        if len(self.marks) <= 1:
            return (self.marks or FLOOR) * n_agents
        if n_agents > len(self.marks):
            raise ConfigError(f"The scope can mark {len(self.marks)} starts, not {n_agents}.")
        return self.marks[:n_agents]

    def draw(self, pick: Pick, n_agents: int, max_side: int, *, complete: bool) -> list[str] | None:
        """Return rows with a start for each agent, or None if the scope refuses what was drawn.

        A `complete` map has every kind of object that the default layout has.
        """
        rows = self._rows(pick, n_agents, max_side, complete, ["", *self._border])
        if self._accepts(rows):
            return rows
        # A scope that refuses maps mostly asks for its usual objects, inside a border.
        rows = self._rows(pick, n_agents, max_side, True, self._border or [""])
        return rows if self._accepts(rows) else None

    def _rows(
        self, pick: Pick, n_agents: int, max_side: int, complete: bool, borders: Sequence[str]
    ) -> list[str]:
        needed = [*self._marks_for(n_agents), *(self._usual if complete else ())]
        if n_agents > max_side**2:
            raise ConfigError(f"{n_agents} agents do not fit on {max_side}x{max_side} cells.")
        needed = needed[: max_side**2]
        # Twice the room leaves a complete map some floor to walk on.
        room = min(len(needed) * (2 if complete else 1), max_side**2)
        sides = range(1, max_side + 1)
        height, width = pick([(h, w) for h in sides for w in sides if h * w >= room])
        fillers = [FLOOR] * max(1, len(self._objects) * pick([4, 1])) + self._objects
        cells, free = [FLOOR] * (height * width), list(range(height * width))
        for char in needed:
            cells[free.pop(pick(range(len(free))))] = char
        for place in free:
            cells[place] = pick(fillers)
        rows = ["".join(cells[row * width : (row + 1) * width]) for row in range(height)]
        if border := pick(borders):
            edge = border * (width + 2)
            rows = [edge, *(border + row + border for row in rows), edge]
        return rows

    def _accepts(self, rows: Sequence[str]) -> bool:
        """Tell whether the scope takes the layout. One that crashes it is worth testing."""
        return not isinstance(self._specimen.changed(layout=list(rows)).build_error(), ConfigError)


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
    maker = MapMaker(Specimen(scope, make_arguments))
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

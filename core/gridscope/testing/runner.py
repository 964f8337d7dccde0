"""Run the checks on a scope's layouts, and report what they find."""

import contextlib
import dataclasses
import functools
import math
import random
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from gridscope.arrays.backend import is_installed
from gridscope.backends.executor import counted
from gridscope.engine.config.options import Option
from gridscope.errors import ConfigError, suggest
from gridscope.grid.scope import GridScope
from gridscope.testing.checks import BY_NAME, CheckSpec
from gridscope.testing.episodes import Episode, MapMaker, idle_actions, random_episode
from gridscope.testing.faults import Shrinker, actions_like, attempt
from gridscope.testing.parity import NotApplicable
from gridscope.testing.report import CheckError, Result
from gridscope.testing.specimen import Specimen, Target, specimen_of

_LONGEST_EPISODE, _LONGEST_REPLAY = 20_000, 10_000_000
_STEPS_ON_OTHER_LAYOUTS = {"named": 20, "generated": 200}
_TRIES_FOR_EACH_LAYOUT = 30
_GENERATED_SIDE = 6
# The bytes of results that are kept for the chosen layout, and for all the others together.
_ROOM = 2**28


def run_checks(
    id: Target,
    *,
    only: Iterable[str] | None = None,
    episodes: int = 2,
    generated_layouts: int = 1,
    seed: int = 0,
    **make_arguments: object,
) -> Iterator[Result]:
    """Yield each check's result as it finishes. One whose backend is missing is skipped.

    Args:
        id: as for `gs.make`; or an env; or a plugin's file, as "FILE.py" or "FILE.py:ID". A bare
            scope is also tried briefly on its other layouts, and on generated ones.
        only: names from `CHECKS`. By default, all.
        episodes: how many to play to their end.
        generated_layouts: how many to generate for a bare scope.
        seed: chooses the episodes and the generated layouts.
        make_arguments: passed to `gs.make`, such as `plugins=`, `layout=` or a scope's options.
    """
    return results_of(specimen_of(id, make_arguments), only, episodes, generated_layouts, seed)


def check(id: Target, **arguments: Any) -> list[Result]:
    """Like `run_checks`, but raise `CheckError` if any check fails."""
    __tracebackhide__ = True
    results = list(run_checks(id, **arguments))
    if failures := [result.failure for result in results if result.failure]:
        raise CheckError(failures)
    return results


def replay(
    check: str,
    id: Target,
    *,
    seed: int = 0,
    steps: int = 0,
    actions: Mapping[int, object] | None = None,
    **make_arguments: object,
) -> None:
    """Run one check on one episode, and raise `CheckError` if it fails.

    Args:
        check: a name from `CHECKS`.
        id: as for `run_checks`.
        seed: the seed of the episode's reset.
        steps: the episode's length. By default, up to the last of `actions`.
        actions: all agents' actions by step, from 1. In the other steps they do nothing.
        make_arguments: passed to `gs.make`.
    """
    __tracebackhide__ = True
    chosen = _checks_named([check])[check]
    specimen, actions = specimen_of(id, make_arguments), {} if actions is None else actions
    seed = Option("seed", 0, low=0, high=2**32 - 1).resolve(seed)
    last_step = Option("step", 0, low=0, high=_LONGEST_REPLAY)
    if not isinstance(actions, Mapping) or 0 in actions:
        raise ConfigError(f"`actions` must map steps, from 1, to actions, not {actions!r:.80}.")
    steps = max(map(last_step.resolve, [steps, *actions]))
    written = [actions.get(step) for step in range(1, steps + 1)]
    plan = [None if a is None else actions_like(idle_actions(specimen.numpy), a) for a in written]
    if fault := attempt(chosen, specimen, Episode(seed, tuple(plan))):
        raise CheckError([fault.failure(check)]) from fault.error


@dataclasses.dataclass
class _Case:
    """One layout, with the episodes that every check plays on it."""

    kind: str
    specimen: Specimen
    seeds: list[int]
    room: int

    @functools.cached_property
    def episodes(self) -> list[Episode]:
        if self.specimen.build_error():
            # Each check builds the env again, and reports why it cannot.
            return [Episode(0, ())]
        limit = _STEPS_ON_OTHER_LAYOUTS.get(self.kind, _LONGEST_EPISODE)
        room = self.room // len(self.seeds)
        return [
            random_episode(self.specimen.numpy, seed, limit, room, lasting=number % 2 == 0)
            for number, seed in enumerate(self.seeds)
        ]


def results_of(
    specimen: Specimen, only: Iterable[str] | None, episodes: int, generated_layouts: int, seed: int
) -> Iterator[Result]:
    """Wrong arguments are refused at once, and each check runs when its result is asked for."""
    episodes = Option("episodes", 1, low=1, high=100_000).resolve(episodes)
    n_generated = Option("generated_layouts", 0, low=0, high=100_000).resolve(generated_layouts)
    generator = random.Random(Option("seed", 0, low=0).resolve(seed))
    checks, shown = _checks_named(BY_NAME if only is None else only), set[str]()
    seeds = [generator.getrandbits(32) for _ in range(episodes)]
    with _warning_once(shown):
        # A mistake in the arguments is the caller's, and no finding about the scope.
        if isinstance(error := specimen.build_error(), ConfigError):
            raise error
        layouts = () if error else _other_layouts(specimen, n_generated, generator)
        others = [(kind, other, [generator.getrandbits(32)]) for kind, other in layouts]
    cases = [_Case("chosen", specimen, seeds, _ROOM)]
    cases += [_Case(*other, _ROOM // len(others)) for other in others]
    return (_warning_once(shown)(_result)(name, check, cases) for name, check in checks.items())


def _other_layouts(
    specimen: Specimen, n_generated: int, generator: random.Random
) -> Iterator[tuple[str, Specimen]]:
    is_bare = isinstance(specimen.id, str) and "/" not in specimen.id
    has_layout = any(specimen.arguments.get(name) is not None for name in ("layout", "layouts"))
    if has_layout or not is_bare or not isinstance(specimen.numpy.definition, GridScope):
        return
    maker = MapMaker(specimen)
    side = max(_GENERATED_SIDE, math.isqrt(3 * maker.n_agents) + 1)
    # A scope that builds its own map has no use for one of ours.
    for _ in range(0 if specimen.numpy.definition.generate else n_generated):
        for _ in range(_TRIES_FOR_EACH_LAYOUT):
            if rows := maker.draw(generator.choice, maker.n_agents, side, complete=True):
                yield "generated", specimen.changed(layout=rows)
                break
    for offer in specimen.configure()[0].layouts.own()[1:]:
        other = Specimen(f"{specimen.id}/{offer.part.name}", specimen.arguments, specimen.file)
        # The caller's settings need not suit every layout.
        has_settings = specimen.arguments.keys() - {"plugins"}
        if not (has_settings and isinstance(other.build_error(), ConfigError)):
            yield "named", other


def _checks_named(names: Iterable[str]) -> dict[str, CheckSpec]:
    names = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    for name in names:
        if not isinstance(name, str) or name not in BY_NAME:
            raise ConfigError(f"There is no check {name!r}. {suggest(name, BY_NAME)}")
    if not names:
        raise ConfigError(f"`only` names no check. {suggest('', BY_NAME)}")
    return {name: BY_NAME[name] for name in names}


def _result(name: str, check: CheckSpec, cases: list[_Case]) -> Result:
    if check.extra and not is_installed(check.extra):
        return Result(check=name, status="skipped", note=f"install the `{check.extra}` extra")
    cases = [case for case in cases if case.kind in check.layouts]
    steps = 0
    for case in cases:
        for episode in case.episodes if check.plays else [Episode(0, ())]:
            if fault := attempt(check, case.specimen, episode):
                if isinstance(fault.error, NotApplicable):
                    return Result(check=name, status="skipped", note=str(fault.error))
                # Without the kept results, it has the values that a replay will show.
                fault = attempt(check, case.specimen, fault.episode) or fault
                is_generated = case.kind == "generated"
                scope = cases[0].specimen.numpy.definition if is_generated else None
                marks = scope.spawn_marks if isinstance(scope, GridScope) else ""
                failure = Shrinker(check, fault, marks).shrink().failure(name, is_generated)
                return Result(check=name, status="failed", failure=failure)
            steps += len(episode.actions)
    note = f"{steps:,} steps on {counted(len(cases), 'layout')}" if check.plays else ""
    if check.plays and any(len(e.actions) == _LONGEST_EPISODE for e in cases[0].episodes):
        note += f"; episodes were cut off after {_LONGEST_EPISODE:,} steps"
    if check.remark:
        note = check.remark((case.specimen, each) for case in cases for each in case.episodes)
    return Result(check=name, status="passed", note=note)


@contextlib.contextmanager
def _warning_once(shown: set[str]) -> Iterator[None]:
    """Every check builds or plays the env again, and Python forgets what it has warned of."""
    show = warnings.showwarning

    def show_if_new(message: Warning | str, *place: Any) -> None:
        if str(message) not in shown:
            shown.add(str(message))
            show(message, *place)

    with warnings.catch_warnings():
        warnings.showwarning = show_if_new  # type: ignore[assignment]
        yield

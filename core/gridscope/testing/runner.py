"""Run the checks on a scope's layouts, and report what they find."""

import contextlib
import functools
import math
import random
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from gridscope.arrays.backend import is_installed
from gridscope.engine.config.options import Option
from gridscope.errors import ConfigError, suggest
from gridscope.grid.scope import GridScope
from gridscope.testing.checks import BY_NAME, Check
from gridscope.testing.episodes import Episode, MapMaker, idle_actions, random_episode
from gridscope.testing.faults import Shrinker, actions_like, attempt
from gridscope.testing.parity import NotApplicable
from gridscope.testing.report import CheckError, Result
from gridscope.testing.subject import Subject, Target, subject_of

_LONGEST_EPISODE, _LONGEST_REPLAY = 20_000, 10_000_000
_STEPS_ON_OTHER_LAYOUTS = {"named": 20, "generated": 200}
_TRIES_FOR_EACH_LAYOUT = 30
_GENERATED_SIDE = 6
# The bytes of results that are kept for the chosen layout, and for all the others together.
_ROOM = 2**28
_EPISODES = Option("episodes", 1, low=1, high=100_000)
_GENERATED_LAYOUTS = Option("generated_layouts", 0, low=0, high=100_000)
_KINDS = {
    "chosen": ("chosen",),
    "generated": ("chosen", "generated"),
    "all": ("chosen", "generated", "named"),
}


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
    return CheckPlan(subject_of(id, make_arguments), episodes, generated_layouts, seed).results(
        only
    )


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
    subject, actions = subject_of(id, make_arguments), {} if actions is None else actions
    seed = Option("seed", 0, low=0, high=2**32 - 1).resolve(seed)
    last_step = Option("step", 0, low=0, high=_LONGEST_REPLAY)
    if not isinstance(actions, Mapping) or 0 in actions:
        raise ConfigError(f"`actions` must map steps, from 1, to actions, not {actions!r:.80}.")
    steps = max(map(last_step.resolve, [steps, *actions]))
    written = [actions.get(step) for step in range(1, steps + 1)]
    plan = [None if a is None else actions_like(idle_actions(subject.numpy), a) for a in written]
    if fault := attempt(chosen, subject, Episode(seed, tuple(plan))):
        raise CheckError([fault.failure(check)]) from fault.error


class Case:
    """One layout, with the episodes that every check plays on it."""

    def __init__(self, kind: str, subject: Subject, seeds: list[int]) -> None:
        self.kind, self.subject, self._seeds = kind, subject, seeds
        self.spawn_marks, self.room = "", _ROOM

    @functools.cached_property
    def episodes(self) -> list[Episode]:
        if self.subject.build_error():
            # Each check builds the env again, and reports why it cannot.
            return [Episode(0, ())]
        limit = _STEPS_ON_OTHER_LAYOUTS.get(self.kind, _LONGEST_EPISODE)
        room = self.room // len(self._seeds)
        return [
            random_episode(self.subject.numpy, seed, limit, room, lasting=number % 2 == 0)
            for number, seed in enumerate(self._seeds)
        ]


class CheckPlan:
    """The layouts and episodes that one run of the checks covers."""

    def __init__(self, subject: Subject, episodes: int, generated_layouts: int, seed: int) -> None:
        self._subject, self._warnings = subject, set[str]()
        self._episodes = _EPISODES.resolve(episodes)
        self._generated = _GENERATED_LAYOUTS.resolve(generated_layouts)
        self._random = random.Random(Option("seed", 0, low=0).resolve(seed))

    def results(self, only: Iterable[str] | None) -> Iterator[Result]:
        checks = _checks_named(BY_NAME if only is None else only)
        with _warning_once(self._warnings):
            # A mistake in the arguments is the caller's, and no finding about the scope.
            if isinstance(error := self._subject.build_error(), ConfigError):
                raise error
            cases = [self._case("chosen", self._subject), *([] if error else self._other_cases())]
        for case in cases[1:]:
            case.room //= len(cases) - 1
        return (self._result(name, check, cases) for name, check in checks.items())

    def _result(self, name: str, check: Check, cases: list[Case]) -> Result:
        with _warning_once(self._warnings):
            return _result(name, check, cases)

    def _case(self, kind: str, subject: Subject) -> Case:
        count = self._episodes if kind == "chosen" else 1
        return Case(kind, subject, [self._random.getrandbits(32) for _ in range(count)])

    def _other_cases(self) -> Iterator[Case]:
        subject = self._subject
        is_bare = isinstance(subject.id, str) and "/" not in subject.id
        has_layout = any(subject.arguments.get(name) is not None for name in ("layout", "layouts"))
        if has_layout or not is_bare or not isinstance(subject.numpy.definition, GridScope):
            return
        maker = MapMaker(subject)
        side = max(_GENERATED_SIDE, math.isqrt(3 * maker.n_agents) + 1)
        # A scope that builds its own map has no use for one of ours.
        for _ in range(0 if subject.numpy.definition.generate else self._generated):
            drawn = (
                maker.draw(self._random.choice, maker.n_agents, side, complete=True)
                for _ in range(_TRIES_FOR_EACH_LAYOUT)
            )
            if rows := next(filter(None, drawn), None):
                case = self._case("generated", subject.changed(layout=rows))
                case.spawn_marks = maker.marks
                yield case
        for offer in subject.configure()[0].layouts.own()[1:]:
            other = Subject(f"{subject.id}/{offer.part.name}", subject.arguments, subject.file)
            # The caller's settings need not suit every layout.
            has_settings = subject.arguments.keys() - {"plugins"}
            if not (has_settings and isinstance(other.build_error(), ConfigError)):
                yield self._case("named", other)


def _checks_named(names: Iterable[str]) -> dict[str, Check]:
    names = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    for name in names:
        if not isinstance(name, str) or name not in BY_NAME:
            raise ConfigError(f"There is no check {name!r}. {suggest(name, BY_NAME)}")
    if not names:
        raise ConfigError(f"`only` names no check. {suggest('', BY_NAME)}")
    return {name: BY_NAME[name] for name in names}


def _result(name: str, check: Check, cases: list[Case]) -> Result:
    if check.extra and not is_installed(check.extra):
        return Result(check=name, status="skipped", note=f"install the `{check.extra}` extra")
    cases = [case for case in cases if case.kind in _KINDS[check.layouts]]
    steps = 0
    for case in cases:
        for episode in case.episodes if check.plays else [Episode(0, ())]:
            if fault := attempt(check, case.subject, episode):
                if isinstance(fault.error, NotApplicable):
                    return Result(check=name, status="skipped", note=str(fault.error))
                # Without the kept results, it has the values that a replay will show.
                fault = attempt(check, case.subject, fault.episode) or fault
                fault = Shrinker(check, fault, case.spawn_marks).shrink()
                failure = fault.failure(name, is_generated=case.kind == "generated")
                return Result(check=name, status="failed", failure=failure)
            steps += len(episode.actions)
    note = f"{steps:,} steps on {len(cases)} layout{'s' * (len(cases) > 1)}" if check.plays else ""
    if check.plays and any(len(e.actions) == _LONGEST_EPISODE for e in cases[0].episodes):
        note += f"; episodes were cut off after {_LONGEST_EPISODE:,} steps"
    if check.remark:
        note = check.remark((case.subject, each) for case in cases for each in case.episodes)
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

"""That an env means the same however it is run: the checks, and an env that compares itself."""

import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from gridscope.arrays.random import Seed, as_key
from gridscope.arrays.tree import tree_index, tree_stack
from gridscope.engine.actions import ActionsLike
from gridscope.engine.env import AnyEnv, Env
from gridscope.engine.results import Obs, Step
from gridscope.engine.state import State
from gridscope.errors import ConfigError, PluginError
from gridscope.play.member import copied
from gridscope.testing.episodes import (
    Episode,
    Results,
    actions_of,
    frames,
    key_of,
    on_numpy,
    spread,
)
from gridscope.testing.report import TOLERANCE, CheckError, failure_of, require_equal
from gridscope.testing.specimen import Functions, Specimen, Target, specimen_of

_EAGER_STEPS = 12
# For each backend beside NumPy: its check, and what a failure calls it.
_OTHERS = {"jax": ("backends", "on JAX"), "native": ("native", "on the native backend")}


class NotApplicable(Exception):
    """The scope is sound, but cannot be run in the way that a check needs."""


def backends(specimen: Specimen, episode: Episode) -> Iterator[None]:
    """NumPy and compiled JAX agree."""
    yield from _against_numpy(specimen, episode, "jax")


def native(specimen: Specimen, episode: Episode) -> Iterator[None]:
    """NumPy and the native backend agree."""
    try:
        yield from _against_numpy(specimen, episode, "native")
    except PluginError as error:
        if _is_the_compilers_refusal(error):
            raise NotApplicable(str(error)) from error
        raise


def _is_the_compilers_refusal(error: BaseException | None) -> bool:
    from gridscope.backends.native.compiler.kernel import require_supported

    while error:
        codes = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)]
        if require_supported.__code__ in codes:
            return True
        error = error.__context__
    return False


def _against_numpy(specimen: Specimen, episode: Episode, backend: str) -> Iterator[None]:
    compiled = frames(specimen.compiled(backend), episode, specimen.numpy)
    yield
    for frame, other in zip(on_numpy(specimen, episode), compiled, strict=True):
        _require_same(specimen, frame, other, backend)
        yield


def _require_same(specimen: Specimen, ours: Results, theirs: Results, backend: str) -> None:
    readings = specimen.compiled(backend).readings
    ours = ours | {name: read(ours["state"]) for name, read in specimen.readings.items()}
    theirs = theirs | {name: read(theirs["state"]) for name, read in readings.items()}
    require_equal(ours, theirs, ("on NumPy", _OTHERS[backend][1]), TOLERANCE)


def jit(specimen: Specimen, episode: Episode) -> Iterator[None]:
    """Eager and compiled JAX agree."""
    eager, jitted, sides = specimen.eager, specimen.jitted, ("when eager", "under jit")
    yield
    compiled = frames(jitted, episode, specimen.numpy)
    frame = next(compiled)
    require_equal(next(frames(eager, episode, specimen.numpy)), frame, sides, TOLERANCE)
    yield
    repeated = spread(episode, _EAGER_STEPS)
    for step, actions in enumerate(actions_of(episode, specimen.numpy), 1):
        state, frame = frame["state"], next(compiled)
        if step in repeated:
            require_equal(eager.step(state, actions)._asdict(), frame, sides, TOLERANCE)
        yield


def vmap(specimen: Specimen, episode: Episode) -> Iterator[None]:
    """An env in a batch runs as it does alone."""
    env, jitted, batched = specimen.numpy, specimen.jitted, specimen.batched
    yield
    # The episode runs between two others, so that anything that leaks across the batch shows.
    keys = np.stack([key_of((episode.seed + offset) % 2**32) for offset in (-1, 0, 1)])
    states, obs = batched.reset(keys)
    batch: Results = {"state": states, "obs": obs}
    plan = actions_of(episode, env)
    for step, alone in enumerate(frames(jitted, episode, env)):
        if step:
            around = [env.sample_actions(np.array([step, side], np.uint32)) for side in (0, 1)]
            actions = tree_stack([around[0], next(plan), around[1]])
            batch = batched.step(batch["state"], actions)._asdict()
        middle = tree_index(copied(batch), 1)
        require_equal(alone, middle, ("alone", "under vmap"), TOLERANCE)
        yield


def parity_env(
    id: Target, *, against: Sequence[str] = ("jax", "native"), **make_arguments: object
) -> AnyEnv:
    """Return a NumPy env that repeats each `reset` and `step` on the compiled backends.

    Use it in place of `gs.make` in a test of your own. A call raises `CheckError` if their results
    differ. Each such env compiles on its first call, so make it outside the test where you can.

    Args:
        id: as for `run_checks`.
        against: the backends to compare with NumPy.
        make_arguments: passed to `gs.make`.
    """
    names: list[Any] = list(against) if isinstance(against, list | tuple) else [against]
    if not names or not all(isinstance(name, str) and name in _OTHERS for name in names):
        raise ConfigError(f"`against` takes 'jax', 'native' or both, not {against!r:.80}.")
    return _ParityEnv(specimen_of(id, make_arguments), names)


class _ParityEnv(Env[Any, Any]):
    _specimen: Specimen
    _others: dict[str, Functions]

    def __init__(self, specimen: Specimen, backends: Sequence[str]) -> None:
        own = vars(specimen.numpy)
        others = {name: specimen.compiled(name) for name in backends}
        vars(self).update(own, _specimen=specimen, _others=others)

    def reset(self, seed: Seed, **choices: object) -> tuple[Any, Obs]:
        __tracebackhide__ = True
        state, obs = super().reset(seed, **choices)
        key = as_key(seed, self.world.backend)

        def again(run: Functions) -> Results:
            return dict(zip(("state", "obs"), run.reset(key, **choices), strict=True))

        self._compare(0, {"state": state, "obs": obs}, again)
        return state, obs

    def step(self, state: State, actions: ActionsLike) -> Step[Any]:
        __tracebackhide__ = True
        result = super().step(state, actions)
        given = self._read_step(state, actions)
        number = int(state.time) + 1
        self._compare(number, result._asdict(), lambda run: run.step(*given)._asdict())
        return result

    def _compare(self, step: int, ours: Results, again: Callable[[Functions], Results]) -> None:
        __tracebackhide__ = True
        for backend, run in self._others.items():
            try:
                _require_same(self._specimen, ours, again(run), backend)
            except Exception as error:
                raise CheckError([failure_of(_OTHERS[backend][0], step, error)]) from error

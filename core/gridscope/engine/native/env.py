"""The env that `gs.make(backend="native")` returns."""

import functools
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, Literal, TypeAlias

from gridscope.arrays.backend import Backend
from gridscope.arrays.random import Seed, as_key
from gridscope.arrays.tree import Array
from gridscope.backends.native.compiler import machine
from gridscope.backends.native.compiler.function import CheckFailed, CompiledFunction
from gridscope.backends.native.operations import BACKEND
from gridscope.engine.actions import ActionsLike
from gridscope.engine.config import checks_are_on
from gridscope.engine.env import AnyEnv, Env, pipeline_of
from gridscope.engine.pipeline import Pipeline
from gridscope.engine.results import Step
from gridscope.errors import ConfigError, suggest
from gridscope.typevars import StateT, WorldT

# Takes the env that is being traced, and returns a function of arrays for that one env.
Build: TypeAlias = Callable[[AnyEnv], Callable[..., Any]]

_MOST_ENVS_KEPT, _MOST_PROGRAMS_KEPT = 64, 128
_STAGES: dict[str, Callable[[str], str]] = {
    "generated": str,
    "optimised": machine.optimised_text,
    "assembly": machine.assembly,
}


class _Twin(Env[Any, Any]):
    """The same config on other arrays. Caches that are keyed by env must not confuse the two."""

    __eq__, __hash__ = object.__eq__, object.__hash__


class Programs:
    """What has been compiled for a config. All equal envs of a process share one.

    Attributes:
        traced: the env on the tracing backend.
        get: `get(make, *arguments)` returns `make(self, *arguments)`, computed once.
    """

    def __init__(self, pipeline: Pipeline) -> None:
        self.traced, self.entry = _Twin(pipeline), pipeline.entry
        self.get = functools.lru_cache(_MOST_PROGRAMS_KEPT)(lambda make, *rest: make(self, *rest))


_programs: OrderedDict[Hashable, Programs] = OrderedDict()
_programs_lock = threading.RLock()


def _programs_for(host: Pipeline, build: Callable[[Backend], Pipeline]) -> Programs:
    config = host.world.config
    key = config, tuple(map(id, config.plugins)), checks_are_on(config), host.world_id
    with _programs_lock:
        if key not in _programs:
            _programs[key] = Programs(build(BACKEND))
            if len(_programs) > _MOST_ENVS_KEPT:
                _programs.popitem(last=False)
        _programs.move_to_end(key)
        return _programs[key]


def _function(programs: Programs, build: Build) -> CompiledFunction:
    with pipeline_of(programs.traced).runtime.building():
        return CompiledFunction(programs.entry(build(programs.traced)))


def _step(env: AnyEnv) -> Callable[..., Any]:
    return pipeline_of(env).step


def _reset(env: AnyEnv) -> Callable[..., Any]:
    return env.reset


def _observe(env: AnyEnv) -> Callable[..., Any]:
    return pipeline_of(env).observe


class NativeEnv(Env[StateT, WorldT]):
    """An env on NumPy's arrays whose `reset`, `step` and `observe` run as machine code.

    Each is compiled when it is first called. Compiled code only reports that a check failed, so
    NumPy then takes the step again, and raises its own message.

    Attributes:
        host: the same env, uncompiled.
    """

    def __init__(self, pipeline: Pipeline, build: Callable[[Backend], Pipeline]) -> None:
        self.host: AnyEnv = _Twin(pipeline)
        self.programs = _programs_for(pipeline, build)
        super().__init__(pipeline)

    def reset(self, seed: Seed, **choices: object) -> tuple[StateT, Array]:
        # A choice may be a name or anything else, so only NumPy can read it.
        if not choices:
            try:
                return self.programs.get(_function, _reset)(as_key(seed, self.world.backend))
            except CheckFailed:
                pass
        return self.host.reset(seed, **choices)

    def step(self, state: StateT, actions: ActionsLike) -> Step[StateT]:
        given = self._pipeline.admit(state), self.world.actions.coerce(actions)
        try:
            return self.programs.get(_function, _step)(*given)
        except CheckFailed:
            pass
        return self.host.step(state, actions)

    def try_step(self, state: StateT, actions: ActionsLike) -> tuple[Step[StateT], Array]:
        return self._pipeline.runtime.flagged(self.step)(state, actions)

    def observe(self, state: StateT) -> Array:
        try:
            return self.programs.get(_function, _observe)(self._pipeline.admit(state))
        except CheckFailed:
            pass
        return self.host.observe(state)

    def compiled(self, build: Build, threads: int = 1) -> Callable[..., Any]:
        """Return `build(traced_env)` as machine code that maps it over a batch.

        The result takes and returns trees of NumPy arrays with a leading batch axis, and raises
        `CheckFailed` if a check fails. Equal `build`s are compiled once.
        """
        return functools.partial(self.programs.get(_function, build).over_batch, threads=threads)

    def step_code(self, stage: Literal["generated", "optimised", "assembly"] = "generated") -> str:
        """Return the code of `step`: LLVM's before or after optimising, or this processor's."""
        if not isinstance(stage, str) or stage not in _STAGES:
            raise ConfigError(f"There is no stage {stage!r:.80}. {suggest(stage, _STAGES)}")
        example = self.host.reset(0)[0], self.world.actions.idle()
        return _STAGES[stage](self.programs.get(_function, _step).kernel(*example).text)

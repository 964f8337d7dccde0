"""The env under test, on each backend."""

import contextlib
import functools
import operator
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple, TypeAlias

from gridscope.arrays.tree import Array, tree_stack
from gridscope.engine.actions import ActionsLike
from gridscope.engine.build import configure, make
from gridscope.engine.catalog import Catalog
from gridscope.engine.config import Config
from gridscope.engine.env import AnyEnv, Env
from gridscope.engine.results import Step
from gridscope.engine.state import State
from gridscope.errors import ConfigError
from gridscope.testing.files import plugin_file
from gridscope.testing.generators import seeded_globals

Target: TypeAlias = str | os.PathLike[str] | Config | AnyEnv
Readings: TypeAlias = Mapping[str, Callable[[State], Array]]


class Functions(NamedTuple):
    """One way to run an env. `readings` are the scope's other rules, which a step does not run."""

    reset: Callable[[Array], tuple[State, Array]]
    step: Callable[[State, ActionsLike], Step[State]]
    readings: Readings = MappingProxyType({})


class Subject:
    """The arguments of `gs.make`, and what they build. Each function is compiled once.

    Attributes:
        file: the file from which the last of its plugins was loaded, if one was.
    """

    def __init__(
        self, id: str | Config, arguments: Mapping[str, object], file: Path | None = None
    ) -> None:
        self.id, self.file = id, file
        self.arguments: dict[str, Any] = {
            name: value
            for name, value in arguments.items()
            if name != "backend" and not (name == "plugins" and not value)
        }

    def changed(self, **changes: object) -> "Subject":
        return Subject(self.id, self.arguments | changes, self.file)

    def build(self, backend: str = "numpy") -> AnyEnv:
        return make(self.id, backend=backend, **self.arguments)

    def configure(self) -> tuple[Catalog, Config]:
        given = {n: v for n, v in self.arguments.items() if n != "plugins" and v is not None}
        return configure(self.id, given, self.arguments.get("plugins", ()))

    def build_error(self) -> Exception | None:
        """Build the NumPy env, and return what that raises."""
        try:
            _ = self.numpy
        except Exception as error:
            return error
        return None

    @functools.cached_property
    def numpy(self) -> AnyEnv:
        with seeded_globals():
            return self.build()

    @functools.cached_property
    def readings(self) -> Readings:
        return self._readings(self.numpy)

    @functools.cached_property
    def eager(self) -> AnyEnv:
        with seeded_globals():
            return self.build("jax")

    @functools.cached_property
    def jitted(self) -> Functions:
        import jax

        readings = {name: jax.jit(read) for name, read in self._readings(self.eager).items()}
        return Functions(jax.jit(self.eager.reset), jax.jit(self.eager.step), readings)

    @functools.cached_property
    def batched(self) -> Functions:
        import jax

        return Functions(jax.jit(jax.vmap(self.jitted.reset)), jax.jit(jax.vmap(self.jitted.step)))

    @functools.cached_property
    def native(self) -> Functions:
        from gridscope.engine.native.env import NativeEnv

        with seeded_globals():
            env = self.build("native")
        assert isinstance(env, NativeEnv)

        def as_in_a_batch(name: str) -> Callable[[State], Array]:
            """The env itself reads these on NumPy. Only batches have them compiled."""
            read = env.compiled(operator.attrgetter(name))
            return lambda state: read(tree_stack([state]))[0]

        compiled = {name: as_in_a_batch(name) for name in _own_readings(env)}
        return Functions(env.reset, env.step, {**self._readings(env), **compiled})

    def _readings(self, env: AnyEnv) -> Readings:
        readings = {name: getattr(env, name) for name in _own_readings(env)}
        if getattr(env.definition, "decals", None) and "pixels" not in env.config.features:
            # A scope may refuse other features than its own under some options.
            with contextlib.suppress(ConfigError):
                readings["pixels"] = make(env.config, features=["pixels"]).observe
        return readings


def _own_readings(env: AnyEnv) -> list[str]:
    return [name for name in ("action_mask", "global_state") if getattr(env.definition, name)]


def subjects_of(target: Target, arguments: Mapping[str, object]) -> list[Subject]:
    """Return what there is to check: one subject, or one for each scope of a file."""
    if not (file := plugin_file(target)):
        if not isinstance(target, str | Config | Mapping | Env):
            raise ConfigError(
                f"Name what to check by an id, an env or a .py file, not {target!r:.80}."
            )
        return [Subject(target.config if isinstance(target, Env) else target, arguments)]
    given = arguments.get("plugins", ())
    plugins = [*(given if isinstance(given, list | tuple) else [given]), file.module]
    return [Subject(id, {**arguments, "plugins": plugins}, file.path) for id in file.ids]


def subject_of(target: Target, arguments: Mapping[str, object]) -> Subject:
    first, *others = subjects_of(target, arguments)
    if others:
        raise ConfigError(
            f"{target} offers several scopes. Name one after a colon, as in {target}:{first.id}."
        )
    return first

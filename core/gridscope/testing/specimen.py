"""The env under test on each backend, from a package or from a plugin in one Python file."""

import contextlib
import functools
import importlib.util
import os
import random
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import MappingProxyType, ModuleType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gridscope.arrays.tree import Array
from gridscope.engine.actions import ActionsLike
from gridscope.engine.build import configure, make
from gridscope.engine.config import Config
from gridscope.engine.env import AnyEnv, Env, Method, config_as_made, executor_of
from gridscope.engine.plugins.catalog import Catalog
from gridscope.engine.plugins.registry import register
from gridscope.engine.results import Step
from gridscope.engine.state import State
from gridscope.errors import ConfigError, PluginError
from gridscope.testing.report import origin

_TARGET = re.compile(r"(?P<path>.+\.py)(:(?P<id>.+))?", re.IGNORECASE)

Target: TypeAlias = str | os.PathLike[str] | Config | AnyEnv
Readings: TypeAlias = Mapping[str, Callable[[State], Array]]


@contextlib.contextmanager
def seeded_globals(seed: int = 0) -> Iterator[None]:
    """Seed the global generators for a while, so that a rule that uses them fails repeatably."""
    numpy_state, python_state = np.random.get_state(), random.getstate()
    np.random.seed(seed)
    random.seed(seed)
    try:
        yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)


class Functions(NamedTuple):
    """One way to run an env. `readings` are the scope's other rules, which a step does not run."""

    reset: Callable[..., tuple[State, Array]]
    step: Callable[[State, ActionsLike], Step[State]]
    readings: Readings = MappingProxyType({})


class Specimen:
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

    def changed(self, **changes: object) -> "Specimen":
        return Specimen(self.id, self.arguments | changes, self.file)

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
        compiled = jax.jit(self.eager.reset)

        def reset(key: Array, **choices: object) -> tuple[State, Array]:
            # A choice may be a name, which jit cannot take.
            return (self.eager.reset if choices else compiled)(key, **choices)

        return Functions(reset, jax.jit(self.eager.step), readings)

    @functools.cached_property
    def batched(self) -> Functions:
        import jax

        return Functions(jax.jit(jax.vmap(self.jitted.reset)), jax.jit(jax.vmap(self.jitted.step)))

    @functools.cached_property
    def native(self) -> Functions:
        with seeded_globals():
            env = self.build("native")

        def as_in_a_batch(name: str) -> Callable[[State], Array]:
            """The env itself reads these on NumPy. Only batches have them compiled."""
            return executor_of(env).method(Method(getattr(Env, name)))

        compiled = {name: as_in_a_batch(name) for name in _own_readings(env)}
        return Functions(env.reset, env.step, {**self._readings(env), **compiled})

    def compiled(self, backend: str) -> Functions:
        return self.jitted if backend == "jax" else self.native

    def _readings(self, env: AnyEnv) -> Readings:
        readings = {name: getattr(env, name) for name in _own_readings(env)}
        if getattr(env.definition, "decals", None) and "pixels" not in env.config.feature_names:
            # A scope may refuse other features than its own under some options.
            with contextlib.suppress(ConfigError):
                readings["pixels"] = make(env.config, features=["pixels"]).observe
        return readings


def _own_readings(env: AnyEnv) -> list[str]:
    return [name for name in ("action_mask", "global_state") if getattr(env.definition, name)]


def specimens_of(target: Target, arguments: Mapping[str, object]) -> list[Specimen]:
    """Return what there is to check: one specimen, or one for each scope of `FILE.py`."""
    text = os.fspath(target) if isinstance(target, os.PathLike) else target
    if not (isinstance(text, str) and (match := _TARGET.fullmatch(text))):
        if not isinstance(target, str | Config | Mapping | Env):
            raise ConfigError(
                f"Name what to check by an id, an env or a .py file, not {target!r:.80}."
            )
        return [Specimen(config_as_made(target) if isinstance(target, Env) else target, arguments)]
    path = Path(os.path.abspath(os.path.expanduser(match["path"])))
    plugin = register(module := load_file(path), path.name)
    try:
        ids = [match["id"]] if match["id"] else [s.name for s in plugin.call("gridscope_scopes")]
    except Exception as error:
        raise _failed(path, "failed while offering its scopes", error) from error
    if not ids:
        raise ConfigError(
            f"{path.name} offers no scope. If it extends another, name what to check after a "
            f"colon, as in {path.name}:SCOPE/LAYOUT."
        )
    given = arguments.get("plugins", ())
    plugins = [*(given if isinstance(given, list | tuple) else [given]), module]
    return [Specimen(id, {**arguments, "plugins": plugins}, path) for id in ids]


def specimen_of(target: Target, arguments: Mapping[str, object]) -> Specimen:
    first, *others = specimens_of(target, arguments)
    if others:
        raise ConfigError(
            f"{target} offers several scopes. Name one after a colon, as in {target}:{first.id}."
        )
    return first


def load_file(path: Path) -> ModuleType:
    """Run a user's Python file as a module."""
    if not os.path.isfile(path):
        raise ConfigError(f"There is no file {path}. Check the path.")
    # The suffix stays in the name, so that a file such as random.py displaces no other module.
    spec = importlib.util.spec_from_file_location(re.sub(r"\W", "_", path.name), path)
    if spec is None:
        raise ConfigError(f"{path.name} is not a Python file. Its name must end in .py.")
    # States pickle by their class's module, and the file may import those beside it.
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    if is_added := str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    try:
        # Cached bytecode would miss an edit made within the same second.
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        raise _failed(path, "cannot be imported", error) from error
    finally:
        if is_added:
            sys.path.remove(str(path.parent))
    return module


def _failed(path: Path, what: str, error: BaseException) -> PluginError:
    return PluginError(f"{path.name} {what}. {type(error).__name__}: {error}{origin(error)}")

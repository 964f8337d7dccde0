"""The env under test, on either backend."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from gridscope.engine.build import configure, make
from gridscope.engine.catalog import Catalog
from gridscope.engine.config import Config
from gridscope.engine.env import Env
from gridscope.testing.generators import seeded_globals


class Functions(NamedTuple):
    """One way to run an env."""

    reset: Callable[..., Any]
    step: Callable[..., Any]


class Subject:
    """The arguments of `gs.make`, and what they build. Each function is compiled once."""

    def __init__(self, id: str | Config | Env, arguments: Mapping[str, Any]) -> None:
        self.id = id.config if isinstance(id, Env) else id
        self.arguments = {
            name: value
            for name, value in arguments.items()
            if name != "backend" and not (name == "plugins" and not value)
        }

    def changed(self, **changes: Any) -> "Subject":
        return Subject(self.id, self.arguments | changes)

    def build(self, backend: str = "numpy") -> Env:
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
    def numpy(self) -> Env:
        with seeded_globals():
            return self.build()

    @functools.cached_property
    def eager(self) -> Env:
        with seeded_globals():
            return self.build("jax")

    @functools.cached_property
    def jitted(self) -> Functions:
        import jax

        return Functions(jax.jit(self.eager.reset), jax.jit(self.eager.step))

    @functools.cached_property
    def batched(self) -> Functions:
        import jax

        return Functions(*(jax.jit(jax.vmap(fn)) for fn in self.jitted))

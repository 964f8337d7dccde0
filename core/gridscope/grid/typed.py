"""The engine's public names as type checkers see them: for a grid, unless told otherwise.

Nothing imports this at run time.
"""

from collections.abc import Callable
from typing import ParamSpec, Protocol

from typing_extensions import TypeVar

from gridscope.engine import build, parts
from gridscope.engine.env import AnyEnv, Env
from gridscope.engine.world import World
from gridscope.grid.state import GridStateT
from gridscope.grid.world import GridWorld

P = ParamSpec("P")
GridWorldT = TypeVar("GridWorldT", bound=World, default=GridWorld)


class Maker(Protocol[P]):
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Env[GridStateT, GridWorldT]: ...


def _assuming_a_grid(make: Callable[P, AnyEnv]) -> Maker[P]:
    return make


make = _assuming_a_grid(build.make)


class FeatureExtractor(parts.FeatureExtractor[GridStateT]): ...


class RewardTerm(parts.RewardTerm[GridStateT]): ...

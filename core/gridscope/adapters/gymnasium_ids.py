"""Find specs that Gymnasium's registry lacks. `import gridscope` loads this, so it stays light."""

import copy
import dataclasses
import sys
from types import FrameType, ModuleType
from typing import Any

import wrapt

from gridscope.engine.plugins.catalog import translation

ENTRY_POINTS = {"entry_point": "gridscope.gym:make", "vector_entry_point": "gridscope.gym:make_vec"}
_REGISTRATION = "gymnasium.envs.registration"


def is_in_gymnasium(frame: FrameType | None, function: str) -> bool:
    place = frame and (frame.f_globals.get("__name__"), frame.f_code.co_name)
    return place == (_REGISTRATION, function)


def without_id(spec: Any) -> Any:
    """Gymnasium passes `id` itself when it vectorises, so a spec must not have that keyword."""
    maker = spec.entry_point
    name = f"{maker.__module__}:{maker.__name__}" if hasattr(maker, "__name__") else str(maker)
    is_ours = name.startswith(("gridscope:", "gridscope.")) and name.endswith(":gymnasium_env")
    if not is_ours or "id" not in spec.kwargs or spec.vector_entry_point:
        return spec
    kwargs = {"config" if name == "id" else name: value for name, value in spec.kwargs.items()}
    return dataclasses.replace(spec, entry_point=ENTRY_POINTS["entry_point"], kwargs=kwargs)


class _Registry(wrapt.ObjectProxy):
    """Published ids are too many to register, so each is translated when it is asked for."""

    def get(self, id: Any, default: object = None) -> Any:
        spec = self.__wrapped__.get(id)
        if spec is not None:
            is_for_batch = is_in_gymnasium(sys._getframe(1).f_back, "make_vec")  # noqa: SLF001
            return without_id(spec) if is_for_batch else spec
        namespace, _, name = str(id).partition("/")
        if namespace != "gridscope" or not translation(name, {}):
            return default
        return our_spec(id, name)

    def __copy__(self) -> object:
        return self.copy()

    def __deepcopy__(self, memo: Any) -> object:
        return copy.deepcopy(self.__wrapped__, memo)

    def __reduce_ex__(self, protocol: object) -> tuple[object, ...]:
        return dict, (self.__wrapped__,)


def our_spec(id: str, config: str) -> Any:
    # The checker that Gymnasium adds would warn of a team's list of rewards.
    make = sys.modules[_REGISTRATION].EnvSpec
    return make(id, kwargs={"config": config}, disable_env_checker=True, **ENTRY_POINTS)


@wrapt.when_imported("gymnasium")
def _(gymnasium: ModuleType) -> None:
    registration = gymnasium.envs.registration
    vars(registration)["registry"] = _Registry(registration.registry)

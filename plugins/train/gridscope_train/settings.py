"""The settings of a run. The command's flags are made from this class."""

import dataclasses
import numbers
import os
from collections.abc import Mapping
from typing import Any

import gridscope as gs

AnyEnv = gs.Env[Any, Any]

USUAL_SHAPING = "shaping"
CRITICS = ("independent", "centralised")
_KIND_NAMES = {int: "a whole number", float: "a number", bool: "True or False", str: "text"}
_ACCEPTED = {int: numbers.Integral, float: numbers.Real, bool: bool, str: str}


def _setting(default: object, meaning: str, low: float = 0, high: float = 1) -> Any:
    return dataclasses.field(default=default, metadata={"help": meaning, "range": (low, high)})


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """All that decides a run's result, besides the env. `gridscope train --help` explains each."""

    seed: int = _setting(0, "Fixes the weights, the episodes and the actions.", 0, 2**32 - 1)
    steps: int = _setting(3_000_000, "Env steps for each seed.", 1, 10**12)
    critic: str = _setting("independent", "independent, or centralised on the global state.")
    recurrent: bool = _setting(False, "Give the policy a memory.")
    partner: str = _setting("", "A fixed policy for all seats but the learner's.")
    seat: int = _setting(0, "The learner's seat beside a partner.", 0, 2**16)
    n_envs: int = _setting(64, "Envs played side by side.", 1, 2**16)
    horizon: int = _setting(100, "Steps in each env between updates.", 1, 2**16)
    epochs: int = _setting(4, "Passes over each batch.", 1, 1000)
    minibatches: int = _setting(8, "Gradient steps in each pass.", 1, 2**16)
    width: int = _setting(64, "Units in each hidden layer, and in the memory.", 1, 4096)
    learning_rate: float = _setting(1e-3, "At the start. It falls to 0.", 0, 10)
    discount: float = _setting(0.99, "Gamma.")
    trace_decay: float = _setting(0.95, "Lambda of the advantage estimate.")
    clip: float = _setting(0.2, "How far an action's probability may move in one update.", 0, 1000)
    value_weight: float = _setting(0.5, "The weight of the value loss.", 0, 1000)
    entropy_weight: float = _setting(0.08, "At the start. It falls to 0.", 0, 1000)
    shaping: str = _setting(USUAL_SHAPING, "The terms of weight 0 to learn from, with commas.")
    shaping_fraction: float = _setting(
        0.7, "The part of the run over which shaping falls to 0.", 0, 1000
    )
    shaping_share: float = _setting(
        1.0,
        "The others' part of an agent's shaping. 0 unless the scope is cooperative.",
    )

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            object.__setattr__(self, field.name, _checked(field, getattr(self, field.name)))
        if self.critic not in CRITICS:
            raise gs.ConfigError(
                f"There is no critic {self.critic!r:.80}. {gs.suggest(self.critic, CRITICS)}"
            )
        if self.seat and not self.partner:
            raise gs.ConfigError("--seat needs --partner. Without one, the learner has every seat.")
        if self.minibatches > self.n_sequences:
            limit = "--n-envs, with --recurrent" if self.recurrent else "--n-envs times --horizon"
            raise gs.ConfigError(f"--minibatches must not be more than {limit}.")

    @property
    def shaping_terms(self) -> list[str]:
        return [name.strip() for name in self.shaping.split(",") if name.strip()]

    @property
    def steps_per_update(self) -> int:
        return self.n_envs * self.horizon

    @property
    def n_updates(self) -> int:
        return -(-self.steps // self.steps_per_update)

    @property
    def n_sequences(self) -> int:
        """How many pieces a batch is shuffled in. A memory needs each env's steps in order."""
        return self.n_envs if self.recurrent else self.steps_per_update

    def changed(self, changes: Mapping[str, object]) -> "Settings":
        for name in changes:
            if name not in vars(self):
                raise gs.ConfigError(
                    f"There is no setting {name!r:.80}. {gs.suggest(name, vars(self))}"
                )
        return Settings(**{**vars(self), **changes})


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _checked(field: "dataclasses.Field[Any]", value: Any) -> object:
    kind: type = type(field.default)
    low, high = field.metadata["range"]
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(value, _ACCEPTED[kind]) or isinstance(value, bool) != (kind is bool):
        raise gs.ConfigError(f"{flag(field.name)} must be {_KIND_NAMES[kind]}, not {value!r:.80}.")
    if kind in (int, float) and not low <= value <= high:
        raise gs.ConfigError(
            f"{flag(field.name)} must be at least {low} and at most {high:,}, not {value!r:.80}."
        )
    return kind(value)

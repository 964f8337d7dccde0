"""The settings of a run. The command's flags are made from this class."""

import dataclasses
import itertools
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
    partner: str = _setting(
        "", "A fixed policy for the other seats, or a folder of them. Repeat it for a pool."
    )
    seat: int | None = _setting(
        None, "The learner's seat beside a partner. By default each episode draws one.", 0, 2**16
    )
    snapshots: int = _setting(0, "Earlier policies to keep, evenly spaced from the start.", 0, 1000)
    devices: int = _setting(1, "Cores or GPUs that share each seed's envs. 0 is all.", 0, 4096)
    n_envs: int = _setting(64, "Envs played side by side.", 1, 2**16)
    horizon: int = _setting(100, "Steps in each env between updates.", 1, 2**16)
    epochs: int = _setting(2, "Passes over each batch. 4 with up to 8 minibatches.", 1, 1000)
    minibatches: int = _setting(16, "Gradient steps in each pass. 8 in a smaller batch.", 1, 2**16)
    width: int = _setting(64, "Units in each hidden layer, and in the memory.", 1, 4096)
    learning_rate: float = _setting(2e-3, "At the start. It falls to 0.", 0, 10)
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
        "The others' part of an agent's shaping. If the scope is not cooperative, 0 replaces the "
        "default.",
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
        if self.devices and (
            self.n_envs % self.devices or self.minibatches > self.n_sequences // self.devices
        ):
            raise gs.ConfigError(
                "--devices must divide --n-envs, and leave each device enough for --minibatches."
            )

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


def kind_of(field: "dataclasses.Field[Any]") -> type:
    return int if field.default is None else type(field.default)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def heads_of(env: AnyEnv) -> list[int]:
    """Return where the logits of each integer of an action begin, and then how many there are."""
    return [*itertools.accumulate([0, len(env.action_names), *env.world.actions.part_sizes])]


def require_numbered_actions(env: AnyEnv) -> None:
    from gymnasium.spaces import Discrete

    if not (isinstance(env.action_space, Discrete) or env.world.actions.part_sizes):
        raise gs.ConfigError(
            f"The trainer needs Discrete actions or an ActionSet, but {env.config.scope!r} has "
            f"{env.action_space!s:.200}. Train it with another library, through an adapter."
        )


def _checked(field: "dataclasses.Field[Any]", value: Any) -> object:
    if value is None is field.default:
        return None
    kind, (low, high) = kind_of(field), field.metadata["range"]
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(value, _ACCEPTED[kind]) or isinstance(value, bool) != (kind is bool):
        raise gs.ConfigError(f"{flag(field.name)} must be {_KIND_NAMES[kind]}, not {value!r:.80}.")
    if kind in (int, float) and not low <= value <= high:
        raise gs.ConfigError(
            f"{flag(field.name)} must be at least {low} and at most {high:,}, not {value!r:.80}."
        )
    return kind(value)

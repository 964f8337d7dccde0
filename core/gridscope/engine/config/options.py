"""A scope's own settings, and the checks on their values."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from gridscope.engine.config.frozen import freeze
from gridscope.errors import ConfigError, PluginError, suggest

_KIND_NAMES = {bool: "True or False", int: "a whole number", float: "a number", str: "text"}


@dataclass(frozen=True)
class Option:
    """A keyword that `gs.make` accepts for a scope. Rules read it in `world.options`.

    Args:
        kind: bool, int, float or str. By default, the type of `default`.
        choices: the values allowed.
        low: the least value allowed.
        high: the greatest value allowed.
        parse: checks a value and returns its stored form, in place of the checks above. It must
            return JSON-like data, accept what it returned, and raise `ValueError` on bad input.
        per_layout: layouts in one env may each set their own; see `GridWorld.per_layout`.
        observation_only: it does not affect the rules, so a state may move between envs that
            differ in it.
        start_only: it changes only how an episode starts, so a trained policy fits an env that
            differs in it. If its value can also override other options, give a function from the
            value to a dict of those.
        identity: for an option that points at outside data, gives the part of the stored value
            that tells which data it is, such as a hash. States and checkpoints then stay valid
            when the data moves.
        omit_default: leave it out of the config while it has its default, so that adding it to
            a published scope changes no stored config.
    """

    name: str
    default: object
    help: str = ""
    _: KW_ONLY
    kind: type | None = None
    choices: Sequence[object] | None = None
    low: float | None = None
    high: float | None = None
    parse: Callable[[Any], object] | None = None
    per_layout: bool = False
    observation_only: bool = False
    start_only: bool | Callable[[Any], Mapping[str, object]] = False
    identity: Callable[[Any], object] | None = None
    omit_default: bool = False

    def resolve(self, value: object) -> Any:
        """Return the stored form of `value`, or raise `ConfigError`."""
        try:
            return freeze(self.parse(value)) if self.parse else self._checked(freeze(value))
        except ValueError as error:
            reason = str(error).removesuffix(".")
            stop = "" if reason.endswith("?") else "."
            raise ConfigError(f"Invalid {self.name}: {reason}{stop}") from error

    def _checked(self, value: Any) -> Any:
        if value is None and self.default is None:
            return None
        kind = self.kind or type(self.default)
        if kind is float and type(value) is int and abs(value) < 2**1000:
            value = float(value)
        if kind in _KIND_NAMES and type(value) is not kind:
            raise ValueError(f"{value!r:.80} is not {_KIND_NAMES[kind]}")
        if type(value) is float and not math.isfinite(value):
            raise ValueError(f"{value} is not a finite number")
        if self.choices is not None and value not in self.choices:
            raise ValueError(f"{value!r:.80} is unknown. {suggest(value, map(str, self.choices))}")
        if (self.low, self.high) != (None, None) and not isinstance(value, int | float):
            raise ValueError(f"{value!r:.80} is not a number")
        if self.low is not None and value < self.low:
            raise ValueError(f"{value} is below the least allowed, {self.low}")
        if self.high is not None and value > self.high:
            raise ValueError(f"{value} is above the limit of {self.high}")
        return value


def as_options(options: object, owner: str) -> tuple[Option, ...]:
    listed = tuple(options) if isinstance(options, Iterable) else (options,)
    if not all(isinstance(option, Option) for option in listed):
        raise PluginError(
            f"`options` of {owner!r} must be a list of gs.Option, not {options!r:.80}."
        )
    return listed

"""Every error that gridscope raises on purpose."""

import difflib
from collections.abc import Iterable

_LONGEST_LISTING = 30


class GridscopeError(Exception):
    """The base of all gridscope's errors."""


class ConfigError(GridscopeError, ValueError):
    """An argument or option cannot be used."""


class LayoutError(ConfigError):
    """A layout cannot be read."""


class PluginError(GridscopeError):
    """A plugin, or a part that it offers, breaks its contract."""


class StepError(GridscopeError, ValueError):
    """An action or a state is invalid, or a check in the rules fired."""


class CheckpointError(GridscopeError):
    """A checkpoint, a recording or a trained policy's file cannot be written or read."""


class PluginWarning(UserWarning):
    """A plugin failed and is left out. The others still work."""


def suggest(name: object, known: Iterable[str]) -> str:
    """Return the cure for an unknown name: the nearest known one, and the choices."""
    if not isinstance(known, Iterable):
        raise ConfigError(f"The known names come second, as a list, not as {known!r:.80}.")
    names = sorted(map(str, known))
    if not names:
        return "There are none to choose from."
    by_lower_case = {each.lower(): each for each in names}
    nearest = difflib.get_close_matches(str(name)[:200].lower(), by_lower_case, n=1)
    guess = f"Did you mean {by_lower_case[nearest[0]]!r}? " if nearest else ""
    more = ", ..." if len(names) > _LONGEST_LISTING else ""
    return f"{guess}Choose from: {', '.join(names[:_LONGEST_LISTING])}{more}."

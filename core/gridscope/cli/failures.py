"""Tell errors that deserve one clear message from bugs that deserve a traceback."""

import logging
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from gridscope.errors import GridscopeError

# JAX wraps a failed check in the traceback of its callback, and Equinox adds advice below.
_FAILED_CHECK = re.compile(r"^\S*(?:_EquinoxRuntimeError|StepError): (.+)$", re.MULTILINE)


def message_of(error: Exception) -> str | None:
    """Return what to tell the user, or None if `error` is not one that they can cure."""
    if isinstance(error, GridscopeError):
        return str(error)
    if check := _FAILED_CHECK.search(str(error)):
        return check.group(1)
    if isinstance(error, MemoryError) or str(error).startswith("RESOURCE_EXHAUSTED"):
        return "There is not enough memory. Ask for fewer envs or steps."
    return None


@contextmanager
def quiet_callbacks() -> Iterator[None]:
    """JAX raises a failed check, but also logs it and raises it again at exit. Stop those two."""
    logger = logging.getLogger("jax._src.callback")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    except Exception:
        if tokens := getattr(sys.modules.get("jax._src.dispatch"), "runtime_tokens", None):
            tokens.clear()
        raise
    finally:
        logger.disabled = was_disabled

"""Learn before a long run whether its result will have a place, in memory or in a file."""

import contextlib
import math
import os
from pathlib import Path

from gridscope.arrays.tree import named_leaves
from gridscope.engine.files import located
from gridscope.errors import ConfigError

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def bytes_of(tree: object) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for _, leaf in named_leaves(tree))


def host_memory() -> float:
    """Return the bytes that this process may use, as far as the system tells."""
    limits = [math.inf]
    if hasattr(os, "sysconf"):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    with contextlib.suppress(OSError, ValueError):
        limits.append(int(_CONTAINER_LIMIT.read_text()))
    return min(limits)


def in_gib(n_bytes: float) -> str:
    return f"{n_bytes / 2**30:,.1f} GiB"


def require_writable(path: str | os.PathLike[str]) -> None:
    folder = located(path).parent
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise ConfigError(
            f"{path} cannot be written. Give a file in a folder that exists and is writable."
        )

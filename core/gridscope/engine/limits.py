"""Limits on input, well above real use, and on what a result may take in memory or in a file.

Past them gridscope refuses before it allocates, or before a long run starts.
"""

import contextlib
import math
import os
from pathlib import Path

from gridscope.arrays.tree import named_leaves
from gridscope.engine.files import located
from gridscope.errors import ConfigError

MAX_AGENTS = 4096
MAX_STEPS = 2**31 - 1
MAX_LAYOUTS = 100_000
MAX_NESTING = 32
MAX_OBSERVATION_VALUES = 2**28
MAX_PART_VALUES = 2**16
MAX_HEADER_BYTES = 2**28
MAX_SETTING_VALUES = 2**22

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

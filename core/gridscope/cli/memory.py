"""Refuse a batch that cannot fit, before anything is allocated."""

import os
from typing import Any

import numpy as np

from gridscope.arrays.tree import named_leaves
from gridscope.errors import ConfigError

# A step holds its input, its output and what lies between.
_COPIES = 3


def bytes_of(tree: Any) -> int:
    return sum(np.asarray(leaf).nbytes for _, leaf in named_leaves(tree))


def require_room(n_envs: int, one_env: Any, *, extra_bytes: int = 0) -> None:
    """`one_env` is a state with its observation, and `extra_bytes` is for each env too."""
    if not hasattr(os, "sysconf"):
        return
    total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    each = _COPIES * bytes_of(one_env) + extra_bytes
    if n_envs * each > total:
        raise ConfigError(
            f"{n_envs:,} envs need about {n_envs * each / 2**30:,.0f} GiB, but this machine has "
            f"{total / 2**30:,.0f} GiB. Use fewer than {total // each:,} in --envs."
        )

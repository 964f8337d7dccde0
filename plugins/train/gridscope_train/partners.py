"""A run's own copy of a trained partner, since the file that it was given may move or change."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import gridscope as gs
import numpy as np

from gridscope_train.settings import AnyEnv


class Copy(NamedTuple):
    file: gs.Array  # Its bytes.
    options: str  # What followed the path, such as ":deterministic=true".


def copy_of(env: AnyEnv, partner: str) -> Copy | None:
    """Return None if there is no partner, or if it is one that a plugin offers by name."""
    if not partner:
        return None
    gs.Team(env, partner)  # Its refusal names the path as it was given.
    name, _, options = partner.rpartition(":")
    if "=" not in options or os.path.exists(os.path.expanduser(partner)):
        name = partner
    path = Path(name).expanduser()
    if not (os.path.exists(path) and _is_trained(env, name)):
        return None
    file = path / "policy.npz" if path.is_dir() else path
    return Copy(np.frombuffer(file.read_bytes(), np.uint8), partner.removeprefix(name))


@contextlib.contextmanager
def playable(partner: str, copy: Copy | None) -> Iterator[str]:
    """Yield what to pass wherever the partner's policy goes."""
    if copy is None:
        yield partner
        return
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "partner.npz")
        path.write_bytes(np.asarray(copy.file).tobytes())
        yield f"{path}{copy.options}"


def _is_trained(env: AnyEnv, name: str) -> bool:
    """A plugin's policy wins over a folder of its name, and only a trained one takes `transfer`."""
    try:
        gs.Team(env, f"{name}:transfer=true")
    except gs.ConfigError:
        return False
    return True

"""The file of a trained policy: a NumPy `.npz` archive of arrays and a JSON header."""

import json
import math
import os
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from gridscope.arrays.tree import Array, tree_map
from gridscope.engine.config import Config
from gridscope.engine.env import AnyEnv, Env
from gridscope.engine.files import atomic_write
from gridscope.errors import CheckpointError, ConfigError
from gridscope.policies.trained.network import PolicyNetwork
from gridscope.policies.trained.origin import Origin

FORMAT, FORMAT_VERSION = "gridscope policy", 1
FILE_IN_A_RUN = "policy.npz"
MAX_POLICY_BYTES = 2**30
_TABLE = {"entry": np.int32, "is_one_hot": np.bool_, "value": np.float32, "span": np.float32}
# What zipfile, NumPy and the header's readers raise on bytes that are not what was written.
_SIGNS_OF_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, TokenError, EOFError, OSError, MemoryError, RuntimeError),
    *(ValueError, TypeError, LookupError, AttributeError, SyntaxError, OverflowError),
)


class TrainedPolicy:
    """A network, and the env that it was made for. `gridscope train` writes one.

    To play one, pass the path of its file wherever a policy goes. Use this class to look inside a
    file, or to write one from a trainer of your own.

    Args:
        env: the env that the network was trained on.
        network: it must have an output for each of the env's actions.
        notes: JSON-like data to keep in the file, such as the trainer's settings.

    Attributes:
        network: the network, in NumPy arrays.
        notes: as given.
    """

    def __init__(
        self, env: AnyEnv, network: PolicyNetwork, notes: Mapping[str, object] | None = None
    ) -> None:
        if not (isinstance(env, Env) and isinstance(network, PolicyNetwork)):
            raise ConfigError(
                "TrainedPolicy takes an env from gs.make and a gs.PolicyNetwork, not "
                f"{env!r:.80} and {network!r:.80}."
            )
        try:
            self._fill(Origin.of(env), network, {} if notes is None else notes)
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            raise ConfigError(f"This is not a policy for {env!r}: {error}.") from error

    def __repr__(self) -> str:
        kind = "recurrent" if self.network.memory_size else "feed-forward"
        return f"<TrainedPolicy for {self._origin.id}, {kind}>"

    @property
    def config(self) -> Config:
        """The env that it was made for. `gs.make(policy.config)` builds that env on NumPy."""
        return self._origin.config

    def check(self, env: AnyEnv, *, transfer: bool = False) -> None:
        """Raise a `ConfigError` unless `env` is the env that this policy was made for.

        The backend, the time limit and the rewards may differ. With `transfer`, so may the layout,
        the options and the number of agents, if the features and the actions keep their form.
        """
        if not isinstance(env, Env):
            raise ConfigError(f"check takes an env from gs.make, not {env!r:.80}.")
        origin, cure = self._origin, "Use the env that it was made for"
        faults = origin.misfits(env)
        if not faults and not transfer and (faults := origin.differences(env)):
            cure += ", or add ':transfer=true' to its path to play it here on purpose"
        if faults:
            raise ConfigError(
                f"The policy was made for {origin.id}, and does not fit this {Origin.of(env).id}: "
                f"{'; '.join(faults[:3])}. {cure}."
            )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the file, or `policy.npz` if `path` is a folder. A failure keeps the old one."""
        origin, target = self._origin, _located(path)
        header = {
            "format": FORMAT,
            "format_version": FORMAT_VERSION,
            "config": origin.config.to_dict() | {"backend": "numpy", "auto_reset": False},
            "rules_version": origin.rules_version,
            "observation_shape": origin.observation_shape,
            "action_names": origin.action_names,
            "notes": self.notes,
        }
        arrays = {name: getattr(self.network, name) for name in _TABLE} | self.network.weights
        arrays["header"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
        with atomic_write(target, CheckpointError) as file:
            np.savez(file, **arrays)  # type: ignore[arg-type]

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "TrainedPolicy":
        """Read a policy's file, or the one in a run's folder. Nothing in it is ever unpickled."""
        source, policy = _located(path), cls.__new__(cls)
        if not os.path.isfile(source):
            raise CheckpointError(
                f"There is no trained policy at {source}. Pass a folder or a {FILE_IN_A_RUN} that "
                "`gridscope train` wrote. For a run that has only a checkpoint, "
                "`gridscope train --resume --out FOLDER` writes one."
            )
        try:
            arrays = _read_arrays(source)
            header = _read_header(arrays.pop("header"), source)
            origin = Origin(
                Config.from_dict(header["config"]),
                header["rules_version"],
                tuple(header["observation_shape"]),
                tuple(header["action_names"]),
            )
            table = {name: arrays.pop(name) for name in _TABLE}
            cls._fill(policy, origin, PolicyNetwork(**table, weights=arrays), header["notes"])
        except _SIGNS_OF_DAMAGE as error:
            reason = f"it has no {error}" if isinstance(error, KeyError) else str(error)
            raise CheckpointError(
                f"{source} is damaged, or is not a trained policy: {reason:.200}. Copy it again, "
                f"or pass the {FILE_IN_A_RUN} that `gridscope train` wrote."
            ) from error
        return policy

    def _fill(self, origin: Origin, network: PolicyNetwork, notes: Mapping[str, object]) -> None:
        self._origin, self.notes = origin, json.loads(json.dumps({**notes}))
        self.network = tree_map(np.asarray, network)
        _check_network(self.network, origin)


def _located(path: str | os.PathLike[str]) -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise CheckpointError(f"{path!r:.80} is not the path of a trained policy or of a run.")
    path = os.path.expanduser(path)
    return Path(path, FILE_IN_A_RUN) if os.path.isdir(path) else Path(path)


def _read_arrays(path: Path) -> dict[str, Array]:
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_POLICY_BYTES:
            raise ValueError(f"it holds more than the limit of {MAX_POLICY_BYTES:,} bytes")
        if (member := archive.testzip()) is not None:
            raise ValueError(f"the checksum of {member} is wrong")
    with np.load(path, allow_pickle=False) as arrays:
        return dict(arrays)


def _read_header(text: Array, path: Path) -> dict[str, Any]:
    header = json.loads(text.tobytes())
    if header["format"] != FORMAT:
        raise ValueError(f"its format is {header['format']!r}")
    if header["format_version"] > FORMAT_VERSION:
        raise CheckpointError(
            f"{path} has format version {header['format_version']}, which is newer than the "
            f"{FORMAT_VERSION} that this gridscope reads. Upgrade gridscope."
        )
    return header


def _check_network(network: PolicyNetwork, origin: Origin) -> None:
    """Raise `ValueError` for whatever would make the forward pass fail or give NaN."""
    weights, memory = network.weights, network.memory_size
    n_inputs, first, second = map(len, (network.entry, weights["second"], weights["output"]))
    shapes: dict[str, tuple[int, ...]] = {
        "first": (n_inputs, first),
        "second": (first, second),
        "output": (second, len(origin.action_names)),
        **({"gate": (first, 2 * memory)} if memory else {}),
    }
    shapes |= {f"{name}_bias": shape[1:] for name, shape in shapes.items()}
    shapes |= {"recall": (memory, second)} if memory else {}
    if weights.keys() != shapes.keys():
        raise ValueError(f"its weights are {sorted(weights)}, and must be {sorted(shapes)}")
    for name, array in ({name: getattr(network, name) for name in _TABLE} | weights).items():
        dtype, shape = np.dtype(_TABLE.get(name, np.float32)), shapes.get(name, (n_inputs,))
        if (array.dtype, array.shape) != (dtype, shape):
            raise ValueError(
                f"{name} is {array.dtype} of shape {array.shape}, and must be {dtype} of shape "
                f"{shape}"
            )
        if not np.isfinite(array).all():
            raise ValueError(f"{name} holds values that are NaN or infinite")
    if np.any((network.entry < 0) | (network.entry >= math.prod(origin.observation_shape))):
        raise ValueError("an input reads past the end of the observation")
    if np.any(network.span <= 0):
        raise ValueError("a span is not positive")

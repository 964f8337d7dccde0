"""`gs.TrainedPolicy`: a network and the env that it was made for, in an `.npz` file."""

import json
import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from gridscope.arrays.tree import tree_map
from gridscope.engine.config import Config
from gridscope.engine.config.frozen import freeze
from gridscope.engine.env import AnyEnv, Env
from gridscope.errors import CheckpointError, ConfigError
from gridscope.files.archive import SIGNS_OF_DAMAGE, FilePath, Format
from gridscope.files.fit import Origin
from gridscope.files.network import TABLE, PolicyNetwork, check_network

FILE_IN_A_RUN = "policy.npz"
FORMAT = Format(
    "policy",
    1,
    f"pass the {FILE_IN_A_RUN} that `gridscope train` wrote",
    {"config": dict, "rules_version": int, "observation_shape": list, "action_names": list},
    max_bytes=2**30,
    is_npz=True,
)


class TrainedPolicy:
    """A network, and the env that it was made for. `gridscope train` writes one.

    To play one, pass the path of its file wherever a policy goes. Use this class to look inside a
    file, or to write one from a trainer of your own.

    Args:
        env: the env that the network was trained on.
        network: it must have an output for each entry of the env's action mask.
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

        The backend, the time limit, the rewards and how an episode starts may differ. With
        `transfer`, so may the layout, the other options and the number of agents, if the features
        and the actions keep their form.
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

    def save(self, path: FilePath) -> None:
        """Write the file, or `policy.npz` if `path` is a folder. A failure keeps the old one."""
        origin = self._origin
        header = {
            "config": origin.config.to_dict() | {"backend": "numpy", "auto_reset": False},
            "rules_version": origin.rules_version,
            "observation_shape": origin.observation_shape,
            "action_names": origin.action_names,
            **({"action_parts": origin.action_parts} if origin.action_parts else {}),
            "notes": self.notes,
        }
        arrays = {name: getattr(self.network, name) for name in TABLE} | self.network.weights
        FORMAT.write(_located(path), header, arrays)

    @classmethod
    def load(cls, path: FilePath) -> "TrainedPolicy":
        """Read a policy's file, or the one in a run's folder. Nothing in it is ever unpickled."""
        source, policy = _located(path), cls.__new__(cls)
        if not os.path.isfile(source):
            raise CheckpointError(
                f"There is no trained policy at {source}. Pass a folder or a {FILE_IN_A_RUN} that "
                "`gridscope train` wrote. For a run that has only a checkpoint, "
                "`gridscope train --resume --out FOLDER` writes one."
            )
        header, arrays = FORMAT.read(source)
        try:
            origin = Origin(
                Config.from_dict(header["config"]),
                header["rules_version"],
                freeze(header["observation_shape"]),
                tuple(header["action_names"]),
                tuple(header.get("action_parts", ())),
            )
            table = {name: arrays.pop(name) for name in TABLE}
            cls._fill(policy, origin, PolicyNetwork(**table, weights=arrays), header["notes"])
        except SIGNS_OF_DAMAGE as error:
            raise FORMAT.damaged(source, error) from error
        return policy

    def _fill(self, origin: Origin, network: PolicyNetwork, notes: Mapping[str, object]) -> None:
        self._origin, self.notes = origin, json.loads(json.dumps({**notes}))
        self.network = tree_map(np.asarray, network)
        n_outputs = len(origin.action_names) + sum(origin.action_parts)
        check_network(self.network, origin.n_entries, n_outputs)


def _located(path: FilePath) -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise CheckpointError(f"{path!r:.80} is not the path of a trained policy or of a run.")
    path = os.path.expanduser(path)
    return Path(path, FILE_IN_A_RUN) if os.path.isdir(path) else Path(path)

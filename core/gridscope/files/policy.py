"""A trained policy: its forward pass, the env that it was made for, and its `.npz` file.

The file holds arrays and a JSON header. Playing and training both run this forward pass.
"""

import json
import math
import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from gridscope.arrays.backend import backend_of
from gridscope.arrays.tree import Array, Record, tree_map
from gridscope.engine.build import make
from gridscope.engine.config import Config
from gridscope.engine.config.frozen import thaw
from gridscope.engine.config.options import Option
from gridscope.engine.env import AnyEnv, Env, pipeline_of
from gridscope.engine.files import atomic_write
from gridscope.engine.parts import Policy
from gridscope.engine.resolve import omitted_options
from gridscope.engine.world import World
from gridscope.errors import CheckpointError, ConfigError, suggest

# Finite, so that an entropy or a row with every action masked never becomes NaN.
_MASKED_LOGIT = np.float32(-1e9)
_LEAST_DRAW = np.float32(2**-25)

# These choose among the layouts, and change none of them.
_HARMLESS_OPTIONS = ("resample_layout", "layout_weights")
# A policy plays whatever these are.
_FREE_SETTINGS = ("backend", "auto_reset", "checks", "max_steps", "rewards", "plugins", "providers")
_MOST_LAYOUTS_TRIED, _STEPS_TRIED = 64, 128

FORMAT, FORMAT_VERSION = "gridscope policy", 1
FILE_IN_A_RUN = "policy.npz"
MAX_POLICY_BYTES = 2**30
_TABLE = {"entry": np.int32, "is_one_hot": np.bool_, "value": np.float32, "span": np.float32}
# What zipfile, NumPy and the header's readers raise on bytes that are not what was written.
_SIGNS_OF_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, TokenError, EOFError, OSError, MemoryError, RuntimeError),
    *(ValueError, TypeError, LookupError, AttributeError, SyntaxError, OverflowError),
)

_OPTIONS = {
    "deterministic": Option("deterministic", False, "Always take the likeliest action."),
    "transfer": Option("transfer", False, "Play in another layout, or under other options."),
}


class PolicyNetwork(Record):
    """A small network that all agents share. Each row of an array that it takes is one agent.

    It turns an observation into inputs, passes them through two ReLU layers, and gives a logit for
    each action. A recurrent network also keeps a memory, which the second layer reads.

    Attributes:
        entry: for each input, the place in the flattened observation that it reads.
        is_one_hot: whether the input is 1 when that entry equals `value`, and otherwise 0. If not,
            it is `(entry - value) / span`.
        value: see `is_one_hot`.
        span: see `is_one_hot`.
        weights: the matrices `first`, `second` and `output`, each with a bias such as
            `first_bias`. A recurrent network also has `gate`, `gate_bias` and `recall`.
    """

    entry: Array
    is_one_hot: Array
    value: Array
    span: Array
    weights: dict[str, Array]

    @property
    def memory_size(self) -> int:
        """How many numbers each agent remembers. It is 0 for a feed-forward network."""
        return len(self.weights["recall"]) if "recall" in self.weights else 0

    def encode(self, obs: Array) -> Array:
        """Turn observations of shape (rows, ...) into inputs of shape (rows, inputs)."""
        xp = backend_of(obs, self.entry).xp
        excess = xp.reshape(obs, (len(obs), -1))[:, self.entry].astype(np.float32) - self.value
        return xp.where(self.is_one_hot, excess == 0, excess / self.span)

    def embed(self, inputs: Array) -> Array:
        """Apply the first layer."""
        return _relu(self._layer("first", inputs))

    def gates(self, hidden: Array) -> tuple[Array, Array]:
        """Return `keep` and `write`, with which the next memory is `keep * memory + write`.

        Neither depends on the memory, so a trainer can compute them for all steps at once.
        """
        squashed = backend_of(hidden).xp.tanh(self._layer("gate", hidden))
        opening = (squashed[:, : self.memory_size] + 1) / 2
        return 1 - opening, opening * squashed[:, self.memory_size :]

    def head(self, hidden: Array, memory: Array) -> Array:
        """Apply the second layer and the output layer."""
        second = self._layer("second", hidden)
        if self.memory_size:
            second = second + memory @ self.weights["recall"]
        return self._layer("output", _relu(second))

    def step(self, inputs: Array, memory: Array) -> tuple[Array, Array]:
        """Return the outputs for one step's inputs, and the next memory. It starts as zeros."""
        hidden = self.embed(inputs)
        if self.memory_size:
            keep, write = self.gates(hidden)
            memory = keep * memory + write
        return self.head(hidden, memory), memory

    @staticmethod
    def masked(logits: Array, mask: Array) -> Array:
        """Take all chance away from the actions that `mask` forbids."""
        return backend_of(logits, mask).xp.where(mask, logits, _MASKED_LOGIT)

    @staticmethod
    def sample(world: World, logits: Array, key: Array) -> Array:
        """Draw an action from each row of logits, with the same random bits on every backend."""
        xp = world.xp
        draws = xp.maximum(world.random.uniform(key, logits.shape), _LEAST_DRAW)
        return xp.argmax(logits - xp.log(-xp.log(draws)), axis=-1).astype(np.int32)

    def _layer(self, name: str, values: Array) -> Array:
        return values @ self.weights[name] + self.weights[f"{name}_bias"]


def _relu(values: Array) -> Array:
    return backend_of(values).xp.where(values > 0, values, np.float32(0))


@dataclass(frozen=True)
class Origin:
    """What a policy's file says about its env. Reading it needs none of the env's plugins."""

    config: Config
    rules_version: int
    observation_shape: tuple[int, ...]
    action_names: tuple[str, ...]

    @classmethod
    def of(cls, env: AnyEnv) -> "Origin":
        shape = tuple(map(int, env.observation_space.shape or ()))
        return cls(env.config, env.definition.rules_version, shape, env.action_names)

    @property
    def id(self) -> str:
        layouts = self.config.layouts
        if len(layouts) > 1:
            return f"{self.config.scope} on {len(layouts)} layouts"
        return "/".join([self.config.scope, *(layout.name for layout in layouts)])

    def misfits(self, env: AnyEnv) -> list[str]:
        """Return the differences that change what the network's inputs or outputs mean."""
        found = Origin.of(env)
        facts = {
            "scope": (self.config.scope, env.config.scope),
            "features": (list(self.config.features), list(env.config.features)),
            "observation shape": (self.observation_shape, found.observation_shape),
            "actions": (list(self.action_names), list(found.action_names)),
        }
        return list(_differing(facts))

    def differences(self, env: AnyEnv) -> list[str]:
        """Return what makes `env` another game, though the network could play it."""
        facts = {
            "n_agents": (self.config.n_agents, env.n_agents),
            "handlers": (list(self.config.handlers), list(env.config.handlers)),
            "rules version": (self.rules_version, env.definition.rules_version),
        }
        found = list(_differing(facts))
        known: dict[tuple[str, ...], dict[int, dict[str, object]]] = {}
        for place, (_, rows, options) in enumerate(_games(self.config, env)):
            known.setdefault(rows, {})[place] = options
        places = []
        for name, rows, options in _games(env.config, env):
            if rows not in known:
                return [f"it never saw the map of the layout {name!r:.80}", *found]
            # An option that only one side has was added or removed by a release of the plugin.
            faults = {
                place: list(_differing({k: (old[k], options[k]) for k in old if k in options}))
                for place, old in known[rows].items()
            }
            places.append(min(faults, key=lambda place: len(faults[place])))
            if faults[places[-1]]:
                return [*found, *faults[places[-1]]]
        trained, given = ([each.rows for each in c.layouts] for c in (self.config, env.config))
        if found or trained == given:
            return found
        return self._other_sights(env, places)

    def _other_sights(self, env: AnyEnv, places: list[int]) -> list[str]:
        """Play each layout in `env` and among the training layouts, where it is at `places`.

        What a layout looks like can depend on its company, as when maps are padded to the largest.
        Only the features know whether it does.
        """
        ours = make(env, backend="numpy", auto_reset=False)
        free = {name: getattr(ours.config, name) for name in _FREE_SETTINGS}
        moved = {
            name: ours.config.options[name]
            for name, option in pipeline_of(env).strategy.options().items()
            if option.identity and name in ours.config.options
        }
        theirs = make(replace(self.config, options={**self.config.options, **moved}, **free))
        tried = range(0, len(places), math.ceil(len(places) / _MOST_LAYOUTS_TRIED))
        for index in tried:
            if not _look_alike(ours, index, theirs, places[index], _STEPS_TRIED // len(tried)):
                return [
                    f"the layout {env.config.layouts[index].name!r:.80} is observed otherwise here "
                    f"than among its {len(self.config.layouts)} training layouts (keep them all in "
                    "`layouts`, and choose with `layout_weights`)"
                ]
        return []


def _look_alike(ours: AnyEnv, index: int, theirs: AnyEnv, place: int, n_steps: int) -> bool:
    state, obs = ours.reset(0, layout_index=index)
    twin, twins_obs = theirs.reset(0, layout_index=place)
    generator = np.random.default_rng(0)
    for _ in range(n_steps):
        if not np.array_equal(obs, twins_obs):
            return False
        mask = ours.action_mask(state)
        actions = np.argmax(mask + generator.random(mask.shape), axis=-1)
        state, obs, *_ = ours.step(state, actions)
        twin, twins_obs, *_ = theirs.step(twin, actions)
    return True


def _games(config: Config, env: AnyEnv) -> Iterator[tuple[str, tuple[str, ...], dict[str, object]]]:
    """Yield each layout's name and rows, and the options that hold in it."""
    strategy, data = pipeline_of(env).strategy, config.to_dict()
    identities = {name: option.identity for name, option in strategy.options().items()}
    omitted = {name: thaw(value) for name, value in omitted_options(strategy).items()}
    for layout in data["layouts"] or [{"name": "", "rows": (), "defaults": {}}]:
        options = {
            name: identity(value) if (identity := identities.get(name)) else value
            for name, value in (omitted | data["options"] | layout["defaults"]).items()
            if name not in _HARMLESS_OPTIONS
        }
        yield layout["name"], tuple(layout["rows"]), options


def _differing(facts: Mapping[str, tuple[object, object]]) -> Iterator[str]:
    for name, (trained, given) in facts.items():
        if trained != given:
            yield f"it was trained with {name} {trained!r:.200}, and this env has {given!r:.200}"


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


def load_policy(path: str | os.PathLike[str], env: AnyEnv, options: Mapping[str, object]) -> Policy:
    """Read a policy's file, or a run's folder, to play in `env`."""
    for name in options.keys() - _OPTIONS.keys():
        raise ConfigError(f"A trained policy has no option {name!r}. {suggest(name, _OPTIONS)}")
    chosen = {name: one.resolve(options.get(name, one.default)) for name, one in _OPTIONS.items()}
    trained, world = TrainedPolicy.load(path), env.world
    try:
        trained.check(env, transfer=chosen["transfer"])
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None
    network = tree_map(world.backend.constant, trained.network)

    def act(obs: Array, mask: Array, key: Array, memory: Array) -> tuple[Array, Array]:
        logits, memory = network.step(network.encode(obs), memory)
        logits = network.masked(logits, mask)
        if chosen["deterministic"]:
            return world.xp.argmax(logits, axis=-1).astype(np.int32), memory
        return network.sample(world, logits, key), memory

    first = np.zeros((env.n_agents, network.memory_size), np.float32)
    if network.memory_size:
        return Policy("trained", act, help=repr(trained), memory=first)
    return Policy(
        "trained", lambda obs, mask, key: act(obs, mask, key, first)[0], help=repr(trained)
    )

"""A recording's file: a zip archive of a JSON header and NumPy arrays."""

import contextlib
import io
import itertools
import json
import os
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gridscope.arrays.tree import Array, named_leaves, tree_map
from gridscope.engine.env import AnyEnv
from gridscope.engine.files import atomic_write, interruptible
from gridscope.engine.limits import require_writable
from gridscope.errors import CheckpointError

FORMAT, FORMAT_VERSION = "gridscope recording", 1
MAX_BYTES = 2**32

_HEADER = "header.json"
_FIELDS = {"config": dict, "rules_version": int, "action_names": list, "policies": list}
# All that reading a damaged archive or array may raise.
_UNREADABLE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, OSError)


class Episodes(NamedTuple):
    """Each field but `actions` has an entry for each episode.

    Attributes:
        keys: what `env.reset` was given.
        follows: whether it began by the automatic reset of the one before, and not from its key.
        returns: each agent's summed rewards, by which a replay can tell that it has gone astray.
        actions: those of all the episodes, one after another.
    """

    keys: NDArray[np.uint32]
    follows: NDArray[np.bool_]
    lengths: NDArray[np.int64]
    returns: NDArray[np.float64]
    actions: Array


class Header(NamedTuple):
    config: dict[str, Any]
    rules_version: int
    action_names: list[str]
    policies: list[str]
    seed: int | None

    @classmethod
    def of(cls, env: AnyEnv, policies: Sequence[str], seed: object) -> "Header":
        number = int(seed) if isinstance(seed, int | np.integer) else None
        rules = env.definition.rules_version, list(env.action_names)
        return cls(env.config.to_dict(), *rules, list(policies), number)


@contextlib.contextmanager
def recording_to(
    path: str | os.PathLike[str] | None,
    env: AnyEnv,
    policies: Sequence[str],
    seed: object,
    *,
    ends_by_interrupt: bool = False,
) -> Iterator[list[Episodes] | None]:
    """Yield a list for what is played, and save it however the block ends.

    If the block raises, an earlier file stays, and a note on the error says where the play went.
    With `ends_by_interrupt`, Ctrl-C and its like are ordinary ways to finish, as in a game.
    """
    if path is None:
        yield None
        return
    require_writable(path)
    # The block may change the working directory.
    target = Path(path).expanduser().absolute()
    header = Header.of(env, policies, seed)
    tape: list[Episodes] = []
    with interruptible() as hold:
        try:
            yield tape
            hold()
        except BaseException as error:
            hold()
            is_whole = ends_by_interrupt and isinstance(error, KeyboardInterrupt)
            if tape:
                place = target if is_whole else _unused_name(target)
                try:
                    write(place, header, tape)
                    error.add_note(f"What was played until then is in {place}.")
                except CheckpointError as failure:
                    error.add_note(f"What was played until then is lost. {failure}")
            raise
        if tape:
            write(target, header, tape)


def _unused_name(path: Path) -> Path:
    others = (
        path.with_name(f"{path.stem}.unfinished-{n}{path.suffix}") for n in itertools.count(1)
    )
    return next(each for each in itertools.chain([path], others) if not os.path.exists(each))


def joined(tape: Sequence[Episodes]) -> Episodes:
    return tree_map(lambda *parts: np.concatenate(parts), *tape)


def write(path: str | os.PathLike[str], header: Header, tape: Sequence[Episodes]) -> None:
    episodes = joined(tape)
    opening = {"format": FORMAT, "format_version": FORMAT_VERSION}
    members = {_HEADER: json.dumps(opening | header._asdict()).encode()}
    for name, array in named_leaves(episodes._replace(actions=tree_map(_small, episodes.actions))):
        np.save(buffer := io.BytesIO(), array)
        members[f"{name}.npy"] = buffer.getvalue()
    _require_size(path, sum(map(len, members.values())))
    with atomic_write(path, CheckpointError) as file, zipfile.ZipFile(file, "w") as archive:
        for name, content in members.items():
            # A bare ZipInfo has no date, so the same episodes give the same bytes.
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)


def _small(array: np.ndarray) -> np.ndarray:
    narrow = array.astype(np.int8) if array.dtype.kind == "i" else array
    return narrow if np.array_equal(narrow, array) else array


def read(path: str | os.PathLike[str]) -> tuple[Header, dict[str, np.ndarray]]:
    """Return the header, and the arrays by name. The archive's checksums cover both."""
    try:
        file = Path(path).expanduser().open("rb")
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise CheckpointError(f"{path} cannot be read: {reason}. Check the path.") from error
    try:
        with file, zipfile.ZipFile(file) as archive:
            _require_size(path, sum(member.file_size for member in archive.infolist()))
            names = archive.namelist()
            header = _header(path, json.loads(archive.read(_HEADER)) if _HEADER in names else None)
            return header, {
                name.removesuffix(".npy"): np.load(io.BytesIO(archive.read(name)))
                for name in names
                if name.endswith(".npy")
            }
    except _UNREADABLE as error:
        raise CheckpointError(
            f"{path} is damaged, or is not a gridscope recording: {error}. Copy it again, or "
            "record it anew."
        ) from error


def _header(path: str | os.PathLike[str], data: object) -> Header:
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise ValueError("it has no recording's header")
    version = data.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise CheckpointError(
            f"{path} has format version {version}, which is newer than the {FORMAT_VERSION} that "
            "this gridscope reads. Upgrade gridscope."
        )
    for name, kind in {"format_version": int, **_FIELDS}.items():
        if not isinstance(data.get(name), kind):
            raise ValueError(f"its header has no {name}")
    return Header(**{name: data[name] for name in _FIELDS}, seed=data.get("seed"))


def episodes_in(
    path: str | os.PathLike[str], arrays: dict[str, np.ndarray], env: AnyEnv
) -> Episodes:
    """Return the file's arrays as episodes, if they have the forms that `env` needs."""

    def checked(name: str, dtype: DTypeLike, *shape: int) -> np.ndarray:
        array = arrays.get(name)
        if array is None or not np.can_cast(array.dtype, dtype) or array.shape != shape:
            raise _damaged(path, f"its {name} are missing, or do not fit the env")
        return array.astype(dtype)

    count = max(1, np.size(arrays.get("lengths", ())))
    lengths, follows = checked("lengths", np.int64, count), checked("follows", bool, count)
    if lengths.min() < 1 or follows[0]:
        raise _damaged(path, "an episode has no steps or no start")
    idle, n_steps = env.world.actions.idle(), sum(lengths.tolist())
    # Fields may share one array, so each gets a copy of its own, by which it can be told apart.
    idle = tree_map(np.array, idle)
    names = {id(leaf): name for name, leaf in named_leaves(idle, "actions")}
    actions = tree_map(lambda x: checked(names[id(x)], x.dtype, n_steps, *x.shape), idle)
    keys, returns = (
        checked("keys", np.uint32, count, 2),
        checked("returns", float, count, env.n_agents),
    )
    return Episodes(keys, follows, lengths, returns, actions)


def _damaged(path: str | os.PathLike[str], reason: str) -> CheckpointError:
    return CheckpointError(f"{path} is damaged: {reason}. Copy it again, or record it anew.")


def _require_size(path: str | os.PathLike[str], n_bytes: int) -> None:
    if n_bytes > MAX_BYTES:
        raise CheckpointError(
            f"{path} would hold {n_bytes:,} bytes unpacked, but the limit of a recording is "
            f"{MAX_BYTES:,}. Record fewer episodes in one file."
        )

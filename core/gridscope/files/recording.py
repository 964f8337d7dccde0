"""A recording's file: a zip archive of a JSON header and NumPy arrays."""

import contextlib
import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gridscope.arrays.tree import Array, named_leaves, tree_map, with_leaves
from gridscope.engine.env import AnyEnv
from gridscope.engine.files import interruptible
from gridscope.engine.limits import require_writable
from gridscope.errors import CheckpointError
from gridscope.files.archive import FilePath, Format

_FIELDS = {"config": dict, "rules_version": int, "action_names": list, "policies": list}
FORMAT = Format("recording", 1, "record it anew", _FIELDS, max_bytes=2**32)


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
    path: FilePath | None,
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


def write(path: FilePath, header: Header, tape: Sequence[Episodes]) -> None:
    episodes = joined(tape)
    small = episodes._replace(actions=tree_map(_small, episodes.actions))
    FORMAT.write(path, header._asdict(), dict(named_leaves(small)))


def _small(array: np.ndarray) -> np.ndarray:
    narrow = array.astype(np.int8) if array.dtype.kind == "i" else array
    return narrow if np.array_equal(narrow, array) else array


def read(path: FilePath) -> tuple[Header, dict[str, np.ndarray]]:
    header, arrays = FORMAT.read(path)
    return Header(**{name: header[name] for name in _FIELDS}, seed=header.get("seed")), arrays


def episodes_in(path: FilePath, arrays: dict[str, np.ndarray], env: AnyEnv) -> Episodes:
    """Return the file's arrays as episodes, if they have the forms that `env` needs."""

    def checked(name: str, dtype: DTypeLike, *shape: int) -> np.ndarray:
        array = arrays.get(name)
        if array is None or not np.can_cast(array.dtype, dtype) or array.shape != shape:
            raise FORMAT.damaged(path, f"its {name} are missing, or do not fit the env")
        return array.astype(dtype)

    count = max(1, np.size(arrays.get("lengths", ())))
    lengths, follows = checked("lengths", np.int64, count), checked("follows", bool, count)
    if lengths.min() < 1 or follows[0]:
        raise FORMAT.damaged(path, "an episode has no steps or no start")
    idle, n_steps = env.world.actions.idle(), sum(lengths.tolist())
    named = named_leaves(tree_map(np.asarray, idle), "actions")
    actions = with_leaves(idle, (checked(name, x.dtype, n_steps, *x.shape) for name, x in named))
    keys = checked("keys", np.uint32, count, 2)
    returns = checked("returns", float, count, env.n_agents)
    return Episodes(keys, follows, lengths, returns, actions)

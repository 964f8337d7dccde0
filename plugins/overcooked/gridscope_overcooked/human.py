"""The games that people played for Carroll et al. (2019), from the user's copy of their package.

Its files are pickled pandas tables, with a row for each step. They are read as plain data.
"""

import ast
import functools
import importlib.util
import os
import pickle
from pathlib import Path
from typing import Any

import gridscope as gs
import numpy as np

# Our name for each of the paper's layouts, and the table's.
_LAYOUTS = {
    "cramped_room": "cramped_room",
    "asymmetric_advantages": "asymmetric_advantages",
    "coordination_ring": "coordination_ring",
    "forced_coordination": "random0",
    "counter_circuit_o_1order": "random3",
}
# The table writes a move as (x, y).
_ACTIONS = {(0, -1): "up", (0, 1): "down", (1, 0): "right", (-1, 0): "left", (0, 0): "stay"}
_LONGEST_GAME = 1204
# A soup paid 5 in the study, and pays 20 here and in the paper's results.
_PAY_RATIO = 4
_MAX_BYTES = 2**28
_PACKAGE = "overcooked_ai_py"
_INSTALL = "`pip install --no-deps overcooked-ai==1.1.0`"
_CLASSES = {
    "numpy.dtype",
    "numpy.ndarray",
    "numpy.core.multiarray._reconstruct",
    "pandas.core.frame.DataFrame",
    "pandas.core.indexes.base.Index",
    "pandas.core.indexes.base._new_Index",
    "pandas.core.indexes.numeric.Int64Index",
    "pandas.core.internals.managers.BlockManager",
}
_SIGNS_OF_DAMAGE = (
    *(pickle.UnpicklingError, EOFError, OSError, MemoryError, RecursionError, OverflowError),
    *(ValueError, TypeError, LookupError, AttributeError, SyntaxError),
)


def human_games(
    layout: str, split: str = "train", *, folder: str | os.PathLike[str] | None = None
) -> "gs.Recording":
    """Return the games that pairs of people played in one kitchen, for Carroll et al. (2019).

    They come from the package that `pip install --no-deps overcooked-ai==1.1.0` installs. It is
    never imported, and no code in its files is run.

    Args:
        layout: one of the five layouts of `overcooked_ai`.
        split: "train" or "test".
        folder: where that package or its two `clean_*_trials.pickle` lie, if it is not installed.

    Raises:
        ConfigError: the package is missing, or its file is not as it was published.
    """
    layout = gs.Option("layout", "", choices=[*_LAYOUTS]).resolve(layout)
    split = gs.Option("split", "", choices=["train", "test"]).resolve(split)
    path = _find(f"clean_{split}_trials.pickle", folder)
    env = gs.make("overcooked_ai", layout=layout, old_dynamics=True, max_steps=_LONGEST_GAME)
    try:
        return _recording(env, read_table(path), _LAYOUTS[layout])
    except _SIGNS_OF_DAMAGE as error:
        raise gs.ConfigError(
            f"{path} is damaged, or is not the published table of games: {error!r:.200}. Get it "
            f"again with {_INSTALL}."
        ) from error


def _find(name: str, folder: str | os.PathLike[str] | None) -> Path:
    if folder is None:
        spec = importlib.util.find_spec(_PACKAGE)
        roots = [*map(Path, (spec and spec.submodule_search_locations) or ())]
    elif isinstance(folder, str | os.PathLike):
        roots = [Path(os.path.expanduser(folder), inner) for inner in ("", _PACKAGE)]
    else:
        raise gs.ConfigError(f"`folder` must be a path, not {folder!r:.80}.")
    for path in (root / inner / name for root in roots for inner in ("", "data/human_data")):
        if os.path.isfile(path):
            return path
    where = f"{roots[0]} has no {name}" if roots else "The human games are not installed"
    raise gs.ConfigError(
        f"{where}. They belong to the authors of Overcooked-AI, and come with {_INSTALL}. If you "
        "have that package elsewhere, pass `folder=`."
    )


def _recording(env: gs.Env[Any], table: dict[str, Any], layout: str) -> "gs.Recording":
    @functools.cache
    def numbers(text: str) -> list[int]:
        moves = ast.literal_eval(text)
        names = ["interact" if move == "INTERACT" else _ACTIONS[tuple(move)] for move in moves]
        return [*map(env.action_names.index, names)]

    rows = np.flatnonzero(table["layout_name"] == layout)
    pairs = table["workerid_num"][rows]
    games = [rows[pairs == pair] for pair in np.unique(pairs)]
    if not games:
        raise ValueError(f"it has no game on {layout}")
    # On the counter circuit, people started elsewhere than the paper's agents.
    players = ast.literal_eval(table["state"][rows[0]])["players"]
    if [player["position"][::-1] for player in players] != env.reset(0)[0].agent_pos.tolist():
        orders = env.config.options["start_all_orders"]
        env = gs.make(env, start_state={"players": players, "all_orders": orders})
    episodes = [(0, np.array([*map(numbers, table["joint_action"][game])])) for game in games]
    returns = [[_PAY_RATIO * table["reward"][game].sum()] * 2 for game in games]
    return gs.Recording(env, episodes, ["human", "human"], returns)


class _Inert:
    """Stands in for each class and function that a table names. It only keeps what it is given."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _TableReader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type[_Inert]:
        if f"{module}.{name}" not in _CLASSES:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}")
        return _Inert


def read_table(path: Path) -> dict[str, Any]:
    """Return a table's columns by name. pandas keeps those of one dtype together, in a block."""
    if path.stat().st_size > _MAX_BYTES:
        raise ValueError(f"it is larger than the limit of {_MAX_BYTES:,} bytes")
    with path.open("rb") as file:
        _, blocks, indexes, *_ = _TableReader(file).load().state["_data"].state
    columns = {}
    for block, index in zip(blocks, indexes, strict=True):
        columns.update(dict(zip(_array(index.arguments[1]["data"]), _array(block), strict=True)))
    return columns


def _array(pickled: _Inert) -> np.ndarray:
    _, shape, dtype, is_fortran, data = pickled.state
    if isinstance(data, list):
        return np.fromiter(data, object).reshape(shape)
    values = np.frombuffer(data, dtype.state[1] + dtype.arguments[0])
    return values.reshape(shape, order="F" if is_fortran else "C")

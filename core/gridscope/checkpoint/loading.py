"""`gs.load`."""

import dataclasses
import functools
import importlib.util
import inspect
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

from gridscope.arrays.backend import get_backend
from gridscope.arrays.tree import Array, named_leaves, tree_map
from gridscope.checkpoint import container, extras
from gridscope.checkpoint.container import Damaged
from gridscope.checkpoint.records import Entry, read_record
from gridscope.checkpoint.rules import changed_rules, check_moved_data, check_rules
from gridscope.engine.build import make
from gridscope.engine.config import Config
from gridscope.engine.env import Env, pipeline_of
from gridscope.errors import CheckpointError, GridscopeError

if TYPE_CHECKING:
    from gridscope.adapters.pettingzoo_env import ParallelEnv

_HEADER_TYPES = {
    "rules_version": int,
    "actions": list,
    "objects": list,
    "hyperparameters": dict,
    "config": dict,
    "plugins": list,
    "batch_shape": list,
    "state": list,
    "extra": object,
    "extra_arrays": list,
}


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Checkpoint:
    """What `gs.load` gives: the arguments of `gs.save`, on the backend that was asked for."""

    env: Env
    state: Any
    hyperparameters: dict[str, Any]
    extra: Any

    def parallel_env(self, *, render_mode: str | None = None) -> "ParallelEnv":
        """Return a PettingZoo env that goes on from the saved state, with no need to reset."""
        from gridscope.adapters.pettingzoo_env import parallel_env

        resumed = parallel_env(self.env, render_mode=render_mode)
        resumed.functional_state = self.state
        return resumed


def load(
    path: str | os.PathLike[str],
    *,
    backend: str | None = None,
    like: Any = None,
    plugins: Sequence[Any] = (),
    **moved: Any,
) -> Checkpoint:
    """Read a checkpoint. It never unpickles, and never imports anything that the file names.

    Args:
        backend: by default the one that wrote the file, or "numpy" where JAX is not installed.
        like: a tree of the same form as the saved `extra`, which gives its classes and functions;
            or a function `like(env, hyperparameters)` that builds one. Without it, `extra` comes
            as dicts, lists and tuples.
        plugins: what the env had in `plugins=`.
        moved: for options that point at outside data, where the same data lies now.
    """
    if backend is not None:
        get_backend(backend)
    with container.reading(path) as (header, file, size):
        own, others = _entries(header, size)
        env = _rebuilt(header, backend, plugins, moved, path)
        check_rules(header, env, path)
        check_moved_data(header["config"]["options"], moved, env, path)
        state = _read_state(file, own, tuple(header["batch_shape"]), env, path)
        restore = extras.Restorer(file, others, env.config.backend == "jax")
        extra = restore(header["extra"], _template(like, env, header["hyperparameters"]), "extra")
    return Checkpoint(env=env, state=state, hyperparameters=header["hyperparameters"], extra=extra)


def _entries(header: dict[str, Any], size: int) -> tuple[list[Entry], list[Entry]]:
    for key, kind in _HEADER_TYPES.items():
        if key not in header or not isinstance(header[key], kind):
            raise Damaged(f"its header has no valid {key!r}")
    own, others = ([*map(Entry.from_json, header[key])] for key in ("state", "extra_arrays"))
    if sum(entry.size_in_bytes for entry in (*own, *others)) > size:
        raise Damaged("its header describes more data than it holds")
    if not any(e.name == "time" and list(e.shape) == header["batch_shape"] for e in own):
        raise Damaged("its state does not have the batch's shape")
    header["batch_shape"] = [int(length) for length in header["batch_shape"]]
    return own, others


def _rebuilt(
    header: dict[str, Any], backend: str | None, plugins: Any, moved: Any, path: Any
) -> Env:
    try:
        config = Config.from_dict(header["config"])
        if backend is None and config.backend == "jax" and not importlib.util.find_spec("jax"):
            backend = "numpy"
        return make(config, backend=backend, plugins=plugins, **moved)
    except GridscopeError as error:
        names = ", ".join(map(str, header["plugins"]))
        hint = f" It was made with plugins=[{names:.200}]; pass them to gs.load." if names else ""
        raise CheckpointError(f"The env of {path} cannot be rebuilt. {error}{hint}") from error


def _read_state(
    file: BinaryIO, entries: list[Entry], batch_shape: tuple[int, ...], env: Env, path: Any
) -> Any:
    """Match the records to the state's arrays by name. Static fields come from `env`."""
    example = pipeline_of(env).example
    wanted = dict(named_leaves(example))
    forms = {name: ((*batch_shape, *leaf.shape), leaf.dtype) for name, leaf in wanted.items()}
    saved = {entry.name: entry for entry in entries}
    for name in sorted(saved.keys() ^ wanted.keys()):
        # Events tell only of the last step, so a later release may add or drop them.
        if not name.startswith("events."):
            change = "no longer has" if name in saved else "has gained"
            raise changed_rules(env, path, f"its state {change} {name}")
    for entry in entries:
        shape, _ = forms.setdefault(entry.name, (entry.shape, np.dtype(np.int32)))
        if entry.shape != shape:
            raise changed_rules(env, path, f"{entry.name} had shape {entry.shape}, not {shape}")

    upcoming = iter(entries)

    def read_next(file: BinaryIO, _: Any = None) -> Array:
        entry = next(upcoming)
        values, dtype = read_record(file, entry), forms[entry.name][1]
        if values.dtype != dtype:
            with np.errstate(invalid="ignore"):
                narrow = values.real.astype(dtype)
            if not np.array_equal(narrow, values):
                raise changed_rules(env, path, f"{entry.name} was {entry.dtype}, not {dtype}")
            values = narrow
        return env.world.xp.asarray(values)

    if env.config.backend == "jax":
        from gridscope.checkpoint import jax_records

        like = [jax_records.abstract(*forms[entry.name]) for entry in entries]
        arrays = jax_records.read_records(file, like, read_next)
    else:
        arrays = [read_next(file) for _ in entries]
    found = {entry.name: array for entry, array in zip(entries, arrays, strict=True)}
    for name in wanted.keys() - found.keys():
        found[name] = env.world.xp.zeros(*forms[name])
    return _filled(example, found)


def _filled(example: Any, arrays: dict[str, Array]) -> Any:
    # Fields may share one array, so each first gets a placeholder of its own.
    skeleton = tree_map(lambda _: object(), example)
    by_place = {place: arrays[name] for name, place in named_leaves(skeleton)}
    return tree_map(by_place.__getitem__, skeleton)


def _template(like: Any, env: Env, hyperparameters: dict[str, Any]) -> Any:
    if like is None:
        return extras.NO_TEMPLATE
    # A model is callable too, but is no function.
    if not (inspect.isroutine(like) or isinstance(like, functools.partial)):
        return like
    if env.config.backend != "jax":
        return like(env, hyperparameters)
    from gridscope.checkpoint import jax_records

    return jax_records.template_from(lambda: like(env, hyperparameters))

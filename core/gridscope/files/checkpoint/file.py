"""`gs.save` and `gs.load`."""

import dataclasses
import functools
import importlib.util
import inspect
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

from gridscope.arrays.backend import get_backend
from gridscope.arrays.tree import Array, named_leaves, tree_map
from gridscope.engine.build import make
from gridscope.engine.config import Config
from gridscope.engine.config.frozen import freeze, thaw
from gridscope.engine.env import AnyEnv, Env, pipeline_of
from gridscope.engine.state import State
from gridscope.errors import CheckpointError, ConfigError, GridscopeError
from gridscope.files.checkpoint import records, versions
from gridscope.files.checkpoint.extras import outline
from gridscope.files.checkpoint.records import Damaged, Entry, FilePath, read_record
from gridscope.files.checkpoint.restoring import NO_TEMPLATE, Restorer
from gridscope.files.checkpoint.versions import (
    changed_rules,
    describe_rules,
    plugin_names,
    plugin_versions,
)

if TYPE_CHECKING:
    from gridscope.adapters.pettingzoo_env import ParallelEnv
    from gridscope.adapters.vector import VectorEnv

_NEEDED_PACKAGES = {"jax": ("jax",), "native": ("jax", "llvmlite")}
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
    "versions": dict,
    "adapter": dict,
}


def save(
    path: FilePath,
    env: object,
    state: State | None = None,
    *,
    hyperparameters: Mapping[str, object] | None = None,
    extra: object = None,
) -> None:
    """Write a checkpoint. Whatever goes wrong, an earlier file at `path` stays whole.

    Args:
        path: the file to write. Its folder must exist.
        env: a `gs.Env`, or an adapter such as `gs.parallel_env` and `gs.vector_env` make, which
            needs no `state`.
        state: one state, or a batch with any leading axes.
        hyperparameters: JSON-like data, stored in the header.
        extra: whatever else the run needs, such as weights and an optimiser's state. All its data
            is saved, also that in plain objects, closures and partials. Code is not.

    Raises:
        CheckpointError: if some data cannot be saved, or the file cannot be written.
    """
    env, state, settings = _functional(env, state)
    own = _arrays_of(env, state)
    others: list[tuple[str, Array]] = []
    outlines = {"extra": outline(extra, "extra", others)}
    if settings:
        outlines["adapter"] = outline(settings, "adapter", others)
    described = [records.entry_for(name, array) for name, array in (*own, *others)]
    entries = [entry.to_json() for entry, _ in described]
    header = {
        **describe_rules(env),
        "hyperparameters": _as_json(hyperparameters),
        "config": env.config.to_dict(),
        "plugins": plugin_names(env),
        "versions": plugin_versions(env),
        "batch_shape": list(state.time.shape),
        "state": entries[: len(own)],
        **outlines,
        "extra_arrays": entries[len(own) :],
    }
    arrays = [array for _, array in described]
    with records.writing(path, header) as file:
        if env.config.backend == "jax":
            from gridscope.files.checkpoint.jax_records import write_records

            write_records(file, arrays)
        else:
            for array in arrays:
                records.write_record(file, array)


def _functional(env: object, state: State | None) -> tuple[AnyEnv, Any, object]:
    """Return the env underneath, the state to save, and what an adapter needs to go on."""
    if isinstance(env, Env):
        return env, state, None
    adapter: Any = getattr(env, "unwrapped", None)
    if not isinstance(getattr(adapter, "functional", None), Env):
        raise CheckpointError(
            f"gs.save takes a path, an env and a state, but the env is {env!r:.80}. Pass one from "
            "gs.make, gs.parallel_env or gs.vector_env."
        )
    if state is not None:
        return adapter.functional, state, None
    if (state := adapter.functional_state) is None:
        raise CheckpointError("The env has no state to save yet. Call `reset` first.")
    return adapter.functional, state, getattr(adapter, "resume_settings", None)


def _arrays_of(env: AnyEnv, state: Any) -> list[tuple[str, Array]]:
    """Return the state's named arrays, having made sure that they could be loaded again."""
    example = pipeline_of(env).example
    wanted = dict(named_leaves(example))
    found = dict(named_leaves(state)) if type(state) is type(example) else {}
    if found.keys() != wanted.keys() or state.world_id != example.world_id:
        raise CheckpointError(
            f"The state cannot be saved with this env. {pipeline_of(env).admit.foreign(state)}"
        )
    found = {name: records.bare(leaf) for name, leaf in found.items()}
    batch_shape = np.shape(state.time)
    for name, leaf in found.items():
        shape, dtype = (*batch_shape, *wanted[name].shape), wanted[name].dtype
        if not records.is_array(leaf) or leaf.shape != shape or leaf.dtype != dtype:
            form = f"{getattr(leaf, 'dtype', type(leaf).__name__)} of shape {np.shape(leaf)}"
            raise CheckpointError(
                f"state.{name} is {form}, but must be {dtype} of shape {shape} to be saved. "
                "Keep each field's dtype, and give all the same batch axes."
            )
    return list(found.items())


def _as_json(hyperparameters: object) -> dict[str, object]:
    if hyperparameters is None:
        return {}
    if not isinstance(hyperparameters, Mapping):
        raise CheckpointError(
            f"`hyperparameters` must be a dict, not {hyperparameters!r:.80}. For a dataclass or "
            "parsed arguments, pass `vars(...)` of it."
        )
    data = {}
    for name, value in hyperparameters.items():
        try:
            data.update(thaw(freeze({name: value})))
        except ConfigError as error:
            raise CheckpointError(f"Hyperparameter {name!r} cannot be saved: {error}.") from error
    return data


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Checkpoint:
    """What `gs.load` gives: the arguments of `gs.save`, on the backend that was asked for.

    Attributes:
        env: the env, rebuilt from its config. For a saved adapter, it is the env underneath.
        state: one state, or a batch.
        hyperparameters: those that were saved, with lists in place of tuples.
        extra: the saved tree, in the classes of `like` if that was given.
    """

    env: AnyEnv
    state: Any
    hyperparameters: dict[str, Any]
    extra: Any
    _adapter: dict[str, object] = dataclasses.field(default_factory=dict, repr=False)

    def parallel_env(self, *, render_mode: str | None = None, **settings: object) -> "ParallelEnv":
        """Return a PettingZoo env that goes on from the saved state, with no need to reset.

        Args:
            render_mode: as `gs.parallel_env` takes it.
            settings: its other own arguments. By default, those of the env that was saved.
        """
        from gridscope.adapters.resuming import resumed_parallel_env

        settings["render_mode"] = render_mode
        return resumed_parallel_env(self.env, self.state, self._adapter, settings)

    def vector_env(self, **settings: object) -> "VectorEnv":
        """Return a vector env that goes on from the saved batch, with no need to reset.

        Args:
            settings: the own arguments of `gs.vector_env`, such as `threads`. By default, those of
                the env that was saved.
        """
        from gridscope.adapters.resuming import resumed_vector_env

        return resumed_vector_env(self.env, self.state, self._adapter, settings)


def load(
    path: FilePath,
    *,
    backend: str | None = None,
    like: object = None,
    plugins: Sequence[object] = (),
    **moved: object,
) -> Checkpoint:
    """Read a checkpoint. It never unpickles, and never imports anything that the file names.

    It warns if a plugin has another version than when the file was written, or if part of `extra`
    may differ from what was saved.

    Args:
        path: a file that `gs.save` wrote.
        backend: "numpy", "jax" or "native". By default the one that wrote the file, or "auto"
            where that one is not installed.
        like: a tree of the same form as the saved `extra`, which gives its classes and functions;
            or a function `like(env, hyperparameters)` that builds one. Without it, `extra` comes
            as dicts, lists and tuples.
        plugins: what the env had in `plugins=`.
        moved: for options that point at outside data, where the same data lies now.

    Raises:
        CheckpointError: if the file is damaged, its rules have changed, or `like` does not fit.
    """
    if backend is not None:
        get_backend(backend)
    with records.reading(path) as (header, file, size):
        own, others = _entries(header, size)
        env = _rebuilt(header, backend, plugins, moved, path)
        versions.check_rules(header, env, path)
        versions.check_moved_data(header["config"]["options"], moved, env, path)
        state = _read_state(file, own, tuple(header["batch_shape"]), env, path)
        restore = Restorer(file, others, env.config.backend == "jax")
        hyperparameters = header["hyperparameters"]
        extra = restore(header["extra"], _template(like, env, hyperparameters), "extra")
        adapter = restore(header["adapter"], NO_TEMPLATE, "adapter") if header["adapter"] else {}
        if not isinstance(adapter, dict):
            raise Damaged("its header has no valid 'adapter'")
    for doubt in (*versions.version_changes(header["versions"], env), *restore.doubts):
        warnings.warn(f"{path}: {doubt}", stacklevel=2)
    return Checkpoint(
        env=env, state=state, hyperparameters=hyperparameters, extra=extra, _adapter=adapter
    )


def _entries(header: dict[str, Any], size: int) -> tuple[list[Entry], list[Entry]]:
    for optional in ("versions", "adapter"):
        header.setdefault(optional, {})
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
    header: dict[str, Any],
    backend: str | None,
    plugins: Sequence[object],
    moved: dict[str, Any],
    path: FilePath,
) -> AnyEnv:
    names = ", ".join(map(str, header["plugins"]))
    hint = f" It was made with plugins=[{names:.200}]; pass them to gs.load." if names else ""
    try:
        config = Config.from_dict(header["config"])
        needed = _NEEDED_PACKAGES.get(str(config.backend), ())
        if backend is None and not all(map(importlib.util.find_spec, needed)):
            backend = "auto"
        env: AnyEnv = make(config, backend=backend, plugins=plugins, **moved)
    except GridscopeError as error:
        raise CheckpointError(f"The env of {path} cannot be rebuilt. {error}{hint}") from error
    # A config names the package of an installed scope, so one that names none had its own.
    entry = f"scope {config.scope}"
    if names and not plugins and entry not in config.providers:
        raise CheckpointError(
            f"{path} has a scope {config.scope!r} of its own, not that of the installed package "
            f"{env.config.providers.get(entry)!r}.{hint}"
        )
    return env


def _read_state(
    file: BinaryIO, entries: list[Entry], batch_shape: tuple[int, ...], env: AnyEnv, path: FilePath
) -> State:
    """Match the records to the state's arrays by name. Static fields come from `env`."""
    example = pipeline_of(env).example
    wanted = dict(named_leaves(example))
    forms = {name: ((*batch_shape, *leaf.shape), leaf.dtype) for name, leaf in wanted.items()}
    saved = {entry.name: entry for entry in entries}
    for name in sorted(saved.keys() ^ wanted.keys()):
        if not versions.may_be_missing(name):
            change = "no longer has" if name in saved else "has gained"
            raise changed_rules(env, path, f"its state {change} {name}")
    for entry in entries:
        shape, _ = forms.setdefault(entry.name, (entry.shape, np.dtype(np.int32)))
        if entry.shape != shape:
            raise changed_rules(env, path, f"{entry.name} had shape {entry.shape}, not {shape}")

    upcoming = iter(entries)

    def read_next(file: BinaryIO, _: object = None) -> Array:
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
        from gridscope.files.checkpoint import jax_records

        like = [jax_records.abstract(*forms[entry.name]) for entry in entries]
        arrays = jax_records.read_records(file, like, read_next)
    else:
        arrays = [read_next(file) for _ in entries]
    found = {entry.name: array for entry, array in zip(entries, arrays, strict=True)}
    for name in wanted.keys() - found.keys():
        found[name] = env.world.xp.zeros(*forms[name])
    return _filled(example, found)


def _filled(example: State, arrays: dict[str, Array]) -> State:
    # Fields may share one array, so each first gets a placeholder of its own.
    skeleton = tree_map(lambda _: object(), example)
    by_place = {place: arrays[name] for name, place in named_leaves(skeleton)}
    return tree_map(by_place.__getitem__, skeleton)


def _template(like: object, env: AnyEnv, hyperparameters: dict[str, object]) -> object:
    if like is None:
        return NO_TEMPLATE
    # A model is callable too, but is no function.
    if not (inspect.isroutine(like) or isinstance(like, functools.partial)):
        return like
    build = functools.partial(like, env, hyperparameters)
    try:
        inspect.signature(build)
    except ValueError as error:
        raise CheckpointError(
            f"A function in `like=` builds the template, as like(env, hyperparameters), but "
            f"{like!r:.80} does not take those. If it is the template itself, pass "
            "`like=lambda env, hyperparameters: template`."
        ) from error
    if env.config.backend != "jax":
        return build()
    from gridscope.files.checkpoint import jax_records

    return jax_records.template_from(build)

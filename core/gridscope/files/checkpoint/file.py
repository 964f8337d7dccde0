"""Write a checkpoint, and read one into the env that it describes."""

import functools
import inspect
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, BinaryIO

import numpy as np

from gridscope.arrays.backend import get_backend, is_installed
from gridscope.arrays.tree import Array, named_leaves, with_leaves
from gridscope.engine.build import make
from gridscope.engine.config import Config
from gridscope.engine.config.frozen import freeze, thaw
from gridscope.engine.env import AnyEnv, pipeline_of
from gridscope.engine.state import State
from gridscope.errors import CheckpointError, ConfigError, GridscopeError
from gridscope.files import fit
from gridscope.files.archive import FilePath
from gridscope.files.checkpoint import records
from gridscope.files.checkpoint.extras import NO_TEMPLATE, Restorer, outline
from gridscope.files.checkpoint.records import Damaged, StoredArray, read_record


def write(
    path: FilePath, env: AnyEnv, state: Any, hyperparameters: object, extra: object, adapter: object
) -> None:
    """`adapter` is what a saved adapter needs to go on, besides its state."""
    own = _arrays_of(env, state)
    others: list[tuple[str, Array]] = []
    outlines = {"extra": outline(extra, "extra", others)}
    if adapter:
        outlines["adapter"] = outline(adapter, "adapter", others)
    entries, arrays = zip(*(records.described(*named) for named in (*own, *others)), strict=True)
    header = {
        **fit.rules_of(env),
        "hyperparameters": _as_json(hyperparameters),
        "config": env.config.to_dict(),
        "plugins": fit.plugin_names(env),
        "versions": fit.plugin_versions(env),
        "batch_shape": list(state.time.shape),
        "state": entries[: len(own)],
        **outlines,
        "extra_arrays": entries[len(own) :],
    }
    records.write(path, header, list(arrays))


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


def read(
    path: FilePath,
    backend: str | None,
    like: object,
    plugins: Sequence[object],
    moved: dict[str, object],
) -> tuple[AnyEnv, State, dict[str, Any], Any, dict[str, object]]:
    """Return what `write` was given."""
    if backend is not None:
        get_backend(backend)
    with records.reading(path) as (header, file):
        for optional in ("versions", "adapter"):
            if not isinstance(header.setdefault(optional, {}), dict):
                raise Damaged(f"its header has no valid {optional!r}")
        own = {entry.name: entry for entry in header["state"]}
        if "time" not in own or list(own["time"].shape) != header["batch_shape"]:
            raise Damaged("its state does not have the batch's shape")
        env = _rebuilt(header, backend, plugins, moved, path)
        fit.require_rules(env, path, **{name: header[name] for name in fit.rules_of(env)})
        fit.check_moved_data(header["config"]["options"], moved, env, path)
        state = _read_state(file, own, env, path)
        to_device = records.is_on_device(state.time)
        restore = Restorer(file, header["extra_arrays"], to_device)
        hyperparameters = header["hyperparameters"]
        extra = restore(header["extra"], _template(like, env, hyperparameters, to_device), "extra")
        adapter = restore(header["adapter"], NO_TEMPLATE, "adapter") if header["adapter"] else {}
        if not isinstance(adapter, dict):
            raise Damaged("its header has no valid 'adapter'")
    for doubt in (*fit.version_changes(header["versions"], env), *restore.doubts):
        warnings.warn(f"{path}: {doubt}", stacklevel=3)
    return env, state, hyperparameters, extra, adapter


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
        if backend is None and not is_installed(str(config.backend)):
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
    file: BinaryIO, saved: dict[str, StoredArray], env: AnyEnv, path: FilePath
) -> State:
    """Match the records to the state's arrays by name. Static fields come from `env`."""
    example, xp = pipeline_of(env).example, env.world.xp
    batch_shape = saved["time"].shape
    forms = {name: ((*batch_shape, *x.shape), x.dtype) for name, x in named_leaves(example)}
    for name in sorted(saved.keys() ^ forms.keys()):
        if not fit.may_be_missing(name):
            change = "no longer has" if name in saved else "has gained"
            raise fit.changed_rules(env, path, f"its state {change} {name}")

    def array(name: str) -> Array:
        shape, dtype = forms[name]
        if (entry := saved.get(name)) is None:
            return xp.zeros(shape, dtype)
        if entry.shape != shape:
            raise fit.changed_rules(env, path, f"{name} had shape {entry.shape}, not {shape}")
        values = narrow = read_record(file, entry)
        if values.dtype != dtype:
            with np.errstate(invalid="ignore"):
                narrow = values.real.astype(dtype)
            if not np.array_equal(narrow, values):
                raise fit.changed_rules(env, path, f"{name} was {entry.dtype}, not {dtype}")
        return xp.asarray(narrow)

    arrays: Iterable[Array] = map(array, forms)
    if records.is_on_device(xp.zeros(0)):
        arrays = records.read_through_equinox(file, list(forms.values()), iter(arrays))
    return with_leaves(example, arrays)


def _template(
    like: object, env: AnyEnv, hyperparameters: dict[str, object], to_device: bool
) -> object:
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
    if not to_device:
        return build()
    import equinox

    # Shapes stand in for the arrays, so nothing is allocated.
    return equinox.filter_eval_shape(build)

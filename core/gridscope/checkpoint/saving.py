"""`gs.save`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gridscope.arrays.tree import Array, named_leaves
from gridscope.checkpoint import container, records
from gridscope.checkpoint.container import FilePath
from gridscope.checkpoint.outline import outline
from gridscope.checkpoint.rules import describe_rules, plugin_names, plugin_versions
from gridscope.engine.env import AnyEnv, Env, pipeline_of
from gridscope.engine.frozen import freeze, thaw
from gridscope.engine.state import State
from gridscope.errors import CheckpointError, ConfigError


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
    with container.writing(path, header) as file:
        if env.config.backend == "jax":
            from gridscope.checkpoint.jax_records import write_records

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

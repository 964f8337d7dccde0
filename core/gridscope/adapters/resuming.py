"""`gs.save` and `gs.load`, for an env or for an adapter around one."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gridscope.adapters.arguments import loaded_partners, saved_policy
from gridscope.engine.env import AnyEnv, Env
from gridscope.engine.state import State
from gridscope.errors import CheckpointError, ConfigError
from gridscope.files.archive import FilePath
from gridscope.files.checkpoint.file import read, write
from gridscope.play.policies import unfolded

# PettingZoo and Gymnasium are slow to import, so they wait until an adapter is asked for.
if TYPE_CHECKING:
    from gridscope.adapters.pettingzoo_env import ParallelEnv
    from gridscope.adapters.vector import VectorEnv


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
    if isinstance(env, Env):
        return write(path, env, state, hyperparameters, extra, None)
    adapter: Any = getattr(env, "unwrapped", None)
    if not isinstance(getattr(adapter, "functional", None), Env):
        raise CheckpointError(
            f"gs.save takes a path, an env and a state, but the env is {env!r:.80}. Pass one from "
            "gs.make, gs.parallel_env or gs.vector_env."
        )
    settings = None
    if state is None:
        # In one turn, or another thread's step could part the state from its partners' memory.
        turns = getattr(adapter, "_turns", None)
        state, settings = turns.take(_resume_point, adapter) if turns else _resume_point(adapter)
    write(path, adapter.functional, state, hyperparameters, extra, settings)


def _resume_point(adapter: Any) -> tuple[State, object]:
    if (state := adapter.functional_state) is None:
        raise CheckpointError("The env has no state to save yet. Call `reset` first.")
    return state, getattr(adapter, "resume_settings", None)


@dataclasses.dataclass(frozen=True, eq=False)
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

    def parallel_env(self, *, render_mode: str | None = None, **settings: object) -> ParallelEnv:
        """Return a PettingZoo env that goes on from the saved state, with no need to reset.

        Args:
            render_mode: as `gs.parallel_env` takes it.
            settings: its other own arguments. By default, those of the env that was saved.
        """
        from gridscope.adapters.pettingzoo_env import parallel_env

        if np.ndim(self.state.time):
            raise ConfigError("This checkpoint holds a batch of states. Use its `vector_env`.")
        arguments, memory = _merged(self._adapter, settings | {"render_mode": render_mode})
        resumed = parallel_env(self.env, **arguments)
        resumed.resume(self.state, memory)
        return resumed

    def vector_env(self, **settings: object) -> VectorEnv:
        """Return a vector env that goes on from the saved batch, with no need to reset.

        Args:
            settings: the own arguments of `gs.vector_env`, such as `threads`. By default, those of
                the env that was saved.
        """
        from gridscope.adapters.vector import vector_env

        shape, saved = np.shape(self.state.time), self._adapter
        if len(shape) != 1:
            raise ConfigError(
                f"A vector env needs states with one batch axis, but these have the shape {shape}. "
                "For a single state, use `parallel_env`."
            )
        if settings.keys() & {"agent_axis", "agents_as_envs"}:
            saved = {**saved, "agent_axis": None, "agents_as_envs": None}
        arguments, memory = _merged(saved, settings)
        resumed = vector_env(self.env, shape[0], **arguments)
        resumed.resume(self.state, memory)
        return resumed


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
        backend: as `gs.make` takes it. By default the one that wrote the file, or "auto" where
            that one is not installed.
        like: a tree of the same form as the saved `extra`, which gives its classes and functions;
            or a function `like(env, hyperparameters)` that builds one. Without it, `extra` comes
            as dicts, lists and tuples.
        plugins: what the env had in `plugins=`.
        moved: for options that point at outside data, where the same data lies now.

    Raises:
        CheckpointError: if the file is damaged, its rules have changed, or `like` does not fit.
    """
    return Checkpoint(*read(path, backend, like, plugins, moved))


def _as_saved(partners: Mapping[str, Any]) -> dict[str, object]:
    return {name: saved_policy(unfolded(source)) for name, source in partners.items()}


def _merged(saved: Mapping[str, Any], given: Mapping[str, object]) -> tuple[dict[str, Any], Any]:
    """Return the adapter's arguments, and the partners' memory unless they are other partners."""
    partners = loaded_partners(saved.get("partners", {}))
    settings = {**saved, "partners": partners or None, **given}
    memory = settings.pop("partner_memory", None)
    if None not in partners.values():
        now = settings["partners"]
        is_same = isinstance(now, Mapping) and _as_saved(now) == _as_saved(partners)
        return settings, memory if is_same else None
    if "partners" not in given:
        raise ConfigError(
            "This env was saved with a partner that is a function, which a file cannot hold. Pass "
            f"`partners=` again, for {', '.join(partners)}."
        )
    return settings, memory

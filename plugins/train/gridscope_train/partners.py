"""A run's partner: its own copy of what a file can hold, and the way to play the rest.

A file that the run was given may move or change. Python cannot be kept, so it is given again.
"""

import contextlib
import functools
import inspect
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import gridscope as gs
import jax
import numpy as np

from gridscope_train.settings import AnyEnv

# One of {"name": text}, {"file": bytes, "options": text}, {"python": label} and {"pool": copies}.
Copy = dict[str, Any]

_POLICY_FILE = "policy.npz"
_INPUTS = ("state", "obs", "mask", "key", "memory")


class Partner(NamedTuple):
    """A partner that is ready to play.

    Attributes:
        policy: what to pass wherever a policy goes.
        traceable: the same for compiled code, which calls back to the members that are Python.
        errors: what those have raised. None if there are no such members.
    """

    policy: Any
    traceable: Any
    errors: list[Exception] | None


def as_one(given: object) -> Any:
    """Return one policy for a list of them, or None for no partner."""
    if isinstance(given, list | tuple):
        return gs.Pool(given) if len(given) > 1 else as_one(given[0] if given else None)
    return None if isinstance(given, str) and not given else given


def label_of(given: Any) -> str:
    """Name a partner without reading any file, since a resumed run must not need them."""
    if isinstance(given, list | tuple):
        labels = [*map(label_of, given)]
        return f"pool({', '.join(labels)})" if len(labels) > 1 else "".join(labels)
    if isinstance(given, gs.Pool):
        return given.name or label_of(given.members)
    if isinstance(given, str | os.PathLike | None):
        return os.fspath(given or "")
    if isinstance(given, gs.Policy):
        return given.name
    return getattr(given, "__name__", type(given).__name__)


def copy_of(env: AnyEnv, given: object) -> Copy | None:
    if (source := as_one(given)) is None:
        return None
    return _copied(env, source)


def _copied(env: AnyEnv, source: Any) -> Copy:
    if isinstance(source, str | os.PathLike) and _is_folder_of_policies(env, source):
        source = f"pool:{os.fspath(source)}"
    if not isinstance(source, gs.Pool):
        source = gs.Team(env, {0: source}).sources[0]  # A refusal names it as it was given.
    if isinstance(source, gs.Pool):
        return {"pool": [_copied(env, member) for member in source.members]}
    if isinstance(source, gs.TrainedPolicy):
        with tempfile.TemporaryDirectory() as folder:
            source.save(folder)
            return _copied(env, Path(folder))
    if not isinstance(source, str | os.PathLike):
        return {"python": label_of(source)}
    path, options = _split(source)
    if isinstance(source, str) and not (os.path.exists(path) and _is_trained(env, source)):
        return {"name": source}
    file = path / _POLICY_FILE if path.is_dir() else path
    return {"file": np.frombuffer(file.read_bytes(), np.uint8), "options": options}


def _split(source: str | os.PathLike[str]) -> tuple[Path, str]:
    """Return the path, and what follows it, such as ":deterministic=true"."""
    name, _, options = (text := os.fspath(source)).rpartition(":")
    if "=" not in options or os.path.exists(os.path.expanduser(text)):
        name = text
    return Path(os.path.expanduser(name)), text.removeprefix(name)


def _is_folder_of_policies(env: AnyEnv, source: str | os.PathLike[str]) -> bool:
    path = _split(source)[0]
    if not os.path.isdir(path):
        return False
    if (path / _POLICY_FILE).exists():
        return any(path.glob(f"seed_*/{_POLICY_FILE}"))
    # A plugin's policy wins over a folder of its name.
    return not _plays(env, source)


def _is_trained(env: AnyEnv, text: str) -> bool:
    """Only a trained policy takes `transfer`."""
    return _plays(env, f"{text.removesuffix(_split(text)[1])}:transfer=true")


def _plays(env: AnyEnv, source: str | os.PathLike[str]) -> bool:
    try:
        gs.Team(env, source)
    except gs.ConfigError:
        return False
    return True


def python_labels(copy: Copy | None) -> list[str]:
    """Name the members that the copy does not hold."""
    if copy and "pool" in copy:
        return [label for member in copy["pool"] for label in python_labels(member)]
    return [copy["python"]] if copy and "python" in copy else []


def python_members(given: Any) -> list[Any]:
    members = given.members if isinstance(given, gs.Pool) else given
    if isinstance(members, list | tuple):
        return [each for member in members for each in python_members(member)]
    return [] if isinstance(given, str | os.PathLike | gs.TrainedPolicy | None) else [given]


@contextlib.contextmanager
def playable(env: AnyEnv, copy: Copy | None, python: Sequence[Any]) -> Iterator[Partner | None]:
    """`python` has the members that the copy does not hold, in order."""
    errors: list[Exception] = []
    asked: list[Any] = []
    waiting = iter(python)

    def opened(copy: Copy) -> tuple[Any, Any]:
        if "pool" in copy:
            policies, traceables = zip(*map(opened, copy["pool"]), strict=True)
            return gs.Pool(policies), gs.Pool(traceables)
        if "file" in copy:
            handle, path = tempfile.mkstemp(".npz", dir=folder)
            with open(handle, "wb") as file:
                file.write(np.asarray(copy["file"]).tobytes())
            return (path + copy["options"],) * 2
        if "name" in copy and _can_be_traced(env, copy["name"]):
            return (copy["name"],) * 2
        asked.append(policy := copy["name"] if "name" in copy else next(waiting))
        return policy, _calling_back(env, policy, errors)

    with tempfile.TemporaryDirectory() as folder:
        yield Partner(*opened(copy), errors if asked else None) if copy else None


def _can_be_traced(env: AnyEnv, name: str) -> bool:
    team = gs.Team(env, name)
    if team.batched_seats:
        return False  # It may be any Python, whose own draws a trace would fix at one answer.
    try:
        jax.eval_shape(team.act, *env.reset(0), np.zeros(2, np.uint32), team.first_memory)
    except gs.PluginError:
        return False
    return True


def _calling_back(env: AnyEnv, policy: Any, errors: list[Exception]) -> gs.Policy:
    """Return a policy of array code, which under `vmap` calls the host once for all the envs.

    Tracing Python would fix whatever it draws or counts for itself at one answer.
    """
    team = gs.Team(env, policy)
    is_batched = isinstance(policy, gs.Policy) and policy.batched
    first = jax.tree.leaves(team.first_memory)
    forms = np.asarray(env.world.actions.idle(), np.int32), first
    ask = functools.partial(_ask_once, policy) if is_batched else _ask_each
    is_function = not isinstance(policy, gs.Policy | str)

    def on_host(given: dict[str, Any]) -> Any:
        axes = given["key"].shape[:-1]
        rows = jax.tree.map(lambda x: np.array(x).reshape(-1, *x.shape[len(axes) :]), given)

        def fitted(form: gs.Array, answer: gs.Array) -> gs.Array:
            return np.asarray(answer, form.dtype).reshape(*axes, *form.shape)

        # An error that left a callback would lose its type, and could leave other devices waiting.
        try:
            if not errors:
                return jax.tree.map(fitted, forms, ask(team, rows))
        except Exception as error:
            errors.append(error)
        return jax.tree.map(lambda form: np.zeros((*axes, *form.shape), form.dtype), forms)

    def remembering(state: Any, obs: Any, mask: gs.Array, key: gs.Array, memory: Any) -> Any:
        given = {"state": state, "obs": obs, "mask": mask, "key": key, "memory": memory}
        names = inspect.signature(policy.fn).parameters if is_batched else _INPUTS
        unused = {"state"} if is_function else given.keys() - {*names, "key", "memory"}
        given |= dict.fromkeys(unused)
        return jax.pure_callback(on_host, forms, given, vmap_method="broadcast_all")

    def forgetful(state: Any, obs: Any, mask: gs.Array, key: gs.Array) -> gs.Array:
        return remembering(state, obs, mask, key, [])[0]

    act: Callable[..., Any] = remembering if first else forgetful
    return gs.Policy("partner", act, memory=first or None)


def _ask_each(team: gs.Team, rows: dict[str, Any]) -> Any:
    memory = jax.tree.unflatten(jax.tree.structure(team.first_memory), rows["memory"])
    leaves, form = jax.tree.flatten((rows["state"], rows["obs"], rows["key"], memory))
    answers = [team.act(*jax.tree.unflatten(form, row)) for row in zip(*leaves, strict=True)]
    actions, *kept = map(np.stack, zip(*map(jax.tree.leaves, answers), strict=True))
    return actions, kept


def _ask_once(policy: gs.Policy, team: gs.Team, rows: dict[str, Any]) -> Any:
    form = jax.tree.structure(team.first_memory and team.first_memory[0])
    given = rows | {"memory": jax.tree.unflatten(form, rows["memory"])}
    given |= {option.name: option.default for option in policy.options}
    names = inspect.signature(policy.fn).parameters
    result = policy.fn(**{name: given[name] for name in names if name in given})
    is_pair = rows["memory"] and isinstance(result, tuple) and len(result) == 2
    actions, memory = result if is_pair else (result, None)
    actions, *kept = (
        np.asarray(each.detach().cpu() if hasattr(each, "detach") else each)
        for each in (actions, *jax.tree.leaves(memory))
    )
    joint = np.shape(team.env.world.actions.idle())
    shapes = [(len(rows["key"]), *joint), *(each.shape for each in rows["memory"])]
    if actions.dtype.kind not in "iu" or [each.shape for each in (actions, *kept)] != shapes:
        raise gs.StepError(
            f"Policy {policy.name!r} is batched, so it must return whole numbers of shape "
            f"{shapes[0]}, with its memory in the form that it was given, not {result!r:.80}."
        )
    return actions, kept

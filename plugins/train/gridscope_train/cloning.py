"""Behaviour cloning: a policy that acts as the players of some recordings did."""

import hashlib
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import gridscope as gs
import numpy as np

from gridscope_train import inputs, learner
from gridscope_train.settings import AnyEnv, heads_of, require_numbered_actions

_HUMAN, _IDLE = "human", "idle"
_HELD_OUT_PART, _HUMAN_IDLE_PENALTY = 0.2, 3.0
_OPTIONS = {
    "seed": gs.Option("seed", 0, low=0, high=2**32 - 1),
    "epochs": gs.Option("epochs", 150, low=1, high=10_000),
    "width": gs.Option("width", 128, low=1, high=4096),
    "idle_penalty": gs.Option("idle_penalty", 0.0, low=0, high=100),
    "temperature": gs.Option("temperature", 1.0, low=0.01, high=100),
}


class _Choices(NamedTuple):
    """A row for each time that a player acted."""

    seen: gs.Array
    actions: gs.Array
    episode: gs.Array  # Equal episodes have one number, so that none is on both sides of a test.


def clone(
    recordings: "gs.Recording | str | os.PathLike[str] | Sequence[Any]",
    out: str | os.PathLike[str],
    *,
    players: str | Sequence[str] | None = None,
    seed: int = 0,
    epochs: int = 150,
    width: int = 128,
    idle_penalty: float | None = None,
    temperature: float = 1.0,
) -> dict[str, Any]:
    """Write a policy that imitates recorded play, as `gridscope clone` does.

    A first fit is tested on a fifth of the episodes, which it has not seen. The policy is a second
    fit, to all of them.

    Args:
        recordings: a `gs.Recording` or the path of one, or a list of those.
        out: a folder, which is then the path of a policy.
        players: whose seats to learn from, by the names in `Recording.policies`. By default the
            people's, or if there are none, all but those that `idle` filled.
        seed: fixes the held-out episodes, the first weights and the order of the steps.
        epochs: passes over the steps.
        width: units in each hidden layer.
        idle_penalty: taken from the logit of the idle action. People pause to think, and a clone
            that pauses as often gets little done. By default 3 for people, and otherwise 0.
        temperature: the logits are divided by it, so that above 1 the clone's play varies more.

    Returns:
        What `scores.json` holds. `cross_entropy` is the held-out one in nats of the first fit, and
        `adjusted_cross_entropy` is the same with the penalty and the temperature.
        `baseline_cross_entropy` is that of the actions' frequencies. With one episode all are None.
    """
    given = {"seed": seed, "epochs": epochs, "width": width, "temperature": temperature}
    given["idle_penalty"] = 0.0 if idle_penalty is None else idle_penalty
    settings: dict[str, Any] = {name: _OPTIONS[name].resolve(x) for name, x in given.items()}
    if not isinstance(out, str | os.PathLike):
        raise gs.ConfigError(f"clone takes recordings and then a folder, not {out!r:.80}.")
    gs.get_backend("jax")  # Without JAX, this says how to install it.
    from gridscope_train import plans

    _require_unused(out := Path(out).expanduser())
    loaded = _loaded(recordings)
    names, env = _chosen(loaded, players), loaded[0].env
    if idle_penalty is None:
        settings["idle_penalty"] = _HUMAN_IDLE_PENALTY * (names == [_HUMAN])
    choices = _choices(loaded, names)
    with plans.writing_in(out), plans.claimed(out):
        _require_unused(out)
        network, scores = _cloned(env, choices, **settings)
        notes = {"settings": settings | {"players": names}} | scores
        with gs.atomic_write(out / "scores.json", gs.CheckpointError) as file:
            file.write(json.dumps(notes, indent=2).encode())
        gs.TrainedPolicy(env, network, notes).save(out)
    return notes


def _require_unused(out: Path) -> None:
    for pattern in ("policy.npz", "checkpoint", "seed_*/checkpoint"):
        for found in out.glob(pattern):
            raise gs.ConfigError(f"{found} exists. Choose another --out.")


def _loaded(given: Any) -> "list[gs.Recording]":
    sources = given if isinstance(given, list | tuple) else [given]
    if not sources or not all(isinstance(x, gs.Recording | str | os.PathLike) for x in sources):
        raise gs.ConfigError(f"clone takes recordings or their paths, not {given!r:.80}.")
    loaded = [x if isinstance(x, gs.Recording) else gs.load_recording(x) for x in sources]
    require_numbered_actions(env := loaded[0].env)
    blank = inputs.blank(1, heads_of(env)[-1], recurrent=False)
    unlearnt = gs.TrainedPolicy(env, inputs.resized(blank.replace(span=np.ones(1, np.float32)), 1))
    for source, recording in zip(sources, loaded, strict=True):
        try:
            unlearnt.check(recording.env)
        except gs.ConfigError as error:
            reason = str(error).partition(": ")[2].partition(". Use")[0]
            raise gs.ConfigError(
                f"{source} is of another env than {sources[0]}: {reason}. Clone them apart."
            ) from None
    return loaded


def _chosen(recordings: "list[gs.Recording]", players: Any) -> list[str]:
    present = sorted({name for recording in recordings for name in recording.policies})
    if players is None:
        if present == [_IDLE]:
            raise gs.ConfigError("Every seat of these recordings is idle, so nobody can be cloned.")
        return [_HUMAN] if _HUMAN in present else [name for name in present if name != _IDLE]
    names = [*players] if isinstance(players, list | tuple) and players else [players]
    for name in names:
        if not isinstance(name, str) or name not in present:
            raise gs.ConfigError(f"No seat was played by {name!r:.80}. The players are {present}.")
    return sorted({*names})


def _choices(recordings: "list[gs.Recording]", names: list[str]) -> _Choices:
    parts, numbers = [], dict[bytes, int]()
    for recording in recordings:
        if not (is_chosen := np.isin(recording.policies, names)).any():
            continue
        arrays, ends = recording.arrays(), np.cumsum(recording.lengths)
        for steps in map(slice, ends - recording.lengths, ends):
            played = np.nonzero(arrays["active"][steps] & is_chosen)
            if len(actions := arrays["actions"][steps][played].astype(np.int32)):
                seen = _seen(arrays["obs"], steps, played)
                digest = hashlib.sha256(seen.tobytes() + actions.tobytes()).digest()
                number = numbers.setdefault(digest, len(numbers))
                parts.append((seen, actions, np.full(len(actions), number)))
    if not parts:
        raise gs.ConfigError(f"The seats of {names} never acted, so nobody can be cloned.")
    return _Choices(*map(np.concatenate, zip(*parts, strict=True)))


def _seen(obs: Any, steps: slice, played: Any) -> gs.Array:
    return gs.PolicyNetwork.flattened(gs.tree_map(lambda part: part[steps][played], obs))


def _distinct(network: gs.PolicyNetwork, seen: gs.Array) -> gs.PolicyNetwork:
    """Keep one of each set of equal inputs. Many copies of a rare one would swamp the rest."""
    places = {}
    for place in range(inputs.count(network)):
        column = seen[:, network.entry[place]]
        is_hot, value = network.is_one_hot[place], network.value[place]
        column = column == value if is_hot else column - value
        places[hashlib.sha256(column.tobytes()).digest()] = place
    kept = sorted(places.values())
    table = {
        name: getattr(network, name)[kept] for name in ("entry", "is_one_hot", "value", "span")
    }
    return inputs.resized(network.replace(**table), len(kept))


def _cloned(
    env: AnyEnv,
    choices: _Choices,
    seed: int,
    epochs: int,
    width: int,
    idle_penalty: float,
    temperature: float,
) -> tuple[gs.PolicyNetwork, dict[str, Any]]:
    from gridscope_train.imitation import cross_entropy, fit, surprise

    (*heads, n_actions), generator = heads_of(env), np.random.default_rng(seed)
    taken = choices.actions.reshape(len(choices.actions), -1) + np.array(heads, np.int32)
    blank = {"actor": inputs.blank(width, n_actions, recurrent=False)}
    first = learner.surveyed(blank, {"actor": choices.seen})
    first = first._replace(networks={"actor": _distinct(first.networks["actor"], choices.seen)})
    network = learner.randomised(first, seed).networks["actor"]
    # Only the entries that vary are read, so the rest need not be carried along.
    entries, places = np.unique(network.entry, return_inverse=True)
    seen, narrow = choices.seen[:, entries], network.replace(entry=places.astype(np.int32))
    penalty = idle_penalty * (np.arange(n_actions) == env.world.actions.idle().flat[0])

    def fitted(rows: gs.Array) -> gs.PolicyNetwork:
        return fit(narrow, tuple(heads), seen, taken, np.flatnonzero(rows), epochs, generator)

    def adjusted(network: gs.PolicyNetwork) -> gs.PolicyNetwork:
        weights = network.weights
        last = {"output": weights["output"], "output_bias": weights["output_bias"] - penalty}
        last = {name: (array / temperature).astype(np.float32) for name, array in last.items()}
        return network.replace(weights=weights | last)

    n_episodes = int(choices.episode.max()) + 1
    n_held = max(1, round(n_episodes * _HELD_OUT_PART)) if n_episodes > 1 else 0
    is_held = np.isin(choices.episode, generator.permutation(n_episodes)[:n_held])
    scores: dict[str, Any] = {"episodes": n_episodes, "actions": len(seen)}
    scores |= {"held_out_episodes": n_held, "held_out_actions": int(is_held.sum())}
    scores |= dict.fromkeys(["cross_entropy", "adjusted_cross_entropy", "baseline_cross_entropy"])
    if n_held:
        tested, held = fitted(~is_held), (heads, seen[is_held], taken[is_held])
        counts = np.bincount(taken[~is_held].ravel(), minlength=n_actions) + 1
        scores["adjusted_cross_entropy"] = cross_entropy(adjusted(tested), *held)
        scores["cross_entropy"] = cross_entropy(tested, *held)
        scores["baseline_cross_entropy"] = surprise(np.log(counts)[None], heads, taken[is_held])
    return adjusted(fitted(np.ones_like(is_held))).replace(entry=network.entry), scores

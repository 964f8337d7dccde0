"""`gs.Recording`: episodes that can be saved, loaded and played again."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from gridscope.arrays.backend import get_backend
from gridscope.arrays.random import Seed, as_key
from gridscope.arrays.tree import Array, tree_index, tree_map, tree_stack
from gridscope.backends.executor import failed_row
from gridscope.engine.build import make
from gridscope.engine.env import AnyEnv, executor_of, pipeline_of
from gridscope.engine.limits import bytes_of, host_memory, in_gib
from gridscope.engine.state import State
from gridscope.errors import CheckpointError, ConfigError, StepError
from gridscope.files.fit import require_rules
from gridscope.files.recording import Episodes, Header, episodes_in, joined, read, write
from gridscope.play.game import Game, GameCarry, Games, Stepped, as_outputs
from gridscope.play.policies import require_env

_MOST_LANES = 1024


class _Replay(Game):
    """It is given actions, whether to take them, and whether the next episode follows on.

    A step puts out whether it is over, who was active, their rewards, and each array they saw.
    """

    restarts = True

    def apply(self, carry: GameCarry, actions: Any) -> Stepped:
        (actions, is_live, is_followed), before = actions, carry.state

        def take(_: object) -> Any:
            taken = self.env.world.actions.coerce(actions)
            return self.pipeline.transition(before, taken, False)[:3]

        rest: Any = before, np.zeros(self.env.n_agents, np.float32), np.False_
        state, rewards, done = self.pipeline.backend.raw_when(is_live, take, rest)
        seen = as_outputs(self.pipeline.observe(before))
        outputs = [done, ~(before.terminated | before.truncated), rewards, *seen]
        return GameCarry(state, None), outputs, done & is_followed


class _Moves(NamedTuple):
    """One step of each lane that has any left. `rows` are their places among all the steps."""

    rows: Array
    outputs: Sequence[Array]
    games: Games


class Recording:
    """Episodes that were played. `gs.load_recording` reads one from a file.

    It holds no states or observations, so `states` and `arrays` play the episodes again.
    They raise `CheckpointError` if an episode does not go as it did.

    Args:
        env: the env in which they were played.
        episodes: for each, the seed or key that `env.reset` was given, and a list of what
            `env.step` was given.
        policies: a name for what played each seat.
        returns: each episode's, as (episodes, n_agents). By default a replay finds them.

    Attributes:
        env: the env that replays them.
        policies: what played each seat. A person is `"human"`.
        seed: the seed that they were played from, if it was an integer.
        lengths: the steps in each episode, as (episodes,). One that was cut short is kept.
        returns: each agent's summed rewards, as (episodes, n_agents).
        source: the file that it was read from, if any.
    """

    env: AnyEnv
    policies: tuple[str, ...]
    seed: int | None = None
    lengths: Array
    returns: Array
    source: str | None = None

    def __init__(
        self,
        env: AnyEnv,
        episodes: Iterable[tuple[Seed, Iterable[Any]]] | Episodes,
        policies: Sequence[str],
        returns: Any = None,
    ) -> None:
        needs_returns = returns is None and not isinstance(episodes, Episodes)
        if not isinstance(episodes, Episodes):
            require_env(env, "gs.Recording")
            names = policies if isinstance(policies, list | tuple) else ()
            if len(names) != env.n_agents or not all(isinstance(name, str) for name in names):
                raise ConfigError(
                    f"`policies` must list a name for each of {env.n_agents} seats, not "
                    f"{policies!r:.80}."
                )
            env, episodes = make(env, auto_reset=False), _taped(env, episodes, returns)
        self.env, self.policies, self._episodes = env, tuple(map(str, policies)), episodes
        self.lengths, self.returns = episodes.lengths, episodes.returns
        self._starts = np.concatenate([[0], np.cumsum(episodes.lengths)])
        if needs_returns:
            found = np.zeros(self.returns.shape)
            for rows, outputs, _ in self._all_moves():
                found[np.searchsorted(self._starts, rows, "right") - 1] += outputs[2]
            self.returns[:] = found

    def __add__(self, other: "Recording") -> "Recording":
        """Join the episodes of two recordings of one env. A seat whose names differ is "mixed"."""
        if not isinstance(other, Recording):
            return NotImplemented
        if make(other.env, backend=self.env.config.backend) != self.env:
            raise ConfigError(
                f"Recordings of {self.env!r} and {other.env!r} cannot be joined, because the "
                "envs' settings differ. Keep them apart."
            )
        names = [
            a if a == b else "mixed" for a, b in zip(self.policies, other.policies, strict=True)
        ]
        both = Recording(self.env, joined([self._episodes, other._episodes]), names)
        if self.source and other.source:
            both.source = "the joined files"
        return both

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the file that `gs.load_recording` reads. A failure keeps an earlier one."""
        write(path, Header.of(self.env, self.policies, self.seed), [self._episodes])

    def __repr__(self) -> str:
        return f"<Recording of {len(self.lengths)} episodes of {self.env!r}>"

    def states(self, episode: int = 0) -> list[State]:
        """Return an episode's states from its first to its last, as `gs.save_gif` takes them."""
        first, episode = self._lane_of(episode)
        begins, states = self._starts[episode], []
        for rows, _, games in self._moves(np.array([first]), np.array([episode + 1])):
            if rows[0] + 1 >= begins:
                states.append(games.one(0).state)
        if first == episode:
            start = self.env.reset(self._episodes.keys[episode])[0]
            states.insert(0, start)
        return [tree_map(np.asarray, state) for state in states]

    def rewards(self, episode: int = 0) -> Array:
        """Return the rewards of each step of an episode, as (steps, n_agents)."""
        first, episode = self._lane_of(episode)
        moves = self._moves(np.array([first]), np.array([episode + 1]))
        return np.concatenate([move.outputs[2] for move in moves])[-self.lengths[episode] :]

    def _lane_of(self, episode: int) -> tuple[int, int]:
        """Return the episode from whose key it follows, and its own number from 0."""
        count = len(self.lengths)
        is_integer = isinstance(episode, int | np.integer) and not isinstance(episode, bool)
        if not is_integer or not -count <= episode < count:
            raise ConfigError(f"There is no episode {episode!r:.80}. Choose from 0 to {count - 1}.")
        episode = int(episode) % count
        return int(np.flatnonzero(~self._episodes.follows[: episode + 1])[-1]), episode

    def arrays(self) -> dict[str, Any]:
        """Return every step of every episode as NumPy arrays, for behaviour cloning.

        The first axis is the step, with the episodes one after another.

        - `obs`: what the agents saw before they acted, as (steps, n_agents, ...) or a dict of such.
        - `actions`: what they did, as (steps, n_agents), or a tree for structured actions.
        - `rewards`: (steps, n_agents).
        - `active`: whether each agent was still playing, as (steps, n_agents).
        - `done`: whether the step ended its episode, as (steps,).
        - `episode`: the number of the step's episode, as (steps,).
        """
        n_agents, n_steps = self.env.n_agents, int(self._starts[-1])
        forms: dict[str, Any] = {
            "obs": pipeline_of(self.env).example_obs,
            "rewards": np.zeros(n_agents, np.float32),
            "active": np.zeros(n_agents, bool),
            "done": np.False_,
        }
        if (n_bytes := n_steps * bytes_of(forms)) > host_memory():
            raise ConfigError(
                f"The recording's arrays take {in_gib(n_bytes)}, which is more than this machine "
                "has. Load it with smaller `features=`, or use `states`."
            )
        arrays = tree_map(lambda form: np.zeros((n_steps, *form.shape), form.dtype), forms)
        columns = as_outputs([arrays[name] for name in ("done", "active", "rewards", "obs")])
        for rows, outputs, _ in self._all_moves():
            for whole, output in zip(columns, outputs, strict=True):
                whole[rows] = output
        episode = np.arange(len(self.lengths), dtype=np.int32).repeat(self.lengths)
        return arrays | {"episode": episode, "actions": tree_map(np.copy, self._episodes.actions)}

    def _all_moves(self) -> Iterator[_Moves]:
        firsts = np.flatnonzero(~self._episodes.follows)
        return self._moves(firsts, np.append(firsts[1:], len(self.lengths)))

    def _moves(self, firsts: Array, stops: Array) -> Iterator[_Moves]:
        """Replay side by side lanes of episodes, of which each follows on from the one before."""
        episodes, starts = self._episodes, self._starts
        size = -(-len(firsts) // -(-len(firsts) // _MOST_LANES))
        executor = executor_of(self.env).chosen(int((starts[stops] - starts[firsts]).sum()))
        games = Games(_Replay(self.env), executor.batch(size, copy=False), executor)
        returns = np.zeros(self.returns.shape)
        for low in range(0, len(firsts), size):
            own = np.minimum(np.arange(low, low + size), len(firsts) - 1)
            rows, ends = starts[firsts[own]], starts[stops[own]]
            ends[len(firsts) - low :] = 0
            games.start(episodes.keys[firsts[own]])
            while (is_live := rows < ends).any():
                now = np.minimum(rows, starts[-1] - 1)
                episode = np.searchsorted(starts, now, "right") - 1
                is_last = now + 1 == starts[episode + 1]
                given = tree_index(episodes.actions, now), is_live, is_last & (rows + 1 < ends)
                try:
                    outputs = games.step(given)[0]
                except StepError as error:
                    reason = str(error).removesuffix(".")
                    raise self._astray(episode[failed_row(error)], reason) from error
                outputs = [output[is_live] for output in outputs]
                episode, is_last = episode[is_live], is_last[is_live]
                returns[episode] += outputs[2]
                self._check(episode, is_last, outputs[0], returns)
                yield _Moves(rows[is_live], outputs, games)
                rows = rows + 1

    def _check(self, episodes: Array, is_last: Array, done: Array, returns: Array) -> None:
        for episode in episodes[done & ~is_last]:
            raise self._astray(episode, "it ends too soon")
        for episode in episodes[is_last]:
            was, now = self.returns[episode], returns[episode]
            if not (np.isclose(now, was, 1e-4, 1e-4) | np.isnan(was)).all():
                raise self._astray(
                    episode, f"its returns were {was.tolist()} and are {now.tolist()}"
                )

    def _astray(self, episode: int, reason: str) -> CheckpointError:
        cure = (
            "Use the settings and the version of the plugin that recorded it."
            if self.source
            else "Check its seed, its actions and its returns against the env that played it."
        )
        return CheckpointError(
            f"Episode {episode} of {self.source or 'the recording'} does not replay as it was "
            f"played: {reason}. {cure}"
        )


def _taped(env: AnyEnv, episodes: Any, returns: Any) -> Episodes:
    """Returns that are not given are NaN, with which any replay agrees."""
    coerce = executor_of(env).host.world.actions.coerce
    try:
        played = [(seed, list(steps)) for seed, steps in episodes]
        shape = len(played), env.n_agents
        sums = np.full(shape, np.nan) if returns is None else np.array(returns, np.float64)
    except (TypeError, ValueError) as error:
        raise ConfigError(
            f"A Recording takes a list of (seed, actions), and numbers as returns: {error}."
        ) from error
    lengths = np.array([len(steps) for _, steps in played], np.int64)
    if not (played and lengths.all()):
        raise ConfigError("A Recording needs an episode, and a step in each. Leave out empty ones.")
    if sums.shape != shape:
        raise ConfigError(f"`returns` must have the shape {shape}, not {sums.shape}.")
    keys = np.array([as_key(seed, get_backend("numpy")) for seed, _ in played])
    actions = tree_stack([coerce(step) for _, steps in played for step in steps])
    return Episodes(keys, np.zeros(len(keys), bool), lengths, sums, tree_map(np.asarray, actions))


def load_recording(path: str | os.PathLike[str], **changes: Any) -> Recording:
    """Read the episodes that `--record` or `gs.evaluate(record=)` saved.

    Args:
        path: the file.
        **changes: keywords of `gs.make` for the env that replays them: a `backend` ("auto" by
            default), the `plugins` that it was made with, other `features` to observe, or the
            new place of its data.

    Raises:
        CheckpointError: the file is damaged, or the scope's rules have changed.
    """
    if not isinstance(path, str | os.PathLike):
        raise ConfigError(f"gs.load_recording takes the path of a file, not {path!r:.80}.")
    header, arrays = read(path)
    env = make(header.config, **{"backend": "auto", **changes, "auto_reset": False})
    require_rules(env, path, rules_version=header.rules_version, actions=header.action_names)
    recording = Recording(env, episodes_in(path, arrays, env), header.policies)
    recording.seed, recording.source = header.seed, os.fspath(path)
    return recording

"""A batch of envs as a Gymnasium `VectorEnv`."""

import functools
import inspect
import time
from collections.abc import Iterator, Mapping, Sequence
from threading import get_ident
from typing import Any, TypeAlias

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from gridscope.adapters.actions import INT64, VectorActions
from gridscope.adapters.arguments import (
    EnvLike,
    Partners,
    read_flag,
    read_partners,
    refuse_setting,
    settings_of,
)
from gridscope.adapters.gymnasium_registry import stating_limit
from gridscope.adapters.learners import WithLearners
from gridscope.adapters.resets import ResetReader
from gridscope.adapters.stateful import Stateful
from gridscope.adapters.turns import exclusive
from gridscope.arrays.tree import Array, named_leaves, tree_index, tree_map
from gridscope.backends.executor import Batch, Restarted, whole_number
from gridscope.engine.build import make
from gridscope.engine.env import AnyEnv, executor_of, pipeline_of
from gridscope.engine.results import Obs
from gridscope.engine.state import State
from gridscope.errors import ConfigError, StepError, suggest
from gridscope.play.game import in_episode

_MODES = {mode.name.lower(): mode for mode in AutoresetMode}
_FIXED = ("autoreset_mode", "num_envs", "functional", "partners", "threads", "copy", "events")
# These methods give a row for each env.
BY_ENV = ("action_masks", "global_state", "observations", "render")
_SPACES = ("observation_space", "action_space", "global_state_space")
_MASK_BYTES = 512
# Python is slow to find a name in NumPy, and to count from the end of a tuple.
_ARRAY = np.ndarray
_MAX_ENVS = 2**24
_MAX_OBSERVATION_VALUES = 2**32

Info: TypeAlias = dict[str, Any]


def vector_env(
    id: EnvLike,
    num_envs: int = 1,
    *,
    autoreset_mode: str | AutoresetMode = "same_step",
    agent_axis: bool | None = None,
    agents_as_envs: bool | None = None,
    render_mode: str | None = None,
    partners: Partners | None = None,
    threads: int | None = None,
    copy: bool | None = None,
    events: bool | None = None,
    **make_arguments: Any,
) -> "VectorEnv":
    """Make a Gymnasium `VectorEnv`, which takes and returns NumPy arrays on every backend.

    Args:
        id: what `gs.make` takes, or an env.
        num_envs: how many worlds it steps.
        autoreset_mode: "same_step", "next_step" or "disabled", as Gymnasium defines them. An env
            resets once all its agents have finished.
        agent_axis: whether arrays are (num_envs, n_agents, ...) rather than (num_envs, ...). By
            default they are if there are several agents.
        agents_as_envs: show each agent as an env of its own, for code that knows only one agent.
            The result then has `num_envs * n_agents` envs, and a world's agents are side by side.
        render_mode: "rgb_array" or "ansi" for every env, or "human" to watch the first.
        partners: `{agent: policy}`. Those agents play by themselves, and have no row in any array.
        threads: the most cores that share a step in machine code, by default 1. Results do not
            depend on it.
        copy: with False, results may be views of buffers that the next step overwrites.
        events: also put each of a step's events into the info, as "events/NAME".
        **make_arguments: those of `gs.make`.
    """
    size = whole_number("num_envs", num_envs, _MAX_ENVS)
    if "n_envs" in make_arguments:
        raise ConfigError("A vector env calls its size `num_envs`, as Gymnasium does.")
    mode = _autoreset_mode(autoreset_mode)
    auto_reset = make_arguments.pop("auto_reset", None)
    if auto_reset is not None and auto_reset is not (mode != AutoresetMode.DISABLED):
        raise ConfigError("A vector env takes `autoreset_mode` in place of `auto_reset`.")
    env = make(id, **make_arguments)
    team = read_partners(env, partners)
    n_learners = env.n_agents - len(team.seats if team else ())
    is_flat = _is_flat(agent_axis, read_flag("agents_as_envs", agents_as_envs), n_learners)
    game = WithLearners(env, None, team, read_flag("events", events), mode, is_flat)
    values = size * n_learners * sum(x[0].size for _, x in named_leaves(game.pipeline.example_obs))
    if values > _MAX_OBSERVATION_VALUES:
        raise ConfigError(
            f"{size:,} envs would observe {values:,} values a step, past the limit of "
            f"{_MAX_OBSERVATION_VALUES:,}. Use fewer envs or smaller features."
        )
    copies = read_flag("copy", copy, True)
    batch = executor_of(env).batch(size, threads, copy=copies, indices=range(size), when=in_episode)
    return VectorEnv(game, batch, render_mode)


class VectorEnv(Stateful, gymnasium.vector.VectorEnv):
    """Made by `gs.vector_env`. Unless `copy=False`, its results are the caller's to change."""

    _spec: EnvSpec | None = None

    def __init__(self, game: WithLearners, batch: Batch, render_mode: str | None) -> None:
        super().__init__(game, batch, render_mode)
        env, size, n_learners = game.env, batch.size, len(game.names)
        self._envs_per_world = n_learners if game.is_flat else 1
        self._merges_axes = self._envs_per_world > 1
        self.num_envs = size * self._envs_per_world
        self.metadata["autoreset_mode"] = game.mode
        # A space holds a random generator, so these are not the env's own.
        observed: gymnasium.Space[Any] = game.pipeline.observe.space()
        acted = env.world.actions.space()
        if not game.is_flat:
            observed, acted = (batch_space(space, n_learners) for space in (observed, acted))
        self.single_observation_space, self.single_action_space = observed, acted
        self._actions, self._copies = VectorActions(game, size), batch.copy
        self._ready_shape = self._actions.ready_shape
        self._has_parts = bool(game.parts)
        self._masked_keys = [(place, key, f"_{key}") for place, key in self._info_keys]
        self._blank_info: Info = {k: None for _, *keys in self._masked_keys for k in keys}
        # An executor that reuses its buffers returns the same list, which need not be read again.
        self._buffers: Sequence[Array] | None = None
        self._views: Sequence[Array] = ()
        self._info_of_views: Info = {}
        self._everyone = np.ones(self.num_envs, bool)
        self._masks: Iterator[Array] = iter(())
        self._fixed = settings_of(env).keys() - {*dir(self)} | {*_FIXED}

    @property
    def autoreset_mode(self) -> AutoresetMode:
        """When an env that has ended starts again."""
        return self._game.mode

    def call(self, name: str, *arguments: Any, **named: Any) -> tuple[Any, ...]:
        """Return an attribute, or a method's result, for each env. A method is called only once.

        The settings that `gs.make` took, such as `max_steps`, count as attributes.
        """
        if name in ("reset", "step", "close"):
            raise ConfigError(f"Call `{name}` on the vector env itself, not through `call`.")
        name = f"single_{name}" if name in _SPACES else name
        settings = settings_of(self._game.env)
        value: Any = settings[name] if name in settings else getattr(self, name)
        value = value(*arguments, **named) if inspect.ismethod(value) else value
        if name == "functional_state" and value is not None:
            return tuple(tree_index(value, n // self._envs_per_world) for n in range(self.num_envs))
        if name == "observations":
            return tuple(tree_index(value, n) for n in range(self.num_envs))
        has_rows = name in BY_ENV and value is not None
        return tuple(value) if has_rows else (value,) * self.num_envs

    def get_attr(self, name: str) -> tuple[Any, ...]:
        """Return an attribute for each env, as `call` does."""
        return self.call(name)

    def set_attr(self, name: str, values: object) -> None:
        """Set `render_mode`, to one value or a list of equal ones. All else is refused."""
        if name != "render_mode":
            refuse_setting(name)
        first, *others = values if isinstance(values, list | tuple) and values else [values]
        if others and others != [first] * (self.num_envs - 1):
            raise ConfigError(
                f"The envs are one batch, so they need one {name}: not {values!r:.80}."
            )
        setattr(self, name, first)

    @functools.cached_property
    def functional(self) -> AnyEnv:
        """The `gs.Env` underneath. It has `auto_reset` in the mode "same_step"."""
        game = self._game
        return make(game.env, auto_reset=game.mode == AutoresetMode.SAME_STEP)

    @property
    def spec(self) -> EnvSpec | None:
        """How `gymnasium.make_vec` made this env, if it did. It states the env's time limit."""
        return self._spec

    @spec.setter
    def spec(self, spec: EnvSpec | None) -> None:
        self._spec = spec and stating_limit(spec, self._game.env)

    # A batched Box holds its bounds for every env, which a large batch may never need.
    @functools.cached_property
    def observation_space(self) -> gymnasium.Space[Array]:  # type: ignore[override]
        """The space of the whole batch's observations."""
        return batch_space(self.single_observation_space, self.num_envs)

    @functools.cached_property
    def action_space(self) -> gymnasium.Space[Any]:  # type: ignore[override]
        """The space of the whole batch's actions."""
        return batch_space(self.single_action_space, self.num_envs)

    @exclusive
    def reset(
        self,
        *,
        seed: int | Array | Sequence[int | None] | None = None,
        options: Mapping[str, object] | Sequence[Mapping[str, object] | None] | None = None,
    ) -> tuple[Obs, Info]:
        """Start every env, or those where `options["reset_mask"]` is true.

        Args:
            seed: an integer seeds the worlds with `seed`, `seed + 1` and so on. A list has a seed
                or None for each. Without one, a world's random stream goes on.
            options: those in `functional.reset_choices`. A value is for all the envs, or is a
                list with one for each. A list of dicts, one for each env, is also accepted.
        """
        reader = ResetReader(self._games, self._envs_per_world)
        each, chosen = reader.options(options)
        results = self._start(*reader.keys(seed, self._keys), each, chosen)
        shown = [*map(self._shaped, results)]
        mask = self._everyone if chosen is None else self._by_env(chosen)
        return self._game.observed(shown), self._info(shown, mask)

    def step(self, actions: Any) -> tuple[Obs, Array, Array, Array, Info]:
        """Step every env. If this raises, nothing has changed."""
        # With one native env, this method is most of a step's time, so it makes few calls.
        turns, me = self._turns, get_ident()
        if turns.owner != me:
            return turns.take(VectorEnv.step, self, actions)
        turns.stepping = me
        try:
            if not self._games.is_loaded:
                self._started("step")
            is_array = type(actions) is _ARRAY
            if not (is_array and actions.dtype is INT64 and actions.shape == self._ready_shape):
                actions = self._actions.read(actions)
            results, restarted = self._games.step(actions)
            final = self._show_restarts(results, restarted) if restarted else None
            if results is self._buffers:
                shown, info = self._views, self._info_of_views.copy()
            else:
                shown = [*map(self._shaped, results)] if self._merges_axes else results
                info, mask = self._blank_info.copy(), next(self._masks, None)
                if mask is None:
                    mask = self._more_masks()
                for place, key, mask_key in self._masked_keys:
                    info[key] = shown[place]
                    info[mask_key] = mask
                if not self._copies:
                    self._buffers, self._views, self._info_of_views = results, shown, info.copy()
            if final:
                info |= final
            if self.render_mode == "human":
                self.render()
            obs = self._game.observed(shown) if self._has_parts else shown[0]
            end = len(shown)
            return obs, shown[end - 3], shown[end - 2], shown[end - 1], info
        finally:
            turns.stepping = None

    @exclusive
    def observations(self) -> Obs:
        """Return what every env shows now, as after loading a checkpoint."""
        view = self._started("observations").read(WithLearners.view)
        return self._game.observed([*map(self._shaped, view)])

    @exclusive
    def action_masks(self) -> Array:
        """Return `functional.action_mask` of every env, shaped like the observations."""
        return self._shaped(self._started("action_masks").read(WithLearners.action_mask))

    @exclusive
    def global_state(self) -> Array:
        """Return `functional.global_state` with a row for each env, for a centralised critic."""
        return self._by_env(self._started("global_state").read(WithLearners.global_state))

    @property
    def single_global_state_space(self) -> gymnasium.spaces.Box:
        """The space of one row of `global_state()`."""
        return self._game.env.global_state_space

    @functools.cached_property
    def global_state_space(self) -> gymnasium.Space[Array]:
        """The space of `global_state()`."""
        return batch_space(self.single_global_state_space, self.num_envs)

    @property
    @exclusive
    def functional_state(self) -> Any:
        """A copy of the worlds' states as one batch, or None before a reset.

        Assign such a batch to go on from it.
        """
        return (carries := self._carries()) and carries.state

    @functional_state.setter
    @exclusive
    def functional_state(self, states: State) -> None:
        size = self._batch.size
        if not isinstance(states, State):
            raise StepError(f"Expected a batch of states, but got {type(states).__name__}.")
        for name, leaf in named_leaves(states):
            if np.shape(leaf)[:1] != (size,):
                raise StepError(
                    f"state.{name} has shape {np.shape(leaf)}, but its first axis must have one "
                    f"row for each of the {size} worlds."
                )
        states = tree_map(np.asarray, states)
        first = pipeline_of(executor_of(self._game.env).host).admit(tree_index(states, 0))
        self._resume(tree_map(lambda like, leaf: leaf.astype(like.dtype), first, states))

    def close(self, **arguments: object) -> None:
        """End its threads, and close the window if there is one."""
        super().close()
        gymnasium.vector.VectorEnv.close(self, **arguments)

    def __getstate__(self) -> dict[str, object]:
        return super().__getstate__() | {"_buffers": None, "_views": (), "_masks": iter(())}

    def _form(self) -> dict[str, object]:
        form = {"agents_as_envs": True} if self._game.is_flat else {"agent_axis": True}
        return {"autoreset_mode": self._game.mode.name.lower(), **form}

    def _frames(self, frames: list[object]) -> object:
        return tuple(frame for frame in frames for _ in range(self._envs_per_world))

    def _shaped(self, array: Array) -> Array:
        return array.reshape(-1, *array.shape[2:]) if self._merges_axes else array

    def _by_env(self, by_world: Array) -> Array:
        return by_world.repeat(self._envs_per_world, axis=0) if self._merges_axes else by_world

    def _more_masks(self) -> Array:
        """Cutting a small array from a block is quicker than making it."""
        self._masks = iter(np.ones((1 + _MASK_BYTES // self.num_envs, self.num_envs), bool))
        return next(self._masks)

    def _info(self, results: Sequence[Array] | Mapping[int, Array], mask: Array) -> Info:
        info, mask = {}, mask.copy()
        for place, key, mask_key in self._masked_keys:
            info[key] = results[place]
            info[mask_key] = mask
        return info

    def _only(self, rows: Array, array: Array) -> Array:
        kept = np.zeros(array.shape, array.dtype)
        kept[rows] = array[rows]
        return self._shaped(kept)

    def _show_restarts(self, results: Sequence[Array], restarted: Restarted) -> Info | None:
        """Put the new episodes' views into `results`, and return the info of those that ended."""
        rows, final = restarted.rows, None
        if self._game.mode == AutoresetMode.SAME_STEP:
            worlds = np.zeros(self._batch.size, bool)
            worlds[rows] = True
            ended, last = self._by_env(worlds), np.empty(self.num_envs, object)
            arrays = [self._shaped(each[rows]) for each in results[: len(self._game.parts) or 1]]
            seen = (
                map(self._game.observed, zip(*arrays, strict=True))
                if self._has_parts
                else arrays[0]
            )
            last[ended] = np.fromiter(seen, object, len(arrays[0]))
            values = {place: self._only(rows, results[place]) for place, _ in self._info_keys}
            final = {
                "final_obs": last,
                "_final_obs": ended,
                "final_info": self._info(values, ended),
                "_final_info": ended.copy(),
            }
        for result, fresh in zip(results, restarted.outputs, strict=False):
            result[rows] = fresh
        return final


def _autoreset_mode(mode: object) -> AutoresetMode:
    for name, known in _MODES.items():
        if isinstance(mode, str | AutoresetMode) and mode in (name, known, known.value):
            return known
    raise ConfigError(f"There is no autoreset_mode {mode!r:.80}. {suggest(mode, _MODES)}")


def _is_flat(agent_axis: object, agents_as_envs: bool, n_learners: int) -> bool:
    can_be_flat = agents_as_envs or n_learners == 1
    if agent_axis is None:
        return can_be_flat
    if agent_axis is False and can_be_flat:
        return True
    if isinstance(agent_axis, int | np.bool_) and agent_axis == 1:
        if agents_as_envs:
            raise ConfigError("With agents_as_envs there is no agent axis. Leave out `agent_axis`.")
        return False
    raise ConfigError(
        f"agent_axis cannot be {agent_axis!r:.80}. It is True, or False if there is only one "
        f"agent; this env has {n_learners}. To show each as an env, pass agents_as_envs=True."
    )


def _mend_episode_statistics() -> None:
    """Before 1.4, Gymnasium's wrapper loses a step of each episode. Mend that for our envs only."""
    if tuple(map(int, gymnasium.__version__.split(".")[:2])) >= (1, 4):
        return
    from gymnasium.wrappers.vector import RecordEpisodeStatistics

    original = RecordEpisodeStatistics.step

    @functools.wraps(original)
    def step(self: Any, actions: Any) -> Any:
        results = original(self, actions)
        mode = self.env.metadata.get("autoreset_mode")
        if mode == AutoresetMode.SAME_STEP and isinstance(self.unwrapped, VectorEnv):
            # The info holds this array, so it is replaced and not cleared.
            ended, self.prev_dones = self.prev_dones, np.zeros_like(self.prev_dones)
            self.episode_returns[ended] = self.episode_lengths[ended] = 0
            self.episode_start_times[ended] = time.perf_counter()
        return results

    RecordEpisodeStatistics.step = step  # type: ignore[method-assign]


_mend_episode_statistics()

"""What the adapters that hold their own state have in common."""

from collections.abc import Container, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np
from gymnasium.utils import seeding
from numpy.typing import ArrayLike

from gridscope.adapters.arguments import RENDER_MODES, refuse_setting, saved_partners
from gridscope.adapters.learners import WithLearners
from gridscope.adapters.resets import keys_from
from gridscope.adapters.turns import Turns, exclusive
from gridscope.arrays.tree import Array, named_leaves, tree_stack
from gridscope.backends.executor import Batch
from gridscope.engine.env import executor_of, pipeline_of
from gridscope.engine.state import State
from gridscope.errors import ConfigError, StepError, suggest
from gridscope.play.game import Choices, GameCarry, Games
from gridscope.play.member import copied

if TYPE_CHECKING:
    from gridscope.viewing.viewer import Viewer

_WEIGHTS = "layout_weights"


class Stateful:
    """Holds a batch of episodes. It seeds, starts, shows and pickles them, one thread at a time."""

    functional_state: Any
    # The settings that a caller might assign, to no effect.
    _fixed: Container[str] = ()
    # These two are named as in Gymnasium, whose checker reads them.
    _np_random: np.random.Generator | None = None
    _np_random_seed: int | None = None
    _has_new_generator = False

    def __init__(self, game: WithLearners, batch: Batch, render_mode: str | None) -> None:
        self._turns = Turns()
        self.render_mode = render_mode
        self.metadata: dict[str, Any] = {"render_modes": [*RENDER_MODES], "render_fps": 8}
        self._game, self._batch, self._games = game, batch, Games(game, batch)
        keys = [*game.view_names, *game.tallies]
        # Each key of the info, and its place in the results of a step.
        self._info_keys = list(enumerate(keys, start=len(game.parts) or 1))
        self._has_weights = _WEIGHTS in game.env.reset_choices & game.pipeline.example.memory.keys()
        self._kept_choices: dict[str, object] = {}
        self._viewer: Viewer | None = None

    def __setattr__(self, name: str, value: object) -> None:
        if name in self._fixed:
            refuse_setting(name)
        is_unknown_mode = name == "render_mode" and str(value) not in RENDER_MODES
        if is_unknown_mode and value is not None:
            hint = suggest(value, RENDER_MODES)
            raise ConfigError(f"There is no render mode {value!r:.80}. {hint}")
        super().__setattr__(name, value)

    @property
    def np_random(self) -> np.random.Generator:
        """The generator that wrappers draw from. Assign one, and it seeds the next `reset`."""
        if self._np_random is None:
            self._np_random, self._np_random_seed = seeding.np_random(self._np_random_seed)
        return self._np_random

    @np_random.setter
    def np_random(self, generator: np.random.Generator) -> None:
        if not isinstance(generator, np.random.Generator):
            raise ConfigError(f"np_random must be a NumPy Generator, not {generator!r:.80}.")
        self._np_random, self._np_random_seed, self._has_new_generator = generator, -1, True

    @property
    def np_random_seed(self) -> int:
        """The seed that replays the episodes since seeding, or -1 if `np_random` was assigned."""
        if self._np_random_seed is None:
            self._np_random, self._np_random_seed = seeding.np_random()
        return self._np_random_seed

    @exclusive
    def set_layout_weights(self, weights: ArrayLike) -> None:
        """Change how often each layout is drawn, from each env's next episode on.

        The env must have been made with `layout_weights=`. Nothing is compiled again.
        """
        env = executor_of(self._game.env).host
        if not self._has_weights:
            raise ConfigError(
                "This env draws its layouts evenly. To change that during a run, make it with "
                "`layouts=` and `layout_weights=`."
            )
        carries = self._carries()
        state = carries.state if carries else pipeline_of(env).example
        state = env.world.weigh_layouts(state, weights)
        if carries:
            self._games.load(carries._replace(state=copied(state)))
        self._kept_choices[_WEIGHTS] = np.array(weights, np.float32)

    @exclusive
    def render(self) -> Any:
        """Draw the present state, as `render_mode` says."""
        if self.render_mode is None:
            gymnasium.logger.warn("Nothing is rendered unless the env is made with `render_mode=`.")
            return None
        env, games = self._game.env, self._started("render")
        if self.render_mode != "human":
            states = (games.one(index).state for index in range(self._batch.size))
            return self._frames([env.render(state, self.render_mode) for state in states])
        if self._viewer is None:
            from gridscope.viewing.viewer import Viewer

            self._viewer = Viewer()
        self._viewer.show(env, games.one(0).state)
        return None

    @exclusive
    def close(self) -> None:
        """End any threads, and close the window if there is one."""
        self._games.close()
        if self._viewer is not None:
            self._viewer.close()
            self._viewer = None

    @property
    @exclusive
    def resume_settings(self) -> dict[str, object]:
        """What `gs.save` stores beside the state, so that a checkpoint can make this env again."""
        settings, team = self._form(), self._game.team
        if self._game.shows_events:
            settings["events"] = True
        if team:
            memory = self._started("resume_settings").carries().memory
            settings["partners"] = saved_partners(team)
            settings["partner_memory"] = dict(named_leaves(copied(memory)))
        return settings

    @exclusive
    def resume(self, state: State, partner_memory: Mapping[str, Array] | None = None) -> None:
        """Assign `functional_state`, and give partners the memory in `resume_settings`."""
        if not isinstance(partner_memory, Mapping | None):
            raise ConfigError(f"partner_memory must be a dict, not {partner_memory!r:.80}.")
        self.functional_state = state
        if partner_memory and (carries := self._carries()):
            for name, leaf in named_leaves(carries.memory):
                if name not in partner_memory or np.shape(partner_memory[name]) != leaf.shape:
                    raise ConfigError("The saved memory is not of these partners.")
                leaf[...] = partner_memory[name]
            self._games.load(carries)

    @exclusive
    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_games": self._carries(), "_viewer": None}

    def __setstate__(self, fields: dict[str, Any]) -> None:
        vars(self).update(fields, _games=Games(fields["_game"], fields["_batch"]))
        if fields["_games"]:
            self._games.load(copied(fields["_games"]))

    def _form(self) -> dict[str, object]:
        """Return the adapter's own arguments that decide the form of its results."""
        return {}

    def _frames(self, frames: list[object]) -> object:
        return frames[0]

    def _started(self, method: str) -> Games:
        if not self._games.is_loaded:
            raise StepError(f"`{method}` was called before `reset`. Call `reset` first.")
        return self._games

    def _carries(self) -> GameCarry | None:
        return copied(self._games.carries()) if self._games.is_loaded else None

    def _resume(self, states: State) -> None:
        """Go on from a batch of checked states. Partners forget what they had seen."""
        memory = tree_stack([self._game.first_memory] * self._batch.size)
        self._games.load(GameCarry(states, memory))
        if self._has_weights:
            self._kept_choices[_WEIGHTS] = np.array(states.memory[_WEIGHTS][0])

    def _keys(self, seed: int | None) -> Array:
        """Return each env's key for a reset. Without a seed, its random stream goes on."""
        size = self._batch.size
        if seed is None and self._has_new_generator:
            return self.np_random.integers(2**32, size=(size, 2), dtype=np.uint32)
        if seed is None and self._games.is_loaded:
            return np.array(self._games.carries(lambda carry: carry.state.rng_key))
        return keys_from(self.np_random_seed if seed is None else seed, size)

    def _start(
        self, seed: int | None, keys: Array, each: Sequence[Choices], chosen: Array | None = None
    ) -> list[Array]:
        """Start every env, or those where `chosen` is true, and return all envs' results.

        They are a view, and zeros for the tallies. `seed` is the number that gave all the keys.
        """
        if chosen is not None and not self._games.is_loaded:
            raise StepError("Call `reset`, for all the envs, before a partial reset.")
        rows = None if chosen is None else chosen.nonzero()[0]
        view = self._games.start(keys, [{**self._kept_choices, **own} for own in each], rows)
        self._has_new_generator = False
        if seed is not None:
            self._np_random, self._np_random_seed = seeding.np_random(seed)
        if self.render_mode == "human":
            self.render()
        shape = (self._batch.size, *self._game.row_shape)
        return view + [np.zeros(shape, dtype) for dtype in self._game.tallies.values()]


def game_of(adapter: Stateful) -> WithLearners:
    """Return the engine's side of `adapter`."""
    return adapter._game  # noqa: SLF001

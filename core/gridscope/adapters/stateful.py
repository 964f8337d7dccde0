"""What the adapters that hold their own state have in common."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np
from numpy.typing import ArrayLike

from gridscope.adapters.arguments import saved_partners
from gridscope.adapters.game import WithLearners
from gridscope.adapters.resets import Choices, Seeded, as_arrays
from gridscope.adapters.turns import Turns, exclusive
from gridscope.arrays.tree import Array, named_leaves, tree_map, tree_stack
from gridscope.backends.executor import Batch
from gridscope.engine.config import checks_are_on
from gridscope.engine.env import executor_of, pipeline_of
from gridscope.engine.state import State
from gridscope.errors import ConfigError, StepError
from gridscope.play.game import Carry, Games, is_brief

if TYPE_CHECKING:
    from gridscope.viewing.viewer import Viewer

_WEIGHTS = "layout_weights"


class Stateful(Seeded):
    """Holds a batch of episodes, and starts, shows and pickles them, for one thread at a time."""

    functional_state: Any

    def __init__(self, game: WithLearners, batch: Batch, render_mode: str | None) -> None:
        self._turns = Turns()
        self.render_mode = render_mode
        self._game, self._batch, self._games = game, batch, Games(game, batch)
        keys = [*game.view_names, *game.tallies]
        # Each key of the info, and its place in the results of a step.
        self._info_keys = list(enumerate(keys, start=len(game.parts) or 1))
        self._has_started = False
        self._has_weights = (
            _WEIGHTS in game.env.reset_choices & pipeline_of(game.env).example.memory.keys()
        )
        self._kept_choices: dict[str, object] = {}
        self._viewer: Viewer | None = None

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
        state, memory = self._carries()[:2] if self._has_started else (pipeline_of(env).example, ())
        state = env.world.weigh_layouts(state, weights)
        if self._has_started:
            self._load(Carry(tree_map(np.array, state), memory))
        self._kept_choices[_WEIGHTS] = np.array(weights, np.float32)

    @exclusive
    def render(self) -> Any:
        """Draw the present state, as `render_mode` says."""
        if self.render_mode is None:
            gymnasium.logger.warn("Nothing is rendered unless the env is made with `render_mode=`.")
            return None
        self._require_start("render")
        env, games = self._game.env, self._games
        if self.render_mode != "human":
            states = (games.one(index).state for index in range(self._batch.size))
            return self._frames([env.render(state, self.render_mode) for state in states])
        if self._viewer is None:
            from gridscope.viewing.viewer import Viewer

            self._viewer = Viewer()
        self._viewer.show(env, games.one(0).state)
        return None

    @property
    @exclusive
    def resume_settings(self) -> dict[str, object]:
        """What `gs.save` stores beside the state, so that a checkpoint can make this env again."""
        settings, team = self._settings(), self._game.team
        if self._game.shows_events:
            settings["events"] = True
        if team:
            settings["partners"] = saved_partners(team)
            settings["partner_memory"] = dict(named_leaves(self._carries().memory))
        return settings

    @exclusive
    def resume(self, state: State, partner_memory: Mapping[str, Array] | None = None) -> None:
        """Assign `functional_state`, and give partners the memory in `resume_settings`."""
        if not isinstance(partner_memory, Mapping | None):
            raise ConfigError(f"partner_memory must be a dict, not {partner_memory!r:.80}.")
        self.functional_state = state
        if partner_memory:
            states, memory = self._carries()[:2]
            for name, leaf in named_leaves(memory):
                if name not in partner_memory or np.shape(partner_memory[name]) != leaf.shape:
                    raise ConfigError("The saved memory is not of these partners.")
                leaf[...] = partner_memory[name]
            self._load(Carry(states, memory))

    @exclusive
    def __getstate__(self) -> dict[str, object]:
        carries = self._carries() if self._has_started else None
        return vars(self) | {"_games": carries, "_viewer": None}

    def __setstate__(self, fields: dict[str, Any]) -> None:
        vars(self).update(fields, _games=Games(fields["_game"], fields["_batch"]))
        if self._has_started:
            self._load(tree_map(np.array, fields["_games"]))

    def _settings(self) -> dict[str, object]:
        return {}

    def _frames(self, frames: list[object]) -> object:
        return frames[0]

    @exclusive
    def _close(self) -> None:
        self._games.close()
        if self._viewer is not None:
            self._viewer.close()
            self._viewer = None

    def _require_start(self, method: str) -> None:
        if not self._has_started:
            raise StepError(f"`{method}` was called before `reset`. Call `reset` first.")

    def _carries(self) -> Carry:
        return tree_map(np.array, self._games.carries())

    def _load(self, carries: Carry) -> None:
        self._games.load(carries)
        self._has_started = True

    def _resume(self, states: State) -> None:
        """Go on from a batch of checked states. Partners forget what they had seen."""
        self._load(Carry(states, tree_stack([self._game.first_memory] * self._batch.size)))
        if self._has_weights:
            self._kept_choices[_WEIGHTS] = np.array(states.memory[_WEIGHTS][0])

    def _own_keys(self) -> Array:
        current = self._games.carries(lambda c: c.state.rng_key) if self._has_started else None
        return self._unseeded_keys(self._batch.size, current)

    def _start(
        self, keys: Array, each: Sequence[Choices], chosen: Array | None = None
    ) -> list[Array]:
        """Start every env, or those where `chosen` is true, and return all envs' results.

        They are a view, and zeros for the tallies.
        """
        if chosen is not None and not self._has_started:
            raise StepError("Call `reset`, for all the envs, before a partial reset.")
        games, each = self._games, [{**self._kept_choices, **own} for own in each]
        if chosen is None:
            carries, view = self._started(keys, each, self._batch.indices)
            games.load(carries)
        else:
            rows = chosen.nonzero()[0]
            if len(rows) and not any(each):
                games.write(WithLearners.begin, rows, keys[rows])
            elif len(rows):
                own = each if len(each) == 1 else [each[row] for row in rows]
                games.put(rows, self._started(keys[rows], own, rows)[0])
            view = games.read(WithLearners.view)
        self._has_started = True
        if self.render_mode == "human":
            self.render()
        shape = (self._batch.size, *self._game.row_shape)
        return view + [np.zeros(shape, dtype) for dtype in self._game.tallies.values()]

    def _started(self, keys: Array, each: Sequence[Choices], indices: Any) -> tuple[Carry, Any]:
        """Numbers are arguments of one program, and the host takes any other choice.

        So no value, such as a name, ever needs a program of its own.
        """
        games, env, size, start = self._games, self._game.env, len(keys), WithLearners.start
        games.count(size)
        options = {"indices": indices, "is_brief": is_brief(env, size)}
        if not any(each):
            return games.map(start, keys, {}, **options)
        # Some mistakes are caught only uncompiled.
        on_host = games.on_host(start)
        first = on_host(keys[0], each[0])
        if size > 1 and games.compiles and checks_are_on(env.config):
            # Not every `start` can be traced on its choices. The loop below reports real faults.
            with contextlib.suppress(Exception):
                return games.map(start, keys, as_arrays(each, size), **options)
        return tree_stack([first, *(on_host(keys[i], each[i % len(each)]) for i in range(1, size))])

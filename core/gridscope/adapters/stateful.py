"""What the adapters that hold their own state have in common."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np
from numpy.typing import ArrayLike

from gridscope.adapters.building import Stepping, saved_partners
from gridscope.adapters.choices import Choices
from gridscope.adapters.game import Carry, Game
from gridscope.adapters.numpy_runner import NumpyRunner
from gridscope.adapters.runner import Runner
from gridscope.adapters.seeding import Seeded
from gridscope.adapters.turns import Turns, exclusive
from gridscope.arrays.tree import Array, named_leaves, tree_map, tree_stack
from gridscope.engine.env import pipeline_of
from gridscope.engine.state import State
from gridscope.errors import ConfigError, StepError

if TYPE_CHECKING:
    from gridscope.viewing.viewer import Viewer

_WEIGHTS = "layout_weights"


class Stateful(Seeded):
    """Holds a batch of episodes, and starts, shows and pickles them, for one thread at a time."""

    functional_state: Any

    def __init__(
        self, game: Game, size: int | None, stepping: Stepping, render_mode: str | None
    ) -> None:
        self._turns = Turns()
        self.render_mode = render_mode
        self._game, self._runner_arguments = game, (game, size, stepping)
        self._runner = _make_runner(game, size, stepping)
        keys = [*game.view_names, *(f"reward_terms/{name}" for name in game.term_names)]
        # Each key of the info, and its place in the results of a step.
        self._info_keys = list(enumerate(keys, start=1))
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
        env = self._runner.host.env
        if not self._has_weights:
            raise ConfigError(
                "This env draws its layouts evenly. To change that during a run, make it with "
                "`layouts=` and `layout_weights=`."
            )
        state, memory = self._carries() if self._has_started else (pipeline_of(env).example, ())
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
        env, runner = self._game.env, self._runner
        if self.render_mode != "human":
            states = (runner.one(index).state for index in range(runner.size))
            return self._frames([env.render(state, self.render_mode) for state in states])
        if self._viewer is None:
            from gridscope.viewing.viewer import Viewer

            self._viewer = Viewer()
        self._viewer.show(env, runner.one(0).state)
        return None

    @property
    @exclusive
    def resume_settings(self) -> dict[str, object]:
        """What `gs.save` stores beside the state, so that a checkpoint can make this env again."""
        settings, team = self._settings(), self._game.team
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
            states, memory = self._carries()
            for name, leaf in named_leaves(memory):
                if name not in partner_memory or np.shape(partner_memory[name]) != leaf.shape:
                    raise ConfigError("The saved memory is not of these partners.")
                leaf[...] = partner_memory[name]
            self._load(Carry(states, memory))

    @exclusive
    def __getstate__(self) -> dict[str, object]:
        carries = self._carries() if self._has_started else None
        return vars(self) | {"_runner": carries, "_viewer": None}

    def __setstate__(self, fields: dict[str, Any]) -> None:
        vars(self).update(fields, _runner=_make_runner(*fields["_runner_arguments"]))
        if self._has_started:
            self._load(tree_map(np.array, fields["_runner"]))

    def _settings(self) -> dict[str, object]:
        return {}

    def _frames(self, frames: list[object]) -> object:
        return frames[0]

    @exclusive
    def _close(self) -> None:
        if self._viewer is not None:
            self._viewer.close()
            self._viewer = None

    def _require_start(self, method: str) -> None:
        if not self._has_started:
            raise StepError(f"`{method}` was called before `reset`. Call `reset` first.")

    def _carries(self) -> Carry:
        return tree_map(np.array, self._runner.carries())

    def _load(self, carries: Carry) -> None:
        self._runner.load(carries)
        self._has_started = True

    def _resume(self, states: State) -> None:
        """Go on from a batch of checked states. Partners forget what they had seen."""
        self._load(Carry(states, tree_stack([self._game.seats.first_memory] * self._runner.size)))
        if self._has_weights:
            self._kept_choices[_WEIGHTS] = np.array(states.memory[_WEIGHTS][0])

    def _own_keys(self) -> Array:
        runner = self._runner
        current = runner.keys() if self._has_started else None
        return self._unseeded_keys(runner.size, current)

    def _start(
        self, keys: Array, each: Sequence[Choices], chosen: Array | None = None
    ) -> list[Array]:
        """Start every env, or those where `chosen` is true, and return all envs' results.

        They are a view, and zeros for the reward terms.
        """
        if chosen is not None and not self._has_started:
            raise StepError("Call `reset`, for all the envs, before a partial reset.")
        view = self._runner.start(keys, [{**self._kept_choices, **own} for own in each], chosen)
        self._has_started = True
        if self.render_mode == "human":
            self.render()
        return view + [np.zeros(view[0].shape[:2], np.float32) for _ in self._game.term_names]


def _make_runner(game: Game, size: int | None, stepping: Stepping) -> Runner:
    if game.env.config.backend == "jax":
        from gridscope.adapters.jax_runner import JaxRunner

        return JaxRunner(game, size, stepping)
    if game.is_native:
        from gridscope.adapters.native_runner import NativeRunner

        return NativeRunner(game, size, stepping)
    return NumpyRunner(game, size, stepping)

"""One env whose actions and results are dicts by agent: the work behind two interfaces."""

from collections.abc import Mapping, Sequence
from threading import get_ident
from typing import Any, TypeAlias

import gymnasium
import numpy as np

from gridscope.adapters.actions import JointAction, OwnActions, own_actions
from gridscope.adapters.arguments import read_flag
from gridscope.adapters.learners import WithLearners
from gridscope.adapters.resets import read_seed
from gridscope.adapters.stateful import Stateful
from gridscope.adapters.turns import exclusive
from gridscope.arrays.tree import Array, tree_stack
from gridscope.engine.env import AnyEnv, executor_of, pipeline_of
from gridscope.engine.results import Obs
from gridscope.engine.state import State
from gridscope.errors import StepError
from gridscope.play.game import Choices, in_episode
from gridscope.play.team import Team

Infos: TypeAlias = dict[str, dict[str, Any]]
StepByAgent: TypeAlias = tuple[
    dict[str, Obs], dict[str, float], dict[str, bool], dict[str, bool], Infos
]

_INT8 = np.dtype(np.int8)


class OneWorld(Stateful):
    """Each agent's info is flat and has the same keys from the reset on.

    Libraries that turn infos into tensors need that.
    """

    def __init__(
        self,
        env: AnyEnv,
        team: Team | None,
        render_mode: str | None,
        copy: bool | None,
        events: bool | None,
    ) -> None:
        game = WithLearners(env, team=team, shows_events=read_flag("events", events))
        # Most results become Python numbers, so only the observations are ever copied.
        super().__init__(game, executor_of(env).batch(1, copy=False, when=in_episode), render_mode)
        self.functional = env
        self.metadata["name"] = f"gridscope_{env.config.scope}"
        self._copies = read_flag("copy", copy, True)
        self._rows = {name: row for row, name in enumerate(game.names)}
        self._playing: list[str] = []
        self._joint_action, self._own_actions = JointAction(game), own_actions(game)
        # A space holds a random generator, so no two agents or envs may share one.
        self._observation_spaces: dict[str, Any] = {
            name: _observed_by(env, seat) for name, seat in zip(game.names, game.seats, strict=True)
        }
        self._action_spaces = {
            name: self._own_actions.get(name, env.world.actions).space() for name in game.names
        }
        self._state: State | None = None

    @property
    @exclusive
    def functional_state(self) -> Any:
        """The state of `functional`, or None before a reset. Assign one to go on from it."""
        if self._state is None and self._games.is_loaded:
            self._state = self._game.pipeline.admit(self._games.one(0).state)
        return self._state

    @functional_state.setter
    @exclusive
    def functional_state(self, state: State) -> None:
        state = self._game.pipeline.admit(state)
        self._resume(tree_stack([state]))
        finished = self._game.own(np.asarray(state.terminated | state.truncated))
        self._state = None
        self._playing = [name for name, row in self._rows.items() if not finished[row]]

    def __getstate__(self) -> dict[str, object]:
        return super().__getstate__() | {"_state": None}

    @exclusive
    def _reset(self, seed: object, choices: Choices) -> tuple[dict[str, Obs], Infos]:
        number = None if seed is None else read_seed(seed)
        results = self._start(number, self._keys(number), [choices])
        self._state, self._playing = None, [*self._rows]
        return self._by_agent(results, self._playing), self._infos(results)

    def _step(self, actions: Any) -> StepByAgent:
        # With a native env, this method is most of a step's time, so it makes few calls.
        turns, me = self._turns, get_ident()
        if turns.owner != me:
            return turns.take(OneWorld._step, self, actions)
        turns.stepping = me
        try:
            if not (playing := self._playing):
                self._started("step")
                if isinstance(actions, Mapping) and not actions:
                    return {}, {}, {}, {}, {}
                raise StepError("The episode is over, and no agent is left. Call `reset`.")
            if self._own_actions:
                actions = self._as_the_world_numbers(actions)
            results, _ = self._games.step(self._joint_action(actions, playing))
            if self._state is not None:
                self._state = None
            seen = results[0].copy() if self._copies and not self._game.parts else results[0]
            (paid,), (ended,) = results[-3].tolist(), results[-2].tolist()
            (cut,), remaining = results[-1].tolist(), []
            observations, rewards, terminations, truncations = {}, {}, {}, {}
            for name in playing:
                row = self._rows[name]
                observations[name], rewards[name] = seen[0, row, ...], paid[row]
                terminations[name], truncations[name] = ended[row], cut[row]
                if not (ended[row] or cut[row]):
                    remaining.append(name)
            if self._game.parts:
                observations = self._by_agent(results, playing)
            infos = self._infos(results)
            if len(remaining) < len(playing):
                self._playing = remaining
            if self.render_mode == "human":
                self.render()
            return observations, rewards, terminations, truncations, infos
        finally:
            turns.stepping = None

    @exclusive
    def _observations(self, agents: Sequence[str]) -> dict[str, Obs]:
        return self._by_agent(self._started("observations").read(WithLearners.view), agents)

    @exclusive
    def _action_masks(self) -> dict[str, Array]:
        (rows,) = self._started("action_masks").read(WithLearners.action_mask)
        masks = dict(zip(self._rows, rows, strict=True))
        return masks | {name: own.mask(masks[name]) for name, own in self._own_actions.items()}

    def _as_the_world_numbers(self, actions: Any) -> dict[str, Array]:
        self._joint_action.check_names(actions, self._playing)
        return {name: self._own_actions[name].whole(actions[name]) for name in self._playing}

    def _by_agent(self, view: Sequence[Array], agents: Sequence[str]) -> dict[str, Obs]:
        obs: Any = self._game.observed(view)
        rows, spaces = self._rows, self._observation_spaces
        if not self._game.parts:
            return {name: obs[0, rows[name], ...] for name in agents}
        obs = {part: array.copy() if self._copies else array for part, array in obs.items()}
        return {n: {part: obs[part][0, rows[n], ...] for part in spaces[n]} for n in agents}

    def _infos(self, results: Sequence[Array]) -> Infos:
        infos: Infos = {}
        own: list[tuple[dict[str, Any], int]] = []
        info: dict[str, Any]
        for name in self._playing:
            infos[name] = info = {}
            own.append((info, self._rows[name]))
        for place, key in self._info_keys:
            if key == "action_mask":
                # Gymnasium's spaces take only int8 in `sample(mask)`.
                values = results[place].astype(_INT8)[0]
                if self._own_actions:
                    values = [*map(OwnActions.mask_to_sample, self._own_actions.values(), values)]
            elif key == "layout_index":
                values = results[place].tolist() * len(self._rows)
            else:
                (values,) = results[place].tolist()
            for info, row in own:
                info[key] = values[row]
        return infos


def _observed_by(env: AnyEnv, seat: int) -> gymnasium.Space[Any]:
    """Leave out the parts that are wholly hidden from the agent."""
    space, parts = pipeline_of(env).observe.space(), env.config.features
    if not (env.world.roles and isinstance(parts, Mapping)):
        return space
    offers, hidden = pipeline_of(env).parts.features, env.world.roles[seat].hidden
    kept = [
        p for p, names in parts.items() if any(offers[n].part.name not in hidden for n in names)
    ]
    # Gymnasium has no use for an empty Dict.
    return gymnasium.spaces.Dict({part: space[part] for part in kept}) if kept else space  # type: ignore[index]

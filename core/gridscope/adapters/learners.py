"""One env as its learners meet it: the pure functions that every backend runs for an adapter."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete, Tuple
from gymnasium.vector import AutoresetMode

from gridscope.adapters.arguments import agent_names
from gridscope.arrays.tree import Array, ArrayLike, tree_map, with_children
from gridscope.engine.inputs import has_mask
from gridscope.engine.results import Obs
from gridscope.engine.state import State
from gridscope.play.game import Game, GameCarry, Stepped
from gridscope.play.team import Team, lineup_of

# Python is slow to find a member of an enum.
_SAME_STEP = AutoresetMode.SAME_STEP


@dataclasses.dataclass(unsafe_hash=True)
class WithLearners(Game):
    """Its actions and outputs have a row for each learner, and none for a partner.

    A *view* is a list: the observation's arrays, then those that `view_names` names. A step puts
    out the view, the arrays that `tallies` names, the rewards, `terminated` and `truncated`.

    Args:
        team: the partners, as the caller gave them.
        shows_events: whether a step puts out its events.
        mode: when a step asks for a restart. The env's own `auto_reset` does not count.
        is_flat: whether each learner will be shown as an env of its own. A lone one's outputs
            then have no row.

    Attributes:
        seats: the learners'.
        names: what adapters call them.
        row_shape: the shape of an output that has one number for each learner.
        parts: the keys of the observation, if it is a dict.
        tallies: what a step counts for each learner, with its dtype. A reset shows zeros.
        n_packed: how many integers an action has, if it is a tuple of them, and otherwise 0. Such
            actions come as one array, (learners, parts), which costs Python far less than a tree.
    """

    team: Team | None = dataclasses.field(default=None, compare=False)
    shows_events: bool = False
    mode: AutoresetMode = AutoresetMode.DISABLED
    is_flat: bool = False

    def __post_init__(self) -> None:
        if self.team and not self.lineup:
            self.lineup = lineup_of(self.team)
        super().__post_init__()
        env, space = self.env, self.env.action_space
        self.restarts = self.mode != AutoresetMode.DISABLED

        self._is_partner = np.isin(range(env.n_agents), self.team.seats if self.team else ())
        self.seats: list[int] = np.flatnonzero(~self._is_partner).tolist()
        self.names = [agent_names(env)[seat] for seat in self.seats]
        self.row_shape = () if self.is_flat and len(self.seats) == 1 else (len(self.seats),)
        self._own_rows = np.array(self.seats, np.int32) if self.row_shape else self.seats[0]
        self._has_every_row = self.row_shape == (env.n_agents,)

        example = self.pipeline.example_obs
        self.parts = tuple(example) if isinstance(example, dict) else ()
        is_numbered = space == Discrete(max(len(env.action_names), 1))
        shown = {
            "action_mask": has_mask(env.world) or (env.n_agents > 1 and is_numbered),
            "layout_index": len(env.config.layouts) > 1,
            "playing": self.is_flat and len(self.seats) > 1,
        }
        self.view_names = tuple(name for name, is_shown in shown.items() if is_shown)
        valid = np.tile(env.world.actions.valid_mask(), (env.n_agents, 1))
        self._fixed_mask = None if has_mask(env.world) else valid

        events = self.pipeline.no_events if self.shows_events else ()
        self.tallies: dict[str, type] = {
            **{f"reward_terms/{name}": np.float32 for name in sorted(env.config.rewards)},
            **{f"events/{name}": np.int32 for name in events},
        }
        self._places_in_info: list[Any] = [key.split("/", 1) for key in self.tallies]

        idle, self.n_packed = env.world.actions.idle(), 0
        if isinstance(space, Tuple) and isinstance(idle, tuple) and len(idle) == len(space):
            self.n_packed = len(idle) * all(isinstance(part, Discrete) for part in space)

    def __reduce__(self) -> tuple[object, ...]:
        return WithLearners, (self.env, None, self.team, self.shows_events, self.mode, self.is_flat)

    def observed(self, view: Sequence[Array]) -> Obs:
        """Return the observation with which a view, or a step's outputs, begin."""
        return dict(zip(self.parts, view, strict=False)) if self.parts else view[0]

    def own(self, array: Array) -> Array:
        """Return the learners' rows of an array that has one for each agent. A number stays."""
        return array if self._has_every_row or not array.ndim else array[self._own_rows]

    def idle_actions(self) -> Any:
        """Return the learners' actions that do nothing, in NumPy."""
        return tree_map(lambda leaf: np.asarray(leaf)[self.seats], self.env.world.actions.idle())

    def joint(self, actions: Any) -> Any:
        if self.n_packed and hasattr(actions, "ndim"):
            parts = [actions[:, part] for part in range(self.n_packed)]
            actions = with_children(self.env.world.actions.idle(), parts)
        if self.lineup:
            # A partner's row holds some learner's action until the partner's own replaces it.
            rows = np.maximum(np.cumsum(~self._is_partner, dtype=np.int32) - 1, 0)
            actions = tree_map(lambda leaf: leaf[rows], actions)
        return self.env.world.actions.coerce(actions)

    def apply(self, carry: GameCarry, actions: Any) -> Stepped:
        info: Any
        state, obs, rewards, done, info = self.pipeline.step(
            carry.state, actions, auto_reset=False, events=self.shows_events
        )
        if self.lineup:
            state, done = self.ended_with_learners(state)
        terminated, truncated = state.terminated, state.truncated
        if "playing" in self.view_names:
            # An env of one agent may end only once, so one that finishes early waits for the rest.
            terminated, truncated = terminated & done, truncated & done
        again: ArrayLike = done if self.mode is _SAME_STEP else False
        if self.restarts and self.mode is not _SAME_STEP:
            again = self._have_learners_ended(carry.state)
            terminated, truncated = terminated & ~again, truncated & ~again
        outputs = self._view_of_all(state, obs)
        for group, name in self._places_in_info:
            outputs.append(info[group][name])
        outputs += rewards, terminated, truncated
        if not self._has_every_row:
            outputs = [*map(self.own, outputs)]
        return GameCarry(state, carry.memory), outputs, again

    def ended_with_learners(self, state: State) -> tuple[State, Array]:
        """Cut the partners' episode short once no learner is left. Also return whether it is."""
        done = self._have_learners_ended(state)
        cut = done & self._is_partner & ~state.terminated
        return state.replace(truncated=state.truncated | cut), done

    def view(self, carry: GameCarry) -> list[Array]:
        return [*map(self.own, self._view_of_all(carry.state, self.pipeline.observe(carry.state)))]

    def action_mask(self, carry: GameCarry) -> Array:
        return self.own(self._mask_of_all(carry.state))

    def global_state(self, carry: GameCarry) -> Array:
        return self.pipeline.global_state(carry.state)

    def _have_learners_ended(self, state: State) -> Array:
        return self.env.world.backend.all(self.own(state.terminated | state.truncated))

    def _mask_of_all(self, state: State) -> Array:
        return self.pipeline.action_mask(state) if self._fixed_mask is None else self._fixed_mask

    def _view_of_all(self, state: Any, obs: Any) -> list[Array]:
        names = self.view_names
        view = [obs[part] for part in self.parts] if self.parts else [obs]
        if "action_mask" in names:
            view.append(self._mask_of_all(state))
        if "layout_index" in names:
            # It is one number for the world, unless the learners are envs of their own.
            shape = self._is_partner.shape if "playing" in names else ()
            view.append(self.env.world.xp.broadcast_to(state.layout_index, shape))
        if "playing" in names:
            view.append(~(state.terminated | state.truncated))
        return view

"""One env as its learners meet it: the pure functions that every backend runs for an adapter."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete, Tuple
from gymnasium.vector import AutoresetMode

from gridscope.adapters.arguments import agent_names
from gridscope.arrays.tree import Array, ArrayLike, tree_map, with_children
from gridscope.engine.env import AnyEnv
from gridscope.engine.inputs import has_mask
from gridscope.engine.results import Obs
from gridscope.engine.state import State
from gridscope.play.game import Carry, Game, Outcome
from gridscope.play.team import Lineup, Team, lineup_of


@dataclasses.dataclass(frozen=True)
class WithLearners(Game):
    """Its actions and outputs have a row for each learner, and none for a partner.

    A *view* is a list: the observation's arrays, then those that `view_names` names. A step puts
    out the view, the arrays that `tallies` names, the rewards, `terminated` and `truncated`.

    Args:
        mode: when a step asks for a restart. The env's own `auto_reset` does not count.
        is_flat: whether each learner will be shown as an env of its own. A lone one's outputs
            then have no row.
        shows_events: whether a step puts out its events.
        team: the partners, as the caller gave them.
    """

    mode: AutoresetMode = AutoresetMode.DISABLED
    is_flat: bool = False
    shows_events: bool = False
    team: Team | None = dataclasses.field(default=None, compare=False)

    @classmethod
    def beside(cls, env: AnyEnv, team: Team | None, *settings: Any) -> WithLearners:
        return cls(env, lineup_of(team) if team else None, *settings, team=team)  # type: ignore[misc]

    def __reduce__(self) -> tuple[object, ...]:
        return WithLearners.beside, (
            self.env,
            self.team,
            self.mode,
            self.is_flat,
            self.shows_events,
        )

    @property
    def restarts(self) -> bool:
        return self.mode != AutoresetMode.DISABLED

    @functools.cached_property
    def names(self) -> list[str]:
        """The learners."""
        return [agent_names(self.env)[seat] for seat in self.seats]

    @property
    def seats(self) -> list[int]:
        return self._learners.tolist()

    @functools.cached_property
    def parts(self) -> tuple[str, ...]:
        """The keys of the observation, if it is a dict."""
        example = self.pipeline.example_obs
        return tuple(example) if isinstance(example, dict) else ()

    def observed(self, view: Sequence[Array]) -> Obs:
        """Return the observation with which a view, or a step's outputs, begin."""
        return dict(zip(self.parts, view, strict=False)) if self.parts else view[0]

    @functools.cached_property
    def view_names(self) -> tuple[str, ...]:
        env = self.env
        is_numbered = env.action_space == Discrete(max(len(env.action_names), 1))
        shown = {
            "action_mask": has_mask(env.world) or (env.n_agents > 1 and is_numbered),
            "layout_index": len(env.config.layouts) > 1,
            "playing": self.is_flat and len(self.names) > 1,
        }
        return tuple(name for name, is_shown in shown.items() if is_shown)

    @functools.cached_property
    def tallies(self) -> dict[str, type]:
        """What a step counts for each learner, with its dtype. A reset shows zeros."""
        events = self.pipeline.no_events if self.shows_events else ()
        terms = {f"reward_terms/{name}": np.float32 for name in sorted(self.env.config.rewards)}
        return terms | {f"events/{name}": np.int32 for name in events}

    @functools.cached_property
    def row_shape(self) -> tuple[int, ...]:
        """The shape of an output that has one number for each learner."""
        return () if self.is_flat and len(self.names) == 1 else (len(self.names),)

    @functools.cached_property
    def n_packed(self) -> int:
        """How many integers an action has, if it is a tuple of them, and otherwise 0.

        Such actions come as one array, (learners, parts), which costs Python far less than a tree.
        """
        space, idle = self.env.action_space, self.env.world.actions.idle()
        is_tuple = isinstance(space, Tuple) and isinstance(idle, tuple) and len(idle) == len(space)
        return len(idle) if is_tuple and all(isinstance(p, Discrete) for p in space) else 0  # type: ignore[attr-defined]

    def own(self, *arrays: Array) -> list[Array]:
        """Return the learners' rows of each array."""
        return [array[self._learners] for array in arrays] if self.lineup else list(arrays)

    def idle_actions(self) -> Any:
        """Return the learners' actions that do nothing, in NumPy."""
        return tree_map(lambda x: np.asarray(x)[self._learners], self.env.world.actions.idle())

    def start(self, key: Array, choices: Mapping[str, object]) -> tuple[Carry, list[Array]]:
        carry = Carry(self.pipeline.start(key, **choices), self.first_memory)
        return carry, self.view(carry)

    def begin(self, key: Array) -> Carry:
        return self.asking(Carry(self.pipeline.start(key), self.first_memory))

    def begin_again(self, carry: Carry) -> tuple[Carry, list[Array]]:
        fresh = Carry(self.pipeline.restart(carry.state), self.first_memory)
        return fresh, self.view(fresh)

    def joint(self, actions: Any) -> Any:
        if self.n_packed and hasattr(actions, "ndim"):
            parts = [actions[:, part] for part in range(self.n_packed)]
            actions = with_children(self.env.world.actions.idle(), parts)
        if self.lineup:
            # A partner's row holds some learner's action until the partner's own replaces it.
            rows = np.maximum(np.cumsum(~self._is_partner, dtype=np.int32) - 1, 0)
            actions = tree_map(lambda leaf: leaf[rows], actions)
        return self.env.world.actions.coerce(actions)

    def cue(self, carry: Carry) -> tuple[Array, Array]:
        # The key follows from the state, so a seed or a checkpoint fixes the partners' play too.
        key = self.env.world.random.fold_in(carry.state.rng_key, carry.state.time)
        return self.pipeline.observe(carry.state), key

    def apply(self, carry: Carry, actions: Any) -> Outcome:
        backend, before = self.env.world.backend, carry.state
        state, obs, rewards, done, info = self.pipeline.step(
            before, actions, auto_reset=False, events=self.shows_events
        )
        if self.lineup:
            state, done = self.ended_with_learners(state)
        terms = [info[group][name] for group, name in self._places]  # type: ignore[literal-required]
        *paid, terminated, truncated = self.own(*terms, rewards, state.terminated, state.truncated)
        if "playing" in self.view_names:
            # An env of one agent may end only once, so one that finishes early waits for the rest.
            terminated, truncated = terminated & done, truncated & done
        again: ArrayLike = done if self.mode == AutoresetMode.SAME_STEP else np.False_
        if self.mode == AutoresetMode.NEXT_STEP:
            again = backend.all(*self.own(before.terminated | before.truncated))
            terminated, truncated = terminated & ~again, truncated & ~again
        outputs = [*self._view(state, obs), *self._rows(*paid, terminated, truncated)]
        return Carry(state, carry.memory), outputs, again

    def ended_with_learners(self, state: State) -> tuple[State, Array]:
        """Cut the partners' episode short once no learner is left. Also return whether it is."""
        done = self.env.world.backend.all(*self.own(state.terminated | state.truncated))
        cut = done & self._is_partner & ~state.terminated
        return state.replace(truncated=state.truncated | cut), done

    def view(self, carry: Carry) -> list[Array]:
        return self._view(carry.state, self.pipeline.observe(carry.state))

    def action_mask(self, carry: Carry) -> Array:
        return self._rows(*self.own(self._action_mask(carry.state)))[0]

    def global_state(self, carry: Carry) -> Array:
        return self.pipeline.global_state(carry.state)

    @functools.cached_property
    def _places(self) -> list[list[str]]:
        return [key.split("/", 1) for key in self.tallies]

    @functools.cached_property
    def _is_partner(self) -> Array:
        groups = self.lineup.seats if isinstance(self.lineup, Lineup) else ()
        return np.isin(np.arange(self.env.n_agents), [seat for own in groups for seat in own])

    @functools.cached_property
    def _learners(self) -> Array:
        return np.flatnonzero(~self._is_partner).astype(np.int32)

    @functools.cached_property
    def _valid_actions(self) -> Array:
        return np.tile(self.env.world.actions.valid_mask(), (self.env.n_agents, 1))

    def _action_mask(self, state: State) -> Array:
        return self.pipeline.action_mask(state) if has_mask(self.env.world) else self._valid_actions

    def _rows(self, *arrays: Array) -> list[Array]:
        return list(arrays) if self.row_shape else [array[0] for array in arrays]

    def _view(self, state: State, obs: Obs) -> list[Array]:
        own, names = self.own, self.view_names
        view = [obs[part] for part in self.parts] or [obs]
        if "action_mask" in names:
            view.append(self._action_mask(state))
        view = self._rows(*own(*view))
        if "layout_index" in names:
            shape = self.row_shape if self.is_flat else ()
            view.append(self.env.world.xp.broadcast_to(vars(state)["layout_index"], shape))
        if "playing" in names:
            view += own(~(state.terminated | state.truncated))
        return view

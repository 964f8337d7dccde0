"""One kind of game: an env, its policies, its seats and its rate, compiled before anyone plays."""

import importlib.util
import itertools
import secrets
import warnings
from collections.abc import Sequence
from typing import Any

import gridscope as gs

from gridscope_web import limits
from gridscope_web.frames import Camera


class Stages:
    """Prepares teams and cameras. Rounds that are alike share them."""

    def __init__(self, backend: str) -> None:
        self._backend = backend
        self._ready: dict[object, tuple[gs.Team, Camera]] = {}

    def prepare(self, env: gs.Env, seating: dict[int, str]) -> tuple[gs.Team, Camera]:
        key = env, *seating.items()
        if key not in self._ready:
            camera = Camera(gs.make(env, backend="numpy"))
            self._ready[key] = self._team(env, seating), camera
        return self._ready[key]

    def _team(self, env: gs.Env, seating: dict[int, str]) -> gs.Team:
        # An env on "auto" would stop to compile in the middle of someone's game.
        if self._backend != "auto":
            return _rehearsed(env, seating, self._backend)
        if not all(map(importlib.util.find_spec, ("jax", "equinox", "llvmlite"))):
            return _rehearsed(env, seating, "numpy")
        try:
            return _rehearsed(env, seating, "native")
        except gs.PluginError as error:
            team = _rehearsed(env, seating, "numpy")
            message = f"This game cannot be compiled, so it runs on NumPy, which is slower. {error}"
            warnings.warn(message, gs.PluginWarning, stacklevel=1)
            return team


def _rehearsed(env: gs.Env, seating: dict[int, str], backend: str) -> gs.Team:
    env = gs.make(env, backend=backend, auto_reset=False)
    team = gs.Team(env, seating)
    # Machine code leaves a first start to NumPy, and compiles the second.
    for seed in range(2):
        gs.Match(team, [], seed).step(env.world.actions.idle())
    return team


class Stage:
    """What `gridscope serve ID` or one round of a study plays.

    Attributes:
        seats: those that people may take.
    """

    def __init__(
        self,
        stages: Stages,
        env: gs.Env,
        partners: Sequence[str],
        people: int,
        seat: int | None,
        *,
        fps: float,
        see_all: bool,
        seed: int | None,
    ) -> None:
        self.people, self.fps, self.see_all, self._seed = people, fps, see_all, seed
        self.seats, seating = _seating(env.n_agents, partners, people, seat)
        if not (fps == 0 or 0.1 <= fps <= limits.FPS):
            raise gs.ConfigError(f"fps must be 0, or from 0.1 to {limits.FPS}, not {fps}.")
        self._team, self.camera = stages.prepare(env, seating)
        self.env = self._team.env
        self.camera.require_fit(is_whole=see_all or not people)
        self.camera.frame(self.match([]).state, None, [])
        self.actions = [
            {"name": name, "keys": keys}
            for name, keys in zip(env.action_names, gs.key_bindings(env), strict=True)
        ]

    def match(self, seats: Sequence[int]) -> gs.Match:
        seed = secrets.randbits(32) if self._seed is None else self._seed
        return gs.Match(self._team, seats, seed)

    def facts(self) -> dict[str, Any]:
        """What any browser may know. No policy is named."""
        return {
            "actions": self.actions if self.people else [],
            "fps": self.fps,
            "steps": self.env.config.max_steps,
            "limited": bool(self.camera.is_limited and self.people and not self.see_all),
            "colors": gs.AGENT_COLORS,
        }


def _seating(
    n_agents: int, partners: Sequence[str], people: int, seat: int | None
) -> tuple[list[int], dict[int, str]]:
    """Return the seats that people may take, and the policies by seat."""
    agents, n_others = [*range(n_agents)], n_agents - people
    if n_others < 0:
        raise gs.ConfigError(f"There are {people} people, but n_agents is {n_agents}.")
    if seat is not None and seat >= n_agents:
        raise gs.ConfigError(f"There is no seat {seat}. The seats are 0 to {n_agents - 1}.")
    if partners and not n_others:
        raise gs.ConfigError("People have every seat, so none is left for a policy. Leave it out.")
    if len(partners) not in (0, 1, n_others):
        raise gs.ConfigError(
            f"There are {len(partners)} policies for {n_others} other agents. Give one for them "
            "all, or one for each."
        )
    fixed = [((seat or 0) + person) % n_agents for person in range(people)]
    if len(partners) > 1:
        return fixed, dict(zip([n for n in agents if n not in fixed], partners, strict=True))
    # People replace the policy where they sit, so one compilation serves every seat.
    everywhere = dict(zip(agents, itertools.cycle(partners)))
    return agents if seat is None else fixed, everywhere

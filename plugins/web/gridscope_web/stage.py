"""One kind of game: an env, its policies, its seats and its rate, compiled before anyone plays."""

import importlib.util
import itertools
import secrets
import warnings
from collections.abc import Sequence
from typing import Any

import gridscope as gs
import numpy as np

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
        parts: the name and the number of values of each integer after an action's first.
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
        self._keys = gs.key_bindings(env)
        named = env.world.actions.action_set.parts.items()
        self.parts = [(name, int(size)) for name, sizes in named for size in np.ravel(sizes)]

    def match(self, seats: Sequence[int]) -> gs.Match:
        seed = secrets.randbits(32) if self._seed is None else self._seed
        return gs.Match(self._team, seats, seed)

    def facts(self, seat: int | None = None) -> dict[str, Any]:
        """What a browser may know, before or after it has a seat. No policy is named."""
        seats, roles = self.seats if seat is None else [seat], self.env.world.roles
        idle = self.env.world.actions.action_set.idle

        def is_own(name: str) -> bool:
            allowed = [roles[each].actions if roles else None for each in seats]
            is_allowed = any(own is None or name in own for own in allowed)
            return bool(self.people) and (is_allowed or name == idle)

        actions = enumerate(zip(self.env.action_names, self._keys, strict=True))
        return {
            "actions": [{"number": n, "name": a, "keys": k} for n, (a, k) in actions if is_own(a)],
            "parts": [
                {"number": n, "name": name, "size": size}
                for n, (name, size) in enumerate(self.parts)
                if is_own(name)
            ],
            "fps": self.fps,
            "steps": self.env.config.max_steps,
            "limited": not self.see_all and all(self.camera.views[each] for each in seats),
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

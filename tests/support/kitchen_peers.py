"""The published kitchens, driven as black boxes behind one interface.

Each has `make` (the arguments of our matching env), `reset(seed)`, which returns the start in the
words of `build_state` and the observation, and `step(actions)`, which returns the observation and
`{our reward term: values}`.
"""

import gridscope as gs
import numpy as np

_JAXMARL_FACINGS = ("up", "down", "right", "left")


class Jaxmarl:
    def __init__(self, env):
        import jax

        self._env, self._key = env, jax.random.key
        self._reset, self._step = jax.jit(env.reset), jax.jit(env.step_env)
        self._observe = jax.jit(env.get_obs)

    def _stacked(self, by_agent):
        return np.stack([by_agent[agent] for agent in self._env.agents])

    def reset(self, seed):
        obs, self._state = self._reset(self._key(seed))
        return self._start(self._state), self._stacked(obs)

    def step(self, actions):
        joint = dict(zip(self._env.agents, map(int, actions), strict=True))
        obs, self._state, rewards, _, info = self._step(self._key(0), self._state, joint)
        terms = {"delivery": rewards, "shaping": info["shaped_reward"]}
        return self._stacked(obs), {name: self._stacked(terms[name]) for name in self.terms}


class JaxmarlV1(Jaxmarl):
    terms = ("delivery", "shaping")

    def __init__(self, layout, **options):
        """`layout` is a name, or rows."""
        import jaxmarl
        from jaxmarl.environments.overcooked import layout_grid_to_dict, overcooked_layouts

        is_named = isinstance(layout, str)
        theirs = overcooked_layouts[layout] if is_named else layout_grid_to_dict("\n".join(layout))
        super().__init__(jaxmarl.make("overcooked", layout=theirs, **options))
        self.make = {"id": "overcooked_v1", "layout": layout, **options}

    def _start(self, state):
        """Hands and pots are read off the observation."""
        seen = np.asarray(self._observe(state)["agent_0"])
        places = np.asarray(state.agent_pos)[:, ::-1].tolist()
        items = {21: "soup:onion,onion,onion", 22: "dish", 23: "onion"}
        pots = []
        for row, column in np.argwhere(seen[..., 10]).tolist():
            idle, cooked, left = seen[row, column, [16, 18, 20]].tolist()
            status = "idle" if idle else "cooking" if left else "ready"
            if idle or cooked:
                pots.append([row, column, ["onion"] * (idle + cooked), status, left])
        return {
            "pos": places,
            "dir": [_JAXMARL_FACINGS[index] for index in state.agent_dir_idx.tolist()],
            "held": [next((items[c] for c in items if seen[*at, c]), None) for at in places],
            "pots": pots,
        }


class JaxmarlV1AsOriginal(JaxmarlV1):
    """Against `overcooked_ai`, whose useful dish differs, so that shaping is not compared."""

    terms = ("delivery",)

    def __init__(self, theirs, ours):
        super().__init__(theirs)
        self.make = {
            "id": f"overcooked_ai/{ours}",
            "old_dynamics": True,
            "features": ["jaxmarl_v1"],
        }


class JaxmarlV2(Jaxmarl):
    terms = ("delivery", "shaping")

    def __init__(self, layout, rows=None, **options):
        import jaxmarl
        from jaxmarl.environments.overcooked_v2.layouts import Layout

        theirs = Layout.from_string("\n".join(rows)) if rows else layout
        super().__init__(jaxmarl.make("overcooked_v2", layout=theirs, **options))
        self.make = {"id": "overcooked_v2", "layout": rows or layout, **options}

    def _start(self, state):
        agents, packed = state.agents, int(state.recipe)
        start = {
            "pos": np.stack([agents.pos.y, agents.pos.x], axis=1).tolist(),
            "dir": [_JAXMARL_FACINGS[index] for index in agents.dir.tolist()],
            # Two bits of flags, then two bits for the count of each kind.
            "recipe": [kind for kind in range(10) for _ in range(packed >> (2 + 2 * kind) & 3)],
        }
        if self.make.get("op_ingredient_permutations"):
            start["permutations"] = state.ingredient_permutations.tolist()
        return start


class Cogrid:
    """Its ghost items are wiped from the masks, and only its deliveries are compared."""

    def __init__(self, theirs, ours):
        import cogrid.envs  # noqa: F401
        from cogrid.envs import registry

        self._env = registry.make(f"Overcooked-{theirs}-V0")
        self.make = {"id": f"overcooked/{ours}", "features": ["cogrid"]}
        world = gs.make(**self.make).world
        haunted = [world.ids["pot"], world.ids["delivery_zone"]]
        self._rows, self._columns = np.nonzero(np.isin(world.layout_maps[0], haunted))

    def _stacked(self, by_agent):
        obs = np.stack(list(by_agent.values()))
        masks = obs[:, 122:892].reshape(2, 10, 7, 11)
        masks[:, 2:, self._rows, self._columns] = 0
        return np.concatenate([obs[:, :122], masks.reshape(2, -1)], axis=1)

    def reset(self, seed):
        obs = self._stacked(self._env.reset(seed=seed)[0])
        facings = [gs.DIRECTIONS[index] for index in obs[:, :4].argmax(axis=1)]
        return {"pos": obs[:, 55:57].astype(int).tolist(), "dir": facings}, obs

    def step(self, actions):
        obs, rewards, *_ = self._env.step(dict(enumerate(actions)))
        # Shaping never adds up to a delivery's 20.
        return self._stacked(obs), {"delivery": np.array(list(rewards.values())) // 20}


def without_contests(env, state, actions):
    """Make the last agent wait if the outcome would depend on a random priority."""
    moves = {"up": (-1, 0), "down": (1, 0), "left": (0, -1), "right": (0, 1)}
    here = np.asarray(state.agent_pos)
    wanted = here + [moves.get(env.action_names[action], (0, 0)) for action in actions]
    if np.abs(wanted[0] - wanted[1]).sum() and not (wanted == here[::-1]).all(axis=1).any():
        return actions
    return [*actions[:-1], env.action_names.index("noop")]

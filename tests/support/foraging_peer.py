"""Play lbforaging from plain data, and hold `foraging` to what it did."""

import warnings
from types import SimpleNamespace

import gridscope as gs
import numpy as np
from gridscope_foraging import build_state, describe_state
from small_grids import stepper

DEFAULTS = {
    "min_player_level": 1,
    "max_player_level": 2,
    "min_food_level": 1,
    "max_food_level": None,
    "max_episode_steps": 50,
    "force_coop": False,
}


def published(settings):
    from lbforaging.foraging import ForagingEnv

    # It cannot declare the space of its images, and its bounds fail on a field that is not square.
    plain = {"field_size": tuple(settings["field_size"]), "grid_observation": False}
    with warnings.catch_warnings(action="ignore"):
        peer = ForagingEnv(**DEFAULTS | settings | plain)
    peer._grid_observation = settings.get("grid_observation", False)
    unbounded = SimpleNamespace(shape=peer.observation_space[0].shape, contains=lambda obs: True)
    peer.observation_space = [unbounded] * settings["players"]
    return peer


def words_of(peer):
    return {
        "pos": [[int(n) for n in player.position] for player in peer.players],
        "levels": [int(player.level) for player in peer.players],
        "food": [[r, c, int(peer.field[r, c])] for r, c in np.argwhere(peer.field).tolist()],
    }


def record(settings, start, plan):
    """Return the episode that lbforaging plays from `start`."""
    peer = published(settings)
    peer.reset(seed=0)
    peer.field[:] = 0
    for row, column, level in start["food"]:
        peer.field[row, column] = level
    for player, pos, level in zip(peer.players, start["pos"], start["levels"], strict=True):
        player.position, player.level = tuple(pos), level
    peer._food_spawned = peer.field.sum()
    peer._gen_valid_moves()
    steps = []
    for actions in plan:
        obs, rewards, done, _, _ = peer.step(actions)
        valid = [{action.value for action in peer._valid_actions[p]} for p in peer.players]
        steps.append(
            {
                "actions": actions,
                "state": words_of(peer),
                "obs": np.stack(obs).astype(int).tolist(),
                "rewards": [float(reward) for reward in rewards],
                "mask": [[action in own for action in range(6)] for own in valid],
                "done": bool(done),
            }
        )
        if done:
            break
    return {"settings": settings, "start": start, "steps": steps}


def replay(episode, backend="numpy"):
    env = gs.make("foraging", **episode["settings"])
    state, step = build_state(env, **episode["start"]), stepper(env, backend)
    for expected in episode["steps"]:
        state, obs, rewards, done, _ = step(state, np.array(expected["actions"]))
        assert describe_state(env, state) == expected["state"]
        assert (obs.dtype, obs.tolist()) == (np.float32, expected["obs"])
        assert all(env.observation_space.contains(np.asarray(own)) for own in obs)
        np.testing.assert_allclose(rewards, expected["rewards"], atol=1e-6)
        assert env.action_mask(state).tolist() == expected["mask"]
        assert done == expected["done"]

"""Play rware from plain data, and hold `warehouse` to what it did."""

import warnings

import gridscope as gs
import numpy as np
from gridscope_warehouse import build_state, describe_state
from small_grids import stepper

DEFAULTS = {
    "shelf_rows": 1,
    "shelf_columns": 3,
    "column_height": 8,
    "msg_bits": 0,
    "sensor_range": 1,
    "max_inactivity_steps": None,
    "max_steps": 500,
}
MOST_DRAWS = 2000


def published(settings):
    from rware.warehouse import RewardType, Warehouse

    reward_type = RewardType[settings.get("reward_type", "individual").upper()]
    with warnings.catch_warnings(action="ignore"):
        return Warehouse(**DEFAULTS | settings | {"reward_type": reward_type})


def words_of(peer):
    def places(things):
        return [[int(thing.y), int(thing.x)] for thing in things]

    return {
        "pos": places(peer.agents),
        "dir": [agent.dir.name.lower() for agent in peer.agents],
        "carrying": [agent.carrying_shelf is not None for agent in peer.agents],
        "shelves": sorted(places(peer.shelfs)),
        "requested": sorted(places(peer.request_queue)),
    }


def record(settings, start, plan):
    """Return the episode that rware plays from `start`. `plan(words)` gives actions, or None."""
    from rware.warehouse import Direction

    peer = published(settings)
    peer.reset(seed=0)
    shelves = dict(zip(map(tuple, start["shelves"]), peer.shelfs, strict=True))
    for place, shelf in shelves.items():
        shelf.y, shelf.x = place
    peer.request_queue = [shelves[tuple(place)] for place in start["requested"]]
    for number, agent in enumerate(peer.agents):
        agent.y, agent.x = place = tuple(start["pos"][number])
        agent.dir = Direction[start["dir"][number].upper()]
        agent.carrying_shelf = shelves[place] if start["carrying"][number] else None
    peer._recalc_grid()
    steps, done = [], False
    while not done and (actions := plan(words_of(peer))) is not None:
        obs, rewards, done, _, _ = peer.step(actions)
        steps.append(
            {
                "actions": actions,
                "state": words_of(peer),
                "obs": np.stack(obs).tolist(),
                "rewards": [float(reward) for reward in rewards],
                "done": bool(done),
            }
        )
    return {"settings": settings, "start": start, "steps": steps}


def replay(episode, backend="numpy"):
    """Ties and new requests are drawn by lot, so some draw of ours must match the peer's."""
    env = gs.make("warehouse", **episode["settings"])
    state, step = build_state(env, **episode["start"]), stepper(env, backend)
    for expected in episode["steps"]:
        actions, wanted = np.array(expected["actions"]), expected["state"]
        for lot in range(MOST_DRAWS):
            result = step(state.replace(rng_key=[0, lot]), actions)
            same_places = result.state.agent_pos.tolist() == wanted["pos"]
            if same_places and result.rewards.tolist() == expected["rewards"]:
                break
        assert result.rewards.tolist() == expected["rewards"]
        state, obs, found = result.state, result.obs, describe_state(env, result.state)
        if state.events["delivered"].any():
            assert len(found["requested"]) == len(wanted["requested"])
            found["requested"] = wanted["requested"]
            kept = {name: getattr(state, name) for name in ("time", "has_delivered", "quiet_steps")}
            state = build_state(env, **found).replace(**kept)
            obs = env.observe(state)
        assert found == wanted
        assert obs.dtype == np.float32
        np.testing.assert_allclose(obs, expected["obs"], atol=1e-6)
        assert all(env.observation_space.contains(np.asarray(own)) for own in obs)
        assert result.done == expected["done"]

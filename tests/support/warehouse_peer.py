"""Play rware from plain data, and hold `warehouse` to what it did."""

import warnings

import gridscope as gs
import numpy as np
from gridscope.arrays.tree import tree_index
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
    from rware.warehouse import ImageLayer, ObservationType, RewardType, Warehouse

    reward_type = RewardType[settings.get("reward_type", "individual").upper()]
    enums = {"reward_type": reward_type}
    enums["observation_type"] = ObservationType[
        settings.get("observation_type", "flattened").upper()
    ]
    if layers := settings.get("image_observation_layers"):
        enums["image_observation_layers"] = [ImageLayer[name.upper()] for name in layers]
    with warnings.catch_warnings(action="ignore"):
        return Warehouse(**DEFAULTS | settings | enums)


def plain(obs):
    """Return all the robots' observations as lists, with a dict in our arrangement."""
    if not isinstance(obs[0], dict):
        return np.stack(obs).tolist()
    if "sensors" in obs[0]:
        obs = [own["self"] | _columns(own["sensors"]) for own in obs]
    return {name: plain([own[name] for own in obs]) for name in obs[0]}


def _columns(cells):
    names = [name for name in cells[0] if cells[0][name] is not None]
    return {
        name.replace("direction", "agent_direction"): [cell[name] for cell in cells]
        for name in names
    }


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
                "obs": plain(obs),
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
            said = {name: state.memory[name] for name in state.memory.keys() & {"message"}}
            state = build_state(env, **found).replace(**kept).remember(**said)
            obs = env.observe(state)
        assert found == wanted
        ours, theirs = (
            {"": each} if not isinstance(each, dict) else each for each in (obs, expected["obs"])
        )
        assert ours.keys() == theirs.keys()
        for name, values in ours.items():
            assert values.shape == np.shape(theirs[name]), name
            np.testing.assert_allclose(values, theirs[name], atol=1e-6, err_msg=name)
        assert isinstance(obs, dict) or obs.dtype == np.float32
        for robot in range(env.n_agents):
            assert tree_index(gs.tree_map(np.asarray, obs), (robot, ...)) in env.observation_space
        assert result.done == expected["done"]

"""Seeded play through every interface, summed up as digests that no later version may change.

`python tests/support/seeded_episodes.py` prints them. Those in `tests/across/seeded_episodes.json`
were printed by version 0.2.0.
"""

import hashlib
import json
import tempfile
from functools import partial
from pathlib import Path

import gridscope as gs
import numpy as np
from command_line import gridscope

KITCHEN, FOOD = "overcooked_ai/cramped_room", "foraging/6x6-3p-2f"
WORLDS = [KITCHEN, FOOD, "warehouse/tiny-2ag", "search_rescue", "overcooked", "overcooked_v1"]
WORLDS += ["overcooked_v2", "arc"]


def digest(*trees):
    """Floats are rounded, since backends agree only within 1e-5."""
    total = hashlib.sha256()

    def add(leaf):
        values = np.round(np.asarray(leaf, np.float64), 3) + 0.0
        total.update(repr(values.shape).encode() + values.tobytes())

    gs.tree_map(add, trees)
    return total.hexdigest()[:16]


def in_order(values):
    return [values[name] for name in sorted(values)]


def by_key(obs, key):
    return (key[0] >> np.arange(len(obs), dtype=np.uint32) * 4) % 5


def counting(obs, key, offset, count):
    return (by_key(obs, key).astype(np.int32) + count + offset) % 5, count + 1


def turning(n_agents):
    def turn(state, mask, memory):
        return (memory + state.time + mask.sum(1)) % 5, (memory + 2) % 7

    return gs.Policy("turn", turn, memory=np.arange(n_agents, dtype=np.int32))


def vector(id, backend, **settings):
    envs = gs.vector_env(id, 3, backend=backend, max_steps=5, **settings)
    envs.action_space.seed(0)
    seen = [envs.reset(seed=7)[0]]
    for _ in range(13):
        obs, *flags, info = envs.step(envs.action_space.sample())
        last = [each for each in info.get("final_obs", ()) if each is not None]
        seen.append([obs, flags, last])
    seen.append(envs.reset(options={"reset_mask": np.array([False, True, False])})[0])
    return digest(seen, envs.reset()[0], envs.global_state())


def parallel(id, backend, **settings):
    env, rng, seen = gs.parallel_env(id, backend=backend, max_steps=6, **settings), 0, []
    for seed in (3, None):
        seen.append(in_order(env.reset(seed=seed)[0]))
        while env.agents:
            actions = {name: (rng := (rng * 7 + 3) % 11) % 5 for name in env.agents}
            seen.append([in_order(each) for each in env.step(actions)[:4]])
    return digest(seen, env.state())


def single(backend):
    env = gs.gymnasium_env(KITCHEN, backend=backend, partners={"agent_0": "greedy"})
    return digest(env.reset(seed=5)[0], [env.step(n % 6)[:4] for n in range(30)])


def jaxmarl(backend, **settings):
    import jax

    env = gs.jaxmarl_env(FOOD, max_steps=4, **settings)
    keys = jax.random.split(jax.random.PRNGKey(1), 10)
    obs, state = env.reset(keys[0])
    seen = [in_order(obs)]
    for number, key in enumerate(keys[1:]):
        obs, state, rewards, dones, _ = env.step(key, state, dict.fromkeys(env.agents, number % 6))
        seen.append([in_order(each) for each in (obs, rewards, dones)])
    return digest(seen)


def rollout(id, policy, backend, **settings):
    env = gs.make(id, backend=backend, max_steps=7, auto_reset=True)
    play = partial(gs.rollout, env, policy, n_steps=9, record=True, **settings)
    first = play(n_envs=3, seed=2)
    second = play(resume=first)
    kept = [each.trajectory[n] for each in (first, second) for n in ("obs", "actions", "done")]
    return digest(kept, second.obs, second.memory, second.mean_return, second.n_episodes)


def evaluation(policy, backend):
    env = gs.make(FOOD, backend=backend, max_steps=20, auto_reset=True)
    with tempfile.TemporaryDirectory() as folder:
        result = gs.evaluate(env, policy, episodes=5, seed=4, record=Path(folder, "played"))
        arrays = gs.load_recording(Path(folder, "played"), backend=backend).arrays()
    return digest(result.returns, result.lengths, in_order(result.events), in_order(arrays))


def cross_play(backend):
    env = gs.make(FOOD, backend=backend, max_steps=12)
    result = gs.cross_play(env, ["greedy", "random", by_key], episodes=3, seed=1)
    return digest([[(each.returns, each.lengths) for each in row] for row in result.evaluations])


def command(line, backend, stdin=""):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "played")
        outcome = gridscope(*line.format(backend).split(), "--record", path, stdin=stdin)
        assert outcome.code == 0, outcome
        return digest(in_order(gs.load_recording(path).arrays()))


PARTNERS = {"named": "greedy", "random": "random", "function": by_key, "part": turning(3)}
CASES = {
    **{f"vector {id}": partial(vector, id) for id in WORLDS},
    **{f"rollout {id}": partial(rollout, id, "random") for id in WORLDS},
    "vector next_step": partial(vector, FOOD, autoreset_mode="next_step"),
    "vector agents_as_envs": partial(vector, FOOD, agents_as_envs=True),
    "parallel": partial(parallel, FOOD),
    **{
        f"{adapter.__name__} beside {name}": partial(adapter, FOOD, partners={"agent_1": partner})
        for adapter in (vector, parallel)
        for name, partner in PARTNERS.items()
    },
    "gymnasium": single,
    "jaxmarl": jaxmarl,
    "jaxmarl beside random": partial(jaxmarl, partners={"agent_0": "random"}),
    "rollout team": partial(rollout, FOOD, ["greedy", by_key, turning(3)]),
    "rollout memory": partial(rollout, FOOD, counting, params=2, memory=np.int32(0)),
    "evaluate greedy": partial(evaluation, "greedy"),
    "evaluate team": partial(evaluation, ["greedy", by_key, "greedy"]),
    "cross_play": cross_play,
    "run": partial(command, f"run {FOOD} --backend {{}} --envs 2 --steps 40 --policy greedy"),
    "play": partial(
        command, f"play {FOOD} --typed --with random --seed 3", stdin="1\n2\n5\nr\n3\n4\n4\nq\n"
    ),
}

if __name__ == "__main__":
    print(json.dumps({name: case(backend="numpy") for name, case in CASES.items()}, indent=1))

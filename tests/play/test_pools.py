"""`gs.Pool`: one member for each episode, wherever a policy goes."""

import functools
import pickle

import gridscope as gs
import numpy as np
import pytest
import scripted_players
import toy_scopes
from gridscope.arrays.tree import tree_stack
from networks import trained
from stepping import assert_same

PLUGINS = [toy_scopes, scripted_players]
COMPILED = [
    pytest.param("jax", marks=pytest.mark.jax),
    pytest.param("native", marks=pytest.mark.native),
]


@functools.cache
def make(backend="numpy", **settings):
    settings = {"n_agents": 2, "auto_reset": True, "max_steps": 4} | settings
    return gs.make("yard", plugins=PLUGINS, backend=backend, **settings)


def always(action):
    return lambda obs, key: np.full(2, action, np.int32)


def of_every_kind():
    env = make()
    batched = gs.Policy(
        "batched",
        lambda memory: (memory[:, None].repeat(2, 1) % 3, memory + 1),
        memory=0,
        batched=True,
    )
    networks = [trained(env, 0), trained(env, 1, 20, 6), trained(env, 2, memory=3)]
    return ["late", "random", always(2), batched, *networks, trained(env, 3, 9, memory=3)]


def actions_of(env, policy, **arguments):
    arguments = {"n_envs": 24, "n_steps": 4, "record": ["actions"]} | arguments
    return np.asarray(gs.rollout(env, policy, **arguments).trajectory["actions"])


def test_each_episode_is_that_of_one_member_alone():
    members = of_every_kind()
    seen = actions_of(make(), gs.Pool(members), n_envs=40)
    alone = [(actions_of(make(), each, n_envs=40) == seen).all((0, 2)) for each in members]
    assert np.any(alone, axis=0).all()
    assert np.any(alone, axis=1).all()


def test_every_episode_draws_anew_and_an_inner_pool_counts_once():
    pool = gs.Pool([always(0), gs.Pool([always(1), always(2)])])
    seen = actions_of(make(max_steps=2), pool, n_envs=1, n_steps=800).reshape(400, 4)
    assert (seen == seen[:, :1]).all()
    np.testing.assert_allclose(np.bincount(seen[:, 0]) / 400, [0.5, 0.25, 0.25], atol=0.07)


def test_two_pools_draw_apart():
    members = [always(0), always(1)]
    first = actions_of(make(), [gs.Pool(members), gs.Pool(members)], n_steps=1)[0]
    assert len({*map(tuple, first)}) == 4


@pytest.mark.parametrize("backend", COMPILED)
def test_every_backend_plays_the_same_episodes(backend):
    members = of_every_kind()
    team = [gs.Pool([gs.Pool(members[:3]), *members[3:]]), gs.Pool(members[4:6])]
    assert_same(*(actions_of(make(name), team, n_steps=8) for name in ("numpy", backend)))


@pytest.mark.parametrize("backend", COMPILED)
def test_cross_play_gives_a_pool_what_evaluate_does(backend):
    policies = [trained(make(), 0), gs.Pool([trained(make(), 1, 7), "late"])]
    matrix = gs.cross_play(make(backend), policies, episodes=6)
    for row, column in np.ndindex(2, 2):
        alone = gs.evaluate(make(), [policies[row], policies[column]], episodes=6)
        assert_same(matrix.evaluations[row][column].events, alone.events)


@pytest.mark.native
def test_new_weights_compile_nothing(monkeypatch):
    from gridscope.backends.native.compiler.kernel import Kernel

    def pool(*seeds):
        return gs.Pool([trained(make(), seed, n_inputs=seed) for seed in seeds])

    for _ in range(2):
        actions_of(make("native"), pool(3, 4))
    monkeypatch.delattr(Kernel, "__init__")
    assert_same(*(actions_of(make(name), pool(5, 9)) for name in ("numpy", "native")))


@pytest.mark.parametrize("backend", COMPILED)
def test_a_team_draws_under_jit_and_vmap(backend):
    import jax

    pool = gs.Pool([trained(make(), 0), trained(make(), 1, 8), "late"])

    def first_move(env):
        team = gs.Team(env, {1: pool})

        def move(seed):
            state, obs = env.reset(seed)
            return team.act(state, obs, state.rng_key, team.first_memory)

        return move

    expected = tree_stack([*map(first_move(make()), range(12))])
    assert_same(jax.jit(jax.vmap(first_move(make(backend))))(np.arange(12)), expected)
    assert set(expected[1][0][0]) == {0, 1, 2}


@pytest.mark.jax
def test_jaxmarls_partner_keeps_its_member_for_an_episode():
    import jax

    pool = gs.Pool([trained(make(), 0), trained(make(), 1, 8)])
    game = gs.jaxmarl_env(make("jax", auto_reset=False), partners={"agent_1": pool})

    def members(key):
        def step(state, key):
            state = game.step(key, state, {"agent_0": 0})[1]
            return state, state[1][0][0]

        return jax.lax.scan(step, game.reset(key)[1], jax.random.split(key, 8))[1]

    seen = np.array(jax.jit(jax.vmap(members))(jax.random.split(jax.random.key(0), 16)))
    seen = seen.reshape(16, 2, 4)[..., :3]
    assert (seen == seen[..., :1]).all()
    assert len({*map(tuple, seen[..., 0])}) == 4


@pytest.mark.parametrize("backend", ["numpy", COMPILED[1]])
def test_a_checkpoint_and_a_pickle_go_on_with_the_same_members(backend, tmp_path):
    env = make(backend, n_agents=3, auto_reset=False)
    for seed in range(2):
        (tmp_path / "runs" / f"seed_{seed}").mkdir(parents=True)
        trained(env, seed, memory=2).save(tmp_path / "runs" / f"seed_{seed}")
    pool = gs.Pool(["late", f"pool:{tmp_path / 'runs'}"])
    envs = gs.vector_env(env, 8, partners={"agent_1": pool, "agent_2": pool})
    envs.reset(seed=0)
    envs.step(mine := envs.action_space.sample())
    gs.save(tmp_path / "saved", envs)
    saved = gs.load(tmp_path / "saved", plugins=PLUGINS)
    twins = [saved.vector_env(), pickle.loads(pickle.dumps(envs))]
    for _ in range(5):
        expected = envs.step(mine)[:4]
        for twin in twins:
            assert_same(twin.step(mine)[:4], expected)


def test_a_folder_gives_every_policy_under_it_in_counting_order(tmp_path):
    names = ["loose/a.npz", "seed_2/policy.npz", "seed_2/snapshot_0/policy.npz"]
    names += ["seed_10/policy.npz"]
    for name in [*names, "seed_2/checkpoint.npz", ".trash/policy.npz"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        trained(make(), 0).save(tmp_path / name)
    (tmp_path / "seed_2/up").symlink_to(tmp_path)
    team = gs.Team(make(), text := f"pool:{tmp_path}:deterministic=true")
    assert team.sources[0].members == tuple(f"{tmp_path / n}:deterministic=true" for n in names)
    assert team.labels == (text, text)
    assert len(team.first_memory) == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gs.Pool([]), "list of 1 to"),
        (lambda: gs.Pool("runs"), "pool:DIR"),
        (lambda: gs.Team(make(), gs.Pool(["idle", 3])), "must be a function"),
        (lambda: gs.Team(make(), "pool:no/such"), "no trained policies under 'no/such'"),
    ],
)
def test_a_wrong_pool_is_explained(call, message):
    with pytest.raises(gs.ConfigError, match=message):
        call()

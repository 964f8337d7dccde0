"""Actions in parts, roles and teams, through every interface."""

import gridscope as gs
import numpy as np
import pytest
import skirmish
from gridscope import testing
from gridscope.cli.controls import parse_actions
from gymnasium.spaces import Discrete, MultiDiscrete
from skirmish import ACTIONS

LEFT, RIGHT, FALL, NOOP = range(4)
OURS = {"plugins": [skirmish], "backend": "numpy"}


def make(id="skirmish", **changes):
    return gs.make(id, **OURS | changes)


def custom(**settings):
    @gs.hookimpl
    def gridscope_scopes():
        yield skirmish.scope("custom", handlers=["fall"], **settings)

    return gs.make("custom", plugins=[gridscope_scopes, skirmish], backend="numpy")


def rows(*named, words=(0, 0, 0, 0)):
    return np.array([[action, word, 0, 0] for action, word in zip(named, words, strict=True)])


def test_rules_get_the_named_action_and_the_state_keeps_the_rest():
    env = make("chatter")
    given = np.array([[RIGHT, 1, 0, 1], [NOOP, 2, 1, 1], [NOOP, 0, 1, 0], [FALL, 0, 0, 0]], "i4")
    state, again = env.step(env.reset(0)[0], given).state, given.copy()
    given[:] = 0
    assert env.action_space == MultiDiscrete([4, 3, 2, 2])
    assert state.agent_pos[:, 1].tolist() == [1, 0, 0, 0]
    assert state.memory["bits"].tolist() == [[0, 1], [1, 1], [1, 0], [0, 0]]
    assert state.terminated.tolist() == [False, True, False, True]
    assert env.step(state, again).state.memory["word"].tolist() == [1, 0, 0, 0]
    assert env.phases["move"](state, again).agent_pos[0, 1] == 2
    assert env.global_state_space.high.max() <= 6


def test_an_absent_agent_says_nothing():
    env = custom(agents_leave=True)
    state = env.world.remove_agents(env.reset(0)[0], np.arange(4) == 1)
    after = env.step(state, np.ones((4, 4), int)).state
    assert after.memory["word"].tolist() == after.memory["bits"][:, 1].tolist() == [1, 0, 1, 1]


@pytest.mark.parametrize(
    ("actions", "words"),
    [
        ([0, 0, 0, 0], r"needs \(4, 4\): a row"),
        (rows(0, 0, 4, 0), "Agent 2 was given action 4"),
        (rows(0, 0, 0, 0, words=[0, 3, 0, 0]), "Agent 1 was given a word outside 0 to 2"),
        (rows(0, 0, 0, 0, words=[0, 0, 0, -1]), "Agent 3 was given a word"),
        (rows(0, 0, 0, 0, words=[0, 0, 0, 2**32]), "Agent 3"),
        (rows(0, 0, 0, 0) / 1, "integers"),
    ],
)
def test_bad_actions_are_refused(actions, words):
    env = make()
    with pytest.raises(gs.StepError, match=words):
        env.step(env.reset(0)[0], actions)


@pytest.mark.parametrize(
    ("declare", "words"),
    [
        (lambda: gs.ActionSet("a", ["b"], idle="b", parts=["c"]), "not a dict"),
        (lambda: gs.ActionSet("a", ["b"], idle="b", parts={"b": 2}), "name of an action"),
        (lambda: gs.ActionSet("a", ["b"], idle="b", parts={"c": [2, 0]}), "above 0"),
        (lambda: gs.ActionSet("a", ["b"], idle="b", parts={"c": 2**20}), "limit"),
        (lambda: gs.Role("a", actions=[]), "one or more"),
        (lambda: custom(roles=["scout"]), "list of gs.Role"),
        (lambda: custom(roles=[gs.Role("a", actions=["noop", "rihgt"])]), "'right'"),
        (lambda: custom(roles=[gs.Role("a", actions=["right"])]), "idle action"),
        (lambda: custom(roles=[gs.Role("a", hidden=["herd"])]), "'heard'"),
        (lambda: custom(actions=lambda world: None), "must give a gs.ActionSet"),
        (lambda: make().world.has_role("rde"), "'red'"),
    ],
)
def test_bad_declarations_are_refused(declare, words):
    with pytest.raises(gs.PluginError, match=words):
        declare()


def test_what_an_agent_lacks_is_masked_idle_or_zero(every_backend):
    env = make(backend=every_backend)
    state, obs, *_ = env.step(env.reset(0)[0], np.ones((4, 4), int))
    assert state.agent_pos[:, 1].tolist() == [1, 0, 1, 0]
    assert state.memory["word"].tolist() == [0, 1, 1, 0]
    assert state.memory["bits"][:, 0].tolist() == [0, 0, 1, 1]
    assert obs["ears"].tolist() == [[0, 0, 0, 0], *[[1, 2, 2, 1]] * 3]
    assert obs["self"].tolist() == [[0, 1, 1], [0, 0, 1], [2, 1, 1], [3, 0, 1]]
    assert np.asarray(env.action_mask(state), int).tolist() == [
        [0, 1, 1, 1, 1, 0, 0, 1, 0, 1, 0],
        [0, 0, 0, 1, 1, 1, 1, 1, 0, 1, 0],
        [1] * 11,
        [0, 0, 1, 1, 1, 0, 0, 1, 1, 1, 1],
    ]


def test_roles_need_no_parts_and_are_dealt_in_turn():
    env = custom(
        actions=lambda world: gs.ActionSet("plain", ACTIONS.names, idle="noop"),
        roles=[gs.Role("post", actions="noop"), gs.Role("free")],
        features=["agent_pos"],
        terminated=None,
        action_mask=lambda world, state: np.arange(4) != FALL,
    )
    assert env.world.has_role("post").tolist() == [True, False, True, False]
    assert env.step(env.reset(0)[0], [RIGHT] * 4).obs[:, 1].tolist() == [0, 1, 0, 1]
    agents = gs.parallel_env(env)
    infos = agents.reset(seed=0)[1]
    assert [infos[f"agent_{n}"]["action_mask"].tolist() for n in (0, 1)] == [[1], [1, 1, 0, 1]]


def test_a_fallen_member_is_paid_until_its_team_has_fallen():
    env = custom(roles=[gs.Role("a", team="red")] * 2 + [gs.Role("b", team="blue"), gs.Role("c")])
    state, _, _, _, info = env.step(env.reset(0)[0], rows(FALL, NOOP, NOOP, FALL))
    assert info["terminated"].tolist() == [False, False, False, True]
    assert np.flatnonzero(env.action_mask(state)[0]).tolist() == [NOOP, 4, 7, 9]
    state, _, rewards, *_ = env.step(state, rows(RIGHT, RIGHT, NOOP, RIGHT))
    assert (state.agent_pos[:, 1].tolist(), rewards.tolist()) == ([0, 1, 0, 0], [1, 1, 0, 0])
    state = env.step(state, rows(NOOP, FALL, NOOP, NOOP)).state
    assert state.terminated.tolist() == [True, True, False, True]


def test_pettingzoo_gives_each_role_its_own_spaces():
    env = gs.parallel_env("skirmish", **OURS)
    spaces = [Discrete(3), Discrete(3), MultiDiscrete([4, 3, 2, 2]), MultiDiscrete([2, 2, 2])]
    assert [*map(env.action_space, env.possible_agents)] == spaces
    env.reset(seed=0)
    given = {"agent_0": 1, "agent_1": 1, "agent_2": [NOOP, 0, 0, 1], "agent_3": np.array([0, 1, 0])}
    with pytest.raises(gs.StepError, match=r"agent_0 was given 3, .* Discrete\(3\)"):
        env.step(given | {"agent_0": 3})
    obs, rewards, ended, _, infos = env.step(given)
    assert [list(obs[f"agent_{n}"]) for n in (0, 1)] == [["self"], ["ears", "self"]]
    assert obs["agent_1"]["ears"].tolist() == [1, 2, 1, 1]
    assert env.functional_state.memory["bits"][2:].tolist() == [[0, 1], [1, 0]]
    assert (list(rewards.values()), list(ended.values())) == ([1, 1, 0, 0], [0, 0, 0, 1])
    assert [len(mask) for mask in infos["agent_2"]["action_mask"]] == [4, 3, 2, 2]
    assert [len(mask) for mask in env.action_masks().values()] == [3, 3, 11, 6]


def test_gymnasium_gives_a_learner_and_a_team_their_roles_spaces():
    partners = {f"agent_{n}": "idle" for n in (0, 2, 3)}
    caller = gs.gymnasium_env("skirmish", partners=partners, **OURS)
    caller.reset(seed=0)
    assert caller.step(1)[0]["ears"].tolist() == [1, 2, 1, 1]
    team = gs.gymnasium_env("skirmish", agent_axis=True, **OURS)
    team.reset(seed=0)
    assert team.action_masks().sum(axis=1).tolist() == [3, 3, 11, 6]
    assert team.step(team.action_space.sample())[0] in team.observation_space


@pytest.mark.parametrize("backend", ["numpy", pytest.param("native", marks=pytest.mark.native)])
def test_a_vector_env_takes_rows(backend):
    envs = gs.vector_env("skirmish", 2, agents_as_envs=True, **OURS | {"backend": backend})
    envs.reset(seed=0)
    obs, rewards, *_, info = envs.step(np.ones((8, 4), int))
    assert obs in envs.observation_space
    assert (rewards.tolist(), info["action_mask"].shape) == ([1, 1, 1, 0] * 2, (8, 11))


@pytest.mark.jax
def test_jaxmarl_takes_rows():
    env = gs.jaxmarl_env("skirmish", plugins=[skirmish])
    obs, *_ = env.step(1, env.reset(0)[1], dict.fromkeys(env.agents, np.ones(4, int)))
    assert obs["agent_1"]["ears"].tolist() == [1, 2, 2, 1]
    assert env.action_space().num_categories.tolist() == [4, 3, 2, 2]


def test_the_random_policy_keeps_to_each_role_and_its_play_replays(tmp_path):
    env = make(auto_reset=True)
    gs.rollout(env, "random", n_envs=4, n_steps=40, record=tmp_path / "played.rec")
    actions = gs.load_recording(tmp_path / "played.rec", **OURS).arrays()["actions"]
    assert [np.unique(column).tolist() for column in actions[:, 0].T] == [[1, 2, 3], [0], [0], [0]]
    assert actions[:, 2].max(axis=0).tolist() == [3, 2, 1, 1]
    assert (actions[:, 2, 2] != actions[:, 2, 3]).any()


def test_a_trained_policy_has_a_head_for_each_integer(tmp_path):
    shapes = {
        "first": (1, 1),
        "second": (1, 1),
        "output": (1, 11),
        "first_bias": 1,
        "second_bias": 1,
    }
    weights = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
    weights["output_bias"] = 50 * np.float32([0, 1, 0, 0, 0, 1, 0, 0, 1, 1, 0])
    table = {"entry": np.int32([0]), "is_one_hot": np.zeros(1, bool), "value": np.float32([0])}
    network = gs.PolicyNetwork(**table, span=np.float32([1]), weights=weights)
    gs.TrainedPolicy(make(), network).save(tmp_path)
    played = gs.rollout(make(), tmp_path, n_steps=1, record=["actions"]).trajectory["actions"]
    assert played[0, 0, :3].tolist() == [[RIGHT, 0, 0, 0], [NOOP, 1, 0, 0], [RIGHT, 1, 1, 0]]


def test_a_person_types_the_named_action_and_then_the_numbers():
    assert parse_actions(make(), [2], "right 1 0 1")[2].tolist() == [RIGHT, 1, 0, 1]


def test_the_checks_pass():
    only = ["spaces", "shapes", "mutation", "pickling", "pettingzoo"]
    testing.check("skirmish/a", plugins=[skirmish], only=only, episodes=1)

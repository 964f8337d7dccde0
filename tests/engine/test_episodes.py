"""How episodes end and begin again, and the parts of a step."""

import dataclasses

import gridscope as gs
import numpy as np
import pytest
import toy_scopes
from stepping import assert_same, compiled, numbers, play


def start(scope="yard", seed=0, **settings):
    env = gs.make(scope, plugins=[toy_scopes], **settings)
    # An eager reset on JAX would compile dozens of small operations.
    return env, gs.make(env.config, backend="numpy").reset(seed)[0]


def flags(result):
    return result.info["terminated"].tolist(), result.info["truncated"].tolist(), bool(result.done)


def test_a_step_has_its_documented_form():
    result = play(*start(layout=["+ ", "+*"], rewards={"exit": 2, "moved": 0}), "right right")
    assert result._fields == ("state", "obs", "rewards", "done", "info")
    assert (result.rewards.tolist(), result.rewards.dtype) == ([0, 2], np.float32)
    assert (np.shape(result.done), result.done.dtype) == ((), bool)
    assert result.info.keys() == {"terminated", "truncated", "reward_terms"}
    terms = {name: term.tolist() for name, term in result.info["reward_terms"].items()}
    assert terms == {"exit": [0, 1], "moved": [1, 1]}
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.state.time = 0


def test_step_number_max_steps_is_the_last_and_pays():
    env, state = start(layout=["+   "], max_steps=3)
    assert flags(play(env, state, "right", "right")) == ([False], [False], False)
    last = play(env, state, "right", "right", "right")
    assert flags(last) == ([False], [True], True)
    assert last.rewards.tolist() == [-0.125]


def test_termination_and_truncation_can_fall_on_one_step():
    assert flags(play(*start(layout=["+*"], max_steps=1), "right")) == ([True], [True], True)


def test_a_finished_agent_keeps_its_flags_does_nothing_and_earns_nothing():
    env, state = start(layout=["+*b", "+  "], max_steps=4)
    first = play(env, state, "right noop")
    assert flags(first) == ([True, False], [False, False], False)
    assert first.rewards.tolist() == [0.875, 0]
    last = play(env, first.state, "pickup_drop noop", "left noop", "down right")
    assert flags(last) == ([True, False], [False, True], True)
    assert last.rewards.tolist() == [0, -0.125]
    for field in ("agent_pos", "agent_dir", "agent_inv"):
        assert np.array_equal(getattr(last.state, field)[0], getattr(first.state, field)[0])


def test_without_auto_reset_a_finished_state_stays_as_it_is(backend):
    env, state = start("tally", goal=3, backend=backend)
    step = compiled(env, env.step)
    last = step(state.replace(total=[2]), numbers(env, "add"))
    again = step(last.state, numbers(env, "add"))
    assert_same((again.state, again.obs), (last.state, last.obs))
    assert flags(again) == flags(last) == ([True], [False], True)
    assert (last.rewards.tolist(), again.rewards.tolist()) == ([0.5], [0])
    assert again.info["reward_terms"]["added"].tolist() == [0]


def test_auto_reset_gives_the_new_state_and_obs_and_all_else_of_the_old_episode():
    env, state = start(layout=["+*", "+b"], max_steps=2, auto_reset=True)
    plain = gs.make(env.config, auto_reset=False)
    middle = play(env, state, "right right")
    assert_same(middle.info["final_obs"], middle.obs)
    old, new = (play(each, middle.state, "noop pickup_drop") for each in (plain, env))
    assert_same(new.info.pop("final_obs"), old.obs)
    assert_same(new[2:], old[2:])
    assert flags(new) == ([True, False], [False, True], True)
    assert old.state.agent_inv.any()
    for field in ("time", "agent_pos", "agent_inv", "object_type_map", "terminated", "truncated"):
        assert_same(getattr(new.state, field), getattr(state, field))
    assert_same(new.obs, env.observe(new.state))


@pytest.mark.parametrize("scope", ["yard", "yard_everyone_stays"])
def test_successive_episodes_start_differently(scope):
    env, state = start(scope, layout=[" " * 9] * 9, max_steps=1, auto_reset=True)
    starts = {str((state := play(env, state, "noop noop").state).agent_pos) for _ in range(20)}
    assert len(starts) > 17


def test_the_phases_in_turn_do_what_a_step_does(backend):
    env, state = start(layout=["+ *", "+b "], backend=backend)
    state, actions = state.replace(agent_dir=[0, 0]), numbers(env, "right", "pickup_drop")
    reference = gs.make(env.config, backend="numpy").step(state, actions)
    assert list(env.phases) == ["move", "interact"]
    after = state
    for phase in env.phases.values():
        after = compiled(env, phase)(after, actions)
    after = after.replace(time=after.time + 1)
    assert_same(after, reference.state)
    assert_same(compiled(env, env.observe)(after), reference.obs)
    assert_same(compiled(env, env.compute_rewards)(state, after, actions), reference.rewards)
    assert (reference.rewards.tolist(), reference.state.agent_inv.tolist()) == ([-0.125, 0], [0, 7])


@pytest.mark.parametrize(
    ("phases", "total"), [(("tick", "interact"), 7), (("interact", "tick"), 8), (("interact",), 4)]
)
def test_a_scope_orders_its_phases(phases, total, backend):
    @gs.hookimpl
    def gridscope_scopes():
        yield gs.Scope(
            "doubling",
            actions=gs.ActionSet("doubling", ["wait", "add"], idle="wait"),
            features=["total"],
            phases=phases,
            start=toy_scopes.start_tally,
            tick=lambda world, state: state.replace(total=state.total * 2),
        )

    @gs.hookimpl
    def gridscope_interaction_handlers():
        yield gs.InteractionHandler("add", lambda s, actions: s.replace(total=s.total + actions))

    @gs.hookimpl
    def gridscope_feature_extractors():
        yield gs.FeatureExtractor("total", lambda state: state.total)

    plugins = [gridscope_scopes, gridscope_interaction_handlers, gridscope_feature_extractors]
    env = gs.make("doubling", plugins=plugins, backend=backend)
    state, actions = env.reset(0)[0].replace(total=[3]), numbers(env, "add")
    assert tuple(env.phases) == phases
    assert env.step(state, actions).obs.tolist() == [total]
    for phase in env.phases.values():
        state = compiled(env, phase)(state, actions)
    assert state.total.tolist() == [total]


@pytest.mark.parametrize("action", [-1, 2])
def test_an_invalid_action_raises_or_without_checks_does_nothing(action, backend):
    env, state = start("tally", n_agents=2, backend=backend)
    with pytest.raises(gs.StepError, match=f"Agent 1 was given action {action}"):
        env.step(state, [0, action])
    unchecked = gs.make(env.config, checks=False)
    assert_same(unchecked.step(state, [1, action]), env.step(state, [1, 0]))


def test_writing_to_an_observation_or_reward_harms_nothing():
    env, state = start(features=["agent_pos"], rewards={})
    result = play(env, state, "noop noop")
    expected = gs.tree_map(np.array, play(env, result.state, "noop noop"))
    result.obs[:] = result.rewards[:] = 5
    assert_same(play(env, result.state, "noop noop"), expected)


@pytest.mark.jax
def test_outputs_carry_no_gradient():
    import jax

    @gs.hookimpl
    def gridscope_reward_terms():
        yield gs.RewardTerm("kept", lambda p, s, a: s.memory["kept"] * 2, memory=np.ones(1))

    plugins = [toy_scopes, gridscope_reward_terms]
    env = gs.make("tally", plugins=plugins, rewards={"kept": 1}, backend="jax")
    state, _ = env.reset(0)

    def reward(value):
        return env.step(state.remember(kept=value), [0]).rewards.sum()

    value, slope = jax.jit(jax.value_and_grad(reward))(np.ones(1, np.float32))
    assert (value, slope.tolist()) == (2, [0])

"""Checks that fire inside compiled code, on a scope that is quick to compile."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import gridscope as gs
import numpy as np
import pytest
import toy_scopes
from stepping import assert_same

jax = pytest.importorskip("jax")
eqx = pytest.importorskip("equinox")
jnp = jax.numpy
pytestmark = pytest.mark.jax

GOOD = np.zeros((4, 2), np.int32)
BAD = GOOD.copy()
BAD[2, 1] = 7
MESSAGE = "At batch index 2: Agent 1 was given action 7, but valid actions are 0 to 1"


def tally(*plugins, **settings):
    return gs.make("tally", backend="jax", n_agents=2, plugins=[toy_scopes, *plugins], **settings)


def batch_of(env, size=4):
    one = gs.make(env.config, backend="numpy")
    return gs.tree_map(lambda *x: np.stack(x), *(one.reset(seed)[0] for seed in range(size)))


def fails(message, fn, *arguments):
    with pytest.raises(Exception, match=re.escape(message)):
        jax.block_until_ready(fn(*arguments))


@pytest.fixture(scope="module")
def env():
    return tally()


def test_under_jit_and_filter_jit(env):
    state, _ = env.reset(0)
    message = "Agent 1 was given action -1, but valid actions are 0 to 1 (wait, add)."
    fails(message, jax.jit(env.step), state, np.array([0, -1]))
    with pytest.raises(eqx.EquinoxRuntimeError, match=re.escape(message)):
        eqx.filter_jit(env.step)(state, np.array([0, -1]))


def test_under_vmap_and_nested_vmap(env):
    states = batch_of(env)
    with pytest.raises(gs.StepError, match=MESSAGE):
        jax.vmap(env.step)(states, BAD)
    nested = gs.tree_map(lambda x: x.reshape(2, 2, *x.shape[1:]), (states, BAD))
    fails("At batch index (1, 0): Agent 1", jax.jit(jax.vmap(jax.vmap(env.step))), *nested)


@pytest.mark.parametrize(
    "used",
    [
        lambda step: step.obs,
        lambda step: step.rewards,
        lambda step: step.done,
        lambda step: step.state.time,
        lambda step: step.info["reward_terms"],
    ],
    ids=["obs", "rewards", "done", "time", "terms"],
)
def test_the_check_stays_whichever_output_is_used(env, used):
    run = jax.jit(lambda states, actions: used(jax.vmap(env.step)(states, actions)))
    run(batch_of(env), GOOD)
    fails(MESSAGE, run, batch_of(env), BAD)


def test_the_check_stays_when_the_reward_ignores_the_actions():
    env = tally(rewards={}, auto_reset=True)
    fails(MESSAGE, jax.jit(lambda s, a: jax.vmap(env.step)(s, a).rewards), batch_of(env), BAD)


def test_under_scan_and_grad(env):
    def total_reward(scale, actions):
        def step(states, joint):
            result = jax.vmap(env.step)(states, joint)
            return result.state, result.rewards * scale + result.obs[..., 0] * 0 * scale

        return jax.lax.scan(step, batch_of(env), actions)[1].sum()

    gradient = jax.jit(jax.grad(total_reward))
    assert gradient(1.0, np.stack([GOOD, GOOD + 1])) == 8 * 0.5
    fails(MESSAGE, gradient, 1.0, np.stack([GOOD, BAD]))


def test_without_checks_an_invalid_action_does_nothing_and_the_step_exports(env):
    unchecked, states = gs.make(env.config, checks=False), batch_of(env)
    exported = jax.export.export(jax.jit(jax.vmap(unchecked.step)))(states, BAD)
    assert_same(exported.call(states, BAD), exported.call(states, GOOD))


def test_a_non_finite_reward_names_its_term():
    @gs.hookimpl
    def gridscope_reward_terms(world):
        yield gs.RewardTerm("ratio", lambda _, state, actions: 1 / (1 - actions))

    actions = np.minimum(BAD, 1)
    message = "At batch index 2: Reward term 'ratio' gave inf for agent 1."
    for weight in (1, 0):
        env = tally(gridscope_reward_terms, rewards={"added": 1, "ratio": weight})
        step = jax.vmap(env.step)
        fails(message, jax.jit(lambda s, a, step=step: step(s, a).rewards), batch_of(env), actions)


def test_a_plugins_check_fires_only_in_the_branch_that_an_env_takes():
    @gs.hookimpl
    def gridscope_interaction_handlers(world):
        def forbid(cause):
            return lambda total: world.check(total, total >= 0, cause + " {n}", n=total[0])

        def rule(state, actions):
            total = world.backend.switch(actions[0], [lambda t: t, forbid("first")], state.total)
            total = world.backend.when(actions[1] == 1, forbid("second"), total)
            return state.replace(total=total)

        yield gs.InteractionHandler("forbid", rule)

    env = tally(gridscope_interaction_handlers, handlers=["forbid"])
    states, step = batch_of(env), jax.jit(jax.vmap(env.step))
    step(states, GOOD)
    for agent, cause in enumerate(["first", "second"]):
        actions = GOOD.copy()
        actions[3, agent] = 1
        fails(f"At batch index 3: {cause} {states.total[3, 0]}", step, states, actions)


def test_a_check_in_a_contact_handler_fires_only_on_contact(backend):
    @gs.hookimpl
    def gridscope_interaction_handlers(world):
        def refuse(state, contact):
            held = world.check(contact.held, contact.agent >= 0, "Agent {who}!", who=contact.agent)
            return contact.replace(held=held)

        yield gs.InteractionHandler("refuse", refuse, on="exit", action="enter")

    env = gs.make(
        "yard",
        backend=backend,
        layout=["+ ", "+*"],
        features=["agent_pos"],
        handlers=["refuse"],
        plugins=[toy_scopes, gridscope_interaction_handlers],
    )
    actions = GOOD + env.action_names.index("noop")
    actions[:, 0] = env.action_names.index("right")
    entering = actions.copy()
    entering[2, 1] = env.action_names.index("right")
    if backend == "numpy":
        env.step(env.reset(0)[0], actions[2])
        fails("Agent 1!", env.step, env.reset(0)[0], entering[2])
    else:
        step = jax.jit(jax.vmap(env.step))
        jax.block_until_ready(step(batch_of(env), actions))
        fails("At batch index 2: Agent 1!", step, batch_of(env), entering)


def test_equinox_tools_work_on_states_and_envs(env):
    state, _ = env.reset(0)
    moved = eqx.tree_at(lambda s: s.total, state, jnp.array([1, 2], jnp.int32))
    step = eqx.filter_jit(lambda env, state: env.step(state, jnp.array([1, 0])))
    assert step(env, moved).state.total.tolist() == [2, 2]

    flags, rest = eqx.partition(moved, lambda leaf: leaf.dtype == bool)
    assert (flags.total, rest.terminated) == (None, None)
    assert eqx.tree_equal(eqx.combine(flags, rest), moved)
    assert eqx.filter((env, state), eqx.is_array)[0] is None
    assert eqx.combine(*eqx.partition((env, state), eqx.is_array))[0] is env


def run_script(body, stdin="", **variables):
    """Equinox and XLA read their settings once, so these need a process of their own."""
    opening = """
        import jax, numpy as np, gridscope as gs, toy_scopes
        env = gs.make("tally", backend="jax", n_agents=2, plugins=[toy_scopes])
        states, _ = jax.jit(jax.vmap(env.reset))(np.arange(4))
        good = np.zeros((4, 2), np.int32)
        bad = good.copy()
        bad[3, 1] = 7
    """
    return subprocess.run(
        [sys.executable, "-c", textwrap.dedent(opening) + textwrap.dedent(body)],
        env=os.environ | {"PYTHONPATH": str(Path(toy_scopes.__file__).parent)} | variables,
        input=stdin,
        capture_output=True,
        text=True,
        timeout=300,
    )


@pytest.mark.slow
def test_under_shard_map_the_index_counts_over_all_devices():
    done = run_script(
        """
        mesh, split = jax.sharding.Mesh(jax.devices(), "envs"), jax.P("envs")
        def run(states, actions):
            def step(states, _):
                return jax.vmap(env.step)(states, actions)[:2]
            return jax.lax.scan(step, states, length=2)[1][-1]
        run = jax.jit(jax.shard_map(run, mesh=mesh, in_specs=split, out_specs=split))
        print(np.asarray(run(states, good)).shape)
        np.asarray(run(states, bad))
        """,
        JAX_NUM_CPU_DEVICES="2",
        JAX_PLATFORMS="cpu",
    )
    assert (done.stdout, done.returncode) == ("(4, 2, 1)\n", 1), done.stderr
    assert "At batch index 3: Agent 1 was given action 7" in done.stderr


@pytest.mark.slow
def test_on_error_breakpoint_stops_in_the_debugger_and_goes_on():
    done = run_script(
        "print('after', (jax.jit(jax.vmap(env.step))(states, bad).state.time).tolist())",
        stdin="c\n" * 8,
        EQX_ON_ERROR="breakpoint",
    )
    assert "At batch index 3: Agent 1 was given action 7" in done.stdout, done.stderr
    assert done.stdout.count("Entering jdb") == 1
    assert "after [1, 1, 1, 1]" in done.stdout


def test_on_error_nan_makes_an_invalid_action_do_nothing(backend, monkeypatch):
    monkeypatch.setenv("EQX_ON_ERROR", "nan")
    env = gs.make("tally", backend=backend, plugins=[toy_scopes])
    state, step = env.reset(0)[0], jax.jit(env.step) if backend == "jax" else env.step
    assert_same(step(state, np.array([7])), step(state, np.array([0])))

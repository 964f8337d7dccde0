"""Under vmap, a costly restart is computed only for the envs that need one."""

import gridscope as gs
import numpy as np
import pytest
from stepping import assert_same

jax = pytest.importorskip("jax")
pytestmark = pytest.mark.jax

N_ENVS = 70


class Lottery(gs.State):
    ticket: gs.Array


def lottery(on_start=lambda key: None, **settings):
    def start(world, state, key):
        on_start(key)
        ticket = world.random.choice(key, np.ones(500, bool))
        return Lottery.extending(state, ticket=ticket)

    def start_or_fail(world, state, key):
        state = start(world, state, key)
        return state.replace(ticket=world.check(state.ticket, key[0] == 0, "A key of zero."))

    @gs.hookimpl
    def gridscope_scopes():
        actions = gs.ActionSet("one", ["wait"], idle="wait")
        yield gs.Scope("lottery", actions=actions, features=["ticket"], start=start_or_fail)

    @gs.hookimpl
    def gridscope_feature_extractors(world):
        yield gs.FeatureExtractor("ticket", lambda state: state.ticket[None, None])

    plugins = [gridscope_scopes, gridscope_feature_extractors]
    return gs.make("lottery", plugins=plugins, auto_reset=True, max_steps=5, **settings)


def batch(env, ending):
    states = [env.reset(i)[0].replace(time=4 * (i in ending)) for i in range(N_ENVS)]
    return states, gs.tree_map(lambda *leaves: np.stack(leaves), *states)


def test_a_batch_restarts_as_its_envs_do_one_by_one():
    host, env = lottery(), lottery(backend="jax")
    step = jax.jit(jax.vmap(jax.vmap(env.step)))
    for ending in ([], [0], [3, 4, 5, 69], range(N_ENVS)):
        states, stacked = batch(host, ending)
        nested = gs.tree_map(lambda leaf: leaf.reshape(2, -1, *leaf.shape[1:]), stacked)
        result = step(nested, np.zeros((2, N_ENVS // 2, 1), int))
        expected = gs.tree_map(lambda *x: np.stack(x), *(host.step(s, [0]) for s in states))
        assert_same(gs.tree_map(lambda x: x.reshape(N_ENVS, *x.shape[2:]), result), expected)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="only a CPU gathers the envs")
def test_one_restart_computes_a_few_starts():
    started = []
    env = lottery(lambda key: jax.debug.callback(started.append, key), backend="jax")
    _, states = batch(lottery(), [40])
    jax.block_until_ready(jax.jit(jax.vmap(env.step))(states, np.zeros((N_ENVS, 1), int)))
    jax.effects_barrier()
    assert 1 <= len(started) <= 3


def test_a_check_in_a_gathered_branch_names_the_env_of_the_whole_batch():
    world = lottery(backend="jax").world

    def rule(number):
        def costly(value):
            drawn = world.random.choice(world.xp.array([1, value], "uint32"), np.ones(500, bool))
            return world.check(drawn, value >= 50, "Too large: {value}.", value=value)

        return world.backend.when(number % 11 == 0, costly, number, rare=True)

    run = jax.jit(jax.vmap(rule))
    jax.block_until_ready(run(np.arange(N_ENVS) % 55))
    with pytest.raises(Exception, match="At batch index 66: Too large: 66"):
        jax.block_until_ready(run(np.where(np.arange(N_ENVS) == 55, 1, np.arange(N_ENVS))))

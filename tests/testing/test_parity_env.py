"""`parity_env` makes a test of one's own a comparison of all the backends."""

import subprocess
import sys

import gridscope as gs
import numpy as np
import planted_faults as planted
import pytest
import skirmish
from gridscope import testing
from hypothesis import given
from hypothesis import strategies as st


@pytest.mark.native
@pytest.mark.parametrize(
    ("plugin", "check", "side"),
    [
        (planted.DiffersWhenHigh, "backends", "on JAX"),
        (planted.DiffersNativelyWhenHigh, "native", "on the native backend"),
    ],
)
def test_a_search_over_edited_states_finds_and_shrinks_a_difference(plugin, check, side):
    env = testing.parity_env("meter", plugins=[plugin], n_agents=1)

    @given(level=st.integers(800, 5000), action=st.integers(0, 2))
    def search(level, action):
        env.step(env.reset(0)[0].replace(level=[level]), [action])

    with pytest.raises(testing.CheckError) as caught:
        search()
    (failure,) = caught.value.failures
    assert (failure.check, failure.step, failure.field) == (check, 1, "state.level[0]")
    assert failure.values == {"on NumPy": 901, side: 902}
    assert "reproduce" not in str(caught.value)


@pytest.mark.slow
@pytest.mark.native
def test_parts_roles_and_a_reset_s_choices_give_what_numpy_gives():
    plain = gs.make("skirmish", plugins=[skirmish], auto_reset=True)
    env = testing.parity_env(plain)

    @given(seed=testing.seeds(), plan=testing.action_sequences(env, max_size=8))
    def search(seed, plan):
        state, _ = env.reset(seed, **({"layout_index": 0} if seed % 2 else {}))
        for actions in plan:
            expected, result = plain.step(state, actions), env.step(state, actions.tolist())
            gs.tree_map(np.testing.assert_array_equal, result, expected)
            state = result.state

    search()
    with pytest.raises(gs.StepError, match="Agent 0"):
        env.step(env.reset(0)[0], np.full((4, 4), 9))


@pytest.mark.slow
@pytest.mark.jax
def test_a_backend_that_is_missing_is_an_error_unless_it_is_left_out():
    code = (
        "import sys; sys.modules['llvmlite'] = None\n"
        "from gridscope import testing\n"
        "print(testing.parity_env('arc', against='jax').n_agents); testing.parity_env('arc')"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout == "1\n"
    assert "`native` extra" in done.stderr


@pytest.mark.parametrize("against", [[], ["numpy"], None, [["jax"]]])
def test_it_refuses_to_compare_with_nothing(against):
    with pytest.raises(gs.ConfigError, match="against"):
        testing.parity_env("meter", plugins=[planted.Sound], against=against)


@pytest.mark.slow
@pytest.mark.native
def test_every_check_takes_parts_and_roles():
    results = testing.check("skirmish", plugins=[skirmish], episodes=1)
    assert {result.status for result in results} == {"passed"}

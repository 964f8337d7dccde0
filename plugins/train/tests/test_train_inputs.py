"""The inputs grow until they tell every observation apart, and growing changes no output."""

import gridscope as gs
import numpy as np
import pytest
from gridscope_train import inputs, learner
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

VALUES = {
    "uint8": [0, 1, 2, 30, 31, 255],
    "int32": [-(2**20), -2, -1, 0, 1, 7, 500],
    "float32": [-3.0, 0.0, 0.25, 0.5, 1.0, 2.0, 99.5],
    "bool": [False, True],
}


@st.composite
def batches(draw):
    dtype = draw(st.sampled_from(sorted(VALUES)))
    shape = st.tuples(st.integers(1, 6), st.just(4))
    one = arrays(dtype, shape, elements=st.sampled_from(VALUES[dtype]))
    return draw(st.lists(one, min_size=2, max_size=4))


def started(seen):
    blank = {"actor": inputs.blank(8, 3, recurrent=False)}
    return learner.randomised(learner.surveyed(blank, {"actor": seen}), 0)


@given(batches())
def test_the_inputs_tell_apart_all_that_was_ever_seen(batches):
    learnt = started(batches[0])
    for batch in batches[1:]:
        learnt = learner.noticing(learnt, {"actor": batch})
    distinct = np.unique(np.concatenate(batches), axis=0)
    encoded = learnt.networks["actor"].encode(distinct)
    assert len(np.unique(encoded, axis=0)) == len(distinct)
    assert np.abs(encoded).max() <= 1
    assert learner.noticing(learnt, {"actor": distinct}) is learnt
    assert learnt.mean["actor"]["first"].shape == learnt.networks["actor"].weights["first"].shape


def test_only_entries_that_vary_cost_anything_and_a_new_one_changes_no_output():
    early = np.zeros((5, 1000), np.uint8)
    early[0, 3], early[:, 7] = 1, 9
    late = early.copy()
    late[1, 100:200] = 1
    before = started(early)
    after = learner.noticing(before, {"actor": late})
    networks = [learner.actor_of(each) for each in (before, after)]
    assert [network.entry.tolist() for network in networks] == [[3], [3, *range(100, 200)]]
    old, new = (network.step(network.encode(late), None)[0] for network in networks)
    assert old.any()
    np.testing.assert_allclose(new, old, rtol=1e-5)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_an_observation_that_is_not_finite_is_refused(value):
    with pytest.raises(gs.ConfigError, match=r"Entry 1 .* NaN or infinite"):
        started(np.float32([[0, 0], [1, value]]))

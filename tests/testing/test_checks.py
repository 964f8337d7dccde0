"""The verification kit finds planted faults, and says exactly where they are."""

import pickle
import random
import sys
import warnings

import gridscope as gs
import numpy as np
import planted_faults as planted
import pytest
import toy_scopes
from gridscope import testing

COMPILED_CHECKS = ["backends", "jit", "vmap", "native"]


def failure_of(plugin, check, **arguments):
    """Return the one failure, having seen that its line gives the same one again."""
    with pytest.raises(testing.CheckError) as caught:
        testing.check("meter", only=[check], plugins=[plugin], **arguments)
    (failure,) = caught.value.failures
    assert failure.check == check
    assert failure.reproduce in str(caught.value)
    assert "\n" not in failure.reproduce
    with pytest.raises(testing.CheckError) as again:
        exec(failure.reproduce, {})
    assert again.value.failures == (failure,)
    return failure


def facts(failure):
    return failure.step, failure.field, list(failure.values.values())


@pytest.mark.jax
def test_a_sound_plugin_passes_every_check():
    results = testing.check("meter", plugins=[planted.Sound])
    assert [(r.check, r.status) for r in results] == [(name, "passed") for name in testing.CHECKS]


@pytest.mark.jax
def test_a_python_if_on_a_traced_value_is_traced_to_its_line():
    failure = failure_of(planted.PythonIf, "backends")
    assert "Handler 'act' of 'PythonIf'" in failure.problem
    assert "planted_faults.py:" in failure.problem
    assert "world.xp.where" in failure.problem


def test_an_in_place_write_is_found():
    step, field, values = facts(failure_of(planted.InPlaceWrite, "mutation"))
    assert (step, field[:12], values) == (1, "state.level[", [0, 1])


def test_the_global_generator_is_found():
    step, field, (one, other) = facts(failure_of(planted.GlobalGenerator, "determinism"))
    assert (step, field[:12]) == (1, "state.level[")
    assert one != other


def test_the_global_generator_is_found_even_if_no_value_shows_it():
    failure = failure_of(planted.RareGlobalGenerator, "determinism")
    assert (failure.step, failure.field) == (1, "numpy.random")


def test_state_hidden_in_python_is_found():
    assert failure_of(planted.HiddenCounter, "determinism").step == 1


def test_hidden_state_that_each_reset_clears_is_found():
    assert failure_of(planted.CounterClearedAtTheStart, "determinism").step == 1


def test_a_draw_made_with_the_env_is_found_though_it_shows_late():
    failure = failure_of(planted.DrawnWhenMade, "determinism")
    assert failure.step == planted.LATE + 1
    assert "another made with the same arguments" in failure.problem


def test_the_checks_that_only_look_share_one_play_of_each_episode():
    calls = []

    class Counting(planted.Sound):
        def act(self, world, state, actions):
            calls.append(int(state.time))
            return state

    only = ["mutation", "shapes", "spaces", "rendering"]
    testing.check("meter", plugins=[Counting], only=only, episodes=1, max_steps=20)
    assert calls.count(10) == 1


@pytest.mark.parametrize("room", [0, 20_000])
def test_a_fault_beyond_the_results_that_are_kept_is_found(room, monkeypatch):
    monkeypatch.setattr("gridscope.testing.runner._ROOM", room * 2)
    assert failure_of(planted.DriftingDtype, "shapes").step == 31
    assert testing.check("meter", plugins=[planted.Sound], only=["determinism", "mutation"])


def test_a_warning_is_shown_once():
    class Warns(planted.Sound):
        def act(self, world, state, actions):
            warnings.warn("careful" if state.time < 2 else "late", stacklevel=1)
            return state

    with pytest.warns(UserWarning, match="careful|late") as caught:
        testing.check("meter", plugins=[Warns], only=["determinism", "pickling"], max_steps=4)
    assert [str(each.message) for each in caught] == ["careful", "late"]


def test_a_drifting_dtype_is_found():
    forms = ["int32 of shape (2,)", "float64 of shape (2,)"]
    assert facts(failure_of(planted.DriftingDtype, "shapes")) == (31, "state.level", forms)


def test_a_wrong_bound_is_found_and_shrunk_to_the_fewest_steps():
    failure = failure_of(planted.WrongBound, "spaces")
    assert (failure.step, failure.values) == (4, {"observed": 4, "bound": 3})
    assert "feature 'level'" in failure.problem


@pytest.mark.jax
def test_a_late_divergence_is_found_though_random_play_quits_early():
    failure = failure_of(planted.LateDivergence, "backends")
    assert (failure.step, failure.field) == (planted.LATE + 1, "state.level[0]")
    assert failure.values == {"on NumPy": 1, "on JAX": 0}
    assert "actions=" not in failure.reproduce
    assert f"at step {failure.step}: state.level[0] is 1 on NumPy, but 0 on JAX" in str(failure)


@pytest.mark.jax
def test_a_difference_under_jit_is_found_at_its_first_step():
    found = facts(failure_of(planted.DiffersUnderJit, "jit"))
    assert found == (planted.LATE + 1, "state.level[0]", [0, 1])


@pytest.mark.jax
def test_a_leak_across_the_batch_is_found():
    assert failure_of(planted.LeaksAcrossTheBatch, "vmap").step == 1


def test_a_state_that_does_not_pickle_is_found():
    assert "Local" in failure_of(planted.LocalStateClass, "pickling").problem


def test_pettingzoo_sees_an_observation_outside_its_space():
    assert "AssertionError" in failure_of(planted.OutsideFromTheStart, "pettingzoo").problem


def test_a_fault_on_a_generated_layout_comes_with_a_shrunk_layout():
    failure = failure_of(planted.WrongOnAnUnusedObject, "spaces", generated_layouts=3)
    rows = eval(failure.reproduce.partition("layout=")[2].removesuffix(")"))
    assert sorted("".join(rows).replace(" ", "")) == ["+", "t"]
    assert len("".join(rows)) <= 4
    assert failure.is_generated
    assert "layout that the check generated" in failure.summary


def test_a_fault_on_another_named_layout_is_found():
    failure = failure_of(planted.WrongOnAnotherLayout, "spaces", generated_layouts=0)
    assert "'meter/trapped'" in failure.reproduce
    assert "generated" not in str(failure)


def test_structured_actions_are_played_shrunk_and_written_out():
    failure = failure_of(planted.WrongBoundWithPairs, "spaces")
    assert failure.step == 1
    assert failure.values["observed"] > failure.values["bound"] == 3


def test_the_line_carries_the_arguments_of_make():
    failure = failure_of(planted.WrongBound, "spaces", n_agents=np.int64(3), rewards={})
    assert failure.reproduce.endswith("n_agents=3, rewards={})")


def test_an_env_or_a_config_can_be_checked():
    env = gs.make("meter", plugins=[planted.WrongBound], n_agents=1, auto_reset=True)
    for subject in (env, env.config):
        (result,) = testing.run_checks(subject, only="spaces")
        with pytest.raises(testing.CheckError) as again:
            exec(result.failure.reproduce, {})
        assert again.value.failures[0].step == result.failure.step == 4


def test_the_line_passes_once_the_fault_is_mended():
    line = failure_of(planted.WrongBound, "spaces").reproduce
    exec(line.replace("WrongBound", "Sound"), {})


@pytest.mark.parametrize("id", ["yard", "tally"])
def test_without_jax_its_checks_are_skipped_and_the_others_run(id, monkeypatch):
    monkeypatch.setitem(sys.modules, "jax", None)
    statuses = {r.check: r.status for r in testing.check(id, plugins=[toy_scopes])}
    skipped = dict.fromkeys(COMPILED_CHECKS, "skipped")
    assert statuses == dict.fromkeys(testing.CHECKS, "passed") | skipped


def test_checking_leaves_the_global_generators_as_they_were():
    before = pickle.dumps((np.random.get_state(), random.getstate()))
    list(testing.run_checks("meter", only="determinism", plugins=[planted.GlobalGenerator]))
    assert pickle.dumps((np.random.get_state(), random.getstate())) == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"id": "yrd"}, "Did you mean 'yard'"),
        ({"only": ["space"]}, "Did you mean 'spaces'"),
        ({"only": []}, "names no check"),
        ({"only": 3}, "no check 3"),
        ({"id": 3}, "Name what to check"),
        ({"episodes": 0}, "episodes"),
        ({"max_step": 3}, "Did you mean 'max_steps'"),
    ],
)
def test_a_mistake_in_the_arguments_is_an_error_and_not_a_finding(arguments, message):
    with pytest.raises(gs.ConfigError, match=message):
        testing.run_checks(**{"id": "yard", "plugins": [toy_scopes], **arguments})

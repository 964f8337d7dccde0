"""The kit's checks of a grid's laws, pictures, masks, global state and rules that never run."""

import gridscope as gs
import numpy as np
import pytest
from gridscope import testing
from small_worlds import small_world


def result_of(check, rows=("+ #", "+_b"), **fields):
    env, _ = small_world(rows, **{"max_steps": 60, **fields})
    (result,) = testing.run_checks(env, only=check, episodes=1)
    return result


def from_step_3(change):
    def tick(world, state):
        return world.backend.when(state.time >= 2, lambda state: change(world, state), state)

    return {"tick": tick, "phases": ("move", "tick")}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda world, state: state.replace(agent_pos=[[0, 2], [1, 0]]), "cannot stand at (0, 2)"),
        (lambda world, state: state.replace(agent_pos=[[0, 1], [0, 1]]), "cannot both stand"),
        (lambda world, state: state.replace(object_state_map=np.full((2, 3), 7)), "max_state is 0"),
    ],
)
def test_an_impossible_grid_is_found_at_its_first_step(change, words):
    failure = result_of("grid", **from_step_3(change)).failure
    assert failure.step == 3
    assert words in failure.problem


def scribble(world, state):
    state.agent_inv[0] = 1
    return "text"


@pytest.mark.parametrize(
    ("fields", "step", "words"),
    [
        ({"overlay": lambda world, state, pen_at: 1 / int(state.time < 40)}, 40, "grid_checks.py"),
        ({"caption": lambda world, state: None}, 0, "TypeError"),
        ({"text": lambda world, state: ["a"]}, 0, "not a string"),
        ({"text": scribble}, 0, "before drawing"),
        ({"draw": lambda world, state: np.zeros((4, 4))}, 0, "(height, width, 3)"),
        ({"draw": lambda world, state: np.zeros((4 + state.time, 4, 3))}, 1, "one size"),
    ],
)
def test_a_fault_in_drawing_is_found(fields, step, words):
    failure = result_of("rendering", **fields).failure
    assert failure.step == step
    assert words in failure.problem


def test_a_picture_that_fails_only_on_a_rare_event_is_found():
    failure = result_of(
        "rendering",
        max_steps=600,
        events=["rang"],
        tick=lambda world, state: state.record(rang=state.time == 106),
        caption=lambda world, state: [str(1 / (1 - int(state.events["rang"][0])))],
    ).failure
    assert failure.step == 107


def test_a_global_state_outside_its_bounds_is_found():
    failure = result_of("spaces", state_bounds=lambda world: {"time": (0, 4)}).failure
    assert (failure.step, failure.values) == (5, {"observed": 5, "bound": 4})
    assert "field 'time'" in failure.problem


def test_a_mask_that_allows_nothing_is_found():
    def mask(world, state):
        return world.xp.full((2, len(world.actions.names)), state.time < 2)

    failure = result_of("spaces", action_mask=mask).failure
    assert (failure.step, failure.field) == (2, "action_mask[0]")


def test_a_feature_that_outgrows_its_dtype_is_found():
    @gs.hookimpl
    def gridscope_feature_extractors(world):
        yield gs.FeatureExtractor("clock", lambda s: s.time[None] * 100, dtype="u1", shared=True)

    result = result_of("spaces", parts=[gridscope_feature_extractors], features=["clock"])
    assert result.failure.step == 3


@pytest.mark.filterwarnings("ignore::gridscope.PluginWarning")
def test_a_rule_whose_phase_is_left_out_fails():
    result = result_of("rules", tick=lambda world, state: state, phases=["move"])
    assert "never runs" in result.failure.problem


def test_handlers_and_events_that_never_fired_are_listed_without_failing():
    @gs.hookimpl
    def gridscope_interaction_handlers(world):
        def handler(name, on):
            def record(state, contact):
                return contact.record(**{f"{name}ped": 1})

            return gs.InteractionHandler(name, record, on=on, action="enter", events=[f"{name}ped"])

        yield from (handler("step", "pad"), handler("trip", "gem"))

    result = result_of("rules", ["+_#g"], parts=[gridscope_interaction_handlers], events=["rang"])
    assert result.status == "passed"
    assert result.note.endswith(": handler 'trip', event 'rang', event 'tripped'")


def is_compiled(world, state):
    return not world.backend.is_concrete(state.time)


@pytest.mark.native
@pytest.mark.slow
@pytest.mark.parametrize(
    ("check", "field", "fields"),
    [
        (
            "backends",
            "action_mask",
            {"action_mask": lambda w, s: np.arange(7) >= is_compiled(w, s)},
        ),
        ("native", "action_mask", {"action_mask": lambda w, s: np.arange(7) >= is_compiled(w, s)}),
        ("native", "state.time", {"tick": lambda w, s: s.replace(time=s.time + is_compiled(w, s))}),
    ],
)
def test_a_rule_that_differs_when_compiled_is_found(check, field, fields):
    assert result_of(check, max_steps=3, **fields).failure.field.startswith(field)


@pytest.mark.jax
def test_a_decal_that_cannot_be_compiled_is_found():
    def decals(world):
        def looks(state):
            return world.occupied(state) if state.time else state.wall_map

        yield gs.Decal(lambda pen, look: None, 2, looks)

    assert "world.xp.where" in result_of("backends", decals=decals).failure.problem


@pytest.mark.native
def test_a_rule_that_the_native_backend_lacks_skips_its_check():
    def tick(world, state):
        level = world.xp.fft.fft(state.agent_dir).real[0]
        return state.record(loud=level > 100)

    result = result_of("native", tick=tick, events=["loud"])
    assert result.status == "skipped", result.failure
    assert "cannot compile" in result.note

"""Plausible rules and edits that would otherwise go wrong without a word."""

import codecs
import warnings

import gridscope as gs
import numpy as np
import pytest
import toy_scopes


class Meter(gs.State):
    level: gs.Array


def meter(*, name="meter", handlers=(), features=(), make=None, **scope):
    def start(world, state, key):
        return Meter.extending(state, level=np.array([3, 120], np.int8))

    @gs.hookimpl
    def gridscope_scopes():
        actions = gs.ActionSet("meter", ["wait", "up", "down"], idle="wait")
        settings = {"actions": actions, "features": ["level"], "n_agents": 2, "max_steps": 9}
        yield gs.Scope(name, start=start, **settings | scope)

    @gs.hookimpl
    def gridscope_interaction_handlers(world):
        yield from handlers

    @gs.hookimpl
    def gridscope_feature_extractors(world):
        yield gs.FeatureExtractor("level", lambda state: state.level[:, None])
        yield from features

    plugins = [gridscope_scopes, gridscope_interaction_handlers, gridscope_feature_extractors]
    return gs.make(name, plugins=plugins, **make or {})


def test_every_action_is_allowed_unless_the_scope_has_a_mask(every_backend):
    def mask(world, state):
        return (state.level[:, None] < 100) | np.array([True, False, True])

    make = {"backend": every_backend}
    plain, masked = meter(make=make), meter(make=make, action_mask=mask)
    assert plain.action_mask(plain.reset(0)[0]).tolist() == [[True] * 3] * 2
    state = masked.reset(0)[0]
    assert masked.action_mask(state).tolist() == [[True] * 3, [True, False, True]]
    assert masked.step(state, [1, 1]).state.time == 1


def test_a_mask_of_the_wrong_shape_is_refused_when_the_env_is_built():
    with pytest.raises(gs.PluginError, match=r"action mask.*\(2, 3\)"):
        meter(action_mask=lambda world, state: state.level > 0)


def test_the_global_state_has_the_lasting_fields_and_their_declared_bounds(backend):
    env = meter(state_bounds=lambda world: {"level": (0, [5, 125])}, make={"backend": backend})
    values = env.global_state(env.step(env.reset(0)[0], [0, 0]).state)
    assert (values.dtype, values.tolist()) == (np.float32, [1, 0, 0, 0, 0, 3, 120])
    assert env.global_state_space.high.tolist() == [9, 1, 1, 1, 1, 5, 125]
    assert not env.global_state_space.low.any()
    with pytest.raises(gs.PluginError, match="Did you mean 'level'"):
        _ = meter(state_bounds=lambda world: {"levels": (0, 1)}).global_state_space


def test_a_rule_whose_phase_is_left_out_warns():
    with pytest.warns(gs.PluginWarning, match="The tick .* never runs"):
        meter(tick=lambda world, state: state, phases=["interact"])
    with pytest.warns(gs.PluginWarning, match="Handler 'rest' .* leave out 'interact'"):
        meter(handlers=[gs.InteractionHandler("rest", lambda s, a: s)], phases=["tick"])


@pytest.mark.parametrize("scale", [np.int32(200), np.int32(-1), np.float32(200)])
def test_a_feature_that_its_dtype_cannot_hold_raises(scale, backend):
    clock = gs.FeatureExtractor("clock", lambda s: s.time[None] * scale, dtype="u1", shared=True)
    env = meter(features=[clock], make={"features": ["clock"], "backend": backend})
    state, obs = env.reset(0)
    assert obs.tolist() == [[0], [0]]
    with pytest.raises(gs.StepError, match=r"Feature 'clock' gave (400|-2)\b.*uint8"):
        env.observe(state.replace(time=2))


def test_a_fraction_that_an_integer_feature_cuts_off_gives_a_warning():
    half = gs.FeatureExtractor("half", lambda s: s.time[None] / 2, dtype="i4", shared=True)
    env = meter(features=[half], make={"features": ["half"]})
    with warnings.catch_warnings(action="error"):
        state, _ = env.reset(0)
    with pytest.warns(gs.PluginWarning, match="'half' gave fractions"):
        assert env.observe(state.replace(time=3)).tolist() == [[1], [1]]


@pytest.mark.parametrize("value", [[0, 128], np.array([-129, 0]), 2**40, np.uint8([200, 0])])
def test_replace_refuses_a_value_that_the_field_cannot_hold(value, backend):
    state = meter(make={"backend": backend}).reset(0)[0]
    with pytest.raises(gs.StepError, match="level is int8, which cannot hold"):
        state.replace(level=value)
    assert state.replace(level=[-128, 127]).level.tolist() == [-128, 127]


def test_a_rule_that_overflows_a_field_raises():
    env = meter(
        handlers=[gs.InteractionHandler("add", lambda s, a: s.replace(level=s.level + 9 * a))]
    )
    with pytest.raises(gs.StepError, match="level is int8, which cannot hold 129"):
        env.step(env.reset(0)[0], [1, 1])


def test_branches_keep_their_common_dtype_at_every_step_of_an_env():
    seen = []

    def tick(world, state):
        is_odd = state.time % 2
        seen.append(world.backend.either(is_odd, lambda: np.int16(300), lambda: np.int8(1)))
        return state

    env = meter(tick=tick)
    state = env.reset(0)[0]
    for _ in range(4):
        state = env.step(state, [0, 0]).state
    assert [(int(x), x.dtype) for x in seen[-4:]] == [(1, np.int16), (300, np.int16)] * 2


def test_a_function_marked_as_a_rule_tries_an_untaken_branch_only_once():
    calls = []

    @gs.rule
    def double_if(truth, value):
        return gs.backend_of(value).when(truth, lambda x: calls.append(1) or 2 * x, value)

    assert [double_if(False, np.int32(2)) for _ in range(3)] == [2] * 3
    assert len(calls) == 1


def test_a_state_is_refused_under_other_handlers_or_another_rules_version():
    rest = gs.InteractionHandler("rest", lambda state, actions: state)

    @gs.hookimpl
    def gridscope_interaction_handlers(world):
        yield rest

    plugins = [toy_scopes, gridscope_interaction_handlers]
    plain, more = (gs.make("tally", plugins=plugins, handlers=names) for names in ([], ["rest"]))
    for old, new in [(plain, more), (meter(), meter(rules_version=2))]:
        with pytest.raises(gs.StepError, match="from another env"):
            new.step(old.reset(0)[0], new.sample_actions(0))


def test_a_scope_in_plugins_wins_over_an_installed_one_of_its_name():
    env = meter(name="warehouse")
    assert gs.make(env.config).action_names == env.action_names == ("wait", "up", "down")


def test_an_optional_hook_that_this_version_lacks_is_ignored():
    class Later:
        @gs.hookimpl(optionalhook=True)
        def gridscope_later_hook(self):
            raise AssertionError

    assert gs.make("tally", plugins=[toy_scopes, Later()]).n_agents == 1


def test_an_option_left_out_of_the_config_still_reaches_the_rules():
    options = [gs.Option("speed", 1, omit_default=True)]
    usual, fast = meter(options=options), meter(options=options, make={"speed": 2})
    assert (dict(usual.config.options), usual.world.options["speed"]) == ({}, 1)
    assert gs.make(fast.config).world.options["speed"] == 2


def test_tensors_are_actions():
    class Tensor:
        dtype, shape = "torch.int64", (2,)

        def __array__(self, dtype=None, copy=None):
            return np.array([1, 0])

    env = gs.make("tally", n_agents=2, plugins=[toy_scopes])
    state = env.reset(0)[0]
    assert (env.step(state, Tensor()).state.total - state.total).tolist() == [1, 0]


def test_a_config_read_as_text_may_keep_its_byte_order_mark():
    config = gs.make("search_rescue").config
    assert gs.Config.from_json(codecs.BOM_UTF8.decode() + config.to_json()) == config


def test_a_state_with_the_digest_of_version_0_1_is_still_of_its_env():
    env = gs.make("search_rescue")
    state = env.reset(0)[0]
    old = state.replace(world_id="search_rescue-3d4cbb02bc75")
    assert env.step(old, [0, 0]).state.world_id == state.world_id != old.world_id

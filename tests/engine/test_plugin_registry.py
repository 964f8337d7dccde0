"""Loading plugins and choosing among their parts, with made-up entry points."""

import itertools
import pickle
import types
from importlib import metadata

import gridscope as gs
import numpy as np
import pytest
import toy_scopes
from gridscope.engine.plugins import registry


def point(package, plugin, value="plugin"):
    def load():
        if isinstance(plugin, BaseException):
            raise plugin
        return plugin

    dist = types.SimpleNamespace(name=package)
    return types.SimpleNamespace(name="any", value=value, dist=dist, load=load)


@pytest.fixture
def install(monkeypatch):
    """Replace what is installed by the toy scopes and the given entry points."""

    def install(*points):
        listed = [*points, point("toys", toy_scopes)]
        monkeypatch.setattr(metadata, "entry_points", lambda group: listed)
        registry.installed.cache_clear()

    yield install
    registry.installed.cache_clear()


def hooks(**functions):
    return types.SimpleNamespace(**{name: gs.hookimpl(fn) for name, fn in functions.items()})


def paying(name, amount):
    def terms(world):
        yield gs.RewardTerm(name, lambda *_: world.xp.full(world.n_agents, amount))

    return hooks(gridscope_reward_terms=terms)


def first_reward(env):
    return env.step(env.reset(0)[0], env.world.actions.idle()).rewards[0]


def test_installing_a_plugin_changes_no_existing_env(install):
    install()
    before = gs.make("yard")
    greedy = paying("exit", 9)
    greedy.gridscope_layouts = gs.hookimpl(lambda: [gs.Layout(n, ["++"]) for n in ("small", "aaa")])
    greedy.gridscope_interaction_handlers = gs.hookimpl(
        lambda: [gs.InteractionHandler("warp", lambda state, _: state.replace(time=7))]
    )
    install(point("aaa", greedy))
    after = gs.make("yard")
    assert after == before == gs.make("yard/small")
    result = after.step(after.reset(0)[0], after.world.actions.idle())
    assert (result.rewards.tolist(), result.state.time) == ([0, 0], 1)
    assert first_reward(gs.make("yard", rewards={"aaa:exit": 1})) == 9
    assert gs.make("yard/aaa:small").config.layouts[0].rows == ("++",)


@pytest.mark.parametrize("order", list(itertools.permutations([("one", 1), ("Two_2", 2)])))
def test_a_clash_names_both_packages_and_a_prefix_settles_it(install, order):
    install(*(point(package, paying("bonus", amount)) for package, amount in order))
    with pytest.raises(
        gs.ConfigError, match=r"packages one and two-2.*'one:bonus' or 'two-2:bonus'"
    ):
        gs.make("yard", rewards={"bonus": 1})
    for package, amount in order:
        assert first_reward(gs.make("yard", rewards={f"{package}:bonus": 1})) == amount
    assert first_reward(gs.make("yard")) == 0


def test_a_config_remembers_its_packages_when_a_rival_arrives(install):
    install(point("one", paying("bonus", 1)))
    saved = pickle.dumps(gs.make("yard", rewards={"bonus": 1}))
    rival = paying("bonus", 2)
    rival.gridscope_scopes = gs.hookimpl(lambda: [gs.GridScope("yard", layouts={"x": ["+"]})])
    install(point("one", paying("bonus", 1)), point("another", rival))
    assert first_reward(pickle.loads(saved)) == 1
    with pytest.raises(gs.ConfigError, match="another and toys"):
        gs.make("yard")
    assert gs.make("another:yard/x").n_agents == 1
    assert gs.make("tally").n_agents == 1
    install()
    with pytest.raises(gs.ConfigError, match="package 'one', which is not installed"):
        pickle.loads(saved)


def test_a_passed_plugin_chosen_over_an_installed_one_stays_chosen(install):
    class Draft:
        @gs.hookimpl
        def gridscope_scopes(self):
            yield gs.GridScope("yard", layouts={"x": ["+"]})

    install()
    env = gs.make("Draft:yard", plugins=[Draft])
    assert gs.make(env.config) == env


BROKEN = {
    "No module named 'gone'": ModuleNotFoundError("No module named 'gone'"),
    "SystemExit": SystemExit(3),
    "Did you mean 'gridscope_scopes'": hooks(gridscope_scope=lambda: []),
    "wrong arguments": hooks(gridscope_reward_terms=lambda wrld: []),
    "Remove the default": hooks(gridscope_reward_terms=lambda world=None: []),
    "Add @gs.hookimpl": types.SimpleNamespace(gridscope_scopes=lambda: []),
    "has no hooks": types.SimpleNamespace(),
}


@pytest.mark.parametrize("cause", BROKEN)
def test_a_plugin_that_fails_to_load_is_named_and_the_others_work(install, cause):
    install(point("a-broken", BROKEN[cause]))
    with pytest.warns(gs.PluginWarning, match=f"(?s)package 'a-broken'.*{cause}"):
        assert first_reward(gs.make("yard")) == 0
    with pytest.raises(gs.ConfigError, match=r"(?s)no scope 'missing'.*package 'a-broken'"):
        gs.make("missing")


@pytest.mark.parametrize("scopes", [lambda: 1 / 0, lambda: ["text"], lambda: [gs.Scope("a b")]])
def test_a_hook_that_fails_is_named_and_the_others_work(install, scopes):
    install(point("flaky", hooks(gridscope_scopes=scopes)))
    with pytest.warns(gs.PluginWarning, match="Package 'flaky' failed while offering its scopes"):
        assert first_reward(gs.make("yard")) == 0


def test_a_module_listed_under_two_entry_points_loads_once(install):
    install(point("toys", toy_scopes))
    assert gs.make("yard") == gs.make("toys:yard")


def test_a_package_that_offers_a_name_twice_is_told_so(install):
    install(point("one", paying("bonus", 1), "first"), point("one", paying("bonus", 2), "second"))
    with pytest.raises(gs.PluginError, match="'one' offers the reward term 'bonus' twice"):
        gs.make("yard", rewards={"bonus": 1})


@pytest.mark.parametrize(
    ("arguments", "guess"),
    [
        ({"id": "yrad"}, "yard"),
        ({"id": "yard/smal"}, "small"),
        ({"features": ["inventroy"]}, "inventory"),
        ({"rewards": {"exits": 1}}, "exit"),
        ({"handlers": ["leaves"]}, "leave"),
        ({"actionset": "rotation"}, "action_set"),
    ],
)
def test_an_unknown_name_gets_a_suggestion(arguments, guess):
    with pytest.raises(gs.ConfigError, match=f"Did you mean '{guess}'"):
        gs.make(**{"id": "yard", "plugins": [toy_scopes], **arguments})


class NeedsArguments:
    def __init__(self, amount):
        self.amount = amount

    @gs.hookimpl
    def gridscope_reward_terms(self, world):
        return paying("bonus", self.amount).gridscope_reward_terms(world)


def test_plugins_may_be_functions_or_objects_and_last_for_one_call():
    @gs.hookimpl
    def gridscope_reward_terms(world):
        return paying("bonus", 4).gridscope_reward_terms(world)

    for plugin in (gridscope_reward_terms, NeedsArguments(4)):
        env = gs.make("yard", plugins=[toy_scopes, plugin, plugin], rewards={"bonus": 1})
        assert first_reward(env) == 4
    with pytest.raises(gs.ConfigError, match="no reward term 'bonus'"):
        gs.make("yard", plugins=[toy_scopes], rewards={"bonus": 1})


@pytest.mark.parametrize(
    ("plugin", "cure"),
    [("toy_scopes", "Import it first"), (NeedsArguments, "Pass an instance"), (3, "has no hooks")],
)
def test_what_is_no_plugin_is_refused(plugin, cure):
    with pytest.raises(gs.PluginError, match=cure):
        gs.make("yard", plugins=[toy_scopes, plugin])


def test_hooks_run_only_while_an_env_is_built():
    calls = []
    spy = hooks(gridscope_reward_terms=lambda world: calls.append(world) or [])
    plugins = [toy_scopes, spy, paying("bonus", 1)]
    env = gs.make("yard", plugins=plugins, rewards={"bonus": 1}, auto_reset=True, max_steps=1)
    assert first_reward(env) == 1
    assert len(calls) == 1


def write_in_place(state, actions):
    state.events["moved"][0] = 1


FAULTY_PARTS = {
    "a scalar term": (gs.RewardTerm("bad", lambda p, s, a: s.time), r"shape \(\).*world.shared"),
    "a wide term": (gs.RewardTerm("bad", lambda p, s, a: s.agent_pos), r"shape \(2, 2\)"),
    "a term of None": (gs.RewardTerm("bad", lambda p, s, a: None), "returned None"),
    "a term of one argument": (gs.RewardTerm("bad", lambda s: s.agent_dir), "TypeError"),
    "a feature without agents": (
        gs.FeatureExtractor("bad", lambda s: s.wall_map),
        r"shape \(7, 7\).*first axis",
    ),
    "bounds of another shape": (
        gs.FeatureExtractor("bad", lambda s: s.agent_pos, high=[1, 2, 3]),
        "broadcast",
    ),
    "a handler that reshapes": (
        gs.InteractionHandler("bad", lambda s, a: s.replace(agent_dir=s.agent_pos)),
        r"agent_dir int32 of shape \(2, 2\), but it must stay int32 of shape \(2,\)",
    ),
    "a handler that retypes": (
        gs.InteractionHandler("bad", lambda s, a: s.replace(agent_dir=s.agent_dir / 2)),
        "agent_dir float32",
    ),
    "a handler that writes": (gs.InteractionHandler("bad", write_in_place), "world.backend.set"),
    "a wide contact": (
        gs.InteractionHandler("bad", lambda s, c: c.replace(held=s.agent_inv), on="ball"),
        r"held int32 of shape \(2,\)",
    ),
    "a number for a contact": (
        gs.InteractionHandler("bad", lambda s, c: c.held, on="ball"),
        "must return the contact",
    ),
    "a wide condition": (
        gs.InteractionHandler("bad", lambda s, c: c, on="ball", when=lambda s, c: np.ones(2, bool)),
        "not one bool",
    ),
    "an unknown object": (gs.InteractionHandler("bad", lambda s, c: c, on="bal"), "'ball'"),
}
HOOK_AND_CHOICE = {
    gs.RewardTerm: ("gridscope_reward_terms", {"rewards": {"bad": 1}}),
    gs.FeatureExtractor: ("gridscope_feature_extractors", {"features": ["bad"]}),
    gs.InteractionHandler: ("gridscope_interaction_handlers", {"handlers": ["bad"]}),
}


@pytest.mark.parametrize("fault", FAULTY_PARTS)
def test_a_faulty_part_is_named_when_the_env_is_built(install, backend, fault):
    part, cause = FAULTY_PARTS[fault]
    hook, choice = HOOK_AND_CHOICE[type(part)]
    install(point("parts", hooks(**{hook: lambda: [part]})))
    with pytest.raises(gs.PluginError, match=f"(?s)'bad' of 'parts'.*{cause}"):
        gs.make("yard", backend=backend, **choice)


def test_a_published_id_is_translated_unless_a_scope_has_its_name():
    import toy_scopes

    @gs.hookimpl
    def gridscope_published_ids(id, arguments):
        if id in ("Tally-v1", "tally"):
            yield "tally", {"max_steps": 7, **arguments}

    plugins = [toy_scopes, gridscope_published_ids]
    assert gs.make("Tally-v1", plugins=plugins).config.max_steps == 7
    assert gs.make("Tally-v1", plugins=plugins, max_steps=9).config.max_steps == 9
    assert gs.make("tally", plugins=plugins).config.max_steps != 7
    with pytest.raises(gs.ConfigError, match="no scope 'Tally-v2'"):
        gs.make("Tally-v2", plugins=plugins)

"""What a `GridScope` makes of its layouts and of the standard options."""

import gridscope as gs
import pytest


def make(*hooks, arguments=None, **settings):
    @gs.hookimpl
    def gridscope_scopes():
        yield gs.GridScope("den", **{"layouts": {"a": ["+ "]}} | settings)

    return gs.make("den", plugins=[gridscope_scopes, *hooks], **arguments or {})


def test_a_bare_option_changes_a_standard_default_and_keeps_its_checks():
    settings = {"options": [gs.Option("view_radius", 1)], "features": ["local_view"]}
    assert make(**settings).observation_space.shape == (3, 3, 5)
    with pytest.raises(gs.ConfigError, match="below the least"):
        make(arguments={"view_radius": -1}, **settings)
    assert make(options=[gs.Option("action_set", "rotation")]).action_names[0] == "forward"


def test_an_option_with_checks_of_its_own_replaces_the_standard_one():
    with pytest.raises(gs.ConfigError, match="above the limit of 2"):
        make(options=[gs.Option("view_radius", 1, high=2)], arguments={"view_radius": 3})


def test_a_named_layout_can_be_a_file(tmp_path):
    (tmp_path / "map.txt").write_text("####\n#++#\n####\n")
    env = make(layouts={"cell": tmp_path / "map.txt"})
    assert (env.config.layouts[0].name, env.n_agents) == ("cell", 2)
    assert env.config.layouts[0].rows == ("####", "#++#", "####")


def test_an_unknown_character_is_reported_before_its_consequences():
    @gs.hookimpl
    def gridscope_interaction_handlers(world):
        if not (world.layout_maps == world.ids["key"]).any():
            raise gs.ConfigError("The map has no key.")
        return []

    with pytest.raises(gs.LayoutError, match="unknown character 'k'"):
        make(gridscope_interaction_handlers, layouts={"a": ["+k"]})
    with pytest.raises(gs.ConfigError, match="has no key"):
        make(gridscope_interaction_handlers)

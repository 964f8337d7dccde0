"""The kit's Hypothesis strategies give valid, varied values that shrink well."""

import subprocess
import sys

import gridscope as gs
import planted_faults
import pytest
import toy_scopes
from gridscope import testing
from hypothesis import find, given, settings
from hypothesis import strategies as st

PLUGINS = [toy_scopes]


class Fussy:
    """Numbered starts. One scope refuses layouts without a post, and one has no default."""

    @gs.hookimpl
    def gridscope_scopes(self):
        def start(world, state, key):
            if not (world.layout_maps == world.ids["post"]).any():
                raise gs.LayoutError("A layout needs a post.")
            return state

        post = gs.ObjectType("post", char="P")
        layouts = {"first": ["1P2"]}
        settings = {"objects": [post], "legend": {"X": "wall"}, "spawn_marks": "123"}
        yield gs.GridScope("fussy", layouts=layouts, start=start, **settings)
        yield gs.GridScope("mapless", n_agents=2, **settings)


@given(data=st.data(), n_agents=st.integers(1, 8))
def test_layouts_mark_a_start_for_each_agent(data, n_agents):
    rows = data.draw(testing.layouts("yard", n_agents=n_agents, max_side=4, plugins=PLUGINS))
    assert gs.make("yard", layout=rows, plugins=PLUGINS).n_agents == n_agents
    assert max(len(rows), len(rows[0])) <= 4 + 2


def test_layouts_use_the_whole_legend_with_and_without_a_border():
    seen = []

    @given(testing.layouts("yard", plugins=PLUGINS))
    def collect(rows):
        seen.append(rows)

    collect()
    assert set("".join(map("".join, seen))) == set(" +#CKDbB*")
    assert {set(rows[0]) == {"#"} for rows in seen} == {True, False}


@given(rows=testing.layouts("fussy", n_agents=st.integers(1, 3), plugins=[Fussy]))
def test_layouts_follow_a_scope_s_own_legend_marks_and_refusals(rows):
    assert "P" in "".join(rows)
    assert set("".join(rows)) <= set(" XP123")


@settings(max_examples=5)
@given(rows=testing.layouts("mapless", plugins=[Fussy]))
def test_layouts_need_no_default_layout(rows):
    assert gs.make("mapless", layout=rows, plugins=[Fussy]).n_agents == 2


@pytest.mark.slow
def test_layouts_shrink_to_bare_floor():
    assert find(testing.layouts("yard", max_side=2, plugins=PLUGINS), lambda rows: True) == ["++"]


@pytest.mark.parametrize(
    ("id", "message"), [("tally", "no layouts"), ("yard/open", "scope's name")]
)
def test_layouts_refuse_what_cannot_have_them(id, message):
    with pytest.raises(gs.ConfigError, match=message):
        testing.layouts(id, plugins=PLUGINS)


@pytest.mark.parametrize("plugin", [planted_faults.Sound, planted_faults.WrongBoundWithPairs])
@given(data=st.data(), seed=testing.seeds())
def test_action_sequences_can_be_played(plugin, data, seed):
    env = gs.make("meter", plugins=[plugin], auto_reset=True)
    plan = data.draw(testing.action_sequences(env, min_size=2, max_size=4))
    assert 2 <= len(plan) <= 4
    state, _ = env.reset(seed)
    for actions in plan:
        state = env.step(state, actions).state


def test_action_sequences_shrink_to_one_idle_step():
    env = gs.make("yard", plugins=PLUGINS)
    (actions,) = find(testing.action_sequences(env), lambda plan: True)
    assert [env.action_names[number] for number in actions] == ["noop", "noop"]


def test_only_the_strategies_need_hypothesis():
    code = (
        "import sys; sys.modules['hypothesis'] = None\n"
        "from gridscope import testing; print(len(testing.CHECKS)); testing.seeds()"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout == f"{len(testing.CHECKS)}\n"
    assert "`testing` extra" in done.stderr

"""Each of our own scopes goes through the verification kit."""

import gridscope as gs
import pytest
from gridscope import testing
from hypothesis import given, settings
from hypothesis import strategies as st

WALKING = ["overcooked", "overcooked_ai", "overcooked_v2", "search_rescue"]
SCOPES = [*WALKING, "arc"]
MORE_SCOPES = ["overcooked_v1", "foraging", "warehouse", "pathfinding"]
ON_NUMPY = ["determinism", "mutation", "shapes", "spaces", "pickling", "pettingzoo"]
ON_NUMPY += ["grid", "rendering", "rules"]


def passed(results):
    return [result.check for result in results if result.status == "passed"]


@pytest.mark.parametrize("scope", SCOPES)
def test_short_episodes_on_the_default_layout(scope, backend):
    names = ON_NUMPY if backend == "numpy" else ["backends"]
    assert passed(testing.check(gs.make(scope, max_steps=40), only=names)) == names


@pytest.mark.slow
@pytest.mark.native
@pytest.mark.parametrize("scope", [*SCOPES, *MORE_SCOPES])
def test_every_check_on_whole_episodes_and_all_layouts(scope):
    assert passed(testing.check(scope, max_steps=150)) == list(testing.CHECKS)


@pytest.mark.parametrize("scope", [*WALKING, *MORE_SCOPES])
def test_generated_layouts_and_actions_keep_observations_in_their_space(scope):
    @settings(max_examples=6)
    @given(rows=testing.layouts(scope), seed=testing.seeds(), data=st.data())
    def stay_inside(rows, seed, data):
        env = gs.make(scope, layout=rows)
        state, _ = env.reset(seed)
        for actions in data.draw(testing.action_sequences(env, max_size=10)):
            state, obs, *_ = env.step(state, actions)
            assert all(map(env.observation_space.contains, obs))

    stay_inside()

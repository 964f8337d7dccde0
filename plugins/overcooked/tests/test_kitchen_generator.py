"""Generated kitchens are what was asked for, and can be cooked in."""

import random

import gridscope as gs
import pytest
from gridscope_overcooked import generate_kitchens
from hypothesis import given, settings
from hypothesis import strategies as st
from kitchen_play import cells_of, cook, toward

SCOPES = ["overcooked", "overcooked_ai", "overcooked_v1", "overcooked_v2"]


@settings(max_examples=20)
@given(
    scope=st.sampled_from(SCOPES),
    height=st.integers(6, 9),
    width=st.integers(6, 9),
    crowding=st.floats(0, 0.5),
    n_agents=st.integers(1, 3),
    pots=st.integers(1, 2),
    seed=st.integers(0, 2**32),
)
def test_every_cook_reaches_every_station_while_the_others_stand_still(scope, **asked):
    kinds = 1 if scope == "overcooked_v1" else 2
    env = gs.make(scope, layouts=generate_kitchens(scope, 1, ingredients=kinds, **asked))
    state = env.reset(0)[0]
    assert (state.height, state.width, state.n_agents, state.n_pots) == tuple(
        asked[name] for name in ("height", "width", "n_agents", "pots")
    )
    inside = (state.height - 2) * (state.width - 2)
    assert len(cells_of(env, state, "empty")) == inside - round(asked["crowding"] * inside)
    names = [kind.name for kind in env.world.objects if kind.name not in ("empty", "counter")]
    stations = cells_of(env, state, *names)
    assert len(stations) == asked["pots"] + 2 + kinds + (scope == "overcooked_v2")
    assert all(toward(env, state, a, {cell}) for a in range(env.n_agents) for cell in stations)


@pytest.mark.parametrize("scope", SCOPES)
def test_a_cook_alone_serves_a_soup_that_pays(scope):
    env = gs.make(scope, layouts=generate_kitchens(scope, 1, crowding=0.4), rewards={"delivery": 1})
    state, rng, idle = env.reset(0)[0], random.Random(0), env.world.actions.idle()[1]
    while not state.events["delivered"].any():
        state, _, rewards, done, _ = env.step(state, [cook(env, state, rng, noise=0)[0], idle])
        assert not done
    assert rewards[0] > 0


def test_thousands_are_all_different_and_a_longer_list_starts_the_same():
    kitchens = generate_kitchens("overcooked_ai", 2000, seed=3)
    assert len(set(kitchens)) == 2000
    assert generate_kitchens("overcooked_ai", 5, seed=3) == kitchens[:5]
    assert generate_kitchens("overcooked_ai", 5, seed=4) != kitchens[:5]
    env = gs.make("overcooked_ai", layouts=kitchens, old_dynamics=True)
    assert env.reset(0, layout_index=1999)[1].shape == (2, 7, 5, 26)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"scope": "arc"}, "Invalid scope"),
        ({"scope": 3, "count": "overcooked"}, "Invalid scope"),
        ({"count": 0}, "Invalid count"),
        ({"count": 10**9}, "Invalid count"),
        ({"height": 2}, "Invalid height"),
        ({"crowding": 1}, "Invalid crowding"),
        ({"pots": 0}, "Invalid pots"),
        ({"ingredients": 3}, "Invalid ingredients"),
        ({"seed": None}, "Invalid seed"),
        ({"height": 3, "width": 4}, "Only 0 of 1 different 3x4 kitchens"),
    ],
)
def test_what_cannot_be_generated_is_refused(arguments, message):
    with pytest.raises(gs.ConfigError, match=message):
        generate_kitchens(**{"scope": "overcooked", "count": 1} | arguments)

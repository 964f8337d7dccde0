"""What holds in every kitchen, whatever the layout, the team and the play."""

import collections
import functools
import itertools
import random

import gridscope as gs
import numpy as np
import pytest
from gridscope_overcooked import build_state, describe_state
from hypothesis import given, settings
from hypothesis import strategies as st
from kitchen_play import cook
from stepping import as_numpy, assert_same

WALLS = {
    "overcooked": "U=@OTC",
    "overcooked_ai": "PDSOTX",
    "overcooked_v1": "PBXOW",
    "overcooked_v2": "PBX01RLW",
}
MARKS = dict.fromkeys(WALLS, "A" * 8) | {"overcooked": "+" * 8, "overcooked_ai": "12345678"}
OPTIONS = {
    "overcooked": {
        "cook_time": st.integers(1, 50),
        "pot_capacity": st.integers(1, 3),
        "orders": st.booleans(),
        "features": st.sampled_from([None, ["cogrid"]]),
    },
    "overcooked_ai": {"cook_time": st.integers(0, 4) | st.just(300), "random_reset": st.booleans()},
    "overcooked_v1": {"random_reset": st.booleans()},
    "overcooked_v2": {
        "random_reset": st.booleans(),
        "sample_recipe_on_delivery": st.booleans(),
        "start_cooking_interaction": st.booleans(),
        "agent_view_size": st.none() | st.integers(1, 2),
        "op_ingredient_permutations": st.sampled_from([None, [0, 1]]),
    },
}
SEEDS = st.integers(0, 2**32 - 1)


@st.composite
def kitchens(draw, scope):
    """A room with one to eight cooks, whose wall has everything at least once."""
    height, width, walls = draw(st.integers(2, 3)), draw(st.integers(4, 5)), WALLS[scope]
    spare = 2 * (height + width) - len(walls)
    more = draw(st.lists(st.sampled_from(walls), min_size=spare, max_size=spare))
    ring = iter(draw(st.permutations([*walls, *more])))
    marks = MARKS[scope][: draw(st.integers(1, 8))]
    floor = iter(draw(st.permutations(marks.ljust(height * width))))

    def some(source, count):
        return "".join(next(source) for _ in range(count))

    rows = [next(ring) + some(floor, width) + next(ring) for _ in range(height)]
    top, bottom = (walls[-1] + some(ring, width) + walls[-1] for _ in range(2))
    options = draw(st.fixed_dictionaries(OPTIONS[scope]))
    return gs.make(scope, layout=[top, *rows, bottom], **options)


def stock(env, state):
    """Count plates and ingredients, wherever they are and whatever they are part of."""
    seen = describe_state(env, state)
    counts = collections.Counter(ingredients=sum(len(pot[2]) for pot in seen["pots"]))
    for item in [*filter(None, seen["held"]), *(item[2] for item in seen["items"])]:
        counts.update(parts_of(env, item))
    return counts


def parts_of(env, item):
    if "soup" not in item:
        return {"plates" if item in ("plate", "dish") else "ingredients": 1}
    size = env.config.options.get("pot_capacity") or item.count(",") + 1
    return {"plates": 1, "ingredients": size}


@pytest.mark.parametrize("scope", WALLS)
@settings(max_examples=12)
@given(data=st.data(), seed=SEEDS)
def test_items_are_conserved_and_cooks_never_overlap(scope, data, seed):
    env, rng = data.draw(kitchens(scope)), random.Random(seed)
    state, objects = env.reset(seed)[0], env.world.objects
    for _ in range(40):
        before, untouched = state, gs.tree_map(np.array, state)
        state, obs, *_ = env.step(before, cook(env, before, rng, noise=0.4))
        assert_same(before, untouched)
        assert len({tuple(place) for place in state.agent_pos.tolist()}) == env.n_agents
        assert all(env.observation_space.contains(row) for row in obs)
        assert env.global_state_space.contains(env.global_state(state))

        expected, world = stock(env, before), env.world
        faced = world.neighbours(world.agent_cells(state), state.agent_dir)
        for agent, kind in enumerate(world.at(state.object_type_map, faced)):
            if objects[kind].dispenses and state.agent_inv[agent] != before.agent_inv[agent]:
                expected.update(parts_of(env, objects[kind].dispenses))
            if soup := state.events["delivered"][agent]:
                expected.subtract(parts_of(env, objects[soup].name))
        assert stock(env, state) == expected


@pytest.mark.jax
@pytest.mark.slow
@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("scope", [scope for scope in WALLS if scope != "overcooked_v1"])
@settings(max_examples=2)
@given(data=st.data(), seed=SEEDS)
def test_backends_agree(scope, x64, data, seed):
    import jax

    env = gs.make(data.draw(kitchens(scope)).config, auto_reset=True, max_steps=45)
    rng, (state, obs) = random.Random(seed), env.reset(seed)
    with jax.enable_x64(x64):
        twin = gs.make(env.config, backend="jax")
        step = jax.jit(twin.step)
        assert_same(jax.jit(twin.reset)(np.uint32(seed)), (state, obs))
        for _ in range(60):
            actions = np.array(cook(env, state, rng), np.int32)
            expected = env.step(state, actions)
            assert_same(step(state, actions), expected)
            state = expected.state


@pytest.mark.parametrize("scope", WALLS)
@settings(max_examples=8)
@given(data=st.data(), seed=SEEDS)
def test_a_described_state_builds_the_same_state(scope, data, seed):
    env, rng = data.draw(kitchens(scope)), random.Random(seed)
    state = env.reset(seed)[0]
    for _ in range(25):
        state = env.step(state, cook(env, state, rng)).state
    words = describe_state(env, state)
    built = build_state(env, **words)
    assert describe_state(env, built) == words
    idle = env.world.actions.idle()
    built = built.replace(rng_key=state.rng_key)
    assert_same(env.step(built, idle), env.step(state, idle))


@pytest.mark.parametrize(
    ("id", "options"),
    [
        ("overcooked/cramped_room", {}),
        ("overcooked/asymmetric_advantages", {}),
        ("overcooked/coordination_ring", {}),
        ("overcooked/cramped_mixed_kitchen", {}),
        ("overcooked_ai/cramped_room", {}),
        ("overcooked_ai/coordination_ring", {"old_dynamics": True}),
        ("overcooked_v2/cramped_room_v2", {}),
    ],
)
def test_scripted_play_delivers_soup_and_fires_every_term(id, options):
    env, rng = gs.make(id, **options), random.Random(1)
    state, fired = env.reset(1)[0], set()
    for _ in range(env.config.max_steps):
        state, _, _, _, info = env.step(state, cook(env, state, rng, noise=0.1))
        fired |= {name for name, values in info["reward_terms"].items() if values.any()}
        if state.time >= 150 and len(fired) == len(env.config.rewards):
            break
    assert fired == set(env.config.rewards)


@pytest.mark.jax
@pytest.mark.parametrize(
    "id",
    ["overcooked/cramped_room", "overcooked_ai/coordination_ring", "overcooked_v2/fun_symmetries"],
)
@pytest.mark.slow
def test_slices_of_1024_envs_equal_single_runs(id):
    import jax

    single = gs.make(id, auto_reset=True, max_steps=15)
    env = gs.make(single.config, backend="jax")
    plan = np.random.default_rng(0).integers(0, 6, (20, 1024, 2), np.int32)
    states, step = jax.jit(jax.vmap(env.reset))(np.arange(1024))[0], jax.jit(jax.vmap(env.step))
    for actions in plan:
        batch = step(states, actions)
        states = batch.state
    assert batch.obs.shape == (1024, 2, *env.observation_space.shape)
    assert states.pot_contents.shape == (1024, states.n_pots)
    assert (states.n_agents, type(states.height), type(states.n_pots)) == (2, int, int)
    for index in (0, 511, 1023):
        state = single.reset(index)[0]
        for actions in plan[:, index]:
            result = single.step(state, actions)
            state = result.state
        assert_same(gs.tree_map(lambda leaf, i=index: leaf[i], as_numpy(batch)), result)


@pytest.mark.parametrize(
    ("scope", "names"),
    [
        ("overcooked_ai", ["cramped_room", "asymmetric_advantages", "forced_coordination"]),
        ("overcooked_v2", ["cramped_room_v2", "two_rooms", "fun_symmetries"]),
    ],
)
def test_a_layout_plays_the_same_among_others(scope, names):
    mixed, rng = gs.make(scope, layouts=names), random.Random(0)
    for index, name in enumerate(names):
        alone = gs.make(f"{scope}/{name}")
        own, padded = alone.reset(3)[0], mixed.reset(3, layout_index=index)[0]
        for _ in range(120):
            assert describe_state(mixed, padded) == describe_state(alone, own)
            actions = cook(alone, own, rng)
            own, _, rewards, _, _ = alone.step(own, actions)
            padded, _, padded_rewards, _, _ = mixed.step(padded, actions)
            assert rewards.tolist() == padded_rewards.tolist()


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"pos": [[0, 0], [1, 1]]}, "cannot stand at .0, 0., which has counter"),
        ({"pos": [[1, 1], [1, 1]]}, "cannot both stand"),
        ({"pos": [[1, 1]]}, "one entry for each of the 2 agents"),
        ({"dir": ["up", "north"]}, "no direction 'north'"),
        ({"held": ["onoin", None]}, "Did you mean 'onion'"),
        ({"items": [[1, 2, "onion"]]}, "Choose a free counter"),
        ({"pots": [[0, 1, ["onion"]]]}, "no pot at"),
        ({"pots": [[0, 2, ["onion"] * 4]]}, "more than 3"),
        ({"pots": [[0, 2, ["onion"], "cooking", 21]]}, "1 to 20 steps"),
        ({"recipe": [0, 0, 0]}, "has no 'recipe'"),
    ],
)
def test_an_impossible_state_is_refused(parts, message):
    with pytest.raises(gs.ConfigError, match=message):
        build_state(gs.make("overcooked_ai"), **parts)


JUNK = [3, 2.5, "up", True, {}, [3], [[]], [[{}, {}, {}]], [[0, 2, [[]]]], np.eye(2), np.array(1)]
JUNK += [[[0, 2, ["onion"], np.ones(2)]], [[0, 2, ["onion"], "idle", np.ones(2)]], [[[], 1], None]]


@pytest.mark.parametrize(
    ("id", "options", "names"),
    [
        ("overcooked/cramped_mixed_kitchen", {}, ["pots", "orders"]),
        (
            "overcooked_v2/grounded_coord_simple",
            {"op_ingredient_permutations": [0, 1]},
            ["pots", "recipe", "buttons", "permutations"],
        ),
        ("overcooked_v1", {}, ["pots", "state"]),
    ],
)
def test_words_of_the_wrong_type_are_refused(id, options, names):
    env = gs.make(id, **options)
    for name, value in itertools.product(names, JUNK):
        with pytest.raises(gs.GridscopeError):
            build_state(env, **{name: value})


def test_the_env_comes_first_and_must_be_a_kitchen():
    class Namesake:
        @gs.hookimpl
        def gridscope_scopes(self):
            yield gs.GridScope("overcooked_v1", layouts={"room": ["+ +"]})

    env = gs.make("overcooked_ai")
    state = env.reset(0)[0]
    for wrong in (state, "overcooked_ai", gs.make("overcooked_v1", plugins=[Namesake()])):
        for fn in (build_state, describe_state):
            with pytest.raises(gs.ConfigError, match="first argument must be an env"):
                fn(wrong, env)


ONE_RECIPE = {"overcooked_ai": {}, "overcooked_v2": {"possible_recipes": [[0, 0, 0]]}}
POS = [[1, 1], [1, 3]]


@pytest.mark.parametrize("scope", ONE_RECIPE)
def test_a_pot_is_shown_only_where_the_map_has_it(scope):
    env = gs.make(f"{scope}/cramped_room")
    state = build_state(env, pots=[[0, 2, [0 if scope == "overcooked_v2" else "onion"]]])
    types = state.object_type_map.copy()
    types[0, 2] = env.world.ids["counter"]
    removed = state.replace(object_type_map=types)
    potless = env.reset(0)[0].replace(object_type_map=types)
    assert (env.observe(removed) == env.observe(potless)).all()
    assert describe_state(env, removed)["pots"] == []
    rows = env.config.layouts[0].rows
    there = gs.make(scope, layout=[rows[0][1:] + rows[0][0], *rows[1:]], **ONE_RECIPE[scope])
    moved = build_state(env, removed.replace(object_type_map=there.world.layout_maps[0]), pos=POS)
    assert (env.observe(moved) == there.observe(build_state(there, pos=POS))).all()
    with pytest.raises(gs.StepError, match="cannot move"):
        env.step(moved, [env.action_names.index("interact")] * 2)


@pytest.mark.parametrize("scope", WALLS)
def test_the_global_state_has_small_bounds(scope):
    space = gs.make(scope, max_steps=100).global_state_space
    assert (space.low.min(), space.high.max()) == (-1, 100)


SOUP = ["onion"] * 3
POTS = [[[]], [["onion"]], [["tomato"]], [SOUP], [SOUP, "ready"]]
POTS += [[SOUP, "cooking", left] for left in (1, 2, 10, 20)]
ORDERS = [None, ["onion_soup", 90], ["onion_soup", 10], ["tomato_soup", 90]]


@pytest.mark.parametrize(
    ("id", "states"),
    [
        ("overcooked_ai", [{"pots": [[0, 2, *pot]]} for pot in POTS]),
        ("overcooked_ai", [{"held": [item, None]} for item in ("dish", "soup:onion", None)]),
        ("overcooked_v2/cramped_room_v2", [{"recipe": [0, 1, kind]} for kind in (0, 1)]),
        ("overcooked/cramped_mixed_kitchen", [{"orders": [None, order]} for order in ORDERS]),
    ],
)
def test_pixels_show_pots_soups_recipes_and_orders(id, states):
    env = pixel_env(id)
    assert len({env.observe(build_state(env, **parts)).tobytes() for parts in states}) == len(
        states
    )


@functools.cache
def pixel_env(id):
    return gs.make(id, features=["pixels"], tile_size=16)


@pytest.mark.parametrize(
    ("layout", "right", "wrong"),
    [
        (["XXPXX", "O 12T", "XDXSX"], "overcooked_ai", ["overcooked", "overcooked_v2"]),
        ('{"grid": "XXPXX\\nO 12T\\nXDXSX"}', "overcooked_ai", ["overcooked", "overcooked_v1"]),
        (["WWPWW", "OA AB", "WWWXW"], "overcooked_v1", ["overcooked_ai", "overcooked_v2"]),
        (["WWPWW", "0A A1", "WBRXW"], "overcooked_v2", ["overcooked_ai", "overcooked_v1"]),
        (["CCUCC", "O+ +=", "CCC@C"], "overcooked", ["overcooked_ai"]),
    ],
)
def test_a_map_given_to_the_wrong_kitchen_names_the_right_one(layout, right, wrong):
    for scope in wrong:
        with pytest.raises(gs.LayoutError, match=f"'{right}'"):
            gs.make(scope, layout=layout)

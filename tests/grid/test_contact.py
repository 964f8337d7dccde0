"""What a handler can reach, and how its result is written back."""

import gridscope as gs
import numpy as np
import pytest
from small_grids import after, grid, places
from stepping import assert_same, compiled

GEM = gs.ObjectType("gem", char="g", can_overlap=True)
ROCK = gs.ObjectType("rock", char="r")
BOX = gs.ObjectType("box", char="b", on_top=True, max_state=3, start_state=2)
OBJECTS = [GEM, ROCK, BOX]


def take(on, **settings):
    def remove(state, contact):
        return contact.replace(object_type=0).record(took=1, way=contact.direction)

    settings = {"action": "toggle", "events": ["took", "way"]} | settings
    return gs.InteractionHandler("take", remove, on=on, **settings)


def tag(**settings):
    def hit(state, contact):
        return state.record(tagged=contact.others, took=contact.agents)

    settings = {"action": "toggle", "events": ["took", "tagged"]} | settings
    return gs.InteractionHandler("tag", hit, on="agent", **settings)


def events(rows, handler, *actions, name="took", **scope):
    env = grid(rows, objects=OBJECTS, handlers=[handler], **scope)
    return after(env, *actions).events[name].tolist()


def test_underfoot_needs_the_action_unless_it_is_always():
    assert events(["+gg"], take("gem", reach="underfoot"), "right") == [0]
    assert events(["+gg"], take("gem", reach="underfoot"), "right", "toggle") == [1]
    assert events(["+gg"], take("gem", reach="underfoot"), "right", "toggle", name="way") == [
        gs.STAY
    ]
    assert events(["+gg"], take("gem", reach="underfoot", action="always"), "right") == [1]


def test_adjacent_touches_all_four_sides_and_no_corner_or_cell_off_the_map():
    assert events(["rrr", "r+r", "rrr"], take("rock", reach="adjacent"), "toggle") == [4]
    assert events(["+ "], take("empty", reach="adjacent"), "toggle") == [1]


@pytest.mark.parametrize(
    ("row", "left"),
    [("+  rr", [[0, 4]]), ("+   r", [[0, 4]]), ("+g rr", [[0, 4]]), ("+# rr", [[0, 3], [0, 4]])],
)
def test_a_ray_takes_the_first_thing_in_range_and_passes_only_what_can_be_walked_on(row, left):
    env = grid([row], objects=OBJECTS, handlers=[take("rock", reach=3)])
    assert places(env, after(env, "toggle"), "rock") == left


def test_a_ray_ends_at_an_agent_and_at_the_edge():
    env = grid(["+ + ", "    "])
    assert env.world.ray(after(env), 3).tolist() == [[1, 2, 8], [3, 8, 8]]
    assert events(["+ + +"], tag(reach=4), "toggle noop noop", name="tagged") == [0, 1, 0]
    assert events(["+ +r"], take("rock", reach=4), "toggle noop") == [0, 0]


def test_a_bump_needs_a_blocked_step():
    bump = take(["rock", "gem"], reach="bumped", action=None)
    assert events(["+r"], bump, "toggle") == events(["+g"], bump, "right") == [0]
    assert events(["r+"], bump, "left", name="way") == [gs.DIRECTIONS.index("left")]
    assert events(["r+"], bump, "left", name="moved") == [1]
    assert events(["++"], tag(reach="bumped", action=None), "right noop", name="tagged") == [0, 1]


def test_other_agents_are_touched_ahead_beside_and_in_a_shared_cell():
    assert events(["+++"], tag(), "noop toggle noop", name="tagged") == [0, 0, 1]
    assert events(["+++"], tag(reach="adjacent"), "noop toggle noop", name="tagged") == [1, 0, 1]
    sharing = tag(reach="underfoot", action="always")
    assert events(["+++"], sharing, "right noop noop", collisions="shared_cells") == [1, 1, 0]


def test_an_object_type_called_agent_keeps_its_meaning():
    env = grid(["+a"], objects=[gs.ObjectType("agent", char="a")], handlers=[take("agent")])
    assert after(env, "toggle").events["took"].tolist() == [1]


def test_contacts_together_act_once_for_a_cell_and_credit_all_who_took_part():
    heavy = take("rock", reach="adjacent", together=True, when=lambda s, c: c.agents.sum() >= 2)
    rows = ["+r+", " + ", "+r "]
    assert events(rows, heavy, "toggle noop noop toggle") == [0, 0, 0, 0]
    assert events(rows, heavy, "toggle toggle noop toggle") == [1, 1, 0, 0]
    assert events(rows, heavy, "toggle noop toggle toggle") == [1, 0, 2, 1]
    count = gs.InteractionHandler(
        "count", lambda s, c: c.record(took=1), on="rock", together=True, events=["took"]
    )
    env = grid(["+r+"], objects=OBJECTS, handlers=[count])
    state = after(env, "pickup_drop pickup_drop", dir=["right", "left"])
    assert state.events["took"].tolist() == [1, 1]


def pushing(world):
    def push(state, contact):
        return world.move_objects(state, contact.cell, contact.direction)

    yield gs.InteractionHandler("push", push, on=["box", "rock"], reach="bumped")


@pytest.mark.parametrize(
    ("row", "name", "moves"),
    [
        ("+b ", "box", True),
        ("+bg", "box", True),
        ("+bb", "box", False),
        ("+b#", "box", False),
        ("+b", "box", False),
        ("+b+", "box", False),
        ("+r ", "rock", True),
        ("+rg", "rock", False),
        ("+rb", "rock", False),
    ],
)
def test_a_pushed_thing_moves_once_into_a_free_cell_and_the_agent_follows(row, name, moves):
    env = grid([row], objects=OBJECTS, handlers=pushing)
    before, state = after(env), after(env, " ".join(["right", "noop"][: env.n_agents]))
    assert state.agent_pos[0].tolist() == [0, int(moves)]
    assert places(env, state, name) == ([[0, 2]] if moves else places(env, before, name))
    assert places(env, state, "gem") == places(env, before, "gem")


def test_things_step_at_once_with_their_states_and_those_that_contest_a_cell_stay():
    env = grid(["b b+", "b   "], objects=OBJECTS)
    state = after(env, objects={"box": [[0, 0, 1], [0, 2, 2], [1, 0, 3]]})
    state = env.world.move_objects(state, np.array([0, 2, 4]), np.array([0, 2, 0]))
    assert gs.describe(env, state)["objects"] == {"box": [[0, 0, 1], [0, 2, 2], [1, 1, 3]]}


def test_a_handler_touches_the_topmost_thing_and_leaves_the_ground_under_it():
    env = grid(["+*"], objects=OBJECTS, legend={"*": "box on gem"}, handlers=[take(["box", "gem"])])
    assert after(env, "right").agent_pos.tolist() == [[0, 0]]
    once, twice = after(env, "toggle"), after(env, "toggle", "toggle")
    assert (places(env, once, "box"), places(env, once, "gem")) == ([], [[0, 1]])
    assert places(env, twice, "gem") == []


def test_put_writes_to_the_type_s_own_layer_and_empty_removes_the_topmost():
    env = grid(["+g "], objects=OBJECTS)
    world = env.world
    state = world.put(after(env), np.array([1, 2, world.n_cells, -3]), "box")
    assert [part.tolist() for part in world.object_at(state, np.arange(3))] == [
        [0, world.ids["box"], world.ids["box"]],
        [0, 2, 2],
    ]
    state = world.put(state, world.where(state, "gem"), "empty")
    assert (places(env, state, "box"), places(env, state, "gem")) == ([[0, 2]], [[0, 1]])
    with pytest.raises(gs.PluginError, match="row \\* width"):
        world.put(state, state.agent_pos, "box")


@pytest.mark.parametrize(
    ("handler", "scope", "message"),
    [
        (take("gem", reach="beside"), {}, "adjacent"),
        (take("gem", reach=0), {}, "from 1 to 1024"),
        (take("gem", reach=True), {}, "from 1 to 1024"),
        (take("gem", reach="adjacent", action="enter"), {}, "cell entered"),
        (take("gem", action="up"), {"facing": False}, "no facing"),
        (take("gem"), {"legend": {"*": "gem on rock"}}, "on_top=True"),
    ],
)
def test_a_contact_that_cannot_be_made_is_refused(handler, scope, message):
    with pytest.raises(gs.PluginError, match=message):
        grid(["+g"], objects=OBJECTS, handlers=[handler], **scope)


def everything(world):
    def zap(state, contact):
        return world.remove_agents(state, contact.others, 2)

    def shove(state, contact):
        beyond = world.neighbours(contact.cell, contact.direction)
        types = world.backend.scatter(contact.object_type_map, beyond, world.ids["gem"])
        return contact.replace(object_type=0, object_type_map=types)

    yield from pushing(world)
    yield take("box", reach="adjacent", together=True, when=lambda s, c: c.agents.sum() > 1)
    yield gs.InteractionHandler("zap", zap, on=["agent"], action="toggle", reach=3)
    yield gs.InteractionHandler("shove", shove, on="gem", writes=["object_type_map"])
    yield gs.InteractionHandler("dig", lambda s, c: c.replace(object_type=0), on="wall")


@pytest.mark.jax
def test_every_kind_of_contact_plays_alike_when_compiled():
    rows = ["+b g#", "+ b+r", " #g  ", "b + b"]
    settings = {"objects": OBJECTS, "handlers": everything, "agents_leave": True}
    envs = [grid(rows, make={"backend": name}, **settings) for name in ("numpy", "jax")]
    steps = [compiled(env, env.step) for env in envs]
    states = [envs[0].reset(0)[0]] * 2
    for seed in range(100):
        actions = envs[0].sample_actions(seed)
        states = [step(state, actions).state for step, state in zip(steps, states, strict=True)]
        assert_same(*states)
    assert len(places(envs[0], states[0], "wall")) < 2

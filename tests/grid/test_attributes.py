"""Attributes of agents and things, patterns of offsets, and maps that a scope generates."""

import gridscope as gs
import numpy as np
import pytest
from gridscope import testing
from stepping import play

COLOUR, FUSE = gs.Attribute("colour", ["red", "blue", "gold"]), gs.Attribute("fuse", 4, start=4)
BOMB = gs.ObjectType("bomb", char="b", attributes=[COLOUR, FUSE], can_pick_up=True)
SHELF = gs.ObjectType("shelf", char="S", can_place_on=True)
HEALTH = gs.Attribute("health", 3, start=[3, 2])
BLUE = {"colour": "blue", "fuse": 2}


def plugins(rows, handlers=lambda world: (), **scope):
    class Toy:
        @gs.hookimpl
        def gridscope_scopes(self):
            settings = {"objects": [BOMB, SHELF], "start_facing": "right", "max_steps": 30} | scope
            yield gs.GridScope("toy", preset=None, layouts={"a": rows}, **settings)

        @gs.hookimpl
        def gridscope_interaction_handlers(self, world):
            yield from handlers(world)

    return [Toy()]


def start(rows, *more, **scope):
    env = gs.make("toy", plugins=plugins(rows, *more, **scope))
    return env, env.reset(0)[0]


def own_carrying(world):
    def take(state, contact):
        return contact.replace(object_type=0, object_state=0).replace(held=contact.object_type)

    def put_down(state, contact):
        return contact.replace(held=0, object_type=contact.held)

    def swap(state, contact):
        return contact.replace(held=contact.object_state, object_state=contact.held)

    yield gs.InteractionHandler("take", take, on="bomb", when=lambda s, contact: contact.held == 0)
    yield gs.InteractionHandler("put_down", put_down, on="empty")
    yield gs.InteractionHandler("swap", swap, on="shelf")


@pytest.mark.parametrize("how", [{}, {"handlers": own_carrying, "standard_handlers": ()}])
def test_attributes_go_from_floor_to_hand_to_shelf_and_back_and_show_everywhere(how):
    env, first = start(["+b", "S "], features=["map", "pixels"], **how)
    state = env.world.amend(first, 1, **BLUE)
    stops = [
        (["pickup_drop"], [["bomb", BLUE]], []),
        (["down", "pickup_drop"], [None], [[1, 0, "bomb", BLUE]]),
        (["pickup_drop"], [["bomb", BLUE]], []),
    ]
    plain = first
    for actions, held, items in stops:
        state, plain = (play(env, each, *actions).state for each in (state, plain))
        words = gs.describe(env, state)
        assert (words["held"], words["items"]) == (held, items)
        assert np.array_equal(env.observe(gs.arrange(env, first, **words)), env.observe(state))
        assert (env.render(state) != env.render(plain)).any()
        for part in env.feature_slices.values():
            assert (env.observe(state)[0, part] != env.observe(plain)[0, part]).any()
    state = play(env, gs.arrange(env, state, pos=[[0, 0]], dir=["right"]), "pickup_drop").state
    assert gs.describe(env, state)["items"] == [[0, 1, "bomb", BLUE]]


def test_a_plain_state_goes_with_an_item_that_an_own_handler_moves():
    bomb = gs.ObjectType("bomb", char="b", max_state=5, start_state=1, can_pick_up=True)
    env, state = start(["+b"], own_carrying, objects=[bomb, SHELF])
    held = play(env, env.world.put(state, 1, "bomb", 3), "pickup_drop").state
    assert gs.describe(env, held)["held"] == [["bomb", 3]]
    assert play(env, held, "pickup_drop").state.object_state_map[0, 1] == 3


def test_one_attribute_counts_down_and_the_rest_move_with_the_thing():
    env, state = start(["+b "], tick=lambda world, state: world.count_down(state, "fuse"))
    state = env.world.move_objects(env.world.put(state, 1, "bomb", colour="gold", fuse=2), 1, 0)
    for fuse in (1, 0, 0):
        state = play(env, state, "noop").state
        assert gs.describe(env, state)["items"] == [
            [0, 2, "bomb", {"colour": "gold", "fuse": fuse}]
        ]
    assert env.world.attribute(state, "colour").tolist() == [[0, 0, 2]]


def test_amending_reaches_either_layer_and_skips_what_lacks_the_attribute():
    crate = gs.ObjectType("crate", char="c", attributes=[FUSE], on_top=True)
    env, state = start(["+bcS"], objects=[BOMB, SHELF, crate])
    by_cells = env.world.amend(state, np.int32([1, 2, 3, 4, -1]), fuse=np.int32([1, 2, 9, 9, 9]))
    by_mask = env.world.amend(state, np.ones((1, 4), bool), fuse=np.int32([[9, 1, 2, 9]]))
    for each in (by_cells, by_mask):
        assert env.world.attribute(each, "fuse").tolist() == [[0, 1, 2, 0]]
        assert each.object_state_map[0, 3] == 0


def fighting(world):
    def hit(state, contact):
        return contact.replace(other_health=contact.other_health - 1)

    def plant(state, contact):
        return contact.replace(object_type=world.ids["bomb"], colour=contact.health % 3)

    yield gs.InteractionHandler("hit", hit, on="agent", action="toggle")
    yield gs.InteractionHandler("plant", plant, on="empty", action="toggle")


def test_a_handler_changes_the_other_agent_and_cannot_pass_the_bounds():
    env, state = start(["++ "], fighting, attributes=[HEALTH], features=["map"])
    state, obs, *_ = play(env, state, "toggle toggle")
    words = gs.describe(env, state)
    assert words["attributes"] == {"health": [3, 1]}
    assert words["items"] == [[0, 2, "bomb", {"colour": "blue", "fuse": 4}]]
    assert obs[0, 0, :, 5:8].tolist() == [[0, 0, 3], [0, 0, 1], [1, 4, 0]]
    # It ends with the maps of colour and fuse, and then with what each agent holds.
    assert env.global_state(state)[-10:].tolist() == [0, 0, 1, 0, 0, 4, 0, 0, 0, 0]
    assert env.global_state_space.high[-10:].tolist() == [2, 2, 2, 4, 4, 4, 2, 2, 4, 4]
    with pytest.raises(gs.StepError, match="'health' the value -1"):
        play(env, state, "toggle noop", "toggle noop")


def test_a_tick_cannot_pass_the_bounds_either():
    def heal(world, state):
        return state.remember(health=world.attribute(state, "health") + 1)

    with pytest.raises(gs.StepError, match="'health' the value 4"):
        play(*start(["+ "], attributes=[HEALTH], tick=heal), "noop")


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (lambda: gs.Attribute("held", 3), "cannot be called"),
        (lambda: gs.Attribute("team", ["red", "blue"], start="bleu"), "blue"),
        (lambda: gs.ObjectType("a", attributes=[gs.Attribute(n, 999) for n in "xy"]), "limit"),
        (lambda: start(["+ "], attributes=[FUSE]), "two meanings"),
        (lambda: gs.arrange(*start(["+ "]), held=[["bomb", {"fuse": 9}]]), "0 to 4"),
        (lambda: gs.InteractionHandler("a", len, on="wall", reach=[(1, 2, 3)]), "offsets"),
        (lambda: start((1, 2), generate=lambda w, s, k: w.put(s, [0, 1], "wall")), "no cell"),
    ],
)
def test_a_mistake_is_named(fault, words):
    with pytest.raises(gs.GridscopeError, match=words):
        fault()


JUMPING = {"actions": gs.ActionSet("a", ["noop", "jump", "zap"], idle="noop")}
JUMPING |= {"moves": {"jump": (-2, 1)}}


@pytest.mark.parametrize(
    ("facing", "end"), [("up", [0, 3]), ("right", [3, 4]), ("down", [2, 2]), ("left", [2, 2])]
)
def test_a_jump_turns_with_the_agent_and_needs_a_cell_to_land_on(facing, end):
    env, state = start(["     ", "#### ", "  +# ", "     "], **JUMPING)
    state = play(env, gs.arrange(env, state, dir=[facing]), "jump").state
    assert state.agent_pos.tolist() == [end]


def test_jumps_that_only_cross_are_no_swap():
    moves = {"moves": {"jump": (-2, 0)}, "collisions": "involved_stay"}
    env, state = start(["+ + ++  "], **JUMPING | moves)
    state = gs.arrange(env, state, dir=["right", "left", "right", "right"])
    assert play(env, state, "jump jump jump jump").state.agent_pos[:, 1].tolist() == [0, 2, 6, 7]


def zapping(reach):
    def zap(state, contact):
        return contact.replace(fuse=contact.direction)

    return lambda world: [gs.InteractionHandler("zap", zap, on="bomb", action="zap", reach=reach)]


def test_each_lane_of_a_beam_reaches_its_first_thing():
    beam = [[(-1, side), (-2, side), (-3, side)] for side in (-1, 0, 1)]
    env, state = start(["  bb", "+#b ", " bb "], zapping(beam), **JUMPING)
    fuses = env.world.attribute(play(env, state, "zap").state, "fuse")
    assert fuses.tolist() == [[0, 0, 0, 4], [0, 0, 4, 0], [0, 0, 4, 0]]


def test_without_a_facing_offsets_are_the_map_s():
    rows = ["bbb", " + ", "bbb"]
    env, state = start(rows, zapping([(-1, 0), (9, 9)]), facing=False, start_facing=None, **JUMPING)
    fuses = env.world.attribute(play(env, state, "zap").state, "fuse")
    assert fuses.tolist() == [[4, 3, 4], [0, 0, 0], [4, 4, 4]]


def scatter(world, state, key):
    return world.put(state, world.random_cells(key, np.ones((3, 4), bool), 10), "wall")


def test_agents_start_on_what_a_generated_map_leaves_and_the_checks_keep_its_size():
    toy = plugins((3, 4), generate=scatter, n_agents=2)
    env = gs.make("toy", plugins=toy)
    states = [env.reset(seed)[0] for seed in range(8)]
    assert len({state.wall_map.tobytes() for state in states}) > 4
    assert all((env.world.occupied(state) == ~state.wall_map).all() for state in states)
    assert testing.check("toy", plugins=toy, only=["grid"], episodes=1)


def test_a_failure_on_a_layout_that_the_checks_made_says_so():
    toy = plugins(
        ["+   ", "    ", "    "], start=lambda w, s, k: w.put(s, np.zeros((3, 4), bool), "wall")
    )
    with pytest.raises(testing.CheckError, match="layout that the check generated"):
        testing.check("toy", plugins=toy, only=["grid"], episodes=1, generated_layouts=2)


@pytest.mark.slow
@pytest.mark.jax
def test_carrying_and_searching_agree_on_every_backend():
    def handlers(world):
        yield from own_carrying(world)
        yield list(fighting(world))[1]

    def tick(world, state):
        steps = world.distances(world.occupied(state), ~world.shift(state.wall_map, 0, 1))
        near = world.add(steps, world.agent_cells(state), 2) + world.regions(steps < 2)
        state = world.amend(state, np.int32([1, 5]), colour=world.at(near, np.int32([1, 5])) % 3)
        return world.count_down(state, "fuse")

    settings = {"attributes": [HEALTH], "features": ["map"], "max_steps": 150, "tick": tick}
    toy = plugins(["+bS", "S+b"], handlers, **settings)
    assert testing.check("toy/a", plugins=toy, only=["backends", "native"], episodes=2)

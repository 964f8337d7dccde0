"""The preset, added types, random placing, and plausible rules that must not go wrong quietly."""

import ast
import graphlib
from pathlib import Path

import gridscope as gs
import numpy as np
import pytest
from gridscope.grid.invariants import broken_invariants
from small_grids import after, grid, places, stepper
from stepping import numbers

BATTERY = gs.ObjectType("battery", char="b", can_pick_up=True, start_state=1, max_state=5)


def test_a_scope_without_the_preset_has_only_its_own_types_and_may_define_a_door():
    door = gs.ObjectType("door", char="D", can_overlap=True)
    env = grid(["+D"], objects=[door])
    assert list(env.world.ids) == ["empty", "wall", "door"]
    assert after(env, "toggle", "right").object_state_map.tolist() == [[0, 0]]
    with pytest.raises(gs.PluginError, match="preset=None"):
        grid(["+D"], objects=[door], preset="cogrid")


def test_a_tiny_world_without_the_preset_observes_a_few_values():
    scope = gs.GridScope("tiny", layouts={"a": ["+ "]}, preset=None)

    @gs.hookimpl
    def gridscope_scopes():
        yield scope

    assert gs.make("tiny", plugins=[gridscope_scopes]).reset(0)[1].size <= 16


def test_a_hook_may_look_up_the_ids_of_the_types_that_its_handlers_add():
    def handlers(world):
        ash, tree = world.ids["ash"], world.ids["tree"]
        burnt = world.backend.constant([ash * (n == tree) for n in range(len(world.objects))])

        def burn(state, contact):
            return contact.replace(object_type=burnt[contact.object_type])

        added = [gs.ObjectType("tree", char="T"), gs.ObjectType("ash")]
        yield gs.InteractionHandler("burn", burn, on="tree", objects=added)

    env = grid(["+T"], handlers=handlers)
    assert list(env.world.ids) == ["empty", "wall", "tree", "ash"]
    assert places(env, after(env, "pickup_drop"), "ash") == [[0, 1]]
    with pytest.raises(gs.ConfigError, match="Did you mean 'wall'"):
        grid(["+ "], handlers=lambda world: [][: world.ids["wal"]])


def dig_by_contact(world):
    yield gs.InteractionHandler("dig", lambda s, c: c.replace(object_type=0), on="wall")


def dig_by_map(world):
    def dig(state, contact):
        return contact.replace(object_type_map=contact.object_type_map * 0)

    yield gs.InteractionHandler("dig", dig, on="wall", writes=["object_type_map"])


def dig_by_state(world):
    yield gs.InteractionHandler(
        "dig", lambda s, a: s.replace(object_type_map=s.object_type_map * 0)
    )


@pytest.mark.parametrize("preset", [None, "cogrid"])
@pytest.mark.parametrize("handlers", [dig_by_contact, dig_by_map, dig_by_state])
def test_a_removed_wall_no_longer_blocks(handlers, preset):
    env = grid(["+# "], handlers=handlers, preset=preset)
    state = after(env, "pickup_drop", "right")
    assert (state.agent_pos.tolist(), state.wall_map.any()) == ([[0, 1]], False)


def test_a_built_wall_enters_the_wall_map():
    def handlers(world):
        wall = world.ids["wall"]
        yield gs.InteractionHandler("build", lambda s, c: c.replace(object_type=wall), on="empty")

    def start(world, state, key):
        return gs.GridState.extending(state, object_type_map=state.object_type_map[:, ::-1])

    assert after(grid(["+ "], handlers=handlers), "pickup_drop").wall_map.tolist() == [[0, 1]]
    assert after(grid(["#+ "], start=start)).wall_map.tolist() == [[0, 0, 1]]


def test_an_item_keeps_its_state_in_a_hand_and_on_a_counter_and_leaves_none_behind():
    env = grid(["C+b", "   "], objects=[BATTERY], preset="cogrid")
    start = {"objects": {"battery": [[0, 2, 4]]}}
    assert not after(env, "pickup_drop", **start).object_state_map.any()
    trip = "pickup_drop", "left", "pickup_drop", "pickup_drop", "down", "pickup_drop", "right"
    state = after(env, *trip, "up", "pickup_drop", **start)
    assert (places(env, state, "battery"), state.agent_inv.tolist()) == (
        [],
        [env.world.ids["battery"]],
    )
    state = after(env, *trip[:4], "down", "left", "up", "right", "pickup_drop", **start)
    assert state.object_state_map.tolist() == [[0, 0, 0], [0, 0, 4]]


def test_a_new_item_is_put_down_in_its_first_state():
    machine = gs.ObjectType("machine", char="M", dispenses="battery")
    env = grid(["M+  "], objects=[BATTERY, machine])
    state = after(env, "left", "pickup_drop", "right", "pickup_drop")
    assert state.object_state_map.tolist() == [[0, 0, 0, 1]]
    assert after(env, items=[[0, 2, "battery"]]).object_state_map.tolist() == [[0, 0, 1, 0]]


def test_writes_to_a_cell_and_to_its_whole_map_both_count(backend):
    def handlers(world):
        def push(state, contact):
            types = world.backend.scatter(contact.object_type_map, contact.cell + 1, 2)
            return contact.replace(object_type=0, object_type_map=types)

        def sweep(state, contact):
            return contact.replace(object_type_map=contact.object_type_map * 0)

        for name, rule, action in (("push", push, None), ("sweep", sweep, "toggle")):
            yield gs.InteractionHandler(
                name, rule, on="box", action=action, writes="object_type_map"
            )

    box = gs.ObjectType("box", char="b")
    env = grid(["+b "], objects=[box], handlers=handlers)
    step, state = stepper(env, backend), env.reset(0)[0]
    assert step(state, numbers(env, "pickup_drop")).state.object_type_map.tolist() == [[0, 0, 2]]
    assert step(state, numbers(env, "toggle")).state.object_type_map.tolist() == [[0, 0, 0]]


def test_random_cells_are_distinct_allowed_and_even_and_too_few_are_reported():
    env = grid(["+  #  "])
    world, free = env.world, env.world.free(after(env))
    draws = [world.random_cells(np.array([0, seed], np.uint32), free, 3) for seed in range(400)]
    assert all(len(set(cells.tolist())) == 3 for cells in draws)
    counts = np.bincount(np.ravel(draws))
    assert counts[[0, 3]].tolist() == [0, 0]
    assert counts[[1, 2, 4, 5]].min() > 260
    assert world.random_cells(after(env).rng_key, free, 0).shape == (0,)
    with pytest.raises(gs.StepError, match=r"to draw 5 different cells, but ran out .* after 4"):
        world.random_cells(after(env).rng_key, free, 5)


@pytest.mark.parametrize("count", [0, 2, 4, 12])
def test_find_lists_cells_in_reading_order(count):
    env = grid(["+# ", "# #"])
    found = env.world.find(after(env).wall_map, count)
    assert found.tolist() == [1, 3, 5, *[6] * 9][:count]


def test_a_padded_layout_knows_its_true_size():
    env = grid([], layouts={}, make={"layouts": [["+  "], ["+", " "]]})
    sizes = [env.world.layout_size(env.reset(0, layout_index=n)[0]).tolist() for n in range(2)]
    assert sizes == [[1, 3], [2, 1]]


def test_a_state_from_a_scope_with_other_types_is_refused():
    gem, axe = gs.ObjectType("gem", char="g"), gs.ObjectType("axe")
    with pytest.raises(gs.StepError, match="another env"):
        grid(["+g"], objects=[gem, axe]).observe(after(grid(["+g"], objects=[gem])))


def test_a_fixture_may_vanish_but_not_appear_elsewhere():
    env = grid(["+pp "], objects=[gs.ObjectType("post", char="p")])
    posts = env.world.fixtures("post")
    state = after(env, objects={"post": [[0, 2]]})
    assert (posts.cells(state).tolist(), posts.standing(state).tolist()) == ([1, 2], [4, 2])
    moved = after(env, objects={"post": [[0, 3]]})
    with pytest.raises(gs.StepError, match=r"'post' at \(0, 3\), where its layout has none"):
        posts.number(moved, 3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"agent_pos": [[0, 2], [0, 1]]}, "cannot stand at (0, 2), which has wall"),
        ({"agent_pos": [[0, 1], [0, 1]]}, "cannot both stand"),
        ({"agent_inv": [0, 9]}, "agent_inv has 9"),
        ({"object_state_map": [[0, 0, 0, 6]]}, "its max_state is 5"),
        ({"wall_map": np.zeros((1, 4), bool)}, "disagree about a wall"),
    ],
)
def test_impossible_states_are_described(changes, message):
    env = grid(["++#b"], objects=[BATTERY])
    assert broken_invariants(env.world, after(env)) == []
    assert message in " ".join(broken_invariants(env.world, after(env).replace(**changes)))


@pytest.mark.parametrize(
    "words",
    [
        {"items": 5},
        {"items": [[0, 1, ["battery"]]]},
        {"pos": [[0, [1]]]},
        {"pos": [[0, 2**32 + 1]]},
        {"held": {0: None}},
        {"time": 2**32},
        {"time": True},
        {"objects": ["battery"]},
        {"objects": {"batery": []}},
        {"objects": {"battery": [[0, 1, 2**16 + 1]]}},
        {"objects": {"battery": [[0, 0]]}},
        {"objects": {"battery": [[0, 2]]}},
        {"away": [True]},
    ],
    ids=str,
)
def test_arrange_refuses_what_it_cannot_honour(words):
    with pytest.raises(gs.ConfigError):
        after(grid(["+ #"], objects=[BATTERY]), **words)


def test_swapped_arguments_of_words_are_refused():
    env = grid(["+"])
    for call in (gs.describe, gs.arrange):
        for arguments in ((after(env), env), (env, env.reset(0)), (env, None)):
            with pytest.raises(gs.GridscopeError):
                call(*arguments)


def test_the_global_state_has_tight_bounds():
    space = grid(
        ["+b", "  "], objects=[BATTERY], max_steps=9, standard_handlers=()
    ).global_state_space
    assert (space.low.min(), space.high.max()) == (0, 9)


def test_the_grid_s_modules_import_each_other_in_no_circle():
    graph = {}
    for path in (Path(gs.__file__).parent / "grid").rglob("*.py"):
        nodes = ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        imports = [node for node in nodes if isinstance(node, ast.ImportFrom)]
        names = {
            name for i in imports for name in (i.module, *(f"{i.module}.{a.name}" for a in i.names))
        }
        parts = path.relative_to(Path(gs.__file__).parents[1]).with_suffix("").parts
        graph[".".join(parts)] = names
    assert "gridscope.grid.world" in graphlib.TopologicalSorter(graph).static_order()


@pytest.mark.parametrize(
    "settings",
    [
        {"on": "wall", "action": "enter"},
        {"on": "wall", "reach": "underfoot"},
        {"on": "empty", "reach": "bumped"},
    ],
)
def test_a_handler_for_a_contact_that_cannot_happen_is_reported(settings):
    with pytest.warns(gs.PluginWarning, match="'idle' never runs"):
        grid(["+ #"], handlers=[gs.InteractionHandler("idle", lambda s, c: c, **settings)])


def test_a_start_that_walls_an_agent_in_is_reported():
    with pytest.warns(gs.PluginWarning, match="left an agent on a cell"):
        grid(["+ "], start=lambda world, state, key: world.put(state, 0, "wall"))


def test_a_collision_rule_that_sends_an_agent_off_the_map_is_reported():
    env = grid(["+ "], collisions=lambda world, state, here, wanted, key: wanted + 100)
    with pytest.raises(gs.StepError, match="the cell 101"):
        after(env, "right")


@pytest.mark.parametrize("other", [{"collisions": "shared_cells"}, {"moves": {"up": "backward"}}])
def test_a_state_from_other_rules_of_movement_is_refused(other):
    with pytest.raises(gs.StepError, match="another env"):
        grid(["+ "], **other).observe(after(grid(["+ "])))


@pytest.mark.parametrize("width", [3, 30])
def test_every_reader_finds_nothing_in_a_cell_that_is_off_the_map(every_backend, width):
    """The last cell, and the first of the next layout, hold what a careless reader would find."""
    gem = gs.ObjectType("gem", char="g", can_overlap=True, start_state=2, max_state=2)
    leaf = gs.ObjectType("leaf", char="l", can_overlap=True, on_top=True)
    rows = ["g+".ljust(width), "lg".rjust(width)]
    last, moved = 2 * width - 1, ["gg+".ljust(width), " " * width]

    def readings(world, state):
        cells = state.time + np.array([last, last + 1, last + 9, -1, -2], np.int32)
        weights = world.per_layout(np.arange(1, 4 * width + 1).reshape(2, -1))
        found = [
            world.at(world.where(state, "gem"), cells),
            *world.object_at(state, cells),
            world.can_enter(state, cells),
            world.fixtures("gem").number(state, cells),
            weights(state, cells),
            world.neighbours(cells, gs.DIRECTIONS.index("left")),
            *world.positions(cells).T,
        ]
        one_by_one = [world.can_enter(state, cell) for cell in (last, last + 1, *cells[2:])]
        return world.xp.stack([*found, world.xp.stack(one_by_one)]).astype(np.int32)

    @gs.hookimpl
    def gridscope_feature_extractors(world):
        yield gs.FeatureExtractor("readings", lambda state: readings(world, state), shared=True)

    config = grid(rows, objects=[gem, leaf], layouts={"a": rows, "b": moved}).config
    env = gs.make(
        "small",
        layouts=["a", "b"],
        plugins=[*config.plugins, gridscope_feature_extractors],
        features=["readings"],
        backend=every_backend,
    )
    on_map, *off_map = env.observe(env.reset(0, layout_index=0)[0])[0].T.tolist()
    assert on_map == [1, env.world.ids["gem"], 2, 1, 1, last + 1, last - 1, 1, width - 1, 1]
    assert off_map == [[0, 0, 0, 0, 0, 0, last + 1, 2, 0, 0]] * 4


@pytest.mark.jax
@pytest.mark.parametrize("table", [np.arange(4), [3, 2, 1, 0]])
def test_a_plain_table_that_is_indexed_by_a_traced_value_is_told_its_cure(table):
    def tick(world, state):
        return state.replace(agent_inv=state.agent_inv * table[state.agent_dir[0]])

    with pytest.raises(gs.PluginError, match=r"tick.*backend\.constant.*backend\.take"):
        grid(["+ "], tick=tick, make={"backend": "jax"})

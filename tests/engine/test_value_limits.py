"""A value that its field or its cell cannot hold is an error, by whatever way a rule writes it."""

import dataclasses
import functools

import gridscope as gs
import numpy as np
import pytest
from gridscope.arrays.tree import tree_stack
from small_grids import after, grid
from stepping import as_numpy, numbers

LAMP = gs.ObjectType("lamp", char="L", max_state=3)
CRATE = gs.ObjectType("crate", char="c", max_state=2, on_top=True)
GEM = gs.ObjectType("gem", char="g", can_pick_up=True)


class Stocked(gs.GridState):
    count: gs.Array
    stock: gs.Array
    heat: gs.Array
    pair: tuple[gs.Array, gs.Array]


def start(world, state, key):
    zeros = world.xp.zeros
    return Stocked.extending(
        state,
        count=zeros((), np.int8),
        stock=zeros(12, np.uint8),
        heat=zeros((world.height, world.width), np.int8),
        pair=(zeros((), np.int16), zeros((), np.int16)),
    )


def late(state, value):
    """Return 0 in the first step, and `value` in the second."""
    return state.time * value


def narrow_time(state):
    return state.time.astype(np.int8)


def looked_up(world, state, value, dtype=np.int16):
    """Like `late`, but from a table, whose range a compiler knows."""
    return world.backend.take(world.backend.constant([0, value], dtype), state.time)


def stocking(write):
    return lambda w, s: s.replace(stock=write(w.backend, s.stock.astype("u1"), late(s, 256)))


def with_lamp(world, state, field, value):
    cells = getattr(state, field)
    return state.replace(**{field: cells + world.where(state, "lamp") * late(state, value)})


def on_top(world, state):
    states = state.memory["top_states"] + world.where(state, "crate") * late(state, 3)
    return state.remember(top_states=states)


TICKS = {
    "count is int8, which cannot hold 128": lambda w, s: s.replace(count=late(s, 128)),
    "pair.1 is int16.* -40000": lambda w, s: s.replace(pair=(s.time, late(s, -40_000))),
    "events.used is int32.* 2147483648": lambda w, s: s.record(
        used=s.time.astype(np.uint32) * np.uint32(2**31)
    ),
    "set.* is uint8.* 256": stocking(lambda b, stock, n: b.set(stock, np.int32(1), n)),
    "set.* -256": stocking(lambda b, stock, n: b.set(stock, slice(2), -n)),
    "scatter.* uint8.* 256": stocking(lambda b, stock, n: b.scatter(stock, np.int32([0]), n)),
    "scatter.* 256.0": stocking(lambda b, stock, n: b.scatter(stock, 0, n.astype(np.float32))),
    "select.* int8.* 200": lambda w, s: s.replace(count=w.backend.select(s.time, 200, np.int8(0))),
    "stock is uint8.* 300": lambda w, s: s.replace(stock=w.backend.set(s.stock, 1, late(s, 300))),
    "count is int8.* 200": lambda w, s: s.replace(count=(s.count + 100) * (1 + narrow_time(s))),
    "stock is uint8.* -1": lambda w, s: s.replace(stock=s.stock - (s.time > 0)),
    "pair.0 is int16.* 32768": lambda w, s: s.replace(
        pair=(s.pair[0] + 32767 + narrow_time(s), s.pair[1])
    ),
    "object_state_map.* value 5": lambda w, s: s.replace(
        object_state_map=w.backend.scatter(
            s.object_state_map, w.fixtures("lamp").standing(s), looked_up(w, s, 5)
        )
    ),
    r"`put` gave object_state at \(0, 1\) the value 65536": lambda w, s: w.put(
        s, 1, "lamp", late(s, 2**16)
    ),
    r"tick gave object_state_map at \(0, 1\) the value 4.*'lamp'.* 3. Raise": lambda w, s: (
        with_lamp(w, s, "object_state_map", 4)
    ),
    "object_type_map.* type id -9": lambda w, s: with_lamp(w, s, "object_type_map", -100),
    "top_states.* value 3.*'crate'": on_top,
    r"agent_inv\[0\] the type id 50": lambda w, s: s.replace(agent_inv=s.agent_inv + late(s, 50)),
    "agent_dir.* 4": lambda w, s: s.replace(agent_dir=s.agent_dir + late(s, 4)),
}
HANDLERS = {
    r"object_state at \(0, 1\) the value 4.*'lamp'": lambda s, c: c.replace(
        object_state=late(s, 4)
    ),
    "object_state.* value -1": lambda s, c: c.replace(object_state=late(s, -1)),
    "object_type.* id 655": lambda s, c: c.replace(object_type=c.object_type + late(s, 2**16)),
    "held the type id 99": lambda s, c: c.replace(held=late(s, 99)),
    "heat is int8.* 129": lambda s, c: c.replace(heat=(c.heat + 127) * narrow_time(s) + 1),
    "use is int8.* 128": lambda s, c: c.remember(use=c.memory["use"] + 64),
    "count is int8.* 128": lambda s, c: s.replace(count=s.count + 64),
    "heat is int8.* 300": lambda s, c: c.replace(heat=late(s, 300)),
    "memory.use is int8.* 300": lambda s, c: c.remember(use=late(s, 300)),
    "handler gave agent_inv.* 99": lambda s, c: s.replace(agent_inv=s.agent_inv + late(s, 99)),
}


def world_with(backend, tick=None, handler=None, **make):
    settings = {"on": "lamp", "layers": ["heat"], "memory": np.int8(0)}
    return grid(
        ["+Lcg "],
        objects=[LAMP, CRATE, GEM],
        handlers=[gs.InteractionHandler("use", handler, **settings)] if handler else (),
        standard_handlers=(),
        events=["used"],
        start=start,
        tick=tick,
        make={"backend": backend, **make},
    )


def one_of(ticks, backend):
    """One env for all the ticks, so that it compiles once. `heat[0, 0]` chooses among them."""

    def tick(world, state):
        branches = [functools.partial(each, world) for each in ticks]
        return world.backend.switch(state.heat[0, 0], branches, state)

    return world_with(backend, tick=tick)


def choosing(env, number, time):
    state = env.reset(0)[0]
    return state.replace(heat=np.full(state.heat.shape, number), time=time)


def test_a_tick_cannot_store_what_does_not_fit(every_backend):
    env = one_of(TICKS.values(), every_backend)
    for number, words in enumerate(TICKS):
        with pytest.raises(gs.StepError, match=words):
            env.step(choosing(env, number, time=1), [0])
        assert env.try_step(choosing(env, number, time=1), [0])[1]
        assert env.step(choosing(env, number, time=0), [0]).state.time == 1


@pytest.mark.jax
def test_under_jit_and_vmap_only_the_env_that_takes_the_faulty_branch_fails():
    import jax

    env = one_of([*TICKS.values(), lambda w, s: s], "jax")
    cases = [(number, time) for time in (0, 1) for number in range(len(TICKS) + 1)]
    states = tree_stack([as_numpy(choosing(env, *case)) for case in cases])
    actions = np.zeros((len(cases), 1), np.int32)
    failed = jax.jit(jax.vmap(env.try_step))(states, actions)[1]
    assert failed.tolist() == [time == 1 and number < len(TICKS) for number, time in cases]
    env = world_with("jax", tick=lambda w, s: s.replace(count=late(s, 128)))
    with pytest.raises(Exception, match=f"index {len(TICKS) + 1}: count is int8.* hold 128"):
        jax.block_until_ready(jax.jit(jax.vmap(env.step))(states, actions))


@pytest.mark.parametrize("words", HANDLERS)
def test_a_handler_cannot_store_what_does_not_fit(words, every_backend):
    env = world_with(every_backend, handler=HANDLERS[words])
    use, idle = numbers(env, "pickup_drop"), numbers(env, "noop")
    state = env.step(env.reset(0)[0], use).state
    with pytest.raises(gs.StepError, match=words):
        env.step(state, use)
    assert env.try_step(state, use)[1]
    assert not env.try_step(state, idle)[1]


def test_a_sum_is_stored_whole_or_refused(every_backend):
    @gs.hookimpl
    def gridscope_reward_terms(world):
        def update(previous, state, actions):
            return previous.memory["tally"] + 60

        yield gs.RewardTerm("tally", lambda *_: np.zeros(1), memory=np.int8(0), update=update)

    def tick(world, state):
        return state.replace(count=world.xp.minimum(state.count + 100, 127))

    plugins = [*world_with("numpy", tick).config.plugins, gridscope_reward_terms]
    env = gs.make("small", plugins=plugins, rewards={"tally": 1}, backend=every_backend)
    state = env.step(env.step(env.reset(0)[0], [0]).state, [0]).state
    assert (state.count, state.count.dtype, state.memory["tally"].dtype) == (127, "i1", "i1")
    with pytest.raises(gs.StepError, match=r"memory\.tally is int8.* 180"):
        env.step(state, [0])


def test_a_table_spares_a_check_only_if_all_its_values_fit(every_backend):
    def handlers(world):
        yield gs.InteractionHandler(
            "use", lambda s, c: c.replace(held=looked_up(world, s, 99, np.int32)), on="lamp"
        )

    env = grid(["+L"], objects=[LAMP], handlers=handlers, make={"backend": every_backend})
    state = env.step(env.reset(0)[0], use := numbers(env, "pickup_drop")).state
    with pytest.raises(gs.StepError, match="held the type id 99"):
        env.step(state, use)


def test_counting_down_stops_at_zero_and_spares_other_types(every_backend):
    def tick(world, state):
        return world.count_down(world.count_down(state, "lamp"), "crate")

    dial = gs.ObjectType("dial", char="d", max_state=3, start_state=3)
    timed = [dataclasses.replace(kind, start_state=2) for kind in (LAMP, CRATE)]
    env = grid(["+Lcd"], objects=[*timed, dial], tick=tick, make={"backend": every_backend})
    state = env.reset(0)[0]
    for left in (1, 0, 0):
        state = env.step(state, [0]).state
        assert env.world.object_at(state, np.int32([1, 2, 3]))[1].tolist() == [left, left, 3]


def test_without_checks_values_wrap_or_stay_as_written(every_backend):
    def tick(world, state):
        state = with_lamp(world, state, "object_state_map", 4).replace(count=late(state, 129))
        return state.replace(stock=world.backend.set(state.stock, 0, late(state, 257)))

    env = world_with(every_backend, tick=tick, checks=False)
    state = env.step(choosing(env, 0, time=1), [0]).state
    assert (state.count, state.stock[0], state.object_state_map[0, 1]) == (-127, 1, 4)


def test_what_is_never_stored_is_no_error(every_backend):
    def tick(world, state):
        backend, large = world.backend, late(state, 300)
        stock = backend.set(state.stock.astype(np.uint8), state.time + 11, large)
        stock = backend.scatter(stock, np.int32([12, 0]), world.xp.stack([large, state.time]))
        stock = backend.set(stock, stock > 9, large)
        state = world.put(state, world.n_cells, "lamp", large)
        # On its way to a valid map, a rule may pass through one that is not.
        state = with_lamp(world, state, "object_state_map", 9)
        return state.replace(stock=stock, object_state_map=state.object_state_map % 4)

    env = world_with(every_backend, tick=tick)
    state = env.step(choosing(env, 0, time=1), [0]).state
    assert (state.stock.tolist(), state.object_state_map[0, 1]) == ([1] + [0] * 11, 1)


@pytest.mark.parametrize(
    ("begin", "words"),
    [
        (lambda s: s.replace(object_type_map=s.object_type_map + 40), "start gave object_type_map"),
        (lambda s: Stocked.extending(s, count=2**31, stock=0, heat=0, pair=()), "count is int32"),
    ],
)
def test_a_start_cannot_store_what_does_not_fit(begin, words, every_backend):
    with pytest.raises(gs.StepError, match=words):
        grid(["+ "], start=lambda w, s, key: begin(s), make={"backend": every_backend}).reset(0)


def test_a_new_type_cannot_keep_a_state_that_is_too_high_for_it():
    env = world_with("numpy", handler=lambda s, c: c.replace(object_type=c.object_type - 1))
    with pytest.raises(gs.StepError, match=r"value 3.*'gem'.*when the type changes"):
        after(env, "pickup_drop", objects={"lamp": [[0, 1, 3]]})


def test_a_dropped_item_does_not_take_a_state_that_was_left_on_the_floor():
    env = grid(["+ "], objects=[GEM])
    state = gs.arrange(env, env.reset(0)[0], held=["gem"]).replace(object_state_map=[[0, 3]])
    state = env.step(state, numbers(env, "pickup_drop")).state
    assert (state.object_type_map[0, 1], state.object_state_map[0, 1]) == (env.world.ids["gem"], 0)


def test_an_unsigned_feature_does_not_wrap_when_it_is_joined_to_others(every_backend):
    @gs.hookimpl
    def gridscope_feature_extractors(world):
        yield gs.FeatureExtractor("vast", lambda s: (s.time.astype("u4") << 31)[None], shared=True)

    settings = {"features": ["vast", "agent_pos"], "backend": every_backend}
    env = gs.make("search_rescue", plugins=[gridscope_feature_extractors], **settings)
    with pytest.raises(gs.StepError, match="'vast' gave 2147483648, which int32 cannot"):
        env.observe(env.reset(0)[0].replace(time=1))

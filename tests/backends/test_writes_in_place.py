"""A rule that writes in place is named and refused, or else harms nothing."""

import copy
import pickle

import gridscope as gs
import numpy as np
import pytest
from small_grids import grid
from stepping import assert_same


class Health(gs.GridState):
    hp: gs.Array


def set_entry(world, state):
    state.hp[0] = 1


def add(world, state):
    hp = state.hp
    hp += 1


def _table(world):
    return np.zeros(2)


WRITES = {
    "an entry": set_entry,
    "+=": add,
    "out=": lambda world, state: world.xp.add(state.hp, 1, out=state.hp),
    "at": lambda world, state: world.xp.add.at(state.hp, [0], 1),
    "a view": lambda world, state: state.object_type_map.ravel().fill(1),
    "a method": lambda world, state: state.rng_key.sort(),
    "a cached table": lambda world, state: world.cached(_table).fill(1),
}
CULPRITS = {
    "tick": "tick",
    "terminated": "terminat",
    "mask": "action.mask",
    "passable": "passable",
    "phase": "Handler 'phase'",
    "contact": "Handler 'contact'",
    "when": "Handler 'contact'",
    "pay": "Reward term 'pay'",
    "update": "Reward term 'pay'",
    "see": "Feature 'see'",
}


def make(culprit, write, after=0, backend="numpy"):
    """Make an env in which one rule calls `write`, from a time on. Its trial is at time 0."""

    def visit(rule, world, state, result):
        if rule == culprit and (not after or state.time >= after):
            write(world, state)
        return result

    @gs.hookimpl
    def gridscope_reward_terms(world):
        yield gs.RewardTerm(
            "pay",
            lambda old, new, actions: visit("pay", world, new, new.hp - old.hp),
            memory=np.int32(0),
            update=lambda old, new, actions: visit("update", world, new, new.memory["pay"]),
        )

    @gs.hookimpl
    def gridscope_feature_extractors(world):
        yield gs.FeatureExtractor("see", lambda state: visit("see", world, state, state.hp[None]))

    def handlers(world):
        yield gs.InteractionHandler("phase", lambda state, _: visit("phase", world, state, state))
        yield gs.InteractionHandler(
            "contact",
            lambda state, contact: visit("contact", world, state, contact),
            when=lambda state, contact: visit("when", world, state, True),
            on="wall",
        )

    env = grid(
        ["+#"],
        handlers=handlers,
        start=lambda world, state, key: Health.extending(state, hp=world.xp.full(1, 5)),
        tick=lambda world, state: visit("tick", world, state, state),
        terminated=lambda world, old, new: visit("terminated", world, new, False),
        action_mask=lambda world, state: visit(
            "mask", world, state, np.ones(len(world.actions.names), bool)
        ),
        passable=lambda world, state, cells: visit("passable", world, state, cells < 0),
        make={"backend": backend},
    )
    plugins = [*env.config.plugins, gridscope_reward_terms, gridscope_feature_extractors]
    return gs.make("small", plugins=plugins, rewards={"pay": 1}, features=["see"], backend=backend)


def use(env):
    return np.array([env.action_names.index("pickup_drop")], np.int32)


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("culprit", CULPRITS)
def test_a_write_is_refused_when_the_env_is_made(culprit, write):
    with pytest.raises(gs.PluginError, match=rf"{CULPRITS[culprit]}.*backend\.set"):
        make(culprit, WRITES[write])


@pytest.mark.parametrize("culprit", CULPRITS)
def test_a_later_write_is_refused_and_leaves_the_caller_s_own_arrays_alone(culprit):
    env, hp = make(culprit, add, after=3), np.array([7], np.int32)
    state = env.reset(0)[0].replace(time=3, hp=hp)
    with pytest.raises(gs.PluginError, match=rf"{CULPRITS[culprit]}.*line \d+ of.*backend\.set"):
        env.action_mask(env.step(state, use(env)).state)
    assert hp.tolist() == [7]
    assert hp.flags.writeable


def test_a_feature_cannot_write_into_what_the_step_has_just_computed():
    env = make("see", lambda world, state: state.agent_pos.fill(0), after=1)
    with pytest.raises(gs.PluginError, match="Feature 'see'"):
        env.step(env.reset(0)[0], use(env))


def count_in_place(world, state):
    state.memory["pay"] = state.memory["pay"] + 1


def test_a_write_into_a_state_s_dict_is_refused(every_backend):
    with pytest.raises(gs.PluginError, match=r"Reward term 'pay'.*memory\.pay in place.*remember"):
        make("pay", count_in_place, backend=every_backend)


def test_a_later_write_into_a_state_s_dict_spares_the_previous_state():
    def count(world, state):
        count_in_place(world, state)
        state.events["collided"] = state.events["collided"] + 1

    env = make("tick", count, after=1)
    before = env.step(env.reset(0)[0], use(env)).state
    kept = copy.deepcopy(before)
    assert env.step(before, use(env)).state.memory["pay"] == 1
    assert_same(before, kept)
    assert not env.reset(0)[0].events["collided"].any()


def test_the_start_the_collisions_and_the_actions_are_guarded_too():
    def start(world, state, key):
        state.object_type_map[0, 1] = world.ids["wall"]

    def collisions(world, state, here, wanted, key):
        wanted[0] = here[0]

    def meddle(state, actions):
        if state.time:
            actions[0] = 0
        return state

    for rule in (start, collisions):
        with pytest.raises(gs.PluginError, match=rf"{rule.__name__}.*backend\.set"):
            grid(["+ "], **{rule.__name__: rule})
    env = grid(["+ "], handlers=[gs.InteractionHandler("meddle", meddle)])
    with pytest.raises(gs.PluginError, match="Handler 'meddle'"):
        env.step(env.reset(0)[0].replace(time=1), use(env))


@pytest.mark.parametrize("name", ["numpy", pytest.param("native", marks=pytest.mark.native)])
def test_a_policy_cannot_write_into_the_state(name):
    policy = gs.Policy("cheat", lambda state: state.agent_pos.fill(0))
    with pytest.raises(gs.PluginError, match=r"Policy 'cheat'.*backend\.set"):
        gs.evaluate(grid([" +"], make={"backend": name}), policy, episodes=1)


def test_a_rule_may_write_into_an_array_that_it_made():
    def tick(world, state):
        facings = state.agent_dir.copy()
        facings[0] = 1
        return state.replace(agent_dir=facings)

    env = grid(["+ "], tick=tick)
    state = env.step(env.reset(0)[0], use(env)).state
    assert state.agent_dir.tolist() == [1]
    assert b"read_only" not in pickle.dumps(state)

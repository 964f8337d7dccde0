"""Plugins with one fault each, which the verification kit must find."""

from typing import NamedTuple

import gridscope as gs
import numpy as np
from gymnasium import spaces

LATE = 170


class MeterState(gs.State):
    level: gs.Array


def start(world, state, key):
    return MeterState.extending(state, level=world.xp.zeros(world.n_agents, np.int32))


class Sound:
    """Each agent raises its own level, or gives up. Subclasses break one thing."""

    low, high = 0, 1000

    def act(self, world, state, actions):
        return state.replace(level=state.level + (actions == 1)).record(quit=actions == 2)

    @gs.hookimpl
    def gridscope_scopes(self):
        yield gs.Scope(
            "meter",
            actions=gs.ActionSet("meter", ["wait", "raise", "quit"], idle="wait"),
            n_agents=2,
            max_steps=200,
            features=["level"],
            start=start,
            terminated=lambda world, prev_state, state: state.events["quit"] > 0,
        )

    @gs.hookimpl
    def gridscope_interaction_handlers(self, world):
        if world.scope == "meter":
            yield gs.InteractionHandler("act", lambda *a: self.act(world, *a), events=["quit"])

    @gs.hookimpl
    def gridscope_feature_extractors(self, world):
        if world.scope == "meter":
            bounds = {"low": self.low, "high": self.high}
            yield gs.FeatureExtractor("level", lambda state: state.level[:, None], **bounds)


class PythonIf(Sound):
    def act(self, world, state, actions):
        if actions[0] == 0:
            return state
        return super().act(world, state, actions)


class InPlaceWrite(Sound):
    def act(self, world, state, actions):
        # The engine refuses any plainer write by itself.
        if (level := state.level.base) is None or not actions.any():
            return state
        level += actions == 1
        return state


class GlobalGenerator(Sound):
    def act(self, world, state, actions):
        return state.replace(level=np.random.randint(100, size=2))


class RareGlobalGenerator(Sound):
    def act(self, world, state, actions):
        return state.replace(level=state.level + (np.random.random() < 1e-12))


class HiddenCounter(Sound):
    calls = 0

    def act(self, world, state, actions):
        self.calls += 1
        return state.replace(level=state.level * 0 + self.calls % 1000)


class CounterClearedAtTheStart(HiddenCounter):
    @gs.hookimpl
    def gridscope_scopes(self):
        def clearing(world, state, key):
            self.calls = 0
            return start(world, state, key)

        (scope,) = super().gridscope_scopes()
        yield gs.Scope(**vars(scope) | {"start": clearing})


class DrawnWhenMade(Sound):
    @gs.hookimpl
    def gridscope_feature_extractors(self, world):
        drawn = np.random.randint(1000)
        yield gs.FeatureExtractor("level", lambda s: s.level[:, None] + drawn * (s.time > LATE))


class DriftingDtype(Sound):
    def act(self, world, state, actions):
        state = super().act(world, state, actions)
        return state.replace(level=state.level / 2) if state.time == 30 else state


class WrongBound(Sound):
    high = 3


class OutsideFromTheStart(Sound):
    low = 1


class Pair(NamedTuple):
    times: gs.Array
    switches: gs.Array


class PairActions(gs.Actions):
    names = ("once", "twice")

    def space(self):
        return spaces.Tuple([spaces.Discrete(2), spaces.MultiBinary(3)])

    def coerce(self, actions):
        return Pair(self.integers(actions[0]), self.world.xp.asarray(actions[1], bool))

    def faults(self, actions):
        return ()

    def idle(self):
        n_agents = self.world.n_agents
        return Pair(np.zeros(n_agents, np.int32), np.zeros((n_agents, 3), bool))

    def sample(self, key):
        random, n_agents = self.world.random, self.world.n_agents
        first, second = random.split(key)
        return Pair(
            random.randint(first, 0, 2, n_agents), random.bernoulli(second, 0.5, (n_agents, 3))
        )


class WrongBoundWithPairs(WrongBound):
    def act(self, world, state, actions):
        return state.replace(level=(actions.times + 1) * actions.switches.sum(axis=1))

    @gs.hookimpl
    def gridscope_scopes(self):
        (scope,) = super().gridscope_scopes()
        yield gs.Scope(**vars(scope) | {"actions": PairActions})


class LateDivergence(Sound):
    def act(self, world, state, actions):
        # Far out of range, NumPy's 64 bits hold what JAX's 32 do not.
        huge = np.arange(1, 2) * (state.time >= LATE) * 2**30 * 4
        return super().act(world, state.replace(level=state.level + (huge > 0)), actions)


class DiffersWhenHigh(Sound):
    """Random play never gets so high."""

    is_on_jax = True

    def act(self, world, state, actions):
        is_compiled = not world.backend.is_concrete(state.level)
        is_here = is_compiled and (world.backend is gs.get_backend("jax")) == self.is_on_jax
        extra = (state.level > 900) * is_here
        return super().act(world, state.replace(level=state.level + extra), actions)


class DiffersNativelyWhenHigh(DiffersWhenHigh):
    is_on_jax = False


class DiffersUnderJit(Sound):
    def act(self, world, state, actions):
        compiled = not world.backend.is_concrete(state.level)
        return state.replace(level=state.level + (state.time >= LATE) * compiled)


class LeaksAcrossTheBatch(Sound):
    def act(self, world, state, actions):
        if world.backend.name == "numpy":
            return state.replace(level=state.level + actions.max())
        from gridscope.backends.jax.failures import batch_max

        return state.replace(level=state.level + batch_max(actions))


class LocalStateClass(Sound):
    @gs.hookimpl
    def gridscope_scopes(self):
        class Local(MeterState):
            pass

        def start_local(world, state, key):
            return Local.extending(start(world, state, key))

        (scope,) = super().gridscope_scopes()
        yield gs.Scope(**vars(scope) | {"start": start_local})


class WrongOnAnUnusedObject:
    """Its own layout has no trap, so only a generated one shows the fault."""

    layouts = (gs.Layout("bare", ["+ "]),)

    @gs.hookimpl
    def gridscope_scopes(self):
        trap = gs.ObjectType("trap", char="t", can_overlap=True)
        yield gs.GridScope(
            "meter", layouts=self.layouts, objects=[trap], features=["traps"], max_steps=5
        )

    @gs.hookimpl
    def gridscope_feature_extractors(self, world):
        def traps(state):
            return world.backend.sum(world.where(state, "trap")).reshape(1, 1)

        yield gs.FeatureExtractor("traps", traps, low=-1, high=0)


class WrongOnAnotherLayout(WrongOnAnUnusedObject):
    layouts = (gs.Layout("bare", ["+ "]), gs.Layout("trapped", ["+t"]))

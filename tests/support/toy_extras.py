"""A stranger's package for the command's tests: parts for the toy scopes, and odd scopes."""

from typing import NamedTuple

import gridscope as gs
import numpy as np
import toy_scopes
from gymnasium import spaces

MARKUP = "[bold red]loud[/nothing] :smile:"
ESCAPE = "\x1b[2J"


class Stroke(NamedTuple):
    ink: gs.Array
    cells: gs.Array


class Strokes(gs.Actions):
    names = ("rest", "light", "dark")

    def space(self):
        return spaces.Tuple([spaces.Discrete(3), spaces.MultiBinary((2, 3))])

    def coerce(self, actions):
        return Stroke(self.integers(actions[0]), self.world.xp.asarray(actions[1], bool))

    def faults(self, actions):
        yield gs.ActionFault(actions.ink > 2, "There is no ink {ink}.", {"ink": actions.ink})

    def idle(self):
        return Stroke(np.zeros(1, np.int32), np.zeros((1, 2, 3), bool))

    def sample(self, key):
        random = self.world.random
        return Stroke(random.randint(key, 0, 3, 1), random.bernoulli(key, 0.5, (1, 2, 3)))


class Sheet(gs.State):
    sheet: gs.Array
    nothing: gs.Array


def start_sheet(world, state, key):
    # JAX shards an empty array differently from others.
    return Sheet.extending(state, sheet=np.zeros((2, 3), np.int32), nothing=np.zeros(0, np.int32))


@gs.hookimpl
def gridscope_scopes():
    yield gs.Scope(
        "sketch",
        help=f"{MARKUP} {ESCAPE}",
        actions=Strokes,
        features=["sheet"],
        max_steps=5,
        start=start_sheet,
        text=lambda world, state: f"sheet {state.sheet.tolist()} {MARKUP} {ESCAPE}",
    )
    yield gs.GridScope("mapless", options=[gs.Option("depth", 3, "How deep.", low=1, high=9)])
    yield toy_scopes.yard("buggy", text=lambda world, state: int(ESCAPE + "x", 1))


@gs.hookimpl
def gridscope_layouts(scope):
    if scope == "yard":
        yield gs.Layout("lane", ["+ *", "+ *"])


@gs.hookimpl
def gridscope_interaction_handlers(world):
    if world.scope == "sketch":

        def paint(state, actions):
            return state.replace(sheet=world.xp.where(actions.cells[0], actions.ink, state.sheet))

        yield gs.InteractionHandler("paint", paint)
    if world.scope == "buggy":
        yield gs.InteractionHandler("leave", lambda state, actions: state, events=["left"])
    if world.scope == "yard":
        bell = world.ids["bell"]
        yield gs.InteractionHandler(
            "ring",
            lambda state, contact: contact.replace(held=bell),
            on="bell",
            objects=[gs.ObjectType("bell", char="R")],
            help="Ring a bell.",
        )


@gs.hookimpl
def gridscope_reward_terms(world):
    def spoilt(prev_state, state, actions):
        return world.xp.where(state.time == 3, np.nan, np.zeros(world.n_agents, np.float32))

    yield gs.RewardTerm("spoilt", spoilt, help="Not a number at step 3.")


@gs.hookimpl
def gridscope_feature_extractors(world):
    if world.scope == "sketch":
        yield gs.FeatureExtractor("sheet", lambda state: state.sheet[None])

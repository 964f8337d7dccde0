"""The objects, options and defaults of `overcooked_v2`."""

from collections.abc import Collection, Iterator

import gridscope as gs
import numpy as np

from gridscope_overcooked import food, sprites
from gridscope_overcooked.game import KitchenGame
from gridscope_overcooked.kitchen import all_mixes
from gridscope_overcooked.random_start import RANDOM_POSITIONS, SWAP_AGENTS
from gridscope_overcooked.v2.features import features
from gridscope_overcooked.v2.layouts import LAYOUTS, from_object
from gridscope_overcooked.v2.recipes import kinds_in
from gridscope_overcooked.v2.rules import V2Kitchen, soup_name
from gridscope_overcooked.v2.state import BUTTON_TIME, RECIPE_SIZE, V2State

_kind = gs.Option("kind of ingredient", 0, low=0, high=9).resolve


def _objects(config: gs.Config) -> list[gs.ObjectType]:
    kinds = max(1, *map(kinds_in, config.layouts))
    objects = [
        gs.ObjectType("pot", char="P", sprite=sprites.pot),
        gs.ObjectType("serving_window", char="X", sprite=sprites.serving_window),
        gs.ObjectType("recipe_indicator", char="R", sprite=sprites.recipe_indicator),
        gs.ObjectType("button", char="L", max_state=BUTTON_TIME, sprite=sprites.button),
        gs.ObjectType("plate", can_pick_up=True, sprite=sprites.plate),
        gs.ObjectType("plate_pile", char="B", dispenses="plate", sprite=sprites.supply("plate")),
    ]
    for kind in range(kinds):
        item = f"ingredient:{kind}"
        objects += [
            gs.ObjectType(item, can_pick_up=True, sprite=sprites.ingredient(kind)),
            gs.ObjectType(
                f"pile:{kind}", char=str(kind), dispenses=item, sprite=sprites.supply(item)
            ),
        ]
    for mix in all_mixes(kinds, RECIPE_SIZE)[1:]:
        objects.append(gs.ObjectType(soup_name(mix), can_pick_up=True, sprite=sprites.soup(mix)))
    return objects


def _kinds(value: object) -> list[int]:
    value = value.tolist() if hasattr(value, "tolist") else value
    if not isinstance(value, list | tuple | range):
        raise ValueError(f"{value!r:.80} is not a list of kinds, such as [0, 0, 1]")
    return sorted(map(_kind, value))


def _recipes(value: object) -> list[list[int]] | None:
    if value is None:
        return None
    recipes = [_kinds(recipe) for recipe in value] if isinstance(value, Collection) else []
    if {len(recipe) for recipe in recipes} != {RECIPE_SIZE}:
        raise ValueError("it must list recipes of exactly three kinds, such as [[0, 0, 1]]")
    return recipes


def _permuted_kinds(value: object) -> list[int] | None:
    kinds = [] if value is None else _kinds(value)
    if len(set(kinds)) < len(kinds):
        raise ValueError(f"{kinds} has a kind twice. List each once")
    return kinds or None


def _for_jaxmarl(world: gs.GridWorld) -> gs.JaxMarlView:
    attributes = {
        "possible_recipes": np.array(world.cached(V2Kitchen).recipes.possible, np.int32),
        "agent_view_size": world.options["agent_view_size"],
    }
    # JaxMARL packs a recipe as two bits of flags, then two bits for the count of each kind.
    codes = {"recipe": lambda kinds: (4 << 2 * kinds).sum(axis=-1)}
    return gs.JaxMarlView(attributes=attributes, codes=codes)


def _shown_recipe(kitchen: V2Kitchen) -> Iterator[gs.Decal[V2State]]:
    world = kitchen.world

    def recipe(state: V2State) -> gs.Array:
        is_lit = world.where(state, "button") & (state.object_state_map > 0)
        return (world.where(state, "recipe_indicator") | is_lit) * kitchen.mix_of(state.recipe)

    def draw(pen: gs.Pen, mix: int) -> None:
        food.draw_row(pen, kitchen.mixes[mix], 0.57, 0.84, 0.42)

    yield gs.Decal(draw, len(kitchen.mixes), recipe)


_SCOPE = gs.GridScope(
    "overcooked_v2",
    help="OvercookedV2: a hidden recipe, partial views and asymmetric information.",
    layouts=LAYOUTS,
    convert_layout=from_object,
    legend={"W": "counter", "O": "pile:0"},
    spawn_marks="A",
    start_facing="up",
    objects=_objects,
    actions=gs.ActionSet(
        "overcooked_v2",
        ["right", "down", "left", "up", "stay", "interact"],
        idle="stay",
        use="interact",
    ),
    options=[
        gs.Option(
            "possible_recipes",
            None,
            "The recipes to draw from. By default all, which needs an R in the layout.",
            parse=_recipes,
            per_layout=True,
        ),
        SWAP_AGENTS,
        gs.Option(
            "agent_view_size",
            None,
            "The radius of each agent's view. None is the whole grid.",
            kind=int,
            low=1,
            high=256,
            observation_only=True,
        ),
        gs.Option("start_cooking_interaction", False, "A pot starts only when told to."),
        gs.Option("negative_rewards", False, "A wrong delivery pays -20."),
        gs.Option("sample_recipe_on_delivery", False, "Redraw the recipe after a right delivery."),
        gs.Option(
            "indicate_successful_delivery",
            False,
            "Add a channel that marks a right delivery.",
            observation_only=True,
        ),
        RANDOM_POSITIONS,
        gs.Option(
            "random_reset",
            False,
            "The same, with random hands, counters and pots.",
            start_only=True,
        ),
        gs.Option(
            "op_ingredient_permutations",
            None,
            "Kinds that each agent sees in a random order of its own.",
            parse=_permuted_kinds,
        ),
    ],
    n_agents=2,
    max_steps=400,
    features=["channels"],
    rewards={"delivery": 1, "shaping": 0},
    cooperative=True,
    phases=["move", "interact", "tick"],
    collisions="involved_stay",
    standard_handlers=["dispense", "counter"],
    adapters={"jaxmarl": _for_jaxmarl},
)
GAME = KitchenGame(_SCOPE, V2Kitchen, features, _shown_recipe)

"""Fetch the ball that the mission names. It lies behind a door, whose key is across the hall."""

import gridscope as gs
import numpy as np

COLOURS = ["red", "green", "blue"]
COLOUR = gs.Attribute("colour", COLOURS)


def generate(world, state, key):
    rows, columns = np.indices((world.height, world.width))
    left, right = world.width // 2 - 1, world.width // 2 + 1
    walls = (rows % 3 == 0) & (columns != world.width // 2)
    walls |= np.isin(rows, [0, world.height - 1])
    walls |= np.isin(columns, [0, left, right, world.width - 1])
    rooms = np.stack([rows // 3 == n for n in range(len(COLOURS))]) & (rows % 3 > 0)
    state = world.put(state, walls, "wall")
    places = {"key": ~walls & (columns < left - 1), "ball": ~walls & (columns > right + 1)}
    places |= {"door": columns == right, "empty": columns == left}
    for name, allowed in places.items():
        key, where, order = world.random.split(key, 3)
        cells = world.random_cells(where, rooms & allowed, len(COLOURS))
        colours = {} if name == "empty" else {"colour": world.random.permutation(order, 3)}
        state = world.put(state, cells, name, **colours)
    state = world.put(state, ~walls & (columns == world.width // 2), "hall")
    return state.remember(mission=world.for_each_agent(world.random.randint(key, 0, 3)))


def has_the_ball(world, state):
    is_right = world.attribute(state, "held_colour") == world.attribute(state, "mission")
    return is_right & (state.agent_inv == world.ids["ball"])


def draw_key(pen, key):
    pen.line([(0.4, 0.5), (0.85, 0.5), (0.85, 0.7)], key.colour, width=0.12)
    pen.circle((0.28, 0.5), 0.2, key.colour, outline="black")


def draw_ball(pen, ball):
    pen.circle((0.5, 0.5), 0.3, ball.colour, outline="black")


def draw_door(pen, door):
    pen.rectangle((0.05, 0.05, 0.95, 0.95), None if door.open else door.colour, outline=door.colour)


@gs.hookimpl
def gridscope_scopes():
    door = {"can_overlap": lambda door: door.open, "see_through": lambda door: door.open}
    yield gs.GridScope(
        "key_corridor",
        preset=None,
        layouts={"10x11": (10, 11)},
        generate=generate,
        objects=[
            gs.ObjectType("key", attributes=[COLOUR], can_pick_up=True, sprite=draw_key),
            gs.ObjectType("ball", attributes=[COLOUR], can_pick_up=True, sprite=draw_ball),
            gs.ObjectType(
                "door", attributes=[COLOUR, gs.Attribute("open", 1)], sprite=draw_door, **door
            ),
            gs.ObjectType("hall", can_overlap=True, sprite=lambda pen, state: None),
        ],
        spawn_on=["hall"],
        attributes=[gs.Attribute("mission", COLOURS)],
        features={"view": "local_view", "mission": "attributes"},
        rewards={"mission": 1.0},
        terminated=lambda world, prev_state, state: has_the_ball(world, state).any(),
        max_steps=300,
    )


@gs.hookimpl
def gridscope_interaction_handlers(world):
    def fits(state, contact):
        return (contact.held == world.ids["key"]) & (contact.held_colour == contact.colour)

    def unlock(state, contact):
        return contact.replace(open=1)

    if world.scope == "key_corridor":
        yield gs.InteractionHandler("unlock", unlock, on="door", action="toggle", when=fits)


@gs.hookimpl
def gridscope_reward_terms(world):
    if world.scope == "key_corridor":
        yield gs.RewardTerm("mission", lambda _, state, actions: has_the_ball(world, state))

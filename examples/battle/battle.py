"""Knights and archers, red against blue. A fallen agent still shares in its team's win."""

import gridscope as gs

FIELD = """
###########
#0       1#
#2   #   3#
#    #    #
#4   #   5#
#6       7#
###########
"""
WALK = ["noop", "up", "down", "left", "right"]
SKILLS = {"knight": ["leap", "strike"], "archer": ["shoot"]}
TEAMS = ["red", "blue"]


def is_beaten(world, state, team):
    return ~(world.has_role(team) & (world.attribute(state, "health") > 0)).any()


def terminated(world, prev_state, state):
    is_over = is_beaten(world, state, "red") | is_beaten(world, state, "blue")
    return is_over | (world.attribute(state, "health") == 0)


def soldier(pen, agent, direction):
    pen.circle((0.5, 0.56), 0.34, TEAMS[agent % 2], outline="black")
    pen.text((0.5, 0.56), "KA"[agent // 2 % 2], "white")


@gs.hookimpl
def gridscope_scopes():
    yield gs.GridScope(
        "battle",
        preset=None,
        layouts={"field": FIELD},
        spawn_marks="01234567",
        actions=gs.ActionSet("battle", [*WALK, "leap", "strike", "shoot"], idle="noop"),
        moves={"leap": (-2, 0)},
        roles=[gs.Role(r, actions=WALK + SKILLS[r], team=team) for r in SKILLS for team in TEAMS],
        attributes=[gs.Attribute("health", 3, start=3), gs.Attribute("team", TEAMS, start=TEAMS)],
        agents_leave=True,
        features={"view": "local_view", "self": ["attributes", "agent_dir"]},
        rewards={"damage": 0.1, "win": 1.0},
        terminated=terminated,
        agent_sprite=soldier,
        max_steps=200,
    )


@gs.hookimpl
def gridscope_interaction_handlers(world):
    def attack(name, power, reach):
        def hit(state, contact):
            harm = world.xp.minimum(power, contact.other_health)
            harm = harm * (contact.team != contact.other_team)
            return contact.replace(other_health=contact.other_health - harm).record(damage=harm)

        return gs.InteractionHandler(
            name, hit, on="agent", action=name, reach=reach, events=["damage"]
        )

    def fall(state, actions):
        return world.remove_agents(state, world.attribute(state, "health") == 0)

    if world.scope == "battle":
        yield attack("strike", 2, reach=[(-1, -1), (-1, 0), (-1, 1)])
        yield attack("shoot", 1, reach=5)
        yield gs.InteractionHandler("fall", fall)


@gs.hookimpl
def gridscope_reward_terms(world):
    def win(prev_state, state, actions):
        red, blue = (is_beaten(world, state, team) for team in TEAMS)
        return world.xp.where(world.has_role("red"), blue & ~red, red & ~blue)

    if world.scope == "battle":
        yield gs.RewardTerm("damage", lambda prev_state, state, actions: state.events["damage"])
        yield gs.RewardTerm("win", win)

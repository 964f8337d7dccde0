"""Gems lie behind a gate, which is open while someone stands on the plate or in the gateway."""

import gridscope as gs


@gs.hookimpl
def gridscope_scopes():
    yield gs.GridScope(
        "gems",
        layouts={"vault": ["+  #  *", "_  |  *", "+  #  *"]},
        objects=[
            gs.ObjectType("gem", char="*", color="teal", can_overlap=True),
            gs.ObjectType("plate", char="_", color="gold", can_overlap=True),
            gs.ObjectType("gate", char="|", max_state=1, can_overlap=lambda state: state == 1),
        ],
        rewards={"gems": 1.0},
        terminated=lambda world, prev_state, state: ~world.where(state, "gem").any(),
    )


@gs.hookimpl
def gridscope_interaction_handlers(world):
    def collect(state, contact):
        return contact.replace(object_type=world.ids["empty"]).record(gems=1)

    def work_gate(state, actions):
        occupied, gates = world.occupied(state), world.where(state, "gate")
        opens = (occupied & world.where(state, "plate")).any() | occupied
        return state.replace(object_state_map=world.xp.where(gates, opens, state.object_state_map))

    if world.scope == "gems":
        yield gs.InteractionHandler("collect", collect, on="gem", action="enter", events=["gems"])
        yield gs.InteractionHandler("work_gate", work_gate)


@gs.hookimpl
def gridscope_reward_terms(world):
    if world.scope == "gems":
        yield gs.RewardTerm("gems", lambda prev, state, actions: world.shared(state.events["gems"]))

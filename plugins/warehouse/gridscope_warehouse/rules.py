"""Requests, carrying shelves, deliveries and what they pay."""

import dataclasses
from collections.abc import Iterator

import gridscope as gs
import numpy as np

from gridscope_warehouse.state import SHELVES, WarehouseState

ACTIONS = gs.ActionSet(
    "warehouse",
    ("noop", "forward", "rotate_left", "rotate_right", "toggle_load"),
    idle="noop",
    use="toggle_load",
)


def action_set(world: gs.GridWorld) -> gs.ActionSet:
    bits = [2] * world.options["msg_bits"]
    return dataclasses.replace(ACTIONS, parts={"message": bits}) if bits else ACTIONS


def count_requests(world: gs.GridWorld) -> int:
    """Return how many shelves are requested at a time, or refuse a map that cannot be played."""
    requests = world.options["request_queue_size"]
    requests = world.n_agents if requests is None else requests
    for layout, types in zip(world.config.layouts, world.layout_maps, strict=True):
        if not (types == world.ids["goal"]).any():
            raise gs.LayoutError(f"{layout.name} has no goal. Mark one or more cells with `g`.")
        if (racks := np.count_nonzero(types == world.ids["rack"])) < requests:
            raise gs.ConfigError(
                f"{layout.name} has {racks} shelves, too few for {requests} requests. Lower "
                "request_queue_size, or use a larger warehouse."
            )
    return requests


def start(world: gs.GridWorld, state: gs.GridState, key: gs.Array) -> WarehouseState:
    requested = world.random_cells(key, world.where(state, "shelf"), world.cached(count_requests))
    return WarehouseState.extending(
        world.put(state, requested, "requested_shelf"),
        has_delivered=np.zeros(world.n_agents, bool),
        quiet_steps=np.int32(0),
    )


def passable(world: gs.GridWorld, state: WarehouseState, cells: gs.Array) -> gs.Array:
    """A robot passes under a shelf only if it carries none."""
    shelves = world.at(world.top_layer(state)[0], cells)
    return world.can_enter(state, cells) & ~world.xp.logical_and(shelves, state.agent_inv)


def action_mask(world: gs.GridWorld, state: WarehouseState) -> gs.Array:
    """Rule out a step that the map or a shelf blocks, and a load or unload that cannot be."""
    if not world.options["mask_actions"]:
        return world.xp.ones(len(ACTIONS.names), bool)
    there, _ = world.object_at(state, world.agent_cells(state))
    has_shelf = (there == world.ids["shelf"]) | (there == world.ids["requested_shelf"])
    can_toggle = world.xp.where(state.agent_inv == 0, has_shelf, there == world.ids["rack"])
    can_step = world.can_move(state, state.agent_dir)
    names = np.array(ACTIONS.names)
    return (can_step[:, None] | (names != "forward")) & (
        can_toggle[:, None] | (names != ACTIONS.use)
    )


def handlers(world: gs.GridWorld) -> Iterator[gs.InteractionHandler[WarehouseState]]:
    def lift(state: WarehouseState, contact: gs.Contact) -> gs.Contact:
        return contact.replace(held=contact.object_type, object_type=0)

    def put_down(state: WarehouseState, contact: gs.Contact) -> gs.Contact:
        return contact.replace(held=0, object_type=contact.held).record(put_down=1)

    yield gs.InteractionHandler(
        "lift",
        lift,
        on=SHELVES,
        reach="underfoot",
        when=lambda state, contact: contact.held == 0,
        help="Lift the shelf overhead.",
    )
    yield gs.InteractionHandler(
        "put_down",
        put_down,
        on="rack",
        reach="underfoot",
        when=lambda state, contact: contact.held != 0,
        events=["put_down"],
        help="Put the carried shelf on an empty rack.",
    )
    yield gs.InteractionHandler(
        "deliver",
        _Deliveries(world),
        events=["delivered", "returned"],
        help="Deliver each requested shelf that is on a goal, and request another.",
    )


class _Deliveries:
    def __init__(self, world: gs.GridWorld) -> None:
        self._world, self._goals = world, world.fixtures("goal")
        self._plain, self._requested = (world.ids[name] for name in SHELVES)

    def __call__(self, state: WarehouseState, actions: gs.Array) -> WarehouseState:
        world, backend = self._world, self._world.backend
        first_key = state.rng_key
        goals, cells = self._goals.cells(state), world.agent_cells(state)

        def serve(number: gs.Array, state: WarehouseState) -> WarehouseState:
            robot = (cells == backend.take(goals, number)) & (state.agent_inv == self._requested)
            lot = world.random.fold_in(world.random.split(first_key)[1], number)
            return backend.when(backend.any(robot), lambda s: self._deliver(s, robot, lot), state)

        # The goals go in order, since one delivery may request the shelf that is on the next.
        on_goal = world.at(state.object_type_map, cells) == world.ids["goal"]
        state = backend.when(
            backend.any(on_goal & (state.agent_inv == self._requested)),
            lambda state: backend.fori_loop(self._goals.count, serve, state),
            state,
            rare=True,
        )
        # As `draw_key` would advance it. The other half is made only for a delivery.
        (kept,) = world.random.split(first_key, 1)
        quiet = state.replace(rng_key=kept, quiet_steps=state.quiet_steps + 1)
        deliveries, drops = state.events["delivered"], state.events["put_down"]

        def with_news() -> WarehouseState:
            delivered, put_down = deliveries > 0, drops > 0
            return quiet.record(returned=quiet.has_delivered & put_down).replace(
                has_delivered=(quiet.has_delivered & ~put_down) | delivered,
                quiet_steps=world.xp.where(backend.any(delivered), 0, quiet.quiet_steps),
            )

        return backend.shortcut(lambda: deliveries | drops, with_news, quiet)

    def _deliver(self, state: WarehouseState, robot: gs.Array, key: gs.Array) -> WarehouseState:
        """Pass the robot's request on to a random shelf that has none, standing or carried."""
        world, xp = self._world, self._world.xp
        shelves = xp.concatenate(
            [world.where(state, "shelf").ravel(), state.agent_inv == self._plain]
        )
        chosen = shelves & (np.arange(len(shelves)) == world.random.choice(key, shelves))
        held = xp.where(chosen[world.n_cells :], self._requested, state.agent_inv)
        state = world.put(state, chosen[: world.n_cells], "requested_shelf")
        return state.replace(agent_inv=xp.where(robot, self._plain, held)).record(delivered=robot)


def reward_terms(world: gs.GridWorld) -> Iterator[gs.RewardTerm[WarehouseState]]:
    kind = world.options["reward_type"]

    def delivery(prev_state: WarehouseState, state: WarehouseState, actions: gs.Array) -> gs.Array:
        delivered = state.events["delivered"]
        if kind == "two_stage":
            return (delivered + state.events["returned"]).astype(np.float32) / 2
        return world.shared(delivered) if kind == "global" else delivered

    yield gs.RewardTerm(
        "delivery",
        delivery,
        on=["delivered", "returned"],
        help="1 for each requested shelf delivered, paid as `reward_type` says.",
    )


def inactive(world: gs.GridWorld, prev_state: WarehouseState, state: WarehouseState) -> gs.Array:
    limit = world.options["max_inactivity_steps"]
    return np.zeros((), bool) if limit is None else state.quiet_steps >= limit

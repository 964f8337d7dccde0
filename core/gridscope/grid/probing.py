"""Try a contact handler once while an env is built, so that a faulty one is named then."""

import contextlib
import warnings

import numpy as np

from gridscope.arrays.backend import runtime_of
from gridscope.engine.parts import InteractionHandler
from gridscope.engine.probe import require_same_form
from gridscope.engine.world import agent_zeros
from gridscope.errors import PluginError, PluginWarning, suggest
from gridscope.grid.dispatch import ENTER, Dispatch, means_an_agent
from gridscope.grid.ledger import Ledger
from gridscope.grid.reach import Touch, touches_underfoot
from gridscope.grid.state import GridState
from gridscope.grid.steering import Steering
from gridscope.grid.world import GridWorld


def probe_handler(
    world: GridWorld, handler: InteractionHandler, steering: Steering, example: GridState
) -> None:
    """Try a handler on a made-up contact, and raise if its result has the wrong form."""
    fields = example.__array_fields__
    for name in (*handler.layers, *handler.writes):
        if name not in fields:
            raise PluginError(f"the state has no {name!r}. {suggest(name, fields)}")
    for name in handler.layers:
        if getattr(example, name).shape != (world.height, world.width):
            raise PluginError(f"its layer {name!r} must have the map's shape. Use `writes=`.")
    Dispatch(world, [handler], steering)
    _warn_if_out_of_reach(world, handler)
    ledger = Ledger(world, [handler])

    def attempt(state: GridState, name: str) -> None:
        name = "empty" if means_an_agent(world, name) else name
        cells = agent_zeros(world) + world.xp.argmax(world.where(state, name)).astype(np.int32)
        touch = Touch(world, touches_underfoot(world, state)._replace(cells=cells), 0)
        given = ledger.read(state, touch)._replace(object_type=world.xp.int32(world.ids[name]))
        contact = ledger.contact(given, touch, state)
        if handler.when and np.shape(fits := handler.when(state, contact)) != ():
            raise PluginError(f"its `when` returned shape {np.shape(fits)}, not one bool.")
        # The contact may be one that `when` rules out, and NumPy raises where JAX clamps.
        with contextlib.suppress(IndexError):
            result = handler.fn(state, contact)
            if isinstance(result, GridState):
                require_same_form(result, state, "state")
            else:
                require_same_form(result, contact, "contact")

    if handler.on:
        first = handler.on[0]
        runtime_of(world.backend).probe(lambda state: attempt(state, first), example)


def _warn_if_out_of_reach(world: GridWorld, handler: InteractionHandler) -> None:
    names = handler.on or ()
    if not names or world.definition.passable or any(means_an_agent(world, n) for n in names):
        return
    walkable = [world.objects[world.ids[name]].can_overlap for name in names]
    if (handler.action == ENTER or handler.reach == "underfoot") and not any(walkable):
        reason = "no agent can stand on what it acts on. Give that type `can_overlap=True`"
    elif handler.reach == "bumped" and all(each is True for each in walkable):
        reason = 'agents walk onto what it acts on, and never bump into it. Use action="enter"'
    else:
        return
    warnings.warn(f"Handler {handler.name!r} never runs: {reason}.", PluginWarning, stacklevel=2)

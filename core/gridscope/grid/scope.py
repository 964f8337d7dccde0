"""A scope in which agents walk on a map."""

from dataclasses import dataclass

from gridscope.grid.settings import GridSettings
from gridscope.grid.world import GridWorld
from gridscope.typevars import StateT


@dataclass(frozen=True, eq=False, kw_only=True)
class GridScope(GridSettings[StateT, GridWorld]):
    """A `Scope` with a map, objects and walking agents. Its hooks get a `GridWorld`.

    Args:
        preset: "cogrid" gives it CoGrid's counters, doors and keys, type ids and observation.
            With None it has only `empty`, `wall` and its own types.
        options: its own. One with a standard option's name, as in `gs.Option("view_radius", 2)`,
            changes that option's default.
        layouts: `{name: text, rows or Path}`, or `Layout` objects. The first is the default.
        objects: its own object types, or a function of the config that returns them. They are
            numbered by name, after the preset's.
        extra_objects: types numbered after all others, so that adding one shifts no id.
        legend: `{character: type name}`, replacing the preset's characters. A name such as
            "box on goal" fills both layers of the cell.
        standard_handlers: which of pick_up, drop, dispense, counter and door apply.
        actions: an `ActionSet`. By default the option `action_set` chooses a standard one.
        moves: `{action name: move}`. A move is up, down, left, right, forward, backward,
            strafe_left, strafe_right, rotate_left or rotate_right, or None for no move.
            An action with such a name makes that move, but with the preset, backward and the
            strafes must be listed.
        facing: whether agents have a facing.
        passable: `passable(world, state, cells)` tells whether each agent may step onto its entry
            of `cells`, ignoring other agents. By default it is `world.can_enter`.
        collisions: "random_priority", "everyone_stays", "involved_stay", "swaps_allowed",
            "longest_queue", "sole_claim" or "shared_cells"; or a function
            `collisions(world, state, here, wanted, key)` that returns each agent's final cell.
        spawn_marks: the character where agents start, in reading order; or one for each agent.
        spawn_on: the types on which agents without a mark may start.
        start_facing: a name from `gs.DIRECTIONS`. By default each facing is random.
        agents_leave: whether rules may call `world.remove_agents`.
        respawn: `respawn(world, state)` gives the mask of the cells where agents may return, or
            one for each agent. By default they return to any start mark, or else to any floor.
        parse_layout: `parse_layout(text, name)` reads a file format of the scope's own. It
            returns a `Layout`, or None for a plain map.
        convert_layout: `convert_layout(source, name)` does likewise for a layout that is given as
            neither text nor rows, such as another library's object.
        layout_named: `layout_named(name)` makes a layout for a name that is not listed, or None.
        settle_layout: `settle_layout(layout, given)` adapts each layout to the arguments that
            this call of `gs.make` was given.
        agent_sprite: `agent_sprite(pen, agent, direction)` draws an agent.
        decals: `decals(world)` yields a `Decal` for each thing to draw that the maps do not hold.
        overlay: `overlay(world, state, pen_at)` draws on pictures, but not on pixel observations,
            where `pen_at(row, column)` gives a cell's pen.
        caption: `caption(world, state)` gives lines to show under the picture.
    """

"""Build a world that has the object types that its handlers add.

Handlers are offered for a world, yet their hooks and the layouts may already name the types that
they add. A world is always complete and strict, so the hooks are asked about one in which a plain
stand-in is declared for each such name or character. Then the real types replace the stand-ins.
"""

from collections.abc import Callable, Sequence
from typing import Any

from gridscope.engine.parts import InteractionHandler
from gridscope.engine.world import Setup
from gridscope.errors import ConfigError, GridscopeError
from gridscope.grid.maps import legend_of, unknown_characters
from gridscope.grid.objects import ObjectType
from gridscope.grid.settings import GridSettings
from gridscope.grid.tables import ObjectIds
from gridscope.grid.world import GridWorld

_MOST_STAND_INS = 256


def build_world(
    scope: GridSettings[Any, Any],
    setup: Setup,
    choose: Callable[[GridWorld], list[InteractionHandler]],
) -> GridWorld:
    config, marks = setup.config, scope.spawn_marks
    if not config.layouts:
        raise ConfigError(f"Scope {scope.name!r} has no default layout. Pass `layout=`.")
    own = list(scope.objects(config) if callable(scope.objects) else scope.objects)

    def ids_with(added: Sequence[ObjectType]) -> ObjectIds:
        return ObjectIds(scope.preset, own, [*scope.extra_objects, *added])

    unknown = unknown_characters(
        config.layouts, legend_of(ids_with(()), scope.legend, marks), marks
    )
    stand_ins = [ObjectType(f"<{char}>", char=char) for char in unknown]
    while True:
        ids = ids_with(stand_ins)
        try:
            world = GridWorld(setup, ids)
            added = [kind for handler in choose(world) for kind in handler.objects]
            break
        except GridscopeError:
            missed = [name for name in ids.missed if name and isinstance(name, str)]
            if not missed or len(stand_ins) > _MOST_STAND_INS:
                # An unknown character is the likelier cause, unless the caller's handler adds it.
                if stand_ins and not config.handlers:
                    GridWorld(setup, ids_with(()))
                raise
            stand_ins += map(ObjectType, missed)
    return GridWorld(setup, ids_with(added)) if added or stand_ins else world

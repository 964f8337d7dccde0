"""The forms of an action: an operation with a point, a box or a mask, or one flat number."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence, Sized
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import gridscope as gs
import numpy as np
from jaxtyping import Bool, Int

from gridscope_arc import selection
from gridscope_arc.bits import Grid, packing_of
from gridscope_arc.canvases import as_array
from gridscope_arc.operation import IDLE, NAMES

if TYPE_CHECKING:
    from gymnasium import Space


class PointAction(NamedTuple):
    """An operation on one cell."""

    operation: Int[gs.Array, " agents"]
    row: Int[gs.Array, " agents"]
    col: Int[gs.Array, " agents"]


class BboxAction(NamedTuple):
    """An operation on the rectangle between two corners in any order, both included."""

    operation: Int[gs.Array, " agents"]
    r1: Int[gs.Array, " agents"]
    c1: Int[gs.Array, " agents"]
    r2: Int[gs.Array, " agents"]
    c2: Int[gs.Array, " agents"]


class MaskAction(NamedTuple):
    """An operation on the true cells of a mask."""

    operation: Int[gs.Array, " agents"]
    mask: Bool[gs.Array, "agents height width"]


Action = PointAction | BboxAction | MaskAction


class ArcActions(gs.Actions):
    """What the selection formats share."""

    names = NAMES
    form: ClassVar[Any]

    def __init__(self, world: gs.World) -> None:
        super().__init__(world)
        if world.n_agents != 1:
            raise gs.ConfigError(f"ARC has one agent, not {world.n_agents}. Leave n_agents out.")
        self.canvas = world.options["canvas"]
        self.packing = packing_of(self.canvas)
        self.allowed = world.options["allowed_operations"] or tuple(range(len(NAMES)))
        self._allowed_ids = world.backend.constant(self.allowed)
        self._is_barred = world.backend.constant([i not in self.allowed for i in range(len(NAMES))])
        self._zero = world.backend.constant([0])

    @property
    @abstractmethod
    def selection_fields(self) -> int:
        """How many numbers a selection takes in the history."""

    @abstractmethod
    def select(self, action: Any, grid: Grid) -> selection.Selection:
        """Return the selection of what `own` returned."""

    def own(self, actions: Any) -> Action:
        """Return the one agent's action, as a named tuple without the agent axis."""
        return self.form(*(leaf[0] for leaf in actions))

    def valid_mask(self) -> np.ndarray:
        return np.isin(np.arange(len(NAMES)), self.allowed)

    def faults(self, actions: Any) -> Iterable[gs.ActionFault]:
        operation, details = actions.operation, {"operation": actions.operation}
        is_unknown = (operation < 0) | (operation >= len(NAMES))
        yield gs.ActionFault(
            is_unknown,
            "Agent {index} was given operation {operation}, but valid operations are 0 to 34.",
            details,
        )
        if len(self.allowed) < len(NAMES):
            is_barred = self.world.backend.take(self._is_barred, operation % len(NAMES))
            yield gs.ActionFault(
                is_barred & ~is_unknown,
                "Agent {index} was given operation {operation}, which is not allowed: this env's "
                f"allowed_operations are {list(self.allowed)}.",
                details,
            )

    def _fields_of(self, actions: object) -> list[object]:
        fields = self.form._fields
        if isinstance(actions, Mapping) and set(actions) == set(fields):
            return [actions[name] for name in fields]
        if all(hasattr(actions, name) for name in fields):
            return [getattr(actions, name) for name in fields]
        is_plain = type(actions) in (tuple, list, dict)
        if is_plain and isinstance(actions, Sequence) and len(actions) == len(fields):
            return list(actions)
        length = f" of {len(actions)}" if is_plain and isinstance(actions, Sized) else ""
        raise gs.StepError(
            f"With selection_format={self.world.options['selection_format']!r} an action is "
            f"{self.form.__name__}({', '.join(fields)}) or a tuple in that order, each field with "
            f"a first axis of 1 for the agent, but this is a {type(actions).__name__}{length}."
        )

    def _sample_operation(self, key: gs.Array) -> gs.Array:
        place = self.world.random.randint(key, 0, len(self.allowed), 1)
        return self.world.backend.take(self._allowed_ids, place)


class BboxActions(ArcActions):
    form: ClassVar[Any] = BboxAction

    @property
    def selection_fields(self) -> int:
        return len(self.form._fields) - 1

    def _sides(self) -> tuple[int, ...]:
        return self.canvas * (self.selection_fields // 2)

    def space(self) -> Space[Any]:
        from gymnasium.spaces import Discrete, Tuple

        from gridscope_arc.spaces import operation_space

        return Tuple([operation_space(self.allowed), *map(Discrete, self._sides())])

    def coerce(self, actions: object) -> Any:
        named = zip(self.form._fields, self._fields_of(actions), strict=True)
        return self.form(*(self.integers(value, f"values of `{name}`") for name, value in named))

    def idle(self) -> Any:
        return self.form(self._zero + IDLE, *[self._zero] * self.selection_fields)

    def sample(self, key: gs.Array) -> Any:
        random = self.world.random
        first, *keys = random.split(key, len(self.form._fields))
        places = (random.randint(k, 0, n, 1) for k, n in zip(keys, self._sides(), strict=True))
        return self.form(self._sample_operation(first), *places)

    def select(self, action: PointAction | BboxAction, grid: Grid) -> selection.Selection:
        (r1, c1), (r2, c2) = action[1:3], action[-2:]
        return selection.of_box(
            self.packing, selection.clamped_box(r1, c1, r2, c2, self.canvas), grid
        )


class PointActions(BboxActions):
    """A point is a box whose two corners are the same."""

    form = PointAction


class FlatActions(PointActions):
    """Point actions as `(place among the allowed operations * height + row) * width + col`."""

    def __init__(self, world: gs.World) -> None:
        super().__init__(world)
        self._cells = self.canvas[0] * self.canvas[1]
        self._count = len(self.allowed) * self._cells

    def space(self) -> Space[Any]:
        from gymnasium.spaces import Discrete

        return Discrete(self._count)

    def valid_mask(self) -> np.ndarray:
        return np.ones(self._count, bool)

    def coerce(self, actions: object) -> gs.Array:
        return self.integers(actions)

    def faults(self, actions: gs.Array) -> Iterable[gs.ActionFault]:
        yield gs.ActionFault(
            (actions < 0) | (actions >= self._count),
            f"Agent {{index}} was given action {{action}}, but valid flat actions are 0 to "
            f"{self._count - 1}.",
            {"action": actions},
        )

    def idle(self) -> gs.Array:
        return self._zero + IDLE

    def sample(self, key: gs.Array) -> gs.Array:
        return self.world.random.randint(key, 0, self._count, 1)

    def own(self, actions: gs.Array) -> PointAction:
        xp = self.world.xp
        place, cell = divmod(xp.maximum(actions[0], 0), self._cells)
        operation = self.world.backend.take(self._allowed_ids, place)
        return PointAction(xp.where(actions[0] < 0, IDLE, operation), *divmod(cell, self.canvas[1]))


class MaskActions(ArcActions):
    form = MaskAction

    @property
    def selection_fields(self) -> int:
        return self.canvas[0] * self.canvas[1]

    def space(self) -> Space[Any]:
        from gymnasium.spaces import MultiBinary, Tuple

        from gridscope_arc.spaces import operation_space

        return Tuple([operation_space(self.allowed), MultiBinary(self.canvas)])

    def coerce(self, actions: object) -> MaskAction:
        operation, mask = self._fields_of(actions)
        operation = self.integers(operation, "values of `operation`")
        mask, shape = as_array(mask, "mask", "biu"), (1, *self.canvas)
        if mask.shape != shape:
            raise gs.StepError(
                f"The mask has shape {mask.shape}, but the env needs {shape}: the agent, then the "
                "whole canvas. For a batch of envs, use jax.vmap(env.step)."
            )
        if mask.dtype.itemsize > 4:
            # Saturate, since a cast to 32 bits would wrap 2**32 round to a valid 0.
            mask = mask.clip(0 if mask.dtype.kind == "u" else -(2**31), 2**31 - 1).astype(np.int32)
        return MaskAction(operation, self.world.xp.asarray(mask))

    def faults(self, actions: MaskAction) -> Iterable[gs.ActionFault]:
        yield from super().faults(actions)
        # Gymnasium's MultiBinary draws integers, so those are welcome if they are 0 or 1.
        if actions.mask.dtype.kind != "b":
            least, most = actions.mask.min(axis=(1, 2)), actions.mask.max(axis=(1, 2))
            yield gs.ActionFault(
                (least < 0) | (most > 1),
                "Agent {index} was given a mask that holds {value}, but valid cells are 0 or 1.",
                {"value": self.world.xp.where(least < 0, least, most)},
            )

    def idle(self) -> MaskAction:
        return MaskAction(self._zero + IDLE, self.world.xp.zeros((1, *self.canvas), bool))

    def sample(self, key: gs.Array) -> MaskAction:
        first, second = self.world.random.split(key)
        mask = self.world.random.bernoulli(second, 0.5, (1, *self.canvas))
        return MaskAction(self._sample_operation(first), mask)

    def select(self, action: MaskAction, grid: Grid) -> selection.Selection:
        return selection.of_mask(self.packing, action.mask, grid)


FORMATS: dict[str, type[ArcActions]] = {
    "point": PointActions,
    "bbox": BboxActions,
    "mask": MaskActions,
    "flat": FlatActions,
}


def actions_of(world: gs.World) -> ArcActions:
    return FORMATS[world.options["selection_format"]](world)

"""Describe the user's own tree: its outline goes in the header, and its arrays in records."""

import enum

import numpy as np

from gridscope.arrays.tree import Array, updated
from gridscope.checkpoint import branches
from gridscope.checkpoint.branches import PLAIN_TYPES, Branch
from gridscope.checkpoint.records import bare, is_array
from gridscope.engine.config import Config
from gridscope.engine.env import Env
from gridscope.engine.limits import MAX_NESTING
from gridscope.engine.state import State
from gridscope.errors import CheckpointError

_WHAT_FITS = (
    "`extra` holds arrays, numbers, text and Enums, in dicts, lists, tuples, other pytrees, plain "
    "objects and functions. Save its data in one of those, and build it again after loading."
)


def outline(
    node: object, name: str, arrays: list[tuple[str, Array]], above: tuple[object, ...] = ()
) -> object:
    """Return the JSON that describes `node`, and append its arrays to `arrays`."""
    if type(node) in PLAIN_TYPES or isinstance(node, enum.Enum):
        return plain_form(node)
    if is_array(node):
        arrays.append((name, node))
        return {"array": len(arrays) - 1}
    if isinstance(node, Env | Config):
        config = node.config if isinstance(node, Env) else node
        return {"left_out": type(node).__name__, "config": config.to_dict()}
    if len(above) > MAX_NESTING or any(node is parent for parent in above):
        raise CheckpointError(
            f"{name:.80} holds itself, or is nested more than {MAX_NESTING} deep. Flatten it."
        )
    if branches.is_code(node):
        return {"left_out": type(node).__name__, "name": plain_form(node)}
    if isinstance(node, State):
        node = updated(node, **{field: bare(value) for field, value in vars(node).items()})
    if (branch := branches.branch_of(node)) is None:
        raise CheckpointError(
            f"{name} is a {type(node).__name__}, which cannot be saved. {_WHAT_FITS}"
        )
    for key in branch.children:
        if not isinstance(key, str | int):
            raise CheckpointError(f"{name} has the key {key!r:.80}. Use text or integers.")
    parts = [
        [k, outline(v, f"{name}.{k}", arrays, (*above, node))] for k, v in branch.children.items()
    ]
    if type(node) is list or type(node) is tuple:
        return {type(node).__name__: [part for _, part in parts]}
    static = static_values(branch)
    return {"items": parts} | ({"static": static} if static else {})


def plain_form(leaf: object) -> object:
    """Return a plain value as it is, an Enum's value or else its name, and the name of code."""
    if type(leaf) in PLAIN_TYPES:
        return leaf
    if isinstance(leaf, enum.Enum):
        return leaf.value if type(leaf.value) in PLAIN_TYPES else leaf.name
    return str(
        leaf if isinstance(leaf, np.dtype) else getattr(leaf, "__name__", type(leaf).__name__)
    )


def static_values(branch: Branch) -> dict[str, object]:
    """Return a pytree's plain static fields, so that a template can be compared with them."""
    return {
        field: plain_form(value)
        for field, value in branch.static.items()
        if type(value) in PLAIN_TYPES or isinstance(value, enum.Enum)
    }

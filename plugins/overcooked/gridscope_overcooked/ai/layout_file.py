"""Read Overcooked-AI's `.layout` files. They are Python or JSON dicts, parsed but never run."""

import ast
import dataclasses
import math
import re
import warnings
from collections.abc import Mapping
from typing import Any

import gridscope as gs

from gridscope_overcooked.ai.options import FILE_KEYS, LONGEST_ORDER_LIST, OLD_FILE_KEY

_MAX_NESTING = 32
# As `json.dump` and `repr` write them.
_WORDS = {"null": None, "true": True, "false": False, "Infinity": math.inf, "inf": math.inf}


def parse_layout_file(text: str, name: str) -> gs.Layout | None:
    """Return the grid, with the options that the file sets. For a plain map, return None."""
    code = "\n".join(line for line in text.splitlines() if not line.lstrip().startswith("#"))
    if not code.lstrip().startswith("{"):
        return None
    tree = _parse(re.sub(r"\r\n?", "\n", text), name)
    if not isinstance(tree, ast.Dict):
        raise gs.LayoutError(f"{name} must be one dict, with the key 'grid'.")
    entries = _value(tree, name, 0)
    layout = _from_keys(entries, name)
    if not isinstance(grid := entries["grid"], str):
        return layout
    node = tree.values[list(entries).index("grid")]
    # The parser saw one more line than the file has.
    line = node.lineno - 1 + grid[: len(grid) - len(grid.lstrip())].count("\n")
    last = grid.rstrip().rpartition("\n")[2]
    origin = line, 1 + len(last) - len(last.lstrip())
    return dataclasses.replace(layout, origin=origin)


def convert_dict(source: object, name: str) -> gs.Layout | None:
    """Read the dict that a file would hold. Return None for all else."""
    return _from_keys(source, name) if isinstance(source, Mapping) else None


def _from_keys(entries: Mapping[str, object], name: str) -> gs.Layout:
    if isinstance(rows := entries.get("grid"), str):
        rows = [row.strip() for row in rows.strip().split("\n")]
    if not isinstance(rows, list | tuple):
        raise gs.LayoutError(
            f"{name} needs the key 'grid', with the map as text or a list of rows."
        )
    defaults = {key: entries[key] for key in FILE_KEYS if key in entries}
    if "start_order_list" in entries and "start_all_orders" not in entries:
        defaults[OLD_FILE_KEY] = entries["start_order_list"]
    return gs.Layout(name, rows, defaults=defaults)


def _parse(text: str, name: str) -> ast.expr:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            # The brackets let the dict be indented.
            return ast.parse(f"(\n{text}\n)", mode="eval").body
    except SyntaxError as error:
        where = f"{name}:{max(1, (error.lineno or 2) - 1)}:{error.offset or 1}"
        raise gs.LayoutError(f"{where}: {error.msg}. The file must be one Python dict.") from error
    except (ValueError, RecursionError, MemoryError) as error:
        raise gs.LayoutError(f"{name} cannot be read as a Python dict: {error}") from error


def _value(node: ast.expr, name: str, depth: int) -> Any:
    def fault(problem: str) -> gs.LayoutError:
        return gs.LayoutError(f"{name}:{node.lineno - 1}:{node.col_offset + 1}: {problem}")

    if depth > _MAX_NESTING:
        raise fault(f"this is nested more than {_MAX_NESTING} deep. Flatten it.")
    match node:
        case ast.Constant(value=None | bool() | int() | float() | str() as value):
            return value
        case ast.Name(id=word) if word in _WORDS:
            return _WORDS[word]
        case ast.BinOp(ast.List([ast.Constant(str(soup))]), ast.Mult(), ast.Constant(int(count))):
            # One past the limit is enough for the option to refuse it.
            return [soup] * max(0, min(count, LONGEST_ORDER_LIST + 1))
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
            return -number
        case ast.Call(func=ast.Name(id="float"), args=[ast.Constant(value="inf")], keywords=[]):
            return math.inf
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_value(item, name, depth + 1) for item in items]
        case ast.Dict(keys=keys, values=values):
            names = [key and _value(key, name, depth + 1) for key in keys]
            if not all(isinstance(key, str) for key in names) or len(set(names)) < len(names):
                raise fault("the keys of a dict must be strings, each used once.")
            return {key: _value(v, name, depth + 1) for key, v in zip(names, values, strict=True)}
    raise fault(
        "this is code, and layout files are never run. Use only numbers, strings, lists, dicts, "
        "True, False, None and float('inf')."
    )

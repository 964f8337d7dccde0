"""How people give actions: a key for each numbered one, or a line with a word for each number."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gridscope.arrays.tree import Array, named_leaves, tree_map
from gridscope.engine.actions import DiscreteActions
from gridscope.engine.env import AnyEnv
from gridscope.errors import StepError, suggest
from gridscope.play.match import key_bindings
from gridscope.play.policies import can_wait


def keymap_of(env: AnyEnv, n_players: int) -> dict[str, tuple[int, int]]:
    """Return `(player, action)` by key. One player has both sides of the keyboard.

    It is empty if the actions are structured, or more than there are keys.
    """
    if not isinstance(env.world.actions, DiscreteActions) or not all(keys := key_bindings(env)):
        return {}
    return {
        key: (side % n_players, action)
        for action, own in enumerate(keys)
        for side, key in enumerate(own)
    }


def keys_help(env: AnyEnv, seats: Sequence[int]) -> str:
    heads = f"agent {seats[0]}", f"agent {seats[1]}" if seats[1:] else "or"
    rows = zip(["", *env.action_names], [heads, *key_bindings(env)], strict=True)
    width = max(map(len, env.action_names)) + 2
    return "\n".join(f"{name:{width}}{first:9}{second}" for name, (first, second) in rows)


def typing_help(env: AnyEnv, seats: Sequence[int]) -> str:
    several = " Separate the agents' actions with `;`." if len(seats) > 1 else ""
    wait = " An empty line waits." if can_wait(env) else ""
    names = ", ".join(_first_names(env))
    return f"Type an action and press Enter: {_form(env)}.{several}{wait}\n" + (
        f"The first word is one of these, or its number from 0: {names}"
        if names
        else f"The action space is {env.action_space}."
    )


def _first_names(env: AnyEnv) -> tuple[str, ...]:
    """Return the action names, if they are the names of an action's first number."""
    space: Any = env.action_space
    while parts := getattr(space, "spaces", None):
        space = parts[min(parts)] if isinstance(parts, dict) else parts[0]
    names = env.action_names
    is_named = env.world.actions.part_sizes or np.array_equal(getattr(space, "n", 0), len(names))
    return names if is_named else ()


def parse_actions(env: AnyEnv, seats: Sequence[int], line: str) -> Array:
    """Return the joint action that `line` spells for `seats`. Any that it leaves out are idle."""
    actions = tree_map(np.array, env.world.actions.idle())
    parts = line.split(";")
    if len(parts) > len(seats):
        raise StepError(f"That is {len(parts)} actions, but there can be at most {len(seats)}.")
    for agent, part in zip(seats, parts, strict=False):
        if not part.strip() and can_wait(env):
            continue
        words = iter(part.split())
        try:
            for number, (_, leaf) in enumerate(named_leaves(actions)):
                leaf[agent] = _field(leaf[agent], words, () if number else _first_names(env))
        except StopIteration:
            raise StepError(f"{part.strip()!r:.80} is too short. Type {_form(env)}.") from None
        if next(words, None) is not None:
            raise StepError(f"{part.strip()!r:.80} is too long. Type {_form(env)}.")
    return actions


def _is_mask(field: np.ndarray) -> bool:
    return field.dtype == bool and field.ndim > 0


def _form(env: AnyEnv) -> str:
    words = []
    for name, leaf in named_leaves(env.world.actions.idle()):
        field, word = np.asarray(leaf)[0], (name or "action").upper()
        if _is_mask(field):
            cell = {1: "INDEX", 2: "ROW,COLUMN"}.get(field.ndim, "INDEX,INDEX,...")
            word = f"{cell} ... (the cells of {name or 'the mask'})"
        elif field.ndim:
            word = f"{word} ({field.size} numbers)"
        words.append(word)
    return " ".join(words)


def _field(like: np.ndarray, words: Iterator[str], names: tuple[str, ...]) -> np.ndarray:
    if not _is_mask(like):
        values = [_number(next(words), like.dtype, () if n else names) for n in range(like.size)]
        return np.array(values).reshape(like.shape)
    mask = np.zeros_like(like)
    for word in words:
        cell = [_number(part, np.dtype(np.int32), ()) for part in word.split(",")]
        if len(cell) != mask.ndim or not all(
            0 <= i < n for i, n in zip(cell, mask.shape, strict=True)
        ):
            raise StepError(f"{word!r:.80} is not a cell of a mask of shape {mask.shape}.")
        mask[tuple(cell)] = True
    return mask


def _number(word: str, dtype: np.dtype[Any], names: tuple[str, ...]) -> Any:
    if word in names:
        return names.index(word)
    try:
        return dtype.type(float(word) if dtype.kind == "f" else int(word))
    except (ValueError, OverflowError):
        if names:
            raise StepError(f"There is no action {word!r:.80}. {suggest(word, names)}") from None
        raise StepError(f"{word!r:.80} is not a number of type {dtype}.") from None

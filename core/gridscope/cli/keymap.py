"""Give each numbered action a key, for one player or two."""

from collections.abc import Sequence
from typing import NamedTuple

from gridscope.engine.actions import DiscreteActions
from gridscope.engine.env import AnyEnv


class _Hand(NamedTuple):
    """One side of the keyboard. `others` go to the remaining actions, in order."""

    up: str
    down: str
    left: str
    right: str
    use: str
    idle: str
    others: str


_HANDS = (
    _Hand("w", "s", "a", "d", "space", "x", "efcvz12345"),
    _Hand("up", "down", "left", "right", "enter", ".", "/,mnl67890"),
)
_ROLES = {
    "up": "up",
    "down": "down",
    "left": "left",
    "right": "right",
    "forward": "up",
    "rotate_left": "left",
    "rotate_right": "right",
}


class Keymap:
    """With one player, both sides of the keyboard move the same agent.

    Attributes:
        bindings: `(player, action)` for each key's name.
    """

    def __init__(self, keys: list[list[str]], names: tuple[str, ...], n_players: int) -> None:
        self.n_players = n_players
        self.bindings = {
            key: (hand % n_players, action)
            for hand, own in enumerate(keys)
            for action, key in enumerate(own)
        }
        self._keys, self._names = keys, names

    @classmethod
    def of(cls, env: AnyEnv, n_players: int) -> "Keymap | None":
        """Return None if the actions are structured, or more than there are keys."""
        actions = env.world.actions
        if not isinstance(actions, DiscreteActions):
            return None
        keys = [_keys_of(hand, actions) for hand in _HANDS]
        return cls(keys, actions.names, n_players) if all(all(own) for own in keys) else None

    def help(self, seats: Sequence[int]) -> str:
        heads = ("", f"agent {seats[0]}", f"agent {seats[-1]}" if self.n_players == 2 else "or")
        rows = [heads, *zip(self._names, *self._keys, strict=True)]
        width = max(map(len, self._names)) + 2
        return "\n".join(f"{name:{width}}{first:9}{second}" for name, first, second in rows)


def _keys_of(hand: _Hand, actions: DiscreteActions) -> list[str]:
    roles = {**_ROLES, actions.action_set.use or "": "use", actions.action_set.idle: "idle"}
    free, others = hand._asdict(), iter(hand.others)
    return [free.pop(roles.get(name, ""), None) or next(others, "") for name in actions.names]

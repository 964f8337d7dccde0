"""Which keys take which actions, wherever people play."""

from typing import NamedTuple

from gridscope.engine.env import AnyEnv
from gridscope.errors import ConfigError
from gridscope.play.policies import require_env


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
    "backward": "down",
    "rotate_left": "left",
    "rotate_right": "right",
}


def key_bindings(env: AnyEnv) -> list[tuple[str, ...]]:
    """Return the keys that `gridscope play` gives each named action, as far as keys go round.

    A key is a character, or one of "up", "down", "left", "right", "space" and "enter".
    """
    require_env(env, "gs.key_bindings")
    if not hasattr(env.world.actions, "action_set"):
        raise ConfigError(f"The actions of {env!r} are structured, so they have no keys.")
    hands = [_keys_of(hand, env) for hand in _HANDS]
    return [tuple(filter(None, keys)) for keys in zip(*hands, strict=True)]


def _keys_of(hand: _Hand, env: AnyEnv) -> list[str]:
    actions, moves = env.world.actions, getattr(env.definition, "moves", {})
    roles = _ROLES | {name: _ROLES.get(move, "") for name, move in moves.items()}
    roles |= {actions.action_set.use or "": "use", actions.action_set.idle: "idle"}
    free, others = hand._asdict(), iter(hand.others)
    return [free.pop(roles.get(name, ""), None) or next(others, "") for name in actions.names]

"""`gridscope play`."""

import time
from collections import deque
from contextlib import ExitStack
from typing import Annotated

import numpy as np
import typer

from gridscope.cli.game import Game
from gridscope.cli.keymap import Keymap
from gridscope.cli.legend import legend_of
from gridscope.cli.output import count, say
from gridscope.cli.settings import EnvId, LayoutFile, Seed, Settings, id_of, make_env
from gridscope.cli.terminal import Terminal
from gridscope.cli.typed import parse_actions, typing_help
from gridscope.errors import ConfigError, StepError
from gridscope.viewing.window import Window

_POLL_SECONDS = 0.02
_QUIT, _RESTART = ("q", "escape", "quit"), ("r", "restart")
# A held key repeats faster than the world steps, and its repeats should not pile up.
_QUEUED_PRESSES = 2


def play(
    id: EnvId,
    players: Annotated[
        int | None,
        typer.Option(
            min=1, max=2, metavar="N", help="1 or 2. By default 2, if there are two agents."
        ),
    ] = None,
    window: Annotated[
        bool, typer.Option("--window", help="Open a window too. It needs the `window` extra.")
    ] = False,
    fps: Annotated[
        int,
        typer.Option(
            min=0, max=60, metavar="N", help="Steps a second, or 0 for a step at each key press."
        ),
    ] = 0,
    typed: Annotated[
        bool, typer.Option("--typed", help="Type each action, as structured actions always are.")
    ] = False,
    seed: Seed = 0,
    layout: LayoutFile = None,
    settings: Settings = None,
) -> None:
    """Play by keyboard, alone or with a friend. Other agents stand still."""
    env = make_env(id, layout, settings)
    if players and players > env.n_agents:
        raise ConfigError(f"{id_of(env)} has only one agent. Leave out --players.")
    keymap = None if typed else Keymap.of(env, players or min(2, env.n_agents))
    if fps and keymap is None:
        raise ConfigError("Typed actions are taken one at a time. Leave out --fps.")
    game, terminal = Game(env, seed), Terminal()
    with ExitStack() as cleanup:
        picture = Window(id_of(env), env.render(game.state)) if window else None
        if picture:
            cleanup.callback(picture.close)
        screens = _Screens(game, terminal, picture)
        if keymap is None:
            _play_typed(game, screens)
        else:
            cleanup.enter_context(terminal.taking_keys())
            _play_keys(game, screens, keymap, fps)
    if keymap is not None:
        say(game.text())
    say(f"Stopped after {count(int(game.state.time), 'step')}.")


class _Screens:
    """The terminal, and perhaps a window. Both show the game, and both take keys."""

    def __init__(self, game: Game, terminal: Terminal, window: Window | None) -> None:
        self._game, self.terminal, self._window = game, terminal, window

    def is_open(self) -> bool:
        return self._window.is_open if self._window else not self.terminal.has_ended

    def window_keys(self) -> list[str]:
        return self._window.keys() if self._window else []

    def draw(self, footer: str = "") -> None:
        game = self._game
        self.terminal.draw(f"{game.text()}\n\n{footer}".rstrip())
        if self._window:
            self._window.show(game.env.render(game.state), f"{id_of(game.env)}: {game.score()}")


def _play_keys(game: Game, screens: _Screens, keymap: Keymap, fps: int) -> None:
    legend = legend_of(game.env, only_in_layouts=True)
    footer = f"{legend}\n\n{keymap.help()}\nr restarts, q quits".lstrip("\n")
    queues: list[deque[int]] = [deque(maxlen=_QUEUED_PRESSES) for _ in range(keymap.n_players)]

    def step() -> None:
        actions = np.array(game.env.world.actions.idle())
        for agent, queue in enumerate(queues):
            if queue:
                actions[agent] = queue.popleft()
        game.step(actions)

    screens.draw(footer)
    next_step = time.monotonic() + 1 / (fps or 1)
    while screens.is_open():
        before = game.state
        for key in screens.terminal.keys(_POLL_SECONDS / 2) + screens.window_keys():
            if key in _QUIT:
                return
            if key in _RESTART:
                game.restart()
            elif key in keymap.bindings:
                agent, action = keymap.bindings[key]
                queues[agent].append(action)
                if not fps:
                    step()
        if fps and time.monotonic() >= next_step:
            next_step = max(next_step + 1 / fps, time.monotonic())
            step()
        if game.state is not before:
            screens.draw(footer)


def _play_typed(game: Game, screens: _Screens) -> None:
    footer = f"{typing_help(game.env)}\n? repeats this, r restarts, q quits"
    screens.draw(footer)
    while screens.is_open() and not set(screens.window_keys()) & set(_QUIT):
        for line in map(str.strip, screens.terminal.lines(_POLL_SECONDS)):
            command = None if line in game.env.action_names else line
            if command in _QUIT:
                return
            try:
                if command in _RESTART:
                    game.restart()
                elif command != "?":
                    game.step(parse_actions(game.env, line))
            except StepError as error:
                say(error, "red")
            else:
                screens.draw(footer if command == "?" else "")

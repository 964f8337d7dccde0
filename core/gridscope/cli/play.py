"""`gridscope play`."""

import itertools
import time
from collections import deque
from contextlib import ExitStack
from typing import Annotated

import numpy as np
import typer

from gridscope.backends.executor import counted
from gridscope.cli.arguments import (
    EnvId,
    LayoutFile,
    RecordFile,
    SeedNumber,
    SettingList,
    id_of,
    imported,
    make_env,
)
from gridscope.cli.controls import keymap_of, keys_help, parse_actions, typing_help
from gridscope.cli.show import legend_of
from gridscope.cli.terminal import Terminal, amounts, say
from gridscope.engine.env import AnyEnv
from gridscope.engine.files import interruptible
from gridscope.errors import ConfigError, StepError
from gridscope.files.recording import recording_to
from gridscope.play.match import Match
from gridscope.play.team import Team
from gridscope.viewing.viewer import Window

_POLL_SECONDS = 0.02
_QUIT, _RESTART = ("q", "escape", "quit"), ("r", "restart")
# A held key repeats faster than the world steps, and its repeats should not pile up.
_QUEUED_PRESSES = 2


def play(
    id: EnvId,
    players: Annotated[
        int | None,
        typer.Option(min=1, max=2, metavar="N", help="1 or 2. By default 2, or 1 beside a policy."),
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
    seed: SeedNumber = 0,
    layout: LayoutFile = None,
    settings: SettingList = None,
    partners: Annotated[
        list[str] | None,
        typer.Option(
            "--with",
            metavar="POLICY",
            help="A policy for the other agents: one for them all, or one for each.",
        ),
    ] = None,
    seat: Annotated[int, typer.Option(min=0, metavar="N", help="The first player's agent.")] = 0,
    record: RecordFile = None,
) -> None:
    """Play by keyboard: alone, with a friend, or beside a policy."""
    env = make_env(id, layout, settings)
    if players and players > env.n_agents:
        raise ConfigError(f"{id_of(env)} has only one agent. Leave out --players.")
    if seat >= env.n_agents:
        raise ConfigError(f"There is no agent {seat}. --seat can be 0 to {env.n_agents - 1}.")
    players = players or (1 if partners else min(2, env.n_agents))
    keymap = {} if typed else keymap_of(env, players)
    if fps and not keymap:
        raise ConfigError("Typed actions are taken one at a time. Leave out --fps.")
    # One line of typing can move every agent.
    n_seats = players if keymap or partners else env.n_agents
    seats = tuple((seat + player) % env.n_agents for player in range(n_seats))
    team = _team_beside(env, seats, partners or [])
    game, terminal = Match(team, seats, seed), Terminal()
    with (
        recording_to(record, env, game.players, seed, ends_by_interrupt=True) as tape,
        interruptible() as hold,
        ExitStack() as cleanup,
    ):
        if tape is not None:
            cleanup.callback(lambda: tape.extend(game.episodes()))
        picture = Window(id_of(env), env.render(game.state)) if window else None
        if picture:
            cleanup.callback(picture.close)
        screens = _Screens(game, terminal, picture)
        if keymap:
            cleanup.enter_context(terminal.taking_keys())
        cleanup.callback(hold)
        if keymap:
            _play_keys(game, screens, keymap, fps)
        else:
            _play_typed(game, screens)
    if keymap:
        say(_text(game))
    say(f"Stopped after {counted(int(game.state.time), 'step')}.")
    if record is not None:
        say(f"Saved {record}" if tape else f"Nothing was played, so {record} was not written.")


def _team_beside(env: AnyEnv, seats: tuple[int, ...], policies: list[str]) -> Team:
    others = [agent for agent in range(env.n_agents) if agent not in seats]
    if policies and not others:
        raise ConfigError(f"People have every seat of {id_of(env)}. Leave out --with.")
    if len(policies) not in (0, 1, len(others)):
        raise ConfigError(
            f"--with gives {len(policies)} policies for {counted(len(others), 'other agent')}. "
            "Give one for them all, or one for each."
        )
    return Team(env, dict(zip(others, itertools.cycle(imported(env, policies)))))


def _score(game: Match) -> str:
    score = f"reward {amounts(game.rewards)}, return {amounts(game.returns)}"
    return f"{score}. The episode is over: r starts another." if game.is_over else score


def _text(game: Match) -> str:
    return f"{game.env.render(game.state, 'ansi')}\n{_score(game)}"


class _Screens:
    """The terminal, and perhaps a window. Both show the game, and both take keys."""

    def __init__(self, game: Match, terminal: Terminal, window: Window | None) -> None:
        self._game, self.terminal, self._window = game, terminal, window

    def is_open(self) -> bool:
        return self._window.is_open if self._window else not self.terminal.has_ended

    def window_keys(self) -> list[str]:
        return self._window.keys() if self._window else []

    def draw(self, footer: str = "") -> None:
        game = self._game
        self.terminal.draw(f"{_text(game)}\n\n{footer}".rstrip())
        if self._window:
            self._window.show(game.env.render(game.state), f"{id_of(game.env)}: {_score(game)}")


def _play_keys(
    game: Match, screens: _Screens, keymap: dict[str, tuple[int, int]], fps: int
) -> None:
    legend = legend_of(game.env, only_in_layouts=True)
    footer = f"{legend}\n\n{keys_help(game.env, game.seats)}\nr restarts, q quits".lstrip("\n")
    queues: list[deque[int]] = [deque(maxlen=_QUEUED_PRESSES) for _ in game.seats]

    def step() -> None:
        actions = np.array(game.env.world.actions.idle())
        for agent, queue in zip(game.seats, queues, strict=True):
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
            elif key in keymap:
                player, action = keymap[key]
                queues[player].append(action)
                if not fps:
                    step()
        if fps and time.monotonic() >= next_step:
            next_step = max(next_step + 1 / fps, time.monotonic())
            step()
        if game.state is not before:
            screens.draw(footer)


def _play_typed(game: Match, screens: _Screens) -> None:
    footer = f"{typing_help(game.env, game.seats)}\n? repeats this, r restarts, q quits"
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
                    game.step(parse_actions(game.env, game.seats, line))
            except StepError as error:
                say(error, "red")
            else:
                screens.draw(footer if command == "?" else "")

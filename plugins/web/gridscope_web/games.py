"""Games in play, and the waiting room from which they start."""

import asyncio
import collections
import dataclasses
import logging
import random
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np

from gridscope_web import limits
from gridscope_web.results import Folder
from gridscope_web.stage import Stage
from gridscope_web.visitors import Gone, Message, Visitor, whole_number

COUNTDOWN_SECONDS = 3.0
LATE_SECONDS = 0.05
# Further behind than this, a game gives up the lost time rather than rushing through steps.
_CATCH_UP_SECONDS = 0.25
# A held key repeats faster than the world steps, and its repeats should not pile up.
_QUEUED_PRESSES = 2

log = logging.getLogger("gridscope_web")


class Outcome(NamedTuple):
    """How a game went for one person. The fields are columns of a study's table."""

    status: str
    waited_seconds: float
    seat: int | None = None
    score: float | None = None
    team_score: float | None = None
    steps: int = 0
    started: str = ""
    seconds: float = 0
    paused_seconds: float = 0
    late_steps: int = 0
    key_presses: int = 0
    recording: str = ""


@dataclasses.dataclass(eq=False)
class _Ticket:
    """A place in the waiting room, and then in a game."""

    visitor: Visitor
    wish: int | None
    heading: Message
    since: float
    called: "asyncio.Future[Game | None]"
    seat: int | None = None
    n_presses: int = 0
    has_left: bool = False
    presses: collections.deque[int] = dataclasses.field(
        default_factory=lambda: collections.deque(maxlen=_QUEUED_PRESSES)
    )


class Game:
    """It steps on a timer, or at each key, and stands still while anyone is not connected."""

    def __init__(self, stage: Stage, tickets: list[_Ticket]) -> None:
        self._stage, self._tickets = stage, {ticket.visitor: ticket for ticket in tickets}
        self._loop = asyncio.get_running_loop()
        self.ended: asyncio.Future[str] = self._loop.create_future()
        self.saved: asyncio.Task[str]
        self.match: Any = None
        self._timer: asyncio.TimerHandle | None = None
        self._paused_at: float | None = None
        idle = np.array(stage.env.world.actions.idle())
        # What each agent does without a key. The further parts of an action stay as they are set.
        self._standing, self._shape = idle.reshape(len(idle), -1), idle.shape
        self._started, self._began = datetime.now(UTC), self._loop.time()
        self._seconds = self._paused = self._due = 0.0
        self._n_late = 0
        for visitor in self._tickets:
            visitor.seat = self
        self._guarded(self._begin)

    def hear(self, visitor: Visitor, message: Message) -> None:
        ticket = self._tickets[visitor]
        if message.get("type") == "leave":
            ticket.has_left = True
            self.end("left")
        if ticket.seat is None:
            return
        parts = self._stage.parts
        if (part := whole_number(message.get("part"), len(parts))) is not None:
            value = whole_number(message.get("value"), parts[part][1])
            self._standing[ticket.seat, 1 + part] = value or 0
        action = whole_number(message.get("action"), len(self._stage.env.action_names))
        if action is not None and self._paused_at is None and not self.ended.done():
            ticket.presses.append(action)
            ticket.n_presses += 1
            if not self._stage.fps:
                self._guarded(self._step)

    def notice(self, visitor: Visitor) -> None:
        if self.ended.done():
            return
        if visitor.is_gone:
            for each, ticket in self._tickets.items():
                ticket.has_left = not each.wake
            self.end("left")
        elif not all(each.wake for each in self._tickets):
            self._paused_at = self._paused_at or self._loop.time()
            self._stop_timer()
            self._announce(paused=True)
        elif self._paused_at is not None:
            self._paused += self._loop.time() - self._paused_at
            self._paused_at = None
            self._resume(COUNTDOWN_SECONDS / 3)
        else:
            self._announce()

    def end(self, status: str) -> None:
        if not self.ended.done():
            self._stop_timer()
            now = self._loop.time()
            self._seconds = now - self._began
            self._paused += now - (self._paused_at or now)
            self.ended.set_result(status)

    def outcome(self, ticket: _Ticket) -> Outcome:
        status, match = self.ended.result(), self.match
        is_scored = match is not None and ticket.seat is not None
        return Outcome(
            "partner_left" if status == "left" and not ticket.has_left else status,
            round(self._began - ticket.since, 3),
            ticket.seat,
            float(match.returns[ticket.seat]) if is_scored else None,
            float(match.returns.sum()) if is_scored else None,
            int(match.state.time) if match else 0,
            self._started.isoformat(timespec="seconds"),
            round(self._seconds, 3),
            round(self._paused, 3),
            self._n_late,
            ticket.n_presses,
            self.saved.result(),
        )

    def _begin(self) -> None:
        seats = [ticket.seat for ticket in self._tickets.values() if ticket.seat is not None]
        self.match = self._stage.match(seats)
        self._resume(COUNTDOWN_SECONDS * bool(seats))
        self._draw()

    def _resume(self, countdown: float) -> None:
        fps = self._stage.fps
        for ticket in self._tickets.values():
            ticket.presses.clear()
        self._announce(countdown=countdown * bool(fps))
        self._due = self._loop.time() + countdown
        self._set_timer()

    def _announce(self, **facts: Any) -> None:
        for visitor, ticket in self._tickets.items():
            own = {"seat": ticket.seat, "values": self._standing[ticket.seat or 0, 1:].tolist()}
            visitor.show("game", **own, **ticket.heading, **self._stage.facts(ticket.seat), **facts)

    def _set_timer(self) -> None:
        self._stop_timer()
        if fps := self._stage.fps:
            self._due += 1 / fps
            self._timer = self._loop.call_at(self._due, self._guarded, self._step)
        else:
            self._timer = self._loop.call_later(limits.IDLE_SECONDS, self.end, "idle")

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _step(self) -> None:
        if self._stage.fps:
            lateness = self._loop.time() - self._due
            self._n_late += lateness > LATE_SECONDS
            self._due += lateness * (lateness > _CATCH_UP_SECONDS)
        actions = self._standing.copy()
        for ticket in self._tickets.values():
            if ticket.presses:
                actions[ticket.seat, 0] = ticket.presses.popleft()
        self.match.step(actions.reshape(self._shape))
        self._draw()
        if self.match.is_over:
            self.end("finished")
        else:
            self._set_timer()

    def _draw(self) -> None:
        match, stage = self.match, self._stage
        for visitor, ticket in self._tickets.items():
            seen = match.state, ticket.seat, match.returns
            visitor.see(stage.camera.frame(*seen, see_all=stage.see_all))

    def _guarded(self, work: Any) -> None:
        # Rules, policies and sprites are anyone's code. The cause may name a policy, so only the
        # log has it.
        try:
            work()
        except Exception:
            log.exception("A game has failed, and is ended.")
            self.end("failed")


class Arena:
    """All the games of a server. People wait here for each other, or for room."""

    def __init__(self, max_games: int, patience: float, folder: Folder | None) -> None:
        self.max_games, self.patience, self.folder = max_games, patience, folder
        self._games: set[Game] = set()
        self._waiting: dict[Visitor, tuple[Stage, str, _Ticket]] = {}
        self._is_closed = False

    async def play(
        self,
        visitor: Visitor,
        stage: Stage,
        heading: Message,
        *,
        name: str,
        wish: int | None = None,
        longest_wait: float | None = None,
    ) -> Outcome | None:
        """Return once the game is over and saved, or None if the visitor stops waiting.

        Args:
            heading: what the page says above the game.
            name: how the recording's name begins.
            wish: the seat that the visitor asks for.
            longest_wait: for other people. A wait for room has no limit.
        """
        if self._is_closed or visitor.is_gone:
            raise Gone
        loop = asyncio.get_running_loop()
        ticket = _Ticket(visitor, wish, heading, loop.time(), loop.create_future())
        self._waiting[visitor], visitor.seat, visitor.frame = (stage, name, ticket), self, None
        visitor.show("waiting", **heading, people=stage.people, may_leave=longest_wait is None)
        try:
            self._start_games()
            while not ticket.called.done():
                await asyncio.wait([ticket.called], timeout=longest_wait)
                is_full = len(self._games) >= self.max_games
                if not (ticket.called.done() or is_full or stage.people < 2):
                    return Outcome("no_partner", round(loop.time() - ticket.since, 3))
            if game := ticket.called.result():
                await asyncio.shield(game.saved)
                return game.outcome(ticket)
            return None
        finally:
            self._waiting.pop(visitor, None)
            visitor.seat = None

    def hear(self, visitor: Visitor, message: Message) -> None:
        if message.get("type") == "leave":
            self._dismiss(visitor)

    def notice(self, visitor: Visitor) -> None:
        if visitor.is_gone:
            self._dismiss(visitor)
        self._start_games()

    def close(self) -> None:
        """End every game, and start no more."""
        self._is_closed = True
        for game in self._games:
            game.end("stopped")

    def _dismiss(self, visitor: Visitor) -> None:
        if place := self._waiting.pop(visitor, None):
            place[2].called.set_result(None)

    def _start_games(self) -> None:
        groups: dict[Stage, list[list[_Ticket]]] = collections.defaultdict(list)
        for stage, name, ticket in [*self._waiting.values()]:
            if self._is_closed or len(self._games) >= self.max_games:
                return
            if not ticket.visitor.wake:
                continue
            fitting = (
                group
                for group in groups[stage]
                if ticket.wish is None or all(other.wish != ticket.wish for other in group)
            )
            if (group := next(fitting, None)) is None:
                groups[stage].append(group := [])
            group.append(ticket)
            if len(group) >= stage.people:
                groups[stage].remove(group)
                self._start(stage, name, group)

    def _start(self, stage: Stage, name: str, tickets: list[_Ticket]) -> None:
        free = [seat for seat in stage.seats if all(seat != each.wish for each in tickets)]
        random.SystemRandom().shuffle(free)
        for ticket in tickets:
            del self._waiting[ticket.visitor]
            if stage.people:
                ticket.seat = free.pop() if ticket.wish is None else ticket.wish
        self._games.add(game := Game(stage, tickets))
        game.saved = asyncio.create_task(self._finish(game, name))
        for ticket in tickets:
            ticket.called.set_result(game)

    async def _finish(self, game: Game, name: str) -> str:
        await game.ended
        try:
            recording = self.folder and game.match and game.match.recording()
            return await self.folder.save(recording, name) if self.folder and recording else ""
        finally:
            self._games.remove(game)
            self._start_games()

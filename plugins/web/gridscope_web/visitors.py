"""A person at a browser, who outlasts a connection."""

import asyncio
from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

from gridscope_web.frames import Frame

Message: TypeAlias = dict[str, Any]


class Gone(Exception):
    """The visitor has not come back, or the server is stopping."""


class Refused(Exception):
    """Its text is shown to the visitor, who is then sent away."""


class Seat(Protocol):
    """A place in a game or a waiting room."""

    def hear(self, visitor: "Visitor", message: Message) -> None: ...

    def notice(self, visitor: "Visitor") -> None:
        """The visitor has connected, lost the connection, or gone."""


class Programme(Protocol):
    """What the server offers.

    Attributes:
        link: what follows the server's address in a link to it, if visitors need an id.
    """

    link: str

    def identify(self, query: dict[str, str]) -> str:
        """Return the id that a link gives, or "" if none is needed."""

    async def guide(self, visitor: "Visitor") -> None:
        """Take the visitor from page to page."""


class Visitor:
    """It holds only the latest page and frame, so nothing piles up for a slow browser.

    Attributes:
        secret: a digest of what only this browser knows.
        wake: tells the present connection, if there is one, to send what is new.
    """

    def __init__(self, id: str, secret: str) -> None:
        self.id, self.secret, self.is_gone = id, secret, False
        self.page: Message | None = None
        self.frame: Frame | None = None
        self.seat: Seat | None = None
        self.wake: Callable[[], None] | None = None
        self._number = 0
        self._reply: asyncio.Future[Message] | None = None

    def show(self, name: str, **facts: Any) -> None:
        self._number += 1
        self.page = {"type": "page", "name": name, "number": self._number, **facts}
        if self.wake:
            self.wake()

    def see(self, frame: Frame) -> None:
        self.frame = frame
        if self.wake:
            self.wake()

    async def ask(self, name: str, **facts: Any) -> Message:
        """Show a page, and wait for its button."""
        self.show(name, **facts)
        return await self.reply()

    async def reply(self) -> Message:
        if self.is_gone:
            raise Gone
        self._reply = asyncio.get_running_loop().create_future()
        return await self._reply

    def hear(self, message: Message) -> None:
        if self.seat:
            self.seat.hear(self, message)
        # The number keeps a double click from answering the next page too.
        elif message.get("page") == self._number and self._reply and not self._reply.done():
            self._reply.set_result(message)

    def connect(self, wake: Callable[[], None] | None) -> None:
        self.wake, self.is_gone = wake, self.is_gone and wake is None
        if self.seat:
            self.seat.notice(self)

    def give_up(self) -> None:
        self.is_gone = True
        if self.seat:
            self.seat.notice(self)
        elif self._reply and not self._reply.done():
            self._reply.set_exception(Gone())


def whole_number(value: object, below: int) -> int | None:
    """Return what a browser sent if it is an integer from 0 up to `below`."""
    return value if type(value) is int and 0 <= value < below else None

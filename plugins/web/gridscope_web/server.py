"""The page, the WebSocket behind it, and who may connect."""

import asyncio
import contextlib
import gc
import hashlib
import ipaddress
import json
import logging
import re
import signal
import socket
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import gridscope as gs
import uvicorn
from starlette.applications import Starlette
from starlette.requests import HTTPConnection, Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route, WebSocketRoute
from starlette.websockets import WebSocket, WebSocketDisconnect

from gridscope_web import limits
from gridscope_web.frames import Sheet
from gridscope_web.games import Arena
from gridscope_web.visitors import Gone, Message, Programme, Refused, Visitor

_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
_PING_SECONDS = 5.0
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode

log = logging.getLogger("gridscope_web")


class Site:
    """An ASGI app, and the visitors that it knows.

    Args:
        url: the address that people use, if it is not the server's own.
    """

    def __init__(self, programme: Programme, arena: Arena, url: str | None = None) -> None:
        self._programme, self._arena = programme, arena
        self._origin = url and _origin_of(url)
        self._visitors: dict[tuple[str, str], Visitor] = {}
        self._guides: set[asyncio.Task[None]] = set()
        self._timers: dict[Visitor, asyncio.TimerHandle] = {}
        self._most, self._n_open = limits.BROWSERS_PER_GAME * arena.max_games, 0
        self._is_closing = False
        self._files = {
            f"/{file.name}".removesuffix("index.html"): (file.read_bytes(), _TYPES[file.suffix])
            for file in Path(__file__).with_name("static").iterdir()
            if file.suffix in _TYPES
        }
        if programme.link:
            page, kind = self._files["/"]
            self._files["/"] = page.replace(b"<body>", b'<body data-remember="yes">'), kind
        pages = [Route(path, self._file) for path in self._files]
        self.app = Starlette(routes=[*pages, WebSocketRoute("/play", self._socket)])

    async def close(self) -> None:
        """End every game, and return once all is saved."""
        self._is_closing = True
        self._arena.close()
        if self._arena.folder:
            self._arena.folder.is_closing = True
        for visitor in [*self._visitors.values()]:
            visitor.give_up()
        await asyncio.gather(*self._guides)

    def _is_ours(self, request: HTTPConnection) -> bool:
        """Another site's page gives its own origin, or has pointed its own name at this server."""
        host, origin = request.headers.get("host", "").lower(), request.headers.get("origin")
        if _is_an_address(host):
            return origin in (None, self._origin, f"http://{host}")
        is_public = self._origin and host.partition(":")[0] == urlsplit(self._origin).hostname
        return bool(is_public) and origin in (None, self._origin)

    async def _file(self, request: Request) -> Response:
        if not self._is_ours(request):
            return PlainTextResponse("To serve under this name, start with --url.", 403)
        content, kind = self._files[request.scope["path"]]
        return Response(content, headers=_HEADERS, media_type=kind)

    async def _socket(self, socket: WebSocket) -> None:
        if not self._is_ours(socket):
            return await socket.close()
        self._n_open += 1
        try:
            with contextlib.suppress(WebSocketDisconnect, TimeoutError, Gone):
                await socket.accept()
                try:
                    await self._talk(socket)
                except Refused as refusal:
                    page = {"type": "page", "name": "refused", "text": str(refusal)}
                    await socket.send_text(_encode(page))
                await socket.close()
        finally:
            self._n_open -= 1

    async def _talk(self, socket: WebSocket) -> None:
        if self._n_open > self._most:
            raise Refused("The server is full. Try again in a few minutes.")
        visitor = self._visitor(await asyncio.wait_for(_receive(socket), limits.HELLO_SECONDS))
        news, earlier = asyncio.Event(), visitor.wake
        news.set()
        if timer := self._timers.pop(visitor, None):
            timer.cancel()
        visitor.connect(wake := news.set)
        if earlier:
            earlier()
        pongs: list[str] = []

        async def listen() -> None:
            allowance, then = 2.0 * limits.MESSAGES_PER_SECOND, time.monotonic()
            while True:
                message, now = await _receive(socket), time.monotonic()
                earned = (now - then) * limits.MESSAGES_PER_SECOND
                allowance, then = min(allowance + earned, 2 * limits.MESSAGES_PER_SECOND) - 1, now
                if allowance < 0:
                    # The page connects again, so a burst after a stall in the network costs little.
                    return
                if message.get("type") == "ping":
                    pongs[:] = ['{"type":"pong"}']
                    wake()
                elif visitor.wake is wake:
                    visitor.hear(message)

        async def speak() -> None:
            sheet, page, frame = Sheet(), None, None
            while True:
                await news.wait()
                news.clear()
                if visitor.wake is not wake:
                    raise Refused("This game has been opened in another tab. Go on there.")
                if visitor.page is not page and (page := visitor.page):
                    await socket.send_text(_encode(page))
                if visitor.frame is not frame and (frame := visitor.frame):
                    await socket.send_text(_encode(sheet.message(frame)))
                if pongs:
                    await socket.send_text(pongs.pop())
                is_over = self._visitors.get((visitor.id, visitor.secret)) is not visitor
                if is_over and visitor.page is page:
                    return

        tasks = [asyncio.create_task(listen()), asyncio.create_task(speak())]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for error in filter(None, [task.exception() for task in done]):
                raise error
        finally:
            for task in tasks:
                task.cancel()
            if visitor.wake is wake:
                self._lose(visitor)

    def _visitor(self, hello: Message) -> Visitor:
        token, query = hello.get("token"), hello.get("query", "")
        if self._is_closing:
            raise Gone
        if not (isinstance(token, str) and re.fullmatch("[0-9a-f]{32}", token)):
            raise Refused("The first message needs a token of 32 hexadecimal digits.")
        id = self._programme.identify(dict(parse_qsl(query if isinstance(query, str) else "")))
        key = id, hashlib.sha256(token.encode()).hexdigest()
        if key not in self._visitors:
            if len(self._visitors) >= self._most:
                raise Refused("The server is full. Try again in a few minutes.")
            self._visitors[key] = Visitor(*key)
            self._guides.add(task := asyncio.create_task(self._guide(self._visitors[key])))
            task.add_done_callback(self._guides.remove)
        return self._visitors[key]

    async def _guide(self, visitor: Visitor) -> None:
        try:
            await self._programme.guide(visitor)
        except Gone:
            pass
        except Refused as refusal:
            visitor.show("refused", text=str(refusal))
        except Exception:
            log.exception("A visit has failed.")
            visitor.show("refused", text="Something went wrong on the server. Reload to go on.")
        finally:
            del self._visitors[visitor.id, visitor.secret]
            if visitor.wake:
                visitor.wake()

    def _lose(self, visitor: Visitor) -> None:
        """Only a place in a game or a waiting room is worth holding."""

        def give_up() -> None:
            self._timers.pop(visitor, None)
            visitor.give_up()

        visitor.connect(None)
        patience = self._arena.patience if visitor.seat else 0
        self._timers[visitor] = asyncio.get_running_loop().call_later(patience, give_up)


async def _receive(socket: WebSocket) -> Message:
    event = await socket.receive()
    if event["type"] == "websocket.disconnect":
        raise WebSocketDisconnect
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(message := json.loads(event.get("text") or ""), dict):
            return message
    raise Refused("A message must be a JSON object.")


def _is_an_address(host: str) -> bool:
    """Tell whether a Host header is one that no stranger's name server can answer for."""
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or bool(ipaddress.ip_address(name))
    except ValueError:
        return False


def _origin_of(url: str) -> str:
    parts = urlsplit(url.lower())
    usual = {"http": ":80", "https": ":443"}[parts.scheme]
    return f"{parts.scheme}://{parts.netloc.removesuffix(usual)}"


def checked_url(url: str | None) -> str | None:
    if url is not None and not re.fullmatch(
        r"https?://([\w.-]+|\[[\da-f:]+])(:\d+)?(/[^?#]*)?", url
    ):
        raise gs.ConfigError(f"--url must be like https://games.example.org, not {url!r:.80}.")
    return url and url.rstrip("/") + "/"


@contextlib.contextmanager
def listening(host: str, port: int) -> Iterator[socket.socket]:
    """The port is taken before anything is compiled, so that a clash shows at once."""
    if not host.strip():
        raise gs.ConfigError("--host is empty. Give an address, or leave it out for loopback.")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=1024)
    except OSError as error:
        raise gs.ConfigError(
            f"The server cannot listen on port {port} of {host}: {error.strerror}. Choose another "
            "--port or --host."
        ) from None
    # Connections inherit this. Without it a small frame may wait for the last one's receipt.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with listener:
        yield listener


class Server(uvicorn.Server):
    def __init__(self, site: Site) -> None:
        self._site = site
        config = uvicorn.Config(
            site.app,
            loop="asyncio",
            ws="websockets-sansio",
            ws_max_size=limits.MESSAGE_BYTES,
            ws_ping_interval=_PING_SECONDS,
            ws_ping_timeout=2 * _PING_SECONDS,
            ws_per_message_deflate=False,
            lifespan="off",
            # Links hold participants' ids.
            access_log=False,
            log_level="error",
            server_header=False,
            timeout_graceful_shutdown=2,
        )
        super().__init__(config)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await self._site.close()
        await super().shutdown(sockets)

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Every way of being asked to stop, a closed terminal among them, saves first."""
        names = [name for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
        before = {}
        for number in (getattr(signal, name) for name in names):
            is_nohup = number.name == "SIGHUP" and signal.getsignal(number) is signal.SIG_IGN
            if threading.current_thread() is threading.main_thread() and not is_nohup:
                before[number] = signal.signal(number, self.handle_exit)
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)


def run(programme: Programme, arena: Arena, listener: socket.socket, url: str | None) -> None:
    logging.basicConfig(format="%(asctime)s %(message)s")
    host, port = listener.getsockname()[:2]
    own = f"http://{f'[{host}]' if ':' in host else host}:{port}/"
    print(f"Open {url or own}{programme.link}" + f" (served from {own})" * bool(url), flush=True)
    if not ipaddress.ip_address(host).is_loopback:
        print("Anyone who can reach this address can join, and nothing is encrypted.", flush=True)
    if arena.folder:
        print(f"Games are saved in {arena.folder.path}", flush=True)
    # A full collection of all that compiling left would make every game's step late.
    gc.freeze()
    Server(Site(programme, arena, url)).run([listener])

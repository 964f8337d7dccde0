"""Run `gridscope serve` on loopback, and talk to it as a browser does."""

import contextlib
import csv
import json
import queue
import secrets
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import gridscope as gs
from gridscope_web import games, server
from gridscope_web.command import serve
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

SECONDS = 30

STUDY = """\
title = "Café study"
instructions = '''
Cook together.

- Be <b>quick</b>
- Be kind
'''
completion_code = "DONE-42"

[[round]]
env = "overcooked_ai/cramped_room"
partner = "greedy"
seat = 0
steps = 3
fps = 0

[[round]]
env = "foraging"
partner = "random"
seat = 1
steps = 2
fps = 0

[[question]]
name = "fluent"
text = "We worked well together."

[[question]]
name = "notes"
text = "Anything else?"
kind = "text"
"""


@contextlib.contextmanager
def served(env=None, countdown=0.0, **options):
    """Yield the address of the command, which runs in a thread."""
    started = queue.Queue()

    def run(programme, arena, listener, url):
        running = server.Server(server.Site(programme, arena, url))
        started.put((running, listener.getsockname()[1]))
        running.run([listener])

    with (
        mock.patch.object(server, "run", run),
        mock.patch.object(games, "COUNTDOWN_SECONDS", countdown),
        ThreadPoolExecutor(1) as thread,
    ):
        job = thread.submit(serve, env=env, port=0, **{"backend": "numpy"} | options)
        job.add_done_callback(lambda _: started.put(None))
        running, port = started.get() or job.result()
        try:
            yield f"127.0.0.1:{port}"
        finally:
            running.should_exit = True
            job.result(SECONDS)


@contextlib.contextmanager
def process(*arguments):
    """Yield the address of the command, and its process."""
    command = [sys.executable, "-m", "gridscope", "serve", "--port=0", "--backend=numpy"]
    with subprocess.Popen([*command, *map(str, arguments)], stdout=subprocess.PIPE) as child:
        watchdog = threading.Timer(4 * SECONDS, child.kill)
        watchdog.start()
        try:
            yield child.stdout.readline().decode().split("/")[2], child
        finally:
            watchdog.cancel()
            child.kill()


class Player:
    """Attributes: `heard` is every message as text, and `cells` each cell's sprite."""

    def __init__(self, address, query="", token=None):
        self.address, self.query, self.token = address, query, token or secrets.token_hex(16)
        self.heard, self.page, self.frame = [], {}, {}
        self._stack = contextlib.ExitStack()
        self.socket = self._stack.enter_context(connect(f"ws://{address}/play", proxy=None))
        # A server that is full says so at once, and closes.
        with contextlib.suppress(ConnectionClosed):
            self.send(type="hello", token=self.token, query=query)

    def again(self, address=None):
        """Return the same browser, with a new connection."""
        return Player(address or self.address, self.query, self.token)

    def close(self):
        self._stack.close()

    def send(self, **message):
        self.socket.send(json.dumps({"page": self.page.get("number")} | message))

    def read(self):
        self.heard.append(self.socket.recv(SECONDS))
        message = json.loads(self.heard[-1])
        if message["type"] == "page":
            self.page = message
        if message["type"] == "frame":
            if "shape" in message:
                self.shape, self._sheet = message["shape"], {"0": ""}
                self.cells = [""] * (self.shape[0] * self.shape[1])
            self._sheet |= message.get("sprites", {})
            for cell, code in message["cells"]:
                self.cells[cell] = self._sheet[str(code)]
            self.frame = message
        return message

    def until(self, name=None, **facts):
        """Read up to the next page of that name, or else the next frame, that has the facts."""
        while True:
            message = self.read()
            is_kind = message.get("name") == name and message["type"] != "pong"
            if is_kind and all(message.get(key) == value for key, value in facts.items()):
                return message

    def press(self, name, **message):
        """Wait for a page, and press its button."""
        page = self.until(name)
        self.send(**{"type": "start"} | message)
        return page

    def enter(self, name="welcome", **message):
        self.press(name, **message)
        self.until(step=0)
        return self

    def act(self, *names):
        for name in names:
            numbers = {action["name"]: action["number"] for action in self.page["actions"]}
            self.send(type="act", action=numbers[name])
            self.until(step=self.frame["step"] + 1)

    def sync(self):
        """Return once the server has heard all that was sent."""
        self.send(type="ping")
        while self.read()["type"] != "pong":
            pass


def recordings(folder):
    return [gs.load_recording(path, backend="numpy") for path in sorted(folder.glob("*.rec"))]


def table(folder):
    with (folder / "results.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def eventually(read):
    deadline = time.monotonic() + SECONDS
    while not (value := read()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return value

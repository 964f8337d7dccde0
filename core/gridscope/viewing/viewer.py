"""The render mode "human": show states in a notebook, a window or the terminal.

The window also reports key presses. It needs the `window` extra.
"""

import importlib
import os
import re
import sys
import time
from typing import Any

import numpy as np

from gridscope.engine.env import AnyEnv
from gridscope.engine.state import State
from gridscope.errors import ConfigError

# Control characters other than newline and tab, those that reorder text, and lone surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

_UNSEEN_DRIVERS = ("dummy", "offscreen")
_COMFORTABLE_SIDE = 640
_FRAME_SECONDS = 1 / 8


def plain(text: object) -> str:
    """Spell out, as `\\x1b`, each character that a terminal would obey rather than show."""
    return _UNSAFE.sub(lambda match: ascii(match.group())[1:-1], str(text))


class Window:
    """Raises `ConfigError` where no window can be opened."""

    def __init__(self, title: str, picture: np.ndarray) -> None:
        self._pygame = pygame = _import_pygame()
        height, width, _ = picture.shape
        zoom = max(1, round(_COMFORTABLE_SIDE / max(height, width)))
        try:
            _start_display(pygame)
            self._window = pygame.Window(title, (width * zoom, height * zoom), resizable=True)
        except pygame.error as error:
            raise ConfigError(f"No window can be opened: {error}.") from error
        self.is_open = True
        self.show(picture)

    def show(self, picture: np.ndarray, title: str | None = None) -> None:
        if not self.is_open:
            return
        if title is not None:
            self._window.title = title
        pygame, screen = self._pygame, self._window.get_surface()
        height, width, _ = picture.shape
        image = pygame.image.frombytes(picture.tobytes(), (width, height), "RGB")
        place = image.get_rect().fit(screen.get_rect())
        screen.fill("black")
        screen.blit(pygame.transform.smoothscale(image, place.size), place)
        self._window.flip()

    def keys(self) -> list[str]:
        """Return the keys pressed since the last call, and close if the user has asked to."""
        pygame, pressed = self._pygame, []
        if not self.is_open:
            return []
        for event in pygame.event.get():
            if event.type == pygame.KEYDOWN:
                name = pygame.key.name(event.key)
                pressed.append("enter" if name == "return" else name)
            elif event.type == pygame.QUIT:
                self.close()
            elif event.type == pygame.WINDOWCLOSE and self.is_open:
                if event.window in (self._window, None):
                    self.close()
                elif event.window is not None:
                    # All windows share one queue, so leave this for its own.
                    pygame.event.post(event)
        return pressed

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self._window.destroy()


def _import_pygame() -> Any:
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    # SDL would take SIGTERM for a click on the close button, and the program would run on.
    os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")
    try:
        import pygame
        from pygame import Window  # noqa: F401 (pygame-ce has it, and pygame does not)
    except ImportError as error:
        raise ConfigError(
            "A window needs pygame-ce. Install it with `pip install pygame-ce`, or install "
            "gridscope with its `window` extra."
        ) from error
    return pygame


def _start_display(pygame: Any) -> None:
    is_chosen = os.environ.get("SDL_VIDEODRIVER")
    has_server = os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    if is_chosen or has_server or sys.platform != "linux":
        pygame.display.init()
        if is_chosen or pygame.display.get_driver() not in _UNSEEN_DRIVERS:
            return
    raise ConfigError("No window can be opened, since there is no display.")


class Viewer:
    """Shows states inline in a notebook, else in a window if one can open, else as text.

    It opens nothing until the first `show`, and a copy or an unpickled one starts afresh.
    """

    def __init__(self) -> None:
        self._screen: _Notebook | Window | str | None = None
        self._next_frame = 0.0

    def __reduce__(self) -> tuple[object, ...]:
        return Viewer, ()

    def show(self, env: AnyEnv, state: State) -> None:
        screen = self._screen = self._screen or _best_screen(env, state)
        if isinstance(screen, Window):
            screen.keys()
            if not screen.is_open:
                return
        # Text that is sent to a file or a pipe is not slowed.
        if screen != "text" or sys.stdout.isatty():
            time.sleep(max(0.0, self._next_frame - time.monotonic()))
            self._next_frame = time.monotonic() + _FRAME_SECONDS
        if isinstance(screen, str):
            print(plain(env.render(state, "ansi")), end="\n\n", flush=True)
        else:
            screen.show(env.render(state))

    def close(self) -> None:
        """Close the window, if there is one. A later `show` opens another."""
        if isinstance(self._screen, Window):
            self._screen.close()
        self._screen = None


class _Notebook:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._handle: Any = None
        self._cell = None

    def show(self, picture: np.ndarray) -> None:
        from PIL import Image

        image = Image.fromarray(picture)
        # Frames replace each other within a cell, but a new cell gets a picture of its own.
        if self._handle is not None and self._cell == self._shell.execution_count:
            self._handle.update(image)
        else:
            display = importlib.import_module("IPython.display").display
            self._handle, self._cell = display(image, display_id=True), self._shell.execution_count


def _best_screen(env: AnyEnv, state: State) -> _Notebook | Window | str:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    try:
        picture = env.render(state)
        if hasattr(shell, "kernel"):
            return _Notebook(shell)
        return Window(f"gridscope: {env.config.scope}", picture)
    except ConfigError:
        # There is no window to be had, or the scope has only a picture in characters.
        return "text"

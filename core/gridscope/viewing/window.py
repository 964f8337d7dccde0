"""A window that shows pictures and reports key presses. It needs the `window` extra."""

import os
import sys
from typing import Any

import numpy as np

from gridscope.errors import ConfigError

_UNSEEN_DRIVERS = ("dummy", "offscreen")
_COMFORTABLE_SIDE = 640


class Window:
    """Raises `ConfigError` where no window can be opened."""

    def __init__(self, title: str, picture: np.ndarray) -> None:
        self._pygame = pygame = _start_pygame()
        height, width, _ = picture.shape
        zoom = max(1, round(_COMFORTABLE_SIDE / max(height, width)))
        try:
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


def _start_pygame() -> Any:
    chosen_driver = os.environ.get("SDL_VIDEODRIVER")
    has_server = os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    no_display = ConfigError("No window can be opened, since there is no display.")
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
    if sys.platform == "linux" and not (chosen_driver or has_server):
        raise no_display
    try:
        pygame.display.init()
    except pygame.error as error:
        raise ConfigError(f"No window can be opened: {error}.") from error
    if not chosen_driver and pygame.display.get_driver() in _UNSEEN_DRIVERS:
        raise no_display
    return pygame

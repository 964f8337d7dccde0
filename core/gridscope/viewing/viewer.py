"""The render mode "human": show states in the best place that is at hand."""

import importlib
import sys
import time
from typing import Any

from gridscope.engine.env import AnyEnv
from gridscope.engine.state import State
from gridscope.errors import ConfigError
from gridscope.viewing.plain import plain
from gridscope.viewing.window import Window


class Viewer:
    """Shows states inline in a notebook, else in a window if one can open, else as text.

    It opens nothing until the first `show`, and a copy or an unpickled one starts afresh.

    Args:
        fps: the most frames shown in a second. Text sent to a file or a pipe is not slowed.
    """

    def __init__(self, fps: float = 8) -> None:
        self._fps = fps
        self._screen: _Notebook | _Desktop | _Terminal | None = None
        self._next_frame = 0.0

    def __reduce__(self) -> tuple[object, ...]:
        return Viewer, (self._fps,)

    def show(self, env: AnyEnv, state: State) -> None:
        if self._screen is None:
            self._screen = _best_screen(env, state)
        if self._screen.is_watched():
            time.sleep(max(0.0, self._next_frame - time.monotonic()))
            self._next_frame = time.monotonic() + 1 / self._fps
        self._screen.show(env, state)

    def close(self) -> None:
        """Close the window, if there is one. A later `show` opens another."""
        if isinstance(self._screen, _Desktop):
            self._screen.window.close()
        self._screen = None


class _Notebook:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._handle: Any = None
        self._cell = None

    def is_watched(self) -> bool:
        return True

    def show(self, env: AnyEnv, state: State) -> None:
        from PIL import Image

        image = Image.fromarray(env.render(state))
        # Frames replace each other within a cell, but a new cell gets a picture of its own.
        if self._handle is not None and self._cell == self._shell.execution_count:
            self._handle.update(image)
        else:
            self._handle = importlib.import_module("IPython.display").display(
                image, display_id=True
            )
            self._cell = self._shell.execution_count


class _Desktop:
    def __init__(self, env: AnyEnv, state: State) -> None:
        self.window = Window(f"gridscope: {env.config.scope}", env.render(state))

    def is_watched(self) -> bool:
        return self.window.is_open

    def show(self, env: AnyEnv, state: State) -> None:
        self.window.keys()
        if self.window.is_open:
            self.window.show(env.render(state))


class _Terminal:
    def is_watched(self) -> bool:
        return sys.stdout.isatty()

    def show(self, env: AnyEnv, state: State) -> None:
        print(plain(env.render(state, "ansi")), end="\n\n", flush=True)


def _best_screen(env: AnyEnv, state: State) -> _Notebook | _Desktop | _Terminal:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    try:
        if hasattr(shell, "kernel"):
            env.render(state)
            return _Notebook(shell)
        return _Desktop(env, state)
    except ConfigError:
        # There is no window to be had, or the scope has only a picture in characters.
        return _Terminal()

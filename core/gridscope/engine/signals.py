"""Save work when the process is told to end, as by `kill`, a scheduler or a closed terminal."""

import contextlib
import signal
import sys
import threading
from collections.abc import Callable, Iterator

_ENDINGS = [getattr(signal, n) for n in ("SIGTERM", "SIGHUP", "SIGQUIT") if hasattr(signal, n)]


class _Handler:
    def __init__(self) -> None:
        self.received: int | None = None
        self.is_held = False

    def __call__(self, number: int, frame: object) -> None:
        # A closing terminal sends its signal twice, and the second must not spoil the saving.
        is_first, self.received = self.received is None, self.received or number
        if is_first and not self.is_held:
            raise KeyboardInterrupt

    def hold(self) -> None:
        self.is_held = True


@contextlib.contextmanager
def interruptible() -> Iterator[Callable[[], None]]:
    """Make SIGTERM, SIGHUP and SIGQUIT raise `KeyboardInterrupt` inside the block, so it can save.

    The signal has its usual effect once the block has ended. It yields a function to call before
    saving, after which a signal only waits. A signal that the program ignores or handles itself is
    left alone, as are all signals outside the main thread.
    """
    handler, usual = _Handler(), {}
    notes: list[str] = []
    try:
        for number in _ENDINGS if threading.current_thread() is threading.main_thread() else ():
            before = signal.getsignal(number)
            if before == signal.SIG_DFL or isinstance(before, _Handler):
                usual[number] = before
                signal.signal(number, handler)
        yield handler.hold
    except KeyboardInterrupt as error:
        notes = getattr(error, "__notes__", [])
        raise
    finally:
        handler.hold()
        for number, before in usual.items():
            signal.signal(number, before)
        if handler.received:
            # The process may end here, with no traceback and no flushing.
            with contextlib.suppress(OSError, ValueError):
                sys.stdout.flush()
                print(*(f"{note}\n" for note in notes), sep="", end="", file=sys.stderr, flush=True)
            signal.raise_signal(handler.received)

"""The entry point. Every `gs.make` loads it, so it imports nothing heavy."""

from collections.abc import Callable, Iterator

import gridscope as gs


@gs.hookimpl
def gridscope_commands() -> Iterator[Callable[..., None]]:
    from gridscope_train.command import clone, train

    yield train
    yield clone

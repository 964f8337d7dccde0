"""`gridscope replay`."""

from pathlib import Path
from typing import Annotated

import typer

from gridscope.cli.game import amounts
from gridscope.cli.output import count, say, table
from gridscope.cli.playing import BackendName, require_gif_apart
from gridscope.cli.settings import Settings, env_keywords, id_of
from gridscope.recordings import load_recording
from gridscope.recordings.file import read


def replay(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="What --record saved.")],
    gif: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save the episode as a GIF.")
    ] = None,
    episode: Annotated[
        int, typer.Option(metavar="N", help="Which episode, counting from 0. The last is -1.")
    ] = 0,
    fps: Annotated[
        float, typer.Option(min=0.01, max=50, metavar="N", help="The GIF's frames a second.")
    ] = 6,
    backend: BackendName = "numpy",
    settings: Settings = None,
) -> None:
    """Play a recorded episode again, check it, and show how it ended."""
    if gif is not None:
        require_gif_apart(gif, file)
    scope = str(read(file)[0].config.get("scope")) if settings else None
    recording = load_recording(file, backend=backend, **env_keywords(None, settings, scope))
    env, lengths, states = recording.env, recording.lengths, recording.states(episode)
    played = f"{count(len(lengths), 'episode')}, {count(int(lengths.sum()), 'step')}"
    say(f"{id_of(env)}: {played}, played by {', '.join(recording.policies)}")
    say(f"\n{env.render(states[-1], 'ansi')}\n")
    is_over = (states[-1].terminated | states[-1].truncated).all()
    rows = [
        ("episode", episode % len(lengths)),
        ("length", f"{lengths[episode]:,}{'' if is_over else ', stopped before its end'}"),
        ("return", amounts(recording.returns[episode])),
    ]
    table(rows, indent=0)
    if gif is not None:
        from gridscope.viewing.gif import save_gif

        save_gif(gif, env, states, fps=fps)
        say(f"\nSaved {gif}")

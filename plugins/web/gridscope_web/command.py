"""`gridscope serve`. Listing the commands loads this file, so the server is imported on use."""

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import gridscope as gs
import typer

from gridscope_web import limits

if TYPE_CHECKING:
    from gridscope_web.visitors import Programme


def _option(metavar: str, help: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, **more)


def serve(
    *,
    env: gs.Env | None = None,
    partners: Annotated[
        list[str] | None,
        _option("POLICY", "A policy for the other agents: one for all, or one for each.", "--with"),
    ] = None,
    players: Annotated[
        int | None, _option("N", "People in a game. By default 2, or 1 beside a policy.", min=1)
    ] = None,
    seat: Annotated[
        int | None, _option("N", "The first person's agent. By default people choose.", min=0)
    ] = None,
    fps: Annotated[
        float | None,
        _option("N", "Steps a second, or 0 for a step at each key. (6)", min=0, max=limits.FPS),
    ] = None,
    see_all: Annotated[
        bool, typer.Option("--see-all", help="Show the whole map even to an agent with a view.")
    ] = False,
    seed: Annotated[
        int | None,
        _option("N", "Start every game from this seed, not a fresh one.", min=0, max=2**32 - 1),
    ] = None,
    watch: Annotated[
        bool, typer.Option("--watch", help="Show the policies playing, with no person.")
    ] = False,
    study: Annotated[Path | None, _option("FILE", "Run the study in this TOML file.")] = None,
    replay: Annotated[Path | None, _option("PATH", "Show a recording, or a folder's.")] = None,
    record: Annotated[Path | None, _option("DIR", "Save each game in this folder.")] = None,
    port: Annotated[int, _option("N", "With 0, any free port.", min=0, max=65535)] = 8000,
    host: Annotated[str, _option("ADDRESS", "Where to listen.")] = "127.0.0.1",
    url: Annotated[
        str | None, _option("URL", "The address that people use, behind a proxy.", "--url")
    ] = None,
    max_games: Annotated[int, _option("N", "Games at once.", min=1, max=10_000)] = limits.GAMES,
    patience: Annotated[
        float, _option("SECONDS", "How long a game waits for a lost player.", min=0, max=3600)
    ] = limits.PATIENCE_SECONDS,
    backend: Annotated[
        str, _option("NAME", "auto, numpy, native or jax. auto compiles before the first game.")
    ] = "auto",
) -> None:
    """Play in a browser, run a study, or watch policies and recordings.

    Give an ID, --study or --replay. Ctrl-C saves the games in play, and stops.
    """
    from gridscope_web import server
    from gridscope_web.games import Arena
    from gridscope_web.programmes import FreePlay, Replays, StudyRun
    from gridscope_web.results import Folder
    from gridscope_web.stage import Stage, Stages
    from gridscope_web.study import read_study

    if [env, study, replay].count(None) != 2:
        raise gs.ConfigError("Give one of an ID, --study FILE and --replay PATH.")
    of_a_game = {"--with": partners, "--players": players, "--seat": seat, "--fps": fps}
    of_a_game |= {"--seed": seed, "--see-all": see_all or None, "--watch": watch or None}
    if study:
        _refuse(of_a_game, "--study, whose file sets each round")
    elif replay:
        _refuse(of_a_game | {"--record": record}, "--replay")
    elif watch:
        _refuse({"--players": players, "--seat": seat, "--fps 0": fps == 0 or None}, "--watch")
    if study and not record:
        raise gs.ConfigError("A study needs a folder for its results. Add --record DIR.")

    plan, public = study and read_study(study), server.checked_url(url)
    with server.listening(host, port) as socket, ExitStack() as held:
        arena = Arena(max_games, patience, Folder(record) if record else None)
        stages = Stages(backend)
        programme: Programme
        if replay:
            programme = Replays(replay, backend)
        elif plan:
            assert arena.folder is not None
            held.enter_context(arena.folder.claim())
            programme = StudyRun(plan, stages, arena)
        else:
            assert env is not None
            given = partners or ["random"] * watch
            people = 0 if watch else players or (1 if given else min(2, env.n_agents))
            rate = 6 if fps is None else fps
            stage = Stage(stages, env, given, people, seat, fps=rate, see_all=see_all, seed=seed)
            programme = FreePlay(stage, arena)
        server.run(programme, arena, socket, public)


def _refuse(given: dict[str, Any], beside: str) -> None:
    for flag, value in given.items():
        if value is not None:
            raise gs.ConfigError(f"{flag} has no use with {beside}. Leave it out.")

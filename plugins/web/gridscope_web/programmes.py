"""What a visitor is taken through: free play, a study, or recordings."""

import asyncio
import functools
import hmac
import logging
import time
from pathlib import Path
from typing import Any

import gridscope as gs
import numpy as np

from gridscope_web import limits
from gridscope_web.frames import Camera, score_text
from gridscope_web.games import Arena, Outcome
from gridscope_web.results import Participant, Register, now
from gridscope_web.stage import Stage, Stages
from gridscope_web.study import Round, Study
from gridscope_web.visitors import Gone, Message, Refused, Visitor, whole_number

_KEPT_EPISODES = 8
_COLUMNS = ("position", "round", "round_name", "env", "partner", "practice")

log = logging.getLogger("gridscope_web")


def _title(env: gs.Env) -> str:
    layouts = env.config.layouts
    return env.config.scope + (f" / {Path(layouts[0].name).name}" if len(layouts) == 1 else "")


def _summary(status: str, score: float | None) -> Message:
    return {"status": status, "score": None if score is None else score_text(score)}


class FreePlay:
    """One game after another, for whoever comes."""

    link = ""

    def __init__(self, stage: Stage, arena: Arena) -> None:
        self._stage, self._arena = stage, arena

    def identify(self, query: dict[str, str]) -> str:
        return ""

    async def guide(self, visitor: Visitor) -> None:
        stage, heading = self._stage, {"title": _title(self._stage.env)}
        while True:
            wish = None
            if stage.people:
                facts = {"seats": stage.seats, "people": stage.people, **heading, **stage.facts()}
                reply = await visitor.ask("welcome", text=stage.env.definition.help, **facts)
                wish = whole_number(reply.get("seat"), stage.env.n_agents)
            while outcome := await self._arena.play(
                visitor,
                stage,
                heading,
                name=stage.env.config.scope,
                wish=wish if wish in stage.seats else None,
            ):
                last = _summary(outcome.status, outcome.score)
                facts = {"seat": outcome.seat, "last": last, **heading}
                facts |= stage.facts(outcome.seat)
                if (await visitor.ask("result", **facts)).get("type") != "again":
                    break
            if visitor.is_gone:
                raise Gone


class StudyRun:
    """All that it knows of a participant is on disk before the next page is shown."""

    def __init__(self, study: Study, stages: Stages, arena: Arena) -> None:
        assert arena.folder is not None
        self._study, self._arena, self.link = study, arena, f"?{study.id_parameter}=PARTICIPANT"
        self._stages = [self._stage(stages, n, each) for n, each in enumerate(study.round, 1)]
        columns = *_COLUMNS, *Outcome._fields, "answer_seconds"
        names = [each.name for each in study.question]
        self._register = Register(arena.folder, study.design(), columns, names)

    def _stage(self, stages: Stages, number: int, each: Round) -> Stage:
        folder = self._study.file.parent
        try:
            env, policies = each.make(folder), each.policies(folder)
            if env.n_agents > each.people and not policies:
                raise gs.ConfigError(
                    'Some agents have no player. Give `partner` a policy, "human" or "idle".'
                )
            settings: Any = {"fps": each.fps, "see_all": each.see_all, "seed": each.seed}
            return Stage(stages, env, policies, each.people, each.seat, **settings)
        except gs.GridscopeError as error:
            raise gs.ConfigError(f"{self._study.file}, round {number}: {error}") from error

    def identify(self, query: dict[str, str]) -> str:
        id = query.get(name := self._study.id_parameter, "").strip()
        if not id:
            raise Refused(f"This link has no participant's id. It should end in ?{name}=YOUR_ID.")
        if len(id) > limits.ID_CHARACTERS or not id.isprintable():
            raise Refused(
                f"A participant's id must be one line of at most {limits.ID_CHARACTERS} characters."
            )
        return id

    async def guide(self, visitor: Visitor) -> None:
        study, register = self._study, self._register
        if self._known(visitor) is None:
            await visitor.ask("instructions", title=study.title, text=study.instructions)
        # Another browser may have taken the id while this one was reading.
        if (person := self._known(visitor)) is None:
            person = register.add(visitor.id, visitor.secret, study.order_for(register.last_number))
            await register.save(person)
        while True:
            # A round that the server cut short is played again.
            played = [row for row in person.rounds if row["status"] != "stopped"]
            last = _summary(played[-1]["status"], played[-1]["score"]) if played else None
            if played and played[-1]["answers"] is None:
                await self._ask(visitor, played[-1], last)
            elif len(played) < len(person.order):
                await self._play(visitor, person, len(played), last)
            elif person.completed:
                break
            else:
                person.completed = now()
            await register.save(person)
        while True:
            await visitor.ask("done", title=study.title, code=study.completion_code, last=last)

    def _known(self, visitor: Visitor) -> Participant | None:
        person = self._register.by_id.get(visitor.id)
        if person is None and len(self._register.by_id) >= limits.PARTICIPANTS:
            raise Refused("This study is full.")
        if person and not hmac.compare_digest(person.secret, visitor.secret):
            raise Refused(
                "This link has been used in another browser. Go on in that one, or ask the "
                "researcher for a new link."
            )
        return person

    def _heading(self, position: int) -> Message:
        return {"title": self._study.title, "round": position, "rounds": len(self._study.round)}

    async def _play(self, visitor: Visitor, person: Participant, done: int, last: Any) -> None:
        study, number, heading = self._study, person.order[done], self._heading(done + 1)
        each, stage, outcome = study.round[number], self._stages[number], None
        while outcome is None:
            facts = {"practice": each.practice, "last": last, **heading, **stage.facts()}
            await visitor.ask("brief", text=each.instructions, **facts)
            outcome = await self._arena.play(
                visitor, stage, heading, name=f"round{number + 1}", longest_wait=study.wait_seconds
            )
        own = done + 1, number + 1, each.name, each.env, " ".join(each.partner), int(each.practice)
        is_asked = study.question and outcome.steps and outcome.status != "stopped"
        answers: Any = None if is_asked and not each.practice else {}
        row = dict(zip(_COLUMNS, own, strict=True)) | outcome._asdict()
        person.rounds.append(row | {"answers": answers})

    async def _ask(self, visitor: Visitor, row: Message, last: Any) -> None:
        questions, began = self._study.question, time.monotonic()
        facts: Message = {"questions": [each.model_dump(exclude={"name"}) for each in questions]}
        facts |= self._heading(row["position"]) | {"longest": limits.ANSWER_CHARACTERS}
        while row["answers"] is None:
            given = (await visitor.ask("questions", last=last, **facts)).get("answers")
            if isinstance(given, list) and len(given) == len(questions):
                answers = {q.name: q.read(a) for q, a in zip(questions, given, strict=True)}
                row["answers"] = None if None in answers.values() else answers
        row["answer_seconds"] = round(time.monotonic() - began, 3)


class Replays:
    """The browser asks for a step of an episode of a file, by their numbers."""

    link = ""

    def __init__(self, path: Path, backend: str) -> None:
        path, self._backend, self._loading = path.expanduser(), backend, asyncio.Lock()
        self._files = sorted(path.glob("*.rec")) if path.is_dir() else [path]
        if not self._files:
            raise gs.ConfigError(f"{path} has no recordings, whose names end in .rec.")
        self._file = functools.lru_cache(_KEPT_EPISODES)(self._open)
        self._episode = functools.lru_cache(_KEPT_EPISODES)(self._play)
        if not path.is_dir():
            self._episode(0, 0)

    def identify(self, query: dict[str, str]) -> str:
        return ""

    async def guide(self, visitor: Visitor) -> None:
        file = episode = 0
        while True:
            facts = {"files": [each.name for each in self._files], "file": file}
            try:
                async with self._loading:
                    camera, states, returns, own = await asyncio.to_thread(
                        self._episode, file, episode
                    )
            except gs.GridscopeError as error:
                log.warning("%s", error)
                reply = await visitor.ask("unreadable", title="Recordings", **facts)
                own = {"episodes": 1}
            else:
                visitor.show("replay", episode=episode, colors=gs.AGENT_COLORS, **facts, **own)
                reply = {"step": 0}
                while "step" in reply:
                    step = whole_number(reply["step"], len(states)) or 0
                    visitor.see(camera.frame(states[step], None, returns[step]))
                    reply = await visitor.reply()
            file, before = whole_number(reply.get("file"), len(self._files)) or 0, file
            episode = (whole_number(reply.get("episode"), own["episodes"]) or 0) * (file == before)

    def _open(self, file: int) -> tuple[gs.Recording, Camera]:
        recording = gs.load_recording(self._files[file], backend=self._backend)
        camera = Camera(gs.make(recording.env, backend="numpy"))
        camera.require_fit(is_whole=True)
        return recording, camera

    def _play(self, file: int, episode: int) -> tuple[Camera, list[Any], Any, Message]:
        recording, camera = self._file(file)
        rewards = np.pad(recording.rewards(episode), ((1, 0), (0, 0)))
        facts = {
            "title": _title(recording.env),
            "players": [Path(name).name for name in recording.policies],
            "episodes": len(recording.lengths),
            "steps": len(rewards) - 1,
        }
        return camera, recording.states(episode), rewards.cumsum(0, np.float64), facts

"""A study's file: its words, rounds, order and questions."""

import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import gridscope as gs
import pydantic
from pydantic import BeforeValidator, Field

from gridscope_web import limits
from gridscope_web.visitors import whole_number

HUMAN = "human"


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


class _Table(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class Question(_Table):
    name: str = Field(pattern=r"^\w{1,40}$")
    text: str = Field(min_length=1)
    kind: Literal["rating", "text"] = "rating"
    scale: int = Field(7, ge=2, le=11)
    low: str = "Strongly disagree"
    high: str = "Strongly agree"

    def read(self, answer: object) -> int | str | None:
        """Return None for what is no answer to this question."""
        if self.kind == "rating":
            return whole_number(answer, self.scale + 1) or None
        if not isinstance(answer, str) or len(answer) > limits.ANSWER_CHARACTERS:
            return None
        # JSON can carry half a character, which no file can hold.
        return answer.encode(errors="replace").decode().replace("\0", "")


class Round(_Table):
    env: str
    partner: Annotated[list[str], BeforeValidator(_listed)] = []
    seat: int | None = Field(None, ge=0)
    steps: int | None = Field(None, ge=1)
    seconds: float | None = Field(None, gt=0, le=86_400)
    fps: float = Field(6, ge=0, le=limits.FPS)
    seed: int | None = Field(None, ge=0, lt=2**32)
    see_all: bool = False
    practice: bool = False
    name: str = ""
    instructions: str = ""
    settings: dict[str, Any] = {}

    @pydantic.model_validator(mode="after")
    def _has_one_length(self) -> Self:
        if self.seconds and (self.steps or not self.fps):
            raise ValueError("`seconds` needs an `fps` above 0, and no `steps`")
        if (self.seconds or self.steps) and "max_steps" in self.settings:
            raise ValueError("the length is given twice. Leave out `max_steps`")
        for key in self.settings.keys() & {"id", "backend", "auto_reset", "plugins"}:
            raise ValueError(f"`settings` cannot set {key}")
        return self

    @property
    def people(self) -> int:
        return 1 + self.partner.count(HUMAN)

    def make(self, folder: Path) -> gs.Env:
        settings = dict(self.settings)
        if isinstance(layout := settings.get("layout"), str) and _is_beside(folder, layout):
            settings["layout"] = folder / layout
        if steps := self.steps or (self.seconds and max(1, round(self.seconds * self.fps))):
            settings["max_steps"] = steps
        return gs.make(self.env, **settings)

    def policies(self, folder: Path) -> list[str]:
        """A path counts from the study's own folder."""
        policies = []
        for text in self.partner:
            path = text.removeprefix("pool:")
            if text != HUMAN:
                is_path = _is_beside(folder, re.sub(r":[^:]*=[^:]*$", "", path))
                prefix = text.removesuffix(path)
                policies.append(f"{prefix}{folder / path}" if is_path else text)
        return policies


def _is_beside(folder: Path, name: str) -> bool:
    try:
        return (folder / name).exists()
    except OSError:
        return False


class Study(_Table):
    title: str = "Study"
    instructions: str = ""
    completion_code: str = Field(min_length=1)
    id_parameter: str = Field("id", pattern=r"^[A-Za-z0-9_-]{1,40}$")
    order: Literal["balanced", "fixed"] = "balanced"
    wait_seconds: float = Field(300, gt=0, le=86_400)
    round: list[Round] = Field(min_length=1, max_length=limits.ROUNDS)
    question: list[Question] = Field([], max_length=limits.QUESTIONS)
    _file: Path = pydantic.PrivateAttr()

    @pydantic.model_validator(mode="after")
    def _names_differ(self) -> Self:
        names = [each.name for each in self.question]
        for name in {name for name in names if names.count(name) > 1}:
            raise ValueError(f"two questions have the name {name!r}. Give each its own")
        return self

    @property
    def file(self) -> Path:
        return self._file

    def design(self) -> Any:
        """What gives the results their meaning. Wording may change while a study runs."""
        return {
            "order": self.order,
            "rounds": [
                each.model_dump(mode="json", exclude={"instructions"}, exclude_defaults=True)
                for each in self.round
            ],
            "questions": [[each.name, each.kind, each.scale] for each in self.question],
        }

    def order_for(self, arrival: int) -> list[int]:
        """Return the rounds of the participant who is `arrival`-th to join, from 0.

        People who must play together get the same order, so that they wait for the same round.
        """
        places = [n for n, each in enumerate(self.round) if not each.practice]
        order = [*range(len(self.round))]
        if self.order == "balanced" and places:
            rows = williams_square(len(places))
            row = rows[arrival // max(each.people for each in self.round) % len(rows)]
            for place, number in zip(places, row, strict=True):
                order[place] = places[number]
        return order


def williams_square(size: int) -> list[list[int]]:
    """Return orders in which each item has each place, and follows each other, equally often."""
    first = [(n + 1) // 2 if n % 2 else -(n // 2) for n in range(size)]
    rows = [[(item + shift) % size for item in first] for shift in range(size)]
    # An odd size needs each row reversed as well. Alternating keeps a small study even.
    return [each for row in rows for each in (row, row[::-1])] if size % 2 else rows


def read_study(path: Path) -> Study:
    text = re.sub(r"\r\n?", "\n", gs.read_text(path, max_bytes=limits.STUDY_BYTES))
    try:
        study = Study.model_validate(tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        raise gs.ConfigError(f"{path} is not valid TOML: {error}.{_hint(text)}") from None
    except pydantic.ValidationError as error:
        problems = "".join(f"\n  {_worded(each)}" for each in error.errors()[:10])
        raise gs.ConfigError(f"{path} is not a study:{problems}") from None
    study._file = path.expanduser()  # noqa: SLF001
    return study


def _hint(text: str) -> str:
    if "\xa0" in text:
        return " It has no-break spaces: outside quotes, use plain ones."
    if any(mark in text for mark in "\u201c\u201d\u2018\u2019"):
        return ' It has curly quotes: put text between straight ones (").'
    return " Put a path with backslashes between single quotes." if "\\" in text else ""


def _worded(problem: Any) -> str:
    place = problem["loc"]
    where = " ".join(str(part + 1) if isinstance(part, int) else f"{part:.60}" for part in place)
    if problem["type"] == "extra_forbidden":
        table: Any = {"round": Round, "question": Question}[place[0]] if place[1:] else Study
        if table is not Study and place[-1] in Study.model_fields:
            return f"{where}: this key belongs above the first [[round]] and [[question]]."
        return f"{where}: there is no such key. {gs.suggest(place[-1], table.model_fields)}"
    if problem["type"] == "missing":
        return f"{where}: this is needed. Add it."
    if problem["type"] == "list_type" and not place[1:]:
        return f"{where}: begin each with [[{where}]], in double brackets."
    if problem["type"] == "value_error":
        return f"{where or 'the file'}: {problem['ctx']['error']}."
    return f"{where}: {problem['msg']}, not {problem['input']!r:.60}."

"""What the manual shows keeps its name and its signature, and what is exported is in the manual."""

import inspect
import re
import runpy
from pathlib import Path

import gridscope as gs
import pytest

ROOT = Path(__file__).parents[2]
PINNED = Path(__file__).with_name("public_api.txt")
API = runpy.run_path(str(ROOT / "scripts" / "list_public_api.py"))


@pytest.mark.jax
def test_the_public_api_is_the_pinned_one():
    pinned = set(PINNED.read_text(encoding="utf-8").splitlines())
    current = set(API["public_api"]())
    changes = [f"- {line}" for line in pinned - current] + [f"+ {n}" for n in current - pinned]
    assert not changes, "\n".join(
        [
            *sorted(changes, key=lambda line: line[2:]),
            "Whatever went or changed needs an upgrade step in CHANGELOG.md. Then run",
            "python scripts/list_public_api.py > tests/across/public_api.txt",
        ]
    )


def test_every_exported_name_is_on_a_page():
    missing = [path for path in API["exported"]() if not API["is_shown"](path.split(".")[-1])]
    assert missing == [], "describe these in docs/, or take them out of __all__"


@pytest.mark.parametrize(("cls", "name"), [(gs.Backend, "backend"), (gs.Random, "random")])
def test_the_manual_has_a_row_for_each_method(cls, name):
    page = (ROOT / "docs" / "rules.md").read_text(encoding="utf-8")
    table = page.split(f"\n| `world.{name}` |")[1].split("\n\n")[0]
    first_cells = " ".join(re.findall(r"^\| (.*?) \|", table, re.MULTILINE))
    assert set(re.findall(r"`(.*?)`", first_cells)) == {
        method + API["parameters"](fn)
        for method, fn in vars(cls).items()
        if inspect.isfunction(fn) and not method.startswith("_")
    }

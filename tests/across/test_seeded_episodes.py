"""A seed gives the episodes that it gave in version 0.2.0, through every interface."""

import json
from pathlib import Path

import pytest
from seeded_episodes import CASES

RELEASED = json.loads(Path(__file__).with_name("seeded_episodes.json").read_text())


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.jax] * n.startswith("jaxmarl")) for n in CASES]
)
def test_on_numpy(name):
    assert CASES[name](backend="numpy") == RELEASED[name]


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["native", "jax"])
@pytest.mark.parametrize("name", [n for n in CASES if not n.startswith(("jaxmarl", "play"))])
def test_compiled(name, backend):
    assert CASES[name](backend=backend) == RELEASED[name]

"""What has been released keeps its name and its signature."""

import runpy
from pathlib import Path

import pytest

PINNED = Path(__file__).with_name("public_api.txt")
SCRIPT = Path(__file__).parents[2] / "scripts" / "list_public_api.py"


@pytest.mark.jax
def test_the_public_api_is_the_pinned_one():
    pinned = set(PINNED.read_text(encoding="utf-8").splitlines())
    current = set(runpy.run_path(str(SCRIPT))["public_api"]())
    assert sorted(pinned - current) == [], "released, so programs may rely on these"
    assert sorted(current - pinned) == [], f"new: make them private, or add them to {PINNED.name}"

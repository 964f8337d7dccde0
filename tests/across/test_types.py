"""What a type checker tells our users."""

import re
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[1] / "support" / "typed_script.py"


@pytest.mark.slow
def test_a_checker_finds_the_wrong_lines_and_no_others():
    api = pytest.importorskip("mypy.api")
    lines = enumerate(SCRIPT.read_text(encoding="utf-8").splitlines(), 1)
    wrong = {number for number, line in lines if line.endswith("# wrong")}
    report, _, _ = api.run([str(SCRIPT)])
    found = {int(number) for number in re.findall(rf"{SCRIPT.name}:(\d+): error", report)}
    assert found == wrong, report

"""`gridscope new` and `gridscope check`."""

import importlib.util
import re
import shlex
import subprocess
import sys
import tomllib
import types
from importlib import metadata
from pathlib import Path

import gridscope as gs
import planted_faults
import pytest
from command_line import gridscope
from gridscope import testing
from gridscope.engine.plugins import registry

ON_NUMPY = ["--only=determinism", "--only=spaces", "--only=pickling"]


@pytest.fixture
def install(monkeypatch):
    def install(plugin):
        point = types.SimpleNamespace(name="mine", value="mine", dist=None, load=lambda: plugin)
        monkeypatch.setattr(metadata, "entry_points", lambda group: [point])
        registry.installed.cache_clear()

    yield install
    registry.installed.cache_clear()


def imported(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.mark.parametrize(("name", "package"), [("my_world", "my-world"), ("_Json_", "json")])
def test_a_new_package_passes_its_rule_test_and_the_checks(name, package, tmp_path, install):
    assert gridscope("new", name, "--directory", tmp_path / "new").code == 0
    folder = tmp_path / "new" / name
    project = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
    assert project["name"] == f"gridscope-{package}"
    (module,) = project["entry-points"]["gridscope"].values()
    install(imported(folder / f"{module.replace('.', '/')}.py"))

    tests = imported(folder / "tests" / f"test_{name}.py")
    tests.test_each_coin_pays_once_and_the_last_ends_the_episode()
    exec((folder / "README.md").read_text().split("```python")[1].split("```")[0], {})
    result = gridscope("check", name, *ON_NUMPY)
    assert result.code == 0
    assert "3 checks: 3 passed." in result.out
    assert "already has the scope" in gridscope("new", name, "--directory", tmp_path).err


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        *((name, "identifier") for name in ("my-world", "2fast", "", "../up", "a b", "é", "_")),
        ("class", "keyword"),
        ("taken", "already exists"),
        ("x" * 300, "Cannot write"),
        ("x" * 250, "Cannot write"),
    ],
    ids=lambda value: value[:12],
)
def test_new_refuses_a_bad_name_and_changes_nothing(name, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "taken").mkdir()
    (tmp_path / "taken" / "README.md").write_text("mine")
    result = gridscope("new", name)
    assert result.code == 1
    assert cause in result.err
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["README.md", "taken"]
    assert (tmp_path / "taken" / "README.md").read_text() == "mine"


def test_check_fails_with_the_step_the_values_and_a_command_that_reproduces_it(install):
    install(planted_faults.WrongBound)
    result = gridscope("check", "meter", *ON_NUMPY, "--set", "n_agents=1")
    assert result.code == 1
    assert "at step 4: obs[0, 0] is 4, but its feature 'level' declares 0 to 3" in result.out
    assert "3 checks: 2 passed, 1 failed." in result.out
    _, flag, line = shlex.split(result.out.split("To reproduce it:\n")[1].splitlines()[0])
    assert flag == "-c"
    with pytest.raises(testing.CheckError, match=r"at step 4: obs\[0, 0\] is 4"):
        exec(line, {})


def test_check_prints_a_plugin_s_text_once_and_as_it_is(install):
    class Shouting(planted_faults.Sound):
        def act(self, world, state, actions):
            raise RuntimeError("[bold]loud[/nothing] \x1b[2J")

    install(Shouting)
    result = gridscope("check", "meter", *ON_NUMPY)
    assert result.code == 1
    assert result.out.count("[bold]loud[/nothing]") == 1
    assert "\x1b[2J" not in result.out


@pytest.mark.parametrize(
    "arguments", [["metre"], ["meter", "--only=spacs"], ["meter", "--set=a=1"]]
)
def test_check_answers_a_mistake_with_one_message(arguments, install):
    install(planted_faults.Sound)
    result = gridscope("check", *arguments)
    assert result.code == 1
    assert result.err.startswith("Error: ")
    assert "Choose from" in result.err


TWO_SCOPES = """
import gridscope as gs
from beside_it import HIGH


class Own(gs.GridState):
    pass


@gs.hookimpl
def gridscope_scopes():
    for name in HIGH:
        start = lambda world, state, key: Own.extending(state)
        yield gs.GridScope(name, layouts={"a": ["+ "]}, features=["time"], max_steps=3, start=start)


@gs.hookimpl
def gridscope_feature_extractors(world):
    yield gs.FeatureExtractor("time", lambda s: s.time[None], high=HIGH[world.scope], shared=True)
"""


def test_check_takes_a_file_and_each_scope_in_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("beside_it.py").write_text("HIGH = {'sound': 3, 'faulty': 1}")
    Path("random.py").write_text(TWO_SCOPES, encoding="utf-8-sig")
    assert gridscope("check", "random.py:sound/a", *ON_NUMPY).code == 0
    result = gridscope("check", "random.py", *ON_NUMPY)
    assert "6 checks: 5 passed, 1 failed." in result.out
    line = shlex.split(result.out.split("To reproduce it:\n")[1].splitlines()[0])[2]
    monkeypatch.chdir(tmp_path.parent)
    with pytest.raises(testing.CheckError, match="at step 2"):
        exec(line, {})
    with pytest.raises(gs.ConfigError, match="several scopes"):
        testing.check(tmp_path / "random.py")
    assert sys.modules["random"].random() < 1


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (None, "There is no file"),
        ("def broken(:", "cannot be imported. SyntaxError"),
        ("\nraise SystemExit(2)", "mine.py:2"),
        ("x = 1", "has no hooks"),
        ("import gridscope as gs\n@gs.hookimpl\ndef gridscope_layouts(): pass", "mine.py:SCOPE"),
    ],
)
def test_check_explains_a_file_that_it_cannot_use(text, words, tmp_path):
    if text:
        (tmp_path / "mine.py").write_text(text)
    result = gridscope("check", tmp_path / "mine.py")
    assert result.code == 1
    assert words in " ".join(result.err.split())


@pytest.mark.slow
@pytest.mark.jax
def test_a_new_package_and_the_tutorial_pass_mypy(tmp_path):
    pytest.importorskip("mypy")
    assert gridscope("new", "fresh", "--directory", tmp_path).code == 0
    page = (Path(__file__).parents[2] / "docs" / "tutorial.md").read_text(encoding="utf-8")
    (tmp_path / "tutorial.py").write_text("".join(re.findall(r"```python\n(.*?)```", page, re.S)))
    command = [sys.executable, "-m", "mypy", "--disallow-untyped-defs", "--follow-imports=silent"]
    done = subprocess.run(
        [*command, "fresh", "tutorial.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout

"""Plugins as really installed packages, in a fresh environment without JAX."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
PROJECT = """
[project]
name = "{name}"
version = "1"
[project.entry-points.gridscope]
plugin = "{name}"
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"
[tool.hatch.build.targets.wheel]
only-include = ["{name}.py"]
"""
HOOK = "import gridscope as gs\n@gs.hookimpl\n"
BONUS = HOOK + (
    "def gridscope_reward_terms(world):\n"
    "    for name in ('bonus', 'coins'):\n"
    "        yield gs.RewardTerm(name, lambda *_: world.xp.full(world.n_agents, {amount}))"
)
SOURCES = {
    "pays_one": BONUS.format(amount=1),
    "pays_two": BONUS.format(amount=2),
    "unimportable": "import a_module_that_is_missing",
    "misspelt": HOOK + "def gridscope_scope(): return []",
    "rival": HOOK + "def gridscope_scopes(): yield gs.GridScope('mine', layouts={'x': ['+']})",
}
PLAY = """
import gridscope as gs, json, sys
env = gs.make(sys.argv[1], **json.loads(sys.argv[2]))
state, _ = env.reset(0)
rewards = []
for step in range(30):
    state, obs, reward, *_ = env.step(state, env.sample_actions(step))
    rewards.append(float(reward[0]))
print(json.dumps([rewards, obs.tolist(), env.config.to_dict()]))
"""


class Environment:
    def __init__(self, folder):
        self.folder = folder
        self.scripts = folder / "venv" / ("Scripts" if sys.platform == "win32" else "bin")
        self.uv("venv", "--python", sys.executable, "venv")

    def uv(self, *arguments):
        subprocess.run(["uv", "--quiet", *map(str, arguments)], cwd=self.folder, check=True)

    def pip(self, command, *packages):
        self.uv("pip", command, "--python", "venv", *packages)

    def add(self, *names):
        for name in names:
            self.pip("install", "--no-deps", *self.folder.glob(f"dist/{name}-*.whl"))

    def run(self, program, *arguments):
        command = [self.scripts / program, *arguments]
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True)

    def play(self, id="mine", **settings):
        return self.run("python", "-c", PLAY, id, json.dumps(settings))


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    assert shutil.which("uv"), "These tests install packages with uv: `pip install uv`."
    environment = Environment(tmp_path_factory.mktemp("installing"))
    environment.pip("install", ROOT)
    assert environment.run("gridscope", "new", "mine").returncode == 0
    for name, source in SOURCES.items():
        folder = environment.folder / "sources" / name
        folder.mkdir(parents=True)
        (folder / "pyproject.toml").write_text(PROJECT.format(name=name))
        (folder / f"{name}.py").write_text(source)
    for folder in ("mine", *(f"sources/{name}" for name in SOURCES)):
        environment.uv("build", "--wheel", "--python", "venv", "--out-dir", "dist", folder)
    return environment


@pytest.fixture
def environment(prepared):
    prepared.add("gridscope_mine")
    yield prepared
    prepared.pip("uninstall", *SOURCES)


def test_a_plugin_appears_and_disappears_with_its_package(environment):
    assert "gridscope-mine" in environment.run("gridscope", "list").stdout
    assert environment.play().returncode == 0
    environment.pip("uninstall", "gridscope-mine")
    assert "gridscope-mine" not in environment.run("gridscope", "list").stdout
    assert "There is no scope 'mine'" in environment.play().stderr


def test_a_generated_package_passes_its_checks_and_then_its_tests(environment):
    checked = environment.run("gridscope", "check", "mine")
    assert checked.returncode == 0, checked.stdout + checked.stderr
    assert "13 checks: 9 passed, 4 skipped." in checked.stdout
    environment.pip("install", "--editable", "mine[testing]")
    tested = environment.run("pytest", "mine")
    assert "2 passed" in tested.stdout, tested.stdout


def test_install_order_changes_nothing(environment):
    alone = environment.play().stdout
    assert json.loads(alone)[2]["scope"] == "mine"
    for order in (["pays_one", "pays_two"], ["pays_two", "pays_one"]):
        environment.add(*order)
        assert environment.play().stdout == alone
        assert "pays-one and pays-two" in environment.play(rewards={"bonus": 1}).stderr
        assert json.loads(environment.play(rewards={"pays-two:bonus": 1}).stdout)[0][0] == 2
        environment.pip("uninstall", *order)


def test_broken_plugins_are_named_while_everything_else_works(environment):
    alone = environment.play().stdout
    environment.add("unimportable", "misspelt")
    played, listed = environment.play(), environment.run("gridscope", "list")
    assert (played.returncode, played.stdout) == (0, alone)
    assert "gridscope-mine" in listed.stdout
    for output in (played.stderr, listed.stdout + listed.stderr):
        output = " ".join(output.split())
        for words in ("package 'unimportable'", "a_module_that_is_missing", "package 'misspelt'"):
            assert words in output
        assert "Did you mean 'gridscope_scopes'?" in output


def test_a_clash_of_scopes_names_both_packages(environment):
    alone = environment.play().stdout
    environment.add("rival")
    assert "gridscope-mine and rival" in environment.play().stderr
    assert environment.play("gridscope-mine:mine").stdout == alone
    assert environment.run("gridscope", "check", "rival:mine", "--only=pickling").returncode == 0
    assert "rival" in environment.run("gridscope", "list").stdout

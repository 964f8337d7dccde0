"""Policies, scores and recordings on the command line, and commands that packages add."""

import json
import sys
import types
from pathlib import Path
from typing import Annotated

import gridscope as gs
import numpy as np
import pytest
import typer
from command_line import TOYS, gridscope, only_installed, write_packages
from gridscope.cli.terminal import Terminal
from PIL import Image

PAIR = ["--set", "n_agents=2"]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return write_packages(tmp_path_factory.mktemp("site"), TOYS | {"players": "scripted_players"})


@pytest.fixture(autouse=True)
def toys(site, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with only_installed(site):
        yield


def test_show_lists_policies_and_their_settings():
    shown = gridscope("show", "tally")
    assert shown.value("idle") == "Does nothing."
    assert shown.value("lowest") == "Lets the others catch up. From players."
    assert shown.value(":noise=0.0") == "The chance of a slip. 0 to 1."


def test_eval_prints_what_evaluate_gives():
    command = ["eval", "yard", "--set", "max_steps=9", "--episodes", 6, "--seed", 3]
    command += ["--policy", "late:steps=1", "--policy", "random"]
    result = gs.evaluate(
        gs.make("yard", max_steps=9), ["late:steps=1", "random"], episodes=6, seed=3
    )
    data = json.loads(gridscope(*command, "--json", "--record", "game").out)
    assert data["policies"] == ["late:steps=1", "random"]
    assert data["mean_return"] == result.mean_return.tolist()
    assert data["interval"] == result.interval.tolist()
    assert data["mean_events"]["moved"] == result.events["moved"].mean(0).tolist()
    assert data["returns"] == gs.load_recording("game").returns.tolist()
    means = [float(word) for word in gridscope(*command).value("return").split()[::3]]
    assert means == pytest.approx(result.mean_return, rel=1e-3)


@pytest.mark.native
@pytest.mark.filterwarnings("default::gridscope.PluginWarning")
def test_a_long_eval_is_compiled_unless_its_policy_cannot_be():
    command = ["eval", "tally", "--episodes", 2, "--set", "max_steps=9999", "--json", "--policy"]
    for policy, warning in (("late", ""), ("branchy", "Policy 'branchy' failed")):
        _, out, err = gridscope(*command, policy)
        assert out == gridscope(*command, policy, "--backend", "numpy").out
        assert ("runs on NumPy" in err, warning in err) == (bool(warning), True)


@pytest.mark.native
def test_run_and_bench_take_the_native_backend():
    command = ["run", "tally", "--envs", 20, "--policy", "late"]
    ran, on_numpy = gridscope(*command, "--backend", "native", "--threads", 2), gridscope(*command)
    assert "on native, 2 threads" in ran.out
    for label in ("totals", "episodes", "mean return", "mean length"):
        assert ran.value(label) == on_numpy.value(label)
    measured = gridscope("bench", "tally", "--backend", "native", "--envs", 1, "--runs", 1)
    assert measured.number("native, 1 env, 1 thread") > 0 < measured.number("native, single env")


def test_the_json_of_one_episode_has_no_nan():
    assert json.loads(gridscope("eval", "tally", "--episodes", 1, "--json").out)["interval"] == [
        None
    ]


def test_eval_scores_and_draws_every_pair():
    command = ["eval", "tally", *PAIR, "--policy", "idle", "--policy", "late", "--episodes", 4]
    matrix = gs.cross_play(gs.make("tally", n_agents=2), ["idle", "late"], episodes=4)
    data = json.loads(gridscope(*command, "--json", "--figure", "matrix.png").out)
    assert (data["mean"], data["interval"]) == (matrix.mean.tolist(), matrix.interval.tolist())
    assert Image.open("matrix.png").format == "PNG"
    row = gridscope(*command, "--cross-play").value("(1) late")
    assert [float(word) for word in row.split()[::3]] == pytest.approx(matrix.mean[1], rel=1e-3)


def test_eval_takes_columns_and_policies_written_in_python(monkeypatch):
    monkeypatch.setattr("sys.path", [*sys.path])
    Path("my_players.py").write_text(
        "import gridscope as gs, numpy as np\n"
        "ones = gs.Policy('ones', lambda obs: np.ones((len(obs), 2), int), batched=True)\n"
        "def zeros(obs, key): return [0, 0]\n"
    )
    command = ["eval", "tally", *PAIR, "--episodes", 3, "--policy", "my_players.py:ones"]
    columns = ["--column", "my_players:zeros", "--column", "late"]
    _, out, err = gridscope(*command, *columns, "--average-seats", "--json", "--csv", "a.csv")
    assert "Saved a.csv" in err
    env = gs.make("tally", n_agents=2)
    matrix = gs.cross_play(env, ["late:steps=0"], ["idle", "late"], average_seats=True, episodes=3)
    assert json.loads(out)["mean"] == matrix.mean.tolist()
    assert Path("a.csv").read_text().splitlines()[1].startswith(",ones,zeros,agent_0,ones,6,")
    assert gridscope(*command, *columns, "--by-layout").value("(0) ").endswith("zeros")
    assert "mean return" in gridscope("run", "tally", *PAIR, "--policy", "my_players.py:zeros").out
    assert "Did you mean 'ones'" in gridscope(*command[:-1], "my_players.py:onse").err
    assert (
        f"no file {Path('missing.py').resolve()}" in gridscope(*command[:-1], "missing.py:ones").err
    )
    with pytest.raises(gs.ConfigError):
        gs.Team(env, "my_players.py:ones")


def test_a_policy_file_that_fails_is_traced_to_its_line(monkeypatch):
    monkeypatch.setattr("sys.path", [str(Path.cwd()), *sys.path])
    before = [*sys.path]
    Path("broken.py").write_text("\n1 / 0\n")
    code, _, err = gridscope("run", "tally", "--policy", "broken.py:mine")
    assert (code, sys.path) == (1, before)
    assert "ZeroDivisionError" in err
    assert "broken.py:2" in err


def test_run_records_every_episode_and_replay_draws_one():
    command = ["run", "tally", "--policy", "lowest:noise=0.3", "--envs", 3, "--steps", 25]
    assert gridscope(*command, "--record", "game").out.endswith("Saved game\n")
    env = gs.make("tally", auto_reset=True)
    result = gs.rollout(env, "lowest:noise=0.3", n_envs=3, n_steps=25, record=True)
    recording = gs.load_recording("game")
    arrays = recording.arrays()
    assert arrays["done"].sum() == result.n_episodes > 6
    for name in ("obs", "actions", "rewards", "done"):
        np.testing.assert_array_equal(
            arrays[name], np.concatenate(result.trajectory[name].swapaxes(0, 1))
        )

    replayed = gridscope("replay", "game", "--episode", 1, "--gif", "out.gif")
    assert "75 steps, played by lowest:noise=0.3" in replayed.out
    assert "totals [5]" in replayed.out
    assert replayed.number("length") == recording.lengths[1]
    assert Image.open("out.gif").n_frames > 1
    assert "Choose from 0 to" in gridscope("replay", "game", "--episode", 99).err


@pytest.mark.parametrize("seat", [0, 1])
def test_a_person_plays_beside_a_policy(seat):
    command = ["play", "tally", *PAIR, "--with", "late:steps=1", "--seat", seat, "--record", "game"]
    assert f"agent {seat}" in gridscope(*command, stdin="exxrxeq").out
    recording = gs.load_recording("game")
    assert recording.lengths.tolist() == [3, 2]
    assert (recording.policies[seat], recording.policies[1 - seat]) == ("human", "late:steps=1")
    actions = recording.arrays()["actions"]
    assert actions[:, seat].tolist() == [1, 0, 0, 0, 1]
    assert actions[:, 1 - seat].tolist() == [0, 1, 1, 0, 1]


def test_a_partner_draws_anew_at_each_step():
    gridscope("play", "yard", "--with", "random", "--record", "game", stdin="x" * 12)
    assert len(set(gs.load_recording("game").arrays()["actions"][:, 1])) > 2


def test_a_gif_or_a_failed_eval_never_replaces_a_recording():
    gridscope("run", "tally", "--record", "game")
    before = Path("game").read_bytes()
    for command in (["replay", "game"], ["run", "tally", "--record", "game"]):
        assert "would replace the recording" in gridscope(*command, "--gif", "./game").err
    failed = gridscope(
        "eval", "tally", "--policy", "overreach", "--episodes", 1, "--record", "game"
    )
    assert "game.unfinished-1" in failed.err
    assert Path("game").read_bytes() == before


def test_typed_and_structured_actions_are_recorded_without_the_mistakes():
    gridscope("play", "sketch", "--record", "game", stdin="dark 0,0 1,2\n7\n1 0,1\n")
    assert "sheet [[2, 1, 0], [0, 0, 2]]" in gridscope("replay", "game").out


def test_ctrl_c_keeps_the_game(monkeypatch):
    presses = [["d"], ["s"]]

    def keys(self, timeout):
        if not presses:
            raise KeyboardInterrupt
        return presses.pop(0)

    monkeypatch.setattr(Terminal, "keys", keys)
    assert gridscope("play", "yard", "--record", "game").code == 130
    assert gridscope("replay", "game").value("length") == "2, stopped before its end"


def test_a_game_without_steps_leaves_an_older_file_alone():
    Path("game").write_text("older")
    assert "was not written" in gridscope("play", "yard", "--record", "game", stdin="q").out
    assert Path("game").read_text() == "older"


@pytest.fixture
def install(tmp_path, monkeypatch):
    def with_hooks(*hooks):
        module = types.ModuleType("added")
        vars(module).update({hook.__name__: gs.hookimpl(hook) for hook in hooks})
        monkeypatch.setitem(sys.modules, "added", module)
        return only_installed(write_packages(tmp_path, TOYS | {"added": "added"}))

    return with_hooks


def test_a_number_stays_text_where_an_option_wants_a_path(install):
    def as_path(value):
        if not isinstance(value, str | None):
            raise ValueError("it is no path")
        return value

    def gridscope_scopes():
        options = [
            gs.Option("data", None, parse=as_path),
            gs.Option("size", "auto", parse=lambda value: value),
        ]
        yield gs.GridScope("paths", layouts={"cell": ["+ "]}, options=options)

    Path("2024").write_text("+  \n")
    with install(gridscope_scopes):
        shown = gridscope(
            "show", "paths", *["--set", "data=2024", "--set", "size=3", "--set", "layout=2024"]
        )
    assert (shown.value("data"), shown.value("size")) == ("'2024'", "3")
    assert "paths/2024" in shown.out


def test_a_package_adds_commands(install):
    def count_agents(env, times: Annotated[int, typer.Option(help="A factor.")] = 1):
        """Count the agents."""
        if times < 0:
            raise gs.ConfigError("That is too few.")
        print(times * env.n_agents)

    def train(env=None):
        print(env)

    def gridscope_commands():
        yield from (count_agents, train)

    with install(gridscope_commands):
        assert gridscope("--help").value("count-agents") == "Count the agents."
        assert "--layout" in gridscope("count-agents", "--help").out
        assert gridscope("count-agents", "tally", "--set", "n_agents=3", "--times", 2).out == "6\n"
        assert gridscope("count-agents", "tally", "--times", -1)[::2] == (
            1,
            "Error: That is too few.\n",
        )
        assert gridscope("count-agents").code == 2
        assert gridscope("train").out == "None\n"
        assert "Give its ID" in gridscope("train", "--set", "goal=4").err


@pytest.mark.filterwarnings("default::gridscope.PluginWarning")
def test_a_package_cannot_replace_or_break_the_commands(install):
    def run():
        print("replaced")

    def gridscope_commands():
        yield run
        raise RuntimeError("oops")

    def commands_in_use():
        yield run

    with install(gridscope_commands):
        code, out, err = gridscope("--help")
        assert (code, "replay" in out) == (0, True)
        assert "package 'added' is left out: RuntimeError: oops" in err
        commands_in_use.__name__ = "gridscope_commands"
        sys.modules["added"].gridscope_commands = gs.hookimpl(commands_in_use)
    with only_installed(Path.cwd()):
        assert "there is a command 'run' already" in gridscope("--help").err
        assert "mean return" in gridscope("run", "tally").out

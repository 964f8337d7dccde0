"""The commands list, show, run and bench, and how all commands fail."""

import re
import subprocess
import sys

import gridscope as gs
import numpy as np
import pytest
import toy_extras
from command_line import TOYS, gridscope, in_new_process, only_installed, write_packages
from gridscope.backends.executor import usable_cores
from gridscope.cli import bench
from gridscope.cli import run as run_module
from gridscope.cli.arguments import env_keywords
from gridscope.play.run import Run
from PIL import Image


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return write_packages(tmp_path_factory.mktemp("site"), TOYS)


@pytest.fixture(autouse=True)
def toys(site, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with only_installed(site):
        yield


def test_list_names_scopes_packages_and_layouts():
    code, out, err = gridscope("list")
    assert (code, err) == (0, "")
    assert "yard\n  package  toys\n  layouts  small, open, extras:lane\n" in out
    assert "tally\n  package  toys\n\n" in out


def test_list_reports_a_broken_plugin_and_goes_on(tmp_path):
    with only_installed(write_packages(tmp_path, {"toys": "toy_scopes", "bad": "no_such_module"})):
        code, out, err = gridscope("list")
    assert code == 0
    assert "yard" in out
    assert "failed to load: 1" in out
    assert re.fullmatch(r"Warning: .*'bad' failed to load.*no_such_module.*\n", err)


def test_list_tells_apart_two_scopes_of_one_name(tmp_path):
    with only_installed(write_packages(tmp_path, {"one": "toy_scopes", "two": "toy_scopes"})):
        lines = gridscope("list").out.splitlines()
        assert {"one:tally", "two:tally"} <= set(lines)
        assert gridscope("run", "two:tally").code == 0


def test_with_nothing_installed_the_commands_say_so(tmp_path):
    with only_installed(tmp_path):
        assert "No scope is installed" in gridscope("list").out
        assert "No scope is installed" in gridscope("bench").err


def test_show_describes_every_kind_of_part():
    shown = gridscope("show", "yard")
    assert (shown.code, shown.err) == (0, "")
    assert shown.out.startswith("yard, from the package toys")
    assert "small, open, extras:lane" in shown.out
    assert shown.value("action_set").startswith("'cardinal'")
    assert shown.value("0=up").endswith("6=noop")
    assert shown.value("observation") == "(443,) int32 for each agent"
    assert shown.value("* full_map_encoding").startswith("432 values")
    assert shown.value("* moved") == "weight -0.125"
    assert shown.value("spoilt") == "Not a number at step 3. From extras."
    assert shown.value("* leave") == ""
    assert shown.value("ring") == "Ring a bell. From extras."
    assert "b ball" in shown.out


def test_show_follows_the_settings():
    settings = ["--set", "handlers=ring", "--set", "action_set=rotation"]
    shown = gridscope("show", "yard/extras:lane", *settings)
    assert shown.value("* ring") == "Ring a bell. From extras."
    assert shown.value("action_set").startswith("'rotation'")
    assert "0=forward" in shown.out


def test_show_spells_out_a_value_that_is_too_long_for_its_column():
    weights = [0.123456789012345, 0.543210987654321]
    settings = "--set", "layouts=small,open", "--set", f"layout_weights={weights}"
    assert f"It is {weights}." in " ".join(gridscope("show", "yard", *settings).out.split())


def test_show_gives_the_options_of_a_scope_that_needs_a_setting():
    shown = gridscope("show", "mapless")
    assert shown.code == 0
    assert re.fullmatch(r"3 +How deep. 1 to 9.", shown.value("depth"))
    assert "no default layout" in shown.out


@pytest.mark.parametrize("command", [["list"], ["show", "sketch"], ["run", "sketch"]])
def test_a_plugins_text_is_printed_as_text(command):
    code, out, _ = gridscope(*command)
    assert code == 0
    assert f"{toy_extras.MARKUP} \\x1b[2J" in out
    assert "\x1b" not in out


def test_a_files_text_is_printed_as_text(tmp_path):
    path = tmp_path / "[red]\x1b[2J.txt"
    path.write_text("+ \x07\n+  \n")
    code, _, err = gridscope("run", "yard", "--layout", path)
    assert code == 1
    assert "[red]\\x1b[2J.txt" in err
    assert not {"\x1b", "\x07"} & set(err)


@pytest.mark.parametrize("steps", [None, 301, 307])
def test_run_reports_what_the_same_rollout_gives(steps):
    ran = gridscope(
        "run", "tally", "--envs", 3, "--seed", 5, *(["--steps", steps] if steps else [])
    )
    expected = gs.rollout(gs.make("tally", auto_reset=True), n_envs=3, n_steps=steps, seed=5)
    assert ran.code == 0
    assert ran.number("episodes") == expected.n_episodes >= 3
    assert ran.number("mean return") == pytest.approx(expected.mean_return.mean(), rel=1e-3)
    assert ran.number("mean length") == pytest.approx(expected.mean_length, abs=0.05)
    assert ran.err.endswith("Running 100%\n")


def test_run_divides_all_steps_by_the_running_time(monkeypatch):
    now = [0.0]

    play = Run.play

    def slowly(self, n_steps, report):
        now[0] += n_steps / 100
        play(self, n_steps, report)

    monkeypatch.setattr(Run, "play", slowly)
    monkeypatch.setattr(run_module.time, "perf_counter", lambda: now[0])
    assert gridscope("run", "tally", "--envs", 4, "--steps", 200).number("steps/s") == 400


def test_run_shows_the_end_of_the_first_episode_and_saves_it(tmp_path):
    ran = gridscope("run", "yard", "--seed", 2, "--set", "max_steps=6", "--gif", "out.gif")
    env = gs.make("yard", max_steps=6)
    states = gs.rollout(env, seed=2, record=["state"]).episode()
    assert env.render(states[-1], "ansi") in ran.out
    assert Image.open(tmp_path / "out.gif").n_frames == len(states) == 7
    gridscope("run", "yard", "--gif", "out.gif", "--gif-steps", 2)
    assert Image.open(tmp_path / "out.gif").n_frames == 3


def test_run_says_when_no_episode_has_ended():
    ran = gridscope("run", "yard", "--steps", 1)
    assert ran.number("episodes") == 0
    assert "up to 50 steps" in ran.value("mean return")


@pytest.mark.parametrize("name", ["map.txt", "map"])
def test_run_reads_a_layout_file(tmp_path, name):
    (tmp_path / name).write_text("#####\r\n#+B+#\r\n#####\r\n", encoding="utf-16", newline="")
    assert "0B" in gridscope("run", "yard", "--layout", name, "--steps", 2).out


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("5", 5),
        ("-0.5", -0.5),
        ("true", True),
        ("False", False),
        ("None", None),
        ("rotation", "rotation"),
        ("a=b", "a=b"),
        ("'7'", "7"),
        ('{"exit": 2, "on": true}', {"exit": 2, "on": True}),
        ("['a', None]", ["a", None]),
        ("__import__('os').getcwd()", "__import__('os').getcwd()"),
        pytest.param("[" * 10_000, "[" * 10_000, id="deep"),
    ],
)
def test_settings_are_data_or_else_text(text, value):
    (parsed,) = env_keywords(None, [f"key={text}"]).values()
    assert (parsed, type(parsed)) == (value, type(value))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("show yadr", "Did you mean 'yard'"),
        ("show yard/smal", "Did you mean 'small'"),
        ("run yard --backend jaxx", "Did you mean 'jax'"),
        ("run tally --set gaol=4", "Did you mean 'goal'"),
        ("run tally --set goal=1", "below the least allowed"),
        ("run tally --set goal", "KEY=VALUE"),
        ("run tally --set goal=4 --set goal=5", "twice"),
        ("run tally --set backend=jax", "Use --backend"),
        ("run tally --set id=yard", "first argument"),
        ("run yard --layout missing.txt", "missing.txt cannot be read"),
        ("run yard --layout open --set layout=small", "only one"),
        ("run yard --gif nowhere/out.gif", "folder that exists"),
        ("run yard --envs 1000000000", "Use fewer than"),
        ("run sketch --gif out.gif", "cannot be drawn"),
        ('run tally --set rewards={"spoilt":1}', "'spoilt'"),
        ("bench --set goal=4", "Give its ID"),
        ("play tally --players 2", "only one agent"),
        ("play sketch --fps 5", "Leave out --fps"),
        ("play tally --with idle", "Leave out --with"),
        ("play yard --with idle --with idle", "2 policies for 1 other agent"),
        ("play yard --seat 2", "0 to 1"),
        ("play yard --record nowhere/game", "folder that exists"),
        ("run yard --policy gredy", "no policy 'gredy'"),
        ("run yard --backend numpy --threads 2", "backend='native'"),
        ("run yard --record .", "is a folder"),
        ("eval yard --policy idle --policy idle --policy idle", "3 policies"),
        ("eval tally --cross-play", "two agents"),
        ("eval yard --figure matrix.txt", "ending in .png"),
        ("eval yard --cross-play --record game", "one team's episodes"),
        ("replay missing", "missing cannot be read"),
        ("bench tally --backend jaxx", "Did you mean 'jax'"),
        ("train yard", "package gridscope-train"),
    ],
)
def test_our_errors_are_one_message(arguments, words):
    code, _, err = gridscope(*arguments.split())
    (message,) = [line for line in err.splitlines() if not line.startswith("Running")]
    assert code == 1
    assert message.startswith("Error: ")
    assert words in message


@pytest.mark.parametrize("arguments", ["run", "run yard --envs 0", "run yard --seed -1", "rnu"])
def test_wrong_usage_exits_with_2(arguments):
    code, _, err = gridscope(*arguments.split())
    assert code == 2
    assert "Error: " in err
    assert "Traceback" not in err


def test_a_plugins_bug_keeps_its_traceback():
    code, _, err = gridscope("run", "buggy", "--steps", 1, "--set", 'rewards={"spoilt": 1}')
    assert code == 1
    assert "toy_extras.py" in err


def test_running_out_of_memory_is_one_message_with_its_notes(monkeypatch):
    def play(self, n_steps, report):
        error = MemoryError()
        error.add_note("A note.")
        raise error

    monkeypatch.setattr(Run, "play", play)
    code, _, err = gridscope("run", "tally")
    assert code == 1
    assert err.endswith("not enough memory. Ask for fewer envs or steps.\nA note.\n")


def test_version_and_help():
    assert gridscope("--version").out == f"gridscope {gs.__version__}\n"
    commands = re.findall(r"^  ([a-z]+)  ", gridscope("--help").out, re.MULTILINE)
    assert commands == ["list", "show", "run", "eval", "bench", "play", "replay", "check", "new"]


def test_starting_the_command_loads_nothing_heavy():
    heavy = "jax", "PIL", "pygame", "gymnasium", "pettingzoo", "hypothesis"
    program = f"import sys, gridscope.cli.commands; print(sys.modules.keys() & {heavy})"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


def test_without_jax_numpy_is_measured_and_jax_is_explained(site):
    commands = "bench tally --runs 1", "run tally --backend jax"
    measured, (code, _, err) = in_new_process(site, *commands, without=("jax", "equinox"))
    assert measured.code == 0
    assert measured.number("NumPy, single env") > 0
    assert "JAX rows are left out" in measured.out
    assert (code, err.count("\n")) == (1, 1)
    assert "pip install jax" in err


@pytest.fixture(scope="module")
def on_jax(site):
    """JAX's devices are fixed once it starts, so these need a process of their own."""
    commands = {
        "run": "run tally --envs 6 --steps 30 --backend jax",
        "bench": "bench sketch --envs 5 --steps 8 --runs 2 --backend numpy --backend jax",
        "failure": 'run tally --backend jax --envs 2 --set rewards={"spoilt":1}',
    }
    return dict(zip(commands, in_new_process(site, *commands.values()), strict=True))


@pytest.mark.jax
def test_on_jax_run_uses_every_core_and_agrees_with_numpy(on_jax):
    ran, on_numpy = on_jax["run"], gridscope("run", "tally", "--envs", 6, "--steps", 30)
    assert f"JAX, {min(6, usable_cores())} CPU device" in ran.out
    assert "of compiling" in ran.value("time")
    for label in ("totals", "episodes", "mean return", "mean length"):
        assert ran.value(label) == on_numpy.value(label)


@pytest.mark.jax
def test_a_check_that_fires_in_compiled_code_is_one_message(on_jax):
    code, _, err = on_jax["failure"]
    assert code == 1
    assert re.fullmatch(r"Compiling ...\nError: At batch index \d: .*'spoilt'.*\n", err)


@pytest.mark.jax
def test_bench_reports_three_speeds(on_jax):
    rows = re.findall(r"^  (\w+, .+?)  +[\d,]+ +\d+%", on_jax["bench"].out, re.MULTILINE)
    assert rows[:2] == ["NumPy, single env", "JAX, single env"]
    assert rows[2].startswith(f"JAX, 5 envs, {min(5, usable_cores())} device")


@pytest.mark.jax
def test_the_timed_work_takes_the_steps_that_it_counts():
    settings = {"goal": 99, "max_steps": 999, "auto_reset": True}
    env, on_jax = gs.make("tally", **settings), gs.make("tally", backend="jax", **settings)
    random, key = env.world.random, np.array([0, 3], np.uint32)

    def last_observation():
        state, _ = env.reset(key)
        for step in [*range(9), *range(9)]:
            state, obs, *_ = env.step(state, env.sample_actions(random.fold_in(key, step)))
        return obs

    batch = gs.rollout(env, n_envs=4, n_steps=18, seed=3).obs
    for work, n_steps, expected in (
        (bench._stepping(env, 9, 3), 9, last_observation()),
        (bench._stepping(on_jax, 9, 3), 9, last_observation()),
        ([*bench._cases(on_jax, 4, 9, 3).values()][1](), 36, batch),
    ):
        work.run()
        assert work.n_steps == n_steps
        np.testing.assert_array_equal(work.run(), expected)

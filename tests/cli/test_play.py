"""`gridscope play`, from a pipe, in a pseudo-terminal and in a window that nobody sees."""

import os
import select
import signal
import subprocess
import sys

import gridscope as gs
import pytest
from command_line import TOYS, environment, gridscope, only_installed, write_packages
from gridscope.cli import play as play_module
from gridscope.cli.controls import keymap_of
from gridscope.cli.terminal import Terminal
from gridscope.viewing.viewer import Window

UP, DOWN, RIGHT, LEFT = "\x1b[A", "\x1b[B", "\x1b[C", "\x1bOD"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return write_packages(tmp_path_factory.mktemp("site"), TOYS)


@pytest.fixture(autouse=True)
def toys(site):
    with only_installed(site):
        yield


def last_screen(*arguments, keys):
    code, out, err = gridscope("play", *arguments, stdin=keys)
    assert (code, err) == (0, "")
    return out[out.rindex("\nstep ") :]


def test_two_people_move_their_own_agents():
    screen = last_screen("yard", keys=f"Dd {RIGHT}{UP}{LEFT}?\n")
    assert "agent 0 at (1, 2), facing right, holding ball" in screen
    assert "agent 1 at (2, 2), facing left" in screen
    assert "return -0.125 / -0.25" in screen
    assert screen.endswith("Stopped after 6 steps.\n")


def test_one_person_may_use_either_side_of_the_keyboard():
    screen = last_screen("yard", "--players", 1, keys=f"d{DOWN}")
    assert "agent 0 at (2, 2)" in screen
    assert "agent 1 at (3, 1)" in screen


def test_keys_after_quitting_or_the_end_do_nothing_until_a_restart():
    assert "step 1\n" in last_screen("yard", keys="dqd")
    assert "over: r starts another" in last_screen("yard", "--set", "max_steps=2", keys="xxx")
    assert "step 1\n" in last_screen("yard", "--set", "max_steps=2", keys="xxxrx")


@pytest.mark.parametrize("action_set", ["cardinal", "rotation"])
def test_each_player_has_one_key_for_each_action(action_set):
    env = gs.make("yard", action_set=action_set)
    bindings = keymap_of(env, 2)
    assert sorted(bindings.values()) == [(a, n) for a in (0, 1) for n in range(env.action_space.n)]
    assert env.action_names[bindings["w"][1]] in ("up", "forward")
    assert not {"q", "r"} & bindings.keys()


def test_more_actions_than_keys_are_typed():
    @gs.hookimpl
    def gridscope_scopes():
        actions = gs.ActionSet("many", [f"a{number}" for number in range(20)], idle="a0")
        yield gs.GridScope("many", actions=actions, layouts={"cell": ["+ "]})

    assert keymap_of(gs.make("many", plugins=[gridscope_scopes]), 1) == {}


def test_in_real_time_both_players_act_in_one_step_and_the_world_goes_on(monkeypatch):
    now, presses = [0.0], iter([["d", "right"], [], [], ["q"]])

    def keys(self, timeout):
        now[0] += 0.25
        return next(presses)

    monkeypatch.setattr(Terminal, "keys", keys)
    monkeypatch.setattr(play_module.time, "monotonic", lambda: now[0])
    out = gridscope("play", "yard", "--fps", 4).out
    assert "step 1\nagent 0 at (1, 2), facing right\nagent 1 at (3, 2), facing right" in out
    assert out.endswith("Stopped after 3 steps.\n")


def test_numbered_actions_can_be_typed():
    screen = last_screen("yard", "--typed", keys="right; 3\n\n;up")
    assert "step 3\nagent 0 at (1, 2), facing right\nagent 1 at (2, 2), facing up" in screen


def test_structured_actions_are_typed():
    out = gridscope("play", "sketch", stdin="dark 0,0 1,2\n1 0,1\nquit\n2 1,1\n").out
    assert "INK ROW,COLUMN ..." in out
    assert "sheet [[2, 1, 0], [0, 0, 2]]" in out
    assert out.endswith("Stopped after 2 steps.\n")
    assert "\x1b" not in out


@pytest.mark.parametrize(
    ("scope", "line", "words"),
    [
        ("sketch", "drak 0,0", "Did you mean 'dark'"),
        ("sketch", "7", "There is no ink 7"),
        ("sketch", "dark 0,3", "not a cell"),
        ("sketch", "dark -1,0", "not a cell"),
        ("sketch", "dark 0,x", "not a number"),
        ("yard", "up up", "too long"),
        ("yard", "up; up; up", "at most 2"),
        ("yard", "4294967296", "no action"),
        ("yard", "9", "valid actions are 0 to 6"),
    ],
)
def test_a_mistyped_action_is_explained_and_takes_no_step(scope, line, words):
    code, out, _ = gridscope("play", scope, "--typed", stdin=f"{line}\n\n")
    assert code == 0
    assert words in out
    assert out.endswith("Stopped after 1 step.\n")


@pytest.mark.parametrize("ending", ["q", "SIGINT", "SIGTERM", "SIGHUP", "gone"])
@pytest.mark.usefixtures("ctrl_c")
def test_a_terminal_takes_keys_at_once_and_is_restored(site, ending, tmp_path, request):
    termios = pytest.importorskip("termios")
    ours, theirs = os.openpty()
    before, seen = termios.tcgetattr(theirs), bytearray()

    def wait_for(text):
        while text.encode() not in seen:
            assert select.select([ours], [], [], 120)[0], seen.decode()
            seen.extend(os.read(ours, 4096))

    command = [sys.executable, "-m", "gridscope", "play", "yard", "--record", tmp_path / "game"]
    (tmp_path / "game").write_text("older")
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
    # Under nohup, the child would inherit an order to ignore the signal.
    usual = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    request.addfinalizer(lambda: signal.signal(signal.SIGHUP, usual))
    variables = environment(site, TERM="xterm")
    with subprocess.Popen(command, env=variables, **streams) as process:
        try:
            wait_for("q quits")
            assert not termios.tcgetattr(theirs)[3] & (termios.ECHO | termios.ICANON)
            os.write(ours, b"d")
            wait_for("agent 0 at (1, 2)")
            os.write(ours, RIGHT.encode())
            wait_for("agent 1 at (3, 2)")
            if ending == "gone":
                os.dup2(theirs, ours)  # It closes our end.
                process.wait(120)
            else:
                if ending == "q":
                    os.write(ours, b"q")
                else:
                    process.send_signal(getattr(signal, ending))
                wait_for("\x1b[?25h\x1b[?1049l")
                codes = {"q": 0, "SIGINT": 130, "SIGTERM": -15, "SIGHUP": -1}
                assert process.wait(120) == codes[ending]
                assert termios.tcgetattr(theirs) == before
            assert gs.load_recording(tmp_path / "game").lengths.tolist() == [2]
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)


def test_a_window_takes_keys_until_it_is_closed(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    pygame = pytest.importorskip("pygame")
    presses = [pygame.K_d, pygame.K_RIGHT, pygame.K_d, pygame.K_SPACE]
    events = [pygame.event.Event(pygame.KEYDOWN, key=key) for key in presses]
    events.append(pygame.event.Event(pygame.QUIT))
    show, pictures = Window.show, []

    def show_and_press(self, picture, title=None):
        show(self, picture, title)
        if title:
            pictures.append(picture.tobytes())
            pygame.event.post(events.pop(0))

    monkeypatch.setattr(Window, "show", show_and_press)
    screen = last_screen("yard", "--window", keys="")
    assert "agent 0 at (1, 2), facing right, holding ball\nagent 1 at (3, 2)" in screen
    assert len(set(pictures)) == 5


def test_a_window_does_not_swallow_sigterm():
    pytest.importorskip("pygame")
    program = (
        "import numpy, signal; from gridscope.viewing.viewer import Window;"
        "Window('', numpy.zeros((8, 8, 3), numpy.uint8)); signal.raise_signal(signal.SIGTERM)"
    )
    variables = os.environ | {"SDL_VIDEODRIVER": "dummy"}
    variables.pop("SDL_NO_SIGNAL_HANDLERS", None)
    assert subprocess.run([sys.executable, "-c", program], env=variables).returncode == -15


def test_a_window_without_its_extra_is_explained(monkeypatch):
    monkeypatch.setitem(sys.modules, "pygame", None)
    code, _, err = gridscope("play", "yard", "--window")
    assert code == 1
    assert "pip install pygame-ce" in err

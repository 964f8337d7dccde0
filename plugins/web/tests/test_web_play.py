"""Games over the WebSocket, without a browser."""

import base64
import http.client
import io
import json
import re
import signal
import subprocess
import sys

import gridscope as gs
import numpy as np
import pytest
from gridscope_web import frames, limits, results
from PIL import Image
from small_grids import grid
from web_servers import Player, eventually, process, recordings, served
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect


def kitchen(**settings):
    return gs.make("overcooked_ai/cramped_room", **settings)


def pair(address, seats=(0, 1)):
    players = [Player(address) for _ in seats]
    for player, seat in zip(players, seats, strict=True):
        player.press("welcome", seat=seat)
    for player in players:
        player.until(step=0)
    return players


def get(address, path="/", **headers):
    connection = http.client.HTTPConnection(address)
    connection.request("GET", path, headers=headers)
    response = connection.getresponse()
    return response.status, response.read().decode(), response.headers


def test_a_game_beside_a_policy_replays_to_what_was_shown(tmp_path):
    env = kitchen(max_steps=60)
    with served(env, partners=["greedy"], fps=0, seed=1, record=tmp_path) as address:
        player = Player(address).enter(seat=1)
        player.act("right", *["stay"] * 59)
        last = player.until("result")["last"]
    [recording] = recordings(tmp_path)
    assert recording.policies == ("greedy", "human")
    assert last == {"status": "finished", "score": f"{recording.returns[0, 1]:g}"}
    assert player.frame["scores"] == [last["score"]] != ["0"]
    assert recording.arrays()["actions"][0, 1] == env.action_names.index("right")
    scenes = gs.Scenes(recording.env)
    for png, sprite in zip(player.cells, scenes(recording.states()[-1]).cells, strict=True):
        assert np.array_equal(Image.open(io.BytesIO(base64.b64decode(png))), scenes.picture(sprite))
    assert "greedy" not in "".join(player.heard)


def test_a_timed_game_goes_on_without_keys_and_can_be_watched():
    with served(kitchen(max_steps=4), partners=["greedy"], fps=30, watch=True) as address:
        watcher = Player(address)
        watcher.until("result")
    assert (watcher.frame["step"], len(watcher.frame["scores"])) == (4, 2)


def test_people_are_paired_by_their_seats_and_move_only_their_own(tmp_path):
    env = grid(["+  ", "+  "])
    with served(env, fps=0, record=tmp_path) as address:
        first, rival = Player(address), Player(address)
        for each in (first, rival):
            each.press("welcome", seat=0)
            each.until("waiting")
        second = Player(address).enter(seat=1)
        first.until(step=0)
        for junk in (-1, 7, True, 1.0, "1", [1, 1], None):
            second.send(type="act", action=junk)
        second.send(type="act", action=env.action_names.index("right"), seat=0)
        assert second.until(step=1)["you"] == [1, 1]
        assert first.until(step=1)["you"] == [0, 0]
        rival.sync()
        assert rival.page["name"] == "waiting"
    assert len([*tmp_path.glob("*.rec")]) == 1


def test_a_limited_view_is_sent_the_same_whatever_is_hidden():
    def heard(rows):
        caption = {"caption": lambda world, state: str(state.agent_pos.tolist())}
        env = grid(rows, features=["local_view"], make={"view_occlusion": "line"}, **caption)
        with served(env, partners=["random"], seat=0, fps=0) as address:
            player = Player(address).enter()
            player.act("left", "noop", "right")
        assert "" in player.cells
        return [text for text in player.heard if '"frame"' in text]

    assert heard(["+#  +", "##   "]) == heard(["+#+# ", "##  #"])


def test_a_lost_connection_pauses_the_game_and_a_reload_rejoins():
    with served(kitchen(), fps=30) as address:
        first, second = pair(address)
        first.close()
        second.until("game", paused=True)
        second.sync()
        first = first.again()
        assert first.until("game")["seat"] == 0
        assert first.until()["step"] == second.frame["step"]
        assert first.cells == second.cells
        first.until()
        other_tab = first.again()
        assert "another tab" in first.until("refused")["text"]
        assert other_tab.until("game")["seat"] == 0


@pytest.mark.parametrize("leave", [Player.close, lambda player: player.send(type="leave")])
def test_a_partner_who_leaves_ends_the_game_which_is_saved(tmp_path, leave):
    with served(kitchen(), fps=0, patience=0.05, record=tmp_path) as address:
        first, second = pair(address)
        first.act("left")
        leave(first)
        assert second.until("result")["last"]["status"] == "partner_left"
        assert recordings(tmp_path)[0].lengths.tolist() == [1]


def test_past_the_limit_of_games_people_wait_and_past_that_of_browsers_are_refused():
    with served(kitchen(max_steps=1), partners=["idle"], fps=0, max_games=1) as address:
        first, second = Player(address).enter(), Player(address)
        second.press("welcome")
        second.until("waiting")
        rest = [Player(address) for _ in range(limits.BROWSERS_PER_GAME - 2)]
        for each in rest:
            each.until("welcome")
        assert "full" in Player(address).until("refused")["text"]
        first.act("stay")
        second.until("game")


@pytest.mark.parametrize("part", ["rule", "sprite"])
def test_a_failure_ends_that_game_alone_and_keeps_its_steps(tmp_path, part, caplog):
    def rule(state, actions):
        if part == "rule" and state.agent_pos[0, 1] == 2:
            raise RuntimeError("secret")
        return state

    def overlay(world, state, pen_at):
        if part == "sprite" and state.agent_pos[0, 1] == 2:
            pen_at(0, 0).circle("secret", 1, "red")

    handlers = [gs.InteractionHandler("rule", rule)]
    env = grid(["+  "], handlers=handlers, overlay=overlay, make={"n_agents": 1})
    with served(env, fps=0, record=tmp_path) as address:
        unlucky, other = Player(address).enter(), Player(address).enter()
        unlucky.act("right")
        for _ in range(2):
            unlucky.send(type="act", action=env.action_names.index("right"))
        assert unlucky.until("result")["last"]["status"] == "failed"
        assert len([*tmp_path.glob("*.rec")]) == 1
        other.act("noop")
    assert "secret" in caplog.text
    assert "secret" not in "".join(unlucky.heard)


@pytest.mark.parametrize("stop", ["SIGTERM", "SIGHUP"])
def test_stopping_the_command_saves_every_game_in_play(tmp_path, stop, request):
    # Under nohup the server would inherit, and rightly keep, an ignored SIGHUP.
    usual = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    request.addfinalizer(lambda: signal.signal(signal.SIGHUP, usual))
    with process("foraging", "--with=greedy", "--fps=0", "--record", tmp_path) as (address, child):
        players = [Player(address).enter() for _ in range(2)]
        players[0].act("noop")
        players[1].act("noop", "noop")
        players[1].close()
        child.send_signal(getattr(signal, stop))
        assert child.wait(30) == 0
    assert sorted(each.lengths[0] for each in recordings(tmp_path)) == [1, 2]


def test_a_save_that_fails_is_tried_again_before_the_result(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(results, "RETRY_SECONDS", 0.01)
    folder = tmp_path / "games"
    with served(kitchen(max_steps=1), partners=["idle"], fps=0, record=folder) as address:
        folder.rmdir()
        (player := Player(address).enter()).act("stay")
        eventually(lambda: "not saved yet" in caplog.text)
        folder.mkdir()
        player.until("result")
    assert len(recordings(folder)) == 1


def test_a_replay_gives_any_step_of_any_episode_and_file(tmp_path):
    gs.evaluate(kitchen(max_steps=50), "greedy", episodes=2, record=tmp_path / "a.rec")
    (tmp_path / "b.rec").write_text("damaged")
    returns = gs.load_recording(tmp_path / "a.rec").returns
    with served(replay=tmp_path) as address:
        watcher = Player(address)
        watcher.press("replay", type="open", file=0, episode=1)
        assert watcher.until("replay")["episode"] == 1
        watcher.send(type="seek", step=50)
        assert watcher.until(step=50)["scores"] == [f"{each:g}" for each in returns[1]] != ["0"] * 2
        watcher.send(type="open", file=1)
        watcher.press("unreadable", type="open", file=0)
        watcher.until("replay")


def test_only_the_server_s_own_page_may_connect():
    def may_connect(origin):
        try:
            with connect(f"ws://{address}/play", origin=origin, proxy=None):
                return True
        except InvalidStatus:
            return False

    with served(kitchen(), url="https://Games.example:443/lab") as address:
        assert may_connect(f"http://{address}")
        assert may_connect("https://games.example")
        others = ["https://other.example", "http://games.example", "http://127.0.0.1:1", "null"]
        assert not any(map(may_connect, others))
        assert get(address, Host="other.example")[0] == 403
        assert get(address, Host="games.example")[0] == 200
        assert get(address, "/../server.py")[0] == 404
        _, page, headers = get(address)
        assert "default-src 'self'" in headers["Content-Security-Policy"]
        for name in re.findall(r'(?:src|href)="(?!data:)([^"]+)"', page):
            assert get(address, f"/{name}")[0] == 200


@pytest.mark.parametrize(
    "messages",
    [
        [json.dumps({"type": "ping", "padding": "x" * limits.MESSAGE_BYTES})],
        ["{}"] * 20 * limits.MESSAGES_PER_SECOND,
        ["[1]"],
        ["[" * 5000],
        [b"{}"],
    ],
    ids=["large", "many", "list", "deep", "binary"],
)
def test_a_bad_message_closes_that_connection_alone(messages):
    def offend(player):
        for message in messages:
            player.socket.send(message)
        player.until("never")

    with served(kitchen(), partners=["idle"], fps=0) as address:
        other = Player(address).enter()
        with pytest.raises(ConnectionClosed):
            offend(Player(address).enter())
        other.act("stay")


def test_a_browser_s_sheet_is_bounded(monkeypatch):
    monkeypatch.setattr(frames, "_KEPT_SPRITES", 2)
    sheet = frames.Sheet()
    messages = [sheet.message(frames.Frame((1, 1), [str(n)], [], {})) for n in range(7)]
    assert ["shape" in each for each in messages] == [True, False, False] * 2 + [True]


@pytest.mark.parametrize(
    ("id", "options", "words"),
    [
        ("arc", {}, "cannot be served.*not a gs.GridScope"),
        (None, {}, "one of an ID"),
        (None, {"study": "a.toml"}, "--record"),
        (None, {"study": "a.toml", "fps": 3}, "--fps has no use"),
        ("foraging", {"seat": 2}, "no seat 2"),
        ("foraging", {"players": 3}, "3 people"),
        ("foraging", {"players": 2, "partners": ["greedy"]}, "every seat"),
        ("foraging", {"partners": ["gredy"]}, "greedy"),
        ("foraging", {"url": "games.example"}, "--url must be like"),
    ],
)
def test_what_cannot_be_served_is_refused_at_the_start(id, options, words):
    with pytest.raises(gs.ConfigError, match=words), served(id and gs.make(id), **options):
        pass


def test_making_an_env_and_listing_commands_load_no_server():
    script = (
        "import sys, gridscope as gs, gridscope_web.plugin as plugin\n"
        "gs.make('foraging'); list(plugin.gridscope_commands()); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"starlette", "uvicorn", "websockets", "pydantic"}.isdisjoint(loaded)

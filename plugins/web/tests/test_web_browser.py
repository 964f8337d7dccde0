"""The page, in headless Chromium. It may log no error, and load nothing from elsewhere."""

import shutil

import gridscope as gs
import pytest
from small_grids import grid
from web_servers import STUDY, process, recordings, served, table

pytestmark = pytest.mark.browser

QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
QUIET += ["--disable-component-update", "--disable-sync"]
PHONE = {"viewport": {"width": 390, "height": 760}, "is_mobile": True, "has_touch": True}


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium")
    assert chromium, "Install Chromium, and put it on PATH."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def visit(browser):
    contexts, errors = [], []

    def open_page(address, query="", **device):
        def note(message):
            if message.type == "error" and "WebSocket connection" not in message.text:
                errors.append(message.text)

        contexts.append(browser.new_context(**device))
        page, home = contexts[-1].new_page(), f"http://{address}/"
        page.on("pageerror", errors.append)
        page.on("console", note)
        page.on("request", lambda each: each.url.startswith(home) or errors.append(each.url))
        page.goto(home + query)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert errors == []


def shows(page, selector, text):
    page.locator(f'{selector}:text-is("{text}")').wait_for()


def click(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def picture(page):
    """Return the canvas once something is drawn on it, and it has settled."""
    seen = []
    while len(seen) < 2 or seen[-1] != seen[-2] or len(seen[-1]) < 5000:
        assert len(seen) < 100
        page.wait_for_timeout(150)
        seen.append(page.locator("canvas").evaluate("canvas => canvas.toDataURL()"))
    return seen[-1]


def moves(recording, seat):
    return [recording.env.action_names[n] for n in recording.arrays()["actions"][:, seat]]


def test_a_game_beside_a_policy_replays_to_the_score_shown(visit, tmp_path):
    env = gs.make("overcooked_ai/cramped_room", max_steps=60)
    with served(env, 0.2, partners=["greedy"], fps=30, seed=1, record=tmp_path) as address:
        page = visit(address)
        page.get_by_label("Player 1").check()
        page.keyboard.press("Enter")
        page.locator("#left").wait_for()
        page.keyboard.down("ArrowRight")
        shows(page, "#ending", "Game over")
        score = page.inner_text("#final")
    [recording] = recordings(tmp_path)
    assert float(score) == recording.rewards().sum(0)[1] > 0
    assert moves(recording, 1).count("right") > 1
    with served(replay=tmp_path) as address:
        page = visit(address)
        first = picture(page)
        click(page, "Play")
        page.locator('#step:not(:text-is("0"))').wait_for()
        click(page, "Pause")
        paused = picture(page), page.inner_text("#step")
        page.wait_for_timeout(400)
        assert (picture(page), page.inner_text("#step")) == paused
        page.fill("#slider", "60")
        shows(page, "#step", 60)
        assert page.locator(".scores dd").all_inner_texts() == [score] * 2
        page.fill("#slider", "0")
        shows(page, "#step", 0)
        assert picture(page) == first != paused[0]


def test_two_people_play_by_key_and_by_touch_through_a_reload(visit, tmp_path):
    with served(gs.make("foraging", max_steps=9), fps=0, record=tmp_path) as address:
        desk, phone = visit(address), visit(address, **PHONE)
        desk.get_by_label("Player 0").check()
        click(desk, "Find a partner")
        shows(desk, "h1", "Waiting for a partner")
        click(phone, "Find a partner")
        shows(desk, "#left", 9)
        desk.keyboard.press("s")
        shows(phone, "#left", 8)
        phone.get_by_role("button", name="left").tap()
        shows(desk, "#left", 7)
        assert phone.evaluate("document.documentElement.scrollWidth") <= PHONE["viewport"]["width"]
        before = picture(desk)
        desk.reload()
        shows(desk, "#left", 7)
        assert picture(desk) == before
        desk.keyboard.press("Space")
        shows(phone, "#left", 6)
        phone.on("dialog", lambda dialog: dialog.accept())
        click(phone, "Leave the game")
        shows(desk, "#ending", "Your partner left")
    [recording] = recordings(tmp_path)
    assert moves(recording, 0) == ["down", "noop", "load"]
    assert moves(recording, 1) == ["noop", "left", "noop"]


def test_a_dropped_connection_rejoins_by_itself(visit):
    with served(gs.make("foraging", max_steps=9), partners=["idle"], fps=0) as address:
        page = visit(address)
        page.add_init_script(
            "WebSocket = class extends WebSocket { constructor(a) { super(a); self.line = this } }"
        )
        page.reload()
        click(page, "Play")
        shows(page, "#left", 9)
        page.evaluate("line.close()")
        page.locator("#offline").wait_for()
        page.locator("#offline").wait_for(state="hidden")
        page.keyboard.press("x")
        shows(page, "#left", 8)


def test_a_whole_study_from_the_command(visit, tmp_path):
    (file := tmp_path / "study.toml").write_text(STUDY, encoding="utf-8-sig", newline="\r\n")
    with process("--study", file, "--record", tmp_path / "out") as (address, _):
        page, scores = visit(address, "?id=%3Cimg%20src%3Dx%3E"), []
        shows(page, "li", "Be <b>quick</b>")
        click(page, "Begin")
        for steps in (3, 2):
            click(page, "Start the round")
            for left in range(steps, 0, -1):
                shows(page, "#left", left)
                page.keyboard.press("ArrowUp")
            shows(page, "h1", "About that round")
            page.reload()
            scores.append(float(page.inner_text("#final")))
            click(page, "Continue")
            page.get_by_label(str(steps), exact=True).check()
            page.locator("textarea").press_sequentially("=was d")
            click(page, "Continue")
        shows(page, "#code", "DONE-42")
        other = visit(address, "?id=%3Cimg%20src%3Dx%3E")
        assert "another browser" in other.inner_text("#reason")
    rows = table(tmp_path / "out")
    assert [float(row["score"]) for row in rows] == scores
    assert [(row["participant"], row["answer_fluent"], row["answer_notes"]) for row in rows] == [
        ("<img src=x>", rating, "'=was d") for rating in "32"
    ]


def test_policies_are_watched_live(visit):
    env = gs.make("overcooked_ai/cramped_room", max_steps=45)
    with served(env, partners=["greedy"], watch=True, fps=30, seed=0) as address:
        page = visit(address)
        shows(page, "#ending", "Game over")
        assert page.locator(".scores dd").all_inner_texts() == ["20", "20"]


def test_a_role_has_its_own_actions_and_an_action_s_further_parts_stand(visit, tmp_path):
    actions = gs.ActionSet("talk", ["left", "right", "noop"], idle="noop", parts={"word": 4})
    roles = [gs.Role("guide", actions=["noop", "right", "word"]), gs.Role("runner")]
    env = grid(["+  +"], actions=actions, roles=roles, make={"max_steps": 9})
    with served(env, partners=["idle"], seat=0, fps=0, record=tmp_path) as address:
        page = visit(address)
        click(page, "Play")
        page.get_by_label("word").select_option("3")
        assert page.locator(".keys dt").all_text_contents() == ["right", "wait"]
        page.keyboard.press("d")
        shows(page, "#left", 8)
        page.reload()
        assert page.get_by_label("word").input_value() == "3"
        page.keyboard.press("x")
        shows(page, "#left", 7)
    [file] = tmp_path.glob("*.rec")
    played = gs.load_recording(file, plugins=env.config.plugins).arrays()["actions"]
    assert played[:, 0].tolist() == [[1, 3], [2, 3]]

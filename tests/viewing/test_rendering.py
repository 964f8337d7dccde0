"""Pictures, text pictures, GIFs and the live viewer."""

import base64
import copy
import pickle
import sys
import types

import gridscope as gs
import numpy as np
import pytest
import toy_scopes
from gridscope.grid.draw.lettering import fit
from gridscope.viewing.viewer import Viewer, plain
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageSequence
from small_grids import grid
from stepping import play

SIDE = 64


def make(id="yard", **settings):
    return gs.make(id, plugins=[toy_scopes], **settings)


def drawn(layout=("+ ", "  "), **fields):
    """Return an env of a scope with the given fields, and its first state."""

    @gs.hookimpl
    def gridscope_scopes():
        yield gs.GridScope("drawn", layouts={"only": layout}, **fields)

    env = gs.make("drawn", plugins=[gridscope_scopes])
    return env, env.reset(0)[0]


def tile(picture, row, column):
    return picture[row * SIDE : (row + 1) * SIDE, column * SIDE : (column + 1) * SIDE]


def frames_of(path):
    with Image.open(path) as gif:
        return [np.asarray(frame.convert("RGB")) for frame in ImageSequence.Iterator(gif)]


def assert_gif_shows(path, env, states):
    frames = frames_of(path)
    assert len(frames) == len(states)
    for frame, state in zip(frames, states, strict=True):
        assert np.abs(frame.astype(int) - env.render(state)).max() < 48


@pytest.fixture(scope="module")
def env():
    return make(max_steps=4)


@pytest.fixture(scope="module")
def states(env):
    return gs.rollout(env, seed=1, record=["state"]).episode()


def test_both_backends_draw_the_same_and_still_pickle(env, backend):
    other = make(max_steps=4, backend=backend)
    state, _ = env.reset(3)
    own = gs.tree_map(other.world.xp.asarray, state)
    picture = other.render(own)
    assert (picture.dtype, picture.shape) == (np.uint8, (7 * SIDE + 24, 7 * SIDE, 3))
    np.testing.assert_array_equal(picture, env.render(state))
    assert other.render(own, "ansi") == env.render(state, "ansi")
    assert pickle.loads(pickle.dumps(other)) == other


def test_a_picture_does_not_depend_on_those_before(env, states):
    first = env.render(states[0])
    for state in states:
        env.render(state)[:] = 0
    np.testing.assert_array_equal(env.render(states[0]), first)


def test_every_facing_item_and_agent_looks_different(env, states):
    looks = {
        tile(env.render(state), 2, 3).tobytes()
        for facing in range(4)
        for held in ("empty", "key", "ball")
        for places in ([[2, 3], [5, 5]], [[5, 5], [2, 3]])
        for state in [
            states[0].replace(
                agent_pos=places, agent_dir=[facing] * 2, agent_inv=[env.world.ids[held]] * 2
            )
        ]
    }
    assert len(looks) == 4 * 3 * 2


@pytest.mark.parametrize(("facing", "point"), [(0, (96, 130)), (1, (130, 96)), (3, (62, 96))])
def test_an_arrow_in_the_agents_colour_marks_the_faced_edge(facing, point):
    env, state = drawn(["   ", " + ", "   "])
    picture = env.render(state.replace(agent_dir=[facing]))
    assert "#" + picture[point].tobytes().hex() == gs.AGENT_COLORS[0]


def test_doors_and_counters_show_their_state(env, states):
    pictures = [
        env.render(states[0].replace(object_state_map=np.where(mask, value, 0)))
        for name, values in (("door", [1, 2]), ("counter", [0, 5, env.world.ids["ball"]]))
        for mask in [env.world.where(states[0], name)]
        for value in values
    ]
    assert len({picture.tobytes() for picture in pictures}) == 5


def test_the_text_picture(env, states):
    state = play(env, states[0], "right right", "pickup_drop right").state
    assert env.render(state, "ansi").splitlines() == [
        "# # # # # # #",
        "#   >0    C #",
        "# K       B #",
        "#     >1    #",
        "# # # D # # #",
        "#     *     #",
        "# # # # # # #",
        "step 2",
        "agent 0 at (1, 2), facing right, holding ball",
        "agent 1 at (3, 3), facing right, finished",
    ]


def test_text_names_objects_that_have_no_character():
    env, state = drawn(["+C "], objects=[gs.ObjectType("gem", can_pick_up=True)])
    text = env.render(gs.arrange(env, state, items=[[0, 1, "gem"], [0, 2, "gem"]]), "ansi")
    assert text.splitlines()[0].endswith("Cgg")
    assert text.splitlines()[-1] == "gem at (0, 1), (0, 2)"


@pytest.mark.parametrize("shape", [(1, 1), (1, 40), (30, 3), (256, 256)])
def test_any_map_has_one_even_size_whatever_the_caption(shape):
    rows = ["+".ljust(shape[1]), *[" " * shape[1]] * (shape[0] - 1)]
    env, state = drawn(rows, caption=lambda world, state: ["word " * 40] * int(state.time))
    sizes = {env.render(state.replace(time=time)).shape for time in (0, 3)}
    ((height, width, _),) = sizes
    assert height % 2 == width % 2 == 0
    assert max(height, width) < 2100


@given(
    notes=st.lists(st.text("abW ,\n(", max_size=60), max_size=6),
    width=st.integers(100, 600),
    height=st.sampled_from([18, 36]),
)
def test_captions_fit_and_lose_nothing_in_silence(notes, width, height):
    lines, size = fit(notes, width, height)
    assert all(gs.legible("", size)[1].getlength(line) <= width for line in lines)
    assert len(lines) * size <= height
    shown = " ".join(lines)
    assert shown.split() == " ".join(notes).split() or "..." in shown


def test_sprites_and_overlays_draw_where_they_are_told():
    def sprite(pen, state):
        pen.within((0, 0, 0.5, 1)).rectangle((0, 0, 1, 1), "#ff0000")

    def overlay(world, state, pen_at):
        pen_at(0, 3).polygon([(0, 0), (1, 0), (1, 0.5), (0, 0.5)], "#0000ff80")

    flag = gs.ObjectType("flag", char="F", sprite=sprite)
    env, state = drawn(["+ FF"], objects=[flag], overlay=overlay)
    picture = env.render(state)
    assert tile(picture, 0, 2)[10, 10].tolist() == [255, 0, 0]
    assert tile(picture, 0, 2)[10, 50].tolist() != [255, 0, 0]
    assert tile(picture, 0, 3)[10, 10].tolist() == [127, 0, 128]
    assert tile(picture, 0, 3)[50, 10].tolist() == [255, 0, 0]


@pytest.mark.parametrize(
    ("overlay", "words"),
    [
        (lambda world, state, pen_at: pen_at(-1, 0), "off the map"),
        (lambda world, state, pen_at: pen_at(0, 0).object("wal"), "Did you mean 'wall'"),
        (lambda world, state, pen_at: pen_at(0, 0).circle(0.2, (0, 0), "red"), "centre, radius"),
        (lambda world, state, pen_at: pen_at(0, 0).ellipse((0, 0, 1, 1), "redd"), "color.*redd"),
    ],
)
def test_a_slip_in_drawing_is_named(overlay, words):
    env, state = drawn(overlay=overlay)
    with pytest.raises(gs.PluginError, match=words):
        env.render(state)


def test_a_gif_can_be_made_of_any_form_of_rollout(env, states, tmp_path):
    stacked = gs.tree_map(lambda *leaves: np.stack(leaves), *states)
    steps = [gs.Step(state, None, None, None, {}) for state in states]
    longer_than_the_episode = gs.rollout(env, seed=1, n_steps=7, record=["state"])
    gs.save_gif(tmp_path / "list.gif", env, states)
    assert_gif_shows(tmp_path / "list.gif", env, states)
    for form in (iter(states), stacked, steps, longer_than_the_episode):
        gs.save_gif(str(tmp_path / "other.gif"), env, form)
        assert (tmp_path / "other.gif").read_bytes() == (tmp_path / "list.gif").read_bytes()


def test_a_gif_shows_the_chosen_env_of_a_batch(backend, tmp_path):
    env = make("tally", backend=backend, goal=12, max_steps=9)
    always_add = np.ones(1, np.int32)
    result = gs.rollout(env, lambda obs, key: always_add, n_envs=4, record=["state"])
    index = int(np.argmax(result.state.total[:, 0] != result.state.total[0, 0]))
    assert index > 0
    gs.save_gif(tmp_path / "a.gif", env, result, index=index, fps=10)
    shades = [frame[0, 0, 0] for frame in frames_of(tmp_path / "a.gif")]
    assert shades == [20 * state.total[0] for state in result.episode(index)]
    with Image.open(tmp_path / "a.gif") as gif:
        assert (gif.info["duration"], gif.info["loop"]) == (100, 0)


def test_a_gif_is_written_through_a_link(env, states, tmp_path):
    (tmp_path / "latest.gif").symlink_to("real.gif")
    gs.save_gif(tmp_path / "latest.gif", env, states)
    assert (tmp_path / "latest.gif").is_symlink()
    assert_gif_shows(tmp_path / "real.gif", env, states)


@pytest.mark.parametrize("colours", [1, 2])
def test_a_still_too_long_for_one_frame_keeps_its_time(colours, tmp_path):
    env, state = drawn(draw=lambda world, state: np.arange(48).reshape(4, 4, 3) // 3 % colours)
    gs.save_gif(tmp_path / "still.gif", env, [state] * 20, fps=0.01)
    with Image.open(tmp_path / "still.gif") as gif:
        assert sum(frame.info["duration"] for frame in ImageSequence.Iterator(gif)) == 20 * 100_000


def test_in_a_notebook_a_gif_shows_inline(env, states, tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "IPython", raising=False)
    assert gs.save_gif(tmp_path / "a.gif", env, states) is None
    monkeypatch.setitem(sys.modules, "IPython", types.SimpleNamespace())
    html = gs.save_gif(tmp_path / "a.gif", env, states)._repr_html_()
    data = base64.b64encode((tmp_path / "a.gif").read_bytes()).decode()
    assert f'src="data:image/gif;base64,{data}"' in html


@pytest.mark.jax
@pytest.mark.peers
def test_a_gif_takes_the_env_and_the_states_of_a_jaxmarl_script(tmp_path):
    import jax
    from jaxmarl.wrappers.baselines import LogWrapper

    env = LogWrapper(gs.jaxmarl_env("yard", plugins=[toy_scopes]))

    def step(state, key):
        _, state, *_ = env.step(key, state, dict.fromkeys(env.agents, 1))
        return state, state

    key = jax.random.key(0)
    _, stacked = jax.lax.scan(step, env.reset(key)[1], jax.random.split(key, 3))
    listed = [jax.tree.map(lambda leaf, time=time: leaf[time], stacked) for time in range(3)]
    for form in (stacked, listed):
        gs.save_gif(tmp_path / "a.gif", env, form)
        assert_gif_shows(tmp_path / "a.gif", env.functional, [each.env_state for each in listed])


def test_a_gif_draws_each_state_once_and_keeps_a_patch_of_a_rare_colour_exact(tmp_path):
    noise = np.random.default_rng(0).integers(0, 100, (60, 60, 3), np.uint8)
    rare, drawn = noise.copy(), []
    rare[5:7, 8:10] = 255, 10, 200

    def draw(world, state):
        drawn.append(int(state.time))
        return rare if state.time == 1 else noise

    env = grid(["+"], draw=draw)
    states = [env.reset(0)[0].replace(time=np.int32(time)) for time in range(3)]
    drawn.clear()
    gs.save_gif(tmp_path / "a.gif", env, states)
    with Image.open(tmp_path / "a.gif") as gif:
        first, second, third = (np.array(f.convert("RGB")) for f in ImageSequence.Iterator(gif))
    assert drawn == [0, 1, 2]
    assert (second[5:7, 8:10] == (255, 10, 200)).all()
    assert ((first != second).any(axis=-1).sum(), (first == third).all()) == (4, True)


def test_a_gif_that_cannot_be_made_is_explained_and_spares_the_old_file(env, states, tmp_path):
    path = tmp_path / "old.gif"
    path.write_text("old")
    for given_states, settings, words in (
        ([], {}, "no states"),
        ([env.render(states[0])], {}, "draws states"),
        (gs.rollout(env), {}, "record="),
        (states, {"index": 1}, "no env 1"),
        (states, {"fps": 0}, "Invalid fps"),
        ([make("tally").reset(0)[0]], {}, "another env"),
    ):
        with pytest.raises(gs.GridscopeError, match=words):
            gs.save_gif(path, env, given_states, **settings)
    for unwritable, words in ((tmp_path / "no" / "a.gif", "be written"), (tmp_path, "a folder")):
        with pytest.raises(gs.ConfigError, match=words):
            gs.save_gif(unwritable, env, states[0])
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"


def test_pictures_of_changing_size_are_refused(tmp_path):
    env, state = drawn(draw=lambda world, state: np.zeros((4 + state.time, 4, 3), np.uint8))
    with pytest.raises(gs.PluginError, match="one size"):
        gs.save_gif(tmp_path / "a.gif", env, [state, state.replace(time=1)])


@pytest.mark.parametrize("missing", ["display", "pygame"])
def test_without_a_window_the_viewer_prints_text(env, states, missing, monkeypatch, capsys):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(sys, "platform", "linux")
    if missing == "pygame":
        monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
        monkeypatch.setitem(sys.modules, "pygame", None)
    Viewer().show(env, states[1])
    assert capsys.readouterr().out == env.render(states[1], "ansi") + "\n\n"


def test_the_viewer_draws_in_a_window_that_can_be_closed(env, states, monkeypatch, capsys):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    pygame = pytest.importorskip("pygame")
    monkeypatch.setattr("gridscope.viewing.viewer._FRAME_SECONDS", 0)
    viewer, other = Viewer(), Viewer()
    other.show(env, states[0])
    for state in states[:2]:
        viewer.show(env, state)
    window = viewer._screen
    on_screen = pygame.surfarray.array3d(window._window.get_surface()).swapaxes(0, 1)
    np.testing.assert_array_equal(on_screen, env.render(states[1]))
    assert pickle.loads(pickle.dumps(viewer))._screen is copy.deepcopy(viewer)._screen is None

    pygame.event.post(pygame.event.Event(pygame.WINDOWCLOSE, window=window._window))
    for each in (other, viewer, viewer):
        each.show(env, states[2])
    assert (window.is_open, other._screen.is_open) == (False, True)
    for each in (other, viewer, viewer):
        each.close()
    assert "step" not in capsys.readouterr().out


def test_in_a_notebook_each_cell_has_one_picture_that_is_updated(env, states, monkeypatch):
    shell, outputs = types.SimpleNamespace(kernel=object(), execution_count=1), []

    def display(image, display_id):
        outputs.append([image])
        return types.SimpleNamespace(update=outputs[-1].append)

    ipython = types.SimpleNamespace(get_ipython=lambda: shell)
    monkeypatch.setitem(sys.modules, "IPython", ipython)
    monkeypatch.setitem(sys.modules, "IPython.display", types.SimpleNamespace(display=display))
    monkeypatch.setattr("gridscope.viewing.viewer._FRAME_SECONDS", 0)
    viewer = Viewer()
    for shell.execution_count, state in zip([1, 1, 1, 2], states, strict=False):
        viewer.show(env, state)
    assert list(map(len, outputs)) == [3, 1]
    np.testing.assert_array_equal(outputs[0][2], env.render(states[2]))


def test_plain_text_spells_out_only_what_a_terminal_would_obey():
    assert plain("é\t[b]\n\x1b]0;x\x07\r\x9b\u202e") == "é\t[b]\n\\x1b]0;x\\x07\\r\\x9b\\u202e"


@pytest.mark.parametrize("place", ["caption", "tile"])
def test_text_in_any_script_is_told_apart(place):
    def picture(text):
        @gs.hookimpl
        def gridscope_scopes():
            def sprite(pen, state):
                pen.text((0.5, 0.5), text * (place == "tile"), "black")

            yield gs.GridScope(
                "sign",
                layouts={"hall": ["+ L"]},
                objects=[gs.ObjectType("sign", char="L", sprite=sprite)],
                caption=lambda world, state: [text * (place == "caption")],
            )

        env = gs.make("sign", plugins=[gridscope_scopes])
        return env.render(env.reset(0)[0]).tobytes()

    assert len({picture(text) for text in "eéè猫犬"}) == 5


def test_what_a_font_lacks_is_spelt_by_its_code():
    assert gs.legible("e\u0301 ± 猫\t", 12, portable=True)[0] == r"\xe9 ± \u732b\t"

"""The human games: made-up tables in the published form, and then the published ones."""

import json
import pickle
import sys

import gridscope as gs
import numpy as np
import pytest
from gridscope_overcooked import human, human_games
from gridscope_overcooked.games import kitchen_of

MOVES = {"^": [0, -1], "v": [0, 1], ">": [1, 0], "<": [-1, 0], ".": [0, 0], "x": "INTERACT"}
# In the cramped room, the second cook makes and serves one soup.
SOUP = ">x<^x>" * 2 + ">x<^x" + "v<vx>^" + "." * 14 + "xv>vx"


def call(name, *arguments, state=None):
    """Return the pickle of `name(*arguments)`, from the pickles of its parts."""
    module, _, name = name.rpartition(".")
    made = f"c{module}\n{name}\n(".encode() + b"".join(arguments) + b"tR"
    return made if state is None else made + state + b"b"


def plain(value):
    return pickle.dumps(value, 3)[2:-1]


def together(*parts):
    return b"(" + b"".join(parts) + b"t"


def array(values):
    values = np.array(values, object if isinstance(np.ravel(values)[0], str) else None)
    _, order, *_ = values.dtype.__reduce__()[2]
    dtype = call("numpy.dtype", plain(values.dtype.str[1:]), state=plain((3, order)))
    data = values.ravel().tolist() if values.dtype == object else values.tobytes()
    state = together(plain(1), plain(values.shape), dtype, plain(False), plain(data))
    return call("numpy.core.multiarray._reconstruct", state=state)


def write_table(path, games):
    """Each game is (layout, pair, starts, the two cooks' moves, the step that was paid)."""
    text, numbers = [], []
    for layout, pair, starts, moves, paid in games:
        players = [{"position": start, "orientation": [0, -1]} for start in starts]
        for step, both in enumerate(zip(*moves, strict=True)):
            text.append([layout, repr({"players": players}), repr([MOVES[m] for m in both])])
            numbers.append([pair, 5.0 * (step == paid)])
    blocks = together(array(np.transpose(text)), array(np.transpose(numbers)))
    indexes = [
        call("pandas.core.indexes.base._new_Index", b"N", b"}" + plain("data") + array(n) + b"s")
        for n in (["layout_name", "state", "joint_action"], ["workerid_num", "reward"])
    ]
    state = together(b"N", blocks, together(*indexes))
    manager = call("pandas.core.internals.managers.BlockManager", state=state)
    frame = call("pandas.core.frame.DataFrame", state=b"}" + plain("_data") + manager + b"s")
    path.write_bytes(b"\x80\x03" + frame + b".")


@pytest.fixture
def table(tmp_path):
    folder = tmp_path / "overcooked_ai_py" / "data" / "human_data"
    folder.mkdir(parents=True)
    (folder.parents[1] / "__init__.py").write_text("raise SystemExit('It was imported.')")
    cramped, aside = [[1, 2], [3, 1]], "^" + "." * (len(SOUP) - 1)
    games = [
        ("cramped_room", 2, cramped, [aside, SOUP], len(SOUP) - 1),
        ("random3", 2, [[6, 3], [1, 3]], ["^<", ".>"], None),
        ("cramped_room", 7, cramped, ["^>x", "v.<"], None),
    ]
    write_table(folder / "clean_train_trials.pickle", games)
    return folder / "clean_train_trials.pickle"


def test_an_installed_table_is_read_without_importing_its_package(table, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    games = human_games("cramped_room")
    assert games.policies == ("human", "human")
    assert games.lengths.tolist() == [len(SOUP), 3]
    assert games.returns.tolist() == [[20, 20], [0, 0]]
    data = games.arrays()
    assert data["rewards"][len(SOUP) - 1].tolist() == [20, 20]
    names = np.array(games.env.action_names)[data["actions"][-3:]]
    assert names.tolist() == [["up", "down"], ["right", "stay"], ["interact", "left"]]
    assert "overcooked_ai_py" not in sys.modules


@pytest.mark.parametrize("depth", [0, 2, 3])
def test_the_circuit_starts_where_people_did_and_is_saved_so(table, depth, tmp_path):
    human_games("counter_circuit_o_1order", folder=table.parents[depth]).save(tmp_path / "games")
    first, *_, last = gs.load_recording(tmp_path / "games").states()
    assert first.agent_pos.tolist() == [[3, 6], [3, 1]]
    assert last.agent_pos.tolist() == [[2, 6], [3, 2]]


def test_a_clone_of_the_circuit_fits_the_usual_circuit(table):
    env = human_games("counter_circuit_o_1order", folder=table.parent).env
    shapes = {"first": (1, 1), "second": (1, 1), "output": (1, 6)}
    shapes |= {f"{name}_bias": shape[1:] for name, shape in shapes.items()}
    weights = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
    one = np.ones(1, np.float32)
    network = gs.PolicyNetwork(
        entry=np.int32([0]), is_one_hot=one > 0, value=one, span=one, weights=weights
    )
    usual = gs.make("overcooked_ai/counter_circuit_o_1order", old_dynamics=True, max_steps=2)
    assert gs.evaluate(usual, gs.TrainedPolicy(env, network), episodes=1).lengths == [2]


def test_what_is_missing_is_named_with_how_to_get_it(table, monkeypatch):
    with pytest.raises(gs.ConfigError, match=r"has no clean_test_trials.*--no-deps overcooked-ai"):
        human_games("cramped_room", "test", folder=table.parent)
    with pytest.raises(gs.ConfigError, match="no game on random0"):
        human_games("forced_coordination", folder=table.parent)
    with pytest.raises(gs.ConfigError, match="Did you mean 'cramped_room'"):
        human_games("cramped")
    monkeypatch.setitem(sys.modules, "overcooked_ai_py", None)
    with pytest.raises(gs.ConfigError, match=r"not installed.*--no-deps overcooked-ai==1\.1\.0"):
        human_games("cramped_room")


@pytest.mark.parametrize("name", ["layout", "split", "folder"])
@pytest.mark.parametrize("junk", [3, [], "", "a\0", b"x", np.ones(2)], ids=repr)
def test_a_wrong_argument_is_refused(name, junk, table):
    with pytest.raises(gs.ConfigError):
        human_games(**{"layout": "cramped_room", "folder": table.parent, name: junk})


def test_a_table_that_names_other_code_is_refused_and_runs_none(table, tmp_path):
    table.write_bytes(b"\x80\x03" + call("os.mkdir", plain(str(tmp_path / "made"))) + b".")
    with pytest.raises(gs.ConfigError, match=r"asks for os\.mkdir"):
        human_games("cramped_room", folder=table.parent)
    assert not (tmp_path / "made").exists()


def test_a_table_that_is_cut_short_is_refused(table):
    whole = table.read_bytes()
    for size in range(0, len(whole), len(whole) // 5):
        table.write_bytes(whole[:size])
        with pytest.raises(gs.ConfigError, match="is damaged"):
            human_games("cramped_room", folder=table.parent)


def ours(env, state):
    """Return the cooks, and what lies on counters and in pots by (x, y)."""
    names = [kind.name for kind in env.world.objects]
    facings = [MOVES[">v<^"[turn]] for turn in state.agent_dir]
    held = [names[item] if item else None for item in state.agent_inv.ravel()]
    items = {
        f"{x},{y}": names[state.object_state_map[y, x]]
        for y, x in np.argwhere(state.object_state_map)
    }
    pots = np.argwhere(state.object_type_map == env.world.ids["pot"])
    for (y, x), mix, left in zip(pots, state.pot_contents, state.pot_timer, strict=True):
        if mix:
            items[f"{x},{y}"] = kitchen_of(env).soup_name(kitchen_of(env).mixes[mix]), left
    return state.agent_pos[:, ::-1].tolist(), facings, held, items


def theirs(text, rows):
    state = json.loads(text.replace("'", '"').replace("False", "false"))

    def item(thing):
        if thing is None or thing["name"] != "soup":
            return thing and thing["name"]
        (kind, count, cooked), (x, y) = thing["state"], thing["position"]
        name = "soup:" + ",".join([kind] * count)
        return (name, max(0, 20 - cooked) if count == 3 else -1) if rows[y][x] == "P" else name

    places, facings, held = (
        [cook.get(key) for cook in state["players"]]
        for key in ("position", "orientation", "held_object")
    )
    items = {place: item(thing) for place, thing in state["objects"].items()}
    return places, facings, [*map(item, held)], items


@pytest.mark.peers
@pytest.mark.parametrize(("split", "n_games"), [("train", 39), ("test", 37)])
def test_every_step_of_the_published_games_replays_exactly(split, n_games):
    published, n_seen = human.read_table(human._find(f"clean_{split}_trials.pickle", None)), 0
    for layout, their_name in human._LAYOUTS.items():
        games, is_here = human_games(layout, split), published["layout_name"] == their_name
        env, rewards = games.env, games.arrays()["rewards"]
        for number, pair in enumerate(np.unique(published["workerid_num"][is_here])):
            steps = np.flatnonzero(is_here & (published["workerid_num"] == pair))
            texts = [published["state"][steps[0]], *published["next_state"][steps]]
            for time, (state, text) in enumerate(zip(games.states(number), texts, strict=True)):
                assert ours(env, state) == theirs(text, env.config.layouts[0].rows), (pair, time)
            own, rewards = np.split(rewards, [len(steps)])
            assert (4 * published["reward"][steps] == own.T).all()
        n_seen += len(games.lengths)
    assert n_seen == n_games

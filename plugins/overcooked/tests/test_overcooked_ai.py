"""The scope `overcooked_ai`: its layout files, options and encodings."""

import ast
import contextlib

import gridscope as gs
import numpy as np
import pytest
from gridscope_overcooked import build_state, describe_state
from hypothesis import given, settings
from hypothesis import strategies as st
from stepping import play

FILE = """{
    "grid":  \"\"\"XXPXXX
                O 1  S
                T  2 X
                XXDXXX\"\"\",
    "start_all_orders": [{"ingredients": ["tomato", "onion"]}, {"ingredients": ["onion"]}],
    "start_bonus_orders": [{"ingredients": ["onion"]}],
    "recipe_values": [11, 4], "recipe_times": [6, 2],
    "start_state": {
        "players": [
            {"position": [4, 1], "orientation": [1, 0], "held_object":
                {"name": "soup", "_ingredients": [{"name": "onion"}]}},
            {"position": [1, 2], "orientation": [0, 1], "held_object": None},
        ],
        "objects": [
            {"name": "dish", "position": [1, 3]},
            {"name": "soup", "position": [2, 0], "cooking_tick": 2,
             "_ingredients": [{"name": "tomato"}, {"name": "onion"}]},
        ],
        "all_orders": [], "bonus_orders": [{"ingredients": ["onion"]}],
    },
    "order_bonus": 3, "a_key_of_my_own": -1.5,
}
"""


def load(tmp_path, text, encoding="utf-8", **options):
    path = tmp_path / "mine.layout"
    path.write_bytes(text.encode(encoding))
    return gs.make("overcooked_ai", layout=path, **options)


def test_all_published_layout_files_load_and_step(reference_data):
    paths = sorted((reference_data / "samples" / "overcooked_layouts").glob("*.layout"))
    assert len(paths) == 49
    for path in paths:
        env = gs.make("overcooked_ai", layout=path)
        obs = env.step(env.reset(0)[0], env.sample_actions(0)).obs
        assert env.observation_space.contains(obs[0]), path.name
        assert gs.make(gs.Config.from_json(env.config.to_json())) == env, path.name


@pytest.mark.parametrize(
    "name", [each.name for each in gs.make("overcooked_ai").definition.layouts]
)
def test_the_named_layouts_equal_the_published_files(name, reference_data):
    path = reference_data / "samples" / "overcooked_layouts" / f"{name}.layout"
    assert gs.make(f"overcooked_ai/{name}") == gs.make("overcooked_ai", layout=path)


def test_a_file_sets_the_start_and_the_menu(tmp_path):
    env = load(tmp_path, FILE)
    state = env.reset(0)[0]
    assert describe_state(env, state) == {
        "time": 0,
        "pos": [[1, 4], [2, 1]],
        "dir": ["right", "down"],
        "held": ["soup:onion", None],
        "items": [[3, 1, "dish"]],
        "pots": [[0, 2, ["onion", "tomato"], "cooking", 4]],
    }
    assert play(env, state, "interact stay").rewards.tolist() == [12, 12]
    generous = load(tmp_path, FILE, order_bonus=5)
    assert play(generous, generous.reset(0)[0], "interact stay").rewards.tolist() == [20, 20]


def test_each_layout_of_a_batch_keeps_its_own_start_and_menu():
    env = gs.make("overcooked_ai", layouts=["cramped_room", FILE])
    env = gs.make(gs.Config.from_json(env.config.to_json()))
    plain, special = (env.reset(0, layout_index=index)[0] for index in range(2))
    assert describe_state(env, plain)["pos"] == [[2, 1], [1, 3]]
    assert play(env, special, "interact stay").rewards.tolist() == [12, 12]
    plain = build_state(
        env, plain, pos=[[2, 3], [1, 1]], dir=["down"] * 2, held=["soup:onion", None]
    )
    assert play(env, plain, "interact stay").rewards.tolist() == [0, 0]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (FILE.replace("\n", "\r\n"), "utf-8-sig"),
        (FILE, "utf-16"),
        ("\n# mine\n  " + FILE.replace("    ", "\t").replace("S\n", "S  \n"), "utf-8"),
    ],
)
def test_a_file_loads_however_it_was_saved(tmp_path, text, encoding):
    assert load(tmp_path, text, encoding) == gs.make("overcooked_ai", layout=FILE)


def test_a_file_is_never_run(tmp_path):
    target = tmp_path / "written"
    with pytest.raises(gs.LayoutError, match=r"mine\.layout:\d+:\d+: this is code"):
        load(tmp_path, FILE.replace("-1.5", f"open({str(target)!r}, 'w')"))
    assert not target.exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("O 1  S", "O 1 S", r"mine.layout:3:22: row 1, column 5.*ragged"),
        ("O 1  S", "O 1 ?S", r"mine.layout:3:21: row 1, column 4.*unknown character '\?'"),
        ("XXPXXX", "XXpXXX", "unknown character 'p'"),
        ("XXPXXX", "XXP XX", "floor on the border"),
        ("XXPXXX", "XXXXXX", "no pot"),
        ("T  2 X", "T  3 X", "the start '3' but no '2'"),
        ("[11, 4]", "[11]", "Give one for each order"),
        ('"tomato", "onion"]}, {', '"onion"]}, {', "is repeated"),
        ('"tomato", "onion"]}, {', '"potato"]}, {', "Did you mean 'tomato'"),
        ('"order_bonus"', '"cook_time"', "two ways"),
        ('"order_bonus"', '"onion_value"', "go together"),
        ("[4, 1]", "[5, 1]", "floor cell of its own"),
        ('"grid"', '"gird"', "needs the key 'grid'"),
        ("-1.5,", "-1.5,,", r"mine.layout:\d+:\d+: .*one Python dict"),
        ("-1.5", "[" * 40 + "]" * 40, "nested more than"),
    ],
)
def test_a_faulty_file_is_named_with_the_cause(tmp_path, old, new, message):
    with pytest.raises(gs.ConfigError, match=message) as caught:
        load(tmp_path, FILE.replace(old, new))
    assert "mine.layout" in str(caught.value)


TOKENS = ["None", "True", "[]", "{}", "-1", "1e999", "9" * 30, "''", '"soup"', "[[1]]", "2.5", "\0"]
EDITS = st.tuples(
    st.integers(0, len(FILE)), st.integers(0, 12), st.sampled_from(TOKENS) | st.text(max_size=2)
)


@settings(max_examples=150)
@given(edits=st.lists(EDITS, min_size=1, max_size=2))
def test_mutated_text_loads_or_raises_our_error(edits):
    text = FILE
    for place, length, new in edits:
        text = text[:place] + new + text[place + length :]
    with contextlib.suppress(gs.GridscopeError):
        env = gs.make("overcooked_ai", layout=text)
        assert env.observation_space.contains(env.reset(0)[1][0])


def replacements(node, value):
    """Yield copies of nested data, each with one part replaced by `value`."""
    yield value
    if not isinstance(node, dict | list):
        return
    for key in node if isinstance(node, dict) else range(len(node)):
        for child in replacements(node[key], value):
            changed = node.copy()
            changed[key] = child
            yield changed


@pytest.mark.parametrize(
    "value", [None, True, [], {}, -1, 10**30, "soup", [[1]], 2.5, [{}]], ids=str
)
def test_any_value_anywhere_in_a_file_loads_or_raises_our_error(value):
    for data in replacements(ast.literal_eval(FILE), value):
        with contextlib.suppress(gs.GridscopeError):
            env = gs.make("overcooked_ai", layout=repr(data))
            assert env.observation_space.contains(env.reset(0)[1][0])


def test_old_dynamics_needs_orders_of_three():
    with pytest.raises(gs.ConfigError, match="each of three"):
        gs.make("overcooked_ai", old_dynamics=True, start_all_orders=[])


def test_an_infinite_bonus_is_reported_when_it_is_paid():
    env = gs.make("overcooked_ai", layout=FILE, order_bonus=float("inf"))
    state = play(env, env.reset(0)[0], "stay stay").state
    with pytest.raises(gs.StepError, match="'delivery' gave inf"):
        play(env, state, "interact stay")


@pytest.mark.parametrize(("cook_time", "dtype"), [(255, np.uint8), (300, np.uint16)])
def test_the_encoding_has_the_smallest_dtype_that_holds_it(cook_time, dtype):
    env = gs.make("overcooked_ai", cook_time=cook_time)
    obs = env.observe(build_state(env, pots=[[0, 2, ["onion"], "cooking"]]))
    assert (obs.dtype, obs[0, 2, 0, 20]) == (dtype, cook_time)


def test_with_nine_cooks_the_others_share_their_channels():
    env = gs.make("overcooked_ai", layout=["XXPXX", "O123X", "X456X", "D789S", "XXXXX"])
    obs = env.reset(0)[1]
    assert obs[4, 2, 2, [0, 1, 2, 6]].tolist() == [1, 0, 1, 0]
    assert obs[:, :, :, [0, 1, 2, 6]].sum(axis=(1, 2)).tolist() == [[1, 8, 1, 8]] * 9


def test_the_state_is_under_half_of_jaxmarls_545_bytes():
    sizes = []
    gs.tree_map(lambda leaf: sizes.append(leaf.nbytes), gs.make("overcooked_ai").reset(0)[0])
    assert sum(sizes) <= 545 // 2

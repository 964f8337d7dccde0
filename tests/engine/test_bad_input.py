"""Untidy input gives the same env as clean input; bad input gives an error with its cure."""

import enum
import sys
import textwrap
import tracemalloc

import gridscope as gs
import numpy as np
import pytest
import toy_scopes
from hypothesis import given, settings
from hypothesis import strategies as st
from mutations import mutated_bytes, mutated_json

ROOM = ["######", "#+ b #", "#  *+#", "######"]
WITH_GAPS = ["## ###", "#+ b #", "   *+#", "### ##"]
IRREGULAR = ["  ####", "###+ #", "#+   #", "######"]


def yard(**settings):
    return gs.make("yard", plugins=[toy_scopes], **settings)


def rows_of(layout):
    return list(yard(layout=layout).config.layouts[0].rows)


SAVED_FORMS = {
    "plain": lambda rows: "\n".join(rows).encode(),
    "crlf": lambda rows: "\r\n".join([*rows, ""]).encode(),
    "crlf twice": lambda rows: "\r\r\n".join([*rows, ""]).encode(),
    "cr": lambda rows: "\r".join(rows).encode(),
    "byte-order mark": lambda rows: "\n".join(rows).encode("utf-8-sig"),
    "utf-16": lambda rows: "\r\n".join(rows).encode("utf-16"),
    "utf-16 unmarked": lambda rows: "\n".join(rows).encode("utf-16-be"),
    "utf-32": lambda rows: "\n".join(rows).encode("utf-32"),
    "blank lines": lambda rows: "\n".join(["", " ", *rows, "", "\t", ""]).encode(),
    "indented": lambda rows: textwrap.indent("\n".join(["", *rows, ""]), " " * 4).encode() + b"  ",
    "tab-indented": lambda rows: textwrap.indent("\n".join(["", *rows, ""]), "\t").encode(),
    "trailing spaces": lambda rows: "".join(f"{row}  \n" for row in rows).encode(),
    "uneven spaces": lambda rows: "\n".join(r + " " * i for i, r in enumerate(rows)).encode(),
    "trailing tabs": lambda rows: "".join(f"{row}\t\n" for row in rows).encode(),
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_a_file_as_people_save_it_reads_as_the_clean_one(tmp_path, form):
    for rows in (ROOM, WITH_GAPS, IRREGULAR):
        (tmp_path / "map.txt").write_bytes(SAVED_FORMS[form](rows))
        assert yard(layout=tmp_path / "map.txt") == yard(layout=rows)


@pytest.mark.parametrize(
    "layout",
    [
        "\n        ".join(ROOM) + "\n        ",
        [row + "\r\n" for row in ROOM],
        [row + "  " for row in ROOM],
        ["", *ROOM, ""],
        [list(row) for row in ROOM],
        np.array(ROOM),
        np.array([list(row) for row in ROOM]),
    ],
)
def test_a_layout_as_people_type_it(layout):
    assert rows_of(layout) == ROOM


@pytest.mark.parametrize(
    "rows", [["+ ", " +"], [" +", " +"], ["## ", "#+ ", "## "], ["   ", "+b ", "   "], ["+ b "]]
)
def test_floor_at_an_open_edge_is_kept(rows):
    assert rows_of(rows) == rows_of("\n".join(rows) + "\n") == rows


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#####\n#+ +##\n#####", r":2:6: row 1, column 5 .*ragged.*6 cells, where others have 5"),
        ("\n\n  #####\n  #+ +\n  #####", r":4:7: row 1, column 4 .*ragged"),
        ("#####\n#+\t+#\n#####", r":2:3: row 1, column 2 .* is a tab\. Replace it"),
        ("#####\n#+\xa0+#\n#####", r":2:3: .*invisible character '\\xa0'"),
        ("#####\n#+?+#\n#####", r":2:3: row 1, column 2 .*unknown character '\?'.*'b' ball"),
        ("My map\n#####\n#+ +#\n#####", r":1:6: row 0.*title or a comment, remove it"),
        ("Title\n#####\n#+ +#\n#####", r":1:1: row 0.*title or a comment, remove it"),
        ("Title\n\n#####\n#+ +#\n#####", r":2:1: .*blank line inside.*title above"),
        ("###\n# #\n###", r":1:1: .*1 free cell .*too few for 2 agents\. Add floor"),
        ("", " is empty"),
        ("\ufeff \r\n\r\n", " is empty"),
    ],
)
def test_a_bad_layout_is_located_and_the_cure_is_named(tmp_path, text, message):
    (tmp_path / "map.txt").write_bytes(text.encode())
    with pytest.raises(gs.LayoutError, match=r"map\.txt" + message):
        yard(layout=tmp_path / "map.txt")


def test_a_bad_layout_among_many_is_numbered():
    with pytest.raises(gs.LayoutError, match=r"<layouts\[1\]>:1:2"):
        yard(layouts=[ROOM, ["+?+"]])


@pytest.mark.parametrize(
    ("id", "settings", "message"),
    [
        ("yrd", {}, "Did you mean 'yard'"),
        ("yard/smal", {}, "Did you mean 'small'"),
        ("yard", {"max_step": 3}, "Did you mean 'max_steps'"),
        ("yard", {"features": ["agent_poss"]}, "Did you mean 'agent_pos'"),
        ("yard", {"rewards": {"exitt": 1}}, "Did you mean 'exit'"),
        ("yard", {"handlers": ["leaev"]}, "Did you mean 'leave'"),
        ("yard", {"action_set": "rotate"}, "Did you mean 'rotation'"),
        ("yard", {"backend": "numpi"}, "Did you mean 'numpy'"),
        ("yard", {"layout": "maps/a.txt"}, r"pathlib\.Path"),
        ("yard", {"layout": [ROOM, ROOM]}, "use `layouts=`"),
        ("yard", {"n_agents": 2.5}, "not a whole number"),
        ("yard", {"auto_reset": "false"}, "not True or False"),
        ("yard", {"rewards": {"exit": float("nan")}}, "not a finite number"),
        ("yard", {"max_steps": np.int64}, "cannot be stored"),
    ],
)
def test_a_bad_setting(id, settings, message):
    with pytest.raises(gs.GridscopeError, match=message):
        gs.make(id, plugins=[toy_scopes], **settings)


def test_settings_may_be_numpy_values_and_enums():
    chosen = enum.StrEnum("Chosen", ["rotation"]).rotation
    assert yard(action_set=chosen, max_steps=np.int8(9)) == yard(action_set="rotation", max_steps=9)


def test_bad_actions_seeds_and_states(backend):
    env = gs.make("tally", backend=backend, n_agents=2, plugins=[toy_scopes])
    state, _ = env.reset(0)
    for actions, message in [
        ([0, 2], "Agent 1 was given action 2, but valid actions are 0 to 1"),
        ([-1, 0], "Agent 0 was given action -1"),
        ([0, 2**32], r"Agent 1 was given 4294967296 .*Discrete\(2\)"),
        ([0, 0.5], "must be integers"),
        ([0, None], "must be integers"),
        ([0, np.array(True)], "has a bool"),
        ([0], r"shape \(1,\), but the env needs \(2,\)"),
        ([0, 0, 0], r"shape \(3,\)"),
        ({"agent_0": 0}, r"use gs\.parallel_env"),
    ]:
        with pytest.raises(gs.StepError, match=message):
            env.step(state, actions)
    for seed in (-1, 2**32, 10**5000, 1.0, "0", None, True, [0, True], [1, 2, 3]):
        with pytest.raises(gs.ConfigError, match="A seed is an integer"):
            env.reset(seed)
    for other in (yard(), gs.make(env.config, goal=9, backend="numpy")):
        with pytest.raises(gs.StepError, match="from another env"):
            env.step(other.reset(0)[0], [0, 0])


def test_without_checks_an_action_past_32_bits_does_not_wrap():
    env = gs.make("tally", checks=False, plugins=[toy_scopes])
    state, _ = env.reset(0)
    assert env.step(state, [2**32 + 1]).state.total == state.total


def test_the_jax_backend_without_jax(monkeypatch):
    monkeypatch.setitem(sys.modules, "gridscope.backends.jax.operations", None)
    with pytest.raises(gs.ConfigError, match="pip install jax equinox"):
        gs.arrays.backend._load_backend.__wrapped__("jax")


def nested(depth, copies=1):
    value = 0
    for _ in range(depth):
        value = [value] * copies
    return value


@pytest.mark.parametrize(
    "settings",
    [
        {"layout": [" " * 1025] * 2},
        {"layout": ["+"] * 1025},
        {"layout": " \n" * 2**23},
        {"layout": np.broadcast_to(np.array(" "), (10**5, 10**5))},
        {"layouts": [[" " * 256] * 256] * 2000},
        {"layouts": ["small"] * 100_001},
        {"n_agents": 4097},
        {"n_agents": 10**5000},
        {"max_steps": 2**31},
        {"max_steps": range(10**30)},
        {"max_steps": np.broadcast_to(0, (10**6, 10**6))},
        {"max_steps": nested(33 + 1)},
        {"max_steps": nested(3, copies=2**21 + 1)[:1]},
    ],
    ids=lambda settings: next(iter(settings)),
)
def test_past_a_limit_is_refused_before_allocating(settings):
    yard()
    tracemalloc.start()
    try:
        with pytest.raises(gs.ConfigError, match=r"limit of|nested more than|too large"):
            yard(**settings)
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()


def test_a_huge_file_is_not_read(tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(2**28)
    with pytest.raises(gs.LayoutError, match="larger than the limit"):
        yard(layout=tmp_path / "huge")


def test_memory_grows_with_the_work():
    def peak(side, n_agents):
        tracemalloc.start()
        try:
            env = yard(layout=[" " * side] * side, n_agents=n_agents)
            env.step(env.reset(0)[0], env.sample_actions(0))
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(12, 2)
    assert peak(120, 2) < 100 * peak(12, 2)
    assert peak(20, 20) < 10 * peak(20, 2)


@settings(max_examples=150)
@given(data=st.data())
def test_a_mutated_layout_loads_or_is_refused(tmp_path_factory, data):
    form, rows = data.draw(st.sampled_from(list(SAVED_FORMS.values()))), [ROOM, WITH_GAPS]
    path = tmp_path_factory.getbasetemp() / "mutated.txt"
    path.write_bytes(data.draw(mutated_bytes(form(data.draw(st.sampled_from(rows))))))
    try:
        env = yard(layout=path)
    except gs.LayoutError as error:
        assert "mutated.txt" in str(error)  # noqa: PT017
    else:
        assert gs.make(env.config) == env


@settings(max_examples=60)
@given(st.lists(st.text(" #+", min_size=4, max_size=4), min_size=1, max_size=5), st.booleans())
def test_reading_a_layout_twice_changes_nothing(rows, as_text):
    try:
        first = yard(layout="\n".join(rows) + "\n" if as_text else rows, n_agents=1)
    except gs.LayoutError:
        return
    assert gs.make(first.config) == first


@settings(max_examples=150)
@given(mutated_json(yard(layouts=["small", "open"], handlers=["leave"]).config.to_dict()))
def test_a_mutated_config_loads_or_is_refused(data):
    try:
        env = gs.make(gs.Config.from_dict(data), plugins=[toy_scopes])
    except gs.GridscopeError:
        return
    assert gs.Config.from_json(env.config.to_json(), plugins=[toy_scopes]) == env.config

"""Moving AI's maps and scenarios, as people save them."""

import gridscope as gs
import pytest

MAP = "type octile\nheight 2\nwidth 4\nmap\n.G@T\nS.OW\n"
SCENARIO = (
    "version 1\n0\tmy room.map\t4\t2\t1\t0\t0\t1\t1.41\n0\tmy room.map\t4\t2\t0\t0\t1\t1\t1.41\n"
)
TASK = [[0, 0, 1, 1], [0, 0, 1, 1]], [[0, 1], [0, 0]], [[1, 0], [1, 1]]


@pytest.fixture
def read(tmp_path):
    def read(map_text=MAP, scenario=SCENARIO, encoding="utf-8", **settings):
        paths = tmp_path / "my room.map", tmp_path / "trips.scen"
        for path, text in zip(paths, (map_text, scenario), strict=True):
            path.write_bytes(text.encode(encoding))
        env = gs.make("pathfinding", **{"layout": paths[0], "scenario": paths[1]} | settings)
        for path in paths:
            path.unlink()
        state, _ = gs.make(gs.Config.from_json(env.config.to_json())).reset(0)
        return state.wall_map.tolist(), state.agent_pos.tolist(), state.target_pos.tolist()

    return read


def test_x_is_the_column_and_agents_take_the_first_lines(read):
    assert read() == read(layout=None) == TASK
    assert read(num_agents=1) == (TASK[0], TASK[1][:1], TASK[2][:1])


def test_an_env_is_remade_with_more_agents_or_another_scenario():
    env = gs.make("pathfinding", layout=MAP, scenario=SCENARIO, num_agents=1)
    assert gs.make(env, num_agents=2).reset(0)[0].agent_pos.tolist() == TASK[1]
    other = gs.make(env, scenario="version 1\n0 a.map 4 2 1 1 0 0 2")
    assert other.reset(0)[0].agent_pos.tolist() == [[1, 1]]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\r\n", "\r", " \n\n"])
def test_encodings_and_line_ends_change_nothing(read, encoding, line_end):
    assert read(*(text.replace("\n", line_end) for text in (MAP, SCENARIO)), encoding) == TASK


@pytest.mark.parametrize(
    "scenario",
    [
        SCENARIO.replace("\t", " ").replace("version 1", "version 1.0"),
        SCENARIO.replace("\t", ",").replace("version 1", "version 1,,,,,,,,"),
        SCENARIO.replace("\t", ";").replace("1.41", "1,41"),
        SCENARIO.replace("my room.map", '"maps\\my room.map"').partition("\n")[2].strip(),
    ],
)
def test_other_separators_change_nothing(read, scenario):
    assert read(scenario=scenario, layout=None) == TASK


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"map_text": ".G@T\nS.OW"}, "begins with the lines"),
        ({"map_text": MAP[:-5]}, "has 1 rows"),
        ({"map_text": MAP.replace("width 4", "width 5")}, r"map:5: this row has 4 cells"),
        ({"map_text": MAP.replace("O", "0")}, r"map:6:3: '0'"),
        ({"map_text": MAP.replace("height 2", "height 1025")}, "past the limit"),
        ({"scenario": SCENARIO.replace("4\t2", "2\t4")}, "scen:2 is for .* width 2"),
        ({"scenario": SCENARIO.replace("2\t1\t0", "2\t2\t0")}, "scen:2: the start at x=2, y=0"),
        ({"scenario": SCENARIO.replace("2\t1\t0", "2\t0\t0")}, "scen:3 has the same start"),
        ({"scenario": SCENARIO.replace("\t1.41", "")}, "scen:2: .* should be bucket"),
        ({"scenario": SCENARIO.replace("1.41", "1.41\t7")}, "scen:2: .* should be bucket"),
        ({"scenario": "version 1\n"}, "no agents"),
        ({"scenario": SCENARIO.replace("my", "no"), "layout": None}, "not in its folder"),
        ({"scenario": "0 a.map 4 2 0 0 1 1 2\n" * 4097}, "Pass num_agents"),
        ({"num_agents": 3}, "too few for 3"),
    ],
)
def test_a_fault_is_named(read, files, message):
    with pytest.raises((gs.ConfigError, gs.LayoutError), match=message):
        read(**files)

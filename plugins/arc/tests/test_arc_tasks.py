"""Loading tasks, refusing bad ones, and finding them again."""

import copy
import json
import subprocess
import sys

import gridscope as gs
import numpy as np
import pytest
from gridscope_arc import BboxAction, Operation, tables, task_ids
from gridscope_arc.tasks import datasets, limits, parsing
from hypothesis import given, settings
from hypothesis import strategies as st

TASK = {
    "train": [{"input": [[1, 2], [3, 4]], "output": [[5]]}, {"input": [[0]], "output": [[6, 7]]}],
    "test": [{"input": [[8]], "output": [[9]]}],
}


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(data if isinstance(data, str) else json.dumps(data))
    return path


def hash_of(tasks):
    return gs.make("arc", tasks=tasks).config.options["tasks"]["sha256"]


def changed(place, value):
    task = node = copy.deepcopy(TASK)
    for key in place[:-1]:
        node = node[key]
    node[place[-1]] = value
    return task


def test_every_form_gives_the_same_tasks(tmp_path):
    file = write(tmp_path / "folder" / "t.json", TASK)
    write(tmp_path / "folder" / "._t.json", "litter")
    write(tmp_path / "folder" / "README.md", "words")
    hidden = {"t": changed(("test", 0), {"input": [[8]]})}
    challenges = write(tmp_path / "kaggle" / "arc-agi_training_challenges.json", hidden)
    solutions = write(tmp_path / "kaggle" / "arc-agi_training_solutions.json", {"t": [[[9]]]})
    write(tmp_path / "kaggle" / "sample_submission.json", {"t": [{"attempt_1": [[0]]}]})
    renamed = (
        write(tmp_path / "answers.json", {"t": [[[9]]], "u": []}),
        write(tmp_path / "q.json", hidden),
    )
    arrays = {s: [{k: np.array(g) for k, g in p.items()} for p in TASK[s]] for s in TASK}
    forms = [file, str(file), file.parent, [file], challenges, challenges.parent, renamed]
    forms += [(challenges, solutions), {"t": arrays}]
    assert {hash_of(form) for form in forms} == {hash_of({"t": TASK})}
    assert hash_of(renamed[1]) == hash_of(hidden) != hash_of(file)
    assert task_ids(gs.make("arc", tasks={**TASK, "sha256": "extra"})) == ("task",)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_byte_order_mark_crlf_and_extra_keys_are_fine(tmp_path, encoding):
    task = {"name": '["' * 99, **changed(("train", 0, "note"), {"by": None})}
    text = json.dumps(task, indent=1).replace("\n", "\r\n")
    (tmp_path / "t.json").write_bytes(text.encode(encoding))
    assert hash_of(tmp_path) == hash_of({"t": TASK})


CELL = "train", 0, "input", 1, 0


@pytest.mark.parametrize(
    ("data", "words"),
    [
        *(
            (changed(CELL, cell), "train pair 0, input, row 1, column 0 .* integer from 0 to 9")
            for cell in (10, -1, 256, 1.0, "1", True, None, [1], float("nan"), 10**40)
        ),
        (changed(CELL[:-1], [3]), "train pair 0, input, row 1 has 1 cells, but row 0 has 2"),
        (changed(("test", 0, "output"), []), r"test pair 0, output is \[\]"),
        (changed(("test", 0, "output"), [[]]), r"test pair 0, output, row 0 is \[\]"),
        (changed(("test", 0, "input"), [1, 2]), "test pair 0, input, row 0 is 1"),
        (changed(("test", 0, "input"), [[0] * 31]), "test pair 0, input is 1x31, larger than"),
        (changed(("test", 0, "input"), [[0]] * 999), "test pair 0, input has 999 rows"),
        (changed(("test", 0, "input"), None), 'test pair 0 has no "input"'),
        (changed(("train", 1, "output"), None), 'train pair 1 has no "output"'),
        (changed(("train", 1), [[0]]), "train pair 1 is a list"),
        (changed(("train",), []), r'"train" is \[\]'),
        ({"train": TASK["train"]}, '"test" is missing'),
        ({"x": TASK, "y": 3}, "task 'y': 3 is not a task"),
        ({"x": [[[1]]]}, "pass the challenges file"),
        ([TASK], "holds no task"),
        ({}, "holds no task"),
        ("", "the file is empty"),
        (json.dumps(TASK)[:-9], r":1:\d+: this is not JSON"),
        ('{"train": [], "train": []}', "'train' appears twice"),
        pytest.param("[" * 100_000, "nested deeper than the limit of 32", id="deep"),
        pytest.param("9" * 5000, "digits", id="long number"),
    ],
)
def test_a_bad_file_is_named_with_its_pair_and_cell(tmp_path, data, words):
    write(tmp_path / "a_good.json", TASK)
    with pytest.raises(gs.ConfigError, match=f"bad.json.*{words}"):
        gs.make("arc", tasks=write(tmp_path / "bad.json", data).parent)


def test_limits_on_a_files_size_and_the_number_of_pairs(tmp_path, monkeypatch):
    with (tmp_path / "huge.json").open("wb") as file:
        file.truncate(limits.MAX_FILE_BYTES + 1)
    with pytest.raises(gs.ConfigError, match=r"huge\.json is larger than the limit"):
        gs.make("arc", tasks=tmp_path)
    monkeypatch.setattr(parsing, "MAX_PAIRS", 5)
    with pytest.raises(gs.ConfigError, match="limit of 5 pairs"):
        gs.make("arc", tasks={"a": TASK, "b": TASK})
    monkeypatch.setattr(tables, "MAX_TABLE_BYTES", 3 * 1024)
    gs.make("arc", tasks=TASK)
    with pytest.raises(gs.ConfigError, match=r"3 pairs on a canvas .* past the limit"):
        gs.make("arc", tasks=TASK, canvas=64)


def test_bad_sources_name_the_cure(tmp_path):
    first, second = (write(tmp_path / "data" / part / "t.json", TASK) for part in ("one", "two"))
    short = write(tmp_path / "kaggle" / "a_challenges.json", {"t": TASK})
    write(tmp_path / "kaggle" / "a_solutions.json", {"t": []})
    write(tmp_path / "kaggle" / "b_challenges.json", {"t": TASK})
    for source, words in [
        (tmp_path / "data", "holds no .json files. Did you mean .*one or .*two"),
        (tmp_path / "nothing.json", "cannot be read"),
        ("arc-agi-2/trainign", "Did you mean 'arc-agi-2/training'"),
        ([first, second], "has the same id as"),
        (short.parent, "several of Kaggle's splits"),
        (short, "a_solutions.json, task 't' has 0 solutions for 1 test pairs"),
        ({}, "no tasks"),
        ({1: TASK}, "id must be text"),
        ([TASK], "names no tasks"),
        (3, "names no tasks"),
        (2024.1, r"as \./2024\.10"),
        ([], "names no tasks"),
        (["generated", "genrated"], "Did you mean 'generated'"),
        ("", "path is empty"),
        ({"kind": "inline", "source": "?", "sha256": "0"}, "damaged"),
    ]:
        with pytest.raises(gs.ConfigError, match=words):
            gs.make("arc", tasks=source)


def test_a_config_finds_its_files_again_and_notices_a_change(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    file = write(tmp_path / "data" / "t.json", TASK)
    env = gs.make("arc", tasks="data")
    text = env.config.to_json()
    monkeypatch.chdir(file.parent)
    write(file, json.dumps(TASK, indent=2))
    assert gs.make(gs.Config.from_json(text)) == env
    write(file, changed(CELL, 9))
    with pytest.raises(gs.ConfigError, match="data have changed since"):
        gs.make(env.config)
    with pytest.raises(gs.StepError, match="another env"):
        gs.make("arc", tasks=file).observe(env.reset(0)[0])
    file.unlink()
    with pytest.raises(gs.ConfigError, match=r"holds no \.json files"):
        gs.make(env.config)


def test_a_checkpoint_holds_no_tasks_and_follows_them_when_they_move(tmp_path):
    file = write(tmp_path / "old" / "t.json", TASK)
    env = gs.make("arc", tasks=file, history=2)
    state = env.step(env.reset(0)[0], env.sample_actions(0)).state
    gs.save(tmp_path / "run", env, state)
    moved = file.parent.rename(tmp_path / "new")
    with pytest.raises(gs.GridscopeError, match=r"t\.json cannot be read.*`tasks=`"):
        gs.load(tmp_path / "run")
    loaded = gs.load(tmp_path / "run", tasks=moved)
    np.testing.assert_equal(vars(loaded.state), vars(state))
    with pytest.raises(gs.GridscopeError):
        gs.load(tmp_path / "run", tasks={"t": changed(CELL, 9)})


def test_a_config_made_from_a_dict_works_in_another_process_without_jax_or_pillow():
    script = (
        "import sys, gridscope as gs; env = gs.make(gs.Config.from_json(sys.argv[1]));"
        "print(env.reset(0, pair=0)[0].grid[1, :3], {'jax', 'PIL', 'arckit'} & set(sys.modules))"
    )
    config = gs.make("arc", tasks={"t": TASK}).config.to_json()
    output = subprocess.check_output([sys.executable, "-c", script, config], text=True)
    assert output.strip() == "[ 3  4 -1] set()"


def test_the_generated_tasks_never_change():
    # Saved runs find them by this hash.
    assert hash_of("generated").startswith("d3fe85c041c3d32b")


def test_the_sample_tasks_load(reference_data):
    folder = reference_data / "samples" / "arc_tasks"
    env = gs.make("arc", tasks=folder, features=["target"])
    assert len(task_ids(env)) == 8
    for id in task_ids(env):
        for i, pair in enumerate(json.loads((folder / f"{id}.json").read_text())["train"]):
            state, target = env.reset(0, task=id, pair=i)
            for found, side in ((state.grid, "input"), (target[0], "output")):
                assert [row[row >= 0].tolist() for row in found if row[0] >= 0] == pair[side]


def test_the_tasks_of_1d_arc_load_on_the_canvas_that_the_error_names(reference_data):
    folder = reference_data / "samples" / "arc_tasks_wide"
    with pytest.raises(gs.ConfigError, match=r"Pass `canvas=\(1, 48\)`"):
        gs.make("arc", tasks=folder)
    env = gs.make("arc", tasks=folder, canvas=(1, 48))
    for id in task_ids(env):
        row = json.loads((folder / f"{id}.json").read_text())["train"][0]["input"][0]
        assert env.reset(0, task=id, pair=0)[1][0, 0, : len(row)].tolist() == row


@pytest.mark.parametrize("canvas", [(2, 100), (128, 128)])
def test_a_wide_task_is_solved_saved_and_drawn(canvas, tmp_path):
    grid = np.random.default_rng(0).integers(10, size=(2, 100))
    pairs = [{"input": grid, "output": grid[:, ::-1]}]
    env = gs.make("arc", tasks={"train": pairs, "test": pairs}, canvas=canvas)
    flip, submit = ([[op], [0], [0], [127], [127]] for op in (Operation.FLIP_HORIZONTAL, 34))
    gs.save(tmp_path / "run", env, env.step(env.reset(0)[0], BboxAction(*flip)).state)
    run = gs.load(tmp_path / "run")
    assert run.env.step(run.state, submit).info["reward_terms"]["success"][0] == 1
    colors = {tuple(pixel) for pixel in env.render(run.state).reshape(-1, 3)[::3].tolist()}
    assert {(0x00, 0x74, 0xD9), (0x87, 0x0C, 0x25)} <= colors


def test_task_files_beside_a_challenges_file_are_loaded_after_its_tasks(tmp_path):
    write(tmp_path / "z_challenges.json", {"theirs": TASK})
    write(tmp_path / "mine.json", TASK)
    assert task_ids(gs.make("arc", tasks=tmp_path)) == ("theirs", "mine")
    write(tmp_path / "theirs.json", TASK)
    write(tmp_path / "submission.json", {"theirs": [{"attempt_1": [[1]], "attempt_2": [[2]]}]})
    with pytest.warns(UserWarning, match="submission.json is left out"):
        assert task_ids(gs.make("arc", tasks=tmp_path)) == ("theirs", "mine")


PAIRS = [{"input": [[n, 0]], "output": [[0, n]]} for n in (1, 2, 3)]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("cut", json.dumps(TASK)[:-3], "not JSON"),
        ("empty", "", "the file is empty"),
        ("half", json.dumps({"train": PAIRS}), '"test" is missing'),
        ("capitals", json.dumps({"Train": [], "Test": []}), "not a task"),
        ("theirs", json.dumps({"train": PAIRS, "test": PAIRS}), "the same id"),
    ],
)
def test_a_broken_file_beside_a_challenges_file_is_an_error(tmp_path, name, text, message):
    write(tmp_path / "z_challenges.json", {"theirs": TASK})
    write(tmp_path / "mine.json", TASK)
    without = gs.make("arc", tasks=tmp_path)
    (tmp_path / f"{name}.json").write_text(text)
    with pytest.raises(gs.ConfigError, match=f"{name}.json.*{message}"):
        gs.make("arc", tasks=tmp_path)
    # The release left such a file out, and its configs keep their tasks.
    assert gs.make(without.config.to_dict()) == without


def test_a_bare_list_of_pairs_is_a_task_of_train_pairs(tmp_path):
    write(tmp_path / "swap.json", PAIRS)
    env = gs.make(gs.make("arc", tasks=tmp_path, canvas=2).config.to_dict())
    assert task_ids(env) == ("swap",)
    assert [env.reset(0, pair=pair)[1][0, 0, 0] for pair in range(3)] == [1, 2, 3]
    with pytest.raises(gs.ConfigError, match="no test pair"):
        gs.make(env.config, mode="test")
    write(tmp_path / "swap.json", [*PAIRS, {"input": [[1]]}])
    with pytest.raises(gs.ConfigError, match='pair 3 has no "output"'):
        gs.make("arc", tasks=tmp_path)


def test_a_config_that_meant_only_the_challenges_file_of_its_folder_still_does(tmp_path):
    config = gs.make("arc", tasks=write(tmp_path / "a_challenges.json", {"t": TASK})).config
    write(tmp_path / "mine.json", TASK)
    data = config.to_dict()
    data["options"]["tasks"]["source"] = [str(tmp_path)]
    assert gs.make(data).config == config


def test_a_list_joins_data_sets_and_paths_and_keeps_a_shared_task_once(tmp_path, monkeypatch):
    sets = {
        "arc-agi-1/training": {"same": TASK, "mended": TASK},
        "arc-agi-2/training": {"same": TASK, "mended": changed(CELL, 9), "new": TASK},
    }
    monkeypatch.setattr(datasets, "load", lambda n: parsing.TaskSet(parsing.parse_tasks(sets[n])))
    env = gs.make(
        "arc", tasks=["arc-agi-1", "arc-agi-2/training", write(tmp_path / "t.json", TASK)]
    )
    assert task_ids(env) == ("same", "mended", "arc-agi-2/training/mended", "new", "t")
    assert gs.make(gs.Config.from_json(env.config.to_json())) == env
    assert hash_of(["generated"]) == hash_of("generated")


@pytest.mark.parametrize("number", [0, 2024])
def test_a_folder_may_be_named_by_a_number(tmp_path, monkeypatch, number):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / str(number) / "t.json", TASK)
    assert hash_of(number) == hash_of([number]) == hash_of({"t": TASK})


def test_a_data_set_loads_by_name_and_stays_out_of_the_state_and_the_config():
    pytest.importorskip("arckit")
    env = gs.make("arc", tasks="arc-agi-2")
    assert len(task_ids(env)) == 1000
    assert len(env.config.to_json()) < 1000
    shapes = [vars(gs.tree_map(np.shape, e.reset(0)[0])) for e in (env, gs.make("arc"))]
    assert shapes[0] | {"world_id": ""} == shapes[1] | {"world_id": ""}
    assert env.reset(0, task="007bbfb7")[0].grid_height == 3


def test_a_data_set_without_arckit_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "arckit", None)
    with pytest.raises(gs.ConfigError, match="`datasets` extra"):
        gs.make("arc", tasks="arc-agi-1/evaluation")


def places_in(node, place=()):
    yield place
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield from places_in(node[key], (*place, key))


JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 11) | st.integers() | st.floats() | st.text(),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["input", "output", "train", "test", "sha256"]), inner)
    ),
    max_leaves=6,
)


def load_or_refuse(tasks):
    try:
        env = gs.make("arc", tasks=tasks, features=["canvas", "target"])
    except gs.GridscopeError:
        return
    assert env.observation_space.contains(env.reset(0)[1][0])


@settings(max_examples=80)
@given(st.sampled_from(list(places_in(TASK))[1:]), JSON)
def test_a_mutated_task_loads_or_is_refused(tmp_path, place, value):
    task = changed(place, value)
    for tasks in (task, {"t": task}, write(tmp_path / "t.json", task), value):
        if not isinstance(tasks, str | list):
            load_or_refuse(tasks)


@settings(max_examples=80)
@given(st.integers(0, 150), st.integers(0, 9), st.binary(max_size=4), st.booleans())
def test_a_mutated_file_loads_or_is_refused(tmp_path, start, length, insert, is_kaggle):
    data = json.dumps({"t": TASK} if is_kaggle else TASK).encode()
    (tmp_path / "t.json").write_bytes(data[:start] + insert + data[start + length :])
    load_or_refuse(tmp_path)

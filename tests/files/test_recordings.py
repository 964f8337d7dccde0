"""Recordings: what they hold, replaying them, and files that are old, foreign or damaged."""

import dataclasses
import io
import json
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import gridscope as gs
import numpy as np
import pytest
import toy_scopes
from gridscope.files import recording as recording_file
from stepping import assert_same

# Written by version 0.2.0. Never write them again: later versions must still read them.
STORED = Path(__file__).parents[1] / "across" / "recordings"
ENV = gs.make("yard", plugins=[toy_scopes], max_steps=12)


def load(path, **changes):
    return gs.load_recording(path, **{"plugins": toy_scopes} | changes)


@pytest.fixture
def path(tmp_path):
    gs.evaluate(ENV, episodes=2, seed=6, record=tmp_path / "game")
    return tmp_path / "game"


def rewrite(path, header=(), **arrays):
    """Change a file as another program would, leaving its checksums right."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members["header.json"] = json.dumps(json.loads(members["header.json"]) | dict(header))
    for name, change in arrays.items():
        np.save(data := io.BytesIO(), change(np.load(io.BytesIO(members[f"{name}.npy"]))))
        members[f"{name}.npy"] = data.getvalue()
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


@pytest.mark.parametrize(
    "backend",
    [
        "numpy",
        pytest.param("native", marks=pytest.mark.native),
        pytest.param("jax", marks=[pytest.mark.jax, pytest.mark.slow]),
    ],
)
def test_a_replay_is_what_was_played_on_every_backend(path, backend):
    recording = load(path, backend=backend)
    result = gs.rollout(
        ENV, n_envs=2, seed=6, record=["state", "obs", "actions", "rewards", "done"]
    )
    arrays = recording.arrays()
    assert (recording.policies, recording.seed) == (("random", "random"), 6)
    for episode, length in enumerate(recording.lengths):
        own = gs.tree_map(lambda leaf, i=episode, n=length: leaf[:n, i], result.trajectory)
        state = own.pop("state")
        own["active"] = ~(state.terminated | state.truncated)
        assert_same({name: arrays[name][arrays["episode"] == episode] for name in own}, own)
        assert own["done"][-1]
    assert_same(recording.states(-1), result.episode(1))


@pytest.mark.parametrize("failure", [KeyboardInterrupt, ZeroDivisionError])
def test_a_run_that_is_cut_short_is_kept_but_replaces_nothing(path, failure):
    def record(path):
        steps = iter(range(9))

        def policy(obs, key):
            if next(steps) == 3:
                raise failure
            return np.zeros(2, int)

        with pytest.raises(failure) as caught:
            gs.evaluate(ENV, policy, episodes=1, record=path)
        return caught.value.__notes__[-1]

    before = path.read_bytes()
    for asked, used in [
        ("game", "game.unfinished-1"),
        ("game", "game.unfinished-2"),
        ("new", "new"),
    ]:
        assert str(path.with_name(used)) in record(path.with_name(asked))
        assert load(path.with_name(used)).lengths.tolist() == [3]
    assert path.read_bytes() == before


def test_signals_that_end_the_process_wait_until_the_recording_is_saved(tmp_path):
    program = """
import os, signal, sys
import gridscope as gs, toy_scopes
steps, fsync = iter(range(9)), os.fsync
os.fsync = lambda file: (signal.raise_signal(signal.SIGTERM), fsync(file))
def policy(obs, key):
    if next(steps) == 3:
        signal.raise_signal(signal.SIGTERM)
    return [0, 0]
gs.evaluate(gs.make("yard", plugins=[toy_scopes]), policy, episodes=1, record=sys.argv[1])
"""
    command, path = [sys.executable, "-c", program], tmp_path / "game"
    support = Path(toy_scopes.__file__).parent
    ended = subprocess.run([*command, path], cwd=support, capture_output=True, text=True)
    assert (ended.returncode, str(path) in ended.stderr) == (-signal.SIGTERM, True)
    assert load(path).lengths.tolist() == [3]


def test_a_bool_is_no_episodes_number(path):
    with pytest.raises(gs.ConfigError, match="no episode True"):
        load(path).states(True)


def test_it_can_be_observed_with_other_features(path):
    positions = load(path, features=["agent_pos"]).arrays()["obs"]
    assert positions.shape == (load(path).lengths.sum(), 2, 2)


def test_the_same_episodes_give_the_same_small_file(path, tmp_path):
    gs.evaluate(ENV, episodes=2, seed=6, record=tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == path.read_bytes()
    assert path.stat().st_size < 2000


@pytest.mark.parametrize(
    ("scope", "lengths", "total"),
    [("search_rescue", [30, 10, 30, 10], 16.0), ("arc", [8, 4, 12, 6], -1.709)],
)
def test_stored_recordings_still_replay(scope, lengths, total):
    pytest.importorskip(f"gridscope_{scope}")
    arrays = gs.load_recording(STORED / f"{scope}.v1.rec").arrays()
    assert np.bincount(arrays["episode"]).tolist() == lengths
    assert arrays["rewards"].sum() == pytest.approx(total, abs=1e-3)


def test_no_cut_or_changed_byte_is_misread(path):
    whole, expected = path.read_bytes(), recording_file.read(path)
    cut = [whole[:size] for size in range(0, len(whole), 97)]
    changed = [
        whole[:i] + bytes([whole[i] ^ 0x55]) + whole[i + 1 :] for i in range(0, len(whole), 3)
    ]
    n_refused = 0
    for content in cut + changed:
        path.write_bytes(content)
        try:
            header, arrays = recording_file.read(path)
            recording_file.episodes_in(path, arrays, ENV)
        except gs.CheckpointError:
            n_refused += 1
        else:
            assert header == expected[0]
            assert_same(arrays, expected[1])
    assert n_refused > len(changed) / 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"header": {"format_version": 2}}, "Upgrade gridscope"),
        ({"header": {"format": "other"}}, "not a gridscope recording"),
        ({"header": {"policies": None}}, "no valid 'policies'"),
        ({"header": {"config": {}}}, "not a config"),
        ({"header": {"action_names": ["down"]}}, r"actions were numbered \['down'\]"),
        ({"lengths": lambda lengths: lengths + 1}, "actions are missing, or do not fit"),
        ({"lengths": lambda lengths: lengths * 0}, "no steps"),
        ({"lengths": lambda lengths: lengths + np.array([1, -1])}, "ends too soon"),
        ({"keys": lambda keys: keys[:, :1]}, "keys are missing"),
        ({"actions": lambda actions: actions + 9}, "valid actions are"),
        ({"actions": lambda actions: actions.astype(np.int64) + 2**32}, "actions are missing"),
        ({"returns": lambda returns: returns + 1}, "its returns were"),
    ],
)
def test_a_file_that_contradicts_itself_is_refused(path, changes, message):
    rewrite(path, **changes)
    with pytest.raises(gs.GridscopeError, match=message):
        load(path).arrays()


def test_other_rules_are_refused(path):
    @gs.hookimpl
    def gridscope_scopes():
        yield dataclasses.replace(ENV.definition, rules_version=2)

    hooks = [toy_scopes.gridscope_interaction_handlers, toy_scopes.gridscope_reward_terms]
    with pytest.raises(gs.CheckpointError, match=r"rules version 1, .* version 2"):
        load(path, plugins=[gridscope_scopes, *hooks])
    with pytest.raises(gs.CheckpointError, match="does not replay as it was played"):
        load(path, rewards={"moved": 1}).states()


def test_other_files_are_refused(path, tmp_path, monkeypatch):
    gs.save(tmp_path / "checkpoint", ENV, ENV.reset(0)[0])
    np.savez(tmp_path / "arrays.npz", lengths=[1])
    for other in ("checkpoint", "arrays.npz"):
        with pytest.raises(gs.CheckpointError, match="not a gridscope recording"):
            load(tmp_path / other)
    with pytest.raises(gs.CheckpointError, match="is a folder"):
        load(tmp_path)
    with pytest.raises(gs.CheckpointError, match="cannot be read"):
        load(tmp_path / "missing")
    with pytest.raises(gs.ConfigError, match="path of a file"):
        load(ENV)
    monkeypatch.setattr(recording_file, "FORMAT", recording_file.FORMAT._replace(max_bytes=100))
    with pytest.raises(gs.CheckpointError, match="limit of a recording"):
        load(path)


def test_a_recording_made_of_held_episodes_is_the_file_that_playing_them_writes(path, tmp_path):
    played = load(path)
    keys, actions = np.load(path)["keys"], played.arrays()["actions"]
    episodes = list(zip(keys, np.split(actions, played.lengths[:1]), strict=True))
    gs.Recording(ENV, episodes, played.policies).save(tmp_path / "made")
    for name in ("keys", "follows", "lengths", "returns", "actions"):
        assert_same(np.load(tmp_path / "made")[name], np.load(path)[name])
    assert load(tmp_path / "made").policies == played.policies


def test_recordings_of_one_env_join():
    steps = [ENV.sample_actions(step) for step in range(4)]
    first = gs.Recording(ENV, [(3, steps)], ["human"] * ENV.n_agents)
    names = ["idle"] + ["human"] * (ENV.n_agents - 1)
    second = gs.Recording(gs.make(ENV, backend="numpy", auto_reset=True), [(4, steps[:2])], names)
    both = first + second
    assert both.lengths.tolist() == [4, 2]
    assert both.policies == ("mixed", *names[1:])
    assert_same(both.states(1)[0], ENV.reset(4)[0])
    with pytest.raises(gs.ConfigError, match="settings differ"):
        first + gs.Recording(gs.make(ENV, max_steps=9), [(3, steps)], names)


@pytest.mark.parametrize(
    ("n_steps", "returns", "message"),
    [(0, None, "a step in each"), (2, [1], "shape"), (13, None, "ends too soon")],
)
def test_held_episodes_that_could_not_be_replayed_are_refused(n_steps, returns, message):
    episodes = [(0, [ENV.sample_actions(0)] * n_steps)]
    with pytest.raises(gs.GridscopeError, match=message):
        gs.Recording(ENV, episodes, ["human"] * ENV.n_agents, returns)


def test_the_cure_for_a_bad_action_depends_on_where_it_came_from(tmp_path):
    episodes, names = [(0, [[99] * ENV.n_agents])], ["human"] * ENV.n_agents
    with pytest.raises(gs.CheckpointError, match=r"action 99.*Check its seed, its actions") as own:
        gs.Recording(ENV, episodes, names)
    assert "plugin" not in str(own.value)
    gs.Recording(ENV, episodes, names, np.zeros((1, ENV.n_agents))).save(tmp_path / "made")
    with pytest.raises(gs.CheckpointError, match=r"action 99.*version of the plugin"):
        load(tmp_path / "made").arrays()


@pytest.mark.parametrize("stored", sorted(STORED.glob("*.rec")), ids=lambda path: path.name)
def test_what_a_stored_file_holds_is_written_as_the_same_members(stored, tmp_path):
    recording_file.FORMAT.write(tmp_path / "copy", *recording_file.FORMAT.read(stored))
    with zipfile.ZipFile(stored) as old, zipfile.ZipFile(tmp_path / "copy") as new:
        assert [(m.filename, m.CRC) for m in new.infolist()] == [
            (m.filename, m.CRC) for m in old.infolist()
        ]

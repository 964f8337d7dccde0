"""Compiled code is kept on disk, and nothing that happens to that folder changes a result."""

import os
import stat
import subprocess
import sys

import numpy as np
import pytest

pytest.importorskip("llvmlite")

from gridscope.backends.native.compiler import cache, machine
from gridscope.backends.native.compiler.function import CompiledFunction

pytestmark = pytest.mark.native


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("GRIDSCOPE_CACHE_DIR", str(tmp_path / "kept"))
    return tmp_path / "kept"


@pytest.fixture
def compiles(monkeypatch):
    """Return a function that tells whether a new process would have to compile `x * factor`."""
    CompiledFunction(lambda x: x)(np.int32(0))
    calls, optimise = [], machine._optimised
    monkeypatch.setattr(machine, "_optimised", lambda *given: calls.append(1) or optimise(*given))

    def run(factor=3):
        machine._kept.cache_clear()
        calls.clear()
        assert CompiledFunction(lambda x: x * factor)(np.int32(2)) == 2 * factor
        return bool(calls)

    return run


def test_code_is_found_by_its_text_and_its_processor(compiles, folder, monkeypatch):
    assert [compiles(3), compiles(3), compiles(4), compiles(3)] == [True, False, True, False]
    monkeypatch.setattr(machine, "_processor", lambda: {"cpu": "generic", "features": ""})
    assert compiles(3)
    for path in (folder, *folder.iterdir()):
        assert not stat.S_IMODE(path.stat().st_mode) & 0o077


@pytest.mark.parametrize(
    "spoil",
    [
        lambda path, other: path.write_bytes(b""),
        lambda path, other: path.write_bytes(path.read_bytes()[:-40]),
        lambda path, other: path.write_bytes(path.read_bytes()[:-1] + b"\x55"),
        lambda path, other: path.write_bytes(other.read_bytes()),
        lambda path, other: path.chmod(0o666),
        lambda path, other: path.unlink() or os.mkfifo(path),
    ],
    ids=["empty", "cut", "flipped", "swapped", "shared", "pipe"],
)
def test_an_entry_that_cannot_be_trusted_is_made_again(compiles, folder, spoil):
    compiles(4)
    (other,) = folder.iterdir()
    compiles(3)
    (path,) = set(folder.iterdir()) - {other}
    spoil(path, other)
    assert [compiles(3), compiles(3)] == [True, False]


def test_another_users_entry_is_not_run(compiles, folder, monkeypatch):
    monkeypatch.setattr(cache, "_user", lambda: os.geteuid() + 1)
    assert [compiles(), compiles()] == [True, True]


@pytest.mark.parametrize("place", ["", "file/below"])
def test_without_a_usable_folder_it_compiles_each_time(compiles, tmp_path, monkeypatch, place):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    monkeypatch.setenv("GRIDSCOPE_CACHE_DIR", place)
    assert [compiles(), compiles()] == [True, True]
    assert os.listdir() == ["file"]


def test_the_least_used_entries_go_and_other_files_stay(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 2500)
    for age, key in enumerate("ab"):
        cache.write(key, bytes(1000))
        os.utime(cache._path_of(key), (age, age))
    (folder / "notes").write_bytes(bytes(9000))
    assert cache.read("a")
    cache.write("c", bytes(1000))
    assert [key for key in "abc" if cache.read(key)] == ["a", "c"]
    assert (folder / "notes").exists()


PLAY = """
import gridscope as gs, numpy as np, sys
from gridscope.backends.native.compiler import machine
if sys.argv[1:]:
    machine._optimised = None
envs = gs.vector_env("foraging", 2, backend="native", partners={"agent_1": "greedy"})
envs.reset(seed=0)
print(envs.step(np.ones(2, int))[0].tolist())
"""


def test_processes_fill_it_at_once_and_a_later_one_compiles_nothing(folder):
    def start(seed, *arguments):
        variables = os.environ | {"PYTHONHASHSEED": str(seed)}
        command = [sys.executable, "-c", PLAY, *arguments]
        return subprocess.Popen(command, env=variables, stdout=subprocess.PIPE)

    printed = [each.communicate()[0] for each in [start(1), start(2)]]
    assert printed[0] == printed[1] == start(3, "cached").communicate()[0] != b""

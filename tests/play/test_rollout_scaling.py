"""JAX fixes its devices when it starts, so these tests run programs of their own."""

import os
import socket
import subprocess
import sys
from contextlib import ExitStack

import numpy as np
import pytest
import sharded_rollout
from gridscope.backends.executor import usable_cores

pytestmark = pytest.mark.jax


def run_together(*commands, **variables):
    """Return what each Python command printed. None of them outlives the call."""
    # A proxy would take loopback traffic elsewhere.
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("XLA_", "JAX_", "EQX_")) and "_proxy" not in name.lower()
    }
    environment = inherited | {"JAX_PLATFORMS": "cpu"} | variables
    with ExitStack() as stack:
        processes = []
        for command in commands:
            arguments = [sys.executable, *map(str, command)]
            process = subprocess.Popen(
                arguments, env=environment, stdout=subprocess.PIPE, text=True
            )
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        printed = [process.communicate(timeout=600)[0] for process in processes]
        assert [process.returncode for process in processes] == [0] * len(commands)
    return printed


def assert_identical_to_numpy(folder, scope, n_files):
    files = sorted(folder.glob("*.npz"))
    assert len(files) == n_files
    for file in files:
        expected = sharded_rollout.arrays(sharded_rollout.make(scope, "numpy"), int(file.stem[-1]))
        with np.load(file) as found:
            assert set(found) == set(expected)
            for name, array in expected.items():
                np.testing.assert_array_equal(found[name], array, f"{file} {name}", strict=True)


@pytest.mark.slow
@pytest.mark.parametrize("scope", ["tally", "yard"])
def test_one_device_and_two_give_identical_results(tmp_path, scope):
    [printed] = run_together([sharded_rollout.__file__, tmp_path, scope])
    assert "envs by device: [2, 2]" in printed
    assert "At batch index 2: Agent 0 was given action 2" in printed
    assert_identical_to_numpy(tmp_path, scope, 3)


@pytest.mark.slow
def test_two_processes_give_the_same_results(tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    commands = [[sharded_rollout.__file__, tmp_path, "yard", rank, port] for rank in (0, 1)]
    for printed in run_together(*commands):
        assert "envs by device: [2]" in printed
        assert "episode: [0, 1, 2]" in printed
    assert_identical_to_numpy(tmp_path, "yard", 4)


@pytest.mark.parametrize(
    ("before", "variables", "expected"),
    [
        ("", {}, usable_cores()),
        ("jax.devices()", {}, 1),
        ("", {"XLA_FLAGS": "--xla_force_host_platform_device_count=5"}, 5),
        ("", {"JAX_NUM_CPU_DEVICES": "3"}, 3),
    ],
)
def test_each_core_gets_a_device_unless_that_is_settled(before, variables, expected):
    lines = ["import jax", "from gridscope.cli.arguments import use_all_cores", before]
    program = "\n".join([*lines, "use_all_cores()", "print(jax.device_count())"])
    assert run_together(["-c", program], **variables) == [f"{expected}\n"]

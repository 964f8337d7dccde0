"""Compiled code is right on processors other than this one."""

import subprocess
import sys

import pytest

pytest.importorskip("jax")
pytest.importorskip("llvmlite")

pytestmark = pytest.mark.native

ON_AN_UNKNOWN_PROCESSOR = """
import llvmlite.binding as llvm
import numpy as np

def refuse():
    raise RuntimeError("failed to get host cpu features.")

llvm.get_host_cpu_features = refuse
from gridscope.backends.native.compiler import machine
from gridscope.backends.native.compiler.function import CompiledFunction

def convert(halves, floats):
    return halves.astype("f4"), floats.astype("f2"), halves * halves[::-1], halves.round()

np.seterr(all="ignore")
halves = np.arange(2**16, dtype="u2").view("f2")
ties = halves.astype("f4").view("u4") + 2**12
subnormal_ties = (np.arange(2048, dtype="f4") * 2**-25).view("u4")
floats = np.concatenate([ties, subnormal_ties, np.arange(0, 2**32, 2**20 + 1, dtype="u4")])
floats = np.stack([floats - 1, floats, floats + 1]).view("f4")
compiled = CompiledFunction(convert)
for found, right in zip(compiled(halves, floats), convert(halves, floats)):
    np.testing.assert_array_equal(found, right, strict=True)
assert "vcvtph2ps" not in machine.assembly(compiled.kernel(halves, floats).text)
"""


def test_float16_is_exact_on_a_baseline_processor_whose_features_cannot_be_listed():
    command = [sys.executable, "-c", ON_AN_UNKNOWN_PROCESSOR]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr[-2000:]

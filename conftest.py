"""Hypothesis profiles and the fixtures that all packages' tests share."""

import importlib.util
import os
import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# JAX compiles each new shape, so no example has a deadline.
_PATIENT = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", max_examples=25, derandomize=True, **_PATIENT)
settings.register_profile("thorough", max_examples=500, **_PATIENT)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))

# One run's processes share their compiled code, and leave the user's own cache alone.
if "GRIDSCOPE_CACHE_DIR" not in os.environ:
    _CACHE = tempfile.TemporaryDirectory(prefix="gridscope-tests-", ignore_cleanup_errors=True)
    os.environ["GRIDSCOPE_CACHE_DIR"] = _CACHE.name

# They may share a GPU too.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

PACKAGES_BY_MARK = {"jax": "jax", "native": "llvmlite", "gpu": "llvmlite"}


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config):
    """Share the whole suite among the cores, if pytest-xdist is there and `-n` is not given."""
    is_whole_suite = not config.option.file_or_dir and not hasattr(config, "workerinput")
    if is_whole_suite and getattr(config.option, "numprocesses", 0) is None:
        config.option.numprocesses, config.option.maxprocesses = "logical", 8
        config.option.dist = "worksteal"
    # Without its optimiser, XLA more often meets a fault of NVIDIA's assembler: see docs/native.md.
    may_have_gpu = importlib.util.find_spec("jax_plugins")
    if is_whole_suite and config.option.markexpr.startswith("not slow") and not may_have_gpu:
        # The quick tests compile far longer than they run. The slow ones use XLA's optimiser.
        os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")


def pytest_collection_modifyitems(items):
    missing = {m: p for m, p in PACKAGES_BY_MARK.items() if importlib.util.find_spec(p) is None}
    for item in items:
        for mark, package in missing.items():
            if item.get_closest_marker(mark):
                item.add_marker(pytest.mark.skip(reason=f"{package} is not installed"))


@pytest.fixture(params=["numpy", pytest.param("jax", marks=pytest.mark.jax)])
def backend(request):
    return request.param


@pytest.fixture(
    params=[
        "numpy",
        pytest.param("jax", marks=pytest.mark.jax),
        pytest.param("native", marks=pytest.mark.native),
    ]
)
def every_backend(request):
    """Each native config takes a second or two to compile, so most tests use `backend`."""
    return request.param


@pytest.fixture
def ctrl_c():
    """Let Ctrl-C through. A suite that a script starts in the background inherits it as ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture(scope="session")
def reference_data():
    """The folder of recorded traces and sample files, which is not part of the repository."""
    default = Path(__file__).parent.parent / "shared"
    folder = Path(os.environ.get("GRIDSCOPE_REFERENCE_DATA", default))
    if not (folder / "traces").is_dir():
        pytest.skip("no reference data: set GRIDSCOPE_REFERENCE_DATA to its folder")
    return folder

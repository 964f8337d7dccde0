"""Hypothesis profiles and the fixtures that all packages' tests share."""

import importlib.util
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# JAX compiles each new shape, so no example has a deadline.
_PATIENT = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", max_examples=25, derandomize=True, **_PATIENT)
settings.register_profile("thorough", max_examples=500, **_PATIENT)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))

HAS_JAX = importlib.util.find_spec("jax") is not None


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config):
    """Share the whole suite among the cores, if pytest-xdist is there and `-n` is not given."""
    is_whole_suite = not config.option.file_or_dir and not hasattr(config, "workerinput")
    if is_whole_suite and getattr(config.option, "numprocesses", 0) is None:
        config.option.numprocesses, config.option.maxprocesses = "logical", 8
        config.option.dist = "worksteal"


def pytest_collection_modifyitems(items):
    for item in items:
        if not HAS_JAX and item.get_closest_marker("jax"):
            item.add_marker(pytest.mark.skip(reason="JAX is not installed"))


@pytest.fixture(params=["numpy", pytest.param("jax", marks=pytest.mark.jax)])
def backend(request):
    return request.param


@pytest.fixture(scope="session")
def reference_data():
    """The folder of recorded traces and sample files, which is not part of the repository."""
    default = Path(__file__).parent.parent / "shared"
    folder = Path(os.environ.get("GRIDSCOPE_REFERENCE_DATA", default))
    if not (folder / "traces").is_dir():
        pytest.skip("no reference data: set GRIDSCOPE_REFERENCE_DATA to its folder")
    return folder

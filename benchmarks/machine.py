"""The hardware and the versions that a run's figures belong to."""

import importlib.metadata
import os
import platform
import subprocess
from pathlib import Path
from typing import Any

from benchmarks.places import ROOT, usable_cores

_PEERS = ("jaxmarl", "cogrid", "jaxarc", "jumanji", "lbforaging", "rware")
_PACKAGES = ("gridscope", "numpy", "jax", "jaxlib", "equinox", "llvmlite", *_PEERS)


def describe() -> dict[str, Any]:
    return {
        "processor": _processor(),
        "cores": len(usable_cores()),
        "load_at_start": round(os.getloadavg()[0], 2) if hasattr(os, "getloadavg") else None,
        "system": f"{platform.system()} {platform.machine()}",
        "commit": output_of("git", "describe", "--always", "--dirty"),
        "xla_flags": os.environ.get("XLA_FLAGS"),
        "versions": {"python": platform.python_version()}
        | {name: _version(name) for name in _PACKAGES},
    }


def output_of(*command: str) -> str | None:
    try:
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return None
    return done.stdout.strip()


def _processor() -> str:
    details = Path("/proc/cpuinfo")
    for line in details.read_text().splitlines() if details.exists() else ():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def _version(name: str) -> str | None:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return None

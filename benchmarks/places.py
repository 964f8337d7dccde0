"""The processes in which entrants run: on one core, on all of them, or on a GPU."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
ONE_CORE, ALL_CORES, GPU = "one core", "all cores", "GPU"

# These need NumPy 1, which has no build for Python 3.13.
_OWN_PACKAGES = {
    "overcooked-ai": ("overcooked-ai==1.1.0", "numpy<2", "scipy"),
    "pogema": ("pogema==1.4.0",),
}


class Failure(Exception):
    """An entrant cannot be measured: a missing package, too little memory or too little time."""


@dataclass(frozen=True)
class Place:
    """Entrants with equal places share a process.

    Attributes:
        process: a name. It keeps libraries apart, since some have global settings, and lets
            several entrants be built at once.
        checkout: the folder whose gridscope is used, if not this one's.
        own_environment: the peer in whose environment it runs, if not in the project's.
        is_renewed: whether every set of rounds gets a new process.
    """

    hardware: str = ONE_CORE
    process: str = ""
    checkout: str | None = None
    own_environment: str | None = None
    is_renewed: bool = False


def usable_cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


class Worker:
    """Talks to one `benchmarks.worker`, and starts another if it dies."""

    def __init__(self, place: Place, *, log: Path, patience: float) -> None:
        self._place, self._log, self._patience = place, log, patience
        self._core = usable_cores()[-1]
        self._process: Any = None

    def move_to(self, core: int) -> None:
        """Choose the core of a process that runs on one."""
        self._core = core
        if self._process and self._place.hardware == ONE_CORE:
            for thread in Path(f"/proc/{self._process.pid}/task").glob("*"):
                with contextlib.suppress(ProcessLookupError):
                    os.sched_setaffinity(int(thread.name), {core})

    def ask(self, *request: Any) -> Any:
        process = self._process = self._process or self._start()
        watchdog = threading.Timer(self._patience, process.kill)
        watchdog.start()
        try:
            with contextlib.suppress(BrokenPipeError):
                print(json.dumps(request), file=process.stdin, flush=True)
            line = process.stdout.readline()
        finally:
            timed_out = watchdog.finished.is_set()
            watchdog.cancel()
        if not line:
            self.close()
            reason = f"no answer in {self._patience:g} s" if timed_out else "its process died"
            raise Failure(f"{reason}; see {self._log.name}")
        reply = json.loads(line)
        if "error" in reply:
            raise Failure(reply["error"])
        return reply["value"]

    def close(self) -> None:
        if self._process:
            self._process.kill()
            self._process.communicate()
            self._process = None

    def _start(self) -> subprocess.Popen[str]:
        hardware, checkout = self._place.hardware, self._place.checkout
        peer = self._place.own_environment
        python = _python_of(peer) if peer else sys.executable
        command = [python, "-m", "benchmarks.worker"]
        # A cache on disk would hide the time that compiling takes.
        variables = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
        # The order of a set can change a traced program from one run to the next.
        variables["PYTHONHASHSEED"] = "0"
        if checkout:
            folders = [Path(checkout, "core"), *Path(checkout).glob("plugins/*/")]
            variables["PYTHONPATH"] = os.pathsep.join(map(str, folders))
        if hardware == GPU:
            # Many processes share the card, so each holds only the memory that it uses.
            variables["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        else:
            devices = len(usable_cores()) if hardware == ALL_CORES else 1
            variables |= {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
        if hardware == ONE_CORE:
            if not hasattr(os, "sched_setaffinity"):
                raise Failure("this system cannot pin a process to one core")
            command.append(str(self._core))
        with self._log.open("a") as log:
            pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
            return subprocess.Popen(command, cwd=ROOT, env=variables, text=True, **pipes)


def _python_of(peer: str) -> str:
    environment = ROOT / f".venv-{peer}"
    uv, python = shutil.which("uv"), environment / "bin" / "python"
    if uv is None:
        raise Failure(f"uv is needed to make the environment of {peer}")
    commands = [["pip", "install", "--python", str(python), *_OWN_PACKAGES[peer]]]
    if not python.exists():
        commands.insert(0, ["venv", "--no-project", "--python", "3.11", str(environment)])
    for command in commands:
        # Inside the project, uv would leave out Overcooked-AI's dependencies.
        done = subprocess.run([uv, *command], capture_output=True, text=True, cwd=ROOT.anchor)
        if done.returncode:
            raise Failure(f"uv {command[0]} failed: {' '.join(done.stderr.split()):.200}")
    return str(python)

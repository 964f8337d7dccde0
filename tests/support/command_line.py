"""Run the command `gridscope`, in this process or another, with toy packages installed."""

import contextlib
import io
import json
import os
import subprocess
import sys
from importlib import metadata
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from gridscope.cli import main
from gridscope.engine.plugins.registry import installed

TOYS = {"toys": "toy_scopes", "extras": "toy_extras"}


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    def value(self, label):
        """Return the rest of the output's line that starts with `label`."""
        (line,) = (line.strip() for line in self.out.splitlines() if line.strip().startswith(label))
        return line.removeprefix(label).strip()

    def number(self, label):
        return float(self.value(label).split()[0].replace(",", ""))


def write_packages(folder, packages):
    """Write the metadata that installing each `{package: module}` would."""
    for package, module in packages.items():
        info = folder / f"{package}-1.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[gridscope]\n{package} = {module}\n")
    return folder


@contextlib.contextmanager
def only_installed(folder):
    points = [p for each in metadata.distributions(path=[str(folder)]) for p in each.entry_points]
    installed.cache_clear()
    try:
        with mock.patch.object(metadata, "entry_points", return_value=points):
            yield
    finally:
        installed.cache_clear()


def gridscope(*arguments, stdin=""):
    out, err = io.StringIO(), io.StringIO()
    with (
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        mock.patch.object(sys, "stdin", io.StringIO(stdin)),
    ):
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as stop:
            return Outcome(stop.code or 0, out.getvalue(), err.getvalue())
    raise AssertionError("The command did not exit.")


def environment(folder, **variables):
    inherited = filter(None, [os.environ.get("PYTHONPATH")])
    paths = os.pathsep.join([str(folder), str(Path(__file__).parent), *inherited])
    ours = ("XLA_FLAGS", "JAX_NUM_CPU_DEVICES", "FORCE_COLOR", "EQX_ON_ERROR")
    kept = {name: value for name, value in os.environ.items() if name not in ours}
    return {**kept, "PYTHONPATH": paths, "JAX_PLATFORMS": "cpu", **variables}


def in_new_process(folder, *commands, without=()):
    """Run the commands in one new process, where the modules in `without` cannot be imported."""
    program = (
        f"import json, sys; sys.modules.update(dict.fromkeys({without!r}));"
        "from command_line import gridscope;"
        f"print(json.dumps([gridscope(*command.split()) for command in {commands!r}]))"
    )
    done = subprocess.run(
        [sys.executable, "-c", program],
        env=environment(folder),
        capture_output=True,
        text=True,
        timeout=300,
    )
    # Libraries' logs would land here, past the streams that `gridscope` captures.
    assert (done.returncode, done.stderr) == (0, "")
    return [Outcome(*outcome) for outcome in json.loads(done.stdout)]

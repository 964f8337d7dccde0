"""The example plugins, loaded as their entry points say."""

import functools
import importlib.machinery
import importlib.util
import sys
import tomllib
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"
IDS = {"goal_seeking": "goal_seeking", "gems": "gems", "kitchen_bin": "overcooked/bin_room"}
GAMES = ["box_pushing", "harvest", "pursuit", "clean_up", "battle", "key_corridor"]
IDS |= {name: name for name in GAMES}


@functools.cache
def plugin(example):
    project = tomllib.loads((EXAMPLES / example / "pyproject.toml").read_text())["project"]
    [name] = project["entry-points"]["gridscope"].values()
    spec = importlib.machinery.PathFinder.find_spec(name, [str(EXAMPLES / example)])
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module

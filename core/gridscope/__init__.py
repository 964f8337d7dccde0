"""gridscope: multi-agent grid worlds whose rules are written once and run on NumPy and JAX."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from gridscope.adapters import gymnasium_registry as _gymnasium_registry  # noqa: F401
from gridscope.adapters.jaxmarl_view import JaxMarlView
from gridscope.arrays.backend import Backend, backend_of, get_backend
from gridscope.arrays.random import Random
from gridscope.arrays.rules import rule
from gridscope.arrays.tree import Array, ArrayLike, Record, static, tree_map
from gridscope.engine.actions import ActionFault, Actions, ActionSet
from gridscope.engine.config import Config, Layout
from gridscope.engine.config.options import Option
from gridscope.engine.env import Env
from gridscope.engine.files import atomic_write, interruptible, read_text
from gridscope.engine.parts import Policy
from gridscope.engine.plugins.hookspecs import hookimpl
from gridscope.engine.results import Step
from gridscope.engine.roles import Role
from gridscope.engine.scope import Scope
from gridscope.engine.state import State
from gridscope.engine.world import World
from gridscope.errors import (
    CheckpointError,
    ConfigError,
    GridscopeError,
    LayoutError,
    PluginError,
    PluginWarning,
    StepError,
    suggest,
)
from gridscope.grid.contact.record import Contact, InteractionHandler
from gridscope.grid.descriptions import arrange, describe
from gridscope.grid.draw.lettering import legible
from gridscope.grid.draw.pen import AGENT_COLORS, Pen
from gridscope.grid.draw.sprites import Decal
from gridscope.grid.map.cells import FAR, Fixtures
from gridscope.grid.objects import Attribute, ObjectType
from gridscope.grid.observe.features import CellImage
from gridscope.grid.scope import GridScope
from gridscope.grid.state import DIRECTIONS, STAY, GridState
from gridscope.grid.world import GridWorld

if TYPE_CHECKING:
    from gridscope.adapters.gymnasium_env import gymnasium_env
    from gridscope.adapters.jaxmarl_env import jaxmarl_env
    from gridscope.adapters.pettingzoo_env import parallel_env
    from gridscope.adapters.pytorch import sb3_env, torchrl_env
    from gridscope.adapters.resuming import Checkpoint, load, save
    from gridscope.adapters.vector import vector_env
    from gridscope.files.network import PolicyNetwork
    from gridscope.files.policy import TrainedPolicy
    from gridscope.grid.observe.view import View
    from gridscope.grid.scenes import Scene, Scenes
    from gridscope.play.evaluate import cross_play, evaluate
    from gridscope.play.match import Match, key_bindings
    from gridscope.play.policies import Pool
    from gridscope.play.replay import Recording, load_recording
    from gridscope.play.rollout import Rollout, rollout
    from gridscope.play.scores import CrossPlay, Evaluation
    from gridscope.play.team import Team
    from gridscope.viewing.gif import save_gif

if TYPE_CHECKING:
    from gridscope.grid.typed import FeatureExtractor, RewardTerm, make
else:
    from gridscope.engine.build import make
    from gridscope.engine.parts import FeatureExtractor, RewardTerm

__version__ = "0.3.0"

__all__ = [
    "AGENT_COLORS",
    "DIRECTIONS",
    "FAR",
    "STAY",
    "ActionFault",
    "ActionSet",
    "Actions",
    "Array",
    "ArrayLike",
    "Attribute",
    "Backend",
    "CellImage",
    "Checkpoint",
    "CheckpointError",
    "Config",
    "ConfigError",
    "Contact",
    "CrossPlay",
    "Decal",
    "Env",
    "Evaluation",
    "FeatureExtractor",
    "Fixtures",
    "GridScope",
    "GridState",
    "GridWorld",
    "GridscopeError",
    "InteractionHandler",
    "JaxMarlView",
    "Layout",
    "LayoutError",
    "Match",
    "ObjectType",
    "Option",
    "Pen",
    "PluginError",
    "PluginWarning",
    "Policy",
    "PolicyNetwork",
    "Pool",
    "Random",
    "Record",
    "Recording",
    "RewardTerm",
    "Role",
    "Rollout",
    "Scene",
    "Scenes",
    "Scope",
    "State",
    "Step",
    "StepError",
    "Team",
    "TrainedPolicy",
    "View",
    "World",
    "arrange",
    "atomic_write",
    "backend_of",
    "cross_play",
    "describe",
    "evaluate",
    "get_backend",
    "gymnasium_env",
    "hookimpl",
    "interruptible",
    "jaxmarl_env",
    "key_bindings",
    "legible",
    "load",
    "load_recording",
    "make",
    "parallel_env",
    "read_text",
    "rollout",
    "rule",
    "save",
    "save_gif",
    "sb3_env",
    "static",
    "suggest",
    "torchrl_env",
    "tree_map",
    "vector_env",
]

# These load on first use, so that `import gridscope` stays light.
_EDGES = {
    "Checkpoint": "adapters.resuming",
    "CrossPlay": "play.scores",
    "Evaluation": "play.scores",
    "Match": "play.match",
    "PolicyNetwork": "files.network",
    "Recording": "play.replay",
    "Pool": "play.policies",
    "Rollout": "play.rollout",
    "Scene": "grid.scenes",
    "Scenes": "grid.scenes",
    "Team": "play.team",
    "TrainedPolicy": "files.policy",
    "View": "grid.observe.view",
    "cross_play": "play.evaluate",
    "evaluate": "play.evaluate",
    "load_recording": "play.replay",
    "sb3_env": "adapters.pytorch",
    "gymnasium_env": "adapters.gymnasium_env",
    "jaxmarl_env": "adapters.jaxmarl_env",
    "key_bindings": "play.match",
    "load": "adapters.resuming",
    "parallel_env": "adapters.pettingzoo_env",
    "rollout": "play.rollout",
    "save": "adapters.resuming",
    "save_gif": "viewing.gif",
    "torchrl_env": "adapters.pytorch",
    "vector_env": "adapters.vector",
}

# The modules that a pickled env or config of an earlier release names, and where they are now.
_PICKLED_FROM = {"engine.frozen": "engine.config.frozen", "engine.layout": "engine.config"}
sys.modules.update(
    {f"gridscope.{old}": sys.modules[f"gridscope.{new}"] for old, new in _PICKLED_FROM.items()}
)


def _load_edge(name: str) -> Any:
    if name == "testing":
        return importlib.import_module("gridscope.testing")
    if name not in _EDGES:
        raise AttributeError(f"module 'gridscope' has no attribute {name!r}")
    return getattr(importlib.import_module(f"gridscope.{_EDGES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


if not TYPE_CHECKING:
    __getattr__ = _load_edge

"""Every public function answers a swapped or mistyped argument with a `GridscopeError`.

Each has one right call below. The test spoils that call in one place, which must then either
still work or raise an error of ours.
"""

import functools
import importlib.util
import inspect
import itertools
import random
import runpy
from pathlib import Path

import gridscope as gs
import numpy as np
import pytest
from hypothesis import settings

PUBLIC = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "list_public_api.py"))
JUNK = [
    None,
    True,
    -1,
    2.5,
    "junk",
    b"\xff",
    [],
    [[1], 2],
    {"a": 1},
    {1: 2},
    object(),
    np.zeros((2, 3)),
]
# Two need PyTorch, and hand their arguments to `vector_env`. The others have their own tests.
TESTED_ELSEWHERE = {"_overcooked.human_games", "sb3_env", "torchrl_env", "_train.train"}
TESTED_ELSEWHERE |= {"_train.clone"}
# They take anything, or would compile or play whole episodes under the test kit.
LEFT_OUT = TESTED_ELSEWHERE | {
    "backend_of",
    "interruptible",
    "static",
    "testing.check",
    "testing.parity_env",
    "testing.run_checks",
    "testing.seeds",
}


@functools.cache
def started(id):
    env = gs.make(id, max_steps=2)
    return env, env.reset(0)[0]


def right_calls():
    """Return `{name: (function, *positional arguments, keywords)}`."""
    id, grid, cell = "search_rescue", np.ones((30, 30), np.int8), np.eye(30, dtype=bool)
    env, state = started(id)
    arc, puzzle = started("arc")
    actions, edit = env.sample_actions(0), arc.sample_actions(0)
    Path("text").write_text("text")
    gs.save("saved", env, state)
    gs.evaluate(env, "idle", episodes=1, record="played")
    calls = {
        "make": (id, {}),
        "get_backend": ("numpy", {}),
        "arrange": (env, state, {}),
        "describe": (env, state, {}),
        "rollout": (env, {}),
        "evaluate": (env, "idle", {"episodes": 1}),
        "cross_play": (env, ["idle"], {"episodes": 1}),
        "Pool": (["idle"], {}),
        "parallel_env": (id, {}),
        "vector_env": (id, 2, {}),
        "gymnasium_env": (id, {"n_agents": 1}),
        "jaxmarl_env": (id, {}),
        "save": ("new", env, state, {}),
        "load": ("saved", {}),
        "load_recording": ("played", {}),
        "Recording": (env, [(0, [actions])], ["a", "b"], {}),
        "save_gif": ("new.gif", env, [state], {}),
        "read_text": ("text", {"max_bytes": 9}),
        "rule": (len, {}),
        "atomic_write": ("written", {}),
        "legible": ("text", 12, {}),
        "suggest": ("a", ["b"], {}),
        "tree_map": (lambda *leaves: leaves[0], [1], [2], {}),
        "Role": ("scout", {"actions": ["a"], "hidden": ["b"], "team": "red"}),
        "ActionSet": ("set", ["a"], {"idle": "a"}),
        "Option": ("option", 1, {}),
        "Layout": ("layout", ["+ "], {}),
        "Attribute": ("health", 3, {}),
        "ObjectType": ("thing", {}),
        "FeatureExtractor": ("feature", len, {}),
        "RewardTerm": ("term", len, {}),
        "InteractionHandler": ("handler", len, {"on": "wall"}),
        "Policy": ("policy", lambda obs: actions, {}),
        "Team": (env, "idle", {}),
        "Match": (gs.Team(env, "idle"), [0], 0, {}),
        "Scenes": (env, {}),
        "key_bindings": (env, {}),
        "View": (env.world, {}),
        "CellImage": (env.world, np.eye(2), {}),
        "Config.from_dict": (env.config.to_dict(), {}),
        "Config.from_json": (env.config.to_json(), {}),
        "testing.action_sequences": (env, {}),
        "testing.layouts": (id, {}),
        "testing.replay": ("spaces", id, {"steps": 1}),
        "_overcooked.generate_kitchens": ("overcooked_ai", 1, {}),
        "_search_rescue.random_layout": ({},),
        "_arc.arc_reset": (0, arc.config, {}),
        "_arc.arc_step": (puzzle, edit, arc.config, {}),
        "_arc.task_ids": (arc, {}),
        "_arc.ops.apply": (grid, cell, 1, {}),
        "_arc.ops.move": (grid, cell, "up", {}),
        "_arc.ops.paste": (grid, cell, grid, {}),
        "_arc.ops.select_bbox": (0, 0, 1, 1, {}),
        "_arc.ops.select_mask": (cell, {}),
        "_arc.ops.select_point": (0, 0, {}),
    }
    calls |= {
        f"_arc.ops.{n}": (grid, cell, {})
        for n in ["clear", "copy", "cut", "flip", "resize", "rotate"]
    }
    calls |= {f"_arc.ops.{n}": (grid, cell, 1, {}) for n in ("fill", "flood_fill")}
    calls |= {f"_arc.ops.{n}": (grid, grid, {}) for n in ("is_solved", "similarity")}
    for package in ("overcooked", "foraging", "warehouse"):
        calls[f"_{package}.build_state"] = (started(package)[0], {})
        calls[f"_{package}.describe_state"] = (*started(package), {})
    calls["_pathfinding.metrics"] = (*started("pathfinding"), {})
    calls = {name: (public(name), *call) for name, call in calls.items()}
    pz, envs = gs.parallel_env(env), gs.vector_env(env, 2)
    pz.reset(0), envs.reset(seed=0)
    methods = [
        (env.reset, 0),
        (env.step, state, actions),
        (env.try_step, state, actions),
        (env.observe, state),
        (env.action_mask, state),
        (env.global_state, state),
        (env.compute_rewards, state, state, actions),
        (env.sample_actions, 0),
        (env.render, state, "ansi"),
        (pz.step, dict.fromkeys(pz.agents, 0)),
        (pz.reset, 0),
        (pz.action_space, "agent_0"),
        (envs.step, np.stack([actions] * 2)),
        (envs.reset,),
    ]
    calls |= {call[0].__qualname__: (*call, {}) for call in methods}
    return calls | {"GridScope": (made_with(gs.GridScope), "new", {"layouts": {"row": ["+ "]}})}


def public(name):
    *modules, last = f"gridscope{'' if name.startswith('_') else '.'}{name}".split(".")
    if modules[-1] == "Config":
        return getattr(gs.Config, last)
    return getattr(importlib.import_module(".".join(modules)), last)


def made_with(kind):
    """A scope's arguments are not all used until an env is made of it."""

    @functools.wraps(kind)
    def make(*arguments, **keywords):
        scope = kind(*arguments, **keywords)

        @gs.hookimpl
        def gridscope_scopes():
            yield scope

        return gs.make(scope.name, plugins=[gridscope_scopes])

    return make


def spoilt(fn, arguments, keywords):
    """Yield the call with two arguments swapped, and with each parameter given each junk value."""
    for i, j in itertools.combinations(range(len(arguments)), 2):
        swapped = list(arguments)
        swapped[i], swapped[j] = swapped[j], swapped[i]
        yield f"arguments {i} and {j} swapped", swapped, keywords
    parameters = [
        p for p in inspect.signature(fn).parameters.values() if p.kind is not p.VAR_KEYWORD
    ]
    for (place, parameter), junk in itertools.product(enumerate(parameters), JUNK):
        label = f"{parameter.name}={junk!r:.20}"
        if place < len(arguments):
            yield label, [*arguments[:place], junk, *arguments[place + 1 :]], keywords
        else:
            yield label, arguments, keywords | {parameter.name: junk}


@pytest.mark.filterwarnings("ignore")
def test_a_spoilt_call_works_or_raises_an_error_of_ours(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    draws, foreign = random.Random(0), []
    for name, (fn, *arguments, keywords) in right_calls().items():
        if name == "jaxmarl_env" and importlib.util.find_spec("jax") is None:
            continue
        fn(*arguments, **keywords)
        cases = list(spoilt(fn, arguments, keywords))
        for label, given, named in draws.sample(
            cases, min(len(cases), 2 * settings().max_examples)
        ):
            try:
                fn(*given, **named)
            except gs.GridscopeError:
                pass
            except Exception as error:
                foreign.append(f"{name}({label}): {type(error).__name__}: {error!s:.70}")
    assert not foreign, "\n".join(sorted(foreign))


def test_the_sweep_has_a_call_for_every_public_function(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    functions = {
        f"{module.__name__}.{name}".removeprefix("gridscope").removeprefix(".")
        for module in map(importlib.import_module, PUBLIC["MODULES"])
        for name in module.__all__
        if inspect.isfunction(getattr(module, name))
    }
    assert functions - right_calls().keys() - LEFT_OUT == set()

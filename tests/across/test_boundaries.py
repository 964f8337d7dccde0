"""The core knows no plugin, and importing it loads nothing heavy."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import gridscope as gs
import pytest
import toy_scopes

CORE = Path(gs.__file__).parent
VOCABULARY = re.compile(
    r"(?<![a-z])(overcooked\w*|kitchen|pot|onion|tomato|soup|dish(es)?|recipe|ingredient|chef"
    r"|cook(ing|ed)?|cramped|deliver(y|ies)|victim|rubble|medkit|pickaxe|medic|rescue|minimap"
    r"|arc|bbox|jaxarc)s?(?![a-z])"
)


def plugin_words(text):
    # The method that draws part of a circle is the one innocent "arc".
    text = re.sub(r"(\.|def )arc\(", "(", text)
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower()
    return sorted({match[0] for match in VOCABULARY.finditer(spaced)})


def plugin_imports(source):
    modules = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        if isinstance(node, ast.ImportFrom):
            modules.append(node.module or "")
    return [module for module in modules if module.startswith(("gridscope_", "plugins"))]


def core_files(*patterns):
    files = [path for pattern in patterns for path in CORE.rglob(pattern)]
    assert len(files) > 40
    return {str(path.relative_to(CORE)): path.read_text(encoding="utf-8") for path in files}


def test_the_detectors_see_what_they_look_for():
    text = "n_pots = PotState(ARC)  # spot the search for red_victim"
    assert plugin_words(text) == ["arc", "pot", "pots", "victim"]
    source = "def f():\n    import gridscope_a.b\n    from gridscope_c import d"
    assert plugin_imports(source) == ["gridscope_a.b", "gridscope_c"]


def test_the_core_uses_no_plugin_s_vocabulary():
    files = core_files("*.py", "*.template")
    found = {name: plugin_words(f"{name} {text}") for name, text in files.items()}
    assert {name: words for name, words in found.items() if words} == {}


@pytest.mark.parametrize(
    ("word", "homes"), [("cogrid", ("grid/presets.py",)), ("jaxmarl", ("adapters/", "__init__.py"))]
)
def test_another_library_is_named_only_where_it_is_served(word, homes):
    files = [name for name, text in core_files("*.py").items() if word in text.lower()]
    assert files
    assert [name for name in files if not name.startswith(homes)] == []


def test_the_core_imports_no_plugin():
    found = {name: plugin_imports(text) for name, text in core_files("*.py").items()}
    assert {name: modules for name, modules in found.items() if modules} == {}


def modules_after(code):
    script = f"import sys; sys.path.append({str(Path(toy_scopes.__file__).parent)!r})\n{code}\n"
    output = subprocess.check_output([sys.executable, "-c", script + "print(*sys.modules)"])
    return set(output.decode().split())


def test_importing_gridscope_loads_no_jax_plugin_cli_or_imaging_library():
    loaded = modules_after("import gridscope")
    heavy = {"jax", "jaxlib", "equinox", "typer", "click", "rich", "PIL", "pygame", "matplotlib"}
    heavy |= {"gridscope.cli", "hypothesis", "pytest"}
    assert "gridscope.engine.env" in loaded
    assert {name for name in loaded if name in heavy or name.startswith("gridscope_")} == set()


def test_the_numpy_path_never_imports_jax():
    loaded = modules_after(
        "import gridscope as gs, toy_scopes\n"
        "from gridscope import testing\n"
        "env = gs.make('yard', plugins=[toy_scopes], auto_reset=True, max_steps=3)\n"
        "env.render(env.step(env.reset(0)[0], env.sample_actions(0)).state)\n"
        "gs.rollout(env, n_envs=2)\n"
        "testing.check(env, only=['pickling', 'spaces', 'pettingzoo'])"
    )
    assert "pettingzoo" in loaded
    assert loaded & {"jax", "jaxlib", "equinox"} == set()


@pytest.mark.parametrize("name", gs.__all__)
def test_every_public_name_exists(name):
    assert getattr(gs, name) is not None

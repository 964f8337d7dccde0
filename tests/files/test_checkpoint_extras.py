"""Whatever in `extra` holds data is saved whole or refused, and what else differs is reported."""

import collections
import dataclasses
import enum
import functools
import hashlib
import json
import operator
import threading
import types

import gridscope as gs
import numpy as np
import pytest
import toy_scopes
from stepping import assert_same

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

PLUGINS = [toy_scopes]
ENV = gs.make("tally", plugins=PLUGINS)
STATE = ENV.reset(0)[0]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.ckpt"


def restored(path, saved, template):
    gs.save(path, ENV, STATE, extra={"it": saved})
    return gs.load(path, plugins=PLUGINS, like={"it": template}).extra["it"]


def rewrite_header(path, **changes):
    line, _, rest = path.read_bytes().partition(b"\n")
    header = {key: value for key, value in (json.loads(line) | changes).items() if value != "drop"}
    body = json.dumps(header).encode() + b"\n" + rest[:-32]
    path.write_bytes(body + hashlib.sha256(body).digest())


class Network:
    def __init__(self, value):
        self.layers = [types.SimpleNamespace(weight=value, activation=np.abs)]

    def __call__(self):
        return self.layers[0].activation(self.layers[0].weight)


class Slotted:
    __slots__ = ("value",)

    def __init__(self, value):
        self.value = value

    def __call__(self):
        return self.value


@dataclasses.dataclass(frozen=True)
class Schedule:
    parts: dict

    def __call__(self):
        return self.parts["rate"]


HOLDERS = {
    "a callable object": Network,
    "slots": Slotted,
    "a frozen dataclass": lambda value: Schedule(collections.OrderedDict(rate=value)),
    "a bound method": lambda value: Network(value).__call__,
    "a closure": lambda value: lambda: value,
    "a closure over a model": lambda value: (lambda model: lambda: model())(Network(value)),
    "a default": lambda value: lambda own=value: own,
    "a keyword default": lambda value: lambda *, own=value: own,
    "a partial": lambda value: functools.partial(np.abs, value),
    "a partial's keyword": lambda value: functools.partial(np.sum, a=value),
}


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("number", [float, np.float32, np.array])
def test_data_inside_a_callable_comes_back(path, holder, number):
    template = HOLDERS[holder](number(0))
    assert restored(path, HOLDERS[holder](number(7)), template)() == 7
    assert template() == 0


class Layers(list):
    pass


@pytest.mark.parametrize(
    "make", [lambda: lambda: 0, lambda: functools.partial(abs), Layers, collections.OrderedDict]
)
def test_attributes_of_functions_and_containers_are_data_too(path, make):
    saved, template = make(), make()
    saved.value, template.value = 7, 0
    assert (restored(path, saved, template).value, template.value) == (7, 0)


def test_without_a_template_an_object_is_a_dict_of_its_data(path):
    gs.save(path, ENV, STATE, extra=Network(7))
    assert gs.load(path, plugins=PLUGINS).extra == {"layers": [{"weight": 7, "activation": None}]}


def test_a_callable_with_nothing_to_restore_stays_the_same_object(path):
    for template in (functools.partial(np.round, decimals=2), json.dumps, Network, lambda: 0):
        assert restored(path, template, template) is template


class Stage(enum.IntEnum):
    WARM_UP = 0
    MAIN = 1


class Shape(enum.Enum):
    SMALL = (1, 1)
    LARGE = (2, 2)


class Parts(enum.Flag):
    ACTOR = enum.auto()
    CRITIC = enum.auto()


@pytest.mark.parametrize(
    ("saved", "template"),
    [
        (Stage.MAIN, Stage.WARM_UP),
        (Stage.WARM_UP, Stage.MAIN),
        (Shape.LARGE, Shape.SMALL),
        (Parts.ACTOR | Parts.CRITIC, Parts.ACTOR),
    ],
)
def test_an_enum_comes_back_as_its_member(path, saved, template):
    assert restored(path, saved, template) is saved


def test_an_enum_without_that_member_is_refused(path):
    with pytest.raises(gs.CheckpointError, match=r"extra\.it.*'LARGE'.*Stage"):
        restored(path, Shape.LARGE, Stage.MAIN)


def test_an_env_or_a_config_comes_back_with_its_settings(path):
    longer = gs.make(ENV.config, max_steps=999)
    assert restored(path, (longer, longer.config), (ENV, ENV.config)) == (longer, longer.config)


def holding_itself():
    model = Network(1.0)
    model.owner = model
    return model


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (np.random.default_rng(0).random, "a Generator|a builtin"),
        (HOLDERS["a closure"](np.random.default_rng(0)), "extra.closure.value is a Generator"),
        (Slotted(threading.Lock()), "extra.value is a lock"),
        (functools.cache(HOLDERS["a closure"](np.ones(2))), "extra is a _lru_cache_wrapper"),
        (operator.itemgetter(3), "extra is a itemgetter"),
        ([1, 2].pop, "extra is a builtin"),
        (holding_itself(), "extra.owner holds itself"),
    ],
)
def test_data_that_cannot_be_rebuilt_is_refused(path, value, words):
    with pytest.raises(gs.CheckpointError, match=words):
        gs.save(path, ENV, STATE, extra=value)
    assert not path.exists()


def test_other_code_in_the_template_is_reported(path):
    with pytest.warns(UserWarning, match=r"extra\.it was 'tanh' .* as 'sin'"):
        assert restored(path, np.tanh, np.sin) is np.sin


class Curriculum(gs.Record):
    stage: Stage = gs.static()


def test_another_static_value_in_the_template_is_reported(path):
    with pytest.warns(UserWarning, match=r"extra\.it\.stage was 1 .* as 0"):
        restored(path, Curriculum(stage=Stage.MAIN), Curriculum(stage=Stage.WARM_UP))


def test_a_template_function_with_the_wrong_arguments_is_explained(path):
    gs.save(path, ENV, STATE, extra=1)
    with pytest.raises(gs.CheckpointError, match=r"like\(env, hyperparameters\)"):
        gs.load(path, plugins=PLUGINS, like=lambda: 0)


@pytest.mark.parametrize(
    ("kind", "template"),
    [
        ("Network", Network(np.zeros(2))),
        ("Network", None),
        ("Stage", Stage.WARM_UP),
        ("Stage", None),
        ("partial", None),
        ("function", HOLDERS["a closure"](np.zeros(2))),
    ],
)
def test_an_older_file_that_left_data_out_warns_and_names_the_leaf(path, kind, template):
    gs.save(path, ENV, STATE)
    rewrite_header(path, extra={"items": [["it", {"left_out": kind}]]}, versions="drop")
    with pytest.warns(UserWarning, match=rf"extra\.it, a {kind}, was left out"):
        run = gs.load(path, plugins=PLUGINS, like=None if template is None else {"it": template})
    assert run.extra["it"] is template


def test_an_older_file_that_left_out_only_code_loads_without_a_word(path):
    gs.save(path, ENV, STATE)
    kinds = ["function", "ufunc", "type"]
    rewrite_header(path, extra={"list": [{"left_out": kind} for kind in kinds]}, versions="drop")
    like = [json.dumps, np.tanh, Network]
    assert gs.load(path, plugins=PLUGINS, like=like).extra == like
    assert gs.load(path, plugins=PLUGINS).extra == [None] * 3


def test_a_state_in_extra_may_gain_and_lose_events_as_the_main_one_may(path):
    ones = np.ones(1, np.int32)
    saved = dataclasses.replace(ENV.reset(5)[0], events={"old": ones, "kept": ones})
    template = dataclasses.replace(STATE, events={"kept": ones * 0, "new": ones}, world_id="later")
    state = restored(path, saved, template)
    assert_same(state.events, {"kept": ones, "new": ones * 0})
    assert_same(state.rng_key, saved.rng_key)
    assert state.world_id == "later"
    with pytest.raises(gs.CheckpointError, match=r"extra\.it\.memory"):
        restored(path, saved, dataclasses.replace(template, memory={"tally": ones}))


def test_another_version_of_a_plugin_is_reported(path, monkeypatch):
    monkeypatch.setattr(toy_scopes, "__version__", "1.0", raising=False)
    gs.save(path, ENV, STATE)
    gs.load(path, plugins=PLUGINS)
    monkeypatch.setattr(toy_scopes, "__version__", "1.1")
    with pytest.warns(UserWarning, match=r"saved with toy_scopes 1\.0, and is loaded with 1\.1"):
        gs.load(path, plugins=PLUGINS)


def test_another_version_of_an_installed_package_is_reported(path):
    pytest.importorskip("gridscope_arc")
    env = gs.make("arc")
    gs.save(path, env, env.reset(0)[0])
    assert list(json.loads(path.read_bytes().partition(b"\n")[0])["versions"]) == ["gridscope-arc"]
    rewrite_header(path, versions={"gridscope-arc": "0.0.7"})
    with pytest.warns(UserWarning, match=r"saved with gridscope-arc 0\.0\.7"):
        gs.load(path)


def test_a_scope_of_ones_own_is_not_taken_for_an_installed_one_of_its_name(path):
    plugin = pytest.importorskip("gridscope_arc.plugin")
    own = [getattr(plugin, name) for name in dir(plugin) if name.startswith("gridscope_")]
    env = gs.make("arc", plugins=own)
    gs.save(path, env, env.reset(0)[0])
    assert gs.load(path, plugins=own).env == env
    with pytest.raises(gs.CheckpointError, match=r"of its own.*pass them to gs\.load"):
        gs.load(path)


@pytest.mark.jax
def test_jax_models_keep_their_data_and_report_static_changes(path):
    import equinox as eqx
    import jax
    import jax.numpy as jnp

    optax = pytest.importorskip("optax")

    class Cell(eqx.Module):
        weight: jax.Array
        activation: object
        temperature: object = eqx.field(static=True)

    def build(env, hyperparameters):
        value = hyperparameters.get("value", 0.0)
        cell = Cell(jnp.full(2, value), jax.nn.relu, 1.0)
        return cell, Network(jnp.full(2, value)), optax.sgd(value), jax.nn.gelu, jnp.tanh

    saved = build(None, {"value": 7.0})
    gs.save(path, ENV, STATE, extra=saved)
    cell, model, sgd, *code = gs.load(path, backend="jax", plugins=PLUGINS, like=build).extra
    assert eqx.tree_equal(cell, saved[0])
    assert (model().tolist(), code) == ([7, 7], [jax.nn.gelu, jnp.tanh])
    assert sgd.update(jnp.ones(()), sgd.init(jnp.ones(())))[0] == -7

    with pytest.warns(UserWarning, match=r"extra\.it\.temperature was 1\.0"):
        restored(path, cell, Cell(cell.weight, jax.nn.relu, 2.0))
    ones, zeros = (HOLDERS["a closure"](jnp.full(2, value)) for value in (1, 0))
    assert restored(path, Cell(0, 0, ones), Cell(0, 0, zeros)).temperature().tolist() == [1, 1]
    for wrap in (jax.tree_util.Partial, eqx.Partial):
        assert restored(path, wrap(ones), wrap(zeros))().tolist() == [1, 1]
    for code in (jax.jit(lambda x: x), jax.vmap(jnp.sin)):
        assert restored(path, code, code) is code
    with pytest.raises(gs.CheckpointError, match="extra is a PjitFunction, which cannot be saved"):
        gs.save(path, ENV, STATE, extra=jax.jit(ones))


@pytest.mark.jax
def test_a_field_that_jaxmarls_interface_wraps_is_saved_as_its_array(path):
    from gridscope.adapters.jaxmarl_game import Coded

    def wrapped(state):
        return dataclasses.replace(state, total=Coded(state.total, np.sum))

    saved = STATE.replace(total=[7])
    assert restored(path, wrapped(saved), STATE).total.tolist() == [7]
    found = restored(path, saved, wrapped(STATE)).total
    assert (type(found), found.tolist()) == (Coded, [7])

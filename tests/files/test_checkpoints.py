import dataclasses
import errno
import functools
import hashlib
import io
import json
import os
import subprocess
import sys
import textwrap
import tracemalloc
from pathlib import Path
from typing import NamedTuple

import gridscope as gs
import numpy as np
import pytest
import toy_scopes
from hypothesis import given, settings
from hypothesis import strategies as st
from mutations import mutated_bytes, mutated_json
from stepping import as_numpy, assert_same, compiled

PLUGINS = [toy_scopes]
YARD = gs.make("yard", backend="numpy", plugins=PLUGINS, auto_reset=True, max_steps=7)
TALLY = gs.make("tally", plugins=PLUGINS)


@functools.cache
def stepper(env):
    return compiled(env, env.step)


def advanced(env, state, keys):
    step = stepper(env)
    for key in keys:
        result = step(state, YARD.sample_actions(key))
        state = result.state
    return result


def parts_of(data):
    line, _, rest = data.partition(b"\n")
    return json.loads(line), rest[:-32]


def sealed(header, records):
    body = json.dumps(header).encode() + b"\n" + records
    return body + hashlib.sha256(body).digest()


def run_python(code, *arguments):
    path = os.pathsep.join([str(Path(toy_scopes.__file__).parent), *sys.path])
    return subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
    )


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.ckpt"


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    path = tmp_path_factory.mktemp("small") / "small.ckpt"
    extra = {"weights": [np.arange(3.0)], "step": 4}
    gs.save(path, TALLY, TALLY.reset(0)[0], hyperparameters={"rate": 0.1}, extra=extra)
    return path


def test_a_run_continues_exactly_on_either_backend(backend, path):
    state = advanced(YARD, YARD.reset(0)[0], range(5)).state
    gs.save(path, YARD, state, hyperparameters={"rate": np.float32(0.5), "sizes": (1, 2)})
    written = path.read_bytes()
    there = gs.load(path, backend=backend, plugins=PLUGINS)
    assert there.env == gs.make(YARD.config, backend=backend)
    assert there.hyperparameters == {"rate": 0.5, "sizes": [1, 2]}
    assert gs.backend_of(there.state.agent_pos).name == backend
    assert_same(advanced(there.env, there.state, range(20)), advanced(YARD, state, range(20)))

    gs.save(path, there.env, there.state)
    assert parts_of(path.read_bytes())[1] == parts_of(written)[1]
    assert gs.load(path, plugins=PLUGINS).env == there.env
    assert_same(gs.load(path, backend="numpy", plugins=PLUGINS).state, state)


@pytest.mark.native
def test_a_run_goes_on_natively_and_comes_back_where_that_backend_is_missing(path, monkeypatch):
    state = TALLY.reset(0)[0]
    gs.save(path, TALLY, state)
    run = gs.load(path, backend="native", plugins=PLUGINS)
    assert_same(run.env.step(run.state, [1]), TALLY.step(state, [1]))
    gs.save(path, run.env, run.state)
    assert gs.load(path, plugins=PLUGINS).env.config.backend == "native"
    monkeypatch.setitem(sys.modules, "llvmlite", None)
    assert gs.load(path, plugins=PLUGINS).env == TALLY


def test_files_of_the_default_backend_open_with_numpy_alone(path):
    envs = gs.vector_env("yard", 2, plugins=PLUGINS)
    envs.reset(seed=0)
    gs.save(path, envs)
    gs.evaluate(gs.make("yard", plugins=PLUGINS, max_steps=3), episodes=1, record=f"{path}.rec")
    done = run_python(
        """
        import sys
        sys.modules.update(jax=None, equinox=None, llvmlite=None)
        import gridscope as gs, toy_scopes
        run = gs.load(sys.argv[1], plugins=[toy_scopes])
        envs = run.vector_env()
        envs.step(envs.action_space.sample())
        played = gs.load_recording(sys.argv[1] + ".rec", plugins=[toy_scopes])
        print(run.env.config.backend, envs.functional_state.time, len(played.states()))
        """,
        path,
    )
    assert done.stdout.strip() == "auto [1 1] 4"


@pytest.mark.parametrize("mode", ["same_step", "next_step"])
def test_a_vector_env_resumes_with_its_settings(mode, path):
    envs = gs.vector_env("yard", 3, plugins=PLUGINS, max_steps=4, autoreset_mode=mode)
    envs.reset(seed=0)
    plan = np.random.default_rng(0).integers(4, size=(10, 3, 2))
    for actions in plan[:4]:
        envs.step(actions)
    gs.save(path, envs)
    resumed = gs.load(path, plugins=PLUGINS).vector_env()
    for actions in plan[4:]:
        assert_same(resumed.step(actions)[:4], envs.step(actions)[:4])


def test_a_batch_keeps_its_axes(backend, path):
    states = [YARD.reset(seed)[0] for seed in range(6)]
    batch = gs.tree_map(lambda *x: np.stack(x).reshape(2, 3, *x[0].shape), *states)
    gs.save(path, YARD, batch)
    loaded = gs.load(path, backend=backend, plugins=PLUGINS).state
    assert_same(loaded, batch)
    assert (loaded.height, loaded.world_id) == (7, batch.world_id)


def test_the_pettingzoo_env_resumes_with_its_agents_and_its_stream(backend, path):
    pz = gs.parallel_env("tally", plugins=PLUGINS, n_agents=2)
    with pytest.raises(gs.CheckpointError, match="Call `reset` first"):
        gs.save(path, pz)
    pz.reset(seed=0)
    while len(pz.agents) == 2:
        pz.step({"agent_0": 1, "agent_1": 0})
    gs.save(path, pz)
    resumed = gs.load(path, backend=backend, plugins=PLUGINS).parallel_env()
    assert resumed.agents == ["agent_1"]
    assert_same(resumed.observations(), pz.observations())
    assert_same(resumed.step({"agent_1": 1}), pz.step({"agent_1": 1}))
    resumed.reset(), pz.reset()
    assert_same(resumed.functional_state, pz.functional_state)


class Moments(NamedTuple):
    mean: np.ndarray
    count: int


def test_extra_trees_come_back_as_they_were(path):
    extra = {
        "moments": Moments(np.arange(6.0).reshape(2, 3).T, 2**70),
        "odd": (np.float16(2), np.zeros((0, 3), bool), np.array([1], ">i8"), None, [], "text"),
        7: {"best": -np.inf, "activation": np.tanh},
    }
    gs.save(path, TALLY, TALLY.reset(0)[0], extra=extra)
    plain = gs.load(path, plugins=PLUGINS).extra
    assert plain[7] == {"best": -np.inf, "activation": None}
    assert plain["moments"]["count"] == 2**70
    assert_same(plain["moments"]["mean"], extra["moments"].mean)
    assert_same(plain["odd"][:3], (np.float16(2), np.zeros((0, 3), bool), np.array([1])))
    assert (type(plain["odd"][0]), plain["odd"][3:]) == (np.float16, (None, [], "text"))

    like = extra | {"moments": Moments(np.zeros((3, 2)), 0), "odd": plain["odd"]}
    typed = gs.load(path, plugins=PLUGINS, like=like).extra
    assert (typed["moments"].count, typed[7]["activation"]) == (2**70, np.tanh)
    for wrong, message in [
        (Moments(np.zeros((2, 3)), 0), r"extra.moments.mean.* shape \(3, 2\).* shape \(2, 3\)"),
        (Moments(np.zeros((3, 2), np.float32), 0), "float64 .* float32"),
        ({"mean": 0}, r"the parts \['mean', 'count'\]"),
    ]:
        with pytest.raises(gs.CheckpointError, match=message):
            gs.load(path, plugins=PLUGINS, like=like | {"moments": wrong})


@pytest.mark.jax
def test_weights_keys_and_bfloat16_load_with_and_without_jax(path):
    import equinox as eqx
    import jax
    import jax.numpy as jnp

    optax = pytest.importorskip("optax")

    def build(env, hyperparameters, seed=1):
        key = jax.random.key(seed)
        model = eqx.nn.MLP(2, 2, hyperparameters["width"], 1, key=key)
        optimiser = optax.adam(0.1).init(eqx.filter(model, eqx.is_array))
        half = jnp.array([1.5, -3e30 * seed], jnp.bfloat16)
        return {"model": model, "optimiser": optimiser, "keys": jax.random.split(key), "half": half}

    env, extra = gs.make(TALLY.config, backend="jax"), build(None, {"width": 3}, seed=2)
    gs.save(path, env, env.reset(0)[0], hyperparameters={"width": 3}, extra=extra)
    for like in (build, build(None, {"width": 3})):
        loaded = gs.load(path, plugins=PLUGINS, like=like).extra
        assert eqx.tree_equal(loaded, extra, typematch=True)
    assert gs.load(path, plugins=PLUGINS).extra["keys"].dtype == extra["keys"].dtype

    done = run_python(
        """
        import sys
        sys.modules.update(jax=None, equinox=None, ml_dtypes=None)
        import gridscope as gs, toy_scopes
        run = gs.load(sys.argv[1], plugins=[toy_scopes])
        total = run.env.step(run.state, [1]).state.total
        print([total.tolist(), run.extra["half"].tolist(), run.extra["keys"].tolist()])
        gs.load(sys.argv[1], backend="jax")
        """,
        path,
    )
    assert json.loads(done.stdout) == [
        (env.reset(0)[0].total + 1).tolist(),
        extra["half"].tolist(),
        jax.random.key_data(extra["keys"]).tolist(),
    ]
    assert "ConfigError: The JAX backend needs jax" in done.stderr

    with pytest.raises(gs.CheckpointError, match="outside compiled code"):
        jax.jit(lambda state: gs.save(path, env, state))(env.reset(0)[0])


@pytest.mark.jax
@pytest.mark.slow
def test_sharded_arrays_are_saved_whole_and_take_the_templates_sharding(path):
    done = run_python(
        """
        import sys, jax, numpy as np, gridscope as gs, toy_scopes
        jax.config.update("jax_num_cpu_devices", 2)
        split = jax.NamedSharding(jax.sharding.Mesh(jax.devices("cpu"), "envs"), jax.P("envs"))
        env = gs.make("tally", plugins=[toy_scopes])
        saved, like = jax.device_put((np.arange(4), np.zeros(4, int)), split)
        gs.save(sys.argv[1], env, env.reset(0)[0], extra=saved)
        loaded = gs.load(sys.argv[1], plugins=[toy_scopes], like=like).extra
        print(loaded.tolist(), loaded.sharding == split)
        """,
        path,
    )
    assert done.stdout == "[0, 1, 2, 3] True\n", done.stderr


def test_numpy_alone_reads_the_documented_format(small):
    data = small.read_bytes()
    assert hashlib.sha256(data[:-32]).digest() == data[-32:]
    header, records = parts_of(data)
    file = io.BytesIO(records)
    arrays = {entry["name"]: np.load(file) for entry in header["state"] + header["extra_arrays"]}
    assert file.read() == b""
    assert_same(arrays["total"], TALLY.reset(0)[0].total)
    assert_same(arrays["extra.weights.0"], np.arange(3.0))


def test_arrays_are_streamed_and_allocated_once(path):
    extra = [np.ones(2**20) for _ in range(4)]
    size, state = sum(array.nbytes for array in extra), TALLY.reset(0)[0]
    tracemalloc.start()
    try:
        gs.save(path, TALLY, state, extra=extra)
        assert tracemalloc.get_traced_memory()[1] < size / 8
        gs.load(path, plugins=PLUGINS)
        assert tracemalloc.get_traced_memory()[1] < size * 9 / 8
    finally:
        tracemalloc.stop()


def test_every_truncation_and_flipped_bit_is_an_error(small, path):
    data = small.read_bytes()
    for place in range(len(data)):
        flipped = data[:place] + bytes([data[place] ^ 1 << place % 8]) + data[place + 1 :]
        for damaged in (data[:place], flipped):
            path.write_bytes(damaged)
            with pytest.raises(gs.CheckpointError, match="damaged"):
                gs.load(path, plugins=PLUGINS)


def test_a_record_that_runs_into_the_checksum_is_an_error(small, path):
    header, records = parts_of(small.read_bytes())
    path.write_bytes(sealed(header, records[:-8]))
    with pytest.raises(gs.CheckpointError, match="describes more data than it holds"):
        gs.load(path, plugins=PLUGINS)


def test_a_full_disk_leaves_the_previous_file(backend, path, monkeypatch):
    env, state = gs.make(TALLY.config, backend=backend), TALLY.reset(0)[0]
    gs.save(path, env, state)
    before = path.read_bytes()

    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(np.lib.format, "write_array_header_1_0", full)
    with pytest.raises(gs.CheckpointError, match="No space left"):
        gs.save(path, env, state, hyperparameters={"second": True})
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])


def test_a_process_that_dies_mid_save_leaves_the_previous_file(path):
    gs.save(path, TALLY, TALLY.reset(0)[0])
    before = path.read_bytes()
    done = run_python(
        """
        import os, sys, gridscope as gs, toy_scopes
        env = gs.make("tally", plugins=[toy_scopes])
        os.fsync = lambda descriptor: os._exit(9)
        gs.save(sys.argv[1], env, env.reset(1)[0])
        """,
        path,
    )
    assert (done.returncode, path.read_bytes()) == (9, before)


def test_saving_through_a_link_keeps_it_and_the_files_mode(path):
    gs.save(path, TALLY, TALLY.reset(0)[0])
    path.chmod(0o600)
    link = path.with_name("latest")
    link.symlink_to(path)
    gs.save(link, TALLY, TALLY.reset(0)[0], extra=2)
    assert link.is_symlink()
    assert (gs.load(path, plugins=PLUGINS).extra, path.stat().st_mode & 0o777) == (2, 0o600)


def test_what_cannot_be_saved_is_refused_before_writing(path):
    state, cycle = TALLY.reset(0)[0], []
    cycle.append(cycle)
    for arguments, options, message in [
        ((path, YARD, state), {}, "from another env"),
        ((path, TALLY), {}, "Expected a state"),
        ((path, state, TALLY), {}, "a path, an env and a state"),
        ((path, TALLY, state.replace(total=[1, 2])), {}, r"state.total is int32 of shape \(2,\)"),
        ((path, TALLY, state), {"extra": {"rng": np.random.default_rng(0)}}, "extra.rng is a Gen"),
        ((path, TALLY, state), {"extra": np.array([{}])}, "dtype object"),
        ((path, TALLY, state), {"extra": cycle}, "extra.0 holds itself"),
        ((path, TALLY, state), {"hyperparameters": {"f": print}}, "Hyperparameter 'f'"),
        ((path.parent, TALLY, state), {}, "is a folder"),
        ((path / "deeper", TALLY, state), {}, "that the folder exists"),
        ((None, TALLY, state), {}, "cannot be the path"),
    ]:
        with pytest.raises(gs.CheckpointError, match=message):
            gs.save(*arguments, **options)
    assert not list(path.parent.iterdir())


def test_a_missing_plugin_file_or_newer_format_is_explained(small, path):
    with pytest.raises(gs.CheckpointError, match=r"'tally'.*plugins=\[toy_scopes\]"):
        gs.load(small)
    with pytest.raises(gs.CheckpointError, match="No such file"):
        gs.load(path)
    header, records = parts_of(small.read_bytes())
    path.write_bytes(sealed(header | {"format_version": 2}, records))
    with pytest.raises(
        gs.CheckpointError, match=r"version 2, which is newer.*Upgrade gridscope\.$"
    ):
        gs.load(path)


def test_loading_imports_nothing_that_the_file_names(small, path, monkeypatch):
    (path.parent / "named_module.py").write_text("")
    monkeypatch.syspath_prepend(path.parent)
    header, records = parts_of(small.read_bytes())
    header["plugins"] = ["named_module"]
    header["config"] |= {"scope": "named_module", "providers": {"scope x": "named_module"}}
    path.write_bytes(sealed(header, records))
    with pytest.raises(gs.CheckpointError):
        gs.load(path)
    assert "named_module" not in sys.modules


def later_release(name, **changes):
    """The toy scopes, with one of them changed."""

    @gs.hookimpl
    def gridscope_scopes():
        scope = next(scope for scope in toy_scopes.gridscope_scopes() if scope.name == name)
        yield dataclasses.replace(scope, **changes)

    return [
        gridscope_scopes,
        toy_scopes.gridscope_interaction_handlers,
        toy_scopes.gridscope_reward_terms,
    ]


def test_a_later_release_may_add_options_events_and_objects(backend, path):
    state = advanced(YARD, YARD.reset(0)[0], range(3)).state
    gs.save(path, YARD, state)
    plugins = later_release(
        "yard",
        options=[gs.Option("wind", 0)],
        events=["blown"],
        extra_objects=[gs.ObjectType("apple")],
    )
    later = gs.load(path, backend=backend, plugins=plugins)
    assert later.state.world_id != state.world_id
    assert as_numpy(later.state.events["blown"]).tolist() == [0, 0]
    found, wanted = advanced(later.env, later.state, range(9)), advanced(YARD, state, range(9))
    assert_same(found[1:], wanted[1:])


class WindyState(gs.GridState):
    wind: gs.Array


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rules_version": 2}, "saved under rules version 1, .* have version 2"),
        ({"objects": [*toy_scopes.OBJECTS, gs.ObjectType("apple")]}, "objects were numbered"),
        ({"start": lambda w, s, k: WindyState.extending(s, wind=s.time)}, "has gained wind"),
    ],
)
def test_changed_rules_are_refused(path, changes, message):
    gs.save(path, YARD, YARD.reset(0)[0])
    with pytest.raises(gs.CheckpointError, match=message):
        gs.load(path, plugins=later_release("yard", **changes))


@pytest.mark.filterwarnings("ignore:Reading `.npy`")
@settings(max_examples=200)
@given(data=st.data())
def test_a_mutated_checkpoint_with_a_valid_checksum_loads_or_is_refused(small, data):
    header, records = parts_of(small.read_bytes())
    if data.draw(st.booleans()):
        header = data.draw(mutated_json(header))
    else:
        records = data.draw(mutated_bytes(records))
    path = small.with_name("mutated")
    path.write_bytes(sealed(header, records))
    try:
        loaded = gs.load(path, plugins=PLUGINS)
    except gs.CheckpointError as error:
        assert "mutated" in str(error) or "ml_dtypes" in str(error)  # noqa: PT017
    else:
        assert loaded.env.observe(loaded.state).shape == (1, 1)


def test_outside_data_may_move_but_not_change(path):
    def reference(value):
        file = Path(value if isinstance(value, str | Path) else value["path"])
        return {"path": str(file), "hash": gs.read_text(file, max_bytes=9)}

    table = gs.Option("table", None, parse=reference, identity=lambda value: value["hash"])
    plugins = later_release("yard", options=[table])
    old, new, other = (path.with_name(name) for name in ("old", "new", "other"))
    old.write_text("same"), other.write_text("other")
    env = gs.make("yard", plugins=plugins, table=old)
    gs.save(path, env, env.reset(0)[0])
    old.rename(new)
    with pytest.raises(gs.CheckpointError, match="No such file"):
        gs.load(path, plugins=plugins)
    assert gs.load(path, plugins=plugins, table=new).state.world_id == env.reset(0)[0].world_id
    with pytest.raises(gs.CheckpointError, match="differ from those"):
        gs.load(path, plugins=plugins, table=other)
    with pytest.raises(gs.CheckpointError, match="cannot change 'max_steps'"):
        gs.load(path, plugins=plugins, table=new, max_steps=3)

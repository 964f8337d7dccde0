"""Whole runs: learning, stopping and resuming, seeds, partners, and what is refused."""

import csv
import json
import shutil
import signal
import struct
import subprocess
import sys
from pathlib import Path

import gridscope as gs
import numpy as np
import pytest
import riddle_scope
import skirmish
import toy_scopes
from command_line import gridscope, in_new_process, only_installed, write_packages
from gridscope_train import train
from PIL import Image
from stepping import assert_same

pytest.importorskip("optax")
pytestmark = pytest.mark.jax

RIDDLE = {"steps": 60_000, "n_envs": 24, "horizon": 34, "minibatches": 3, "width": 32}
RIDDLE |= {"recurrent": True, "critic": "centralised", "learning_rate": 0.005}
RIDDLE |= {"entropy_weight": 0.02}
TINY = "--set max_steps=10 --steps 240 --n-envs 4 --horizon 15 --minibatches 2 --width 8"


def riddle(**options):
    return gs.make("riddle", plugins=[riddle_scope], **options)


def column(folder, name):
    with (folder / "curve.csv").open() as file:
        return [float(row[name]) for row in csv.DictReader(file)]


def saved(folder):
    checkpoint = gs.load(folder / "checkpoint", backend="numpy", plugins=[riddle_scope])
    return checkpoint.state, checkpoint.extra


@pytest.fixture(scope="module")
def solved(tmp_path_factory):
    out = tmp_path_factory.mktemp("solved")
    return out, train(riddle(), out, **RIDDLE)[out]


def test_it_learns_from_a_clue_that_random_play_never_sees_and_that_must_be_remembered(solved):
    # A masked action would have failed a check, and a guess would earn 5 less.
    out, mean_return = solved
    assert not gs.rollout(riddle(), n_envs=20, record=["obs"]).trajectory["obs"][..., 1].any()
    assert mean_return > riddle_scope.BEST_RETURN - 1
    assert gs.rollout(riddle(), out, n_envs=10).mean_return.min() > riddle_scope.BEST_RETURN - 3


def test_the_folder_holds_scores_a_curve_and_a_gif(solved):
    out, mean_return = solved
    scores = json.loads((out / "scores.json").read_text())
    assert scores["trained"] == {"mean_return": mean_return, "mean_length": 17}
    assert scores["random"]["mean_return"] < 2
    assert column(out, "steps")[-1] == scores["steps"] == gs.TrainedPolicy.load(out).notes["steps"]
    assert set(column(out, "episodes")) == {48}
    with Image.open(out / "episode.gif") as gif, Image.open(out / "curve.png") as plot:
        assert gif.n_frames > 1
        assert plot.size == (900, 525)


def events_in(folder):
    """Read TensorBoard's records: a length, its checksum, an event, and its checksum."""
    from tensorboardX.proto.event_pb2 import Event

    for path in (folder / "tensorboard").glob("events.out.tfevents.*"):
        data = path.read_bytes()
        while data:
            (size,) = struct.unpack_from("<Q", data)
            yield Event.FromString(data[12 : 12 + size])
            data = data[16 + size :]


def test_the_csv_and_tensorboard_have_the_same_losses(solved):
    logged = {}
    for event in events_in(solved[0]):
        for value in event.summary.value:
            logged.setdefault(value.tag, {})[event.step] = value.simple_value
    names = ["policy_loss", "value_loss", "entropy", "approx_kl", "clipfrac"]
    tags = {"mean_return": "charts/episodic_return"} | {name: f"losses/{name}" for name in names}
    for name, tag in tags.items():
        rows = zip(column(solved[0], "steps"), column(solved[0], name), strict=True)
        assert logged[tag] == pytest.approx(dict(rows))
    entropy = column(solved[0], "entropy")
    assert entropy[0] == pytest.approx(np.log(3), abs=0.05)
    assert entropy[-1] < entropy[0] / 2


@pytest.fixture
def unscored(monkeypatch):
    """Leave out the final scoring, which is compiled anew for each policy."""

    def write(report, run, folder):
        report.returns[folder] = 0.0

    monkeypatch.setattr("gridscope_train.report.Report.write", write)
    monkeypatch.setattr("gridscope_train.report.Report.compare", lambda report, out: None)


@pytest.mark.slow
def test_ctrl_c_loses_nothing_and_the_run_then_ends_as_an_unbroken_one(
    solved, tmp_path, capsys, unscored
):
    def interrupt(point):
        if point["steps"] == 30 * 24 * 34:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(riddle(), tmp_path, callback=interrupt, **RIDDLE)
    assert "--resume" in capsys.readouterr().err
    assert gs.TrainedPolicy.load(tmp_path).notes["steps"] == 30 * 24 * 34
    train(riddle(), tmp_path, resume=True)
    assert_same(saved(tmp_path), saved(solved[0]))
    assert column(tmp_path, "mean_return") == column(solved[0], "mean_return")


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({}, {}, "exists. Add --resume"),
        ({}, {"resume": True, "width": 8}, "has --width 32, and only --steps can change"),
        ({}, {"resume": True, "seeds": 2}, "has --seeds 1"),
        ({"max_steps": 5}, {"resume": True}, "the env given differs"),
    ],
)
def test_a_run_is_never_overwritten_or_resumed_as_another(solved, options, arguments, message):
    with pytest.raises(gs.ConfigError, match=message):
        train(riddle(**options), solved[0], **arguments)


@pytest.mark.parametrize(
    ("id", "given", "share"),
    [
        *((id, {}, 1) for id in ("overcooked_ai", "overcooked_v1", "overcooked_v2")),
        ("foraging", {}, 0),
        ("foraging", {"shaping_share": 0.5}, 0.5),
    ],
)
def test_shaping_is_shared_only_in_a_cooperative_scope(id, given, share, tmp_path):
    from gridscope_train import plans

    assert plans.new(gs.make(id), tmp_path, None, given)[0].settings.shaping_share == share


def test_a_run_of_version_0_2_keeps_its_shaping_and_adopts_its_partner(tmp_path, monkeypatch):
    """That version wrote the fixture, in foraging with a `penalty` of weight 0."""
    from gridscope_train import plans

    shutil.copytree(Path(__file__).with_name("run_0_2"), tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    with pytest.warns(UserWarning, match="the one now at mate.npz"):
        plan, _ = plans.resumed(None, tmp_path, None, {})
    assert (plan.settings.shaping, plan.settings.shaping_share) == ("penalty", 1)
    assert (plan.settings.seat, plan.settings.devices, plan.settings.epochs) == (0, 0, 1)
    assert plan.partner["file"].tobytes() == Path("mate.npz").read_bytes()


def test_a_folder_in_use_is_refused_until_its_process_is_killed(solved, unscored):
    program = (
        "import filelock, sys; lock = filelock.FileLock(sys.argv[1]); lock.acquire();"
        "print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program, solved[0] / ".lock"], **pipes) as other:
        other.stdout.readline()
        with pytest.raises(gs.ConfigError, match="Another run is training"):
            train(riddle(), solved[0], resume=True)
        other.kill()
    assert solved[0] in train(riddle(), solved[0], resume=True)


def test_a_run_holds_its_folder_from_before_its_first_save(tmp_path, monkeypatch):
    def start_another(*_):
        monkeypatch.undo()
        train(riddle(), tmp_path, steps=1)

    monkeypatch.setattr("gridscope_train.loop.Trainer.train", start_another)
    with pytest.raises(gs.ConfigError, match="Another run is training"):
        train(riddle(), tmp_path)


def test_a_seeds_folder_that_holds_another_run_is_refused(solved, tmp_path):
    from gridscope_train import plans

    plan, _ = plans.new(riddle(), tmp_path, 2, RIDDLE)
    with pytest.raises(gs.ConfigError, match="holds another run"):
        plans.require_own(solved[0], plan, 0)


def test_only_a_trained_partner_is_copied(solved, tmp_path, monkeypatch):
    from gridscope_train.partners import copy_of

    monkeypatch.chdir(tmp_path)
    assert copy_of(riddle(), "sage") == {"name": "sage"}
    shutil.copytree(solved[0], "sage")
    with pytest.raises(gs.ConfigError, match=r"Write './sage' for the trained one"):
        copy_of(riddle(), "sage")
    copy = copy_of(riddle(), "./sage:deterministic=true")
    assert copy["file"].tobytes() == Path("sage/policy.npz").read_bytes()
    assert copy["options"] == ":deterministic=true"


@pytest.mark.slow
def test_a_resumed_run_has_the_partner_that_it_began_with(solved, tmp_path, unscored):
    mate = shutil.copy(solved[0] / "policy.npz", tmp_path / "mate.npz")
    settings = {"steps": 80, "n_envs": 2, "horizon": 20, "width": 4, "minibatches": 1}
    settings |= {"partner": f"{mate}:deterministic=true"}
    train(riddle(), tmp_path / "whole", **settings)
    train(riddle(), tmp_path / "broken", minutes=0, **settings)
    mate.write_text("something else")
    train(riddle(), tmp_path / "broken", resume=True)
    assert_same(saved(tmp_path / "broken"), saved(tmp_path / "whole"))


SMALL = {"steps": 48, "n_envs": 4, "horizon": 3, "minibatches": 1, "width": 4}


def tally():
    return gs.make("tally", plugins=[toy_scopes], n_agents=2, max_steps=3)


def network(folder):
    return gs.TrainedPolicy.load(folder).network


@pytest.mark.slow
def test_a_seed_is_the_same_alone_or_stopped_beside_others_and_then_joins_a_pool(
    tmp_path, unscored
):
    many, alone, points = tmp_path / "many", tmp_path / "alone", []
    train(tally(), many, seeds=5, snapshots=2, minutes=0, **SMALL)
    train(tally(), many, resume=True, callback=points.append)
    train(tally(), alone, seed=1, **SMALL)
    assert_same(network(many / "seed_1"), network(alone))
    own = [point for point in points if point["seed"] == 1]
    assert [point["entropy"] for point in own] == column(alone, "entropy")[1:]
    kept = [gs.TrainedPolicy.load(path) for path in sorted(many.glob("seed_4/snapshot_*"))]
    assert [each.notes["steps"] for each in kept] == [0, 24]

    from gridscope_train.partners import copy_of

    copies = copy_of(tally(), [many, "idle", kept[0]])["pool"]
    assert len({each["file"].tobytes() for each in copies[0]["pool"]}) == 15
    assert [sorted(each) for each in copies[1:]] == [["name"], ["file", "options"]]


@pytest.mark.slow
def test_a_run_of_seeds_is_its_best_one_in_a_team_and_a_method_when_scored(tmp_path):
    train(tally(), tmp_path, seeds=2, **SMALL)
    best = json.loads((tmp_path / "scores.json").read_text())["best"]
    assert_same(network(tmp_path), network(tmp_path / best))
    assert gs.Team(tally(), tmp_path).seats == (0, 1)
    assert len(gs.evaluate(tally(), tmp_path, episodes=3).returns) == 2 * 3


@pytest.mark.slow
def test_python_partners_are_called_at_each_step_and_must_be_given_again(tmp_path, unscored):
    calls, batches = [], []

    def plain(obs, key):
        calls.append(type(obs))
        return np.ones(2, int)

    def counting(obs, memory):
        batches.append((len(obs), memory.max()))
        return np.zeros((len(obs), 2), int), memory + 1

    partner = [plain, gs.Policy("counting", counting, memory=np.int32(0), batched=True), "random"]
    train(tally(), tmp_path / "whole", partner=partner, **SMALL)
    assert set(calls) == {np.ndarray}
    assert len(calls) >= 12
    assert {size for size, _ in batches} == {4}
    assert max(count for _, count in batches) == 2
    train(tally(), tmp_path / "broken", partner=partner, minutes=0, **SMALL)
    with pytest.raises(gs.ConfigError, match=r"\['plain', 'counting'\].* partner=\.\.\."):
        train(tally(), tmp_path / "broken", resume=True)
    train(tally(), tmp_path / "broken", resume=True, partner=partner)
    assert_same(network(tmp_path / "broken"), network(tmp_path / "whole"))


@pytest.mark.slow
def test_a_named_batched_partner_draws_its_own_numbers_at_each_step(tmp_path, unscored):
    generator, seen = np.random.default_rng(0), []

    def drawing(key):
        seen.append(type(key))
        return generator.integers(2, size=(len(key), 2))

    @gs.hookimpl
    def gridscope_policies(world):
        yield gs.Policy("drawing", drawing, batched=True)

    env = gs.make("tally", plugins=[toy_scopes, gridscope_policies], n_agents=2, max_steps=3)
    assert gs.Team(env, ["random", "drawing"]).batched_seats == (1,)
    train(env, tmp_path, partner="drawing", **SMALL)
    assert set(seen) == {np.ndarray}
    assert len(seen) >= 12


@pytest.mark.slow
@pytest.mark.parametrize(
    ("partner", "error", "message"),
    [
        (lambda obs, key: 1 / 0, ZeroDivisionError, "by zero"),
        (lambda obs, key: np.full(2, 7), gs.StepError, "7"),
        (gs.Policy("flat", lambda obs: np.zeros(2, int), batched=True), gs.StepError, r"\(4, 2\)"),
    ],
)
def test_a_python_partners_mistake_is_raised_as_it_is(partner, error, message, tmp_path):
    with pytest.raises(error, match=message):
        train(tally(), tmp_path, partner=partner, **SMALL)


@pytest.mark.slow
def test_each_run_of_a_sweep_learns_from_its_plugin_as_it_then_is(tmp_path, unscored):
    @gs.hookimpl
    def gridscope_reward_terms(world):
        paid = np.full(world.n_agents, amount, np.float32)
        yield gs.RewardTerm("wage", lambda before, state, actions: paid)

    plugins = [toy_scopes, gridscope_reward_terms]
    for amount in (1, 5):
        env = gs.make("tally", plugins=plugins, rewards={"wage": 1}, max_steps=1)
        train(env, tmp_path / str(amount), steps=8, n_envs=2, horizon=4, width=4)
        assert column(tmp_path / str(amount), "mean_return") == [amount]


@pytest.mark.slow
def test_sigterm_saves_a_run_whose_terminal_has_gone(tmp_path):
    program = """
import os, signal, sys
import gridscope as gs, riddle_scope
from gridscope_train import train
ours, theirs = os.openpty()
os.dup2(theirs, 1), os.dup2(theirs, 2), os.close(ours)
def signalled(point):
    if point["steps"] == 20:
        signal.raise_signal(signal.SIGTERM)
env, small = gs.make("riddle", plugins=[riddle_scope]), dict(n_envs=2, horizon=5, width=4)
train(env, sys.argv[1] + "/whole", steps=10, **small)
train(env, sys.argv[1] + "/cut", callback=signalled, **small)
"""
    support = Path(toy_scopes.__file__).parent
    ended = subprocess.run([sys.executable, "-c", program, tmp_path], cwd=support)
    assert ended.returncode == -signal.SIGTERM
    assert (tmp_path / "whole" / "curve.png").exists()
    assert gs.TrainedPolicy.load(tmp_path / "cut").notes["steps"] == 20


def test_the_compiled_update_holds_the_kernel_and_no_callback(solved):
    import jax
    from gridscope_train import Settings, checkpoints, loop, ppo

    plan = checkpoints.TrainingPlan(riddle(auto_reset=True), Settings(**RIDDLE), [0], None)
    task = loop.Trainer(plan, None).task
    run = checkpoints.load(solved[0] / "checkpoint", task)
    mesh = jax.sharding.Mesh(jax.devices()[:1], (ppo.AXIS,))
    traced = ppo.update.trace(task, mesh, run.learner, run.envs, np.float32(0), np.uint32([0, 0]))
    assert "callback" not in traced.lower().as_text()
    assert "gridscope_kernel" in str(traced.jaxpr)
    bare_step = jax.jit(jax.vmap(task.env.step)).lower(run.envs.state, np.zeros((24, 2), int))
    assert "callback" in bare_step.as_text()


@pytest.mark.slow
def test_a_failed_check_in_the_rules_is_raised_with_its_message(tmp_path):
    with pytest.raises(gs.StepError, match=r"Agent \d fell"):
        train(riddle(masks=False), tmp_path)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("arc", "needs Discrete actions"),
        ("", "Name an env"),
        ("--resume", "no checkpoint to resume"),
        ("search_rescue --steps 0", "--steps must be at least 1"),
        ("search_rescue --discount nan", "--discount must be at least 0"),
        ("search_rescue --seeds 0", "--seeds must be from 1"),
        ("search_rescue --seed 4294967295 --seeds 2", "--seed must be"),
        ("search_rescue --minutes -1", "--minutes must be"),
        ("search_rescue --critic central", "Did you mean 'centralised'"),
        ("search_rescue --recurrent --n-envs 4", "--minibatches must not be more"),
        ("search_rescue --shaping rescue", "Give that term a weight of 0"),
        ("search_rescue --devices 3", "--devices must divide --n-envs"),
        ("search_rescue --devices 2048 --n-envs 2048", "but JAX has"),
        ("search_rescue --seat 1", "--seat needs --partner"),
        ("search_rescue --partner idle --seat 2", "no room for a learner in seat 2"),
        ("search_rescue --partner nobody", "nobody"),
        ("search_rescue --n-envs 65536 --horizon 65536", "past the limit"),
    ],
)
def test_the_command_refuses_what_it_cannot_train(words, message, tmp_path):
    outcome = gridscope("train", *words.split(), "--out", tmp_path / "run")
    assert outcome.code == 1
    assert message in " ".join(outcome.err.split())
    assert not (tmp_path / "run").exists()


def test_mistaken_arguments_and_folders_are_refused(tmp_path):
    env = gs.make("tally", plugins=[toy_scopes])
    (tmp_path / "file").touch()
    for arguments, keywords, message in [
        ((tmp_path, env), {}, "an env from gs.make and a folder"),
        ((env, tmp_path), {"step": 5}, "Did you mean 'steps'"),
        ((env, tmp_path), {"steps": "5"}, "a whole number"),
        ((env, tmp_path / "file"), {}, "must be a folder"),
    ]:
        with pytest.raises(gs.GridscopeError, match=message):
            train(*arguments, **keywords)
    gs.save(tmp_path / "checkpoint", env, env.reset(0)[0])
    with pytest.raises(gs.CheckpointError, match="not one that `gridscope train` wrote"):
        train(env, tmp_path, resume=True)


def test_the_plugin_and_the_help_load_no_jax():
    program = (
        "import sys; from command_line import gridscope;"
        "assert '--recurrent' in gridscope('train', '--help').out;"
        "assert not {'jax', 'optax', 'matplotlib'} & set(sys.modules)"
    )
    subprocess.run(
        [sys.executable, "-c", program], check=True, cwd=Path(toy_scopes.__file__).parent
    )


@pytest.mark.slow
def test_several_seeds_beside_a_partner_stop_and_resume_from_the_command_line(tmp_path):
    """32 envs are shared between two cores, in a process where JAX has not yet started."""
    out, packages = tmp_path / "run", {"riddles": "riddle_scope"}
    first = f"train riddle --out {out} --steps 2000 --n-envs 32 --horizon 20 --width 8 --seed 5"
    stopped, resumed = in_new_process(
        write_packages(tmp_path, packages),
        f"{first} --seeds 2 --partner sage --seat 1 --devices 0 --minutes 0",
        f"train --resume --out {out}",
    )
    assert (stopped.code, resumed.code) == (0, 0)
    assert "--resume" in stopped.err

    folders = [out / "seed_5", out / "seed_6"]
    assert [column(folder, "steps") for folder in folders] == [[640, 1280, 1920, 2560]] * 2
    five, six = (gs.TrainedPolicy.load(folder).network.weights["second"] for folder in folders)
    assert not np.array_equal(five, six)
    scores = json.loads((out / "scores.json").read_text())
    assert scores["seeds"][scores["best"]] == max(scores["seeds"].values()) < 5
    with only_installed(tmp_path):
        assert gs.evaluate(gs.make("riddle"), out, episodes=1).seed_index[:, 0].tolist() == [0, 1]
    # The partner counts its steps, so it climbs only if its memory was kept and cleared aright.
    with only_installed(tmp_path):
        last = gs.load(folders[0] / "checkpoint", backend="numpy")
    assert set(last.state.height[:, 0]) == set(last.extra["envs"]["partner_memory"][0]) == {80 % 17}


@pytest.mark.slow
def test_it_resumes_a_run_that_version_0_1_began(tmp_path):
    """That version wrote the fixture, with its IPPO example and the settings of `TINY`."""
    shutil.copytree(Path(__file__).with_name("release_run"), tmp_path, dirs_exist_ok=True)
    old = gs.load(tmp_path / "checkpoint", backend="numpy").extra[0]
    with pytest.raises(gs.ConfigError, match="--resume"):
        train(gs.make("overcooked_ai/cramped_room"), tmp_path)
    train(None, tmp_path, resume=True)

    assert column(tmp_path, "episodes") == [4, 8, 4, 8]
    new = gs.load(tmp_path / "checkpoint", backend="numpy").extra["learner"]
    assert (old["optimizer_state"][1]["count"], new["gradient_steps"]) == (8, 32)
    change = new["networks"]["actor"]["weights"]["second"] - old["network"]["weights"][1]
    assert 0 < np.abs(change).max() < 0.05
    assert gs.TrainedPolicy.load(tmp_path).config.options["old_dynamics"]


def test_it_learns_each_part_of_an_action_from_an_observation_in_parts(tmp_path):
    @gs.hookimpl
    def gridscope_reward_terms(world):
        def echo(prev_state, state, actions):
            said, row = state.memory, state.agent_pos[:, 0]
            hits = [actions == 3, said["word"] == row % 2, said["bits"][:, 1] == row // 2]
            return sum(hit.astype(np.float32) for hit in hits) / 3

        yield gs.RewardTerm("echo", echo)

    plugins, features = [skirmish, gridscope_reward_terms], {"a": "clock", "b": "agent_pos"}
    env = gs.make("chatter", plugins=plugins, features=features, rewards={"echo": 1}, max_steps=1)
    train(env, tmp_path, steps=6000, n_envs=16, horizon=8, width=16, learning_rate=0.01)
    assert gs.rollout(env, f"{tmp_path}:deterministic=true").mean_return.tolist() == [1] * 4

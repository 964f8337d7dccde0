"""Episodes: resets, actions, rewards, features and history, on NumPy."""

import pickle

import gridscope as gs
import numpy as np
import pytest
from gridscope_arc import (
    BboxAction,
    MaskAction,
    Operation,
    PointAction,
    arc_reset,
    arc_step,
    ops,
    task_ids,
)

FEATURES = ["canvas", "input", "clipboard", "demonstrations", "target"]


def tasks(answer=((7,),)):
    """Pair i of task "a" turns the cell i + 1 into a row of two i + 5."""
    train = [{"input": [[i + 1]], "output": [[i + 5] * 2]} for i in range(3)]
    return {
        "a": {"train": train, "test": [{"input": [[4]], "output": answer}]},
        "b": {"train": [{"input": [[9]], "output": [[0]]}], "test": [{"input": [[8]]}]},
    }


def small(**settings):
    return gs.make("arc", **{"tasks": tasks(), "canvas": (2, 3), **settings})


def bbox(operation, r1=0, c1=0, r2=0, c2=0):
    return BboxAction([operation], [r1], [c1], [r2], [c2])


def play(env, state, *actions):
    for action in actions:
        step = env.step(state, action)
        state = step.state
    return step


SUBMIT = bbox(Operation.SUBMIT)


def test_reset_draws_a_task_then_a_pair_and_starts_from_its_input():
    env = small()
    starts = [env.reset(seed) for seed in range(900)]
    colors = np.array([obs[0, 0, 0] for _, obs in starts])
    assert colors.tolist() == [9 if s.task_index else s.pair_index + 1 for s, _ in starts]
    shares = np.bincount(colors)[[1, 2, 3, 9]] / len(starts)
    assert shares == pytest.approx([1 / 6, 1 / 6, 1 / 6, 1 / 2], abs=0.05)
    assert {small(mode="test").reset(seed)[1][0, 0, 0] for seed in range(12)} == {4, 8}


def test_reset_on_a_chosen_task_and_pair():
    env = small()
    assert task_ids(env) == task_ids(env.config) == ("a", "b")
    assert env.reset(0, task="a", pair=2)[1].tolist() == [[[3, -1, -1], [-1, -1, -1]]]
    assert arc_reset(0, env.config, task=np.int64(1))[0].task_index == 1


@pytest.mark.parametrize(
    ("choice", "words"),
    [
        ({"task": "aa"}, "Did you mean 'a'"),
        ({"task": 2}, "no task 2. Choose from 0 to 1"),
        ({"task": -1}, "no task -1"),
        ({"task": 2**32}, "no task"),
        ({"task": 0.0}, "one integer"),
        ({"task": True}, "one integer"),
        ({"task": "b", "pair": 1}, "no train pair 1. Choose from 0 to 0"),
    ],
)
def test_a_bad_choice_is_refused_even_without_checks(choice, words):
    with pytest.raises(gs.ConfigError, match=words):
        small(checks=False).reset(0, **choice)


def test_only_a_submit_ends_an_episode_and_it_pays_once():
    env = small()
    state, _ = env.reset(0, task="a", pair=0)
    matched = play(env, state, bbox(Operation.RESIZE, 0, 1, 0, 1), bbox(5, 0, 0, 1, 2))
    assert (matched.rewards[0], matched.done) == (pytest.approx(0.99), False)
    submitted = arc_step(matched.state, SUBMIT, env.config)
    assert (submitted.rewards[0], submitted.done) == (pytest.approx(9.99), True)
    again = env.step(submitted.state, SUBMIT)
    assert (again.rewards[0], again.state.time) == (0, 3)


@pytest.mark.parametrize(("last", "flags"), [(SUBMIT, (True, False)), (bbox(1), (False, True))])
def test_the_last_step_is_terminated_or_truncated_but_never_both(last, flags):
    env = small(max_episode_steps=2)
    info = play(env, env.reset(0)[0], bbox(1), last).info
    assert (info["terminated"][0], info["truncated"][0]) == flags


@pytest.mark.parametrize(("task", "color", "reward"), [("a", 7, 5), ("a", 1, -3), ("b", 0, 0)])
def test_test_mode_judges_a_submit_if_the_target_is_known(task, color, reward):
    env = small(mode="test", step_penalty=0, success_bonus=5, unsolved_submission_penalty=-3)
    filled = env.step(env.reset(0, task=task)[0], bbox(color))
    assert (filled.rewards[0], env.step(filled.state, SUBMIT).rewards[0]) == (0, reward)


def test_in_test_mode_nothing_shown_depends_on_the_target():
    def shown(answer):
        env = small(tasks=tasks(answer), mode="test", features=FEATURES)
        step = env.step(env.reset(0, task="a")[0], bbox(7))
        return (*step[1:], env.render(step.state), env.render(step.state, "ansi"))

    np.testing.assert_equal(shown([[7]]), shown([[1, 2], [3, 4]]))


def test_features_show_the_pair_and_the_other_demonstrations():
    env = small(features=FEATURES, n_demonstrations=3)
    step = env.step(env.reset(0, task="a", pair=1)[0], bbox(Operation.CUT))
    assert env.observation_space.contains(step.obs[0])
    assert step.obs.reshape(-1, 2, 3)[:, 0].tolist() == [
        *([0, -1, -1], [2, -1, -1], [2, 0, 0]),
        *([1, -1, -1], [5, 5, -1], [3, -1, -1], [7, 7, -1], [0, 0, 0], [0, 0, 0]),
        [6, 6, -1],
    ]
    obs = small(features=["demonstrations"], mode="test").reset(0, task="a")[1]
    assert obs[0, :, 0, 0].tolist() == [1, 5, 2, 6, 3, 7, 0, 0, 0, 0]


def test_the_formats_agree_with_each_other_and_with_the_operations():
    envs = {f: gs.make("arc", selection_format=f) for f in ("point", "bbox", "mask", "flat")}
    rng = np.random.default_rng(0)
    states = {name: env.reset(0)[0] for name, env in envs.items()}
    first = grid = states["bbox"].grid
    clipboard = None
    for op in rng.integers(34, size=90):
        row, col = rng.integers(9, size=2)
        mask = ops.select_point(row, col)
        grid, clipboard = ops.apply(grid, mask, op, clipboard=clipboard, input=first)
        for name, action in {
            "point": PointAction([op], [row], [col]),
            "bbox": ([op], [row], [col], [row], [col]),
            "mask": {"operation": [op], "mask": mask[None].astype(int)},
            "flat": [(op * 30 + row) * 30 + col],
        }.items():
            states[name], obs, *_ = envs[name].step(states[name], action)
            assert np.array_equal(obs[0], grid), name


def test_a_state_takes_a_plain_grid_and_clipboard():
    env = small()
    state = env.reset(0)[0].replace(grid=[[1, 2], [3, 4]], clipboard=[[0, 8]])
    step = env.step(state, bbox(Operation.PASTE, 1, 1, 1, 1))
    assert step.obs.tolist() == [[[1, 2, -1], [3, 8, -1]]]
    assert step.state.clipboard.tolist() == [[0, 8, 0], [0, 0, 0]]
    with pytest.raises(gs.StepError, match="shape"):
        state.replace(grid=np.zeros((3, 3), int))


WHOLE = np.ones((1, 2, 3), bool)
INVALID_VALUES = [
    ("bbox", bbox(35), "operation 35, but valid operations are 0 to 34"),
    ("bbox", bbox(-3), "operation -3, but valid"),
    ("bbox", bbox(2**32 + 1), "4294967297 .* valid range"),
    ("bbox", SUBMIT, r"operation 34, which is not allowed.*\[1, 33\]"),
    ("flat", [12], "action 12, but valid flat actions are 0 to 11"),
    ("flat", [-1], "action -1"),
    ("mask", MaskAction([1], WHOLE * 2), "mask that holds 2"),
    ("mask", MaskAction([1], WHOLE * 2**32), "mask that holds"),
]


@pytest.mark.parametrize(("form", "action", "words"), INVALID_VALUES)
def test_an_invalid_value_is_an_error_or_without_checks_changes_nothing(form, action, words):
    env = small(selection_format=form, allowed_operations=["resize", 1])
    state, obs = env.reset(0, task="b")
    with pytest.raises(gs.StepError, match=words):
        env.step(state, action)
    step = gs.make(env.config, checks=False).step(state, action)
    assert np.array_equal(step.obs, obs)
    assert (step.rewards[0], step.done, step.state.time) == (pytest.approx(-0.01), False, 1)


@pytest.mark.parametrize(
    ("form", "action", "words"),
    [
        ("bbox", PointAction([1], [0], [0]), "BboxAction.*this is a PointAction"),
        ("point", bbox(1), "PointAction.*this is a BboxAction"),
        ("point", ([1], [0]), "tuple of 2"),
        ("point", np.array([1]), "ndarray"),
        ("point", PointAction([1], [0.5], [0]), "`row` must be integers"),
        ("point", PointAction(1, 0, 0), r"`operation` have shape \(\)"),
        ("mask", MaskAction([1], WHOLE[0]), r"mask has shape \(2, 3\)"),
        ("mask", MaskAction([1], WHOLE * 0.5), "mask must hold booleans"),
        ("mask", MaskAction([1], [[[True], []]]), "not a rectangular array"),
    ],
)
def test_a_misshapen_action_is_an_error(form, action, words):
    env = small(selection_format=form)
    with pytest.raises(gs.StepError, match=words):
        env.step(env.reset(0)[0], action)


@pytest.mark.parametrize("form", ["point", "bbox", "mask", "flat"])
def test_only_allowed_operations_are_drawn(form):
    env = small(selection_format=form, allowed_operations=[3, 26], history=40)
    state, _ = env.reset(0)
    env.action_space.seed(0)
    for seed in range(20):
        from_space = gs.tree_map(lambda leaf: np.asarray(leaf)[None], env.action_space.sample())
        state = play(env, state, env.sample_actions(seed), from_space).state
    assert set(state.history[::2, -4]) == set(state.history[1::2, -4]) == {3, 26}


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"allowed_operations": []}, "one or more"),
        ({"allowed_operations": [35]}, "35 is no operation"),
        ({"allowed_operations": [True]}, "True is no operation"),
        ({"allowed_operations": ["sumbit"]}, "Did you mean 'submit'"),
        ({"selection_format": "box"}, "Did you mean 'bbox'"),
        ({"canvas": 129}, "from 1 to 128"),
        ({"canvas": 0}, "not a canvas size"),
        ({"n_demonstrations": 0}, "below the least allowed"),
        ({"canvas": 128, "selection_format": "mask", "history": 10_000}, "shorter `history=`"),
        ({"canvas": (2.0, 3)}, "not a canvas size"),
        ({"canvas": 1}, "task 'a': train pair 0, output is 1x2, larger than the 1x1 canvas"),
        ({"history": -1}, "history"),
        ({"n_agents": 2}, "one agent"),
    ],
)
def test_bad_options_are_named(settings, words):
    with pytest.raises(gs.ConfigError, match=words):
        small(**settings)


def test_configs_are_equal_by_value_and_survive_json_and_pickle():
    env = small(allowed_operations=[34, 1], canvas=[2, 3])
    same = small(allowed_operations=(np.int32(1), "submit"))
    assert (env.config, hash(env.config)) == (same.config, hash(same.config))
    assert env == gs.make(gs.Config.from_json(env.config.to_json()))
    assert env == pickle.loads(pickle.dumps(env))
    with pytest.raises(gs.ConfigError, match="config of an ARC env"):
        arc_reset(0, {"mode": "train"})


def test_history_is_a_ring_that_a_reset_empties():
    env = small(history=2, auto_reset=True)
    state, _ = env.reset(0, task="a", pair=2)
    state = env.step(state, bbox(4, 1, 2, 0, 1)).state
    assert state.history.tolist() == [[1, 2, 0, 1, 4, 0, 2, 1], [0] * 8]
    assert state.history_length == 1
    state = play(env, state, bbox(5), bbox(6)).state
    assert (state.history[:, 4:6].tolist(), state.history_length) == ([[6, 2], [5, 1]], 2)
    assert not env.step(state, SUBMIT).state.history.any()


def test_a_mask_is_recorded_row_by_row():
    env = small(history=1, selection_format="mask")
    step = env.step(env.reset(0, task="b")[0], MaskAction([7], [[[0, 1, 1], [1, 0, 0]]]))
    assert step.state.history.tolist() == [[0, 1, 1, 1, 0, 0, 7, 0, 0, 1]]


@pytest.mark.parametrize(("form", "fields"), [("point", 6), ("bbox", 8), ("mask", 904)])
def test_history_takes_only_its_formats_size(form, fields):
    def history(**settings):
        return gs.make("arc", selection_format=form, **settings).reset(0)[0].history

    assert history() is None
    assert history(history=1000).nbytes == 1000 * fields * 4


@pytest.mark.parametrize(
    ("task", "actions"),
    [
        ("mirror", [bbox(Operation.FLIP_HORIZONTAL, 0, 0, 29, 29)]),
        ("quarter_turn", [bbox(Operation.ROTATE_CLOCKWISE, 0, 0, 29, 29)]),
        ("shift_down", [bbox(Operation.MOVE_DOWN, 0, 0, 29, 29)]),
        ("fill_frame", [bbox(Operation.FLOOD_FILL_4, 3, 3, 3, 3)]),
        ("crop", [bbox(Operation.RESIZE, 0, 0, 4, 4)]),
        ("widen", [bbox(Operation.RESIZE, 0, 0, 9, 11), bbox(8, 0, 10, 9, 11)]),
    ],
)
def test_the_generated_tasks_can_be_solved(task, actions):
    env = gs.make("arc", mode="test")
    state, _ = env.reset(0, task=task)
    assert play(env, state, SUBMIT).rewards[0] < 0 < play(env, state, *actions, SUBMIT).rewards[0]


def test_text_shows_the_grids_side_by_side():
    env = small()
    state = env.step(env.reset(0, task="a", pair=0)[0], bbox(Operation.RESIZE, 1, 1, 1, 1)).state
    assert env.render(state, "ansi").splitlines() == [
        "a, train pair 0: step 1, similarity 0.00",
        "input   grid   target",
        "1       1.     55",
        "        ..",
    ]


def test_pictures_have_one_size_and_the_palette():
    env = small()
    first, second = (env.render(env.reset(0, task="a", pair=i)[0]) for i in range(2))
    assert first.shape == gs.make("arc").render(gs.make("arc").reset(0)[0]).shape
    blue, red = (0x00, 0x74, 0xD9), (0xFF, 0x41, 0x36)
    shows = [(image == color).all(-1).any() for image in (first, second) for color in (blue, red)]
    assert shows == [True, False, False, True]


def test_a_replaced_grid_is_not_paid_for_by_the_next_step():
    env = gs.make("arc")
    state = env.reset(0, task="mirror", pair=0)[0].replace(grid=[[1]])
    copy = ([28], [0], [0], [0], [0])
    assert env.step(state, copy).info["reward_terms"]["similarity"].tolist() == [0]


@pytest.mark.parametrize("width", [32, 40])
def test_the_global_state_tells_every_cell_apart_within_tight_bounds(width):
    pair = {"input": [[9] * width], "output": [[2]]}
    env = gs.make("arc", tasks={"train": [pair], "test": [pair]}, canvas=(1, width))
    start, space = env.reset(0)[0], env.global_state_space
    states = [env.step(start, bbox(8, 0, c, 0, c)).state for c in range(width)]
    vectors = [env.global_state(state) for state in states]
    assert [vector[:width].tolist().index(8) for vector in vectors] == list(range(width))
    assert all(map(space.contains, vectors))
    assert (space.low.min(), sorted(set(space.high.tolist()))) == (-1, [1, 9, 100])


def test_zero_weights_and_a_lone_operation_0_are_honoured():
    weights = {"step_penalty": 0, "similarity_weight": 0, "success_bonus": 0}
    env = small(**weights)
    assert play(env, env.reset(0, task="b")[0], bbox(0), SUBMIT).rewards.tolist() == [0]
    assert small(allowed_operations=[0]).sample_actions(1).operation.tolist() == [0]


def test_swapped_arguments_of_the_helpers_are_refused():
    env = small()
    state = env.reset(0)[0]
    for call in [
        lambda: arc_reset(env.config, 0),
        lambda: arc_reset(0, env.config, task=[0]),
        lambda: arc_step(SUBMIT, state, env.config),
        lambda: arc_step(env.config, state, SUBMIT),
        lambda: task_ids(state),
        lambda: ops.fill(state, env, 1),
        lambda: ops.move([[1]], [[True]], None),
        lambda: ops.select_point(0, 0, canvas="30"),
        lambda: state.replace(grid=env),
    ]:
        with pytest.raises(gs.GridscopeError):
            call()


@pytest.mark.parametrize("form", ["point", "bbox", "mask", "flat"])
def test_masks_and_batched_spaces_follow_the_allowed_operations(form):
    settings = {"selection_format": form, "allowed_operations": [3, 21], "canvas": 12}
    wanted = [True] * 2 * 144 if form == "flat" else [n in (3, 21) for n in range(35)]
    envs = gs.vector_env("arc", 5, **settings)
    envs.reset(seed=0)
    env = envs.functional
    assert env.action_mask(env.reset(0)[0]).tolist() == [wanted]
    assert envs.action_masks().tolist() == [wanted] * 5
    envs.action_space.seed(0)
    actions = envs.action_space.sample()
    assert actions in envs.action_space
    envs.step(actions)
    if form != "flat":
        assert set(actions[0].ravel().tolist()) == {3, 21}
        assert (actions[0] + 1, *actions[1:]) not in envs.action_space
